"""Checks the types of arguments. Their ranges and combinations are the native loader's to check."""

import operator
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, cast

LARGEST = 2**63 - 1


def whole(name: str, value: Any, largest: int = LARGEST) -> int:
    """`value` as an int that is not negative. NumPy's and torch's integers count."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} is {value!r}; give a whole number")
    number = operator.index(value)
    if not 0 <= number <= largest:
        raise ValueError(
            f"{name} is {number}, which is {'negative' if number < 0 else 'too large'}; correct it"
        )
    return number


def optional_whole(name: str, value: Any) -> int | None:
    return None if value is None else whole(name, value)


def flag(name: str, value: Any) -> bool:
    """Refuses a probability or a word, which would otherwise pass for true."""
    if value not in (True, False):
        raise TypeError(f"{name} is {value!r}; give True or False")
    return bool(value)


def text(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} is {value!r}; give a string")
    return value


def numbers(name: str, value: Any, count: int | None = None) -> tuple[float, ...]:
    """A number, or a sequence or array of them, as a tuple."""
    plain = value.tolist() if hasattr(value, "tolist") else value
    try:
        values = tuple(
            map(float, plain if hasattr(plain, "__iter__") and not isinstance(plain, str) else [plain])
        )
    except (TypeError, ValueError):
        values = ()
    if not values or count not in (None, len(values)):
        raise TypeError(f"{name} is {value!r}; give {count or 'one or more'} numbers")
    return values


def sides(name: str, value: Any) -> int | tuple[int, int]:
    """One side, or a height and a width."""
    largest = 2**32 - 1
    if not isinstance(value, tuple | list):
        return whole(name, value, largest)
    if len(value) != 2:
        raise TypeError(f"{name} is {value!r}; give one number, or (height, width)")
    return whole(name, value[0], largest), whole(name, value[1], largest)


def colour(name: str, value: Any) -> tuple[int, ...] | None:
    """A grey or `(red, green, blue)`, from 0 to 255, as three numbers."""
    if value is None:
        return None
    parts = value if isinstance(value, tuple | list) else [value] * 3
    if len(parts) != 3:
        raise TypeError(f"{name} is {value!r}; give one number from 0 to 255, (red, green, blue), or None")
    return tuple(whole(name, part, 255) for part in parts)


def fill_colour(name: str, value: Any) -> tuple[int, int, int]:
    """As `colour`, in the forms that torchvision also takes. `None` is black."""
    parts = numbers(name, 0 if value is None else value)
    if len(parts) not in (1, 3) or not all(part.is_integer() and 0 <= part <= 255 for part in parts):
        raise ValueError(f"{name} is {value!r}; give one whole number from 0 to 255, or (red, green, blue)")
    red, green, blue = map(int, parts * (3 // len(parts)))
    return red, green, blue


def filter_name(name: str, value: Any) -> str:
    """The name of an interpolation that is given as text, as torchvision's object, or as Pillow's number."""
    plain = getattr(value, "value", value)
    of_pillow = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}
    return text(name, of_pillow.get(plain, value) if isinstance(plain, int) else plain).removesuffix("-exact")


def dtype_name(value: Any) -> str:
    """The name of a type that is given as text, or as the object of NumPy, torch or JAX."""
    name = getattr(value, "__name__", str(value)).removeprefix("torch.")
    return {"float": "float64", "int": "int64", "bool_": "bool"}.get(name, name)


def seed_of(value: Any) -> int:
    return operator.index(value) % 2**64


def byte_count(name: str, value: Any) -> int | None:
    """Sizes are often written like `1e9`."""
    return optional_whole(name, int(value) if isinstance(value, float) and value.is_integer() else value)


def function(name: str, value: Any) -> Callable[..., Any]:
    if not callable(value):
        raise TypeError(f"{name} is {value!r}; give a function")
    return cast(Callable[..., Any], value)


def names(name: str, value: Any) -> list[str]:
    """A string, or several."""
    many = isinstance(value, Iterable) and not isinstance(value, str | bytes)
    return [text(name, one) for one in (value if many else [value])]


def storage(options: Any) -> list[tuple[str, str]]:
    """`storage_options` as pairs of text. No message shows a value, which may be a secret."""
    if options is not None and not isinstance(options, Mapping):
        raise TypeError(
            f'storage_options is of type {type(options).__name__}; give a dict such as {{"anonymous": True}}'
        )
    pairs = []
    for name, value in (options or {}).items():
        if name == "client_kwargs":  # where s3fs has its endpoint and region
            pairs += storage(value)
        elif isinstance(value, str | int | float | os.PathLike):
            pairs.append((str(name), str(value).lower() if isinstance(value, bool) else str(value)))
        elif value is not None:
            raise TypeError(
                f"the storage option {name!r} is of type {type(value).__name__}; give text, a number or a bool"
            )
    return pairs
