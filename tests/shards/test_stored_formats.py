"""What releases stored, as they stored it: v1 is of 0.1.0, and v2 of 0.2.0. Add folders, and change none."""

import hashlib
import json
import shutil

import pytest
import tarfeed
from support import ROOT
from tarfeed import augment as A

FIELDS = {
    "image": tarfeed.Image(size=24, crop="random", flip=True, report_crop=True),
    "n": tarfeed.Int("cls"),
}
BY_ASPECT = {"image": tarfeed.Image(size="bucket", crop="random", report_crop=True), "n": FIELDS["n"]}
AUGMENTED = {
    "image": tarfeed.Image(
        size=24, crop="random", report_crop=True, augment=[A.timm("rand-m9-mstd0.5-inc1")]
    ),
    "n": FIELDS["n"],
}
# Each gives a dataset, and what it changes of the settings.
RUNS = {
    "full": lambda path: (tarfeed.open(path), {"shuffle": "full"}),
    "window": lambda path: (tarfeed.open(path), {"shuffle": "window"}),
    "stream": lambda path: (tarfeed.stream(path), {}),
    "aspect buckets": lambda path: (
        tarfeed.open(path),
        {"fields": BY_ASPECT, "buckets": tarfeed.AspectBuckets([(16, 24), (24, 16), (20, 20)])},
    ),
    "length buckets": lambda path: (
        tarfeed.open(path),
        {"buckets": tarfeed.LengthBuckets(range(1, 9), budget=12)},
    ),
    "steps per epoch": lambda path: (tarfeed.open(path), {"steps_per_epoch": 2, "epochs": None}),
    "augmented mix": lambda path: (
        tarfeed.mix(tarfeed.open(path).random_split([5, 3]), [1, 1]),
        {"fields": AUGMENTED},
    ),
}
FOLDERS = sorted((ROOT / "tests/stored").iterdir())
STATES = [(folder, run) for folder in FOLDERS for run in json.loads((folder / "states.json").read_text())]


@pytest.fixture(params=FOLDERS, ids=lambda folder: folder.name)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


def make_loader(folder, run):
    data, changes = RUNS[run](folder / "manifest.json")
    return tarfeed.Loader(
        data, **{"fields": FIELDS, "batch_size": 3, "shuffle": True, "seed": 5, "epochs": 3} | changes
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


def test_every_kind_of_run_has_a_stored_state():
    assert {run for _, run in STATES} == set(RUNS)


def test_the_manifest_counts_without_its_shards(stored):
    for shard in stored.glob("*.tar*"):
        shard.unlink()
    assert len(tarfeed.open(stored / "manifest.json")) == 8


@pytest.mark.parametrize(
    ("stored", "run"), STATES, indirect=["stored"], ids=lambda it: getattr(it, "name", it)
)
def test_a_state_goes_on_with_the_same_samples_and_pixels(stored, run):
    loader, saved = make_loader(stored, run), json.loads((stored / "states.json").read_text())[run]
    loader.load_state_dict(saved["state"])
    assert trace(loader) == saved["rest"]
