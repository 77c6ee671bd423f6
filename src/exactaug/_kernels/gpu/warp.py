"""Resampling on a GPU: a tile of a warp, or of an antialiased resize.

`image` points at a sample's first channel of three. From there, pixels lie `step` apart and
channels `plane` apart. `REACH` is the place of the interpolation in `INTERPOLATIONS`.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..._core.tensors import constant
from .. import taps
from .tiles import load_triple
from .values import clamp_index, round_even

ZEROS, _BORDER, _REFLECTION, _WRAP, MIRROR = map(tl.constexpr, range(len(taps.PADDING_MODES)))
_FARTHEST, _NUDGE = tl.constexpr(taps.FARTHEST), tl.constexpr(taps.NUDGE)
_WARP_CUBIC, _RESIZE_CUBIC = tl.constexpr(taps.WARP_CUBIC), tl.constexpr(taps.RESIZE_CUBIC)
LEAST_WEIGHT = tl.constexpr(taps.LEAST_WEIGHT)
# Past this side, float32 holds a coordinate to less than a thousandth of a pixel.
_LONGEST_IN_FLOAT32 = 4096


def coordinate_type(*sides: int) -> tl.dtype:
    return tl.float64 if max(sides) > _LONGEST_IN_FLOAT32 else tl.float32


def outside_colour(fill: tuple[float, ...], images: Tensor) -> Tensor | None:
    """A value for each channel, or None for black."""
    if not fill:
        return None
    like = images.new_empty(0, dtype=torch.float32)
    return constant(fill * (images.shape[1] // len(fill)), like)


@triton.jit
def warped(
    image: tl.tensor,
    step: tl.tensor,
    plane: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    scale: tl.tensor,
    matrix: tl.tensor,
    shifts: tl.tensor,
    area: tl.tensor,
    outside: tl.tensor,
    x: tl.tensor,
    y: tl.tensor,
    wanted: tl.tensor,
    channel: tl.tensor,
    CHANNELS: tl.constexpr,
    REACH: tl.constexpr,
    PADDING: tl.constexpr,
    REAL: tl.constexpr,
    IS_PERSPECTIVE: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    left, across, top, down = positions(
        matrix, shifts, area, x, y, wanted, REACH, REAL, IS_PERSPECTIVE
    )
    r = tl.full(x.shape, 0, tl.float32)
    g, b, missing = r, r, r
    first: tl.constexpr = -1 if REACH == 2 else 0
    for row in tl.static_range(first, REACH + 1):
        i = fold(top + row, height, PADDING)
        row_weight = _response(row - down, REACH, _WARP_CUBIC)
        for column in tl.static_range(first, REACH + 1):
            j = fold(left + column, width, PADDING)
            weight = row_weight * _response(column - across, REACH, _WARP_CUBIC)
            is_inside = (i >= 0) & (j >= 0)
            is_read = wanted & is_inside & (tl.abs(weight) >= LEAST_WEIGHT)  # or a NaN would pass
            tap_r, tap_g, tap_b = load_triple(
                image + (i * width + j) * step, plane, is_read, channel, CHANNELS
            )
            r, g, b = r + weight * tap_r, g + weight * tap_g, b + weight * tap_b
            missing += tl.where(is_inside, 0.0, weight)
    r, g, b = r * scale, g * scale, b * scale
    if outside is not None:
        fill_r, fill_g, fill_b = load_triple(
            outside + channel, 1, channel < CHANNELS, channel, CHANNELS
        )
        r, g, b = r + missing * fill_r, g + missing * fill_g, b + missing * fill_b
    return r, g, b


@triton.jit
def resized(
    image: tl.tensor,
    step: tl.tensor,
    plane: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    scale: tl.tensor,
    window: tl.tensor,
    x: tl.tensor,
    y: tl.tensor,
    wanted: tl.tensor,
    channel: tl.tensor,
    CHANNELS: tl.constexpr,
    REACH: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """As `taps.window_taps` on both axes, with only as many taps as this sample's window needs."""
    top, down, row_pitch, rows, low_row, high_row = _window_axis(window, y, height, REACH)
    left, across, pitch, columns, low, high = _window_axis(window + 4, x, width, REACH)
    middle_row = clamp_index(top + (0.5 - down).to(tl.int32) if REACH else top, low_row, high_row)
    middle = clamp_index(left + (0.5 - across).to(tl.int32) if REACH else left, low, high)
    nearest = image + (middle_row * width + middle) * step
    r, g, b = load_triple(nearest, plane, wanted, channel, CHANNELS)
    if REACH > 0:
        # Differences from the nearest pixel keep a flat image exactly flat. Autocontrast would
        # stretch any round-off to the whole range.
        zeros = tl.full(x.shape, 0, tl.float32)
        sum_r, sum_g, sum_b, total = zeros, zeros, zeros, zeros
        for row in range(rows):
            i = top + row
            row_weight = _response((down + row) * row_pitch, REACH, _RESIZE_CUBIC)
            has_row = wanted & (i >= low_row) & (i <= high_row)
            has_row &= tl.abs(row_weight) >= LEAST_WEIGHT
            # Each row is summed by itself, so that a strong reduction does not pile up round-off.
            row_r, row_g, row_b, row_total = zeros, zeros, zeros, zeros
            for column in range(columns):
                j = left + column
                weight = _response((across + column) * pitch, REACH, _RESIZE_CUBIC)
                read = has_row & (j >= low) & (j <= high) & (tl.abs(weight) >= LEAST_WEIGHT)
                weight = tl.where(read, weight, 0.0)
                tap_r, tap_g, tap_b = load_triple(
                    image + (i * width + j) * step, plane, read, channel, CHANNELS
                )
                row_r += weight * (tap_r - r)
                row_g += weight * (tap_g - g)
                row_b += weight * (tap_b - b)
                row_total += weight
            sum_r += row_weight * row_r
            sum_g += row_weight * row_g
            sum_b += row_weight * row_b
            total += row_weight * row_total
        total = tl.where(total == 0, 1.0, total)
        r, g, b = r + sum_r / total, g + sum_g / total, b + sum_b / total
    return r * scale, g * scale, b * scale


@triton.jit
def positions(
    matrix: tl.tensor,
    shifts: tl.tensor,
    area: tl.tensor,
    x: tl.tensor,
    y: tl.tensor,
    wanted: tl.tensor,
    REACH: tl.constexpr,
    REAL: tl.constexpr,
    IS_PERSPECTIVE: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    """The column that each output reads and how far past it, and then the same for the row.
    `shifts` point at each output's shift across, and `area` further on lies its shift down."""
    # A policy's shears put whole rows on ties. Images and masks must break those alike, whichever
    # back end moves them, so the nearest pixel is found in the table's own precision.
    real: tl.constexpr = matrix.dtype.element_ty if REACH == 0 else REAL
    across, down = _times(matrix, x, y, real), _times(matrix + 3, x, y, real)
    if IS_PERSPECTIVE:
        depth = _times(matrix + 6, x, y, real)
        across, down = across / depth, down / depth
    if shifts is not None:
        across += tl.load(shifts, wanted, 0).to(real)
        down += tl.load(shifts + area, wanted, 0).to(real)
    column, past_column = _pixel_at(across, REACH)
    row, past_row = _pixel_at(down, REACH)
    return column, past_column, row, past_row


@triton.jit
def _times(row: tl.tensor, x: tl.tensor, y: tl.tensor, REAL: tl.constexpr) -> tl.tensor:
    return tl.load(row).to(REAL) * x + (tl.load(row + 1).to(REAL) * y + tl.load(row + 2).to(REAL))


@triton.jit
def _pixel_at(position: tl.tensor, REACH: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    position = tl.minimum(tl.where(position > -_FARTHEST, position, -_FARTHEST), _FARTHEST)
    whole = round_even(position) if REACH == 0 else tl.floor(position)
    return whole.to(tl.int32), (position - whole).to(tl.float32)


@triton.jit
def nearest_in_window(window: tl.tensor, output: tl.tensor, length: tl.tensor) -> tl.tensor:
    first, _offset, _pitch, _count, low, high = _window_axis(window, output, length, 0)
    return clamp_index(first, low, high)


@triton.jit
def _window_axis(
    window: tl.tensor, output: tl.tensor, length: tl.tensor, REACH: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """Each output's first tap and its offset from the centre; one over the filter's width, and the
    count of taps; and the first and last pixel that may be read, which lie inside the image."""
    # The centres keep the table's precision, since float32 would lose the nudge.
    stride = tl.load(window + 1)
    centre = (output.to(stride.dtype) + 0.5) * stride + tl.load(window)
    spread = tl.maximum(tl.abs(stride), 1.0)
    if REACH == 0:
        first = tl.floor(centre + _NUDGE)
    else:
        centre -= 0.5
        first = tl.floor(centre - REACH * spread) + 1
    low = clamp_index(tl.load(window + 2).to(tl.int32), 0, length - 1)
    high = clamp_index(tl.load(window + 3).to(tl.int32) - 1, low, length - 1)
    count = tl.minimum(tl.ceil(2 * REACH * spread).to(tl.int32), 2 * REACH * length)
    offset, pitch = (first - centre).to(tl.float32), 1 / spread.to(tl.float32)
    return first.to(tl.int32), offset, pitch, count, low, high


@triton.jit
def _response(offsets: tl.tensor, REACH: tl.constexpr, A: tl.constexpr) -> tl.tensor:
    """As `taps._response`. The nearest pixel has all the weight."""
    x = tl.minimum(tl.abs(offsets), REACH)
    if REACH == 0:
        weight = tl.full(x.shape, 1, tl.float32)
    elif REACH == 1:
        weight = 1 - x
    else:
        near, far = (x * (A + 2) - (A + 3)) * x * x + 1, (x - 1) * (x - 2) * (x - 2) * A
        weight = tl.where(x < 1, near, far)
    return weight


@triton.jit
def fold(index: tl.tensor, length: tl.tensor, PADDING: tl.constexpr) -> tl.tensor:
    """As `taps.fold`."""
    if PADDING == ZEROS:
        folded = tl.where((index >= 0) & (index < length), index, -1)
    elif PADDING == _BORDER:
        folded = clamp_index(index, 0, length - 1)
    elif PADDING == _WRAP:
        folded = (index % length + length) % length
    else:
        repeats = 1 if PADDING == _REFLECTION else 0
        period = tl.maximum(2 * (length - 1 + repeats), 1)
        index = (index % period + period) % period
        folded = tl.where(index < length, index, period - repeats - index)
    return folded
