"""Turns pictures of rare kinds into PNG files, with Pillow. The native half does all the rest."""

import io

from ._native import BadSample
from ._values import ORIENTATION_TAG

# For each orientation, the number of Pillow's `Transpose` that turns an upright picture back.
BACK = {2: 0, 3: 3, 4: 1, 5: 5, 6: 2, 7: 6, 8: 4}


def to_png(data: bytes, format: str) -> bytes:
    """The first frame as it is stored, with its orientation."""
    try:
        from PIL import Image, UnidentifiedImageError, features
    except ImportError:
        raise BadSample(
            f"this kind of {format} picture is decoded by Pillow, which is missing",
            "run `pip install pillow`",
        ) from None
    if format == "AVIF" and not ("avif" in features.modules and features.check_module("avif")):
        raise BadSample(
            "AVIF is decoded by Pillow, from version 11.3 on", "run `pip install --upgrade pillow`"
        )
    try:
        picture: Image.Image = Image.open(io.BytesIO(data), formats=[format])
        orientation = picture.getexif().get(ORIENTATION_TAG, 1)
        picture.load()
    except (OSError, SyntaxError, ValueError, RuntimeError, Image.DecompressionBombError) as error:
        cause = "its header is damaged" if isinstance(error, UnidentifiedImageError) else error
        raise BadSample(
            f"the {format} picture cannot be read ({cause})", "replace or remove the sample"
        ) from None
    # Pillow turns a TIFF upright as it loads it, and then drops the tag.
    if orientation in BACK and ORIENTATION_TAG not in picture.getexif():
        picture = picture.transpose(Image.Transpose(BACK[orientation]))
    if picture.mode in ("I", "F"):
        raise BadSample(
            f"tarfeed has no decoder for this kind of {format} picture with 32 bits",
            "store its values as .npy",
        )
    if picture.mode not in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16", "I;16B"):
        picture = picture.convert("RGBA" if picture.has_transparency_data else "RGB")
    tags = Image.Exif()
    tags[ORIENTATION_TAG] = orientation
    picture.save(file := io.BytesIO(), "PNG", compress_level=0, exif=tags)
    return file.getvalue()
