"""Translates the steps that come after the crop."""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

from .. import augment
from .._arguments import filter_name, numbers
from .names import flattened, is_kind_of_crop, name_of, refusal
from .values import Values

SAME_ARGUMENTS = (
    *("AutoAugment", "RandAugment", "TrivialAugmentWide"),
    *("ColorJitter", "GaussianBlur", "RandomGrayscale", "RandomSolarize"),
    *("RandomAffine", "RandomRotation", "RandomHorizontalFlip", "RandomVerticalFlip"),
)
FLIPS = ("RandomHorizontalFlip", "RandomVerticalFlip")
MOVE_NOTHING = (
    *("JPEG", "RandomAdjustSharpness", "RandomAutocontrast", "RandomChannelPermutation", "RandomEqualize"),
    *("RandomInvert", "RandomPhotometricDistort", "RandomPosterize"),
)
TIMM_CHANGES = [
    *("AutoContrast", "Equalize", "Invert", "SolarizeAdd"),
    *("Rotate", "ShearX", "ShearY", "TranslateXRel", "TranslateYRel"),
]
TIMM_GROWING = ["Posterize", "Solarize", "Color", "Contrast", "Brightness", "Sharpness"]


@dataclass(frozen=True)
class OnTensor:
    """Gives a step the tensor of bytes that it had in its transform."""

    step: Callable[[Any], Any]

    def __call__(self, picture: Any) -> Any:
        from torchvision.transforms.v2 import functional

        return functional.to_pil_image(self.step(functional.to_image(picture)))


def native_step(step: Any, values: Values) -> augment.Step:
    """The native equal of a step, or else a `Function` that runs it."""
    name = name_of(step)
    if name in ("RandomApply", "RandomChoice", "Compose", "Sequential"):
        return _container(step, values)
    if name == "RandomErasing":
        value: Any = "random" if step.value is None else step.value
        return augment.RandomErasing(step.p, tuple(step.scale), tuple(step.ratio), _frozen(value))
    if name == "timm.RandomErasing":
        value = {"pixel": "random", "rand": "random_color"}.get(step.mode, 0)
        ratio, count = tuple(map(math.exp, step.log_aspect_ratio)), (step.min_count, step.max_count)
        return augment.RandomErasing(
            step.probability, (step.min_area, step.max_area), ratio, value, count=count
        )
    if values.normalisation and name not in FLIPS:
        raise refusal(step, "it comes after Normalize", "move it before ToTensor, apply it to the batch")
    if name == "RandomRotation" and step.expand:
        raise refusal(step, "expand=True changes the size", "leave that out")
    if native := _same(step, name, values) or _of_timm(step, name):
        return native
    if name == "Grayscale" and step.num_output_channels == 3 and values.mode == "rgb":
        return augment.RandomGrayscale(1.0)
    if name in ("color_jitter", "gray_scale"):
        return augment.RandomApply([native_step(step.transf, values)], step.p)
    if is_kind_of_crop(step):
        raise refusal(
            step,
            "it crops or resizes in a way that tarfeed does not know",
            "use a stock crop as a step of its own",
        )
    if not values.has_crop and name not in MOVE_NOTHING:
        raise refusal(
            step, "it is unknown, and may be the transform's only crop", "put a stock crop before it"
        )
    if values.dtype != "uint8":
        raise refusal(
            step,
            "it works on floats, and functions get bytes",
            "move it before ToTensor, apply it to the batch",
        )
    return augment.Function(
        OnTensor(step) if values.is_tensor else step, moves_pixels=name not in MOVE_NOTHING
    )


def _frozen(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value


def _container(step: Any, values: Values) -> augment.Step:
    if name_of(step) == "RandomChoice":
        return augment.RandomChoice(
            [native_step(inner, values) for inner in step.transforms], _frozen(step.p)
        )
    inside, p = (step.transforms, step.p) if name_of(step) == "RandomApply" else (step, 1.0)
    return augment.RandomApply([native_step(inner, values) for inner in flattened(inside)], p)


def _same(step: Any, name: str | None, values: Values) -> augment.Step | None:
    """torchvision keeps a step's arguments under their own names."""
    if name not in SAME_ARGUMENTS or isinstance(getattr(step, "fill", None), dict):
        return None
    kind = getattr(augment, name)
    arguments = {field.name: _frozen(getattr(step, field.name)) for field in fields(kind)}
    if "interpolation" in arguments:
        arguments["interpolation"] = filter_name("interpolation", arguments["interpolation"])
    if "policy" in arguments:
        arguments["policy"] = arguments["policy"].value
    if arguments.get("fill"):
        arguments["fill"] = tuple(round(x * 255 / values.white) for x in numbers("fill", arguments["fill"]))
    if "threshold" in arguments:
        threshold = arguments["threshold"] * 255 / values.white
        arguments["threshold"] = min(math.ceil(threshold), 256)
    native: augment.Step = kind(**arguments)
    return native


def _of_timm(step: Any, name: str | None) -> augment.Step | None:
    """timm's RandAugment, if it has one of the two usual lists of changes, all with the same settings."""
    if name != "timm.RandAugment" or step.choice_weights is not None:
        return None
    first, names = step.ops[0], sorted(op.name for op in step.ops)
    suffix = "Increasing" if "ColorIncreasing" in names else ""

    def settings(op: Any) -> tuple[Any, ...]:
        strength = (op.magnitude, op.magnitude_std, op.magnitude_max)
        return name_of(op), op.prob, strength, op.kwargs, op.hparams.get("translate_pct", 0.45)

    resample = first.kwargs["resample"]
    filters = {
        filter_name("interpolation", one)
        for one in (resample if isinstance(resample, tuple | list) else [resample])
    }
    if (
        names != sorted(TIMM_CHANGES + [change + suffix for change in TIMM_GROWING])
        or any(settings(op) != ("timm.AugmentOp", *settings(first)[1:-1], 0.45) for op in step.ops)
        or (len(filters) > 1 and filters != {"bilinear", "bicubic"})
        or 100 < first.magnitude_std < math.inf
    ):
        return None
    parts = [("m", first.magnitude, None), ("n", step.num_layers, 2), ("p", first.prob, 0.5)]
    parts += [("mstd", min(first.magnitude_std, 101), 0), ("mmax", first.magnitude_max or 10, 10)]
    written = [f"{key}{value:f}".rstrip("0").rstrip(".") for key, value, default in parts if value != default]
    config = "-".join(["rand", *written, *["inc1"] * bool(suffix)])
    return augment.timm(
        config, "random" if len(filters) > 1 else filters.pop(), _frozen(first.kwargs["fillcolor"])
    )
