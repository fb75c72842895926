"""Learns without labels from DINO's ten views of each picture: python multi_crop.py SHARDS [--size 224]

All ten come from one decode. The loss pulls each view towards the first large one of its own picture.
"""

import argparse

import tarfeed
import torch
from tarfeed import augment as A
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("shards")
parser.add_argument("--size", type=int, default=224)
parser.add_argument("--epochs", type=int, default=5)
args = parser.parse_args()


def views(count: int, size: int, scale: tuple[float, float], solarize: float) -> tarfeed.Image:
    steps = [
        A.RandomApply([A.ColorJitter(0.4, 0.4, 0.2, 0.1)], p=0.8),
        A.RandomGrayscale(0.2),
        A.RandomApply([A.GaussianBlur(9)], p=0.5),
        A.RandomSolarize(128, p=solarize),
    ]
    floats = {"dtype": "float32", "mean": 0.45, "std": 0.225, "interpolation": "bicubic"}
    return tarfeed.Image(
        size=size, crop="random", scale=scale, flip=True, augment=steps, views=count, **floats
    )


fields = (views(2, args.size, (0.32, 1), 0.1), views(8, args.size * 3 // 7, (0.05, 0.32), 0))
loader = tarfeed.Loader(args.shards, fields, batch_size=32, shuffle=True, drop_last=True, format="torch")
layers = [nn.Conv2d(3, 32, 3, 2), nn.ReLU(), nn.Conv2d(32, 64, 3, 2), nn.ReLU(), nn.AdaptiveAvgPool2d(1)]
model = nn.Sequential(*layers, nn.Flatten(), nn.BatchNorm1d(64), nn.Linear(64, 64))
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)


def embed(images: torch.Tensor) -> torch.Tensor:
    """From `[batch, views, 3, height, width]` to `[batch, views, 64]`."""
    return nn.functional.normalize(model(images.flatten(0, 1))).unflatten(0, images.shape[:2])


for epoch in range(args.epochs):
    total = 0.0
    for large, small in loader:
        embedded = torch.cat([embed(large), embed(small)], dim=1)
        similarity = torch.einsum("bvd,ad->bav", embedded[:, 1:], embedded[:, 0]) / 0.2
        loss = nn.functional.cross_entropy(similarity, torch.arange(len(large))[:, None].expand(-1, 9))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total += loss.item()
    print(f"epoch {epoch}: loss {total / len(loader):.3f}")
