"""The specs that make images: of pictures, and of the frames of a video."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from . import _native
from ._arguments import (
    colour,
    dtype_name,
    fill_colour,
    filter_name,
    flag,
    numbers,
    optional_whole,
    sides,
    text,
    whole,
)
from ._imports import require
from ._translation import translated
from .augment import AnyStep, _steps


@dataclass(frozen=True)
class _Pictures:
    """The arguments that say what becomes of a picture or a frame."""

    source: str
    _: KW_ONLY
    size: int | tuple[int, int] | Literal["bucket"]
    crop: Literal["center", "random", "none", "shift", "letterbox"] = "center"
    resize: int | tuple[int, int] | Literal["none"] | None = None
    padding: int = 0
    fill: int | tuple[int, int, int] = 0
    scale: tuple[float, float] = (0.08, 1.0)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)
    flip: bool = False
    augment: Sequence[AnyStep] = ()
    views: int | None = None
    like: str | None = None
    interpolation: Literal["bilinear", "bicubic", "lanczos", "nearest", "random"] = "bilinear"
    mode: Literal["rgb", "gray", "index"] = "rgb"
    layout: Literal["chw", "hwc"] = "chw"
    dtype: Any = "uint8"
    mean: float | Sequence[float] | None = None
    std: float | Sequence[float] | None = None
    exif: bool = True
    background: int | tuple[int, int, int] | None = 255
    report_crop: bool = False

    def __post_init__(self) -> None:
        plain: dict[str, Any] = {
            "size": self.size if self.size == "bucket" else sides("size", self.size),
            "scale": numbers("scale", self.scale, 2),
            "ratio": numbers("ratio", self.ratio, 2),
            "dtype": dtype_name(self.dtype),
            "background": colour("background", self.background),
            "padding": whole("padding", self.padding, 2**32 - 1),
            "fill": fill_colour("fill", self.fill),
            "augment": _steps("augment", self.augment),
            "views": optional_whole("views", self.views),
            "interpolation": filter_name("interpolation", self.interpolation),
        }
        plain |= {name: flag(name, getattr(self, name)) for name in ("flip", "exif", "report_crop")}
        for name in ("source", "crop", "mode", "layout"):
            text(name, getattr(self, name))
        for name, check in (
            ("resize", text if isinstance(self.resize, str) else sides),
            ("like", text),
            ("mean", numbers),
            ("std", numbers),
        ):
            if getattr(self, name) is not None:
                plain[name] = check(name, getattr(self, name))
        vars(self).update(plain)
        self._field()

    def _field(self) -> _native.Field:
        raise NotImplementedError

    def _steps(self) -> list[_native.Step]:
        return [step._step() for step in _steps("augment", self.augment)]


@dataclass(frozen=True)
class Image(_Pictures):
    """A picture, stored or decoded, cropped and resized into an array `[B, C, H, W]`.

    Args:
        source: The field, or alternatives split by `;`. With `most`, also a pattern such as `"*.jpg"`.
        most: Take up to this many pictures of a sample, `[B, most, C, H, W]`, padded with zeros, and add an output
            `<name>_count`. They are the fields that match, in natural order. A field may hold a list of pictures, or
            an array `[T, H, W, C]` whose frames share one crop. A sample with more is bad.
        size: The result's side, or its `(height, width)`. `"bucket"` is that of each batch's bucket in `AspectBuckets`.
        crop: `"center"` is torchvision's `Resize(resize or size)` then `CenterCrop(size)`, `"random"`
            is its `RandomResizedCrop`, and `"none"` stretches the whole picture. For a `size` that is a
            pair, `"center"` scales the picture to cover it. `"shift"` scales as `"center"` does, and cuts at a
            random place. `"letterbox"` scales the picture to fit, and pads it.
        resize: What to scale to before that cut: the shorter side, `(height, width)`, or `"none"` for the
            picture's own size. For `"letterbox"`, what it is to fit.
        padding: Pixels that are added all round before a `"shift"`.
        fill: The grey or `(red, green, blue)` of padding. With `like`, also of what the other's steps leave empty.
        scale: The bounds of a random crop's share of the area.
        ratio: The bounds of a random crop's width over its height. In a bucket they are factors of the bucket's own.
        flip: Mirror half of the images.
        augment: Steps from `tarfeed.augment`, or functions of a Pillow image, which follow the crop and the flip.
        views: Make this many images of each picture, `[B, views, C, H, W]`, from one decode.
        like: Take the crop, the flip, the views and all steps that move pixels from the image output of this name.
        interpolation: One of Pillow's filters. All but `"nearest"` antialias. `"random"` is
            `"bilinear"` or `"bicubic"` for each picture.
        mode: `"index"` keeps a mask's stored values, and always takes the nearest pixel.
        layout: `"hwc"` gives `[B, H, W, C]`.
        dtype: `"uint8"`, `"float16"`, `"bfloat16"` or `"float32"`, or the framework's own object for
            one. Floats are `(x / 255 - mean) / std`.
        mean: One number, or one for each channel, for pixels from 0 to 1.
        std: Likewise.
        exif: Turn pictures upright by their EXIF orientation first.
        background: The grey or `(red, green, blue)` that transparency is blended on. `None` drops alpha.
        report_crop: Add an output `<name>_crop`, int32 `[B, 5]`: left, top, width, height, flipped.
    """

    source: str = _native.PICTURE_FIELDS
    _: KW_ONLY
    most: int | None = None

    def _field(self) -> _native.Field:
        return _native.Field.image(self, self._steps(), optional_whole("most", self.most))

    @classmethod
    def from_transform(cls, transform: Any, source: str = source, **overrides: Any) -> "Image":
        """The native equal of a `Compose` from torchvision, timm or open_clip, with its output type and distribution.

        An unknown step after the crop runs as a function. `overrides` replace arguments of the result. Pictures are
        turned upright and blended on white, which `Image.open` does not do, unless `exif` and `background` are given.

        Raises:
            ValueError: A step cannot be translated. None is ever dropped.
        """
        return cls(source, **translated(transform, overrides))


@dataclass(frozen=True)
class Video(_Pictures):
    """A clip of a video, as an array `[B, T, C, H, W]`. It needs PyAV: `pip install 'tarfeed[video]'`.

    All other arguments are those of `Image`, with one draw for the whole clip. `exif` is whether its rotation is
    honoured. A clip that is too short repeats its last frame, and an output `<name>_length` counts the others.

    Args:
        source: The field, or alternatives split by `;`.
        frames: The frames in a clip.
        stride: The distance from one to the next, in frames.
        start: Where in a longer video the clip lies. With `like`, it lies where the other's does.
    """

    source: str = "mp4;webm;mkv"
    _: KW_ONLY
    frames: int
    stride: int = 1
    start: Literal["random", "start", "center"] = "random"

    def _field(self) -> _native.Field:
        require("av", "Video")
        frames, stride = whole("frames", self.frames), whole("stride", self.stride)
        return _native.Field.video(self, self._steps(), frames, stride, text("start", self.start))
