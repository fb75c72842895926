"""Follows what a transform's pixels are as it goes: a Pillow image, a tensor of bytes, floats, or normalised ones."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from .. import augment
from .._arguments import dtype_name, filter_name, numbers
from .names import name_of, refusal

TO_BYTES = ("PILToTensor", "ToImage", "timm.MaybePILToTensor", "timm.ToNumpy")
TO_RGB = ("RGB", "_convert_to_rgb", "_convert_image_to_rgb")


class Values:
    def __init__(self, has_crop: bool) -> None:
        self.has_crop = has_crop
        self.steps: list[augment.Step] = []
        self.is_tensor = False
        self.dtype = "uint8"
        self.white = 255.0
        """What the brightest value is, before normalising."""
        self.mode = "rgb"
        self.normalisation: dict[str, tuple[float, ...]] = {}

    def follow(self, step: Any) -> bool:
        """Takes in a step that only converts. Returns whether it was one."""
        name = name_of(step)
        if name in TO_BYTES:
            self.is_tensor = True
        elif name in ("ToTensor", "MaybeToTensor"):
            # All but open_clip's leave a tensor as it is.
            if not self.is_tensor or (
                self.dtype == "uint8" and type(step).__module__.startswith("open_clip")
            ):
                self._convert(step, "float32", scales=True)
        elif name in ("ConvertImageDtype", "ToDtype", "timm.ToTensor"):
            if isinstance(step.dtype, dict) or not (self.is_tensor or name == "timm.ToTensor"):
                raise refusal(
                    step, "it has no tensor of one dtype to convert", "put ToImage before it, with one dtype"
                )
            self._convert(step, dtype_name(step.dtype), getattr(step, "scale", name == "ConvertImageDtype"))
        elif name == "Normalize":
            self._normalise(step)
        elif name == "ToPILImage" and not self.normalisation:
            self._convert(step, "uint8", scales=True)
            self.is_tensor = False
        elif name in TO_RGB or (name == "MaybeConvertMode" and step.mode == "RGB"):
            if self.mode == "gray":
                self.mode = "rgb"
                self.steps.insert(0, augment.RandomGrayscale(1.0))
        else:
            return name == "ToPureTensor"
        return True

    def _convert(self, step: Any, dtype: str, scales: bool) -> None:
        changes_units = scales and (dtype == "uint8") != (self.dtype == "uint8")
        if dtype == "uint8" and (self.normalisation or (self.white == 1) != changes_units):
            raise refusal(step, "the values do not fit uint8", "leave it out")
        if changes_units:
            white = 255.0 if dtype == "uint8" else 1.0
            self._move_erasing(step, lambda value, _: value * white / self.white)
            self.white = white
        self.is_tensor, self.dtype = True, dtype

    def _normalise(self, step: Any) -> None:
        if self.dtype == "uint8" or self.normalisation:
            raise refusal(step, "it needs floats that have not been normalised", "put one after ToTensor")
        # Seven digits undo what a tensor of float32 has added to the numbers that the user wrote.
        mean, std = (
            [float(f"{x:.7g}") for x in numbers("Normalize", part)] for part in (step.mean, step.std)
        )
        self._move_erasing(step, lambda value, at: (value - mean[at % len(mean)]) / std[at % len(std)])
        self.normalisation = {
            "mean": tuple(x / self.white for x in mean),
            "std": tuple(x / self.white for x in std),
        }

    def _move_erasing(self, step: Any, convert: Callable[[float, int], float]) -> None:
        """tarfeed erases last, so the values of an earlier erasing go through each conversion."""

        def moved(earlier: Any) -> Any:
            if isinstance(earlier, augment.RandomApply | augment.RandomChoice):
                return replace(earlier, transforms=[moved(inner) for inner in earlier.transforms])
            if not isinstance(earlier, augment.RandomErasing):
                return earlier
            if isinstance(earlier.value, str):
                raise refusal(step, "it comes after a RandomErasing with random values", "erase last")
            values = numbers("value", earlier.value)
            return replace(earlier, value=tuple(convert(values[at % len(values)], at) for at in range(3)))

        self.steps = [moved(earlier) for earlier in self.steps]

    def check_crop(self, step: Any) -> None:
        if self.normalisation or (self.white == 1 and any(numbers("fill", getattr(step, "fill", None) or 0))):
            raise refusal(step, "it works on floats, and tarfeed crops bytes", "move it before ToTensor")
        if self.is_tensor and hasattr(step, "antialias"):
            is_exact = "exact" in str(step.interpolation).lower()
            if not (
                is_exact or (step.antialias and filter_name("interpolation", step.interpolation) != "nearest")
            ):
                raise refusal(
                    step, "it resizes a tensor unlike Pillow", "set antialias=True, or use nearest-exact"
                )

    def make_grey(self, step: Any) -> None:
        is_colourless = (augment.RandomHorizontalFlip, augment.RandomVerticalFlip)
        if self.normalisation or not all(isinstance(earlier, is_colourless) for earlier in self.steps):
            raise refusal(step, "tarfeed makes one channel first", "move it before the other steps")
        self.mode = "gray"

    def is_flip_free(self) -> bool:
        """Whether a flip that comes now can be made with the crop."""
        ignore_sides = (augment.ColorJitter, augment.RandomGrayscale, augment.RandomVerticalFlip)
        return all(isinstance(earlier, ignore_sides) for earlier in self.steps)

    def arguments(self) -> dict[str, Any]:
        unscaled = {"std": 1 / 255} if self.dtype != "uint8" and self.white == 255 else {}
        layout = "chw" if self.is_tensor else "hwc"
        plain = {"augment": self.steps, "dtype": self.dtype, "mode": self.mode, "layout": layout}
        return plain | (self.normalisation or unscaled)
