"""Memory for large outputs on the CPU, which is reused once they are freed."""

import math
import os
import weakref
from collections import deque
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor

from .._core.tensors import CPU
from .segments import shared_storage

_LARGE, _LARGEST_SPARE, _ALIGNMENT = 2**24, 2**29, 64
_spare: deque[np.ndarray] = deque(maxlen=2)


def release_memory() -> None:
    """Give back the memory of freed outputs, which is otherwise kept for the next ones.

    The environment variable `EXACTAUG_REUSE_MEMORY=0` turns the reuse off.
    """
    _spare.clear()


def empty(shape: tuple[int, ...], dtype: torch.dtype, layout: torch.memory_format) -> Tensor:
    """`torch.empty`, but a large tensor reuses the memory of the last ones that were freed.

    The system hands out large blocks as fresh pages, and zeroing those costs more than a blend.
    Such a tensor is ordinary, except that `resize_` cannot make it larger.
    """
    size = math.prod(shape) * dtype.itemsize
    if size < _LARGE or os.environ.get("EXACTAUG_REUSE_MEMORY") == "0":
        return torch.empty(shape, dtype=dtype, device=CPU, memory_format=layout)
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


def empty_batch(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """In a `DataLoader`'s worker it lies in shared memory, where it would have to be copied. One
    image is most likely a data set's item, which has still to be stacked."""
    if shape[0] == 1 or torch.utils.data.get_worker_info() is None:
        return empty(shape, dtype, torch.contiguous_format)
    storage = shared_storage(math.prod(shape) * dtype.itemsize)
    return torch.empty(0, dtype=dtype, device="cpu").set_(storage).view(shape)
