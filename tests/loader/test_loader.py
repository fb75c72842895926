"""Epochs, ranks and batches, as a training loop sees them."""

import gc

import numpy as np
import pytest
import tarfeed
import torch
from support import NUMBER, flat, numbers, write_numbers

AUGMENTED = {"image": tarfeed.Image(size=64, crop="random", flip=True), "n": tarfeed.Int("cls")}


def test_a_for_is_one_epoch(ten):
    loader = tarfeed.Loader(ten, NUMBER, batch_size=4)
    assert len(loader) == 3
    for epoch in range(3):
        seen = [(batch["__key__"], loader.epoch) for batch in loader]
        assert seen == [(list("0123"), epoch), (list("4567"), epoch), (list("89"), epoch + 1)]


def test_with_epochs_one_for_is_the_whole_run(ten):
    by_epoch = tarfeed.Loader(ten, NUMBER, batch_size=3, shuffle=True)
    loader = tarfeed.Loader(ten, NUMBER, batch_size=8, shuffle=True, epochs=3)
    batches = list(loader)
    assert len(loader) == 4 and [len(batch["n"]) for batch in batches] == [8, 8, 8, 6]
    assert flat(batches) == flat(by_epoch) + flat(by_epoch) + flat(by_epoch)
    with pytest.raises(ValueError, match="steps_per_epoch"):
        iter(loader)


def test_each_seed_and_epoch_has_an_order_of_its_own(photos):
    orders = []
    for seed in (0, 1, -1):
        loader = tarfeed.Loader(photos, NUMBER, batch_size=7, shuffle="full", seed=seed)
        orders += [tuple(flat(loader)) for _ in range(3)]
    assert len(set(orders)) == 9 and all(sorted(order) == list(range(60)) for order in orders)
    loader.set_epoch(1)
    assert tuple(flat(loader)) == orders[7]


def test_a_new_for_ends_the_iterators_before_it(ten):
    loader = tarfeed.Loader(ten, NUMBER, batch_size=3)
    older = iter(loader)
    assert flat([next(older), next(older)]) == list(range(6)) and flat(loader) == list(range(10))
    with pytest.raises(RuntimeError, match="newer loop"):
        next(older)


def test_bytes_depend_on_neither_threads_nor_backend_nor_batch_size_nor_ranks(photos, monkeypatch):
    def pixels(io="io_uring", world_size=1, **options):
        monkeypatch.setenv("TARFEED_IO", io)
        options |= {"shuffle": True, "epochs": 2, "world_size": world_size}
        ranks = [tarfeed.Loader(photos, AUGMENTED, rank=rank, **options) for rank in range(world_size)]
        images = [np.concatenate([batch["image"] for batch in loader]) for loader in ranks]
        return np.stack(images, axis=1).tobytes()

    expected = pixels(batch_size=16, threads=1)
    assert pixels(batch_size=16, threads=7) == expected
    assert pixels("pread", batch_size=5, threads=3, prefetch=1) == expected
    assert pixels(world_size=3, batch_size=4) == expected


def test_tails(ten):
    def by_rank(**options):
        return [
            list(tarfeed.Loader(ten, NUMBER, batch_size=3, rank=r, world_size=3, **options)) for r in range(3)
        ]

    assert list(map(numbers, by_rank())) == [[[0, 3, 6], [9]], [[1, 4], [7]], [[2, 5], [8]]]
    assert list(map(numbers, by_rank(drop_last=True))) == [[[0, 3, 6]], [[1, 4, 7]], [[2, 5, 8]]]
    padded = by_rank(pad_last=True)
    assert [[batch["__valid__"].sum() for batch in rank] for rank in padded] == [[3, 1], [3, 0], [3, 0]]
    assert numbers(padded[0]) == [[0, 3, 6], [9, 9, 9]] and padded[0][0]["__valid__"].dtype == bool
    with pytest.raises(ValueError, match=r"drop_last.*pad_last"):
        iter(tarfeed.Loader(ten, NUMBER, batch_size=1, rank=0, world_size=3))
    with pytest.raises(ValueError, match="leaves nothing"):
        iter(tarfeed.Loader(ten, NUMBER, batch_size=11, drop_last=True))


def test_ranks_come_from_the_environment_at_first_use(ten, monkeypatch):
    loader = tarfeed.Loader(ten, NUMBER, batch_size=2)
    assert (len(loader), loader.epoch) == (5, 0)
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert len(loader) == 3 and flat(loader) == [1, 3, 5, 7, 9]
    assert flat(tarfeed.Loader(ten, NUMBER, batch_size=2, world_size=1)) == list(range(10))
    monkeypatch.delenv("RANK")
    with pytest.raises(ValueError, match="RANK=None"):
        iter(tarfeed.Loader(ten, NUMBER, batch_size=2))


@pytest.mark.parametrize("format", ["numpy", "torch"])
def test_held_arrays_are_never_overwritten(photos, format):
    fields = {"image": tarfeed.Image(size=224, crop="random"), "n": tarfeed.Int("cls")}
    loader = tarfeed.Loader(photos, fields, batch_size=8, epochs=4, format=format)
    held = []
    for step, batch in enumerate(loader):
        batch["image"][0] = step
        if step % 3 == 0:
            held.append((batch["image"][:5], np.asarray(batch["image"][:5]).copy()))
    assert type(batch["n"]) is type(batch["image"]) is {"numpy": np.ndarray, "torch": torch.Tensor}[format]
    del loader, batch
    gc.collect()
    assert len(held) == 10 and all(np.array_equal(view, copy) for view, copy in held)


def test_a_batch_that_could_not_be_converted_comes_again(ten, monkeypatch):
    batches = iter(tarfeed.Loader(ten, NUMBER, batch_size=5, format="torch"))
    for expected in ([0, 1, 2, 3, 4], [5, 6, 7, 8, 9]):
        with monkeypatch.context() as patch, pytest.raises(TypeError):
            patch.setattr(torch, "from_numpy", None)
            next(batches)
        assert next(batches)["n"].tolist() == expected
    assert next(batches, None) is None


def test_stats_count_what_was_handed_over(ten, monkeypatch):
    monkeypatch.setenv("TARFEED_IO", "pread")
    with tarfeed.Loader(ten, NUMBER, batch_size=4, threads=3) as loader:
        list(loader)
    stats = loader.stats()
    assert [stats[name] for name in ("batches", "samples", "bytes", "threads", "io")] == [
        3,
        10,
        10,
        3,
        "pread",
    ]
    assert sum(stats["stages"]["decode"].values()) == pytest.approx(3 * stats["seconds"])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"batch_size": 0}, "batch_size is 0"),
        ({"batch_size": "8"}, "whole number"),
        ({"threads": 0}, "threads is 0"),
        ({"num_workers": 4}, "use threads"),
        ({"shufle": True}, "did you mean shuffle"),
        ({"x": 1}, "use any of data, fields"),
        ({"epochs": 0}, "epochs is 0"),
        ({"steps": 0}, "steps is 0"),
        ({"offset": 21, "epochs": 2}, "past the end"),
        ({"on_error": "ignore"}, "use one of"),
        ({"shuffle": 1000}, "shuffle is 1000"),
        ({"rank": 2, "world_size": 2}, "count ranks from 0"),
        ({"drop_last": True, "pad_last": True}, "choose one"),
        ({"device": "gpu"}, "device is 'gpu'"),
        ({"device": "cuda"}, 'format="torch"'),
        ({"format": "pt"}, "format is 'pt'"),
        ({"fields": {"n": "cls"}}, "give specs"),
        ({"fields": {"__key__": tarfeed.Int("cls")}}, "is taken"),
        (
            {"fields": {"a": tarfeed.Image(size=8, report_crop=True), "a_crop": tarfeed.Bytes("x")}},
            "is taken",
        ),
        ({"fields": {"a": tarfeed.Image(size=8, like="jpg")}}, "no image of that name"),
        ({"fields": {"a": tarfeed.Image(size=8, like="a")}}, "circle"),
    ],
)
def test_senseless_arguments_are_refused_at_once(ten, options, words):
    with pytest.raises((ValueError, TypeError), match=words):
        tarfeed.Loader(ten, **{"fields": NUMBER, "batch_size": 2} | options)


def test_shards_without_samples_are_an_error(tmp_path):
    with pytest.raises(tarfeed.Error, match="no samples"):
        tarfeed.Loader(write_numbers(tmp_path, [0]), NUMBER, batch_size=1)
