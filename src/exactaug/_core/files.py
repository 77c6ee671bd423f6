"""Writing files so that a failure, Ctrl-C or SIGTERM leaves the old one whole."""

import os
import shutil
import signal
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .errors import InvalidFileError


def check_writable(path: str | os.PathLike[str]) -> Path:
    """Lets long work fail before it starts."""
    target = Path(path).resolve()
    if target.is_dir():
        raise InvalidFileError(f"Cannot write {path}: it is a folder. Pass a file's name.")
    if not target.parent.is_dir():
        raise InvalidFileError(f"Cannot write {path}: the folder {target.parent} does not exist.")
    is_device = target.exists() and not target.is_file()
    if not os.access(target if is_device else target.parent, os.W_OK):
        raise InvalidFileError(f"Cannot write {path}: permission is denied there.")
    return target


def write_atomically(path: str | os.PathLike[str], content: bytes) -> None:
    target = check_writable(path)
    draft = target.with_name(f".{uuid.uuid4().hex}.part")
    try:
        if target.exists() and not target.is_file():  # a pipe or a device must not be replaced
            target.write_bytes(content)
            return
        with _removed_at_the_end(draft):
            with draft.open("xb") as file:
                if target.exists():  # before the content, which may be private
                    shutil.copymode(target, draft)
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
    except OSError as error:
        raise InvalidFileError(f"Cannot write {path}: {error.strerror}.") from error


@contextmanager
def _removed_at_the_end(draft: Path) -> Iterator[None]:
    """SIGTERM runs no `finally`. A handler that the program has set is left alone."""

    def terminate(number: int, _: Any) -> None:
        draft.unlink(missing_ok=True)
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    is_main = threading.current_thread() is threading.main_thread()
    if is_ours := is_main and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
        signal.signal(signal.SIGTERM, terminate)
    try:
        yield
    finally:
        draft.unlink(missing_ok=True)
        if is_ours:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
