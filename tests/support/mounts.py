"""A naive model of the mount's tree, from docs/mount.md, and a reader of real trees."""

import itertools
import os
import re
from pathlib import Path

import tarfeed
from support import fields_of


def is_mounted(folder):
    escaped = re.sub(r"[ \t\n\\]", lambda found: f"\\{ord(found[0]):03o}", str(folder))
    return any(line.split()[4] == escaped for line in Path("/proc/self/mountinfo").read_text().splitlines())


def read_tree(folder):
    """Folders as dicts, in the order that they are listed in, and files as bytes."""
    return {it.name: read_tree(it) if it.is_dir() else Path(it).read_bytes() for it in os.scandir(folder)}


def flattened(tree, above=""):
    """Every path in a tree, with what is there."""
    for name, content in tree.items():
        yield above + name, content
        if isinstance(content, dict):
            yield from flattened(content, f"{above}{name}/")


def stand_in(name):
    name = {"": "%2F", ".": "%2E", "..": "%2E%2E"}.get(name, name).replace("\0", "%NUL")
    return re.sub("[\udc80-\udcff]", lambda found: f"%{ord(found[0]) - 0xDC00:02X}", name)


def named(files, folders):
    """`folders` is a list of names, which may repeat, and their contents."""
    taken, names = set(files), {}
    for at, (name, _) in enumerate(folders):
        if stand_in(name) == name and name not in taken:
            taken.add(names.setdefault(at, name))
    for at, (name, _) in enumerate(folders):
        copies = (stand_in(name) + (f"~{copy}" if copy > 1 else "") for copy in itertools.count(1))
        taken.add(names.setdefault(at, next(copy for copy in copies if copy not in taken)))
    return files | {names[at]: content for at, (_, content) in enumerate(folders)}


def tree_of(samples, file_names):
    top = {"files": {}, "folders": []}
    for sample in samples:
        *above, base = sample["__key__"].split("/")
        folder = top
        for depth, part in enumerate([*above, base]):
            found = next((it for name, it in folder["folders"] if name == part), None)
            if found is None or (depth == len(above) and found["files"]):
                folder["folders"].append((part, found := {"files": {}, "folders": []}))
            folder = found
        prefix = f"{base}." if file_names else ""
        folder["files"] = {stand_in(prefix + field): data for field, data in fields_of(sample).items()}

    def finished(folder):
        return named(folder["files"], [(name, finished(it)) for name, it in folder["folders"]])

    return finished(top)


def expected_tree(shards, merge=False, file_names=False):
    """From what `open` gives. It knows nothing of names that are too long, or of dots in a shard's name."""
    if merge:
        return tree_of(tarfeed.open(shards), file_names)
    return named({}, [(Path(it).name.split(".")[0], tree_of(tarfeed.open(it), file_names)) for it in shards])
