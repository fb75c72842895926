"""Trains a small classifier with Hugging Face Accelerate. Run it again to go on from the checkpoint in FOLDER.

    accelerate launch accelerate_loop.py SHARDS FOLDER

`tarfeed demo SHARDS` makes shards to try it on.
"""

import argparse
from pathlib import Path

import tarfeed
import torch
from tarfeed.accelerate import Accelerator
from torch import nn

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("shards")
parser.add_argument("folder", type=Path)
parser.add_argument("--validation", help="other shards to validate on")
parser.add_argument("--classes", type=int, default=10)
parser.add_argument("--epochs", type=int, default=3)
parser.add_argument("--save-every", type=int, default=100, help="batches")
args = parser.parse_args()


def loader(shards: str, training: bool) -> tarfeed.Loader:
    crop = "random" if training else "center"
    image = tarfeed.Image(size=32, crop=crop, flip=training, dtype="float32", mean=0.5, std=0.25)
    return tarfeed.Loader(shards, (image, tarfeed.Int("cls")), batch_size=8, shuffle=training)


accelerator = Accelerator(gradient_accumulation_steps=2)
torch.manual_seed(0)
features = [nn.Conv2d(3, 32, 5, 2), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
model = nn.Sequential(*features, nn.Linear(32, args.classes))
model, optimizer, train, validation = accelerator.prepare(
    model,
    torch.optim.Adam(model.parameters(), 0.01),
    loader(args.shards, training=True),
    loader(args.validation or args.shards, training=False),
)
if args.folder.exists():
    accelerator.load_state(args.folder)

for epoch in range(train.epoch, args.epochs):
    for step, (images, labels) in enumerate(train, 1):
        with accelerator.accumulate(model):
            accelerator.backward(nn.functional.cross_entropy(model(images), labels))
            optimizer.step()
            optimizer.zero_grad()
        if step % args.save_every == 0 and accelerator.sync_gradients:
            accelerator.save_state(args.folder)
    accelerator.save_state(args.folder)

    losses = []
    with torch.no_grad():
        for images, labels in validation:
            own = nn.functional.cross_entropy(model(images), labels, reduction="none")
            losses += accelerator.gather_for_metrics(own).tolist()
    accelerator.print(f"epoch {epoch}: loss {sum(losses) / len(losses):.3f} on {len(losses)} samples")

accelerator.end_training()
