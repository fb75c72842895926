"""Where indexes are kept, and that a wrong one is never believed."""

import logging
import os
import shutil
import sys

import pytest
import tarfeed
from support import output_of, run, run_python, write_numbers, write_tar


@pytest.fixture
def scans(caplog):
    """Opens a source, and returns its labels and how many shards had to be scanned."""
    caplog.set_level(logging.INFO, "tarfeed")

    def open_and_count(source):
        caplog.clear()
        return [int(sample["cls"]) for sample in tarfeed.open(source)], caplog.text.count("indexed ")

    return open_and_count


def write_index(source):
    output_of(run(sys.executable, "-m", "tarfeed", "index", source))


def test_reading_caches_the_index_and_writes_nothing_beside_the_data(tmp_path, cache, scans):
    write_numbers(tmp_path, [2, 1])
    assert scans(tmp_path) == ([0, 1, 2], 2)
    assert scans(tmp_path) == ([0, 1, 2], 0)
    assert sorted(os.listdir(tmp_path)) == ["part-0000.tar", "part-0001.tar"]
    assert [path.suffix for path in cache.iterdir()] == [".tfi", ".tfi"]


def test_a_shard_that_is_rewritten_with_its_size_and_time_is_scanned_again(tmp_path, scans):
    path = write_tar(tmp_path / "x.tar", [("a.cls", b"1")])
    before = path.stat()
    scans(path)
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        write_tar(path, [("b.cls", b"22")])
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert scans(path) == ([22], 1)


@pytest.mark.parametrize(
    "damage",
    [lambda b: b"", lambda b: b[:-9], lambda b: b[:250] + b"\xff" + b[251:], lambda b: b[:8] + b"\2" + b[9:]],
)
def test_a_damaged_index_is_made_again(tmp_path, cache, scans, damage):
    scans(write_numbers(tmp_path, [9]))
    (index,) = cache.iterdir()
    index.write_bytes(damage(index.read_bytes()))
    assert scans(tmp_path) == (list(range(9)), 1)
    assert scans(tmp_path) == (list(range(9)), 0)


def test_without_a_writable_cache_indexes_stay_in_memory(tmp_path, monkeypatch, scans, caplog):
    write_numbers(tmp_path, [1, 1])
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "part-0000.tar"))
    assert scans(tmp_path) == ([0, 1], 2)
    assert caplog.text.count("cannot keep indexes") == 1


def test_an_index_beside_a_shard_survives_copying(tmp_path, cache, scans):
    write_index(write_numbers(tmp_path / "here", [50, 3]))
    shutil.copytree(tmp_path / "here", tmp_path / "there", copy_function=shutil.copyfile)
    assert scans(tmp_path / "there") == (list(range(53)), 0)
    assert not cache.exists()


@pytest.mark.parametrize("members", [[("b.cls", b"22")], [("a.cls", b"1"), ("b.cls", b"22")]])
def test_a_stale_index_beside_a_shard_is_passed_over(tmp_path, scans, members):
    path = write_tar(tmp_path / "x.tar", [("a.cls", b"1")])
    write_index(path)
    write_tar(path, members)
    assert scans(path) == ([int(label) for _, label in members], 1)


def test_a_change_that_the_spot_check_misses_is_caught_when_read(tmp_path, backend):
    members = [(f"{n}.cls", b"1") for n in range(500)]
    path = write_tar(tmp_path / "x.tar", members)
    write_index(path)
    members[7] = ("7.cls", b"12")
    write_tar(path, members)
    for read in (list, lambda data: list(tarfeed.Loader(data, {"n": tarfeed.Int("cls")}, batch_size=9))):
        with pytest.raises(tarfeed.Error, match=r'sample "7", field "cls": it has changed.*tarfeed index'):
            read(tarfeed.open(path))
    write_index(path)
    assert tarfeed.open(path)[7]["cls"] == b"12"


def test_a_large_index_is_compact_and_mapped_and_may_be_cut_in_use(tmp_path, cache):
    write_numbers(tmp_path, [5000])
    code = """
        import glob, os
        data = tarfeed.open(sys.argv[1])
        (index,) = glob.glob(sys.argv[2] + "/*")
        print(os.path.getsize(index) // len(data), index in open("/proc/self/maps").read())
        os.truncate(index, 0)
        for read in (lambda: data[4000], lambda: list(tarfeed.Loader(data, {}, batch_size=9))):
            try:
                read()
            except tarfeed.Error as error:
                print("index file was cut" in str(error))
    """
    assert output_of(run_python(code, tmp_path, cache)).split() == ["27", "True", "True", "True"]
