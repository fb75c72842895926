"""What every framework's delivery has in common, which is all of NumPy's."""

import importlib
from typing import Any

from .. import _native
from .collate import collate


def require(module: str, needed_for: str) -> Any:
    """Imports on first use, so that `import tarfeed` is quick and needs no framework."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module:
            raise
        raise ModuleNotFoundError(
            f"{needed_for} needs {module}; run `pip install {module}`", name=module
        ) from None


class Delivery:
    """Turns what the native loader made into a batch of NumPy arrays. Subclasses go on from there."""

    gpu: int | None = None
    """The CUDA device that the native loader is to copy to."""

    def __call__(self, outputs: dict[str, Any], samples: list[dict[str, Any]]) -> dict[str, Any]:
        batch = collate(samples, self.from_numpy) if samples else {}
        for name, value in outputs.items():
            batch[name] = self.from_native(name, value) if isinstance(value, _native.Array) else value
        return batch

    def from_native(self, name: str, array: _native.Array) -> Any:
        view = require("numpy", "tarfeed").asarray(array)
        if array.dtype == "bfloat16":
            view = view.view(require("ml_dtypes", "bfloat16 in NumPy").bfloat16)
        return self.from_numpy(name, view)

    def from_numpy(self, name: str, array: Any) -> Any:
        return array

    def check_sizes(self, batch_size: int, short_tail: int, world_size: int) -> None:
        """Refuses a pass with batches that the device cannot take."""
