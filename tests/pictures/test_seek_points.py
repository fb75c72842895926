"""JPEG seek points: written by the command, used by the loader, and never a cause of other pixels."""

import gzip
import io
import json
import os
import shutil
import struct

import numpy as np
import pytest
import tarfeed
from PIL import Image
from support import TARFEED, command, encode, photo, run, write_tar
from web_server import sent

TRAIN = {"image": tarfeed.Image(size=48, crop="random", flip=True)}
KINDS = [{"subsampling": n % 3, "optimize": n % 2, "restart_marker_blocks": n // 3 * 5} for n in range(6)]


@pytest.fixture
def shards(photos, tmp_path, monkeypatch):
    monkeypatch.setenv("TARFEED_NO_LEARNING", "1")
    return shutil.copytree(photos, tmp_path / "shards")


def load(data, fields=TRAIN, **settings):
    """All pixels of a pass, and the share of images that used seek points."""
    with tarfeed.Loader(data, fields, **{"batch_size": 7, "shuffle": "full"} | settings) as loader:
        pixels = b"".join(batch[name].tobytes() for batch in loader for name in fields)
        return pixels, loader.stats()["seek_share"]


def sections(index):
    """Each one's offset and length, by docs/formats.md."""
    data = index.read_bytes()
    entries = struct.iter_unpack("<8sQQQ", data[48 : 48 + 32 * int.from_bytes(data[40:48], "little")])
    return {tag.rstrip(b"\0").decode(): (offset, length) for tag, offset, length, _ in entries}


def test_seek_points_change_no_pixel_and_no_shard(shards, backend):
    fields = TRAIN | {
        "gray": tarfeed.Image(size=40, mode="gray"),
        "same": tarfeed.Image(size=9, like="image"),
    }
    before = {shard: shard.read_bytes() for shard in shards.iterdir()}
    expected, share = load(shards, fields)
    assert share == 0

    summary = json.loads(command("index", "--jpeg", "--json", shards))["seek_points"]
    assert load(shards, fields) == (expected, 1)
    assert all(shard.read_bytes() == data for shard, data in before.items())
    assert summary["images"] == 60
    assert summary["bytes"] == sum(sections(index)["jpeg"][1] for index in shards.glob("*.tfi"))
    assert 0 < summary["bytes"] <= sum(len(sample["jpg"]) for sample in tarfeed.open(shards)) / 32


def test_whole_pictures_equal_pillows(tmp_path):
    files = [encode(photo(n, 333, 211), quality=92, **kind) for n, kind in enumerate(KINDS)]
    files.append(encode(photo(9, 333, 211).convert("L")))
    shard = write_tar(tmp_path / "a.tar", [(f"{n}.jpg", file) for n, file in enumerate(files)])
    for arguments in [[], ["--jpeg"]]:
        command("index", shard, *arguments)
        for sample, file in zip(tarfeed.open(shard).decode(), files, strict=True):
            assert np.array_equal(sample["jpg"], Image.open(io.BytesIO(file)).convert("RGB"))


def test_only_sound_baseline_jpegs_get_them_whatever_their_names(tmp_path):
    good = encode(photo(1))
    others = [encode(photo(2), progressive=True), encode(photo(3), "PNG"), encode(photo(4).convert("CMYK"))]
    members = [("0.jpg", good), ("1.png", good), ("2.picture", good), ("3.jpg", good[:-500])]
    shard = write_tar(tmp_path / "a.tar", members + [(f"{n}.jpg", file) for n, file in enumerate(others, 4)])
    assert "3 JPEGs have seek points" in command("index", "--jpeg", shard)
    fields = {"image": tarfeed.Image("jpg;png;picture", size=8)}
    with tarfeed.Loader(shard, fields, batch_size=7, on_error="skip") as loader:
        assert next(iter(loader))["__key__"] == list("012456")
        assert (loader.stats()["images"], loader.stats()["seek_share"]) == (6, 0.5)


def test_they_serve_behind_stages_and_in_compressed_shards(shards):
    packed = shards / "photos-0.tar.gz"
    packed.write_bytes(gzip.compress((shards / "photos-0.tar").read_bytes(), 1))
    (shards / "photos-0.tar").unlink()
    staged = lambda: tarfeed.open(shards).rename({"jpeg": "jpg"}, keep=False).decode().slice(0, 50)  # noqa: E731
    expected, _ = load(staged())
    command("index", "--jpeg", shards)
    assert load(staged()) == (expected, 1)


def test_another_photo_under_the_same_header_is_not_decoded_from_the_old_points(tmp_path):
    old, new = (encode(photo(seed)).ljust(20_000, b"\0") for seed in (1, 2))
    shard = write_tar(tmp_path / "a.tar", [("0.jpg", old), ("1.jpg", old)])
    command("index", "--jpeg", shard)
    expected, _ = load(write_tar(tmp_path / "b.tar", [("0.jpg", new), ("1.jpg", old)]))
    shutil.copy(tmp_path / "b.tar", shard)
    assert load(shard) == (expected, 0.5)
    command("index", "--jpeg", shard)
    assert load(shard) == (expected, 1)


@pytest.mark.parametrize("damage", ["points", "ends", "cut"])
def test_damaged_points_are_passed_over_until_the_command_mends_them(shards, backend, damage):
    expected, _ = load(shards)
    command("index", "--jpeg", shards)
    index = shards / "photos-1.tar.tfi"
    good = index.read_bytes()
    offset, length = sections(index)["jpegend" if damage == "ends" else "jpeg"]
    at = offset + length // 2
    index.write_bytes(good[:at] if damage == "cut" else good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :])
    pixels, share = load(shards)
    assert pixels == expected and 0.6 < share < 1
    command("index", "--jpeg", shards)
    assert index.read_bytes() == good


def test_an_index_may_be_deleted_or_swapped_while_in_use(shards, backend):
    expected, _ = load(shards)
    command("index", "--jpeg", shards)
    data = tarfeed.open(shards)
    os.replace(shards / "photos-0.tar.tfi", shards / "photos-1.tar.tfi")
    assert load(data) == (expected, pytest.approx(1 / 3))


def test_they_survive_a_copy_and_plain_indexing_says_when_it_drops_them(shards, tmp_path):
    copy = shutil.copytree(shards, tmp_path / "copy")
    expected, _ = load(copy)  # This leaves indexes without seek points in the cache.
    command("index", "--jpeg", shards)
    for index in shards.glob("*.tfi"):
        shutil.copy(index, copy)
    assert load(copy) == (expected, 1)

    written = (shards / "photos-0.tar.tfi").stat().st_ino
    for arguments in [[], ["--jpeg"]]:
        assert run(TARFEED, "index", shards, *arguments).stderr == ""
    assert (shards / "photos-0.tar.tfi").stat().st_ino == written
    assert "keeps seek points only with `tarfeed index --jpeg`" in run(TARFEED, "index", copy).stderr
    assert load(copy) == (expected, 0)


def test_pack_adds_them_unless_told_not_to(shards, tmp_path):
    assert "60 JPEGs have seek points" in command("pack", shards, tmp_path / "with")
    assert "seek points" not in command("pack", shards, tmp_path / "without", "--no-jpeg")
    expected, share = load(tmp_path / "without")
    assert share == 0 and load(tmp_path / "with") == (expected, 1)


def test_bench_reports_the_share_and_suggests_the_command(shards):
    bench = ["bench", shards, "--seconds", "0.1", "--batch-size", "4", "--threads", "1"]
    assert "tarfeed index --jpeg" in command(*bench)
    assert "seek points" not in command(*bench, "--workload", "raw")
    command("index", "--jpeg", shards)
    assert "100% of the images were decoded from seek points" in command(*bench)
    assert json.loads(command(*bench, "--json"))["runs"][0]["seek_share"] == 1


def test_remote_points_come_in_pages_and_only_for_images(shards, web):
    expected, _ = load(shards, epochs=8)
    command("index", "--jpeg", shards)
    source = f"{web.url}/shards/photos-{{0..2}}.tar"
    pages = lambda: [it for it in web.take() if it.path.endswith(".tfi") and it.start]  # noqa: E731

    assert len(list(tarfeed.Loader(source, {"raw": tarfeed.Bytes("jpg")}, batch_size=60))) == 1
    assert pages() == []
    # No picture waits for its page, so the first ones may go without.
    pixels, share = load(source, epochs=8)
    assert pixels == expected and share > 0.5
    fetched = pages()
    assert len(fetched) == 3
    assert sent(fetched) == sum(sections(index)["jpeg"][1] for index in shards.glob("*.tfi"))

    data = tarfeed.open(source)
    for index in shards.glob("*.tfi"):
        index.unlink()
    assert load(data, epochs=8) == (expected, 0)


def test_opening_loads_an_index_without_its_points(shards, web, cache):
    command("index", "--jpeg", shards)
    tarfeed.open(f"{web.url}/shards/photos-0.tar")
    assert [kept.stat().st_size for kept in cache.iterdir()] == [
        sections(shards / "photos-0.tar.tfi")["jpeg"][0]
    ]
