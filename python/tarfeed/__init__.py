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

from . import _native
from ._dataset import Dataset, open
from ._errors import Error
from ._loader import Loader
from ._specs import Bytes, Image, Int

__all__ = ["Bytes", "Dataset", "Error", "Image", "Int", "Loader", "open"]
__version__: str = _native.VERSION
