"""Writes samples to shards."""

import io
import logging
import os
import pickle
from collections.abc import Mapping
from typing import Any

from . import _decoders, _native, _values
from ._arguments import byte_count, flag, optional_whole, storage
from ._errors import Error
from ._imports import require

KEPT_MODES: dict[str, tuple[str, tuple[str, ...]]] = {
    "png": ("PNG", _values.PNG_MODES),
    "tif": ("TIFF", _values.PNG_MODES),
    "tiff": ("TIFF", _values.PNG_MODES),
    "bmp": ("BMP", ("1", "P")),
    "gif": ("GIF", ("P",)),
}


class ShardWriter:
    """Writes samples to numbered tar shards, encoding each field by its extension: the inverse of `decode`.

    Use it in a `with`. Until it is closed, a folder or a glob with the new shards is refused, or gives the old
    ones that they are to replace. The same samples always give the same bytes.

    Args:
        pattern: A path or a bucket's URL such as `"train-%06d.tar"`, or one with no number for a single shard.
            An ending of `.gz`, `.zst`, `.xz` or `.bz2` compresses. Missing folders are made.
        max_samples: The most samples in a shard.
        max_bytes: The most bytes in a shard before compression. A larger sample gets one to itself.
        overwrite: Replace all shards of the pattern that exist, as it closes. Otherwise they are an error.
        storage_options: As for `open`.
    """

    def __init__(
        self,
        pattern: str | os.PathLike[str],
        *,
        max_samples: int | None = None,
        max_bytes: int | None = 10**9,
        overwrite: bool = False,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        limits = optional_whole("max_samples", max_samples), byte_count("max_bytes", max_bytes)
        if 0 in limits:
            raise ValueError("max_samples and max_bytes cannot be 0; give at least 1, or None")
        self._native = _native.Writer(
            os.path.expanduser(os.fsdecode(pattern)),
            *limits,
            flag("overwrite", overwrite),
            storage(storage_options),
        )

    def write(self, sample: Mapping[str, Any]) -> None:
        """Adds a dict of `__key__` and fields. Bytes are stored as they are, and names like `__url__` left out.

        Raises:
            tarfeed.Error: The sample would not read back as it is, in which case nothing of it was written;
                or the disk or the server has failed.
        """
        if not isinstance(sample, Mapping):
            raise TypeError(
                f"the sample is of type {type(sample).__name__}; give a dict of __key__ and fields"
            )
        key = sample.get("__key__")
        if not isinstance(key, str):
            raise Error(f'a sample has the __key__ {key!r}; give each one a string, such as "000042"')
        if not all(isinstance(name, str) for name in sample):
            raise Error(
                f"sample {key!r}: its fields are named {list(sample)}; name them with strings", key=key
            )
        fields = {
            name: _prepared(key, name, value) for name, value in sample.items() if not name.startswith("__")
        }
        self._native.write(fields | {"__key__": key})

    def close(self) -> None:
        """Completes the last shard, and the set."""
        self._native.finish()

    def __enter__(self) -> "ShardWriter":
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        if kind is None:
            self.close()
        else:
            self._abandon("was stopped by an exception")

    def __del__(self) -> None:
        if hasattr(self, "_native"):
            self._abandon("was never closed")

    def _abandon(self, fate: str) -> None:
        if lost := self._native.abandon():
            logging.getLogger("tarfeed").warning(
                f"a ShardWriter {fate}, so its last {lost} samples were not written"
            )


def _prepared(key: str, name: str, value: Any) -> Any:
    """Encodes what only Python can."""
    if isinstance(value, bytes | bytearray | memoryview):
        return value
    extension = _native.extension(name)
    try:
        if extension in _decoders.PICKLE:
            return pickle.dumps(value, protocol=4)
        if extension in _decoders.TORCH:
            return _saved(lambda file: require("torch", "writing .pt and .pth").save(value, file))
        if extension == "npy" and _is_rare(value):
            return _npy(value)
        if extension == "npz" and isinstance(value, Mapping) and any(map(_is_rare, value.values())):
            return _saved(lambda file: _save_npz(file, value))
    except (pickle.PicklingError, AttributeError, TypeError, ValueError) as error:
        message = f"sample {key!r}, field {name!r}: it cannot be encoded ({error}); convert it, or use another extension"
        raise Error(message, key=key, field=name) from error
    return _picture(value, extension) if _values.is_picture(value) else value


def _picture(picture: Any, extension: str) -> Any:
    """Pillow itself writes a palette or a depth that an array cannot stand for, where the format keeps it."""
    kind, modes = KEPT_MODES.get(extension, ("", ()))
    if picture.mode in modes:
        return _saved(lambda file: picture.save(file, kind, optimize=False))
    return require("numpy", "tarfeed").asarray(picture) if extension == "npy" else _values.pixels(picture)


def _is_rare(value: Any) -> bool:
    """Whether it is a NumPy array of anything but numbers."""
    dtype = getattr(value, "dtype", None)
    return getattr(dtype, "kind", "") in tuple("OSUMmV") and str(dtype) != "bfloat16"


def _save_npz(file: io.BytesIO, arrays: Mapping[str, Any]) -> None:
    """`numpy.savez` would take an array named `file` for its own argument."""
    import zipfile

    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            archive.writestr(zipfile.ZipInfo(f"{name}.npy"), _npy(array), zipfile.ZIP_DEFLATED)


def _npy(array: Any) -> bytes:
    return _saved(lambda file: require("numpy", "tarfeed").save(file, array, allow_pickle=False))


def _saved(save: Any) -> bytes:
    file = io.BytesIO()
    save(file)
    return file.getvalue()
