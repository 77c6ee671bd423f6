"""Samples whose pixels are whole pixels of their sources: crops, flips, turns and padding."""

import numpy as np

from ..taps import FARTHEST
from .addresses import source_of
from .blocks import BLOCK_TYPE, Block, dense, repeated, transposed, window
from .directory import DIRECTORY, PEN, Directory, Pen
from .edges import BORDER, fold
from .host import inner
from .moving import copy, move
from .parts import WHOLE, Variant, part

Placing = tuple[int, int, int, int]
"""The source's row and column that show at a block's first pixel, and their steps of ±1."""


@inner
def is_whole_warp(job: Directory, sample: int) -> bool:
    """Whether the sample's warp, if it has one, reads whole pixels that are neighbours."""
    matrices = job.matrices
    if not len(matrices):
        return True
    if job.shifts:
        return False
    for row in range(matrices.shape[1]):
        across, down = abs(matrices[sample, row, 0]), abs(matrices[sample, row, 1])
        offset = matrices[sample, row, 2]
        if row == 2:
            return across + down == 0 and offset == 1
        is_unit = across + down == 1 and across * down == 0
        if not (is_unit and offset == np.floor(offset) and abs(offset) < FARTHEST):
            return False
        if row == 1 and across == abs(matrices[sample, 0, 0]):
            return False
    return True


@inner
def is_whole_piece(job: Directory, sample: int, piece: int) -> bool:
    windows = job.windows
    for axis in range(2):
        origin, step = windows[sample, piece, axis, 0], windows[sample, piece, axis, 1]
        if abs(step) != 1 or origin != np.floor(origin):
            return False
    return True


@inner
def has_whole_pieces(job: Directory, sample: int) -> bool:
    are_whole = True
    for piece in range(job.windows.shape[1]):
        are_whole &= is_whole_piece(job, sample, piece)
    return are_whole


@inner
def reads_a_canvas(job: Directory, sample: int) -> bool:
    """Whether the sample has pieces, and a warp that does anything to them."""
    matrices = job.matrices
    if not len(job.windows) or not len(matrices):
        return False
    _, _, height, width, _ = job.output
    if job.canvas_sizes[sample, 0] != height or job.canvas_sizes[sample, 1] != width:
        return True
    is_unmoved = matrices[sample, 0, 0] == matrices[sample, 1, 1] == 1
    is_unmoved &= matrices[sample, 0, 2] == matrices[sample, 1, 2] == 0
    return not (is_unmoved and is_whole_warp(job, sample))


@inner
def is_copied(job: Directory, sample: int) -> bool:
    """Whether each of its pixels is a whole pixel of a source, or the fill."""
    if len(job.windows):
        return has_whole_pieces(job, sample) and not reads_a_canvas(job, sample)
    return not len(job.kernels) and is_whole_warp(job, sample)


@inner
def piece_source(job: Directory, sample: int, piece: int) -> Block:
    numbers = job.piece_sources
    return source_of(job, numbers[sample, piece] if len(numbers) else sample)


@inner
def piece_span(
    job: Directory, sample: int, piece: int, axis: int, low: int, high: int
) -> tuple[int, int]:
    """Start and stop of a piece along one axis of the canvas, as far as it lies in low…high."""
    places = job.places
    if not len(places):
        return low, high
    start = min(max(int(places[sample, piece, axis, 0]), low), high)
    return start, min(max(int(places[sample, piece, axis, 1]), start), high)


@inner
def _run(index: int, sign: int, length: int, padding: int, most: int) -> tuple[int, int, int]:
    """The pixels that show from `index` on: the first, or −1 for the fill, the step to the next,
    and how many keep to that step."""
    if 0 <= index < length:
        return index, sign, min(length - index if sign > 0 else index + 1, most)
    first, second = fold(index, length, padding), fold(index + sign, length, padding)
    step = second - first if min(first, second) >= 0 else 0
    count = 1
    while count < most and fold(index + sign * count, length, padding) == first + step * count:
        count += 1
    return first, step, count


@inner
def _copy_placed(pen: Pen, target: Block, source: Block, placing: Placing, padding: int) -> None:
    """Each stretch of the rows with each stretch of the columns is a block of the source."""
    row, column, down, across = placing
    y = 0
    while y < target.height:
        top, row_step, height = _run(
            row + down * y, down, source.height, padding, target.height - y
        )
        x = 0
        while x < target.width:
            most = target.width - x
            left, step, width = _run(column + across * x, across, source.width, padding, most)
            own = window(target, y, x, height, width, 1, 1)
            if min(top, left) < 0:
                move(pen.fill, own, repeated(pen.outside, own))
            else:
                shown = window(source, top, left, height, width, row_step, step)
                copy((pen.convert, pen.move), own, shown)
            x += width
        y += height


@part(DIRECTORY, PEN, BLOCK_TYPE, WHOLE, WHOLE, BLOCK_TYPE)
def copy_rows(
    variant: Variant, job: Directory, pen: Pen, band: Block, top: int, sample: int, source: Block
) -> None:
    """The sample's rows from `top` on, which its whole warp reads from `source`. For a source with
    no pixels, the rows of its canvas instead, without the pieces that are resized."""
    if source.length:
        _copy_warped(job, pen, band, top, sample, source)
    else:
        _copy_pieces(job, pen, band, top, sample)


@inner
def no_source() -> Block:
    return dense(0, 0, 0, 0, False)


@inner
def _copy_warped(
    job: Directory, pen: Pen, band: Block, top: int, sample: int, source: Block
) -> None:
    matrices = job.matrices
    row, column, down, across = 0, 0, 1, 1
    if len(matrices):
        # After a quarter turn, the output's x decides the y that is read.
        of_x = 0 if matrices[sample, 0, 0] else 1
        source = transposed(source) if of_x else source
        across, column = int(matrices[sample, of_x, 0]), int(matrices[sample, of_x, 2])
        down, row = int(matrices[sample, 1 - of_x, 1]), int(matrices[sample, 1 - of_x, 2])
    _copy_placed(pen, band, source, (row + down * top, column, down, across), job.padding)


@inner
def _copy_pieces(job: Directory, pen: Pen, band: Block, top: int, sample: int) -> None:
    windows, covered = job.windows, 0
    for piece in range(windows.shape[1]):
        first, stop = piece_span(job, sample, piece, 0, top, top + band.height)
        left, right = piece_span(job, sample, piece, 1, 0, band.width)
        covered += (stop - first) * (right - left)
    if covered != band.height * band.width:
        move(pen.fill, band, repeated(pen.between, band))
    for piece in range(windows.shape[1]):
        first, stop = piece_span(job, sample, piece, 0, top, top + band.height)
        left, right = piece_span(job, sample, piece, 1, 0, band.width)
        if first == stop or left == right or not is_whole_piece(job, sample, piece):
            continue
        down, across = int(windows[sample, piece, 0, 1]), int(windows[sample, piece, 1, 1])
        # A mirror image begins at the far edge of its first pixel.
        row = int(windows[sample, piece, 0, 0]) + down * first + min(down, 0)
        column = int(windows[sample, piece, 1, 0]) + across * left + min(across, 0)
        own = window(band, first - top, left, stop - first, right - left, 1, 1)
        _copy_placed(
            pen, own, piece_source(job, sample, piece), (row, column, down, across), BORDER
        )


@part(PEN, BLOCK_TYPE, BLOCK_TYPE, WHOLE)
def copy_with_margin(
    variant: Variant, pen: Pen, target: Block, source: Block, padding: int
) -> None:
    """The source in the middle of a larger target."""
    corner = (source.height - target.height) // 2
    _copy_placed(pen, target, source, (corner, corner, 1, 1), padding)
