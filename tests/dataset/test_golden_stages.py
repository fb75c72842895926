"""Orders and states that depend on stages and streams. A saved state must go on the same way in every release."""

import json
import zlib

import pytest
import tarfeed
from support import ROOT, write_numbers

GOLDEN = ROOT / "tests/golden/stages-v1.json"


def seeded(sample):
    return {"cls": int(sample["cls"]), "seed": sample["__seed__"]}


def mixed(first, second):
    return tarfeed.mix(
        [first, second.slice(5, 300, 2), tarfeed.from_rows([{"cls": -1}] * 3)], [1, 5, 0.5], seed=3
    )


RUNS = {
    "mix, in order": (lambda opened, _: mixed(opened, opened), False),
    "mix, full": (lambda opened, _: mixed(opened, opened), "full"),
    "mix, window": (lambda opened, _: mixed(opened, opened), "window"),
    "subsample, window": (
        lambda opened, _: tarfeed.concat([opened.subsample(0.3, seed=4), opened[:9]]),
        "window",
    ),
    "stream": (lambda _, streamed: streamed, True),
    "stream, staged": (lambda _, streamed: streamed.subsample(0.7).select(bool).shuffle(9, seed=2), True),
    "stream, mixed": (lambda opened, streamed: mixed(streamed, streamed), True),
    "stream, joined": (lambda opened, streamed: tarfeed.concat([streamed.cache(), opened]), True),
}


def make_loader(name, folder):
    make, shuffle = RUNS[name]
    data = make(tarfeed.open(folder), tarfeed.stream(folder)).map(seeded)
    return tarfeed.Loader(data, batch_size=50, shuffle=shuffle, seed=11, steps=40, rank=1, world_size=2)


def checksum(batches):
    return zlib.crc32(
        json.dumps([[batch["cls"].tolist(), batch["seed"].tolist()] for batch in batches]).encode()
    )


@pytest.mark.parametrize("name", RUNS)
def test_a_saved_state_goes_on_as_it_always_has(tmp_path, name):
    write_numbers(tmp_path, [300, 150, 250])
    golden, loader = json.loads(GOLDEN.read_text())[name], make_loader(name, tmp_path)
    assert (
        checksum([loader.read() for _ in range(3)]) == golden["before"]
        and loader.state_dict() == golden["state"]
    )
    resumed = make_loader(name, tmp_path)
    resumed.load_state_dict(golden["state"])
    assert checksum(resumed) == checksum(loader) == golden["after"]
