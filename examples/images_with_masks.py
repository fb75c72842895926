"""Crops and flips each picture and its mask alike: python images_with_masks.py SHARDS

Samples are like 0001.jpg and 0001.mask.png, whose pixels are class numbers.
"""

import sys

import numpy as np
import tarfeed

loader = tarfeed.Loader(
    sys.argv[1:],
    {
        "image": tarfeed.Image("jpg", size=256, crop="random", scale=(0.5, 1), flip=True),
        "mask": tarfeed.Image("mask.png", size=256, like="image", mode="index"),
    },
    batch_size=32,
    shuffle=True,
)
pixels, colours = np.zeros(256), np.zeros((3, 256))
for batch in loader:
    images, masks = batch["image"], batch["mask"].ravel()
    pixels += np.bincount(masks, minlength=256)
    colours += [np.bincount(masks, images[:, channel].ravel(), 256) for channel in range(3)]
for number in pixels.nonzero()[0]:
    colour = (colours[:, number] / pixels[number]).round().astype(int).tolist()
    print(f"class {number}: {pixels[number] / pixels.sum():.1%} of the pixels, with the mean colour {colour}")
