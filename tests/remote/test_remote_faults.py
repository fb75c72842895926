"""Whatever a server does, a run gives the samples of a local one or a clear error, and can be stopped."""

import itertools
import os
import random
import signal
import socket
import subprocess
import sys
import time

import pytest
import tarfeed
from support import NUMBER, command, contents, fed, flat, output_of, run_python, wait_until, write_blobs
from web_server import sent

QUICK = {"timeout": 0.3}


@pytest.fixture
def local(tmp_path):
    return write_blobs(tmp_path / "data", 3, 60, 40_000)


@pytest.fixture
def url(web, local):
    return f"{web.url}/data/part-{{0000..0002}}.tar"


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("scheme", ["http", "s3"])
def test_a_run_through_every_passing_fault(web, local, url, read, scheme, seed):
    draws, met = random.Random(seed), []
    faults = itertools.cycle([503, "cut", "stall", 429, "hang up", 500, "silence"])

    def fault(request):
        is_due = len(met) < 7 or draws.random() < 0.2
        return (met.append(next(faults)) or met[-1]) if is_due and len(web.requests) % 2 else None

    web.fault = fault
    source = url if scheme == "http" else url.replace(f"{web.url}/", "s3://")
    data = read(source, storage_options=QUICK | {"endpoint_url": web.url})
    settings = {"shuffle": "full" if read is tarfeed.open else True, "rank": 1, "world_size": 3, "steps": 12}
    assert fed(data, **settings) == fed(read(local), **settings)
    assert len(met) >= 3


@pytest.mark.parametrize("fault", ["cut", "stall"])
def test_a_broken_body_goes_on_at_its_offset(web, local, fault):
    web.fault = lambda request: fault if len(web.requests) <= 3 else None
    data = tarfeed.stream(f"{web.url}/data/part-0000.tar", storage_options=QUICK)
    assert contents(data) == contents(tarfeed.open(local / "part-0000.tar"))
    requests = web.take()
    assert [request.start for request in requests[1:]] == list(
        itertools.accumulate(it.sent for it in requests[:3])
    )


def test_a_server_without_ranges_is_read_again_up_to_the_break(web, local, url):
    web.has_ranges, web.fault = False, lambda request: "cut" if len(web.requests) % 2 else None
    assert contents(tarfeed.stream(url)) == contents(tarfeed.open(local))


def test_a_body_does_not_go_on_if_versions_cannot_be_told_apart(web, url):
    web.has_versions, web.fault = False, lambda request: "cut"
    with pytest.raises(tarfeed.Error, match=r"part-0000\.tar.*ETag or Last-Modified"):
        list(tarfeed.stream(url))


def flip_a_byte(path):
    """The size and every header stay as they were."""
    data = bytearray(path.read_bytes())
    data[1000] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("scheme", ["http", "s3"])
@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_an_object_that_is_replaced_in_the_middle_of_a_body(web, local, url, read, scheme, on_error):
    source = url if scheme == "http" else url.replace(f"{web.url}/", "s3://")
    data = read(source, on_error=on_error, storage_options={"endpoint_url": web.url})
    turns = iter([lambda: "cut", lambda: flip_a_byte(local / "part-0001.tar")])
    web.fault = lambda request: next(turns, lambda: None)() if "0001" in request.path else None
    with pytest.raises(tarfeed.Error, match="replaced on the server") as raised:
        fed(data, on_error=on_error)
    assert raised.value.shard.endswith("part-0001.tar")


def test_an_object_that_is_replaced_after_opening(local, url):
    data = tarfeed.open(url)
    flip_a_byte(local / "part-0000.tar")
    with pytest.raises(tarfeed.Error, match=r'part-0000\.tar", sample "0".*replaced on the server'):
        data[0]
    assert contents(tarfeed.open(url)) == contents(tarfeed.open(local))


@pytest.mark.parametrize("status", [401, 403, 404])
def test_a_refusal_fails_at_once_and_is_never_skipped(web, local, read, status):
    web.fault = lambda request: status
    with pytest.raises(tarfeed.Error, match=f"{web.url}/data/part-0000.tar.*{status}") as raised:
        list(read(f"{web.url}/data/part-0000.tar", on_error="skip"))
    assert isinstance(raised.value, FileNotFoundError) == (status == 404)
    assert len(web.take()) == 1


def test_an_outage_ends_at_the_deadline_and_the_run_can_go_on_after_it(web, local, url):
    loader = tarfeed.Loader(tarfeed.open(url, storage_options={"deadline": 0.3}), NUMBER, batch_size=10)
    web.fault = lambda request: 503
    with pytest.raises(tarfeed.Error, match=r"part-0000\.tar.*503.*attempts in .* s have failed.*deadline"):
        loader.read()
    web.fault, seen = lambda request: None, []

    def goes_on():
        try:
            seen.extend(flat(iter(loader.read, None)))
        except tarfeed.Error:
            return False
        return True

    wait_until(goes_on)
    assert seen == list(range(180))


def test_an_address_where_nothing_listens():
    with socket.socket() as unused, pytest.raises(tarfeed.Error, match="connection failed"):
        unused.bind(("127.0.0.1", 0))
        tarfeed.open(f"http://127.0.0.1:{unused.getsockname()[1]}/a.tar", storage_options={"timeout": 0.1})


def test_closing_does_not_wait_for_a_silent_server(web, local, read):
    command("index", local)
    source, earlier = f"{web.url}/data/manifest.json", set(os.listdir("/proc/self/task"))
    loader = tarfeed.Loader(read(source, storage_options={"timeout": 1000}), NUMBER, batch_size=10)
    web.take()
    web.fault = lambda request: "silence"
    iter(loader)
    wait_until(lambda: web.requests)
    loader.close()

    def names():
        for thread in set(os.listdir("/proc/self/task")) - earlier:
            try:
                with open(f"/proc/self/task/{thread}/comm") as name:
                    yield name.read().strip()
            except OSError:
                pass

    wait_until(lambda: not {"tarfeed-fetch", "tarfeed-helper"} & set(names()))
    assert len(web.requests) <= 3


@pytest.mark.parametrize(
    ("before", "waiting"),
    [
        ("", "tarfeed.open(url)"),
        ("", "tarfeed.open(url + '.json')"),
        ("", "list(tarfeed.stream(url))"),
        ("data = tarfeed.open(url)", "data[0]"),
        ("data = tarfeed.open(url)", "list(data)"),
        ("data = tarfeed.open(url)", "list(tarfeed.Loader(data, batch_size=2))"),
    ],
)
def test_ctrl_c_ends_a_wait_for_the_server(web, url, before, waiting):
    # NumPy turns a Ctrl-C that lands in its import into an ImportError.
    code = f"import sys, numpy, tarfeed\nurl = sys.argv[1]\n{before}\nprint(flush=True)\ninput()\n{waiting}"
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", code, url], **pipes, text=True) as child:
        child.stdout.readline()
        web.take()
        web.fault = lambda request: "silence"
        print(file=child.stdin, flush=True)
        wait_until(lambda: web.requests)
        child.send_signal(signal.SIGINT)
        assert child.communicate(timeout=30)[1].splitlines()[-1] == "KeyboardInterrupt"


@pytest.mark.parametrize("shuffled", [lambda data: (data, True), lambda data: (data.shuffle(100), False)])
def test_a_shuffled_stream_keeps_its_order_across_an_outage(web, url, shuffled):
    def loader():
        data, shuffle = shuffled(tarfeed.stream(url, storage_options={"deadline": 0}))
        return tarfeed.Loader(data, NUMBER, batch_size=10, shuffle=shuffle)

    expected, failing, seen = flat(loader()), loader(), []
    last = web.take()[-1].path
    web.fault = lambda request: 403 if request.path == last else None
    with pytest.raises(tarfeed.Error, match="403"):
        for batch in iter(failing.read, None):
            seen += flat([batch])
    web.fault = lambda request: None
    assert seen + flat(iter(failing.read, None)) == expected


def test_a_range_that_failed_long_ago_is_fetched_once_for_all_its_samples(web, tmp_path):
    folder = write_blobs(tmp_path / "data", 2, 300, 1000)
    data = tarfeed.open(f"{web.url}/data/part-{{0000..0001}}.tar")
    web.take()
    web.fault = lambda request: 403 if "0001" in request.path else None
    with tarfeed.Loader(data, NUMBER, batch_size=10, prefetch=1, threads=2) as loader:
        seen = flat([loader.read()])
        wait_until(lambda: len(web.requests) == 2)
        time.sleep(5.5)  # For that long, a failure is reported and not tried again.
        web.fault = lambda request: None
        assert seen + flat(iter(loader.read, None)) == list(range(600))
    assert sent(web.take()) < 3 * sum(path.stat().st_size for path in folder.iterdir())


def test_a_server_that_cannot_show_a_replacement_gets_one_warning(web, url, caplog):
    web.has_versions = False
    assert len(tarfeed.open(url)) == 180
    assert caplog.text.count("no ETag or Last-Modified") == 1


@pytest.mark.parametrize(("shards", "each"), [(2, 300), (300, 2)])
def test_a_slow_server_leaves_the_program_its_open_files(web, tmp_path, shards, each):
    command("index", write_blobs(tmp_path / "data", shards, each, 40_000))
    web.fault = lambda request: time.sleep(0.02)
    code = """
        import os, resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
        loader = tarfeed.Loader(sys.argv[1], {"n": tarfeed.Int("cls")}, batch_size=20, shuffle=True, threads=2)
        print(max(len(os.listdir("/proc/self/fd")) for _ in loader))
    """
    done = run_python(code, f"{web.url}/data/manifest.json")
    assert int(output_of(done)) < 110 and not done.stderr
