"""Finds out which of how many processes this is."""

import os
import sys


def detect(rank: int | None, world_size: int | None, jax_is_running: bool = False) -> tuple[int, int]:
    """Fills in whichever of the two was not given."""
    if world_size == 1:
        return rank or 0, 1
    if rank is not None and world_size is not None:
        return rank, world_size
    found = _from_torch() or _from_jax(jax_is_running) or _from_environment()
    if found is None and (rank or world_size is not None):
        given, missing = ("rank", "world_size") if rank else ("world_size", "rank")
        raise ValueError(f"{given} was given, and {missing} cannot be detected; give both")
    found_rank, found_size = found or (0, 1)
    return found_rank if rank is None else rank, found_size if world_size is None else world_size


def _from_torch() -> tuple[int, int] | None:
    # A framework that nobody has imported has no process group, and importing one takes seconds.
    distributed = sys.modules.get("torch.distributed")
    if distributed is None or not (distributed.is_available() and distributed.is_initialized()):
        return None
    return distributed.get_rank(), distributed.get_world_size()


def _from_jax(is_running: bool) -> tuple[int, int] | None:
    # Asking a JAX that has not joined its cluster would start it alone, and it could not join later.
    jax = sys.modules.get("jax")
    if jax is None or not (is_running or getattr(jax.distributed, "is_initialized", bool)()):
        return None
    return (jax.process_index(), jax.process_count()) if jax.process_count() > 1 else None


def _from_environment() -> tuple[int, int] | None:
    rank, world_size = os.environ.get("RANK"), os.environ.get("WORLD_SIZE")
    if not world_size or (world_size == "1" and not rank):
        return None
    if not (rank and rank.isdecimal() and world_size.isdecimal()):
        raise ValueError(
            f"the environment has RANK={rank} and WORLD_SIZE={world_size}; "
            "set both to whole numbers, or give rank and world_size"
        )
    return int(rank), int(world_size)
