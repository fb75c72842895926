"""Runs epochs for a long time, and prints what the process holds: python benches/soak.py PHOTOS [MINUTES]

Five loaders last the whole run: timm's recipe with learned seek points, a function in worker processes, aspect buckets, a
web server, and a stream with a Python stage. Each round also makes a loader with workers and drops it unfinished, as a
validation loop may.
"""

import os
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path
from typing import Any

import tarfeed
from PIL import ImageOps
from process import holdings
from remote import TRAIN, served
from shards import find_photos, index, write_photo_shards
from tarfeed import augment

PERIODS = 5
SETTINGS = {"batch_size": 64, "shuffle": True, "threads": 2}


def cropped(**settings: Any) -> dict[str, tarfeed.Spec]:
    return TRAIN | {"image": tarfeed.Image(crop="random", flip=True, **{"size": 224} | settings)}


def with_workers(folder: Path) -> tarfeed.Loader:
    return tarfeed.Loader(folder, cropped(augment=[ImageOps.autocontrast]), **SETTINGS)


def lasting_loaders(folder: Path, url: str) -> list[tarfeed.Loader]:
    recipe = [augment.timm("rand-m9-mstd0.5-inc1"), augment.RandomErasing(0.25)]
    buckets = tarfeed.AspectBuckets([(192, 256), (224, 224), (256, 192)])
    return [
        tarfeed.Loader(folder, cropped(augment=recipe, dtype="float16"), **SETTINGS),
        with_workers(folder),
        tarfeed.Loader(folder, cropped(size="bucket"), buckets=buckets, **SETTINGS),
        tarfeed.Loader(f"{url}/manifest.json", TRAIN, **SETTINGS),
        tarfeed.Loader(tarfeed.stream(folder).decode().map(dict), TRAIN, **SETTINGS),
    ]


def cached(cache: Path) -> dict[str, float]:
    files = [path.stat() for path in cache.rglob("*") if path.is_file()]
    return {"cached files": len(files), "kB cached": sum(it.st_blocks for it in files) * 512 / 1e3}


def main(photos: str, minutes: str = "20") -> None:
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryDirectory() as cache:
        folder, os.environ["XDG_CACHE_HOME"] = Path(scratch), cache
        write_photo_shards(find_photos(Path(photos)), folder, shards=8, each=250)
        index(folder)
        with served(folder, 0.01) as url:
            lasting, started = lasting_loaders(folder, url), time.monotonic()
            for period in range(1, PERIODS + 1):
                samples, peaks = 0, dict.fromkeys(holdings(), 0.0)
                while time.monotonic() - started < float(minutes) * 60 * period / PERIODS:
                    for batches in (*lasting, islice(with_workers(folder), 3)):
                        for batch in batches:
                            samples += len(batch["label"])
                            peaks = {name: max(peaks[name], now) for name, now in holdings().items()}
                figures = ", ".join(
                    f"{peak:.0f} {name}" for name, peak in (peaks | cached(Path(cache))).items()
                )
                print(f"to epoch {lasting[0].epoch}, {samples} more samples: at most {figures}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:]) if 2 <= len(sys.argv) <= 3 else sys.exit(__doc__)
