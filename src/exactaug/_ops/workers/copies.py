"""Keeping a worker's copies of stages and streams in step with the originals in its parent.

After each assignment the parent writes one message on a shared `Board`: the present value of every
attribute that was assigned since it had children. A worker looks at the board's counter when a
call begins. If that has moved, the object that is called takes all its new values at once.

An object has one name in all processes, and is sent by that name. So a worker goes on using the
copy that it has, and what is shared in the parent stays shared.
"""

import io
import itertools
import os
import pickle
import threading
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from multiprocessing.context import get_spawning_popen
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from torch.compiler import is_compiling
from torch.utils.data import get_worker_info

from ..._core.errors import InvalidArgumentError
from .board import Board

_Name = tuple[int, int]  # the process that made the object, and its serial number there
_Pickled = bytes | str  # a pickle, or the reason why there is none


class _Assignment(NamedTuple):
    version: int
    value: _Pickled


@dataclass
class _Identity:
    name: _Name
    serial: int  # its place among the objects that this process has made or unpickled
    was_sent: bool = False
    version: int | None = None  # the last that a worker's copy has taken; None for a forked copy


class _Outbox:
    """What this process tells its children. The version counts its assignments."""

    def __init__(self) -> None:
        self.board: Board | None = None
        self.version = 0
        self.serial_at_last_fork = -1
        self.assigned: dict[_Name, dict[str, _Assignment]] = {}
        self.lock = threading.RLock()

    def opened(self) -> Board:
        with self.lock:
            self.board = self.board or Board.create()
            return self.board


class _Inbox:
    """What this process last read of its parent's board."""

    def __init__(self, parent: int, board: Board, version: int) -> None:
        self.parent = parent
        self.board = board
        self.first_version = version
        self.version = version
        self.assigned: dict[_Name, dict[str, _Assignment]] = {}
        self.lock = threading.RLock()


_serials = itertools.count()
_by_name: WeakValueDictionary[_Name, "Followed"] = WeakValueDictionary()
_outbox = _Outbox()
_inbox: _Inbox | None = None


def _before_fork() -> None:
    if _by_name:
        _outbox.serial_at_last_fork = next(_serials)
        _outbox.opened()


def _after_fork_in_child() -> None:
    """A child, such as a rank, has a board of its own for its own workers."""
    global _inbox, _outbox
    _inbox = _Inbox(os.getppid(), _outbox.board, _outbox.version) if _outbox.board else None
    _outbox = _Outbox()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_after_fork_in_child)


class Followed:
    """An object whose copies in workers follow it.

    A subclass calls `_enrol` when it is made or unpickled, and `_announce` after an assignment. It
    pickles `_for_a_child()` with its state, and implements `_catch_up`.
    """

    _identity: _Identity

    def _enrol(self, handover: Any = None) -> None:
        """Give the object a name. `handover` is the "_identity" in its pickled state, if any."""
        global _inbox
        if handover is None or handover["parent"] == os.getpid():
            serial = next(_serials)
            self._identify(_Identity((os.getpid(), serial), serial))
            return
        self._identify(_Identity(handover["name"], next(_serials), version=handover["version"]))
        if _inbox is None or _inbox.parent != handover["parent"]:
            board = Board.attach(handover["board"])
            _inbox = _Inbox(handover["parent"], board, handover["version"])

    def _identify(self, identity: _Identity) -> None:
        vars(self)["_identity"] = identity
        _by_name[identity.name] = self

    def _for_a_child(self) -> dict[str, Any]:
        """State for a process that is being spawned. A checkpoint or a copy gets none, and is an
        object of its own."""
        if get_spawning_popen() is None:
            return {}
        self._identity.was_sent = True
        handover = {
            "name": self._identity.name,
            "parent": os.getpid(),
            "board": _outbox.opened().handle(),
            "version": _outbox.version,
        }
        return {"_identity": handover}

    def _may_have_copies(self) -> bool:
        identity = self._identity
        was_forked = identity.serial < _outbox.serial_at_last_fork
        return _outbox.board is not None and (was_forked or identity.was_sent)

    def _announce(self, attribute: str, value: Any) -> None:
        """Tell the copies of a new value. They get it from `_news`."""
        if not self._may_have_copies():
            return
        outbox = _outbox
        with outbox.lock:
            pickled = _pickled(value, {self._identity.name: _HELD_ALREADY})
            outbox.version += 1
            living = {name: each for name, each in outbox.assigned.items() if name in _by_name}
            own = living.setdefault(self._identity.name, {})
            own[attribute] = _Assignment(outbox.version, pickled)
            outbox.assigned = living
            outbox.opened().write(outbox.version, pickle.dumps((outbox.version, living)))

    def _catch_up(self) -> None:
        """In a worker: apply `_news`, to this object and to those inside it, and then call
        `_mark_caught_up` on each."""
        raise NotImplementedError

    def _news(self) -> dict[str, Any]:
        """In a worker: each announced value that this copy lacks, by its attribute."""
        assert _inbox is not None
        taken = self._identity.version
        if taken is None:
            taken = _inbox.first_version
        news = {}
        for attribute, assignment in _inbox.assigned.get(self._identity.name, {}).items():
            if assignment.version <= taken:
                continue
            try:
                news[attribute] = _unpickled(assignment.value, assignment.version)
            except Exception as error:  # such as a class that was defined after the worker began
                raise InvalidArgumentError(
                    f"{type(self).__name__}'s new {attribute} cannot be sent to a running worker "
                    f"({error}). Assign something that pickles, or assign it before the workers "
                    "start, with persistent_workers off."
                ) from error
        return news

    def _mark_caught_up(self) -> None:
        assert _inbox is not None
        self._identity.version = _inbox.version


class _Calls(threading.local):
    """Counts the calls that this thread is inside."""

    depth = 0

    def __enter__(self) -> None:
        self.depth += 1

    def __exit__(self, *error: Any) -> None:
        self.depth -= 1


_calls = _Calls()


def _workers_inbox() -> _Inbox | None:
    """None outside a worker, and under `torch.compile`, which cannot trace `get_worker_info`."""
    if is_compiling() or get_worker_info() is None:
        return None
    return _inbox


def keep_in_step(called: Followed) -> None:
    """In a worker, bring `called` and all that it holds up to date. Elsewhere, do nothing."""
    inbox = _workers_inbox()
    if inbox is None:
        return
    if inbox.board.counter[0] > inbox.version and not _calls.depth:
        with inbox.lock:
            # Only the parent process can have written this.
            inbox.version, inbox.assigned = pickle.loads(inbox.board.read())
    if called._identity.version != inbox.version:
        with inbox.lock, _calls:
            called._catch_up()


def in_step(called: Followed) -> AbstractContextManager[None]:
    """`keep_in_step`, for a `with` block. All calls inside the block see one state, whatever the
    parent assigns meanwhile."""
    if _workers_inbox() is None:
        return nullcontext()
    keep_in_step(called)
    return _calls


_HELD_ALREADY = "it refers to a stage that holds it"


def _pickled(value: Any, met: dict[_Name, _Pickled], whole: Followed | None = None) -> _Pickled:
    """Each followed object inside `value`, except `whole`, stands as its name and a pickle of its
    own, which `met` remembers. A worker opens that pickle only if it has no copy. So a lambda that
    it has inherited does not keep it from taking the stages beside the lambda."""

    class NamingPickler(pickle.Pickler):
        def persistent_id(self, each: Any) -> tuple[_Name, _Pickled] | None:
            if not isinstance(each, Followed) or each is whole:
                return None
            name = each._identity.name
            if name not in met:
                each._identity.was_sent = True
                met[name] = _HELD_ALREADY
                met[name] = _pickled(each, met, whole=each)
            return name, met[name]

    file = io.BytesIO()
    try:
        NamingPickler(file).dump(value)
    except Exception as error:  # a `__reduce__` may raise anything, and no worker may need it
        return str(error)
    return file.getvalue()


def _unpickled(pickled: _Pickled, version: int) -> Any:
    class NamingUnpickler(pickle.Unpickler):
        def persistent_load(self, reference: tuple[_Name, _Pickled]) -> Followed:
            name, own_pickle = reference
            copy = _by_name.get(name)
            if copy is None:
                copy = _unpickled(own_pickle, version)
                copy._identify(_Identity(name, next(_serials), version=version))
            return copy

    if isinstance(pickled, str):
        raise pickle.PicklingError(pickled)
    return NamingUnpickler(io.BytesIO(pickled)).load()
