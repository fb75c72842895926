"""The user's functions, in the form that the native stages call."""

import weakref
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from inspect import ismethod
from typing import Any, Literal

from ._native import BadResult, BadSample, CallLock

Sample = dict[str, Any]
Parallel = Literal["threads"] | None

VALUE = "__value__"
"""Holds what a `map` returned, if that was not a dict."""

# Every Dataset that calls a function shares its lock. Each also keeps the function, so its id stays its own.
_LOCKS: "weakref.WeakValueDictionary[int, CallLock]" = weakref.WeakValueDictionary()


@dataclass(frozen=True)
class Callback:
    """What the native half calls, and the locks that keep those calls from overlapping."""

    call: Callable[..., Any]
    locks: list[CallLock]


def one_at_a_time(parallel: Any, functions: Iterable[Any]) -> list[CallLock]:
    """The locks for these functions or tables, unless `parallel` lets their calls overlap."""
    if parallel == "processes":
        raise ValueError('only map runs in processes; move the work there, or use None or "threads"')
    if parallel not in (None, "threads"):
        raise ValueError(
            f'parallel is {parallel!r}; use None for one call at a time, "threads", or in map "processes"'
        )
    # Looking into a plain container runs none of the user's code.
    return [] if parallel else [_lock_of(one) for one in functions if type(one) not in (dict, list, tuple)]


def _lock_of(function: Any) -> CallLock:
    while isinstance(function, partial):
        function = function.func
    # A bound method is a new object each time, and the methods of one object share its state.
    return _LOCKS.setdefault(id(function.__self__ if ismethod(function) else function), CallLock())


class Callbacks:
    """Keeps functions alive for a Dataset, and gives the native half only weak references to them.

    The garbage collector cannot see into the native half. A strong reference there to a method of the
    object that owns the Loader would keep both, and the Loader's threads, for ever.
    """

    def __init__(self) -> None:
        self._functions: list[Callable[..., Any]] = []
        self._locks: list[CallLock] = []

    def weak(self, function: Callable[..., Any], locks: list[CallLock]) -> Callback:
        owner, number = weakref.ref(self), len(self._functions)
        self._functions.append(function)
        self._locks += locks

        def call(*arguments: Any) -> Any:
            alive = owner()
            if alive is None:
                raise ReferenceError("the dataset is gone")
            return alive._functions[number](*arguments)

        return Callback(call, locks)


def mapping(function: Callable[[Any], Any]) -> Callable[[Sample], Sample]:
    def call(sample: Sample) -> Sample:
        result = function(sample.get(VALUE, sample))
        if result is None:
            raise BadResult("map's function returned None", "return the sample, and filter with select")
        if not isinstance(result, Mapping):
            return {VALUE: result}
        if result.get("__bad__"):
            raise BadSample("map's function set __bad__", "filter with select")
        return dict(result)

    return call


def selecting(function: Callable[[Any], Any]) -> Callable[[Sample], Any]:
    return lambda sample: function(sample.get(VALUE, sample))


def looking_up(table: Any) -> Callable[[str], Sample]:
    def call(key: str) -> Sample:
        try:
            found = table(key) if callable(table) else table[key]
        except KeyError:
            if callable(table):
                raise
            raise BadSample(
                "associate's table does not have its key", "add it, or use subset first"
            ) from None
        return _fields(found, "what associate found")

    return call


def getting_rows(rows: Any) -> Callable[[int], Sample]:
    def call(number: int) -> Sample:
        try:
            return _fields(rows[number], "the row")
        except OSError as error:
            # Pillow raises OSError for a damaged picture too, but with no errno.
            vars(error).setdefault("_is_failure_to_read", error.errno is not None)
            raise

    return call


def _fields(value: Any, what: str) -> Sample:
    if not isinstance(value, Mapping):
        raise BadResult(f"{what} is of type {type(value).__name__}", "give a dict of fields")
    return dict(value)
