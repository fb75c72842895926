"""Gives a torchvision detector pictures and their boxes, augmented alike: python detection.py SHARDS

Samples are like 0001.jpg and 0001.json, which holds {"boxes": [[left, top, right, bottom], ...], "labels": [1, ...]}.
"""

import sys

import tarfeed
import torch
from tarfeed import augment as A
from torch import nn
from torchvision.models.detection import FCOS
from torchvision.models.detection.anchor_utils import AnchorGenerator

SIZE, MOST_BOXES, CLASSES = 64, 50, 4
steps = [A.RandomAffine(5, translate=(0.1, 0.1), scale=(0.8, 1.2), fill=114), A.ColorJitter(0.2, 0.2, 0.2)]
fields = {
    "image": tarfeed.Image(size=SIZE, crop="letterbox", fill=114, flip=True, augment=steps, dtype="float32"),
    "boxes": tarfeed.Boxes("boxes", like="image", length=MOST_BOXES),
    # Boxes keep their order, so the labels line up with them.
    "labels": tarfeed.Array("labels", pad=-1, length=MOST_BOXES, dtype="int64"),
}
data = tarfeed.open(sys.argv[1:]).decode(images=None, expand_json=True)
loader = tarfeed.Loader(data, fields, batch_size=8, shuffle=True, format="torch")

backbone = nn.Sequential(nn.Conv2d(3, 32, 4, 4), nn.ReLU(), nn.Conv2d(32, 32, 2, 2))
backbone.out_channels = 32
model = FCOS(backbone, CLASSES, SIZE, SIZE, anchor_generator=AnchorGenerator(((8,),), ((1.0,),)))
optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)
for epoch in range(5):
    total = 0.0
    for batch in loader:
        rows = zip(batch["boxes"], batch["labels"], batch["boxes_valid"], strict=True)
        targets = [{"boxes": boxes[valid], "labels": labels[valid]} for boxes, labels, valid in rows]
        loss = sum(model(list(batch["image"]), targets).values())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total += loss.item()
    print(f"epoch {epoch}: loss {total / len(loader):.3f}")
