"""Showing that long work goes on."""

import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, Self

from .errors import InvalidArgumentError

Progress = Callable[[str, int, int], None]
"""It is told the name of a step, how much of that is done, and the total, or 0 if none is known."""

_SECONDS_BETWEEN_LINES = _SECONDS_BEFORE_A_BAR = 5
_LONGEST_DESCRIPTION = 44


class Reporter:
    """A call's `progress` argument as a `Progress`. That argument is such a function, or False or
    None for silence. With True, a bar appears once the work has proved long."""

    def __init__(self, progress: Progress | bool | None) -> None:
        if not (callable(progress) or progress is None or isinstance(progress, bool)):
            raise InvalidArgumentError(
                f"progress is {progress!r:.100}. Pass True, False or a function of three values."
            )
        self._progress = progress
        self._start = time.monotonic()
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        self._progress = False
        self._stack.close()

    def __call__(self, step: str, done: int, total: int) -> None:
        if self._progress is True and time.monotonic() - self._start > _SECONDS_BEFORE_A_BAR:
            self._progress = self._stack.enter_context(ProgressBar())
        if callable(self._progress):
            self._progress(step, done, total)


class Meter(Reporter):
    """Counts the work of a call that has one step."""

    def __init__(self, progress: Progress | bool, step: str) -> None:
        super().__init__(progress)
        self.total = 0
        self._step = step
        self._done = 0

    def advance(self, count: int) -> None:
        self._done += count
        self(self._step, self._done, self.total and max(self.total, self._done))


class ProgressBar:
    """A `progress` for the library's calls: a live bar on a terminal, and in a log a plain line now
    and then once the work is long. The time left is that of the current step."""

    def __init__(self) -> None:
        from rich import progress  # which most calls of the library never need
        from rich.console import Console

        self._console = Console(stderr=True, get_time=time.monotonic)
        self._last_line = time.monotonic()
        description = progress.TextColumn("{task.description}", markup=False)
        columns = progress.SpinnerColumn(), description, progress.BarColumn()
        times = progress.TimeElapsedColumn(), progress.TextColumn("{task.fields[left]}")
        self._bar = progress.Progress(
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
