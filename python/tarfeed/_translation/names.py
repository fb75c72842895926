"""Tells which step of a known library an object is."""

from typing import Any

LIBRARIES = ("torchvision.transforms.", "timm.data.", "open_clip.transform", "clip.clip", "torch.nn.modules.")
CROPS = (
    "Pad",
    "Resize",
    "ResizeKeepRatio",
    "CenterCrop",
    "CenterCropOrPad",
    "RandomCrop",
    "RandomResizedCrop",
    "timm.RandomResizedCropAndInterpolation",
)
OTHER_CROPS = (
    "FiveCrop",
    "TenCrop",
    "RandomIoUCrop",
    "RandomResize",
    "RandomShortestSize",
    "RandomZoomOut",
    "ScaleJitter",
    "timm.RandomCropOrPad",
    "timm.TrimBorder",
)
"""The steps that change a picture's size, and have no native equal."""
SHARED_WITH_TIMM = ("ResizeKeepRatio", "CenterCropOrPad", "MaybeToTensor")


def name_of(step: Any) -> str | None:
    """The name of its class or function, if that is a known library's. timm's own begin with `timm.`."""
    return _known_name(step if hasattr(step, "__code__") else type(step))


def is_kind_of_crop(step: Any) -> bool:
    return any(_known_name(kind) in CROPS + OTHER_CROPS for kind in type(step).__mro__)


def _known_name(kind: Any) -> str | None:
    module, name = getattr(kind, "__module__", None) or "", kind.__name__
    if not module.startswith(LIBRARIES):
        return None
    return f"timm.{name}" if module.startswith("timm") and name not in SHARED_WITH_TIMM else str(name)


def flattened(transform: Any) -> list[Any]:
    """The steps of a `Compose`, a `Sequential` or a list, however they are nested."""
    name = name_of(transform)
    if name in ("Sequential", "ModuleList") or isinstance(transform, list | tuple):
        return [step for part in transform for step in flattened(part)]
    if name == "ImageClassification":
        return _of_weights(transform)
    if not callable(transform):
        raise TypeError(
            f"the transform holds {transform!r}; give a Compose of torchvision, timm or open_clip"
        )
    return flattened(transform.transforms) if name == "Compose" else [] if name == "Identity" else [transform]


def _of_weights(preset: Any) -> list[Any]:
    """The steps of what `transforms()` gives for torchvision's classification weights."""
    from torchvision import transforms as T

    crop = [T.Resize(preset.resize_size, preset.interpolation), T.CenterCrop(preset.crop_size)]
    return [*crop, T.ToTensor(), T.Normalize(preset.mean, preset.std)]


def refusal(step: Any, cause: str, remedy: str) -> ValueError:
    name = getattr(step, "__name__", type(step).__name__)
    return ValueError(
        f'{name} cannot be translated: {cause}; {remedy}, or run the transform in map(fn, parallel="processes")'
    )
