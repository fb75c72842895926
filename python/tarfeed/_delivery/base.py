"""What every framework's delivery has in common, which is all of NumPy's."""

from typing import Any

from .. import _native
from .._callbacks import VALUE
from .._imports import require
from .._values import simplify
from .collate import collate, stacked


class Delivery:
    """Turns what the native loader made into a batch of NumPy arrays. Subclasses go on from there."""

    gpu: int | None = None
    """The CUDA device that the native loader is to copy to."""

    def __call__(self, outputs: dict[str, Any], columns: dict[str, Any]) -> dict[str, Any]:
        if VALUE in columns:
            raise TypeError(
                "map's function returned something other than a dict; under a Loader, return a dict"
            )
        for name, value in outputs.items():
            if isinstance(value, _native.Array):
                outputs[name] = self.from_native(name, value)
        return outputs | collate(columns, self.stack)

    def from_native(self, name: str, array: _native.Array) -> Any:
        view = require("numpy", "tarfeed").asarray(array)
        if array.dtype == "bfloat16":
            view = view.view(require("ml_dtypes", "bfloat16 in NumPy").bfloat16)
        return self.from_numpy(name, view)

    def stack(self, name: str, values: list[Any]) -> Any:
        """`None` unless the values are numbers, or arrays of one shape and type."""
        if str(getattr(values[0], "dtype", "")) == "torch.bfloat16":
            values = [_bfloat16_in_numpy(value) for value in values]
        array = stacked(values)
        return None if array is None else self.from_numpy(name, array)

    def from_numpy(self, name: str, array: Any) -> Any:
        return array

    def check_sizes(self, batch_size: int, short_tail: int, world_size: int) -> None:
        """Refuses a pass with batches that the device cannot take."""


def _bfloat16_in_numpy(value: Any) -> Any:
    match simplify(value):
        case ("bfloat16", shape, data):
            dtype = require("ml_dtypes", "bfloat16 in NumPy").bfloat16
            return require("numpy", "tarfeed").frombuffer(data, dtype).reshape(shape)
    return value
