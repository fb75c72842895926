"""Turns a transform of torchvision, timm or open_clip into the arguments of an `Image`.

It goes by the names of classes, so it needs only the library that made the transform.
A subclass may do anything, so it is unknown.
"""

from typing import Any

from .._arguments import sides
from .crops import crop_arguments
from .names import CROPS, flattened, name_of, refusal
from .steps import native_step
from .values import Values

COMMUTING = ("RandomHorizontalFlip", "RandomVerticalFlip", "RandomGrayscale", "Grayscale")
"""The steps that give the same distribution after a crop as before it."""


def translated(transform: Any, overrides: dict[str, Any]) -> dict[str, Any]:
    steps = flattened(transform)
    last_crop = max((at for at, step in enumerate(steps) if name_of(step) in CROPS), default=-1)
    values, crops = Values(has_crop=last_crop >= 0), []
    arguments: dict[str, Any] = {}
    for at, step in enumerate(steps):
        name = name_of(step)
        if values.follow(step):
            continue
        if name in CROPS:
            values.check_crop(step)
            crops.append(step)
        elif at < last_crop and name not in COMMUTING:
            raise refusal(
                step, "it comes before the crop, and tarfeed crops first", "move it after the crop, remove it"
            )
        elif name == "Grayscale" and step.num_output_channels == 1:
            values.make_grey(step)
        elif name == "RandomHorizontalFlip" and step.p == 0.5 and values.is_flip_free() and not arguments:
            arguments["flip"] = True
        else:
            values.steps.append(native_step(step, values))
    arguments |= crop_arguments(crops, "size" in overrides) | values.arguments()
    return _resized(arguments, overrides) | overrides


def _resized(arguments: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """Another size is to show the same share of the picture, so the resize before the cut grows with it."""
    if "size" not in arguments | overrides:
        raise ValueError("the transform does not give pictures one size; add a crop to it, or give size=")
    old, resize = arguments.get("size"), arguments.get("resize", "none")
    if old is None or resize == "none" or "resize" in overrides or overrides.get("size", old) == old:
        return arguments
    new = sides("size", overrides["size"])
    if not (isinstance(old, int) and isinstance(new, int) and isinstance(resize, int)):
        raise ValueError(f"the transform resizes to {resize} for its size of {old}; give resize= with size=")
    return arguments | {"resize": resize * new // old}
