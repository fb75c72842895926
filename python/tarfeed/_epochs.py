"""The epoch of a Dataset that is read without a Loader, also in the workers of torch's `DataLoader`."""

import os
import sys
from typing import Any

from ._arguments import seed_of


def worker_info() -> Any:
    """What torch says of the `DataLoader` worker that this is, if it is one."""
    loading = sys.modules.get("torch.utils.data")
    return loading and loading.get_worker_info()


class Epochs:
    """Counts a Dataset's passes, and holds the epoch that `set_epoch` has chosen."""

    def __init__(self) -> None:
        self._next = 0
        self._chosen: int | None = None
        self._uses = 0
        """Passes that this copy has made in a worker, and samples that it has given by number."""
        self._shared: Any = None
        """The chosen epoch and the pass that has taken it, in memory that persistent workers see too."""
        self._owner = 0

    def choose(self, epoch: int) -> None:
        self._next = self._chosen = epoch
        if "torch" not in sys.modules or worker_info():
            self._shared = None
            return
        if self._owner != os.getpid() or self._shared is None:
            from multiprocessing.sharedctypes import RawArray

            self._shared, self._owner = RawArray("Q", 2), os.getpid()
        self._shared[:] = epoch, 0

    @property
    def chosen(self) -> int | None:
        return self._shared[0] if self._shared is not None and worker_info() else self._chosen

    def begin_pass(self, must_be_chosen: bool = False) -> int:
        """The epoch of a pass that starts now. The next one gets another.

        Args:
            must_be_chosen: Whether to refuse an epoch that follows from torch's seed, which ranks may not share.
        """
        worker = worker_info()
        if worker is None:
            self._next += 1
            return self._next - 1
        # A worker's count dies with it. But torch draws a seed for each epoch's workers, unless they persist.
        self._uses += 1
        drawn = seed_of(worker.seed - worker.id + self._uses)
        if self._shared is not None:
            # All workers of a pass write the same number, so it does not matter which is first.
            self._shared[1] = self._shared[1] or drawn
            if self._shared[1] == drawn:
                return int(self._shared[0])
        elif self._chosen is not None:
            return self._chosen + self._uses - 1
        if must_be_chosen:
            raise ValueError(
                "the ranks would each take a share of another epoch of this mix, since a DataLoader's workers "
                "cannot count epochs; call the Dataset's set_epoch before each one, or use a tarfeed.Loader"
            )
        return drawn

    def next_seed(self) -> int:
        """Without `set_epoch`, `data[i]` would have the same `__seed__` in every epoch of a `DataLoader`."""
        if self.chosen is not None:
            return 0
        self._uses += 1
        torch = sys.modules.get("torch")
        return seed_of(hash((torch.initial_seed() if torch else 0, self._uses)))

    def __getstate__(self) -> dict[str, Any]:
        """Shared memory can be pickled only for a process that is being started."""
        context = sys.modules.get("multiprocessing.context")
        is_spawning = context is not None and context.get_spawning_popen() is not None
        return vars(self) | {"_shared": self._shared if is_spawning else None, "_owner": 0}
