"""Running a serial kernel on as many threads as torch uses.

They are torch's own OpenMP threads where those can be reached. After each torch operation they
spin for a while, and would take the cores from any other pool: that halves a kernel's speed.
"""

import ctypes
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import torch

from .backends import FIRST_PROCESS

# Starting a thread's part costs about as much as copying this many values.
_WORK_PER_THREAD = 100_000
_Body = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_bodies: dict[int, Callable[[], None]] = {}


def in_parallel(function: Any, items: int, work: int, *arguments: Any) -> None:
    """Run `function(*arguments, start, stop)` over 0..items. It must release the GIL."""
    threads = min(torch.get_num_threads(), items, work // _WORK_PER_THREAD)
    if threads <= 1:
        function(*arguments, 0, items)
        return
    parts, failures = iter(range(threads)), []

    def take_parts() -> None:
        try:
            for part in parts:
                function(*arguments, items * part // threads, items * (part + 1) // threads)
        except BaseException as failure:  # nothing can be raised through OpenMP
            failures.append(failure)

    if (start_team := _openmp(os.getpid())) is None:
        list(_pool(os.getpid()).map(lambda _: take_parts(), range(threads)))
    else:
        _bodies[id(take_parts)] = take_parts
        try:
            # A team of another size than torch's would make OpenMP end and restart threads.
            start_team(_enter, ctypes.c_void_p(id(take_parts)), torch.get_num_threads(), 0)
        finally:
            del _bodies[id(take_parts)]
    if failures:
        raise failures[0]


@_Body
def _enter(key: int) -> None:
    _bodies[key]()


@cache
def _openmp(process: int) -> Any:
    """OpenMP's threads do not survive a fork, so a forked child goes without."""
    if process != FIRST_PROCESS:
        return None
    return getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="exactaug")
