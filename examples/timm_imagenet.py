"""Trains with timm's ImageNet recipe: python timm_imagenet.py SHARDS [--model NAME] [--size 224]

The transform is timm's own, and runs natively. Mixup and CutMix work on whole batches, so they stay in the loop.
"""

import argparse

import tarfeed
import timm
import torch
from timm.data import Mixup, create_transform

parser = argparse.ArgumentParser()
parser.add_argument("shards")
parser.add_argument("--model", default="resnet18")
parser.add_argument("--size", type=int, default=224)
parser.add_argument("--classes", type=int, default=1000)
parser.add_argument("--epochs", type=int, default=5)
args = parser.parse_args()

device = "cuda" if torch.cuda.is_available() else "cpu"
recipe = {
    "auto_augment": "rand-m9-mstd0.5-inc1",
    "interpolation": "bicubic",
    "re_prob": 0.25,
    "re_mode": "pixel",
}
train_image = tarfeed.Image.from_transform(create_transform(args.size, is_training=True, **recipe))
test_image = tarfeed.Image.from_transform(create_transform(args.size, interpolation="bicubic"))
settings = {"batch_size": 32, "device": device, "format": "torch"}
train = tarfeed.Loader(
    args.shards, (train_image, tarfeed.Int("cls")), shuffle=True, drop_last=True, **settings
)
test = tarfeed.Loader(args.shards, (test_image, tarfeed.Int("cls")), **settings)

model = timm.create_model(args.model, num_classes=args.classes).to(device)
optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3, weight_decay=0.05)
mixup = Mixup(mixup_alpha=0.8, cutmix_alpha=1.0, label_smoothing=0.1, num_classes=args.classes)
for epoch in range(args.epochs):
    model.train()
    total = 0.0
    for images, labels in train:
        images, targets = mixup(images, labels)
        loss = torch.nn.functional.cross_entropy(model(images), targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total += loss.item()
    print(f"epoch {epoch}: loss {total / len(train):.3f}")

model.eval()
with torch.no_grad():
    right = sum(int((model(images).argmax(1) == labels).sum()) for images, labels in test)
print(f"{right / len(test.dataset):.0%} of the training pictures are classed rightly")
