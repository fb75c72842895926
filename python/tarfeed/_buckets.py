"""The buckets that make each batch of like samples."""

from collections.abc import Iterable
from typing import Any

from . import _native
from ._arguments import numbers, sides
from ._columns import numbers_of


class AspectBuckets:
    """Gives each batch the one of some sizes that is nearest to its pictures' aspect. `Image(size="bucket")` takes it.

    Args:
        sizes: Each bucket's `(height, width)`. Of those with the same aspect, a picture goes to the nearest in area.
        shapes: A column of each sample's height and width. By default they are read from the pictures' headers.
    """

    def __init__(self, sizes: Iterable[tuple[int, int]], *, shapes: Any = None) -> None:
        listed = sizes.tolist() if hasattr(sizes, "tolist") else list(sizes)
        if not all(isinstance(size, tuple | list) for size in listed):
            raise TypeError(f"sizes is {listed!r}; give a list of (height, width)")
        self.sizes: list[Any] = [sides("a size", size) for size in listed]
        self._shapes = None if shapes is None else numbers_of("shapes", shapes, 2, "uint32")
        _native.Buckets.by_aspect(self.sizes, None)

    def __repr__(self) -> str:
        return f"AspectBuckets({self.sizes})"

    def _grouping(self) -> _native.Buckets:
        return _native.Buckets.by_aspect(self.sizes, self._shapes)


class LengthBuckets:
    """Gives each batch samples of like length: as many as keep count x longest within `budget`, up to `batch_size`.

    Args:
        lengths: A column of each sample's length, in tokens, frames, seconds or any other unit.
        budget: The most that a padded batch may hold, in that unit.
    """

    def __init__(self, lengths: Any, *, budget: float) -> None:
        self._lengths = numbers_of("lengths", lengths, 1, "float32")
        (self.budget,) = numbers("budget", budget, 1)

    def __repr__(self) -> str:
        return f"LengthBuckets(<{len(self._lengths) // 4} lengths>, budget={self.budget:g})"

    def _grouping(self) -> _native.Buckets:
        return _native.Buckets.by_length(self._lengths, self.budget)


Buckets = AspectBuckets | LengthBuckets
