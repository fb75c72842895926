"""A progress bar on standard error."""

import contextlib
import shutil
import sys
import time
from collections.abc import Callable, Iterator

from . import _ranks

REDRAW_SECONDS = 0.1
LOG_SECONDS = 30.0
BAR_WIDTH = 20
QUIET_SECONDS = 2.0


class Bar:
    """Redraws one line in a terminal or a notebook. In a log file it adds a whole line now and then."""

    def __init__(self, label: str, done: int, total: int | None, unit: str = "steps") -> None:
        self._label, self._first, self.done, self._total = label, done, done, total
        in_notebook = type(sys.stderr).__module__.startswith(("ipykernel", "google.colab"))
        self._redraws = in_notebook or (sys.stderr is not None and sys.stderr.isatty())
        self._started = self._drawn_at = time.monotonic()
        self._drawn, self._width, self._unit = done, 0, unit
        self._draw()

    def move_to(self, done: int) -> None:
        self.done = done
        if time.monotonic() - self._drawn_at >= (REDRAW_SECONDS if self._redraws else LOG_SECONDS):
            self._draw()

    def finish(self) -> None:
        if self._drawn != self.done:
            self._draw()
        if self._redraws:
            _write("\n")

    def _draw(self) -> None:
        self._drawn, self._drawn_at = self.done, time.monotonic()
        if self._total is None:
            line = f"{self._label} step {self.done}"
        else:
            filled = "=" * int(self.done / max(self._total, 1) * BAR_WIDTH)
            line = f"{self._label} [{filled:{BAR_WIDTH}}] {self.done}/{self._total}"
        if self.done > self._first:
            rate = (self.done - self._first) / max(self._drawn_at - self._started, 1e-9)
            line += f", {rate:.1f} {self._unit}/s"
            if self._total is not None:
                minutes, seconds = divmod(round((self._total - self.done) / rate), 60)
                line += f", {minutes // 60}:{minutes % 60:02}:{seconds:02} left"
        if self._redraws:
            # A line that wraps cannot be redrawn, and a shorter one must cover the last.
            self._width = min(max(self._width, len(line)), max(shutil.get_terminal_size().columns - 1, 1))
            _write(f"\r{line:{self._width}.{self._width}}")
        else:
            _write(f"{line}\n")


@contextlib.contextmanager
def reading(label: str, is_shown: bool = True) -> Iterator[Callable[[int, int], None]]:
    """Gives a function to call with the samples that are done and their total. Rank 0 shows a bar once that takes long."""
    bars: list[Bar] = []
    due = time.monotonic() + QUIET_SECONDS

    def report(done: int, total: int) -> None:
        nonlocal is_shown
        if bars:
            bars[0].move_to(done)
        elif is_shown and done < total and time.monotonic() >= due:
            is_shown = False
            bars.extend([Bar(label, done, total, "samples")] if _ranks.detect(None, None)[0] == 0 else [])

    try:
        yield report
    finally:
        for bar in bars:
            bar.finish()


def _write(text: str) -> None:
    """A bar that cannot be shown is no reason to stop a run."""
    with contextlib.suppress(AttributeError, OSError, ValueError):
        sys.stderr.write(text)
        sys.stderr.flush()
