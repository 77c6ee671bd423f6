"""Writing files so that a failure, Ctrl-C or SIGTERM leaves all the old ones whole."""

import os
import shutil
import signal
import threading
import uuid
from collections.abc import Iterator, Mapping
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
    write_together({Path(path): content})


def write_together(contents: Mapping[Path, bytes]) -> None:
    """All the files or none. Whatever needs space is done before the first is replaced."""
    targets = {path: check_writable(path) for path in contents}
    # A pipe or a device must not be replaced.
    files = {path: at for path, at in targets.items() if at.is_file() or not at.exists()}
    drafts = {path: _beside(at) for path, at in files.items()}
    spares = {path: _beside(at) for path, at in files.items() if len(files) > 1 and at.exists()}
    with _unwinding_on_sigterm():
        try:
            for path, draft in drafts.items():
                with _naming(path):
                    _write_like(files[path], draft, contents[path])
                    if path in spares:
                        _write_like(files[path], spares[path], files[path].read_bytes())
            for path in targets.keys() - files.keys():
                with _naming(path):
                    targets[path].write_bytes(contents[path])
            _replace(files, drafts, spares)
        finally:
            for each in (*drafts.values(), *spares.values()):
                each.unlink(missing_ok=True)


def _beside(target: Path) -> Path:
    return target.with_name(f".{uuid.uuid4().hex}.part")


def _write_like(target: Path, draft: Path, content: bytes) -> None:
    with draft.open("xb") as file:
        if target.exists():  # before the content, which may be private
            shutil.copymode(target, draft)
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def _replace(files: dict[Path, Path], drafts: dict[Path, Path], spares: dict[Path, Path]) -> None:
    """Even this can fail: Windows does not replace a file that another program has open."""
    try:
        for path, target in files.items():
            with _naming(path):
                drafts[path].replace(target)
    except BaseException:
        for path, target in files.items():
            if len(files) > 1 and not drafts[path].exists():
                spares[path].replace(target) if path in spares else target.unlink()
        raise


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InvalidFileError(f"Cannot write {path}: {error.strerror}.") from error


class _Terminated(BaseException):
    pass


@contextmanager
def _unwinding_on_sigterm() -> Iterator[None]:
    """SIGTERM runs no `finally`. A handler that the program has set is left alone."""

    def unwind(*_: Any) -> None:
        raise _Terminated

    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, unwind)
    try:
        yield
    except _Terminated:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)
        raise
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
