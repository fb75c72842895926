"""The Loader: how samples are fed."""

import operator
from collections.abc import Iterator, Mapping
from typing import Any, Literal

from . import _native, _ranks
from ._arguments import optional_whole, whole
from ._dataset import Dataset, Source, open
from ._delivery import Delivery, Destination, require
from ._settings import Settings, checked_fields, shuffle_name, tail_name
from ._specs import Spec

Batch = dict[str, Any]

# Python handles Ctrl-C only between native calls, so no wait is longer than this.
WAIT_SECONDS = 0.05


class Loader:
    """Batches of samples, made ahead on other threads. A `for` over it runs to the end of the epoch.

    A batch is a dict of `__key__` and the outputs that `fields` names. Its arrays are yours: they are
    never overwritten, and keeping them never blocks the loader.

    Args:
        data: A Dataset, or a source for `tarfeed.open`.
        fields: Output names and their specs, such as `{"label": tarfeed.Int("cls")}`.
        batch_size: Samples in a batch, on each rank.
        shuffle: `True` or `"full"` gives each epoch a new permutation of all samples.
        seed: Decides the order and every crop. It must be the same on all ranks.
        epochs: Makes one `for` run this many epochs, with batches that span them.
        drop_last: Leave out the samples that do not fill the last step.
        pad_last: Fill the last step with repeats. Every batch then has a bool array `__valid__`.
        rank: This process's number. By default from `torch.distributed` or `RANK`, at first use.
        world_size: The number of processes. By default found as `rank` is.
        device: `"cpu"`, `"cuda"`, `"cuda:N"`, `"auto"` or a `torch.device`.
        format: `"numpy"`, the default on a CPU, or `"torch"`.
        threads: Worker threads. By default this rank's share of the usable CPUs.
        prefetch: Batches to make ahead. By default two to four.
    """

    def __init__(
        self,
        data: Dataset | Source,
        fields: Mapping[str, Spec],
        *,
        batch_size: int,
        shuffle: bool | Literal["full"] = False,
        seed: int = 0,
        epochs: int | None = None,
        drop_last: bool = False,
        pad_last: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
        device: Any = "cpu",
        format: Literal["numpy", "torch"] | None = None,
        threads: int | None = None,
        prefetch: int | None = None,
    ) -> None:
        self._fields = checked_fields(fields)
        self._settings = Settings(
            batch_size=whole("batch_size", batch_size),
            shuffle=shuffle_name(shuffle),
            seed=operator.index(seed) % 2**64,
            epochs=optional_whole("epochs", epochs),
            tail=tail_name(drop_last, pad_last),
            threads=optional_whole("threads", threads),
            prefetch=optional_whole("prefetch", prefetch),
        )
        self._given_ranks = optional_whole("rank", rank), optional_whole("world_size", world_size)
        self._destination = Destination(device, format)
        self._data = data if isinstance(data, Dataset) else open(data)
        self._delivery: Delivery | None = None
        self._pass: object | None = None
        # Until first use, one for a single CPU checks the settings and keeps the position.
        both_given = rank is not None and world_size is not None
        self._native = self._build(_ranks.detect(*self._given_ranks) if both_given else (0, 1), None)

    def _build(self, ranks: tuple[int, int], gpu: int | None) -> _native.Loader:
        fields = [(name, spec._field()) for name, spec in self._fields.items()]
        return _native.Loader(self._data._native, fields, self._settings, ranks, gpu)

    def _settle(self) -> Delivery:
        """Fixes the ranks and the device, which a program may set up after it has made the loader."""
        if self._delivery is None:
            delivery = self._destination.resolve()
            native = self._build(_ranks.detect(*self._given_ranks), delivery.gpu)
            native.set_epoch(self._native.epoch())
            self._native, self._delivery = native, delivery
        return self._delivery

    def __len__(self) -> int:
        """The steps of a `for` that starts at the beginning. It is the same on all ranks."""
        native = self._native if self._delivery else self._build(_ranks.detect(*self._given_ranks), None)
        return native.steps()

    @property
    def epoch(self) -> int:
        """The epoch of the next batch. It advances as an epoch's last batch is handed over."""
        return self._native.epoch()

    def set_epoch(self, epoch: int) -> None:
        """Goes to the start of `epoch`, unless the next batch is of that epoch already."""
        self._native.set_epoch(whole("epoch", epoch))

    def __iter__(self) -> Iterator[Batch]:
        """If the last `for` was left unfinished, this one starts where that one did."""
        delivery = self._settle()
        self._native.begin_pass()
        self._pass = object()
        self._native.ready()
        # A first import takes as long as a first batch, so it is done while that is being made.
        require("numpy", "tarfeed")
        return _Batches(self, self._pass, delivery)

    def stats(self) -> dict[str, Any]:
        """Counts, each stage's seconds working, starved and blocked, and the `bottleneck` they point to."""
        return self._native.stats()

    def close(self) -> None:
        """Ends the threads and frees their memory. A new `for` would start them again."""
        self._pass = None
        self._native.close()

    def __enter__(self) -> "Loader":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class _Batches:
    """One pass. Unlike a generator, it can go on after a Ctrl-C or an error."""

    def __init__(self, loader: Loader, token: object, delivery: Delivery) -> None:
        self._loader, self._token, self._delivery = loader, token, delivery
        self._ended = False

    def __iter__(self) -> "_Batches":
        return self

    def __next__(self) -> Batch:
        while not self._ended:
            if self._loader._pass is not self._token:
                raise RuntimeError(
                    "the loader was closed, or a newer loop has taken it over; iterate it anew"
                )
            native = self._loader._native
            ready = native.ready()
            if not ready.wait(0):
                ready.wait(WAIT_SECONDS)
            elif (batch := native.next_batch(self._delivery)) is not None:
                return batch
            else:
                self._ended = True
        raise StopIteration
