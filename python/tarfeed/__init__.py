"""Reads WebDataset tar shards as they are and hands a training loop finished batches.

```python
loader = tarfeed.Loader(
    "train-{000000..001023}.tar",
    {"image": tarfeed.Image(size=224, crop="random", flip=True), "label": tarfeed.Int("cls")},
    batch_size=256, shuffle=True, device="cuda", format="torch",
)
for batch in loader:
    ...
```
"""

from . import _lifetime, _native, augment  # noqa: F401
from ._buckets import AspectBuckets, LengthBuckets
from ._callbacks import Sample
from ._dataset import Dataset
from ._errors import Error
from ._form import Batch
from ._loader import Loader
from ._mount import mount
from ._picture_specs import Image, Video
from ._sources import concat, from_rows, mix, open, stream
from ._specs import Array, Audio, Boxes, Bytes, Duration, Float, Int, Json, Shape, Spec, Text
from ._writer import ShardWriter

__all__ = [
    "Array",
    "AspectBuckets",
    "Audio",
    "Batch",
    "Boxes",
    "Bytes",
    "Dataset",
    "Duration",
    "Error",
    "Float",
    "Image",
    "Int",
    "Json",
    "LengthBuckets",
    "Loader",
    "Sample",
    "Shape",
    "ShardWriter",
    "Spec",
    "Text",
    "Video",
    "augment",
    "concat",
    "from_rows",
    "mix",
    "mount",
    "open",
    "stream",
]
__version__: str = _native.VERSION
