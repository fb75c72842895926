"""Zeros where a download is unfinished, and indexes that were made from other bytes."""

import gzip
import io
import itertools
import json
import random
import shutil
import struct
import tarfile

import pytest
import tarfeed
from PIL import Image
from support import (
    ROOT,
    TARFEED,
    command,
    contents,
    counted,
    keys,
    link,
    output_of,
    run,
    tar_bytes,
    write_tar,
)

BLOCK, RECORD, MIB = 512, 10240, 1 << 20


def numbered(numbers, prefix=""):
    return [(f"{prefix}{n}.cls", b"%d" % n) for n in numbers]


def zeroed(data, start, end):
    return data[:start] + bytes(len(data[start:end])) + data[end:]


def random_archive(rng):
    """Its bytes, and where the headers of its members are."""
    prefix = rng.choice(["", "", "long/" * 30, "très/" * 120])
    members = [
        (f"{prefix}{n}.{field}", b"x" * rng.choice([0, 1, 512, 700, 5000]))
        for n in range(rng.randrange(2, 60))
        for field in ("a", "b")
    ]
    data = tar_bytes(members, rng.choice([tarfile.PAX_FORMAT, tarfile.GNU_FORMAT]))
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        return data, [at for member in archive for at in range(member.offset, member.offset_data, BLOCK)]


def tar_could_have_written(data):
    """Whether these are whole archives, joined, each padded in a usual way or all to records of one size."""
    parts, start = [], 0
    while start < len(data):
        try:
            with tarfile.open(fileobj=io.BytesIO(data[start:])) as archive:
                archive.getmembers()
                content = archive.offset
        except tarfile.TarError:
            return False
        rest = data[start + content :]
        zeros = (len(rest) - len(rest.lstrip(b"\0"))) // BLOCK * BLOCK
        if not zeros:
            return False
        parts.append((content, content + zeros))
        start += content + zeros

    def padded(content, record):
        return -(-(content + 2 * BLOCK) // record) * record

    def is_usual(content, size):
        # An empty archive may be joined to it.
        return size in (content + 2 * BLOCK, padded(content, RECORD), padded(content, RECORD) + RECORD)

    return any(
        all(is_usual(content, size) or size == padded(content, record) for content, size in parts)
        for record in range(BLOCK, 4 * MIB + 1, BLOCK)
    )


@pytest.mark.parametrize("indexed", ["before", "after", "never"])
@pytest.mark.parametrize("seed", range(4))
def test_zeroing_a_header_is_an_error_unless_tar_could_have_written_that(tmp_path, seed, indexed):
    rng, path, refusals = random.Random(seed), tmp_path / "x.tar", 0
    for _ in range(40):
        data, headers = random_archive(rng)
        unit, header = rng.choice([BLOCK, BLOCK, 4096, 16384]), rng.choice(headers)
        start = max(header // unit - rng.choice([0, 0, 1, 3]), 0) * unit
        holed = zeroed(data, start, (header // unit + rng.choice([1, 1, 2, 4, 20, 999])) * unit)
        path.write_bytes(data)
        whole = [(key, sorted(fields)) for key, fields in contents(tarfeed.open(path))]
        if indexed == "before":
            tarfeed._native.run_command(["tarfeed", "index", "--json", str(path)])
        path.write_bytes(holed)
        try:
            samples = (tarfeed.stream if indexed == "never" else tarfeed.open)(path)
            found = [(key, sorted(fields)) for key, fields in contents(samples)]
            assert found == whole or tar_could_have_written(holed), (seed, start)
        except tarfeed.Error:
            refusals += 1
    assert refusals > 20


@pytest.mark.parametrize("blocks", [1, 2, 20, 64, 100, 126, 1000, 2048, 8192])
def test_the_padding_of_gnu_tar_is_no_hole(tmp_path, read, blocks, caplog):
    parts = []
    for part in (range(3), range(3, 40), range(40, 41)):
        for name, data in numbered(part):
            (tmp_path / name).write_bytes(data)
        output_of(run("tar", "-b", blocks, "-cf", "part", *dict(numbered(part)), cwd=tmp_path))
        parts.append((tmp_path / "part").read_bytes())
    (tmp_path / "x.tar").write_bytes(b"".join(parts))
    assert counted(read(tmp_path / "x.tar")) == list(range(41)) and not caplog.text


@pytest.mark.parametrize("size", [1, 3000])
def test_a_tail_of_zeros_seldom_passes_for_a_large_record(tmp_path, size):
    rng, path, passed = random.Random(size), tmp_path / "x.tar", 0
    member = tar_bytes([("a.bin", b"x" * size)])[: BLOCK + -(-size // BLOCK) * BLOCK]
    for _ in range(40):
        data = member * rng.randrange(1000, 3000) + bytes(2 * BLOCK)
        data += bytes(-len(data) % RECORD)
        path.write_bytes(
            zeroed(data, (len(data) - rng.choice([128, 256, 512]) * 1024) // 4096 * 4096, len(data))
        )
        try:
            passed += bool(list(tarfeed.stream(path, select_files="*.none")) == [])
        except tarfeed.Error as error:
            assert "zeros" in str(error)
    assert passed <= 2


def test_an_attribute_of_zeros_is_no_hole(tmp_path, read):
    header = tarfile.TarInfo("1.cls")
    header.pax_headers = {"SCHILY.xattr.user.weights": "\0" * 3000}
    assert keys(read(write_tar(tmp_path / "x.tar", [header]))) == ["1"]


def test_empty_archives_may_be_joined_to_others(tmp_path, read):
    (tmp_path / "x.tar").write_bytes(b"".join(map(tar_bytes, [[], numbered([0]), [], numbered([1]), []])))
    assert counted(read(tmp_path / "x.tar")) == [0, 1]


@pytest.mark.parametrize("hole", [(MIB, 2 * MIB), (MIB, MIB + 65536), (MIB, 9 * MIB), (0, MIB), (0, 9 * MIB)])
def test_a_hole_is_damage_and_skipping_keeps_only_whole_samples(tmp_path, read, hole, caplog):
    data = tar_bytes([(f"{n}.txt", b"x" * 1000) for n in range(2999)])
    (path := tmp_path / "x.tar").write_bytes(zeroed(data, *hole))
    with pytest.raises(tarfeed.Error, match="zeros at byte"):
        list(read(path))
    kept = list(read(path, on_error="skip"))
    assert [sample["txt"] for sample in kept] == [b"x" * 1000] * (hole[0] // 1536) and "zeros" in caplog.text
    done = run(TARFEED, "verify", "--json", path)
    assert done.returncode == 1 and [problem["kind"] for problem in json.loads(done.stdout)["problems"]] == [
        "damage"
    ]


def test_endless_zeros_are_refused_quickly():
    with pytest.raises(tarfeed.Error, match="over 4 MiB of zeros"):
        list(tarfeed.stream("/dev/zero"))


def test_zeros_after_a_part_of_compressed_lines_are_damage(tmp_path, read):
    (path := tmp_path / "x.jsonl.gz").write_bytes(gzip.compress(b"{}\n") + bytes(2 * MIB))
    with pytest.raises(tarfeed.Error, match="zeros follow"):
        list(read(path))


def sources(path, web):
    return [path, f"{web.url}/{path.name}"]


def test_an_index_of_what_looked_whole_is_not_trusted_once_the_rest_has_come(tmp_path, web):
    whole = tar_bytes(numbered(range(4008)))
    # Each is just what the end of an archive looks like.
    for hole in [(200 * RECORD - 1024, 200 * RECORD), (4005 * 1024, len(whole))]:
        (path := tmp_path / "x.tar").write_bytes(zeroed(whole, *hole))
        command("index", path)
        assert len(tarfeed.open(path)) < 4008
        path.write_bytes(whole)
        assert [len(tarfeed.open(source)) for source in sources(path, web)] == [4008, 4008]


def test_an_index_of_the_first_release_does_not_hide_a_hole(tmp_path, web):
    """That release passed over the hole. Its index of these bytes is kept in golden/."""
    whole = tar_bytes(numbered(range(100)), tarfile.USTAR_FORMAT)
    shutil.copy(ROOT / "tests/golden/holed-v1.tfi", tmp_path / "x.tar.tfi")
    (path := tmp_path / "x.tar").write_bytes(zeroed(whole, 32768, 49152))
    for source in sources(path, web):
        with pytest.raises(tarfeed.Error, match="zeros at byte 32768"):
            tarfeed.open(source)
    path.write_bytes(whole)
    assert [len(tarfeed.open(source)) for source in sources(path, web)] == [100, 100]


NAMES = {
    "gnu": (tarfile.GNU_FORMAT, "a" * 120 + "/{}"),
    "pax": (tarfile.PAX_FORMAT, "a" * 2000 + "/{}"),
    "ustar": (tarfile.USTAR_FORMAT, "a" * 90 + "{}/" + "b" * 60),
    "not ascii": (tarfile.PAX_FORMAT, "图{}"),
}


@pytest.mark.parametrize("form", NAMES)
def test_a_copied_index_never_gives_another_key(tmp_path, web, form, caplog):
    (kind, name), path = NAMES[form], tmp_path / "x.tar"
    # The letters are only moved, so a header's checksum stays the same.
    marks = ["".join(mark) for mark in itertools.permutations("abcde" if name.isascii() else "一二三四五")]
    names = [name.format(mark) for mark in marks]

    def write(names):
        write_tar(path, [(f"{name}.txt", name[-9:].encode().ljust(30)) for name in names], kind)

    write(names)
    command("index", path)
    write(names)
    caplog.set_level("INFO", "tarfeed")
    assert [keys(tarfeed.open(source)) for source in sources(path, web)] == [names] * 2
    assert "indexed" not in caplog.text

    # No spot check looks at these two, so it is the read that has to notice.
    write([names[0], names[2], names[1], *names[3:]])
    for source in sources(path, web):
        with pytest.raises(tarfeed.Error, match="changed since it was indexed"):
            tarfeed.open(source)[1]
    write(names[::-1])
    assert [keys(tarfeed.open(source)) for source in sources(path, web)] == [names[::-1]] * 2


def test_a_copied_index_with_links_is_made_again(tmp_path):
    def write(target):
        return write_tar(tmp_path / "x.tar", [*numbered(range(2)), link("7.cls", target), *numbered([9])])

    command("index", write("0.cls"))
    assert tarfeed.open(write("1.cls"))[2]["cls"] == b"1"


def test_verify_reports_what_a_reader_only_suspects(tmp_path):
    text = tar_bytes([("1.txt", b"x" * 5000)])
    (tmp_path / "cut.tar").write_bytes(tar_bytes([("2.txt", b"x")])[:1024])
    (tmp_path / "empty.tar").write_bytes(tar_bytes([("no extension", b"x")]))
    (tmp_path / "text.tar").write_bytes(zeroed(text, 1024, 2048))
    done = run(TARFEED, "verify", tmp_path)
    causes = [line.split("\t")[3] for line in done.stdout.splitlines()]
    assert done.returncode == 1 and len(causes) == 3
    assert all(map(str.__contains__, causes, ["no end-of-archive", "no samples", "zero bytes"]))


def test_verify_passes_samples_with_varying_numbers_of_pictures(tmp_path):
    grey, floats = b"P5 1 1 255\n\x07", io.BytesIO()
    Image.frombytes("F", (1, 1), struct.pack("f", 0.5)).save(floats, "TIFF")
    members = [
        (f"{key}.{field}", data)
        for key, count in enumerate([3, 3, 2, 1, 3])
        for n in range(count)
        for field, data in [
            (f"{n}.pgm", grey),
            (f"depth_{n}.tif", floats.getvalue()),
            (f"{n}.txt", b"a caption"),
        ]
    ]
    assert "sound" in command("verify", write_tar(tmp_path / "x.tar", members))
    pairs = [(f"{key}.sentence{n}.txt", b"x") for key in range(5) for n in (1, 2)]
    assert "sentence2.txt" in run(TARFEED, "verify", write_tar(tmp_path / "y.tar", pairs[:-1])).stdout
