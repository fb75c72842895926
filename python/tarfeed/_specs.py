"""The specs that say what a batch holds."""

import enum
import operator
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

from . import _native
from ._arguments import dtype_name, flag, numbers, optional_whole, text, whole
from ._picture_specs import Image, Video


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


@dataclass(frozen=True)
class Audio:
    """Sound, as float32 `[B, T]` or for several channels `[B, C, T]`, padded with zeros.

    A further output `<name>_length`, int64 `[B]`, is each one's length before padding.

    Args:
        source: The field, or alternatives split by `;`. It holds WAV, FLAC, MP3, Vorbis, Opus or AAC, or `(samples, rate)`.
        rate: The rate to resample to, in Hz.
        seconds: Cut or pad each sound to this length. Without it, sounds are padded to the batch's longest.
        crop: Which window of a longer sound is kept.
        channels: The number of channels. Of a sound that has another number, each is the mean of all that it has.
    """

    source: str = "flac;mp3;wav;ogg;opus;m4a"
    _: KW_ONLY
    rate: int
    seconds: float | None = None
    crop: Literal["start", "random", "center"] = "start"
    channels: int = 1

    def __post_init__(self) -> None:
        self._field()

    def _field(self) -> _native.Field:
        seconds = None if self.seconds is None else numbers("seconds", self.seconds, 1)[0]
        rate, channels = whole("rate", self.rate, 2**32 - 1), whole("channels", self.channels)
        return _native.Field.audio(
            text("source", self.source), rate, seconds, text("crop", self.crop), channels
        )


@dataclass(frozen=True)
class Duration:
    """The seconds of a sound or a video, as float32 `[B]`. It goes by the header, and decodes nothing.

    Args:
        source: The field, or alternatives split by `;`.
    """

    source: str

    def __post_init__(self) -> None:
        self._field()

    def _field(self) -> _native.Field:
        return _native.Field.duration(text("source", self.source))


Spec = Image | Video | Audio | Boxes | Int | Float | Text | Bytes | Json | Array | Shape | Duration
