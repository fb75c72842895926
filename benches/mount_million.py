"""Start-up and memory of a mount of a million samples: python benches/mount_million.py FOLDER

It writes 4 GB of shards into FOLDER, unless they are there already: once as 1,000 shards, and once as one.
"""

import os
import re
import subprocess
import sys
import tarfile
import time
from pathlib import Path
from statistics import median

from shards import add

TARFEED = Path(sys.executable).with_name("tarfeed")
SHARDS, EACH, ROUNDS = 1000, 1000, 9
LAST_KEY = f"{SHARDS * EACH - 1:09}"


def write_shards(folder: Path) -> None:
    (folder / "many").mkdir(parents=True)
    with (folder / "one.tar").open("wb") as joined:
        for shard in range(SHARDS):
            with tarfile.open(path := folder / f"many/{shard:04}.tar", "w") as archive:
                for key in range(shard * EACH, (shard + 1) * EACH):
                    add(archive, f"{key:09}.cls", b"%d" % key)
                    add(archive, f"{key:09}.txt", b"a caption")
            joined.write(path.read_bytes())
    subprocess.run([TARFEED, "index", folder / "many", folder / "one.tar"], check=True)


def measure(source: Path, options: list[str], last: str, view: Path, walks: bool) -> list[float]:
    """Seconds until it is ready and until the last sample is read, and MB of anonymous memory."""
    started = time.perf_counter()
    with subprocess.Popen([TARFEED, "mount", *options, source, view], stdout=subprocess.PIPE) as server:
        try:
            server.stdout.readline()
            figures = [time.perf_counter() - started]
            assert (view / last / "cls").read_text() == LAST_KEY.lstrip("0")
            figures.append(time.perf_counter() - started)
            if walks:
                assert sum(len(names) for _, _, names in os.walk(view)) == 2 * SHARDS * EACH
            status = Path(f"/proc/{server.pid}/status").read_text()
            return [*figures, int(re.findall(r"RssAnon:\s*(\d+)", status)[0]) * 1024 / 1e6]
        finally:
            server.terminate()


def main(folder: Path) -> None:
    if not (folder / "one.tar.tfi").exists():
        write_shards(folder)
    cases = {
        "1,000 shards": (folder / "many", [], f"{SHARDS - 1:04}/{LAST_KEY}"),
        "1,000 shards, merged": (folder / "many", ["--merge"], LAST_KEY),
        "one shard": (folder / "one.tar", [], f"one/{LAST_KEY}"),
    }
    print(f"{'':22}{'ready':>8}{'first read':>12}{'memory':>9}{'after a walk':>14}")
    for name, case in cases.items():
        rounds = [measure(*case, folder / "view", walks=False) for _ in range(ROUNDS)]
        ready, read, memory = map(median, zip(*rounds, strict=True))
        walked = measure(*case, folder / "view", walks=True)[-1]
        print(f"{name:22}{ready:6.2f} s{read:10.2f} s{memory:6.0f} MB{walked:11.0f} MB", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
