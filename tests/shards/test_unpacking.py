"""The cache that `open` unpacks compressed shards into."""

import gzip
import random
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import tarfeed
from support import NUMBER, flat, output_of, run_python, tar_bytes, wait_until

UNPACKED = len(
    tar_bytes(
        [(f"{n}.{field}", bytes(size)) for n in range(5) for field, size in [("cls", 2), ("bin", 300_000)]]
    )
)


@pytest.fixture
def packed(tmp_path):
    (folder := tmp_path / "data").mkdir()
    for shard in range(6):
        numbers = range(shard * 5, shard * 5 + 5)
        members = [m for n in numbers for m in [(f"{n}.cls", b"%d" % n), (f"{n}.bin", bytes([n]) * 300_000)]]
        (folder / f"{shard}.tar.gz").write_bytes(gzip.compress(tar_bytes(members), 1))
    return folder


def used(folder):
    return sum(path.stat().st_size for path in folder.glob("*.unpack*"))


def test_shards_are_unpacked_once_and_never_beside_the_data(packed, cache):
    before = sorted(packed.iterdir())
    assert len(tarfeed.open(packed)) == 30
    copies = {path: path.stat().st_ino for path in (cache.parent / "shards").glob("*.unpacked")}
    loader = tarfeed.Loader(packed, NUMBER, batch_size=4, shuffle=True)
    assert (
        sorted(flat(loader)) == list(range(30)) and loader.state_dict()["fingerprint"]["shuffle"] == "window"
    )
    assert len(copies) == 6 and copies == {path: path.stat().st_ino for path in copies}
    assert sorted(packed.iterdir()) == before


def test_a_stream_uses_no_disk(packed, cache):
    assert len(list(tarfeed.stream(packed))) == 30 and not cache.parent.exists()


def test_a_small_cache_keeps_its_limit_and_the_order(packed, tmp_path, backend, caplog):
    (folder := tmp_path / "cache").mkdir()
    (folder / "mine.unpacked").write_bytes(b"the user's own")
    data = tarfeed.open(packed, cache_dir=folder, cache_size=2 * UNPACKED + 20)
    assert "raise cache_size" in caplog.text
    order = []
    for batch in tarfeed.Loader(
        data, {**NUMBER, "x": tarfeed.Bytes("bin")}, batch_size=4, shuffle=True, prefetch=1
    ):
        assert batch["x"] == [bytes([n]) * 300_000 for n in batch["n"]]
        order += batch["n"].tolist()
    assert used(folder) <= 2 * UNPACKED + 20 and (folder / "mine.unpacked").exists()
    assert order == flat(tarfeed.Loader(packed, NUMBER, batch_size=4, shuffle=True))


def test_processes_share_a_cache_that_holds_one_shard(packed, tmp_path):
    code = """
        data = tarfeed.open(sys.argv[1], cache_dir=sys.argv[2], cache_size=int(sys.argv[3]))
        print(all(sample["bin"] == bytes([n]) * 300_000 for n, sample in enumerate(data)), len(data))
    """
    with ThreadPoolExecutor(3) as pool:
        runs = list(pool.map(lambda _: run_python(code, packed, tmp_path / "cache", UNPACKED), range(3)))
    assert list(map(output_of, runs)) == ["True 30\n"] * 3 and used(tmp_path / "cache") == UNPACKED


def test_a_shard_that_cannot_be_cached_names_the_remedy(packed, tmp_path):
    with pytest.raises(
        tarfeed.Error, match="larger than the cache's limit of 1000000 bytes; raise cache_size"
    ):
        tarfeed.open(packed, cache_dir=tmp_path / "cache", cache_size=1e6, on_error="skip")
    assert used(tmp_path / "cache") == 0
    with pytest.raises(tarfeed.Error, match="writable cache_dir"):
        tarfeed.open(packed, cache_dir=packed / "0.tar.gz")


def test_a_copy_is_made_again_if_deleted_and_never_of_other_data(packed, tmp_path):
    data = tarfeed.open(packed, cache_dir=tmp_path / "cache")
    shutil.rmtree(tmp_path / "cache")
    (packed / "1.tar.gz").write_bytes(gzip.compress(tar_bytes([("5.cls", b"new")])))
    assert data[0]["cls"] == b"0"
    with pytest.raises(tarfeed.Error, match="changed since it was indexed"):
        data[5]
    assert tarfeed.open(packed, cache_dir=tmp_path / "cache")[5]["cls"] == b"new"


def test_what_a_killed_process_left_is_cleared_away(packed, tmp_path):
    folder, member = tmp_path / "cache", tar_bytes([("0.bin", random.Random(0).randbytes(999) * 20_000)])
    (tmp_path / "long.tar").write_bytes(gzip.compress(member, 1) * 200)
    code = "import sys, tarfeed; tarfeed.open(sys.argv[1], cache_dir=sys.argv[2])"
    with subprocess.Popen([sys.executable, "-c", code, tmp_path / "long.tar", folder]) as process:
        wait_until(lambda: folder.exists() and used(folder))
        process.send_signal(signal.SIGKILL)
    assert not list(folder.glob("*.unpacked"))
    assert len(list(tarfeed.open(packed, cache_dir=folder))) == 30 and used(folder) == 6 * UNPACKED
