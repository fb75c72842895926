"""Starting and resuming on 10 million tiny samples: python benches/resume.py FOLDER

It writes 10 GB of shards into FOLDER, unless they are there already.
"""

import subprocess
import sys
import tarfile
import time
from pathlib import Path
from statistics import median

from shards import add

SHARDS, EACH, ROUNDS = 1000, 10_000, 15


def write_shards(folder: Path) -> None:
    """The shards are copies of one, which saves minutes and makes no difference to a reader."""
    folder.mkdir(parents=True, exist_ok=True)
    with tarfile.open(folder / "0000.tar", "w") as archive:
        for number in range(EACH):
            add(archive, f"{number:08}.cls", b"%d" % number)
    contents = (folder / "0000.tar").read_bytes()
    for shard in range(1, SHARDS):
        (folder / f"{shard:04}.tar").write_bytes(contents)
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "tarfeed", "index", folder], check=True)
    print(f"indexing took {time.perf_counter() - started:.1f} s")


def first_batch(folder: str, shuffle: str, share: str) -> None:
    """Runs in a new process, and prints the seconds from before the import."""
    started = time.perf_counter()
    import tarfeed

    loader = tarfeed.Loader(folder, {"n": tarfeed.Int("cls")}, batch_size=128, shuffle=shuffle)
    if position := round(float(share) * SHARDS * EACH):
        loader.load_state_dict(loader.state_dict() | {"position": position, "steps": position // 128})
    next(iter(loader))
    print(time.perf_counter() - started)


def main(folder: Path) -> None:
    if not (folder / f"{SHARDS - 1:04}.tar.tfi").exists():
        write_shards(folder)

    def seconds(shuffle: str, share: float) -> float:
        return float(subprocess.check_output([sys.executable, __file__, folder, shuffle, str(share)]))

    for shuffle in ("full", "window"):
        starts, resumes = zip(
            *((seconds(shuffle, 0), seconds(shuffle, 0.9)) for _ in range(ROUNDS)), strict=True
        )
        ratio = median(resume / start for start, resume in zip(starts, resumes, strict=True))
        print(
            f"{shuffle}: start {median(starts):.3f} s, resume at 90% {median(resumes):.3f} s, ratio {ratio:.2f}"
        )


if __name__ == "__main__":
    if len(sys.argv) == 4:
        first_batch(*sys.argv[1:])
    else:
        main(Path(sys.argv[1])) if len(sys.argv) == 2 else sys.exit(__doc__)
