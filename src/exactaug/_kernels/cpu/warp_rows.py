"""One output row of a warp, for all channels, on the CPU."""

from functools import partial
from typing import Any

import numpy as np
from torch import Tensor

from ..taps import FARTHEST, LEAST_WEIGHT, PADDING_MODES, WARP_CUBIC
from .host import inner, table
from .values import load, only_for_floats
from .vectors import LANES, add_scaled, lerp, read, scaled, write

ZEROS, _BORDER, _REFLECTION, _WRAP, MIRROR = range(len(PADDING_MODES))
# Wide enough that all four taps of a position outside the image can lie in the border.
BORDER_WIDTH = 4


def shift_table(shifts: Tensor | None, count: int, kind: type) -> np.ndarray:
    return np.empty((count, 2, 0, 0), kind) if shifts is None else table(shifts, kind)


@inner
def fold(index: int, length: int, padding: int) -> int:
    if 0 <= index < length:
        return index
    if padding == ZEROS:
        return -1
    if padding == _BORDER or length == 1:
        return min(max(index, 0), length - 1)
    if padding == _WRAP:
        return index % length
    repeats = 1 if padding == _REFLECTION else 0
    period = 2 * (length - 1 + repeats)
    index %= period
    return index if index < length else period - repeats - index


@inner
def nearest_index(position: float, length: int, padding: int) -> int:
    position = min(position, FARTHEST) if position > -FARTHEST else -FARTHEST  # a NaN too
    return fold(int(np.rint(position)), length, padding)


@inner
def read_span(
    rows: np.ndarray,
    left: int,
    count: int,
    image: np.ndarray,
    pixel: int,
    forwards: bool,
    interleaved: bool,
) -> None:
    """rows[:, left : left + count] from the pixels that follow or precede `pixel`."""
    channels = rows.shape[0]
    first, plane, length = np.uint64(left), len(image) // channels, np.uint64(count)
    if interleaved and channels == 3 and forwards:
        for x in range(count):
            at, start = first + np.uint64(x), np.uint64(3 * pixel) + np.uint64(3 * x)
            rows[0, at] = load(image[start])
            rows[1, at] = load(image[start + np.uint64(1)])
            rows[2, at] = load(image[start + np.uint64(2)])
        return
    for channel in range(channels):
        start = np.uint64(channel * plane + pixel)
        if interleaved and channels > 1:
            for x in range(count):
                place = (pixel + x if forwards else pixel - x) * channels + channel
                rows[channel, np.uint64(left + x)] = load(image[np.uint64(place)])
        elif forwards:
            for step in range(length):
                rows[channel, first + step] = load(image[start + step])
        else:
            for step in range(length):
                rows[channel, first + step] = load(image[start - step])


@inner
def nearest_row(
    rows: np.ndarray,
    image: np.ndarray,
    matrix: np.ndarray,
    y: int,
    height: int,
    width: int,
    interleaved: bool,
    padding: int,
    fill: np.ndarray,
) -> None:
    channels, out_width = rows.shape
    xx, yx = matrix[0, 0], matrix[1, 0]
    x0, y0 = matrix[0, 1] * y + matrix[0, 2], matrix[1, 1] * y + matrix[1, 2]
    left = right = 0
    if yx == 0 and abs(xx) == 1 and x0 == np.rint(x0) and abs(x0) < FARTHEST:
        # A crop or a flip: the part inside the image is a run of neighbours.
        row, origin = nearest_index(y0, height, padding), int(x0)
        left = max(0, -origin if xx > 0 else origin - width + 1)
        right = min(out_width, width - origin if xx > 0 else origin + 1)
        if row >= 0 and left < right:
            pixel = row * width + origin + int(xx) * left
            read_span(rows, left, right - left, image, pixel, xx > 0, interleaved)
        else:
            left = right = 0
    step, plane = (channels, 1) if interleaved else (1, height * width)
    for outside in range(out_width - (right - left)):
        x = outside if outside < left else outside + right - left
        column = nearest_index(xx * x + x0, width, padding)
        row = nearest_index(yx * x + y0, height, padding)
        for channel in range(channels):
            if row < 0 or column < 0:
                rows[channel, x] = fill[channel]
            else:
                place = channel * plane + (row * width + column) * step
                rows[channel, x] = load(image[np.uint64(place)])


@inner
def interleave(
    line: np.ndarray, first: int, image: np.ndarray, pixel: int, count: int, channels: int
) -> None:
    """`count` pixels of a planar image, as floats with their channels together, to line[first:]."""
    to, start, plane = np.uint64(first), np.uint64(pixel), np.uint64(len(image) // channels)
    if channels == 1:
        for x in range(count):
            line[to + np.uint64(x)] = load(image[start + np.uint64(x)])
    elif channels == 3:
        for x in range(count):
            at, place = start + np.uint64(x), to + np.uint64(3 * x)
            line[place] = load(image[at])
            line[place + np.uint64(1)] = load(image[at + plane])
            line[place + np.uint64(2)] = load(image[at + plane + plane])
    else:
        for channel in range(channels):
            for x in range(count):
                line[first + x * channels + channel] = load(
                    image[start + np.uint64(channel) * plane + np.uint64(x)]
                )


@inner
def fill_border(padded: np.ndarray, height: int, width: int, fill: np.ndarray) -> None:
    stride, channels = width + 2 * BORDER_WIDTH, len(fill)
    for y in range(height + 2 * BORDER_WIDTH):
        skipped = width if BORDER_WIDTH <= y < height + BORDER_WIDTH else 0
        for outside in range(stride - skipped):
            x = outside if outside < BORDER_WIDTH else outside + skipped
            for channel in range(channels):
                padded[(y * stride + x) * channels + channel] = fill[channel]


@inner
def pad(
    padded: np.ndarray, image: np.ndarray, height: int, width: int, interleaved: bool, padding: int
) -> None:
    """The image as interleaved floats inside a border, which `fill_border` has filled or
    `padding` says how to. Interpolation then needs no test for the edges."""
    channels = len(image) // (height * width)
    for y in range(-BORDER_WIDTH, height + BORDER_WIDTH):
        row = fold(y, height, padding)
        origin = ((y + BORDER_WIDTH) * (width + 2 * BORDER_WIDTH) + BORDER_WIDTH) * channels
        if row < 0:
            continue
        if interleaved:
            interleave(padded, origin, image, row * width * channels, width * channels, 1)
        else:
            interleave(padded, origin, image, row * width, width, channels)
        for beyond in range(BORDER_WIDTH if padding != ZEROS else 0):
            for x in (-1 - beyond, width + beyond):
                inside = origin + fold(x, width, padding) * channels
                for channel in range(channels):
                    padded[origin + x * channels + channel] = padded[inside + channel]


@inner
def _into_one_period(position: float, length: int, padding: int) -> float:
    if length == 1:
        return 0.0
    position = min(max(position, -FARTHEST), FARTHEST)
    if padding == _WRAP:
        return position - np.floor(position / length) * length
    margin = 0.5 if padding == _REFLECTION else 0.0
    period = 2 * (length - 1 + 2 * margin)
    return abs(position + margin - np.rint((position + margin) / period) * period) - margin


@inner
def cubic(distance: float, a: float) -> Any:
    """Keys's kernel, for a distance up to 2."""
    one, two = np.float32(1), np.float32(2)
    near = ((a + two) * distance - (a + two + one)) * distance * distance + one
    return near if distance < 1 else a * (distance - one) * (distance - two) * (distance - two)


@inner
def bent_positions(positions: np.ndarray, matrix: np.ndarray, shifts: np.ndarray, y: int) -> None:
    """Rows 0 and 1 get the x and y that the output's row `y` reads. `shifts` may be empty."""
    for axis in range(len(matrix)):
        line, step, start = positions[axis], matrix[axis, 0], matrix[axis, 1] * y + matrix[axis, 2]
        for x in range(len(line)):
            line[x] = step * np.int32(x) + start
    for axis in range(2):
        line, depths = positions[axis], positions[2]
        for x in range(len(line) if len(matrix) == 3 else 0):
            line[x] /= depths[x]
        for x in range(shifts.shape[2]):
            line[x] += shifts[axis, y, x]


@inner
def _clamped(position: float, length: int) -> float:
    """In this order a NaN goes to the border too."""
    return min(position, length + 1.0) if position > -2 else -2.0


@inner
def locate_affine(
    matrix: np.ndarray, y: int, reading: tuple[int, int, int, int], scratch: tuple[np.ndarray, ...]
) -> None:
    """`locate` for a warp that neither bends nor repeats the image, in a single pass."""
    (height, width, _, reach), places, fractions = reading, scratch[1], scratch[2]
    xx, yx, stride = matrix[0, 0], matrix[1, 0], width + 2 * BORDER_WIDTH
    x0, y0 = matrix[0, 1] * y + matrix[0, 2], matrix[1, 1] * y + matrix[1, 2]
    origin = float(BORDER_WIDTH * (stride + 1))
    for x in range(len(places)):
        column, row = (
            _clamped(xx * np.int32(x) + x0, width),
            _clamped(yx * np.int32(x) + y0, height),
        )
        left, top = (np.floor(column), np.floor(row)) if reach else (np.rint(column), np.rint(row))
        places[x] = np.int32(top * stride + left + origin)
        fractions[0, x], fractions[1, x] = column - left, row - top


# Inlined, as `padded_row` is: copying their many arguments for each row took a fifth of a warp.
@partial(inner, forceinline=True)
def locate(
    warp: tuple[np.ndarray, ...],
    y: int,
    reading: tuple[int, int, int, int],
    scratch: tuple[np.ndarray, ...],
) -> None:
    """For each pixel of the output's row `y`, its place in the padded image and its fractions."""
    (height, width, padding, reach), (_, places, fractions, _, positions) = reading, scratch
    (matrix, shifts), stride = warp, width + 2 * BORDER_WIDTH
    if len(matrix) == 2 and not shifts.size and padding <= _BORDER:
        locate_affine(matrix, y, reading, scratch)
        return
    bent_positions(positions, matrix, shifts, y)
    across, down, origin = positions[0], positions[1], float(BORDER_WIDTH * (stride + 1))
    for x in range(len(across) if padding > _BORDER else 0):
        across[x] = _into_one_period(across[x], width, padding)
        down[x] = _into_one_period(down[x], height, padding)
    for x in range(len(across)):
        column, row = _clamped(across[x], width), _clamped(down[x], height)
        left, top = (np.floor(column), np.floor(row)) if reach else (np.rint(column), np.rint(row))
        places[x] = np.int32(top * stride + left + origin)
        fractions[0, x], fractions[1, x] = column - left, row - top


@partial(inner, forceinline=True)
def padded_row(
    rows: np.ndarray, reading: tuple[int, int, int, int], scratch: tuple[np.ndarray, ...]
) -> None:
    """From the located pixels. `reach` is 0 for nearest, 1 for bilinear and 2 for bicubic."""
    (_, width, _, reach), (padded, places, fractions, line, _) = reading, scratch
    if reach == 2:
        _cubic_weights(fractions)
    channels = rows.shape[0]
    below = (width + 2 * BORDER_WIDTH) * channels
    # A vector that reaches past its pixel is overwritten by the next pixel, or by the earlier
    # vectors of that pixel, which therefore come later.
    for first in range((channels - 1) // LANES * LANES, -1, -LANES):
        for x in range(rows.shape[1] if reach == 0 else 0):
            write(line, x * channels + first, read(padded, places[x] * channels + first))
        for x in range(rows.shape[1] if reach == 1 else 0):
            at, share = places[x] * channels + first, fractions[0, x]
            upper = lerp(read(padded, at), read(padded, at + channels), share)
            lower = lerp(read(padded, at + below), read(padded, at + below + channels), share)
            write(line, x * channels + first, lerp(upper, lower, fractions[1, x]))
        for x in range(rows.shape[1] if reach == 2 else 0):
            at = (places[x] - 1) * channels + first - below
            four = fractions[2, x], fractions[3, x], fractions[4, x], fractions[5, x]
            total = scaled(_four_taps(padded, at, channels, four), fractions[6, x])
            for tap in range(1, 4):
                along = _four_taps(padded, at + tap * below, channels, four)
                total = add_scaled(total, along, fractions[6 + tap, x])
            write(line, x * channels + first, total)
    read_span(rows, 0, rows.shape[1], line, 0, True, True)


@inner
def holds_nan(values: np.ndarray) -> bool:
    """With no early exit, so that it vectorises."""
    found = np.int32(0)
    for place in range(np.uint64(len(values))):
        found = np.int32(found | np.int32(values[place] != values[place]))
    return found != 0


@only_for_floats
def confine_nan(
    source: np.ndarray,
    rows: np.ndarray,
    reading: tuple[int, int, int, int],
    scratch: tuple[np.ndarray, ...],
) -> bool:
    """After `padded_row`, whose weights of zero pass on a NaN too. Each value that came out as NaN
    is worked out again, from only the pixels that it really reads. `source` gives its type."""
    (_, width, _, reach), (padded, places, fractions, line, _) = reading, scratch
    channels = rows.shape[0]
    if reach == 0 or not holds_nan(line[: rows.size]):
        return False
    stride = width + 2 * BORDER_WIDTH
    for channel in range(channels):
        for x in range(rows.shape[1]):
            if rows[channel, x] == rows[channel, x]:
                continue
            total = 0.0
            for row in range(1 - reach, 1 + reach):
                for column in range(1 - reach, 1 + reach):
                    weight = _response(column - fractions[0, x], reach)
                    weight *= _response(row - fractions[1, x], reach)
                    if abs(weight) >= LEAST_WEIGHT:
                        pixel = places[x] + row * stride + column
                        total += weight * padded[pixel * channels + channel]
            rows[channel, x] = total
    return True


@inner
def _response(offset: float, reach: int) -> float:
    return cubic(abs(offset), WARP_CUBIC) if reach == 2 else 1 - abs(offset)


@inner
def _cubic_weights(fractions: np.ndarray) -> None:
    """Rows 2 to 5 get the weights across from row 0, and rows 6 to 9 those down from row 1."""
    a = fractions.dtype.type(WARP_CUBIC)
    for row in range(8):
        source, target, tap = fractions[row // 4], fractions[2 + row], np.float32(row % 4 - 1)
        for x in range(len(source)):
            target[x] = cubic(abs(source[x] - tap), a)


@inner
def _four_taps(padded: np.ndarray, at: int, step: int, weights: tuple[float, ...]) -> Any:
    total = add_scaled(scaled(read(padded, at), weights[0]), read(padded, at + step), weights[1])
    total = add_scaled(total, read(padded, at + 2 * step), weights[2])
    return add_scaled(total, read(padded, at + 3 * step), weights[3])
