"""The choice of a back end, the fall back from one that fails, and the record of which ran."""

import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch._C import _are_functorch_transforms_active as _are_transforms_active
from torch.autograd import forward_ad
from torch.compiler import is_compiling

from .._core.checks import option
from .._core.errors import ExactAugError, InvalidArgumentError, warn
from .._core.tensors import is_recording

BACKENDS = ("auto", "torch", "numba", "triton")
# Noted here, on import, because the kernels may first be loaded in a forked child.
FIRST_PROCESS = os.getpid()
_context: ContextVar[tuple[str, list[str]] | None] = ContextVar("backend", default=None)
_FOLDERS = {"numba": "cpu", "triton": "gpu"}
_failed: set[str] = set()
_warned: set[str] = set()
_Result = TypeVar("_Result")


@contextmanager
def backend(name: str = "auto") -> Iterator[list[str]]:
    """Force a back end in this thread, and list the one that ran each pass over the images.

    Work that a fast back end cannot do, such as carrying gradients, still falls to "torch". The
    environment variable `EXACTAUG_BACKEND` sets the default, also for `DataLoader` workers.

    Args:
        name: "numba" for the compiled CPU kernels, "triton" for those on CUDA, or "torch" for plain
            torch. "auto" chooses by the images' device.

    >>> with ea.backend() as ran:
    ...     _ = ea.parse("Rotate(15), Normalize(0.5, 0.25), CutMix()")(torch.rand(8, 3, 32, 32))
    >>> ran
    ['numba']
    """
    ran: list[str] = []
    token = _context.set((option("backend", name, BACKENDS), ran))
    try:
        yield ran
    finally:
        _context.reset(token)


def choose(*tensors: Tensor, is_table: bool = False) -> str:
    """Numba and Triton read raw memory, so nothing may be recording or transforming the work."""
    if is_recording() or _are_transforms_active() or forward_ad._current_level >= 0:
        return "torch"
    context = _context.get()
    name = context[0] if context else "auto"
    if name == "auto":
        stated = os.environ.get("EXACTAUG_BACKEND")
        name = option("EXACTAUG_BACKEND", stated, BACKENDS) if stated else name
    images = tensors[0]
    if name == "torch" or not are_plain(tensors, images.device):
        return "torch"
    if name == "triton":
        if not _has_triton() or not (images.is_cuda or os.environ.get("TRITON_INTERPRET") == "1"):
            if is_table:  # some of a GPU's draws are worked out on the host
                return "torch"
            raise InvalidArgumentError(
                'The back end "triton" needs the triton package, and CUDA tensors or '
                'TRITON_INTERPRET=1. Use "auto".'
            )
    elif images.is_cpu:
        return "torch" if "numba" in _failed else "numba"
    elif name == "numba" or not images.is_cuda or not _has_triton():
        return "torch"
    is_double = images.dtype == torch.float64 and not is_table
    return "torch" if is_double or "triton" in _failed else "triton"


def are_plain(tensors: Sequence[Tensor], device: torch.device) -> bool:
    """Whether a compiled kernel on this device may read their memory."""
    for each in tensors:
        has_gradient = each.requires_grad and torch.is_grad_enabled()
        if type(each) is not Tensor or has_gradient or each.device != device:
            return False
    return True


def run(
    name: str, reference: Callable[..., _Result], *arguments: Any, is_pass: bool = True
) -> _Result:
    """Run the back end `name`'s counterpart of a reference kernel. A back end that cannot be
    loaded, compiled or launched is given up for the rest of the process."""
    if name in _failed:  # since a job chose it
        name = "torch"
    if name != "torch":
        try:
            result = _counterpart(name, reference)(*arguments)
        except (ExactAugError, MemoryError, torch.OutOfMemoryError):
            raise
        except Exception as error:
            _failed.add(name)
            warn_once(f"The {name} kernels cannot run", error, "Plain torch, which is slower, does")
            name = "torch"
    if is_pass:
        record(name)
    return reference(*arguments) if name == "torch" else result


def record(name: str) -> None:
    """Add a pass to the list that `backend` gives."""
    context = None if is_compiling() else _context.get()
    if context:
        context[1].append("torch" if name in _failed else name)


@cache
def _counterpart(name: str, reference: Callable[..., _Result]) -> Callable[..., _Result]:
    module = reference.__module__.replace(".reference.", f".{_FOLDERS[name]}.")
    return getattr(import_module(module), reference.__name__)


def warn_once(problem: str, error: Exception, remedy: str) -> None:
    if problem not in _warned:
        _warned.add(problem)
        cause = f"{type(error).__name__}: {error}".strip().splitlines()[0]
        warn(f"{problem} ({cause[:200]}). {remedy}.", RuntimeWarning)


@cache
def _has_triton() -> bool:
    """Triton builds its launchers with a C compiler, which slim containers lack."""
    has_compiler = "CC" in os.environ or any(map(shutil.which, ("gcc", "clang")))
    return find_spec("triton") is not None and has_compiler
