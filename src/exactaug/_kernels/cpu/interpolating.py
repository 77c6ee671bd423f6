"""A stretch of a warp's row, read from the source where it lies, a vector of pixels at a time.

A pixel near the edge takes the nearest square of taps that lies inside the source, and weighs them
by their real distances. What their weights lack of 1 is the share of the fill, so nothing tests for
an edge.
"""

from typing import Any

import numpy as np
from numba import types

from ..taps import LEAST_WEIGHT, WARP_CUBIC
from .blocks import BLOCK_TYPE, Block
from .host import inlined
from .lanes import (
    gather_eight,
    gather_four,
    gather_one,
    gather_two,
    prefetch,
    read,
    write_first,
)
from .parts import WHOLE, Variant, part
from .scratch import array_at, span
from .sums import cubic_pieces
from .values import only_for
from .vectors import LANES, absolute, astype, at_least, at_most, where

# A band is warped in stretches this long, whose sources stay in the first cache from row to row.
STRETCH = 256


@inlined
def _covered(offsets: Any, total: Any, reach: int) -> Any:
    """The `total` of the weights along one axis, as exactly 1 away from the edges."""
    return where((offsets >= reach - 1) & (reach >= offsets), 1, total)


@inlined
def _weighed(real: Any, values: np.ndarray, taps: Any, weights: Any) -> Any:
    """A tap that has no weight passes on no NaN and no infinity."""
    floats = astype(taps, real)
    if values.itemsize > 1:
        is_read = (absolute(weights) >= LEAST_WEIGHT) | (absolute(floats) < np.inf)
        floats = where(is_read, floats, 0)
    return floats * weights


_INTERPOLATING = BLOCK_TYPE, BLOCK_TYPE, types.int32[::1], WHOLE, WHOLE, WHOLE


@inlined
def _offsets_at(real: Any, address: int, x: int) -> tuple[Any, Any]:
    offsets = array_at(real, address, 2 * STRETCH)
    return read(offsets, x), read(offsets, STRETCH + x)


@part(*_INTERPOLATING)
def _nearest(
    variant: Variant,
    row: Block,
    source: Block,
    places: np.ndarray,
    offsets: int,
    outside: int,
    ahead: int,
) -> None:
    """A stretch of one row, from each pixel's first tap in a plane of the source. `offsets` from
    that tap and the pixel `outside` are addresses. What lies `ahead` of a tap is needed soon."""
    real, values = variant.real, array_at(variant.source, source.address, source.length)
    frame, fill = array_at(real, row.address, row.length), array_at(real, outside, row.channels)
    for x in range(0, row.width, LANES):
        count, own = min(LANES, row.width - x), span(places, x, LANES)
        across, down = _offsets_at(real, offsets, x)
        is_inside = absolute(across) + absolute(down) < 0.5
        for channel in range(row.channels):
            (taps,) = gather_one(values, source.start + channel * source.channel_step, own)
            pixels = where(is_inside, astype(taps, real), fill[channel])
            write_first(frame, row.start + channel * row.channel_step + x, count, pixels)


@part(*_INTERPOLATING)
def _bilinear(
    variant: Variant,
    row: Block,
    source: Block,
    places: np.ndarray,
    offsets: int,
    outside: int,
    ahead: int,
) -> None:
    """The source is in planes, or has the three bytes of each pixel together."""
    real, values = variant.real, array_at(variant.source, source.address, source.length)
    frame, fill = array_at(real, row.address, row.length), array_at(real, outside, row.channels)
    if source.pixel_step == 3 and _bilinear_rgb(
        values, source, frame, row, places, offsets, fill, ahead
    ):
        return
    for x in range(0, row.width, LANES):
        count, own = min(LANES, row.width - x), span(places, x, LANES)
        weights = _corner_weights(real, offsets, x)
        for channel in range(row.channels):
            start = source.start + channel * source.channel_step
            prefetch(values, start + own[0] + ahead)
            upper = gather_two(values, start, own)
            lower = gather_two(values, start + source.row_step, own)
            pixels = _blend(real, values, upper + lower, weights, fill[channel])
            write_first(frame, row.start + channel * row.channel_step + x, count, pixels)


@only_for(types.Integer)
def _bilinear_rgb(
    values: np.ndarray,
    source: Block,
    frame: np.ndarray,
    row: Block,
    places: np.ndarray,
    offsets: int,
    fill: np.ndarray,
    ahead: int,
) -> bool:
    """Two pixels are six bytes. The lower eight begin two early, so that none lies outside."""
    real = frame.dtype
    for x in range(0, row.width, LANES):
        count, own = min(LANES, row.width - x), span(places, x, LANES)
        prefetch(values, source.start + own[0] + ahead)
        upper = gather_eight(values, source.start, own)
        lower = gather_eight(values, source.start + source.row_step - 2, own)
        weights = _corner_weights(real, offsets, x)
        red = _blend(real, values, (upper[0], upper[3], lower[2], lower[5]), weights, fill[0])
        green = _blend(real, values, (upper[1], upper[4], lower[3], lower[6]), weights, fill[1])
        blue = _blend(real, values, (upper[2], upper[5], lower[4], lower[7]), weights, fill[2])
        write_first(frame, row.start + x, count, red)
        write_first(frame, row.start + row.channel_step + x, count, green)
        write_first(frame, row.start + 2 * row.channel_step + x, count, blue)
    return True


@inlined
def _corner_weights(real: Any, offsets: int, x: int) -> tuple[Any, ...]:
    """Those of the top left, top right, bottom left and bottom right, and of the fill."""
    across, down = _offsets_at(real, offsets, x)
    left, right = at_least(1 - absolute(across), 0), at_least(1 - absolute(across - 1), 0)
    upper, lower = at_least(1 - absolute(down), 0), at_least(1 - absolute(down - 1), 0)
    outside = 1 - _covered(across, left + right, 1) * _covered(down, upper + lower, 1)
    return left * upper, right * upper, left * lower, right * lower, outside


@inlined
def _blend(real: Any, values: np.ndarray, corners: Any, weights: Any, fill: float) -> Any:
    upper = weights[4] * fill + _weighed(real, values, corners[0], weights[0])
    upper = upper + _weighed(real, values, corners[1], weights[1])
    lower = _weighed(real, values, corners[2], weights[2])
    return upper + (lower + _weighed(real, values, corners[3], weights[3]))


@part(*_INTERPOLATING)
def _bicubic(
    variant: Variant,
    row: Block,
    source: Block,
    places: np.ndarray,
    offsets: int,
    outside: int,
    ahead: int,
) -> None:
    """The source is in planes."""
    real, values = variant.real, array_at(variant.source, source.address, source.length)
    frame, fill = array_at(real, row.address, row.length), array_at(real, outside, row.channels)
    for x in range(0, row.width, LANES):
        count, own = min(LANES, row.width - x), span(places, x, LANES)
        across, down = _offsets_at(real, offsets, x)
        of_columns, inside_across = _cubic_weights(across)
        of_rows, inside_down = _cubic_weights(down)
        for channel in range(row.channels):
            total = (1 - inside_across * inside_down) * fill[channel]
            start = source.start + channel * source.channel_step
            prefetch(values, start + own[0] + ahead)
            for of_row in of_rows:
                taps = gather_four(values, start, own)
                first = _weighed(real, values, taps[0], of_row * of_columns[0])
                second = _weighed(real, values, taps[1], of_row * of_columns[1])
                third = _weighed(real, values, taps[2], of_row * of_columns[2])
                fourth = _weighed(real, values, taps[3], of_row * of_columns[3])
                total = total + (first + second + third + fourth)
                start += source.row_step
            write_first(frame, row.start + channel * row.channel_step + x, count, total)


@inlined
def _cubic_weights(offsets: Any) -> tuple[Any, Any]:
    """The four along one axis, and their total."""
    first, second = _cubic(offsets), _cubic(offsets - 1)
    third, fourth = _cubic(offsets - 2), _cubic(offsets - 3)
    return (first, second, third, fourth), _covered(offsets, first + second + third + fourth, 2)


@inlined
def _cubic(offsets: Any) -> Any:
    distance = at_most(absolute(offsets), 2)
    near, far = cubic_pieces(distance, WARP_CUBIC)
    return where(distance < 1, near, far)


INTERPOLATING = (_nearest, _bilinear, _bicubic)
"""By their reach."""
interpolate = _bilinear
"""A kernel calls any of them by this name."""
