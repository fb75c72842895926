"""The examples of recipes for pictures, really run."""

import re
import runpy
import sys

import numpy as np
import pytest
import tarfeed
import torch
from support import ROOT, photo

COLOURS = {"red": (230, 20, 20), "green": (20, 200, 20), "blue": (20, 20, 230), "yellow": (240, 240, 20)}


@pytest.fixture(scope="module")
def shapes(tmp_path_factory):
    """Photos that each have a large box of one colour, with its number, name and place."""
    path, rng = tmp_path_factory.mktemp("shapes") / "x.tar", np.random.default_rng(0)
    with tarfeed.ShardWriter(path) as writer:
        for n in range(128):
            picture, (name, colour) = photo(n, 96, 72), list(COLOURS.items())[n % 4]
            box = (rng.integers(0, 20, 4) + np.array([0, 0, 70, 50])).tolist()
            picture.paste(colour, box)
            notes = {"cls": n % 4, "txt": f"a {name} box", "json": {"boxes": [box], "labels": [n % 4]}}
            writer.write({"__key__": str(n), "jpg": picture} | notes)
    return path


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("timm_imagenet", "--model test_convnext --size 32 --classes 4 --epochs 12"),
        ("multi_crop", "--size 28 --epochs 15"),
        ("clip_training", ""),
        ("detection", ""),
    ],
)
def test_each_recipe_learns(shapes, name, options, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [name, str(shapes), *options.split()])
    torch.manual_seed(0), np.random.seed(0), torch.set_num_threads(1)
    runpy.run_path(str(ROOT / f"examples/{name}.py"))
    output = capsys.readouterr().out
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", output)]
    assert losses[-1] < 0.9 * losses[0], output
