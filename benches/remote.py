"""Measures remote shards: the rate behind a slow server, the bytes that a rank fetches, and a large manifest.

    python benches/remote.py PHOTOS [rate] [bytes] [manifest]

The server runs on the last CPU, as a stand-in for another machine, and the loader on all the others. Local and
remote runs take turns, and must give the same batches. Ratios are medians over the rounds.
"""

import argparse
import json
import multiprocessing
import os
import random
import subprocess
import sys
import tarfile
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import tarfeed
from rounds import print_heading, print_ratios
from shards import add, find_photos, write_photo_shards

TRAIN = {"image": tarfeed.Image(size=224, crop="random", flip=True), "label": tarfeed.Int("cls")}
*LOADER_CPUS, SERVER_CPU = sorted(os.sched_getaffinity(0))
BATCH_SIZE = 64


@contextmanager
def served(folder: Path, delay: float) -> Iterator[str]:
    command = [sys.executable, Path(__file__).with_name("slow_server.py"), folder, str(delay)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        os.sched_setaffinity(server.pid, [SERVER_CPU])
        try:
            yield f"http://127.0.0.1:{int(server.stdout.readline())}"
        finally:
            server.kill()


def counts(url: str) -> dict[str, int]:
    with urllib.request.urlopen(f"{url}/counts") as answer:
        return json.load(answer)


def index(folder: Path) -> None:
    subprocess.run([sys.executable, "-m", "tarfeed", "index", folder], check=True, stdout=subprocess.DEVNULL)


def in_new_process(function: Any, *arguments: Any) -> Any:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


class Run(NamedTuple):
    rate: float
    first_batch_seconds: float
    # Of the loader's CPUs. Unlike the rate, it does not drift with the machine's speed.
    decoding_share: float
    trace: list[Any]


def decoding_seconds() -> float:
    threads = (it for it in Path("/proc/self/task").iterdir() if "decode" in (it / "comm").read_text())
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e9


def train(place: str, shuffle: str, seconds: float) -> Run:
    os.sched_setaffinity(0, LOADER_CPUS)
    started = time.perf_counter()
    with tarfeed.Loader(
        f"{place}/manifest.json", TRAIN, batch_size=BATCH_SIZE, shuffle=shuffle, steps=10**9
    ) as loader:
        batches = iter(loader)
        next(batches)
        first = time.perf_counter() - started
        trace = [
            (batch["__key__"], int(batch["image"].sum()))
            for batch, _ in zip(batches, range(20), strict=False)
        ]
        count, started, decoded = 0, time.perf_counter(), decoding_seconds()
        while (elapsed := time.perf_counter() - started) < seconds:
            count += len(next(batches)["label"])
        share = (decoding_seconds() - decoded) / elapsed / len(LOADER_CPUS)
    return Run(count / elapsed, first, share, trace)


def measure_rate(folder: Path, args: argparse.Namespace) -> None:
    print_heading("train", "samples/s", "local")
    with served(folder, 0.05) as url:
        for shuffle in ("window", "full"):
            counts(url)
            rounds = [
                [in_new_process(train, place, shuffle, args.seconds) for place in (str(folder), url)]
                for _ in range(args.rounds)
            ]
            assert all(local.trace == remote.trace for local, remote in rounds)
            print_ratios(
                shuffle,
                ["local", "50 ms away"],
                [[run.rate for run in runs] for runs in rounds],
                lambda rates: rates[0],
            )
            shares = sorted(remote.decoding_share / local.decoding_share for local, remote in rounds)
            print(
                f"  time spent decoding: {median(shares):.2f} of local ({shares[0]:.2f} to {shares[-1]:.2f})"
            )
            first, traffic = median(remote.first_batch_seconds for _, remote in rounds), counts(url)
            print(
                f"  first batch after {first:.2f} s; {traffic['bytes'] / traffic['requests'] / 1e3:.0f} kB a request"
            )


def write_blob_shards(folder: Path, samples: int, size: int) -> None:
    draws = random.Random(0)
    for shard in range(16):
        with tarfile.open(folder / f"blobs-{shard:02}.tar", "w") as archive:
            for key in range(shard, samples, 16):
                add(archive, f"{key:07}.jpg", bytes(draws.randrange(size // 2, size * 3 // 2)))
                add(archive, f"{key:07}.cls", b"1")


def measure_bytes(name: str, folder: Path) -> None:
    """Each rank starts with no indexes, and fetching those counts too."""
    total = sum(path.stat().st_size for path in folder.glob("*.tar"))
    fields = {"image": tarfeed.Bytes("jpg"), "label": tarfeed.Int("cls")}
    with served(folder, 0) as url:
        for ranks in (4, 8):
            shares, requests, keys = [], 0, []
            for rank in range(ranks):
                with tempfile.TemporaryDirectory() as os.environ["XDG_CACHE_HOME"]:
                    data = tarfeed.open(f"{url}/manifest.json")
                    with tarfeed.Loader(
                        data, fields, batch_size=256, shuffle="window", rank=rank, world_size=ranks
                    ) as loader:
                        keys += [key for batch in loader for key in batch["__key__"]]
                traffic = counts(url)
                shares.append(traffic["bytes"] / (total / ranks))
                requests += traffic["requests"]
            assert len(keys) == len(set(keys)) == len(data)
            figures = f"{min(shares):.2f} to {max(shares):.2f} of its share, {len(keys) / requests:.1f} samples a request"
            print(f"{len(keys)} {name} on {ranks} ranks: each fetched {figures}", flush=True)


def open_manifest(url: str) -> tuple[float, float]:
    """Returns the seconds until there is a loader, and the whole process's peak in MB."""
    started = time.perf_counter()
    assert len(tarfeed.Loader(url, TRAIN, batch_size=100, shuffle=True)) == 10**7
    seconds = time.perf_counter() - started
    return seconds, int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def measure_manifest(folder: Path) -> None:
    shards = [{"url": f"train-{n:06}.tar", "nsamples": 10_000, "filesize": 10**9} for n in range(100_000)]
    (folder / "large.json").write_text(json.dumps({"wids_version": 1, "shardlist": shards}))
    with served(folder, 0.05) as url:
        seconds, memory = map(
            median, zip(*(in_new_process(open_manifest, f"{url}/large.json") for _ in range(5)), strict=True)
        )
    print(f"a manifest of 100,000 shards, 50 ms away: {seconds:.2f} s, {memory:.0f} MB for the whole process")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("photos", type=Path)
    parser.add_argument("cases", nargs="*", default=["rate", "bytes", "manifest"])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=5)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder, os.environ["XDG_CACHE_HOME"] = Path(scratch), scratch
        if {"rate", "bytes"} & set(args.cases):
            write_photo_shards(find_photos(args.photos), folder, shards=20, each=1500)
            index(folder)
        if "rate" in args.cases:
            measure_rate(folder, args)
        if "manifest" in args.cases:
            measure_manifest(folder)
        if "bytes" in args.cases:
            measure_bytes("photos", folder)
            for samples, size in [(100_000, 10_000), (200_000, 500)]:
                (blobs := folder / str(size)).mkdir()
                write_blob_shards(blobs, samples, size)
                index(blobs)
                measure_bytes(f"samples of {size} bytes", blobs)


if __name__ == "__main__":
    main()
