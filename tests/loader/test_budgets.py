"""Open files, mappings, indexes, memory and threads do not grow with the number of sources, shards or threads."""

import gzip
import json
import os
import tarfile

import pytest
import tarfeed
from support import NUMBER, command, flat, output_of, run_python, tar_bytes, write_numbers, write_tar

MIB = 1 << 20


def status(field):
    """Code for a size in /proc/self/status, in MiB."""
    return f"(int(open('/proc/self/status').read().split('{field}:')[1].split()[0]) >> 10)"


def write_holes(path, count, size):
    """A shard of large members that takes next to no room on the disk."""
    with open(path, "wb") as file:
        for number in range(count):
            header = tarfile.TarInfo(f"{number}.bin")
            header.size = size
            file.write(header.tobuf() + b"x")
            file.seek(size - 1, os.SEEK_CUR)
        file.write(bytes(1024))
    return path


def write_manifest(folder, names, each):
    shards = [{"url": name, "nsamples": each} for name in names]
    (folder / "list.json").write_text(json.dumps({"shardlist": shards}))
    return folder / "list.json"


def test_all_datasets_together_keep_few_files_open(tmp_path, backend):
    code = """
        import os, resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        count = lambda: len(os.listdir("/proc/self/fd"))
        before, sets = count(), [tarfeed.open(sys.argv[1]) for _ in range(40)]
        with tarfeed.Loader(tarfeed.mix(sets, [1] * 40), {"n": tarfeed.Int("cls")}, batch_size=8, shuffle=True) as loader:
            assert sum(len(batch["n"]) for batch in loader) == 40 * 30
        assert all(len(list(data)) == 30 for data in sets)
        print(count() - before)
        del loader, sets
        print(count() - before)
    """
    held, left = map(int, output_of(run_python(code, write_numbers(tmp_path, [1] * 30))).split())
    assert 0 < held <= 256 // 8 and left == 0


def test_mappings_leave_most_addresses_to_the_program(tmp_path):
    write_holes(tmp_path / "0.tar", 500, MIB)
    for number in range(1, 20):
        (tmp_path / f"{number}.tar").symlink_to("0.tar")
    code = f"""
        import resource
        loader = tarfeed.Loader(sys.argv[1], {{"x": tarfeed.Bytes("bin")}}, batch_size=4, shuffle=True, steps=30, threads=2)
        resource.setrlimit(resource.RLIMIT_AS, (({status("VmSize")} + 4096) << 20, resource.RLIM_INFINITY))
        assert sum(len(batch["x"]) for batch in loader) == 120
        maps = [line.split()[0].split("-") for line in open("/proc/self/maps") if line.endswith(".tar\\n")]
        print(sum(int(end, 16) - int(start, 16) for start, end in maps) / resource.getrlimit(resource.RLIMIT_AS)[0])
    """
    assert float(output_of(run_python(code, tmp_path))) <= 0.25


@pytest.mark.parametrize(
    "reader",
    [
        "tarfeed.Loader(tarfeed.stream(path), fields, batch_size=2, threads=64)",
        "tarfeed.Loader(tarfeed.open(path).map(dict), fields, batch_size=2, threads=64)",
        "tarfeed.Loader(tarfeed.open(path).select(bool), fields, batch_size=2, threads=64)",
    ],
    ids=["stream", "map", "select"],
)
def test_large_samples_are_prefetched_by_bytes(tmp_path, reader):
    code = f"""
        import time
        path, fields = sys.argv[1], {{"x": tarfeed.Bytes("bin")}}
        batches = iter({reader})
        assert [len(next(batches)["x"]) for _ in range(3)] == [2, 2, 2]
        used = None
        while used != (used := round(time.process_time(), 1)):
            time.sleep(0.5)
        print({status("RssAnon")})
        assert sum(1 for _ in batches) == 97
    """
    path = write_holes(tmp_path / "x.tar", 200, 8 * MIB)
    assert int(output_of(run_python(code, path, env={"TARFEED_IO": "pread"}))) < 900


def test_filtered_sources_share_the_loaders_threads(ten):
    code = """
        import threading
        threads = set()
        note_thread = lambda sample: threads.add(threading.get_native_id()) or True
        mixed = tarfeed.mix([tarfeed.open(sys.argv[1]).select(note_thread) for _ in range(12)], [1] * 12)
        assert sum(1 for _ in tarfeed.Loader(mixed, {"n": tarfeed.Int("cls")}, batch_size=1, threads=3)) > 12
        print(len(threads))
    """
    assert 1 <= int(output_of(run_python(code, ten))) <= 3


def test_compressed_shards_of_a_manifest_stay_open(tmp_path):
    for number in range(20):
        (tmp_path / f"{number}.tgz").write_bytes(
            gzip.compress(tar_bytes([(f"{number}.cls", b"%d" % number)]))
        )
    data = tarfeed.open(write_manifest(tmp_path, [f"{number}.tgz" for number in range(20)], 1))
    before = len(os.listdir("/proc/self/fd"))
    with tarfeed.Loader(data, NUMBER, batch_size=4) as loader:
        assert flat(loader) == list(range(20))
    assert len(os.listdir("/proc/self/fd")) - before > 10


SHARDS, EACH = 500, 2000


@pytest.fixture(scope="module")
def large_indexes(tmp_path_factory):
    """A manifest of many names for one shard, whose indexes would take 1 GB together."""
    folder = tmp_path_factory.mktemp("indexes")
    members = [(f"{'k' * 1000}{number}.cls", b"%d" % number) for number in range(EACH)]
    command("index", write_tar(folder / "one.tar", members))
    assert (folder / "one.tar.tfi").stat().st_size * SHARDS > 1e9
    for number in range(SHARDS):
        (folder / f"{number}.tar").symlink_to("one.tar")
        (folder / f"{number}.tar.tfi").symlink_to("one.tar.tfi")
    return write_manifest(folder, [f"{number}.tar" for number in range(SHARDS)], EACH)


OPEN_INDEXES = f"""
    open_indexes = lambda: open("/proc/self/maps").read().count(".tfi")
    settings = {{"batch_size": 10, "rank": 7, "world_size": {EACH}, "threads": 2}}
    loader = tarfeed.Loader(sys.argv[1], {{"n": tarfeed.Int("cls")}}, **settings)
    epoch = lambda: [n for batch in loader for n in batch["n"].tolist()]
"""


def test_indexes_that_a_run_has_passed_are_dropped_in_every_epoch(large_indexes):
    code = f"""
    for _ in range(3):
        assert epoch() == [7] * {SHARDS}
        print(open_indexes())
    """
    counts = list(map(int, output_of(run_python(OPEN_INDEXES + code, large_indexes)).split()))
    assert all(100 < count < SHARDS // 2 for count in counts), counts


def test_indexes_that_are_needed_again_within_an_epoch_stay(large_indexes):
    code = f"""
    data = tarfeed.open(sys.argv[1])
    for _ in range(2):
        assert all(data[shard * {EACH} + 3]["cls"] == b"3" for shard in range({SHARDS}))
        print(open_indexes())
    """
    first, second = map(int, output_of(run_python(OPEN_INDEXES + code, large_indexes)).split())
    assert first < SHARDS // 2 and second > SHARDS * 0.8


def test_a_shard_that_is_replaced_after_its_index_was_dropped_is_noticed(large_indexes, tmp_path):
    for link in large_indexes.parent.glob("*.tar*"):
        (tmp_path / link.name).symlink_to(link)
    other = write_tar(tmp_path / "other", [(f"{number}.cls", b"0") for number in range(EACH)])
    code = """
    import os
    epoch()
    os.remove("250.tar.tfi"), os.replace(sys.argv[2], "250.tar")
    epoch()
    """
    manifest = write_manifest(tmp_path, [f"{number}.tar" for number in range(SHARDS)], EACH)
    done = run_python(OPEN_INDEXES + code, manifest, other, cwd=tmp_path)
    assert done.returncode == 1 and '250.tar"' in done.stderr and "has changed" in done.stderr, done.stderr
