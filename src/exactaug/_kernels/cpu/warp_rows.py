"""One output row of an affine warp, for all channels, on the CPU."""

import numpy as np

from ..taps import FARTHEST, PADDING_MODES
from .host import inner
from .values import load
from .vectors import LANES, lerp, read, write

_ZEROS, _BORDER, _REFLECTION, _WRAP, _MIRROR = range(len(PADDING_MODES))
# Wide enough that both taps of a position outside the image can lie in the border.
BORDER_WIDTH = 2


@inner
def fold(index: int, length: int, padding: int) -> int:
    if 0 <= index < length:
        return index
    if padding == _ZEROS:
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
    return fold(int(np.rint(min(max(position, -FARTHEST), FARTHEST))), length, padding)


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
                rows[channel, x] = 0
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
def pad(
    padded: np.ndarray, image: np.ndarray, height: int, width: int, interleaved: bool, padding: int
) -> None:
    """The image as interleaved floats inside a border, which is left at zero or filled as
    `padding` says. Interpolation then needs no test for the edges."""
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
        for beyond in range(BORDER_WIDTH if padding != _ZEROS else 0):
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
def bilinear_row(
    rows: np.ndarray,
    padded: np.ndarray,
    matrix: np.ndarray,
    y: int,
    height: int,
    width: int,
    padding: int,
    places: np.ndarray,
    fractions: np.ndarray,
    line: np.ndarray,
) -> None:
    """`places`, `fractions` and `line` are scratch."""
    xx, yx = matrix[0, 0], matrix[1, 0]
    x0, y0 = matrix[0, 1] * y + matrix[0, 2], matrix[1, 1] * y + matrix[1, 2]
    stride = width + 2 * BORDER_WIDTH
    origin, repeats = float(BORDER_WIDTH * (stride + 1)), padding > _BORDER
    for x in range(rows.shape[1]):
        column, row = xx * np.int32(x) + x0, yx * np.int32(x) + y0
        if repeats:
            column, row = (
                _into_one_period(column, width, padding),
                _into_one_period(row, height, padding),
            )
        # In this order a NaN goes to the border too.
        column = min(column, float(width)) if column > -BORDER_WIDTH else -BORDER_WIDTH
        row = min(row, float(height)) if row > -BORDER_WIDTH else -BORDER_WIDTH
        left, top = np.floor(column), np.floor(row)
        places[x] = np.int32(top * stride + left + origin)
        fractions[0, x], fractions[1, x] = column - left, row - top
    channels = rows.shape[0]
    below = stride * channels
    # A vector that reaches past its pixel is overwritten by the next pixel, or by the earlier
    # vectors of that pixel, which therefore come later.
    for first in range((channels - 1) // LANES * LANES, -1, -LANES):
        for x in range(rows.shape[1]):
            at, across = places[x] * channels + first, fractions[0, x]
            upper = lerp(read(padded, at), read(padded, at + channels), across)
            lower = lerp(read(padded, at + below), read(padded, at + below + channels), across)
            write(line, x * channels + first, lerp(upper, lower, fractions[1, x]))
    read_span(rows, 0, rows.shape[1], line, 0, True, True)
