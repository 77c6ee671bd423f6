"""The errors and the warning that the library raises."""

import inspect
import re
import sys
import warnings
from importlib import import_module
from types import ModuleType
from typing import Any

DEFAULT_MAX_BYTES = 8 * 2**30
_PICTURE_IN_A_WORKER = re.compile(
    r"\nexactaug\.\w+Error: (?:Cannot read the image )?"
    r"(?:(.+) \()?\w+\S*\[(\d+)\]\)?(?:: | has more)"
)


class ExactAugError(ValueError):
    """Bad input. The message names the argument, what came and what to do.

    Attributes:
        path: The file of a picture that cannot be read, if it has one.
        index: That picture's place in its list.
    """

    path: Any = None
    index: int | None = None

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        # A `DataLoader` makes a worker's error anew, from its text alone.
        if arguments and (found := _PICTURE_IN_A_WORKER.search(str(arguments[0]))):
            self.path, self.index = found[1], int(found[2])


class EmptyInputError(ExactAugError):
    """The batch has no samples."""


class InvalidImageSizeError(ExactAugError):
    """The images have a side of zero, the wrong rank, or a shape that a stage cannot take."""


class InvalidNumClassesError(ExactAugError):
    """`num_classes` is below 1, or class indices came without it."""


class DimensionMismatchError(ExactAugError):
    """Images, labels or `num_classes` disagree."""


class TooLargeError(ExactAugError):
    """The work would pass a limit on memory. Raised before the allocation."""


class InvalidArgumentError(ExactAugError):
    """An argument has an impossible type or value."""


class InvalidFileError(ExactAugError):
    """A file is missing, damaged or of another kind."""


class AccuracyWarning(UserWarning):
    """An integral did not reach `rtol` within `max_nodes`."""


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the user's own line, however deep in the library or in torch's wrappers this is."""
    spec, level = inspect.currentframe(), 1
    while spec and spec.f_globals.get("__name__", "").partition(".")[0] in ("exactaug", "torch"):
        spec, level = spec.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def require(package: str, extra: str) -> ModuleType:
    try:
        return import_module(package)
    except ModuleNotFoundError as error:
        name = package.partition(".")[0]
        raise ImportError(
            f"This needs {name}, which is not installed. In exactaug's folder, run: "
            f'{sys.executable} -m pip install ".[{extra}]"'
        ) from error


def check_memory(what: str, needed: int, max_bytes: int, remedy: str) -> None:
    if needed > max_bytes:
        raise TooLargeError(
            f"{what} needs {_in_units(needed)} but max_bytes is {_in_units(max_bytes)}. {remedy}"
        )


def _in_units(count: int) -> str:
    for name, unit in (("GiB", 2**30), ("MiB", 2**20)):
        if count >= unit:
            return f"{count / unit:,.1f} {name}"
    return f"{count:,} bytes"
