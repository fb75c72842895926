"""Two random views of each picture, for contrastive learning: python two_views.py SHARDS

Each output draws its own crop and flip. The "model" is a histogram of colours, to be swapped for your own.
"""

import sys

import numpy as np
import tarfeed

view = tarfeed.Image(size=96, crop="random", scale=(0.3, 1), flip=True, layout="hwc", report_crop=True)
loader = tarfeed.Loader(
    sys.argv[1:], {"first": view, "second": view}, batch_size=32, shuffle=True, drop_last=True
)


def embed(images: np.ndarray) -> np.ndarray:
    bins = (images // 32) @ np.array([64, 8, 1])
    return np.sqrt([np.bincount(image.ravel(), minlength=512) / image.size for image in bins])


differ, matched = [], []
for batch in loader:
    differ += (batch["first_crop"] != batch["second_crop"]).any(axis=1).tolist()
    similarity = embed(batch["first"]) @ embed(batch["second"]).T
    matched += (similarity.argmax(axis=1) == np.arange(len(similarity))).tolist()
print(f"{np.mean(differ):.0%} of the pairs have two different crops")
print(f"{np.mean(matched):.0%} of the first views are nearest to their own second view, of 32")
