"""Reads, writes and indexes shards on a Ray cluster. It needs the extra: `pip install "tarfeed[ray]"`.

To train under Ray Train, make a `tarfeed.Loader` in each worker, which needs nothing from here.
"""

import functools
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import Any

import numpy as np

try:
    import ray
    from ray import cloudpickle
    from ray.data import Datasink, Datasource, ReadTask
    from ray.data.block import Block, BlockAccessor, BlockMetadata
except ImportError as error:
    raise ImportError(
        f'tarfeed.ray needs Ray Data ({error}); install it with `pip install "tarfeed[ray]"`'
    ) from error

from . import _native, _sources
from ._arguments import flag, storage
from ._dataset import Dataset
from ._loader import Loader
from ._sources import Options, Path, Source, StorageOptions
from ._specs import Spec
from ._writer import ShardWriter

__all__ = ["index", "read", "write"]

_BATCH_SIZE = 64
_SHARDS_OF_A_TASK = 32
_SURVEYED_SAMPLES = 4


def read(data: Dataset | Source, fields: Mapping[str, Spec] | None = None) -> ray.data.Dataset:
    """A Ray Dataset with a row for each sample. Its tasks fetch and decode stretches of `data`.

    Each execution is the next epoch, with new random crops. A task that Ray runs again repeats its own rows.

    Args:
        data: An indexed Dataset with any stages, or a source for `tarfeed.open`.
        fields: Columns and their specs, as for `Loader`, beside `__key__`. Without it, each field is a column,
            which holds `None` where a sample lacks it.
    """
    data = data if isinstance(data, Dataset) else _sources.open(data)
    if data._is_stream:
        raise TypeError("a stream cannot be split into tasks; use open, and Ray's own filter and shuffle")
    rows: ray.data.Dataset = ray.data.read_datasource(_Shards(data, fields))
    return rows


def write(
    dataset: ray.data.Dataset,
    pattern: Path,
    *,
    overwrite: bool = False,
    storage_options: StorageOptions | None = None,
) -> list[str]:
    """Writes one shard for each of Ray's write tasks, and returns their names. `repartition` sets their number.

    Columns are encoded as `ShardWriter` encodes fields, and `None` is left out. Without a `__key__` column,
    rows are numbered.

    Args:
        pattern: Such as `"s3://bucket/train-%06d.tar"`. A local path must be one that all nodes share.
        overwrite: Replace all shards of the pattern that exist, once every task is done. Otherwise they are an error.
        storage_options: As for `open`.
    """
    _shard_name(_anywhere(pattern), 1)
    claim = _native.Claim(_anywhere(pattern), flag("overwrite", overwrite), storage(storage_options))
    try:
        sink = _Sink(claim.target(), storage_options)
        dataset.write_datasink(sink)
        return claim.publish(sink.written)
    finally:
        claim.abandon()


def index(
    source: Source, *, manifest: Path | None = None, storage_options: StorageOptions | None = None
) -> str | None:
    """Does what `tarfeed index` does, in tasks on the cluster, and returns the name of the manifest.

    Args:
        source: As for `open`, and so is `storage_options`.
        manifest: By default `manifest.json` beside the first shard. If that lists other shards it is left alone,
            with a warning, and the result is `None`.
    """
    options = Options(storage=storage(storage_options))
    names = [_anywhere(name) for name in _native.expand(_sources.paths_of(source), options)]
    task, size = ray.remote(_write_indexes), max(1, min(_SHARDS_OF_A_TASK, len(names) // _SHARDS_OF_A_TASK))
    parts = ray.get(
        [task.remote(names[at : at + size], options.storage) for at in range(0, len(names), size)]
    )
    return _native.write_manifest(
        list(chain(*parts)), None if manifest is None else _anywhere(manifest), options
    )


def _anywhere(name: Path) -> str:
    return _sources.in_folder(os.path.expanduser(os.fsdecode(name)), os.getcwd())


def _write_indexes(names: list[str], settings: list[tuple[str, str]]) -> list[tuple[str, int, int]]:
    return _native.write_indexes(names, Options(storage=settings, counts=[None] * len(names)))


class _Shards(Datasource):
    def __init__(self, data: Dataset, fields: Mapping[str, Spec] | None) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._samples, self._fields, self._executions = len(data), fields, 0
        # Ray sizes its tasks by this. Wrong fields also show here, and not in a task.
        surveyed = next(_blocks(data, fields, 0, (0, _SURVEYED_SAMPLES), _SURVEYED_SAMPLES)) if data else None
        self._row_bytes = (
            0 if surveyed is None else BlockAccessor.for_block(surveyed).size_bytes() // len(surveyed)
        )
        # A list of shards may be megabytes, so it is sent to each node once.
        self._pickled = ray.put(cloudpickle.dumps(data))  # type: ignore[no-untyped-call]

    def get_name(self) -> str:
        return "Tarfeed"

    def estimate_inmemory_data_size(self) -> int:
        return self._samples * self._row_bytes

    def get_read_tasks(self, parallelism: int, *_: Any, **__: Any) -> list[ReadTask]:
        size = _BATCH_SIZE * max(1, math.ceil(self._samples / parallelism / _BATCH_SIZE))
        # Ray asks for tasks before each execution, and keeps them for the ones that it has to run again.
        epoch, starts = self._executions, range(0, self._samples, size)
        self._executions += 1
        return [self._task(epoch, start, min(start + size, self._samples)) for start in starts]

    def _task(self, epoch: int, start: int, stop: int) -> ReadTask:
        pickled, fields, rows = self._pickled, self._fields, stop - start
        metadata = BlockMetadata(
            num_rows=rows, size_bytes=rows * self._row_bytes, input_files=None, exec_stats=None
        )
        return ReadTask(
            lambda: _blocks(_unpickled(ray.get(pickled)), fields, epoch, (start, stop), _BATCH_SIZE), metadata
        )


@functools.lru_cache(maxsize=2)
def _unpickled(pickled: bytes) -> Any:
    """Kept, so that a worker's next task finds the indexes open."""
    return cloudpickle.loads(pickled)


def _blocks(
    data: Dataset, fields: Mapping[str, Spec] | None, epoch: int, stretch: tuple[int, int], size: int
) -> Iterator[Block]:
    """Ray gives a task one CPU. The stretch ends with the data, or is a whole number of batches."""
    if fields is None:
        samples = data._native.samples(data, epoch=epoch, stretch=stretch, threads=1)
        while rows := list(islice(samples, size)):
            names = dict.fromkeys(name for row in rows for name in row)
            yield _block({name: [row.get(name) for row in rows] for name in names})
        return
    offset, steps = epoch * len(data) + stretch[0], math.ceil((stretch[1] - stretch[0]) / size)
    with Loader(
        data, fields, batch_size=size, epochs=epoch + 1, offset=offset, steps=steps, world_size=1, threads=1
    ) as loader:
        yield from map(_block, loader)


def _block(columns: Mapping[str, Any]) -> Block:
    return BlockAccessor.batch_to_block(dict(columns))


class _Sink(Datasink[int | None]):
    """A task that Ray runs again replaces its own shard, so no row is written twice."""

    def __init__(self, pattern: str, storage_options: StorageOptions | None) -> None:
        self._pattern, self._storage_options = pattern, storage_options
        self.written: list[int] = []

    def get_name(self) -> str:
        return "Tarfeed"

    def write(self, blocks: Iterable[Block], ctx: Any) -> int | None:
        pattern, count = _shard_name(self._pattern, ctx.task_idx).replace("%", "%%"), 0
        with ShardWriter(
            pattern, max_bytes=None, overwrite=True, storage_options=self._storage_options
        ) as writer:
            for count, row in enumerate(chain.from_iterable(map(_rows, blocks)), 1):
                fields = {name: _plain(value) for name, value in row.items() if value is not None}
                writer.write({"__key__": f"{ctx.task_idx:06}_{count - 1:09}"} | fields)
        return ctx.task_idx if count else None

    def on_write_complete(self, write_result: Any) -> None:
        self.written = sorted(number for number in write_result.write_returns if number is not None)


def _shard_name(pattern: str, number: int) -> str:
    name = _native.shard_name(pattern, number)
    if name is None:
        raise ValueError("the pattern has no number, and each of Ray's tasks writes a shard; put %06d in it")
    return name


def _rows(block: Block) -> Iterator[Mapping[str, Any]]:
    return BlockAccessor.for_block(block).iter_rows(public_row_format=True)


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value
