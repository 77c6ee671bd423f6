"""One message in shared memory, which a process replaces and its children read."""

import mmap
import os
import struct
import sys
import tempfile
import time
import zlib
from multiprocessing import reduction
from multiprocessing.context import get_spawning_popen
from typing import Any
from weakref import WeakKeyDictionary

from ..._core.errors import ExactAugError

_COUNTER = struct.Struct("Q")
_HEADER = struct.Struct("QI")  # the message's length and checksum
_MESSAGE_START = _COUNTER.size + _HEADER.size
_LONGEST_WRITE_SECONDS = 60


class Board:
    """A file that holds a counter, a header and the message. The file has no name, so nothing can
    delete it or open it from outside, and it goes with the last process that holds it.

    There is no lock, since a worker that is killed would never release it. A reader tells by the
    checksum that it has met a message that is half written.
    """

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._handles: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()
        mapped = mmap.mmap(descriptor, _COUNTER.size, access=mmap.ACCESS_READ)
        self.counter = memoryview(mapped).cast("Q")
        """`counter[0]` is the number of the latest message. Reading it makes no system call."""

    @staticmethod
    def create() -> "Board":
        if hasattr(os, "memfd_create"):
            descriptor = os.memfd_create("exactaug")
        else:
            with tempfile.TemporaryFile() as file:
                descriptor = os.dup(file.fileno())
        os.write(descriptor, bytes(_MESSAGE_START))
        return Board(descriptor)

    def handle(self) -> Any:
        """What the process that is being spawned passes to `Board.attach`."""
        child = get_spawning_popen()
        if child not in self._handles:  # a child cannot be given one descriptor twice
            if sys.platform == "win32":
                import _winapi
                import msvcrt

                native = msvcrt.get_osfhandle(self._descriptor)
                self._handles[child] = reduction.DupHandle(native, _winapi.FILE_GENERIC_READ)
            else:
                self._handles[child] = reduction.DupFd(self._descriptor)
        return self._handles[child]

    @staticmethod
    def attach(handle: Any) -> "Board":
        descriptor = handle.detach()
        if sys.platform == "win32":
            import msvcrt

            descriptor = msvcrt.open_osfhandle(descriptor, os.O_RDONLY)
        return Board(descriptor)

    def write(self, number: int, message: bytes) -> None:
        with open(self._descriptor, "r+b", closefd=False) as file:
            file.seek(_COUNTER.size)
            file.write(_HEADER.pack(len(message), zlib.crc32(message)))
            file.write(message)
            file.flush()
            file.seek(0)
            file.write(_COUNTER.pack(number))

    def read(self) -> bytes:
        deadline = time.monotonic() + _LONGEST_WRITE_SECONDS
        while time.monotonic() < deadline:
            with mmap.mmap(self._descriptor, 0, access=mmap.ACCESS_READ) as mapped:
                length, checksum = _HEADER.unpack_from(mapped, _COUNTER.size)
                message = mapped[_MESSAGE_START : _MESSAGE_START + length]
            if zlib.crc32(message) == checksum:
                return message
            time.sleep(0.001)
        raise ExactAugError(
            "The training process was interrupted while it sent an assignment to its workers. "
            "Repeat the assignment, or make a new DataLoader."
        )
