"""The Loader: how samples are fed."""

import json
from collections.abc import AsyncIterator, Iterator, Mapping
from typing import Any, Literal

from . import _native, _ranks
from ._arguments import flag, optional_whole, seed_of, text, whole
from ._dataset import Dataset
from ._delivery import Destination
from ._feed import Batch, Batches, Feed
from ._graph import Graph
from ._hints import OF_TORCH_DATALOADER, with_hints
from ._settings import Settings, checked_fields, shuffle_name, tail_name
from ._sources import Source, open
from ._specs import Spec


class Loader:
    """Batches of samples, made ahead on other threads. A `for` over it runs to the end of the epoch.

    A batch is a dict of `__key__` and the outputs that `fields` names. Its arrays are yours: they are
    never overwritten, and keeping them never blocks the loader.

    Args:
        data: A Dataset, or a source for `tarfeed.open`.
        fields: Output names and their specs, such as `{"label": tarfeed.Int("cls")}`. Without it, a
            batch has every field: numbers and arrays of one shape stacked, and the rest as lists.
        batch_size: Samples in a batch, on each rank.
        shuffle: `"full"` permutes all samples anew for each epoch. `"window"` mixes less, and lets each
            rank read only its share of the data. `True` picks for you; for a stream, it shuffles the shards
            and then a buffer.
        seed: Decides the order and every crop. It must be the same on all ranks.
        epochs: Makes one `for` run this many epochs, with batches that span them.
        steps: Makes one `for` run this many steps. With `epochs` too, the first reached ends the run.
        offset: The position to start at, which counts samples over all ranks and epochs.
        drop_last: Leave out the samples that do not fill the last step.
        pad_last: Fill the last step with repeats. Every batch then has a bool array `__valid__`.
        rank: This process's number. By default from `torch.distributed`, JAX or `RANK`, at first use.
        world_size: The number of processes. By default found as `rank` is.
        device: `"cpu"`, `"cuda"`, `"cuda:N"`, `"auto"`, a device of torch or JAX, or a JAX Sharding.
        format: `"numpy"`, the default on a CPU, `"torch"` or `"jax"`.
        threads: Worker threads. By default this rank's share of the usable CPUs.
        prefetch: Batches to make ahead. By default two to four.
        on_error: For a bad sample: `"raise"`, `"skip"` it, or `"replace"` it with one from nearby.
        progress: Show a progress bar on standard error, on rank 0.
    """

    @with_hints(OF_TORCH_DATALOADER)
    def __init__(
        self,
        data: Dataset | Source,
        fields: Mapping[str, Spec] | None = None,
        *,
        batch_size: int,
        shuffle: bool | Literal["full", "window"] = False,
        seed: int = 0,
        epochs: int | None = None,
        steps: int | None = None,
        offset: int = 0,
        drop_last: bool = False,
        pad_last: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
        device: Any = "cpu",
        format: Literal["numpy", "torch", "jax"] | None = None,
        threads: int | None = None,
        prefetch: int | None = None,
        on_error: Literal["raise", "skip", "replace"] = "raise",
        progress: bool = False,
    ) -> None:
        self._fields = None if fields is None else checked_fields(fields)
        self._settings = Settings(
            batch_size=whole("batch_size", batch_size),
            shuffle=shuffle_name(shuffle),
            seed=seed_of(seed),
            epochs=optional_whole("epochs", epochs),
            steps=optional_whole("steps", steps),
            offset=whole("offset", offset),
            on_error=text("on_error", on_error),
            tail=tail_name(drop_last, pad_last),
            threads=optional_whole("threads", threads),
            prefetch=optional_whole("prefetch", prefetch),
        )
        self._given_ranks = optional_whole("rank", rank), optional_whole("world_size", world_size)
        self._destination = Destination(device, format)
        if self._destination.is_sharded and on_error == "skip":
            raise ValueError('a batch that skipping has shortened cannot be sharded; use on_error="replace"')
        self._progress = flag("progress", progress)
        self._data = data if isinstance(data, Dataset) else open(data)
        self._unsettle()

    def _unsettle(self) -> None:
        """Until first use, a native loader for the CPU checks the settings and keeps the position."""
        self._feed: Feed | None = None
        self._ranks = (0, 1) if None in self._given_ranks else _ranks.detect(*self._given_ranks)
        self._native = self._build(self._ranks, None)
        self._fresh_state: str | None = self._native.state()

    def _build(self, ranks: tuple[int, int], gpu: int | None) -> _native.Loader:
        fields = (
            None if self._fields is None else [(name, spec._field()) for name, spec in self._fields.items()]
        )
        return _native.Loader(self._data._native, fields, self._settings, ranks, gpu)

    def _current_ranks(self, jax_is_running: bool = False) -> tuple[int, int]:
        """A group that appears after first use is followed too, or all its ranks would read the same."""
        ranks = _ranks.detect(*self._given_ranks, jax_is_running)
        return self._ranks if self._feed and ranks[1] == 1 else ranks

    def _settle(self, for_pass: bool) -> Feed:
        """Fixes the ranks and the device, which a program may set up after it has made the loader."""
        delivery = self._feed.delivery if self._feed else self._destination.resolve()
        ranks = self._current_ranks(self._destination.is_jax)
        if self._feed is None or ranks != self._ranks:
            delivery = self._destination.resolve() if self._feed else delivery
            native = self._build(ranks, delivery.gpu)
            state = self._native.next_pass_state() if for_pass else self._native.state()
            if self._feed or state != self._fresh_state:
                native.load_state(state)
            self.close()
            label = "run" if self._settings.epochs or self._settings.steps else "epoch {epoch}"
            self._feed = Feed(
                native, self._data, delivery, label if self._progress and ranks[0] == 0 else None
            )
            self._native, self._ranks = native, ranks
        return self._feed

    def __len__(self) -> int:
        """The steps of a `for` that starts at the beginning. It is the same on all ranks."""
        ranks = self._current_ranks()
        steps = (self._native if ranks == self._ranks else self._build(ranks, None)).steps()
        if steps is None:
            raise TypeError("a loader over a stream has no length; set steps without epochs, or use open")
        return steps

    def __bool__(self) -> bool:
        return True

    def graph(self) -> Graph:
        """The tree of the dataset's stages, under the loader's own settings. It prints readably."""
        fields = {name: type(spec).__name__ for name, spec in (self._fields or {}).items()} or None
        return Graph("Loader", {"fields": fields} | self._settings.as_arguments(), (self._data.graph(),))

    @property
    def epoch(self) -> int:
        """The epoch of the next batch. It advances as an epoch's last batch is handed over."""
        return self._native.epoch()

    def set_epoch(self, epoch: int) -> None:
        """Goes to the start of `epoch`, unless the next batch is of that epoch already."""
        self._native.set_epoch(whole("epoch", epoch))

    @property
    def sampler(self) -> "_Sampler":
        """Has `set_epoch`, for code that was written for torch's `DistributedSampler`."""
        return _Sampler(self)

    batch_sampler = None
    """Lightning looks at this on whatever has a `sampler`."""

    def __iter__(self) -> Iterator[Batch]:
        """If the last `for` was left unfinished, this one starts where that one did."""
        return self._begin_pass()

    def __aiter__(self) -> AsyncIterator[Batch]:
        """As `for`, without blocking the event loop."""
        return self._begin_pass()

    def _begin_pass(self) -> Batches:
        feed = self._settle(for_pass=True)
        feed.begin_pass()
        feed.delivery.check_sizes(self._settings.batch_size, feed.native.short_tail(), self._ranks[1])
        feed.start_work()
        return Batches(feed)

    def read(self, n: int | None = None) -> Batch | None:
        """One step, at batch size `n` or else the loader's own. All ranks must pass the same `n`.

        Returns `None` once where a `for` would end. After that it goes on to the next epoch, if any.
        """
        feed = self._settle(for_pass=False)
        return feed.take(self._read_size(feed, n), feed.loops)

    async def read_async(self, n: int | None = None) -> Batch | None:
        """As `read`, without blocking the event loop. A cancelled call consumes nothing."""
        feed = self._settle(for_pass=False)
        return await feed.take_async(self._read_size(feed, n), feed.loops)

    def _read_size(self, feed: Feed, n: int | None) -> int:
        size = self._settings.batch_size if n is None else whole("n", n)
        feed.delivery.check_sizes(size, 0, self._ranks[1])
        return size

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch handed over, as a small dict that is fit for JSON.

        It is the same on all ranks, so one of them can save it for all.
        """
        state: dict[str, Any] = json.loads(self._native.state())
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Goes on from a `state_dict`, with any world size, batch size or threads, wherever the shards are.

        A stream is read again up to the position, and needs the same world size and batch size.

        Raises:
            ValueError: The state is of other shards, another seed or another kind of shuffle.
        """
        if not isinstance(state, Mapping):
            raise TypeError(
                f"the state is of type {type(state).__name__}; give the dict that state_dict returned"
            )
        self._load(json.dumps(state, default=_plain))

    def _load(self, state: str) -> None:
        stream = json.loads(state).get("stream")
        world_size = (self._given_ranks[1] or stream.get("world_size")) if isinstance(stream, dict) else None
        if self._feed or None not in self._given_ranks or type(world_size) is not int or world_size < 1:
            return self._native.load_state(state)
        # A stream's position depends on the world size, which cannot be checked before first use.
        native = self._build((0, world_size), None)
        native.load_state(state)
        self._native, self._ranks, self._fresh_state = native, (0, world_size), None

    def stats(self) -> dict[str, Any]:
        """Counts, each stage's seconds working, starved and blocked, and the `bottleneck` they point to."""
        return self._native.stats()

    def close(self) -> None:
        """Ends the threads and frees their memory. A new `for` would start them again."""
        if self._feed:
            self._feed.close()

    def __enter__(self) -> "Loader":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> tuple[dict[str, Any], str | None]:
        """A copy, in a spawned process say, starts where a `for` would, on its own ranks and device."""
        settings = {name: value for name, value in vars(self).items() if name not in ("_feed", "_native")}
        state = self._native.next_pass_state()
        return settings, None if not self._feed and state == self._fresh_state else state

    def __setstate__(self, pickled: tuple[dict[str, Any], str | None]) -> None:
        vars(self).update(pickled[0])
        self._unsettle()
        if pickled[1] is not None:
            self._load(pickled[1])


class _Sampler:
    def __init__(self, loader: Loader) -> None:
        self.set_epoch = loader.set_epoch


def _plain(value: Any) -> Any:
    """Checkpoint libraries give numbers back as arrays, and dicts as mappings of their own."""
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "item"):
        return value.item()
    raise TypeError(f"the state holds a {type(value).__name__}; give the dict that state_dict returned")
