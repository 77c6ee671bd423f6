"""A container's list of stages, which tells the container when it is changed in place."""

import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Self

from torch import nn


class WatchedList(nn.ModuleList):
    """After each change it calls the method given to `watch`. If that raises, the list is put
    back as it was and the method is called again."""

    _on_change: weakref.WeakMethod | None = None

    def watch(self, on_change: Callable[["WatchedList"], None]) -> None:
        # A strong reference would leave every container to the cycle collector.
        self._on_change = weakref.WeakMethod(on_change)

    def __setitem__(self, index: int, module: nn.Module) -> None:
        with self._changing():
            super().__setitem__(index, module)

    def __delitem__(self, index: int | slice) -> None:
        with self._changing():
            super().__delitem__(index)

    def insert(self, index: int, module: nn.Module) -> None:
        with self._changing():
            super().insert(index, module)

    def append(self, module: nn.Module) -> Self:
        with self._changing():
            return super().append(module)

    def extend(self, modules: Iterable[nn.Module]) -> Self:
        with self._changing():
            return super().extend(modules)

    @contextmanager
    def _changing(self) -> Iterator[None]:
        on_change = self._on_change() if self._on_change else None
        before = dict(self._modules)
        try:
            yield
            if on_change:
                on_change(self)
        except Exception:
            self._modules = before
            if on_change:
                on_change(self)
            raise

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        """Pickles name only public classes, and a container watches its list anew when it loads."""
        state = {name: value for name, value in vars(self).items() if name != "_on_change"}
        return nn.ModuleList, (), state
