"""`PixelCache`: decoded pixels on disk, a file for each picture.

The file system is the store. An entry is written aside and renamed, so that it is whole or absent,
and it is read and never mapped, so that one which is cut or deleted cannot raise SIGBUS and the
reader's memory does not grow. It holds a header, a sum for each band of rows, and the rows.
"""

import hashlib
import logging
import math
import os
import re
import shutil
import struct
import time
import zlib
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..checks import integer
from ..errors import InvalidArgumentError
from .header import Header

_OWN_FOLDER = "exactaug-pixels-1"
_OWN_FILE = re.compile(r"[0-9a-f]{32}\.(pixels|\w+\.part)")
# The source's number, size and two times; then a `ArrayForm`, and a `Header`.
_HEADER = struct.Struct("<Q3q4s3I3IB7s?")
_LEDGER = struct.Struct("<qd")
_CHECKED_HEADER = _HEADER.size + 4
_BAND, _BLOCK = 8, 4096
_BOOKING, _BOOKINGS_TO_SPARE = 2**24, 256
# A file's times move in ticks, so a second change within one would not show. FAT has the longest,
# and a server's clock may run ahead of ours.
_TICK_NS = 12_000_000
_COARSE_TICK_NS = 2_100_000_000
_CLOCKS_APART_NS = 60_000_000_000
_ABANDONED_SECONDS = 3600
_LOCK_SECONDS = 10


class PixelCache:
    """Keeps the decoded pixels of files, for `collate(..., cache=)`.

    It fills as paths are first met, and is shared by workers, ranks and later runs. A file that has
    changed is decoded anew. The cache may be deleted at any time.

    Args:
        folder: Where the cache lies. It writes only into a subfolder of its own there.
        shorter_side: Larger pictures are shrunk until their shorter side has this many pixels,
            whether they fit into the cache or not. Masks and instances follow. Without it the
            pixels are those that decoding gives.
        max_bytes: The most disk space that it takes, by default half of what is free. A picture
            that does not fit is decoded as usual.
    """

    _has_locks = True

    def __init__(
        self,
        folder: str | os.PathLike[str],
        shorter_side: int | None = None,
        max_bytes: int | None = None,
    ) -> None:
        is_path = isinstance(folder, (str, os.PathLike))
        self.folder = Path(folder).expanduser().absolute() if is_path else Path()
        nearest = next(each for each in (self.folder, *self.folder.parents) if each.exists())
        if not is_path or not nearest.is_dir():
            raise InvalidArgumentError(f"PixelCache's folder is {folder!r}. Pass a folder's path.")
        self.shorter_side = (
            None if shorter_side is None else integer("shorter_side", shorter_side, 1)
        )
        self._root = str(self.folder / _OWN_FOLDER)
        if max_bytes is None:
            max_bytes = (shutil.disk_usage(nearest).free + self._ledger()[0]) // 2
        self.max_bytes = integer("max_bytes", max_bytes, 0)
        self._booked = 0, 0.0, 0

    def __repr__(self) -> str:
        options = f"shorter_side={self.shorter_side}, max_bytes={self.max_bytes}"
        return f"PixelCache({str(self.folder)!r}, {options})"

    def _ledger(self) -> tuple[int, float]:
        """The bytes in use, and when they may next be counted afresh."""
        try:
            content = Path(self._root, "ledger").read_bytes()
            if content == _with_sum(content[: _LEDGER.size]):
                return _LEDGER.unpack_from(content)
        except (OSError, struct.error):
            pass
        return 0, -1

    def _reserve(self, size: int) -> bool:
        """The lock costs as much as writing does. So far from the limit, a process books many
        entries at once, and has a second to write them."""
        process, now = os.getpid(), time.time()
        holder, end, left = self._booked
        if holder == process and now < end and size <= left:
            self._booked = holder, end, left - size
            return True
        is_far = self._ledger()[0] + size + _BOOKINGS_TO_SPARE * _BOOKING < self.max_bytes
        if is_booked := self._book(size + _BOOKING * is_far):
            self._booked = process, now + 1, _BOOKING * is_far
        return is_booked

    def _book(self, size: int) -> bool:
        used, next_count = self._ledger()
        if used + size > self.max_bytes and time.time() < next_count:
            return False
        os.makedirs(self._root, 0o700, exist_ok=True)
        with self._locked():
            used, next_count = self._ledger()
            # Entries may have been deleted or replaced, and writers killed.
            if next_count < 0 or (used + size > self.max_bytes and time.time() >= next_count):
                start, used = time.time(), self._counted()
                next_count = time.time() + max(1, 100 * (time.time() - start))
            fits = used + size <= self.max_bytes
            descriptor = os.open(
                os.path.join(self._root, "ledger"), os.O_WRONLY | os.O_CREAT, 0o600
            )
            with open(descriptor, "wb", 0) as ledger:
                ledger.write(_with_sum(_LEDGER.pack(used + size * fits, next_count)))
                ledger.truncate()
        return fits

    def _locked(self) -> AbstractContextManager[Any]:
        """Without a lock, two writers may lose a booking, which the next count finds again."""
        from filelock import FileLock

        if self._has_locks:
            try:
                return FileLock(os.path.join(self._root, "lock")).acquire(_LOCK_SECONDS)
            except (NotImplementedError, OSError):
                self._has_locks = False
        return nullcontext()

    def _counted(self) -> int:
        used = 0
        for path in Path(self._root).glob("??/*"):
            with suppress(FileNotFoundError):
                if _OWN_FILE.fullmatch(path.name):
                    found = path.stat()
                    if path.suffix == ".part" and found.st_mtime < time.time() - _ABANDONED_SECONDS:
                        path.unlink()
                    else:
                        used += _on_disk(found.st_size)
        return used


class ArrayForm(NamedTuple):
    """Of the array in an entry, whose `channels` are 0 if it has two axes."""

    dtype: bytes
    height: int
    width: int
    channels: int


def _real_path(path: str, found: os.stat_result) -> str:
    """Following links costs a system call for each folder on the way, so it is done once for each
    folder and device. If a link then moves within the device, the files' numbers tell."""
    if not found.st_ino:
        return os.path.realpath(path)
    folder, name = os.path.split(os.path.abspath(path))
    return _real_folder(folder, found.st_dev) + os.sep + name


@lru_cache(maxsize=2**15)
def _real_folder(folder: str, device: int) -> str:
    return os.path.realpath(folder)


class Entry:
    """One `kind` of pixels of one file. `header` is None unless they are in the cache.

    It is named for the file's real path, and is valid while the file has the same number, size and
    times.
    """

    header: Header | None = None

    def __init__(self, owner: PixelCache, path: Any, kind: str, shrinks: bool) -> None:
        self._owner = owner
        self._path = os.fsdecode(path)
        self._kind = kind
        self._shrinks = shrinks
        source = os.stat(self._path)
        self._times = source.st_mtime_ns, source.st_ctime_ns
        self._stamp = source.st_ino % 2**64, source.st_size, *self._times
        shorter_side = owner.shorter_side if shrinks else None
        key = os.fsencode(_real_path(self._path, source)) + f"\0{kind}\0{shorter_side}".encode()
        self._name = hashlib.blake2b(key, digest_size=16).hexdigest()
        self._file = f"{owner._root}{os.sep}{self._name[:2]}{os.sep}{self._name}.pixels"
        with suppress(OSError, struct.error):
            self._read_start()

    def _read_start(self) -> None:
        with open(self._file, "rb", 0) as file:
            self._start = file.read(_BLOCK)
            fields = _HEADER.unpack_from(self._start)
            if fields[:4] != self._stamp or not self._start.startswith(self._packed(fields)):
                return
            self._form = ArrayForm(*fields[4:8])
            size = _CHECKED_HEADER + self._form.height + _BAND
            if size > _BLOCK:
                self._start += file.read(size - _BLOCK)
        *numbers, dtype, keeps_bands = fields[8:]
        self.header = Header._make([*numbers, dtype.rstrip(b"\0").decode(), keeps_bands])

    def of_kind(self, kind: str) -> "Entry":
        return self if kind == self._kind else Entry(self._owner, self._path, kind, self._shrinks)

    def sides_for(self, full: tuple[int, ...]) -> tuple[int, ...]:
        if not self._shrinks or (least := self._owner.shorter_side or math.inf) >= min(full):
            return full
        return tuple(round(side * least / min(full)) for side in full)

    def _packed(self, fields: tuple[Any, ...]) -> bytes:
        return _with_sum(_HEADER.pack(*fields), self._name.encode())

    def read(self, top: int = 0, bottom: int | None = None) -> np.ndarray | None:
        """All the rows, of which only those from `top` to `bottom` need be right. None if the entry
        has gone or is damaged."""
        if self.header is None:
            return None
        it = self._form
        bands = _empty_bands(it)
        first, last = max(top, 0) // _BAND, -(-min(bottom or it.height, it.height) // _BAND)
        wanted = bands[first:last]
        try:
            with open(self._file, "rb", 0) as file:
                file.seek(_CHECKED_HEADER + 8 * len(bands) + first * bands.strides[0])
                is_whole = file.readinto(wanted.data) == wanted.nbytes
        except OSError:
            return None
        sums = self._start[_CHECKED_HEADER + 8 * first : _CHECKED_HEADER + 8 * last]
        is_whole &= sums == _sums(wanted, first)
        return _pixels_in(bands, it) if is_whole else None

    def wait_for_a_tick(self) -> bool:
        """Before the source is read to be stored. Returns whether it may be: where the ticks are
        long, a file that has just changed is left for the next time."""
        ages = [time.time_ns() - each for each in self._times]
        are_coarse = all(each % 10_000_000 == 0 for each in self._times)
        if are_coarse:
            return not any(-_CLOCKS_APART_NS < age < _COARSE_TICK_NS for age in ages)
        if 0 <= min(ages) < _TICK_NS:
            time.sleep((_TICK_NS - min(ages)) / 1e9)
        return True

    def store(self, pixels: np.ndarray, header: Header) -> None:
        """Failing only costs time."""
        it = ArrayForm(pixels.dtype.str.encode(), *(*pixels.shape, 0)[:3])
        fields = (*self._stamp, *it, *header[:4], header.dtype.encode(), header.keeps_bands)
        bands, draft = _empty_bands(it), None
        size = _CHECKED_HEADER + 8 * len(bands) + bands.nbytes
        try:
            if not self._owner._reserve(_on_disk(size)):
                return
            bands[-1] = 0
            _pixels_in(bands, it)[:] = pixels
            if not os.path.isdir(folder := os.path.dirname(self._file)):
                os.makedirs(self._owner._root, 0o700, exist_ok=True)  # the pictures may be private
                os.makedirs(folder, exist_ok=True)
            draft = f"{folder}{os.sep}{self._name}.{os.urandom(8).hex()}.part"
            with open(draft, "xb") as file:
                file.write(self._packed(fields) + _sums(bands, 0))
                file.write(bands.data)
            os.replace(draft, self._file)
        except OSError as error:
            _say_once(f"The cache in {self._owner.folder} cannot grow: {error.strerror or error}.")
            if draft:
                with suppress(OSError):
                    os.unlink(draft)


def _with_sum(content: bytes, salt: bytes = b"") -> bytes:
    return content + zlib.crc32(content + salt).to_bytes(4)


def _empty_bands(it: ArrayForm) -> np.ndarray:
    """A band of eight rows is a whole number of 64-bit words."""
    row = it.width * (it.channels or 1) * np.dtype(it.dtype.rstrip(b"\0").decode()).itemsize
    return np.empty((-(-it.height // _BAND), row), np.uint64)


def _pixels_in(bands: np.ndarray, it: ArrayForm) -> np.ndarray:
    row = (it.width, it.channels) if it.channels else (it.width,)
    return bands.view(it.dtype.rstrip(b"\0").decode()).reshape(-1, *row)[: it.height]


def _sums(bands: np.ndarray, first: int) -> bytes:
    """Each band's number is added, so that a file of zeros is not taken for a black picture."""
    numbers = np.arange(first + 1, first + 1 + len(bands), dtype=np.uint64)
    return (np.add.reduce(bands, 1) + numbers).tobytes()


def _on_disk(size: int) -> int:
    return -(-size // _BLOCK) * _BLOCK


@cache
def _say_once(message: str) -> None:
    logging.getLogger("exactaug").warning("%s Other files are decoded each time.", message)
