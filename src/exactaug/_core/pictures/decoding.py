"""From a file, its bytes or a Pillow image to pixels: upright, and on white where transparent."""

import io
import os
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from PIL import ExifTags, Image

from .header import Header
from .naming import MOST_PIXELS
from .orientation import ORIENTATIONS, UPRIGHT
from .tiff import SIGNATURES, Tiff
from .transparency import on_white

Encoded = bytes | bytearray | memoryview | str | os.PathLike
# HEIC is here so that such a file is reported, not passed over.
EXTENSIONS = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".apng", ".bmp", ".gif", ".tif", ".tiff"),
    *(".webp", ".avif", ".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".heic", ".heif"),
)

# A list, so that no file reaches a decoder that runs another program, as PostScript's does.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM", "JPEG2000")
_GREY_MODES = ("1", "L", "LA", "I", "I;16", "I;16B", "I;16L", "F")
_PNG_METADATA = (b"eXIf", b"Raw profile type exif", b"XML:com.adobe.xmp")
_PNG_DEPTH, _PNG_COLOUR_TYPE, _PNG_GREY_WITH_ALPHA = 24, 25, 4  # two places in the file, and a type
_SAMPLE_FORMAT, _SIGNED = 339, 2  # a tag of TIFF's, and one of its values


class File(Protocol):
    """An encoded picture, of which only the header is read until more is asked for."""

    header: Header
    is_jpeg: bool

    def pixels(self, reduction: int = 1) -> np.ndarray:
        """(H, W, C), as the `header` has them. A JPEG can be decoded at 1/2, 1/4 or 1/8 of its
        size, rounded up."""

    def values(self) -> np.ndarray:
        """(H, W) or (H, W, C), upright, with no palette looked up and nothing blended."""


def bytes_of(source: Encoded) -> bytes:
    return Path(source).read_bytes() if isinstance(source, (str, os.PathLike)) else bytes(source)


def opened(source: Encoded) -> File:
    data = bytes_of(source)
    tiff = Tiff.of(data) if data.startswith(SIGNATURES) else None
    return tiff or PillowFile(data)


class PillowFile:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self.image = image = Image.open(io.BytesIO(data), formats=_formats())
        if image.width * image.height > MOST_PIXELS:
            raise Image.DecompressionBombError
        self.is_jpeg = image.format in ("JPEG", "MPO")
        turn = UPRIGHT
        # Pillow decodes a PNG to look for its EXIF data.
        if image.format != "PNG" or any(each in data for each in _PNG_METADATA):
            with suppress(Exception):  # damaged EXIF data leaves the pixels whole
                found = image.getexif().get(ExifTags.Base.Orientation)
                turn = int(found) if found in ORIENTATIONS else UPRIGHT
        # Pillow turns a TIFF itself.
        self._orientation = ORIENTATIONS[UPRIGHT if image.format == "TIFF" else turn]

        header = header_of(image)._replace(turn=turn)
        if self._orientation.swaps_axes:
            header = header._replace(height=header.width, width=header.height)
        # Of a 16-bit PNG with several channels, Pillow keeps only each value's high byte.
        self._is_cut_by_pillow = (
            image.format == "PNG" and data[_PNG_DEPTH] == 16 and not header.is_deep
        )
        if self._is_cut_by_pillow:
            is_grey = data[_PNG_COLOUR_TYPE] == _PNG_GREY_WITH_ALPHA
            header = header._replace(channels=1 if is_grey else 3, dtype="uint16")
        self.header = header

    def upright(self, reduction: int = 1) -> Image.Image:
        if reduction > 1:
            self.image.draft(None, (self.image.width // reduction, self.image.height // reduction))
        self.image.load()
        method = self._orientation.in_pillow
        return self.image if method is None else self.image.transpose(method)

    def values(self) -> np.ndarray:
        if not self._is_cut_by_pillow:
            return np.array(self.upright())
        import imagecodecs

        return self._orientation.upright_array(imagecodecs.png_decode(self._data))

    def pixels(self, reduction: int = 1) -> np.ndarray:
        if not self._is_cut_by_pillow:
            return pixels_of(self.upright(reduction), self.header)
        values = self.values()
        return on_white(values) if values.shape[2] > self.header.channels else values


def header_of(image: Image.Image) -> Header:
    """Of a Pillow image, as it lies."""
    dtype = "uint8"
    if image.mode == "F" or (image.format == "TIFF" and (image.mode == "I" or _is_signed(image))):
        dtype = "float32"
    elif image.mode.startswith("I"):
        dtype = "uint16"
    channels = 1 if image.mode in _GREY_MODES else 3
    return Header(channels, image.height, image.width, UPRIGHT, dtype)


def pixels_of(image: Image.Image, header: Header) -> np.ndarray:
    """(H, W, C) in the channels and the dtype of the `header`."""
    if not header.is_deep:
        values = np.frombuffer(as_bytes(image, header.channels).tobytes(), np.uint8)
        return values.reshape(image.height, image.width, header.channels)
    values = _with_true_sign(image)[..., None]
    if header.dtype == "float32":
        return values.astype(np.float32)
    if values.min() < 0 or values.max() > 65535:
        span = f"{values.min():g} to {values.max():g}"
        raise ValueError(f"its values run from {span}, and its kind has 0 to 65535")
    is_clear = values == image.info.get("transparency", -1)
    return np.where(is_clear, 65535, values).astype(np.uint16)


def as_bytes(image: Image.Image, channels: int) -> Image.Image:
    """A picture of 8 bits as RGB or grey, on white."""
    if channels == 3 and image.mode == "RGB" and "transparency" not in image.info:
        return image
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode == ("L" if channels == 1 else "RGB"):
        return image
    return image.convert("RGB").convert("L") if channels == 1 else image.convert("RGB")


def _with_true_sign(image: Image.Image) -> np.ndarray:
    """In a TIFF, Pillow takes signed bytes for unsigned ones, and unsigned 32 bits for signed."""
    values = np.array(image)
    if image.format == "TIFF" and image.mode in ("L", "I"):
        values = values.view(f"{'i' if _is_signed(image) else 'u'}{values.itemsize}")
    return values


def _is_signed(tiff: Any) -> bool:
    return _SIGNED in tiff.tag_v2.get(_SAMPLE_FORMAT, ())


@cache
def _formats() -> list[str]:
    Image.init()
    return [name for name in _FORMATS if name in Image.OPEN]
