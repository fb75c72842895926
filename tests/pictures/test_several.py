"""Samples with several pictures, and arrays of frames."""

import io

import numpy as np
import pytest
import tarfeed
from support import encode, photo, write_tar
from tarfeed import Image, Loader, augment

AS_STORED = {"size": (12, 16), "crop": "none", "layout": "hwc"}
PICTURES = [np.asarray(photo(seed, 16, 12)) for seed in range(4)]
FILES = [encode(photo(seed, 16, 12), "PNG") for seed in range(4)]


def batch_of(rows, *specs, **settings):
    data = tarfeed.from_rows(rows) if isinstance(rows, list) else rows
    return Loader(data, dict(zip("xy", specs, strict=False)), batch_size=len(data), **settings).read()


def test_fields_come_in_natural_order_with_their_count_and_zeros_after(tmp_path, read):
    members = [("a.10.png", 3), ("a.2.PNG", 1), ("a.009.jpg", 2), ("a.0.png", 0), ("b.png", 2), ("c.bin", 0)]
    shard = write_tar(tmp_path / "x.tar", [(name, FILES[number]) for name, number in members])
    blank = np.zeros_like(PICTURES[0])
    for data in (read(shard), read(shard).decode(None).map(dict)):
        batch = Loader(data, {"x": Image("*.png;*.jpg", most=5, **AS_STORED)}, batch_size=3).read()
        assert batch["x_count"].tolist() == [4, 1, 0] and batch["x_count"].dtype == np.int64
        assert np.array_equal(batch["x"], [[*PICTURES, blank], [PICTURES[2], *[blank] * 4], [blank] * 5])
    floats = Loader(
        read(shard), (Image("*.png", most=3, size=8, dtype="float32", mean=0.5),), batch_size=3
    ).read()[0]
    assert floats.shape == (3, 3, 3, 8, 8) and floats[1, 0].any() and not floats[1, 1:].any()


def test_a_field_may_hold_a_list_or_frames():
    np.save(npy := io.BytesIO(), np.stack(PICTURES[:3]))
    listed = [FILES[0], photo(1, 16, 12), {"bytes": FILES[2]}]
    rows = [{"npy": value} for value in (npy.getvalue(), np.stack(PICTURES[:3]), listed, [])]
    batch = batch_of(rows, Image("npy", most=3, **AS_STORED))
    assert batch["x_count"].tolist() == [3, 3, 3, 0] and np.array_equal(batch["x"][:3], [PICTURES[:3]] * 3)


def test_frames_share_one_draw_and_pictures_do_not():
    settings = {
        "size": 8,
        "crop": "random",
        "flip": True,
        "augment": [augment.RandAugment()],
        "report_crop": True,
    }
    spec, alone = Image("v", most=4, **settings), batch_of([{"v": PICTURES[0]}] * 8, Image("v", **settings))
    frames, pictures = (
        batch_of([{"v": it}] * 8, spec) for it in (np.stack([PICTURES[0]] * 3), [PICTURES[0]] * 3)
    )
    assert all(np.array_equal(frames["x"][:, number], alone["x"]) for number in range(3))
    assert np.array_equal(pictures["x_crop"][:, 0], alone["x_crop"]) and not pictures["x_crop"][:, 3].any()
    assert len({crop.tobytes() for crop in pictures["x_crop"][:, :3].reshape(-1, 5)}) > 16


def test_views_and_masks_follow_each_picture():
    greys = [picture[..., 0] for picture in PICTURES[:3]]
    leader = Image("v", most=4, views=2, size=8, crop="random", mode="gray", interpolation="nearest")
    mask = Image("m", most=4, size=8, mode="index", like="x")
    batch = batch_of([{"v": greys, "m": greys}] * 3, leader, mask)
    assert batch["x"].shape == (3, 2, 4, 1, 8, 8) and np.array_equal(batch["x"], batch["y"])
    assert batch["x"][:, :, :3].any((3, 4, 5)).all() and not np.array_equal(
        batch["x"][:, 0], batch["x"][:, 1]
    )
    for masks in (greys[:2], greys + greys[:1]):
        with pytest.raises(tarfeed.Error, match="another number of pictures"):
            batch_of([{"v": greys, "m": masks}], leader, mask)


def test_too_many_or_bad_pictures_make_a_bad_sample():
    rows = [{"0.png": FILES[0]}, {f"{n}.png": FILES[n] for n in range(3)}, {"0.png": FILES[0], "1.png": b""}]
    spec = Image("*.png", most=2, size=8)
    with pytest.raises(tarfeed.Error, match=r'sample "1", field "2\.png": .*more than 2 pictures'):
        batch_of(rows, spec)
    with pytest.raises(tarfeed.Error, match=r'field "1\.png": the picture is empty'):
        batch_of(rows[2:], spec)
    assert batch_of(rows, spec, on_error="skip")["x_count"].tolist() == [1]


def test_a_pattern_that_matches_nothing_is_refused_but_a_batch_without_pictures_is_not():
    data = tarfeed.from_rows([{"txt": "a"}] * 300 + [{"0.png": FILES[0]}] * 300)
    assert Loader(data, (Image("*.png", most=2, size=8),), batch_size=4).read()[1].tolist() == [0] * 4
    with pytest.raises(tarfeed.Error, match=r'no field matches "\*\.jpg"'):
        Loader(data, (Image("*.jpg", most=2, size=8),), batch_size=4, on_error="skip").read()


def test_without_most_the_errors_name_it():
    with pytest.raises(ValueError, match="give `most`"):
        Image("*.jpg", size=8)
    with pytest.raises(tarfeed.Error, match="give the Image `most`"):
        batch_of([{"jpg": np.stack(PICTURES)}], Image(size=8))
