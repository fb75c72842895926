"""A Loader's arguments, in the form that the native loader takes."""

from dataclasses import dataclass
from typing import Any

from ._arguments import flag


@dataclass(frozen=True)
class Settings:
    batch_size: int
    shuffle: str
    seed: int
    epochs: int | None
    steps: int | None
    steps_per_epoch: int | None
    uneven: bool
    offset: int
    on_error: str
    tail: str
    threads: int | None
    prefetch: int | None
    decode: str

    @property
    def is_one_loop(self) -> bool:
        """Whether one `for` is the whole run."""
        return bool(self.epochs or self.steps)

    def as_arguments(self) -> dict[str, Any]:
        """Under the names and with the values that `Loader` takes."""
        given = {name: value for name, value in vars(self).items() if value is not None and name != "tail"}
        if not self.uneven:
            del given["uneven"]
        if self.decode == "cpu":
            del given["decode"]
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
