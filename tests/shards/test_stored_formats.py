"""What earlier releases stored, as they stored it. Add a folder for each new format version, and change none."""

import hashlib
import json
import shutil

import pytest
import tarfeed
from support import ROOT

FIELDS = {
    "image": tarfeed.Image(size=24, crop="random", flip=True, report_crop=True),
    "n": tarfeed.Int("cls"),
}
RUNS = {
    "full": (tarfeed.open, "full"),
    "window": (tarfeed.open, "window"),
    "stream": (tarfeed.stream, True),
}


@pytest.fixture(params=sorted((ROOT / "tests/stored").iterdir()), ids=lambda folder: folder.name)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


def make_loader(folder, run):
    read, shuffle = RUNS[run]
    return tarfeed.Loader(
        read(folder / "manifest.json"), FIELDS, batch_size=3, shuffle=shuffle, seed=5, epochs=3
    )


def trace(batches):
    """Keys, labels, crops and pixels."""
    return [
        f"{key} {n} {crop.tolist()} {hashlib.sha256(image).hexdigest()[:8]}"
        for batch in batches
        for key, n, crop, image in zip(
            *(batch[name] for name in ("__key__", "n", "image_crop", "image")), strict=True
        )
    ]


def test_the_indexes_are_used_as_they_are(stored, cache):
    loader = make_loader(stored, "full")
    assert len(trace(loader)) == 3 * 8 and loader.stats()["seek_share"] == 1
    sparse = tarfeed.open(stored)[7]["bin"]
    assert sparse == bytes(100_000) + b"end"
    assert not list(cache.glob("*"))


def test_the_manifest_counts_without_its_shards(stored):
    for shard in stored.glob("*.tar*"):
        shard.unlink()
    assert len(tarfeed.open(stored / "manifest.json")) == 8


@pytest.mark.parametrize("run", RUNS)
def test_a_state_goes_on_with_the_same_samples_and_pixels(stored, run):
    loader, saved = make_loader(stored, run), json.loads((stored / "states.json").read_text())[run]
    loader.load_state_dict(saved["state"])
    assert trace(loader) == saved["rest"]
