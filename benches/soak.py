"""Runs epochs for a long time, and prints what the process holds: python benches/soak.py PHOTOS [MINUTES]

Three loaders last the whole run: over local shards with seek points, over the same on a web server, and over a stream with
a Python stage. Each round also makes a loader and drops it unfinished, as a validation loop may.
"""

import os
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

import tarfeed
from process import holdings
from remote import TRAIN, served
from shards import find_photos, index, write_photo_shards

PERIODS = 5
SETTINGS = {"batch_size": 64, "shuffle": True, "threads": 2}


def run_round(folder: Path, lasting: list[tarfeed.Loader]) -> tuple[int, list[dict[str, float]]]:
    """Returns the samples, and the holdings at each batch."""
    samples, seen = 0, []
    for batches in (*lasting, islice(tarfeed.Loader(folder, TRAIN, **SETTINGS), 3)):
        for batch in batches:
            samples += len(batch["label"])
            seen.append(holdings())
    return samples, seen


def main(photos: str, minutes: str = "20") -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder, os.environ["XDG_CACHE_HOME"] = Path(scratch), scratch
        write_photo_shards(find_photos(Path(photos)), folder, shards=8, each=250)
        index(folder, "--jpeg")
        with served(folder, 0.01) as url:
            sources = [folder, f"{url}/manifest.json", tarfeed.stream(folder).decode().map(dict)]
            lasting = [tarfeed.Loader(source, TRAIN, **SETTINGS) for source in sources]
            started = time.monotonic()
            for period in range(1, PERIODS + 1):
                samples, peaks = 0, dict.fromkeys(holdings(), 0.0)
                while time.monotonic() - started < float(minutes) * 60 * period / PERIODS:
                    count, seen = run_round(folder, lasting)
                    samples += count
                    peaks = {name: max(peak, *(it[name] for it in seen)) for name, peak in peaks.items()}
                figures = ", ".join(f"{peak:.0f} {name}" for name, peak in peaks.items())
                print(f"to epoch {lasting[0].epoch}, {samples} more samples: at most {figures}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:]) if 2 <= len(sys.argv) <= 3 else sys.exit(__doc__)
