"""The seek points that decoding finds and keeps in the cache, and `pack --baseline`."""

import gzip
import io
import os
import shutil
import time

import numpy as np
import pytest
import tarfeed
from PIL import Image
from support import command, encode, output_of, photo, run_python, write_tar

TRAIN = {"image": tarfeed.Image(size=48, crop="random", flip=True)}


@pytest.fixture
def learned(cache):
    return cache.with_name("seek-points")


def load(data, **settings):
    """All pixels of one epoch, and the share of images that used seek points."""
    with tarfeed.Loader(data, TRAIN, batch_size=7, shuffle="full", epochs=1, **settings) as loader:
        return b"".join(batch["image"].tobytes() for batch in loader), loader.stats()["seek_share"]


def test_the_first_epoch_teaches_later_runs_and_changes_no_pixel(photos, learned, backend):
    expected, share = load(photos)
    assert share == 0 and load(photos) == (expected, 1)
    files = [path.stat() for path in learned.iterdir()]
    assert (
        sum(file.st_size for file in files)
        == sum(shard.stat().st_size for shard in photos.glob("*.tar")) // 32
    )
    assert not any(file.st_mode & 0o077 for file in files)


def test_ranks_in_other_processes_share_what_they_learn(photos):
    code = """
        options = {"batch_size": 5, "epochs": 1, "rank": int(sys.argv[2]), "world_size": 2}
        list(tarfeed.Loader(sys.argv[1], {"x": tarfeed.Image(size=8)}, **options))
    """
    for rank in (0, 1):
        output_of(run_python(code, photos, rank))
    assert load(photos)[1] == 1


@pytest.mark.parametrize(
    "staged",
    [
        lambda source: tarfeed.open(source, select_files=lambda name: name.endswith("jpg")),
        lambda source: tarfeed.open(source).map(lambda sample: {"jpeg": sample["jpg"]}),
        lambda source: tarfeed.open(source).map(dict, parallel="processes"),
        lambda source: tarfeed.open(source).cache(),
    ],
)
def test_they_are_learned_and_used_behind_stages(photos, staged):
    data = staged(photos)
    expected, share = load(data)
    assert share == 0 and load(data) == (expected, 1) and load(photos) == (expected, 1)


def test_decode_teaches_them_too(photos):
    list(tarfeed.open(photos).decode())
    assert load(photos)[1] == 1


def test_remote_and_compressed_shards_get_them(photos, tmp_path, web):
    shard = shutil.copy(photos / "photos-0.tar", tmp_path / "a.tar")
    (tmp_path / "b.tar.gz").write_bytes(gzip.compress(shard.read_bytes(), 1))
    for source in (f"{web.url}/a.tar", tmp_path / "b.tar.gz"):
        expected, share = load(source)
        assert share == 0 and load(source) == (expected, 1)


@pytest.mark.parametrize("damage", ["noise", "cut", "deleted", "other photos"])
def test_points_that_do_not_fit_are_learned_again(tmp_path, learned, damage, backend):
    def write(name, seed):
        files = [encode(photo(seed + n)).ljust(20_000, b"\0") for n in range(5)]
        return write_tar(tmp_path / name, [(f"{n}.jpg", file) for n, file in enumerate(files)])

    expected, _ = load(shard := write("a.tar", 0))
    (file,) = learned.iterdir()
    if damage == "noise":
        file.write_bytes(np.random.default_rng(0).bytes(file.stat().st_size))
    elif damage == "cut":
        file.write_bytes(b"")
    elif damage == "deleted":
        file.unlink()
    else:
        expected, _ = load(write("b.tar", 9))
        write("a.tar", 9)
    assert load(shard) == (expected, 0) and load(shard) == (expected, 1)


def test_nothing_is_kept_for_other_pictures_or_beside_an_index_that_has_them(photos, tmp_path, learned):
    load(
        write_tar(
            tmp_path / "a.tar",
            [("0.png", encode(photo(), "PNG")), ("1.jpg", encode(photo(), progressive=True))],
        )
    )
    command("index", "--jpeg", shutil.copytree(photos, tmp_path / "indexed"))
    assert load(tmp_path / "indexed")[1] == 1 and not learned.exists()


def test_a_full_cache_keeps_what_is_in_use_and_drops_what_is_not(photos, learned):
    learned.mkdir(parents=True)
    with (other := learned / "of other data").open("wb") as file:
        file.truncate(shutil.disk_usage(learned).free)
    expected, _ = load(photos)
    assert list(learned.iterdir()) == [other] and load(photos) == (expected, 0)
    os.utime(other, (0, time.time() - 3 * 86400))
    load(photos)
    assert not other.exists() and load(photos) == (expected, 1)


def test_pack_rewrites_progressive_jpegs_without_changing_a_pixel(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    kinds = [{"subsampling": n} for n in range(3)] + [{"exif": exif, "icc_profile": b"profile"}]
    files = [encode(photo(n, 163, 121), progressive=True, **kind) for n, kind in enumerate(kinds)]
    files.append(encode(photo().convert("L"), progressive=True))
    without_last_scans = b"\xff\xda".join(files[0].split(b"\xff\xda")[:2]) + b"\xff\xd9"
    others = [encode(photo()), encode(photo(), "PNG"), without_last_scans, files[0][:-99]]
    shard = write_tar(tmp_path / "a.tar", [(f"{n}.jpg", file) for n, file in enumerate(files + others)])
    assert "6 JPEGs have seek points" in command("pack", shard, tmp_path / "out", "--baseline")
    packed = [sample["jpg"] for sample in tarfeed.open(tmp_path / "out")]
    assert packed[5:] == others
    for pair in zip(files, packed[:5], strict=True):
        before, after = (Image.open(io.BytesIO(file)) for file in pair)
        assert "progressive" not in after.info and np.array_equal(before, after)
        assert all(before.info.get(name) == after.info.get(name) for name in ("exif", "icc_profile"))
