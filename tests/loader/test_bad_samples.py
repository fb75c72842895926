"""`on_error`."""

import numpy as np
import pytest
import tarfeed
from PIL import Image
from support import encode, flat, numbers, write_tar

FIELDS = {"image": tarfeed.Image(size=4), "n": tarfeed.Int("cls"), "text": tarfeed.Bytes("cls")}


def shard(tmp_path, count, bad):
    """Sample `n` is a picture of brightness `n`. Bad ones have a cut picture, none, or a bad label."""
    members = []
    for n in range(count):
        picture, fault = encode(Image.new("L", (9, 9), n % 256), "PNG"), n % 3 if n in bad else None
        members += [] if fault == 0 else [(f"{n}.png", picture[:45] if fault == 1 else picture)]
        members += [(f"{n}.cls", b"?" if fault == 2 else b"%d" % n)]
    return write_tar(tmp_path / "x.tar", members)


def assert_rows_belong_together(batches):
    for batch in batches:
        labels = batch["n"].tolist()
        assert labels == list(map(int, batch["__key__"])) == list(map(int, batch["text"]))
        assert batch["image"].shape == (len(labels), 3, 4, 4)
        assert (np.asarray(batch["n"]) % 256 == np.asarray(batch["image"]).T).all()


def test_raise_stops_at_the_bad_step_and_stays_there(tmp_path):
    loader = tarfeed.Loader(shard(tmp_path, 12, {7}), FIELDS, batch_size=3)
    batches = iter(loader)
    assert flat([next(batches), next(batches)]) == list(range(6))
    for _ in range(2):
        with pytest.raises(tarfeed.Error, match=r'sample "7", field "png": .*truncated.*on_error'):
            next(batches)
    assert loader.state_dict()["position"] == 6


@pytest.mark.parametrize("format", ["numpy", "torch", "jax"])
def test_skip_shortens_batches_and_moves_no_boundary(tmp_path, format):
    loader = tarfeed.Loader(
        shard(tmp_path, 11, {0, 3, 4, 5, 7}), FIELDS, batch_size=3, on_error="skip", format=format
    )
    batches = list(loader)
    assert numbers(batches) == [[1, 2], [], [6, 8], [9, 10]]
    assert_rows_belong_together(batches)
    assert (loader.stats()["bad_samples"], loader.stats()["samples"]) == (5, 6)


def test_padding_does_not_count_a_bad_sample_again(tmp_path):
    loader = tarfeed.Loader(shard(tmp_path, 6, {4}), FIELDS, batch_size=4, on_error="skip", pad_last=True)
    last = list(loader)[-1]
    assert (last["n"].tolist(), last["__valid__"].tolist(), loader.stats()["bad_samples"]) == (
        [5, 5],
        [True, False],
        1,
    )


def test_replace_fills_in_from_nearby_whatever_the_ranks_and_threads(tmp_path, backend):
    bad = {0, 1, 2, 50, 599, *range(200, 350)}
    path = shard(tmp_path, 600, bad)

    def run(world_size, **options):
        options |= {"on_error": "replace", "world_size": world_size}
        ranks = [list(tarfeed.Loader(path, FIELDS, rank=rank, **options)) for rank in range(world_size)]
        assert_rows_belong_together(batch for batches in ranks for batch in batches)
        return np.stack(list(map(flat, ranks)), axis=1).ravel().tolist()

    seen = run(1, batch_size=32, threads=1)
    assert seen == run(3, batch_size=7, threads=4) != run(1, batch_size=32, seed=1)
    assert not bad & set(seen) and all(got == n for n, got in enumerate(seen) if n not in bad)
    assert all(abs(seen[n] - n) < 60 for n in (0, 1, 2, 50, 599))


@pytest.mark.parametrize("count", [1, 20])
def test_replace_gives_up_when_everything_is_bad(tmp_path, count):
    with pytest.raises(tarfeed.Error, match=r'sample "0".*the 99 samples tried in its place are bad too'):
        list(tarfeed.Loader(shard(tmp_path, count, range(count)), FIELDS, batch_size=4, on_error="replace"))


@pytest.mark.parametrize("on_error", ["skip", "replace"])
def test_a_failure_to_read_is_never_passed_over(tmp_path, on_error):
    loader = tarfeed.Loader(shard(tmp_path, 4, ()), FIELDS, batch_size=4, on_error=on_error)
    (tmp_path / "x.tar").write_bytes(b"")
    with pytest.raises(tarfeed.Error, match="truncated"):
        list(loader)


def test_warnings_are_few_and_end_with_a_total(tmp_path, caplog):
    with tarfeed.Loader(
        shard(tmp_path, 90, range(0, 90, 2)), FIELDS, batch_size=9, on_error="skip"
    ) as loader:
        list(loader)
        assert {(record.name, record.levelname) for record in caplog.records} == {("tarfeed", "WARNING")}
        assert len(caplog.messages) == 11 and 'sample "2", field "cls"' in caplog.messages[1]
        assert caplog.messages[-1] == "skipped 45 bad samples in epoch 0"
        loader.read()
    assert caplog.messages[11:] == ["skipped 5 bad samples before the loader was closed"]
