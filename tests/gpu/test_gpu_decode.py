"""Decoding on the GPU, with the committed PTX executed by the stand-in. None of this has met a real GPU."""

import itertools
import json
import os
import random
import re
import shutil
import struct
import sys
from importlib import metadata

import numpy as np
import pytest
import tarfeed
import xxhash
from PIL import Image, ImageOps
from standin import call_on_standin, driver, environment, gpu_loader, on_standin
from support import ROOT, TARFEED, command, encode, output_of, photo, run, same, write_tar
from tarfeed import augment

KERNELS = ROOT / "gpu/kernels"
CROP = {"image": tarfeed.Image(size=(13, 18), crop="random", flip=True, report_crop=True)}


def noise(seed, width, height):
    """Sharp edges and saturated colours, which give long codes and values that must be clamped."""
    rng = np.random.default_rng(seed)
    return Image.fromarray(rng.choice(np.array([0, 90, 255], np.uint8), (height, width, 3)))


def jpeg(seed, width, height, **options):
    """A JPEG whose kind, tables and restart markers follow from the seed."""
    rng = random.Random(seed)
    picture = (noise if seed % 5 == 4 else photo)(seed, width, height).convert(
        "L" if seed % 4 == 3 else "RGB"
    )
    drawn = {"subsampling": seed % 4 % 3, "quality": rng.choice([20, 75, 90, 100])}
    drawn |= {
        "optimize": seed % 5 != 4 and rng.random() < 0.5,
        "restart_marker_blocks": rng.choice([0, 0, 1, 3, 7]),
    }
    return encode(picture, **drawn | options)


def shard_of(folder, files, seek_points=True):
    members = [
        (f"{n}.{name}", data)
        for n, file in enumerate(files)
        for name, data in (("jpg", file), ("cls", b"%d" % n))
    ]
    shard = write_tar(folder / "x.tar", members)
    if seek_points:
        command("index", "--jpeg", shard)
    return shard


def compare(data, fields, **settings):
    """Asserts that a pass equals the CPU's, and returns its statistics."""
    settings = {"batch_size": 8, "threads": 2} | settings
    with gpu_loader(data, fields, **settings) as on_gpu, tarfeed.Loader(data, fields, **settings) as on_cpu:
        got = list(on_gpu)
        for batch, expected in zip(got, on_cpu, strict=True):
            for name, rows in expected.items():
                wrong = [
                    key
                    for key, *pair in zip(batch["__key__"], batch[name], rows, strict=True)
                    if not same(*pair)
                ]
                assert not wrong, f"{name} differs from the CPU's in {wrong}"
        assert on_gpu.stats()["bad_samples"] == on_cpu.stats()["bad_samples"]
        return on_gpu.stats()


@pytest.mark.parametrize("decode", ["gpu", "cpu"])
@on_standin
def test_gpu_decode_and_delivery_follow_each_batchs_bucket(tmp_path, decode):
    shard = shard_of(tmp_path, [jpeg(n, 20 + 7 * (n % 5), 20 + 9 * (n % 4)) for n in range(24)])
    steps = [augment.RandomErasing(0.5)]
    fields = {
        "image": tarfeed.Image(size="bucket", flip=True, dtype="float32", augment=steps),
        "shape": tarfeed.Shape("jpg"),
    }
    settings = {
        "buckets": tarfeed.AspectBuckets([(8, 16), (20, 20), (12, 6)]),
        "batch_size": 3,
        "shuffle": True,
    }
    with gpu_loader(shard, fields, decode=decode, **settings) as on_gpu:
        got = list(on_gpu)
        assert same(got, list(tarfeed.Loader(shard, fields, **settings)))
        assert len({batch["image"].shape[2:] for batch in got}) == 3 and on_gpu.stats()["gpu_share"] == (
            decode == "gpu"
        )


@pytest.mark.parametrize("seek_points", [True, False], ids=["indexed", "searched"])
@on_standin
def test_gpu_decode_equals_the_cpu_for_every_size_subsampling_and_restart_interval(tmp_path, seek_points):
    rng = random.Random(seek_points)
    sizes = [
        (5, 1),
        (5, 5),
        (8, 8),
        (1, 1),
        (16, 16),
        (17, 9),
        (15, 33),
        (1, 40),
        (330, 250),
        (40, 300),
        (300, 20),
    ]
    sizes += [(rng.randint(5, 120), rng.randint(1, 120)) for _ in range(60)]
    shard = shard_of(tmp_path, [jpeg(n, *size) for n, size in enumerate(sizes)], seek_points)
    stats = compare(shard, CROP | {"label": tarfeed.Int("cls")}, shuffle=True)
    assert stats["gpu_share"] == 1 and (stats["seek_share"] > 0.5) == seek_points


@on_standin
def test_gpu_decode_learns_seek_points(tmp_path):
    shard = shard_of(tmp_path, [jpeg(n, 90, 70, quality=95) for n in range(4)], seek_points=False)
    with gpu_loader(shard, CROP, batch_size=4, epochs=1) as loader:
        assert list(loader) and loader.stats()["seek_share"] == 0
    stats = compare(shard, CROP)
    assert (stats["seek_share"], stats["gpu_share"]) == (1, 1)


@on_standin
def test_gpu_decode_equals_the_cpu_for_every_crop_filter_type_and_layout(tmp_path):
    shard = shard_of(tmp_path, [jpeg(n, 20 + n * 37 % 70, 18 + n * 53 % 60) for n in range(12)])
    normal = {"mean": (0.4, 0.5, 0.6), "std": 0.25}
    for settings in [
        {"size": 16, "resize": 20, "interpolation": "bicubic", "dtype": "float16", **normal},
        {"size": (9, 31), "crop": "none", "layout": "hwc"},
        {"size": (40, 100), "crop": "random", "interpolation": "random", "flip": True},
        {
            "size": (24, 33),
            "crop": "letterbox",
            "flip": True,
            "fill": (1, 2, 3),
            "dtype": "float32",
            **normal,
        },
        {"size": (24, 33), "crop": "letterbox", "flip": True, "interpolation": "bicubic"},
        {"size": 32, "crop": "shift", "resize": "none", "padding": 4, "flip": True},
        {"size": (1, 1), "crop": "random", "interpolation": "bicubic"},
        {"size": 15, "crop": "letterbox", "mode": "gray", "fill": (200, 0, 9)},
        {"size": 11, "crop": "random", "mode": "gray", "interpolation": "bicubic", "dtype": "float16"},
    ]:
        assert compare(shard, {"image": tarfeed.Image(**settings)})["gpu_share"] == 1, settings
    views = {
        "global": tarfeed.Image(size=14, crop="random", scale=(0.4, 1), views=2, report_crop=True),
        "local": tarfeed.Image(size=6, crop="random", scale=(0.05, 0.4), views=3, dtype="float16"),
        "gray": tarfeed.Image(size=9, like="global", mode="gray"),
    }
    assert compare(shard, views, batch_size=5, pad_last=True)["gpu_share"] == 1


@on_standin
def test_gpu_decode_takes_wide_rows_in_tiles_and_leaves_extreme_shrinking_to_the_cpu(tmp_path):
    shard = shard_of(tmp_path, [jpeg(2, 2500, 9), jpeg(0, 1100, 8)])
    for width, share in [(1300, 1), (37, 1), (11, 1), (5, 0.5)]:
        spec = tarfeed.Image(size=(3, width), crop="none", interpolation="bicubic")
        assert compare(shard, {"image": spec})["gpu_share"] == share, width


@on_standin
def test_gpu_decode_turns_pictures_upright(tmp_path):
    def turned(seed, orientation):
        exif = Image.Exif()
        exif[0x0112] = orientation
        return jpeg(seed, 43 + seed, 29 + seed, exif=exif)

    files = [turned(*pair) for pair in itertools.product(range(4), range(1, 9))]
    fields = CROP | {
        "whole": tarfeed.Image(size=20, crop="letterbox"),
        "stored": tarfeed.Image(size=9, exif=False),
    }
    assert compare(shard_of(tmp_path, files), CROP)["gpu_share"] == 1
    assert compare(tmp_path / "x.tar", fields)["gpu_share"] == 1


STEPS = {
    "timm": [augment.timm("rand-m9-mstd0.5-inc1-n4"), augment.RandomErasing(0.7, value="random")],
    "torchvision": [
        augment.RandAugment(3),
        augment.TrivialAugmentWide(interpolation="bilinear", fill=(9, 8, 7)),
    ],
    "policy": [
        augment.AutoAugment(),
        augment.RandomErasing(1, value=(1, 2, 3)),
        augment.RandomErasing(1, value="random_color"),
    ],
    "dino": [
        augment.ColorJitter(0.4, 0.4, 0.2, 0.5),
        augment.RandomGrayscale(0.2),
        augment.GaussianBlur((9, 5)),
        augment.RandomSolarize(128, 0.3),
    ],
    "motion": [
        augment.RandomAffine(40, (0.2, 0.2), (0.5, 2), 20, interpolation="bicubic"),
        augment.RandomVerticalFlip(),
    ],
}


@pytest.mark.parametrize("recipe", STEPS)
@on_standin
def test_gpu_decode_equals_the_cpu_for_every_augmentation(tmp_path, recipe):
    files = [jpeg(n, 40, 30) for n in range(7)] + [encode(Image.new("RGB", (20, 20), (9, 200, 9)))]
    settings = {"crop": "random", "flip": True, "augment": STEPS[recipe], "dtype": "float16"}
    fields = {"image": tarfeed.Image(size=(19, 35), views=5, mean=0.5, **settings)}
    if recipe != "policy":
        fields["gray"] = tarfeed.Image(size=(21, 17), views=2, mode="gray", **settings)
    assert compare(shard_of(tmp_path, files), fields)["gpu_share"] == 1


@on_standin
def test_gpu_decode_erases_bytes_in_either_layout(tmp_path):
    steps = [augment.RandomErasing(1, value=(1, 2, 3))]
    fields = {layout: tarfeed.Image(size=12, layout=layout, augment=steps) for layout in ("chw", "hwc")}
    compare(shard_of(tmp_path, [jpeg(0, 40, 30), encode(photo(), "PNG")]), fields)


@on_standin
def test_gpu_decode_leaves_other_formats_filters_and_functions_to_the_cpu(tmp_path):
    small = photo(0, 40, 30)
    others = [
        encode(small, "PNG"),
        encode(small, "WEBP"),
        encode(small, progressive=True),
        encode(small.convert("CMYK")),
    ]
    others += [encode(Image.fromarray(np.arange(1200, dtype="u2").reshape(30, 40) * 50), "PNG")]
    shard = shard_of(tmp_path, [file for n, other in enumerate(others) for file in (other, jpeg(n, 40, 30))])
    erased = tarfeed.Image(
        size=12, dtype="float32", views=2, augment=[augment.RandomErasing(1, value="random")]
    )
    for data in (shard, tarfeed.stream(shard)):
        assert compare(data, {"image": erased}, batch_size=4, shuffle=True)["gpu_share"] == 0.5
    for settings in (
        {"interpolation": "nearest"},
        {"interpolation": "lanczos"},
        {"augment": [ImageOps.flip]},
    ):
        assert compare(shard, {"image": tarfeed.Image(size=12, **settings)})["gpu_share"] == 0


def with_huge_quantisers(file):
    """A file whose bits are sound, and whose values are beyond those on which decoders agree."""
    start = file.index(b"\xff\xdb") + 5
    return file[:start] + b"\xff" * 64 + file[start + 64 :]


def scrambled(file, seed):
    rng, file = random.Random(seed), bytearray(file)
    for _ in range(1 + seed % 4):
        file[rng.randrange(len(file) * 2 // 3, len(file) - 2)] = rng.randrange(255)
    return bytes(file)


def forge_seek_points(shard, files, change):
    """Has `change` alter the bit of each of the index's points, and gives them a checksum that fits."""
    index = shard.with_name(shard.name + ".tfi")
    data = bytearray(index.read_bytes())
    entries = struct.iter_unpack("<8sQQQ", data[48 : 48 + 32 * int.from_bytes(data[40:48], "little")])
    sections = {tag.rstrip(b"\0"): (offset, length) for tag, offset, length, _ in entries}
    offset, length = sections[b"jpegend"]
    ends = (sections[b"jpeg"][0] + np.frombuffer(data[offset : offset + length], "<u8")[::2]).tolist()
    for file, start, end in zip(files, [sections[b"jpeg"][0], *ends], ends, strict=False):
        points = np.frombuffer(data[start + 12 : end], "<u8")
        bits = points % (1 << 28)
        data[start + 12 : end] = (points - bits + change(bits).astype("<u8")).tobytes()
        checksum = xxhash.xxh3_64_intdigest(bytes(data[start + 8 : end]), xxhash.xxh3_64_intdigest(file))
        data[start : start + 8] = checksum.to_bytes(8, "little")
    index.write_bytes(data)


@on_standin
def test_gpu_decode_deals_with_damaged_files_as_the_cpu_does(tmp_path):
    good = [jpeg(n, 70, 50, quality=100) for n in range(30)]
    files = [scrambled(file, n) if n % 2 else file for n, file in enumerate(good)]
    files[4], files[6], files[12] = good[4][:-300], b"", with_huge_quantisers(good[4])
    shard, fields = shard_of(tmp_path, files), CROP | {"label": tarfeed.Int("cls")}
    for on_error in ("skip", "replace"):
        stats = compare(shard, fields, on_error=on_error)
        assert stats["bad_samples"] > 5 and 0.3 < stats["gpu_share"] < 1
    errors = []
    for loader in (gpu_loader, tarfeed.Loader):
        with pytest.raises(tarfeed.Error) as raised:
            list(loader(shard, fields, batch_size=8))
        errors.append(str(raised.value))
    assert errors[0] == errors[1]


@on_standin
def test_gpu_decode_hands_back_what_it_doubts_and_closes_up_the_rows_that_are_then_skipped(tmp_path):
    good = [jpeg(n, 70, 50, quality=100, restart_marker_blocks=0) for n in range(6)]
    shard = shard_of(tmp_path, [*good[:2], with_huge_quantisers(good[4]), encode(photo(), "PNG"), *good[2:]])
    fields = {"image": tarfeed.Image(size=12, crop="none", views=2), "label": tarfeed.Int("cls")}
    stats = compare(shard, fields)
    assert (stats["seek_share"], stats["gpu_share"]) == (6 / 8, 6 / 8)

    # Points that vouch for a file whose scan has since become ones, which are no word of any code.
    broken = good[1][:-18] + b"\xff\0" * 8 + b"\xff\xd9"
    shard = shard_of(tmp_path, [good[0], good[1], good[2], encode(photo(), "PNG")])
    before = shard.stat()
    shard.write_bytes(shard.read_bytes().replace(good[1], broken))
    os.utime(shard, ns=(before.st_atime_ns, before.st_mtime_ns))
    forge_seek_points(shard, [good[0], broken, good[2]], lambda bits: bits)
    for on_error in ("skip", "replace"):
        driver["LAUNCHES"] = 0
        assert compare(shard, fields, on_error=on_error, epochs=1)["bad_samples"] == 1
        assert driver["LAUNCHES"] == 2 * 4 + 1, "the device goes over the batch twice, and then converts it"


def decode_from_forged_points(folder):
    files = [jpeg(n, 90, 70, quality=100) for n in range(10)]
    rng = np.random.default_rng(0)
    for change in (lambda bits: bits // 50, lambda bits: bits + 3, rng.permutation):
        shard = shard_of(folder, files)
        forge_seek_points(shard, files, change)
        with gpu_loader(shard, CROP, batch_size=1, prefetch=1) as loader:
            assert len(list(loader)) == len(files) and loader.stats()["gpu_share"] < 0.5
        shard.with_name(shard.name + ".tfi").unlink()


def test_gpu_decode_stays_in_its_memory_whatever_the_seek_points_say(tmp_path):
    output_of(call_on_standin(decode_from_forged_points, tmp_path))


def decode_sharp_edges(folder):
    steps = [augment.GaussianBlur(5), augment.RandomRotation(30, interpolation="bicubic")]
    spec = tarfeed.Image(size=(20, 40), crop="none", interpolation="bicubic", augment=steps)
    compare(shard_of(folder, [jpeg(4, 30, 20), jpeg(14, 30, 20), jpeg(2, 2500, 9)]), {"image": spec})


@pytest.mark.parametrize(
    ("file", "old", "new", "test", "said"),
    [
        (
            "blocks.cu",
            "    }\n    __syncthreads();",
            "    }",
            decode_sharp_edges,
            "stand-in: (race|unwritten)",
        ),
        ("resize.cu", "    __syncwarp();\n  }\n}", "  }\n}", decode_sharp_edges, "stand-in: race"),
        ("augment.cu", "old pixels.\n  __syncthreads();", "\n", decode_sharp_edges, "stand-in: race"),
        (
            "blocks.cu",
            "min(bit / 32 + ahead, last_word)",
            "bit / 32 + ahead",
            decode_from_forged_points,
            "stand-in: unwritten",
        ),
        (
            "colour.cu",
            "clamp(x / 2 + n - 1, left, right)",
            "max(int(x / 2 + n - 1), left)",
            decode_sharp_edges,
            "not decode test photos|stand-in",
        ),
    ],
    ids=["tables", "lines", "blur", "load", "edge"],
)
def test_gpu_decode_fails_when_a_barrier_or_a_clamp_is_removed(tmp_path, file, old, new, test, said):
    source = shutil.copytree(KERNELS, tmp_path / "kernels") / file
    assert source.read_text().count(old) == 1
    source.write_text(source.read_text().replace(old, new))
    output_of(run(sys.executable, ROOT / "scripts/build-ptx", source))
    done = call_on_standin(test, tmp_path, env={"STANDIN_PTX": source.with_suffix(".ptx")})
    assert done.returncode != 0 and re.search(said, done.stderr), done.stderr


def test_gpu_decode_passes_what_those_removals_fail(tmp_path):
    output_of(call_on_standin(decode_sharp_edges, tmp_path))


def test_gpu_decode_is_refused_where_the_device_gives_other_bits(tmp_path, photos):
    (tmp_path / "colour.ptx").write_text((KERNELS / "colour.ptx").read_text().replace("45940", "45900"))
    done = run(
        TARFEED,
        "bench",
        photos,
        "--decode",
        "gpu",
        env=environment() | {"STANDIN_PTX": tmp_path / "colour.ptx"},
    )
    assert done.returncode != 0 and re.search('resized images differ.*decode="cpu"', done.stderr, re.S), (
        done.stderr
    )


def test_gpu_decode_kernels_are_their_source_and_assemble_without_spills(tmp_path):
    sources = list(shutil.copytree(KERNELS, tmp_path / "kernels").glob("*.cu"))
    output_of(run(sys.executable, ROOT / "scripts/build-ptx", *sources))
    ptxas = next(file.locate() for file in metadata.files("nvidia-cuda-nvcc-cu12") if file.name == "ptxas")
    for ptx in [source.with_suffix(".ptx") for source in sources]:
        assert ptx.read_text() == (KERNELS / ptx.name).read_text(), "run scripts/build-ptx"
        for gpu in ("sm_60", "sm_80", "sm_90", "sm_120"):
            done = run(ptxas, "--verbose", f"-arch={gpu}", ptx, "-o", tmp_path / "kernel.cubin")
            spills = re.findall(r"(\d+) bytes (?:spill|stack frame)", done.stderr)
            assert done.returncode == 0 and set(spills) == {"0"}, done.stderr


@on_standin
def test_gpu_decode_stays_within_its_instructions_and_sends_less_than_pixels(tmp_path):
    shard = shard_of(tmp_path, [encode(photo(0, 500, 375), quality=90, subsampling=0)])
    fields = {"image": tarfeed.Image(size=224, resize=256)}
    with gpu_loader(shard, fields, batch_size=1, epochs=1) as loader:
        with gpu_loader(shard, CROP, batch_size=1, epochs=1) as first_use:
            list(first_use)
        driver["INSTRUCTIONS"] = driver["BUS_BYTES"] = 0
        list(loader)
    assert 500_000 < driver["INSTRUCTIONS"] < 1_250_000
    assert driver["BUS_BYTES"] < 224 * 224 * 3 / 2


@on_standin
def test_gpu_decode_goes_in_waves_when_a_batch_outgrows_the_scratch_space(tmp_path):
    shard = shard_of(tmp_path, [jpeg(n, 40, 40) for n in range(9)])
    spec = {"image": tarfeed.Image(size=9, crop="none", augment=[augment.RandomSolarize(99, 1)])}
    with (
        gpu_loader(shard, spec, batch_size=1, prefetch=1) as on_gpu,
        tarfeed.Loader(shard, spec, batch_size=1) as on_cpu,
    ):
        assert same(on_gpu.read(3), on_cpu.read(3))
        driver["LAUNCHES"] = 0
        assert same(on_gpu.read(6), on_cpu.read(6)) and driver["LAUNCHES"] == 2 * 5 + 1


def test_gpu_decode_in_the_benchmark(photos):
    options = ["--decode", "gpu", "--seconds", 0.01, "--batch-size", 1, "--threads", 1, "--json"]
    report = json.loads(output_of(run(TARFEED, "bench", photos, *options, env=environment())))
    assert report["device"] == "stand-in, not a GPU" and report["runs"][0]["gpu_share"] == 1
    assert "needs a GPU" in run(TARFEED, "bench", photos, *options, "--device", "cpu").stderr


def test_gpu_decode_needs_torch_on_a_gpu(photos):
    for settings in ({}, {"format": "torch"}, {"device": "auto"}, {"device": "cuda", "format": "jax"}):
        with pytest.raises(ValueError, match='decode="gpu" needs torch tensors on a GPU'):
            tarfeed.Loader(photos, CROP, batch_size=2, decode="gpu", **settings)
    with pytest.raises(ValueError, match=r'decode is "cuda".*cpu.*gpu'):
        tarfeed.Loader(photos, CROP, batch_size=2, decode="cuda")
