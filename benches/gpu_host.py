"""The host's CPU time and the bytes on the bus for each photo: python benches/gpu_host.py PHOTOS

It runs on the stand-in driver with kernels and copies that do nothing, so it says nothing of a GPU's own speed.
"""

import ctypes
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import tarfeed
from shards import find_photos, index, write_photo_shards
from tarfeed._delivery import Delivery

ROUNDS, SECONDS, BATCH_SIZE = 5, 2, 256
TIMM = [tarfeed.augment.timm("rand-m9-mstd0.5-inc1"), tarfeed.augment.RandomErasing(0.25, value="random")]
CASES = {
    "train, decode=cpu": ("cpu", {}),
    "train, decode=gpu": ("gpu", {}),
    "timm, decode=cpu": ("cpu", {"interpolation": "random", "augment": TIMM}),
    "timm, decode=gpu": ("gpu", {"interpolation": "random", "augment": TIMM}),
}


class Nowhere(Delivery):
    """Queues each delivery as torch's would. The kernels never run, so the address is never used."""

    gpu = 0

    def from_native(self, name: str, array: tarfeed._native.Array) -> None:
        array.deliver(0, 0)


def observe(folder: str, case: str) -> None:
    """Runs in a new process, whose driver is the stand-in."""
    driver = ctypes.CDLL("libcuda.so.1")
    driver.standin_get.restype = ctypes.c_uint64
    decode, recipe = CASES[case]
    image = tarfeed.Image(size=224, crop="random", flip=True, dtype="float16", **recipe)
    settings = {"batch_size": BATCH_SIZE, "shuffle": True, "epochs": 10**6, "decode": decode}
    fields = {"image": image, "label": tarfeed.Int("cls")}
    with tarfeed.Loader(folder, fields, device="cuda", format="torch", **settings) as loader:
        loader._destination.resolve = Nowhere
        # This checks the device, which takes kernels that work.
        loader._bind(for_pass=False)
        driver.standin_set(b"IDLE_AFTER", ctypes.c_uint64(0))
        for _ in range(20):
            loader.read()
        started, cpu, sent, photos = (
            time.monotonic(),
            time.process_time(),
            driver.standin_get(b"BUS_BYTES"),
            0,
        )
        while time.monotonic() - started < SECONDS:
            photos += len(loader.read()["__key__"])
        cpu, sent = time.process_time() - cpu, driver.standin_get(b"BUS_BYTES") - sent
        print(json.dumps([1e6 * cpu / photos, sent / photos / 1e3]))


def main(photos: Path) -> None:
    sys.path.append(str(Path(__file__).parent.parent / "tests/support"))
    from standin import environment

    with tempfile.TemporaryDirectory() as folder:
        write_photo_shards(find_photos(photos), Path(folder))
        index(Path(folder), "--jpeg")
        os.sync()
        env = os.environ | {name: str(value) for name, value in environment().items()}

        def run(case: str) -> list[float]:
            return json.loads(subprocess.check_output([sys.executable, __file__, folder, case], env=env))

        rounds = [[run(case) for case in CASES] for _ in range(ROUNDS)]
    for case, figures in zip(CASES, zip(*rounds, strict=True), strict=True):
        cpu, sent = zip(*figures, strict=True)
        print(f"{case:18} {median(cpu):5.0f} us ({min(cpu):.0f} to {max(cpu):.0f}) {median(sent):5.0f} KB")


if __name__ == "__main__":
    if len(sys.argv) == 3:
        observe(*sys.argv[1:])
    else:
        main(Path(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__))
