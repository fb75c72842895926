"""Orders and states of buckets, packed rows and splits. A saved state must go on the same way in every release."""

import json

import pytest
import tarfeed
from support import ROOT

GOLDEN = ROOT / "tests/golden/grouping-v2.json"
LENGTHS = [n * n % 23 for n in range(60)]
SHAPES = [(10 + n * 7 % 30, 10 + n * 11 % 25) for n in range(60)]
RUNS = {
    "aspect": lambda data: (data, tarfeed.AspectBuckets([(8, 16), (8, 8), (16, 8)], shapes=SHAPES)),
    "length": lambda data: (data, tarfeed.LengthBuckets(LENGTHS, budget=50)),
    "packed": lambda data: (data.pack_sequences({"ids": -1}, 24, seed=2), None),
    "packed and split": lambda data: (data.pack_sequences({"ids": -1}, 24, split=True, seed=2), None),
    "split and taken": lambda data: (data.random_split([0.2, 0.8], seed=4)[1].take(range(40, 0, -1)), None),
}


def make_loader(name):
    data, buckets = RUNS[name](tarfeed.from_rows([{"ids": [n] * length} for n, length in enumerate(LENGTHS)]))
    fields = (tarfeed.Array("ids", pad=-1), tarfeed.Int("seed"))
    settings = {"batch_size": 4, "buckets": buckets, "shuffle": True, "seed": 7, "rank": 1, "world_size": 3}
    return tarfeed.Loader(data.map(lambda it: it | {"seed": it["__seed__"]}), fields, **settings)


def trace(batches):
    """Each row's documents, and its seed."""
    return [
        " ".join(f"{list(dict.fromkeys(row.tolist()))}{seed}" for row, seed in zip(*batch, strict=True))
        for batch in batches
    ]


@pytest.mark.parametrize("name", RUNS)
def test_a_saved_state_goes_on_as_it_did(name):
    loader, saved = make_loader(name), json.loads(GOLDEN.read_text())[name]
    loader.read()
    assert loader.state_dict() == saved["state"]
    resumed = make_loader(name)
    resumed.load_state_dict(saved["state"])
    assert trace(resumed) + trace(resumed) == saved["rest"]
