"""How far tarfeed's pixels are from those of Pillow and torchvision: python benches/pixels.py PHOTOS"""

import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import tarfeed
from PIL import Image
from shards import add, find_photos
from torchvision.transforms import functional as F

EPOCHS = 5


def main(folder: Path) -> None:
    photos = find_photos(folder)
    fields = {
        "random": tarfeed.Image(size=224, crop="random", flip=True, layout="hwc", report_crop=True),
        "centre": tarfeed.Image(size=224, resize=256, layout="hwc"),
    }
    differences: dict[str, list[float]] = {name: [] for name in fields}
    with tempfile.NamedTemporaryFile(suffix=".tar") as shard:
        with tarfile.open(shard.name, "w") as archive:
            for number, photo in enumerate(photos):
                add(archive, f"{number}.jpg", photo.read_bytes())
        for batch in tarfeed.Loader(shard.name, fields, batch_size=1, epochs=EPOCHS):
            image = Image.open(photos[int(batch["__key__"][0])]).convert("RGB")
            left, top, width, height, flipped = batch["random_crop"][0].tolist()
            random = F.resized_crop(image, top, left, height, width, [224, 224])
            expected = {
                "random": F.hflip(random) if flipped else random,
                "centre": F.center_crop(F.resize(image, 256), 224),
            }
            for name, pixels in expected.items():
                differences[name].append(np.abs(batch[name][0].astype(int) - np.asarray(pixels)).mean())
    print(f"mean absolute difference, of 255, over {len(photos)} photos and {EPOCHS} random crops of each")
    for name, values in differences.items():
        print(f"{name} crop: {np.mean(values):.3f} on average, {max(values):.3f} at worst")


if __name__ == "__main__":
    main(Path(sys.argv[1])) if len(sys.argv) == 2 else sys.exit(__doc__)
