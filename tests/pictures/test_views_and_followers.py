"""Views, the crops that pad or shift, and the masks and boxes that follow an image."""

import json

import numpy as np
import pytest
import tarfeed
from pictures import batch_of, distance, rows
from PIL import Image, ImageOps
from support import encode, npy, photo
from tarfeed import Boxes
from tarfeed import augment as A

RANDOM = {"crop": "random", "flip": True}
BOXES = [[10, 20, 50, 60], [70, 10, 150, 50], [90, 70, 120, 110], [2, 100, 12, 118]]


def test_all_views_and_outputs_share_one_decode_and_are_what_they_would_be_alone(photos):
    fields = {
        "like": tarfeed.Image(size=(9, 13), like="small", dtype="float32"),
        "large": tarfeed.Image(size=48, **RANDOM, augment=[A.RandAugment()], views=2),
        "small": tarfeed.Image("jpg", size=16, **RANDOM, scale=(0.02, 0.1), views=3, report_crop=True),
    }
    with tarfeed.Loader(photos, fields, batch_size=60) as loader:
        batch = next(iter(loader))
        assert loader.stats()["images"] == 60
    shapes = [batch[name].shape[1:] for name in ("like", "large", "small", "small_crop")]
    assert shapes == [(3, 3, 9, 13), (2, 3, 48, 48), (3, 3, 16, 16), (3, 5)]
    assert len(np.unique(batch["small_crop"].reshape(-1, 5), axis=0)) == 180
    alone = batch_of(
        tarfeed.open(photos), {"large": tarfeed.Image(size=48, **RANDOM, augment=[A.RandAugment()])}
    )
    assert (alone["large"] == batch["large"][:, 0]).all()
    for sample, images, crops in zip(
        tarfeed.open(photos).decode("pil"), batch["small"], batch["small_crop"], strict=True
    ):
        for image, (left, top, width, height, flipped) in zip(images, crops, strict=True):
            expected = (
                sample["jpg"].crop((left, top, left + width, top + height)).resize((16, 16), Image.BILINEAR)
            )
            assert (
                distance(image.transpose(1, 2, 0), ImageOps.mirror(expected) if flipped else expected) < 0.5
            )


def test_pixels_are_the_same_for_any_threads_ranks_and_batch_size_and_after_a_resume(photos):
    steps = [
        A.timm("rand-m9-mstd0.5-inc1"),
        A.ColorJitter(0.4, 0.4, 0.2, 0.1),
        A.RandomErasing(value="random"),
    ]
    fields = {
        "x": tarfeed.Image(size=24, **RANDOM, interpolation="random", augment=steps, views=2, dtype="float16")
    }

    def loader(**settings):
        return tarfeed.Loader(photos, fields, shuffle=True, **settings)

    def by_key(*passes):
        return {
            key: x.tobytes()
            for one in passes
            for b in one
            for key, x in zip(b["__key__"], b["x"], strict=True)
        }

    first = loader(batch_size=7, threads=1)
    expected, next_epoch = by_key(first), by_key(first)
    assert not set(expected.values()) & set(next_epoch.values())
    assert (
        by_key(*(loader(batch_size=4, threads=3, rank=rank, world_size=3) for rank in range(3))) == expected
    )
    before, after = loader(batch_size=13), loader(batch_size=5)
    start = before.read()
    after.load_state_dict(before.state_dict())
    assert by_key([start], after) == expected


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_a_letterbox_fits_the_picture_and_pads_it(mode):
    pictures = [photo(0, 160, 64).convert(mode), photo(1, 45, 150).convert(mode)]
    spec = tarfeed.Image(size=(30, 41), crop="letterbox", fill=(250, 9, 99), layout="hwc")
    got = batch_of(rows(*pictures), {"x": spec})["x"]
    for image, picture in zip(got, pictures, strict=True):
        assert (
            distance(image, ImageOps.pad(picture.convert("RGB"), (41, 30), Image.BILINEAR, (250, 9, 99)))
            < 0.3
        )


def test_a_shift_takes_every_place_of_the_padded_picture():
    picture = photo(0, 14, 12)
    spec = tarfeed.Image(
        size=12, crop="shift", resize="none", padding=2, fill=7, views=500, layout="hwc", report_crop=True
    )
    batch, padded = batch_of(rows(picture), {"x": spec}), np.asarray(ImageOps.expand(picture, 2, (7, 7, 7)))
    places = batch["x_crop"][0, :, :2] + 2
    assert set(map(tuple, places)) == {(x, y) for x in range(7) for y in range(5)}
    assert all(
        (image == padded[y : y + 12, x : x + 12]).all()
        for image, (x, y) in zip(batch["x"][0], places, strict=True)
    )


def annotated(boxes=BOXES):
    """A picture whose every value is 50 times the number of the box that it is in, with a mask and the boxes."""
    mask = np.zeros((120, 160), np.uint8)
    for number, (left, top, right, bottom) in enumerate(BOXES, 1):
        mask[top:bottom, left:right] = number
    fields = {"mask.png": encode(Image.fromarray(mask), "PNG"), "json": json.dumps({"boxes": boxes}).encode()}
    return rows(Image.fromarray(mask * 50), **fields)


@pytest.mark.parametrize(
    "settings",
    [
        RANDOM | {"augment": [A.RandomVerticalFlip(), A.RandomAffine(0, (0.3, 0.3), (0.6, 1.4), fill=255)]},
        {
            "crop": "letterbox",
            "flip": True,
            "augment": [A.RandomChoice([A.RandomHorizontalFlip(), A.RandomRotation((90, 90), fill=255)])],
        },
        {"crop": "shift", "resize": 110, "padding": 20, "flip": True},
        {
            "crop": "none",
            "augment": [A.RandomAffine(180, scale=(0.4, 0.55), shear=10, interpolation="bilinear", fill=255)],
        },
    ],
)
def test_masks_and_boxes_follow_every_step(settings):
    fields = {
        "boxes": Boxes("json", "boxes", like="image", length=6),
        "small_boxes": Boxes("json", "boxes", like="small", length=6),
        "mask": tarfeed.Image("mask.png", size=(96, 120), mode="index", like="image", fill=255),
        "small": tarfeed.Image("mask.png", size=(48, 40), mode="index", like="mask", fill=255),
        "image": tarfeed.Image(size=(96, 120), views=60, fill=255, **settings),
    }
    batch = {name: value[0] for name, value in batch_of(annotated(), fields).items()}
    masks = batch["mask"][:, 0]
    assert set(np.unique(masks)) == {0, 1, 2, 3, 4, 255}
    assert (np.where(masks == 255, 255, masks * 50) == batch["image"][:, 0]).mean() > 0.93
    assert (masks[:, 1::2, 1::3] == batch["small"][:, 0]).mean() > 0.9
    assert not batch["boxes_valid"][:, 4:].any() and not batch["boxes"][~batch["boxes_valid"]].any()
    assert np.abs(batch["small_boxes"] * (3, 2, 3, 2) - batch["boxes"]).mean() < 1
    for mask, boxes, valid in zip(masks, batch["boxes"], batch["boxes_valid"], strict=True):
        for number, box in enumerate(boxes[:4]):
            y, x = np.nonzero(mask == number + 1)
            if len(x) > 20:
                assert valid[number] and box == pytest.approx(
                    [x.min(), y.min(), x.max() + 1, y.max() + 1], abs=2.5
                )
            elif not len(x):
                assert min(box[2:] - box[:2]) < 2.5


def test_a_mask_takes_the_moves_of_a_policy_and_not_its_colours():
    image = tarfeed.Image(size=(120, 160), augment=[A.RandAugment(1, 20, fill=77)], views=100)
    batch = batch_of(
        annotated(),
        {"x": image, "y": tarfeed.Image("mask.png", size=(120, 160), mode="index", like="x", fill=9)},
    )
    moved = (batch["y"][0] == 9).any((1, 2, 3))
    assert 20 < moved.sum() < 55 and len({mask.tobytes() for mask in batch["y"][0, ~moved]}) == 1
    assert (np.where(batch["y"] == 9, 77, batch["y"] * 50) == batch["x"])[0, moved].all()


@pytest.mark.parametrize(
    ("format", "stored", "expected"),
    [
        ("xyxy", b"[[10, 20, 50, 500], [200, 0, 300, 9]]", [5, 5, 25, 30]),
        ("xywh", npy(np.float32([[10, 20, 40, 40]])), [5, 5, 20, 10]),
        ("cxcywh", [0, 40, 40, 40.0], [5, 10, 10, 10]),
        ("xyxy", b"[]", [0, 0, 0, 0]),
    ],
)
def test_boxes_keep_their_format(format, stored, expected):
    field = "npy" if format == "xywh" else "boxes"
    fields = {
        "x": tarfeed.Image(size=(30, 80), crop="none"),
        "b": Boxes(field, like="x", format=format, length=2),
    }
    batch = batch_of(rows(photo(), **{field: stored}), fields)
    assert (batch["b"].tolist(), batch["b_valid"].tolist()) == (
        [[expected, [0] * 4]],
        [[any(expected), False]],
    )


@pytest.mark.parametrize(
    ("boxes", "words"),
    [
        (BOXES, "it has 4 boxes, and length is 2"),
        ([[50, 20, 10, 10]], "no box in the format"),
        ([[0.1, 0.1, 0.5, 0.5]], "shares of the picture"),
        ([[1, 2, 3, 4, 5]], "four numbers each"),
        ([{"bbox": [1, 2, 3, 4]}], "four numbers each"),
    ],
)
def test_unsound_boxes_make_a_bad_sample(boxes, words):
    with pytest.raises(tarfeed.Error, match=words):
        batch_of(
            annotated(boxes), {"x": tarfeed.Image(size=8), "b": Boxes("json", "boxes", like="x", length=2)}
        )


def test_nothing_follows_a_function_that_may_move_pixels():
    def fields(step):
        return {"x": tarfeed.Image(size=8, augment=[step]), "b": Boxes("json", "boxes", like="x", length=4)}

    with pytest.raises(ValueError, match="moves_pixels=False"):
        batch_of(annotated(), fields(A.RandomApply([ImageOps.mirror])))
    assert batch_of(annotated(), fields(A.Function(ImageOps.invert, moves_pixels=False)))["b_valid"].any()


@pytest.mark.parametrize("options", [{"quality": 30}, {"quality": 90, "method": 0}, {"lossless": True}])
@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
def test_a_cropped_decode_of_a_webp_gives_the_pixels_of_a_whole_one(options, mode):
    file = encode(
        Image.merge(mode, [*photo(0, 161, 123).split(), photo(1, 161, 123).convert("L")][: len(mode)]),
        "WEBP",
        **options,
    )
    data, fields = (
        tarfeed.from_rows([{"webp": file}] * 150),
        {"x": tarfeed.Image(size=21, crop="shift", resize="none")},
    )
    assert (batch_of(data, fields)["x"] == batch_of(data.decode().map(dict), fields)["x"]).all()
