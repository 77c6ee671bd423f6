"""Writing files so that a failure or Ctrl-C leaves the old one whole."""

import os
import shutil
import uuid
from pathlib import Path

from ._errors import InvalidFileError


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
        with draft.open("xb") as file:
            if target.exists():  # before the content, which may be private
                shutil.copymode(target, draft)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise InvalidFileError(f"Cannot write {path}: {error.strerror}.") from error
    finally:
        draft.unlink(missing_ok=True)
