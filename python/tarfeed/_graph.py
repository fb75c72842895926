"""A readable description of a Dataset's stages."""

import reprlib
from collections.abc import Mapping, Sized
from dataclasses import dataclass
from typing import Any

MAX_SHOWN = 120

_BRIEF = reprlib.Repr()
_BRIEF.maxstring = _BRIEF.maxother = MAX_SHOWN


@dataclass(frozen=True, repr=False)
class Graph:
    """A stage, with those that feed it. It prints as an indented tree, the last stage first.

    Attributes:
        name: The function or method that made it.
        settings: Its arguments. A function is given by its name, and a table by its size.
        inputs: The stages that it reads.
    """

    name: str
    settings: Mapping[str, Any]
    inputs: tuple["Graph", ...] = ()

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={_BRIEF.repr(value)}" for name, value in self.settings.items())
        below = [f"  {line}" for graph in self.inputs for line in repr(graph).splitlines()]
        return "\n".join([f"{self.name}({settings})", *below])


def label(value: Any) -> Any:
    """Stands in for an argument that is not plain data."""
    if callable(value):
        return getattr(value, "__qualname__", type(value).__qualname__)
    return f"{type(value).__name__} of {len(value)}" if isinstance(value, Sized) else value
