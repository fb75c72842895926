"""The order, and going on from a saved state."""

import hashlib
import itertools
import json
import pickle
import random
import shutil

import numpy as np
import pytest
import tarfeed
import webdataset
from order_model import epoch_order
from PIL import Image
from support import NUMBER, ROOT, encode, flat, numbers, write_numbers, write_tar

GOLDEN = json.loads((ROOT / "tests/golden/order-v1.json").read_text())


@pytest.mark.parametrize("case", range(40))
def test_a_run_resumed_on_ever_other_ranks_follows_the_model(tmp_path, case):
    rng = random.Random(case)
    sizes = [rng.randrange(rng.choice([3, 40, 150])) for _ in range(rng.randrange(4))] + [
        rng.randrange(1, 30)
    ]
    shuffle, seed, epochs = rng.choice([False, "full", "window"]), rng.getrandbits(64), rng.randrange(1, 4)
    data, totals = tarfeed.open(write_numbers(tmp_path, sizes)), rng.choice([{}, {"epochs": epochs}])
    expected = [n for epoch in range(epochs) for n in epoch_order(sizes, shuffle, seed, epoch)]

    seen, state = [], None
    while len(seen) < len(expected):
        world_size, batch_size = rng.randrange(1, 7), rng.randrange(2, 20)
        left = len(expected) - len(seen) if totals else len(data) - len(seen) % len(data)
        options = {
            "batch_size": batch_size,
            "world_size": world_size,
            "pad_last": left < world_size,
            **totals,
        }
        ranks = [
            tarfeed.Loader(data, NUMBER, shuffle=shuffle, seed=seed, rank=r, **options)
            for r in range(world_size)
        ]
        for loader in ranks if state else []:
            loader.load_state_dict(json.loads(state))
        steps = zip(*ranks, strict=True)
        for step in itertools.islice(steps, rng.randrange(1, 9)):
            rows = [batch["n"][batch.get("__valid__", slice(None))].tolist() for batch in step]
            for _ in range(sum(map(len, rows))):
                seen.append(rows[len(seen) % world_size].pop(0))
        (state,) = {json.dumps(loader.state_dict()) for loader in ranks}
        assert json.loads(state)["position"] == len(seen) and len(state) < 300
    assert seen == expected


def golden_data(folder):
    return tarfeed.open(write_numbers(folder, GOLDEN["shard_sizes"]))


@pytest.mark.parametrize("shuffle", ["full", "window"])
def test_orders_and_states_are_what_they_have_always_been(tmp_path, shuffle):
    data, golden = golden_data(tmp_path), GOLDEN[shuffle]
    options = {"batch_size": 1000, "shuffle": shuffle, "seed": GOLDEN["seed"], "epochs": 2}
    loader = tarfeed.Loader(data, NUMBER, **options)
    batches = iter(loader)
    order = flat(itertools.islice(batches, 17))
    assert loader.state_dict() == golden["state"]
    order += flat(batches)
    assert (
        order[:12] == golden["start"]
        and hashlib.sha256(json.dumps(order).encode()).hexdigest() == golden["sha256"]
    )
    assert order == [
        n for epoch in (0, 1) for n in epoch_order(GOLDEN["shard_sizes"], shuffle, GOLDEN["seed"], epoch)
    ]

    resumed = tarfeed.Loader(data, NUMBER, **options | {"shuffle": True})
    resumed.load_state_dict(golden["state"])
    assert flat(resumed) == order[17_000:]


def test_crops_and_substitutes_are_what_they_have_always_been(tmp_path):
    picture = encode(Image.new("L", (500, 375)), "PNG")
    path = write_tar(tmp_path / "x.tar", [(f"{n}.png", picture if n % 3 else b"") for n in range(100)])
    fields = {"image": tarfeed.Image(size=1, crop="random", flip=True, report_crop=True)}
    batch = tarfeed.Loader(
        path, fields, batch_size=7, seed=GOLDEN["seed"], offset=100, on_error="replace"
    ).read()
    assert {"keys": batch["__key__"], "crops": batch["image_crop"].tolist()} == GOLDEN["draws"]


def test_a_state_keeps_its_own_windows(tmp_path):
    loader = tarfeed.Loader(write_numbers(tmp_path, [40, 25]), NUMBER, batch_size=9, shuffle="window")
    loader.read()
    state = loader.state_dict()
    state["fingerprint"] |= {"runs": 5, "window": 4}
    loader.load_state_dict(state)
    assert flat(loader) == epoch_order([40, 25], "window", 0, 0, runs=5, window=4)[9:]
    assert loader.state_dict()["fingerprint"] == state["fingerprint"]


def test_resuming_reads_nothing_that_it_skips_and_survives_a_move(ten, tmp_path):
    loader = tarfeed.Loader(ten, NUMBER, batch_size=4)
    next(iter(loader))
    moved = shutil.move(ten, tmp_path / "moved")
    resumed = tarfeed.Loader(moved, NUMBER, batch_size=5)
    (moved / "part-0000.tar").unlink()
    resumed.load_state_dict({**loader.state_dict(), "position": np.array(4)})
    assert len(resumed) == 2 and numbers(resumed) == [[4, 5, 6, 7, 8], [9]]


@pytest.mark.parametrize(
    ("sizes", "options", "words"),
    [
        ([4, 6], {}, "the shards number 3 there and 2 here;"),
        ([4, 0, 7], {}, "the samples number 10 there and 11 here;"),
        ([4, 1, 5], {}, "spread over the shards differently"),
        (
            [4, 0, 6],
            {"seed": 5, "shuffle": "window"},
            "seed is 0 there and 5 here, and shuffle is full there and window",
        ),
        ([4, 0, 6], {"shuffle": False}, "shuffle is full there and off here"),
        (None, {}, "other names"),
    ],
)
def test_a_state_of_another_run_is_refused_by_what_differs(ten, tmp_path, sizes, options, words):
    state = tarfeed.Loader(ten, batch_size=2, shuffle=True).state_dict()
    if sizes is None:
        (ten / "part-0002.tar").rename(ten / "renamed.tar")
    other = write_numbers(tmp_path / "other", sizes) if sizes else ten
    with pytest.raises(ValueError, match=words):
        tarfeed.Loader(other, batch_size=2, **{"shuffle": True} | options).load_state_dict(state)


def test_a_state_that_is_damaged_or_too_new_is_refused(ten):
    loader = tarfeed.Loader(ten, batch_size=2, shuffle="window")
    good = loader.state_dict()
    cases = {
        "upgrade tarfeed": good | {"version": 3},
        '"version"': {"model": good},
        '"position"': good | {"position": -1},
        '"steps"': good | {"steps": 2**64},
        '"runs"': good | {"fingerprint": good["fingerprint"] | {"runs": 0}},
        "give the dict": json.dumps(good),
    }
    for words, state in cases.items():
        with pytest.raises((ValueError, TypeError), match=words):
            loader.load_state_dict(state)
    assert loader.state_dict() == good


def test_steps_are_a_total_for_the_run(ten):
    def loader(**options):
        return tarfeed.Loader(ten, NUMBER, **{"batch_size": 4, "steps": 4} | options)

    first, second = loader(), loader(batch_size=3)
    assert len(first) == 4 and numbers(itertools.islice(first, 3)) == [
        [0, 1, 2, 3],
        [4, 5, 6, 7],
        [8, 9, 0, 1],
    ]
    second.load_state_dict(first.state_dict())
    assert second.epoch == 1 and numbers(second) == [[2, 3, 4]]
    assert (len(loader(epochs=1)), len(loader(epochs=2))) == (3, 4)
    assert numbers(loader(offset=28, steps=1)) == [[8, 9, 0, 1]]


def test_an_offset_is_where_the_first_epoch_starts(ten):
    loader = tarfeed.Loader(ten, NUMBER, batch_size=4, offset=17)
    assert loader.epoch == 1 and flat(loader) == [7, 8, 9] and flat(loader) == list(range(10))
    dropping = tarfeed.Loader(ten, NUMBER, batch_size=4, offset=17, drop_last=True)
    assert list(dropping) == [] and dropping.epoch == 2


def test_set_epoch_keeps_a_resumed_position(ten):
    loader = tarfeed.Loader(ten, NUMBER, batch_size=4, offset=16)
    loader.sampler.set_epoch(1)
    assert flat(loader) == [6, 7, 8, 9]
    loader.sampler.set_epoch(1)
    assert loader.state_dict()["position"] == 10


def test_a_pickled_loader_has_the_position_and_finds_its_own_rank(ten, monkeypatch):
    loader = tarfeed.Loader(ten, NUMBER, batch_size=4)
    loader.read()
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert flat(pickle.loads(pickle.dumps(loader))) == [5, 7, 9]


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_windows_mix_sorted_classes_better_than_a_buffer(tmp_path):
    shards = sorted(map(str, write_numbers(tmp_path, [1000] * 12).iterdir()))

    def classes_per_batch(order):
        return np.mean(
            [len({n // 100 for n in order[start : start + 100]}) for start in range(0, 12_000, 100)]
        )

    full, window = (
        flat(tarfeed.Loader(shards, NUMBER, batch_size=500, shuffle=kind)) for kind in ("full", "window")
    )
    buffered = webdataset.WebDataset(shards, shardshuffle=12, seed=0).shuffle(1000, seed=0)
    theirs = classes_per_batch([int(sample["cls"]) for sample in buffered])
    assert min(classes_per_batch(full), classes_per_batch(window)) > 1.5 * theirs


def test_a_peek_is_no_step_of_the_run_after_set_epoch_or_pickling(ten):
    loader = tarfeed.Loader(ten, NUMBER, batch_size=2, steps=4)
    next(iter(loader))
    assert flat(pickle.loads(pickle.dumps(loader))) == list(range(8))
    loader.set_epoch(1)
    assert len(list(loader)) == 4


def test_a_peek_at_the_last_step_of_an_epoch_is_undone(ten):
    loader = tarfeed.Loader(ten, NUMBER, batch_size=2, offset=8, rank=0, world_size=2)
    next(iter(loader))
    assert numbers(loader) == [[8]]


def test_a_group_that_appears_after_a_peek_is_followed(ten, monkeypatch):
    loader = tarfeed.Loader(ten, NUMBER, batch_size=2)
    next(iter(loader))
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert len(loader) == 3 and flat(loader) == [1, 3, 5, 7, 9]


def test_loading_the_present_state_changes_nothing(ten):
    loader = tarfeed.Loader(ten, NUMBER, batch_size=4)
    assert len([loader.load_state_dict(loader.state_dict()) for _ in itertools.islice(loader, 9)]) == 3


def test_an_epoch_past_the_end_of_the_run_is_refused(ten):
    with pytest.raises(ValueError, match="past the end"):
        tarfeed.Loader(ten, NUMBER, batch_size=4, epochs=2).set_epoch(3)


def test_windows_shuffle_even_a_tiny_shard(tmp_path):
    loader = tarfeed.Loader(write_numbers(tmp_path, [40]), NUMBER, batch_size=40, shuffle="window")
    assert len({tuple(flat(loader)) for _ in range(3)} | {tuple(range(40))}) == 4
