"""Sound samples under memory caps from far too low to enough. Each comes or is an error, and none is skipped."""

import gzip
import io
import json
import struct

import numpy as np
import pytest
import tifffile
from PIL import Image
from support import encode, npy, output_of, run_python, tar_bytes, write_tar

SIDE, COUNT = 3000, 1_000_000


def gradient(mode):
    return Image.linear_gradient("L").resize((SIDE, SIDE)).convert(mode)


def tiff(shape, dtype, **options):
    tifffile.imwrite(
        file := io.BytesIO(), np.zeros(shape, dtype), compression="zlib", rowsperstrip=SIDE, **options
    )
    return file.getvalue()


FIELDS = {
    "jpg": lambda: encode(gradient("RGB"), progressive=True),
    "webp": lambda: encode(gradient("RGB"), "WEBP", lossless=True, method=0),
    "png": lambda: encode(gradient("I;16"), "PNG", compress_level=1),
    "gif": lambda: encode(gradient("L"), "GIF"),
    "tif": lambda: tiff((SIDE, SIDE, 3), "u2", photometric="rgb"),
    "npy.gz": lambda: gzip.compress(npy(np.zeros((SIDE, SIDE), "f4", order="F")), 1),
    "txt.gz": lambda: gzip.compress("😀".encode() + b"x" * (30 << 20), 1),
    "json.gz": lambda: gzip.compress(b"[" + b'{"a":{}},' * (COUNT // 2) + b"0]", 1),
    "mp.gz": lambda: gzip.compress(b"\xdd" + struct.pack(">I", COUNT) + b"\x91\x90" * COUNT, 1),
    "cbor.gz": lambda: gzip.compress(b"\x9a" + struct.pack(">I", COUNT) + b"\x81\x80" * COUNT, 1),
}

UNDER_CAPS = """
    import json, os, re, resource, numpy
    data, is_picture = tarfeed.open(sys.argv[1]), sys.argv[2] == "True"
    ways = [(data.decode("stored"), None)]
    ways += [(data, {"x": tarfeed.Image(sys.argv[3], size=64, dtype="float32")})] * is_picture

    def attempt(data, fields, megabytes):
        used = int(re.search(r"VmData:\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10
        resource.setrlimit(resource.RLIMIT_DATA, (used + (megabytes << 20), resource.RLIM_INFINITY))
        try:
            loader = tarfeed.Loader(data, fields, batch_size=1, threads=1, prefetch=1, steps=1, on_error="skip")
            return 0 if len(loader.read()["__key__"]) == 1 else 2
        except MemoryError:
            return 1
        except tarfeed.Error as error:
            return 1 if re.search("more memory|start a thread", str(error)) else 2

    statuses = []
    for way in ways:
        for megabytes in (40, 55, 70, 95, 130, 180, 1500):
            if (child := os.fork()) == 0:
                os._exit(attempt(*way, megabytes))
            statuses.append(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    print(json.dumps(statuses))
"""


@pytest.mark.parametrize("field", FIELDS)
def test_too_little_memory_is_an_error_that_says_so(tmp_path, field):
    shard = write_tar(tmp_path / "x.tar", [(f"a.{field}", FIELDS[field]())])
    done = run_python(UNDER_CAPS, shard, not field.endswith(".gz"), field)
    statuses = json.loads(output_of(done))
    assert set(statuses) == {0, 1} and statuses[-1] == 0 and not done.stderr, (statuses, done.stderr)


def test_too_little_memory_to_index_a_shard_is_an_error(tmp_path):
    (path := tmp_path / "x.tar").write_bytes(
        b"".join(tar_bytes([(f"{n}.a", b"")])[:512] for n in range(2)) * 150_000
    )
    code = """
        import re, resource
        used = int(re.search(r"VmData:\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10
        resource.setrlimit(resource.RLIMIT_DATA, (used + (50 << 20), resource.RLIM_INFINITY))
        tarfeed.open(sys.argv[1])
    """
    assert "give the process more memory" in run_python(code, path).stderr
