"""A Loader in the form that Accelerate gives to a `DataLoader`, for `tarfeed.accelerate` and `tarfeed.transformers`."""

from collections.abc import Iterator, Mapping
from typing import Any

from accelerate.utils import send_to_device

from ._arguments import whole
from ._gather import Rows
from ._loader import Loader


class PreparedLoader:
    """Gives the Loader's batches on the accelerator's device, and tells Accelerate which is the last.

    Attributes that it does not have itself are the Loader's.
    """

    remainder = -1
    """Tells Accelerate's own `gather_for_metrics` that there are no repeats to cut off."""

    def __init__(
        self, loader: Loader, accelerator: Any, is_placed: bool, without: tuple[str, ...] = ()
    ) -> None:
        """Each batch is given `without` the outputs of those names."""
        if accelerator.split_batches:
            raise ValueError(
                "a Loader's batch_size is that of each rank, and split_batches is set; "
                "turn it off, and divide batch_size by the number of ranks"
            )
        self.loader, self._accelerator, self._without = loader, accelerator, without
        device = accelerator.device if is_placed else "cpu"
        self._other_device = None if str(device).startswith(("cpu", "cuda")) else device
        loader._retarget("cpu" if self._other_device else str(device), _data_parallel_ranks(accelerator))
        self.end_of_dataloader = False
        self._is_resumed = False

    def __getattr__(self, name: str) -> Any:
        if name == "multiprocessing_context":
            raise TypeError(
                "a prepared tarfeed.Loader cannot be rebuilt as a DataLoader; "
                "call the method, as in accelerator.skip_first_batches(loader, n)"
            )
        return getattr(object.__getattribute__(self, "loader"), name)

    def __len__(self) -> int:
        return len(self.loader)

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"<prepared {self.loader!r}>"

    @property
    def total_batch_size(self) -> int:
        return self.loader.batch_size * self.loader.world_size

    def set_epoch(self, epoch: int) -> None:
        self.loader.sampler.set_epoch(epoch)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.loader.load_state_dict(state)
        self._is_resumed = True

    def __iter__(self) -> Iterator[Any]:
        return self.batches(0)

    def batches(self, skipped: int) -> Iterator[Any]:
        """One loop, from batch number `skipped` of its epoch. A loaded state has skipped those already."""
        batches = iter(self.loader)
        native, state = self.loader._native, self._accelerator.gradient_state
        is_resumed, self._is_resumed = self._is_resumed, False
        if is_resumed and skipped:
            steps = native.steps()
            if steps is not None and skipped >= steps:
                return
            skipped = 0 if self.loader._is_inside_epoch else skipped
        native.skip(skipped)
        self.end_of_dataloader = False
        state._add_dataloader(self)
        try:
            for batch in batches:
                self.end_of_dataloader = native.steps_left() == 0
                if self._without:
                    batch = {name: value for name, value in batch.items() if name not in self._without}
                yield send_to_device(batch, self._other_device) if self._other_device else batch
        finally:
            state._remove_dataloader(self)

    def last_rows(self) -> Rows:
        """Where the rows of the last batch stand among those of all ranks."""
        loader = self.loader
        count, valid = loader._bound.last_rows if loader._bound else (0, None)
        turn = (loader.rank - loader._native.last_step_start()) % loader.world_size
        return Rows(turn, loader.batch_size, count, count if valid is None else int(valid.sum()))


class Skipping:
    """What `skip_first_batches` returns: the rest of one epoch of a prepared loader."""

    def __init__(self, prepared: PreparedLoader, skipped: int) -> None:
        self._prepared, self._skipped = prepared, whole("num_batches", skipped)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_prepared"), name)

    def __len__(self) -> int:
        return max(len(self._prepared) - self._skipped, 0)

    def __iter__(self) -> Iterator[Any]:
        return self._prepared.batches(self._skipped)


def _data_parallel_ranks(accelerator: Any) -> tuple[int, int]:
    """Processes that hold parts of one model are one rank, and get the same samples."""
    mesh = getattr(accelerator.state, "ds_device_mesh", None) or accelerator.torch_device_mesh
    sharing = 1
    for name in {"tp", "cp"} & set(mesh.mesh_dim_names if mesh else ()):
        sharing *= mesh[name].size()
    return accelerator.process_index // sharing, accelerator.num_processes // sharing
