"""The form of a Loader's batches: a dict or a tuple, with or without keys."""

from collections.abc import Mapping, Sequence
from typing import Any

from . import _native
from ._arguments import flag, text
from ._specs import Spec

Fields = Mapping[str, Spec] | Sequence[Spec]
Batch = dict[str, Any]

LABELS = ("__key__", "__url__")
VALID = "__valid__"


class Form:
    """`fields` and `keys` as they were given. The outputs of a tuple are named by their places."""

    def __init__(self, fields: Any, keys: Any) -> None:
        self.is_tuple = isinstance(fields, tuple | list)
        named = {str(place): spec for place, spec in enumerate(fields)} if self.is_tuple else fields
        self.specs = None if fields is None else _checked(named)
        self.has_keys = flag("keys", keys) and not self.is_tuple

    def native_fields(self) -> list[tuple[str, _native.Field]] | None:
        return None if self.specs is None else [(name, spec._field()) for name, spec in self.specs.items()]

    def __call__(self, batch: Batch) -> Any:
        if self.has_keys:
            return batch
        outputs = {name: value for name, value in batch.items() if name not in LABELS}
        return tuple(outputs.values()) if self.is_tuple else outputs


def _checked(fields: Any) -> dict[str, Spec]:
    example = '{"image": tarfeed.Image(size=224), "label": tarfeed.Int("cls")}'
    if not isinstance(fields, Mapping):
        raise TypeError(f"fields is {fields!r}; give a tuple of specs, or a dict such as {example}")
    for name, spec in fields.items():
        if not isinstance(spec, Spec):
            raise TypeError(
                f"output {text('an output name', name)!r} is {spec!r}; give specs, as in {example}"
            )
    return {text("an output name", name): spec for name, spec in fields.items()}
