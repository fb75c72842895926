"""`cat`, and `--where` for `ls` and `pack`."""

import json
import os
import pty
import subprocess

import pytest
import tarfeed
from support import TARFEED, command, counted, encode, photo, run, write_tar

META = [
    {"score": 0.1, "lang": "en", "id": 2**60, "safe": True, "size": {"w": 5}},
    {"score": 0.7, "lang": "de", "id": 2**60 + 1, "safe": False, "size": {"w": 50}},
    {"score": "0.9", "lang": "en us", "safe": True},
    {"score": None},
]


@pytest.fixture
def shards(tmp_path):
    (tmp_path / "in").mkdir()
    for shard in range(2):
        fields = {n: {"json": json.dumps(META[n]), "cls": f"{n}\n"} for n in (2 * shard, 2 * shard + 1)}
        members = [(f"{n}.{name}", text.encode()) for n in fields for name, text in fields[n].items()]
        write_tar(tmp_path / f"in/{shard}.tar", members)
    return tmp_path / "in"


def test_cat_writes_the_stored_bytes_and_keeps_a_terminal_safe(tmp_path):
    members = {"a.b/0.seg.png": encode(photo(), "PNG"), "1.txt": b"red\x1b[31m\tb\nc"}
    shard = write_tar(tmp_path / "x.tar", members.items())
    for name, data in members.items():
        assert subprocess.check_output([TARFEED, "cat", shard, name]) == data
    screen, terminal = pty.openpty()
    assert subprocess.run([TARFEED, "cat", shard, "1.txt"], stdout=terminal).returncode == 0
    shown = os.read(screen, 100)
    assert b"\x1b" not in shown and shown.startswith(b"red") and shown.endswith(b"[31m\tb\r\nc\r\n")
    refused = subprocess.run(
        [TARFEED, "cat", shard, "a.b/0.seg.png"], stdout=terminal, stderr=subprocess.PIPE
    )
    assert refused.returncode == 2 and b"a file or a pipe" in refused.stderr
    os.close(screen), os.close(terminal)

    other = write_tar(tmp_path / "y.tar", [("1.txt", b"")])
    for arguments, message in [
        (["2.txt"], "no sample has the key"),
        (["1.jpg"], 'only ["txt"]'),
        (["a.b/0"], "names no field"),
        ([other, "1.txt"], "several samples"),
    ]:
        done = run(TARFEED, "cat", shard, *arguments)
        assert done.returncode and message in done.stderr and not done.stdout


@pytest.mark.parametrize(
    ("conditions", "expected"),
    [
        (["score>=0.7"], "12"),
        (["json.score <= 0.1"], "0"),
        (["lang=en"], "0"),
        (["lang == 'en us'"], "2"),
        (["lang!=en"], "12"),
        (["lang!=1"], "012"),
        ([f"id={2**60 + 1}"], "1"),
        (["size.w>9"], "1"),
        (["safe=true", "cls>0"], "2"),
        (["cls!=1"], "023"),
        (["__key__='3'"], "3"),
    ],
)
def test_ls_and_pack_keep_the_same_samples(shards, tmp_path, conditions, expected):
    where = [part for condition in conditions for part in ("--where", condition)]
    for limit, wanted in (([], expected), (["-n", "1"], expected[:1])):
        assert (
            "".join(line.split("\t")[1] for line in command("ls", shards, *where, *limit).splitlines())
            == wanted
        )
    command("pack", shards, tmp_path / "out", *where)
    assert counted(tarfeed.open(tmp_path / "out")) == list(map(int, expected))


def test_pack_filters_loose_files_by_their_table(tmp_path):
    (folder := tmp_path / "in").mkdir()
    for n in range(3):
        (folder / f"{n}.jpg").write_bytes(encode(photo()))
    (folder / "metadata.csv").write_text("file_name,score\n0.jpg,0.9\n1.jpg,0.2\n2.jpg,\n")
    command("pack", folder, tmp_path / "out", "--where", "score>0.5")
    assert counted(tarfeed.open(tmp_path / "out")) == [0]


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("scor>0.5", 'a value at "scor"'),
        ("id>0,5", 'compares with "0,5"'),
        ("score", "one of = !="),
        ("score>0.1 and lang=en", "another --where"),
        ("score>5", "none of the 4 samples"),
    ],
)
def test_a_condition_that_keeps_nothing_writes_nothing(shards, tmp_path, condition, message):
    done = run(TARFEED, "pack", shards, tmp_path / "out", "--where", condition)
    assert done.returncode and message in done.stderr and not list(tmp_path.glob("out/*"))
