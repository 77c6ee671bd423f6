"""Plain threads, as many as torch uses, for work that releases the GIL."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextvars import copy_context
from functools import cache
from typing import TypeVar

import torch

_Result = TypeVar("_Result")


def on_threads(function: Callable[[int], _Result], items: range) -> list[_Result]:
    """`function` of each item. Once one fails, no more are begun."""
    numbers, results = iter(items), {}

    def work() -> None:
        try:
            for number in numbers:
                results[number] = function(number)
        finally:
            list(numbers)

    threads = min(torch.get_num_threads(), len(items))
    if threads <= 1:
        return [function(number) for number in items]
    # The context holds the back end that the caller has forced.
    others = [_pool(os.getpid()).submit(copy_context().run, work) for _ in range(threads - 1)]
    try:
        work()
    finally:
        wait(started := [other for other in others if not other.cancel()])
    try:
        while started:
            started.pop().result()
    finally:
        # A future holds its error, whose traceback holds this frame and the caller's pixels.
        others.clear()
        started.clear()
    return [results[number] for number in items]


def ahead(function: Callable[[int], _Result], count: int) -> Iterator[_Result]:
    """The same, with only a few results at a time in memory."""
    step = 4 * torch.get_num_threads()
    for start in range(0, count, step):
        yield from on_threads(function, range(start, min(start + step, count)))


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Threads do not survive a fork, so each process has its own."""
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="exactaug")
