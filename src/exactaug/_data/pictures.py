"""One picture file, as pixels."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from .._errors import InvalidFileError, TooLargeError
from .._pixels import Shape

# HEIC is here so that such a file is reported, not passed over.
EXTENSIONS = frozenset(
    [
        *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".apng", ".bmp", ".gif", ".tif", ".tiff"),
        *(".webp", ".avif", ".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".heic", ".heif"),
    ]
)
# A list, so that no file reaches a decoder that runs another program, as PostScript's does.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM", "JPEG2000")
_GREY_MODES = ("1", "L", "LA", "I", "I;16", "I;16B", "I;16L", "F")
_DRAFT_FROM_PIXELS = 4_000_000

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    Image.init()
    try:
        with Image.open(path, formats=[name for name in _FORMATS if name in Image.OPEN]) as image:
            yield image
    except Image.DecompressionBombError:
        raise TooLargeError(
            f"{path} has more than {2 * (Image.MAX_IMAGE_PIXELS or 0):,} pixels. It must be "
            "decoded before --size applies, so shrink the file, or pass --skip-broken."
        ) from None
    except Exception as error:  # Pillow's decoders raise many kinds
        unknown = isinstance(error, Image.UnidentifiedImageError)
        raise InvalidFileError(
            f"Cannot read the image {path}: {'not a known format' if unknown else error}. "
            "Remove or convert it, or pass --skip-broken."
        ) from error


def shape_of(path: Path) -> Shape:
    """(1 or 3, H, W) as the picture is displayed, from its header alone."""
    with _opened(path) as image:
        # Asking a PNG for its EXIF data decodes it, unless the data came before the pixels.
        has_header = image.format != "PNG" or "exif" in image.info
        turned = has_header and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return (
            1 if image.mode in _GREY_MODES else 3,
            *(image.size if turned else image.size[::-1]),
        )


def decode(path: Path, shape: Shape) -> np.ndarray:
    """uint8 pixels of `shape`: upright, on white where transparent, scaled to cover the shape and
    cut at the centre."""
    channels, height, width = shape
    with _opened(path) as file:
        if file.width * file.height >= _DRAFT_FROM_PIXELS:
            file.draft(None, (4 * max(height, width),) * 2)
        image = _eight_bits(ImageOps.exif_transpose(file))
        if image.has_transparency_data:
            image = Image.alpha_composite(
                Image.new("RGBA", image.size, "white"), image.convert("RGBA")
            )
        image = image.convert("RGB").convert("L") if channels == 1 else image.convert("RGB")
        if image.size != (width, height):
            image = ImageOps.fit(image, (width, height), Image.Resampling.BILINEAR)
        return np.asarray(image).reshape(height, width, channels).transpose(2, 0, 1)


def _eight_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion would clip 16 bits and floats instead of scaling them."""
    if not image.mode.startswith(("I", "F")):
        return image
    values = np.asarray(image, dtype=np.float32)
    grey = values * 255 if image.mode == "F" else values / 257
    if "transparency" in image.info:
        grey = np.where(values == image.info["transparency"], 255, grey)
    return Image.fromarray(grey.round().clip(0, 255).astype(np.uint8))
