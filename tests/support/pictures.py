"""Gives pictures to `Image` specs, for the tests of augmentation."""

import numpy as np
import tarfeed
from support import encode


def rows(*pictures, **fields):
    """A Dataset with each picture as `png`, and these fields in every sample."""
    return tarfeed.from_rows([{"png": encode(picture, "PNG"), **fields} for picture in pictures])


def batch_of(data, fields, **settings):
    with tarfeed.Loader(data, fields, batch_size=len(data), **settings) as loader:
        return next(iter(loader))


def views(picture, steps, count=1, **settings):
    """`count` results `[H, W, C]` of the steps, on the picture as it is."""
    spec = tarfeed.Image(
        size=picture.size[::-1], crop="none", layout="hwc", augment=steps, views=count, **settings
    )
    return batch_of(rows(picture), {"x": spec})["x"][0]


def distance(got, expected):
    """The mean absolute difference, of 255."""
    return np.abs(np.asarray(got, float) - np.asarray(expected, float).reshape(np.shape(got))).mean()
