"""The specs that say what a batch holds."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from . import _native
from ._arguments import flag, numbers, sides, text


@dataclass(frozen=True)
class Image:
    """A JPEG, PNG or WebP field, decoded, cropped and resized into an array `[B, C, H, W]`.

    Args:
        source: The field, or alternatives split by `;`.
        size: The result's side, or its `(height, width)`.
        crop: `"center"` is torchvision's `Resize(resize or size)` then `CenterCrop(size)`, `"random"`
            is its `RandomResizedCrop`, and `"none"` stretches the whole picture.
        resize: Before a centre crop, the length of the shorter side, or `(height, width)`.
        scale: The bounds of a random crop's share of the area.
        ratio: The bounds of a random crop's width over its height.
        flip: Mirror half of the images.
        like: Take the crop and the flip from the image output of this name.
        interpolation: One of Pillow's filters. All but `"nearest"` antialias.
        mode: `"index"` keeps a mask's stored values, and always takes the nearest pixel.
        layout: `"hwc"` gives `[B, H, W, C]`.
        dtype: `"uint8"`, `"float16"`, `"bfloat16"` or `"float32"`, or the framework's own object for
            one. Floats are `(x / 255 - mean) / std`.
        mean: One number, or one for each channel.
        std: One number, or one for each channel.
        exif: Turn pictures upright by their EXIF orientation first.
        report_crop: Add an output `<name>_crop`, int32 `[B, 5]`: left, top, width, height, flipped.
    """

    source: str = "jpg;jpeg;png;webp"
    _: KW_ONLY
    size: int | tuple[int, int]
    crop: Literal["center", "random", "none"] = "center"
    resize: int | tuple[int, int] | None = None
    scale: tuple[float, float] = (0.08, 1.0)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)
    flip: bool = False
    like: str | None = None
    interpolation: Literal["bilinear", "bicubic", "lanczos", "nearest"] = "bilinear"
    mode: Literal["rgb", "gray", "index"] = "rgb"
    layout: Literal["chw", "hwc"] = "chw"
    dtype: Any = "uint8"
    mean: float | Sequence[float] | None = None
    std: float | Sequence[float] | None = None
    exif: bool = False
    report_crop: bool = False

    def __post_init__(self) -> None:
        plain: dict[str, Any] = {
            "size": sides("size", self.size),
            "scale": numbers("scale", self.scale, 2),
            "ratio": numbers("ratio", self.ratio, 2),
            "dtype": getattr(self.dtype, "__name__", str(self.dtype)).removeprefix("torch."),
        }
        plain |= {name: flag(name, getattr(self, name)) for name in ("flip", "exif", "report_crop")}
        for name in ("source", "crop", "interpolation", "mode", "layout"):
            text(name, getattr(self, name))
        for name, check in (("resize", sides), ("like", text), ("mean", numbers), ("std", numbers)):
            if getattr(self, name) is not None:
                plain[name] = check(name, getattr(self, name))
        vars(self).update(plain)
        self._field()

    def _field(self) -> _native.Field:
        return _native.Field.image(self)


@dataclass(frozen=True)
class Int:
    """A whole number, such as a class label, as an int64 array `[B]`.

    Args:
        source: The field, or alternatives split by `;`.
        path: Where to look inside JSON or MessagePack, such as `"labels.0.id"`.
    """

    source: str
    path: str | None = None

    def __post_init__(self) -> None:
        self._field()

    def _field(self) -> _native.Field:
        path = None if self.path is None else text("path", self.path)
        return _native.Field.integer(text("source", self.source), path)


@dataclass(frozen=True)
class Bytes:
    """A field as it is stored, as a list of `bytes`.

    Args:
        source: The field, or alternatives split by `;`.
    """

    source: str

    def __post_init__(self) -> None:
        self._field()

    def _field(self) -> _native.Field:
        return _native.Field.raw(text("source", self.source))


Spec = Image | Int | Bytes
