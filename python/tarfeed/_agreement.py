"""Refuses ranks that would each take a share of another order, and so lose samples.

A collective call would hang when only one rank peeks. So the first rank to start a Loader writes what it reads
into the process group's store, and each later one compares.
"""

import hashlib
import json
import os
import sys
import traceback
from collections import Counter, defaultdict
from contextlib import suppress
from typing import Any

from ._ranks import torch_group

_LOADERS_MADE: Counter[str] = Counter()
# The seeds of this process's loaders, by what they read. Several may read one dataset with seeds of their own.
_SEEDS: defaultdict[str, set[str]] = defaultdict(set)
_has_parents_group = False


def call_site() -> str:
    """Names a new Loader by the calls that led to it, which are the same for its equals on the other ranks."""
    calls = [(frame.f_code.co_name, line) for frame, line in traceback.walk_stack(sys._getframe())]
    site = hashlib.sha256(repr(calls).encode()).hexdigest()
    _LOADERS_MADE[site] += 1
    return f"{site}/{_LOADERS_MADE[site]}"


class Agreement:
    """What a loader has to have in common with those of the other ranks: the data by `call_site`, and the seed by data."""

    def __init__(self, site: str, state: dict[str, Any]) -> None:
        order = dict(state["fingerprint"])
        self._site, self._seed = site, "none" if order["shuffle"] == "off" else order["seed"]
        if "stream" in state:
            # A stream's ranks are dealt their shards before any stage, so those may have seeds of their own.
            order.pop("stages", None)
        self._data = json.dumps(
            [order.get(key) for key in ("shard_names", "shard_samples", "stages", "buckets")]
        )
        self._seed_key = f"seed/{self._data}/{self._seed == 'none'}"
        _SEEDS[self._seed_key].add(self._seed)

    def check(self, are_ranks_given: bool) -> None:
        """Ranks that were given by hand may be those of groups that read different data."""
        if not are_ranks_given and _first(f"data/{self._site}", self._data) != self._data:
            raise ValueError(
                "another rank's Loader has other shards, another order of them, other stages or other buckets, and "
                "each would read only a share of its own; give all ranks the same Dataset, or world_size=1 if you "
                "split it yourself"
            )
        if (seed := _first(self._seed_key, self._seed)) not in _SEEDS[self._seed_key]:
            raise ValueError(
                f"the Loader's seed is {self._seed} here and {seed} on another rank, so some samples would come "
                "twice and others never; give all ranks the same seed, since each takes its own share of one order"
            )


def _first(key: str, value: str) -> str:
    """What the first rank has stored under `key`. Without a store that is `value`."""
    if _has_parents_group:
        return value
    # torchrun's store outlives a restart of its workers.
    key = f"tarfeed/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}/{key}"
    if distributed := torch_group():
        return str(distributed.distributed_c10d._get_default_store().compare_set(key, "", value), "utf-8")
    if client := _jax_client():
        with suppress(RuntimeError):  # The key exists.
            client.key_value_set(key, value)
        return str(client.blocking_key_value_get(key, 60_000))
    return value


def _jax_client() -> Any:
    distributed = sys.modules.get("jax._src.distributed")
    return distributed and distributed.global_state.client


def _note_fork() -> None:
    """A child must not speak on its parent's connection to the store."""
    global _has_parents_group
    _has_parents_group = bool(torch_group() or _jax_client())


os.register_at_fork(after_in_child=_note_fork)
