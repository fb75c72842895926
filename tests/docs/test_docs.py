"""Runs the manual's Python samples, with smaller data in place of what they name.

test_guides.py runs those of the guides, and ray_cases.py runs that of Ray.
"""

import re
import shutil

import numpy as np
import tarfeed
import timm
import torch
import torchvision
import webdataset
from recordings import by_soundfile, tones
from support import NUMBER, ROOT, command, encode, flat, photo, run_sample, write_tar

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]


def test_every_sample_is_run():
    """`run_sample` runs all the samples of a page, so each page that has any needs one call."""
    files = ("docs/test_docs.py", "docs/test_guides.py", "support/ray_cases.py")
    tests = "".join((ROOT / "tests" / name).read_text() for name in files)
    run = re.findall(r'run_sample\(\s*"([\w/-]+\.md)"', tests)
    assert set(run) == {str(page.relative_to(ROOT)) for page in PAGES if "```python" in page.read_text()}


def test_every_link_leads_somewhere():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page, path)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", it).lower().replace(" ", "-") for it in headings], (
                    page
                )


def test_the_readme(photos):
    steps = torchvision.transforms
    transform = steps.Compose([steps.Resize(32), steps.CenterCrop(32), steps.ToTensor()])
    given = {"wds": webdataset, "DataLoader": torch.utils.data.DataLoader, "transform": transform}
    shards = f"{photos}/photos-{{0..2}}.tar"
    names = run_sample("README.md", {"num_workers=8": "num_workers=1"}, shards=shards, **given)
    before = {label: transform(image) for image, label in names["data"]}
    assert sorted(names["labels"].tolist()) == sorted(before) == list(range(60))
    expected = torch.stack([before[label] for label in names["labels"].tolist()])
    assert names["images"].dtype == expected.dtype and (names["images"] - expected).abs().mean() < 1 / 255


def test_augmenting(photos, capsys):
    images, _ = run_sample("docs/augment.md", {"224": 32}, timm=timm, shards=photos)["loader"].read()
    assert images.shape == (60, 3, 32, 32) and "timm(config='rand-m9-mstd0.5-inc1'" in capsys.readouterr().out


def test_datasets(photos, capsys):
    run_sample("docs/datasets.md", {"train-{000..127}.tar": photos, "100": 7})
    assert capsys.readouterr().out == "7 (80, 90, 3)\n"


def test_grouping(photos, tmp_path):
    scores = write_tar(
        tmp_path / "x.tar", [(f"{n:03}.json", b'{"aesthetic": %d}' % (n // 2)) for n in range(60)]
    )
    names = run_sample("docs/grouping.md", {"photos/": photos, "scores/": scores})
    batches = list(names["loader"])
    assert {batch["image"].shape[2:] for batch in batches} == {(384, 640), (512, 512), (640, 384)}
    seen = [key for batch in batches for key in batch["__key__"]] + [
        it["__key__"] for it in names["validation"]
    ]
    assert sorted(map(int, seen)) == list(range(12, 60)) and len(names["validation"]) == 5


def test_media(tmp_path):
    sounds = [by_soundfile(tones(n / 10, 8000), 8000, "FLAC") for n in (1, 2)]
    members = [it for n, file in enumerate(sounds) for it in ((f"{n}.flac", file), (f"{n}.txt", b"words"))]
    names = run_sample("docs/media.md", {"speech/": write_tar(tmp_path / "x.tar", members)})
    assert names["samples"].shape == (len(names["lengths"]), max(names["lengths"]))
    assert names["seconds"].tolist() == np.float32([0.1, 0.2]).tolist()


def test_writing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_sample("docs/fields.md", {}, examples=[(np.asarray(photo()), 3)])
    (sample,) = tarfeed.open("out").decode()
    assert sample["cls"] == 3 and np.array_equal(sample["png"], photo())


def test_migrating(photos):
    transform = torchvision.transforms.RandomResizedCrop(8)
    given = {"wds": webdataset, "DataLoader": torch.utils.data.DataLoader, "transform": transform}
    urls = f"{photos}/photos-{{0..2}}.tar"
    names = run_sample("docs/migrating.md", {"num_workers=8": "num_workers=1"}, urls=urls, **given)
    assert sorted(label for _, label in names["data"]) == sorted(
        next(iter(names["loader"]))["label"].tolist()
    )


def test_mounting(tmp_path, view):
    shard = write_tar(tmp_path / "x.tar", [(f"{kind}/001.jpg", encode(photo())) for kind in ("cats", "dogs")])
    names = run_sample(
        "docs/mount.md", {"train-{000..127}.tar": shard, '"view"': repr(str(view))}, torchvision=torchvision
    )
    assert names["data"].classes == ["cats", "dogs"]


def test_remote_shards(ten, tmp_path, web):
    command("index", shutil.move(ten, tmp_path / "train"))
    names = run_sample("docs/remote.md", {"s3://bucket": web.url, "/scratch": tmp_path}, fields=NUMBER)
    assert sorted(flat(names["loader"])) == list(range(10))


def test_resuming(ten):
    loader, checkpoint = tarfeed.Loader(ten, NUMBER, batch_size=4), {}
    loader.set_epoch(88)
    run_sample("docs/semantics.md", {}, loader=loader, checkpoint=checkpoint)
    assert checkpoint["loader"]["position"] == 880 and loader.stats()["samples"] == 20
