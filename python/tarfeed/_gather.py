"""Gathers the ranks' results for a step. Their batches may differ in size, since a Loader repeats no sample."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from accelerate.utils import gather, gather_object, recursively_apply


@dataclass(frozen=True)
class Rows:
    """One process's batch."""

    turn: int
    """Its rank's place in the order in which the step's samples were dealt. Replicas have the same."""
    batch_size: int
    count: int
    valid: int
    """The rows before the padding."""


def gathered(data: Any, rows: Rows | None, as_objects: bool = False) -> Any:
    """`data` from all processes. What has an entry for each row comes in the dataset's order, each sample once.

    Args:
        data: Tensors in any nesting, a list of objects, or a dict of such.
        rows: Of the batch that `data` is about, if there is one.
    """
    if isinstance(data, Mapping):
        return {name: gathered(value, rows, as_objects) for name, value in data.items()}
    try:
        recursively_apply(lambda tensor: tensor, data, error_on_other_type=True)
    except TypeError:
        as_objects = True
    # An empty list could be either, and all processes must make the same collective calls.
    told = gather_object([(rows, as_objects)])
    all_rows = [rows for rows, _ in told]
    if not any(as_objects for _, as_objects in told):
        return recursively_apply(_gathered_tensor, data, all_rows)
    parts = gather_object(
        [list(data) if isinstance(data, Iterable) and not isinstance(data, str) else [data]]
    )
    return [parts[process][row] for process, row in _picks(list(map(len, parts)), all_rows)]


def _gathered_tensor(tensor: Any, all_rows: list[Rows | None]) -> Any:
    is_number = tensor.ndim == 0
    tensor = torch.atleast_1d(tensor.detach())
    sizes = gather(torch.tensor([len(tensor)], device=tensor.device)).tolist()
    padding = tensor.new_zeros((max(sizes) - len(tensor), *tensor.shape[1:]))
    picks = _picks(sizes, all_rows, is_number)
    return gather(torch.cat([tensor, padding]))[[process * max(sizes) + row for process, row in picks]]


def _picks(sizes: list[int], all_rows: list[Any], is_number: bool = False) -> list[tuple[int, int]]:
    """The process and the entry for each entry of the result, given how many each process has."""
    if None in all_rows:
        return [(process, row) for process, size in enumerate(sizes) for row in range(size)]
    by_turn = {rows.turn: process for process, rows in reversed(list(enumerate(all_rows)))}
    processes = [by_turn[turn] for turn in sorted(by_turn)]
    # Scripts repeat a batch's loss `batch_size` times, also for a short batch.
    is_by_row = all(size in (rows.count, rows.batch_size) for size, rows in zip(sizes, all_rows, strict=True))
    if is_number or not is_by_row:
        return [(process, row) for process in sorted(processes) for row in range(sizes[process])]
    return [
        (process, row) for row in range(max(sizes)) for process in processes if row < all_rows[process].valid
    ]
