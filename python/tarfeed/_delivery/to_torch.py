"""Batches as torch tensors."""

from typing import Any

from .. import _native
from .._errors import Error
from .._imports import require
from .._values import is_tensor
from .base import Delivery


class TorchDelivery(Delivery):
    def __init__(self, kind: str, ordinal: int | None) -> None:
        if kind == "cuda":
            _native.cuda_device_count()  # raises the error that says why there is no GPU
        self._torch = torch = require("torch", 'format="torch"')
        if kind == "cuda" or (kind == "auto" and torch.version.cuda and _native.has_cuda()):
            if not torch.cuda.is_available():
                raise Error(
                    "this build of torch cannot use the GPU; "
                    'install one with CUDA that suits the driver, or use device="cpu"'
                )
            self.gpu = torch.cuda.current_device() if ordinal is None else ordinal
        self._device = torch.device("cpu") if self.gpu is None else torch.device("cuda", self.gpu)

    def from_native(self, name: str, array: _native.Array) -> Any:
        torch, dtype = self._torch, getattr(self._torch, array.dtype)
        if self.gpu is None:
            return torch.from_numpy(require("numpy", "tarfeed").asarray(array)).view(dtype)
        # torch allocates the result on the caller's stream, so it is a tensor like any other.
        tensor = torch.empty(array.shape, dtype=dtype, device=self._device)
        array.deliver(tensor.data_ptr(), torch.cuda.current_stream(self._device).cuda_stream)
        return tensor

    def stack(self, name: str, values: list[Any]) -> Any:
        if all(map(is_tensor, values)):
            are_alike = len({(value.shape, value.dtype, value.device) for value in values}) == 1
            return self._torch.stack(values).detach().to(self._device) if are_alike else None
        return super().stack(name, values)

    def from_numpy(self, name: str, array: Any) -> Any:
        if array.dtype.name == "bfloat16":
            return self.from_numpy(name, array.view("int16")).view(self._torch.bfloat16)
        return self._torch.from_numpy(array).to(self._device)
