"""Translates the steps that give a picture its size."""

from copy import copy
from typing import Any

from .._arguments import fill_colour, filter_name, numbers
from .names import name_of, refusal

FILTERS = ("nearest", "bilinear", "bicubic", "lanczos", "random")


def crop_arguments(steps: list[Any], is_size_given: bool) -> dict[str, Any]:
    """The arguments for one random resized crop, or for a resize and a cut, of which either may be missing."""
    if not steps:
        return {}
    first, *rest = _without_pads(steps)
    if "RandomResizedCrop" in str(name_of(first)):
        shape = {"scale": numbers("scale", first.scale), "ratio": numbers("ratio", first.ratio)}
        arguments = {"size": _size(first), "crop": "random", "interpolation": _filter(first)} | shape
    elif "Resize" not in str(name_of(first)):
        arguments = _cut(first) | {"resize": "none"}
    elif rest and "Resize" not in str(name_of(rest[0])):
        cut = rest.pop(0)
        arguments = _resized(first, cut, _cut(cut)) | {"interpolation": _filter(first)}
    elif isinstance(_target(first), tuple) and name_of(first) == "Resize":
        arguments = {"size": _size(first), "crop": "none", "interpolation": _filter(first)}
    elif not rest and is_size_given and name_of(first) == "Resize":
        arguments = {"resize": _target(first), "interpolation": _filter(first)}
    elif not rest:
        raise refusal(first, "pictures would keep their own shapes", "add a CenterCrop, give size=")
    if rest:
        raise refusal(
            rest[0], f"it comes after {type(first).__name__}, and tarfeed resizes once", "remove one"
        )
    return arguments


def _without_pads(steps: list[Any]) -> list[Any]:
    """Makes each `Pad` the padding of the `RandomCrop` after it."""
    steps = [*steps, None]
    for at, pad in enumerate(steps):
        if name_of(pad) == "Pad":
            crop = steps[at + 1] = copy(steps[at + 1])
            if name_of(crop) != "RandomCrop" or crop.padding:
                raise refusal(pad, "tarfeed pads only for a RandomCrop", "put one after it")
            crop.padding, crop.fill, crop.padding_mode = pad.padding, pad.fill, pad.padding_mode
    return [step for step in steps[:-1] if name_of(step) != "Pad"]


def _target(resize: Any) -> int | tuple[int, ...]:
    """A resize's shorter side, or its height and width."""
    if getattr(resize, "max_size", None) is not None:
        raise refusal(resize, "it has a max_size", 'leave that out, use crop="letterbox"')
    size = tuple(map(int, numbers("size", resize.size)))
    return size[0] if len(size) == 1 else size


def _size(step: Any) -> int | tuple[int, ...]:
    size = tuple(map(int, numbers("size", step.size)))
    return size[0] if size[0] == size[-1] else size


def _filter(step: Any) -> str:
    # timm gives a pair for "random".
    name = (
        "random"
        if isinstance(step.interpolation, tuple)
        else filter_name("interpolation", step.interpolation)
    )
    if name not in FILTERS:
        raise refusal(step, f"its interpolation is {name!r}", f"use one of {FILTERS}")
    return name


def _cut(step: Any) -> dict[str, Any]:
    padding = set(numbers("padding", getattr(step, "padding", None) or 0))
    may_pad = padding != {0} or getattr(step, "pad_if_needed", name_of(step) != "RandomCrop")
    fill = getattr(step, "fill", 0)
    if may_pad and (
        getattr(step, "padding_mode", "constant") != "constant" or len(padding) > 1 or isinstance(fill, dict)
    ):
        raise refusal(
            step,
            "tarfeed pads with one colour, equally all round",
            'give one number and padding_mode="constant"',
        )
    arguments = {"size": _size(step), "fill": fill_colour("fill", fill) if may_pad else 0}
    return arguments | (
        {"crop": "shift", "padding": int(padding.pop())} if name_of(step) == "RandomCrop" else {}
    )


def _resized(resize: Any, cut: Any, arguments: dict[str, Any]) -> dict[str, Any]:
    target, size = _target(resize), arguments["size"]
    if name_of(resize) == "Resize":
        if isinstance(target, int) and isinstance(size, tuple) and target < max(size):
            raise refusal(
                cut, f"it is larger than the shorter side of {target}", "resize to at least its size"
            )
        return arguments | {"resize": target}
    if resize.random_scale_prob or resize.random_aspect_prob or resize.longest not in (0, 1):
        raise refusal(
            resize, "its scale is random, or between fitting and covering", "use a random resized crop"
        )
    if resize.longest == 1 and "crop" not in arguments:
        return arguments | {"crop": "letterbox", "resize": target}
    if resize.longest == 0 and isinstance(_size(resize), int) and isinstance(size, int):
        return arguments | {"resize": _size(resize)}
    if resize.longest == 0 and _size(resize) == size:
        return arguments
    raise refusal(resize, "tarfeed covers no rectangle but that of the crop", "in timm set crop_pct=1")
