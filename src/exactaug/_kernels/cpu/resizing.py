"""Drawing a canvas of `Pieces`, of which some are resized.

A band is resized down its columns first, which adds whole lines. It is then transposed, so that
the resize along its rows adds whole vectors too, with one lane for each row.
"""

import math
from functools import partial

import numpy as np

from ..taps import LEAST_WEIGHT, NUDGE, RESIZE_CUBIC
from .blocks import Block, address_of, array_at, span, window
from .copying import copy_rows, is_whole_piece, no_source, piece_source, piece_span
from .directory import DIRECTORY, Directory
from .finishing import BAND, SINK, Sink, band_at, deliver
from .host import inner
from .parts import Variant, part
from .sums import cubic, holds_nan, weigh
from .values import load, only_for_floats
from .vectors import LANES, add_scaled, read, scaled, transpose, write

Taps = tuple[np.ndarray, np.ndarray]
"""For each output along one axis, the source's pixels and their weights."""


@part(DIRECTORY, SINK)
def read_pieces(variant: Variant, job: Directory, sink: Sink) -> None:
    sample, width, real = sink.sample, sink.frame.width, variant.real
    count, taps, widest = job.windows.shape[1], 1, 1
    for piece in range(count):
        taps = max(taps, _tap_count(job, sample, piece, 0), _tap_count(job, sample, piece, 1))
        widest = max(widest, piece_source(job, sample, piece).width)
    # The pieces' columns come one after another, and last the rows of one band.
    pixels = np.empty(((count * width + BAND) * taps), np.int64)
    weights = np.empty(len(pixels), real)
    for piece in range(count):
        left, right = piece_span(job, sample, piece, 1, 0, width)
        if not is_whole_piece(job, sample, piece):
            start, length = piece * width * taps, (right - left) * taps
            columns = span(pixels, start, length), span(weights, start, length)
            _find_taps(columns, job, sample, piece, 1, left, right)
    stride = (job.channels * widest // LANES + 3) * LANES
    scratch = np.zeros(LANES * (2 * stride + LANES + 1), real)

    for top in range(0, sink.height, BAND):
        band = band_at(sink, top)
        copy_rows(job.copy_rows, job, job.loading, band, top, sample, no_source())
        for piece in range(count):
            first, stop = piece_span(job, sample, piece, 0, top, top + band.height)
            left, right = piece_span(job, sample, piece, 1, 0, width)
            if first == stop or left == right or is_whole_piece(job, sample, piece):
                continue
            down, across = _tap_count(job, sample, piece, 0), _tap_count(job, sample, piece, 1)
            start, length = count * width * taps, (stop - first) * down
            rows = span(pixels, start, length), span(weights, start, length)
            start, length = piece * width * taps, (right - left) * across
            columns = span(pixels, start, length), span(weights, start, length)
            _find_taps(rows, job, sample, piece, 0, first, stop)
            source = piece_source(job, sample, piece)
            values = array_at(variant.source, source.address, source.length)
            own = window(band, first - top, left, stop - first, right - left, 1, 1)
            frame = array_at(real, own.address, own.length)
            _resize(frame, own, values, source, rows, columns, scratch, stride)
            _confine_nan(values, source, frame, own, rows, columns)
        deliver(job, sink, top)


@inner
def _tap_count(job: Directory, sample: int, piece: int, axis: int) -> int:
    step = abs(job.windows[sample, piece, axis, 1])
    return max(1, math.ceil(2 * job.piece_reach * max(step, 1.0)))


@inner
def _find_taps(
    taps: Taps, job: Directory, sample: int, piece: int, axis: int, start: int, stop: int
) -> None:
    """For the outputs from `start` to `stop`. Whatever the window says, no pixel lies outside the
    source."""
    pixels, weights = taps
    count, reach = _tap_count(job, sample, piece, axis), job.piece_reach
    source, own = piece_source(job, sample, piece), job.windows[sample, piece, axis]
    origin, step, width = own[0], own[1], max(abs(own[1]), 1.0)
    last = max(min(int(own[3]), source.width if axis else source.height) - 1, 0)
    least, pitch = min(max(int(own[2]), 0), last), 1 / width
    for output in range(stop - start):
        centre = (start + output + 0.5) * step + origin - 0.5
        own_pixels = span(pixels, output * count, count)
        own_weights = span(weights, output * count, count)
        if not reach:
            own_pixels[0] = min(max(math.floor(centre + 0.5 + NUDGE), least), last)
            own_weights[0] = 1
            continue
        first, total = math.floor(centre - reach * width) + 1, 0.0
        for tap in range(count):
            pixel = first + tap
            distance = min(abs(pixel - centre) * pitch, reach)
            weight = cubic(distance, RESIZE_CUBIC) if reach == 2 else 1 - distance
            weight = weight if least <= pixel <= last else 0.0
            own_pixels[tap], own_weights[tap] = min(max(pixel, least), last), weight
            total += weight
        gain = 1 / total
        for tap in range(count):
            own_weights[tap] *= gain


@inner
def _resize(
    frame: np.ndarray,
    target: Block,
    values: np.ndarray,
    source: Block,
    rows: Taps,
    columns: Taps,
    scratch: np.ndarray,
    stride: int,
) -> None:
    """At most `LANES` rows. Their lines lie `stride` apart in the scratch."""
    skipped = -address_of(scratch) % (LANES * scratch.itemsize) // scratch.itemsize
    lines = span(scratch, skipped, LANES * stride)
    vectors = span(scratch, skipped + LANES * stride, LANES * stride)
    square = span(scratch, skipped + 2 * LANES * stride, LANES * LANES)
    pixels, taps = columns[0], len(columns[0]) // target.width
    low = min(pixels[0], pixels[len(pixels) - taps])
    count = max(pixels[taps - 1], pixels[len(pixels) - 1]) + 1 - low
    depth = source.pixel_step
    _resize_down(lines, stride, values, window(source, 0, low, target.height, count, 1, 1), rows)
    for x in range(0, count * source.channels, LANES):
        transpose(vectors, x * LANES, LANES, LANES, lines, x, stride)
    for channel in range(target.channels):
        first = (channel if depth > 1 else channel * count) - low * depth
        to = target.start + channel * target.channel_step
        for column in range(0, target.width, LANES):
            x = max(min(column, target.width - LANES), 0)
            wide = min(LANES, target.width)
            _resize_across(square, wide, vectors, first, depth, columns, x * taps, taps)
            if wide == LANES:
                transpose(frame, to + x, target.row_step, target.height, square, 0, LANES)
                continue
            for y in range(target.height):
                for lane in range(wide):
                    frame[to + y * target.row_step + lane] = square[lane * LANES + y]


@inner
def _resize_down(
    lines: np.ndarray, stride: int, values: np.ndarray, source: Block, rows: Taps
) -> None:
    """A line for each of the block's rows, in its own layout. The taps' rows become offsets."""
    starts, weights = rows
    for tap in range(len(starts)):
        starts[tap] *= source.row_step
    taps, run = len(starts) // source.height, source.width * source.pixel_step
    for y in range(source.height):
        count = taps
        while count > 1 and weights[y * taps + count - 1] == 0:  # their number is rounded up
            count -= 1
        own_starts, own_weights = span(starts, y * taps, count), span(weights, y * taps, count)
        for plane in range(source.channels // source.pixel_step):
            first = source.start + plane * source.channel_step
            rest = span(values, first, len(values) - first)
            weigh(span(lines, y * stride + plane * run, run), rest, own_starts, own_weights)


@partial(inner, forceinline=True)
def _resize_across(
    square: np.ndarray,
    count: int,
    vectors: np.ndarray,
    first: int,
    depth: int,
    columns: Taps,
    start: int,
    taps: int,
) -> None:
    """`count` vectors of one channel, whose pixel p is the vector first + p·depth."""
    pixels, weights = span(columns[0], start, count * taps), span(columns[1], start, count * taps)
    for x in range(count):
        at = np.uint64(x * taps)
        total = scaled(read(vectors, (first + pixels[at] * depth) * LANES), weights[at])
        for tap in range(at + np.uint64(1), at + np.uint64(taps)):
            vector = read(vectors, (first + pixels[tap] * depth) * LANES)
            total = add_scaled(total, vector, weights[tap])
        write(square, x * LANES, total)


@only_for_floats
def _confine_nan(
    values: np.ndarray, source: Block, frame: np.ndarray, target: Block, rows: Taps, columns: Taps
) -> bool:
    """A weight of zero passes on a NaN too. So after `_resize` each value that came out as NaN is
    worked out again, from only the pixels that it really reads."""
    down, across = len(rows[0]) // target.height, len(columns[0]) // target.width
    for line in range(target.channels * target.height):
        channel, y = divmod(line, target.height)
        start = target.start + channel * target.channel_step + y * target.row_step
        row = span(frame, start, target.width)
        for x in range(len(row) if holds_nan(row) else 0):
            if row[x] == row[x]:
                continue
            total = 0.0
            for tap in range(y * down, (y + 1) * down):
                if abs(rows[1][tap]) < LEAST_WEIGHT or total != total:
                    continue
                first = source.start + channel * source.channel_step + rows[0][tap]
                for other in range(x * across, (x + 1) * across):
                    if abs(columns[1][other]) >= LEAST_WEIGHT:
                        value = load(values[first + columns[0][other] * source.pixel_step])
                        total += rows[1][tap] * columns[1][other] * value
            row[x] = total
    return True
