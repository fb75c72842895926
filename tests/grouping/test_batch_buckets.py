"""Buckets by aspect and by length, against the model in order_model.py."""

import pickle
import random

import numpy as np
import pytest
import tarfeed
from order_model import aspect_buckets, bucket_batches, length_buckets
from PIL import Image
from support import NUMBER, command, encode, flat, numbers, photo, same, write_numbers, write_tar
from tarfeed import AspectBuckets, LengthBuckets, Loader

SIZES = [(16, 32), (24, 24), (32, 16), (48, 48), (8, 200)]


def rows(count):
    return tarfeed.from_rows([{"cls": n} for n in range(count)])


def random_buckets(rng, count, batch_size):
    """The buckets, and the model's."""
    if rng.random() < 0.5:
        shapes = [(rng.randint(10, 60), rng.randint(10, 60)) for _ in range(count)]
        return AspectBuckets(SIZES, shapes=shapes), aspect_buckets(shapes, SIZES, batch_size)
    lengths = [min(int(rng.lognormvariate(2, 1)), 60) for _ in range(count)]
    return LengthBuckets(lengths, budget=120), length_buckets(lengths, 120, batch_size)


def steps_of(loaders):
    """Each step's batches by rank, less their padding."""
    valid = [[batch["n"][batch.get("__valid__", ...)].tolist() for batch in loader] for loader in loaders]
    return list(zip(*valid, strict=True))


@pytest.mark.parametrize("seed", range(120))
def test_ranks_share_the_models_batches_and_resume_on_any_other_number(seed):
    rng = random.Random(seed)
    count, batch_size, shuffle, epochs = (
        rng.randint(120, 200),
        rng.randint(3, 9),
        rng.random() < 0.8,
        rng.choice([None, 2]),
    )
    tail = rng.choice([{}, {}, {}, {"drop_last": True}, {"pad_last": True}])
    data, (buckets, model) = rows(count), random_buckets(rng, count, batch_size)
    drops = "drop_last" in tail and isinstance(buckets, AspectBuckets)
    expected = [
        batch for epoch in range(epochs or 1) for batch in bucket_batches(model, shuffle, seed, epoch, drops)
    ]
    settings = {
        "batch_size": batch_size,
        "buckets": buckets,
        "shuffle": shuffle,
        "seed": seed,
        "epochs": epochs,
    } | tail

    def loaders(ranks):
        return [
            Loader(data, NUMBER, rank=rank, world_size=ranks, threads=1, **settings) for rank in range(ranks)
        ]

    def check(steps, position):
        """Returns the position after the steps, each of which must be the next batches, whole or split."""
        for step in steps:
            in_turn = step[position % len(step) :] + step[: position % len(step)]
            assert all(in_turn) or "pad_last" in tail
            if (whole := expected[position : position + len(step)]) == list(in_turn):
                position += len(whole)
                continue
            assert position + 5 * len(step) > len(expected), "only the last steps are split"
            parts = [batch for batch in in_turn if batch]
            while parts:
                joined = parts.pop(0)
                while len(joined) < len(expected[position]):
                    joined = joined + parts.pop(0)
                assert joined == expected[position]
                position += 1
        return position

    first = loaders(ranks := rng.randint(1, 5))
    steps = steps_of(first)
    assert {len(loader) for loader in first} == {len(steps)}
    assert check(steps, 0) == len(expected) - len(expected) % ranks * ("drop_last" in tail)
    if not tail:
        assert sorted(n for step in steps for batch in step for n in batch) == sorted(
            [*range(count)] * (epochs or 1)
        )

    stopped, cut = loaders(ranks), rng.choice([rng.randrange(len(steps)), len(steps) - 1])
    for loader in stopped:
        for _ in range(cut):
            loader.read()
    state, position = stopped[0].state_dict(), check(steps[:cut], 0)
    assert state["position"] == position and all(loader.state_dict() == state for loader in stopped)
    for later_ranks in (ranks, rng.randint(1, 6)):
        later = loaders(later_ranks)
        for loader in later:
            loader.load_state_dict(state)
        if not tail and sum(map(len, expected[position:])) < later_ranks * -(
            (position - len(expected)) // later_ranks
        ):
            with pytest.raises(ValueError, match="pad_last"):
                steps_of(later)
            continue
        rest = steps_of(later)
        assert check(rest, position) == len(expected) - (len(expected) - position) % later_ranks * (
            "drop_last" in tail
        )
        assert later_ranks != ranks or rest == steps[cut:]


def test_epochs_steps_and_copies_go_as_without_buckets():
    data, (buckets, model) = rows(50), random_buckets(random.Random(0), 50, 4)
    order = [batch for epoch in range(4) for batch in bucket_batches(model, True, 0, epoch)]
    settings, each = {"batch_size": 4, "buckets": buckets, "shuffle": True}, len(order) // 4
    loader = Loader(data, NUMBER, **settings)
    assert numbers(loader) + numbers(loader) == order[: 2 * each] and loader.epoch == 2
    loader.set_epoch(3)
    assert numbers(pickle.loads(pickle.dumps(loader))) == order[3 * each :]
    fixed = Loader(data, NUMBER, steps_per_epoch=9, rank=1, world_size=2, **settings)
    assert numbers(fixed) + numbers(fixed) == order[1:36:2]
    assert numbers(Loader(data, NUMBER, steps=30, offset=2, **settings)) == order[2:32]


@pytest.mark.parametrize("count", [2000, 20_000])
def test_log_normal_lengths_are_padded_little(count):
    lengths = np.random.default_rng(0).lognormal(5, 0.8, count).astype(int).clip(1, 2048)
    buckets = LengthBuckets(lengths, budget=4096)
    loader = Loader(rows(count), NUMBER, batch_size=256, buckets=buckets, shuffle=True)
    first, second = numbers(loader), numbers(loader)
    padded = [len(batch) * lengths[batch].max() for batch in first]
    assert max(padded) <= 4096 and 1 - lengths.sum() / sum(padded) <= 0.08 and np.mean(padded) > 0.9 * 4096
    assert len({*map(frozenset, first)} & {*map(frozenset, second)}) < len(first) / 3


def test_a_state_of_other_buckets_is_refused():
    def loader(buckets, batch_size=4, **settings):
        return Loader(rows(20), NUMBER, batch_size=batch_size, buckets=buckets, **settings)

    lengths, shapes = list(range(20)), [(n + 1, 9) for n in range(20)]
    loaders = [
        loader(None),
        loader(LengthBuckets(lengths, budget=40)),
        loader(LengthBuckets(lengths, budget=60)),
        loader(LengthBuckets([*lengths[:-1], 20], budget=40)),
        loader(LengthBuckets(lengths, budget=40), batch_size=5),
        loader(AspectBuckets(SIZES, shapes=shapes)),
        loader(AspectBuckets(SIZES, shapes=shapes), drop_last=True),
        loader(AspectBuckets(SIZES, shapes=shapes[::-1])),
        loader(AspectBuckets([(2 * h, 2 * w) for h, w in SIZES], shapes=shapes)),
    ]
    for saved in loaders:
        saved.load_state_dict(saved.state_dict())
        for other in set(loaders) - {saved}:
            with pytest.raises(ValueError, match=r"another run: .*buckets"):
                other.load_state_dict(saved.state_dict())


@pytest.mark.parametrize("settings", [{}, {"crop": "letterbox", "dtype": "float32", "layout": "hwc"}])
def test_images_are_those_of_their_buckets_size(photos, settings):
    def fields(size):
        return NUMBER | {"image": tarfeed.Image(size=size, **settings), "small": tarfeed.Image(size=4)}

    data = tarfeed.open(photos)
    shapes = [sample["jpg"].shape[:2] for sample in data.decode()]
    expected = {size: Loader(data, fields(size), batch_size=60).read() for size in SIZES}
    model = aspect_buckets(shapes, SIZES, 4)
    batches = list(Loader(data, fields("bucket"), batch_size=4, buckets=AspectBuckets(SIZES), shuffle=True))
    assert numbers(batches) == bucket_batches(model, True, 0, 0)
    for batch in batches:
        (size,) = [size for size, (members, _) in zip(SIZES, model, strict=True) if batch["n"][0] in members]
        assert all(same(batch[name], expected[size][name][batch["n"]]) for name in ("image", "small"))


def test_a_random_crop_keeps_the_buckets_aspect(photos):
    image = tarfeed.Image(size="bucket", crop="random", scale=(0.3, 0.5), ratio=(1, 1), report_crop=True)
    for images, crops in Loader(photos, (image,), batch_size=8, buckets=AspectBuckets(SIZES[:3])):
        assert np.allclose(crops[:, 2] / crops[:, 3], images.shape[3] / images.shape[2], rtol=0.05)


def test_bad_pictures_follow_on_error_and_turned_ones_their_upright_shape(tmp_path):
    tags = Image.Exif()
    tags[0x0112] = 6
    wide, turned = encode(photo(0, 80, 40)), encode(photo(0, 80, 40), exif=tags)
    files = [wide, wide, wide[:-100], turned, turned, b"<html>"]
    shard = write_tar(tmp_path / "x.tar", [(f"{n}.jpg", file) for n, file in enumerate(files)])

    def batches(**settings):
        loader = Loader(
            shard, {"x": tarfeed.Image(size="bucket")}, batch_size=4, buckets=AspectBuckets(SIZES), **settings
        )
        return [("".join(batch["__key__"]), batch["x"].shape) for batch in loader]

    with pytest.raises(tarfeed.Error, match='"5"'):
        batches()
    assert batches(on_error="skip") == [("01", (2, 3, 16, 32)), ("", (0, 3, 24, 24)), ("34", (2, 3, 32, 16))]
    (first, _), (second, shape), _ = batches(on_error="replace")
    assert first in ("010", "011") and second in "0134" and shape == (1, 3, 24, 24)
    assert {shape[0] for _, shape in batches(on_error="replace", pad_last=True)} == {4}


def test_remote_buckets_are_fetched_ahead(tmp_path, web):
    command("index", write_numbers(tmp_path / "x", [300, 300]))
    buckets, model = random_buckets(random.Random(0), 600, 8)
    loader = Loader(f"{web.url}/x/manifest.json", NUMBER, batch_size=8, buckets=buckets, shuffle=True)
    assert numbers(loader) == bucket_batches(model, True, 0, 0) and len(web.take()) < 30
    loader.read()
    loader.set_epoch(5)
    assert numbers(loader) == bucket_batches(model, True, 0, 5)


def test_wrong_lengths_cost_padding_and_nothing_else():
    data = tarfeed.from_rows([{"cls": n, "ids": [n] * n} for n in range(20)])
    fields = NUMBER | {"ids": tarfeed.Array("ids", pad=-1, report_length=True)}
    batches = list(Loader(data, fields, batch_size=4, buckets=LengthBuckets([0.1] * 20, budget=0.3)))
    assert flat(batches) == list(range(20)) and len(batches) == 7
    assert all(same((it["ids"] >= 0).sum(1), it["n"]) and same(it["ids_length"], it["n"]) for it in batches)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            lambda: {"buckets": LengthBuckets([1, 9, 1, 1], budget=8)},
            "sample 1 has the length 9.*raise the budget",
        ),
        (lambda: {"buckets": LengthBuckets([1, np.nan, 1, 1], budget=8)}, "NaN"),
        (lambda: {"buckets": LengthBuckets([1, -1, 1, 1], budget=8)}, "0 or more"),
        (lambda: {"buckets": LengthBuckets([1] * 4, budget=0)}, "positive"),
        (lambda: {"buckets": LengthBuckets([1] * 3, budget=8)}, "of 3 samples, and the dataset has 4"),
        (lambda: {"buckets": LengthBuckets(np.ones((4, 2)), budget=8)}, "one number for each"),
        (lambda: {"buckets": LengthBuckets(np.ma.masked_equal([1, 2, 3, 4], 2), budget=8)}, "masked"),
        (lambda: {"buckets": LengthBuckets([1] * 4, budget=8), "shuffle": "window"}, "shuffle=True"),
        (lambda: {"buckets": LengthBuckets([8] * 4, budget=8), "rank": 0, "world_size": 3}, "pad_last"),
        (
            lambda: {
                "buckets": LengthBuckets([1] * 4, budget=8),
                "rank": 0,
                "world_size": 3,
                "drop_last": True,
            },
            "nothing",
        ),
        (lambda: {"buckets": AspectBuckets([])}, "number of bucket sizes"),
        (lambda: {"buckets": AspectBuckets([(0, 4)])}, "at least 1"),
        (lambda: {"buckets": AspectBuckets((512, 512))}, "a list of"),
        (lambda: {"buckets": AspectBuckets(SIZES, shapes=SIZES[:4]), "drop_last": True}, "no bucket has 2"),
        (lambda: {"buckets": SIZES}, "give AspectBuckets"),
        (lambda: {"fields": (tarfeed.Image(size="bucket"),)}, "AspectBuckets"),
    ],
)
def test_mistakes_are_named(settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        iter(Loader(rows(4), batch_size=2, **settings()))


def test_a_read_cannot_change_the_size():
    with pytest.raises(ValueError, match="without a size"):
        Loader(rows(4), batch_size=2, buckets=LengthBuckets([1] * 4, budget=8)).read(3)
