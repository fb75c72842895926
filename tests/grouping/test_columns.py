"""Columns and their cache, and choosing samples by number, by key and at random."""

import io
import json
import pickle
import random
import subprocess
import sys

import numpy as np
import pytest
import tarfeed
from order_model import permuted
from PIL import Image, ImageOps
from support import command, counted, encode, npy, photo, run_python, write_blobs, write_numbers, write_tar
from tarfeed import Float, Int, Json, Shape, Text
from web_server import sent

META = [{"score": n / 8, "lang": ["en", "zh-\u4e2d", ""][n % 3], "ids": list(range(n))} for n in range(30)]


@pytest.fixture
def scored(tmp_path):
    for shard in range(3):
        members = [(f"{n}.json", json.dumps(META[n]).encode()) for n in range(10 * shard, 10 * shard + 10)]
        write_tar(tmp_path / f"{shard}.tar", members)
    return tmp_path


def cached(cache):
    return sorted((cache.parent / "columns").glob("[0-9a-f]*"))


@pytest.mark.parametrize("seed", range(12))
def test_a_column_is_each_samples_value_whatever_is_cached(scored, seed):
    rng, whole = random.Random(seed), tarfeed.open(scored)
    for _ in range(4):
        data = rng.choice(
            [
                whole,
                whole[rng.randrange(20) :: rng.randint(1, 3)],
                whole.take(rng.choices(range(30), k=rng.randint(0, 50))),
                whole.random_split([0.8, 0.2], seed=seed)[0],
                tarfeed.concat(
                    [whole[25:], whole.decode(), tarfeed.from_rows([{"__key__": "3", "json": META[3]}])]
                ),
            ]
        )
        rows = [META[n] for n in counted(data)]
        scores = data.column(Float("json", "score"))
        assert scores.dtype == np.float32 and scores.tolist() == [row["score"] for row in rows]
        assert data.column(Text("json", "lang")).tolist() == [row["lang"] for row in rows]
        assert data.column(Shape("json", "ids")).tolist() == [[len(row["ids"])] for row in rows]
        assert data.column(Json("json", "ids")).tolist() == [row["ids"] for row in rows]
        assert data.column(Int("json", "ids.4", default=-1)).tolist() == [
            4 if len(row["ids"]) > 4 else -1 for row in rows
        ]


def test_only_the_field_is_fetched_and_then_nothing(tmp_path, web):
    command("index", write_blobs(tmp_path / "x", 2, 10, 400_000))
    data = tarfeed.open(f"{web.url}/x/manifest.json")
    assert data.column(Int("cls")).tolist() == list(range(20)) and sent(web.take()) < 400_000
    assert data.take([13, 2]).column(Int("cls")).tolist() == [13, 2] and not web.take()


def test_the_cache_never_answers_for_other_data_specs_or_stages(tmp_path, cache):
    shard = write_tar(tmp_path / "x.tar", [("0.a", b"1"), ("0.b", b"2")])
    data, long = tarfeed.open(shard), "x" * 300

    def only(data, spec):
        return data.column(spec)[0]

    for _ in range(2):
        assert [only(data, spec) for spec in (Int("a"), Int("b"), Text("a"), Int("c", default=5))] == [
            1,
            2,
            "1",
            5,
        ]
        assert [only(data, Text("c", default=long + end))[-1] for end in "12"] == ["1", "2"]
        assert only(data.rename({"a": "b"}), Int("a")) == 2
        assert only(data.map(lambda sample: {"a": 7}), Int("a")) == 7
        assert only(tarfeed.open(shard, select_files="*.b"), Int("a;b")) == 2 and only(data, Int("a;b")) == 1
        assert (
            only(
                tarfeed.open(
                    shard, rename_files=lambda name: name.replace("b", "a", 1) + "x" * ("a" in name)
                ),
                Int("a"),
            )
            == 2
        )
    for name in (shard, tmp_path / "link.tar"):
        name.exists() or name.symlink_to(shard)
        assert only(tarfeed.open(name), Text("__url__")) == str(name)
    assert cached(cache) and not any(file.stat().st_mode & 0o077 for file in cached(cache))
    for file in cached(cache):
        file.write_bytes(file.read_bytes().replace(b"\1\1", b"\1\3"))
    assert only(data, Int("a")) == 1
    write_tar(shard, [("0.a", b"8"), ("0.b", b"9")])
    assert only(tarfeed.open(shard), Int("a")) == 8


def test_a_column_needs_no_cache(ten, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    assert tarfeed.open(ten).column(Int("cls")).tolist() == list(range(10))


def test_the_ranks_of_a_machine_read_each_sample_once_between_them(tmp_path):
    shards = write_numbers(tmp_path / "x", [50] * 200)
    command("index", shards)
    code = """if True:
        import sys, tarfeed, logging
        logging.basicConfig()
        data = tarfeed.open(sys.argv[1]).trace("read")
        print(flush=True)
        sys.stdin.read()
        assert data.column(tarfeed.Int("cls")).tolist() == list(range(10_000))
    """
    with (tmp_path / "log").open("a") as log:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
        ranks = [subprocess.Popen([sys.executable, "-c", code, shards], **pipes) for _ in range(3)]
    for rank in ranks:
        rank.stdout.readline()
    for rank in ranks:
        rank.stdin.close()
    assert [rank.wait(100) for rank in ranks] == [0] * 3
    assert (tmp_path / "log").read_text().count("read: ") == 10_000


def test_shapes_are_pillows_and_numpys(tmp_path, backend):
    files = []
    for n in range(40):
        tags, kind = Image.Exif(), ["JPEG", "JPEG", "PNG", "WEBP", "JPEG"][n % 5]
        tags[0x0112] = n % 8 + 1
        options = {"icc_profile": bytes(40_000)} if n % 5 == 1 else {"progressive": n % 2, "quality": 100}
        files.append(encode(photo(n, 20 + 11 * n, 300 - 7 * n), kind, exif=tags, **options))
    arrays = [np.zeros((n, 300), "f4", "CF"[n % 2]) for n in range(40)]
    members = [
        (f"{n}.{name}", data)
        for n in range(40)
        for name, data in (("jpg", files[n]), ("npy", npy(arrays[n])))
    ]
    data = tarfeed.open(write_tar(tmp_path / "x.tar", members))
    pictures = [Image.open(io.BytesIO(file)) for file in files]
    assert data.column(Shape("jpg", exif=False)).tolist() == [[it.height, it.width] for it in pictures]
    upright = [list(ImageOps.exif_transpose(it).size[::-1]) for it in pictures]
    assert data.column(Shape("jpg")).tolist() == upright
    assert tarfeed.Loader(data, (Shape("jpg"),), batch_size=40).read()[0].tolist() == upright
    for staged in (data, data.decode(images=None)):
        assert staged.column(Shape("npy")).tolist() == [list(array.shape) for array in arrays]
    assert data.column(Shape("absent", default=(0, 0))).tolist() == [[0, 0]] * 40


def test_a_shape_takes_only_the_start_of_a_jpeg(tmp_path, web):
    large = encode(photo(0, 2000, 1500), quality=100)
    command("index", write_tar(tmp_path / "x.tar", [(f"{n}.jpg", large) for n in range(4)]))
    assert tarfeed.open(f"{web.url}/x.tar").column(Shape("jpg")).tolist() == [[1500, 2000]] * 4
    assert sent(web.take()) < len(large) / 4


@pytest.mark.parametrize("source", [Int("cls"), lambda sample: sample["cls"]], ids=["spec", "function"])
def test_a_bad_sample_is_named_or_masked(tmp_path, source):
    members = [(f"{n}.cls", b"?" if n in (3, 700) else b"%d" % n) for n in range(1000)]
    data = tarfeed.open(write_tar(tmp_path / "x.tar", members)).decode()
    for _ in range(2):
        with pytest.raises(tarfeed.Error) as raised:
            data.column(source)
        assert raised.value.key == "3"
        labels = data.column(source, on_error="mask")
        assert labels.tolist() == [None if n in (3, 700) else n for n in range(1000)]
        assert counted(data.take(labels < 6)) == [0, 1, 2, 4, 5]
        assert data.take(~labels.mask).column(source).sum() == sum(range(1000)) - 703
    with pytest.raises(tarfeed.Error):
        data.take([3, 700]).column(source, on_error="mask")


def test_functions_and_arrays(scored):
    data = tarfeed.open(scored).decode(expand_json=True)
    assert data.column(lambda sample: sorted(sample), fields="lang")[0].tolist() == [
        "__key__",
        "__url__",
        "lang",
    ]
    assert data.column(lambda sample: (len(sample["ids"]), 1)).shape == (30, 2)
    assert data.column(lambda sample: sample["ids"]).tolist() == [row["ids"] for row in META]
    assert data.column(tarfeed.Array("ids", pad=-1, length=29))[2].tolist() == [0, 1] + [-1] * 27
    assert data.column(tarfeed.Bytes("json"))[1] == json.dumps(META[1]).encode()
    assert data.column(lambda sample: 2**63 - 2 + len(sample["ids"])).tolist() == [
        2**63 - 2 + n for n in range(30)
    ]
    assert counted(data.take(data.column(Shape("ids")) < 2)) == [0, 1]
    for spec in (tarfeed.Image(size=8), tarfeed.Array("ids", pad=0)):
        with pytest.raises(ValueError, match="Shape"):
            data.column(spec)


def test_a_slow_column_shows_its_progress_and_hears_ctrl_c(ten):
    code = """
        import os, signal, time
        tarfeed._progress.QUIET_SECONDS = 0
        def slow(sample):
            if sample["n"] == 3000:
                os.kill(os.getpid(), signal.SIGINT)
            time.sleep(0.01 * (sample["n"] > 3000))
            return sample
        tarfeed.from_rows([{"n": n} for n in range(100_000)]).map(slow).column(tarfeed.Int("n"))
    """
    done = run_python(code)
    assert "column [" in done.stderr and "/100000" in done.stderr and "KeyboardInterrupt" in done.stderr


def test_take_goes_as_numpy_does(ten):
    data, expected = tarfeed.open(ten), np.arange(10)
    for choice in ([], [9, 0, 0, -1], expected % 3 == 0, np.array([4, 2], "u1"), range(3), [True] * 10):
        taken = data.take(choice)
        assert counted(taken) == counted(pickle.loads(pickle.dumps(taken))) == expected[choice].tolist()
    for shuffle in ("full", "window"):
        batch = tarfeed.Loader(data.take([9, 0, 0, 5]), batch_size=9, shuffle=shuffle).read()
        assert sorted(batch["__key__"]) == ["0", "0", "5", "9"]
    for wrong, error in (
        ([10], IndexError),
        ([-11], IndexError),
        ([True], ValueError),
        ([0.5], TypeError),
        (3, TypeError),
    ):
        with pytest.raises(error):
            data.take(wrong)


def test_a_sample_is_found_by_its_key(tmp_path):
    data = tarfeed.open(write_numbers(tmp_path, [700, 0, 900]))
    assert all(data[str(n)]["cls"] == b"%d" % n for n in range(1600))
    assert "1599" in data and "1600" not in data and "a" in tarfeed.from_rows([{"__key__": "a"}] * 2)
    assert data.take([5, 5])["5"]["cls"] == b"5"
    assert data.map(lambda sample: sample | {"__key__": "k" + sample["__key__"]})["k8"]["cls"] == b"8"
    with pytest.raises(KeyError, match="column"):
        data[:5]["7"]
    twice = tarfeed.concat([data, tarfeed.from_rows([{"cls": 1}])])
    assert twice["1"]["cls"] == b"1"
    with pytest.raises(ValueError, match="several samples"):
        twice["0"]


@pytest.mark.parametrize("count", [1, 10, 777])
def test_a_split_deals_each_sample_once_as_the_manual_says(count):
    data, order = tarfeed.from_rows([{}] * count), permuted(range(count), 20, 3)
    cuts = [0, round(0.7 * count), round(0.9 * count), count]
    parts = data.random_split([0.7, 0.2, 0.1], seed=3)
    assert list(map(counted, parts)) == [sorted(order[cuts[n] : cuts[n + 1]]) for n in range(3)]
    assert counted(pickle.loads(pickle.dumps(parts[1]))) == counted(parts[1])
    assert list(map(len, data.random_split([count - 1, 1]))) == [count - 1, 1]
    for wrong in ([0.5, 0.4], [1.5, -0.5], [count, 1], [float("nan")]):
        with pytest.raises(ValueError, match="add up"):
            data.random_split(wrong)


ACTIONS = [
    lambda data: data.column(Int("cls")),
    lambda data: data.column(len),
    lambda data: data.take([0]),
    lambda data: data["0"],
    lambda data: data.random_split([1]),
    lambda data: tarfeed.from_rows([{}]).join(data),
    lambda data: data.pack_sequences({"ids": 0}, 8),
    lambda data: tarfeed.Loader(data, batch_size=2, buckets=tarfeed.LengthBuckets([1] * 11, budget=2)),
]


@pytest.mark.parametrize("action", ACTIONS)
def test_streams_and_partial_mixes_are_refused_with_a_way(ten, action):
    with pytest.raises(ValueError, match=r"a stream cannot .*use `open`"):
        action(tarfeed.stream(ten))
    with pytest.raises(ValueError, match="the parts"):
        action(tarfeed.mix([tarfeed.open(ten), tarfeed.open(ten)[:1]], [1, 1]))
