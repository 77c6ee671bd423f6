"""From a file, its bytes or a Pillow image to pixels: upright, and on white where transparent."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps

from ..errors import ExactAugError, InvalidFileError, TooLargeError
from ..tensors import Shape

MOST_PIXELS = 178_956_970  # where Pillow refuses, unless it is told otherwise
Encoded = bytes | bytearray | memoryview | str | os.PathLike
FLOATS, SIXTEEN_BITS = [0.0, 1.0], [0.0, 65535.0]
# HEIC is here so that such a file is reported, not passed over.
EXTENSIONS = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".apng", ".bmp", ".gif", ".tif", ".tiff"),
    *(".webp", ".avif", ".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".heic", ".heif"),
)

# A list, so that no file reaches a decoder that runs another program, as PostScript's does.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM", "JPEG2000")
_GREY_MODES = ("1", "L", "LA", "I", "I;16", "I;16B", "I;16L", "F")
_DRAFT_FROM_PIXELS, _FARTHEST_INTENSITY = 4_000_000, 100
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


def bytes_of(source: Encoded) -> bytes:
    return Path(source).read_bytes() if isinstance(source, (str, os.PathLike)) else bytes(source)


class File:
    """An encoded picture, of which only the header is read until more is asked for. `white` is the
    value of full intensity in its kind."""

    def __init__(self, source: Encoded) -> None:
        data = bytes_of(source)
        self.image = image = Image.open(io.BytesIO(data), formats=_formats())
        if image.width * image.height > MOST_PIXELS:
            raise Image.DecompressionBombError
        self.is_jpeg, self.orientation = image.format in ("JPEG", "MPO"), 1
        self.white = _white_of(image)
        # Pillow turns a TIFF itself, and decodes a PNG to look for its EXIF data.
        if image.format != "TIFF" and (image.format != "PNG" or b"eXIf" in data):
            with suppress(Exception):  # damaged EXIF data leaves the pixels whole
                self.orientation = image.getexif().get(ExifTags.Base.Orientation, 1)

    @property
    def sides(self) -> tuple[int, int]:
        """Height and width, upright."""
        return self.image.size if self.orientation in (5, 6, 7, 8) else self.image.size[::-1]

    @property
    def channels(self) -> int:
        return 1 if self.image.mode in _GREY_MODES else 3

    def upright(self, reduction: int = 1) -> Image.Image:
        """A JPEG can be decoded at 1/2, 1/4 or 1/8 of its size, rounded up."""
        if reduction > 1:
            self.image.draft(None, (self.image.width // reduction, self.image.height // reduction))
        self.image.load()
        turn = _TURN_FOR.get(self.orientation)
        return self.image.transpose(Image.Transpose[turn]) if turn else self.image

    def extremes(self) -> tuple[float, float]:
        values = _stored_values(self.upright())
        return float(values.min()), float(values.max())

    def covering(self, shape: Shape, value_range: list[float] | None = None) -> np.ndarray:
        """Pixels of `shape`, scaled to cover it and cut at the centre. They are bytes, or with a
        `value_range` floats on that scale, which keep all the file's levels.

        A saved model needs the pixels that it was fitted on, so the resampling must not change.
        """
        channels, height, width = shape
        if self.image.width * self.image.height >= _DRAFT_FROM_PIXELS:
            self.image.draft(None, (4 * max(height, width),) * 2)
        if value_range and self.white != 255:
            image = as_floats(self.upright(), value_range)
        elif value_range in (None, FLOATS, SIXTEEN_BITS):
            image = as_bytes(self.upright(), channels)
        else:
            raise ValueError(f"it has 8 bits, and {_training_values(value_range or FLOATS)}")
        if image.size != (width, height):
            image = ImageOps.fit(image, (width, height), Image.Resampling.BILINEAR)
        pixels = np.asarray(image).reshape(height, width, -1).transpose(2, 0, 1)
        return pixels / np.float32(255) if value_range and self.white == 255 else pixels


def as_bytes(image: Image.Image, channels: int) -> Image.Image:
    """Pillow's own conversion would clip 16 bits and floats instead of scaling them."""
    if (white := _white_of(image)) != 255:
        grey = _intensities(image, 0, white or 1)
        if white is None or not 0 <= grey.min() <= grey.max() <= 1:
            values = _stored_values(image)
            scale = f"are read from 0 to {white}" if white else "have no fixed black and white"
            span = f"{values.min():g} to {values.max():g}"
            raise ValueError(f"its values run from {span}, and those of its kind {scale}")
        image = Image.fromarray((255 * grey).round().astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode == ("L" if channels == 1 else "RGB"):
        return image
    return image.convert("RGB").convert("L") if channels == 1 else image.convert("RGB")


def as_floats(image: Image.Image, value_range: list[float]) -> Image.Image:
    """A grey picture of more than 8 bits, with `value_range` as 0 to 1. `FLOATS` and `SIXTEEN_BITS`
    both stand for black to the white of the picture's own kind."""
    white = _white_of(image) if value_range in (FLOATS, SIXTEEN_BITS) else None
    grey = _intensities(image, *((0, white) if white else value_range))
    if np.abs(grey).max() > _FARTHEST_INTENSITY:
        largest = np.abs(_stored_values(image)).max()
        raise ValueError(f"its values reach {largest:g}, and {_training_values(value_range)}")
    return Image.fromarray(grey.astype(np.float32))


def _training_values(value_range: list[float]) -> str:
    return "the training pictures were read from {:g} to {:g}".format(*value_range)


def _white_of(image: Image.Image) -> int | None:
    """The value of full intensity in pictures of its kind. Signed and 32-bit TIFFs have none."""
    if image.format == "TIFF" and (image.mode == "I" or _is_signed(image)):
        return None
    return 1 if image.mode == "F" else 65535 if image.mode.startswith("I") else 255


def _stored_values(image: Image.Image) -> np.ndarray:
    """Pillow takes signed bytes for unsigned ones, and unsigned 32 bits for signed ones."""
    values = np.asarray(image)
    if image.format == "TIFF" and image.mode in ("L", "I"):
        values = values.view(f"{'i' if _is_signed(image) else 'u'}{values.itemsize}")
    if not np.isfinite(values).all():
        raise ValueError("it holds NaN or infinity")
    return values.astype(np.float64)


def _is_signed(tiff: Any) -> bool:
    return _SIGNED in tiff.tag_v2.get(_SAMPLE_FORMAT, ())


def _intensities(image: Image.Image, low: float, high: float) -> np.ndarray:
    """Those of a grey picture, with `low` as 0, and `high` and what is transparent as 1."""
    values = _stored_values(image)
    is_clear = values == image.info.get("transparency", np.nan)
    return np.where(is_clear, 1, (values - low) / (high - low))


@cache
def _formats() -> list[str]:
    Image.init()
    return [name for name in _FORMATS if name in Image.OPEN]
