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
    with pytest.raises(tarfeed.Error, match="every other sample that was tried is bad too"):
        column(spec, *values, on_error="skip")


@pytest.mark.parametrize(
    ("spec", "values", "words"),
    [
        (Array("x"), [[1], [1, 2]], 'sample "1".* of "0"; give pad'),
        (Array("x"), [1, [1]], "cannot be stacked"),
        (Array("x"), [np.ones(1, "f4"), np.ones(1, "f8")], "give the output a dtype"),
        (Array("x"), [np.ones(1, "u1"), [256]], "256 does not fit uint8.*give it a dtype"),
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


def batches_of(spec, values, read=lambda rows: rows, **options):
    rows = read(tarfeed.from_rows([{"x": value} for value in values]))
    return [array for (array,) in tarfeed.Loader(rows, [spec], batch_size=2, **options)]


BOXES = [[[0.5, 1, 2, 3]], [], [[1, 2, 3, 4]], [[5, 6, 7, 8]] * 2, [], []]


@pytest.mark.parametrize(("boxes", "dtype"), [(BOXES, None), (BOXES, "float16"), (BOXES[::-1], np.float32)])
def test_lists_have_one_type_and_number_of_dimensions_in_all_batches(boxes, dtype):
    arrays = batches_of(Array("x", pad=-1, length=2, dtype=dtype), boxes)
    assert {(array.dtype, array.shape) for array in arrays} == {(np.dtype(dtype), (2, 2, 4))}
    assert np.concatenate(arrays).tolist() == [one + [[-1] * 4] * (2 - len(one)) for one in boxes]


def test_a_batch_of_empty_lists_keeps_the_other_dimensions():
    assert [array.shape for array in batches_of(Array("x", pad=0), BOXES)] == [
        (2, 1, 4),
        (2, 2, 4),
        (2, 0, 4),
    ]


def test_lists_that_do_not_fit_the_first_batch_are_refused():
    with pytest.raises(tarfeed.Error, match=r'sample "2".*0.5 does not fit int64.*dtype="float32"'):
        batches_of(Array("x"), [[1], [2], [0.5], [3]], on_error="skip")
    with pytest.raises(tarfeed.Error, match=r"that in the first batch was \[1\]"):
        batches_of(Array("x"), [[1], [2], [[3]], [[4]]])
    with pytest.raises(tarfeed.Error, match="also of empty lists"):
        batches_of(Array("x", pad=0, dtype="float32"), BOXES[::-1], lambda rows: rows.select(bool))


def test_dtype_converts_arrays_and_refuses_what_it_cannot_hold():
    assert same(column(Array("x", dtype=torch.int16), np.ones(1, "u1"), [2.0]), np.array([[1], [2]], "i2"))
    assert column(Array("x", dtype="uint8"), [1], [0.5], [300], on_error="skip").tolist() == [[1]]
    for wrong in ({"dtype": "text"}, {"dtype": "uint8", "pad": -1}, {"axis": 1}):
        with pytest.raises(ValueError):
            Array("x", **wrong)


@pytest.mark.parametrize("axis", [0, 1, 2, -1])
def test_any_axis_is_padded_as_in_numpy(axis):
    arrays = [np.arange(6 * n).reshape(np.insert([2, 3], axis % 3, n)) for n in (4, 0, 1)]
    for length in (None, 5):
        padding = [
            [(0, (length or 4) - side if at == axis % 3 else 0) for at, side in enumerate(one.shape)]
            for one in arrays
        ]
        expected = np.stack(
            [np.pad(one, pads, constant_values=-7) for one, pads in zip(arrays, padding, strict=True)]
        )
        assert same(column(Array("x", pad=-7, length=length, axis=axis), *arrays), expected)


def test_padding_the_channels_of_a_sound_is_refused():
    sounds = [np.ones((1, 100), "f4"), np.ones((1, 80), "f4")]
    for spec, values in [(Array("x", pad=0, length=160), sounds[:1]), (Array("x", pad=0), sounds)]:
        with pytest.raises(tarfeed.Error, match=r"axis.*-1"):
            column(spec, *values, on_error="skip")
    assert column(Array("x", pad=0, length=160, axis=-1), *sounds).shape == (2, 1, 160)
    assert column(Array("x", pad=0, length=3, axis=0), sounds[0]).shape == (1, 3, 100)


def test_mono_beside_stereo_is_not_padded_along_its_channels():
    with pytest.raises(tarfeed.Error, match="give axis=-1"):
        column(Array("x", pad=0, length=200), np.ones((1, 100)), np.ones((2, 100)))
