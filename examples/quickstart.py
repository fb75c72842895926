"""Loads two epochs of augmented, normalised images: python quickstart.py 'train-{000..127}.tar'"""

import sys
import time

import tarfeed

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

loader = tarfeed.Loader(
    sys.argv[1:],
    {
        "image": tarfeed.Image(size=224, crop="random", flip=True, dtype="float16", mean=MEAN, std=STD),
        "label": tarfeed.Int("cls"),
    },
    batch_size=256,
    shuffle=True,
    # For torch tensors on a GPU, add: device="cuda", format="torch"
)
for epoch in range(loader.epoch, 2):
    started, samples = time.perf_counter(), 0
    for batch in loader:
        images, labels = batch["image"], batch["label"]
        samples += len(labels)
    rate = samples / (time.perf_counter() - started)
    print(f"epoch {epoch}: {samples} images of {images.dtype} {images.shape[1:]} at {rate:.0f} a second")
