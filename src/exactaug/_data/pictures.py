"""One picture file, as pixels."""

import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from .._core.pictures.decoding import File, eight_bits, intensities, naming, stored_values, white_of
from .._core.tensors import Shape

# HEIC is here so that such a file is reported, not passed over.
EXTENSIONS = frozenset(
    [
        *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".apng", ".bmp", ".gif", ".tif", ".tiff"),
        *(".webp", ".avif", ".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".heic", ".heif"),
    ]
)
_GREY_MODES = ("1", "L", "LA", "I", "I;16", "I;16B", "I;16L", "F")
_DRAFT_FROM_PIXELS = 4_000_000
FLOATS, SIXTEEN_BITS = [0.0, 1.0], [0.0, 65535.0]
_FARTHEST_INTENSITY = 100

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
_ADVICE = "Remove, shrink or convert it, or pass --skip-broken."


def header_of(path: Path) -> tuple[Shape, int | None]:
    """(1 or 3, H, W) as the picture is displayed, and the value of white in its kind."""
    with naming(str(path), _ADVICE):
        file = File(path)
        return (1 if file.image.mode in _GREY_MODES else 3, *file.sides), white_of(file.image)


def range_of(path: Path) -> tuple[float, float]:
    with naming(str(path), _ADVICE):
        values = stored_values(File(path).upright())
        return float(values.min()), float(values.max())


def decode(path: Path, shape: Shape, value_range: list[float] | None = None) -> np.ndarray:
    """Pixels of `shape`: upright, on white where transparent, scaled to cover the shape and cut
    at the centre. They are bytes, or with a `value_range` floats on that scale."""
    channels, height, width = shape
    with naming(str(path), _ADVICE):
        file = File(path)
        if file.image.width * file.image.height >= _DRAFT_FROM_PIXELS:
            file.image.draft(None, (4 * max(height, width),) * 2)
        image, white = file.upright(), white_of(file.image)
        if value_range and white != 255:
            image = _on_scale(image, white, value_range)
        elif value_range in (None, FLOATS, SIXTEEN_BITS):
            image = _as_bytes(image, channels)
        else:
            raise ValueError(f"it has 8 bits, and {_training_values(value_range)}")
        if image.size != (width, height):
            image = ImageOps.fit(image, (width, height), Image.Resampling.BILINEAR)
        pixels = np.asarray(image).reshape(height, width, -1).transpose(2, 0, 1)
        return pixels / np.float32(255) if value_range and white == 255 else pixels


def _as_bytes(image: Image.Image, channels: int) -> Image.Image:
    image = eight_bits(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB").convert("L") if channels == 1 else image.convert("RGB")


def _on_scale(image: Image.Image, white: int | None, value_range: list[float]) -> Image.Image:
    """Where the training pictures ran from black to their kind's white, so does this one."""
    is_usual = white is not None and value_range in (FLOATS, SIXTEEN_BITS)
    grey = intensities(image, *((0, white) if is_usual and white else value_range))
    if np.abs(grey).max() > _FARTHEST_INTENSITY:
        largest = np.abs(stored_values(image)).max()
        raise ValueError(f"its values reach {largest:g}, and {_training_values(value_range)}")
    return Image.fromarray(grey.astype(np.float32))


def _training_values(value_range: list[float] | None) -> str:
    return "the training pictures were read from {:g} to {:g}".format(*value_range or FLOATS)
