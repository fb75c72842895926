"""Where the CPU's time goes in `tarfeed bench`, by `perf record`: python benches/cpu_shares.py PHOTOS"""

import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from shards import find_photos, with_seek_points, write_photo_shards

# A symbol belongs to the first part whose pattern it has.
PARTS = {
    "The kernel": r"^\[k\]",
    "Inverse DCT": r"kernels::\w+::transform",
    "Upsampling and colour": r"tarfeed_jpeg::(kernels|baseline::planes)",
    "Removing stuffed zeros, and the points' checksum": r"memchr::|xxhash_rust|baseline::bits",
    "Huffman decoding, its tables and the search for seek points": r"tarfeed_jpeg::",
    "Resizing": r"image::resize|fast_image_resize",
    "Writing the batch": r"image::pack",
    "Augmentation": r"image::(canvas|augment)",
    "The rest, with Python's start": r"",
}


def shares(folder: Path, workload: str) -> Counter[str]:
    bench = [sys.executable, "-m", "tarfeed", "bench", folder, "--workload", workload, "--threads", "2"]
    perf = {"cwd": folder, "env": os.environ | {"TARFEED_NO_LEARNING": "1", "XDG_CACHE_HOME": str(folder)}}
    record = ["perf", "record", "--quiet", "--output", "samples", "--event", "cpu-clock"]
    subprocess.check_output([*record, *bench], **perf)
    report = ["perf", "report", "--quiet", "--input", "samples", "--stdio", "--fields", "sample,sym"]
    counts: Counter[str] = Counter()
    for line in filter(None, subprocess.check_output(report, text=True, **perf).splitlines()):
        samples, symbol = line.split(maxsplit=1)
        counts[next(part for part, pattern in PARTS.items() if re.search(pattern, symbol))] += int(samples)
    return counts


def main(photos: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        (plain := Path(scratch, "plain")).mkdir()
        with_seek_points(write_photo_shards(find_photos(photos), plain), seek := Path(scratch, "seek"))
        cases = [(seek, "train"), (seek, "augment"), (seek, "eval"), (plain, "train"), (plain, "eval")]
        columns = [shares(*case) for case in cases]
    print(f"{'':60}", *(f"{workload}, {folder.name}".rjust(13) for folder, workload in cases))
    for part in PARTS:
        print(f"{part:60}", *(f"{counts[part] / counts.total():13.0%}" for counts in columns))


if __name__ == "__main__":
    main(Path(sys.argv[1])) if len(sys.argv) == 2 else sys.exit(__doc__)
