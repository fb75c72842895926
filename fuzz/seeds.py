"""Writes the first inputs of a fuzz target: python fuzz/seeds.py FOLDER"""

import io
import itertools
import random
import sys
from pathlib import Path

from PIL import Image

# Room for the settings and the changes to seek points that the targets take from an input's end.
TRAILER = bytes(128)


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    rng = random.Random(0)
    kinds = itertools.product(["L", "RGB"], [0, 1, 2], [0, 1, 4], [False, True], [30, 98])
    for number, (mode, subsampling, restarts, optimize, quality) in enumerate(kinds):
        blotches = Image.frombytes("RGB", (16, 16), rng.randbytes(16 * 16 * 3)).convert(mode)
        picture, file = blotches.resize((rng.randint(5, 90), rng.randint(5, 60))), io.BytesIO()
        settings = {"subsampling": subsampling, "restart_marker_blocks": restarts, "optimize": optimize}
        picture.save(file, "JPEG", quality=quality, **settings)
        (folder / f"seed-{number}").write_bytes(file.getvalue() + TRAILER + rng.randbytes(5))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
