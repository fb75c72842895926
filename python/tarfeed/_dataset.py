"""The Dataset: which samples there are."""

import array
import builtins
import operator
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, Literal, SupportsIndex, overload

from . import _callbacks, _decoders, _ranks
from ._arguments import flag, function, names, numbers, optional_whole, seed_of, text, whole
from ._callbacks import Callbacks, Sample
from ._graph import Graph, label
from ._imports import require
from ._native import Dataset as NativeDataset


class Dataset:
    """Samples in some order. `open`, `stream`, `from_rows`, `concat` and `mix` make one.

    A sample is a dict of `__key__`, `__url__` and each field. An *indexed* Dataset has a `len` and gives
    any sample; a *stream* can only be iterated. Stages return a new Dataset and leave this one as it was.
    Datasets pickle if their functions do, and can be given to torch's `DataLoader`.
    """

    _native: NativeDataset
    _graph: Graph
    _remake: Callable[[], "Dataset"]
    _callbacks: Callbacks

    def __init__(self) -> None:
        raise TypeError("a Dataset is made by tarfeed.open, stream, from_rows, concat or mix")

    def __len__(self) -> int:
        length = self._native.length()
        if length is None:
            raise TypeError("a stream has no length or indexes; use open, without select and shuffle")
        return length

    @overload
    def __getitem__(self, index: SupportsIndex) -> Sample: ...
    @overload
    def __getitem__(self, index: "builtins.slice") -> "Dataset": ...
    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, builtins.slice):
            return self.slice(index.start or 0, index.stop, 1 if index.step is None else index.step)
        number = operator.index(index)
        if not -len(self) <= number < len(self):
            raise IndexError(f"there is no sample {number} among {len(self)}")
        return self._native.sample(number % len(self))

    def __iter__(self) -> Iterator[Sample]:
        """Samples are made ahead on other threads. The iterator can go on after a bad one."""
        return self._native.samples(self, (0, 1), 0, None, None)

    def __repr__(self) -> str:
        length, shards = self._native.length(), len(self._native.sources())
        kind = "stream" if length is None else f"of {length} samples"
        return f"<tarfeed.Dataset {kind}{f' in {shards} shards' if shards else ''}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return self._remake, ()

    def graph(self) -> Graph:
        """The tree of its stages, each with a `name`, `settings` and `inputs`. It prints readably."""
        return self._graph

    def _staged(
        self,
        native: NativeDataset,
        name: str,
        arguments: dict[str, Any],
        callbacks: Callbacks | None = None,
        **shown: Any,
    ) -> "Dataset":
        """`arguments` are those of the method `name`, and `shown` replaces some of them in the graph."""
        graph = Graph(name, arguments | shown, (self._graph,))
        return wrap(native, graph, partial(getattr(Dataset, name), self, **arguments), callbacks)

    def decode(
        self,
        images: Literal["numpy", "pil"] | None = "numpy",
        decoders: _decoders.Decoders | None = None,
        expand_json: bool = False,
        allow_pickle: bool = False,
    ) -> "Dataset":
        """Decodes each field by its last extension. One that ends in `.gz` is inflated first.

        Args:
            images: RGB uint8 arrays `[H, W, 3]`, Pillow images, or `None` to leave them as bytes.
            decoders: Your own, which come first: `{extension: fn(data)}`, or functions `fn(".field", data)`
                that return `None` to decline, as in webdataset.
            expand_json: Also make a field of each entry of a JSON object.
            allow_pickle: Load pickles, and `.pth` files that hold more than weights. They can run any code.
        """
        if images not in ("numpy", "pil", None):
            raise ValueError(f'images is {images!r}; use "numpy", "pil" or None')
        if images == "pil":
            require("PIL", 'images="pil"')
        callbacks, own = Callbacks(), None
        if decoders is not None:
            decoders = list(decoders) if isinstance(decoders, Iterator) else decoders
            decoder, extensions = _decoders.own_decoder(decoders)
            own = callbacks.weak(decoder), extensions
        native = self._native.decode(
            (images is not None, images == "pil", flag("expand_json", expand_json)),
            own,
            _decoders.remaining_decoder(flag("allow_pickle", allow_pickle)),
            [*_decoders.TORCH, *_decoders.PICKLE, *_decoders.NUMPY],
        )
        arguments = {
            "images": images,
            "decoders": decoders,
            "expand_json": expand_json,
            "allow_pickle": allow_pickle,
        }
        return self._staged(native, "decode", arguments, callbacks, decoders=label(decoders))

    def map(self, fn: Callable[[Sample], Any]) -> "Dataset":
        """Applies `fn` to each sample, on several threads. Results keep their positions and their keys.

        Under a Loader the sample has a `__seed__` for `fn`'s own randomness, and `fn` must return a dict.
        A sample is bad if `fn` raises, returns `None` or sets `__bad__`.
        """
        callbacks = Callbacks()
        native = self._native.map(callbacks.weak(_callbacks.mapping(function("fn", fn))))
        return self._staged(native, "map", {"fn": fn}, callbacks, fn=label(fn))

    def rename(self, mapping: Mapping[str, str], *, keep: bool = True) -> "Dataset":
        """Gives fields new names. A sample is bad if nothing matches, or if two fields match one glob.

        Args:
            mapping: `{new: "jpg;png"}` takes the first that the sample has, and `{new: "*.png"}` a glob.
            keep: Whether the other fields stay.
        """
        if not isinstance(mapping, Mapping):
            raise TypeError(f'mapping is {mapping!r}; give a dict such as {{"image": "jpg;png"}}')
        pairs = [(text("a new name", new), text("an old name", old)) for new, old in mapping.items()]
        native = self._native.rename(pairs, flag("keep", keep))
        return self._staged(native, "rename", {"mapping": dict(pairs), "keep": keep})

    def associate(
        self, table_or_fn: Mapping[str, Mapping[str, Any]] | Callable[[str], Mapping[str, Any]]
    ) -> "Dataset":
        """Adds the dict of fields that is found for each sample's key. A sample with none is bad."""
        if not (callable(table_or_fn) or hasattr(table_or_fn, "__getitem__")):
            raise TypeError(f"table_or_fn is {table_or_fn!r}; give a dict by key, or a function of the key")
        callbacks = Callbacks()
        native = self._native.associate(callbacks.weak(_callbacks.looking_up(table_or_fn)))
        return self._staged(
            native, "associate", {"table_or_fn": table_or_fn}, callbacks, table_or_fn=label(table_or_fn)
        )

    def slice(self, start: int, stop: int | None = None, step: int = 1) -> "Dataset":
        """The samples `[start:stop:step]`, the same in every epoch. If indexed, bounds may count from the end."""
        first, last = start, stop
        if self._native.length() is not None:
            first, last, _ = builtins.slice(start, stop).indices(len(self))
        native = self._native.slice(whole("start", first), optional_whole("stop", last), whole("step", step))
        return self._staged(native, "slice", {"start": start, "stop": stop, "step": step})

    def subsample(self, p: float, *, seed: int = 0) -> "Dataset":
        """Keeps each sample with probability `p`. They are the same samples in every epoch."""
        native = self._native.subsample(numbers("p", p, 1)[0], seed_of(seed))
        return self._staged(native, "subsample", {"p": p, "seed": seed})

    def subset(self, fn: Callable[[Sample], Any], *, fields: str | Iterable[str] | None = None) -> "Dataset":
        """Runs `fn` now on every sample, and keeps those that it accepts. The result is still indexed.

        Args:
            fields: All that `fn` gets besides the key and the URL. No other members are read.
        """
        function("fn", fn)
        if self._native.length() is None:
            raise TypeError("a stream cannot give a subset; use select, or open in place of stream")
        fields = None if fields is None else names("fields", fields)
        samples = self._native.samples(self, (0, 1), 0, None, fields)
        kept = array.array("Q", (number for number, sample in enumerate(samples) if fn(sample)))
        return self._subset_of(kept.tobytes(), {"fn": label(fn), "fields": fields})

    def _subset_of(self, kept: bytes, settings: dict[str, Any]) -> "Dataset":
        """A copy is made from the numbers, so the function need not pickle and is not run again."""
        graph = Graph("subset", settings, (self._graph,))
        return wrap(self._native.subset_of(kept), graph, partial(Dataset._subset_of, self, kept, settings))

    def cache(self) -> "Dataset":
        """Keeps samples in memory once they have been made. A stream is kept only after a whole pass."""
        return self._staged(self._native.cache(), "cache", {})

    def trace(self, label: str) -> "Dataset":
        """Logs each sample's key and fields as it passes, as a warning on the logger `tarfeed`."""
        return self._staged(self._native.trace(text("label", label)), "trace", {"label": label})

    def select(self, fn: Callable[[Sample], Any]) -> "Dataset":
        """Keeps the samples that `fn` accepts, asking it while loading. This makes a stream; see `subset`."""
        callbacks = Callbacks()
        native = self._native.select(callbacks.weak(_callbacks.selecting(function("fn", fn))))
        return self._staged(native, "select", {"fn": fn}, callbacks, fn=label(fn))

    def shuffle(self, buffer: int, *, seed: int = 0) -> "Dataset":
        """Shuffles within a buffer of this many samples, anew for each epoch of a Loader. This makes a stream."""
        native = self._native.shuffle(whole("buffer", buffer), seed_of(seed))
        return self._staged(native, "shuffle", {"buffer": buffer, "seed": seed})


class _Stream(Dataset):
    _passes_in_worker = 0
    _pickled_ranks = (0, 1)

    def __bool__(self) -> bool:
        return True

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance` reads this, which is the one moment to tell a torch that was imported later what this is."""
        if loading := sys.modules.get("torch.utils.data.dataset"):
            loading.IterableDataset.register(_Stream)
        return _Stream

    def _ranks(self) -> tuple[int, int]:
        """A spawned worker has no process group, and goes by that of the process that pickled the stream."""
        found = _ranks.detect(None, None)
        return self._pickled_ranks if found[1] == 1 and _worker_info() else found

    def __iter__(self) -> Iterator[Sample]:
        """The share of this rank and of this worker of a `DataLoader`."""
        (rank, world_size), worker = self._ranks(), _worker_info()
        if worker is None:
            return self._native.samples(self, (rank, world_size), 0, None, None)
        if worker.num_workers > 1 and "-" in self._native.sources():
            raise ValueError("workers cannot share standard input; use one worker, or tarfeed.Loader")
        # torch draws a seed for each epoch's workers, unless they persist.
        epoch = seed_of(worker.seed - worker.id + self._passes_in_worker)
        self._passes_in_worker += 1
        share = rank * worker.num_workers + worker.id, world_size * worker.num_workers
        return self._native.samples(self, share, epoch, 1, None)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._remake, (), {"_pickled_ranks": self._ranks()}


def _worker_info() -> Any:
    loading = sys.modules.get("torch.utils.data")
    return loading and loading.get_worker_info()


def wrap(
    native: NativeDataset, graph: Graph, remake: Callable[[], Dataset], callbacks: Callbacks | None = None
) -> Dataset:
    """`remake` is pickled in its place, and keeps its inputs alive."""
    native.check_limits()
    data = object.__new__(_Stream if native.length() is None else Dataset)
    data._native, data._graph, data._remake = native, graph, remake
    data._callbacks = callbacks or Callbacks()
    return data
