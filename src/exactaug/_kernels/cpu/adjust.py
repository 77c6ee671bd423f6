"""The codes of `Adjustments`, in place on one float32 frame (H, C, W).

`white` is the value that stands for 1.
"""

import math
from functools import partial

import numpy as np

from ..adjustments import FLAT, LEAST_RANGE, LUMA, Code
from .filter_rows import convolve_frame
from .host import inner
from .series import exp, log
from .warp_rows import (
    BORDER_WIDTH,
    ZEROS,
    confine_nan,
    fill_border,
    interleave,
    locate_affine,
    padded_row,
)

_F32 = np.float32
_RED, _GREEN, _BLUE = map(_F32, LUMA)


@inner
def adjust(
    frame: np.ndarray,
    values: np.ndarray,
    columns: tuple[np.ndarray, ...],
    settings: tuple[float, bool, np.ndarray],
    scratch: tuple[np.ndarray, ...],
    counts: np.ndarray,
    filtering: tuple[np.ndarray, ...] | None,
) -> None:
    """`values` is the frame, flat. `scratch` is that of `padded_row`."""
    (codes, amounts, matrices), (white, of_bytes, fill) = columns, settings
    is_rgb = frame.shape[1] == 3
    for column in range(len(codes)):
        code, amount = codes[column], _F32(amounts[column])
        if Code.WARP_NEAREST <= code <= Code.WARP_BICUBIC:
            _warp(frame, values, matrices[column], code - 1, fill, scratch)
            if code == Code.WARP_BICUBIC:
                _scale(values, _F32(1), _F32(0), _F32(0), white)
        elif code == Code.BRIGHTNESS or code == Code.CONTRAST:
            level = _mean_luma(frame) if code == Code.CONTRAST else _F32(0)
            _scale(values, amount, (_F32(1) - amount) * level, _F32(0), white)
        elif code == Code.INVERT:
            _scale(values, _F32(-1), white, _F32(-np.inf), _F32(np.inf))
        elif code == Code.AT_LEAST:
            _scale(values, _F32(1), _F32(0), amount * white, _F32(np.inf))
        elif code == Code.AT_MOST:
            _scale(values, _F32(1), _F32(0), _F32(-np.inf), amount * white)
        elif code == Code.SATURATION and is_rgb:
            _saturate(frame, amount, _F32(0), white, scratch[2][0])
        elif code == Code.GREY and is_rgb and amount:
            _saturate(frame, _F32(1) - amount, _F32(-np.inf), _F32(np.inf), scratch[2][0])
        elif code == Code.FILTER:
            if filtering is not None:  # or else it is not compiled
                convolve_frame(values, frame.shape, scratch[0], filtering)
        elif code == Code.HUE and is_rgb:
            _turn_hue(frame, amount, white, scratch[2])
        elif code == Code.SHARPNESS:
            _sharpen(frame, values, amount, white, scratch[0])
        elif code == Code.AUTOCONTRAST:
            _stretch(frame, white, scratch[2])
        elif code == Code.EQUALIZE:
            _equalize(frame, white, of_bytes, counts, scratch[1])
        else:
            _map_values(values, code, amount, white, of_bytes)


@inner
def _clamp(value: float, low: float, high: float) -> float:
    """NaN stays NaN."""
    return low if value < low else high if value > high else value


@inner
def _scale(values: np.ndarray, gain: float, offset: float, low: float, high: float) -> None:
    for at in range(len(values)):
        values[at] = _clamp(values[at] * gain + offset, low, high)


@inner
def _map_values(values: np.ndarray, code: int, amount: float, white: float, of_bytes: bool) -> None:
    if code == Code.GAMMA:
        black = white * _F32(amount == 0)
        for at in range(len(values)):
            value = values[at]
            raised = white * exp(amount * log(max(value / white, _F32(1e-37))))
            values[at] = raised if value > 0 else black if value <= 0 else value
    elif code == Code.SOLARIZE:
        threshold = white * _F32(
            (math.ceil(amount * 255 - 1e-4) - 0.5) / 255 if of_bytes else amount
        )
        for at in range(len(values)):
            values[at] = white - values[at] if values[at] >= threshold else values[at]
    elif code == Code.SOLARIZE_ADD:
        for at in range(len(values)):
            raised = _clamp(values[at] + amount * white, _F32(0), white)
            values[at] = raised if values[at] < _F32(0.5) * white else values[at]
    elif code == Code.POSTERIZE:
        levels = 2.0 ** np.rint(amount)
        gain = _F32(levels / white * (255 / 256 if of_bytes else 1))
        offset, step, top = _F32(levels / 512 * of_bytes), _F32(1) / gain, _F32(levels - 1)
        for at in range(len(values)):
            values[at] = _clamp(np.floor(values[at] * gain + offset), _F32(0), top) * step


@inner
def _warp(
    frame: np.ndarray,
    values: np.ndarray,
    matrix: np.ndarray,
    reach: int,
    fill: np.ndarray,
    scratch: tuple[np.ndarray, ...],
) -> None:
    (height, channels, width), padded = frame.shape, scratch[0]
    fill_border(padded, height, width, fill)
    for y in range(height):
        origin = ((y + BORDER_WIDTH) * (width + 2 * BORDER_WIDTH) + BORDER_WIDTH) * channels
        row = values[y * channels * width : (y + 1) * channels * width]
        interleave(padded, origin, row, 0, width, channels)
    for y in range(height):
        locate_affine(matrix, y, (height, width, ZEROS, reach), scratch)
        padded_row(frame[y], (height, width, ZEROS, reach), scratch)
        confine_nan(padded, frame[y], (height, width, ZEROS, reach), scratch)


@partial(inner, fastmath={"reassoc"})
def _sum(row: np.ndarray) -> np.float32:
    total = _F32(0)
    for x in range(len(row)):
        total += row[x]
    return total


@inner
def _mean_luma(frame: np.ndarray) -> np.float32:
    """NaN is left out of each channel's mean."""
    height, channels, width = frame.shape
    luma = 0.0
    for channel in range(channels):
        total, count = 0.0, height * width
        for y in range(height):
            row = frame[y, channel]
            of_row = _sum(row)
            if of_row == of_row:
                total += of_row
                continue
            for value in row:
                total += value if value == value else 0
                count -= value != value
        luma += total / max(count, 1) * (LUMA[channel] if channels == 3 else 1 / channels)
    return _F32(luma)


@inner
def _saturate(frame: np.ndarray, factor: float, low: float, high: float, grey: np.ndarray) -> None:
    for y in range(len(frame)):
        red, green, blue = frame[y, 0], frame[y, 1], frame[y, 2]
        for x in range(len(grey)):
            grey[x] = (_RED * red[x] + _GREEN * green[x] + _BLUE * blue[x]) * (_F32(1) - factor)
        for row in (red, green, blue):
            for x in range(len(grey)):
                row[x] = _clamp(factor * row[x] + grey[x], low, high)


@inner
def _turn_hue(frame: np.ndarray, turns: float, white: float, spare: np.ndarray) -> None:
    values, chromas, hues = spare[0], spare[1], spare[2]
    for y in range(len(frame)):
        reds, greens, blues = frame[y, 0], frame[y, 1], frame[y, 2]
        for x in range(len(hues)):
            red, green, blue = reds[x], greens[x], blues[x]
            most, least = (green, blue) if green > blue else (blue, green)
            values[x] = red if red > most else most
            chromas[x] = values[x] - (red if red < least else least)
        for x in range(len(hues)):
            red, green, blue, value, chroma = reds[x], greens[x], blues[x], values[x], chromas[x]
            of_green, of_blue = blue - red + _F32(2) * chroma, red - green + _F32(4) * chroma
            away = green - blue if value == red else of_green if value == green else of_blue
            hues[x] = away / (chroma + _F32(1e-30))
        for channel in range(3):
            row, offset = frame[y, channel], _F32(6) * turns + _F32(5 - 2 * channel)
            for x in range(len(hues)):
                place = hues[x] + offset
                place -= _F32(6) * np.floor(place * _F32(1 / 6))
                share = _clamp(_F32(2) - abs(place - _F32(2)), _F32(0), _F32(1))
                row[x] = _clamp(values[x] - chromas[x] * share, _F32(0), white)


@inner
def _sharpen(
    frame: np.ndarray, values: np.ndarray, factor: float, white: float, sums: np.ndarray
) -> None:
    height, channels, width = frame.shape
    if height <= 2 or width <= 2:
        return
    left, middle, right = values[:-2], values[1:-1], values[2:]
    for at in range(len(middle)):
        sums[at] = left[at] + middle[at] + right[at]
    below, share = channels * width, (_F32(1) - factor) / _F32(13)
    for line in range(channels, (height - 1) * channels):
        start = line * width
        row, upper = values[start + 1 : start + width - 1], sums[start - below :]
        level, lower = sums[start:], sums[start + below :]
        for x in range(len(row)):
            row[x] += share * (upper[x] + level[x] + lower[x] - _F32(9) * row[x])
    _scale(values, _F32(1), _F32(0), _F32(0), white)


@inner
def _stretch(frame: np.ndarray, white: float, extremes: np.ndarray) -> None:
    """The extremes are found for each column first, which vectorises. NaN is passed over."""
    lows, highs = extremes[0], extremes[1]
    for channel in range(frame.shape[1]):
        for x in range(len(lows)):
            lows[x], highs[x] = _F32(np.inf), _F32(-np.inf)
        for y in range(len(frame)):
            row = frame[y, channel]
            for x in range(len(row)):
                value, low, high = row[x], lows[x], highs[x]
                lows[x], highs[x] = value if value < low else low, value if value > high else high
        low, high = lows[0], highs[0]
        for x in range(frame.shape[2]):
            low, high = min(low, lows[x]), max(high, highs[x])
        is_flat = high - low <= FLAT * abs(high) + LEAST_RANGE
        low, gain = (_F32(0), _F32(1)) if is_flat else (low, white / (high - low))
        for y in range(len(frame)):
            row = frame[y, channel]
            for x in range(len(row)):
                row[x] = _clamp((row[x] - low) * gain, _F32(0), white)


@inner
def _levels(levels: np.ndarray, row: np.ndarray, white: float, of_bytes: bool) -> None:
    gain, offset = _F32(255 if of_bytes else 255.999) / white, _F32(0.5 * of_bytes)
    for x in range(len(row)):
        value = row[x] * gain + offset
        levels[x] = np.int32(min(value, _F32(255)) if value > 0 else _F32(0))


@inner
def _count_of_nan(row: np.ndarray) -> np.int32:
    count = np.int32(0)
    for x in range(len(row)):
        count = np.int32(count + np.int32(row[x] != row[x]))
    return count


@inner
def _equalize(
    frame: np.ndarray, white: float, of_bytes: bool, counts: np.ndarray, levels: np.ndarray
) -> None:
    """`counts` (4, 256) has a row for every fourth pixel, so that equal ones need not wait."""
    height, channels, width = frame.shape
    for channel in range(channels):
        for level in range(256):
            counts[0, level] = counts[1, level] = counts[2, level] = counts[3, level] = 0
        for y in range(height):
            counts[0, 0] -= _count_of_nan(frame[y, channel])  # whose level is 0
            _levels(levels, frame[y, channel], white, of_bytes)
            for x in range(width):
                counts[x & 3, np.uint32(levels[x])] += 1
        darker = step = 0
        for level in range(256):
            count = counts[0, level] + counts[1, level] + counts[2, level] + counts[3, level]
            counts[0, level], step = darker, darker // 255 if count else step
            darker += count
        for level in range(256):
            counts[0, level] = min((counts[0, level] + step // 2) // step, 255) if step else level
        for y in range(height):
            row = frame[y, channel]
            _levels(levels, row, white, of_bytes)
            for x in range(width):
                spread = _F32(counts[0, np.uint32(levels[x])]) * (white / _F32(255))
                row[x] = spread + _F32(0) * row[x]  # NaN stays NaN
