"""Tests on a real local Ray. test_ray.py runs them, in a network namespace of their own."""

import fcntl
import json
import os
import signal
import socket
import struct
import sys

import numpy as np
import pytest
import ray
import tarfeed
import tarfeed.ray
from support import ROOT, command, contents, output_of, run, run_sample, write_blobs, write_numbers, write_tar

SIOCSIFFLAGS, IFF_UP = 0x8914, 1


@pytest.fixture(scope="module", autouse=True)
def cluster():
    assert os.readlink("/proc/self/ns/net") != os.environ["OUTER_NETWORK"]
    with socket.socket() as handle:
        fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    started = ray.init(
        num_cpus=3, include_dashboard=False, _node_ip_address="127.0.0.1", object_store_memory=300 << 20
    )
    ray.data.DataContext.get_current().enable_progress_bars = False
    yield started.address_info["address"]
    ray.shutdown()


def by_key(rows):
    return sorted(rows, key=lambda row: int(row["__key__"]))


def dying_once(marker, at):
    """A function that kills its process the first time that it meets this key."""

    def function(sample):
        if sample["__key__"] == at and not os.path.exists(marker):
            open(marker, "w").close()
            os.kill(os.getpid(), signal.SIGKILL)
        return sample

    return function


def test_each_execution_is_another_epoch_of_the_loaders(photos):
    data = tarfeed.concat([tarfeed.open(photos)] * 5).map(lambda sample: sample | {"pid": os.getpid()})
    fields = {"image": tarfeed.Image(size=24, crop="random", flip=True), "n": tarfeed.Int("cls")}
    loader, read = (
        tarfeed.Loader(data, fields, batch_size=300),
        tarfeed.ray.read(data, fields | {"pid": tarfeed.Int("pid")}),
    )
    epochs = [
        sorted(zip(batch["__key__"], batch["n"], map(bytes, batch["image"]), strict=True))
        for _ in range(20)
        for batch in loader
    ]
    executions = [read.take_all(), read.take_all(), list(read.iter_rows()), list(read.iter_rows())]
    found = [
        sorted((row["__key__"], row["n"], row["image"].tobytes()) for row in rows) for rows in executions
    ]
    assert len(set(map(epochs.index, found))) == 4
    assert executions[0][0]["image"].shape == (3, 24, 24) and os.getpid() not in {
        row["pid"] for row in executions[0]
    }


def test_executions_of_a_mix_reach_all_its_samples(tmp_path):
    data = tarfeed.open(write_blobs(tmp_path / "data", 2, 50, 10))
    read = tarfeed.ray.read(tarfeed.mix([data[:90], data[90:]], [1, 1]))
    assert {int(row["cls"]) for _ in range(6) for row in read.take_all()} == set(range(100))


def test_samples_keep_their_bytes_and_gaps(tmp_path):
    shard = write_tar(
        tmp_path / "a.tar", [("1.bin", b"a\0\0"), ("1.txt", b"x"), ("2.bin", b"\0"), ("3.bin", b"")]
    )
    rows = by_key(tarfeed.ray.read(shard).take_all())
    assert [(row["bin"], row["txt"]) for row in rows] == [(b"a\0\0", b"x"), (b"\0", None), (b"", None)]
    written = tarfeed.ray.write(tarfeed.ray.read(shard), tmp_path / "out-%d.tar")
    assert contents(tarfeed.open(written)) == contents(tarfeed.open(shard))


def test_killing_workers_loses_and_repeats_nothing(web, tmp_path):
    local = write_blobs(tmp_path / "data", 4, 250, 2000)
    markers = [str(tmp_path / name) for name in ("reading", "writing")]
    remote = tarfeed.open(f"{web.url}/data/part-{{0000..0003}}.tar")
    rows = tarfeed.ray.read(remote.map(dying_once(markers[0], "500"))).materialize()
    assert contents(by_key(rows.take_all())) == contents(tarfeed.open(local))

    dying = rows.repartition(5).materialize().map(dying_once(markers[1], "700"))
    written = tarfeed.ray.write(dying, tmp_path / "out/100%%-%03d.tar")
    assert written == sorted(map(str, (tmp_path / "out").glob("[!.]*"))) and len(written) == 5
    assert contents(by_key(tarfeed.open(written))) == contents(tarfeed.open(local))
    assert all(map(os.path.exists, markers))


def test_rows_are_encoded_and_numbered(tmp_path):
    rows = ray.data.from_items(
        [{"cls": n, "txt": str(n), "npy": np.full((2, 2), n), "json": {"n": n}} for n in range(6)]
    )
    written = tarfeed.ray.write(rows.repartition(2), tmp_path / "out-%d.tar")
    samples = sorted(tarfeed.open(written).decode(), key=lambda sample: sample["cls"])
    assert [(it["cls"], it["txt"], it["npy"].tolist(), it["json"]) for it in samples] == [
        (n, str(n), [[n, n], [n, n]], {"n": n}) for n in range(6)
    ]
    assert len({sample["__key__"] for sample in samples}) == 6


def test_shards_of_an_earlier_write_are_replaced_only_if_asked(tmp_path):
    folder, rows = (
        write_numbers(tmp_path / "data", [2, 2, 2]),
        ray.data.from_items([{"__key__": "7", "cls": 7}]),
    )
    command("index", folder)
    with pytest.raises(tarfeed.Error, match="overwrite=True"):
        tarfeed.ray.write(rows, folder / "part-%04d.tar")
    with pytest.raises(Exception, match="no encoder"):
        tarfeed.ray.write(ray.data.from_items([{"odd": 1}]), folder / "part-%04d.tar", overwrite=True)
    assert len(tarfeed.open(folder / "manifest.json")) == len(tarfeed.open(folder)) == 6
    assert tarfeed.ray.write(rows, folder / "part-%04d.tar", overwrite=True) == [
        str(folder / "part-0000.tar")
    ]
    assert os.listdir(folder) == ["part-0000.tar"] and tarfeed.open(folder)[0]["cls"] == b"7"


def test_indexing_on_the_cluster_equals_the_command(tmp_path, monkeypatch):
    here, there = (write_blobs(tmp_path / name, 5, 10, 100) for name in ("here", "there"))
    command("index", here)
    monkeypatch.chdir(tmp_path)
    assert tarfeed.ray.index("there") == str(there / "manifest.json")
    assert sorted(os.listdir(there)) == sorted(os.listdir(here))
    assert json.loads((there / "manifest.json").read_text()) == json.loads(
        (here / "manifest.json").read_text()
    )


def test_mistakes_show_before_any_task(ten, tmp_path):
    with pytest.raises(TypeError, match="use open"):
        tarfeed.ray.read(tarfeed.stream(ten))
    with pytest.raises(tarfeed.Error, match="txt"):
        tarfeed.ray.read(ten, {"text": tarfeed.Text("txt")})
    with pytest.raises(ValueError, match="%06d"):
        tarfeed.ray.write(ray.data.range(3), tmp_path / "one.tar")


def test_the_example_trains(cluster, tmp_path):
    command("demo", tmp_path / "shards", "--samples", 100, "--seconds", 0.01)
    arguments = [ROOT / "examples/ray_train.py", tmp_path / "shards", tmp_path / "results", "--epochs", 2]
    output = output_of(run(sys.executable, *arguments, env={"RAY_ADDRESS": cluster}))
    assert "epoch 1: loss" in output and "over 50 samples" in output


def test_the_manuals_sample(tmp_path):
    command("index", write_blobs(tmp_path / "raw", 2, 10, 100))
    changes = {"s3://bucket": tmp_path, "1000": 2}
    names = run_sample("docs/scale.md", changes, is_good=lambda row: int(row["cls"]) < 5)
    assert sorted(sample["cls"] for sample in tarfeed.open(names["manifest"])) == [
        b"%d" % n for n in range(5)
    ]
