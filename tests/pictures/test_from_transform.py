"""`Image.from_transform`, beside the transforms that it is given."""

import pickle
import random
from dataclasses import replace

import numpy as np
import pytest
import tarfeed
import torch
from open_clip.transform import image_transform
from pictures import batch_of, distance, rows
from PIL import Image, ImageOps
from support import photo
from tarfeed import augment as A
from timm.data import create_transform
from torchvision import models
from torchvision import transforms as T
from torchvision.transforms import v2

SIZE, DRAWS = 24, 3000
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
BICUBIC = T.InterpolationMode.BICUBIC


def scene():
    """A photo that grows redder to the right and greener downwards, so that its colours tell of crops and flips."""
    y, x = np.mgrid[0:1:48j, 0:1:64j]
    ramps = np.dstack([x, y, np.full_like(x, 0.3)]) * 130
    return Image.fromarray((ramps + np.asarray(photo(2, 64, 48)) * 0.45).astype(np.uint8))


def features(images, spec):
    """Numbers that tell of each image's place, colours, sharpness and empty parts, in units of bytes."""
    x = np.asarray(images, np.float32)
    if spec.dtype != "uint8":
        x = (x * np.reshape(spec.std or 1, (-1, 1, 1)) + np.reshape(spec.mean or 0, (-1, 1, 1))) * 255
    half, grey = SIZE // 2, x.mean(1)
    across, down = np.abs(np.diff(grey, axis=2)), np.abs(np.diff(grey, axis=1))
    is_flat = (np.abs(np.diff(x, axis=3)) < 0.1).all(1)
    parts = [
        x.mean((2, 3)),
        x.std((2, 3)),
        x[..., :half].mean((2, 3)) - x[..., half:].mean((2, 3)),
        x[:, :, :half].mean((2, 3)) - x[:, :, half:].mean((2, 3)),
        (x - grey[:, None]).mean((2, 3)),
        np.quantile(grey, [0, 0.1, 0.9, 1], axis=(1, 2)).T,
        np.stack([across.mean((1, 2)), down.mean((1, 2)), np.median(across, (1, 2))], 1) * 5,
        is_flat.mean((1, 2))[:, None] * 30,
    ]
    return np.hstack(parts)


def gap(first, second):
    """The largest Kolmogorov-Smirnov distance over the features, which forgives a shift by one of 255."""
    first, second = np.sort(first, 0).T, np.sort(second, 0).T
    pairs = [*zip(first, second, strict=True), *zip(second, first, strict=True)]
    return (
        max((np.searchsorted(a, a, "right") - np.searchsorted(b, a + 1, "right")).max() for a, b in pairs)
        / DRAWS
    )


def drawn(spec):
    images = batch_of(rows(*[scene()] * 3), {"x": replace(spec, views=DRAWS // 3)})["x"]
    return features(images.reshape(DRAWS, 3, SIZE, SIZE), spec)


def dino(t):
    return t.Compose(
        [
            t.RandomResizedCrop(SIZE, (0.32, 1.0), interpolation=BICUBIC),
            t.RandomHorizontalFlip(),
            t.RandomApply([t.ColorJitter(0.4, 0.4, 0.2, 0.1)], p=0.8),
            t.RandomGrayscale(0.2),
            t.RandomApply([t.GaussianBlur(9, (0.1, 2.0))], p=0.5),
            t.RandomSolarize(128, p=0.2),
            t.ToTensor() if t is T else t.Compose([t.ToImage(), t.ToDtype(torch.float32, scale=True)]),
            t.Normalize(MEAN, STD),
        ]
    )


def timms(**settings):
    return create_transform(SIZE, is_training=True, **settings)


TRAINING = {
    "timm": (
        lambda: timms(
            auto_augment="rand-m9-mstd0.5-inc1", interpolation="bicubic", re_prob=0.25, re_mode="pixel"
        ),
        lambda step: replace(step, config="rand-m6-mstd0.5-inc1"),
    ),
    "timm-jitter": (
        lambda: timms(interpolation="random", vflip=0.3, re_prob=0.5, re_mode="rand", re_count=3),
        lambda step: replace(step, p=0.15),
    ),
    "timm-uniform": (
        lambda: timms(auto_augment="rand-m8-n3-mstd101", interpolation="random", use_prefetcher=True),
        lambda step: replace(step, config="rand-m8-n3"),
    ),
    "dino": (lambda: dino(T), lambda step: replace(step, transforms=[A.ColorJitter(0.25, 0.4, 0.2, 0.1)])),
    "dino-v2": (
        lambda: dino(v2),
        lambda step: replace(step, transforms=[A.ColorJitter(0.4, 0.4, 0.2, 0.03)]),
    ),
    "torchvision": (
        lambda: v2.Compose(
            [
                v2.ToImage(),
                v2.RandomResizedCrop(SIZE, antialias=True),
                v2.RandomHorizontalFlip(),
                v2.TrivialAugmentWide(interpolation=T.InterpolationMode.NEAREST),
                v2.ToDtype(torch.float, scale=True),
                v2.Normalize(MEAN, STD),
                v2.RandomErasing(0.4),
                v2.ToPureTensor(),
            ]
        ),
        lambda step: replace(step, num_magnitude_bins=2),
    ),
    "cifar": (
        lambda: T.Compose(
            [
                T.RandomHorizontalFlip(),
                T.RandomCrop(SIZE, padding=6),
                T.RandAugment(),
                T.ToTensor(),
                T.RandomErasing(value=1),
                T.Normalize(0.5, 0.25),
            ]
        ),
        lambda step: replace(step, magnitude=15),
    ),
    "affine": (
        lambda: T.Compose(
            [
                T.Resize(30),
                T.RandomCrop(SIZE),
                T.RandomAffine(20, (0.2, 0.1), (0.7, 1.2), 10),
                T.PILToTensor(),
            ]
        ),
        lambda step: replace(step, scale=(0.8, 1.2)),
    ),
    "open_clip": (
        lambda: image_transform(
            SIZE,
            True,
            aug_cfg={"color_jitter": (0.3, 0.3, 0.3, 0.08), "color_jitter_prob": 0.8, "gray_scale_prob": 0.2},
        ),
        lambda step: replace(step, p=0.6),
    ),
}


@pytest.mark.parametrize("name", TRAINING)
def test_training_transforms_keep_their_distribution_and_would_not_if_changed(name):
    make, weaken = TRAINING[name]
    transform, picture = make(), scene()
    spec = tarfeed.Image.from_transform(transform)
    assert "Function" not in repr(spec)
    random.seed(0), np.random.seed(0), torch.manual_seed(0), torch.set_num_threads(1)
    images = [np.asarray(transform(picture)) for _ in range(DRAWS)]
    assert images[0].dtype == spec.dtype
    # Two samples of one distribution differ by more once in 10,000 times.
    original, limit = features(images, spec), 2.23 * (2 / DRAWS) ** 0.5
    assert gap(drawn(spec), original) < limit

    steps = spec.augment
    changed = [replace(spec, augment=steps[:at] + steps[at + 1 :]) for at in range(len(steps))]
    changed += [replace(spec, augment=[weaken(steps[0]), *steps[1:]]), replace(spec, flip=not spec.flip)]
    for other in changed:
        assert gap(drawn(other), original) > limit, other


EVALUATION = {
    "torchvision": T.Compose([T.Resize(64), T.CenterCrop(56), T.ToTensor(), T.Normalize(MEAN, STD)]),
    "v2": v2.Compose([v2.ToImage(), v2.Resize(64), v2.CenterCrop((56, 40)), v2.ToDtype(torch.float16, True)]),
    "stretched": T.Compose([T.Resize((40, 56), BICUBIC), T.PILToTensor()]),
    "unscaled": T.Compose([T.CenterCrop(100), T.PILToTensor(), T.ConvertImageDtype(torch.float32)]),
    "of 255": torch.nn.Sequential(
        v2.Resize((8, 8)), v2.PILToTensor(), v2.ToDtype(torch.float32), v2.Normalize([120], [60])
    ),
    "grey": T.Compose([T.Grayscale(), T.Resize((28, 28)), T.ToTensor(), T.Normalize((0.1307,), (0.3081,))]),
    "weights": models.ResNet50_Weights.DEFAULT.transforms(),
    "still bytes": T.Compose([v2.ToImage(), v2.CenterCrop(32), create_transform(32).transforms[2]]),
    "pillow": T.Resize((30, 20)),
    **{
        f"timm {mode}": create_transform(56, crop_mode=mode, interpolation="bicubic")
        for mode in ("center", "squash", "border")
    },
    **{
        f"clip {mode}": image_transform(56, False, resize_mode=mode, fill_color=99)
        for mode in ("shortest", "longest", "squash")
    },
}


@pytest.mark.parametrize("name", EVALUATION)
def test_evaluation_transforms_give_the_same_arrays(name):
    transform, pictures = (
        EVALUATION[name],
        [photo(n, *size) for n, size in enumerate([(160, 121), (77, 190), (90, 90)])],
    )
    spec = pickle.loads(pickle.dumps(tarfeed.Image.from_transform(transform)))
    got = batch_of(rows(*pictures), {"x": spec})["x"]
    expected = np.stack([np.asarray(transform(picture)) for picture in pictures])
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    assert distance(got, expected) * (1 if spec.dtype == "uint8" else 255 * max(spec.std or [1])) < 0.5


def test_other_ways_to_write_a_crop():
    def of(*steps, **overrides):
        return tarfeed.Image.from_transform(T.Compose(steps), **overrides)

    assert of(T.Pad(4, 9), T.RandomCrop(32)) == of(T.RandomCrop(32, 4, fill=9))
    assert of(T.Resize(32), size=32) == of(T.Resize(32), T.CenterCrop(32))
    assert of(T.Resize(256), T.CenterCrop(224), size=448) == of(T.Resize(512), T.CenterCrop(448))
    with pytest.raises(ValueError, match="give resize= with size="):
        of(T.Resize(256), T.CenterCrop(224), size=(300, 400))


def test_unknown_steps_after_the_crop_run_as_functions():
    class Mirror(T.RandomGrayscale):
        def forward(self, picture):
            return ImageOps.mirror(picture)

    steps = [
        T.CenterCrop(32),
        T.RandomApply([Mirror()], 1),
        T.PILToTensor(),
        T.Lambda(lambda tensor: tensor // 2),
    ]
    spec = tarfeed.Image.from_transform(T.Compose(steps), "png", views=2)
    assert "Mirror" in repr(spec)
    assert (batch_of(rows(photo()), {"x": spec}, threads=1)["x"] == T.Compose(steps)(photo()).numpy()).all()


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        (
            [T.RandomRotation(9), T.RandomResizedCrop(8)],
            "RandomRotation cannot be translated: it comes before the crop",
        ),
        ([T.Resize(9), T.RandomResizedCrop(8)], "RandomResizedCrop cannot .* after Resize"),
        ([T.RandomResizedCrop(9), T.CenterCrop(8)], "CenterCrop cannot"),
        ([T.Resize(9), T.ToTensor()], "Resize cannot .* add a CenterCrop"),
        ([T.Resize(9, max_size=12), T.CenterCrop(8)], "max_size"),
        ([T.RandomCrop(8, 2, padding_mode="reflect")], "RandomCrop cannot"),
        ([T.ToTensor(), T.Resize((8, 8), antialias=False)], "antialias"),
        (
            [T.CenterCrop(8), T.ToTensor(), T.Normalize(0.5, 0.5), T.ColorJitter(0.1)],
            "ColorJitter .* after Normalize",
        ),
        ([T.CenterCrop(8), T.ToTensor(), v2.GaussianNoise()], "GaussianNoise .* works on floats"),
        (
            [T.CenterCrop(8), T.ToTensor(), T.RandomErasing(value="random"), T.Normalize(0.5, 0.5)],
            "erase last",
        ),
        ([T.CenterCrop(8), T.RandomRotation(5, expand=True)], "expand"),
        ([T.ToTensor()], "give size="),
        ([type("Own", (T.RandomResizedCrop,), {})(8)], "Own .* crops or resizes"),
        (
            [T.CenterCrop(8), T.RandomChoice([T.RandomResizedCrop(8)])],
            "RandomResizedCrop .* crops or resizes",
        ),
        ([T.CenterCrop(8), T.Pad(2)], "Pad cannot"),
        ([ImageOps.mirror], "mirror .* only crop"),
    ],
)
def test_what_cannot_be_translated_is_refused_by_name(steps, words):
    with pytest.raises(ValueError, match=words):
        tarfeed.Image.from_transform(T.Compose(steps))
