"""Indexed shards as a sequence of samples."""

import operator
import os
from collections.abc import Iterable, Iterator
from typing import Any, SupportsIndex

from . import _native

Path = str | os.PathLike[str]
Source = Path | Iterable[Path]
Sample = dict[str, Any]


class Dataset:
    """The samples of some shards, in their order. `tarfeed.open` makes one.

    It has a `len`, and can be indexed, iterated and pickled. A sample is a dict of `__key__`, `__url__`
    and the `bytes` of each field.
    """

    def __init__(self, native: _native.Dataset) -> None:
        self._native = native
        self._folder = _working_folder()

    def __len__(self) -> int:
        return len(self._native)

    def __getitem__(self, index: SupportsIndex) -> Sample:
        number = operator.index(index)
        if not -len(self) <= number < len(self):
            raise IndexError(f"there is no sample {number} among {len(self)}")
        return self._native.sample(number % len(self))

    def __iter__(self) -> Iterator[Sample]:
        return map(self._native.sample, range(len(self)))

    def __repr__(self) -> str:
        return f"<tarfeed.Dataset of {len(self)} samples in {len(self._native.shards())} shards>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self._native.shards(), self._folder)


def _working_folder() -> str:
    try:
        return os.getcwd()
    except OSError:
        return ""


def _reopen(shards: list[str], folder: str) -> Dataset:
    """Relative names still mean the same files in a process that works in another folder."""
    return open(shards if folder == _working_folder() else [os.path.join(folder, shard) for shard in shards])


def open(source: Source) -> Dataset:
    """Opens local tar shards. One that has no index yet is scanned, and its index is cached.

    Args:
        source: A path, a folder, a glob, a pattern such as `"train-{000..127}.tar"`, several of these
            joined by `::`, or a list of them.

    Raises:
        tarfeed.Error: A shard is missing, cut short, or not a tar archive.
    """
    parts = list(source) if isinstance(source, Iterable) and not isinstance(source, str | bytes) else [source]
    for part in parts:
        if not isinstance(part, str | bytes | os.PathLike):
            raise TypeError(
                f"a source cannot be of type {type(part).__name__}; give a path or a list of paths"
            )
    return Dataset(_native.Dataset([os.fsdecode(part) for part in parts]))
