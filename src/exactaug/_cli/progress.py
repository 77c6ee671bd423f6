"""Showing that long work goes on."""

import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from .._data.dataset import Rows, Split

_SECONDS_BETWEEN_LINES = 5
_LONGEST_DESCRIPTION = 44


def _time_left(seconds: float) -> str:
    return (
        f"about {seconds / 60:.0f} min left"
        if seconds > 90
        else f"about {seconds + 0.5:.0f} s left"
    )


class ProgressBar:
    """A live bar on a terminal. In a log, a plain line now and then once the work is long."""

    def __init__(self) -> None:
        self._console, self._last_line = Console(stderr=True), time.monotonic()
        columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), BarColumn()
        times = TimeElapsedColumn(), TextColumn("{task.fields[left]}")
        self._bars = Progress(*columns, *times, console=self._console, transient=True)

    @contextmanager
    def step(self, description: str) -> Iterator[None]:
        if len(description) > _LONGEST_DESCRIPTION:  # or it would crowd out the time left
            description = description[: _LONGEST_DESCRIPTION - 1] + "…"
        self._description = description
        self._begin()
        self._task = self._bars.add_task(description, total=None, left="")
        if self._console.is_terminal:
            self._bars.start()
        self._log("")
        try:
            yield
        finally:
            self._bars.remove_task(self._task)
            if self._console.is_terminal:
                self._bars.stop()

    def _begin(self) -> None:
        self._done, self._since, self._paces = 0, time.monotonic(), list[float]()

    def advance(self, done: int, total: int) -> None:
        """The time left is that of the current step. Its pace is a median, so that a pause to
        compile does not count."""
        if done > self._done:
            self._paces.append(((now := time.monotonic()) - self._since) / (done - self._done))
            self._done, self._since = done, now
        left = ""
        if done < total and (len(self._paces) > 2 or 10 * done > total):
            left = _time_left(statistics.median_low(self._paces) * (total - done))
        # A full bar would stop the spinner and the clock, while the step still works.
        self._bars.update(self._task, completed=min(done, 0.99 * total), total=total, left=left)
        self._log(f": {done:,} of {total:,}{left and ', '}{left}")

    def reading(self, split: Split) -> Iterator[Rows]:
        """The split's batches, counted in the current step."""
        self._begin()
        for batch in split.batches():
            yield batch
            self.advance(self._done + len(batch.images), len(split))

    def _log(self, detail: str) -> None:
        if (
            not self._console.is_terminal
            and time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES
        ):
            print(f"{self._description}{detail}", file=sys.stderr, flush=True)
            self._last_line = time.monotonic()
