"""Columns, which are NumPy arrays with a value for each sample: how they are made, and how they are taken back."""

from collections.abc import Callable, Iterator
from typing import Any

from . import _native
from ._delivery import Delivery
from ._errors import Error
from ._imports import require
from ._specs import Spec

Report = Callable[[int, int], None]


def of_spec(data: _native.Dataset, spec: Spec, masks: bool, report: Report) -> Any:
    values, bad = data.column(spec._field(), masks, report)
    array = (
        Delivery().from_native("column", values) if isinstance(values, _native.Array) else _objects(values)
    )
    return _masked(array, bad) if masks else array


def of_function(
    samples: Iterator[Any], count: int, function: Callable[[Any], Any], masks: bool, report: Report
) -> Any:
    numpy, values, bad = require("numpy", "tarfeed"), list[Any](), list[int]()
    for number in range(count):
        try:
            sample = next(samples)
        except Error as error:
            if not masks or hasattr(error, "_is_failure_to_read") or len(bad) == count - 1:
                raise
            bad.append(number)
        else:
            values.append(function(sample))
        report(number + 1, count)
    good = _stacked(values)
    if not masks:
        return good
    array = numpy.zeros((count, *good.shape[1:]), good.dtype)
    array[numpy.delete(numpy.arange(count), bad)] = good
    return _masked(array, bad)


def _stacked(values: list[Any]) -> Any:
    """The values as numbers or arrays where that keeps them, and otherwise as objects."""
    numpy = require("numpy", "tarfeed")
    # Text of a fixed width would give every sample the room of the longest.
    if any(isinstance(one, str | bytes) for one in values):
        return _objects(values)
    try:
        array = numpy.asarray(values)
    except ValueError:
        return _objects(values)
    # NumPy rounds to floats where only some whole numbers need 64 bits, as hashes do.
    if array.dtype.kind == "f" and values and all(isinstance(one, int | numpy.integer) for one in values):
        return numpy.array(list(map(int, values)), "uint64") if min(values) >= 0 else _objects(values)
    return array


def _objects(values: list[Any]) -> Any:
    return require("numpy", "tarfeed").fromiter(values, object, len(values))


def _masked(array: Any, bad: list[int]) -> Any:
    numpy = require("numpy", "tarfeed")
    mask = numpy.zeros(array.shape, bool)
    mask[bad] = True
    return numpy.ma.masked_array(array, mask)


def chosen_numbers(choice: Any, count: int) -> bytes:
    """The numbers that a list of them or a mask chooses among `count` samples, as 64 bits each."""
    numpy = require("numpy", "tarfeed")
    if isinstance(choice, set | frozenset):
        choice = sorted(choice)
    array = numpy.asanyarray(list(choice) if isinstance(choice, Iterator) else choice)
    # A column of Shape has a second axis.
    array = array[:, 0] if array.dtype.kind == "b" and array.shape[1:] == (1,) else array
    if array.ndim != 1 or (array.size and array.dtype.kind not in "biu"):
        raise TypeError(
            f"take was given {array.dtype.name}{list(array.shape)}; "
            "give a list of whole numbers, or a mask with one bool for each sample"
        )
    if array.dtype.kind == "b":
        if len(array) != count:
            raise ValueError(
                f"the mask has {len(array)} entries for {count} samples; make it of a column of this Dataset"
            )
        # A comparison with a bad sample's value is masked, and chooses nothing.
        array = numpy.flatnonzero(numpy.ma.filled(array, False))
    array = numpy.ma.compressed(array)
    for number in (array.min(), array.max()) if array.size else ():
        if not -count <= int(number) < count:
            raise IndexError(f"there is no sample {number} among {count}")
    return bytes((array.astype("int64", copy=False) % max(count, 1)).tobytes())


def numbers_of(name: str, column: Any, width: int, dtype: str) -> bytes:
    """A column of `width` numbers for each sample, as the bytes of this type."""
    numpy = require("numpy", "tarfeed")
    if numpy.ma.is_masked(column):
        raise ValueError(
            f"{name} has masked entries, of bad samples; `take` the others, and make the column of those"
        )
    array = numpy.asarray(column)
    if (
        array.dtype.kind not in "iuf"
        or array.shape[1:] not in [(width,), *[()] * (width == 1)]
        or not array.ndim
    ):
        wanted = "one number" if width == 1 else "a height and a width"
        raise TypeError(
            f"{name} is {array.dtype.name}{list(array.shape)}; give a column with {wanted} for each sample"
        )
    with numpy.errstate(all="ignore"):
        converted = array.astype(dtype, copy=False)
    if converted.dtype.kind == "u" and (wrong := numpy.flatnonzero(converted != array)).size:
        raise ValueError(
            f"{name} has {array.flat[wrong[0]]} for sample {wrong[0] // width}; give whole numbers from 0 to 2**32 - 1"
        )
    return bytes(converted.tobytes())
