"""Showing that long work goes on."""

import sys
import time
from typing import Any, Self

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

_SECONDS_BETWEEN_LINES = 5
_LONGEST_DESCRIPTION = 44


class ProgressBar:
    """A `progress` for the library's calls: a live bar on a terminal, and in a log a plain line now
    and then once the work is long. The time left is that of the current step."""

    def __init__(self) -> None:
        self._console = Console(stderr=True, get_time=time.monotonic)
        self._last_line = time.monotonic()
        columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), BarColumn()
        times = TimeElapsedColumn(), TextColumn("{task.fields[left]}")
        self._bar = Progress(
            *columns, *times, console=self._console, transient=True, speed_estimate_period=300
        )
        self._id = self._bar.add_task("Reading", total=None, left="")

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._bar.start()
        return self

    def __exit__(self, *_: Any) -> None:
        if self._console.is_terminal:
            self._bar.stop()

    def __call__(self, step: str, done: int = 0, total: int = 0) -> None:
        if len(step) > _LONGEST_DESCRIPTION:  # or it would crowd out the time left
            step = step[: _LONGEST_DESCRIPTION - 1] + "…"
        if step != self._bar.tasks[0].description or done < self._bar.tasks[0].completed:
            self._bar.remove_task(self._id)
            self._id = self._bar.add_task(step, total=None, left="")
        # A full bar would stop the spinner and the clock, while the step still works.
        self._bar.update(self._id, completed=min(done, 0.999 * total), total=total or None)
        left = _in_words(self._bar.tasks[0].time_remaining) if done < total else ""
        self._bar.update(self._id, left=left)
        now = time.monotonic()
        if not self._console.is_terminal and now - self._last_line > _SECONDS_BETWEEN_LINES:
            detail = f": {done:,} of {total:,}{left and ', '}{left}" if done else ""
            print(step + detail, file=sys.stderr, flush=True)
            self._last_line = now


def _in_words(seconds: float | None) -> str:
    if not seconds:
        return ""
    return f"about {seconds / 60:.0f} min left" if seconds > 90 else f"about {seconds:.0f} s left"
