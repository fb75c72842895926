"""Joins with shards, tables and data frames."""

import gzip
import json
import pickle
import random

import numpy as np
import pandas
import pyarrow as pa
import pyarrow.parquet
import pytest
import tarfeed
from support import NUMBER, command, flat, npy, same, write_blobs, write_numbers, write_tar
from tarfeed import Array, Bytes, Float, Int, Text
from web_server import sent

SQUARES = NUMBER | {"square": Int("square")}


def write_squares(folder, numbers, each=7):
    folder.mkdir()
    for start in range(0, len(numbers), each):
        write_tar(
            folder / f"{start:04}.tar", [(f"{n}.square", b"%d" % n**2) for n in numbers[start : start + each]]
        )
    return tarfeed.open(folder)


def pairs(data, **settings):
    loader = tarfeed.Loader(data, SQUARES, **{"batch_size": 16} | settings)
    return [
        pair for batch in loader for pair in zip(batch["n"].tolist(), batch["square"].tolist(), strict=True)
    ]


@pytest.mark.parametrize("seed", range(10))
def test_a_join_is_a_look_up_in_a_dict_and_changes_no_order(tmp_path, backend, seed):
    rng = random.Random(seed)
    left = tarfeed.open(write_numbers(tmp_path / "left", [rng.randint(1, 40) for _ in range(3)]))
    known = list(range(len(left))) if seed == 0 else rng.sample(range(len(left) + 9), len(left))
    others = [
        write_squares(tmp_path / "right", known),
        pa.table({"__key__": list(map(str, known)), "square": [n**2 for n in known]}),
        tarfeed.from_rows([{"__key__": str(n), "square": n**2} for n in known]),
    ]
    left = rng.choice(
        [left, left[::2], left.decode().cache(), tarfeed.mix([left, left[:2]], [1, 1]), left.map(dict)]
    )
    settings = {"shuffle": "full", "seed": seed, "epochs": 2, "threads": rng.randint(1, 3)}
    expected = [
        (n, n**2) for n in flat(tarfeed.Loader(left, NUMBER, batch_size=16, **settings)) if n in known
    ]
    for other in others:
        joined = left.join(other)
        for data in (joined, joined.cache(), pickle.loads(pickle.dumps(joined))):
            assert pairs(data, on_error="skip", **settings) == expected


def test_both_sides_are_fetched_ahead_and_only_what_is_named(tmp_path, web):
    command("index", write_blobs(tmp_path / "left", 2, 8, 400_000))
    command("index", write_numbers(tmp_path / "small", [300, 300]))
    write_squares(tmp_path / "right", list(range(600))[::-1], each=300)
    command("index", tmp_path / "right")
    left, small, right = (
        tarfeed.open(f"{web.url}/{name}/manifest.json") for name in ("left", "small", "right")
    )
    for joined in (left.join(right), right[-16:].join(left)):
        web.take()
        assert sorted(pairs(joined)) == [(n, n**2) for n in range(16)] and sent(web.take()) < 400_000
    joined = small.join(right)
    web.take()
    assert len(pairs(joined, shuffle=True)) == 600 and len(web.take()) < 20


def test_a_missing_key_or_a_bad_partner_is_a_bad_sample_with_its_place(ten, tmp_path):
    right = write_tar(tmp_path / "right.tar", [("0.square", b"0"), ("1.square", b"1"), ("1.json", b"{")])
    joined = tarfeed.open(ten).join(tarfeed.open(right).decode())
    with pytest.raises(tarfeed.Error, match="does not have its key") as raised:
        joined[2]
    assert raised.value.key == "2" and "part-0000" in str(raised.value)
    with pytest.raises(tarfeed.Error, match=r"right\.tar.*JSON"):
        joined[1]
    assert pairs(joined, on_error="skip") == [(0, 0), (1, 1)]


def test_keys_that_repeat_are_refused(ten, tmp_path):
    for name in "ab":
        write_tar(tmp_path / f"{name}.tar", [(f"{n:09}.cls", b"0") for n in (0, 1)])
        (tmp_path / f"{name}.jsonl").write_text("1\n2\n")
    table = pa.table({"__key__": ["0", "1", "7", "000000000", "000000001"], "square": [0, 1, 49, 0, 1]})
    for pattern in ("*.tar", "*.jsonl"):
        repeating = tarfeed.open(tmp_path / pattern)
        with pytest.raises(ValueError, match=r'samples 0 \(in .*a\..*\) and 2 .* the key "0+"'):
            tarfeed.open(ten).join(repeating)
        for left in (repeating, tarfeed.mix([repeating[:2], repeating[2:]], [9, 1])):
            with pytest.raises(ValueError, match="another sample has this key"):
                left.join(table)
        with pytest.raises(ValueError, match="another sample has this key"):
            repeating.map(dict).join(table)[0]
        assert [it["square"] for it in repeating.map(lambda it: it | {"__key__": "7"}).join(table)] == [
            49
        ] * 4
    with pytest.raises(ValueError, match="both have the key"):
        tarfeed.open(ten).join(pandas.DataFrame({"key": [3, 4, 3]}), on="key")
    with pytest.raises(ValueError, match="another sample has this key"):
        list(tarfeed.concat([tarfeed.from_rows([{}]), tarfeed.from_rows([{}])]).join(table))
    assert (
        pairs(tarfeed.concat([tarfeed.open(ten)[:2], tarfeed.open(ten)[:2]]).join(table))
        == [(0, 0), (1, 1)] * 2
    )


def test_keys_that_never_match_are_shown_side_by_side(tmp_path):
    data = tarfeed.open(write_tar(tmp_path / "x.tar", [("0007.cls", b"7")]))
    with pytest.raises(ValueError, match=r'like "0007", .* like "7"; .*leading zeros'):
        data.join(pandas.DataFrame({"key": [7]}), on="key")
    with pytest.raises(ValueError, match=r"no column '__key__', only \['key'\]"):
        data.join(pandas.DataFrame({"key": ["0007"]}))
    with pytest.raises(tarfeed.Error, match="keys to look up"):
        data.join(pandas.DataFrame({"key": ["0007", None]}), on="key")
    with pytest.raises(TypeError, match="associate"):
        data.join({"0007": {}})


def test_a_field_of_both_sides_must_be_equal_if_it_is_read(tmp_path):
    left = tarfeed.open(write_tar(tmp_path / "a.tar", [("0.cls", b"1"), ("0.txt", b"short")]))
    right = tarfeed.open(
        write_tar(
            tmp_path / "b.tar", [("0.cls", b"1"), ("0.txt", b"recaptioned"), ("0.npy", npy(np.ones(2)))]
        )
    )
    assert same(
        tarfeed.Loader(left.join(right), (Int("cls"), Array("npy")), batch_size=1).read()[1], np.ones((1, 2))
    )
    with pytest.raises(ValueError, match=r'"txt".*both sides.*rename'):
        tarfeed.Loader(left.join(right), (Text("txt"),), batch_size=1, on_error="skip").read()
    joined = left.join(right.rename({"new.txt": "txt"})).decode()
    assert (joined[0]["txt"], joined[0]["new.txt"], joined[0]["cls"]) == ("short", "recaptioned", 1)
    assert "rename" in str(joined.graph())


def test_img2datasets_tables_beside_its_shards(tmp_path):
    for shard in range(2):
        keys = [f"{shard:05}{n:04}" for n in range(5)]
        write_tar(tmp_path / f"{shard:05}.tar", [(f"{key}.jpg", key.encode()) for key in keys[::-2]])
        rows = {
            "key": keys,
            "status": ["success", "failed"] * 2 + ["success"],
            "similarity": [0.5, None, 0.25, None, None],
        }
        pyarrow.parquet.write_table(pa.table(rows), tmp_path / f"{shard:05}.parquet")
    table = pyarrow.parquet.read_table(sorted(tmp_path.glob("*.parquet")))
    for other in (table, table.to_pandas(), table.to_pandas().set_index("key")):
        data = tarfeed.open(tmp_path).join(other, on="key")
        assert data.column(Float("similarity", default=0)).tolist() == [0, 0.25, 0.5] * 2
        assert [it.decode() for it in data.column(Bytes("jpg"))] == data.column(Text("key")).tolist()
    (tmp_path / "only").mkdir()
    (tmp_path / "00000.parquet").rename(tmp_path / "only/x.parquet")
    for source in (tmp_path / "only", tmp_path / "only/x.parquet", tmp_path / "only/*.parquet"):
        with pytest.raises(tarfeed.Error, match=r"Parquet.*from_rows or join"):
            tarfeed.open(source)


@pytest.mark.parametrize("name", ["x.json", "x.json.gz", "X.JSON"])
def test_json_lines_may_be_named_json(tmp_path, read, name):
    text = "\ufeff" + "".join(json.dumps({"n": n}) + "\r\n" for n in range(3))
    (tmp_path / name).write_bytes((gzip.compress if name.endswith("gz") else bytes)(text.encode()))
    for source in (tmp_path / name, tmp_path / f"*{name[1:]}"):
        data = read(source).decode()
        assert (
            [it["json"]["n"] for it in data]
            == [it["json"]["n"] for it in pickle.loads(pickle.dumps(data))]
            == [0, 1, 2]
        )


def test_one_json_document_is_no_lines(tmp_path):
    (tmp_path / "x.json").write_text(json.dumps([{"n": 0}, {"n": 1}], indent=1))
    with pytest.raises(tarfeed.Error, match="from_rows"):
        tarfeed.open(tmp_path / "x.json")


def test_json_beside_shards_never_adds_samples(tmp_path, read):
    for name in "ab":
        (tmp_path / f"{name}.json").write_text('{"n": 0}\n{"n": 1}\n')
    command("index", tmp_path / "*.json")
    assert len(list(read(tmp_path / "*.json"))) == len(list(read(tmp_path / "manifest.json"))) == 4
    (tmp_path / "c.json").write_text('{"n": 2}\n')
    with pytest.raises(ValueError, match=r"c\.json.*one JSON value"):
        read(tmp_path / "*.json")

    (folder := tmp_path / "lines").mkdir()
    (folder / "0.jsonl").write_text("1\n2\n")
    (folder / "stats.json.gz").write_bytes(gzip.compress(b'[{"n": 0}, {"n": 1}]'))
    assert len(list(read(folder))) == len(list(read(folder / "*"))) == 2
    with pytest.raises(ValueError, match=r"a JSON list.*from_rows"):
        list(read(folder / "stats.json.gz"))


def test_a_field_that_was_meant_as_the_key_is_not_passed_over():
    left, right = pa.table({"id": [2, 0, 1]}), pa.table({"id": [0, 1, 2], "square": [0, 1, 4]})
    with pytest.raises(ValueError, match="matches by the sample's key"):
        tarfeed.from_rows(left).join(right, on="id").column(Int("square"))
    keyed = tarfeed.from_rows(left.append_column("__key__", left["id"]))
    assert keyed.join(right, on="id").column(Int("square")).tolist() == [4, 0, 1]


def test_frames_are_copied_and_tensors_keep_their_shape(ten):
    frame = pandas.DataFrame({"square": np.arange(10) ** 2}).rename_axis("key")
    joined = tarfeed.open(ten).join(frame, on="key")
    frame.loc[3, "square"] = -1
    assert joined["3"]["square"] == 9
    with pytest.raises(ValueError, match="one type"):
        tarfeed.from_rows(pandas.DataFrame({"x": [1, "a"]}))
    tensors = np.arange(72).reshape(3, 2, 4, 3)
    table = pa.table(
        {
            "x": pa.ExtensionArray.from_storage(
                pa.fixed_shape_tensor(pa.int64(), [2, 4, 3]),
                pa.array(tensors.reshape(3, -1).tolist(), pa.list_(pa.int64(), 24)),
            )
        }
    )
    assert same(tarfeed.from_rows(table[1:]).column(Array("x")), tensors[1:])
    assert same(
        tarfeed.from_rows(pa.table({"x": pa.FixedShapeTensorArray.from_numpy_ndarray(tensors)})).column(
            Array("x")
        ),
        tensors,
    )
