"""Trains a small model through timm's transform and through its translation: python benches/learning.py PHOTOS

Each of 50 photos is a class. The model sees only augmented crops, and is tested on 20 plain random crops of each.
"""

import random
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import mean, stdev
from typing import Any

import numpy
import tarfeed
import torch
from PIL import Image, ImageOps
from shards import find_photos
from timm.data import create_transform
from torch import nn

CLASSES, SIZE, STEPS, SEEDS = 50, 32, 400, 8
RECIPE = {
    "auto_augment": "rand-m9-mstd0.5-inc1",
    "interpolation": "bicubic",
    "re_prob": 0.25,
    "re_mode": "pixel",
}

Batches = Iterator[tuple[torch.Tensor, torch.Tensor]]


def original(pictures: list[Image.Image], transform: Any, seed: int) -> Batches:
    random.seed(seed)
    numpy.random.seed(seed)
    for _ in range(STEPS):
        yield torch.stack([transform(picture) for picture in pictures]), torch.arange(CLASSES)


def translated(pictures: list[Image.Image], transform: Any, seed: int) -> Batches:
    data = tarfeed.from_rows([{"png": numpy.asarray(it), "cls": label} for label, it in enumerate(pictures)])
    fields = (tarfeed.Image.from_transform(transform), tarfeed.Int("cls"))
    return iter(tarfeed.Loader(data, fields, batch_size=CLASSES, steps=STEPS, seed=seed, format="torch"))


def train(batches: Batches, test: torch.Tensor) -> tuple[float, float]:
    """The mean loss of the last 100 steps, and the accuracy on the test."""
    widths = [(3, 16), (16, 32), (32, 64)]
    layers = [layer for a, b in widths for layer in (nn.Conv2d(a, b, 3, 2), nn.BatchNorm2d(b), nn.ReLU())]
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, CLASSES))
    optimizer, losses = torch.optim.AdamW(model.parameters()), []
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.02, total_steps=STEPS)
    for images, labels in batches:
        loss = nn.functional.cross_entropy(model(images), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        losses.append(loss.item())
    is_right = model.eval()(test).argmax(1) == torch.arange(len(test)) % CLASSES
    return mean(losses[-100:]), is_right.float().mean().item()


def main(photos: Path) -> None:
    torch.set_num_threads(1)
    pictures = [
        ImageOps.cover(Image.open(path).convert("RGB"), (96, 96)) for path in find_photos(photos)[:CLASSES]
    ]
    random.seed(-1)
    plain = create_transform(SIZE, is_training=True, color_jitter=None)
    test = torch.stack([plain(picture) for picture in pictures * 20])
    for source in (original, translated):
        results = []
        for seed in range(SEEDS):
            torch.manual_seed(seed)
            results.append(
                train(source(pictures, create_transform(SIZE, is_training=True, **RECIPE), seed), test)
            )
        losses, accuracies = zip(*results, strict=True)
        print(
            f"{source.__name__}: loss {mean(losses):.3f} ± {stdev(losses):.3f}, "
            f"accuracy {mean(accuracies):.1%} ± {stdev(accuracies):.1%}"
        )


if __name__ == "__main__":
    main(Path(sys.argv[1])) if len(sys.argv) == 2 else sys.exit(__doc__)
