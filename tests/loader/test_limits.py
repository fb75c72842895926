"""An input past each stated limit is refused by name, in a process that has little memory and CPU time to spend."""

import gzip
import io
import os
import struct
import tarfile
import zipfile
import zlib

import pytest
from support import encode, link, photo, refusal, tar_bytes, write_tar

GIB = 1 << 30
SIDE = 16_385


def header(name, size, kind=tarfile.REGTYPE, **records):
    member = tarfile.TarInfo(name)
    member.size, member.type = size, kind
    member.pax_headers = {f"GNU.sparse.{key}": value for key, value in records.items()}
    return member.tobuf(tarfile.PAX_FORMAT)


def with_holes(path, start, size):
    path.write_bytes(start)
    os.truncate(path, size)
    return path


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("{0..2000000}.tar", "the limit is 2 million"),
        ("{0..1499}{0..1499}.tar", "the limit is 2 million"),
        ("{a," * 33 + "}" * 33, "the limit is 32"),
    ],
    ids=["a range", "a product", "nested"],
)
def test_brace_patterns(source, words):
    assert words in refusal("tarfeed.open(sys.argv[1])", source)


@pytest.mark.parametrize("reader", ["open", "stream"])
@pytest.mark.parametrize(
    ("start", "words"),
    [
        (lambda: tar_bytes([("a" * 65_536 + ".cls", b"1")]), "a name of more than 64 KiB"),
        (lambda: header("x", (16 << 20) + 1, tarfile.XHDTYPE), "more than 16 MiB"),
        (lambda: header("x", (16 << 20) + 1, tarfile.GNUTYPE_LONGNAME), "more than 16 MiB"),
        (lambda: header("a.bin", 0, realsize=str(4 * GIB + 1), map="0,0"), "the limit is 4 GiB"),
        (lambda: header("a.bin", 0, realsize="9", map=",".join("0" * (2**21 + 2))), "a million pieces"),
        (
            lambda: header("a.bin", 8 << 20, realsize="9", major="1") + b"1048577\n" + b"0\n" * (2**21 + 2),
            "a million pieces",
        ),
    ],
    ids=["name", "PAX", "long name", "sparse size", "pieces in records", "pieces in data"],
)
def test_tar_headers(tmp_path, reader, start, words):
    shard = with_holes(tmp_path / "x.tar", start(), 32 << 20)
    assert words in refusal(f"list(tarfeed.{reader}(sys.argv[1]))", shard)


@pytest.mark.parametrize(
    ("name", "start", "size", "reader", "words"),
    [
        ("x.tar", header("a.bin", 1 << 40), (1 << 40) + 4096, "open", "the limit of 1 TiB"),
        ("x.tar", header("a.bin", 4 * GIB + 1), 5 * GIB, "stream", "the limit is 4 GiB"),
        ("x.json", b"{", GIB + 1, "open", "the limit of 1 GiB"),
    ],
    ids=["shard", "member of a stream", "manifest"],
)
def test_large_files_are_refused_unread(tmp_path, name, start, size, reader, words):
    path = with_holes(tmp_path / name, start, size)
    assert words in refusal(f"list(tarfeed.{reader}(sys.argv[1]))", path)


def test_a_chain_of_links(tmp_path):
    chain = [("0.cls", b"1"), *(link(f"{n + 1}.cls", f"{n}.cls") for n in range(41))]
    assert refusal("tarfeed.open(sys.argv[1])", write_tar(tmp_path / "most.tar", chain[:-1])) == ""
    assert "more than 40" in refusal("tarfeed.open(sys.argv[1])", write_tar(tmp_path / "x.tar", chain))


def zeros_gz():
    return gzip.compress(bytes(1 << 24), 1) * 65


def zeros_npz(name="a.npy"):
    file = io.BytesIO()
    with (
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open(name, "w") as entry,
    ):
        for _ in range(65):
            entry.write(bytes(1 << 24))
    return file.getvalue()


@pytest.mark.parametrize("case", ["line", "gz", "npz"])
def test_what_has_to_be_read_up_to_a_gibibyte(tmp_path, case):
    """The cap counts all the buffers that it has outgrown, since the allocator keeps their addresses."""
    if case == "line":
        shard = with_holes(tmp_path / "x.jsonl", b'"', GIB + 1)
    else:
        shard = write_tar(tmp_path / "x.tar", [(f"a.{case}", zeros_gz() if case == "gz" else zeros_npz())])
    assert "the limit of 1 GiB" in refusal("tarfeed.open(sys.argv[1]).decode()[0]", shard, megabytes=2800)


@pytest.mark.parametrize("case", ["line", "gz"])
def test_too_little_memory_for_that_is_an_error_too(tmp_path, case):
    line, field = with_holes(tmp_path / "x.jsonl", b'"', GIB - 1), [("a.gz", zeros_gz())]
    shard = line if case == "line" else write_tar(tmp_path / "x.tar", field)
    assert "memory" in refusal("tarfeed.open(sys.argv[1]).decode()[0]", shard)


@pytest.mark.parametrize(
    ("field", "content"),
    [
        ("json", lambda count: b"[" + b"[]," * count + b"0]"),
        ("mp", lambda count: b"\xdd" + struct.pack(">I", count) + b"\x90" * count),
        ("cbor", lambda count: b"\x9a" + struct.pack(">I", count) + b"\x80" * count),
    ],
)
def test_a_small_field_of_very_many_values(tmp_path, field, content):
    shard = write_tar(tmp_path / "x.tar", [(f"a.{field}.gz", gzip.compress(content(2**26), 1))])
    assert "16 million values" in refusal("tarfeed.open(sys.argv[1]).decode()[0]", shard, megabytes=4000)


def test_too_little_memory_to_decompress_is_not_skipped_as_damage(tmp_path):
    # A frame that asks for a window of 2 GiB, and holds one raw block.
    (tmp_path / "x.tar.zst").write_bytes(b"\x28\xb5\x2f\xfd\0\xa8\x01\x20\0" + bytes(1024))
    statement = "print(list(tarfeed.stream(sys.argv[1], on_error='skip')))"
    assert "give the process more memory" in refusal(statement, tmp_path)


def huge_jpeg():
    file = encode(photo(0, 16, 16))
    at = file.index(b"\xff\xc0") + 5
    return file[:at] + struct.pack(">HH", SIDE, SIDE) + file[at + 4 :]


def huge_png():
    file = encode(photo(0, 16, 16), "PNG")
    chunk = b"IHDR" + struct.pack(">II", SIDE, SIDE) + file[24:29]
    return file[:12] + chunk + struct.pack(">I", zlib.crc32(chunk)) + file[33:]


def with_huge_sides(kind, side):
    """In formats that have no checksum, and where no other number equals a side."""
    file = encode(photo(0, 123, 123), kind)
    return file[:200].replace(side(123), side(SIDE)) + file[200:]


def many_scans():
    file = encode(photo(0, 16, 16).convert("L"), progressive=True)
    first = file.index(b"\xff\xda")
    return file[:first] + file[first : file.index(b"\xff\xc4", first)] * 501 + b"\xff\xd9"


def npy_of(kind, shape):
    text = b"{'descr': '%s', 'fortran_order': False, 'shape': (%s)}\n" % (kind, shape)
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(text)) + text + b"\7"


@pytest.mark.parametrize(
    ("field", "content", "words"),
    [
        ("jpg", huge_jpeg, "268 million"),
        ("png", huge_png, "268 million"),
        ("gif", lambda: with_huge_sides("GIF", lambda n: struct.pack("<HH", n, n)), "268 million"),
        ("bmp", lambda: with_huge_sides("BMP", lambda n: struct.pack("<II", n, n)), "268 million"),
        ("tif", lambda: with_huge_sides("TIFF", lambda n: struct.pack("<II", 1, n)), "268 million"),
        ("ppm", lambda: with_huge_sides("PPM", lambda n: b"%d %d" % (n, n)), "268 million"),
        ("jpg", many_scans, "500 scans"),
        ("npy", lambda: npy_of(b"|u1", b"1," * 33), "32 dimensions"),
        ("npy", lambda: npy_of(b"<U9", b"1000000000000,"), "the limit of 1 GiB"),
        ("npz", lambda: zeros_npz("a.bin"), "the limit of 1 GiB"),
        ("cls", lambda: b"7" * 4301, "4,300 digits"),
        ("json", lambda: b"7" * 4301, "number"),
        ("json", lambda: b"[" * 129 + b"]" * 129, "128 levels"),
        ("json", lambda: b"[" * 10**6, "128 levels"),
        ("mp", lambda: b"\x91" * 129 + b"\1", "128 levels"),
        ("mp", lambda: b"\x91" * 10**6, "128 levels"),
        ("cbor", lambda: b"\x81" * 129 + b"\1", "128 levels"),
        ("cbor", lambda: b"\xc6" * 10**6, "128 levels"),
        ("mp", lambda: b"\xdd\xff\xff\xff\xff", "not valid MessagePack"),
        ("mp", lambda: b"\xc6\xff\xff\xff\xff", "not valid MessagePack"),
        ("cbor", lambda: b"\x9b" + b"\x7f" * 8, "not valid CBOR"),
    ],
)
def test_fields(tmp_path, field, content, words):
    shard = write_tar(tmp_path / "x.tar", [(f"a.{field}", content())])
    message = refusal("tarfeed.open(sys.argv[1]).decode()[0]", shard)
    assert words in message and f'sample "a", field "{field}"' in message


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("tarfeed.Image(size=16_385)", "from 1 to 16384"),
        ("tarfeed.Loader(data, batch_size=2**24 + 1)", "from 1 to 16777216"),
        ("tarfeed.Loader(data, batch_size=1, threads=4097)", "from 1 to 4096"),
        ("tarfeed.Loader(data, batch_size=1, prefetch=4097)", "from 1 to 4096"),
        (
            "list(tarfeed.Loader(data, {'x': tarfeed.Image(size=16_384)}, batch_size=10))",
            "smaller batch_size",
        ),
        (
            "tarfeed.Loader(tarfeed.stream(sys.argv[1]), batch_size=1, steps=9, offset=2**60).read()",
            "10000 epochs",
        ),
        ("[data := tarfeed.concat([data]) for _ in range(257)]", "256 deep"),
        ("[data := tarfeed.mix([data], [1]) for _ in range(257)]", "256 deep"),
        ("[data := data.map(dict) for _ in range(100_000)]; list(data)", "256 deep"),
        ("[data := data.slice(0) for _ in range(100_000)]; list(data)", "256 deep"),
        ("[data := tarfeed.concat([data, data]) for _ in range(50)]", "a million parts"),
    ],
)
def test_arguments(ten, statement, words):
    assert words in refusal(f"data = tarfeed.open(sys.argv[1]); {statement}", ten)
