"""`pack`, `verify` and `preview`."""

import json
import os
import signal
import subprocess
import threading

import numpy as np
import pytest
import tarfeed
from PIL import Image
from support import (
    TARFEED,
    counted,
    encode,
    fields_of,
    keys,
    output_of,
    photo,
    run,
    wait_until,
    write_numbers,
    write_tar,
)
from test_command import as_json
from torchvision.datasets import ImageFolder

JPEG = encode(photo(0, 16, 16))


def folder_of(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


def test_an_image_folder_gets_torchvisions_labels(tmp_path):
    names = [
        "dog/dog.1.jpg",
        "dog/dog.2.JPEG",
        "cat/a.jpg",
        "cat/a.png",
        "cat/deep/b.jpg",
        "Zebra/z.jpg",
        "a-b/c.jpg",
    ]
    source = folder_of(
        tmp_path / "in",
        {name: JPEG + name.encode() for name in names} | {"README.md": b"", "cat/.DS_Store": b""},
    )
    done = run(TARFEED, "pack", source, tmp_path / "out")
    assert "7 samples (classes)" in output_of(done) and "left out 1 files" in done.stderr
    reference = ImageFolder(source)
    packed = [sorted(fields_of(sample).values(), key=len) for sample in tarfeed.open(tmp_path / "out")]
    assert {data[len(JPEG) :].decode(): int(label) for label, data in packed} == {
        os.path.relpath(path, source): label for path, label in reference.samples
    }
    assert (tmp_path / "out/classes.txt").read_text().splitlines() == reference.classes


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["a.jpg", "a.txt", "b.JPG", "b.seg.png"], {"a": ["jpg", "txt"], "b": ["jpg", "seg.png"]}),
        (["x/a.jpg", "x/a.txt", "y/a.jpg", "y/a.json"], {"x/a": ["jpg", "txt"], "y/a": ["jpg", "json"]}),
        (["x/a.jpg", "x/a.mask.png"], {"x/a": ["jpg", "mask.png"]}),
        (["cat.0.jpg", "cat.0.txt", "cat.1.jpg"], {"cat_0": ["jpg", "txt"], "cat_1": ["jpg"]}),
    ],
)
def test_files_of_the_same_name_make_a_sample(tmp_path, names, expected):
    output_of(
        run(
            TARFEED,
            "pack",
            folder_of(tmp_path / "in", {name: name.encode() for name in names}),
            tmp_path / "out",
        )
    )
    samples = list(tarfeed.open(tmp_path / "out"))
    assert {sample["__key__"]: list(fields_of(sample)) for sample in samples} == expected
    assert sorted(data.decode() for sample in samples for data in fields_of(sample).values()) == sorted(names)


def test_shards_are_made_even_shuffled_and_indexed(tmp_path, cache):
    source = write_numbers(tmp_path / "in", [90, 3, 10])

    def pack(name, *options):
        (report,) = as_json("pack", source, tmp_path / name, *options)
        return [counted(tarfeed.open(path)) for path in report["paths"]]

    assert pack("a", "--max-samples", 50) == [list(range(34)), list(range(34, 68)), list(range(68, 103))]
    shuffled = pack("b/%d.tar.zst", "--max-bytes", "28K", "--shuffle")
    assert list(map(len, shuffled)) == [25, 26, 26, 26] and sorted(
        n for shard in shuffled for n in shard
    ) == list(range(103))
    assert max(shuffled[0]) > 80 and shuffled == pack("c", "--max-bytes", "28k", "--shuffle") != pack(
        "d", "--max-bytes", "28K", "--shuffle", "--seed", 1
    )
    assert (
        sorted(os.listdir(tmp_path / "b"))[:2] == ["0.tar.zst", "0.tar.zst.tfi"]
        and len(os.listdir(cache)) == 3
    )


def test_lines_and_repeated_keys_get_keys_of_their_own(tmp_path):
    source = folder_of(tmp_path / "in", {"a.jsonl": b"1\n\n2", "b.jsonl": b"3\r\n", "README.md": b""})
    output_of(run(TARFEED, "pack", source, tmp_path / "lines.tar"))
    assert [(int(s["__key__"]), s["json"]) for s in tarfeed.open(tmp_path / "lines.tar").decode()] == [
        (0, 1),
        (1, 2),
        (2, 3),
    ]
    one = write_tar(tmp_path / "one.tar", [("k.txt", b"")])
    done = run(TARFEED, "pack", one, one, tmp_path / "two.tar")
    assert keys(tarfeed.open(tmp_path / "two.tar")) == ["k", "k-1"] and "repeat a key" in done.stderr


def test_pack_overwrites_nothing_and_leaves_nothing_when_it_fails(tmp_path):
    source = write_tar(tmp_path / "in.tar", [(f"{key}.txt", b"") for key in ["a", "b", "c", "d\0" * 60]])
    done = run(TARFEED, "pack", source, source)
    assert done.returncode == 1 and "exists already" in done.stderr
    done = run(TARFEED, "pack", source, tmp_path / "out", "--max-samples", 1)
    assert (
        done.returncode == 1
        and "would read back differently" in done.stderr
        and os.listdir(tmp_path / "out") == []
    )


def test_verify_lists_every_problem_with_its_cause(tmp_path, photos):
    assert output_of(run(TARFEED, "verify", photos)) == "all 60 samples in 3 shards are sound\n"
    good = [(f"{n}.{field}", data) for n in range(4) for field, data in [("jpg", JPEG), ("cls", b"1")]]
    bad = [
        ("cut.jpg", JPEG[:-9]),
        ("cut.cls", b"1"),
        ("word.png", JPEG),
        ("word.cls", b"cat"),
        ("bare.jpg", JPEG),
        ("bare.mp4", b""),
    ]
    paths = [
        write_tar(tmp_path / "x.tar", good + bad),
        folder_of(tmp_path, {"page.tar": b"<html>"}) / "page.tar",
    ]
    done = run(TARFEED, "verify", *paths, "--json")
    report = json.loads(done.stdout)
    expected = [
        ("damage", None, None, "web page"),
        ("bad", "cut", "jpg", "truncated"),
        ("bad", "word", "cls", "whole number"),
        ("missing", "bare", "cls", "6 of 7"),
    ]
    for problem, (*place, words) in zip(report["problems"], expected, strict=True):
        assert [problem["kind"], problem["key"], problem["field"]] == place and words in problem["cause"]
    assert done.returncode == 1 and report["not_decoded"] == ["mp4"]
    assert (
        f"{paths[0]}\tcut\tjpg\tthe JPEG is truncated" in run(TARFEED, "verify", *paths).stdout.splitlines()
    )


def test_preview_shows_the_loaders_own_pixels(tmp_path, photos):
    options = ["-n", 3, "--size", 100, "--crop", "random", "--flip", "--shuffle", "--seed", 4]
    (report,) = as_json("preview", photos, "-o", tmp_path / "sheet.png", *options)
    fields = {"image": tarfeed.Image(size=100, crop="random", flip=True, layout="hwc")}
    batch = tarfeed.Loader(photos, fields, batch_size=3, shuffle=True, seed=4).read()
    assert report["keys"] == batch["__key__"] and report["labels"] == [
        str(int(key)) for key in report["keys"]
    ]
    sheet = np.asarray(Image.open(tmp_path / "sheet.png"))
    cells = [sheet[8:, 8 + 108 * n :][:, :100] for n in range(3)]
    assert all(np.array_equal(cell[:100], image) for cell, image in zip(cells, batch["image"], strict=True))
    assert (
        len({cell[100:112].tobytes() for cell in cells}) == len({cell[112:].tobytes() for cell in cells}) == 3
    )


def test_preview_augments_as_the_loader_does(tmp_path, photos):
    steps = [
        "--augment",
        "rand-m9-p1",
        "--augment",
        'RandomRotation={"degrees": [-30, 30]}',
        "--augment",
        "RandAugment",
    ]
    as_json(
        "preview",
        photos,
        "-o",
        tmp_path / "x.png",
        "-n",
        1,
        "--views",
        3,
        "--size",
        100,
        "--crop",
        "letterbox",
        *steps,
    )
    steps = [
        tarfeed.augment.timm("rand-m9-p1"),
        tarfeed.augment.RandomRotation(30),
        tarfeed.augment.RandAugment(),
    ]
    fields = {"image": tarfeed.Image(size=100, crop="letterbox", augment=steps, views=3, layout="hwc")}
    sheet = np.asarray(Image.open(tmp_path / "x.png"))
    for n, view in enumerate(tarfeed.Loader(photos, fields, batch_size=1).read()["image"][0]):
        assert np.array_equal(sheet[8:108, 8 + 108 * n :][:, :100], view)
    refused = run(TARFEED, "preview", photos, "--augment", "RandAugmnet")
    assert refused.returncode == 2 and "`RandAugment`" in refused.stderr
    assert (
        as_json("bench", photos, "--workload", "augment", "--seconds", 0.01, "--batch-size", 4)[0]["workload"]
        == "augment"
    )


def test_preview_takes_a_label_from_inside_json(tmp_path):
    path = write_tar(
        tmp_path / "x.tar", [("k" * 90 + ".jpg", JPEG), ("k" * 90 + ".json", '{"a": ["猫\\nnap"]}'.encode())]
    )
    (report,) = as_json("preview", path, "-o", tmp_path / "x.png", "--size", 1, "--label", "json:a.0")
    assert report["labels"] == ["猫 nap"]
    assert run(TARFEED, "preview", path, "-o", tmp_path / "x.png", "--label", "json:b").returncode == 2
    assert run(TARFEED, "preview", path, "-o", path).returncode == 2 and len(tarfeed.open(path)) == 1


def test_a_few_odd_files_do_not_change_the_layout(tmp_path):
    def packed(name, files):
        (report,) = as_json(
            "pack", folder_of(tmp_path / name, dict.fromkeys(files, JPEG)), tmp_path / f"{name}-out"
        )
        return report["layout"], report["samples"], report["classes"]

    assert packed("a", ["__background__/1.jpg", "cat/1.jpg", "cat/2.jpg", "old.tar"]) == (
        "classes",
        3,
        ["__background__", "cat"],
    )
    assert packed("b", ["1.jpg", "1.seg.png", "2.jpg", "2.seg.png", "notes.2024.txt"]) == ("first-dot", 3, [])
    assert packed("c", ["Mr. A.jpg", "Mr. A.txt", "Mr. B.jpg", "Mr. B.txt"]) == ("last-dot", 2, [])


@pytest.mark.parametrize(
    ("files", "words"),
    [
        (["in/images/0.jpg", "in/masks/0.png"], "do not look like classes"),
        (["in/train/cat/0.jpg", "in/val/cat/1.jpg"], "do not look like classes"),
        (["in/train/0.jsonl", "in/train/1.jsonl"], "shards in its subfolders"),
        (["in/cat/0.jpg", "out/classes.txt"], "lists other classes"),
    ],
)
def test_pack_does_not_guess_where_it_would_go_wrong(tmp_path, files, words):
    done = run(TARFEED, "pack", "in", "out", cwd=folder_of(tmp_path, dict.fromkeys(files, JPEG)))
    assert done.returncode == 2 and words in done.stderr and not list(tmp_path.glob("out/*.tar"))


def test_keys_that_a_writer_refuses_are_made_plain(tmp_path):
    done = run(
        TARFEED,
        "pack",
        write_tar(tmp_path / "in.tar", [("/a//b.txt", b""), ("../c.txt", b"")]),
        tmp_path / "out",
    )
    assert keys(tarfeed.open(tmp_path / "out")) == ["a/b", "c"] and "2 keys were made plain" in done.stderr


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_pack_that_is_stopped_leaves_no_shard(tmp_path, web, ending):
    write_numbers(tmp_path / "in", [5, 5])
    output_of(run(TARFEED, "index", tmp_path / "in"))
    out, is_over = tmp_path / "out", threading.Event()

    def hold_back_the_second_shard(request):
        if out.exists() and request.path.endswith("1.tar"):
            is_over.wait(60)

    web.fault = hold_back_the_second_shard
    with subprocess.Popen(
        [TARFEED, "pack", f"{web.url}/in/manifest.json", out, "--max-samples=5"]
    ) as packing:
        wait_until(lambda: list(out.glob(".*/0.tar")))
        packing.send_signal(ending)
    is_over.set()
    assert packing.returncode == -ending and not list(out.glob("[!.]*" if ending == signal.SIGKILL else "*"))
    with pytest.raises(tarfeed.Error, match="no file matches"):
        tarfeed.open(out / "**/*.tar")


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_verify_fails_even_if_nobody_reads_its_problems(tmp_path, options):
    shard = write_tar(tmp_path / "x.tar", [(f"{n}.cls", b"x") for n in range(500)])
    reader, writer = os.pipe()
    os.close(reader)
    assert subprocess.run([TARFEED, "verify", shard, *options], stdout=writer).returncode == 1
    os.close(writer)


def test_a_slash_names_a_folder_at_home_too(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    output_of(run(TARFEED, "pack", write_numbers(tmp_path / "in", [3]), "~/v1.0/"))
    assert (tmp_path / "v1.0").is_dir() and len(tarfeed.open(tmp_path / "v1.0")) == 3
