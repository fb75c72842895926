"""Turns a folder of photos into shards for the benchmarks."""

import io
import random
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path


def find_photos(folder: Path) -> list[Path]:
    photos = sorted(path for path in folder.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg"))
    return photos or sys.exit(f"there are no JPEG files in {folder}")


AS_ON_THE_WEB = {
    "small": (256, "JPEG", {"quality": 95}),
    "large": (1500, "JPEG", {"quality": 90}),
    "progressive": (None, "JPEG", {"quality": 90, "progressive": True}),
    "webp": (None, "WEBP", {"quality": 80}),
    "png": (None, "PNG", {}),
}
"""The shorter side, the format and its settings."""


def recoded(photos: list[Path], kind: str, folder: Path) -> list[Path]:
    from PIL import Image, ImageOps

    side, format, settings = AS_ON_THE_WEB[kind]
    copies = [folder / f"{number}.{kind}" for number in range(len(photos))]
    for photo, copy in zip(photos, copies, strict=True):
        picture = Image.open(photo).convert("RGB")
        (ImageOps.cover(picture, (side, side)) if side else picture).save(copy, format, **settings)
    return copies


def add(archive: tarfile.TarFile, name: str, data: bytes) -> None:
    header = tarfile.TarInfo(name)
    header.size = len(data)
    archive.addfile(header, io.BytesIO(data))


def index(folder: Path, *options: str) -> None:
    command = [sys.executable, "-m", "tarfeed", "index", *options, folder]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def with_seek_points(shards: list[Path], folder: Path) -> list[Path]:
    folder.mkdir()
    copies = [Path(shutil.copy(shard, folder)) for shard in shards]
    index(folder, "--jpeg")
    return copies


def write_photo_shards(photos: list[Path], folder: Path, shards: int = 8, each: int = 500) -> list[Path]:
    """Draws photos at random, with repeats if there are few, and labels them with their numbers."""
    draws = random.Random(0)
    paths = [folder / f"photos-{shard}.tar" for shard in range(shards)]
    for shard, path in enumerate(paths):
        with tarfile.open(path, "w") as archive:
            for key in range(shard * each, (shard + 1) * each):
                number = draws.randrange(len(photos))
                add(archive, f"{key:07}.jpg", photos[number].read_bytes())
                add(archive, f"{key:07}.cls", b"%d" % number)
    return paths
