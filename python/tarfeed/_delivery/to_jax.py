"""Batches as JAX arrays, through JAX's own transfers."""

import math
from functools import cached_property
from typing import Any

from .._errors import Error
from .._imports import require
from .base import Delivery


class JaxDelivery(Delivery):
    """`target` is a device or a Sharding."""

    def __init__(self, target: Any) -> None:
        self._jax, self._target = require("jax", 'format="jax"'), target
        self._is_sharded = isinstance(target, self._jax.sharding.Sharding)

    @classmethod
    def named(cls, kind: str, ordinal: int | None) -> "JaxDelivery":
        jax = require("jax", 'format="jax"')
        try:
            return cls(jax.local_devices(backend=None if kind == "auto" else kind)[ordinal or 0])
        except (RuntimeError, IndexError) as error:
            name = kind if ordinal is None else f"{kind}:{ordinal}"
            raise Error(f'JAX has no device {name}; see jax.local_devices(), or use device="auto"') from error

    def from_numpy(self, name: str, array: Any) -> Any:
        array = self._narrowed(name, array)
        if not self._is_sharded:
            return self._jax.device_put(array, self._target)
        self.check_sizes(len(array), 0, 1)
        return self._jax.make_array_from_process_local_data(self._sharding(array.ndim), array)

    def _narrowed(self, name: str, array: Any) -> Any:
        """Without x64, JAX would cut 64-bit numbers down without a word."""
        dtype = self._jax.dtypes.canonicalize_dtype(array.dtype)
        if dtype == array.dtype:
            return array
        numpy = require("numpy", "tarfeed")
        with numpy.errstate(over="ignore"):
            narrow = array.astype(dtype)
        lost = narrow != array if dtype.kind in "iu" else numpy.isinf(narrow) & ~numpy.isinf(array)
        if lost.any():
            raise Error(
                f"output {name!r} holds {array[lost][0]}, which does not fit JAX's {dtype}; "
                'turn on 64 bits with jax.config.update("jax_enable_x64", True)'
            )
        return narrow

    def _sharding(self, dimensions: int) -> Any:
        """One Sharding serves images and labels alike, so it loses the dimensions that an array lacks."""
        sharding = self._jax.sharding
        if not isinstance(self._target, sharding.NamedSharding) or len(self._target.spec) <= dimensions:
            return self._target
        spec = sharding.PartitionSpec(*self._target.spec[:dimensions])
        return sharding.NamedSharding(self._target.mesh, spec, memory_kind=self._target.memory_kind)

    @cached_property
    def _parts(self) -> int:
        """How many pieces this process's batch is cut into."""
        sharding = self._sharding(1)
        slices = sharding.addressable_devices_indices_map((sharding.num_devices,)).values()
        return len({rows.start for (rows,) in slices})

    def ranks(self) -> tuple[int, int] | None:
        """Processes that hold the same rows of a batch are replicas, and must be one rank to get the same samples."""
        sharding = self._sharding(1)
        if sharding.is_fully_addressable:
            return None
        rows: dict[int, set[int]] = {}
        for device, (part,) in sharding.devices_indices_map((sharding.num_devices,)).items():
            rows.setdefault(device.process_index, set()).add(part.start or 0)
        shares = sorted({tuple(sorted(starts)) for starts in rows.values()})
        if len(set(map(len, shares))) > 1 or sum(map(len, shares)) > len(set().union(*shares)):
            raise ValueError(
                "the Sharding gives processes parts of the batch that overlap or differ in size; "
                "order the mesh so that two processes hold either the same rows or none in common"
            )
        return shares.index(tuple(sorted(rows[self._jax.process_index()]))), len(shares)

    def check_sizes(self, batch_size: int, short_tail: int, world_size: int) -> None:
        if not self._is_sharded:
            return
        parts = self._parts
        if batch_size % parts:
            better = math.ceil(batch_size / parts) * parts
            raise ValueError(
                f"a batch of {batch_size} cannot be split over {parts} devices; use {better}, with drop_last or pad_last"
            )
        is_split = parts > 1 or not self._target.is_fully_addressable
        if is_split and short_tail % (parts * world_size):
            raise ValueError(
                f"the last {short_tail} samples cannot be split evenly over the devices; set drop_last or pad_last"
            )
