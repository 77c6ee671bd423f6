"""What the Numba kernels need from the host: compilation, its cache, and views of tensors."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numba
import numpy as np
import torch
from numba.core.caching import FunctionCache
from torch import Tensor

from ..backends import warn_once

if numba.config.DISABLE_JIT:
    raise ImportError("NUMBA_DISABLE_JIT is set")

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_TYPE_CODES = {
    torch.uint8: "|u1",
    torch.bfloat16: "=u2",  # as values.py reads them
    torch.float16: "=i2",
    torch.float32: "=f4",
    torch.float64: "=f8",
    torch.int64: "=i8",
}


def _fingerprint() -> str:
    """Numba notices changes to a kernel's own file alone, but its code comes from all of these."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    settings = repr((numba.config.BOUNDSCHECK, numba.config.OPT)).encode()
    return hashlib.sha256(b"".join([settings, *map(Path.read_bytes, files)])).hexdigest()


class _Cache(FunctionCache):
    """Numba's cache, keyed on all the kernels' source. If it fails, they are compiled instead."""

    _source = _fingerprint()

    def _index_key(self, *arguments: Any) -> Any:
        return super()._index_key(*arguments), self._source

    def load_overload(self, *arguments: Any) -> Any:
        try:
            return super().load_overload(*arguments)
        except Exception as error:  # a damaged pickle can raise anything
            self._complain(error)
            with suppress(OSError):
                self.flush()

    def save_overload(self, *arguments: Any) -> None:
        try:
            super().save_overload(*arguments)
        except Exception as error:
            self._complain(error)

    def _complain(self, error: Exception) -> None:
        problem = f"Numba's cache in {self.cache_path} is full or damaged"
        warn_once(problem, error, "The kernels are compiled anew")


def kernel(function: Callable[..., Any]) -> Any:
    """Compile as a serial kernel that releases the GIL.

    Numba's own `parallel=True` kills forked `DataLoader` workers and changes torch's thread
    count, so `in_parallel` spreads these over threads instead.
    """
    compiled = numba.njit(**_OPTIONS)(function)
    with suppress(RuntimeError):  # no writable folder for the cache
        compiled._cache = _Cache(function)
    return compiled


def inner(function: Callable[..., Any]) -> Any:
    """Compile a part of a kernel. It cannot allocate, and in return its slices count no references,
    which would cost more than the work on a short row."""
    return numba.njit(_nrt=False, no_cpython_wrapper=True, **_OPTIONS)(function)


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
    converted = tensor if tensor.dtype == dtype else tensor.to(dtype)
    return memory(converted.contiguous(), *tensor.shape)
