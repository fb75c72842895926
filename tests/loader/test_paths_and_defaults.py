"""`path`, `default` and `report_length` on the specs."""

import io
import json
import pickle

import numpy as np
import pytest
import safetensors.numpy
import tarfeed
from support import encode, photo, same, write_tar
from tarfeed import Array, Boxes, Bytes, Float, Int, Json, Shape, Text


def only_batch(data, *specs):
    return tarfeed.Loader(data, specs, batch_size=100).read()


@pytest.mark.parametrize("kind", ["stored", "decoded", "rows"])
def test_a_default_stands_for_a_missing_field_a_missing_place_and_null(tmp_path, kind):
    values = [{"n": 3, "text": "a", "ids": [1, 2]}, dict.fromkeys(["n", "text", "ids"]), {}, None]
    members = [(f"{n}.json", json.dumps(value).encode()) for n, value in enumerate(values)] + [("4.txt", b"")]
    data = tarfeed.open(write_tar(tmp_path / "x.tar", members))
    data = {"stored": data, "decoded": data.decode(), "rows": tarfeed.from_rows(list(data.decode()))}[kind]
    for spec, first, default in [
        (Int("json", "n", default=-1), 3, -1),
        (Float("json", "n", default=0.5), 3, 0.5),
        (Text("json", "text", default=""), "a", ""),
        (Json("json", "ids", default=None), [1, 2], None),
        (Json("json", "ids", default={"a": []}), [1, 2], {"a": []}),
        (Array("json", "ids", default=[], pad=-1), [1, 2], [-1, -1]),
        (Array("json", "ids", default=np.zeros(2, int)), [1, 2], [0, 0]),
        (Shape("json", "ids", default=[0]), [2], [0]),
        (Bytes("bin", default=b"?"), b"?", b"?"),
    ]:
        (column,) = only_batch(data, pickle.loads(pickle.dumps(spec)))
        assert getattr(column, "tolist", column.copy)() == [first] + [default] * 4, spec
    with pytest.raises(tarfeed.Error, match="give a default"):
        only_batch(data, Int("json", "n"))
    with pytest.raises(tarfeed.Error, match="not a whole number"):
        only_batch(data, Int("json", "text", default=0))


def test_a_picture_may_have_no_boxes():
    data = tarfeed.from_rows([{"jpg": encode(photo())}])
    _, _, valid = only_batch(
        data, tarfeed.Image(size=8), Boxes("json", "boxes", like="0", length=2, default=[])
    )
    assert valid.tolist() == [[False, False]]


@pytest.mark.parametrize(
    "make",
    [
        lambda: Int("x", default="many"),
        lambda: Float("x", default=None),
        lambda: Text("x", default=0),
        lambda: Bytes("x", default="text"),
        lambda: Array("x", default=[1, 2], length=3),
        lambda: Shape("x", default=0),
    ],
)
def test_a_default_must_fit(make):
    with pytest.raises((ValueError, TypeError), match="default is"):
        make()


def test_arrays_inside_npz_and_safetensors(tmp_path):
    arrays = {"vae.mean": np.arange(6, dtype="f2").reshape(2, 3), "ids": np.arange(4, dtype="i4")}
    np.savez(npz := io.BytesIO(), **arrays)
    files = {"npz": npz.getvalue(), "safetensors": safetensors.numpy.save(arrays, {"format": "np"})}
    files["one.safetensors"] = safetensors.numpy.save({"ids": arrays["ids"]})
    files["cut.safetensors"] = files["safetensors"][:-1]
    data = tarfeed.open(write_tar(tmp_path / "x.tar", [(f"0.{name}", file) for name, file in files.items()]))
    for source in ("npz", "safetensors"):
        for path, array in arrays.items():
            assert same(
                list(only_batch(data, Array(source, path), Shape(source, path))),
                [array[None], np.array([array.shape])],
            )
    assert same(only_batch(data.decode(), Array("one.safetensors"))[0], arrays["ids"][None])
    with pytest.raises(tarfeed.Error, match="truncated"):
        only_batch(data, Array("cut.safetensors", "ids"))


def test_lengths_are_reported_after_their_array():
    data = tarfeed.from_rows([{"x": np.ones((2, n)), "n": n} for n in (3, 0, 5)])
    padded, lengths, n = only_batch(data, Array("x", pad=0, axis=-1, report_length=True), Int("n"))
    assert padded.shape == (3, 2, 5) and same(lengths, n)
    with pytest.raises(ValueError, match="give pad"):
        Array("x", report_length=True)


def test_a_batch_of_defaults_has_the_type_of_the_data():
    data = tarfeed.from_rows([{}] * 4 + [{"x": np.ones(2, "f2")}] * 20)
    assert {x.dtype.name for (x,) in tarfeed.Loader(data, (Array("x", default=[0, 0]),), batch_size=2)} == {
        "float16"
    }
