"""Classifies samples that have a varying number of pictures, such as the photos of a product.

    python several_pictures.py 'products-*.tar' --classes 20

A sample has `0.jpg`, `1.jpg` and so on, and a `cls`. The network sees only the pictures that are there.
"""

import argparse

import tarfeed
import torch
from torch import nn

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("shards")
parser.add_argument("--classes", type=int, required=True)
parser.add_argument("--most", type=int, default=8)
parser.add_argument("--size", type=int, default=128)
parser.add_argument("--steps", type=int, default=60)
args = parser.parse_args()

pictures = tarfeed.Image(
    "*.jpg;*.png", most=args.most, size=args.size, crop="random", dtype="float32", mean=0.45, std=0.225
)
loader = tarfeed.Loader(
    args.shards,
    {"pictures": pictures, "label": tarfeed.Int("cls")},
    batch_size=32,
    shuffle=True,
    steps=args.steps,
    device="auto",
    format="torch",
)

torch.manual_seed(0)
encoder = nn.Sequential(nn.Conv2d(3, 32, 5, stride=4), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
head = nn.Linear(32, args.classes)
model = nn.ModuleList([encoder, head]).to("cuda" if torch.cuda.is_available() else "cpu")
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)

for step, batch in enumerate(loader):
    counts = batch["pictures_count"][:, None]
    is_there = torch.arange(args.most, device=counts.device) < counts
    features = torch.zeros(*is_there.shape, 32, device=counts.device)
    features[is_there] = encoder(batch["pictures"][is_there])
    loss = nn.functional.cross_entropy(head(features.sum(1) / counts.clamp(min=1)), batch["label"])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step}: loss {loss.item():.3f} on {counts.sum()} pictures of {len(counts)} samples")
