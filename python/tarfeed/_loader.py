"""The Loader: how samples are fed."""

import json
import os
import sys
import threading
from collections.abc import AsyncIterator, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NoReturn

from . import _native, _progress, _ranks
from ._agreement import Agreement, call_site
from ._arguments import flag, optional_whole, seed_of, text, whole
from ._bound import Batches, BoundLoader
from ._buckets import Buckets
from ._dataset import Dataset
from ._delivery import Destination
from ._epochs import worker_info
from ._form import Fields, Form
from ._graph import Graph
from ._hints import OF_TORCH_DATALOADER, with_hints
from ._settings import Settings, shuffle_name, tail_name
from ._sources import Source, open

# Threads that make a first read at once must not each start a loader of their own.
_settling = threading.RLock()


def _forget_parents_lock() -> None:
    global _settling
    _settling = threading.RLock()


os.register_at_fork(after_in_child=_forget_parents_lock)


class Loader:
    """Batches of samples, made ahead on other threads. A `for` over it runs to the end of the epoch.

    A batch is a dict of `__key__` and the outputs that `fields` names. Its arrays are yours: they are
    never overwritten, and keeping them never blocks the loader.

    Args:
        data: A Dataset, or a source for `tarfeed.open`.
        fields: Output names and their specs, such as `{"label": tarfeed.Int("cls")}`. A tuple of specs
            makes each batch a tuple. Without it, a batch has every field: numbers and arrays of one shape
            stacked, and the rest as lists.
        batch_size: Samples in a batch, on each rank.
        buckets: `AspectBuckets` or `LengthBuckets`, which make each batch of like samples, and of at most
            `batch_size`. Positions then count batches.
        shuffle: `"full"` permutes all samples anew for each epoch. `"window"` mixes less, and lets each
            rank read only its share of the data. `True` picks for you; for a stream, it shuffles the shards
            and then a buffer.
        seed: Decides the order and every crop. It must be the same on all ranks.
        epochs: Makes one `for` run this many epochs, with batches that span them.
        steps: Makes one `for` run this many steps. With `epochs` too, the first reached ends the run.
        steps_per_epoch: Makes each `for` this many full steps, and the next go on through the order.
            `epoch`, `set_epoch` and `len` then count in those.
        uneven: Allow the ranks of a stream to make different numbers of steps.
        offset: The position to start at, which counts samples over all ranks and epochs.
        drop_last: Leave out the samples that do not fill the last step.
        pad_last: Fill the last step with repeats. Every batch then has a bool array `__valid__`.
        rank: This process's number. By default from `torch.distributed`, JAX or the launcher, at first use.
        world_size: The number of processes. By default found as `rank` is.
        device: `"cpu"`, `"cuda"`, `"cuda:N"`, `"auto"`, a device of torch or JAX, or a JAX Sharding.
        format: `"numpy"`, the default on a CPU, `"torch"` or `"jax"`.
        decode: `"gpu"` has the CUDA device decode and augment JPEGs, to the same bits as the `"cpu"`.
        threads: Worker threads. By default this rank's share of the usable CPUs.
        prefetch: Batches to make ahead. By default two to four.
        on_error: For a bad sample: `"raise"`, `"skip"` it, or `"replace"` it with one from nearby.
        keys: Whether a batch has `__key__` and `__url__`. Leave them out for `model(**batch)`.
        progress: Show a progress bar on standard error, on rank 0.
    """

    @with_hints(OF_TORCH_DATALOADER)
    def __init__(
        self,
        data: Dataset | Source,
        fields: Fields | None = None,
        *,
        batch_size: int,
        buckets: Buckets | None = None,
        shuffle: bool | Literal["full", "window"] = False,
        seed: int = 0,
        epochs: int | None = None,
        steps: int | None = None,
        steps_per_epoch: int | None = None,
        uneven: bool = False,
        offset: int = 0,
        drop_last: bool = False,
        pad_last: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
        device: Any = "cpu",
        format: Literal["numpy", "torch", "jax"] | None = None,
        decode: Literal["cpu", "gpu"] = "cpu",
        threads: int | None = None,
        prefetch: int | None = None,
        on_error: Literal["raise", "skip", "replace"] = "raise",
        keys: bool = True,
        progress: bool = False,
    ) -> None:
        self._form = Form(fields, keys)
        self._settings = Settings(
            batch_size=whole("batch_size", batch_size),
            shuffle=shuffle_name(shuffle),
            seed=seed_of(seed),
            epochs=optional_whole("epochs", epochs),
            steps=optional_whole("steps", steps),
            steps_per_epoch=optional_whole("steps_per_epoch", steps_per_epoch),
            uneven=flag("uneven", uneven),
            offset=whole("offset", offset),
            on_error=text("on_error", on_error),
            tail=tail_name(drop_last, pad_last),
            threads=optional_whole("threads", threads),
            prefetch=optional_whole("prefetch", prefetch),
            decode=text("decode", decode),
        )
        self._given_ranks = optional_whole("rank", rank), optional_whole("world_size", world_size)
        self._destination = Destination(device, format)
        if decode == "gpu" and not self._destination.may_be_torch_gpu:
            raise ValueError(
                'decode="gpu" needs torch tensors on a GPU; give device="cuda" and format="torch"'
            )
        if self._destination.is_sharded and on_error == "skip":
            raise ValueError('a batch that skipping has shortened cannot be sharded; use on_error="replace"')
        if not isinstance(buckets, Buckets | None):
            raise TypeError(
                f"buckets is of type {type(buckets).__name__}; give AspectBuckets or LengthBuckets"
            )
        if buckets and self._destination.is_sharded:
            raise ValueError(
                "with buckets the ranks' batches differ in shape, and cannot be one sharded array; give a device"
            )
        self._buckets = buckets
        self._progress = flag("progress", progress)
        self._data = data if isinstance(data, Dataset) else open(data)
        self._maker, self._site = os.getpid(), call_site()
        self._keeps_own_epoch = False
        """Whether `sampler.set_epoch` is ignored, since a framework's count would undo the position."""
        self._unbind()

    @cached_property
    def _grouping(self) -> _native.Buckets | None:
        """The buckets with each sample in its own, which is worked out once."""
        if self._buckets is None:
            return None
        fields, skips = self._form.native_fields() or [], self._settings.on_error != "raise"
        with _progress.reading("shapes") as report:
            return self._buckets._grouping().for_loader(self._data._native, fields, skips, report)

    def _unbind(self) -> None:
        """Until first use, a native loader for the CPU checks the settings and keeps the position."""
        self._bound: BoundLoader | None = None
        self._ranks = (0, 1) if None in self._given_ranks else _ranks.detect(*self._given_ranks)
        self._native = self._build(self._ranks, None)
        self._early_calls: list[tuple[str, Any]] = []
        """The native calls that have moved it so far. Where they lead may depend on the ranks."""
        self._agreement = Agreement(self._site, json.loads(self._native.state()))

    def _build(self, ranks: tuple[int, int], gpu: int | None) -> _native.Loader:
        fields = self._form.native_fields()
        return _native.Loader(self._data._native, fields, self._settings, self._grouping, ranks, gpu)

    def _rebuild(self, ranks: tuple[int, int], gpu: int | None) -> _native.Loader:
        native = self._build(ranks, gpu)
        for name, argument in self._early_calls:
            getattr(native, name)(argument)
        return native

    @property
    def _position(self) -> _native.Loader:
        """The native loader, once it has been told whether the last loop's iterator is gone."""
        if self._bound:
            self._bound.notice_dropped_pass()
        return self._native

    def _current_ranks(self, jax_is_running: bool = False) -> tuple[int, int]:
        """A group that appears after first use is followed too, or all its ranks would read the same."""
        if (of_sharding := self._destination.ranks()) is not None:
            return _ranks.agreeing(self._given_ranks, of_sharding)
        ranks = _ranks.detect(*self._given_ranks, jax_is_running)
        return self._ranks if self._bound and ranks[1] == 1 else ranks

    def _bind(self, for_pass: bool) -> BoundLoader:
        """Fixes the ranks and the device, which a program may set up after it has made the loader."""
        if (worker := worker_info()) and worker.num_workers > 1 and self._maker != os.getpid():
            raise RuntimeError(
                f"each of a DataLoader's {worker.num_workers} workers would give all of this Loader's batches; "
                "loop over the Loader itself, which has threads of its own"
            )
        with _settling:
            delivery = self._bound.delivery if self._bound else self._destination.resolve()
            ranks, position = self._current_ranks(self._destination.is_jax), self._position
            if self._bound and ranks == self._ranks:
                return self._bound
            delivery = self._destination.resolve() if self._bound else delivery
            if ranks[1] > 1:
                self._agreement.check(self._given_ranks != (None, None))
            if self._bound:
                self._early_calls = [
                    ("load_state", position.next_pass_state() if for_pass else position.state())
                ]
            native = self._rebuild(ranks, delivery.gpu)
            self.close()
            label = "run" if self._settings.is_one_loop else "epoch {epoch}"
            shown = label if self._progress and ranks[0] == 0 else None
            self._native, self._ranks = native, ranks
            self._bound = BoundLoader(native, self._data, delivery, self._form, shown)
            return self._bound

    @property
    def dataset(self) -> Dataset:
        return self._data

    @property
    def batch_size(self) -> int:
        """Samples in a batch, on each rank."""
        return self._settings.batch_size

    @property
    def rank(self) -> int:
        """This process's number, as it was given or is detected now."""
        return self._current_ranks()[0]

    @property
    def world_size(self) -> int:
        """The number of processes that share the data, as it was given or is detected now."""
        return self._current_ranks()[1]

    def __repr__(self) -> str:
        return (
            f"<tarfeed.Loader in epoch {self.epoch}, with batches of {self.batch_size} from {self._data!r}>"
        )

    def __len__(self) -> int:
        """The steps of a `for` that starts at the beginning. It is the same on all ranks."""
        ranks = self._current_ranks()
        steps = (self._native if ranks == self._ranks else self._build(ranks, None)).steps()
        if steps is None:
            raise TypeError("a loader over a stream has no length; set steps_per_epoch, or use open")
        return steps

    def __bool__(self) -> bool:
        return True

    def graph(self) -> Graph:
        """The tree of the dataset's stages, under the loader's own settings. It prints readably."""
        fields = {name: type(spec).__name__ for name, spec in (self._form.specs or {}).items()} or None
        settings = {"fields": fields} | ({"buckets": self._buckets} if self._buckets else {})
        return Graph("Loader", settings | self._settings.as_arguments(), (self._data.graph(),))

    @property
    def epoch(self) -> int:
        """The epoch of the next batch. It advances as an epoch's last batch is handed over."""
        return self._position.epoch()

    def set_epoch(self, epoch: int) -> None:
        """Goes to the start of `epoch`, unless the next batch is of that epoch already."""
        self._position.set_epoch(whole("epoch", epoch))
        if not self._bound:
            self._early_calls.append(("set_epoch", epoch))

    @property
    def _is_inside_epoch(self) -> bool:
        """Whether the next batch is neither the first of an epoch nor past its last."""
        native = self._position
        steps, left = native.steps(), native.steps_left()
        return left != 0 and (left != steps if steps else self.state_dict()["position"] > 0)

    @property
    def sampler(self) -> "_Sampler":
        """Has `set_epoch`, for code that was written for torch's `DistributedSampler`."""
        return _Sampler(self)

    batch_sampler = None
    """Lightning looks at this on whatever has a `sampler`."""

    def __getitem__(self, index: object) -> NoReturn:
        """Only something that takes a Loader for a Dataset calls this, so it says what to write instead."""
        raise TypeError(
            "a Loader makes its own batches, and has no samples by number; loop over it with no DataLoader around it, "
            "or give it to tarfeed.transformers.Trainer in place of Hugging Face's own"
        )

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> NoReturn:
            """Only code that rebuilds a `DataLoader` asks for this name, and its copy would ignore the settings."""
            if name == "multiprocessing_context":
                raise TypeError(
                    "a tarfeed.Loader cannot be rebuilt as a DataLoader; for skip_first_batches, "
                    "prepare it with tarfeed.accelerate.Accelerator"
                )
            return object.__getattribute__(self, name)

    def __iter__(self) -> Iterator[Any]:
        """Leaving a shuffled `for` unfinished ends its epoch. An unshuffled one starts again."""
        return self._begin_pass()

    def __aiter__(self) -> AsyncIterator[Any]:
        """As `for`, without blocking the event loop."""
        return self._begin_pass()

    def _begin_pass(self) -> Batches:
        bound = self._bind(for_pass=True)
        batches = bound.begin_pass()
        bound.delivery.check_sizes(self._settings.batch_size, bound.native.short_tail(), self._ranks[1])
        bound.start_work()
        return batches

    def read(self, n: int | None = None) -> Any:
        """One step, at batch size `n` or else the loader's own. All ranks must pass the same `n`.

        Returns `None` once where a `for` would end. After that it goes on to the next epoch, if any.
        """
        bound = self._bind(for_pass=False)
        return bound.take(self._read_size(bound, n), bound.loops)

    async def read_async(self, n: int | None = None) -> Any:
        """As `read`, without blocking the event loop. A cancelled call consumes nothing."""
        bound = self._bind(for_pass=False)
        return await bound.take_async(self._read_size(bound, n), bound.loops)

    def _read_size(self, bound: BoundLoader, n: int | None) -> int:
        size = self._settings.batch_size if n is None else whole("n", n)
        bound.delivery.check_sizes(size, 0, self._ranks[1])
        return size

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch handed over, as a small dict that is fit for JSON.

        It is the same on all ranks, so one of them can save it for all.
        """
        ranks = self._ranks if self._bound else self._current_ranks()
        native = self._position if ranks[1] in (1, self._ranks[1]) else self._rebuild(ranks, None)
        state: dict[str, Any] = json.loads(native.state())
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Goes on from a `state_dict`, with any world size, batch size or threads, wherever the shards are.

        A stream is read again up to the position, and needs the same world size and batch size. Buckets need
        the same batch size.

        Raises:
            ValueError: The state is of other shards, other buckets, another seed or another kind of shuffle.
        """
        if not isinstance(state, Mapping):
            raise TypeError(
                f"the state is of type {type(state).__name__}; give the dict that state_dict returned"
            )
        self._load(json.dumps(state, default=_plain))

    def _load(self, state: str) -> None:
        stream = json.loads(state).get("stream")
        world_size = (self._given_ranks[1] or stream.get("world_size")) if isinstance(stream, dict) else None
        if self._bound or None not in self._given_ranks or type(world_size) is not int or world_size < 1:
            self._position.load_state(state)
        else:
            # A stream's position depends on the world size, which cannot be checked before first use.
            native = self._build((0, world_size), None)
            native.load_state(state)
            self._native, self._ranks = native, (0, world_size)
        self._early_calls = [("load_state", state)]

    def stats(self) -> dict[str, Any]:
        """Counts, each stage's seconds working, starved and blocked, and the `bottleneck` they point to."""
        return self._native.stats()

    def close(self) -> None:
        """Ends the threads and frees their memory. A new `for` would start them again."""
        if self._bound:
            self._bound.close()

    def __enter__(self) -> "Loader":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _retarget(self, device: Any, ranks: tuple[int, int]) -> None:
        """Makes batches torch's, on a framework's device. Its ranks are taken unless others were given."""
        given = (
            self._given_ranks
            if self._given_ranks != (None, None) or ranks == self._current_ranks()
            else ranks
        )
        pickled = self.__getstate__() | {"_destination": Destination(device, "torch"), "_given_ranks": given}
        self.close()
        self.__setstate__(pickled)

    def __getstate__(self) -> dict[str, Any]:
        """A copy, in a spawned process say, starts where a `for` would, on its own ranks and device."""
        settings = {
            name: value
            for name, value in vars(self).items()
            if name not in ("_bound", "_native", "_agreement", "_grouping")
        }
        return settings | (
            {"_early_calls": [("load_state", self._position.next_pass_state())]} if self._bound else {}
        )

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        vars(self).update(pickled)
        self._unbind()
        for name, argument in pickled["_early_calls"]:
            (self._load if name == "load_state" else self.set_epoch)(argument)


class _Sampler:
    def __init__(self, loader: Loader) -> None:
        self._loader = loader

    def set_epoch(self, epoch: int) -> None:
        # A framework counts loops, which are not the epochs of a loader whose one loop is the whole run.
        if not (self._loader._settings.is_one_loop or self._loader._keeps_own_epoch):
            self._loader.set_epoch(epoch)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """Lightning's `overfit_batches` tries to rebuild any loader whose sampler is not torch's sequential one."""
        loading = sys.modules.get("torch.utils.data")
        return loading.SequentialSampler if loading and self._loader._settings.shuffle == "off" else _Sampler


def _plain(value: Any) -> Any:
    """Checkpoint libraries give numbers back as arrays, and dicts as mappings of their own."""
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "item"):
        return value.item()
    raise TypeError(f"the state holds a {type(value).__name__}; give the dict that state_dict returned")
