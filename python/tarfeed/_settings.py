"""A Loader's arguments, in the form that the native loader takes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ._arguments import flag, text
from ._specs import Spec


@dataclass(frozen=True)
class Settings:
    batch_size: int
    shuffle: str
    seed: int
    epochs: int | None
    steps: int | None
    offset: int
    on_error: str
    tail: str
    threads: int | None
    prefetch: int | None

    def as_arguments(self) -> dict[str, Any]:
        """Under the names and with the values that `Loader` takes."""
        given = {name: value for name, value in vars(self).items() if value is not None and name != "tail"}
        shuffle = {"off": False, "auto": True}.get(self.shuffle, self.shuffle)
        return given | {"shuffle": shuffle, "drop_last": self.tail == "drop", "pad_last": self.tail == "pad"}


def shuffle_name(shuffle: Any) -> str:
    if shuffle not in (False, True, "full", "window"):
        raise ValueError(f'shuffle is {shuffle!r}; use False, True, "full" or "window"')
    return shuffle if isinstance(shuffle, str) else "auto" if shuffle else "off"


def tail_name(drop_last: Any, pad_last: Any) -> str:
    drop, pad = flag("drop_last", drop_last), flag("pad_last", pad_last)
    if drop and pad:
        raise ValueError("drop_last and pad_last are both set; choose one")
    return "drop" if drop else "pad" if pad else "short"


def checked_fields(fields: Any) -> dict[str, Spec]:
    example = '{"image": tarfeed.Image(size=224), "label": tarfeed.Int("cls")}'
    if not isinstance(fields, Mapping):
        raise TypeError(f"fields is {fields!r}; give a dict such as {example}")
    for name, spec in fields.items():
        if not isinstance(spec, Spec):
            raise TypeError(
                f"output {text('an output name', name)!r} is {spec!r}; give specs, as in {example}"
            )
    return {text("an output name", name): spec for name, spec in fields.items()}
