"""What the programs in this folder share. Each runs on two ranks, as PROGRAM SHARDS FOLDER, for test_frameworks.py.

SHARDS holds the numbers 0 to 47 in four equal shards. Each rank writes what it saw to FOLDER/<rank>.json.
"""

import json
import sys
from pathlib import Path

import tarfeed
import torch

SHARDS, FOLDER = sys.argv[1], Path(sys.argv[2])
BATCH, EPOCHS, STEPS = 4, 3, 6
results = {}


def numbered(sample):
    """The number comes from the key, so that the checks go by keys."""
    return {"n": int(sample["__key__"])}


def collated(samples):
    return {"n": torch.tensor([sample["n"] for sample in samples])}


def loader(read=tarfeed.open, **settings):
    data = read(SHARDS).map(numbered)
    return tarfeed.Loader(data, {"n": tarfeed.Int("n")}, **{"batch_size": BATCH, "shuffle": True} | settings)


def stream():
    return tarfeed.stream(SHARDS).shuffle(100).map(numbered)


def refusal(action):
    """The message of the error that `action` raises."""
    try:
        action()
    except (TypeError, ValueError) as error:
        return str(error)
    return "it was not refused"


def finish():
    (FOLDER / f"{torch.distributed.get_rank()}.json").write_text(json.dumps(results))
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
