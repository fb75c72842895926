"""Settles which framework and device a Loader's batches go to."""

import re
import sys
from typing import Any

from .._native import has_cuda
from .base import Delivery
from .to_jax import JaxDelivery
from .to_torch import TorchDelivery

__all__ = ["Delivery", "Destination"]

FORMATS = ("numpy", "torch", "jax")
NEEDS_FORMAT = 'NumPy arrays cannot be on a GPU; give format="torch" or format="jax"'


class Destination:
    """A `device` and a `format` as they were given. Nothing touches a device before `resolve`."""

    def __init__(self, device: Any, format: str | None) -> None:
        if format not in (None, *FORMATS):
            raise ValueError(f"format is {format!r}; use one of {list(FORMATS)}")
        owner = _framework_of(device)
        if owner and format not in (None, owner):
            raise ValueError(
                f"device {device} belongs to {owner}, and format is {format!r}; leave format out"
            )
        self._format = format or owner
        self._jax_target = device if owner == "jax" else None
        self.is_sharded = owner == "jax" and isinstance(device, sys.modules["jax"].sharding.Sharding)

        named = re.fullmatch(r"(auto)|(cpu|cuda)(?::(\d{1,6}))?", "auto" if owner == "jax" else str(device))
        if named is None:
            choices = '"cpu", "cuda", "cuda:N", "auto", a device of torch or JAX, or a JAX Sharding'
            raise ValueError(f"device is {device!r}; use {choices}")
        self._kind, self._ordinal = named[1] or named[2], None if named[3] is None else int(named[3])
        if self._kind == "cuda" and self._format in (None, "numpy"):
            raise ValueError(NEEDS_FORMAT)

    @property
    def is_jax(self) -> bool:
        return self._format == "jax"

    @property
    def may_be_torch_gpu(self) -> bool:
        return self._format == "torch" and self._kind != "cpu"

    def ranks(self) -> tuple[int, int] | None:
        """The rank and world size that a Sharding over several processes dictates."""
        return JaxDelivery(self._jax_target).ranks() if self.is_sharded else None

    def resolve(self) -> Delivery:
        if self._jax_target is not None:
            return JaxDelivery(self._jax_target)
        if self._format == "jax":
            return JaxDelivery.named(self._kind, self._ordinal)
        if self._format == "torch":
            return TorchDelivery(self._kind, self._ordinal)
        if self._format is None and self._kind == "auto" and has_cuda():
            raise ValueError(NEEDS_FORMAT)
        return Delivery()


def _framework_of(device: Any) -> str | None:
    torch, jax = sys.modules.get("torch"), sys.modules.get("jax")
    if torch and isinstance(device, torch.device):
        return "torch"
    return "jax" if jax and isinstance(device, jax.Device | jax.sharding.Sharding) else None
