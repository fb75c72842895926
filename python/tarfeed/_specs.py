"""The specs that say what a batch holds."""

import enum
import operator
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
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
from ._translation import translated
from .augment import AnyStep, _steps


@dataclass(frozen=True)
class Image:
    """A picture, stored or decoded, cropped and resized into an array `[B, C, H, W]`.

    Args:
        source: The field, or alternatives split by `;`.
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

    source: str = "jpg;jpeg;png;webp"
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
        return _native.Field.image(self, [step._step() for step in _steps("augment", self.augment)])

    @classmethod
    def from_transform(cls, transform: Any, source: str = source, **overrides: Any) -> "Image":
        """The native equal of a `Compose` from torchvision, timm or open_clip, with its output type and distribution.

        An unknown step after the crop runs as a function. `overrides` replace arguments of the result. Pictures are
        turned upright and blended on white, which `Image.open` does not do, unless `exif` and `background` are given.

        Raises:
            ValueError: A step cannot be translated. None is ever dropped.
        """
        return cls(source, **translated(transform, overrides))


class _Default(enum.Enum):
    """Stands for no default, since `None` may be one."""

    NONE = enum.auto()

    def __repr__(self) -> str:
        return "<no default>"


@dataclass(frozen=True)
class _OfField:
    source: str
    default: Any = field(default=_Default.NONE, kw_only=True, hash=False)

    def __post_init__(self) -> None:
        text("source", self.source)
        self._field()

    def __repr__(self) -> str:
        given = (f"{name}={value!r}" for name, value in vars(self).items() if value is not _Default.NONE)
        return f"{type(self).__name__}({', '.join(given)})"

    def _field(self) -> _native.Field:
        raise NotImplementedError


@dataclass(frozen=True, repr=False)
class _InsideField(_OfField):
    path: str | None = None

    def _inside(self) -> tuple[str, str | None, list[Any]]:
        path = None if self.path is None else text("path", self.path)
        return self.source, path, [] if self.default is _Default.NONE else [self.default]


class Int(_InsideField):
    """A whole number, such as a class label, as an int64 array `[B]`.

    Args:
        source: The field, or alternatives split by `;`.
        path: Where to look inside JSON, MessagePack, CBOR, npz, safetensors or a dict, such as `"labels.0.id"`.
        default: What stands for a value that is missing or null. Without it, such a sample is bad.
    """

    def _field(self) -> _native.Field:
        return _native.Field.integer(self._inside())


class Float(_InsideField):
    """A number, as a float32 array `[B]`. Its arguments are those of `Int`."""

    def _field(self) -> _native.Field:
        return _native.Field.real(self._inside())


class Text(_InsideField):
    """UTF-8 text, as a list of `str`. Its arguments are those of `Int`."""

    def _field(self) -> _native.Field:
        return _native.Field.text(self._inside())


class Bytes(_OfField):
    """A field as it is stored, as a list of `bytes`. `source` and `default` are as for `Int`."""

    def _field(self) -> _native.Field:
        if not isinstance(self.default, bytes | _Default):
            raise TypeError(f"default is {self.default!r}; give bytes")
        return _native.Field.raw(self.source, self.default if isinstance(self.default, bytes) else None)


class Json(_InsideField):
    """A list of parsed values: JSON, or MessagePack or CBOR if the field is named so. Its arguments are those of `Int`.

    A value that has been decoded already is taken as it is, whatever its type.
    """

    def _field(self) -> _native.Field:
        return _native.Field.json(self._inside())


@dataclass(frozen=True, repr=False)
class Shape(_InsideField):
    """A picture's upright `(height, width)`, or the shape of an array or of lists, as int64 `[B, dimensions]`.

    No pixel is decoded. `source`, `path` and `default` are as for `Int`, and `exif` as for `Image`.
    """

    _: KW_ONLY
    exif: bool = True

    def _field(self) -> _native.Field:
        return _native.Field.shape(self._inside(), flag("exif", self.exif))


@dataclass(frozen=True, repr=False)
class Array(_InsideField):
    """Arrays, tensors or lists of numbers, stacked into one array `[B, ...]`.

    Args:
        source: The field, or alternatives split by `;`.
        path: As for `Int`. An npz or safetensors file with a single array needs none.
        default: As for `Int`. With `pad`, `[]` is all padding.
        pad: Fills the axis up to `length`, or else up to the batch's longest.
        length: The size of the axis. A sample that is longer is bad.
        axis: The axis of a sample that those apply to, by default its first. -1 is its last.
        dtype: The type of the result. Without it arrays keep theirs, and lists take that of the first batch.
        report_length: Add an output `<name>_length`, int64 `[B]`: the size of the axis before it was padded.
    """

    _: KW_ONLY
    pad: float | None = None
    length: int | None = None
    axis: int | None = None
    dtype: Any = None
    report_length: bool = False

    def _field(self) -> _native.Field:
        if self.pad is not None:
            numbers("pad", self.pad, 1)
        axis = None if self.axis is None else operator.index(self.axis)
        dtype = None if self.dtype is None else dtype_name(self.dtype)
        length, reports = optional_whole("length", self.length), flag("report_length", self.report_length)
        return _native.Field.array(self._inside(), self.pad, length, axis, dtype, reports)


@dataclass(frozen=True, repr=False)
class Boxes(_InsideField):
    """Bounding boxes, as float32 `[B, length, 4]` in the pixels of an image output, clipped and in their stored order.

    A further output `<name>_valid`, bool `[B, length]`, is false for padding and for boxes that the image does not
    show. Those are zeros.

    Args:
        source: The field that holds a list or an array of boxes, in the pixels of the upright picture.
        path: As for `Int`.
        default: As for `Int`. `[]` is no boxes.
        like: The name of the image output whose crop, flip, views and steps they follow.
        format: That of the stored boxes, which the output has too. COCO's is `"xywh"`.
        length: The most boxes in a sample. One with more is bad.
    """

    _: KW_ONLY
    like: str
    format: Literal["xyxy", "xywh", "cxcywh"] = "xyxy"
    length: int

    def _field(self) -> _native.Field:
        like, format = text("like", self.like), text("format", self.format)
        return _native.Field.boxes(self._inside(), like, format, whole("length", self.length))


Spec = Image | Boxes | Int | Float | Text | Bytes | Json | Array | Shape
