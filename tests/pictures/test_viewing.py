"""Pictures as a viewer shows them, their stored values, and their 16 bits, against Pillow and tifffile."""

import io
import struct
import zlib

import numpy as np
import pytest
import tarfeed
import tifffile
from PIL import Image, ImageOps
from support import encode, photo, same, write_tar


def data_of(tmp_path, *samples):
    members = [(f"{n}.{name}", file) for n, sample in enumerate(samples) for name, file in sample.items()]
    return tarfeed.open(write_tar(tmp_path / "x.tar", members))


def first(data, *specs):
    outputs = [output[0] for output in tarfeed.Loader(data, specs, batch_size=1).read()]
    return outputs if len(outputs) > 1 else outputs[0]


def whole(source, picture, **settings):
    return tarfeed.Image(source, size=picture.size[::-1], layout="hwc", **settings)


def tagged(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


def upright(picture, orientation):
    return ImageOps.exif_transpose(Image.open(io.BytesIO(encode(picture, "PNG", exif=tagged(orientation)))))


def chunk(name, body):
    return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))


def png_with_late_exif(picture, orientation):
    file = encode(picture, "PNG")
    return file[:-12] + chunk(b"eXIf", tagged(orientation).tobytes()[6:]) + file[-12:]


def tiff(array, **options):
    tifffile.imwrite(file := io.BytesIO(), array, **options)
    return file.getvalue()


def deep_png(array):
    """Pillow writes 16 bits only in grey."""
    height, width, bands = np.atleast_3d(array).shape
    header = struct.pack(">IIBBBBB", width, height, 16, [0, 4, 2, 6][bands - 1], 0, 0, 0)
    lines = b"".join(b"\0" + line.astype(">u2").tobytes() for line in array)
    return (
        b"\x89PNG\r\n\x1a\n"
        + chunk(b"IHDR", header)
        + chunk(b"IDAT", zlib.compress(lines))
        + chunk(b"IEND", b"")
    )


TURNED = {
    "png": lambda picture, n: encode(picture, "PNG", exif=tagged(n)),
    "late.png": png_with_late_exif,
    "webp": lambda picture, n: encode(picture, "WEBP", lossless=True, exif=tagged(n)),
    "tiff": lambda picture, n: tiff(np.asarray(picture), extratags=[(274, "H", 1, n)]),
    "big.tiff": lambda picture, n: tiff(np.asarray(picture), extratags=[(274, "H", 1, n)], bigtiff=True),
}


@pytest.mark.parametrize("name", TURNED)
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_way_to_a_picture_turns_it_upright(tmp_path, name, orientation):
    stored = photo(0, 13, 7)
    data, shown = data_of(tmp_path, {name: TURNED[name](stored, orientation)}), upright(stored, orientation)
    by_pillow = data.map(lambda sample: {name: Image.open(io.BytesIO(sample[name]))})
    for source in (
        data,
        data.decode().map(dict),
        data.decode("pil").map(dict),
        data.decode("stored").cache(),
        by_pillow,
    ):
        assert np.array_equal(first(source, whole(name, shown)), shown)
    for source in (data, data.decode(exif=False).map(dict)):
        assert np.array_equal(first(source, whole(name, stored, exif=False)), stored)
    assert np.array_equal(first(data, tarfeed.Array(name)), stored)


def with_alpha(mode):
    picture = photo(0, 32, 24).convert(mode)
    picture.putalpha(photo(1, 32, 24).convert("L").point(lambda value: 4 * value - 400))
    return picture


TRANSPARENT = {
    "png": encode(with_alpha("RGB"), "PNG"),
    "grey.png": encode(with_alpha("L"), "PNG"),
    "palette.png": encode(with_alpha("RGB").quantize(40), "PNG"),
    "keyed.png": encode(photo(0, 32, 24).convert("L"), "PNG", transparency=128),
    "webp": encode(with_alpha("RGB"), "WEBP", lossless=True, exact=True),
    "tiff": encode(with_alpha("RGB"), "TIFF"),
    "gif": encode(photo(0, 32, 24).quantize(8), "GIF", transparency=3),
}


@pytest.mark.parametrize("name", TRANSPARENT)
@pytest.mark.parametrize("settings", [{}, {"background": 0}, {"background": (10, 200, 90)}])
def test_transparency_is_blended_as_in_pillow(tmp_path, name, settings):
    data, stored = (
        data_of(tmp_path, {name: TRANSPARENT[name]}),
        Image.open(io.BytesIO(TRANSPARENT[name])).convert("RGBA"),
    )
    behind = Image.new(
        "RGB", stored.size, tuple(np.broadcast_to(settings.get("background", 255), 3).tolist())
    )
    shown = Image.alpha_composite(behind.convert("RGBA"), stored).convert("RGB")
    assert shown != stored.convert("RGB") and np.array_equal(data.decode(**settings)[0][name], shown)
    for source in (
        data,
        tarfeed.from_rows([{name: stored}]),
        tarfeed.from_rows([{name: np.asarray(stored)}]),
    ):
        assert np.array_equal(first(source, whole(name, shown, **settings)), shown)
    assert np.array_equal(
        first(data, whole(name, shown, mode="gray", **settings))[..., 0], shown.convert("L")
    )
    assert np.array_equal(first(data, whole(name, shown, background=None)), stored.convert("RGB"))


@pytest.mark.parametrize("setting", [{"exif": False}, {"background": None}])
def test_an_output_that_a_decode_contradicts_is_refused(photos, setting):
    data, (name,) = tarfeed.open(photos), setting
    usual, special = tarfeed.Image(size=8), tarfeed.Image(size=8, **setting)
    for source, spec in [
        (data.decode(**setting), usual),
        (data.decode().select(bool), special),
        (data.decode(**setting).map(dict), usual),
    ]:
        with pytest.raises(ValueError, match=f"give both the same {name}"):
            first(source, spec)
    for source in (data.decode(), data.decode(images=None).map(dict), data.decode(**setting).map(dict)):
        assert np.array_equal(first(source, special), first(data, special))


def test_a_mask_is_refused_only_if_decode_has_changed_its_values(tmp_path):
    values = np.arange(12, dtype="u1").reshape(3, 4)
    palette = Image.fromarray(values)
    palette.putpalette([20 * n for n in range(12) for _ in range(3)])
    spec = tarfeed.Image("png", size=(3, 4), mode="index")
    for file in (encode(palette, "PNG"), deep_png(values)):
        data = data_of(tmp_path, {"png": file})
        with pytest.raises(ValueError, match='images="stored"'):
            first(data.decode().map(dict), spec)
        assert np.array_equal(first(data.decode("stored").map(dict), spec)[0], values)
    assert np.array_equal(
        first(data_of(tmp_path, {"png": encode(Image.fromarray(values), "PNG")}).decode().map(dict), spec)[0],
        values,
    )


def test_a_mask_stays_on_a_photo_that_is_turned(tmp_path):
    stored = photo(0, 40, 24).convert("L")

    def aligned(orientation, mask, stage=lambda data: data, photo_exif=True, mask_exif=True):
        data = data_of(tmp_path, {"png": TURNED["png"](stored, orientation), "mask.png": encode(mask, "PNG")})
        settings = {"size": 16, "interpolation": "nearest"}
        image = tarfeed.Image("png", crop="random", flip=True, mode="gray", exif=photo_exif, **settings)
        return np.array_equal(
            *first(
                stage(data),
                image,
                tarfeed.Image("mask.png", like="0", mode="index", exif=mask_exif, **settings),
            )
        )

    # The shape of the mask tells which pixels it was drawn on, unless the photo is only turned over.
    assert aligned(6, stored) and aligned(6, upright(stored, 6).copy().point(lambda value: value))
    assert aligned(3, stored, photo_exif=False) and aligned(
        3, Image.fromarray(np.asarray(upright(stored, 3))), mask_exif=False
    )
    for orientation, stage in [(3, lambda data: data), (6, lambda data: data.decode().map(dict))]:
        with pytest.raises(tarfeed.Error, match="has no orientation of its own"):
            aligned(orientation, stored, stage)


@pytest.mark.parametrize(
    ("shape", "settings", "scaled", "box"),
    [
        ((400, 200), {}, (200, 100), (70, 0, 130, 100)),
        ((120, 600), {}, (60, 300), (0, 100, 60, 200)),
        ((400, 200), {"resize": 60}, (200, 100), (70, 0, 130, 100)),
        ((400, 200), {"resize": 120}, (240, 120), (90, 10, 150, 110)),
    ],
)
def test_a_centre_crop_of_any_shape_covers_its_output(tmp_path, shape, settings, scaled, box):
    picture = photo(0, *shape)
    got = first(
        data_of(tmp_path, {"png": encode(picture, "PNG")}),
        tarfeed.Image(size=(100, 60), layout="hwc", **settings),
    )
    assert np.abs(got.astype(int) - picture.resize(scaled, Image.Resampling.BILINEAR).crop(box)).max() <= 2


def noise(*shape, dtype="u2"):
    return np.random.default_rng(0).integers(0, 60_000, shape).astype(dtype)


@pytest.mark.parametrize("bands", [1, 2, 3, 4])
def test_sixteen_bits_reach_floats(tmp_path, bands):
    values = noise(9, 14, bands)
    shown = values[..., : 1 if bands < 3 else 3] / 65535 * np.ones(3)
    shown = shown if bands % 2 else shown * (alpha := values[..., -1:] / 65535) + 1 - alpha
    spec = tarfeed.Image("png", size=(9, 14), dtype="float32", mean=(0.1, 0.2, 0.3), std=0.5)
    files = [deep_png(values)]
    if bands != 2:
        files.append(tiff(values.squeeze(), photometric="rgb" if bands > 1 else None))
    for file in files:
        data = data_of(tmp_path, {"png": file})
        for source in (data, data.decode("stored").map(dict)):
            assert (
                np.abs(first(source, spec).transpose(1, 2, 0) - (shown - [0.1, 0.2, 0.3]) / 0.5).max() < 2e-5
            )


@pytest.mark.parametrize("interpolation", ["bilinear", "nearest"])
def test_sixteen_bits_are_turned_cropped_and_flipped_as_in_pillow(tmp_path, interpolation):
    values = noise(40, 64) // 64  # As from a sensor of 10 bits, of which 8-bit pixels would keep 2.
    data = data_of(tmp_path, *[{"png": encode(Image.fromarray(values), "PNG", exif=tagged(6))}] * 8)
    settings = {"crop": "random", "flip": True, "interpolation": interpolation, "report_crop": True}
    images, crops = tarfeed.Loader(
        data, [tarfeed.Image(size=16, mode="gray", dtype="float32", **settings)], batch_size=8
    ).read()
    for image, (left, top, width, height, flipped) in zip(images, crops, strict=True):
        part = Image.fromarray(np.rot90(values, -1)[top : top + height, left : left + width].astype("f4"))
        expected = np.asarray(part.resize((16, 16), Image.Resampling[interpolation.upper()]))
        assert np.abs(image[0] * 65535 - (expected[:, ::-1] if flipped else expected)).max() < 1.1


def by_pillow(picture, kind, **options):
    file = encode(picture, kind, **options)
    return file, np.asarray(Image.open(io.BytesIO(file))).astype("u1")


STORED = {
    "depth.png": (deep_png(noise(5, 7)), noise(5, 7)),
    "deep.png": (deep_png(noise(5, 7, 4)), noise(5, 7, 4)),
    "palette.png": by_pillow(photo().quantize(9), "PNG"),
    "bits.png": by_pillow(photo(0, 13, 7).convert("1"), "PNG"),
    "alpha.png": by_pillow(with_alpha("L"), "PNG"),
    "grey.jpg": by_pillow(photo().convert("L"), "JPEG"),
    "jpg": by_pillow(photo(), "JPEG"),
    "webp": by_pillow(photo(), "WEBP", lossless=True),
    "alpha.webp": by_pillow(with_alpha("RGB"), "WEBP", lossless=True, exact=True),
    "palette.bmp": by_pillow(photo().quantize(200), "BMP"),
    "bits.bmp": by_pillow(photo(0, 20, 12).convert("1"), "BMP"),
    "palette.tif": by_pillow(photo().quantize(200), "TIFF"),
    "bits.tif": by_pillow(photo(0, 13, 7).convert("1"), "TIFF"),
    "pgm": (encode(Image.fromarray(noise(5, 7)), "PPM"), noise(5, 7)),
    "floats.tif": (tiff(noise(5, 7, dtype="f4")), noise(5, 7, dtype="f4")),
    "signed.tif": (tiff(noise(5, 7, dtype="i2"), byteorder=">"), noise(5, 7, dtype="i2")),
    "bands.tif": (
        tiff(noise(5, 7, 13), photometric="minisblack", planarconfig="contig", compression="zlib"),
        noise(5, 7, 13),
    ),
    "planes.tif": (
        tiff(noise(5, 7, 6).transpose(2, 0, 1), photometric="minisblack", planarconfig="separate"),
        noise(5, 7, 6),
    ),
    "infrared.tif": (tiff(noise(5, 7, 4), photometric="rgb", extrasamples=["unspecified"]), noise(5, 7, 4)),
}


@pytest.mark.parametrize("name", STORED)
def test_array_and_decode_give_the_stored_values_and_bands(tmp_path, name):
    file, expected = STORED[name]
    data = data_of(tmp_path, {name: file})
    assert same(first(data, tarfeed.Array(name)), expected) and same(data.decode("stored")[0][name], expected)
    with pytest.raises(tarfeed.Error):
        data_of(tmp_path, {name: file[:20]}).decode("stored")[0]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"mean": (123.675, 116.28, 103.53)}, "mean is .* divide it by 255"),
        ({"mean": 0.5, "std": 57.4}, "std is .* divide it by 255"),
        ({"crop": "random", "scale": (0.8, 1.2)}, "give shares up to 1"),
        ({"background": 256}, "too large"),
    ],
)
def test_settings_in_the_wrong_units_are_refused(settings, words):
    with pytest.raises(ValueError, match=words):
        tarfeed.Image(size=8, dtype="float32", **settings)


@pytest.mark.parametrize(("mode", "clear"), [("L", 7), ("RGB", (7, 7, 7))])
def test_the_transparent_colour_of_a_pillow_image_is_blended_too(mode, clear):
    picture = Image.open(io.BytesIO(encode(Image.new(mode, (4, 4), clear), "PNG", transparency=clear)))
    assert (first(tarfeed.from_rows([{"png": picture}]), whole("png", picture)) == 255).all()
