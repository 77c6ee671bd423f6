"""The rows of a warp, read from the source where it lies.

A stretch of a row takes three loops. The first finds each pixel's place and weights, the second
fetches its neighbours in pairs, and the third blends those. Only the second is not vectorised.

A pixel near the edge takes the nearest square of taps that lies inside the source, and weighs them
by their real distances. What is missing to 1 is the share of the fill, so no loop tests for an edge.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numba import types

from ..taps import LEAST_WEIGHT, WARP_CUBIC
from .blocks import BLOCK_TYPE, Block, address_of, array_at, keep_alive, span
from .edges import WRAP, ZEROS, fold_positions
from .host import inner
from .parts import REAL, WHOLE, Variant, part
from .sums import cubic, holds_nan
from .values import load, only_for, only_for_floats
from .vectors import add_scaled, read_four_floats, read_word, scaled, write

STRETCH = 256
_F32, _U64 = np.float32, np.uint64
# The rows of the weights: four taps across, four down, and the fill's share.
_DOWN, _OUTSIDE = 4 * STRETCH, 8 * STRETCH


class Reading(NamedTuple):
    """How one sample is warped."""

    matrix: tuple[float, ...]
    """Nine entries, row by row."""
    shifts: int
    """The address of its (2, H, W), or 0."""
    height: int
    """The output's."""
    reach: int
    """0 for nearest, 1 for bilinear and 2 for bicubic."""
    padding: int
    fill: int
    """The address of a pixel of floats."""
    margin: int
    """So many pixels on each side of the source show what the padding does."""


READING = types.NamedTuple((types.UniTuple(REAL, 9), *[WHOLE] * 6), Reading)


@inner
def matrix_of(matrix: np.ndarray) -> tuple[float, ...]:
    is_affine = len(matrix) == 2
    depth = (0.0, 0.0, 1.0) if is_affine else (matrix[2, 0], matrix[2, 1], matrix[2, 2])
    across = matrix[0, 0], matrix[0, 1], matrix[0, 2]
    down = matrix[1, 0], matrix[1, 1], matrix[1, 2]
    return across + down + depth


@inner
def margin_for(source: Block, reach: int, padding: int) -> int:
    """What a source needs around it. Bilinear taps can do without, by reading at its very edge,
    unless the image wraps."""
    is_too_small = min(source.height, source.width) < 2 * reach
    needs_padding = padding != ZEROS if reach == 2 else padding == WRAP
    return 2 * reach if is_too_small or needs_padding else 0


@inner
def is_rgb_bytes(values: np.ndarray, source: Block) -> bool:
    return values.itemsize == 1 and source.channels == 3 and source.pixel_step == 3


@part(BLOCK_TYPE, WHOLE, BLOCK_TYPE, READING)
def warp_rows(variant: Variant, band: Block, top: int, source: Block, reading: Reading) -> None:
    """The output's rows from `top` on. The source is in planes, or has the bytes of RGB together
    for a bilinear warp. Two of its values make a `variant.pair`."""
    values = array_at(variant.source, source.address, source.length)
    frame = array_at(variant.real, band.address, band.length)
    fill = array_at(variant.real, reading.fill, band.channels)
    positions, all_places = np.empty(2 * STRETCH), np.empty(STRETCH, np.int32)
    weights, fetched = np.empty(9 * STRETCH, variant.real), np.empty(4 * STRETCH, np.uint64)
    for left in range(0, band.width, STRETCH):
        count = min(STRETCH, band.width - left)
        across, down = span(positions, 0, count), span(positions, STRETCH, count)
        places = span(all_places, 0, count)
        for y in range(band.height):
            find_positions(variant.real, across, down, reading, top + y, left, band.width)
            _locate(places, weights, across, down, source, reading)
            to = band.start + y * band.row_step + left
            if reading.reach == 1 and is_rgb_bytes(values, source):
                _fetch_rgb(values, source, places, fetched)
            for channel in range(band.channels):
                row = span(frame, to + channel * band.channel_step, count)
                first = source.start + channel * source.channel_step
                plane = span(values, first, len(values) - first)
                if reading.reach == 0:
                    _nearest(row, plane, places, weights, fill[channel])
                elif reading.reach == 2:
                    _bicubic(row, plane, source.row_step, places, weights, fetched, fill[channel])
                elif is_rgb_bytes(values, source):
                    _bilinear_rgb(values, row, channel, weights, fetched, fill[channel])
                else:
                    pairs = array_at(variant.pair, address_of(fetched), 2 * STRETCH)
                    _bilinear(row, plane, source.row_step, places, weights, pairs, fill[channel])
                _confine_nan(
                    plane, row, source.row_step, places, weights, reading.reach, fill[channel]
                )
    keep_alive(positions)
    keep_alive(all_places)


@inner
def find_positions(
    real: Any, across: np.ndarray, down: np.ndarray, reading: Reading, y: int, left: int, width: int
) -> None:
    """The x and y that the output's pixels from (`left`, `y`) on read, in a row of `width`."""
    xx, xy, x0, yx, yy, y0, wx, wy, w0 = reading.matrix
    x0, y0, w0 = xy * y + x0, yy * y + y0, wy * y + w0
    if wx == 0 and w0 == 1:
        for x in range(len(across)):
            column = np.float64(np.int32(left + x))
            across[x], down[x] = xx * column + x0, yx * column + y0
    else:
        for x in range(len(across)):
            column = np.float64(np.int32(left + x))
            depth = wx * column + w0
            across[x], down[x] = (xx * column + x0) / depth, (yx * column + y0) / depth
    if reading.shifts:
        shifts = array_at(real, reading.shifts, 2 * reading.height * width)
        to_the_right = span(shifts, y * width + left, len(across))
        downwards = span(shifts, (reading.height + y) * width + left, len(across))
        for x in range(len(across)):
            across[x] += to_the_right[x]
            down[x] += downwards[x]


@inner
def _locate(
    places: np.ndarray,
    weights: np.ndarray,
    across: np.ndarray,
    down: np.ndarray,
    source: Block,
    reading: Reading,
) -> None:
    """Each pixel's first tap in a plane of the source, and its weights."""
    count = len(places)
    outside = span(weights, _OUTSIDE, count)
    for x in range(count):
        places[x], outside[x] = 0, 1
    for axis in range(2):
        positions = down if axis else across
        length = source.height if axis else source.width
        step = source.row_step if axis else source.pixel_step
        own = span(weights, _DOWN * axis, 4 * STRETCH)
        _place_along(places, own, positions, length, step, reading)
        _weigh_along(own, outside, reading.reach)
    for x in range(count):
        outside[x] = _F32(1) - outside[x]


@inner
def _place_along(
    places: np.ndarray,
    offsets: np.ndarray,
    positions: np.ndarray,
    length: int,
    step: int,
    reading: Reading,
) -> None:
    """Add one axis to the places. `offsets` gets how far past its first tap each position lies."""
    reach, margin = reading.reach, reading.margin
    inner_length = length - 2 * margin
    for x in range(0 if reach else len(positions)):
        positions[x] = np.rint(positions[x])
    fold_positions(positions, inner_length, reading.padding)
    beyond = max(reach, 1) if reading.padding == ZEROS or margin else 0
    low, high = float(-beyond), float(inner_length - 1 + beyond)
    before, last = float(max(reach - 1, 0)), float(length - max(2 * reach, 1))
    for x in range(len(positions)):
        position = positions[x] if positions[x] > low else low  # a NaN too
        position = (position if position < high else high) + margin
        first = np.floor(position) - before
        first = first if first > 0 else 0.0
        first = first if first < last else last
        offsets[x] = position - first
        places[x] += np.int32(first) * np.int32(step)


@inner
def _weigh_along(weights: np.ndarray, inside: np.ndarray, reach: int) -> None:
    """From the offsets in the first row to a row for each tap. `inside` is multiplied by their
    sum, which is exactly 1 away from the edges."""
    count, zero, one, two = len(inside), _F32(0), _F32(1), _F32(2)
    first, second = span(weights, 0, count), span(weights, STRETCH, count)
    if reach == 0:
        for x in range(count):
            inside[x] = inside[x] if first[x] == 0 else zero
    elif reach == 1:
        for x in range(count):
            offset = first[x]
            near, far = one - abs(offset), one - abs(offset - one)
            first[x] = near = near if near > 0 else zero
            second[x] = far = far if far > 0 else zero
            inside[x] *= one if (offset >= 0) & (offset <= 1) else near + far
    else:
        third, fourth = span(weights, 2 * STRETCH, count), span(weights, 3 * STRETCH, count)
        for x in range(count):
            offset = first[x]
            first[x], second[x] = _response(offset), _response(offset - one)
            third[x], fourth[x] = _response(offset - two), _response(offset - two - one)
            total = first[x] + second[x] + third[x] + fourth[x]
            inside[x] *= one if (offset >= 1) & (offset <= 2) else total


@partial(inner, forceinline=True)
def _response(offset: float) -> float:
    distance = abs(offset)
    return cubic(distance if distance < 2 else _F32(2), _F32(WARP_CUBIC))


@inner
def _nearest(
    row: np.ndarray, plane: np.ndarray, places: np.ndarray, weights: np.ndarray, fill: float
) -> None:
    outside = span(weights, _OUTSIDE, len(row))
    for x in range(len(row)):
        row[x] = fill if outside[x] else load(plane[np.uint32(places[x])])


@partial(inner, forceinline=True, fastmath={"contract"})
def _blend(four: tuple[Any, ...], weights: np.ndarray, x: int, fill: float) -> Any:
    """The neighbours at the top left, top right, bottom left and bottom right."""
    left, right = weights[x], weights[STRETCH + x]
    upper, lower = four[0] * left + four[1] * right, four[2] * left + four[3] * right
    inside = upper * weights[_DOWN + x] + lower * weights[_DOWN + STRETCH + x]
    return inside + fill * weights[_OUTSIDE + x]


@inner
def _bilinear(
    row: np.ndarray,
    plane: np.ndarray,
    below: int,
    places: np.ndarray,
    weights: np.ndarray,
    pairs: np.ndarray,
    fill: float,
) -> None:
    for x in range(len(places)):
        pairs[x] = read_word(plane, places[x], pairs)
        pairs[STRETCH + x] = read_word(plane, places[x] + below, pairs)
    taps = array_at(plane.dtype, address_of(pairs), 4 * STRETCH)
    for x in range(len(row)):
        upper, lower = _U64(2 * x), _U64(2 * (STRETCH + x))
        four = taps[upper], taps[upper + _U64(1)], taps[lower], taps[lower + _U64(1)]
        row[x] = _blend(
            (load(four[0]), load(four[1]), load(four[2]), load(four[3])), weights, x, fill
        )


@only_for(types.Integer)
def _fetch_rgb(values: np.ndarray, source: Block, places: np.ndarray, words: np.ndarray) -> bool:
    """Two pixels are six bytes. The lower word begins two bytes early, so neither leaves the
    image."""
    upper, lower = source.start, source.start + source.row_step - 2
    for x in range(len(places)):
        words[x] = read_word(values, upper + places[x], words)
        words[STRETCH + x] = read_word(values, lower + places[x], words)
    return True


@only_for(types.Integer)
def _bilinear_rgb(
    values: np.ndarray,
    row: np.ndarray,
    channel: int,
    weights: np.ndarray,
    words: np.ndarray,
    fill: float,
) -> bool:
    upper_shift, lower_shift = _U64(8 * channel), _U64(8 * channel + 16)
    for x in range(len(row)):
        # Four bytes from the channel's own hold it for both pixels, at their two ends.
        upper, lower = (
            np.uint32(words[x] >> upper_shift),
            np.uint32(words[STRETCH + x] >> lower_shift),
        )
        four = (
            _byte(upper),
            _byte(upper >> np.uint32(24)),
            _byte(lower),
            _byte(lower >> np.uint32(24)),
        )
        row[x] = _blend(four, weights, x, fill)
    return True


@partial(inner, forceinline=True)
def _byte(word: Any) -> Any:
    return _F32(np.int32(np.uint8(word)))


@inner
def _bicubic(
    row: np.ndarray,
    plane: np.ndarray,
    below: int,
    places: np.ndarray,
    weights: np.ndarray,
    scratch: np.ndarray,
    fill: float,
) -> None:
    """Down the four columns at once, and then across their sums."""
    sums = array_at(row.dtype, address_of(scratch), 4 * STRETCH)
    for x in range(len(row)):
        total = scaled(read_four_floats(plane, places[x]), weights[_DOWN + x])
        for tap in range(1, 4):
            line = read_four_floats(plane, places[x] + tap * below)
            total = add_scaled(total, line, weights[_DOWN + tap * STRETCH + x])
        write(sums, 4 * x, total)
    for x in range(len(row)):
        value = fill * weights[_OUTSIDE + x]
        for tap in range(4):
            value += sums[_U64(4 * x + tap)] * weights[_U64(tap * STRETCH + x)]
        row[x] = value


@only_for_floats
def _confine_nan(
    plane: np.ndarray,
    row: np.ndarray,
    below: int,
    places: np.ndarray,
    weights: np.ndarray,
    reach: int,
    fill: float,
) -> bool:
    """A weight of zero passes on a NaN too. So each value that came out as NaN is worked out again,
    from only the pixels that it really reads."""
    for x in range(len(row) if reach and holds_nan(row) else 0):
        if row[x] == row[x]:
            continue
        total = fill * weights[_OUTSIDE + x]
        for down in range(2 * reach):
            for across in range(2 * reach):
                weight = weights[across * STRETCH + x] * weights[_DOWN + down * STRETCH + x]
                if abs(weight) >= LEAST_WEIGHT:
                    total += weight * plane[places[x] + down * below + across]
        row[x] = total
    return True
