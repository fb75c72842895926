"""Trains a tiny CLIP with open_clip's transform, tokenizer and loss: python clip_training.py SHARDS

Samples are like 0001.jpg and 0001.txt. For a real model, use what `open_clip.create_model_and_transforms` returns.
"""

import sys

import open_clip
import tarfeed
import torch

SIZE, WORDS = 32, 16
small = {"layers": 1, "width": 32}
model = open_clip.CLIP(
    embed_dim=32,
    vision_cfg=small | {"head_width": 16, "patch_size": 8, "image_size": SIZE},
    text_cfg=small | {"heads": 2, "context_length": WORDS},
)
preprocess = open_clip.image_transform(SIZE, is_train=True)

fields = (tarfeed.Image.from_transform(preprocess), tarfeed.Text("txt"))
loader = tarfeed.Loader(sys.argv[1:], fields, batch_size=16, shuffle=True, drop_last=True, format="torch")
optimizer, contrastive = torch.optim.AdamW(model.parameters(), lr=1e-3), open_clip.ClipLoss()
for epoch in range(5):
    total = 0.0
    for images, captions in loader:
        loss = contrastive(*model(images, open_clip.tokenize(captions, WORDS)))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total += loss.item()
    print(f"epoch {epoch}: loss {total / len(loader):.3f}")
