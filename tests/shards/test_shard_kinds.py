"""Compressed, sparse, damaged and filtered shards, through both `open` and `stream`."""

import bz2
import gzip
import lzma
import random
import struct
import tarfile

import pytest
import tarfeed
import zstandard
from support import counted, fields_of, keys, link, output_of, run, tar_bytes, write_tar

COMPRESSORS = {"gzip": gzip.compress, "zstd": zstandard.compress, "xz": lzma.compress, "bzip2": bz2.compress}
SAMPLES = [{"cls": b"%d" % n, "bin": random.Random(n).randbytes(70_000)} for n in range(6)]
MEMBERS = [(f"{n}.{name}", data) for n, sample in enumerate(SAMPLES) for name, data in sample.items()]
PLAIN = tar_bytes(MEMBERS)


def shard(folder, data, name="x.tar"):
    (folder / name).write_bytes(data)
    return folder / name


def until_error(samples, words):
    got = []
    with pytest.raises(tarfeed.Error, match=words):
        got.extend(samples)
    return got


@pytest.mark.parametrize("compress", COMPRESSORS.values(), ids=COMPRESSORS)
def test_compression_is_told_from_content(tmp_path, read, compress):
    parts = [compress(part) for part in (PLAIN[:1000], b"", PLAIN[1000:])]
    for number, data in enumerate([compress(PLAIN), b"".join(parts), compress(PLAIN) + bytes(70_001)]):
        assert list(map(fields_of, read(shard(tmp_path, data, f"{number}.tar")))) == SAMPLES


def test_zstd_with_skippable_frames_and_a_long_window(tmp_path, read):
    long = zstandard.ZstdCompressor(
        compression_params=zstandard.ZstdCompressionParameters(window_log=28)
    ).compressobj()
    skippable = struct.pack("<III", 0x184D2A53, 4, 7)
    data = skippable + long.compress(PLAIN) + long.flush() + skippable
    assert list(map(fields_of, read(shard(tmp_path, data)))) == SAMPLES


def test_a_plain_shard_that_looks_compressed(tmp_path, read):
    assert keys(read(write_tar(tmp_path / "x.tar.gz", [("BZh91.txt", b"x")], tarfile.GNU_FORMAT))) == [
        "BZh91"
    ]


def test_a_folder_lists_every_kind_of_shard(tmp_path, read):
    for n, ending in enumerate(["tar", "tgz", "tar.gz", "tar.zst", "TAR.XZ", "tar.bz2", "txt.gz", "jsonl"]):
        shard(tmp_path, gzip.compress(tar_bytes([(f"{n}.cls", b"")])), f"{n}.{ending}")
    assert counted(read(tmp_path)) == list(range(6))


@pytest.mark.parametrize("compress", COMPRESSORS.values(), ids=COMPRESSORS)
def test_every_cut_of_a_compressed_shard_is_truncated(tmp_path, read, compress, caplog):
    whole = compress(PLAIN)
    for end in [20, len(whole) // 2, len(whole) - 5, len(whole) - 1]:
        path = shard(tmp_path, whole[:end], f"{end}.tar")
        with pytest.raises(tarfeed.Error, match="truncated"):
            list(read(path))
        caplog.clear()
        kept = list(map(fields_of, read(path, on_error="skip")))
        assert kept == SAMPLES[: len(kept)] and "skipped" in caplog.text


def test_a_failed_checksum_spoils_all_of_an_opened_shard(tmp_path):
    data = bytearray(gzip.compress(PLAIN, compresslevel=0))
    data[30_000] ^= 1
    until_error(tarfeed.stream(shard(tmp_path, data)), "gzip data is damaged")
    assert len(tarfeed.open(tmp_path / "x.tar", on_error="skip")) == 0


def test_a_cut_keeps_the_whole_samples_before_it(tmp_path):
    path = write_tar(tmp_path / "x.tar", [(f"{n}.{name}", b"x" * 600) for n in range(4) for name in "ab"])
    whole, member = path.read_bytes(), 3 * 512
    for end in range(2 * 2 * member + 100, 4 * 2 * member, 257):
        path.write_bytes(whole[:end])
        expected = list(range(end // (2 * member)))
        assert counted(until_error(tarfeed.stream(path), "truncated")) == expected, end
        for read in (tarfeed.open, tarfeed.stream):
            assert counted(read(path, on_error="skip")) == expected, end


def test_skip_passes_over_damage_and_says_so_each_time(tmp_path, read, caplog):
    paths = [
        write_tar(tmp_path / "repeats.tar", [("0.a", b"first"), ("0.A", b"second"), ("1.a", b"")]),
        shard(tmp_path, b"<html>Sign in</html>", "page.tar"),
        shard(tmp_path, b"", "empty.tar"),
        shard(tmp_path, tar_bytes([("2.a", b"")]) + b"?" * 512, "tail.tar"),
    ]
    for _ in range(2):
        caplog.clear()
        samples = list(read(paths, on_error="skip"))
        assert counted(samples) == [0, 1, 2] and samples[0]["a"] == b"first"
        assert all(path.name in caplog.text for path in paths)
    with pytest.raises(tarfeed.Error, match="repeats a field"):
        list(read(paths))


def test_skip_drops_a_link_that_leads_nowhere(tmp_path):
    path = write_tar(tmp_path / "x.tar", [("0.a", b"x"), link("0.b", "nowhere"), link("1.a", "0.a")])
    assert list(map(fields_of, tarfeed.open(path, on_error="skip"))) == [{"a": b"x"}] * 2


def test_skip_never_covers_a_failure_to_read(tmp_path, read):
    with pytest.raises(FileNotFoundError):
        read([write_tar(tmp_path / "x.tar", MEMBERS), tmp_path / "gone.tar"], on_error="skip")


@pytest.mark.parametrize("on_error", ["raise", "skip"])
@pytest.mark.parametrize(
    "members",
    [
        [("0.a", b""), link("1.a", "0.a")],
        [("0.a", b""), link("1.a", "0.a", tarfile.LNKTYPE)],
        [("0.a", b""), ("1.a", b""), ("0.b", b""), ("1.b", b"")],
    ],
)
def test_what_needs_an_index_points_a_stream_to_open(tmp_path, members, on_error):
    path = write_tar(tmp_path / "x.tar", members)
    until_error(tarfeed.stream(path, on_error=on_error), "use `open`")
    assert counted(tarfeed.open(path)) == [0, 1]


def test_stream_and_open_agree_on_random_neighbours(tmp_path):
    litter = ["._0.jpg", "README", "__meta__/a.json", "d/.DS_Store", "Thumbs.db"]
    for seed in range(40):
        draws, archives = random.Random(seed), []
        for _ in range(draws.randint(1, 3)):
            names = [
                draws.choice([f"{draws.choice(['', './'])}{'d.e/' * (key % 40)}{key}.{field}"] * 4 + litter)
                for key in draws.sample(range(100), draws.randint(0, 5))
                for field in draws.sample(
                    ["JPG", "seg.png", "cls", *map(str, range(40))], draws.choice([1, 3, 40])
                )
            ]
            members = [(name, draws.randbytes(draws.choice([0, 5, 512, 700]))) for name in names]
            archives.append(tar_bytes(members, draws.choice([tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])))
        path = shard(tmp_path, b"".join(archives), f"{seed}.tar")
        assert list(tarfeed.stream(path)) == list(tarfeed.open(path)), seed


def test_a_repeat_among_many_fields_is_noticed(tmp_path, read):
    path = write_tar(tmp_path / "x.tar", [(f"a.{n}", b"") for n in [*range(50), 45]])
    with pytest.raises(tarfeed.Error, match=r'"a\.45" repeats'):
        list(read(path))


@pytest.mark.parametrize(
    "options", [["--format=gnu"], *(["--format=pax", f"--sparse-version={v}"] for v in (0.0, 0.1, 1.0))]
)
def test_sparse_members_are_expanded(tmp_path, read, options):
    contents = {}
    for name, pieces in [("a" * 120, 1), ("b", 90), ("c", 0)]:
        with (tmp_path / f"{name}.bin").open("wb") as file:
            for piece in range(pieces):
                file.seek(20_000 + piece * 16_384)
                file.write(b"piece %d" % piece)
            file.truncate(2_000_000)
        contents[name] = (tmp_path / f"{name}.bin").read_bytes()
    names = [f"{name}.bin" for name in contents]
    output_of(run("tar", "--sparse", "--hole-detection=raw", *options, "-cf", "x.tar", *names, cwd=tmp_path))
    assert (tmp_path / "x.tar").stat().st_size < 1_000_000
    for _ in range(2):
        data = read(tmp_path / "x.tar")
        assert {sample["__key__"]: sample["bin"] for sample in data} == contents
    assert tarfeed.Loader(data, {"x": tarfeed.Bytes("bin")}, batch_size=3).read()["x"] == list(
        contents.values()
    )


def test_files_are_renamed_and_then_selected(tmp_path, read):
    members = [
        ("./a/image", b"1"),
        ("a/label.CLS", b"2"),
        ("a/big.npy", b"3"),
        ("a/big.npy", b"4"),
        ("a/._image", b"5"),
    ]
    path, asked = write_tar(tmp_path / "x.tar", members), []

    def rename(name):
        asked.append(name)
        return name.replace("/image", ".jpg").replace("/label", "").replace("/big", "")

    for select in (["*.jpg", "*.cls"], lambda name: not name.endswith("npy")):
        samples = list(read(path, rename_files=rename, select_files=select))
        assert samples == [{"__key__": "a", "__url__": str(path), "jpg": b"1", "cls": b"2"}]
    assert set(asked) == {"a/image", "a/label.CLS", "a/big.npy"}


def test_each_selection_has_an_index_of_its_own(tmp_path):
    path = write_tar(tmp_path / "x.tar", [("0.a", b"x"), ("0.b", b"y"), link("1.b", "0.a")])
    for _ in range(2):
        assert list(map(fields_of, tarfeed.open(path, select_files="*.b"))) == [{"b": b"y"}, {"b": b"x"}]
        assert list(map(fields_of, tarfeed.open(path, select_files="*.a"))) == [{"a": b"x"}]
        assert fields_of(tarfeed.open(path)[0]) == {"a": b"x", "b": b"y"}


def test_a_failing_filter_is_raised_as_it_is(tmp_path, read):
    path = write_tar(tmp_path / "x.tar", MEMBERS)
    with pytest.raises(ZeroDivisionError):
        list(read(path, select_files=lambda name: 1 / 0, on_error="skip"))
    with pytest.raises(TypeError, match=r"what rename_files returned for '0\.cls' is None"):
        list(read(path, rename_files=lambda name: None))


def test_globs_take_braces_and_are_not_bare_extensions(tmp_path, read):
    path = write_tar(tmp_path / "x.tar", [("0.a", b""), ("0.b", b""), ("0.c", b"")])
    assert [list(fields_of(sample)) for sample in read(path, select_files="*.{a,c}")] == [["a", "c"]]
    with pytest.raises(ValueError, match=r'use "\*\.jpg"'):
        read(path, select_files=".jpg")
