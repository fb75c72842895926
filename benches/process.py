"""What this process holds, as the kernel counts it."""

import contextlib
import os
from pathlib import Path


def anonymous_megabytes(process: str = "self") -> float:
    lines = Path(f"/proc/{process}/status").read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith("RssAnon")) * 1024 / 1e6


def command(process: str) -> bytes:
    return Path(f"/proc/{process}/cmdline").read_bytes()


def descendants(process: str = "self") -> list[float]:
    """The anonymous memory of each process below this one. Any of them may end meanwhile."""
    found = []
    with contextlib.suppress(OSError):
        for thread in Path(f"/proc/{process}/task").iterdir():
            with contextlib.suppress(OSError):
                for child in (thread / "children").read_text().split():
                    # Until it runs its own program, a new child shows its parent's memory.
                    is_new = command(child) == command(process)
                    found += [0 if is_new else anonymous_megabytes(child), *descendants(child)]
    return found


def holdings() -> dict[str, float]:
    children = descendants()
    return {
        "MB": anonymous_megabytes(),
        "threads": len(os.listdir("/proc/self/task")),
        "files": len(os.listdir("/proc/self/fd")),
        "mappings": len(Path("/proc/self/maps").read_text().splitlines()),
        "child processes": len(children),
        "MB in those": sum(children),
    }
