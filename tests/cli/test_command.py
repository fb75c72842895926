"""The `tarfeed` command, as the wheel installs it."""

import gzip
import io
import json
import os
import pty
import subprocess
import sys
import tarfile

import pytest
from PIL import Image
from support import ROOT, TARFEED, output_of, run, run_python, tar_bytes, write_numbers, write_tar

QUICK = ["--seconds", 0.2, "--batch-size", 8]


def as_json(*arguments):
    return [json.loads(line) for line in output_of(run(TARFEED, *arguments, "--json")).splitlines()]


def test_info_and_ls(tmp_path):
    path = write_tar(tmp_path / "x.tar", [("a.txt", b"abc"), ("a.cls", b"1"), ("b\x1b[2J\n.txt", b"defgh")])
    fields = {"cls": {"samples": 1, "bytes": 1}, "txt": {"samples": 2, "bytes": 8}}
    assert as_json("info", path) == [{"shards": 1, "samples": 2, "bytes": 10240, "fields": fields}]
    assert output_of(run(TARFEED, "info", path)).splitlines()[-1].split() == ["txt", "2", "4", "B", "8", "B"]
    assert as_json("ls", path, "-n", 1) == [{"shard": str(path), "key": "a", "fields": {"txt": 3, "cls": 1}}]
    assert output_of(run(TARFEED, "ls", path)) == f"{path}\ta\ttxt:3 cls:1\n{path}\tb\\u{{1b}}[2J\\n\ttxt:5\n"


def test_a_reader_that_stops_early_is_no_error(tmp_path):
    done = run("bash", "-o", "pipefail", "-c", f"{TARFEED} ls {write_numbers(tmp_path, [5000])} | head -1")
    assert (done.returncode, done.stderr) == (0, "")


def test_index_writes_files_that_others_can_read(tmp_path):
    report = {"shards": 2, "samples": 3, "manifest": str(tmp_path / "manifest.json"), "seek_points": None}
    assert as_json("index", write_numbers(tmp_path, [2, 1])) == [report]
    modes = {path.name: path.stat().st_mode for path in tmp_path.iterdir()}
    assert len(modes) == 5 and modes["part-0001.tar.tfi"] == modes["manifest.json"] == modes["part-0001.tar"]


@pytest.mark.parametrize("workload", ["train", "eval", "raw"])
def test_bench_figures_agree_with_each_other(photos, workload):
    (report,) = as_json("bench", photos, "--workload", workload, "--threads", "1,2", *QUICK)
    assert (report["workload"], report["samples"], report["device"]) == (workload, 60, "cpu")
    assert [one["threads"] for one in report["runs"]] == [1, 2]
    for one in report["runs"]:
        assert one["samples_per_s"] == pytest.approx(one["samples"] / one["seconds"])
        assert 0 < one["wait_p50_ms"] <= one["wait_p99_ms"]
        assert min(one[name] for name in ("mb_per_s", "cpu_ms_per_sample", "first_batch_ms", "memory_mb")) > 0
        assert sum(one["stages"]["decode"].values()) == pytest.approx(one["threads"] * one["seconds"])


def test_a_cold_bench_reads_each_sample_once(photos):
    (report,) = as_json("bench", photos, "--cold", "--workload", "raw", "--seconds", 60)
    (info,) = as_json("info", photos)
    (one,) = report["runs"]
    assert one["samples"] == 60
    assert one["mb_per_s"] * one["seconds"] * 1e6 == pytest.approx(
        sum(f["bytes"] for f in info["fields"].values())
    )


def test_demo_makes_photo_like_shards_that_the_example_loads(tmp_path):
    assert "bottleneck" in output_of(run(TARFEED, "demo", tmp_path, "--samples", 80, *QUICK))
    files = []
    for shard in tmp_path.glob("*.tar"):
        with tarfile.open(shard) as archive:
            files += [archive.extractfile(member).read() for member in archive if member.name.endswith("jpg")]
    assert len(set(files)) == 80 and 95_000 < sum(map(len, files)) / 80 < 125_000
    assert {max(Image.open(io.BytesIO(data)).size) for data in files} == {500}
    lines = output_of(run(sys.executable, ROOT / "examples/quickstart.py", tmp_path)).splitlines()
    assert lines[1].startswith("epoch 1: 80 images of float16 (3, 224, 224)")


def test_long_work_shows_a_bar_on_a_terminal_only():
    command = list(map(str, [TARFEED, "demo", "--samples", 40, *QUICK]))
    assert run(*command).stderr == ""
    reader, terminal = pty.openpty()
    subprocess.run(
        command, stdout=subprocess.DEVNULL, stderr=terminal, check=True, env=os.environ | {"TERM": "xterm"}
    )
    assert b"making photos [" in os.read(reader, 4096)


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["info", "cut.tar"], 1, "truncated"),
        (["ls", "missing.tar"], 1, "check the path"),
        (["bench", "text.tar", "--field", "txt"], 1, "not a JPEG"),
        (["bench", "text.tar"], 2, "--workload raw"),
        (["bench", "text.tar", "--workload", "raw", "--threads", "1,0"], 2, "threads is 0"),
        (["bench", "text.tar", "--device", "tpu"], 2, "cuda:N"),
        (["info"], 2, "SOURCE"),
        (["inf"], 2, "info"),
    ],
)
def test_exit_status_tells_bad_data_from_bad_usage(tmp_path, arguments, status, words):
    whole = write_tar(tmp_path / "text.tar", [("a.txt", b"hello")]).read_bytes()
    (tmp_path / "cut.tar").write_bytes(whole[:514])
    done = run(TARFEED, *arguments, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (status, "") and words in done.stderr


def test_the_package_needs_only_numpy(photos):
    code = """
        next(iter(tarfeed.Loader(sys.argv[1], {"a": tarfeed.Image(size=8)}, batch_size=2, device="auto", format="numpy")))
        print(*{name.split(".")[0] for name in sys.modules} & {"torch", "jax", "PIL", "numpy", "tqdm", "ml_dtypes"})
    """
    assert output_of(run_python(code, photos)) == "numpy\n"


def test_listing_a_few_samples_opens_only_their_shards(ten, cache):
    (ten / "part-0003.tar").write_text("broken")
    assert [line["key"] for line in as_json("ls", ten, "-n", 5)] == list("01234")
    assert len(list(cache.iterdir())) == 3


def test_any_command_can_name_the_cache(tmp_path):
    (tmp_path / "x.tar.gz").write_bytes(gzip.compress(tar_bytes([("a.cls", b"1")])))
    as_json("verify", tmp_path, "--cache-dir", tmp_path / "unpacked")
    assert list((tmp_path / "unpacked").glob("[!.]*"))
