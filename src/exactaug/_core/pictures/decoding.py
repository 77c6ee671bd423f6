"""From a file, its bytes or a Pillow image to pixels: upright, and on white where transparent."""

import io
import os
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps

from ..errors import ExactAugError, InvalidFileError, TooLargeError
from ..tensors import Shape
from .orientation import ORIENTATIONS, UPRIGHT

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
_PNG_METADATA = (b"eXIf", b"Raw profile type exif", b"XML:com.adobe.xmp")
_OTHER_END = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
_LOW_BYTES = {"LA;16B": "RGBA"} | {
    f"{mode};16{end}": f"{mode};16{other}"
    for mode in ("RGB", "RGBA", "RGBX")
    for end, other in _OTHER_END.items()
}
_PILLOWS_LUMA = np.array([[0.299], [0.587], [0.114]])
_SUBFILE_TYPE, _MOST_THUMBNAILS = 254, 8
_SAMPLE_FORMAT, _SIGNED = 339, 2  # a tag of TIFF's, and one of its values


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
        # Pillow's decoders raise many kinds. The new error gets no name here, or this frame and
        # its traceback would form a cycle.
        if isinstance(error, Exception) and not isinstance(error, ExactAugError):
            raise self._named(error) from None

    def _named(self, error: Exception) -> ExactAugError:
        name, advice = self._name, self._advice
        named: ExactAugError
        if isinstance(error, Image.DecompressionBombError):
            named = TooLargeError(f"{name} has more than {MOST_PIXELS:,} pixels. {advice}")
        elif isinstance(error, FileNotFoundError):
            named = InvalidFileError(f"Cannot read the image {name}: it does not exist.")
        else:
            is_unknown = isinstance(error, Image.UnidentifiedImageError)
            cause = "not a known format" if is_unknown else error
            named = InvalidFileError(f"Cannot read the image {name}: {cause}. {advice}")
        named.path, named.index = self._path, self._index
        return named


def bytes_of(source: Encoded) -> bytes:
    return Path(source).read_bytes() if isinstance(source, (str, os.PathLike)) else bytes(source)


class File:
    """An encoded picture, of which only the header is read until more is asked for. `white` is the
    value of full intensity in its kind, and `turn` its EXIF orientation."""

    def __init__(self, source: Encoded) -> None:
        self._data = data = bytes_of(source)
        self.image = image = Image.open(io.BytesIO(data), formats=_formats())
        if image.width * image.height > MOST_PIXELS:
            raise Image.DecompressionBombError
        if image.format == "TIFF" and _is_stack(image):
            raise ValueError("it is a stack of pages, and only one picture can be read")
        self.is_jpeg, self.turn = image.format in ("JPEG", "MPO"), 1
        self._raw_mode = _raw_mode(image) if image.format in ("PNG", "TIFF") else ""
        self.white = 65535 if self._raw_mode in _LOW_BYTES else _white_of(image)
        self.is_deep = self.white != 255
        # Pillow decodes a PNG to look for its EXIF data.
        if image.format != "PNG" or any(each in data for each in _PNG_METADATA):
            with suppress(Exception):  # damaged EXIF data leaves the pixels whole
                found = image.getexif().get(ExifTags.Base.Orientation)
                self.turn = int(found) if found in ORIENTATIONS else UPRIGHT
        # Pillow turns a TIFF itself.
        self._orientation = ORIENTATIONS[UPRIGHT if image.format == "TIFF" else self.turn]

    @property
    def sides(self) -> tuple[int, int]:
        """Height and width, upright."""
        return self.image.size if self._orientation.swaps_axes else self.image.size[::-1]

    @property
    def channels(self) -> int:
        return 1 if self.image.mode in _GREY_MODES else 3

    def upright(self, reduction: int = 1) -> Image.Image:
        """A JPEG can be decoded at 1/2, 1/4 or 1/8 of its size, rounded up."""
        if reduction > 1:
            self.image.draft(None, (self.image.width // reduction, self.image.height // reduction))
        self.image.load()
        method = self._orientation.in_pillow
        return self.image if method is None else self.image.transpose(method)

    def values(self) -> np.ndarray:
        """As they are stored, upright. Of 16-bit colour Pillow keeps each value's high byte, so it
        is made to read the file once more, for the low ones."""
        high = self.upright()
        if self._raw_mode not in _LOW_BYTES:
            return _with_true_sign(high)
        again: Any = File(self._data)
        low = _LOW_BYTES[self._raw_mode]
        again.image.tile = [
            each._replace(args=low if isinstance(each.args, str) else (low, *each.args[1:]))
            for each in again.image.tile
        ]
        lows = np.asarray(again.upright())
        lows = lows[..., [1, 1, 1, 3]] if self._raw_mode.startswith("LA") else lows
        return np.asarray(high, np.uint16) << 8 | lows

    def in_full(self) -> np.ndarray:
        """Float intensities with all their levels."""
        if self._raw_mode not in _LOW_BYTES:
            return in_full(self.upright())
        values = self.values()
        is_clear = (values[..., :3] == self.image.info.get("transparency", -1)).all(
            2, keepdims=True
        )
        values = values / np.float32(65535)
        alpha = values[..., 3:] if self.image.mode == "RGBA" else ~is_clear
        return (values[..., :3] * alpha + (1 - alpha.astype(np.float32))).astype(np.float32)

    def extremes(self) -> tuple[float, float]:
        values = self.values() if self._raw_mode in _LOW_BYTES else _stored_values(self.upright())
        return float(values.min()), float(values.max())

    def covering(self, shape: Shape, value_range: list[float] | None = None) -> np.ndarray:
        """Pixels of `shape`, scaled to cover it and cut at the centre. They are bytes, or with a
        `value_range` floats on that scale, which keep all the file's levels.

        A saved model needs the pixels that it was fitted on, so the resampling must not change.
        """
        channels, height, width = shape
        if self.image.width * self.image.height >= _DRAFT_FROM_PIXELS:
            self.image.draft(None, (4 * max(height, width),) * 2)
        if value_range and self.is_deep:
            planes = self._float_planes(channels, value_range)
        elif value_range in (None, FLOATS, SIXTEEN_BITS):
            planes = [as_bytes(self.upright(), channels)]
        else:
            raise ValueError(f"it has 8 bits, and {_training_values(value_range or FLOATS)}")
        if planes[0].size != (width, height):
            planes = [ImageOps.fit(it, (width, height), Image.Resampling.BILINEAR) for it in planes]
        pixels = np.dstack([np.asarray(each) for each in planes]).transpose(2, 0, 1)
        return pixels / np.float32(255) if value_range and not self.is_deep else pixels

    def _float_planes(self, channels: int, value_range: list[float]) -> list[Image.Image]:
        """Pillow resamples floats one channel at a time."""
        if self._raw_mode not in _LOW_BYTES:
            return [as_floats(self.upright(), value_range)]
        low, high = SIXTEEN_BITS if value_range == FLOATS else value_range
        colour = (self.in_full().astype(np.float64) * 65535 - low) / (high - low)
        colour = colour @ _PILLOWS_LUMA if channels == 1 else colour
        return [Image.fromarray(each) for each in np.moveaxis(colour, 2, 0).astype(np.float32)]


def as_bytes(image: Image.Image, channels: int) -> Image.Image:
    """Pillow's own conversion would clip 16 bits and floats instead of scaling them."""
    if channels == 3 and image.mode == "RGB" and "transparency" not in image.info:
        return image
    if is_deep(image):
        image = Image.fromarray((255 * in_full(image)).round().astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode == ("L" if channels == 1 else "RGB"):
        return image
    return image.convert("RGB").convert("L") if channels == 1 else image.convert("RGB")


def is_deep(image: Image.Image) -> bool:
    return _white_of(image) != 255


def in_full(image: Image.Image) -> np.ndarray:
    """The float intensities of a grey picture of more than 8 bits."""
    grey = _intensities(image, 0, (white := _white_of(image)) or 1)
    if white is None or not 0 <= grey.min() <= grey.max() <= 1:
        values = _stored_values(image)
        scale = f"are read from 0 to {white}" if white else "have no fixed black and white"
        span = f"{values.min():g} to {values.max():g}"
        raise ValueError(f"its values run from {span}, and those of its kind {scale}")
    return grey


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


def _is_stack(tiff: Any) -> bool:
    """Further pages that are smaller, or are marked as reduced copies or masks, are no pictures."""
    size = tiff.size
    try:
        for page in range(1, _MOST_THUMBNAILS):
            tiff.seek(page)
            if tiff.size == size and not tiff.tag_v2.get(_SUBFILE_TYPE, 0) & 0b101:
                return True
    except EOFError:
        pass
    tiff.seek(0)
    return False


def _raw_mode(image: Any) -> str:
    arguments = image.tile[0].args if image.tile else ""
    return arguments if isinstance(arguments, str) else arguments[0]


def _with_true_sign(image: Image.Image) -> np.ndarray:
    """Pillow takes signed bytes for unsigned ones, and unsigned 32 bits for signed ones."""
    values = np.array(image)
    if image.format == "TIFF" and image.mode in ("L", "I"):
        values = values.view(f"{'i' if _is_signed(image) else 'u'}{values.itemsize}")
    return values


def _stored_values(image: Image.Image) -> np.ndarray:
    values = _with_true_sign(image)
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
