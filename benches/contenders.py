"""The same three workloads for each loader, as endless streams of batches of 128 with their labels.

train: shuffle, random resized crop to 224, flip. eval: shorter side to 256, centre 224. Both give
antialiased uint8 pixels in whichever layout suits the loader. raw: the stored bytes.
"""

import math
import random
from collections.abc import Callable, Iterator
from itertools import cycle, islice
from typing import Any

BATCH_SIZE, CROP, RESIZE, SHUFFLE_BUFFER = 128, 224, 256, 1000


def tarfeed(shards: Any, workload: str, threads: int) -> Iterator[Any]:
    from tarfeed import Bytes, Image, Int, Loader

    if workload == "raw":
        spec = Bytes("jpg")
    elif workload == "eval":
        spec = Image(size=CROP, resize=RESIZE, layout="hwc")
    else:
        spec = Image(size=CROP, crop="random", flip=True, layout="hwc")
    options = {"batch_size": BATCH_SIZE, "shuffle": workload == "train", "threads": threads}
    return iter(Loader(shards, {"x": spec, "y": Int("cls")}, epochs=10**9, **options))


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

    shuffled = workload == "train"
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
        samples = samples.shuffle(SHUFFLE_BUFFER) if shuffled else samples
        pairs = samples.decode("pil").map(lambda sample: (transform(sample["jpg"]), sample["cls"]))
    return iter(DataLoader(pairs, BATCH_SIZE, num_workers=threads, multiprocessing_context="fork"))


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


def spdl(shards: list[str], workload: str, threads: int) -> Iterator[Any]:
    """Threads that call simplejpeg and Pillow. Install Pillow-SIMD to see it at its best."""
    import numpy
    from PIL import Image
    from simplejpeg import decode_jpeg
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

    def make_batch(pairs: list[tuple[bytes, int]]) -> tuple[Any, Any]:
        pictures, labels = zip(*pairs, strict=True)
        if workload == "raw":
            return pictures, numpy.array(labels)
        batch = numpy.empty((BATCH_SIZE, CROP * CROP * 3), numpy.uint8)
        for number, picture in enumerate(pictures):
            # With a fourth channel, Pillow uses the decoder's pixels without a copy.
            rgbx = decode_jpeg(picture, "RGBX", strict=False)
            height, width, _ = rgbx.shape
            whole = Image.frombuffer("RGBX", (width, height), rgbx, "raw", "RGBX", 0, 1)
            crop = whole.resize(
                (CROP, CROP), Image.Resampling.BILINEAR, choose_window(width, height, workload)
            )
            if workload == "train" and random.getrandbits(1):
                crop = crop.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
            batch[number] = numpy.frombuffer(crop.tobytes("raw", "RGB"), numpy.uint8)
        return batch.reshape(BATCH_SIZE, CROP, CROP, 3), numpy.array(labels)

    pairs = shuffled(stored()) if workload == "train" else stored()
    groups = (list(islice(pairs, BATCH_SIZE)) for _ in cycle([None]))
    stages = PipelineBuilder().add_source(groups).pipe(make_batch, concurrency=threads)
    pipeline = stages.add_sink(threads).build(num_threads=threads)
    pipeline.start()
    return iter(pipeline)


CONTENDERS: dict[str, Callable[[list[str], str, int], Iterator[Any]]] = {
    contender.__name__: contender for contender in (tarfeed, seek, streamed, staged, spdl, webdataset)
}
