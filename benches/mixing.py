"""Classes in a batch, when shards are sorted by class: python benches/mixing.py"""

import tarfile
import tempfile
from pathlib import Path
from statistics import mean

import tarfeed
import webdataset
from shards import add

SHARDS, EACH, BATCH_SIZE, BUFFER = 64, 2000, 256, 1000
CLASS_SIZES, WORLD_SIZES = (1280, 128), (1, 8)


def write_shards(folder: Path) -> list[str]:
    """A sample's label is its number, so any class size can be read off it."""
    paths = [str(folder / f"{shard:02}.tar") for shard in range(SHARDS)]
    for shard, path in enumerate(paths):
        with tarfile.open(path, "w") as archive:
            for number in range(shard * EACH, (shard + 1) * EACH):
                add(archive, f"{number}.cls", b"%d" % number)
    return paths


def first_ranks_epoch(shards: list[str], shuffle: str, world_size: int) -> list[int]:
    if shuffle == "webdataset":
        own = webdataset.WebDataset(shards[::world_size], shardshuffle=SHARDS, seed=0)
        return [int(sample["cls"]) for sample in own.shuffle(BUFFER, seed=0)]
    options = {"batch_size": BATCH_SIZE, "shuffle": shuffle, "rank": 0, "world_size": world_size}
    return [
        n
        for batch in tarfeed.Loader(shards, {"n": tarfeed.Int("cls")}, **options)
        for n in batch["n"].tolist()
    ]


with tempfile.TemporaryDirectory() as folder:
    shards = write_shards(Path(folder))
    print(f"mean classes in a rank's batch of {BATCH_SIZE}\n{'ranks':6}{'shuffle':12}", end="")
    print(*(f"{SHARDS * EACH // size:6} classes" for size in CLASS_SIZES))
    for world_size in WORLD_SIZES:
        for shuffle in ("full", "window", "webdataset"):
            order = first_ranks_epoch(shards, shuffle, world_size)
            batches = [order[end - BATCH_SIZE : end] for end in range(BATCH_SIZE, len(order) + 1, BATCH_SIZE)]
            figures = (mean(len({n // size for n in batch}) for batch in batches) for size in CLASS_SIZES)
            print(f"{world_size:<6}{shuffle:12}", *(f"{figure:13.1f} " for figure in figures))
