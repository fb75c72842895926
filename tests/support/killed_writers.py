"""Kills a writer at each of its steps in turn, and prints what readers then find. For test_overwriting.py.

It is run as PROGRAM FOLDER SEED WRITER, with standin/die_at_step.c preloaded.
"""

import ctypes
import itertools
import json
import os
import random
import shutil
import sys
from pathlib import Path

import tarfeed

FOLDER, rng, WRITER = Path(sys.argv[1]), random.Random(int(sys.argv[2])), sys.argv[3]
OLD, NEW = rng.choice([0, 3, 9, 9]), rng.randrange(1, 13)
NAME, GLOB = rng.choice([("%02d.tar", "*.tar"), ("a-%d.tar.gz", "a-*"), ("%d/x.tar", "*/x.tar")])
OUT = FOLDER / "out"


def write(pattern, version, count, **options):
    with tarfeed.ShardWriter(pattern, max_samples=3, **options) as writer:
        for number in range(count):
            writer.write({"__key__": str(number), "cls": version})


def command(*arguments):
    assert tarfeed._native.run_command(["tarfeed", *map(str, arguments), "--json"]) == 0


def write_new():
    if WRITER == "pack":
        command("pack", FOLDER / "new", OUT / NAME, "--max-samples", 3, "--overwrite")
    else:
        write(OUT / NAME, 2, NEW, overwrite=True)


def found(read, source):
    try:
        return [int(sample["cls"]) for sample in read(source)]
    except tarfeed.Error:
        return None


def views():
    sources = [OUT, f"{OUT}/{GLOB}", (OUT / (NAME % 0)).with_name("manifest.json")]
    return [found(read, source) for source in sources for read in (tarfeed.open, tarfeed.stream)]


write(FOLDER / "new/%d.tar", 2, NEW)
results = []
for step in itertools.count(1):
    shutil.rmtree(OUT, ignore_errors=True)
    write(OUT / NAME, 1, OLD)
    if OLD:
        command("index", f"{OUT}/{GLOB}")
    if (child := os.fork()) == 0:
        ctypes.c_int.in_dll(ctypes.CDLL(None), "steps_left").value = step
        write_new()
        os._exit(0)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    by_name = [label for number in range(4) for label in found(tarfeed.open, OUT / (NAME % number)) or []]
    results.append({"status": status, "views": views(), "by name": by_name})
    if status != -9:
        break
    write(OUT / NAME, 2, NEW, overwrite=True)
    results[-1]["mended"] = found(tarfeed.open, f"{OUT}/{GLOB}")
print(json.dumps({"old": [1] * OLD, "new": [2] * NEW, "steps": results}))
