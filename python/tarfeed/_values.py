"""Helps the native half with the values of other libraries. None of them is imported for it."""

import copy
import io
import reprlib
import sys
from collections.abc import Callable, Mapping
from typing import Any

# Pillow's modes whose bytes are what the native half takes for a picture.
PLAIN_MODES = ("L", "LA", "RGB", "RGBA")
# Modes that an array cannot stand for, and that PNG keeps.
PNG_MODES = ("1", "P", "I;16", "I;16B")
UNCHANGING = frozenset((type(None), bool, int, float, str, bytes))
ORIENTATION_TAG = 0x0112
MAX_SHOWN = 60


class SampleDict(dict[str, Any]):
    """A sample. It is a dict that prints briefly, since a field may be a megabyte of bytes."""

    __slots__ = ()

    def __repr__(self) -> str:
        return "{" + ", ".join(f"{name!r}: {_brief(name, value)}" for name, value in self.items()) + "}"

    def __reduce__(self) -> tuple[Any, ...]:
        """What is pickled is a plain dict, which opens without tarfeed."""
        return dict, (), None, None, iter(self.items())


def _brief(name: str, value: Any) -> str:
    if isinstance(value, bytes) and len(value) > MAX_SHOWN:
        return f"<{len(value)} bytes>"
    if is_array(value) and value.shape:
        return f"<{describe(value)}>"
    return repr(value) if name in ("__key__", "__url__") else _BRIEF.repr(value)


_BRIEF = reprlib.Repr()
_BRIEF.maxstring = _BRIEF.maxother = 4 * MAX_SHOWN
_BRIEF.maxdict = _BRIEF.maxlist = 12


def is_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_picture(value: Any) -> bool:
    pillow = sys.modules.get("PIL.Image")
    return pillow is not None and isinstance(value, pillow.Image)


def is_array(value: Any) -> bool:
    return hasattr(value, "__array__") and hasattr(value, "dtype")


def pixels(picture: Any) -> Any:
    """A Pillow image as an array. Palettes and inks become RGB, and deep grey keeps its type."""
    import numpy

    is_plain = picture.mode in PLAIN_MODES or picture.mode.startswith(("I", "F"))
    return numpy.asarray(picture if is_plain else picture.convert("RGB"))


def copied(value: Any, other: Callable[[Any], Any] = lambda value: value) -> Any:
    """A copy of containers, arrays and pictures, all the way down. `other` deals with the rest."""
    kind = type(value)
    if kind in UNCHANGING:
        return value
    if kind in (list, tuple):
        is_flat = UNCHANGING.issuperset(map(type, value))
        return kind(value if is_flat else [copied(item, other) for item in value])
    if kind in (dict, SampleDict):
        return {key: copied(item, other) for key, item in value.items()}
    if isinstance(value, dict | list):
        return copy_of_subclass(value, other)
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(copied(item, other) for item in value)
    if is_tensor(value):
        return value.clone()
    is_copyable = (
        kind in (set, bytearray) or is_picture(value) or (is_array(value) and hasattr(value, "copy"))
    )
    return value.copy() if is_copyable else other(value)


def copy_of_subclass(value: dict[Any, Any] | list[Any], other: Callable[[Any], Any]) -> Any:
    items = value.items() if isinstance(value, dict) else enumerate(value)
    copies = [(place, made) for place, item in items if (made := copied(item, other)) is not item]
    try:
        duplicate = copy.copy(value)
        for place, made in copies:
            duplicate[place] = made
    except Exception:  # A frozen class refuses in its own way.
        return other(value)
    return duplicate


def duplicated(value: Any) -> Any:
    return copied(value, copy.deepcopy)


def _file_or_pixels(picture: Any) -> Any:
    """A Pillow image as a PNG file, if an array would lose its palette, its transparent colour or its orientation."""
    picture.load()  # Pillow turns a TIFF as it loads, and then drops the tag.
    tags = picture.getexif()
    is_turned = tags.get(ORIENTATION_TAG, 1) != 1 and picture.mode not in ("I", "F")
    if not (is_turned or picture.mode in PNG_MODES or "transparency" in picture.info):
        return pixels(picture)
    file, orientation = io.BytesIO(), type(tags)()
    orientation[ORIENTATION_TAG] = tags.get(ORIENTATION_TAG, 1)
    is_storable = picture.mode in PLAIN_MODES + PNG_MODES
    (picture if is_storable else picture.convert("RGB")).save(file, "PNG", exif=orientation, compress_level=0)
    return file.getvalue()


def simplify(value: Any) -> Any:
    """A built-in value, or an array as its type's name, shape and bytes, or else `value` itself."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    if is_picture(value):
        value = _file_or_pixels(value)
    if is_tensor(value):
        value = value.detach().cpu()
        if str(value.dtype) == "torch.bfloat16":
            return "bfloat16", value.shape, value.view(sys.modules["torch"].int16).numpy().tobytes()
    if is_array(value):
        import numpy

        array = numpy.asarray(value)
        if array.dtype.kind in "biufc" or array.dtype.name == "bfloat16":
            return (
                array.dtype.name,
                array.shape,
                array.astype(array.dtype.newbyteorder("="), copy=False).tobytes(),
            )
    return value


def describe(value: Any) -> str:
    if is_array(value):
        return f"an array of {value.dtype}{list(value.shape)}"
    if isinstance(value, list | tuple | dict):
        return f"a {type(value).__name__} of {len(value)}"
    return f"{value!r:.200}" if isinstance(value, str | int | float | None) else f"a {type(value).__name__}"
