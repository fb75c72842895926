"""Waits for the native loader's batches, with or without an event loop, and hands them over."""

import atexit
import os
import weakref
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

from . import _native
from ._delivery import Delivery, require

if TYPE_CHECKING:
    from ._progress import Bar

Batch = dict[str, Any]

# Python handles Ctrl-C only between native calls, so no wait is longer than this.
WAIT_SECONDS = 0.05


class Feed:
    """A native loader whose ranks and device are settled.

    A `batch_size` of `None` means the next step of the pass, and a number means a read of that size.
    """

    def __init__(self, native: _native.Loader, delivery: Delivery, bar_label: str | None) -> None:
        """`bar_label` may have `{epoch}` in it."""
        self.native, self.delivery = native, delivery
        self._bar_label = bar_label
        self._bar: Bar | None = None
        self._handed_over = 0
        self.loops = 0
        """Counts up when a loop begins and when the loader is closed, which ends the loops before."""
        _FEEDS.add(self)

    def begin_pass(self) -> None:
        self._finish_bar()
        self.native.begin_pass()
        self.loops += 1

    def start_work(self) -> None:
        self.native.ready(None)
        # A first import takes as long as a first batch, so it is done while that is being made.
        require("numpy", "tarfeed")

    def take(self, batch_size: int | None, loop: int) -> Batch | None:
        for ready in self._waits(batch_size, loop):
            ready.wait(WAIT_SECONDS)
        return self._hand_over(batch_size)

    async def take_async(self, batch_size: int | None, loop: int) -> Batch | None:
        """The batch is taken after the last `await`, so a cancelled call consumes nothing."""
        import asyncio

        await asyncio.sleep(0)  # other tasks get their turn even if every batch is ready
        for ready in self._waits(batch_size, loop):
            await asyncio.get_running_loop().run_in_executor(None, ready.wait, WAIT_SECONDS)
        return self._hand_over(batch_size)

    def _waits(self, batch_size: int | None, loop: int) -> Generator[_native.Ready, None, None]:
        """Yields something to wait on until the next step is ready."""
        self._start_bar()
        ready, handed_over = None, None
        while True:
            if self.loops != loop:
                raise RuntimeError(
                    "the loader was closed, or a newer loop has taken it over; iterate it anew"
                )
            # Asking again is only for when another reader took the step. Two that kept asking for
            # different sizes would cancel each other's work for ever.
            if ready is None or handed_over != self._handed_over:
                ready, handed_over = self.native.ready(batch_size), self._handed_over
            if not ready.wait(0):
                yield ready
            elif handed_over == self._handed_over:
                return

    def _hand_over(self, batch_size: int | None) -> Batch | None:
        self._handed_over += 1
        batch = self.native.take(batch_size, self.delivery)
        if self._bar:
            left = self.native.steps_left()
            self._bar.move_to(max(self.native.steps() - left, 0) if batch else self.native.steps())
            if batch is None or left == 0:
                self._finish_bar()
        return batch

    def _start_bar(self) -> None:
        if self._bar_label and not self._bar and (left := self.native.steps_left()):
            from ._progress import Bar

            total = self.native.steps()
            self._bar = Bar(self._bar_label.format(epoch=self.native.epoch()), max(total - left, 0), total)

    def _finish_bar(self) -> None:
        if self._bar:
            self._bar.finish()
            self._bar = None

    def close(self) -> None:
        self.loops += 1
        self._finish_bar()
        self.native.close()


class Batches:
    """One pass, for `for` or `async for`. Unlike a generator, it can go on after a Ctrl-C or an error."""

    def __init__(self, feed: Feed) -> None:
        self._feed: Feed | None = feed
        self._loop = feed.loops

    def __iter__(self) -> "Batches":
        return self

    def __aiter__(self) -> "Batches":
        return self

    def __next__(self) -> Batch:
        return self._or_end(self._feed.take(None, self._loop) if self._feed else None, StopIteration)

    async def __anext__(self) -> Batch:
        batch = await self._feed.take_async(None, self._loop) if self._feed else None
        return self._or_end(batch, StopAsyncIteration)

    def _or_end(self, batch: Batch | None, end: type[Exception]) -> Batch:
        if batch is None:
            self._feed = None
            raise end
        return batch


_FEEDS: "weakref.WeakSet[Feed]" = weakref.WeakSet()
os.register_at_fork(after_in_child=_FEEDS.clear)


@atexit.register
def _close_all() -> None:
    """Threads must not be in the CUDA driver while it shuts down, and totals can still be logged now."""
    for feed in list(_FEEDS):
        feed.native.close()
