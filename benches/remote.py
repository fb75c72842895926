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
import signal
import subprocess
import sys
import tarfile
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import tarfeed
from rounds import print_heading, print_ratios
from shards import add, find_photos, index, write_photo_shards

TRAIN = {"image": tarfeed.Image(size=224, crop="random", flip=True), "label": tarfeed.Int("cls")}
*LOADER_CPUS, SERVER_CPU = sorted(os.sched_getaffinity(0))
BATCH_SIZE = 64
TURN_SECONDS = 0.25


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


def in_new_process(function: Any, *arguments: Any) -> Any:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


class Run(NamedTuple):
    first_batch_seconds: float
    # Of the loader's CPUs. Unlike a rate, it does not drift with the machine's speed.
    decoding_share: float
    seek_share: float
    trace: list[Any]


def training_loader(place: str, shuffle: str) -> tarfeed.Loader:
    os.sched_setaffinity(0, LOADER_CPUS)
    return tarfeed.Loader(
        f"{place}/manifest.json", TRAIN, batch_size=BATCH_SIZE, shuffle=shuffle, steps=10**9
    )


def decoding_seconds() -> float:
    threads = (it for it in Path("/proc/self/task").iterdir() if "decode" in (it / "comm").read_text())
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e9


def run_alone(place: str, shuffle: str) -> Run:
    started, loader = time.perf_counter(), training_loader(place, shuffle)
    batches = iter(loader)
    next(batches)
    first, decoded = time.perf_counter(), decoding_seconds()
    trace = [(batch["__key__"], int(batch["image"][:, 0].sum())) for batch in islice(batches, 100)]
    share = (decoding_seconds() - decoded) / (time.perf_counter() - first) / len(LOADER_CPUS)
    return Run(first - started, share, loader.stats()["seek_share"], trace)


def count_samples(place: str, shuffle: str, samples: Any) -> None:
    for batch in training_loader(place, shuffle):
        samples.value += len(batch["label"])


def rates_in_turns(places: list[str], shuffle: str, seconds: float) -> list[float]:
    """One process at a time runs for a short turn, so that a drift in the machine's speed hits all alike."""
    context = multiprocessing.get_context("spawn")
    counters, spent, processes = [context.RawValue("q") for _ in places], [0.0] * len(places), []
    try:
        for place, samples in zip(places, counters, strict=True):
            processes.append(context.Process(target=count_samples, args=(place, shuffle, samples)))
            processes[-1].start()
            while samples.value < 20 * BATCH_SIZE:
                assert processes[-1].is_alive()
                time.sleep(0.01)
            os.kill(processes[-1].pid, signal.SIGSTOP)
        before = [samples.value for samples in counters]
        while min(spent) < seconds:
            for number, process in enumerate(processes):
                started = time.perf_counter()
                os.kill(process.pid, signal.SIGCONT)
                time.sleep(TURN_SECONDS)
                os.kill(process.pid, signal.SIGSTOP)
                spent[number] += time.perf_counter() - started
        return [(now.value - then) / took for now, then, took in zip(counters, before, spent, strict=True)]
    finally:
        for process in processes:
            process.kill()
            process.join()


def measure_rate(folder: Path, args: argparse.Namespace) -> None:
    print_heading("train", "samples/s", "local")
    with served(folder, 0.05) as url:
        places = [str(folder), url]
        for shuffle in ("window", "full"):
            rounds = [rates_in_turns(places, shuffle, args.seconds) for _ in range(args.rounds)]
            print_ratios(shuffle, ["local", "50 ms away"], rounds, lambda rates: rates[0])

            # A pause could hide a wait for the server, so waits are looked for without any.
            counts(url)
            local, remote = (in_new_process(run_alone, place, shuffle) for place in places)
            assert local.trace == remote.trace
            traffic = counts(url)
            print(
                f"  with no pauses, decoding ran {remote.decoding_share:.0%} of the time"
                f" ({local.decoding_share:.0%} locally), the first batch took {remote.first_batch_seconds:.2f} s,"
                f" {remote.seek_share:.0%} of the images used seek points,"
                f" and a request fetched {traffic['bytes'] / traffic['requests'] / 1e3:.0f} kB"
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


def measure_requests(folder: Path) -> None:
    """One of 64 ranks reads from three runs, as one of 1,024 does on the largest data."""
    shards = json.loads((folder / "manifest.json").read_text())["shardlist"] * 20
    (folder / "repeated.json").write_text(json.dumps({"wids_version": 1, "shardlist": shards}))
    with served(folder, 0) as url:
        fields, share = {"image": tarfeed.Bytes("jpg")}, {"rank": 0, "world_size": 64}
        with tarfeed.Loader(
            f"{url}/repeated.json", fields, batch_size=256, shuffle="window", **share
        ) as loader:
            samples = sum(len(batch["__key__"]) for batch in loader)
        print(f"photos on one of 64 ranks: {samples / counts(url)['requests']:.1f} samples a request")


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
    parser.add_argument("--jpeg", action="store_true", help="give the photos seek points")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=8)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder, os.environ["XDG_CACHE_HOME"] = Path(scratch), scratch
        if {"rate", "bytes"} & set(args.cases):
            write_photo_shards(find_photos(args.photos), folder, shards=20, each=1500)
            index(folder, *["--jpeg"] * args.jpeg)
        if "rate" in args.cases:
            measure_rate(folder, args)
        if "manifest" in args.cases:
            measure_manifest(folder)
        if "bytes" in args.cases:
            measure_requests(folder)
            measure_bytes("photos", folder)
            for samples, size in [(100_000, 10_000), (200_000, 500)]:
                (blobs := folder / str(size)).mkdir()
                write_blob_shards(blobs, samples, size)
                index(blobs)
                measure_bytes(f"samples of {size} bytes", blobs)


if __name__ == "__main__":
    # Later rounds would otherwise have seek points that the first has not.
    os.environ["TARFEED_NO_LEARNING"] = "1"
    main()
