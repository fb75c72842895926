import ctypes
import os
import re
import runpy
import shutil
import signal
import sys

import pytest
import tarfeed
from mounts import is_mounted
from support import ROOT, encode, photo, run, write_numbers, write_tar
from web_server import WebServer

# A shell's background job ignores Ctrl-C, and so would every program to which a test sends it.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Before JAX starts, here or in a child.
os.environ["JAX_NUM_CPU_DEVICES"] = "4"
# Idle threads of torch and NumPy would spin, and take the CPUs from the other tests.
os.environ |= {"OMP_WAIT_POLICY": "passive", "OPENBLAS_THREAD_TIMEOUT": "4"}
# No test may use the user's accounts, or go looking for credentials at a cloud's metadata address.
for name in list(os.environ):
    if re.match(r"AWS_|AZURE_|GOOGLE_|HF_(?!HUB_)|(?i:.*_proxy$)", name):
        del os.environ[name]
os.environ |= {
    "AWS_ACCESS_KEY_ID": "nobody",
    "AWS_SECRET_ACCESS_KEY": "nobodys-secret",
    "AWS_ENDPOINT_URL": "http://127.0.0.1:9",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "AWS_EC2_METADATA_DISABLED": "true",
    "HF_ENDPOINT": "http://127.0.0.1:9",
}


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    """Keeps each test from the user's cache and settings. Returns where its indexes go."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder))
    for name in list(os.environ):
        if re.match(
            r"(NODE_)?RANK$|WORLD_SIZE$|LOCAL_|SLURM_|OMPI_|PMI_|MPI_|TARFEED_(IO|NO_LEARNING)$", name
        ):
            monkeypatch.delenv(name)
    return folder / "tarfeed/index"


def io_uring_is_allowed():
    ring = ctypes.CDLL(None).syscall(425, 1, ctypes.create_string_buffer(120))  # io_uring_setup
    return ring >= 0 and os.close(ring) is None


@pytest.fixture(params=["io_uring", "pread"])
def backend(request, cache, monkeypatch):
    if request.param == "io_uring" and not io_uring_is_allowed():
        pytest.skip("io_uring is refused here, so this would only repeat the test of plain reads")
    monkeypatch.setenv("TARFEED_IO", request.param)
    return request.param


@pytest.fixture
def ten(tmp_path):
    """Shards of the numbers 0 to 9."""
    return write_numbers(tmp_path / "ten", [4, 0, 6])


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """A folder of three shards with 20 JPEGs each, of many sizes, labelled with their numbers."""
    folder = tmp_path_factory.mktemp("photos")
    for shard in range(3):
        members = []
        for n in range(shard * 20, shard * 20 + 20):
            image = photo(n, 90 + n * 37 % 400, 80 + n * 53 % 300)
            members += [
                (f"{n:03}.jpg", encode(image, quality=90, subsampling=n % 3)),
                (f"{n:03}.cls", b"%d" % n),
            ]
        write_tar(folder / f"photos-{shard}.tar", members)
    return folder


@pytest.fixture
def here(monkeypatch, capsys):
    """Runs an example in this process, which spares it seconds of imports, and returns what it prints."""

    def printed(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
        return capsys.readouterr().out

    return printed


@pytest.fixture
def web(tmp_path):
    """Serves the test's folder."""
    with WebServer(tmp_path) as server:
        yield server


@pytest.fixture(params=[tarfeed.open, tarfeed.stream], ids=["open", "stream"])
def read(request):
    return request.param


@pytest.fixture
def view(tmp_path_factory):
    """An empty folder to mount on. It fails the test if that leaves something mounted."""
    if not (os.access("/dev/fuse", os.R_OK | os.W_OK) and shutil.which("fusermount3")):
        give_up = pytest.fail if os.environ.get("TARFEED_NEEDS_ALL") else pytest.skip
        give_up("mounting needs /dev/fuse and fusermount3")
    folder = tmp_path_factory.mktemp("mount") / "a view"
    folder.mkdir()
    yield folder
    if is_mounted(folder):
        run("fusermount3", "-uz", folder)
        pytest.fail("a mount was left")


def pytest_collection_modifyitems(items):
    """The slowest files go first, or one of pytest's processes would end long after the other."""
    items.sort(
        key=lambda item: item.path.name not in ("test_examples.py", "test_frameworks.py", "test_ray.py")
    )


def pytest_make_parametrize_id(val, argname):
    """Bytes may hold the time, as gzip's do, and all of pytest's processes must arrive at the same names."""
    return argname if isinstance(val, bytes) and len(val) > 16 else None
