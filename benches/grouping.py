"""Columns, buckets, packing and joins on 1 and 10 million samples: python benches/grouping.py FOLDER PHOTOS

It writes 45 GB of shards into FOLDER, unless they are there already. Each figure comes from a new process.
"""

import io
import json
import os
import resource
import subprocess
import sys
import tarfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import tarfeed
from process import anonymous_megabytes
from shards import add, find_photos, index

EACH, SHARDS, ROUNDS = 10_000, 1000, 5
ROW = 256


def npy(array: np.ndarray) -> bytes:
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def write_set(folder: Path, shards: int, each: int, fields: Callable[[int], dict[str, bytes]]) -> None:
    """The shards are copies of one, with their own number at the start of each key."""
    if (folder / "manifest.json").exists():
        return
    folder.mkdir(parents=True, exist_ok=True)
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w", format=tarfile.USTAR_FORMAT) as archive:
        starts = []
        for number in range(each):
            for name, data in fields(number).items():
                starts.append(archive.offset)
                add(archive, f"000999{number:05}.{name}", data)
    contents = np.frombuffer(file.getbuffer(), np.uint8)
    for shard in range(shards):
        # The digits and their complements always have the same sum, which keeps the headers' checksums.
        for at, digit in enumerate(f"{shard:03}{999 - shard:03}".encode()):
            contents[np.array(starts) + at] = digit
        contents.tofile(folder / f"{shard:04}.tar")
    index(folder)


def write_shards(folder: Path, photos: list[Path]) -> None:
    lengths = np.random.default_rng(0).lognormal(3.5, 0.7, EACH).astype(int).clip(1, 190)
    tokens, latent = [npy(np.ones(length, np.uint16)) for length in lengths], npy(np.ones((4, 32, 32), "f2"))
    sets: dict[str, tuple[int, int, Callable[[int], dict[str, bytes]]]] = {
        "tokens": (SHARDS, EACH, lambda n: {"npy": tokens[n]}),
        "labels": (SHARDS, EACH, lambda n: {"cls": b"%d" % n}),
        "both": (SHARDS, EACH, lambda n: {"cls": b"%d" % n, "npy": tokens[n]}),
        "photos": (20, len(photos), lambda n: {"jpg": photos[n].read_bytes()}),
        "latents": (20, len(photos), lambda n: {"npy": latent}),
        "photos and latents": (20, len(photos), lambda n: {"jpg": photos[n].read_bytes(), "npy": latent}),
    }
    for name, settings in sets.items():
        write_set(folder / name, *settings)
    os.sync()


def opened(folder: Path, shards: int) -> tarfeed.Dataset:
    return tarfeed.open(sorted(folder.glob("*.tar"))[:shards])


def resumed(data: tarfeed.Dataset, **settings: Any) -> None:
    loader = tarfeed.Loader(data, (tarfeed.Array("npy", pad=0),), shuffle=True, **settings)
    step = len(loader) * 9 // 10
    width = 1 if "buckets" in settings else settings["batch_size"]
    loader.load_state_dict(loader.state_dict() | {"position": step * width, "steps": step})
    loader.read()


def bucketed(data: tarfeed.Dataset, _: Callable[[], tarfeed.Dataset]) -> None:
    resumed(
        data, batch_size=256, buckets=tarfeed.LengthBuckets(data.column(tarfeed.Shape("npy")), budget=4096)
    )


STARTS: dict[str, Callable[[tarfeed.Dataset, Callable[[], tarfeed.Dataset]], object]] = {
    "plain Loader, resumed": lambda data, _: resumed(data, batch_size=256),
    "cached column": lambda data, _: data.column(tarfeed.Shape("npy")),
    "LengthBuckets, resumed": bucketed,
    "packed, resumed": lambda data, _: resumed(data.pack_sequences({"npy": 0}, ROW), batch_size=16),
    "packed and split, resumed": lambda data, _: resumed(
        data.pack_sequences({"npy": 0}, ROW, split=True), batch_size=16
    ),
    "joined, resumed": lambda data, labels: resumed(data.join(labels()), batch_size=256),
}


def start(folder: Path, shards: int, case: str) -> list[float]:
    """Seconds from opening the shards, the most anonymous memory, and the most memory with the mapped indexes."""
    peak = [0.0]

    def watch() -> None:
        while True:
            peak[0] = max(peak[0], anonymous_megabytes())
            time.sleep(0.01)

    threading.Thread(target=watch, daemon=True).start()
    started = time.perf_counter()
    STARTS[case](opened(folder / "tokens", shards), lambda: opened(folder / "labels", shards))
    return [
        time.perf_counter() - started,
        peak[0],
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6,
    ]


def cost(folder: Path, shards: int, case: str) -> list[float]:
    """Microseconds of CPU for each sample, with its fields in one set or in two that are joined."""
    names, shuffle = json.loads(case)
    data, *others = (opened(folder / name, shards) for name in names)
    other = tarfeed.Image(size=224, crop="random") if "photos" in names[0] else tarfeed.Int("cls")
    fields = (tarfeed.Array("npy", pad=0), other)
    data = data.join(*others) if others else data
    # The same samples are read twice, so that the disk plays no part.
    for _ in range(2):
        started, samples = time.process_time(), 20_000 if "photos" in names[0] else 512_000
        for _ in tarfeed.Loader(data, fields, batch_size=256, shuffle=shuffle, steps=samples // 256):
            pass
    return [1e6 * (time.process_time() - started) / samples]


def main(folder: Path, photos: Path) -> None:
    write_shards(folder, find_photos(photos))

    def run(kind: str, shards: int, case: str, cache: str = "cache") -> list[float]:
        command = [sys.executable, __file__, kind, folder, str(shards), case]
        env = os.environ | {"XDG_CACHE_HOME": str(folder / cache)}
        return json.loads(subprocess.check_output(command, env=env, stderr=subprocess.DEVNULL))

    subprocess.run(["rm", "-rf", folder / "cache"], check=True)
    print(f"first column of {SHARDS * EACH} samples: {run('start', SHARDS, 'cached column')[0]:.1f} s")
    for case in STARTS:
        rounds = np.median(
            [[run("start", shards, case) for shards in (SHARDS // 10, SHARDS)] for _ in range(ROUNDS)], 0
        )
        print(
            f"{case:26}",
            *(f"{seconds:5.2f} s {own:4.0f} MB ({whole:4.0f} MB)" for seconds, own, whole in rounds),
            sep=" | ",
        )
    for one, two, shuffle in [
        ("photos and latents", ["photos", "latents"], True),
        ("both", ["tokens", "labels"], False),
        ("both", ["tokens", "labels"], True),
    ]:
        pairs = [
            [run("cost", SHARDS, json.dumps([names, shuffle]))[0] for names in ([one], two)]
            for _ in range(ROUNDS)
        ]
        alone, ratio = median(pair[0] for pair in pairs), median(joined / alone for alone, joined in pairs)
        print(f"{' + '.join(two)}, {shuffle=}: {alone:.1f} us in one set, and {ratio:.2f} times that joined")


if __name__ == "__main__":
    if len(sys.argv) == 5:
        print(
            json.dumps(
                {"start": start, "cost": cost}[sys.argv[1]](Path(sys.argv[2]), int(sys.argv[3]), sys.argv[4])
            )
        )
    else:
        main(*map(Path, sys.argv[1:])) if len(sys.argv) == 3 else sys.exit(__doc__)
