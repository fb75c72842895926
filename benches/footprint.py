"""Time to the first batch, memory over epochs, and CPU use at rest: python benches/footprint.py PHOTOS"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from process import anonymous_megabytes
from shards import find_photos, write_photo_shards

STARTS, EPOCHS, IDLE_SECONDS = 11, 8, 3


def observe(folder: str, dtype: str, epochs: str) -> None:
    """Runs in a new process, which has imported neither tarfeed nor NumPy."""
    started = time.perf_counter()
    import tarfeed

    fields = {
        "image": tarfeed.Image(size=224, crop="random", flip=True, dtype=dtype),
        "label": tarfeed.Int("cls"),
    }
    loader = tarfeed.Loader(folder, fields, batch_size=128, shuffle=True, threads=2)
    next(iter(loader))
    figures: dict[str, object] = {"first": time.perf_counter() - started}
    if int(epochs):
        figures["peaks"] = [round(max(anonymous_megabytes() for _ in loader)) for _ in range(int(epochs))]
        time.sleep(1)
        before = time.process_time()
        time.sleep(IDLE_SECONDS)
        figures["idle"] = time.process_time() - before
        figures["resting"] = anonymous_megabytes()
    print(json.dumps(figures))


def main(photos: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_photo_shards(find_photos(photos), Path(folder))
        os.sync()

        def run(dtype: str, epochs: int) -> dict:
            command = [sys.executable, __file__, folder, dtype, str(epochs)]
            return json.loads(subprocess.check_output(command, env=os.environ | {"XDG_CACHE_HOME": folder}))

        run("uint8", 0)
        for dtype in ("uint8", "float16", "float32"):
            firsts, long = [run(dtype, 0)["first"] for _ in range(STARTS)], run(dtype, EPOCHS)
            print(
                f"{dtype}: first batch after {median(firsts):.3f} s ({min(firsts):.3f} to {max(firsts):.3f})"
            )
            print(f"  peak anonymous MB by epoch {long['peaks']}, and {long['resting']:.0f} at rest")
            print(f"  {long['idle'] * 1e3:.2f} ms of CPU in {IDLE_SECONDS} s at rest")


if __name__ == "__main__":
    if len(sys.argv) == 4:
        observe(*sys.argv[1:])
    else:
        main(Path(sys.argv[1])) if len(sys.argv) == 2 else sys.exit(__doc__)
