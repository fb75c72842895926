"""Reads shards that are not in the page cache, with io_uring and without: python benches/cold.py PHOTOS"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from shards import find_photos, index, write_photo_shards

ROUNDS = 5
READERS = {"io_uring": {}, "pread": {"TARFEED_IO": "pread"}}


def run(folder: str, workload: str, reader: str) -> tuple[float, float]:
    """Returns the MB a second, and the share of their time that the workers waited for data."""
    options = ["--cold", "--json", "--workload", workload, "--threads", "2", "--seconds", "3"]
    env = os.environ | READERS[reader] | {"XDG_CACHE_HOME": folder}
    output = subprocess.check_output([sys.executable, "-m", "tarfeed", "bench", folder, *options], env=env)
    (figures,) = json.loads(output)["runs"]
    assert figures["io"] == reader, f"it read with {figures['io']}"
    workers = figures["stages"]["decode"]
    return figures["mb_per_s"], workers["starved"] / sum(workers.values())


def main(photos: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_photo_shards(find_photos(photos), Path(folder), shards=20, each=1500)
        index(Path(folder), "--jpeg")
        os.sync()
        for workload in ("raw", "train"):
            rounds = [[run(folder, workload, reader) for reader in READERS] for _ in range(ROUNDS)]
            for reader, figures in zip(READERS, zip(*rounds, strict=True), strict=True):
                rates, waits = zip(*figures, strict=True)
                rate = f"{median(rates):.0f} MB/s ({min(rates):.0f} to {max(rates):.0f})"
                print(f"{workload:6}{reader:9}{rate}, and workers wait {median(waits):.0%} of the time")


if __name__ == "__main__":
    main(Path(sys.argv[1])) if len(sys.argv) == 2 else sys.exit(__doc__)
