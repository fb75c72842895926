"""Samples to one batch, by the same rules for every framework."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

Convert = Callable[[str, Any], Any]


def collate(samples: Sequence[Mapping[Any, Any]], convert: Convert, path: str = "") -> dict[Any, Any]:
    """Stacks numbers and arrays of one shape and type, through nested dicts. The rest become lists, with
    `None` where a sample lacks the field. `convert` gets each stacked NumPy array, with its dotted name.
    """
    names = dict.fromkeys(name for sample in samples for name in sample)
    return {
        name: _column([sample.get(name) for sample in samples], convert, f"{path}{name}") for name in names
    }


def _column(values: list[Any], convert: Convert, name: str) -> Any:
    if isinstance(values[0], str | bytes):
        return values
    if all(isinstance(value, Mapping) for value in values):
        return collate(values, convert, f"{name}.")
    stacked = _stacked(values)
    return values if stacked is None else convert(name, stacked)


def _stacked(values: list[Any]) -> Any:
    import numpy

    kinds = set(map(type, values))
    if kinds in ({bool}, {int}, {float}, {int, float}):
        # JSON writers drop the point of a whole float, so a mix is floats, unless that would round one.
        limit = 2**63 if kinds == {int} else 2**53
        fits = all(-limit <= value < limit for value in values if type(value) is int)
        return numpy.array(values) if fits else None
    if not all(hasattr(value, "__array__") and hasattr(value, "dtype") for value in values):
        return None
    arrays = [numpy.asarray(value) for value in values]
    alike = len({(array.shape, array.dtype) for array in arrays}) == 1 and arrays[0].dtype.kind in "biufc"
    return numpy.stack(arrays, dtype=arrays[0].dtype.newbyteorder("=")) if alike else None
