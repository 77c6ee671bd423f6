"""Two things that `get_worker_info` does not tell a worker, and that it finds among its objects:
which generators it has inherited, and when a new pass over the loader has begun."""

import gc
import itertools
import multiprocessing
import sys
import threading
import weakref
from functools import cache
from types import ModuleType
from typing import Any

import torch
from torch.utils.data import DataLoader, get_worker_info

_MOST_OBJECTS_SEARCHED = 50_000
_LONGEST_COLLECTION_SEARCHED = 1000  # a longer one is data


def is_inherited(generator: torch.Generator) -> bool:
    """In a worker. True once for each generator that the data set or the collate function holds.
    One that is made for a single item is the user's own choice of draws."""
    return _inherited_generators().pop(id(generator), None) is not None


@cache
def _inherited_generators() -> dict[int, torch.Generator]:
    """A generator does not know where it was made, so it has to be looked for, nearest first."""
    found: list[Any] = [get_worker_info()]
    # The collate function is among the arguments that the process was started with.
    for attribute in vars(multiprocessing.current_process()).values():
        if isinstance(attribute, tuple):
            found += filter(callable, attribute)
    seen = {id(each) for each in found}
    for holder in itertools.islice(found, _MOST_OBJECTS_SEARCHED):
        kind = type(holder)
        is_data = kind in (list, tuple, dict, set) and len(holder) > _LONGEST_COLLECTION_SEARCHED
        if is_data or issubclass(kind, ModuleType):
            continue
        for held in gc.get_referents(holder):
            if id(held) not in seen:
                seen.add(id(held))
                found.append(held)
    return {id(each): each for each in found if type(each) is torch.Generator}


class _Passes:
    """Counts a worker's passes over its loader.

    When a pass is left early, a persistent worker still makes the batches that were queued for it,
    and torch throws them away. They may come after the next `set_epoch`, and must not use up that
    epoch's draws. The parent cannot know how many there are, so the worker has to see where the
    pass ends. For each pass torch makes a new reader: an object that holds the data set and a
    `collate_fn`. Finding it takes a search of the heap, which is repeated only when a reader has
    come or gone.
    """

    def __init__(self) -> None:
        self._number = 0
        self._readers: list[weakref.ref[Any]] = []
        self._reader_class: type | None = None
        self._class_references = 0
        self._calls_without_reader = 0
        self._lock = threading.Lock()

    def current(self) -> int:
        with self._lock:
            if self._may_have_changed():
                self._search()
            return self._number

    def _may_have_changed(self) -> bool:
        if self._reader_class is None:
            # There is none yet in `worker_init_fn`, and another loader may never make one.
            self._calls_without_reader += 1
            return self._calls_without_reader.bit_count() == 1  # calls 1, 2, 4, 8 and so on
        # A traceback can keep the old reader alive. The new one then adds a reference to the class.
        if sys.getrefcount(self._reader_class) != self._class_references:
            return True
        return any(reader() is None for reader in self._readers)

    def _search(self) -> None:
        worker: Any = get_worker_info()
        readers = [each for each in gc.get_referrers(worker.dataset) if _is_reader(each)]
        known = {id(reader()) for reader in self._readers}
        if known and any(id(each) not in known for each in readers):
            self._number += 1
        self._readers = [weakref.ref(each) for each in readers]
        self._reader_class = type(readers[0]) if readers else None
        self._class_references = sys.getrefcount(self._reader_class)


def _is_reader(holder: Any) -> bool:
    is_torchs = str(type(holder).__module__).startswith("torch.utils.data")
    return is_torchs and hasattr(holder, "collate_fn") and not isinstance(holder, DataLoader)


_passes = _Passes()


def current_pass() -> int:
    """In a worker. A number that is different for each pass over the loader."""
    return _passes.current()
