"""Running a user's module in eval mode, from any number of threads."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import nn

_lock = threading.Lock()
_borrowers: Counter[nn.Module] = Counter()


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
