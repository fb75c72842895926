"""Hands the native loader's arrays to a framework, on a device."""

import importlib
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from . import _native
from ._errors import Error

FORMATS = ("numpy", "torch")


@dataclass(frozen=True)
class Delivery:
    """Where batches go, once the device has been settled."""

    gpu: int | None
    """The CUDA device that the native loader copies to."""
    convert: Callable[[_native.Array], Any]

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        return {
            name: self.convert(value) if isinstance(value, _native.Array) else value
            for name, value in batch.items()
        }


class Destination:
    """A `device` and a `format` as they were given. Nothing touches a GPU before `resolve`."""

    def __init__(self, device: Any, format: str | None) -> None:
        if format not in (None, *FORMATS):
            raise ValueError(f"format is {format!r}; use one of {list(FORMATS)}")
        is_torch_device = type(device).__module__ == "torch"
        self.format = format or ("torch" if is_torch_device else None)
        named = re.fullmatch(r"(auto)|(cpu|cuda)(?::(\d{1,6}))?", str(device))
        if named is None:
            raise ValueError(f'device is {device!r}; use "cpu", "cuda", "cuda:N", "auto" or a torch.device')
        self.kind = named[1] or named[2]
        self.ordinal = named[3] and int(named[3])
        if self.kind == "cuda":
            self._require_gpu_format()

    def _require_gpu_format(self) -> None:
        if self.format in (None, "numpy"):
            raise ValueError('NumPy arrays cannot be on a GPU; give format="torch"')

    def resolve(self) -> Delivery:
        if self.kind == "cpu" or (self.kind == "auto" and not self._has_gpu()):
            return Delivery(None, _torch_tensor if self.format == "torch" else _numpy_array)
        self._require_gpu_format()
        _native.cuda_device_count()
        torch = require("torch", 'format="torch"')
        if not torch.cuda.is_available():
            raise Error('this build of torch cannot use the GPU; install one with CUDA, or use device="cpu"')
        ordinal = self.ordinal if isinstance(self.ordinal, int) else torch.cuda.current_device()
        return Delivery(ordinal, partial(_cuda_tensor, torch.device("cuda", ordinal)))

    def _has_gpu(self) -> bool:
        try:
            if self.format == "numpy" or _native.cuda_device_count() == 0:
                return False
        except Error:
            return False
        return self.format is None or bool(require("torch", 'format="torch"').cuda.is_available())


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


def _numpy_array(array: _native.Array) -> Any:
    view = require("numpy", "tarfeed").asarray(array)
    if array.dtype == "bfloat16":
        return view.view(require("ml_dtypes", "bfloat16 in NumPy").bfloat16)
    return view


def _torch_tensor(array: _native.Array) -> Any:
    torch = require("torch", 'format="torch"')
    return torch.from_numpy(require("numpy", "tarfeed").asarray(array)).view(getattr(torch, array.dtype))


def _cuda_tensor(device: Any, array: _native.Array) -> Any:
    """torch allocates the result on the caller's stream, so it is a tensor like any other."""
    torch = require("torch", 'format="torch"')
    tensor = torch.empty(array.shape, dtype=getattr(torch, array.dtype), device=device)
    array.deliver(tensor.data_ptr(), torch.cuda.current_stream(device).cuda_stream)
    return tensor
