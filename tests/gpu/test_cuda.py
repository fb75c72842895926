"""The CUDA path, on a stand-in for the driver. None of this shows that it works on a real GPU."""

import ctypes.util
import json
import sys
from importlib import metadata

import numpy as np
import pytest
import tarfeed
from PIL import Image
from support import ROOT, encode, output_of, photo, run, write_tar

STANDIN = ROOT / "tests/standin"
GPU_CHECK = [ROOT / "scripts/gpu-check", "--samples", 12, "--batch-size", 2]
without_driver = pytest.mark.skipif(ctypes.util.find_library("cuda"), reason="this machine has a CUDA driver")


@pytest.fixture(scope="module")
def standin(tmp_path_factory):
    """The environment in which the stand-in is the driver."""
    folder = tmp_path_factory.mktemp("standin")
    flags = ["-std=c++17", "-O2", "-Wall", "-Werror", "-shared", "-fPIC"]
    output_of(run("c++", *flags, STANDIN / "libcuda.cpp", "-o", folder / "libcuda.so"))
    return {"LD_LIBRARY_PATH": folder, "CUDA_VISIBLE_DEVICES": ""}


def on_standin(env, *command):
    return run(sys.executable, STANDIN / "run_on_standin.py", *command, env=env)


def test_gpu_check_passes_from_the_wheel_and_prints_every_figure(standin):
    (wheel,) = (ROOT / "dist").glob("tarfeed-*.whl")
    lines = output_of(on_standin(standin, *GPU_CHECK, wheel, "--seconds", 0.1, "--steps", 1)).splitlines()
    assert [line.split()[-1] for line in lines[2:5]] == ["ok"] * 3
    assert any(line.startswith("copy bandwidth") for line in lines)
    assert [line.split()[0] for line in lines[-2:] if line.endswith("%")] == ["tarfeed", "torch"]


@pytest.mark.parametrize("wait", ["host", "copy", "caller"])
def test_gpu_check_fails_if_any_wait_is_left_out(standin, wait):
    done = on_standin(standin | {"STANDIN_SKIP": wait}, *GPU_CHECK, "--checks-only")
    assert done.returncode != 0 and "WRONG" in done.stdout, done.stdout + done.stderr


def test_devices_tails_errors_and_leaks(standin, photos, tmp_path):
    (tmp_path / "script.py").write_text("""if True:
        import ctypes, os, sys, pytest, tarfeed, torch
        allocations = ctypes.CDLL("libcuda.so").standin_allocations
        fields = {"image": tarfeed.Image(size=20, dtype="float16"), "n": tarfeed.Int("cls")}
        def loader(**options):
            return tarfeed.Loader(sys.argv[1], fields, **{"batch_size": 7, "format": "torch"} | options)

        for options in ({"device": "auto"}, {"device": "cuda:1"}, {"device": torch.device("cuda"), "format": None}):
            for tail in ({}, {"pad_last": True}):
                with loader(**options, **tail) as on_gpu:
                    next(iter(on_gpu))
                    for got, expected in zip(on_gpu, loader(**tail), strict=True):
                        assert got.pop("__key__") == expected.pop("__key__")
                        assert all(got[name].is_cuda and torch.equal(got[name], expected[name]) for name in expected)
                    assert 0 < allocations() <= 2 * 6 * len(expected) + 1
                assert allocations() == 0

        assert not torch.is_tensor(next(iter(loader(device="auto", format="numpy")))["n"])
        with pytest.raises(ValueError, match='format="torch"'):
            iter(loader(device="auto", format=None))
        with pytest.raises(tarfeed.Error, match="no device cuda:2"):
            iter(loader(device="cuda:2"))
        os.environ["STANDIN_MEMORY"] = "5000"
        with pytest.raises(tarfeed.Error, match="out of memory.*smaller batch_size"):
            list(loader(device="cuda"))
        os.environ["STANDIN_DEVICES"] = "0"
        assert not next(iter(loader(device="auto")))["n"].is_cuda
        with pytest.raises(tarfeed.Error, match="no device.*nvidia-smi"):
            iter(loader(device="cuda"))
    """)
    output_of(on_standin(standin | {"STANDIN_DEVICES": 2}, tmp_path / "script.py", photos))


def test_the_benchmark_delivers_to_a_device(standin, photos):
    command = ["bench", photos, "--device", "auto", "--seconds", 0.1, "--batch-size", 4, "--json"]
    report = json.loads(output_of(run(sys.executable, "-m", "tarfeed", *command, env=standin)))
    assert report["device"] == "stand-in, not a GPU" and report["runs"][0]["samples"] > 0


@without_driver
def test_without_a_driver_cuda_is_an_error_and_auto_is_the_cpu(photos):
    fields = {"n": tarfeed.Int("cls")}
    with pytest.raises(tarfeed.Error, match=r'no CUDA driver.*"cpu" or "auto"'):
        iter(tarfeed.Loader(photos, fields, batch_size=2, device="cuda", format="torch"))
    assert isinstance(
        next(iter(tarfeed.Loader(photos, fields, batch_size=2, device="auto")))["n"], np.ndarray
    )


def test_the_committed_ptx_is_the_kernels_source_and_assembles(tmp_path):
    ptx = ROOT / "gpu/kernels/convert.ptx"
    assert output_of(run(sys.executable, ROOT / "scripts/build-ptx", "--print")) == ptx.read_text()
    ptxas = next(file.locate() for file in metadata.files("nvidia-cuda-nvcc-cu12") if file.name == "ptxas")
    for gpu in ("sm_70", "sm_90", "sm_100"):
        output_of(run(ptxas, f"-arch={gpu}", ptx, "-o", tmp_path / "kernel.cubin"))


def test_views_steps_and_pictures_of_sixteen_bits_reach_the_device_as_on_the_cpu(standin, tmp_path):
    deep = Image.fromarray(np.random.default_rng(0).integers(0, 2**16, (30, 40), "u2"))
    files = [
        encode(deep, "PNG"),
        b"bad",
        encode(photo()),
        encode(deep, "PNG"),
        encode(photo(1)),
        encode(photo(2)),
    ]
    shard = write_tar(tmp_path / "x.tar", [(f"{n}.png", file) for n, file in enumerate(files)])
    (tmp_path / "script.py").write_text("""if True:
        import sys, tarfeed, torch
        specs = [tarfeed.Image(size=20, dtype="float32", mean=(0.1, 0.2, 0.3))]
        specs += [tarfeed.Image(size=9, dtype="float16", layout="hwc", crop="random", views=3)]
        steps = [tarfeed.augment.RandAugment(), tarfeed.augment.RandomErasing(1, value="random")]
        specs += [tarfeed.Image(size=9, dtype="float16", augment=steps[:n], views=2) for n in (1, 2)]
        settings = {"batch_size": 4, "format": "torch", "on_error": "skip"}
        loaders = [tarfeed.Loader(sys.argv[1], specs, device=device, **settings) for device in ("cuda", "cpu")]
        print([got.is_cuda and torch.equal(got, expected) for batches in zip(*loaders) for got, expected in zip(*batches)])
    """)
    assert output_of(on_standin(standin, tmp_path / "script.py", shard)) == f"{[True] * 8}\n"
