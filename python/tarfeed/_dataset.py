"""The Dataset: which samples there are."""

import array
import builtins
import operator
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Literal, SupportsIndex, overload

from . import _callbacks, _columns, _decoders, _progress, _ranks, _tables
from ._arguments import colour, flag, function, names, numbers, optional_whole, seed_of, text, whole
from ._callbacks import Callbacks, Parallel, Sample, one_at_a_time
from ._epochs import Epochs, worker_info
from ._graph import Graph, label
from ._imports import require
from ._native import Dataset as NativeDataset
from ._processes import mapping_in_processes
from ._specs import Spec


class Dataset:
    """Samples in some order. `open`, `stream`, `from_rows`, `concat` and `mix` make one.

    A sample is a dict of `__key__`, `__url__` and each field. An *indexed* Dataset has a `len` and gives
    any sample; a *stream* can only be iterated. Stages return a new Dataset and leave this one as it was.
    Datasets pickle if their functions do, and can be given to torch's `DataLoader`.
    """

    _is_stream = False
    _native: NativeDataset
    _graph: Graph
    _remake: Callable[[], "Dataset"]
    _callbacks: Callbacks
    _epochs: Epochs
    _sharing: str | None
    """`"split_by_rank"` or `"unsplit"`, if a stream has said how ranks share it."""
    _has_indexed_mix: bool
    """Whether the epoch decides which sample stands at a position, and so which rank gets it."""

    def __init__(self) -> None:
        raise TypeError("a Dataset is made by tarfeed.open, stream, from_rows, concat or mix")

    def __len__(self) -> int:
        length = self._native.length()
        if length is None:
            raise TypeError("a stream has no length or indexes; use open, without select and shuffle")
        return length

    @overload
    def __getitem__(self, index: SupportsIndex | str) -> Sample: ...
    @overload
    def __getitem__(self, index: "builtins.slice") -> "Dataset": ...
    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, builtins.slice):
            return self.slice(index.start or 0, index.stop, 1 if index.step is None else index.step)
        number = self._native.number_of(index) if isinstance(index, str) else operator.index(index)
        if number is None:
            raise KeyError(f"no sample has the key {index!r}; for a field of all samples, use column")
        if not -len(self) <= number < len(self):
            raise IndexError(f"there is no sample {number} among {len(self)}")
        return self._native.sample(number % len(self), self._epochs.chosen, self._epochs.next_seed())

    def __contains__(self, key: object) -> bool:
        """Whether a sample has this key. Anything but a string is looked for among the samples."""
        if isinstance(key, str):
            return self._native.contains_key(key)
        return any(sample == key for sample in self)

    def __iter__(self) -> Iterator[Sample]:
        """Each pass is the next epoch. Samples are made ahead, and the iterator can go on after a bad one."""
        return self._native.samples(self, epoch=self._epochs.begin_pass())

    def set_epoch(self, epoch: int) -> None:
        """Chooses the epoch of the next pass and of `data[i]`, which `shuffle`, `mix` and `__seed__` go by.

        A Loader counts epochs of its own.
        """
        self._epochs.choose(whole("epoch", epoch))

    def __repr__(self) -> str:
        length, shards = self._native.length(), len(self._native.sources())
        kind = "stream" if length is None else f"of {length} samples"
        return f"<tarfeed.Dataset {kind}{f' in {shards} shards' if shards else ''}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return self._remake, (), {"_epochs": self._epochs}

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
        settings = {
            key: value
            for key, value in (arguments | shown).items()
            if key not in ("parallel", "audio") or value
        }
        graph = Graph(name, settings, (self._graph,))
        return wrap(native, graph, partial(getattr(Dataset, name), self, **arguments), callbacks, [self])

    def decode(
        self,
        images: Literal["numpy", "pil", "stored"] | None = "numpy",
        decoders: _decoders.Decoders | None = None,
        expand_json: bool = False,
        allow_pickle: bool = False,
        *,
        audio: bool = False,
        exif: bool = True,
        background: int | tuple[int, int, int] | None = 255,
        parallel: Parallel = None,
    ) -> "Dataset":
        """Decodes each field by its last extension. One that ends in `.gz` is inflated first.

        Args:
            images: RGB uint8 arrays `[H, W, 3]`, Pillow images, arrays of the `"stored"` values and
                bands, or `None` to leave them as bytes.
            decoders: Your own, which come first: `{extension: fn(data)}`, or functions `fn(".field", data)`
                that return `None` to decline, as in webdataset.
            expand_json: Also make a field of each entry of a JSON object.
            allow_pickle: Load pickles, and `.pth` files that hold more than weights. They can run any code.
            audio: Decode sound too, into `[samples, rate]` with float32 samples `[C, T]`.
            exif: Turn pictures upright by their EXIF orientation.
            background: The grey or `(red, green, blue)` that transparency is blended on. `None` drops alpha.
            parallel: As for `map`, for your own decoders.
        """
        if images not in ("numpy", "pil", "stored", None):
            raise ValueError(f'images is {images!r}; use "numpy", "pil", "stored" or None')
        if images == "pil":
            require("PIL", 'images="pil"')
        decoders = list(decoders) if isinstance(decoders, Iterator) else decoders
        callbacks, own, extensions = Callbacks(), None, None
        locks = one_at_a_time(parallel, [] if decoders is None else _decoders.functions_of(decoders))
        if decoders is not None:
            decoder, extensions = _decoders.own_decoder(decoders)
            own = callbacks.weak(decoder, locks)
        decoding = _decoders.Decoding(
            images=images,
            audio=flag("audio", audio),
            exif=flag("exif", exif),
            background=colour("background", background),
            expand_json=flag("expand_json", expand_json),
            own=own,
            own_extensions=extensions,
            rest=_decoders.remaining_decoder(flag("allow_pickle", allow_pickle)),
        )
        native = self._native.decode(decoding)
        arguments = {
            "images": images,
            "decoders": decoders,
            "expand_json": expand_json,
            "allow_pickle": allow_pickle,
            "audio": audio,
            "exif": exif,
            "background": background,
            "parallel": parallel,
        }
        return self._staged(native, "decode", arguments, callbacks, decoders=label(decoders))

    def map(
        self, fn: Callable[[Sample], Any], *, parallel: Parallel | Literal["processes"] = None
    ) -> "Dataset":
        """Applies `fn` to each sample, one call at a time. Results keep their positions and their keys.

        The sample has a `__seed__` for `fn`'s own randomness. Under a Loader, `fn` must return a dict.
        A sample is bad if `fn` raises, returns `None` or sets `__bad__`.

        Args:
            parallel: `"threads"` runs calls side by side. `fn` must then be safe for that, which most
                tokenizers are not. `"processes"` runs copies of `fn` in worker processes, with the generators of
                `random`, NumPy and torch seeded for the sample.
        """
        callbacks = Callbacks()
        if parallel == "processes":
            call = callbacks.weak(mapping_in_processes(function("fn", fn)), [])
        else:
            call = callbacks.weak(_callbacks.mapping(function("fn", fn)), one_at_a_time(parallel, [fn]))
        native = self._native.map(call)
        return self._staged(native, "map", {"fn": fn, "parallel": parallel}, callbacks, fn=label(fn))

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
        self,
        table_or_fn: Mapping[str, Mapping[str, Any]] | Callable[[str], Mapping[str, Any]],
        *,
        parallel: Parallel = None,
    ) -> "Dataset":
        """Adds the dict of fields that is found for each sample's key. A sample with none is bad.

        A key that samples of several shards have is an error. `parallel="threads"` is as for `map`.
        """
        if not (callable(table_or_fn) or hasattr(table_or_fn, "__getitem__")):
            raise TypeError(f"table_or_fn is {table_or_fn!r}; give a dict by key, or a function of the key")
        callbacks, call = Callbacks(), _callbacks.looking_up(table_or_fn)
        native = self._native.associate(callbacks.weak(call, one_at_a_time(parallel, [table_or_fn])))
        arguments = {"table_or_fn": table_or_fn, "parallel": parallel}
        return self._staged(native, "associate", arguments, callbacks, table_or_fn=label(table_or_fn))

    def slice(self, start: int, stop: int | None = None, step: int = 1) -> "Dataset":
        """The samples `[start:stop:step]`, the same in every epoch. If indexed, bounds may count from the end."""
        first, last = start, stop
        if not self._is_stream:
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
        if self._is_stream:
            raise TypeError("a stream cannot give a subset; use select, or open in place of stream")
        fields = None if fields is None else names("fields", fields)
        self._native.take(b"")  # What cannot give a subset is refused before all of it has been read.
        samples = self._native.samples(self, fields=fields)
        kept = array.array("Q", (number for number, sample in enumerate(samples) if fn(sample)))
        return self._taken(kept.tobytes(), "subset", {"fn": label(fn), "fields": fields})

    def _taken(self, kept: bytes, name: str, settings: dict[str, Any]) -> "Dataset":
        """A copy is made from the numbers, so a function that chose them need not pickle and is not run again."""
        graph = Graph(name, settings, (self._graph,))
        return wrap(self._native.take(kept), graph, partial(Dataset._taken, self, kept, name, settings))

    def column(
        self,
        spec_or_fn: Spec | Callable[[Sample], Any],
        *,
        fields: str | Iterable[str] | None = None,
        on_error: Literal["raise", "mask"] = "raise",
        progress: bool = True,
    ) -> Any:
        """A NumPy array of what a spec or a function gives for each sample. Text and other objects come as objects.

        A spec reads only its own field, on all cores. Its numbers, text and shapes are cached for each shard.

        Args:
            fields: All that a function gets besides the key and the URL. No other members are read.
            on_error: `"mask"` gives a masked array, in which bad samples are masked.
            progress: Show a bar on standard error if it takes long.
        """
        if on_error not in ("raise", "mask"):
            raise ValueError(f'on_error is {on_error!r}; use "raise" or "mask"')
        if not (isinstance(spec_or_fn, Spec) or callable(spec_or_fn)):
            raise TypeError(
                f'column was given {spec_or_fn!r}; give a spec such as tarfeed.Int("cls"), or a function'
            )
        self._native.check_numbered("give a column")
        with _progress.reading("column", flag("progress", progress)) as report:
            if not isinstance(spec_or_fn, Spec):
                samples = self._native.samples(
                    self, fields=None if fields is None else names("fields", fields)
                )
                return _columns.of_function(samples, len(self), spec_or_fn, on_error == "mask", report)
            if fields is not None:
                raise ValueError("fields is for a function, and a spec names its own; leave it out")
            return _columns.of_spec(self._native, spec_or_fn, on_error == "mask", report)

    def take(self, indices_or_mask: Any) -> "Dataset":
        """The samples with these numbers, in this order and with any repeats, or those for which a mask is true."""
        self._native.check_numbered("give samples by their numbers")
        kept = _columns.chosen_numbers(indices_or_mask, len(self))
        return self._taken(kept, "take", {"samples": len(kept) // 8})

    def random_split(self, fractions: Iterable[float], *, seed: int = 0) -> list["Dataset"]:
        """Deals the samples at random into parts that do not overlap. Each part keeps their order.

        Args:
            fractions: Shares that add up to 1, or counts that add up to the length.
        """
        shares, parts = list(numbers("fractions", fractions)), []
        for number, native in enumerate(self._native.random_split(shares, seed_of(seed))):
            graph = Graph("random_split", {"fractions": shares, "seed": seed, "part": number}, (self._graph,))
            parts.append(wrap(native, graph, partial(_part_of_split, self, shares, seed, number)))
        return parts

    def join(self, other: Any, *, on: str = "__key__") -> "Dataset":
        """Adds the fields of the sample with the same key in another Dataset, an Arrow table or a data frame.

        Both sides are fetched ahead, and only what is named is read. A sample with no match is bad.

        Args:
            on: The field or column of `other` that holds the keys.

        Raises:
            ValueError: A key is not unique, or no sample has a match.
        """
        if _tables.is_table(other):
            table = _tables.as_table(other)
            if on not in table.column_names:
                raise ValueError(
                    f"the table has no column {on!r}, only {table.column_names}; name that of the keys as on"
                )
            other = of_table(table)
        if not isinstance(other, Dataset):
            raise TypeError(
                f"other is a {type(other).__module__}.{type(other).__name__}; give a tarfeed.Dataset, an Arrow table or "
                "a data frame; from_rows makes the first of other rows, and associate takes a dict"
            )
        with _progress.reading("keys") as report:
            native = self._native.join(other._native, text("on", on), report)
        graph = Graph("join", {"on": on}, (self._graph, other._graph))
        return wrap(native, graph, partial(Dataset.join, self, other, on=on), inputs=[self])

    def pack_sequences(
        self,
        fields: Mapping[str, float],
        length: int,
        *,
        lengths: Any = None,
        split: bool = False,
        seed: int = 0,
    ) -> "Dataset":
        """An indexed Dataset whose samples are rows of `length` tokens, into which these samples are packed.

        Each row also has `position_ids`, which count from 0 in each document, and `segment_ids`, which count its
        documents from 1. Both are 0 in the padding.

        Args:
            fields: Each field that has a value for each token, with its padding. Its rows are int64, float32 or bool,
                as that is.
            lengths: A column of each document's length. By default it is read from the first field.
            split: Let a document run on into the next row. Without it, one that is longer than a row is an error.
            seed: Decides which documents share a row.
        """
        if not isinstance(fields, Mapping):
            raise TypeError(f'fields is {fields!r}; give each with its padding, as in {{"input_ids": 0}}')
        paddings = [(text("a field's name", name), padding) for name, padding in fields.items()]
        given = None if lengths is None else _columns.numbers_of("lengths", lengths, 1, "uint32")
        return self._packed(paddings, (whole("length", length), flag("split", split), seed_of(seed)), given)

    def _packed(
        self, paddings: list[tuple[str, float]], rows: tuple[int, bool, int], lengths: bytes | None
    ) -> "Dataset":
        with _progress.reading("lengths") as report:
            native = self._native.pack_sequences(paddings, rows, lengths, report)
        settings = {"fields": dict(paddings), "length": rows[0], "split": rows[1], "seed": rows[2]}
        graph = Graph("pack_sequences", settings, (self._graph,))
        return wrap(native, graph, partial(Dataset._packed, self, paddings, rows, lengths))

    def cache(self) -> "Dataset":
        """Keeps samples in memory once they have been made. A stream is kept only after a whole pass."""
        return self._staged(self._native.cache(), "cache", {})

    def trace(self, label: str) -> "Dataset":
        """Logs each sample's key and fields as it passes, as a warning on the logger `tarfeed`."""
        return self._staged(self._native.trace(text("label", label)), "trace", {"label": label})

    def select(self, fn: Callable[[Sample], Any], *, parallel: Parallel = None) -> "Dataset":
        """Keeps the samples that `fn` accepts, asking it while loading. This makes a stream; see `subset`.

        `parallel` is as for `map`.
        """
        callbacks, call = Callbacks(), _callbacks.selecting(function("fn", fn))
        native = self._native.select(callbacks.weak(call, one_at_a_time(parallel, [fn])))
        return self._staged(native, "select", {"fn": fn, "parallel": parallel}, callbacks, fn=label(fn))

    def shuffle(self, buffer: int, *, seed: int = 0) -> "Dataset":
        """Shuffles within a buffer of this many samples, anew for each epoch. This makes a stream."""
        native = self._native.shuffle(whole("buffer", buffer), seed_of(seed))
        return self._staged(native, "shuffle", {"buffer": buffer, "seed": seed})

    def split_by_rank(self) -> "Dataset":
        """Says that iterating this stream without a Loader gives each rank only its own share."""
        return self._shared_as("split_by_rank")

    def unsplit(self) -> "Dataset":
        """Says that iterating this stream gives every rank all of it, as Accelerate and Trainer need."""
        return self._shared_as("unsplit")

    def _shared_as(self, sharing: str) -> "Dataset":
        if sharing == "split_by_rank" and not self._is_stream:
            raise TypeError(
                "an indexed Dataset is not split by iterating; use a Loader or a DistributedSampler"
            )
        data = self._staged(self._native, sharing, {})
        data._sharing = sharing
        return data


class _Stream(Dataset):
    """A Dataset that has no length. torch takes it for an `IterableDataset`."""

    _is_stream = True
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
        return self._pickled_ranks if found[1] == 1 and worker_info() else found

    def _share_of_rank(self) -> tuple[int, int]:
        ranks = (0, 1) if self._sharing == "unsplit" else self._ranks()
        if ranks[1] > 1 and self._sharing is None:
            raise ValueError(
                f"this stream is iterated on {ranks[1]} ranks, and does not say how they share it; "
                "add .unsplit() under Accelerate or the Hugging Face Trainer, which split it themselves, "
                "or if every rank is to read all of it; otherwise add .split_by_rank(), or use a tarfeed.Loader"
            )
        return ranks

    def __iter__(self) -> Iterator[Sample]:
        """The share of this worker of a `DataLoader`, and after `split_by_rank` of this rank."""
        (rank, world_size), worker = self._share_of_rank(), worker_info()
        workers, number = (worker.num_workers, worker.id) if worker else (1, 0)
        if workers > 1 and "-" in self._native.sources():
            raise ValueError("workers cannot share standard input; use one worker, or tarfeed.Loader")
        share = rank * workers + number, world_size * workers
        epoch = self._epochs.begin_pass(must_be_chosen=world_size > 1 and self._has_indexed_mix)
        return self._native.samples(self, share, epoch, threads=1 if worker else None)

    def set_epoch(self, epoch: int) -> None:
        # Accelerate calls this on each stream that it has prepared, and gives no other sign of splitting it.
        is_prepared = sys._getframe(1).f_globals.get("__name__", "").startswith("accelerate.")
        if is_prepared and self._sharing == "split_by_rank" and self._ranks()[1] > 1:
            raise ValueError(
                "Accelerate splits this stream over the ranks, and split_by_rank would split it again; "
                "use .unsplit() in its place"
            )
        super().set_epoch(epoch)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._remake, (), {"_epochs": self._epochs, "_pickled_ranks": self._ranks()}


def of_table(table: Any) -> Dataset:
    graph = Graph("from_rows", {"rows": f"<table of {len(table)} rows>"})
    return wrap(_tables.native_table(table), graph, partial(of_table, table))


def _part_of_split(data: Dataset, fractions: list[float], seed: int, part: int) -> Dataset:
    return data.random_split(fractions, seed=seed)[part]


def wrap(
    native: NativeDataset,
    graph: Graph,
    remake: Callable[[], Dataset],
    callbacks: Callbacks | None = None,
    inputs: Sequence[Dataset] = (),
) -> Dataset:
    """Makes a Dataset of a native one. `remake` is pickled in its place, and keeps its inputs alive."""
    native.check_limits()
    data = object.__new__(_Stream if native.length() is None else Dataset)
    data._native, data._graph, data._remake = native, graph, remake
    data._callbacks, data._epochs = callbacks or Callbacks(), Epochs()
    sharings = {one._sharing for one in inputs} - {None}
    data._sharing = sharings.pop() if len(sharings) == 1 else None
    is_indexed_mix = graph.name == "mix" and not data._is_stream
    data._has_indexed_mix = is_indexed_mix or any(one._has_indexed_mix for one in inputs)
    return data
