"""JAX, and collation without `fields`."""

import json
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
import tarfeed
import torch
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from support import NUMBER, flat, numbers, output_of, run_python, write_tar

ARRAY_TYPES = {"numpy": np.ndarray, "torch": torch.Tensor, "jax": jax.Array}


def collated(rows, format):
    return tarfeed.Loader(tarfeed.from_rows(rows), batch_size=len(rows), format=format).read()


def sharding(*spec, shape=(4,)):
    devices = np.array(jax.devices("cpu")).reshape(shape)
    return NamedSharding(Mesh(devices, ("data", "model")[: len(shape)]), PartitionSpec(*spec))


@pytest.mark.parametrize("dtype", ["uint8", "bfloat16", "float32"])
def test_jax_gets_the_same_values_and_keeps_them(photos, dtype):
    fields = {"image": tarfeed.Image(size=224, dtype=dtype), **NUMBER}
    held = list(tarfeed.Loader(photos, fields, batch_size=8, epochs=2, format="jax"))
    for got, expected in zip(held, tarfeed.Loader(photos, fields, batch_size=8, epochs=2), strict=True):
        assert (
            isinstance(got["image"], jax.Array) and got["image"].dtype == dtype and got["n"].dtype == np.int32
        )
        assert all(np.array_equal(got[name], expected[name]) for name in expected)


def test_jax_devices_by_object_or_by_name(ten):
    cpus = jax.devices("cpu")
    for options, expected in [
        ({"device": cpus[2]}, cpus[2]),
        ({"device": "cpu:3", "format": "jax"}, cpus[3]),
        ({"device": "auto", "format": "jax"}, jax.local_devices()[0]),
    ]:
        assert tarfeed.Loader(ten, NUMBER, batch_size=2, **options).read()["n"].devices() == {expected}
    for name in ("cpu:4", "cuda:99"):
        with pytest.raises(tarfeed.Error, match=f"JAX has no device {name}"):
            tarfeed.Loader(ten, NUMBER, batch_size=2, device=name, format="jax").read()
    with pytest.raises(ValueError, match="belongs to jax"):
        tarfeed.Loader(ten, NUMBER, batch_size=2, device=cpus[0], format="torch")


@pytest.mark.parametrize(
    ("spec", "shape", "rows"),
    [
        (["data"], (4,), 2),
        (["data", None, "model", None], (2, 2), 4),
        ([("data", "model")], (2, 2), 2),
        ([], (4,), 8),
    ],
)
def test_one_sharding_serves_arrays_of_any_rank(photos, spec, shape, rows):
    fields, target = {"image": tarfeed.Image(size=8), **NUMBER}, sharding(*spec, shape=shape)
    batches = list(tarfeed.Loader(photos, fields, batch_size=8, device=target))
    assert flat(batches) == list(range(60)) and batches[0]["image"].sharding == target
    assert [len(shard.data) for shard in batches[0]["n"].addressable_shards] == [rows] * 4
    assert np.array_equal(batches[0]["image"], tarfeed.Loader(photos, fields, batch_size=8).read()["image"])


def test_batches_that_cannot_be_sharded_are_refused_at_the_start(ten):
    def loader(**options):
        return tarfeed.Loader(ten, NUMBER, **{"batch_size": 4, "device": sharding("data")} | options)

    for options, words in [
        ({"batch_size": 5}, "use 8"),
        ({}, "drop_last or pad_last"),
        ({"on_error": "skip"}, "replace"),
    ]:
        with pytest.raises(ValueError, match=words):
            iter(loader(**options))
    with pytest.raises(ValueError, match="drop_last or pad_last"):
        loader(offset=8).read()
    assert numbers(loader(pad_last=True))[-1] == [8, 9, 8, 9] and len(list(loader(steps=2))) == 2


def test_two_jax_processes_find_their_ranks_and_share_one_array(ten):
    if not socket.gethostbyname(socket.gethostname()).startswith("127."):
        pytest.skip("JAX would listen on this machine's own name, which is not a loopback address")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    code = """
        import jax, json
        from jax.sharding import Mesh, NamedSharding, PartitionSpec
        jax.distributed.initialize(
            sys.argv[2], 2, int(sys.argv[3]), cluster_detection_method="deactivate", coordinator_bind_address=sys.argv[2]
        )
        target = NamedSharding(Mesh(jax.devices(), "data"), PartitionSpec("data"))
        loader = tarfeed.Loader(sys.argv[1], {"n": tarfeed.Int("cls")}, batch_size=4, drop_last=True, device=target)
        (batch,) = loader
        print(json.dumps([batch["n"].shape, [shard.data.tolist() for shard in batch["n"].addressable_shards]]))
    """
    env = {"JAX_NUM_CPU_DEVICES": 2, "JAX_PLATFORMS": "cpu"}
    with ThreadPoolExecutor(2) as pool:
        outputs = pool.map(lambda rank: output_of(run_python(code, ten, address, rank, env=env)), [0, 1])
    assert [json.loads(text.splitlines()[-1]) for text in outputs] == [
        [[8], [[0, 2], [4, 6]]],
        [[8], [[1, 3], [5, 7]]],
    ]


def test_jax_gets_32_bits_unless_x64_is_on_and_never_overflows(tmp_path):
    path = write_tar(tmp_path / "x.tar", [("a.cls", b"-2147483648"), ("b.cls", b"2147483648")])
    loader = tarfeed.Loader(path, NUMBER, batch_size=1, format="jax")
    assert loader.read()["n"].tolist() == [-(2**31)]
    with pytest.raises(tarfeed.Error, match=r"'n' holds 2147483648.*jax_enable_x64"):
        loader.read()
    with jax.enable_x64():
        assert loader.read()["n"].tolist() == [2**31]


@pytest.mark.parametrize("format", ARRAY_TYPES)
def test_without_fields_a_batch_has_every_field_as_stored(tmp_path, backend, format):
    path = write_tar(
        tmp_path / "x.tar", [("a.txt", b"one"), ("a.cls", b"1"), ("b.bin", b"\0"), ("b.txt", b"two")]
    )
    (batch,) = tarfeed.Loader(path, batch_size=3, pad_last=True, format=format)
    valid = batch.pop("__valid__")
    assert isinstance(valid, ARRAY_TYPES[format]) and valid.tolist() == [True, True, False]
    assert batch == {
        "__key__": ["a", "b", "a"],
        "__url__": [str(path)] * 3,
        "txt": [b"one", b"two", b"one"],
        "cls": [b"1", None, b"1"],
        "bin": [None, b"\0", None],
    }


@pytest.mark.parametrize("format", ARRAY_TYPES)
def test_collation_stacks_what_agrees_and_lists_the_rest(format):
    stacked = {
        "int": [1, 2],
        "float": [1, 2.5],
        "bool": [True, False],
        "scalar": [np.float32(1), np.float32(2)],
        "array": [np.array([[1, 2]], ">i2"), np.array([[3, 4]], ">i2")],
        "tensor": [torch.ones(2), torch.zeros(2)],
    }
    listed = {
        "text": ["a", "b"],
        "lists": [[1], [2]],
        "shapes": [np.zeros(1), np.zeros(2)],
        "types": [np.zeros(1, "u1"), np.zeros(1, "i4")],
        "words": [np.array("a"), np.array("b")],
        "gap": [1, None],
        "huge": [1, 2**63],
        "inexact": [0.5, 2**53 + 1],
        "mixed": [{"a": 1}, True],
    }
    columns = stacked | listed | {"bytes": [b"one", b"two"]}
    flat_samples = [{name: values[n] for name, values in columns.items()} for n in (0, 1)]
    batch = collated([{"deep": {"er": sample}, **sample} for sample in flat_samples], format)
    for level in (batch, batch["deep"]["er"]):
        for name, values in stacked.items():
            assert (
                isinstance(level[name], ARRAY_TYPES[format])
                and level[name].tolist() == np.array(values).tolist()
            )
        assert all(list(map(id, level[name])) == list(map(id, values)) for name, values in listed.items())
        assert level["bytes"] == columns["bytes"]


def test_a_float_that_overflows_in_jax_is_an_error():
    assert collated([{"x": 0.1}, {"x": np.inf}], "jax")["x"].dtype == np.float32
    with pytest.raises(tarfeed.Error, match=r"'a\.x' holds 1e\+300"):
        collated([{"a": {"x": 1e300}}], "jax")


@pytest.mark.parametrize("format", ARRAY_TYPES)
@pytest.mark.parametrize("fields", [None, {"x": tarfeed.Array("x")}])
def test_bfloat16_tensors_are_stacked(format, fields):
    rows = [{"x": torch.tensor([n, 0.5], dtype=torch.bfloat16, requires_grad=True)} for n in (1, 2)]
    stacked = tarfeed.Loader(tarfeed.from_rows(rows), fields, batch_size=2, format=format).read()["x"]
    assert isinstance(stacked, ARRAY_TYPES[format]) and "bfloat16" in str(stacked.dtype)
    assert stacked.tolist() == [[1, 0.5], [2, 0.5]]


def test_a_missing_framework_is_named(ten, monkeypatch):
    monkeypatch.setitem(sys.modules, "jax", None)
    with pytest.raises(ModuleNotFoundError, match="pip install jax"):
        tarfeed.Loader(ten, NUMBER, batch_size=2, format="jax").read()
