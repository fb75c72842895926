"""The CUDA path, on a stand-in for the driver. None of this shows that it works on a real GPU."""

import ctypes.util
import json
import os
import shutil
import signal
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import tarfeed
from PIL import Image
from recordings import film, scenes, tones
from standin import driver, environment, gpu_loader, on_standin
from support import NUMBER, ROOT, TARFEED, encode, output_of, photo, run, write_tar

GPU_CHECK = [ROOT / "scripts/gpu-check", "--samples", 6, "--batch-size", 2, "--size", 32]
SMALL = {"image": tarfeed.Image(size=8, crop="random", scale=(0.01, 0.02), dtype="float16")}
without_driver = pytest.mark.skipif(ctypes.util.find_library("cuda"), reason="this machine has a CUDA driver")


@pytest.fixture(scope="module")
def standin():
    return environment()


@pytest.fixture(scope="module")
def gpu_check(tmp_path_factory):
    """The command, with photos that are small enough for the stand-in."""
    folder = tmp_path_factory.mktemp("photos")
    for n in range(3):
        photo(n, 40 + n, 30).save(folder / f"{n}.jpg", quality=95, subsampling=n)
    return [*GPU_CHECK, "--photos", folder]


def with_torch(env, *command):
    return run(sys.executable, ROOT / "tests/standin/run_on_standin.py", *command, env=env)


def test_gpu_check_passes_from_the_wheel_and_prints_every_figure(standin, gpu_check):
    (wheel,) = (ROOT / "dist").glob("tarfeed-*.whl")
    lines = output_of(with_torch(standin, *gpu_check, wheel, "--seconds", 0.01, "--steps", 1)).splitlines()
    assert [line.split()[-1] for line in lines[2:9]] == ["ok"] * 7
    assert any(line.startswith("copy bandwidth") for line in lines)
    timed = [line.split("  ")[0] for line in lines if line.endswith(" cores")]
    assert timed == ["tarfeed, decode=cpu", "tarfeed, decode=gpu", "torchvision nvJPEG"]
    assert [line.split()[0] for line in lines[-3:] if line.endswith("%")] == ["tarfeed,", "tarfeed,", "torch"]


@pytest.mark.parametrize("wait", ["HOST", "COPY", "CALLER"])
def test_gpu_check_fails_if_any_wait_is_left_out(standin, gpu_check, wait):
    done = with_torch(standin | {f"STANDIN_SKIP_{wait}": 1}, *gpu_check, "--checks-only")
    assert done.returncode != 0 and ("WRONG" in done.stdout or "stand-in: unwritten" in done.stderr), (
        done.stderr
    )


def test_devices_tails_errors_and_leaks(standin, photos, tmp_path):
    (tmp_path / "script.py").write_text("""if True:
        import sys, pytest, tarfeed, torch
        from standin import driver
        def allocations():
            return driver["ALLOCATIONS"] - driver["FREES"]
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
                    assert 0 < allocations() <= 2 * 6 * len(expected) + 2
                assert allocations() == 0

        assert not torch.is_tensor(next(iter(loader(device="auto", format="numpy")))["n"])
        with pytest.raises(ValueError, match='format="torch"'):
            iter(loader(device="auto", format=None))
        with pytest.raises(tarfeed.Error, match="no device cuda:2"):
            iter(loader(device="cuda:2"))
        driver["MEMORY"] = 20_000
        with pytest.raises(tarfeed.Error, match="out of memory.*smaller batch_size"):
            list(loader(device="cuda"))
        torch.cuda.empty_cache = lambda: driver.__setitem__("MEMORY", 1 << 30)
        assert len(list(loader(device="cuda"))) == 9
        assert driver["CALLS_UNDER_GIL"] == 0

        torch.cuda.is_available = lambda: False
        with pytest.raises(tarfeed.Error, match="this build of torch cannot use the GPU"):
            iter(loader(device="auto"))
        torch.cuda.synchronize()
        driver["INIT_ERROR"] = 803
        with pytest.raises(tarfeed.Error, match="cannot start CUDA.*803.*kernel module"):
            iter(loader(device="auto"))
        driver["INIT_ERROR"] = driver["DEVICES"] = 0
        assert not next(iter(loader(device="auto", decode="gpu")))["n"].is_cuda
        with pytest.raises(tarfeed.Error, match="no device.*nvidia-smi"):
            iter(loader(device="cuda"))
    """)
    output_of(with_torch(standin | {"STANDIN_DEVICES": 2}, tmp_path / "script.py", photos))


def test_the_benchmark_delivers_to_a_device(standin, photos):
    command = ["bench", photos, "--device", "auto", "--seconds", 0.1, "--batch-size", 1, "--json"]
    report = json.loads(output_of(run(sys.executable, "-m", "tarfeed", *command, env=standin)))
    assert report["device"] == "stand-in, not a GPU" and report["runs"][0]["samples"] > 0


@without_driver
def test_without_a_driver_cuda_is_an_error_and_auto_is_the_cpu(photos):
    fields = {"n": tarfeed.Int("cls")}
    with pytest.raises(tarfeed.Error, match=r'no CUDA driver.*"cpu"'):
        iter(tarfeed.Loader(photos, fields, batch_size=2, device="cuda", format="torch"))
    assert isinstance(
        next(iter(tarfeed.Loader(photos, fields, batch_size=2, device="auto")))["n"], np.ndarray
    )


@without_driver
def test_only_the_drivers_own_library_is_loaded_and_a_broken_one_is_never_passed_over(
    standin, photos, tmp_path
):
    shutil.copy(standin["LD_LIBRARY_PATH"] / "libcuda.so.1", tmp_path / "libcuda.so")
    command = [TARFEED, "bench", photos, "--device", "auto", "--seconds", 0.01, "--json"]
    assert json.loads(output_of(run(*command, env={"LD_LIBRARY_PATH": tmp_path})))["device"] == "cpu"
    (tmp_path / "libcuda.so.1").write_bytes(b"cut short")
    assert "driver cannot be loaded" in run(*command, env={"LD_LIBRARY_PATH": tmp_path}).stderr
    said = run(*command, env=standin | {"STANDIN_INIT_ERROR": 34}).stderr
    assert "stubs folder" in said and "earlier kernel" not in said


@on_standin
def test_nothing_is_freed_before_closing_and_no_call_holds_the_gil(photos):
    data = tarfeed.open(photos).map(lambda sample: sample | {"list": [1] * 60 * int(sample["cls"])})
    with gpu_loader(data, SMALL | {"list": tarfeed.Array("list", pad=0)}, batch_size=4) as loader:
        start = loader.state_dict()
        loader.read()
        frees = driver["FREES"]
        for size in (1, 9, 20):
            loader.read(size)
        loader.load_state_dict(start)
        assert len(list(loader)) == 15
        allocations = driver["ALLOCATIONS"]
        assert len(list(loader)) == 15 and driver["FREES"] == frees
        assert driver["ALLOCATIONS"] - allocations < 15
    assert driver["FREES"] == driver["ALLOCATIONS"] and driver["CALLS_UNDER_GIL"] == 0


@on_standin
def test_a_stalled_gpu_holds_up_neither_ctrl_c_nor_closing(photos):
    with gpu_loader(photos, SMALL, batch_size=2, prefetch=1) as loader:
        loader.read()
        driver["STALL"] = 1
        loader._bound.delivery.from_native = lambda name, array: None
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            list(loader)
    assert driver["FREES"] < driver["ALLOCATIONS"], "memory that the GPU may still use is not freed"
    assert not any("tarfeed" in name.read_text() for name in Path("/proc/self/task").glob("*/comm"))


@on_standin
def test_a_forked_child_is_told_that_cuda_does_not_survive(ten):
    with gpu_loader(ten, NUMBER, batch_size=2, decode="cpu") as loader:
        loader.read()
        if (child := os.fork()) == 0:
            try:
                loader.read()
            except tarfeed.Error as error:
                os._exit("start processes with spawn" not in str(error))
            os._exit(2)
        assert os.waitpid(child, 0)[1] == 0 and loader.read()["n"].tolist() == [2, 3]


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
    assert output_of(with_torch(standin, tmp_path / "script.py", shard)) == f"{[True] * 8}\n"


def test_sound_clips_and_several_pictures_reach_the_device_as_on_the_cpu(standin, tmp_path):
    members = []
    for n in range(6):
        members += [(f"{n}.{at}.jpg", encode(photo(at, 40, 32))) for at in range(1 + n % 3)]
        members.append(
            (f"{n}.mp4", b"bad" if n == 1 else film(scenes(1 + n), sound=tones(0.1 + n / 20, 16_000)))
        )
    (tmp_path / "script.py").write_text("""if True:
        import sys, tarfeed, torch
        floats = {"size": 9, "dtype": "float16", "mean": 0.5, "augment": [tarfeed.augment.RandomErasing(0.5)]}
        specs = [tarfeed.Audio("mp4", rate=8000), tarfeed.Audio("mp4", rate=8000, seconds=0.2, channels=2)]
        specs += [tarfeed.Video(frames=4, **floats), tarfeed.Image("*.jpg", most=3, views=2, **floats)]
        specs += [tarfeed.Image("*.jpg", most=4, size=9), tarfeed.Image("0.jpg", **floats)]
        settings = {"batch_size": 4, "format": "torch", "on_error": "skip"}
        loaders = [tarfeed.Loader(sys.argv[1], specs, device="cuda", decode="gpu", **settings)]
        loaders += [tarfeed.Loader(sys.argv[1], specs, **settings)]
        print([got.is_cuda and torch.equal(got, expected) for batches in zip(*loaders) for got, expected in zip(*batches)])
    """)
    shard = write_tar(tmp_path / "x.tar", members)
    assert output_of(with_torch(standin, tmp_path / "script.py", shard)) == f"{[True] * 22}\n"
