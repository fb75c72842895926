"""Times tarfeed beside webdataset on samples of text and JSON, about 1 KB each.

    python benches/small_samples.py

Every contender hands over each sample's text as a str and its JSON as Python values. Each round runs them
in turn, each in a new process. Ratios are medians over the rounds, to the faster webdataset of that round.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable, Iterator
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any

from rounds import print_heading, print_rate_and_exit, print_ratios
from shards import add

BATCH_SIZE, SHARDS, EACH = 256, 8, 25_000
WORDS = ["".join(random.Random(n).choices("etaoinshrdlu", k=2 + n % 8)) for n in range(5000)]


def write_shards(folder: Path) -> None:
    """With plain headers. webdataset's own writer adds a PAX header to each member, which slows it more."""
    draws = random.Random(0)
    for shard in range(SHARDS):
        with tarfile.open(folder / f"text-{shard}.tar", "w", format=tarfile.USTAR_FORMAT) as archive:
            for key in range(shard * EACH, (shard + 1) * EACH):
                about = {
                    "id": key,
                    "url": "https://example.org/" + "/".join(draws.choices(WORDS, k=5)),
                    "title": " ".join(draws.choices(WORDS, k=12)),
                    "language": "en",
                    "score": draws.random(),
                    "tags": draws.choices(WORDS, k=5),
                    "size": {"width": draws.randrange(4000), "height": draws.randrange(4000)},
                }
                add(archive, f"{key:07}.json", json.dumps(about).encode())
                add(archive, f"{key:07}.txt", " ".join(draws.choices(WORDS, k=110)).encode())


def loader(source: str, specs: bool) -> Callable[[list[str], bool, int], Iterator[Any]]:
    def batches(shards: list[str], shuffle: bool, threads: int) -> Iterator[Any]:
        import tarfeed

        data = getattr(tarfeed, source)(shards)
        fields = {"txt": tarfeed.Text("txt"), "json": tarfeed.Json("json")} if specs else None
        options = {"batch_size": BATCH_SIZE, "shuffle": shuffle, "threads": threads, "epochs": 10**6}
        return iter(tarfeed.Loader(data if specs else data.decode(), fields, **options))

    return batches


def plain_loop(shards: list[str], shuffle: bool, _: int) -> Iterator[Any]:
    import tarfeed

    data = tarfeed.stream(shards)
    samples = chain.from_iterable(repeat((data.shuffle(1000) if shuffle else data).decode()))
    return iter(lambda: list(islice(samples, BATCH_SIZE)), None)


def webdataset(shards: list[str], shuffle: bool, workers: int) -> Iterator[Any]:
    from torch.utils.data import DataLoader
    from webdataset import WebDataset

    samples = WebDataset(shards, shardshuffle=len(shards) if shuffle else False).repeat()
    batches = (
        (samples.shuffle(1000) if shuffle else samples).decode().to_tuple("txt", "json").batched(BATCH_SIZE)
    )
    if workers == 0:
        return iter(batches)
    return iter(
        DataLoader(batches, None, num_workers=workers, multiprocessing_context="fork", collate_fn=tuple)
    )


CONTENDERS = {
    "open, Text and Json": loader("open", specs=True),
    "stream, Text and Json": loader("stream", specs=True),
    "open, decode, collated": loader("open", specs=False),
    "stream, decode, plain loop": plain_loop,
    "webdataset, workers": webdataset,
    "webdataset, no workers": lambda shards, shuffle, _: webdataset(shards, shuffle, 0),
}


def time_one(name: str, order: str, threads: str, seconds: str, folder: str) -> None:
    for path in Path(folder).glob("*.tar"):
        path.read_bytes()  # into the page cache
    batches = CONTENDERS[name](
        sorted(map(str, Path(folder).glob("*.tar"))), order == "shuffled", int(threads)
    )
    print_rate_and_exit(batches, BATCH_SIZE, float(seconds), warm_up=8, at_once=2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=2)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        write_shards(Path(folder))

        def rate(name: str, order: str) -> float:
            settings = map(str, [name, order, args.threads, args.seconds, folder])
            command = [sys.executable, __file__, "--time-one", *settings]
            return float(subprocess.check_output(command, env=os.environ | {"XDG_CACHE_HOME": folder}))

        print_heading("order", "samples/s", "webdataset")
        for order in ("stored", "shuffled"):
            rounds = [[rate(name, order) for name in CONTENDERS] for _ in range(args.rounds)]
            print_ratios(order, CONTENDERS, rounds, to=lambda rates: max(rates[-2:]))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--time-one"]:
        time_one(*sys.argv[2:])
    main()
