"""Switches that torch keeps in a module or in the process, borrowed by any number of threads."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import nn

_lock = threading.Lock()
_borrowers: Counter[nn.Module] = Counter()
_precise_calls = 0
_precisions: list[Any] = []


@contextmanager
def evaluating(model: Any) -> Iterator[None]:
    """torch keeps the mode in the module and takes no argument for it. So a module in training
    mode is switched by the first thread that needs it, and put back by the last."""
    with _lock:
        modules = model.modules() if isinstance(model, nn.Module) else ()
        borrowed = [each for each in modules if each.training or each in _borrowers]
        _borrowers.update(borrowed)
        if borrowed:
            model.eval()
    try:
        yield
    finally:
        with _lock:
            for module in borrowed:
                _borrowers[module] -= 1
                if not _borrowers[module]:
                    del _borrowers[module]
                    module.training = True


def _with_the_newer_switch() -> tuple[Any, ...]:
    """It came with torch 2.9."""
    on_the_cpu = getattr(torch.backends.mkldnn, "matmul", None)
    return () if on_the_cpu is None else (torch.backends.cuda.matmul, on_the_cpu)


@contextmanager
def true_float32() -> Iterator[None]:
    """Matrix products keep all their bits, where a training script has allowed TF32 or bfloat16.

    torch has an older and a newer switch for that, and refuses to read the older if they disagree.
    """
    global _precise_calls
    backends = _with_the_newer_switch()
    with _lock:
        found = [each.fp32_precision for each in backends]
        switches = found or [torch.get_float32_matmul_precision()]
        if not _precisions and {"tf32", "bf16", "high", "medium"} & set(switches):
            _precisions[:] = None, *found
            with suppress(RuntimeError):
                _precisions[0] = torch.get_float32_matmul_precision()
            torch.set_float32_matmul_precision("highest")
        _precise_calls += 1
    try:
        yield
    finally:
        with _lock:
            _precise_calls -= 1
            if _precisions and not _precise_calls:
                torch.set_float32_matmul_precision(_precisions[0] or "highest")
                for backend, precision in zip(backends, _precisions[1:], strict=True):
                    backend.fp32_precision = precision
                _precisions.clear()
