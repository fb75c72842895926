"""Writes the first inputs of a fuzz target: python fuzz/seeds.py TARGET FOLDER

A target takes its settings from the last bytes of an input.
"""

import bz2
import gzip
import io
import itertools
import json
import lzma
import random
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import cbor2
import msgpack
import numpy
import safetensors.numpy
import tifffile
from PIL import Image
from webdataset import tenbin

RANDOM = random.Random(0)
NESTED = {"a": [1, -2.5, None, True, "é\n", 2**63], "b": {"c": [[], {}]}}


def saved(save: Callable[..., Any], *arguments: Any, **options: Any) -> bytes:
    file = io.BytesIO()
    save(file, *arguments, **options)
    return file.getvalue()


def blotches(mode: str, width: int, height: int) -> Image.Image:
    return (
        Image.frombytes("RGB", (16, 16), RANDOM.randbytes(16 * 16 * 3)).convert(mode).resize((width, height))
    )


def jpegs() -> Iterator[bytes]:
    kinds = itertools.product(["L", "RGB"], [0, 1, 2], [0, 1, 4], [False, True], [30, 98])
    for mode, subsampling, restarts, optimize, quality in kinds:
        picture = blotches(mode, RANDOM.randint(5, 90), RANDOM.randint(5, 60))
        settings = {"subsampling": subsampling, "restart_marker_blocks": restarts, "optimize": optimize}
        # The zeros are room for changes to the seek points.
        file = saved(picture.save, "JPEG", quality=quality, **settings)
        yield file + bytes(128) + RANDOM.randbytes(5)
        if restarts == 4:
            yield from (file.replace(b"\xff\xd0", bytes(9) + b"\xff\xd0") + bytes(5), file[:-2] + bytes(5))


def pictures() -> Iterator[bytes]:
    modes = {
        "PNG": "1 L LA P RGB RGBA I;16",
        "TIFF": "L P RGB CMYK",
        "WEBP": "RGB RGBA",
        "JPEG": "L RGB CMYK",
    }
    for kind, its_modes in (modes | {"GIF": "P", "BMP": "P RGB", "PPM": "1 L RGB"}).items():
        for mode in its_modes.split():
            exif = Image.Exif()
            exif[0x0112] = RANDOM.randint(1, 8)
            picture = blotches("L" if mode == "I;16" else mode, 13, 9).convert(mode)
            yield saved(picture.save, kind, exif=exif) + RANDOM.randbytes(3)
    kinds = itertools.product(["u1", "u2", "f4"], [3, 5], [None, (16, 16)], [False, True])
    for dtype, bands, tile, bigtiff in kinds:
        planes = numpy.ones((bands, 18, 3), dtype)
        settings = {"tile": tile, "bigtiff": bigtiff, "compression": "zlib", "planarconfig": "separate"}
        yield from (
            saved(tifffile.imwrite, planes, photometric="rgb", **settings) + it for it in (b"111", b"11\xff")
        )


def sounds() -> Iterator[bytes]:
    sys.path.append(str(Path(__file__).parents[1] / "tests/support"))
    from recordings import by_ffmpeg, by_soundfile, film, scenes, tones

    samples = tones(0.15, 8000, 2)
    files = [by_soundfile(samples, 8000, kind) for kind in ("WAV", "WAVEX", "RF64", "FLAC", "MP3", "OGG")]
    for pair in ["ogg libopus", "webm libopus", "mp4 libopus", "ipod aac", "adts aac", "matroska flac"]:
        files.append(by_ffmpeg(samples, 8000, *pair.split(), 12_000))
    fragments = {"movflags": "frag_keyframe+empty_moov"}
    files += [film(scenes(2), "avi", "mpeg4"), film(scenes(2), options=fragments, sound=samples[:1])]
    return (file + bytes([choices]) for file in files for choices in (0, 5, 6))


def archive(members: dict[str, bytes | tuple[bytes, str]], kind: int = tarfile.GNU_FORMAT) -> bytes:
    """A member is its bytes, or the type and target of a link."""
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w", format=kind) as writer:
        for name, content in members.items():
            header = tarfile.TarInfo(name)
            if isinstance(content, tuple):
                (header.type, header.linkname), content = content, b""
            header.size = len(content)
            writer.addfile(header, io.BytesIO(content))
        end = file.tell() + 1024
    return file.getvalue()[:end]


def shards() -> Iterator[bytes]:
    plain = {"./a.jpg": b"1", "a.cls": b"2", "d/" + "é" * 60 + ".txt": b"3"}
    linked = plain | {"b.jpg": (tarfile.LNKTYPE, "./a.jpg"), "d/c.cls": (tarfile.SYMTYPE, "../a.cls")}
    for members, kind in itertools.product([plain, linked], [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT]):
        yield archive(members, kind) + b"\0"
    lines = b'\xef\xbb\xbf{"a": 1}\r\n\n[2, "b"]'
    for compress in (bytes, gzip.compress, bz2.compress, lzma.compress):
        yield from (compress(archive(plain)) + b"\0", compress(lines) + b"\1")
    with tempfile.TemporaryDirectory() as folder:
        with open(f"{folder}/holes.bin", "wb") as file:
            for offset in (8192, 32768):
                file.seek(offset)
                file.write(b"data")
        for options in ["-Hgnu"], *(["-Hposix", f"--sparse-version={it}"] for it in ("0.0", "0.1", "1.0")):
            yield subprocess.check_output(["tar", "-cSb1", *options, "holes.bin"], cwd=folder) + b"\0"


def indexes(corpus: Path) -> Iterator[bytes]:
    shard, photo = corpus.with_suffix(".tar"), saved(blotches("RGB", 48, 40).save, "JPEG", quality=95)
    shard.write_bytes(
        archive({"a.jpg": photo, "a.cls": b"1", "b.cls": b"2", "b.jpg": photo, "c.bin": bytes(40_000)})
    )
    for options in ([], ["--jpeg"]):
        subprocess.run(["tarfeed", "index", *options, shard], check=True)
        yield shard.with_suffix(".tar.tfi").read_bytes()


def manifests() -> Iterator[bytes]:
    listed = {"wids_version": 1, "tarfeed_version": 1, "shardlist": [{"url": "a.tar", "nsamples": 3}]}
    split = {"filenames": "a-{0..1}.tar", "shard_lengths": [1, "2"]}
    for manifest in (
        listed,
        {"base": "/data/", "datasets": [listed, {"source_url": "list.json"}]},
        {"a.tar": 1, "b/../c.tar": 2.0},
        {"splits": {"train": split, "val": split | {"filenames": ["a", "b"]}}},
    ):
        yield json.dumps(manifest).encode()


def states() -> Iterator[bytes]:
    window = {"fingerprint": {"shuffle": "window", "runs": 5, "window": 2}}
    stream = {"stream": {"epoch": 1, "spans_epochs": True}}
    for flags, more, position in itertools.product(
        [*range(48), *range(0x60, 0x70, 2)], [{}, window, stream], [6, 2**62 - 1]
    ):
        yield json.dumps({"position": position, "steps": 2} | more).encode() + bytes([flags])


def fields() -> Iterator[bytes]:
    table = numpy.arange(6, dtype=">i2").reshape(2, 3)
    by_name = [
        ["\ufefftext".encode()],
        [b" -12\n", b"3.0"],
        [json.dumps(NESTED).encode(), b"[NaN, 1e999]"],
        [msgpack.packb(NESTED)],
        [cbor2.dumps(NESTED), cbor2.dumps(-(2**70))],
        [saved(numpy.save, array) for array in (table, table.T, numpy.array(1j), numpy.array([True]))],
        [saved(save, a=table) for save in (numpy.savez, numpy.savez_compressed)],
        [bytes(tenbin.encode_buffer([table.astype("f4")]))],
        [gzip.compress(b"[1]")],
        [safetensors.numpy.save({"a": table.astype("f2")})],
    ]
    return (seed + bytes([kind]) for kind, seeds in enumerate(by_name) for seed in seeds)


def tables_and_archives() -> Iterator[bytes]:
    table = 'file_name,a,text\r\na.jpg,1.5,"x,""y""\nz"\nb b.png,,TRUE\n1.jpg,007,é\n'
    by_kind = [
        [
            it.encode()
            for it in (table, f"\ufeffsep=;\n{table.replace(',', ';')}", "Title\n" + table.replace(",", "\t"))
        ]
        + [table.encode("utf-16")],
        [b'{"file_name": "a.jpg", "a": [1]}\n{"file_name": "./b b.png"}\n{"file_name": "1.jpg", "a": 2}'],
        [
            archive({"x/cat/a.jpg": b"1", "x/dog/b.jpg": b"2"}),
            archive({"n01.tar": archive({"a.JPEG": b"1"})}),
        ],
        [b"a>=0.5", b"json.b.c.0='d'", b"b.c.1!=3"],
    ]
    return (seed + bytes([kind]) for kind, seeds in enumerate(by_kind) for seed in seeds)


def settings() -> Iterator[bytes]:
    steps = {
        "ColorJitter": {
            "brightness": [0.5, 1.5],
            "contrast": [0, 9],
            "saturation": [1, 2],
            "hue": [-0.1, 0.1],
        },
        "GaussianBlur": {"kernel_size": [3, 5], "sigma": [0.1, 2.0]},
        "RandomAffine": {
            "degrees": [-9, 9],
            "translate": [0.1, 0.2],
            "scale": [0.5, 2],
            "shear": [-9, 9, -1, 1],
        },
        "RandomErasing": {"p": 1, "scale": [0.1, 0.9], "ratio": [0.3, 3.3]},
        "RandAugment": {"num_ops": 2, "magnitude": 9, "num_magnitude_bins": 31},
        "TrivialAugmentWide": {"num_magnitude_bins": 31},
    }
    by_kind = [
        [
            "s3://a/b/c.tar ../d",
            "https://u:p@a/b?sig=1&sv=2 /c?d=e",
            "hf://datasets/a/b@refs/pr/1/c",
            "hf://buckets/a/b/c",
        ],
        ["<Contents><Key>a//b</Key></Contents><CommonPrefixes><Prefix>c/</Prefix></CommonPrefixes>"],
        ["rand-m9-n3-mstd0.5-mmax20-p0.9-inc1"],
        [f"{name} {json.dumps(it)}" for name, it in steps.items()],
    ]
    return (seed.encode() + bytes([kind]) for kind, seeds in enumerate(by_kind) for seed in seeds)


def main(target: str, corpus: Path) -> None:
    corpus.mkdir(parents=True, exist_ok=True)
    seeds = {
        "aws_profile": lambda: [b"[default]\nRegion = a\n# b\ns3 =\n  endpoint_url = c\n[profile d]\ne=f\n"],
        "braces": lambda: [b"a-{08..11}.tar", b"{a,b{1..9..2},}x{z..a}", rb"\{{-02..2}\,"],
        "column": lambda: [
            b"int64\n\1\0\1" + bytes(24),
            b"uint8 2 1\n\1\1\1abcdef",
            b"text\n\1\1\0" + bytes(24),
        ],
        "fields": fields,
        "index": lambda: indexes(corpus),
        "jpeg_bytes": jpegs,
        "jpeg_seek_points": jpegs,
        "manifest": manifests,
        "pack": tables_and_archives,
        "pictures": pictures,
        "settings": settings,
        "shard": shards,
        "sound": sounds,
        "state": states,
    }
    for number, seed in enumerate(seeds[target]()):
        (corpus / f"seed-{number}").write_bytes(seed)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
