"""Helps the native half with the values of other libraries. None of them is imported for it."""

import io
import sys
from collections.abc import Mapping
from typing import Any

# Pillow's modes whose bytes are what the native half takes for a picture.
PLAIN_MODES = ("L", "LA", "RGB", "RGBA")
# Modes that an array cannot stand for, and that PNG keeps.
PNG_MODES = ("1", "P", "I;16", "I;16B")


def is_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_picture(value: Any) -> bool:
    pillow = sys.modules.get("PIL.Image")
    return pillow is not None and isinstance(value, pillow.Image)


def is_array(value: Any) -> bool:
    return hasattr(value, "__array__") and hasattr(value, "dtype")


def plain_picture(picture: Any) -> Any:
    return picture if picture.mode in PLAIN_MODES else picture.convert("RGB")


def simplify(value: Any) -> Any:
    """A built-in value, or an array as its type's name, shape and bytes, or else `value` itself."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    if is_picture(value) and value.mode in PNG_MODES:
        file = io.BytesIO()
        value.save(file, "PNG")
        return file.getvalue()
    if is_picture(value):
        picture = plain_picture(value)
        return "uint8", (picture.height, picture.width, len(picture.mode)), picture.tobytes()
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
