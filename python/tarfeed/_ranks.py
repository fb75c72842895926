"""Finds out which of how many processes this is."""

import sys
from typing import Any

from ._native import launcher_ranks


def detect(rank: int | None, world_size: int | None, jax_is_running: bool = False) -> tuple[int, int]:
    """Fills in whichever of the two was not given."""
    if world_size == 1:
        return rank or 0, 1
    if rank is not None and world_size is not None:
        return rank, world_size
    found = _from_torch() or _from_jax(jax_is_running) or launcher_ranks()
    if found is None and (rank or world_size is not None):
        given, missing = ("rank", "world_size") if rank else ("world_size", "rank")
        raise ValueError(f"{given} was given, and {missing} cannot be detected; give both")
    found_rank, found_size = found or (0, 1)
    return found_rank if rank is None else rank, found_size if world_size is None else world_size


def agreeing(given: tuple[int | None, int | None], of_sharding: tuple[int, int]) -> tuple[int, int]:
    """The ranks that a JAX Sharding dictates, unless those that were given contradict them."""
    if given[1] not in (None, of_sharding[1]):
        raise ValueError(
            f"world_size is {given[1]}, and the Sharding splits the batch over {of_sharding[1]} groups of processes; "
            "leave out rank and world_size"
        )
    return of_sharding[0] if given[0] is None else given[0], of_sharding[1]


def torch_group() -> Any:
    """The module `torch.distributed`, if it has a process group."""
    # A framework that nobody has imported has no process group, and importing one takes seconds.
    distributed = sys.modules.get("torch.distributed")
    return (
        distributed if distributed and distributed.is_available() and distributed.is_initialized() else None
    )


def _from_torch() -> tuple[int, int] | None:
    distributed = torch_group()
    return (distributed.get_rank(), distributed.get_world_size()) if distributed else None


def _from_jax(is_running: bool) -> tuple[int, int] | None:
    # Asking a JAX that has not joined its cluster would start it alone, and it could not join later.
    jax = sys.modules.get("jax")
    if jax is None or not (is_running or getattr(jax.distributed, "is_initialized", bool)()):
        return None
    return (jax.process_index(), jax.process_count()) if jax.process_count() > 1 else None
