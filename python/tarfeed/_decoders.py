"""The decoders that take Python: the user's own, pickles, and NumPy's rarer types."""

import io
import math
import pickle
import re
import zipfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from . import _native
from ._arguments import function, text
from ._callbacks import Callback
from ._imports import require
from ._native import BadSample

Handler = Callable[[str, bytes], Any]
Decoders = Mapping[str, Callable[[bytes], Any]] | Handler | Iterable[Handler]

TORCH = ("pt", "pth")
PICKLE = ("pkl", "pickle", "pyd")
NUMPY = ("npy", "npz")
MAX_INFLATED = 1 << 30
ALLOW_PICKLE = "pass allow_pickle=True if you trust whoever made the data"


@dataclass(frozen=True)
class Decoding:
    """The arguments of `decode`, in the form that the native stage takes."""

    images: str | None
    audio: bool
    exif: bool
    background: tuple[int, ...] | None
    expand_json: bool
    own: Callback | None
    own_extensions: list[str] | None
    """The last extensions that the user's decoders take, unless they want to see all fields."""
    rest: Callable[[str, Any], Any]
    """Gets what only Python can decode: the bytes of `rest_extensions`, and pictures for Pillow."""
    rest_extensions: tuple[str, ...] = TORCH + PICKLE + NUMPY


def functions_of(decoders: Decoders) -> list[Any]:
    if isinstance(decoders, Mapping):
        return list(decoders.values())
    return list(decoders) if isinstance(decoders, Iterable) else [decoders]


def _ending(ending: Any) -> str:
    """The end of a field's name, from its dot. A pattern would match nothing, and leave the field undecoded."""
    dotted = "." + text("an extension", ending).lower().lstrip(".")
    if re.search(r"[*?\[\]{}()|;,$^\\/\s]|\.$", dotted):
        raise ValueError(
            f"the decoder for {ending!r} can match no field; "
            'give plain endings, one for each entry, as in {"wav": fn, "flac": fn}'
        )
    return dotted


def own_decoder(decoders: Decoders) -> tuple[Handler, list[str] | None]:
    """One function that returns `NotImplemented` to decline, and the last extensions that it may take."""
    if not isinstance(decoders, Mapping):
        handlers = [function("a decoder", one) for one in functions_of(decoders)]

        def first_that_accepts(name: str, data: bytes) -> Any:
            results = (handler(f".{name}".removesuffix(".gz"), data) for handler in handlers)
            return next((result for result in results if result is not None), NotImplemented)

        return first_that_accepts, None

    by_ending = {
        _ending(ending): function(f"the decoder for {ending!r}", decode)
        for ending, decode in decoders.items()
    }
    if any(ending.endswith(".gz") for ending in by_ending):
        raise ValueError("a field that ends in .gz is inflated first; name the extension before it")
    endings = sorted(by_ending, key=len, reverse=True)

    def by_longest_ending(name: str, data: bytes) -> Any:
        dotted = f".{name}".lower().removesuffix(".gz")
        ending = next(filter(dotted.endswith, endings), None)
        return NotImplemented if ending is None else by_ending[ending](data)

    return by_longest_ending, [_native.extension(ending) for ending in endings]


def remaining_decoder(allow_pickle: bool) -> Callable[[str, Any], Any]:
    """For what the native decoders have left as bytes, and for pictures that are wanted as Pillow's."""

    def decode(name: str, value: Any) -> Any:
        extension = _native.extension(name)
        if extension in TORCH:
            return load_torch(value, allow_pickle)
        if extension in NUMPY:
            return _load_numpy(value, allow_pickle)
        if extension not in PICKLE:
            return require("PIL.Image", 'images="pil"').fromarray(value)
        if not allow_pickle:
            raise BadSample("it is a pickle, which can run any code", ALLOW_PICKLE)
        return pickle.loads(value)

    return decode


def load_torch(data: bytes, allow_pickle: bool) -> Any:
    torch = require("torch", "decoding .pt and .pth")
    # Before 2.6, a file could run code in spite of weights_only.
    if not allow_pickle and torch.__version__ < "2.6":
        raise BadSample(
            f"torch {torch.__version__} cannot load it safely", f"upgrade torch, or {ALLOW_PICKLE}"
        )
    try:
        return torch.load(io.BytesIO(data), map_location="cpu", weights_only=not allow_pickle)
    except pickle.UnpicklingError:
        if allow_pickle:
            raise
        raise BadSample("it is damaged, or holds more than weights and takes pickle", ALLOW_PICKLE) from None


def _load_numpy(data: bytes, allow_pickle: bool) -> Any:
    too_large = BadSample("it would grow past the limit of 1 GiB", "store it uncompressed, or correct it")
    room = MAX_INFLATED + len(data)
    if (
        data.startswith(b"PK")
        and sum(one.file_size for one in zipfile.ZipFile(io.BytesIO(data)).filelist) > room
    ):
        raise too_large
    try:
        loaded = require("numpy", "tarfeed").load(io.BytesIO(data), allow_pickle=allow_pickle)
        return dict(loaded) if isinstance(loaded, Mapping) else loaded
    except MemoryError as error:
        # NumPy allocates what a header claims. Any smaller failure is the machine's, and must not be skipped.
        shape, dtype = getattr(error, "shape", ()), getattr(error, "dtype", None)
        if dtype is None or math.prod(shape) * dtype.itemsize <= room:
            raise
        raise too_large from None
    except ValueError as error:
        if "allow_pickle" not in str(error):
            raise
        raise BadSample("it holds Python objects, which take pickle", ALLOW_PICKLE) from None
