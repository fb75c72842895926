"""A real mount of shards that are slow, damaged or changing."""

import contextlib
import errno
import fcntl
import gzip
import json
import logging
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import tarfeed
from mounts import read_tree
from support import TARFEED, output_of, run, run_python, tar_bytes, wait_until, write_numbers, write_tar

MEMBERS = [("a.bin", b"a" * 300_000), ("b.bin", b"b" * 300_000)]


def fails_with_eio(attempt):
    with pytest.raises(OSError) as raised:
        attempt()
    return raised.value.errno == errno.EIO


def errors(caplog):
    return [record.message for record in caplog.records if record.levelno == logging.ERROR]


def test_shards_are_indexed_when_entered(tmp_path, view, cache, caplog):
    caplog.set_level(logging.INFO, "tarfeed")
    with tarfeed.mount(write_numbers(tmp_path, [1] * 300), view):
        assert len(output_of(run("ls", "-l", view)).splitlines()) == 301
        assert not cache.exists()
        assert os.listdir(view / "part-0123") == ["123"]
    assert len(list(cache.iterdir())) == 1
    assert caplog.messages == [f'indexed "{tmp_path}/part-0123.tar": 1 samples']


def test_a_damaged_shard_fails_alone_until_it_is_mended(ten, view, caplog):
    whole = (ten / "part-0002.tar").read_bytes()
    (ten / "part-0002.tar").write_bytes(whole[:1700])
    with tarfeed.mount(ten, view):
        assert fails_with_eio(lambda: os.listdir(view / "part-0002"))
        assert fails_with_eio((view / "part-0002/4/cls").stat)
        assert read_tree(view / "part-0000") == {str(n): {"cls": b"%d" % n} for n in range(4)}
        (ten / "part-0002.tar").write_bytes(whole)
        wait_until(lambda: os.path.exists(view / "part-0002/9"))
        assert (view / "part-0002/4/cls").read_bytes() == b"4"
    [logged] = errors(caplog)
    assert "part-0002.tar" in logged and "truncated" in logged and "fetch or write the shard again" in logged


def test_a_damaged_shard_is_not_hidden_among_merged_ones(ten, view, caplog):
    (ten / "part-0000.tar").write_text("<html>Not found</html>")
    with tarfeed.mount(ten, view, merge=True):
        assert os.listdir(view) == [*"456789", "part-0000.unreadable"]
        assert fails_with_eio(lambda: os.listdir(view / "part-0000.unreadable"))
        assert run("find", view).returncode == 1
        assert (view / "9/cls").read_bytes() == b"9"
    assert ["part-0000.tar" in line for line in errors(caplog)] == [True]


def overwrite_data(path):
    with path.open("r+b") as file:
        file.seek(-200_000, os.SEEK_END)
        file.write(b"other bytes")


def swap_members_and_keep_the_time(path):
    before = path.stat()
    write_tar(path, MEMBERS[::-1])
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(
    "change",
    [
        lambda path: os.truncate(path, 400_000),
        lambda path: write_tar(path.with_name("new"), MEMBERS[::-1]).rename(path),
        Path.unlink,
        overwrite_data,
        swap_members_and_keep_the_time,
    ],
    ids=["cut", "replaced", "deleted", "overwritten", "swapped"],
)
def test_a_shard_that_changes_fails_alone(tmp_path, view, caplog, change):
    shards = [write_tar(tmp_path / f"{name}.tar", MEMBERS) for name in ("changing", "steady")]
    os.utime(shards[0], (0, 0))
    with tarfeed.mount(shards, view):
        assert (view / "changing/a/bin").read_bytes() == MEMBERS[0][1]
        change(shards[0])
        with (view / "changing/b/bin").open("rb") as file:
            assert fails_with_eio(lambda: os.pread(file.fileno(), 10, 250_000))
            assert fails_with_eio(file.read)
        assert (view / "steady/b/bin").read_bytes() == MEMBERS[1][1]
    [logged] = errors(caplog)
    assert 'changing.tar", sample "b", field "bin"' in logged


@pytest.mark.parametrize("look", [os.listdir, lambda shard: (shard / "2").stat()], ids=["list", "stat"])
def test_an_index_that_is_cut_hides_nothing(ten, view, cache, caplog, look):
    with tarfeed.mount(ten, view):
        assert (view / "part-0000/1/cls").read_bytes() == b"1"
        os.truncate(next(cache.iterdir()), 0)
        assert fails_with_eio(lambda: look(view / "part-0000"))
    assert "its index file was cut" in errors(caplog)[0]


def test_compressed_shards_are_unpacked_again_within_the_cache_size(tmp_path, view):
    for n in range(8):
        (tmp_path / f"{n}.tgz").write_bytes(gzip.compress(tar_bytes([("k.bin", b"%d" % n * 100_000)])))
    with tarfeed.mount(tmp_path, view, cache_dir=tmp_path / "copies", cache_size=250_000):
        assert [os.listdir(view / str(n)) for n in range(8)] == [["k"]] * 8
        assert [(view / f"{n}/k/bin").read_bytes() for n in range(8)] == [
            b"%d" % n * 100_000 for n in range(8)
        ]
    assert 0 < sum(path.stat().st_size for path in (tmp_path / "copies").iterdir()) <= 250_000


def test_more_shards_than_open_files(tmp_path, view):
    command = (
        f"ulimit -n 64; {TARFEED} mount --background --merge '{write_numbers(tmp_path, [1] * 200)}' '{view}'"
    )
    output_of(run("sh", "-c", command))
    found = read_tree(view)
    output_of(run("fusermount3", "-u", view))
    assert found == {str(n): {"cls": b"%d" % n} for n in range(200)}


@pytest.fixture
def stuck(ten, tmp_path, view):
    """Mounts a shard that cannot be unpacked until the lock that this gives is closed, beside plain ones."""
    (ten / "slow.tgz").write_bytes(gzip.compress(tar_bytes([("k.txt", b"at last")])))
    (tmp_path / "copies").mkdir()
    with (tmp_path / f"copies/.tarfeed-turn-{os.geteuid()}").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with tarfeed.mount(ten, view, cache_dir=tmp_path / "copies"):
            yield lock


def waiting(*command):
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    wait_until(lambda: "request_wait" in Path(f"/proc/{process.pid}/wchan").read_text())
    return process


def test_a_slow_shard_holds_up_no_other(stuck, view):
    readers = [waiting("cat", view / f"slow/{n or 'k'}/txt") for n in range(20)]
    assert (view / "part-0000/1/cls").read_bytes() == b"1"
    assert [reader.poll() for reader in readers] == [None] * 20
    stuck.close()
    assert [reader.communicate(timeout=60)[0] == b"at last" for reader in readers] == [True] + [False] * 19


def test_waiting_for_a_shard_can_be_stopped_but_not_by_any_signal(stuck, view):
    code = (
        "import os, signal, sys; signal.signal(signal.SIGCHLD, lambda *_: 0); print(os.listdir(sys.argv[1]))"
    )
    killed, interrupted, patient = [waiting(sys.executable, "-c", code, view / "slow") for _ in range(3)]
    for process in (killed, interrupted, patient):
        process.send_signal(signal.SIGCHLD)
    killed.kill()
    interrupted.send_signal(signal.SIGINT)
    assert killed.wait(60) == -signal.SIGKILL
    assert b"KeyboardInterrupt" in interrupted.communicate(timeout=60)[0]
    stuck.close()
    assert patient.communicate(timeout=60)[0] == b"['k']\n"


def test_a_log_that_nobody_reads_holds_up_nothing(tmp_path, view):
    for n in range(1000):
        (tmp_path / f"{'long name ' * 10}{n}.tar").touch()
    command = [TARFEED, "mount", "--merge", tmp_path, view]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as server:
        with contextlib.ExitStack() as at_end:
            at_end.callback(server.terminate)
            server.stdout.readline()
            assert len(output_of(run("ls", view)).splitlines()) == 1000
            assert all(b"ERROR" in server.stderr.readline() for _ in range(1000))
        assert server.wait(60) == 0


def test_a_stale_index_beside_a_shard_gives_no_wrong_bytes(tmp_path, view):
    members = [(f"{n:03}.txt", b"%03d" % n) for n in range(200)]
    output_of(run(TARFEED, "index", write_tar(tmp_path / "x.tar", members)))
    members[1:3] = members[2], members[1]
    shutil.copy(tmp_path / "x.tar.tfi", tmp_path / "y.tar.tfi")
    with tarfeed.mount(write_tar(tmp_path / "y.tar", members), view):
        assert fails_with_eio((view / "y/001/txt").read_bytes)
        assert (view / "y/003/txt").read_bytes() == b"003"


def test_a_program_may_map_fork_and_exit_with_its_own_mount_in_use(ten, view):
    code = """
        import mmap, os, subprocess
        folder = tarfeed.mount(sys.argv[1], sys.argv[2]).path
        file = open(folder / "part-0000/1/cls", "rb")
        mapped = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        if os.fork() == 0:
            sys.exit(mapped[:] != b"1")
        os.chdir(folder / "part-0002")
        print(os.wait()[1], mapped[:], subprocess.check_output(["cat", "cls"], cwd="7"))
    """
    assert output_of(run_python(code, ten, view)) == "0 b'1' b'7'\n"


def test_shards_that_are_not_in_use_are_dropped_and_come_back_the_same(tmp_path, view):
    (shards := tmp_path / "shards").mkdir()
    output_of(run(TARFEED, "index", first := write_tar(tmp_path / "x.tar", MEMBERS)))
    for n in range(4300):
        os.link(f"{first}.tfi", shards / f"{n}.tar.tfi")
        (shutil.copy2 if n < 2 else os.link)(first, shards / f"{n}.tar")
    started = json.loads(output_of(run(TARFEED, "mount", "--background", "--json", shards, view)))
    with contextlib.ExitStack() as at_end:
        at_end.callback(run, "fusermount3", "-uz", view)
        steady, changing = (at_end.enter_context((view / f"{n}/b/bin").open("rb")) for n in range(2))
        assert all(os.path.isdir(f"{view}/{n}/a") for n in range(2, 4300))
        maps, count = Path(f"/proc/{started['pid']}/maps").read_text(), os.statvfs(view).f_files
        assert 4000 < maps.count(".tfi") <= 4096 and "/0.tar.tfi" not in maps
        overwrite_data(shards / "1.tar")
        assert steady.read() == MEMBERS[1][1] and fails_with_eio(changing.read)
        assert os.statvfs(view).f_files == count


def test_remote_reads_share_a_few_threads(tmp_path, view, web):
    output_of(run(TARFEED, "index", write_numbers(tmp_path / "data", [200])))
    url = f"{web.url}/data/manifest.json"
    pid, threads = (
        json.loads(output_of(run(TARFEED, "mount", "--background", "--json", url, view)))["pid"],
        set(),
    )
    with contextlib.ExitStack() as at_end:
        at_end.callback(run, "fusermount3", "-uz", view)
        for n in range(200):
            assert (view / f"part-0000/{n}/cls").read_bytes() == b"%d" % n
            threads |= {
                it.name
                for it in Path(f"/proc/{pid}/task").iterdir()
                if (it / "comm").read_text() == "tarfeed-pool\n"
            }
    assert 0 < len(threads) < 20
