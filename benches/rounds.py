"""Times contenders that take turns, and prints how they compare."""

import multiprocessing
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from statistics import median
from typing import Any, NoReturn


def print_rate_and_exit(
    batches: Iterator[Any], size: int, seconds: float, warm_up: int, at_once: int
) -> NoReturn:
    """Prints samples a second. Some loaders take long to shut down, so none is given the chance."""
    for _ in range(warm_up):
        next(batches)
    count, started = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - started) < seconds:
        for _ in range(at_once):
            next(batches)
        count += at_once
    print(count * size / elapsed, flush=True)
    for child in multiprocessing.active_children():
        child.kill()
    os._exit(0)


def print_heading(case: str, unit: str, rival: str) -> None:
    print(f"{case:26}{'':28}{unit:>10}  x {rival} (lowest to highest)")


def print_ratios(
    case: str, names: Iterable[str], rounds: Sequence[Sequence[float]], to: Callable[[Sequence[float]], float]
) -> None:
    """Each round has a rate for each name, and `to` picks the one that they are compared with."""
    for number, name in enumerate(names):
        ratios = [rates[number] / to(rates) for rates in rounds]
        figures = f"{median(rates[number] for rates in rounds):10.0f}  {median(ratios):.2f}"
        print(f"{case:26}{name:28}{figures} ({min(ratios):.2f} to {max(ratios):.2f})", flush=True)
