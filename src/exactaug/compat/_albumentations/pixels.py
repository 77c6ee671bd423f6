"""Our stages for the transforms that move nothing. Each function leaves the chance `p` aside, and
gives None where the arguments have no stage of the same distribution."""

from collections.abc import Callable
from typing import Any

from ..._core.checks import numbers
from ..._stages.base import Stage
from ..._stages.colour.adjust import (
    Clamp,
    ColorJitter,
    Gamma,
    Invert,
    Posterize,
    Solarize,
)
from ..._stages.colour.linear import Brightness, Grayscale
from ..._stages.corrupt import Baseline, GaussianBlur, GaussianNoise, PixelDropout
from ..._stages.foreign.twins import AlbumentationsCoarseDropout
from ..._stages.retouch import CLAHE, JPEG, MedianBlur

Stages = list[Stage] | None


def intensities(fill: Any) -> Any:
    """A fill is in the image's own units there, so one above 1 is for bytes."""
    levels = numbers("fill", fill)
    shares = tuple(level / 255 for level in levels) if max(levels) > 1 else levels
    return shares[0] if len(shares) == 1 else shares


def _holes(transform: Any) -> Stages:
    if isinstance(transform.fill, str):
        return None
    sides = {"heights": transform.hole_height_range, "widths": transform.hole_width_range}
    value = intensities(transform.fill)
    return [AlbumentationsCoarseDropout(1, value=value, count=transform.num_holes_range, **sides)]


def _brightness_contrast(transform: Any) -> Stages:
    """Its contrast is a gain, and its brightness an offset."""
    if transform.ensure_safe_range or not transform.brightness_by_max:
        return None
    gains: Any = tuple(1 + end for end in transform.contrast_limit)
    return [Brightness(gains), Baseline(transform.brightness_limit), Clamp()]


def _grey(transform: Any) -> Stages:
    is_luma = (transform.method, transform.num_output_channels) == ("weighted_average", 3)
    return [Grayscale(1)] if is_luma else None


def _posterize(transform: Any) -> Stages:
    """With one bit it gives black and white, where ours gives black and grey."""
    bits: Any = transform.num_bits
    return [Posterize(bits)] if isinstance(bits, tuple) and bits[0] > 1 else None


def _gaussian_blur(transform: Any) -> Stages:
    has_whole_kernel = not any(transform.blur_limit)
    return [GaussianBlur(transform.sigma_limit)] if has_whole_kernel else None


def _noise(transform: Any) -> Stages:
    is_white = transform.per_channel and transform.noise_scale_factor == 1
    if not is_white or any(transform.mean_range):
        return None
    return [GaussianNoise(transform.std_range), Clamp()]


def _dropout(transform: Any) -> Stages:
    is_black = transform.drop_value == 0 and not transform.per_channel
    return [PixelDropout(transform.dropout_prob)] if is_black else None


def _gamma(transform: Any) -> Stages:
    low, high = transform.gamma_limit
    return [Gamma((low / 100, high / 100))]


TRANSLATIONS: dict[str, Callable[[Any], Stages]] = {
    "RandomBrightnessContrast": _brightness_contrast,
    "ColorJitter": lambda it: [ColorJitter(it.brightness, it.contrast, it.saturation, it.hue)],
    "RandomGamma": _gamma,
    "CLAHE": lambda it: [CLAHE(it.clip_limit, it.tile_grid_size[::-1])],
    "ToGray": _grey,
    "InvertImg": lambda it: [Invert(1)],
    "Solarize": lambda it: [Solarize(it.threshold_range)],
    "Posterize": _posterize,
    "GaussianBlur": _gaussian_blur,
    "MedianBlur": lambda it: [MedianBlur(it.blur_limit)],
    "GaussNoise": _noise,
    "PixelDropout": _dropout,
    "CoarseDropout": _holes,
    "ImageCompression": lambda it: (
        [JPEG(it.quality_range)] if it.compression_type == "jpeg" else None
    ),
}
