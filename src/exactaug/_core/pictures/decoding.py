"""From a file, its bytes or a Pillow image to upright pixels."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from ..errors import ExactAugError, InvalidFileError, TooLargeError
from . import jpeg

MOST_PIXELS = 178_956_970  # where Pillow refuses, unless it is told otherwise
Encoded = bytes | bytearray | memoryview | str | os.PathLike

# A list, so that no file reaches a decoder that runs another program, as PostScript's does.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM", "JPEG2000")
_SAMPLE_FORMAT, _SIGNED = 339, 2  # a tag of TIFF's, and one of its values
_TURNS = ("FLIP_LEFT_RIGHT", "ROTATE_180", "FLIP_TOP_BOTTOM", "TRANSPOSE", "ROTATE_270")
_TURN_FOR = dict(enumerate([*_TURNS, "TRANSVERSE", "ROTATE_90"], 2))


@contextmanager
def naming(name: str, advice: str = "Remove or convert it.") -> Iterator[None]:
    """Whatever goes wrong with a picture becomes an error that names it."""
    try:
        yield
    except ExactAugError:
        raise
    except Image.DecompressionBombError:
        raise TooLargeError(f"{name} has more than {MOST_PIXELS:,} pixels. {advice}") from None
    except FileNotFoundError as error:
        raise InvalidFileError(f"Cannot read the image {name}: it does not exist.") from error
    except Exception as error:  # Pillow's decoders raise many kinds
        cause = "not a known format" if isinstance(error, Image.UnidentifiedImageError) else error
        raise InvalidFileError(f"Cannot read the image {name}: {cause}. {advice}") from error


class File:
    """An encoded picture, of which only the header is read until more is asked for."""

    def __init__(self, source: Encoded) -> None:
        is_path = isinstance(source, (str, os.PathLike))
        self._data = Path(source).read_bytes() if is_path else bytes(source)  # type: ignore[arg-type]
        self.image = image = Image.open(io.BytesIO(self._data), formats=_formats())
        if image.width * image.height > MOST_PIXELS:
            raise Image.DecompressionBombError
        self.is_jpeg, self.orientation = image.format in ("JPEG", "MPO"), 1
        # Pillow turns a TIFF itself, and decodes a PNG to look for its EXIF data.
        if image.format != "TIFF" and (image.format != "PNG" or b"eXIf" in self._data):
            with suppress(Exception):  # damaged EXIF data leaves the pixels whole
                self.orientation = image.getexif().get(ExifTags.Base.Orientation, 1)

    @property
    def sides(self) -> tuple[int, int]:
        """Height and width, upright."""
        return self.image.size if self.orientation in (5, 6, 7, 8) else self.image.size[::-1]

    def upright(self, reduction: int = 1) -> Image.Image:
        """A JPEG can be decoded at 1/2, 1/4 or 1/8 of its size, rounded up."""
        if reduction > 1:
            self.image.draft(None, (self.image.width // reduction, self.image.height // reduction))
        self.image.load()
        turn = _TURN_FOR.get(self.orientation)
        return self.image.transpose(Image.Transpose[turn]) if turn else self.image

    def rgb(self, reduction: int = 1) -> np.ndarray:
        """(H, W, 3) bytes."""
        is_upright = self.is_jpeg and self.orientation not in _TURN_FOR
        pixels = jpeg.decoded(self._data, reduction) if is_upright else None
        return as_rgb(self.upright(reduction)) if pixels is None else pixels


def as_rgb(image: Image.Image) -> np.ndarray:
    if image.mode == "P" and "transparency" in image.info:
        image = image.convert("RGBA")  # or Pillow warns
    return np.array(image if image.mode == "RGB" else eight_bits(image).convert("RGB"))


def white_of(image: Image.Image) -> int | None:
    """The value of full intensity in pictures of its kind. Signed and 32-bit TIFFs have none."""
    if image.format == "TIFF" and (image.mode == "I" or _is_signed(image)):
        return None
    return 1 if image.mode == "F" else 65535 if image.mode.startswith("I") else 255


def stored_values(image: Image.Image) -> np.ndarray:
    """Pillow takes signed bytes for unsigned ones, and unsigned 32 bits for signed ones."""
    values = np.asarray(image)
    if image.format == "TIFF" and image.mode in ("L", "I"):
        values = values.view(f"{'i' if _is_signed(image) else 'u'}{values.itemsize}")
    if not np.isfinite(values).all():
        raise ValueError("it holds NaN or infinity")
    return values.astype(np.float64)


def _is_signed(tiff: Any) -> bool:
    return _SIGNED in tiff.tag_v2.get(_SAMPLE_FORMAT, ())


def intensities(image: Image.Image, low: float, high: float) -> np.ndarray:
    """Those of a grey picture, with `low` as 0, and `high` and what is transparent as 1."""
    values = stored_values(image)
    is_clear = values == image.info.get("transparency", np.nan)
    return np.where(is_clear, 1, (values - low) / (high - low))


def eight_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion would clip 16 bits and floats instead of scaling them."""
    if (white := white_of(image)) == 255:
        return image
    grey = intensities(image, 0, white or 1)
    if white is None or not 0 <= grey.min() <= grey.max() <= 1:
        values = stored_values(image)
        scale = f"are read from 0 to {white}" if white else "have no fixed black and white"
        span = f"{values.min():g} to {values.max():g}"
        raise ValueError(f"its values run from {span}, and those of its kind {scale}")
    return Image.fromarray((255 * grey).round().astype(np.uint8))


@cache
def _formats() -> list[str]:
    Image.init()
    return [name for name in _FORMATS if name in Image.OPEN]
