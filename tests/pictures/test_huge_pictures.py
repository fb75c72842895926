"""Huge JPEGs are shrunk in strips, with the pixels that decoding them whole gives."""

import shutil

import numpy as np
import pytest
import tarfeed
from PIL import Image
from support import encode, output_of, run_python, write_tar

SPECS = {
    "plain": {"size": 224},
    "random": {"size": (96, 150), "crop": "random", "scale": (0.8, 1.0), "flip": True, "dtype": "float32"},
    "bicubic": {"size": 128, "interpolation": "bicubic"},
    "lanczos": {"size": 64, "interpolation": "lanczos", "crop": "random", "scale": (0.8, 1.0), "flip": True},
    "gray": {"size": 100, "mode": "gray"},
    "padded": {"size": 200, "resize": 120},
}


def noise(width, height):
    coarse = np.random.default_rng(0).integers(0, 256, (height // 25, width // 25, 3), "u1")
    return Image.fromarray(coarse).resize((width, height), Image.NEAREST)


def turned(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


@pytest.fixture(scope="module")
def huge(tmp_path_factory):
    image = noise(3701, 3203)
    files = [
        encode(image),
        encode(image, subsampling=0, exif=turned(6)),
        encode(image, subsampling=1, exif=turned(3), restart_marker_rows=3),
        encode(image.convert("L")),
    ]
    members = [(f"{number}.jpg", file) for number, file in enumerate(files)]
    return write_tar(tmp_path_factory.mktemp("huge") / "x.tar", members)


def test_strips_give_the_pixels_of_a_whole_decode(huge, cache):
    def read(data, names=SPECS):
        fields = {name: tarfeed.Image("jpg", **SPECS[name]) for name in names}
        with tarfeed.Loader(data, fields, batch_size=4, epochs=1) as loader:
            return loader.read(), loader.stats()["seek_share"]

    # Outputs that share a picture share a whole decode, so each is read alone. The first teaches the seek points.
    whole, _ = read(tarfeed.open(huge).decode())
    shutil.rmtree(cache.with_name("seek-points"))
    for number, name in enumerate(SPECS):
        strips, share = read(huge, [name])
        assert share == min(number, 1) and np.array_equal(strips[name], whole[name]), name


def test_a_huge_photo_takes_far_less_memory_than_its_pixels(tmp_path):
    code = """
        peak = lambda: int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) << 10
        list(tarfeed.Loader(tarfeed.from_rows([{"n": 1}]), batch_size=1))
        before = peak()
        list(tarfeed.Loader(sys.argv[1], {"x": tarfeed.Image(size=224, resize=224)}, batch_size=1, threads=1))
        print(peak() - before)
    """
    shard = write_tar(tmp_path / "x.tar", [("0.jpg", encode(noise(7000, 7000)))])
    assert int(output_of(run_python(code, shard))) < 7000 * 7000 * 4 / 3
