"""What the Numba kernels need from the host: compilation, output memory and views of tensors."""

import math
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

_LARGE, _LARGEST_SPARE, _ALIGNMENT = 2**24, 2**29, 64
_spare: deque[np.ndarray] = deque(maxlen=2)
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_TYPE_CODES = {
    torch.uint8: "|u1",
    torch.bfloat16: "=u2",  # as numba_values reads them
    torch.float16: "=i2",
    torch.float32: "=f4",
    torch.float64: "=f8",
    torch.int64: "=i8",
}


def kernel(function: Callable[..., Any]) -> Any:
    """Compile as a serial kernel that releases the GIL.

    Numba's own `parallel=True` kills forked `DataLoader` workers and changes torch's thread
    count, so `in_parallel` spreads these over threads instead.
    """
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # no writable folder for the cache
        return numba.njit(**_OPTIONS)(function)


def inner(function: Callable[..., Any]) -> Any:
    """Compile a part of a kernel. It cannot allocate, and in return its slices count no references,
    which would cost more than the work on a short row.

    It is cached inside its callers, and Numba notices changes to the caller's file alone: after
    editing one, delete the `__pycache__` beside it.
    """
    return numba.njit(_nrt=False, no_cpython_wrapper=True, **_OPTIONS)(function)


def empty(shape: tuple[int, ...], dtype: torch.dtype, layout: torch.memory_format) -> Tensor:
    """`torch.empty`, but a large tensor reuses the memory of the last ones that were freed.

    The system hands out large blocks as fresh pages, and zeroing those costs more than a blend.
    Such a tensor is ordinary, except that `resize_` cannot make it larger.
    """
    size = math.prod(shape) * dtype.itemsize
    if size < _LARGE:
        return torch.empty(shape, dtype=dtype, device="cpu", memory_format=layout)
    block = _block(size + _ALIGNMENT)
    lease = block[-block.ctypes.data % _ALIGNMENT :][:size]
    if size <= _LARGEST_SPARE:
        weakref.finalize(lease, _spare.append, block).atexit = False
    strides = torch.empty(shape, device="meta", memory_format=layout).stride()
    storage = torch.from_numpy(lease).untyped_storage()
    return torch.empty(0, dtype=dtype, device="cpu").set_(storage, 0, shape, strides)


def _block(size: int) -> np.ndarray:
    """Spares of another size are let go first, so that they never add to the peak."""
    with suppress(IndexError):
        while True:
            if len(spare := _spare.pop()) == size:
                return spare
    return np.empty(size, np.uint8)  # NumPy asks for huge pages


def memory(tensor: Tensor, *shape: int, code: str | None = None) -> np.ndarray:
    """A dense tensor's memory as a C-ordered array of `shape`.

    `Tensor.numpy` would mark the storage as not resizable for good, the user's input included.
    """
    code, address = code or _TYPE_CODES[tensor.dtype], tensor.data_ptr()
    if not address:  # an empty tensor, whose null pointer older NumPy misreads
        return np.empty(shape, code)
    interface = {"data": (address, False), "shape": shape, "typestr": code, "version": 3}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=tensor))


def array(tensor: Tensor, dtype: torch.dtype) -> np.ndarray:
    return memory(
        (tensor if tensor.dtype == dtype else tensor.to(dtype)).contiguous(), *tensor.shape
    )
