"""Samples to one batch, by the same rules for every framework."""

from collections.abc import Callable, Mapping
from itertools import chain
from typing import Any

from .._values import is_array, is_tensor

Stack = Callable[[str, list[Any]], Any]


def collate(columns: dict[Any, Any], stack: Stack, path: str = "") -> dict[Any, Any]:
    """Stacks numbers and arrays of one shape and type, through nested dicts. The rest stay lists.

    A column is a list with `None` where a sample lacks the field, or a dict of columns. `stack` gets a
    list's dotted name, and may return `None`.
    """
    return {name: _column(column, stack, f"{path}{name}") for name, column in columns.items()}


def _column(column: Any, stack: Stack, name: str) -> Any:
    if isinstance(column, dict):
        return collate(column, stack, f"{name}.")
    if isinstance(column[0], str | bytes | list):
        return column
    if all(issubclass(kind, Mapping) for kind in set(map(type, column))):
        names = dict.fromkeys(chain.from_iterable(column))
        return _column({inner: [value.get(inner) for value in column] for inner in names}, stack, name)
    array = stack(name, column)
    return column if array is None else array


def stacked(values: list[Any]) -> Any:
    """A NumPy array, or `None` if the values do not make one."""
    import numpy

    kinds = set(map(type, values))
    if kinds in ({bool}, {float}):
        return numpy.array(values)
    if kinds in ({int}, {int, float}):
        # JSON writers drop the point of a whole float, so a mix is floats, unless that would round one.
        limit = 2**63 if kinds == {int} else 2**53
        whole = values if kinds == {int} else [value for value in values if type(value) is int]
        return numpy.array(values) if -limit <= min(whole) and max(whole) < limit else None
    if not all(map(is_array, values)):
        return None
    arrays = [numpy.asarray(value.detach().cpu() if is_tensor(value) else value) for value in values]
    dtype = arrays[0].dtype
    are_numbers = dtype.kind in "biufc" or dtype.name == "bfloat16"
    are_alike = len({(array.shape, array.dtype) for array in arrays}) == 1
    return numpy.stack(arrays, dtype=dtype.newbyteorder("=")) if are_numbers and are_alike else None
