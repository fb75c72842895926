"""Time and memory at ImageNet's numbers of samples and shards, and at ten times those: python benches/growth.py

The samples are tiny, and the shards are links to one file, so that only the bookkeeping grows.
"""

import os
import subprocess
import sys
import tarfile
import tempfile
import time
from itertools import islice
from pathlib import Path

import tarfeed
from process import holdings
from shards import add

SIZES = [(1024, 1250), (1024, 12_500), (10_240, 125), (10_240, 1250)]
BATCH_SIZE, STEPS = 256, 1000


def observe(folder: str) -> None:
    """Runs in a new process."""
    started = time.perf_counter()
    loader = tarfeed.Loader(folder, {"n": tarfeed.Int("cls")}, batch_size=BATCH_SIZE, shuffle=True, threads=2)
    batches = iter(loader)
    next(batches)
    first = time.perf_counter()
    rate = sum(len(batch["n"]) for batch in islice(batches, STEPS)) / (time.perf_counter() - first)
    held = ", ".join(f"{count:.0f} {name}" for name, count in holdings().items())
    print(f"first batch after {first - started:.2f} s, then {rate:.0f} samples/s; {held}", flush=True)


def main() -> None:
    for shards, each in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            with tarfile.open(first := Path(folder, "0.tar"), "w") as archive:
                for number in range(each):
                    add(archive, f"{number:08}.cls", b"%d" % number)
            for shard in range(1, shards):
                os.link(first, Path(folder, f"{shard}.tar"))
            for state in ("unindexed", "indexed"):
                print(f"{shards * each} samples in {shards} shards, {state}: ", end="", flush=True)
                subprocess.run(
                    [sys.executable, __file__, folder],
                    env=os.environ | {"XDG_CACHE_HOME": folder},
                    check=True,
                )


if __name__ == "__main__":
    observe(sys.argv[1]) if len(sys.argv) == 2 else main()
