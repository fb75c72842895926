"""`Float`, `Text`, `Json` and `Array`, and every spec on decoded values."""

import gzip
import struct
import zlib

import cbor2
import msgpack
import numpy as np
import pytest
import tarfeed
import torch
from PIL import Image
from support import encode, npy, photo, same, write_tar
from tarfeed import Array, Bytes, Float, Int, Json, Text
from webdataset import tenbin


def column(spec, *values, **options):
    rows = tarfeed.from_rows([{spec.source: value} for value in values])
    return tarfeed.Loader(rows, {"x": spec}, batch_size=len(values), **options).read()["x"]


@pytest.mark.parametrize(
    "staged",
    [
        lambda data: data,
        lambda data: data.decode(),
        lambda data: data.map(dict),
        lambda data: data.decode(images="pil").map(dict),
        lambda data: data.decode().cache(),
        lambda data: data.map(dict).decode().select(bool),
    ],
)
def test_specs_give_the_same_from_bytes_and_from_decoded_values(tmp_path, staged):
    tree, grid = {"a": [{"b": 2.5}, "é"], "n": 3}, np.arange(6, dtype="f2").reshape(2, 3)
    members = {
        "json": '{"a": [{"b": 2.5}, "é"], "n": 3}'.encode(),
        "mp": msgpack.packb(tree),
        "cbor": cbor2.dumps(tree),
    }
    members |= {
        "txt.gz": gzip.compress("\ufeffnaïve\n".encode()),
        "cls": b"4\n",
        "score": b" 1e-3",
        "bin": b"\xff",
    }
    members |= {
        "npy": npy(grid),
        "ten": bytes(tenbin.encode_buffer([grid])),
        "png": encode(photo(0, 9, 7), "PNG"),
    }
    data = tarfeed.open(
        write_tar(tmp_path / "x.tar", [(f"k.{name}", data) for name, data in members.items()])
    )
    expected = {
        "text": (Text("txt;txt.gz"), ["naïve\n"]),
        "key": (Text("__key__"), ["k"]),
        "label": (Int("cls"), np.array([4])),
        "score": (Float("score"), np.array([1e-3], "f4")),
        "raw": (Bytes("bin"), [b"\xff"]),
        "npy": (Array("npy"), grid[None]),
        "ten": (Array("ten"), grid[None]),
        "pixels": (Array("png"), np.asarray(photo(0, 9, 7))[None]),
        "image": (tarfeed.Image(size=(7, 9), crop="none", layout="hwc"), np.asarray(photo(0, 9, 7))[None]),
    }
    for field in ("json", "mp", "cbor"):
        expected |= {
            f"{field} whole": (Json(field), [tree]),
            f"{field} float": (Float(field, "a.0.b"), np.array([2.5], "f4")),
            f"{field} text": (Text(field, "a.1"), ["é"]),
            f"{field} int": (Int(field, "n"), np.array([3])),
        }
    batch = tarfeed.Loader(
        staged(data), {name: spec for name, (spec, _) in expected.items()}, batch_size=1
    ).read()
    assert [name for name, (_, value) in expected.items() if not same(batch[name], value)] == []


def test_a_renamed_field_keeps_its_format_and_decoding_keeps_its_bytes(tmp_path):
    data = tarfeed.open(
        write_tar(tmp_path / "x.tar", [("a.mp.gz", gzip.compress(msgpack.packb([5]))), ("a.cls", b"07")])
    )
    fields = {"n": Int("Meta", "0"), "raw": Bytes("cls"), "text": Text("cls")}
    batch = tarfeed.Loader(data.rename({"Meta": "mp.gz"}).decode(), fields, batch_size=1).read()
    assert (batch["n"].tolist(), batch["raw"], batch["text"]) == ([5], [b"07"], ["07"])


def test_numbers_of_any_library():
    values = [1, True, 2.0, "3", np.int8(4), np.array([5.0]), torch.tensor(6)]
    assert column(Int("n"), *values).tolist() == column(Float("n"), *values).tolist() == [1, 1, 2, 3, 4, 5, 6]
    assert column(Int("n", "a"), '{"a": 1}', {"a": 2, "other": object()}).tolist() == [1, 2]
    assert np.isnan(column(Float("n"), b"nan")).all()


@pytest.mark.parametrize(
    ("spec", "values", "expected"),
    [
        (Array("x"), [[1, 2], (3, 4)], np.array([[1, 2], [3, 4]])),
        (Array("x"), [[[1], [2]], [[3], [4.5]]], np.array([[[1], [2]], [[3], [4.5]]])),
        (Array("x"), [1.5, 2], np.array([1.5, 2])),
        (
            Array("x"),
            [np.ones(2, "u2"), [2, 3], torch.ones(2, dtype=torch.uint16)],
            np.array([[1, 1], [2, 3], [1, 1]], "u2"),
        ),
        (Array("x"), [[np.ones(1, "f4")] * 2], np.ones((1, 2, 1), "f4")),
        (Array("x"), [np.arange(6, dtype=">i2").reshape(2, 3).T], np.array([[[0, 3], [1, 4], [2, 5]]], "i2")),
        (Array("json", pad=-100), [b"[1]", b"[]", b"[2, 3]"], np.array([[1, -100], [-100, -100], [2, 3]])),
        (Array("x", pad=False), [[True], []], np.array([[True], [False]])),
        (Array("x", pad=-1), [[True], []], np.array([[1], [-1]])),
        (Array("x", pad=0.5, length=3), [[1], []], np.array([[1, 0.5, 0.5], [0.5] * 3])),
        (Array("x", pad=9), [[], np.zeros((1, 2), "f2")], np.array([[[9, 9]], [[0, 0]]], "f2")),
        (Array("x", pad=0), [[], []], np.zeros((2, 0), int)),
    ],
)
def test_arrays_are_stacked_and_padded(spec, values, expected):
    assert same(column(spec, *values), expected)
    assert column(spec, *values, format="torch").tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("spec", "values", "words"),
    [
        (Float("x"), [1e39], "not a number that fits float32"),
        (Float("x"), [None], "null is not a number"),
        (Text("json", "a"), [b'{"a": 1}'], 'the value at "a" is 1, not text'),
        (Text("x"), [b"\xff"], "not UTF-8"),
        (Bytes("x"), [{}], "not bytes"),
        (Array("x"), [[[1], [2, 3]]], "a list of 2 in place of a list of 1"),
        (Array("x"), [["a"]], "in place of a number"),
        (Array("x", pad=0, length=1), [[1, 2]], "its length is 2, which is more than 1"),
        (Array("x", length=2), [[1]], "give a value to pad"),
        (tarfeed.Image("x", size=4), [np.zeros((4, 4, 3))], "float64.4, 4, 3. is not a picture"),
        (tarfeed.Image("x", size=4), [object()], "not a picture"),
    ],
)
def test_a_value_that_does_not_fit_is_a_bad_sample(spec, values, words):
    with pytest.raises(tarfeed.Error, match=f'sample "0", field "{spec.source}": .*{words}'):
        column(spec, *values)
    assert len(column(spec, *values, on_error="skip")) == 0


@pytest.mark.parametrize(
    ("spec", "values", "words"),
    [
        (Array("x"), [[1], [1, 2]], 'sample "1".* of "0"; give a value to pad'),
        (Array("x"), [1, [1]], "cannot be stacked"),
        (Array("x"), [np.ones(1, "f4"), np.ones(1, "f8")], "give them one type"),
        (Array("x"), [np.ones(1, "u1"), [256]], "give them one type"),
        (Array("x", pad=-1), [np.ones(1, "u1")], "-1 does not fit uint8"),
    ],
)
def test_arrays_that_do_not_go_together_fail_the_step(spec, values, words):
    with pytest.raises(tarfeed.Error, match=words):
        column(spec, *values, on_error="skip")


def test_an_image_takes_pictures_in_every_form():
    mask = Image.fromarray(np.arange(12, dtype="u1").reshape(3, 4), "L").convert("P")
    mask.putpalette(bytes(range(255, 0, -1)))
    rgb, file = np.asarray(mask.convert("RGB")), encode(mask, "PNG")
    shape = {"size": (3, 4), "crop": "none", "layout": "hwc"}
    forms = [
        mask,
        mask.convert("RGBA"),
        mask.convert("CMYK"),
        rgb,
        torch.tensor(rgb),
        {"bytes": file, "path": None},
    ]
    assert (column(tarfeed.Image("x", **shape), *forms) == rgb).all()
    forms = [
        mask,
        np.asarray(mask),
        np.asarray(mask, int),
        file,
        encode(mask, "BMP"),
        encode(mask, "TIFF"),
    ]
    assert (column(tarfeed.Image("x", mode="index", **shape), *forms)[..., 0] == np.asarray(mask)).all()
    with pytest.raises(tarfeed.Error, match="store masks as PNG"):
        column(tarfeed.Image("x", mode="index", **shape), encode(mask, "GIF"))
    assert (column(tarfeed.Image("npy", **shape), npy(rgb)) == rgb).all()


def test_without_fields_decoded_samples_are_collated(tmp_path):
    rows = [
        b'{"n": 1, "deep": {"x": 0.5, "tags": ["a"]}}',
        b'{"deep": {"tags": [], "x": 2}, "n": 2, "rare": {}}',
    ]
    (tmp_path / "x.jsonl").write_bytes(b"\n".join(rows))
    batch = tarfeed.Loader(tarfeed.open(tmp_path).decode(), batch_size=2).read()
    deep = {"x": np.array([0.5, 2]), "tags": [["a"], []]}
    assert same(batch["json"], {"n": np.array([1, 2]), "deep": deep, "rare": [None, {}]})


@pytest.mark.parametrize("staged", [lambda data: data, lambda data: data.decode()], ids=["bytes", "decoded"])
def test_a_field_is_read_by_its_stored_name_and_json_stays_as_it_is_written(tmp_path, staged):
    members = [("a.json", b'"quoted"'), ("a.mp", msgpack.packb({"n": 7}))]
    data = staged(tarfeed.open(write_tar(tmp_path / "x.tar", members))).rename({"text": "mp"})
    batch = tarfeed.Loader(data, {"n": Int("text", path="n"), "json": Text("json")}, batch_size=1).read()
    assert (batch["n"].tolist(), batch["json"]) == ([7], ['"quoted"'])


def test_a_list_of_arrays_is_not_rounded_to_the_type_of_its_first():
    values = [np.array([1], np.float16), np.array([0.1])]
    assert same(column(Array("x"), values), np.array([values]))
    assert column(Array("x"), values[:1] * 2).dtype == np.float16


@pytest.mark.parametrize("options", [{"exif": True}, {"mode": "index"}])
def test_a_spec_that_needs_the_file_warns_if_it_gets_decoded_pictures(photos, options, caplog):
    data, fields = tarfeed.open(photos), {"x": tarfeed.Image(size=8, **options)}
    for harmless in (data.decode(), data.map(dict).decode(), data.decode(images=None).map(dict)):
        tarfeed.Loader(harmless, fields, batch_size=1)
    assert not caplog.text
    for harmful in (data.decode().map(dict), data.decode().slice(1).select(bool), data.decode().cache()):
        caplog.clear()
        tarfeed.Loader(harmful, fields, batch_size=1)
        assert "use decode(images=None)" in caplog.text


def test_a_mask_of_16_bit_colour_is_refused():
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    bodies = (
        b"IHDR" + struct.pack(">IIB4B", 1, 1, 16, 2, 0, 0, 0),
        b"IDAT" + zlib.compress(b"\0" + b"\0\7" * 3),
    )
    file = b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, [*bodies, b"IEND"]))
    assert column(tarfeed.Image("png", size=1), file).shape == (1, 3, 1, 1)
    with pytest.raises(tarfeed.Error, match="PNG of 16 bits"):
        column(tarfeed.Image("png", size=1, mode="index"), file)
