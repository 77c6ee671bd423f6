"""Separable filters inside the fused CPU kernel, a row at a time."""

import math

import numpy as np

from ..taps import NUDGE, RESIZE_CUBIC
from .host import inner
from .values import load
from .vectors import LANES, add_scaled, read, scaled, write
from .warp_rows import cubic, interleave, read_span


@inner
def tap_count(window: np.ndarray, reach: int) -> int:
    return max(1, math.ceil(2 * reach * max(abs(window[1]), 1.0)))


@inner
def window_taps(
    sources: np.ndarray, weights: np.ndarray, window: np.ndarray, length: int, reach: int
) -> None:
    """Whatever the window says, no source lies outside `length`."""
    origin, step, width = window[0], window[1], max(abs(window[1]), 1.0)
    last = min(int(window[3]), length) - 1
    for output in range(len(sources)):
        centre, total = (output + 0.5) * step + origin - 0.5, 0.0
        first = (
            math.floor(centre - reach * width) + 1 if reach else math.floor(centre + 0.5 + NUDGE)
        )
        for tap in range(sources.shape[1]):
            source = max(min(max(first + tap, int(window[2])), last), 0)
            distance = min(abs(first + tap - centre) / width, reach)
            weight = cubic(distance, RESIZE_CUBIC) if reach == 2 else 1 - distance
            weight = weight if source == first + tap or not reach else 0.0
            sources[output, tap], weights[output, tap], total = source, weight, total + weight
        for tap in range(sources.shape[1]):
            weights[output, tap] *= 1 / total


@inner
def survey(columns: np.ndarray, weights: np.ndarray) -> tuple[int, int, int, int]:
    """The span of the input columns that are read, and the span of the outputs about the middle
    whose taps are one kernel that slides along, as in a blur."""
    middle = len(columns) // 2
    low = high = columns[0, 0]
    left, right = 0, len(columns)
    for x in range(len(columns)):
        for tap in range(columns.shape[1]):
            low, high = min(low, columns[x, tap]), max(high, columns[x, tap])
            moved = columns[x, tap] - columns[middle, tap]
            if moved != x - middle or weights[x, tap] != weights[middle, tap]:
                left, right = (x + 1, right) if x < middle else (left, min(right, x))
    return low, high + 1, left, right


@inner
def filtered_row(
    rows: np.ndarray,
    image: np.ndarray,
    width: int,
    taps: tuple[np.ndarray, ...],
    spans: tuple[int, int, int, int],
    flags: tuple[bool, bool],
    scratch: tuple[np.ndarray, ...],
) -> None:
    """Down the columns into one line, in the image's own layout, and then along that line."""
    (down, down_weights, columns, weights), (low, high, left, right) = taps, spans
    (interleaved, mirrored), (planar, line, spread) = flags, scratch
    channels, out_width = rows.shape
    planes, depth = (1, channels) if interleaved else (channels, 1)
    summed = (line if interleaved else planar)[: width * channels]
    for plane in range(planes):
        to = summed[(plane * width + low) * depth : (plane * width + high) * depth]
        source = image[plane * (len(image) // planes) + low * depth :]
        _weigh(to, source, down, down_weights, width * depth)
    if 4 * (right - left) >= 3 * out_width:
        _slide(spread, summed, columns, weights, (left, right), planes, depth)
        first = out_width - 1 if mirrored else 0
        read_span(rows, 0, out_width, spread[: rows.size], first, not mirrored, interleaved)
        return
    if not interleaved:
        interleave(line, low * channels, summed, low, high - low, channels)
    _gather(spread, line, columns, weights, channels, mirrored)
    read_span(rows, 0, out_width, spread, 0, True, True)


@inner
def _weigh(
    target: np.ndarray, source: np.ndarray, places: np.ndarray, weights: np.ndarray, stride: int
) -> None:
    """target[x] = Σₜ weights[t]·source[places[t]·stride + x], four taps to a pass."""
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
            first = w0 * load(source[at0 + x]) + w1 * load(source[at1 + x])
            second = w2 * load(source[at2 + x]) + w3 * load(source[at3 + x])
            target[x] = (target[x] if tap else zero) + (first + second)


@inner
def _slide(
    target: np.ndarray,
    line: np.ndarray,
    columns: np.ndarray,
    weights: np.ndarray,
    span: tuple[int, int],
    planes: int,
    depth: int,
) -> None:
    """Inside `span` a tap serves all outputs in one run. `target` gets the layout of `line`."""
    left, right = span
    for plane in range(planes):
        to, source = target[plane * len(columns) * depth :], line[plane * (len(line) // planes) :]
        _weigh(to[left * depth : right * depth], source, columns[left], weights[left], depth)
        for edge in (range(left), range(right, len(columns))):
            for x in edge:
                for channel in range(depth):
                    total = weights.dtype.type(0)
                    for tap in range(columns.shape[1]):
                        total += weights[x, tap] * source[columns[x, tap] * depth + channel]
                    to[x * depth + channel] = total


@inner
def _gather(
    target: np.ndarray,
    line: np.ndarray,
    columns: np.ndarray,
    weights: np.ndarray,
    channels: int,
    mirrored: bool,
) -> None:
    """Any taps, on interleaved lines, a few channels at once."""
    count, taps = np.uint64(len(columns)), np.uint64(columns.shape[1])
    for first in range((channels - 1) // LANES * LANES, -1, -LANES):
        for place in range(count):
            x = count - np.uint64(1) - place if mirrored else place
            total = scaled(read(line, columns[x, 0] * channels + first), weights[x, 0])
            # A loop over so few taps would cost more than they do.
            if taps > 1:
                total = add_scaled(
                    total, read(line, columns[x, 1] * channels + first), weights[x, 1]
                )
            if taps > 2:
                total = add_scaled(
                    total, read(line, columns[x, 2] * channels + first), weights[x, 2]
                )
            for tap in range(np.uint64(3), taps):
                vector = read(line, columns[x, tap] * channels + first)
                total = add_scaled(total, vector, weights[x, tap])
            write(target, np.int64(place) * channels + first, total)
