"""A file's pixels for a fit: scaled to one shape.

A saved model needs the pixels that it was fitted on, so the resampling here must not change.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from ..tensors import Shape
from .decoding import File, PillowFile, as_bytes

# As a model's range, both stand for black to the white of each picture's own kind.
FLOATS = [0.0, 1.0]
SIXTEEN_BITS = [0.0, 65535.0]

_WHITES = {"uint8": 255, "uint16": 65535, "float32": 1}
_DRAFT_FROM_PIXELS = 4_000_000
_FARTHEST_INTENSITY = 100
_OUTLIERS = 0.001
_PILLOWS_LUMA = np.array([[0.299], [0.587], [0.114]])


def white_in(file: File) -> int | None:
    """The value of full intensity in pictures of its kind. Signed ones have none."""
    return _WHITES.get(file.header.dtype)


class Extremes(NamedTuple):
    """`low` and `high` leave out the outermost thousandth of the values on each side."""

    least: float
    low: float
    high: float
    greatest: float

    @staticmethod
    def of(values: np.ndarray) -> "Extremes":
        shares = (0, _OUTLIERS, 1 - _OUTLIERS, 1)
        return Extremes(*np.quantile(values, shares, method="nearest").tolist())


def extremes(file: File) -> Extremes:
    return Extremes.of(_finite_pixels(file))


def without_spikes(intensities: Tensor) -> Tensor:
    """A sensor's dead or hot pixel may lie so far outside a narrow range that it would swamp a
    network. It becomes black or white."""
    is_far = intensities.abs() > _FARTHEST_INTENSITY
    return torch.where(is_far, intensities.clamp(0, 1), intensities)


def pixels_for_fit(
    file: File, shape: Shape, value_range: Sequence[float] | None, is_whole: bool
) -> np.ndarray:
    """(C, H, W). They are bytes or, with a `value_range`, intensities that keep all the levels.

    A picture of other proportions is stretched if it is to stay whole, and else cut at the centre.
    """
    channels, height, width = shape
    own = file.header.channels
    if own != channels and {own, channels} != {1, 3}:
        raise ValueError(f"it has {own} bands, and the training pictures have {channels}")
    is_in_floats = bool(value_range) and file.header.is_deep
    if value_range and is_in_floats:
        planes = _intensities(file, channels, list(value_range))
    else:
        planes = _bytes(file, shape)
    if planes[0].size != (width, height):
        scaled = Image.Image.resize if is_whole else ImageOps.fit
        planes = [scaled(it, (width, height), Image.Resampling.BILINEAR) for it in planes]
    pixels = np.dstack([np.asarray(each) for each in planes]).transpose(2, 0, 1)
    if not value_range or is_in_floats:
        return pixels
    low, high = _range_of_bytes(list(value_range))
    return (pixels - np.float32(low)) / np.float32(high - low)


def _range_of_bytes(value_range: list[float]) -> list[float]:
    if value_range in (FLOATS, SIXTEEN_BITS):
        return [0, 255]
    if all(end in range(256) for end in value_range):
        return value_range
    raise ValueError(f"it has 8 bits, and {_training_values(value_range)}")


def _bytes(file: File, shape: Shape) -> list[Image.Image]:
    """One picture, or one for each band if there are other than one or three."""
    channels, height, width = shape
    if isinstance(file, PillowFile) and not file.header.is_deep:
        if file.image.width * file.image.height >= _DRAFT_FROM_PIXELS:
            file.image.draft(None, (4 * max(height, width),) * 2)
        return [as_bytes(file.upright(), channels)]
    pixels = _finite_pixels(file)
    if file.header.is_deep:
        white = white_in(file)
        if white is None or not 0 <= pixels.min() <= pixels.max() <= white:
            raise ValueError(
                f"its values run from {pixels.min():g} to {pixels.max():g}, which have no fixed "
                "black and white, unlike those of the other pictures"
            )
        pixels = (pixels * (255 / white)).round().astype(np.uint8)
    if pixels.shape[2] == 3:
        return [as_bytes(Image.fromarray(pixels), channels)]
    return [Image.fromarray(band) for band in np.moveaxis(pixels, 2, 0)]


def _intensities(file: File, channels: int, value_range: list[float]) -> list[Image.Image]:
    """Pillow resamples floats one band at a time."""
    white = white_in(file) if value_range in (FLOATS, SIXTEEN_BITS) else None
    low, high = (0, white) if white else value_range
    pixels = _finite_pixels(file).astype(np.float64)
    intensities = (pixels - low) / (high - low)
    if (np.abs(intensities) > _FARTHEST_INTENSITY).mean() > 2 * _OUTLIERS:
        raise ValueError(
            f"its values reach {np.abs(pixels).max():g}, and {_training_values(value_range)}, "
            "which a pipeline's value_range can change"
        )
    intensities = without_spikes(torch.from_numpy(intensities)).numpy()
    if channels == 1 and pixels.shape[2] == 3:
        intensities = intensities @ _PILLOWS_LUMA
    return [Image.fromarray(band) for band in np.moveaxis(intensities, 2, 0).astype(np.float32)]


def _finite_pixels(file: File) -> np.ndarray:
    pixels = file.pixels()
    if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
        raise ValueError("it holds NaN or infinity")
    return pixels


def _training_values(value_range: list[float]) -> str:
    return "the training pictures were read from {:g} to {:g}".format(*value_range)
