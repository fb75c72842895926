"""Says what to write in place of an argument that does not exist. Python only says that it does not."""

import difflib
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import ParamSpec

Arguments = ParamSpec("Arguments")

OF_TORCH_DATALOADER = {
    "num_workers": "use threads, or leave it out for this rank's share of the CPUs",
    "prefetch_factor": "use prefetch, which counts batches",
    "pin_memory": 'use device="cuda" and format="torch", and batches arrive on the GPU',
    "persistent_workers": "leave it out, since the threads stay between epochs",
    "sampler": "use shuffle; each rank finds its own share",
    "collate_fn": "give specs in fields, or work on the batch in your loop",
    "generator": "use seed",
}


def with_hints(hints: Mapping[str, str]) -> Callable[[Callable[Arguments, None]], Callable[Arguments, None]]:
    def decorate(method: Callable[Arguments, None]) -> Callable[Arguments, None]:
        known = list(inspect.signature(method).parameters)

        @functools.wraps(method)
        def checked(*given: Arguments.args, **named: Arguments.kwargs) -> None:
            for name in named:
                if name not in known:
                    near = difflib.get_close_matches(name, known, 1)
                    otherwise = f"did you mean {near[0]}?" if near else f"use any of {', '.join(known[1:])}"
                    raise TypeError(f"there is no argument {name!r}; {hints.get(name, otherwise)}")
            method(*given, **named)

        return checked

    return decorate
