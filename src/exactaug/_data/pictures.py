"""One picture file, as pixels."""

import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from .._decoding import File, eight_bits, naming
from .._pixels import Shape

# HEIC is here so that such a file is reported, not passed over.
EXTENSIONS = frozenset(
    [
        *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".apng", ".bmp", ".gif", ".tif", ".tiff"),
        *(".webp", ".avif", ".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".heic", ".heif"),
    ]
)
_GREY_MODES = ("1", "L", "LA", "I", "I;16", "I;16B", "I;16L", "F")
_DRAFT_FROM_PIXELS = 4_000_000

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
_ADVICE = "Remove, shrink or convert it, or pass --skip-broken."


def shape_of(path: Path) -> Shape:
    """(1 or 3, H, W) as the picture is displayed, from its header alone."""
    with naming(str(path), _ADVICE):
        file = File(path)
        return (1 if file.image.mode in _GREY_MODES else 3, *file.sides)


def decode(path: Path, shape: Shape) -> np.ndarray:
    """uint8 pixels of `shape`: upright, on white where transparent, scaled to cover the shape and
    cut at the centre."""
    channels, height, width = shape
    with naming(str(path), _ADVICE):
        file = File(path)
        if file.image.width * file.image.height >= _DRAFT_FROM_PIXELS:
            file.image.draft(None, (4 * max(height, width),) * 2)
        image = eight_bits(file.upright())
        if image.has_transparency_data:
            image = Image.alpha_composite(
                Image.new("RGBA", image.size, "white"), image.convert("RGBA")
            )
        image = image.convert("RGB").convert("L") if channels == 1 else image.convert("RGB")
        if image.size != (width, height):
            image = ImageOps.fit(image, (width, height), Image.Resampling.BILINEAR)
        return np.asarray(image).reshape(height, width, channels).transpose(2, 0, 1)
