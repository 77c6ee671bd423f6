"""Shared memory for a `DataLoader` worker's batches, which is reused once they are let go.

Fresh pages cost about as much as rendering does. So a worker keeps its segments, and lends each as
a second opening of its file, with a lock on it. Every copy of that descriptor, in any process or on
its way to one, holds the lock: when it can be taken again, nobody can see the memory any more.
"""

import ctypes
import os
import sys
import threading
from collections import deque
from contextlib import suppress
from functools import cache

import torch

if sys.platform == "linux":
    import fcntl

_LEAST_SIZE, _MOST_KEPT, _POPULATE_WRITE = 2**20, 64, 23


def shared_storage(size: int) -> torch.UntypedStorage:
    may_reuse = sys.platform == "linux" and os.environ.get("EXACTAUG_REUSE_MEMORY") != "0"
    by_descriptor = torch.multiprocessing.get_sharing_strategy() == "file_descriptor"
    if may_reuse and by_descriptor and size >= _LEAST_SIZE:
        kept, lock = _segments(os.getpid())
        with suppress(OSError, AttributeError), lock:  # no /proc, or no memfd_create
            return _lent(_free_segment(kept, size), size)
    return torch.UntypedStorage._new_shared(size)


@cache
def _segments(process: int) -> tuple[deque[int], threading.Lock]:
    return deque(), threading.Lock()


def _free_segment(kept: deque[int], size: int) -> int:
    """Before there is a new one, those of other sizes go, so that they never add to the peak."""
    for segment in kept:
        if os.fstat(segment).st_size == size and _is_free(segment):
            return segment
    for segment in [each for each in kept if len(kept) >= _MOST_KEPT or _is_free(each)]:
        kept.remove(segment)
        os.close(segment)
    kept.append(segment := os.memfd_create("exactaug"))
    os.ftruncate(segment, size)
    return segment


def _is_free(segment: int) -> bool:
    try:
        fcntl.flock(segment, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    fcntl.flock(segment, fcntl.LOCK_UN)
    return True


def _lent(segment: int, size: int) -> torch.UntypedStorage:
    with open(f"/proc/self/fd/{segment}", "r+b", 0) as loan:
        fcntl.flock(loan, fcntl.LOCK_SH | fcntl.LOCK_NB)
        if _is_free(segment):
            raise OSError("This system does not tell the two openings apart.")
        storage = torch.UntypedStorage._new_shared_fd_cpu(loan.fileno(), size)  # type: ignore[attr-defined]
    # All its pages are mapped in one call, and not by a fault each. An older Linux declines.
    _libc().madvise(ctypes.c_void_p(storage.data_ptr()), ctypes.c_size_t(size), _POPULATE_WRITE)
    return storage


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)
