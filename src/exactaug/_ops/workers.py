"""Keeping a `DataLoader`'s workers in step with the process that started them.

A persistent worker keeps the copy of a pipeline or a stream that it began with. So whatever is
assigned to one afterwards is also written to a private file, which a worker reads whenever it
begins an epoch. It then holds what a fresh worker would.
"""

import gc
import itertools
import multiprocessing.context
import multiprocessing.util
import os
import pickle
import sys
import threading
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch.utils.data._utils import worker as torch_worker

from .._core.errors import InvalidArgumentError

_Name = tuple[int, int]
_MOST_OBJECTS_SEARCHED, _LONGEST_SEARCHED = 50_000, 1000

_numbers = itertools.count()
_known: WeakValueDictionary[_Name, "Followed"] = WeakValueDictionary()
_lock = threading.RLock()


class _Thread(threading.local):
    is_writing = False


class _Process:
    """`assigned` has the number and the pickle of each latest assignment to an object that a child
    may hold, which are those named before the `horizon`."""

    def __init__(self, parents_file: Path | None = None) -> None:
        self.file: Path | None = None
        self.parents_file, self.horizon = parents_file, -1
        self.assigned: dict[tuple[_Name, str], tuple[int, bytes | str]] = {}
        self.fetcher: Any = None
        self.generators: dict[int, torch.Generator] | None = None

    def prepare_for_child(self) -> None:
        self.horizon = next(_numbers)
        with suppress(OSError):  # and then torch cannot share a worker's tensors either
            self.file = Path(multiprocessing.util.get_temp_dir(), f"exactaug-{os.getpid()}")


_process, _thread = _Process(), _Thread()


def _after_fork() -> None:
    global _process, _lock
    _process, _lock = _Process(_process.file), threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=lambda: _process.prepare_for_child(), after_in_child=_after_fork)


class Followed:
    """An object whose copies in workers follow it. A subclass calls `_enrol` when it is made or
    unpickled and `_announce` after an assignment, and pickles `_for_a_child` with its state."""

    _identity: tuple[_Name, int]
    """Its name among all processes, and the number of the last assignment that it has had."""

    def _enrol(self, passed: Any = None) -> None:
        identity, file = passed or (((os.getpid(), next(_numbers)), -1), None)
        vars(self)["_identity"] = identity
        _known[identity[0]], _process.parents_file = self, file or _process.parents_file

    def _for_a_child(self) -> dict[str, Any]:
        """Empty in a checkpoint or a copy, which is an object of its own."""
        if multiprocessing.context.get_spawning_popen() is None and not _thread.is_writing:
            return {}
        _process.prepare_for_child()
        return {"_identity": (self._identity, _process.file)}

    def _announce(self, attribute: str, value: Any) -> None:
        (maker, made), _ = self._identity
        is_held = made < _process.horizon or maker != os.getpid()
        if _process.file is None or not is_held or is_worker():
            return
        with _lock:
            name, number = self._identity[0], next(_numbers)
            vars(self)["_identity"] = name, number
            kept = {key: each for key, each in _process.assigned.items() if key[0] in _known}
            _process.assigned = kept | {(name, attribute): (number, _pickled(value))}
            draft = _process.file.with_suffix(".part")
            draft.write_bytes(pickle.dumps(_process.assigned))
            draft.replace(_process.file)

    def _follow(self, attribute: str, value: Any) -> None:
        setattr(self, attribute, value)


def _pickled(value: Any) -> bytes | str:
    """Or why it cannot be. That only matters if a persistent worker comes to need it."""
    _thread.is_writing = True
    try:
        return pickle.dumps(value)
    except Exception as error:  # an object's own `__reduce__` may raise anything
        return str(error)
    finally:
        _thread.is_writing = False


def is_worker() -> bool:
    return torch_worker._worker_info is not None


def keep_in_step() -> object:
    """In a worker. Returns something that is another for each pass over the loader."""
    frame: Any = sys._getframe(1)
    while frame and not (frame.f_code.co_name == "fetch" and "_utils" in frame.f_code.co_filename):
        frame = frame.f_back
    # torch makes a fetcher for each pass. Another thread of the worker has none above it.
    if frame and (fetcher := frame.f_locals["self"]) is not _process.fetcher:
        _read_assignments()
        _process.fetcher = fetcher
    return _process.fetcher


def _read_assignments() -> None:
    if _process.parents_file is None or not _process.parents_file.exists():
        return
    # Only the parent process can write in that folder.
    assigned = pickle.loads(_process.parents_file.read_bytes())
    for (name, attribute), (number, value) in sorted(assigned.items(), key=lambda it: it[1][0]):
        if (copy := _known.get(name)) is None or number <= copy._identity[1]:
            continue
        if isinstance(value, str):
            raise InvalidArgumentError(
                f"{type(copy).__name__}'s new {attribute} cannot be sent to a persistent worker "
                f"({value}). Assign something that pickles, or turn persistent_workers off."
            )
        copy._follow(attribute, pickle.loads(value))
        vars(copy)["_identity"] = name, number


def is_inherited(generator: torch.Generator) -> bool:
    """True once for each generator that the worker's data set or collate function holds. One that
    is made for a single item is the user's own choice of draws."""
    if _process.generators is None:
        _process.generators = _generators_in([keep_in_step(), torch_worker._worker_info])
    return _process.generators.pop(id(generator), None) is not None


def _generators_in(roots: list[Any]) -> dict[int, torch.Generator]:
    """Nearest first. A generator does not know where it was made, so it has to be looked for."""
    seen = {id(each) for each in roots}
    for each in itertools.islice(roots, _MOST_OBJECTS_SEARCHED):
        kind = type(each)
        is_data = kind in (list, tuple, dict, set) and len(each) > _LONGEST_SEARCHED
        for held in () if is_data or issubclass(kind, ModuleType) else gc.get_referents(each):
            if id(held) not in seen:
                seen.add(id(held))
                roots.append(held)
    return {id(each): each for each in roots if type(each) is torch.Generator}
