"""Times `tarfeed mount` beside ratarmount on your own photos.

    python benches/mount.py PHOTOS other-venv/bin/ratarmount

All mount the same shards, which are in the page cache and indexed. Each round mounts them anew and makes three
passes; the first finds nothing of the mount in the kernel's caches. The contenders take turns, and must give the
same files. Ratios are medians over the rounds.
"""

import argparse
import os
import random
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rounds import print_heading, print_ratios
from shards import add, find_photos, write_photo_shards

TARFEED = Path(sys.executable).with_name("tarfeed")
SHARDS, EACH, LARGE_MB, PASSES = 8, 500, 512, 3
PHOTOS = SHARDS * EACH
KERNEL_CACHES = "kernel_cache,entry_timeout=3600,attr_timeout=3600"
# Takes the mount's folder, and the pattern of a file's path in it. Gives a count, and the bytes that it saw.
Workload = Callable[[Path, str], tuple[int, int]]


def read_photos(order: list[int]) -> Workload:
    def work(folder: Path, pattern: str) -> tuple[int, int]:
        total, pattern = 0, f"{folder}/{pattern}"
        for key in order:
            with open(pattern.format(shard=key // EACH, key=f"{key:07}", field="jpg"), "rb") as file:
                total += len(file.read())
        return len(order), total

    return work


def read_large(folder: Path, pattern: str) -> tuple[int, int]:
    buffer = bytearray(10**6)
    with open(folder / pattern.format(shard=0, key="large", field="bin"), "rb", buffering=0) as file:
        total = sum(iter(lambda: file.readinto(buffer), 0))
    return total // 10**6, total


def walk(folder: Path, _: str) -> tuple[int, int]:
    """Only files count, though tarfeed also has a folder for each sample to get through."""
    sizes = subprocess.check_output(["find", folder, "-type", "f", "-printf", "%s\n"]).split()
    return len(sizes), sum(map(int, sizes))


def walk_in_python(folder: Path, _: str) -> tuple[int, int]:
    sizes = [os.stat(f"{top}/{name}").st_size for top, _, names in os.walk(folder) for name in names]
    return len(sizes), sum(sizes)


WORKLOADS: dict[str, Workload] = {
    "random, files/s": read_photos(random.Random(0).sample(range(PHOTOS), PHOTOS)),
    "in order, files/s": read_photos(list(range(PHOTOS))),
    "large, MB/s": read_large,
    "find, files/s": walk,
    "os.walk, files/s": walk_in_python,
}


@contextmanager
def mounted(command: list[str | Path], folder: Path) -> Iterator[None]:
    subprocess.run([*command, folder], check=True, capture_output=True)
    try:
        yield
    finally:
        subprocess.run(["fusermount3", "-uz", folder], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("photos", type=Path, help="a folder with JPEG files")
    parser.add_argument("ratarmount", help="its command")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_CACHE_HOME"] = scratch
        shards = write_photo_shards(find_photos(args.photos), Path(scratch), SHARDS, EACH)
        with tarfile.open(shards[0], "a") as archive:
            add(archive, "large.bin", os.urandom(LARGE_MB * 10**6))
        subprocess.run([TARFEED, "index", *shards], check=True, capture_output=True)
        (folder := Path(scratch, "mount")).mkdir()
        same_tree = [
            "--disable-union-mount",
            "--transform",
            r"\.",
            "/",
            "--index-folders",
            f"{scratch}/other",
        ]
        contenders = {
            "tarfeed": ([TARFEED, "mount", "--background"], "photos-{shard}/{key}/{field}"),
            "ratarmount, our tree": ([args.ratarmount, *same_tree], "photos-{shard}.tar/{key}/{field}"),
            "ratarmount, kernel caches": ([args.ratarmount, "-o", KERNEL_CACHES], "{key}.{field}"),
            "ratarmount": ([args.ratarmount], "{key}.{field}"),
        }

        def rates(name: str, command: list[str | Path], pattern: str) -> tuple[float, float]:
            """Of the first pass, and of all."""
            subprocess.run(["cat", *shards], stdout=subprocess.DEVNULL, check=True)
            with mounted([*command, *shards], folder):
                os.statvfs(folder)  # until it answers
                started, rates = time.perf_counter(), []
                for passes in range(1, PASSES + 1):
                    seen = WORKLOADS[name](folder, pattern)
                    rates.append(seen[0] * passes / (time.perf_counter() - started))
                    if seen != first_seen.setdefault(name, seen):
                        sys.exit(f"{command} gave {seen} for {name}, and another gave {first_seen[name]}")
            return rates[0], rates[-1]

        first_seen: dict[str, tuple[int, int]] = {}
        print_heading("workload", "rate", "ratarmount")
        for name in WORKLOADS:
            rounds = [[rates(name, *it) for it in contenders.values()] for _ in range(args.rounds)]
            for at, passes in enumerate(["first", "all"]):
                chosen = [[both[at] for both in turns] for turns in rounds]
                print_ratios(f"{name}, {passes}", contenders, chosen, to=lambda rates: rates[-1])


if __name__ == "__main__":
    main()
