"""Pixels against Pillow and torchvision."""

import io
import itertools
import math
import struct
import zlib

import ml_dtypes
import numpy as np
import pytest
import tarfeed
import torch
from PIL import Image, ImageOps
from support import encode, photo, write_tar
from torchvision import transforms as T
from torchvision.transforms import functional as F

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def load(source, format=None, **outputs):
    return next(iter(tarfeed.Loader(source, outputs, batch_size=len(tarfeed.open(source)), format=format)))


def shard_of(tmp_path, files):
    return write_tar(tmp_path / "x.tar", [(f"{n}.jpg", data) for n, data in enumerate(files)])


def opened(data):
    return Image.open(io.BytesIO(data))


def originals(source):
    return [opened(sample["jpg"]).convert("RGB") for sample in tarfeed.open(source)]


def assert_close(ours, theirs):
    """Rounding alone gives about 0.2, and a crop that is off by one pixel several times more."""
    for got, expected in zip(ours, theirs, strict=True):
        difference = np.abs(got.astype(int) - np.atleast_3d(np.asarray(expected)))
        assert difference.mean() < 0.4 and difference.max() <= 3


def cropped_as_reported(image, crop, size, interpolation=T.InterpolationMode.BILINEAR):
    left, top, width, height, flipped = map(int, crop)
    image = F.resized_crop(image, top, left, height, width, size, interpolation)
    return F.hflip(image) if flipped else image


@pytest.mark.parametrize(
    ("size", "resize"), [(224, 256), (64, None), ((48, 80), 90), (50, (60, 91)), (101, 64)]
)
def test_centre_crops_follow_torchvision(photos, size, resize):
    batch = load(photos, image=tarfeed.Image(size=size, resize=resize, layout="hwc"))
    assert_close(
        batch["image"], map(T.Compose([T.Resize(resize or size), T.CenterCrop(size)]), originals(photos))
    )


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic", "lanczos", "nearest"])
def test_random_crops_follow_torchvision(photos, interpolation):
    options = {"interpolation": interpolation, "layout": "hwc", "report_crop": True}
    batch = load(photos, image=tarfeed.Image(size=(96, 75), crop="random", flip=True, **options))
    mode = T.InterpolationMode(interpolation)
    pairs = zip(originals(photos), batch["image_crop"], strict=True)
    assert_close(batch["image"], (cropped_as_reported(image, crop, [96, 75], mode) for image, crop in pairs))
    assert batch["image_crop"].dtype == np.int32 and 15 < batch["image_crop"][:, 4].sum() < 45


def test_no_crop_stretches(photos):
    batch = load(photos, image=tarfeed.Image(size=(30, 200), crop="none", layout="hwc"))
    assert_close(batch["image"], map(T.Resize((30, 200)), originals(photos)))


def test_a_centre_crop_is_reported_in_the_pictures_pixels(tmp_path):
    path = shard_of(tmp_path, [encode(photo(0, 400, 200))])
    assert load(path, a=tarfeed.Image(size=50, resize=100, report_crop=True))["a_crop"].tolist() == [
        [150, 50, 100, 100, 0]
    ]


@pytest.mark.parametrize(
    ("width", "scale", "ratio"), [(80, (0.08, 1), (3 / 4, 4 / 3)), (150, (0.5, 0.9), (0.5, 2))]
)
def test_random_crops_are_drawn_as_torchvision_draws_them(tmp_path, width, scale, ratio):
    image, draws = photo(0, width, 60), 4000
    spec = tarfeed.Image(size=1, crop="random", scale=scale, ratio=ratio, report_crop=True)
    loader = tarfeed.Loader(shard_of(tmp_path, [encode(image)]), {"a": spec}, batch_size=draws, epochs=draws)
    ours = next(iter(loader))["a_crop"]
    torch.manual_seed(0)
    theirs = np.array([T.RandomResizedCrop.get_params(image, scale, ratio) for _ in range(draws)])[
        :, [1, 0, 3, 2]
    ]
    for column, limit in itertools.product(range(4), range(width)):
        # Kolmogorov and Smirnov's bound for one false alarm in a thousand.
        assert abs(
            (ours[:, column] <= limit).mean() - (theirs[:, column] <= limit).mean()
        ) < 1.95 * math.sqrt(2 / draws)


def with_alpha(image):
    image = image.copy()
    image.putalpha(Image.linear_gradient("L").resize(image.size))
    return image


def inks():
    values = np.array(photo().convert("CMYK"))
    values[..., 3] = np.arange(160)
    return Image.frombytes("CMYK", (160, 120), values.tobytes())


KINDS = {
    "grey": encode(photo().convert("L")),
    "cmyk": encode(inks()),
    "rgb jpeg": encode(photo(), keep_rgb=True),
    "progressive": encode(photo(), progressive=True),
    "restart markers": encode(photo(), restart_marker_blocks=3),
    "trailing bytes": encode(photo()) + b"more",
    "png": encode(photo(), "PNG"),
    "png alpha": encode(with_alpha(photo()), "PNG"),
    "png grey alpha": encode(with_alpha(photo()).convert("LA"), "PNG"),
    "png palette": encode(photo().quantize(13), "PNG", transparency=2),
    "png 1 bit": encode(photo().convert("1"), "PNG"),
    "webp": encode(photo(), "WEBP"),
    "webp alpha": encode(with_alpha(photo()), "WEBP", lossless=True, exact=True),
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_picture_decodes_as_in_pillow(tmp_path, kind):
    batch = load(
        shard_of(tmp_path, [KINDS[kind]] * 5),
        whole=tarfeed.Image(size=(120, 160), layout="hwc"),
        gray=tarfeed.Image(size=(120, 160), layout="hwc", mode="gray"),
        part=tarfeed.Image(size=40, crop="random", flip=True, layout="hwc", report_crop=True),
    )
    image = opened(KINDS[kind]).convert("RGBA")
    image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    assert np.array_equal(batch["whole"][0], image)
    assert_close(batch["gray"], [image.convert("L")] * 5)
    assert_close(batch["part"], (cropped_as_reported(image, crop, [40, 40]) for crop in batch["part_crop"]))


def test_sixteen_bits_are_scaled_not_clipped(tmp_path):
    deep = np.arange(0, 65536, 257, dtype=np.uint16).reshape(16, 16)
    batch = load(shard_of(tmp_path, [encode(Image.fromarray(deep), "PNG")]), a=tarfeed.Image(size=16))
    assert batch["a"][0].reshape(3, -1).tolist() == [list(range(256))] * 3


@pytest.mark.parametrize("size", [(1, 1), (3, 2), (1, 300), (900, 3), (2500, 1800)])
def test_pictures_of_extreme_sizes(tmp_path, size):
    path = shard_of(tmp_path, [encode(photo(0, *size))] * 4)
    spec = tarfeed.Image(size=16, crop="random", layout="hwc", report_crop=True)
    batch = load(path, centre=tarfeed.Image(size=16, layout="hwc"), random=spec)
    image = originals(path)[0]
    assert_close(batch["centre"], [F.center_crop(F.resize(image, 16), 16)] * 4)
    assert_close(
        batch["random"], (cropped_as_reported(image, crop, [16, 16]) for crop in batch["random_crop"])
    )


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_exif_orientation_is_applied_unless_it_is_turned_off(tmp_path, kind):
    files = []
    for orientation in range(10):
        exif = Image.Exif()
        exif[0x0112], exif.endian = orientation, "<>"[orientation % 2]
        files.append(encode(photo().convert("L" if orientation == 5 else "RGB"), kind, exif=exif))
    upright = tarfeed.Image(size=48, crop="random", layout="hwc", report_crop=True)
    batch = load(
        shard_of(tmp_path, files), a=upright, stored=tarfeed.Image(size=(120, 160), layout="hwc", exif=False)
    )
    turned = [ImageOps.exif_transpose(opened(data)).convert("RGB") for data in files]
    assert_close(batch["a"], map(cropped_as_reported, turned, batch["a_crop"], itertools.repeat([48, 48])))
    assert_close(batch["stored"], (opened(data).convert("RGB") for data in files))


@pytest.mark.parametrize(("mode", "layout"), list(itertools.product(["rgb", "gray"], ["chw", "hwc"])))
def test_floats_equal_torchvisions_to_the_bit(tmp_path, mode, layout):
    path = shard_of(tmp_path, [KINDS["png"], KINDS["grey"]])
    mean, std = (MEAN, STD) if mode == "rgb" else (0.5, 0.25)
    planes = load(path, "torch", a=tarfeed.Image(size=(31, 45), mode=mode))["a"]
    interleaved = load(path, "torch", a=tarfeed.Image(size=(31, 45), mode=mode, layout="hwc"))["a"]
    assert planes.shape == (2, 3 if mode == "rgb" else 1, 31, 45)
    assert torch.equal(planes.permute(0, 2, 3, 1), interleaved)
    expected = F.normalize(planes / 255, mean, std)
    expected = expected if layout == "chw" else expected.permute(0, 2, 3, 1)
    for ours, theirs in [
        (np.float32, torch.float32),
        (np.float16, torch.float16),
        (ml_dtypes.bfloat16, torch.bfloat16),
    ]:
        options = {"size": (31, 45), "mode": mode, "layout": layout, "mean": mean, "std": std}
        tensor = load(path, "torch", a=tarfeed.Image(dtype=theirs, **options))["a"]
        array = load(path, a=tarfeed.Image(dtype=ours, **options))["a"]
        assert tensor.dtype == theirs and torch.equal(tensor, expected.to(theirs))
        assert array.dtype == ours and np.array_equal(array.astype(np.float32), tensor.float())


@pytest.mark.parametrize("crop", ["random", "center"])
def test_a_mask_follows_its_image_and_keeps_its_values(tmp_path, crop):
    classes = np.random.default_rng(0).integers(0, 4, (120, 161), np.uint8)
    palette = Image.fromarray(classes, "P")
    palette.putpalette([9, 9, 9, 200, 0, 0, 0, 200, 0, 0, 0, 200])
    grey = Image.fromarray(classes)
    masks = [palette, grey, grey.convert("RGB"), Image.fromarray(classes.astype(np.uint16))] * 3
    members = [(f"{n}.jpg", encode(photo(n, 161, 120))) for n in range(12)]
    members += [(f"{n}.seg.png", encode(mask, "PNG")) for n, mask in enumerate(masks)]
    batch = load(
        write_tar(tmp_path / "x.tar", members),
        mask=tarfeed.Image("seg.png", size=56, mode="index", like="image", report_crop=True),
        image=tarfeed.Image(size=56, crop=crop, flip=crop == "random", report_crop=True),
    )
    assert np.array_equal(batch["mask_crop"], batch["image_crop"])
    nearest = T.InterpolationMode.NEAREST
    for mask, box in zip(batch["mask"], batch["image_crop"], strict=True):
        expected = cropped_as_reported(grey, box, [56, 56], nearest)
        assert np.array_equal(
            mask[0], expected if crop == "random" else F.center_crop(F.resize(grey, 56, nearest), 56)
        )


def test_like_scales_the_crop_to_a_picture_of_another_size(tmp_path):
    members = [("a.jpg", encode(photo(0, 100, 80))), ("a.png", encode(photo(0, 300, 240), "PNG"))]
    fields = {
        "small": tarfeed.Image("jpg", size=20, crop="random", flip=True, report_crop=True),
        "large": tarfeed.Image("png", size=60, like="small", report_crop=True),
    }
    (batch,) = tarfeed.Loader(write_tar(tmp_path / "x.tar", members), fields, batch_size=20, epochs=20)
    assert np.array_equal(batch["large_crop"], batch["small_crop"] * [3, 3, 3, 3, 1])


def test_each_output_draws_its_own_crop_whatever_else_is_asked_for(photos):
    view = tarfeed.Image(size=8, crop="random", report_crop=True)
    both = load(photos, first=view, second=view)
    assert (both["first_crop"] != both["second_crop"]).any(axis=1).mean() > 0.9
    assert np.array_equal(load(photos, second=view)["second"], both["second"])


def huge_png():
    data = bytearray(KINDS["png"])
    data[16:24] = struct.pack(">II", 60_000, 60_000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    return bytes(data)


BAD_PICTURES = {
    "JPEG is truncated": KINDS["grey"][:-300],
    "JPEG is damaged": b"\xff\xd8\xff\xd9",
    "PNG is truncated": KINDS["png"][:-3000],
    "PNG is damaged": KINDS["png"][:100] + b"oops" + KINDS["png"][104:],
    "WebP is truncated": KINDS["webp"][:-50],
    "60000 x 60000 pixels": huge_png(),
    "is empty": b"",
    'begins with "DDS': encode(photo(), "DDS"),
    "GIF is truncated": encode(photo(), "GIF")[:3000],
    "BMP is truncated": encode(photo(), "BMP")[:3000],
    "PNM is truncated": encode(photo(), "PPM")[:3000],
    "TIFF is truncated": encode(photo(), "TIFF")[:3000],
    "TIFF is of a kind that is not supported": encode(photo().convert("F"), "TIFF"),
}


@pytest.mark.parametrize("words", BAD_PICTURES)
def test_a_bad_picture_is_named_with_its_fault(tmp_path, words):
    path = shard_of(tmp_path, [KINDS["png"], BAD_PICTURES[words], b"a later fault"])
    with pytest.raises(tarfeed.Error, match=words) as caught:
        load(path, a=tarfeed.Image(size=8))
    assert (caught.value.shard, caught.value.key, caught.value.field) == (str(path), "1", "jpg")


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (KINDS["png"], "has colours"),
        (encode(Image.fromarray(np.full((4, 4), 300, np.uint16)), "PNG"), "value 300"),
    ],
    ids=["colours", "large values"],
)
def test_a_mask_that_does_not_fit_a_byte_is_refused(tmp_path, data, words):
    with pytest.raises(tarfeed.Error, match=words):
        load(shard_of(tmp_path, [data]), a=tarfeed.Image(size=4, mode="index"))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"size": 0}, "cannot be 0 x 0"),
        ({"size": -3}, "size is -3"),
        ({"size": 2.5}, "whole number"),
        ({"size": (1, 2, 3)}, "height, width"),
        ({"crop": "centre"}, 'use one of.*"center"'),
        ({"crop": "random", "resize": 9}, "only before a centre crop"),
        ({"crop": "random", "scale": (1, 0.5)}, "the lower first"),
        ({"scale": (0.5, 1)}, "only to a random crop"),
        ({"flip": 0.5}, "True or False"),
        ({"mean": MEAN}, "set dtype"),
        ({"dtype": "float32", "mean": (1, 2)}, "one for each channel"),
        ({"dtype": "float32", "std": 0}, "no std of zero"),
        ({"dtype": "float64"}, "use one of"),
        ({"dtype": "float32", "mode": "index"}, "use uint8"),
        ({"like": "other", "flip": True}, "leave out"),
        ({"source": "jpg;"}, "empty name"),
    ],
)
def test_senseless_arguments_are_refused_at_once(options, words):
    with pytest.raises((ValueError, TypeError), match=words):
        tarfeed.Image(**{"size": 8} | options)
