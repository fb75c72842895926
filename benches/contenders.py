"""The same workloads for each loader, as endless streams of batches of 128 with their labels.

train: shuffle, random resized crop to 224, flip. eval: shorter side to 256, centre 224. Both give
antialiased uint8 pixels in whichever layout suits the loader. raw: the stored bytes. `recipes.py` has the others.
"""

import io
import math
import os
import random
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle, islice
from typing import Any

from recipes import RECIPES, transforms_of, views_of

BATCH_SIZE, CROP, RESIZE, SHUFFLE_BUFFER = 128, 224, 256, 1000
IN_ORDER = ("eval", "raw")


def tarfeed(shards: Any, workload: str, threads: int) -> Iterator[Any]:
    from tarfeed import Bytes, Image

    if workload in RECIPES:
        specs = [Image.from_transform(transform, views=views) for transform, views in transforms_of(workload)]
    elif workload == "raw":
        specs = [Bytes("jpg")]
    elif workload == "eval":
        specs = [Image(size=CROP, resize=RESIZE, layout="hwc")]
    else:
        specs = [Image(size=CROP, crop="random", flip=True, layout="hwc")]
    return batches_of(shards, specs, workload, threads)


def batches_of(data: Any, specs: list[Any], workload: str, threads: int) -> Iterator[Any]:
    from tarfeed import Int, Loader

    options = {"batch_size": BATCH_SIZE, "shuffle": workload not in IN_ORDER, "threads": threads}
    fields = {f"x{number}": spec for number, spec in enumerate(specs)}
    return iter(Loader(data, fields | {"y": Int("cls")}, epochs=10**9, **options))


def first(shards: list[str], workload: str, threads: int) -> Iterator[Any]:
    """tarfeed in a first epoch, which is made long by giving each shard many new names."""
    folder = tempfile.mkdtemp(dir=os.path.dirname(shards[0]))
    for number, shard in enumerate(shards * 10):
        os.link(shard, f"{folder}/{number}.tar")
    return tarfeed(folder, workload, threads)


def function(shards: list[str], workload: str, threads: int) -> Iterator[Any]:
    """tarfeed on the timm recipe, with timm's own RandAugment as a function in worker processes."""
    from tarfeed import Image

    ((transform, _),) = transforms_of("timm")
    native = Image.from_transform(transform)
    spec = Image.from_transform(transform, augment=[transform.transforms[2], *native.augment[1:]])
    return batches_of(shards, [spec], workload, threads)


def seek(shards: list[str], workload: str, threads: int) -> Iterator[Any]:
    """tarfeed, on copies of the shards that have seek points."""
    return tarfeed(shards, workload, threads)


def streamed(shards: list[str], workload: str, threads: int) -> Iterator[Any]:
    """tarfeed without indexes."""
    from tarfeed import stream

    return tarfeed(stream(shards), workload, threads)


def staged(shards: list[str], workload: str, threads: int) -> Iterator[Any]:
    """tarfeed behind stages that leave all samples as they were."""
    from tarfeed import open

    data = open(shards).subset(lambda sample: int(sample["cls"]) >= 0, fields=["cls"])
    return tarfeed(data.rename({"photo": "jpg;png"}).rename({"jpg": "ph*"}), workload, threads)


def webdataset(shards: list[str], workload: str, threads: int) -> Iterator[Any]:
    """Pillow and torchvision in DataLoader workers, which also make the batches."""
    from torch.utils.data import DataLoader
    from torchvision import transforms as T
    from webdataset import WebDataset

    shuffled = workload not in IN_ORDER
    samples = WebDataset(shards, shardshuffle=len(shards) if shuffled else False).repeat()
    if workload == "raw":
        pairs = samples.map(lambda sample: (sample["jpg"], int(sample["cls"])))
    else:
        cut = (
            [T.RandomResizedCrop(CROP), T.RandomHorizontalFlip()]
            if shuffled
            else [T.Resize(RESIZE), T.CenterCrop(CROP)]
        )
        transform = T.Compose([*cut, T.PILToTensor()])
        if workload in RECIPES:
            transform = partial(views_of, transforms=transforms_of(workload))
        samples = samples.shuffle(SHUFFLE_BUFFER) if shuffled else samples
        pairs = samples.decode("pil").map(lambda sample: (transform(sample["jpg"]), sample["cls"]))
    return iter(DataLoader(pairs, BATCH_SIZE, num_workers=threads, multiprocessing_context="fork"))


def simd(shards: list[str], workload: str, threads: int) -> Iterator[Any]:
    """webdataset, in a Python that has Pillow-SIMD."""
    from PIL import __version__

    assert "post" in __version__, "this Python has the ordinary Pillow"
    return webdataset(shards, workload, threads)


def dali(shards: list[str], workload: str, threads: int) -> Iterator[Any]:
    """DALI on the CPU, which decodes only the part of a JPEG that it keeps. It cannot run a recipe's transforms."""
    from nvidia.dali import Pipeline, fn, types
    from nvidia.dali.math import min as smaller

    assert workload not in RECIPES
    with Pipeline(BATCH_SIZE, threads, device_id=None) as pipeline:
        shuffle = {"random_shuffle": workload not in IN_ORDER, "initial_fill": SHUFFLE_BUFFER}
        pictures, labels = fn.readers.webdataset(paths=shards, ext=["jpg", "cls"], **shuffle)
        resizing = {"size": [CROP, CROP], "interp_type": types.INTERP_LINEAR, "antialias": True}
        if workload == "train":
            windows = fn.decoders.image_random_crop(pictures)
            pictures = fn.resize_crop_mirror(windows, mirror=fn.random.coin_flip(), **resizing)
        elif workload == "eval":
            sides = fn.peek_image_shape(pictures, dtype=types.FLOAT)[:2]
            kept = smaller(sides[0], sides[1]) * (CROP / RESIZE) / sides
            windows = fn.decoders.image_slice(pictures, (1 - kept) / 2, kept, axis_names="HW")
            pictures = fn.resize(windows, **resizing)
        pipeline.set_outputs(pictures, labels)
    pipeline.build()
    return iter(pipeline.run, None)


def choose_window(width: int, height: int, workload: str) -> tuple[float, float, float, float]:
    """Left, top, right and bottom."""
    across = down = min(width, height) * (CROP / RESIZE if workload == "eval" else 1)
    if workload == "train":
        for _ in range(10):
            area, aspect = random.uniform(0.08, 1) * width * height, (4 / 3) ** random.uniform(-1, 1)
            w, h = math.sqrt(area * aspect), math.sqrt(area / aspect)
            if w <= width and h <= height:
                left, top = random.uniform(0, width - w), random.uniform(0, height - h)
                return left, top, min(left + w, width), min(top + h, height)
    return (width - across) / 2, (height - down) / 2, (width + across) / 2, (height + down) / 2


def scaled(shards: list[str], workload: str, threads: int) -> Iterator[Any]:
    """SPDL, decoding each JPEG at the least scale that its crop allows. That changes the pixels."""
    return spdl(shards, workload, threads, reduces=True)


def spdl(shards: list[str], workload: str, threads: int, reduces: bool = False) -> Iterator[Any]:
    """Threads that call simplejpeg and Pillow. Install Pillow-SIMD to see it at its best."""
    import numpy
    from PIL import Image
    from simplejpeg import decode_jpeg, decode_jpeg_header, is_jpeg
    from spdl.io import iter_tarfile
    from spdl.pipeline import PipelineBuilder

    def stored() -> Iterator[tuple[bytes, int]]:
        for path in cycle(shards):
            with open(path, "rb") as file:
                for name, data in iter_tarfile(file):
                    if name.endswith(".jpg"):
                        picture = data
                    else:
                        yield picture, int(data)

    def shuffled(pairs: Iterator[tuple[bytes, int]]) -> Iterator[tuple[bytes, int]]:
        buffer = list(islice(pairs, SHUFFLE_BUFFER))
        for pair in pairs:
            place = random.randrange(SHUFFLE_BUFFER)
            yield buffer[place]
            buffer[place] = pair

    def decoded(file: bytes) -> tuple[Any, tuple[float, ...]]:
        """The picture, and the window to keep of it."""
        if not is_jpeg(file):
            whole = Image.open(io.BytesIO(file))
            return whole, choose_window(*whole.size, workload)
        height, width, *_ = decode_jpeg_header(file, strict=False)
        left, top, right, bottom = window = choose_window(width, height, workload)
        least = math.ceil(width * min(1, CROP / min(right - left, bottom - top))) if reduces else 0
        # With a fourth channel, Pillow uses the decoder's pixels without a copy.
        rgbx = decode_jpeg(file, "RGBX", min_width=least, strict=False)
        whole = Image.frombuffer("RGBX", rgbx.shape[1::-1], rgbx, "raw", "RGBX", 0, 1)
        share = min(whole.width / width, whole.height / height) * (1 - 1e-9)
        return whole, tuple(edge * share for edge in window)

    if transforms := workload in RECIPES and transforms_of(workload):
        import torch

        torch.set_num_threads(1)

    def make_batch(pairs: list[tuple[bytes, int]]) -> tuple[Any, Any]:
        pictures, labels = zip(*pairs, strict=True)
        if workload == "raw":
            return pictures, numpy.array(labels)
        if transforms:
            whole = (Image.fromarray(decode_jpeg(picture, strict=False)) for picture in pictures)
            views = zip(*(views_of(picture, transforms) for picture in whole), strict=True)
            return list(map(torch.stack, views)), numpy.array(labels)
        batch = numpy.empty((BATCH_SIZE, CROP * CROP * 3), numpy.uint8)
        for number, picture in enumerate(pictures):
            whole, window = decoded(picture)
            crop = whole.resize((CROP, CROP), Image.Resampling.BILINEAR, window)
            if workload == "train" and random.getrandbits(1):
                crop = crop.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
            batch[number] = numpy.frombuffer(crop.tobytes("raw", "RGB"), numpy.uint8)
        return batch.reshape(BATCH_SIZE, CROP, CROP, 3), numpy.array(labels)

    pairs = stored() if workload in IN_ORDER else shuffled(stored())
    groups = (list(islice(pairs, BATCH_SIZE)) for _ in cycle([None]))
    stages = PipelineBuilder().add_source(groups).pipe(make_batch, concurrency=threads)
    pipeline = stages.add_sink(threads).build(num_threads=threads, max_failures=0)
    pipeline.start()
    return iter(pipeline)


CONTENDERS: dict[str, Callable[[list[str], str, int], Iterator[Any]]] = {
    contender.__name__: contender
    for contender in (tarfeed, first, seek, function, streamed, staged, spdl, scaled, webdataset, simd, dali)
}
