"""The codes of `Adjustments` that need no other pixel, in place on some rows of a float32 frame.

`white` is the value that stands for 1.
"""

import math
from functools import partial
from typing import Any

import numpy as np

from ..adjustments import LUMA, Code
from .addresses import numbered
from .blocks import BLOCK_TYPE, Block, plane_of
from .directory import DIRECTORY, Directory
from .host import inner
from .noise import speckle
from .parts import WHOLE, Variant, part
from .series import exp, log

_F32 = np.float32
_RED, _GREEN, _BLUE = map(_F32, LUMA)
_INFINITY = _F32(np.inf)


@part(DIRECTORY, BLOCK_TYPE, WHOLE, WHOLE, WHOLE, WHOLE)
def adjust_pixels(
    variant: Variant, job: Directory, band: Block, top: int, sample: int, first: int, stop: int
) -> None:
    """The sample's columns from `first` to `stop`, on its rows from `top` on."""
    white, real = _F32(job.whites[0]), variant.real
    for column in range(first, stop):
        code, amount = job.codes[sample, column], _F32(job.amounts[sample, column])
        if code == Code.NOISE or code == Code.DROP:
            size = amount * white if code == Code.NOISE else amount
            speckle(job.speckle, band, numbered(job, top, 0), job.code_seeds[sample], code, size)
        elif code == Code.SATURATION or code == Code.GREY or code == Code.HUE:
            if band.channels == 3:
                rgb = plane_of(real, band, 0), plane_of(real, band, 1), plane_of(real, band, 2)
                _map_colours(rgb, code, amount, white)
        elif code != Code.NOTHING:
            for channel in range(band.channels):
                _map_values(plane_of(real, band, channel), code, amount, white, job.of_bytes)


@inner
def clamp(value: float, low: float, high: float) -> float:
    """NaN stays NaN."""
    value = low if value < low else value
    return high if value > high else value


@inner
def scale(values: np.ndarray, gain: float, offset: float, low: float, high: float) -> None:
    for at in range(len(values)):
        values[at] = clamp(values[at] * gain + offset, low, high)


@inner
def _map_values(values: np.ndarray, code: int, amount: Any, white: Any, of_bytes: int) -> None:
    if code == Code.GAMMA:
        _raise(values, amount, white)
    elif code == Code.SOLARIZE:
        level = (math.ceil(amount * 255 - 1e-4) - 0.5) / 255 if of_bytes else amount
        threshold = white * _F32(level)
        for at in range(len(values)):
            values[at] = white - values[at] if values[at] >= threshold else values[at]
    elif code == Code.SOLARIZE_ADD:
        for at in range(len(values)):
            raised = clamp(values[at] + amount * white, _F32(0), white)
            values[at] = raised if values[at] < _F32(0.5) * white else values[at]
    elif code == Code.POSTERIZE:
        levels = float(1 << int(np.rint(amount)))
        gain = _F32(levels / white * (255 / 256 if of_bytes else 1))
        offset, step, top = _F32(levels / 512 * of_bytes), _F32(1) / gain, _F32(levels - 1)
        for at in range(len(values)):
            values[at] = clamp(np.floor(values[at] * gain + offset), _F32(0), top) * step
    else:
        gain = amount if code == Code.BRIGHTNESS else _F32(-1 if code == Code.INVERT else 1)
        offset = white if code == Code.INVERT else _F32(0)
        low = amount * white if code == Code.AT_LEAST else -_INFINITY
        high = amount * white if code == Code.AT_MOST else _INFINITY
        if code == Code.BRIGHTNESS:
            low, high = _F32(0), white
        scale(values, gain, offset, low, high)


@inner
def _raise(values: np.ndarray, gamma: float, white: float) -> None:
    black, unit = white * _F32(gamma == 0), _F32(1) / white
    for at in range(len(values)):
        value = values[at]
        share = max(value * unit, _F32(1e-37)) if value > 0 else _F32(1)
        raised = white * exp(gamma * log(share))
        values[at] = raised if value > 0 else black if value <= 0 else value


@inner
def _map_colours(rgb: tuple[np.ndarray, ...], code: int, amount: float, white: float) -> None:
    if code == Code.HUE:
        _turn_hue(rgb, amount, white)
    elif code == Code.SATURATION:
        _saturate(rgb, amount, _F32(0), white)
    elif amount:
        _saturate(rgb, _F32(1) - amount, -_INFINITY, _INFINITY)


@partial(inner, fastmath={"contract"})
def _saturate(rgb: tuple[np.ndarray, ...], factor: float, low: float, high: float) -> None:
    reds, greens, blues = rgb
    for x in range(len(reds)):
        red, green, blue = reds[x], greens[x], blues[x]
        grey = (_RED * red + _GREEN * green + _BLUE * blue) * (_F32(1) - factor)
        reds[x] = clamp(factor * red + grey, low, high)
        greens[x] = clamp(factor * green + grey, low, high)
        blues[x] = clamp(factor * blue + grey, low, high)


@partial(inner, fastmath={"contract"})
def _turn_hue(rgb: tuple[np.ndarray, ...], turns: float, white: float) -> None:
    """HSV's value and chroma stay, and its hue, in sixths of a turn, moves."""
    reds, greens, blues = rgb
    for x in range(len(reds)):
        red, green, blue = reds[x], greens[x], blues[x]
        most = green if green > blue else blue
        least = blue if green > blue else green
        value = red if red > most else most
        chroma = value - (red if red < least else least)
        of_green, of_blue = blue - red + _F32(2) * chroma, red - green + _F32(4) * chroma
        away = of_green if value == green else of_blue
        away = green - blue if value == red else away
        hue = away / (chroma + _F32(1e-30)) + _F32(6) * turns
        reds[x] = clamp(value - chroma * _share_lost(hue + _F32(5)), _F32(0), white)
        greens[x] = clamp(value - chroma * _share_lost(hue + _F32(3)), _F32(0), white)
        blues[x] = clamp(value - chroma * _share_lost(hue + _F32(1)), _F32(0), white)


@partial(inner, fastmath={"contract"}, forceinline=True)
def _share_lost(sixths: float) -> float:
    """How much of the chroma a channel lies below the value."""
    place = sixths - _F32(6) * np.floor(sixths * _F32(1 / 6))
    return clamp(_F32(2) - abs(place - _F32(2)), _F32(0), _F32(1))
