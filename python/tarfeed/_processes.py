"""Sends the user's functions to worker processes. `_worker.py` runs them there."""

import io
import os
import pickle
import random
import sys
from collections.abc import Callable
from typing import Any

from ._callbacks import Sample, mapping
from ._graph import label
from ._native import Shipped

START = "import sys; sys.path[:] = sys.argv[1:]; import tarfeed._worker as w; w.serve()"


class WorkerTraceback(Exception):
    """Shows where in a worker process an exception was raised."""


def dumps(value: Any) -> bytes:
    """Unlike pickle, cloudpickle takes lambdas and what a script defines, so no worker has to run the script again."""
    import cloudpickle

    pickled: bytes = cloudpickle.dumps(value)
    return pickled


def generators_in(function: Any) -> list[Any]:
    """The random generators that are copied with a function. Left alone, every copy would draw the same numbers."""
    import cloudpickle
    import numpy

    kinds = (random.Random, numpy.random.RandomState, numpy.random.Generator)
    of_torch, found = getattr(sys.modules.get("torch"), "Generator", ()), {}

    class Finder(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, part: Any) -> None:
            if issubclass(type(part), (kinds, of_torch)):
                found[id(part)] = part

    Finder(io.BytesIO()).dump(function)
    return list(found.values())


def shipped(function: Callable[..., Any], original: Any) -> Shipped:
    """`function` as it is now. Messages name `original`, which it wraps."""
    path = list(map(os.fspath, sys.path))
    try:
        pickled = pickle.dumps((path, dumps((label(original), function, generators_in(function)))))
    except Exception as error:
        raise TypeError(
            f"{label(original)} cannot be sent to a worker process ({error}); "
            "keep open files, locks and connections out of it, or make them on its first call"
        ) from error
    return Shipped([sys.executable, "-u", "-c", START, *path], pickled)


def mapping_in_processes(function: Callable[[Any], Any]) -> Callable[[Sample], Sample]:
    remote = shipped(mapping(function), function)

    def call(sample: Sample) -> Sample:
        result: Sample = pickle.loads(
            remote.call(dumps(sample), sample.get("__seed__", 0), sample["__key__"])
        )
        return result

    return call


def raised(reply: bytes) -> BaseException:
    """The exception that a worker has sent."""
    summary, trace, pickled = pickle.loads(reply)
    try:
        error: BaseException = pickle.loads(pickled)
    except Exception:
        error = RuntimeError(summary)
    error.__cause__ = WorkerTraceback(f"\n{trace}")
    return error
