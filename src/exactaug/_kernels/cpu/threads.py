"""Running a serial kernel on as many threads as torch uses.

They are torch's own OpenMP threads where those can be reached. After each torch operation they
spin for a while, and would take the cores from any other pool: that halves a kernel's speed.
"""

import ctypes
import os
from functools import cache, partial
from typing import Any

import torch

from ..backends import FIRST_PROCESS, warn_once
from ..pool import on_threads

# Starting a thread's part costs about as much as copying this many values.
_WORK_PER_THREAD = 100_000


def in_parallel(function: Any, items: int, work: int, *arguments: Any) -> None:
    """Run the kernel `function(*arguments, start, stop)` over 0..items. With no items, that only
    compiles it, together with what starts it on threads."""
    parts = min(items, work // _WORK_PER_THREAD) if items else 2
    if parts <= 1 or (parts := min(parts, team := torch.get_num_threads())) == 1:
        function(*arguments, 0, items)
    elif run_on_team := _openmp(os.getpid()):
        # A team of another size than torch's would make OpenMP end and restart threads.
        run_on_team(team, function, arguments, items, parts)
    else:
        edges = [items * part // parts for part in range(parts + 1)]
        on_threads(lambda part: function(*arguments, *edges[part : part + 2]), range(parts))


@cache
def _openmp(process: int) -> Any:
    """What runs a kernel on a team. Teams do not survive a fork, so a child goes without."""
    start_team = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    if process != FIRST_PROCESS or start_team is None:
        return None
    try:
        from .team import run_on_team
    except ImportError as error:
        warn_once("This Numba cannot use torch's threads", error, "A slower pool takes over")
        return None
    return partial(run_on_team, ctypes.cast(start_team, ctypes.c_void_p).value or 0)
