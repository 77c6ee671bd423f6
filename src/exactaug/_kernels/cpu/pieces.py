"""Drawing lines of a canvas of `Pieces`, inside a CPU kernel."""

from functools import partial
from typing import Any

import numpy as np

from ..recipe import Pieces
from .addresses import HEIGHT, INTERLEAVED, WIDTH, image_at, row_of
from .filter_rows import pair_taps, resized_line, tap_count, window_taps
from .host import inner, kernel, table
from .vectors import LANES, PAIR, read, write
from .warp_rows import interleave

_NO_PLACES = np.empty((0, 1, 2, 2), np.int64)
_NO_PAIRS = np.empty((0, 2), np.int64)


def piece_tables(pieces: Pieces) -> tuple[np.ndarray, ...]:
    """The windows, places, sources and sizes, of which the last three may be empty."""
    return (
        table(pieces.windows, np.float64),
        _NO_PLACES if pieces.places is None else table(pieces.places, np.int64),
        _NO_PAIRS if pieces.sources is None else table(pieces.sources, np.int64),
        _NO_PAIRS if pieces.sizes is None else table(pieces.sizes, np.int64),
    )


@inner
def source_of(pieces: Any, sample: int, piece: int) -> int:
    return pieces[2][sample, piece] if len(pieces[2]) else sample


@inner
def span_of(pieces: Any, sample: int, piece: int, axis: int, length: int) -> tuple[int, int]:
    """Start and stop of a piece along one axis, within the canvas's `length` whatever it says."""
    if not len(pieces[1]):
        return 0, length
    start = min(max(pieces[1][sample, piece, axis, 0], 0), length)
    return start, min(max(pieces[1][sample, piece, axis, 1], start), length)


@kernel
def piece_taps(
    pieces: Any, sample: int, canvas: tuple[int, int], sources: np.ndarray, like: np.ndarray
) -> tuple[np.ndarray, ...]:
    """For each of a sample's pieces: its spans (2, 2), whether it is a plain copy, the sources and
    weights of its rows and of its columns, and the latter in pairs with their starts."""
    windows, channels = pieces[0][sample], len(pieces[4])
    reach, may_copy = pieces[5], pieces[6]
    count = len(windows)
    spans, are_copies = np.empty((count, 2, 2), np.int64), np.empty(count, np.bool_)
    rows = columns = row_taps = column_taps = widest = 0
    for piece in range(count):
        window = windows[piece]
        top, bottom = span_of(pieces, sample, piece, 0, canvas[0])
        left, right = span_of(pieces, sample, piece, 1, canvas[1])
        if left == right:
            bottom = top
        spans[piece, 0, 0], spans[piece, 0, 1] = top, bottom
        spans[piece, 1, 0], spans[piece, 1, 1] = left, right
        are_copies[piece] = may_copy and _is_whole(window[0]) and _is_whole(window[1])
        if top < bottom and not are_copies[piece]:
            rows, columns = max(rows, bottom - top), max(columns, right - left)
            row_taps = max(row_taps, tap_count(window[0], reach))
            column_taps = max(column_taps, tap_count(window[1], reach))
            widest = max(widest, sources[row_of(sources, source_of(pieces, sample, piece)), WIDTH])
    down = np.empty((count, rows, row_taps), np.int64)
    down_weights = np.empty(down.shape, like.dtype)
    across = np.empty((count, columns, column_taps), np.int64)
    across_weights = np.empty(across.shape, like.dtype)
    pairs = (min(column_taps, widest) + 1) // 2 if channels == 3 and column_taps > 1 else 0
    paired = np.zeros((count, columns, pairs * PAIR), like.dtype)
    starts = np.empty((count, columns), np.int32)
    for piece in range(count):
        top, left = spans[piece, 0, 0], spans[piece, 1, 0]
        tall, wide = spans[piece, 0, 1] - top, spans[piece, 1, 1] - left
        if not tall or are_copies[piece]:
            continue
        source = sources[row_of(sources, source_of(pieces, sample, piece))]
        own, own_weights = down[piece][:tall], down_weights[piece][:tall]
        window_taps(own, own_weights, windows[piece, 0], top, source[HEIGHT], reach)
        own, own_weights = across[piece][:wide], across_weights[piece][:wide]
        window_taps(own, own_weights, windows[piece, 1], left, source[WIDTH], reach)
        pair_taps(paired[piece][: wide if pairs else 0], starts[piece], own, own_weights)
    return spans, are_copies, down, down_weights, across, across_weights, paired, starts


@inner
def _is_whole(window: np.ndarray) -> bool:
    """Whether each output along this axis is one pixel of the source."""
    return abs(window[1]) == 1 and window[0] == np.floor(window[0])


@inner
def canvas_lines(
    lines: np.ndarray, stride: int, rows: tuple[int, int], width: int, drawing: Any
) -> None:
    """The canvas's `rows`, from start to stop, as interleaved floats. Their lines lie `stride`
    values apart, and the last has `LANES` spare values after it."""
    fill, spans = drawing[2][4], drawing[4][0]
    for y in range(rows[0], rows[1]):
        covered = 0
        for piece in range(len(spans)):
            if spans[piece, 0, 0] <= y < spans[piece, 0, 1]:
                covered += spans[piece, 1, 1] - spans[piece, 1, 0]
        if covered != width:
            _repeat(lines[(y - rows[0]) * stride :], fill, width)
    for piece in range(len(spans)):
        prepared = prepared_piece(drawing, piece)
        start, end = spans[piece, 1, 0] * len(fill), spans[piece, 1, 1] * len(fill)
        for y in range(max(spans[piece, 0, 0], rows[0]), min(spans[piece, 0, 1], rows[1])):
            line = lines[(y - rows[0]) * stride :]
            # Vectors reach past the piece's last pixel, into its neighbour or the border.
            beyond = read(line, end)
            piece_line(line[start:], y, prepared)
            write(line, end, beyond)


@partial(inner, inline="always")  # a part of a kernel can return no array of its own
def prepared_piece(drawing: Any, piece: int) -> Any:
    """All that `piece_line` needs and that is the same for each row. `drawing` holds the sources'
    type and table, the pieces, the sample, its `piece_taps`, and two lines of scratch."""
    kind, sources, pieces, sample, taps, scratch = drawing
    spans, are_copies, down, down_weights, across, across_weights, paired, starts = taps
    number, channels = source_of(pieces, sample, piece), len(pieces[4])
    source = sources[row_of(sources, number)]
    image = image_at(kind, sources, number, channels)
    count = spans[piece, 1, 1] - spans[piece, 1, 0]
    shape = (channels, source[HEIGHT], source[WIDTH])
    reading = (image, shape, source[INTERLEAVED] != 0, scratch)
    place = (spans[piece, 0, 0], spans[piece, 1, 0], count)
    rows = (down[piece], down_weights[piece])
    columns = (across[piece][:count], across_weights[piece][:count])
    pairs = (paired[piece][:count], starts[piece][:count])
    return reading, place, are_copies[piece], pieces[0][sample, piece], rows, columns, pairs


@partial(inner, forceinline=True)  # passing its many arrays would cost as much as a short line
def piece_line(target: np.ndarray, y: int, prepared: Any) -> None:
    """A piece's pixels in the canvas's row `y`. Up to `LANES` more values are overwritten."""
    reading, place, is_copy, window, rows, columns, pairs = prepared
    image, shape, is_interleaved, scratch = reading
    if is_copy:
        _copy(target, reading, window, y, place)
    else:
        taps = (rows[0][y - place[0]], rows[1][y - place[0]], *columns, *pairs)
        resized_line(target, image, shape, taps, is_interleaved, scratch)


@inner
def _repeat(line: np.ndarray, pixel: np.ndarray, count: int) -> None:
    if len(pixel) == 3:  # a loop of its own, which the compiler vectorises
        red, green, blue = pixel[0], pixel[1], pixel[2]
        for x in range(np.uint64(count)):
            first = np.uint64(3) * x
            line[first], line[first + np.uint64(1)], line[first + np.uint64(2)] = red, green, blue
        return
    for x in range(count):
        for channel in range(len(pixel)):
            line[x * len(pixel) + channel] = pixel[channel]


@inner
def _copy(
    target: np.ndarray, reading: Any, window: np.ndarray, y: int, place: tuple[int, int, int]
) -> None:
    """`piece_line` for a piece of whole pixels."""
    image, shape, is_interleaved, scratch = reading
    channels, height, width = shape
    _, left, count = place
    spare = scratch[1]
    count, is_mirrored = min(count, width), window[1, 1] < 0
    row = int(np.floor(window[0, 0] + window[0, 1] * (y + 0.5)))
    column = int(window[1, 0]) + (-left - count if is_mirrored else left)
    pixel = min(max(row, 0), height - 1) * width + min(max(column, 0), width - count)
    forwards = spare if is_mirrored else target
    if is_interleaved:
        interleave(forwards, 0, image, pixel * channels, count * channels, 1)
    else:
        interleave(forwards, 0, image, pixel, count, channels)
    # A vector that reaches past its pixel is overwritten by one that is written later.
    for first in range((channels - 1) // LANES * LANES if is_mirrored else -1, -1, -LANES):
        for x in range(count):
            write(target, x * channels + first, read(spare, (count - 1 - x) * channels + first))
