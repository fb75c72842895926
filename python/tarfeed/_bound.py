"""Waits for the native loader's batches, with or without an event loop, and hands them over."""

import atexit
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from . import _native
from ._delivery import Delivery
from ._form import VALID, Batch, Form
from ._imports import require

if TYPE_CHECKING:
    from ._progress import Bar

# Python handles Ctrl-C only between native calls, so no wait is longer than this.
WAIT_SECONDS = 0.05
TURN_SECONDS = 0.001


class _Reader:
    """A call that waits for a batch."""

    def __init__(self) -> None:
        self.thread = threading.get_ident()


class BoundLoader:
    """A native loader whose ranks and device are settled.

    A `batch_size` of `None` means the next step of the pass, and a number means a read of that size.
    """

    def __init__(
        self, native: _native.Loader, data: object, delivery: Delivery, form: Form, bar_label: str | None
    ) -> None:
        """`data` is kept alive, for its functions. `bar_label` may have `{epoch}` in it."""
        self.native, self._data, self.delivery = native, data, delivery
        self._form, self._bar_label = form, bar_label
        self._pass: weakref.ref[Batches] | None = None
        self._bar: Bar | None = None
        self._readers: list[_Reader] = []
        self.last_rows: tuple[int, Any] = 0, None
        """How many rows the last batch has, and its `__valid__` if it is padded."""
        self.taken = 0
        """Batches that have been handed over since the last loop began."""
        self.loops = 0
        """Counts up when a loop begins and when the loader is closed, which ends the loops before."""
        _BOUND_LOADERS.add(self)

    def begin_pass(self) -> "Batches":
        self._finish_bar()
        self.native.begin_pass()
        self.loops, self.taken = self.loops + 1, 0
        batches = Batches(self)
        self._pass = weakref.ref(batches)
        return batches

    @property
    def is_in_pass(self) -> bool:
        return self._pass is not None and self._pass() is not None

    def notice_dropped_pass(self) -> None:
        """Call before the position is looked at. A finalizer could run while the native loader is in use."""
        if not self.is_in_pass:
            self.native.drop_pass()

    def start_work(self) -> None:
        self.native.ready(None)
        # A first import takes as long as a first batch, so it is done while that is being made.
        require("numpy", "tarfeed")

    def take(self, batch_size: int | None, loop: int) -> Any:
        with self._in_line() as reader:
            # A task of this thread that is ahead in the line cannot move until this call returns.
            while wait := self._next_wait(batch_size, loop, self._readers[0].thread == reader.thread):
                wait()
            return self.native.take(batch_size, self._finish)

    async def take_async(self, batch_size: int | None, loop: int) -> Any:
        """The batch is taken after the last `await`, so a cancelled call consumes nothing."""
        import asyncio

        await asyncio.sleep(0)  # other tasks get their turn even if every batch is ready
        with self._in_line() as reader:
            while wait := self._next_wait(batch_size, loop, self._readers[0] is reader):
                await asyncio.get_running_loop().run_in_executor(None, wait)
            return self.native.take(batch_size, self._finish)

    @contextmanager
    def _in_line(self) -> Iterator[_Reader]:
        """Readers are served in turn. Two that asked for different sizes would cancel each other's work."""
        reader = _Reader()
        try:
            self._readers.append(reader)
            yield reader
        finally:
            with suppress(ValueError):
                self._readers.remove(reader)

    def _next_wait(self, batch_size: int | None, loop: int, is_first: bool) -> Callable[[], object] | None:
        """A short wait that does not need the GIL, or `None` if the step can be taken now."""
        if self.loops != loop:
            raise RuntimeError("the loader was closed, or a newer loop has taken it over; iterate it anew")
        if not is_first:
            return partial(time.sleep, TURN_SECONDS)
        ready = self.native.ready(batch_size)
        self._start_bar()
        return None if ready.wait(0) else partial(ready.wait, WAIT_SECONDS)

    def _finish(self, outputs: Batch, columns: Batch) -> Any:
        """All that can fail or be interrupted is in here, where the native loader then takes the batch back."""
        rows, batch = len(outputs["__key__"]), self.delivery(outputs, columns)
        if self._bar:
            self._bar.move_to(self._steps_done(if_unknown=self._bar.done + 1))
            if self.native.steps_left() == 0:
                self._finish_bar()
        self.last_rows, self.taken = (rows, batch.get(VALID)), self.taken + 1
        return self._form(batch)

    def forget_readers(self) -> None:
        self._readers.clear()

    def _start_bar(self) -> None:
        if self._bar_label and not self._bar and self.native.steps_left() != 0:
            from ._progress import Bar

            label = self._bar_label.format(epoch=self.native.epoch())
            self._bar = Bar(label, self._steps_done(if_unknown=0), self.native.steps())

    def _steps_done(self, if_unknown: int) -> int:
        left, total = self.native.steps_left(), self.native.steps()
        return if_unknown if left is None or total is None else max(total - left, 0)

    def _finish_bar(self) -> None:
        if self._bar:
            self._bar.finish()
            self._bar = None

    def close(self) -> None:
        self.loops += 1
        self._finish_bar()
        self.native.drop_pass()
        self.native.close()


class Batches:
    """One pass, for `for` or `async for`. Unlike a generator, it can go on after a Ctrl-C or an error."""

    def __init__(self, bound: BoundLoader) -> None:
        self._bound: BoundLoader | None = bound
        self._loop = bound.loops

    def __iter__(self) -> "Batches":
        return self

    def __aiter__(self) -> "Batches":
        return self

    def __next__(self) -> Any:
        bound = self._bound
        return self._or_end(bound.take(None, self._loop) if bound else None, StopIteration)

    async def __anext__(self) -> Any:
        bound = self._bound
        return self._or_end(await bound.take_async(None, self._loop) if bound else None, StopAsyncIteration)

    def _or_end(self, batch: Any, end: type[Exception]) -> Any:
        if batch is None:
            self._bound = None
            raise end
        return batch


_BOUND_LOADERS: "weakref.WeakSet[BoundLoader]" = weakref.WeakSet()


def _forget_parents_readers() -> None:
    for bound in list(_BOUND_LOADERS):
        bound.forget_readers()


os.register_at_fork(after_in_child=_forget_parents_readers)


@atexit.register
def _close_all() -> None:
    """Threads must not be in the CUDA driver while it shuts down, and totals can still be logged now."""
    for bound in list(_BOUND_LOADERS):
        bound.native.close()
