"""`Int` and `Bytes`."""

import os

import msgpack
import numpy as np
import pytest
import tarfeed
from support import write_tar


def read(tmp_path, spec, field, values):
    path = write_tar(tmp_path / "x.tar", [(f"{n}.{field}", value) for n, value in enumerate(values)])
    return next(iter(tarfeed.Loader(path, {"out": spec}, batch_size=len(values))))["out"]


def test_labels_as_people_save_them(tmp_path):
    values = [b"7\n", b"12\r\n", b" 3 ", b"010", b"-1", b"\xef\xbb\xbf4", b"9223372036854775807"]
    labels = read(tmp_path, tarfeed.Int("CLS"), "cls", values)
    assert labels.dtype == np.int64 and labels.tolist() == [7, 12, 3, 10, -1, 4, 2**63 - 1]


def test_a_path_looks_inside_json(tmp_path):
    values = [
        b'{"a": [0, {"b": 9007199254740993}]}',
        b'\xef\xbb\xbf{"a": {"1": {"b": 2.0}}}\r\n',
        b'{"x": NaN, "y": [-Infinity, "\\" NaN"], "a": [0, {"b": true}]}',
    ]
    assert read(tmp_path, tarfeed.Int("json", path="a.1.b"), "json", values).tolist() == [2**53 + 1, 2, 1]


def test_a_path_looks_inside_messagepack(tmp_path):
    values = [msgpack.packb(value) for value in ({"a": [0, -5], "blob": b"\xff"}, {"a": {1: 6}})]
    assert read(tmp_path, tarfeed.Int("meta.mp", "a.1"), "meta.mp", values).tolist() == [-5, 6]
    assert read(tmp_path, tarfeed.Int("mp"), "mp", [msgpack.packb(49)]).tolist() == [49]


@pytest.mark.parametrize(
    ("field", "path", "value", "words"),
    [
        ("cls", None, b"cat", '"cat" is not a whole number'),
        ("cls", None, b"", '"" is not a whole number'),
        ("cls", None, b"9" * 20, "64 bits"),
        ("json", "a", b'{"a": 1.5}', "is 1.5, not a whole number"),
        ("json", "a", b'{"a": 9223372036854775808}', "64 bits"),
        ("json", "a.b", b'{"a": {}}', 'has no "b"'),
        ("json", "a", b'{"a": ', "not valid JSON"),
        ("json", "a", b"[" * 1000, "nested more than 128"),
        ("mp", "a", b"\x91" * 1000, "more than 128 levels"),
        ("mp", "a", b"\xdd\xff\xff\xff\xff", "not valid MessagePack"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_what_is_no_number_is_an_error(tmp_path, field, path, value, words):
    with pytest.raises(tarfeed.Error, match=f'sample "0", field "{field}": .*{words}'):
        read(tmp_path, tarfeed.Int(field, path), field, [value])


def test_bytes_of_any_size_come_as_stored(tmp_path, backend):
    values = [os.urandom(size) for size in (0, 1, 512, 4096, 3_000_000, 70_000, 5)]
    assert read(tmp_path, tarfeed.Bytes("bin"), "bin", values) == values


def test_the_first_alternative_that_a_sample_has_is_used(tmp_path):
    path = write_tar(tmp_path / "x.tar", [("a.y", b"1"), ("a.x", b"2"), ("b.y", b"3"), ("c.z", b"4")])
    batches = iter(tarfeed.Loader(path, {"out": tarfeed.Bytes("x;y"), "y": tarfeed.Bytes("y")}, batch_size=2))
    assert next(batches) == {"__key__": ["a", "b"], "out": [b"2", b"3"], "y": [b"1", b"3"]}
    with pytest.raises(tarfeed.Error, match=r'sample "c", field "x;y": .*no such field, only \["z"\]'):
        next(batches)
