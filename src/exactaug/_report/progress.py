"""Showing that long work goes on."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from .._data.dataset import Rows, Split

_SECONDS_BETWEEN_LINES = 5


def _time_left(seconds: float) -> str:
    return f"about {seconds / 60:.0f} min left" if seconds > 90 else f"about {seconds:.0f} s left"


class Steps:
    """A live bar on a terminal. In a log, a plain line now and then once the work is long."""

    def __init__(self) -> None:
        self._console, self._last_line = Console(stderr=True), time.monotonic()
        columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), BarColumn()
        times = TimeElapsedColumn(), TextColumn("{task.fields[left]}")
        self._bars = Progress(*columns, *times, console=self._console, transient=True)

    @contextmanager
    def step(self, description: str) -> Iterator[None]:
        self._description = description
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

    def reading(self, split: Split) -> Iterator[Rows]:
        """The split's batches, counted in the current step."""
        done, start = 0, time.monotonic()
        for batch in split.batches():
            yield batch
            done += len(batch.images)
            to_do = len(split) - done
            left = _time_left((time.monotonic() - start) * to_do / done) if to_do > 0 else ""
            self._bars.update(self._task, completed=done, total=len(split), left=left)
            self._log(f": {done:,} of {len(split):,}{left and ', '}{left}")

    def _log(self, detail: str) -> None:
        if (
            not self._console.is_terminal
            and time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES
        ):
            print(f"{self._description}{detail}", file=sys.stderr, flush=True)
            self._last_line = time.monotonic()
