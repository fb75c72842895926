"""What `ShardWriter` writes, as tarfeed, webdataset and GNU tar read it."""

import io
import math
import os
import random
import signal
import time

import cbor2
import numpy as np
import pytest
import tarfeed
import torch
import webdataset
from PIL import Image
from support import GRID, counted, fields_of, keys, output_of, photo, random_value, run, run_python, same

PIXELS = np.asarray(photo(0, 21, 13))
GREY = PIXELS[..., [0, 0, 0]]
TREE = {"a": [1, -2.5, "é\n", None, 2**63], "b": {"c": True}}
EVERYTHING = (
    {
        "txt": "\ufeffnaïve",
        "a.text": "",
        "txt.gz": "packed",
        "cls": -7,
        "id": 10**30,
        "bin": b"\xff",
        "bin.gz": b"raw",
    }
    | dict.fromkeys(["json", "json.gz", "mp", "pkl", "pyd"], TREE)
    | {
        "nan.json": [math.nan, -math.inf, 1e300, 1.0],
        "text.json": "a string",
        "null.json": None,
        "keys.mp": {"1": b"x"},
    }
    | dict.fromkeys(["png", "webp", "bmp", "tiff", "ppm"], PIXELS)
    | {"pgm": GREY, "gif": GREY, "pbm": (GREY > 128).astype("u1") * 255}
    | {
        "npy": GRID.astype("f2"),
        "one.npy": np.array(2.5),
        "words.npy": np.array(["a"]),
        "ten": [GRID, GRID.T / 2],
    }
    | {"npz": {"a": GRID, "b": GRID > 9}, "words.npz": {"a": np.array(["a"])}}
)


def write(pattern, samples, **options):
    with tarfeed.ShardWriter(pattern, **options) as writer:
        for sample in samples:
            writer.write(sample)


def numbered(count, size=10):
    return [{"__key__": str(n), "bin": random.Random(n).randbytes(size)} for n in range(count)]


@pytest.mark.parametrize("ending", ["tar", "tar.gz", "tgz", "tar.zst", "tar.xz", "tar.bz2"])
def test_encoders_invert_the_decoders(tmp_path, read, ending):
    write(path := tmp_path / f"x.{ending}", [{"__key__": "d.e/" + "k" * 200, **EVERYTHING, "cbor": TREE}])
    (got,) = read(path).decode(allow_pickle=True)
    assert got["__key__"] == "d.e/" + "k" * 200 and same(
        fields_of(got), dict(sorted((EVERYTHING | {"cbor": TREE}).items()))
    )
    assert (path.read_bytes()[257:262] == b"ustar") == (ending == "tar")


def test_webdataset_and_gnu_tar_read_it(tmp_path):
    sample = EVERYTHING | {"txt": "naïve", "jpg": PIXELS, "pth": torch.arange(3)}
    del sample["null.json"]
    write(path := tmp_path / "x.tar.gz", [{"__key__": "写真/" + "k" * 200, **sample}])
    (got,) = webdataset.WebDataset(str(path), shardshuffle=False).decode("rgb8")
    assert got.pop("pth").tolist() == [0, 1, 2] and np.abs(got.pop("jpg") - PIXELS.astype(int)).mean() < 4
    assert [name for name in sample.keys() - {"pth", "jpg"} if not same(got[name], sample[name])] == []
    done = run("tar", "-xf", path, "-C", tmp_path, "--touch")
    unpacked = {file.name.partition(".")[2]: file.read_bytes() for file in (tmp_path / "写真").iterdir()}
    assert (done.returncode, done.stderr) == (0, "") and unpacked == fields_of(tarfeed.open(path)[0])


def test_random_values_survive(tmp_path):
    values = [random_value(random.Random(seed)) for seed in range(200)]
    write(
        tmp_path / "x.tar", [{"__key__": str(n), "json": v, "mp": v, "cbor": v} for n, v in enumerate(values)]
    )
    data = tarfeed.open(tmp_path)
    for raw, got, value in zip(data, data.decode(), values, strict=True):
        assert same([got["json"], got["mp"], got["cbor"], cbor2.loads(raw["cbor"])], [value] * 4)


def test_values_of_other_libraries(tmp_path):
    mask = photo(0, 21, 13).quantize(5)
    sample = {"cls": np.int64(3), "json": {"a": np.float32(0.5), "b": GRID[0, 0], "c": (torch.tensor(1),)}}
    write(
        tmp_path / "x.tar",
        [{"__key__": "a", "npy": torch.ones(2), "png": mask, "bmp": mask, "csv": "a,b", **sample}],
    )
    got = tarfeed.open(tmp_path).decode()[0]
    assert same(
        [got["cls"], got["json"], got["npy"]],
        [3, {"a": 0.5, "b": [0, 5, 10, 15], "c": [1]}, np.ones(2, "f4")],
    )
    assert same(got["bmp"], np.asarray(mask.convert("RGB"))) and got["csv"] == b"a,b"
    output_of(run("tar", "-xf", tmp_path / "x.tar", "-C", tmp_path))
    assert Image.open(tmp_path / "a.png").tobytes() == mask.tobytes()


@pytest.mark.parametrize("ending", ["tar", "tar.gz"])
def test_the_same_input_gives_the_same_bytes(tmp_path, ending, monkeypatch):
    sample = {"__key__": "a", **EVERYTHING, "jpg": PIXELS, "pth": torch.ones(2)}
    write(tmp_path / f"first.{ending}", [sample])
    monkeypatch.setattr(time, "time", lambda: 1e9)
    write(tmp_path / f"second.{ending}", [dict(reversed(sample.items()))])
    write(tmp_path / f"copy.{ending}", tarfeed.open(tmp_path / f"first.{ending}"))
    assert len({path.read_bytes() for path in tmp_path.iterdir()}) == 1
    listing = output_of(run("tar", "--utc", "-tvf", tmp_path / f"first.{ending}"))
    assert all(" 0/0 " in line and " 1970-01-01 00:00 " in line for line in listing.splitlines())


def test_shards_keep_to_their_limits(tmp_path, caplog):
    def counts(folder):
        return [len(tarfeed.open(path)) for path in sorted((tmp_path / folder).iterdir())]

    write(tmp_path / "100%/a-%02d.tar", numbered(7), max_samples=3)
    assert counts("100%") == [3, 3, 1] and (tmp_path / "100%/a-02.tar").exists()
    samples = numbered(9, 1000)
    samples[4]["bin"] = bytes(9000)
    write(tmp_path / "b/%d.tar", samples, max_bytes=3 * 1536 + 1024)
    assert counts("b") == [3, 1, 1, 3, 1] and (tmp_path / "b/0.tar").stat().st_size == 3 * 1536 + 1024
    assert counted(tarfeed.open(tmp_path / "b")) == list(range(9)) and not caplog.text
    with pytest.raises(ValueError, match="put %06d in the pattern"):
        write(tmp_path / "one.tar", numbered(2), max_samples=1)


@pytest.mark.parametrize("pattern", ["%d-%d.tar", "a-{:06d}.tar", "folder/", "rows.jsonl"])
def test_a_pattern_that_cannot_be_meant_is_refused(pattern):
    with pytest.raises(ValueError, match="train-%06d"):
        tarfeed.ShardWriter(pattern)


@pytest.mark.parametrize(
    "sample",
    [
        *(
            {"__key__": key, "txt": ""}
            for key in ["a.b", "", "./a", "/a", "../a", "a//b", "a/", "a/.b", "__m__/a", "a\0", 5, "last"]
        ),
        *({"__key__": "a", name: b""} for name in ["JPG", "", "b/c", 5]),
        {"__key__": "Thumbs", "db": b""},
        {"__key__": "first", "other": b""},
        {"__key__": "a", "__url__": "x"},
        {"txt": ""},
        *(
            {"__key__": "a", "bin": b"", field: value}
            for field, value in [
                ("txt", 5),
                ("cls", 1.5),
                ("id", "007"),
                ("json", {1: 2}),
                ("json", [b""]),
                ("json", {object()}),
                ("mp", 2**64),
                ("wav", [1]),
                ("png", PIXELS / 255),
                ("jpg", np.zeros((2, 2, 4), "u1")),
                ("pgm", PIXELS),
                ("npy", np.array([None])),
                ("npz", GRID),
                ("pkl", lambda: 0),
                ("txt", None),
                ("txt", "\ud83d"),
            ]
        ),
    ],
    ids=lambda sample: ascii(sample)[:50],
)
def test_what_would_read_back_differently_is_refused_and_writes_nothing(tmp_path, sample):
    with tarfeed.ShardWriter(tmp_path / "x.tar") as writer:
        for key in ("first", "last"):
            writer.write({"__key__": key, "txt": ""})
        with pytest.raises(tarfeed.Error):
            writer.write(sample)
        writer.write({"__key__": "first", "txt": ""})
    assert keys(tarfeed.open(tmp_path)) == keys(tarfeed.stream(tmp_path)) == ["first", "last", "first"]


def test_rewriting_a_shard_drops_its_old_index(tmp_path):
    write(tmp_path / "x.tar", numbered(2))
    (tmp_path / "x.tar.tfi").touch()
    write(tmp_path / "x.tar", numbered(3), overwrite=True)
    assert os.listdir(tmp_path) == ["x.tar"]


def test_an_unfinished_shard_never_appears(tmp_path, caplog):
    with pytest.raises(ZeroDivisionError):
        write(
            tmp_path / "%d.tar",
            (sample for sample in numbered(9) if 1 / (int(sample["__key__"]) - 5)),
            max_samples=3,
        )
    tarfeed.ShardWriter(tmp_path / "forgotten.tar").write(numbered(1)[0])
    assert sorted(os.listdir(tmp_path)) == ["0.tar", "0.tar.unfinished"]
    assert "last 2 samples were not written" in caplog.messages[0] and "never closed" in caplog.messages[1]


WRITE_SEVEN = """
    import os, resource
    with tarfeed.ShardWriter(sys.argv[1] + "/%d." + sys.argv[2], max_samples=3) as writer:
        for n in range(7):
            try:
                writer.write({"__key__": str(n), "bin": os.urandom(400_000)})
            except tarfeed.Error as error:
                print(error)
            if n == 4:
                exec(sys.argv[3])
"""


@pytest.mark.parametrize("ending", ["tar", "tar.zst"])
def test_a_killed_writer_leaves_only_whole_shards(tmp_path, ending):
    assert run_python(WRITE_SEVEN, tmp_path, ending, "os.kill(os.getpid(), 9)").returncode == -signal.SIGKILL
    for source in (tmp_path, f"{tmp_path}/*", f"{tmp_path}/*.{ending}", f"{tmp_path}/**/*"):
        with pytest.raises(tarfeed.Error, match="writer is still at work, or was stopped"):
            tarfeed.open(source)
    (tmp_path / f"0.{ending}.unfinished").unlink()
    assert counted(tarfeed.open(tmp_path)) == counted(tarfeed.open(f"{tmp_path}/*")) == [0, 1, 2]


@pytest.mark.parametrize("ending", ["tar", "tar.gz"])
def test_a_failed_write_leaves_only_whole_shards(tmp_path, ending):
    done = run_python(
        WRITE_SEVEN, tmp_path, ending, "resource.setrlimit(resource.RLIMIT_FSIZE, (900_000, 900_000))"
    )
    assert (
        done.returncode == 1
        and f'1.{ending}": cannot write it' in done.stdout
        and "cannot write it" in done.stderr
    )
    assert sorted(os.listdir(tmp_path)) == [f"0.{ending}", f"0.{ending}.unfinished"]
    assert counted(tarfeed.open(tmp_path / f"0.{ending}")) == [0, 1, 2]


def test_a_full_disk_leaves_only_whole_shards(tmp_path):
    if run("mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", tmp_path).returncode:
        pytest.skip("mounting a small disk takes root")
    try:
        done = run_python(WRITE_SEVEN, tmp_path, "tar", "pass")
        assert (
            done.returncode == 1
            and "No space left on device" in done.stderr
            and sorted(os.listdir(tmp_path)) == ["0.tar", "0.tar.unfinished"]
        )
    finally:
        output_of(run("umount", tmp_path))


def test_a_forked_child_leaves_its_parents_shard_alone(tmp_path):
    output_of(run_python(WRITE_SEVEN, tmp_path, "tar", "os.wait() if os.fork() else sys.exit()"))
    assert counted(tarfeed.open(tmp_path)) == list(range(7))


def test_pillow_images_keep_their_stored_values_or_are_refused(tmp_path):
    deep, mask = Image.fromarray(np.array([[0, 300, 60_000]], "u2")), Image.frombytes("P", (3, 1), b"\7\2\5")
    mask.putpalette(bytes(range(256)) * 3)
    kept = {"a.png": deep, "a.tiff": deep, "b.png": mask, "b.tiff": mask, "b.bmp": mask, "b.gif": mask}
    write(tmp_path / "x.tar", [{"__key__": "k", **kept, "a.npy": deep, "npz": {"file": np.array(["a"])}}])
    raw, got = tarfeed.open(tmp_path)[0], tarfeed.open(tmp_path).decode()[0]
    assert all(same(np.asarray(Image.open(io.BytesIO(raw[name]))), np.asarray(kept[name])) for name in kept)
    assert got["a.npy"].tolist() == [[0, 300, 60_000]] and list(got["npz"]) == ["file"]
    for field, picture in [("pgm", deep), ("png", deep.convert("I")), ("tiff", deep.convert("F"))]:
        with pytest.raises(tarfeed.Error, match=r"300 does not fit uint8|is not a picture"):
            write(tmp_path / "y.tar", [{"__key__": "k", field: picture}])


@pytest.mark.parametrize(
    ("field", "make", "words"),
    [
        ("json", lambda: np.zeros(2**24, "u1"), "16 million values"),
        ("bin.gz", lambda: bytes(2**30 + 1), "limit of 1 GiB"),
    ],
)
def test_what_is_too_large_to_be_read_is_not_written(tmp_path, field, make, words):
    with pytest.raises(tarfeed.Error, match=words):
        write(tmp_path / "x.tar", [{"__key__": "k", field: make()}])
