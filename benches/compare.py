"""Times tarfeed beside other loaders on your own photos.

    python benches/compare.py PHOTOS seek tarfeed webdataset spdl=other-venv/bin/python

A loader may be given the Python that has it installed, and a thread count, as in tarfeed:1. Each round
runs them in turn, each in a new process, so that a noisy machine treats them alike. Ratios are medians
over the rounds, to the last loader named. `tarfeed` is timed after its first epoch, `first` in that epoch, and `seek`
after `tarfeed index --jpeg`.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from contenders import BATCH_SIZE, CONTENDERS
from recipes import RECIPES
from rounds import print_heading, print_rate_and_exit, print_ratios
from shards import AS_ON_THE_WEB, find_photos, recoded, with_seek_points, write_photo_shards

WORKLOADS = ["train", "eval", "raw"]
# Left alone, glibc hands each freed picture back to the kernel, which slows the rivals most.
KEEP_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**28)}


def time_one(name: str, workload: str, threads: str, seconds: str, *shards: str) -> None:
    """Workers finish their batches together, so they are counted together."""
    batches, workers = CONTENDERS[name](list(shards), workload, int(threads)), int(threads)
    print_rate_and_exit(batches, BATCH_SIZE, float(seconds), warm_up=4 * workers, at_once=workers)


def rate(loader: str, workload: str, shards: list[Path], args: argparse.Namespace) -> float:
    named = re.fullmatch(rf"({'|'.join(CONTENDERS)})(?::(\d+))?(?:=(.+))?", loader)
    if named is None:
        sys.exit(f"{loader} is not a loader; choose from {', '.join(CONTENDERS)}")
    settings = [named[1], workload, named[2] or args.threads, args.seconds, *shards]
    command = [named[3] or sys.executable, __file__, "--time-one", *map(str, settings)]
    cache = {"XDG_CACHE_HOME": str(shards[0].parent)}
    done = subprocess.run(command, env=os.environ | KEEP_FREED_MEMORY | cache, capture_output=True, text=True)
    return (
        float(done.stdout) if done.stdout else sys.exit(f"{done.stderr}\n{loader} failed; is it installed?")
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("photos", type=Path, help="a folder with JPEG files")
    parser.add_argument("loaders", nargs="+", metavar="LOADER[:THREADS][=PYTHON]", help=", ".join(CONTENDERS))
    parser.add_argument("--workloads", nargs="+", choices=[*WORKLOADS, *RECIPES], default=WORKLOADS)
    parser.add_argument("--recode", choices=AS_ON_THE_WEB, help="store the photos in another way first")
    parser.add_argument("--shards", type=int, default=8, help="of 500 samples each")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=3)
    args = parser.parse_args()
    names = [loader.partition("=")[0] for loader in args.loaders]

    with tempfile.TemporaryDirectory() as folder:
        photos = find_photos(args.photos)
        photos = recoded(photos, args.recode, Path(folder)) if args.recode else photos
        shards = write_photo_shards(photos, Path(folder), args.shards)
        loader = f"tarfeed.Loader({list(map(str, shards))}, [tarfeed.Image(size=8)], batch_size=64)"
        first_epoch = f"import tarfeed; list({loader})"
        subprocess.run(
            [sys.executable, "-c", first_epoch], env=os.environ | {"XDG_CACHE_HOME": folder}, check=True
        )
        copies = (
            with_seek_points(shards, Path(folder, "seek")) if any("seek" in name for name in names) else []
        )
        sources = [(loader, copies if loader.startswith("seek") else shards) for loader in args.loaders]
        print_heading("workload", "samples/s", names[-1])
        for workload in args.workloads:
            rounds = [
                [rate(loader, workload, paths, args) for loader, paths in sources] for _ in range(args.rounds)
            ]
            print_ratios(workload, names, rounds, to=lambda rates: rates[-1])


if __name__ == "__main__":
    if sys.argv[1:2] == ["--time-one"]:
        time_one(*sys.argv[2:])
    main()
