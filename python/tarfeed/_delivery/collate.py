"""Samples to one batch, by the same rules for every framework."""

from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from typing import Any

from .._values import is_array, is_tensor

Stack = Callable[[str, list[Any]], Any]


def collate(samples: Sequence[Mapping[Any, Any]], stack: Stack, path: str = "") -> dict[Any, Any]:
    """Stacks numbers and arrays of one shape and type, through nested dicts. The rest become lists, with
    `None` where a sample lacks the field. `stack` gets each column's dotted name, and may return `None`.
    """
    names = dict.fromkeys(chain.from_iterable(samples))
    return {name: _column([sample.get(name) for sample in samples], stack, f"{path}{name}") for name in names}


def _column(values: list[Any], stack: Stack, name: str) -> Any:
    if isinstance(values[0], str | bytes | list):
        return values
    if all(issubclass(kind, Mapping) for kind in set(map(type, values))):
        return collate(values, stack, f"{name}.")
    array = stack(name, values)
    return values if array is None else array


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
