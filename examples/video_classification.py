"""Trains a small network to classify clips of video.

    tarfeed pack videos/ shards/    # a folder for each class
    python video_classification.py shards/ --classes 400

It needs `pip install 'tarfeed[video]'`.
"""

import argparse

import tarfeed
import torch
from torch import nn

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("shards")
parser.add_argument("--classes", type=int, required=True)
parser.add_argument("--frames", type=int, default=16)
parser.add_argument("--stride", type=int, default=4)
parser.add_argument("--size", type=int, default=112)
parser.add_argument("--steps", type=int, default=60)
args = parser.parse_args()

clip = {
    "frames": args.frames,
    "stride": args.stride,
    "size": args.size,
    "dtype": "float32",
    "mean": 0.45,
    "std": 0.225,
}
settings = {"batch_size": 16, "on_error": "replace", "device": "auto", "format": "torch"}
train, validation = tarfeed.open(args.shards).random_split([0.8, 0.2])
random_clip = tarfeed.Video("mp4;webm;mkv;avi", crop="random", scale=(0.5, 1), **clip)
middle_clip = tarfeed.Video("mp4;webm;mkv;avi", start="center", **clip)

torch.manual_seed(0)
model = nn.Sequential(
    *(nn.Conv3d(3, 32, 3, stride=(1, 2, 2)), nn.GroupNorm(4, 32), nn.ReLU()),
    *(nn.Conv3d(32, 64, (1, 3, 3), stride=(1, 2, 2)), nn.ReLU()),
    *(nn.AdaptiveAvgPool3d(1), nn.Flatten(), nn.Linear(64, args.classes)),
).to("cuda" if torch.cuda.is_available() else "cpu")
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)

loader = tarfeed.Loader(train, (random_clip, tarfeed.Int("cls")), shuffle=True, steps=args.steps, **settings)
for step, (clips, _lengths, labels) in enumerate(loader):
    # Clips are [B, T, C, H, W], and a convolution over time wants the channels first.
    loss = nn.functional.cross_entropy(model(clips.transpose(1, 2)), labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step}: loss {loss.item():.3f}")

with torch.no_grad():
    batches = tarfeed.Loader(validation, (middle_clip, tarfeed.Int("cls")), **settings)
    right = torch.cat([model(clips.transpose(1, 2)).argmax(1) == labels for clips, _, labels in batches])
print(f"{right.sum()} of {len(right)} validation clips are right")
