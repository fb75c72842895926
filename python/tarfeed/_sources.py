"""The functions that make a Dataset of shards, of rows, or of other Datasets."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

from . import _callbacks, _native, _tables
from ._arguments import byte_count, function, names, numbers, seed_of, storage, text
from ._callbacks import Callback, Callbacks, Parallel, one_at_a_time
from ._dataset import Dataset, of_table, wrap
from ._graph import Graph, label

Path = str | os.PathLike[str]
Source = Path | Iterable[Path]
StorageOptions = Mapping[str, Any]
Selection = str | Iterable[str] | Callable[[str], Any]


@dataclass(frozen=True)
class Options:
    """The arguments of `open` and `stream`, in the form that the native half takes."""

    globs: list[str] | None = None
    select: Callback | None = None
    rename: Callback | None = None
    skips_damage: bool = False
    cache_dir: str | None = None
    cache_size: int | None = None
    storage: list[tuple[str, str]] = field(default_factory=list, repr=False)
    # Each shard's count, if the sources were listed before. They are then taken as names, and not as patterns.
    counts: list[int | None] | None = None


def open(
    source: Source,
    *,
    select_files: Selection | None = None,
    rename_files: Callable[[str], str] | None = None,
    on_error: Literal["raise", "skip"] = "raise",
    cache_dir: Path | None = None,
    cache_size: int | None = None,
    storage_options: StorageOptions | None = None,
) -> Dataset:
    """An indexed Dataset of tar or JSON Lines shards. One that has no index yet is scanned, and its index cached.

    Args:
        source: A path or a URL, a folder, a glob, a pattern such as `"train-{000..127}.tar"`, a `.json`
            manifest, several of these joined by `::`, or a list of them.
        select_files: Globs, or a function, that say by its name whether a member is kept.
        rename_files: Gives each member another name, before it is selected and grouped.
        on_error: `"skip"` passes over damaged shards, members and lines with a warning.
        cache_dir: Where compressed shards are unpacked, by default in the user's cache folder. With this
            or `cache_size`, what is fetched of remote shards is kept there too.
        cache_size: The most bytes to keep there. By default half of the free space, counting what is kept as free.
        storage_options: Credentials and other settings for remote shards, such as `{"anonymous": True}`.

    Raises:
        tarfeed.Error: A shard is missing, cut short, or not a tar archive.
    """
    cache = {
        "cache_dir": None if cache_dir is None else os.path.abspath(os.path.expanduser(cache_dir)),
        "cache_size": byte_count("cache_size", cache_size),
    }
    arguments = {"select_files": select_files, "rename_files": rename_files, "on_error": on_error} | cache
    return _of_shards("open", paths_of(source), arguments, storage(storage_options))


def stream(
    source: Source,
    *,
    select_files: Selection | None = None,
    rename_files: Callable[[str], str] | None = None,
    on_error: Literal["raise", "skip"] = "raise",
    storage_options: StorageOptions | None = None,
) -> Dataset:
    """A Dataset that is read front to back, with no index, no `len` and no use of the disk.

    The arguments are those of `open`. A source may also be `"-"` for standard input, or `"pipe:COMMAND"`
    for the output of a shell command. On several ranks it needs a Loader, `split_by_rank` or `unsplit`.
    """
    arguments = {"select_files": select_files, "rename_files": rename_files, "on_error": on_error}
    return _of_shards("stream", paths_of(source), arguments, storage(storage_options))


def _of_shards(
    maker: str,
    paths: list[str],
    arguments: dict[str, Any],
    settings: list[tuple[str, str]],
    counts: list[int | None] | None = None,
) -> Dataset:
    select, rename, on_error = (arguments[name] for name in ("select_files", "rename_files", "on_error"))
    if on_error not in ("raise", "skip"):
        raise ValueError(f'on_error is {on_error!r}; use "raise" or "skip"')
    callbacks = Callbacks()
    globs = None if select is None or callable(select) else names("select_files", select)
    options = Options(
        globs=globs,
        select=callbacks.weak(select, one_at_a_time(None, [select])) if callable(select) else None,
        rename=None
        if rename is None
        else callbacks.weak(
            partial(_renamed, function("rename_files", rename)), one_at_a_time(None, [rename])
        ),
        skips_damage=on_error == "skip",
        cache_dir=arguments.get("cache_dir"),
        cache_size=arguments.get("cache_size"),
        storage=settings,
        counts=counts,
    )
    native = (_native.Dataset.open if maker == "open" else _native.Dataset.stream)(paths, options)
    arguments = arguments | {"select_files": globs or select}
    given = {
        name: label(value) if callable(value) else value
        for name, value in (arguments | {"storage_options": [name for name, _ in settings] or None}).items()
        if value is not None
    }
    shown = list(map(_native.shown_source, paths))
    graph = Graph(maker, {"source": shown[0] if len(shown) == 1 else shown} | given)
    remake = partial(_remake, maker, native.listing(), _working_folder(), arguments, settings)
    return wrap(native, graph, remake, callbacks)


def paths_of(source: Any) -> list[str]:
    parts = (
        list(source)
        if isinstance(source, Iterable) and not isinstance(source, str | bytes | Dataset)
        else [source]
    )
    for part in parts:
        if not isinstance(part, str | bytes | os.PathLike):
            raise TypeError(
                f"a source cannot be of type {type(part).__name__}; give a path or a list of paths"
            )
    return [os.fsdecode(part) for part in parts]


def _renamed(rename: Callable[[str], str], name: str) -> str:
    return text(f"what rename_files returned for {name!r}", rename(name))


def _working_folder() -> str:
    try:
        return os.getcwd()
    except OSError:
        return ""


def in_folder(name: str, folder: str) -> str:
    """A name that means the same in a process that works in another folder."""
    is_path = name != "-" and not name.startswith("pipe:") and not _native.is_url(name)
    return os.path.join(folder, name) if is_path else name


def _remake(
    maker: str,
    listing: tuple[list[str], list[int | None]],
    folder: str,
    arguments: dict[str, Any],
    settings: list[tuple[str, str]],
) -> Dataset:
    shards, counts = listing
    if folder != _working_folder():
        shards = [in_folder(shard, folder) for shard in shards]
    return _of_shards(maker, shards, arguments, settings, counts)


def from_rows(rows: Sequence[Mapping[str, Any]] | Any, *, parallel: Parallel = None) -> Dataset:
    """An indexed Dataset over an Arrow table, a data frame, or any sequence of dicts, such as a Hugging Face `Dataset`.

    A table is read on all threads, and only in the columns that are needed. Other rows are fetched one at a time
    unless `parallel` is `"threads"`. A row's key is its `__key__`, or else its number.
    """
    if _tables.is_table(rows):
        return of_table(_tables.as_table(rows))
    is_sequence = hasattr(rows, "__len__") and hasattr(rows, "__getitem__")
    if not is_sequence or isinstance(rows, Mapping | str | bytes) or hasattr(rows, "iloc"):
        remedy = (
            "give a list of dicts, one split of a Hugging Face DatasetDict, an Arrow table or a data frame"
        )
        raise TypeError(f"rows is of type {type(rows).__name__}; {remedy}")
    callbacks = Callbacks()
    row = callbacks.weak(_callbacks.getting_rows(rows), one_at_a_time(parallel, [rows]))
    native = _native.Dataset.from_rows(len(rows), row)
    return wrap(
        native,
        Graph("from_rows", {"rows": label(rows)}),
        partial(from_rows, rows, parallel=parallel),
        callbacks,
    )


def concat(datasets: Iterable[Dataset]) -> Dataset:
    """One Dataset after another. It is indexed if all of them are."""
    parts = _parts(datasets)
    graph = Graph("concat", {}, tuple(part.graph() for part in parts))
    return wrap(
        _native.Dataset.concat([part._native for part in parts]), graph, partial(concat, parts), inputs=parts
    )


def mix(datasets: Iterable[Dataset], weights: Iterable[float], *, seed: int = 0) -> Dataset:
    """Datasets interleaved in proportion to their weights.

    If all are indexed, so is the mix. An epoch has their summed length, and each carries on through its own
    order across epochs, and repeats no sample before all of it have come. With a stream among them, an epoch
    lasts until each has come once in full.
    """
    parts = _parts(datasets)
    shares = list(numbers("weights", weights, len(parts))) if parts else []
    native = _native.Dataset.mix([part._native for part in parts], shares, seed_of(seed))
    graph = Graph("mix", {"weights": shares, "seed": seed}, tuple(part.graph() for part in parts))
    return wrap(native, graph, partial(mix, parts, shares, seed=seed), inputs=parts)


def _parts(datasets: Any) -> list[Dataset]:
    parts: list[Any] = (
        list(datasets) if isinstance(datasets, Iterable) and not isinstance(datasets, Dataset) else [None]
    )
    if not all(isinstance(part, Dataset) for part in parts):
        raise TypeError("datasets must be a list of Datasets; make each with open, stream or from_rows")
    return parts
