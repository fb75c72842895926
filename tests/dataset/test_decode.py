"""Each decoder against the library that wrote the field, and against webdataset."""

import gzip
import io
import json
import math
import pickle
import random
from fractions import Fraction

import cbor2
import msgpack
import numpy as np
import pytest
import tarfeed
import torch
import webdataset
from PIL import Image
from support import GRID, encode, fields_of, npy, photo, random_value, same, write_tar
from webdataset import tenbin

BOM = "\ufeff".encode()
DTYPES = ["?", "u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f2", "f4", "f8", "c8", "c16"]


def decoded(field, data, **options):
    return tarfeed.from_rows([{field: data}]).decode(**options)[0][field]


def saved(save, *arguments, **options):
    save(out := io.BytesIO(), *arguments, **options)
    return out.getvalue()


def test_random_values_in_every_structured_format():
    for seed in range(300):
        value = random_value(random.Random(seed))
        for field, data in [
            ("json", json.dumps(value).encode()),
            ("jsn", json.dumps(value, ensure_ascii=False, indent=1).encode()),
            ("mp", msgpack.packb(value)),
            ("cbor", cbor2.dumps(value)),
        ]:
            assert same(decoded(field, data), value), (seed, field)


@pytest.mark.parametrize(
    ("field", "data", "value"),
    [
        ("cls", b" -010\r\n", -10),
        ("cls2", BOM + b"+4", 4),
        ("id", b"1" * 30, int("1" * 30)),
        ("txt", BOM + b" two\r\nlines\n", " two\r\nlines\n"),
        ("Left.TEXT", b"", ""),
        ("json", BOM + b"null\r\n", None),
        (
            "json",
            b'[NaN, -Infinity, "NaN", 1E2, -0, 1e999]',
            [math.nan, -math.inf, "NaN", 100.0, 0, math.inf],
        ),
        ("json", b'{"a": 1, "a": -%s}' % (b"9" * 40), {"a": -int("9" * 40)}),
        ("json", rb'["\ud83d\udc08", "cut \ud83d", "\\ud83d"]', ["🐈", "cut \ufffd", r"\ud83d"]),
        (
            "msg",
            msgpack.packb({1: b"\xff", (2, 3): msgpack.ExtType(5, b"x")}),
            {1: b"\xff", (2, 3): [5, b"x"]},
        ),
        ("msgpack", msgpack.packb([b"\xff", b"old"], use_bin_type=False), [b"\xff", "old"]),
        (
            "cbor",
            cbor2.dumps([2**127 + 1, -(2**70), b"x", cbor2.CBORTag(99, "a")]),
            [2**127 + 1, -(2**70), b"x", "a"],
        ),
        ("txt.gz", gzip.compress(b"in ") + gzip.compress(b"parts"), "in parts"),
        ("bin.gz", gzip.compress(b"\x00"), b"\x00"),
        ("gz", gzip.compress(b"\x00"), b"\x00"),
        ("cls.gz", b"7", 7),
        ("wav", b"unknown", b"unknown"),
    ],
)
def test_awkward_values(field, data, value):
    assert same(decoded(field, data), value)


@pytest.mark.parametrize(
    ("field", "data", "words"),
    [
        ("cls", b"3.5", "not a whole number"),
        ("txt", b"caf\xe9", "not UTF-8"),
        ("txt", "wide".encode("utf-16"), "UTF-16"),
        ("json", b'{\n"a": }', "line 2 column 6"),
        ("json", b"", "not valid JSON"),
        ("mp", msgpack.packb(1) * 2, "1 bytes follow"),
        ("cbor", b"\x81" * 100_000, "more than 128 levels"),
        ("cbor", b"\x9b" + b"\x7f" * 8, "truncated"),
        ("cbor", cbor2.dumps(["hello"] * 2, string_referencing=True), "refers back"),
        ("npy", npy(GRID)[:-1], "truncated"),
        ("npy", npy(GRID).replace(b"(2, 3, 4), }" + b" " * 20, b"(%d,%d),}" % (2**44, 2**44)), "too large"),
        ("npz", saved(np.savez, a=GRID)[:-30], "not valid npz"),
        ("npz", saved(np.savez, a=GRID).replace(b"\x73\x00", b"\x74\x00"), "damaged"),
        ("ten", bytes(tenbin.encode_buffer([GRID]))[:-70], "truncated"),
        ("txt.gz", gzip.compress(b"x" * 99)[:-4], "truncated"),
        ("png", encode(photo(), "PNG")[:999], "truncated"),
    ],
)
def test_a_field_that_cannot_be_decoded_is_named(tmp_path, field, data, words):
    samples = iter(
        tarfeed.open(write_tar(tmp_path / "x.tar", [(f"a.{field}", data), ("b.cls", b"1")])).decode()
    )
    with pytest.raises(tarfeed.Error, match=f'x.tar", sample "a", field "{field}": .*{words}'):
        next(samples)
    assert next(samples)["cls"] == 1


def test_inflating_stops_at_a_limit():
    with pytest.raises(tarfeed.Error, match="limit of 1 GiB"):
        decoded("txt.gz", gzip.compress(bytes(2**22)) * 2000)


@pytest.mark.parametrize("dtype", DTYPES)
def test_arrays_of_any_order_come_in_the_machines_own(dtype):
    expected = GRID.astype(dtype) * (1 + 2j if dtype[0] == "c" else True)
    for array in (
        expected,
        np.asfortranarray(expected),
        expected.astype(">" + dtype),
        expected.astype(">" + dtype).T,
    ):
        got = decoded("npy", npy(array))
        assert same(got, array.astype(dtype)) and got.flags.c_contiguous and got.flags.writeable
    for array in (expected[0, 0, 0, ...], expected[:0], expected[:, :0].T):
        assert same(decoded("npy", npy(array)), array)


def test_archives_of_arrays_and_rarer_types():
    rare = [np.array(["a", "猫"]), np.array([(1, 2.5)], "i2,f4"), np.array(["2026-12-25"], "M8[D]")]
    for array in rare:
        assert same(decoded("npy", npy(array)), array)
    for arrays in ({"a": GRID, "b/c": GRID.T / 2}, {"a": GRID, "b": rare[0]}, {}):
        for save in (np.savez, np.savez_compressed):
            assert same(decoded("npz", saved(save, **arrays)), arrays)


@pytest.mark.parametrize(
    ("kind", "mode", "options"),
    [
        *[("PNG", mode, {}) for mode in ("1", "L", "LA", "P", "RGB", "RGBA")],
        *[("BMP", mode, {}) for mode in ("1", "L", "P", "RGB", "RGBA")],
        *[("PPM", mode, {}) for mode in ("1", "L", "RGB")],
        *[("TIFF", mode, {}) for mode in ("1", "L", "P", "RGB", "RGBA", "CMYK")],
        *[("TIFF", "RGB", {"compression": name}) for name in ("tiff_lzw", "tiff_adobe_deflate", "packbits")],
        ("TIFF", "1", {"compression": "group4"}),
        ("GIF", "P", {"transparency": 3}),
        ("GIF", "L", {"save_all": True, "append_images": [photo(1, 37, 21)]}),
        ("WEBP", "RGB", {"lossless": True}),
        *[("JPEG", mode, {}) for mode in ("L", "RGB")],
    ],
)
def test_pictures_equal_pillows(kind, mode, options):
    data = encode(photo(0, 37, 21).convert(mode), kind, **options)
    expected = np.asarray(Image.open(io.BytesIO(data)).convert("RGB"))
    assert same(decoded("jpg", data), expected) and decoded("jpg", data, images=None) == data
    assert same(np.asarray(decoded("png", data, images="pil")), expected)
    fields = {"x": tarfeed.Image(size=(21, 37), crop="none", layout="hwc")}
    assert same(
        tarfeed.Loader(tarfeed.from_rows([{"jpg": data}]), fields, batch_size=1).read()["x"][0], expected
    )


@pytest.mark.parametrize("size", [(1, 1), (1, 700), (17_000, 3), (37, 21)])
def test_jpegs_of_any_shape_and_coding(size):
    for mode, options in [("RGB", {"subsampling": 2}), ("RGB", {"progressive": True}), ("CMYK", {})]:
        data = encode(photo(0, *size).convert(mode), **options)
        expected = np.asarray(Image.open(io.BytesIO(data)).convert("RGB"), int)
        got = decoded("jpg", data + b"trailing bytes")
        assert got.shape == expected.shape and np.abs(got - expected).max() <= 1


def test_pictures_in_text_and_in_16_bits():
    assert decoded("pbm", b"P1\n# note\n2 1\n1 0\n")[0, :, 0].tolist() == [0, 255]
    assert decoded("pgm", b"P2 2 1 15 0 15\n")[0, :, 0].tolist() == [0, 255]
    deep = Image.fromarray(np.array([[0x1234, 0xFF00]], np.uint16))
    for kind in ("PNG", "TIFF", "PPM"):
        assert decoded("png", encode(deep, kind))[0, :, 0].tolist() == [0x12, 0xFF]


def test_what_webdataset_writes_decodes_as_it_does_there(tmp_path, read):
    pixels, tree = np.asarray(photo()), {"a": [1, 2.5, "é", None], "b": {"c": True}}
    sample = dict.fromkeys(["txt", "text", "transcript", "txt.gz"], "naïve")
    sample |= dict.fromkeys(["cls", "cls2", "index", "inx", "id"], 7)
    sample |= dict.fromkeys(["json", "jsn", "mp", "msg", "pyd", "pickle", "json.gz"], tree)
    sample |= dict.fromkeys(["jpg", "jpeg", "seg.png", "ppm", "tiff"], pixels)
    sample |= {
        "npy": GRID,
        "npz": {"x": GRID},
        "ten": [GRID.astype("f2"), GRID[0]],
        "tb": [GRID],
        "bin": b"\xff",
    }
    with webdataset.TarWriter(str(tmp_path / "x.tar")) as writer:
        writer.write({"__key__": "a", **sample})
    (expected,) = webdataset.WebDataset(str(tmp_path / "x.tar"), shardshuffle=False).decode("rgb8")
    (got,) = read(tmp_path / "x.tar").decode(allow_pickle=True)
    assert fields_of(got).keys() == sample.keys() and all(same(got[name], expected[name]) for name in got)


def test_pickle_runs_only_when_it_is_allowed(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    def torch_saved(value):
        return saved(lambda file: torch.save(value, file))

    def as_objects(value):
        return np.array([value], object)

    writers = {
        "pkl": pickle.dumps,
        "pyd.gz": lambda value: gzip.compress(pickle.dumps(value)),
        "pth": torch_saved,
    }
    writers |= {
        "npy": lambda value: npy(as_objects(value)),
        "npz": lambda value: saved(np.savez, a=as_objects(value)),
    }
    for field, write in writers.items():
        with pytest.raises(tarfeed.Error, match="allow_pickle=True"):
            decoded(field, write(Trap()))
        assert "Fraction(1, 3)" in repr(decoded(field, write(Fraction(1, 3)), allow_pickle=True))
    assert not (tmp_path / "ran").exists()
    assert decoded("pt", torch_saved({"w": torch.arange(3)}))["w"].tolist() == [0, 1, 2]


def test_the_users_decoders_come_first():
    data = tarfeed.from_rows(
        [{"a.txt": b"a", "b.txt": b"b", "wav.gz": gzip.compress(b"c"), "cls": b"1", "id": b"2"}]
    )
    by_ending = {"txt": bytes.upper, ".B.txt": len, "wav": lambda data: None}
    assert fields_of(data.decode(decoders=by_ending)[0]) == {
        "a.txt": b"A",
        "b.txt": 1,
        "wav.gz": None,
        "cls": 1,
        "id": 2,
    }
    handlers = [webdataset.handle_extension("cls", float), lambda name, data: name if "wav" in name else None]
    assert same(
        fields_of(data.decode(decoders=handlers)[0]),
        {"a.txt": "a", "b.txt": "b", "wav.gz": ".wav", "cls": 1.0, "id": 2},
    )
    with pytest.raises(tarfeed.Error, match=r'field "a\.txt": its decoder raised ValueError') as raised:
        data.decode(decoders={"txt": int})[0]
    assert isinstance(raised.value.__cause__, ValueError)


def test_expand_json_adds_fields_and_hides_none():
    rows = [
        {"json": b'{"n": 1, "cls": "text", "Tags": [2]}'},
        {"json": b"[1]"},
        {"json": b'{"txt": 1}', "txt": b""},
    ]
    data = tarfeed.from_rows(rows).decode(expand_json=True)
    assert fields_of(data[0]) == {"json": json.loads(rows[0]["json"]), "n": 1, "cls": "text", "Tags": [2]}
    assert fields_of(data[1]) == {"json": [1]}
    with pytest.raises(tarfeed.Error, match='"txt" would hide the field'):
        data[2]
