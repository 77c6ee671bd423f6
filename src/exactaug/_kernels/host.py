"""What the Numba kernels need from the host: threads, output memory and views of tensors."""

import ctypes
import mmap
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from types import SimpleNamespace
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

_HUGE_PAGE = 2 * 2**20
# Waking a thread costs about as much as copying this many values.
_WORK_PER_THREAD = 200_000
_TYPE_CODES = {torch.uint8: "|u1", torch.float32: "=f4", torch.float64: "=f8", torch.int64: "=i8"}


def kernel(function: Callable[..., Any]) -> Any:
    """Compile as a serial kernel that releases the GIL.

    Numba's own `parallel=True` kills forked `DataLoader` workers and changes torch's thread
    count, so `in_parallel` spreads these over threads instead.
    """
    options = {"nogil": True, "error_model": "numpy"}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # no writable folder for the cache
        return numba.njit(**options)(function)


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="exactaug")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def in_parallel(function: Any, items: int, work: int, *arguments: Any) -> None:
    """Run `function(*arguments, start, stop)` over 0..items, on as many threads as torch uses."""
    threads = max(1, min(torch.get_num_threads(), items, work // _WORK_PER_THREAD))
    cuts = [items * part // threads for part in range(threads + 1)]
    others = [_pool().submit(function, *arguments, *cuts[i : i + 2]) for i in range(1, threads)]
    try:
        function(*arguments, cuts[0], cuts[1])
    finally:
        for other in others:
            other.result()


def empty(shape: tuple[int, ...], dtype: torch.dtype, layout: torch.memory_format) -> Tensor:
    """`torch.empty` on huge pages: with small ones, page faults cost more than a whole blend."""
    tensor = torch.empty(shape, dtype=dtype, device="cpu", memory_format=layout)
    if tensor.nbytes >= 2 * _HUGE_PAGE and hasattr(mmap, "MADV_HUGEPAGE"):
        skip = -tensor.data_ptr() % mmap.PAGESIZE
        start, length = tensor.data_ptr() + skip, tensor.nbytes - skip
        _libc().madvise(ctypes.c_void_p(start), ctypes.c_size_t(length), mmap.MADV_HUGEPAGE)
    return tensor


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


def memory(tensor: Tensor, *shape: int, code: str | None = None) -> np.ndarray:
    """A dense tensor's memory as a C-ordered array of `shape`.

    `Tensor.numpy` would mark the storage as not resizable for good, the user's input included.
    """
    interface = {
        "data": (tensor.data_ptr(), False),
        "shape": shape,
        "typestr": code or _TYPE_CODES[tensor.dtype],
        "version": 3,
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=tensor))


def array(tensor: Tensor, dtype: torch.dtype) -> np.ndarray:
    return memory(tensor.to(dtype).contiguous(), *tensor.shape)
