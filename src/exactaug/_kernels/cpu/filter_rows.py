"""Separable filters inside the fused CPU kernel, a row at a time."""

import math
from functools import partial

import numpy as np

from ..taps import LEAST_WEIGHT, NUDGE, RESIZE_CUBIC
from .host import inner
from .values import load, only_for_floats, only_for_numbers
from .vectors import (
    BLOCK,
    LANES,
    PAIR,
    add_scaled,
    pair_sum,
    read,
    read_block,
    read_pair,
    scaled,
    write,
)
from .warp_rows import MIRROR, cubic, fold, holds_nan, interleave, read_span


@inner
def tap_count(window: np.ndarray, reach: int) -> int:
    return max(1, math.ceil(2 * reach * max(abs(window[1]), 1.0)))


@inner
def window_taps(
    sources: np.ndarray,
    weights: np.ndarray,
    window: np.ndarray,
    start: int,
    length: int,
    reach: int,
) -> None:
    """For the outputs from `start` on. Whatever the window says, no source lies outside
    `length`."""
    origin, step, width = window[0], window[1], max(abs(window[1]), 1.0)
    last = max(min(int(window[3]), length) - 1, 0)
    least, pitch = min(max(int(window[2]), 0), last), 1 / width
    for output in range(np.uint64(len(sources))):
        centre = (start + np.int64(output) + 0.5) * step + origin - 0.5
        if not reach:
            sources[output, 0] = min(max(math.floor(centre + 0.5 + NUDGE), least), last)
            weights[output, 0] = 1
            continue
        first, total = math.floor(centre - reach * width) + 1, 0.0
        for tap in range(np.uint64(sources.shape[1])):
            place = first + np.int64(tap)
            distance = min(abs(place - centre) * pitch, reach)
            weight = cubic(distance, RESIZE_CUBIC) if reach == 2 else 1 - distance
            weight = weight if least <= place <= last else 0.0
            sources[output, tap], weights[output, tap] = min(max(place, least), last), weight
            total += weight
        gain = 1 / total
        for tap in range(np.uint64(sources.shape[1])):
            weights[output, tap] *= gain


@inner
def pair_taps(
    paired: np.ndarray, starts: np.ndarray, sources: np.ndarray, weights: np.ndarray
) -> None:
    """Each output's weights for the `PAIR`s of RGB pixels from its first source on, and where that
    source's values start."""
    for output in range(np.uint64(len(paired))):
        starts[output] = 3 * sources[output, 0]
        for tap in range(np.uint64(sources.shape[1])):
            step = sources[output, tap] - sources[output, 0]
            first = (step >> 1) * PAIR + (step & 1) * 3
            for channel in range(3):
                paired[output, np.uint64(first + channel)] += weights[output, tap]


@partial(inner, forceinline=True)
def resized_line(
    target: np.ndarray,
    image: np.ndarray,
    shape: tuple[int, int, int],
    taps: tuple[np.ndarray, ...],
    interleaved: bool,
    scratch: tuple[np.ndarray, ...],
) -> None:
    """Down the columns into one line, in the image's own layout, and then along that line. The
    target is interleaved, and up to `LANES` values past its pixels are overwritten too."""
    down, down_weights, columns, weights, paired, starts = taps
    planar, line = scratch
    channels, height, width = shape
    # The count of taps is rounded up.
    count = len(down)
    while count > 1 and down_weights[count - 1] == 0:
        count -= 1
    low, high = min(columns[0, 0], columns[-1, 0]), max(columns[0, -1], columns[-1, -1]) + 1
    planes, depth = (1, channels) if interleaved else (channels, 1)
    summed = (line if interleaved else planar)[: width * channels]
    for plane in range(planes):
        to = summed[(plane * width + low) * depth : (plane * width + high) * depth]
        source = image[(plane * height * width + low) * depth :]
        weigh(to, source, down[:count], down_weights, width * depth)
    if not interleaved:
        interleave(line, low * channels, summed, low, high - low, channels)
    if paired.size:
        for beyond in range(3 * high, 3 * high + paired.shape[1]):
            line[beyond] = 0
        _gather_pairs(target, line, starts, paired)
    else:
        _gather(target, line, columns, weights, channels)
    _confine_nan(image, target, shape, interleaved, (down, down_weights), (columns, weights))


@only_for_floats
def _confine_nan(
    image: np.ndarray,
    target: np.ndarray,
    shape: tuple[int, int, int],
    interleaved: bool,
    rows: tuple[np.ndarray, np.ndarray],
    columns: tuple[np.ndarray, np.ndarray],
) -> bool:
    """A weight of zero passes on a NaN too. So each value of the resized line that came out as NaN
    is worked out again, from only the pixels that it really reads."""
    channels, height, width = shape
    count = len(columns[0]) * channels
    if not holds_nan(target[:count]):
        return False
    step, plane = (channels, 1) if interleaved else (1, height * width)
    for place in range(count):
        if target[place] == target[place]:
            continue
        x, channel = divmod(place, channels)
        total = 0.0
        for row, row_weight in zip(rows[0], rows[1]):  # noqa: B905
            if abs(row_weight) < LEAST_WEIGHT or total != total:
                continue
            for column, weight in zip(columns[0][x], columns[1][x]):  # noqa: B905
                if abs(weight) >= LEAST_WEIGHT:
                    value = load(image[channel * plane + (row * width + column) * step])
                    total += row_weight * weight * value
        target[place] = total
    return True


@inner
def negligible_taps(kernel: np.ndarray) -> int:
    """How many at each end of a symmetric kernel change nothing, and so must pass on no NaN."""
    least = LEAST_WEIGHT if kernel.itemsize == 4 else LEAST_WEIGHT**2
    count = 0
    while 2 * count + 1 < len(kernel) and max(abs(kernel[count]), abs(kernel[-1 - count])) < least:
        count += 1
    return count


@inner
def convolved_row(
    rows: np.ndarray,
    image: np.ndarray,
    y: int,
    kernel: np.ndarray,
    flags: tuple[bool, bool],
    scratch: tuple[np.ndarray, ...],
) -> None:
    """Down the columns into a line with mirrored ends, along which the kernel then slides."""
    (interleaved, mirrored), (line, places, spread), (channels, width) = flags, scratch, rows.shape
    height, radius = len(image) // rows.size, len(kernel) // 2
    planes, depth = (1, channels) if interleaved else (channels, 1)
    down, along, length = places[0][: len(kernel)], places[1][: len(kernel)], width * depth
    for tap in range(len(kernel)):
        down[tap], along[tap] = fold(y + tap - radius, height, MIRROR), tap
    for plane in range(planes):
        middle, source = line[radius * depth :][:length], image[plane * height * length :]
        if height > 1:
            weigh(middle, source, down, kernel, length)
        else:
            interleave(middle, 0, source[:length], 0, length, 1)
        for beyond in range(radius):
            for x in (-1 - beyond, width + beyond):
                inside = fold(x, width, MIRROR) * depth
                for channel in range(depth):
                    line[(radius + x) * depth + channel] = middle[inside + channel]
        weigh(spread[plane * length :][:length], line, along, kernel, depth)
    first = width - 1 if mirrored else 0
    read_span(rows, 0, width, spread[: rows.size], first, not mirrored, interleaved)


@inner
def convolve_frame(
    values: np.ndarray,
    shape: tuple[int, int, int],
    spare: np.ndarray,
    filtering: tuple[np.ndarray, ...],
) -> None:
    """A flat frame (H, C, W) in place: along its rows into `spare`, and down that back into it."""
    (height, channels, width), (kernel, line, places) = shape, filtering
    tail = negligible_taps(kernel)
    kernel = kernel[tail : len(kernel) - tail]
    radius, length, places = len(kernel) // 2, channels * width, places[: len(kernel)]
    for tap in range(len(kernel)):
        places[tap] = tap
    for start in range(0, len(values), width):
        row = values[start : start + width]
        interleave(line, radius, row, 0, width, 1)
        for beyond in range(radius):
            for x in (-1 - beyond, width + beyond):
                line[radius + x] = row[fold(x, width, MIRROR)]
        weigh(spare[start : start + width], line, places, kernel, 1)
    for y in range(height):
        for tap in range(len(kernel)):
            places[tap] = fold(y + tap - radius, height, MIRROR)
        weigh(values[y * length : (y + 1) * length], spare, places, kernel, length)


@only_for_numbers
def _weigh_blocks(
    source: np.ndarray, target: np.ndarray, places: np.ndarray, weights: np.ndarray, stride: int
) -> bool:
    for block in range(0, len(target), BLOCK):
        start = min(block, len(target) - BLOCK)
        total = scaled(read_block(source, places[0] * stride + start), weights[0])
        for tap in range(np.uint64(1), np.uint64(len(places))):
            values = read_block(source, places[tap] * stride + start)
            total = add_scaled(total, values, weights[tap])
        write(target, start, total)
    return True


@partial(inner, fastmath={"contract"})
def weigh(
    target: np.ndarray, source: np.ndarray, places: np.ndarray, weights: np.ndarray, stride: int
) -> None:
    """target[x] = Σₜ weights[t]·source[places[t]·stride + x]. The sums of a block stay in
    registers, and the last block overlaps the one before. Failing that, four taps go to a pass,
    with the same rounding."""
    if len(target) >= BLOCK and _weigh_blocks(source, target, places, weights, stride):
        return
    last, zero = len(places) - 1, weights.dtype.type(0)
    for tap in range(0, len(places), 4):
        at0, w0 = np.uint64(places[tap] * stride), weights[tap]
        at1, at2, at3, w1, w2, w3 = at0, at0, at0, zero, zero, zero
        if tap + 1 <= last:
            at1, w1 = np.uint64(places[tap + 1] * stride), weights[tap + 1]
        if tap + 2 <= last:
            at2, w2 = np.uint64(places[tap + 2] * stride), weights[tap + 2]
        if tap + 3 <= last:
            at3, w3 = np.uint64(places[tap + 3] * stride), weights[tap + 3]
        for x in range(np.uint64(len(target))):
            so_far = (target[x] if tap else zero) + w0 * load(source[at0 + x])
            so_far = so_far + w1 * load(source[at1 + x]) + w2 * load(source[at2 + x])
            target[x] = so_far + w3 * load(source[at3 + x])


@inner
def _gather(
    target: np.ndarray,
    line: np.ndarray,
    columns: np.ndarray,
    weights: np.ndarray,
    channels: int,
) -> None:
    """Any taps, on interleaved lines, a few channels at once."""
    count, taps = np.uint64(len(columns)), np.uint64(columns.shape[1])
    for first in range((channels - 1) // LANES * LANES, -1, -LANES):
        for x in range(count):
            total = scaled(read(line, columns[x, 0] * channels + first), weights[x, 0])
            if taps > 1:  # a loop over so few taps would cost more than they do
                vector = read(line, columns[x, 1] * channels + first)
                total = add_scaled(total, vector, weights[x, 1])
            if taps > 2:
                vector = read(line, columns[x, 2] * channels + first)
                total = add_scaled(total, vector, weights[x, 2])
            for tap in range(np.uint64(3), taps):
                vector = read(line, columns[x, tap] * channels + first)
                total = add_scaled(total, vector, weights[x, tap])
            write(target, np.int64(x) * channels + first, total)


@inner
def _gather_pairs(
    target: np.ndarray, line: np.ndarray, starts: np.ndarray, paired: np.ndarray
) -> None:
    """The same for RGB, two taps at once. Each of the usual counts has a loop of its own."""
    pairs = paired.shape[1] // PAIR
    if pairs == 1:
        _each_with(1, target, line, starts, paired)
    elif pairs == 2:
        _each_with(2, target, line, starts, paired)
    elif pairs == 3:
        _each_with(3, target, line, starts, paired)
    elif pairs == 4:
        _each_with(4, target, line, starts, paired)
    else:
        _each_with(pairs, target, line, starts, paired)


@partial(inner, forceinline=True)
def _each_with(
    pairs: int, target: np.ndarray, line: np.ndarray, starts: np.ndarray, paired: np.ndarray
) -> None:
    for x in range(np.uint64(len(starts))):
        first, own = np.int64(starts[x]), np.int64(x) * pairs * PAIR
        total = scaled(read_pair(line, first), read_pair(paired, own))
        for pair in range(1, pairs):
            weights = read_pair(paired, own + pair * PAIR)
            total = add_scaled(total, read_pair(line, first + 6 * pair), weights)
        write(target, 3 * np.int64(x), pair_sum(total))
