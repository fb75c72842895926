"""Each step of augmentation, beside Pillow, torchvision and timm."""

import math
import zlib
from collections import Counter
from itertools import permutations, product

import numpy as np
import pytest
import tarfeed
from pictures import batch_of, distance, rows, views
from PIL import Image
from support import photo
from tarfeed import augment as A
from timm.data import auto_augment
from torchvision import transforms as T
from torchvision.transforms import functional as F
from torchvision.transforms.autoaugment import _apply_op

PICTURE = photo(1, 61, 47).point(lambda value: value * 1.3 - 30)
FILL = (200, 30, 90)
TABLES = ("Identity", "Brightness", "Contrast", "Posterize", "Solarize", "AutoContrast", "Equalize", "Invert")


def mode_of(name):
    return T.InterpolationMode(name)


@pytest.mark.parametrize(
    "picture", [PICTURE, PICTURE.convert("L"), Image.effect_mandelbrot((61, 47), (-2, -1, 1, 1), 9)]
)
@pytest.mark.parametrize(
    ("name", "settings", "most"),
    [
        *[
            ("ColorJitter", {name: (x, x)}, 0)
            for name in ("brightness", "contrast")
            for x in (0, 0.37, 1.61, 30)
        ],
        *[("ColorJitter", {"saturation": (x, x)}, 0.02) for x in (0, 0.37, 1.61, 30)],
        *[("ColorJitter", {"hue": (x, x)}, 0.05) for x in (-0.5, -0.07, 0.001, 0.3)],
        ("RandomGrayscale", {"p": 1}, 0),
        ("RandomSolarize", {"threshold": 100.5, "p": 1}, 0),
        ("RandomHorizontalFlip", {"p": 1}, 0),
        ("RandomVerticalFlip", {"p": 1}, 0),
        *[
            ("GaussianBlur", {"kernel_size": k, "sigma": s}, 0.05)
            for k, s in [(9, 0.1), (23, 2), ((3, 93), 40), (1, 1)]
        ],
    ],
)
def test_a_step_with_fixed_numbers_gives_torchvisions_pixels(picture, name, settings, most):
    got = views(picture, [getattr(A, name)(**settings)], mode="rgb" if picture.mode == "RGB" else "gray")[0]
    assert distance(got, getattr(T, name)(**settings)(picture)) <= most


@pytest.mark.parametrize("interpolation", ["nearest", "bilinear", "bicubic"])
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("RandomRotation", {"degrees": (33, 33)}),
        ("RandomRotation", {"degrees": (-170, -170), "center": (20, 30)}),
        ("RandomAffine", {"degrees": (21, 21), "scale": (0.7, 0.7), "shear": (13, 13, -24, -24)}),
        ("RandomAffine", {"degrees": 0, "scale": (1.7, 1.7), "shear": (-8, -8), "center": (0, 5)}),
    ],
)
def test_warps_give_torchvisions_pixels(name, settings, interpolation):
    settings = settings | {"interpolation": mode_of(interpolation), "fill": FILL}
    assert (
        distance(views(PICTURE, [getattr(A, name)(**settings)])[0], getattr(T, name)(**settings)(PICTURE))
        < 0.15
    )


def check_outcomes(got, outcomes):
    """Each result is one of the outcomes `(picture, probability, is_exact)`, and each comes about as often as it should."""
    expected = np.stack([np.asarray(picture, np.int16).ravel() for picture, _, _ in outcomes])

    def nearest(pixels):
        distances = np.abs(expected - pixels.ravel()).mean(1)
        return int(distances.argmin()), distances.min()

    seen, shares = Counter(), Counter()
    for pixels, count in Counter(view.tobytes() for view in got).items():
        number, off = nearest(np.frombuffer(pixels, np.uint8))
        assert off <= (0 if outcomes[number][2] else 0.5)
        seen[number] += count
    for pixels, (_, share, _) in zip(expected, outcomes, strict=True):
        shares[nearest(pixels)[0]] += share
    assert math.isclose(sum(shares.values()), 1)
    for number, share in shares.items():
        assert abs(seen[number] - share * len(got)) < 4.5 * math.sqrt(share * len(got)) + 1


def changes(space, name, bin, interpolation):
    """The equally likely results of one of torchvision's changes, as functions."""
    magnitudes, is_signed = space[name]
    magnitude = float(magnitudes[bin]) if magnitudes.ndim else 0.0
    return [
        lambda picture, sign=sign: _apply_op(picture, name, sign * magnitude, mode_of(interpolation), FILL)
        for sign in ([1, -1] if is_signed else [1])
    ]


@pytest.mark.parametrize(
    ("magnitude", "interpolation"), [(9, "nearest"), (20, "nearest"), (30, "bilinear"), (15, "bicubic")]
)
def test_rand_augment_has_torchvisions_outcomes(magnitude, interpolation):
    space = T.RandAugment()._augmentation_space(31, PICTURE.size[::-1])
    ways = {name: changes(space, name, magnitude, interpolation) for name in space}
    outcomes = [
        (way(PICTURE), 1 / 14 / len(ways[name]), name in TABLES) for name in space for way in ways[name]
    ]
    check_outcomes(views(PICTURE, [A.RandAugment(1, magnitude, 31, interpolation, FILL)], 1000), outcomes)


def test_trivial_augment_has_torchvisions_outcomes():
    space = T.TrivialAugmentWide()._augmentation_space(4)
    ways = {(name, bin): changes(space, name, bin, "nearest") for name in space for bin in range(4)}
    outcomes = [
        (way(PICTURE), 1 / 56 / len(own), name in TABLES) for (name, _), own in ways.items() for way in own
    ]
    check_outcomes(views(PICTURE, [A.TrivialAugmentWide(4, fill=FILL)], 1000), outcomes)


@pytest.mark.parametrize("policy", list(T.AutoAugmentPolicy))
def test_auto_augment_has_torchvisions_outcomes(policy):
    original, outcomes = T.AutoAugment(policy), []
    space = original._augmentation_space(10, PICTURE.size[::-1])

    def branches(name, p, bin):
        ways = changes(space, name, bin, "nearest")
        return [(lambda picture: picture, 1 - p)] + [(way, p / len(ways)) for way in ways]

    for first, second in original.policies:
        for (one, p), (two, q) in product(branches(*first), branches(*second)):
            outcomes.append((two(one(PICTURE)), p * q / 25, False))
    check_outcomes(views(PICTURE, [A.AutoAugment(policy, fill=FILL)], 1000), outcomes)


@pytest.mark.parametrize(
    ("config", "interpolation"),
    [("rand-m9-n1-inc1", 3), ("rand-m3-n1-p1", 2), ("rand-m14-mmax13-n1-p0.8-inc1", 3)],
)
def test_timms_rand_augment_has_timms_outcomes(config, interpolation, monkeypatch):
    ops = auto_augment.rand_augment_transform(config, {"img_mean": FILL, "interpolation": interpolation}).ops
    p = ops[0].prob
    outcomes = [(PICTURE, 1 - p, True)]
    for op, sign in product(ops, [1, -1]):
        monkeypatch.setattr(auto_augment, "_randomly_negate", lambda value, sign=sign: sign * value)
        op.prob = 1
        outcomes.append((op(PICTURE), p / 30, op.name.startswith(TABLES)))
    check_outcomes(views(PICTURE, [A.timm(config, interpolation, FILL)], 1000), outcomes)


def test_colour_jitter_takes_its_changes_in_every_order():
    ways = [(F.adjust_brightness, 1.9), (F.adjust_contrast, 0.5), (F.adjust_hue, 0.2)]
    outcomes = []
    for order in permutations(ways):
        picture = PICTURE
        for change, amount in order:
            picture = change(picture, amount)
        outcomes.append((picture, 1 / 6, False))
    check_outcomes(views(PICTURE, [A.ColorJitter((1.9, 1.9), (0.5, 0.5), 0, (0.2, 0.2))], 300), outcomes)


def test_containers_go_by_their_probabilities():
    choice = A.RandomChoice(
        [A.RandomGrayscale(1), A.RandomSolarize(0, 0.5), A.RandomVerticalFlip(1)], [1, 3, 0]
    )
    grey, inverted = F.rgb_to_grayscale(PICTURE, 3), F.invert(PICTURE)
    outcomes = [(PICTURE, 0.2 + 0.3, True), (grey, 0.2, True), (inverted, 0.3, True)]
    check_outcomes(views(PICTURE, [A.RandomApply([choice], 0.8)], 1000), outcomes)


@pytest.mark.parametrize("layout", ["chw", "hwc"])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_erasing_overwrites_one_rectangle_of_the_normalised_array(layout, dtype):
    def made(*steps):
        spec = tarfeed.Image(
            size=(40, 50), dtype=dtype, mean=1, std=0.01, layout=layout, augment=steps, views=200
        )
        images = batch_of(rows(PICTURE), {"x": spec})["x"][0].astype(float)
        return images if layout == "hwc" else images.transpose(0, 2, 3, 1)

    plain, constant, noise = (
        made(),
        made(A.RandomErasing(1, value=(7, 8, 9))),
        made(A.RandomErasing(1, value="random")),
    )
    erased = (constant != plain).any(3)
    assert (constant[erased] == (7, 8, 9)).all()
    assert (erased == erased.any(1)[:, None] & erased.any(2)[:, :, None]).all()
    assert erased.mean() == pytest.approx(0.175, abs=0.02)
    assert (noise[~erased] == plain[~erased]).all()
    assert np.allclose(np.cov(noise[erased].T), np.eye(3), atol=0.03)
    assert np.quantile(noise[erased], [0.023, 0.5, 0.841]) == pytest.approx([-2, 0, 1], abs=0.03)


def test_adding_a_step_changes_no_other():
    jitter, turn = A.RandomApply([A.ColorJitter(0.5, 0.5)], 0.7), A.RandomRotation(40)
    idle = [A.RandomGrayscale(0), A.RandomApply([A.GaussianBlur(3)], 0)]
    plain = views(PICTURE, [jitter, turn], 20)
    assert len({view.tobytes() for view in plain}) == 20
    assert (views(PICTURE, [idle[0], jitter, idle[1], turn, A.RandomRotation(0)], 20) == plain).all()


def test_the_bytes_of_the_steps_never_change():
    """A resumed run has to see the same pixels in every release, and on every CPU."""
    picture = Image.fromarray((np.arange(30 * 40 * 3).reshape(30, 40, 3) ** 2 // 97 % 251).astype(np.uint8))
    steps = [A.timm("rand-m9-mstd0.5-inc1"), A.RandAugment(), A.TrivialAugmentWide(), A.AutoAugment()]
    steps += [
        A.ColorJitter(0.4, 0.4, 0.2, 0.1),
        A.GaussianBlur(5),
        A.RandomAffine(9, (0.1, 0.1), (0.9, 1.1), 5, "random"),
    ]
    got = views(picture, [*steps, A.RandomErasing(value="random")], 50, dtype="float32")
    assert zlib.crc32(got.tobytes()) == 3206227416


def test_16_bits_survive_steps_that_only_move_them_and_are_not_lost_to_others():
    values = np.random.default_rng(0).integers(0, 65536, (20, 30), np.uint16)
    settings = {"mode": "gray", "dtype": "float32"}
    flipped = views(Image.fromarray(values), [A.RandomVerticalFlip(1)], **settings)[0, ..., 0]
    assert (np.round(flipped * 65535) == values[::-1]).all()
    with pytest.raises(tarfeed.Error, match="would keep only 8"):
        views(Image.fromarray(values), [A.GaussianBlur(3)], **settings)
    turned = views(Image.fromarray(values), [A.RandomRotation((30, 30), "bilinear")], **settings)[0]
    assert distance(turned * 255, Image.fromarray(values / np.float32(257)).rotate(30, Image.BILINEAR)) < 0.3


@pytest.mark.parametrize(
    ("steps", "settings", "words"),
    [
        ([A.ColorJitter(hue=0.7)], {}, r"in ColorJitter, hue is \(-0.7, 0.7\)"),
        ([A.ColorJitter(-0.1)], {}, "the lower first"),
        ([A.ColorJitter(math.nan)], {}, "ColorJitter"),
        ([A.RandomApply([A.RandomGrayscale(20)])], {}, "in RandomGrayscale, p is 20"),
        ([A.RandomSolarize(0.5)], {}, "applies to bytes"),
        ([A.GaussianBlur(4)], {}, "odd sizes"),
        ([A.GaussianBlur(65)], {}, "below twice the image's"),
        ([A.RandAugment(magnitude=31)], {}, "magnitude is 31"),
        ([A.RandAugment(10**9)], {}, "at most 100"),
        ([A.AutoAugment("mnist")], {}, "cifar10"),
        ([A.timm("rand-m9-tweights")], {}, '"tweights"'),
        ([A.timm("augmix-m5")], {}, '"augmix"'),
        ([A.RandomRotation(5, expand=True)], {}, "size"),
        ([A.RandomAffine(5, fill=0.5)], {}, "fill is 0.5"),
        ([A.RandomChoice([])], {}, "at least one choice"),
        ([A.RandomErasing(value="random")], {}, "uint8 cannot hold"),
        ([A.RandomErasing(), A.RandomGrayscale()], {}, "put RandomErasing last"),
        ([A.RandAugment()], {"mode": "index"}, "values of a mask"),
        ([A.RandomRotation(5)], {"like": "other"}, "steps that move pixels"),
        ([A.RandAugment], {}, "give steps such as"),
        (A.RandAugment(), {}, "give a list"),
    ],
)
def test_settings_that_make_no_sense_are_refused(steps, settings, words):
    with pytest.raises((ValueError, TypeError), match=words):
        tarfeed.Image(size=32, augment=steps, **settings)
