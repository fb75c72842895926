"""As test_limits.py, for augmentation, grouping, sound, video and the pictures that Pillow decodes."""

import struct
import zlib

import numpy as np
import pytest
import tifffile
from recordings import by_soundfile, film, scenes
from support import encode, photo, refusal, write_tar

SIDE = 16_385


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("Image(size=8, views=1025)", "1024"),
        ("Image('*.jpg', size=8, most=4097)", "4096"),
        ("Image(size=8, crop='shift', padding=2**31)", "padding"),
        ("Image(size=8, augment=[augment.RandAugment(num_ops=101)])", "100"),
        ("Image(size=8, augment=[augment.timm('rand-n101')])", "100"),
        ("Image(size=8, augment=[augment.ColorJitter(101)])", "100"),
        ("Image(size=8, augment=[augment.GaussianBlur(257)])", "255"),
        ("Boxes('json', like='image', length=2**20 + 1)", "1048576"),
        ("Video(frames=4097, size=8)", "4096"),
        ("Video(frames=2, stride=2**20 + 1, size=8)", "1048576"),
        ("Audio(rate=384_001)", "384000"),
        ("Audio(rate=16_000, channels=33)", "32"),
        ("Audio(rate=16_000, seconds=20_000)", "seconds"),
        ("AspectBuckets([(8, 8 + n) for n in range(1025)])", "1024"),
        ("open(sys.argv[1]).pack_sequences({'cls': 0}, 2**24 + 1)", "16777216"),
    ],
)
def test_arguments(ten, statement, words):
    assert words in refusal(f"from tarfeed import augment; tarfeed.{statement}", ten)


@pytest.mark.parametrize(
    "spec",
    [
        "Image(size=4096, views=1024)",
        "Image('*.jpg', size=1024, most=4096, views=1024)",
        "Video(frames=4096, size=4096)",
        "Audio(rate=384_000, seconds=600)",
    ],
)
def test_batches_that_are_within_each_limit_and_too_large_in_all(ten, spec):
    statement = f"list(tarfeed.Loader(sys.argv[1], (tarfeed.{spec},), batch_size=10))"
    assert "smaller batch_size" in refusal(statement, ten)


def replaced(file, old, new):
    assert old in file
    return file.replace(old, new)


def huge(kind, pack, **options):
    return replaced(encode(photo(0, 123, 123), kind, **options), pack(123), pack(SIDE))


def huge_tiles(path):
    settings = {"photometric": "minisblack", "planarconfig": "separate", "compression": "zlib"}
    tile = zlib.compress(bytes(4096 * 4096 * 2))
    tifffile.imwrite(
        path, iter([tile] * 16 * 9), shape=(9, 16_384, 16_384), dtype="u2", tile=(4096, 4096), **settings
    )
    return path.read_bytes()


def long_silence():
    """A FLAC file whose header says that it lasts for six hours."""
    file = bytearray(by_soundfile(np.zeros((1, 99)), 16_000, "FLAC"))
    file[22:26] = struct.pack(">I", 6 * 3600 * 16_000)
    return bytes(file)


def many_frames():
    file = film(scenes(2))
    at = file.index(b"stsz") + 8
    return file[:at] + struct.pack(">II", 1, 2**31 - 1) + file[at + 8 :]


@pytest.mark.parametrize(
    ("field", "content", "spec", "words"),
    [
        (
            "jp2",
            lambda _: huge("JPEG2000", lambda n: struct.pack(">II", n, n)),
            "Image('jp2', size=8)",
            "limit",
        ),
        ("avif", lambda _: huge("AVIF", lambda n: struct.pack(">II", n, n)), "Image(size=8)", "AVIF"),
        ("tif", huge_tiles, "Array('tif')", "limit of 2 GiB"),
        ("flac", lambda _: long_silence(), "Audio(rate=16_000)", 'field "flac"'),
        ("wav", lambda _: by_soundfile(np.zeros((1, 700_000)), 1000, "WAV"), "Audio(rate=384_000)", "limit"),
        ("mp4", lambda _: many_frames(), "Video(frames=2, size=8)", 'field "mp4"'),
        (
            "safetensors",
            lambda _: struct.pack("<Q", 2**62) + b"{}",
            "Array('safetensors', 'a')",
            "safetensors",
        ),
    ],
    ids=["JPEG 2000", "AVIF", "tiles", "FLAC", "resampled", "frames", "safetensors"],
)
def test_fields(tmp_path, field, content, spec, words):
    shard = write_tar(tmp_path / "x.tar", [(f"a.{field}", content(tmp_path / "file"))])
    message = refusal(f"list(tarfeed.Loader(sys.argv[1], (tarfeed.{spec},), batch_size=1))", shard)
    assert words in message and 'sample "a"' in message and "memory" not in message
