"""Errors that say which picture they are about."""

from typing import Any

from PIL import Image

from ..errors import ExactAugError, InvalidFileError, TooLargeError

MOST_PIXELS = 178_956_970  # where Pillow refuses, unless it is told otherwise


class naming:
    """Within it, whatever goes wrong with a picture becomes an error that names it."""

    def __init__(
        self,
        name: str,
        advice: str = "Remove or convert it.",
        path: Any = None,
        index: int | None = None,
    ) -> None:
        self._name, self._advice, self._path, self._index = name, advice, path, index

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        # The decoders raise many kinds. The new error gets no name here, or this frame and
        # its traceback would form a cycle.
        if isinstance(error, Exception) and not isinstance(error, ExactAugError):
            raise self._named(error) from None

    def _named(self, error: Exception) -> ExactAugError:
        name, advice = self._name, self._advice
        named: ExactAugError
        if isinstance(error, Image.DecompressionBombError):
            named = TooLargeError(f"{name} has more than {MOST_PIXELS:,} pixels. {advice}")
        elif isinstance(error, IsADirectoryError):
            named = InvalidFileError(f"{name} is a folder. Pass a list of the files in it.")
        elif isinstance(error, FileNotFoundError):
            named = InvalidFileError(f"Cannot read the image {name}: it does not exist.")
        else:
            is_unknown = isinstance(error, Image.UnidentifiedImageError)
            cause = "not a known format" if is_unknown else error
            named = InvalidFileError(f"Cannot read the image {name}: {cause}. {advice}")
        named.path, named.index = self._path, self._index
        return named
