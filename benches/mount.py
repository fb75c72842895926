"""Times `tarfeed mount` beside ratarmount on your own photos.

    python benches/mount.py PHOTOS other-venv/bin/ratarmount

Both mount the same shard, which is in the page cache and indexed. Each figure is from a new mount, so the kernel
has nothing of it cached. The two take turns, and must give the same files. Ratios are medians over the rounds.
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
PHOTOS, LARGE_MB = 4000, 512
# Takes the mount's folder, and the pattern of a file's path in it. Gives a count, and the bytes that it saw.
Workload = Callable[[Path, str], tuple[int, int]]


def read_photos(order: list[int]) -> Workload:
    def work(folder: Path, pattern: str) -> tuple[int, int]:
        total, pattern = 0, f"{folder}/{pattern}"
        for key in order:
            with open(pattern.format(key=f"{key:07}", field="jpg"), "rb", buffering=0) as file:
                total += len(file.read())
        return len(order), total

    return work


def read_large(folder: Path, pattern: str) -> tuple[int, int]:
    buffer = bytearray(10**6)
    with open(folder / pattern.format(key="large", field="bin"), "rb", buffering=0) as file:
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
    "one large file, MB/s": read_large,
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
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_CACHE_HOME"] = scratch
        [shard] = write_photo_shards(find_photos(args.photos), Path(scratch), shards=1, each=PHOTOS)
        with tarfile.open(shard, "a") as archive:
            add(archive, "large.bin", os.urandom(LARGE_MB * 10**6))
        subprocess.run([TARFEED, "index", shard], check=True, capture_output=True)
        (folder := Path(scratch, "mount")).mkdir()
        contenders = {
            "tarfeed": ([TARFEED, "mount", "--background", shard], shard.stem + "/{key}/{field}"),
            "ratarmount": ([args.ratarmount, shard], "{key}.{field}"),
        }

        def measure(work: Workload, command: list[str | Path], pattern: str) -> tuple[float, tuple[int, int]]:
            subprocess.run(["cat", shard], stdout=subprocess.DEVNULL, check=True)
            with mounted(command, folder):
                os.statvfs(folder)  # until it answers
                started = time.perf_counter()
                seen = work(folder, pattern)
                return seen[0] / (time.perf_counter() - started), seen

        print_heading("workload", "rate", "ratarmount")
        for name, work in WORKLOADS.items():
            rounds = [[measure(work, *it) for it in contenders.values()] for _ in range(args.rounds)]
            if len({seen for turns in rounds for _, seen in turns}) != 1:
                sys.exit(f"they did not give the same files: {rounds}")
            rates = [[rate for rate, _ in turns] for turns in rounds]
            print_ratios(name, contenders, rates, to=lambda rates: rates[-1])


if __name__ == "__main__":
    main()
