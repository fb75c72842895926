"""Steps for `Image(augment=[...])`, with torchvision's names, arguments and distributions.

They run natively after the crop and the flip. `fill` is a grey or `(red, green, blue)` from 0 to 255, and
`interpolation` is `"nearest"`, `"bilinear"`, `"bicubic"`, `"random"`, or torchvision's or Pillow's object for one.
"""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from . import _native
from ._arguments import fill_colour, filter_name, flag, function, numbers, sides, text, whole
from ._imports import require
from ._processes import shipped

__all__ = [
    "AutoAugment",
    "ColorJitter",
    "Function",
    "GaussianBlur",
    "RandAugment",
    "RandomAffine",
    "RandomApply",
    "RandomChoice",
    "RandomErasing",
    "RandomGrayscale",
    "RandomHorizontalFlip",
    "RandomRotation",
    "RandomSolarize",
    "RandomVerticalFlip",
    "Step",
    "TrivialAugmentWide",
    "timm",
]

Bounds = float | Sequence[float]
Fill = int | Sequence[int] | None


class Step:
    """One native step of augmentation."""

    def _settings(self) -> dict[str, Any]:
        """Its arguments, as the native step of its name takes them."""
        return {name: _PLAIN[name](name, value) for name, value in vars(self).items()}

    def _step(self) -> _native.Step:
        settings = json.dumps(self._settings())
        if "NaN" in settings or "Infinity" in settings:
            raise ValueError(f"{self} has a number that is not finite; correct it")
        return _native.Step.from_json(type(self).__name__, settings)


AnyStep = Step | Callable[[Any], Any]


def _steps(name: str, given: Any) -> tuple[Step, ...]:
    """A list of steps, in which any function has become a `Function`."""
    if not isinstance(given, Iterable) or isinstance(given, str):
        raise TypeError(f"{name} is {given!r}; give a list of steps")
    steps = tuple(given)
    for step in steps:
        if isinstance(step, type) or not (isinstance(step, Step) or callable(step)):
            raise TypeError(f"{name} holds {step!r}; give steps such as augment.RandAugment(), or functions")
    return tuple(step if isinstance(step, Step) else Function(step) for step in steps)


def _number(name: str, value: Any) -> float:
    return numbers(name, value, 1)[0]


def _pair(name: str, value: Any) -> tuple[float, ...] | None:
    return None if value is None else numbers(name, value, 2)


def _around(middle: float, name: str, value: Any) -> tuple[float, ...]:
    """Bounds, or the distance that they have from `middle`. Factors, which lie around 1, stop at 0."""
    given = numbers(name, 0 if value is None else value)
    if len(given) > 1:
        return numbers(name, value, 2)
    return max(middle - given[0], 0) if middle else -given[0], middle + given[0]


_PLAIN: dict[str, Callable[[str, Any], Any]] = {
    "p": _number,
    "threshold": _number,
    "num_ops": whole,
    "magnitude": whole,
    "num_magnitude_bins": whole,
    "policy": lambda name, value: text(name, getattr(value, "value", value)),
    "interpolation": filter_name,
    "fill": fill_colour,
}


@dataclass(frozen=True)
class Function(Step):
    """Calls `fn` with the Pillow image, in a worker process. It must return one of that size.

    The generators of `random`, NumPy and torch, and any that `fn` holds, are seeded for each call. A plain function
    in `augment` becomes one of these.

    Args:
        moves_pixels: Whether it may move anything. Masks and boxes cannot follow a function that does.
    """

    fn: Callable[[Any], Any]
    moves_pixels: bool = True

    def _step(self) -> _native.Step:
        require("PIL", "a function in augment")
        remote = shipped(function("fn", self.fn), self.fn)
        return _native.Step.function(remote, flag("moves_pixels", self.moves_pixels))


@dataclass(frozen=True)
class RandomApply(Step):
    """Takes all of `transforms` with the probability `p`, or else none."""

    transforms: Sequence[AnyStep]
    p: float = 0.5

    def __post_init__(self) -> None:
        vars(self)["transforms"] = _steps("transforms", self.transforms)

    def _step(self) -> _native.Step:
        steps = [step._step() for step in _steps("transforms", self.transforms)]
        return _native.Step.apply(steps, _number("p", self.p))


@dataclass(frozen=True)
class RandomChoice(Step):
    """Takes one of `transforms`. `p` holds their weights, which are equal by default."""

    transforms: Sequence[AnyStep]
    p: Sequence[float] | None = None

    def __post_init__(self) -> None:
        vars(self)["transforms"] = _steps("transforms", self.transforms)

    def _step(self) -> _native.Step:
        steps = [step._step() for step in _steps("transforms", self.transforms)]
        weights = [1.0] * len(steps) if self.p is None else numbers("p", self.p, len(steps))
        return _native.Step.choice(list(zip(steps, weights, strict=True)))


@dataclass(frozen=True)
class RandAugment(Step):
    """Makes `num_ops` random changes, whose strength is bin `magnitude` of `num_magnitude_bins`."""

    num_ops: int = 2
    magnitude: int = 9
    num_magnitude_bins: int = 31
    interpolation: Any = "nearest"
    fill: Fill = None


@dataclass(frozen=True)
class TrivialAugmentWide(Step):
    """Makes one random change, of a random strength."""

    num_magnitude_bins: int = 31
    interpolation: Any = "nearest"
    fill: Fill = None


@dataclass(frozen=True)
class AutoAugment(Step):
    """Makes one of the pairs of changes that were learned for `"imagenet"`, `"cifar10"` or `"svhn"`."""

    policy: Any = "imagenet"
    interpolation: Any = "nearest"
    fill: Fill = None


@dataclass(frozen=True)
class timm(Step):
    """timm's RandAugment, from a `config` such as `"rand-m9-mstd0.5-inc1"`."""

    config: str
    interpolation: Any = "random"
    fill: Fill = 128

    def _step(self) -> _native.Step:
        interpolation = filter_name("interpolation", self.interpolation)
        return _native.Step.timm(text("config", self.config), interpolation, fill_colour("fill", self.fill))


@dataclass(frozen=True)
class ColorJitter(Step):
    """Changes these four in a random order. Each is a pair of bounds, or their distance from no change."""

    brightness: Bounds | None = 0
    contrast: Bounds | None = 0
    saturation: Bounds | None = 0
    hue: Bounds | None = 0

    def _settings(self) -> dict[str, Any]:
        return {name: _around(name != "hue", name, value) for name, value in vars(self).items()}


@dataclass(frozen=True)
class RandomGrayscale(Step):
    """Makes some pictures grey, in as many channels as they had."""

    p: float = 0.1


@dataclass(frozen=True)
class GaussianBlur(Step):
    """Blurs. `kernel_size` is an odd side or `(width, height)`, and `sigma` a number or its bounds."""

    kernel_size: int | Sequence[int]
    sigma: Bounds = (0.1, 2.0)

    def _settings(self) -> dict[str, Any]:
        kernel, sigma = sides("kernel_size", self.kernel_size), numbers("sigma", self.sigma)
        return {
            "kernel_size": [kernel] * 2 if isinstance(kernel, int) else kernel,
            "sigma": sigma * 2 if len(sigma) == 1 else _pair("sigma", sigma),
        }


@dataclass(frozen=True)
class RandomSolarize(Step):
    """Inverts the values from `threshold` up, of 255, in some pictures."""

    threshold: float
    p: float = 0.5


@dataclass(frozen=True)
class RandomAffine(Step):
    """Turns, shifts, scales and shears.

    Args:
        degrees: The bounds of the angle, or the largest in either direction.
        translate: The largest shifts, as shares of the width and the height.
        scale: The bounds of the factor for the size.
        shear: In degrees, as `degrees`, across. Four numbers are the bounds across and then down.
        center: The point that stays, as `(x, y)`. It is the middle by default.
    """

    degrees: Bounds
    translate: Sequence[float] | None = None
    scale: Sequence[float] | None = None
    shear: Bounds | None = None
    interpolation: Any = "nearest"
    fill: Fill = 0
    center: Sequence[float] | None = None

    def _settings(self) -> dict[str, Any]:
        shear = numbers("shear", 0 if self.shear is None else self.shear)
        return _of_turn(self) | {
            "translate": _pair("translate", self.translate) or (0, 0),
            "scale": _pair("scale", self.scale) or (1, 1),
            "shear": shear if len(shear) == 4 else (*_around(0, "shear", shear), 0, 0),
        }


@dataclass(frozen=True)
class RandomRotation(Step):
    """Turns anticlockwise. Its arguments are those of `RandomAffine`. `expand` is refused, since the size is fixed."""

    degrees: Bounds
    interpolation: Any = "nearest"
    expand: Literal[False] = False
    center: Sequence[float] | None = None
    fill: Fill = 0

    def _settings(self) -> dict[str, Any]:
        if self.expand:
            raise ValueError("RandomRotation with expand=True would change the image's size; leave it out")
        return _of_turn(self)


def _of_turn(step: RandomAffine | RandomRotation) -> dict[str, Any]:
    return {
        "degrees": _around(0, "degrees", step.degrees),
        "interpolation": filter_name("interpolation", step.interpolation),
        "fill": fill_colour("fill", step.fill),
        "center": _pair("center", step.center),
    }


@dataclass(frozen=True)
class RandomHorizontalFlip(Step):
    """Swaps left and right. `Image(flip=True)` does that sooner, for half of the pictures and before all steps."""

    p: float = 0.5


@dataclass(frozen=True)
class RandomVerticalFlip(Step):
    """Swaps top and bottom."""

    p: float = 0.5


@dataclass(frozen=True)
class RandomErasing(Step):
    """Overwrites a rectangle of some pictures, after they have been normalised. It comes after all other steps.

    Args:
        scale: The bounds of the erased share of the area.
        ratio: The bounds of the rectangle's height over its width.
        value: In the units of the finished array: a number, one for each channel, or standard normal numbers, with
            `"random"` for each element and `"random_color"` for each channel.
        inplace: Changes nothing.
        count: The bounds of the number of rectangles that share the area, as in timm.
    """

    p: float = 0.5
    scale: Sequence[float] = (0.02, 0.33)
    ratio: Sequence[float] = (0.3, 3.3)
    value: Bounds | Literal["random", "random_color"] = 0
    inplace: bool = False
    count: int | Sequence[int] = 1

    def _settings(self) -> dict[str, Any]:
        value: Any = self.value
        if not (isinstance(value, str) and value in ("random", "random_color")):
            value = numbers("value", value)
            value = value * 3 if len(value) == 1 else numbers("value", value, 3)
        count = sides("count", self.count)
        return {
            "p": _number("p", self.p),
            "scale": _pair("scale", self.scale),
            "ratio": _pair("ratio", self.ratio),
            "value": value,
            "count": [count] * 2 if isinstance(count, int) else count,
        }
