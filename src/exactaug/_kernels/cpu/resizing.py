"""Drawing a canvas of `Pieces`, of which some are resized.

A band is resized down its columns first, which adds whole lines. It is then transposed, so that
the resize along its rows adds whole vectors too, with one lane for each row.
"""

import math

import numpy as np

from ..taps import LEAST_WEIGHT, NUDGE, RESIZE_CUBIC
from .blocks import Block, window
from .copying import copy_rows, is_whole_piece, no_source, piece_source, piece_span
from .directory import DIRECTORY, Directory
from .finishing import BAND, SINK, Sink, band_at, deliver
from .host import inlined, inner
from .lanes import read, transpose, write
from .parts import Variant, part
from .scratch import allocate, array_at, clear, release, span
from .sums import cubic_pieces, holds_nan, weigh
from .values import load, only_for_floats
from .vectors import LANES

Taps = tuple[np.ndarray, np.ndarray]
"""For each output along one axis, the offsets of the source's pixels and their weights."""


@part(DIRECTORY, SINK)
def read_pieces(variant: Variant, job: Directory, sink: Sink) -> None:
    sample, width, real = sink.sample, sink.frame.width, variant.real
    count, taps, widest = job.windows.shape[1], 1, 1
    for piece in range(count):
        taps = max(taps, _tap_count(job, sample, piece, 0), _tap_count(job, sample, piece, 1))
        widest = max(widest, piece_source(job, sample, piece).width)
    # The pieces' columns come one after another, and last the rows of one band.
    pixels = allocate(np.int64, ((count * width + BAND) * taps))
    weights = allocate(real, len(pixels))
    for piece in range(count):
        left, right = piece_span(job, sample, piece, 1, 0, width)
        if not is_whole_piece(job, sample, piece):
            start, length = piece * width * taps, (right - left) * taps
            columns = span(pixels, start, length), span(weights, start, length)
            _find_taps(columns, job, sample, piece, 1, left, right)
    stride = (job.channels * widest // LANES + 3) * LANES
    scratch = allocate(real, LANES * (2 * stride + LANES))
    clear(span(scratch, 0, LANES * stride))  # what idle lanes held could be slow to multiply

    for top in range(0, sink.height, BAND):
        band = band_at(sink, top, BAND)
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
        deliver(job, sink, band, top)
    release(pixels, weights, scratch)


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
    items = source.pixel_step if axis else source.row_step
    for output in range(stop - start):
        centre = (start + output + 0.5) * step + origin - 0.5
        own_pixels = span(pixels, output * count, count)
        own_weights = span(weights, output * count, count)
        if not reach:
            own_pixels[0] = min(max(math.floor(centre + 0.5 + NUDGE), least), last) * items
            own_weights[0] = 1
            continue
        first, total = math.floor(centre - reach * width) + 1, 0.0
        for tap in range(count):
            pixel = first + tap
            distance = min(abs(pixel - centre) * pitch, reach)
            near, far = cubic_pieces(distance, RESIZE_CUBIC)
            weight = 1 - distance if reach == 1 else near if distance < 1 else far
            weight = weight if least <= pixel <= last else 0.0
            own_pixels[tap], own_weights[tap] = min(max(pixel, least), last) * items, weight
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
    lines, vectors = span(scratch, 0, LANES * stride), span(scratch, LANES * stride, LANES * stride)
    square = span(scratch, 2 * LANES * stride, LANES * LANES)
    offsets, taps, depth = columns[0], len(columns[0]) // target.width, source.pixel_step
    low = min(offsets[0], offsets[len(offsets) - taps])
    run = max(offsets[taps - 1], offsets[len(offsets) - 1]) + depth - low
    planes = source.channels // depth
    for plane in range(planes):
        first = source.start + plane * source.channel_step + low
        own_lines = span(lines, plane * run, len(lines) - plane * run)
        _resize_down(
            own_lines, stride, run, span(values, first, len(values) - first), rows, target.height
        )
    for x in range(0, planes * run, LANES):
        transpose(vectors, x * LANES, LANES, LANES, lines, x, stride)

    count = min(LANES, target.width)
    for column in range(0, target.width, LANES):
        x = min(column, target.width - count)
        own = span(offsets, x * taps, count * taps), span(columns[1], x * taps, count * taps)
        for channel in range(target.channels):
            first = (channel if depth > 1 else channel * run) - low
            # A loop over so few taps would cost more than they do.
            if taps == 2:
                _resize_across(square, vectors, first, own, count, 2)
            elif taps == 3:
                _resize_across(square, vectors, first, own, count, 3)
            else:
                _resize_across(square, vectors, first, own, count, taps)
            to = target.start + channel * target.channel_step + x
            if count == LANES:
                transpose(frame, to, target.row_step, target.height, square, 0, LANES)
                continue
            for y in range(target.height):
                for lane in range(count):
                    frame[to + y * target.row_step + lane] = square[lane * LANES + y]


@inner
def _resize_down(
    lines: np.ndarray, stride: int, run: int, values: np.ndarray, rows: Taps, height: int
) -> None:
    """A line of `run` values for each row."""
    starts, weights = rows
    taps = len(starts) // height
    for y in range(height):
        count = taps
        while count > 1 and weights[y * taps + count - 1] == 0:  # their number is rounded up
            count -= 1
        own_starts, own_weights = span(starts, y * taps, count), span(weights, y * taps, count)
        weigh(span(lines, y * stride, run), values, own_starts, own_weights)


@inlined
def _resize_across(
    square: np.ndarray, vectors: np.ndarray, first: int, columns: Taps, count: int, taps: int
) -> None:
    """`count` vectors of one channel. The pixel at an offset is the vector `first` + offset."""
    for x in range(count):
        offsets, weights = span(columns[0], x * taps, taps), span(columns[1], x * taps, taps)
        total = read(vectors, (first + offsets[0]) * LANES) * weights[0]
        for tap in range(1, taps):
            total = total + read(vectors, (first + offsets[tap]) * LANES) * weights[tap]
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
                        value = load(values[first + columns[0][other]])
                        total += rows[1][tap] * columns[1][other] * value
            row[x] = total
    return True
