"""The two I/O back ends, and shards that change under them. A crash here would end only a child."""

import os
import signal

import pytest
import tarfeed
from support import output_of, run_python, write_tar

BLOBS = {"data": tarfeed.Bytes("bin")}


@pytest.fixture
def blobs(tmp_path):
    return write_tar(tmp_path / "x.tar", [(f"{n}.bin", bytes([n + 1]) * 20_000) for n in range(100)])


def test_stats_name_the_back_end(blobs, backend):
    loader = tarfeed.Loader(blobs, BLOBS, batch_size=10)
    with open(blobs, "rb") as file:
        os.fsync(file)
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    assert [data for batch in loader for data in batch["data"]] == [
        bytes([n + 1]) * 20_000 for n in range(100)
    ]
    assert loader.stats()["io"] == backend


def test_an_unknown_back_end_is_refused(blobs, monkeypatch):
    monkeypatch.setenv("TARFEED_IO", "mmap")
    with pytest.raises(ValueError, match="TARFEED_IO"):
        iter(tarfeed.Loader(blobs, BLOBS, batch_size=10))


@pytest.mark.parametrize("refused", [425, 426], ids=["io_uring_setup", "io_uring_enter"])
def test_plain_reads_take_over_where_io_uring_is_refused(blobs, refused):
    code = """
        import ctypes, struct
        # What Docker does by default: a seccomp filter that answers the call with EPERM.
        rules = [(0x20, 0, 0, 0), (0x15, 0, 1, int(sys.argv[2])), (0x06, 0, 0, 0x50001), (0x06, 0, 0, 0x7FFF0000)]
        program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
        prctl = ctypes.CDLL(None).prctl
        assert prctl(38, 1, 0, 0, 0) == prctl(22, 2, struct.pack("HP", len(rules), ctypes.addressof(program))) == 0
        loader = tarfeed.Loader(sys.argv[1], {"data": tarfeed.Bytes("bin")}, batch_size=10)
        print(sum(data[0] for batch in loader for data in batch["data"]), loader.stats()["io"])
    """
    assert output_of(run_python(code, blobs, refused)) == "5050 pread\n"


@pytest.mark.parametrize(
    "keep", [0, 13 * 20_992 + 20_400, 99 * 20_992 + 20_400], ids=["all", "within a page", "the end"]
)
@pytest.mark.parametrize("later_handler", [False, True])
def test_a_shard_that_is_cut_in_use_gives_an_error_and_no_wrong_byte(blobs, backend, keep, later_handler):
    code = """
        import faulthandler, os, time
        batches = iter(tarfeed.Loader(sys.argv[1], {"data": tarfeed.Bytes("bin")}, batch_size=1, prefetch=20))
        next(batches)
        if sys.argv[3] == "True":
            faulthandler.enable()
        time.sleep(0.1)  # lets the batches that come next be fetched, so that only the guard can save them
        os.truncate(sys.argv[1], int(sys.argv[2]))
        try:
            for batch in batches:
                assert batch["data"] == [bytes([int(batch["__key__"][0]) + 1]) * 20_000]
        except tarfeed.Error as error:
            print(error)
    """
    assert "truncated" in output_of(run_python(code, blobs, keep, later_handler))


@pytest.mark.parametrize("handler", ["none", "earlier", "later"])
def test_a_bus_error_that_is_not_ours_goes_to_the_other_handler(blobs, tmp_path, handler):
    code = """
        import faulthandler, mmap, resource
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if sys.argv[3] == "earlier":
            faulthandler.enable()
        loader = tarfeed.Loader(sys.argv[1], {"data": tarfeed.Bytes("bin")}, batch_size=10)
        list(loader)
        if sys.argv[3] == "later":
            faulthandler.enable()
        list(loader)
        with open(sys.argv[2], "w+b") as file:
            file.truncate(4096)
            view = mmap.mmap(file.fileno(), 4096)
            file.truncate(0)
            view[0]
    """
    done = run_python(code, blobs, tmp_path / "other", handler)
    assert done.returncode == -signal.SIGBUS
    assert done.stderr.count("Fatal Python error: Bus error") == (handler != "none")


def test_a_shard_that_is_deleted_before_it_is_read_is_named(blobs, backend):
    loader = tarfeed.Loader(blobs, BLOBS, batch_size=10)
    blobs.unlink()
    with pytest.raises(FileNotFoundError, match=r"x\.tar"):
        list(loader)


def test_an_idle_loader_sleeps_and_a_closed_one_leaves_no_thread(photos, backend):
    code = """
        import glob, time
        def wakeups():
            ours = [task for task in glob.glob("/proc/self/task/*") if open(task + "/comm").read().startswith("tarfeed")]
            return [[line for line in open(task + "/status") if "ctxt" in line or "State" in line] for task in ours]
        loader = tarfeed.Loader(sys.argv[1], {"a": tarfeed.Image(size=32)}, batch_size=8, threads=3)
        next(iter(loader))
        before = None
        while before != (before := wakeups()) or "running" in str(before):
            time.sleep(0.1)
        time.sleep(0.5)
        print(len(before), wakeups() == before)
        loader.close()
        time.sleep(0.1)
        print(len(wakeups()))
    """
    assert output_of(run_python(code, photos)).split() == ["4", "True", "0"]


def test_memory_is_flat_across_epochs(photos):
    code = """
        def anonymous():
            return next(int(line.split()[1]) for line in open("/proc/self/status") if "RssAnon" in line) // 1024
        loader = tarfeed.Loader(sys.argv[1], {"a": tarfeed.Image(size=224, crop="random")}, batch_size=20, threads=2)
        sizes = [max(anonymous() for _ in loader) for _ in range(60)]
        print(max(sizes[10:]) - max(sizes[:10]))
    """
    # A batch is 3 MB. The pool may still grow by a few, where leaking them all would take 450 MB.
    assert int(output_of(run_python(code, photos))) < 15
