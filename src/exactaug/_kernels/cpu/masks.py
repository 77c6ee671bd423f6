"""Pieces and warps of masks on the CPU. They may have any dtype, so they lie outside the fused
recipe. A nearest pixel of a nearest pixel is found by its indices, and no canvas is drawn."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..outputs import empty
from ..recipe import Job, Pieces, Recipe, Shown
from ..taps import NUDGE, PADDING_MODES
from .addresses import HEIGHT, WIDTH, batch_table, image_at, list_table, row_of
from .host import inner, kernel, memory, table
from .pieces import piece_tables, source_of, span_of
from .threads import in_parallel
from .warp_rows import ZEROS, bent_positions, nearest_index, shift_table

_NO_PIECES = piece_tables(Pieces(torch.empty(0, 1, 2, 4, device="cpu"), "nearest"))


def nearest(masks: Tensor, recipe: Recipe, fill: float) -> Tensor:
    """Values are only moved, so any dtype goes as integers of its size."""
    shape = (*masks.shape[:2], *recipe.sampling.size)
    result = empty(shape, masks.dtype, torch.contiguous_format)
    sources, _alive = batch_table(masks, as_bits=True)
    target = memory(result, *shape, code=f"=u{masks.itemsize}")
    arguments = (*sources, np.arange(len(masks)), *_tables(recipe, masks, fill))
    in_parallel(_nearest, len(masks), target.size * 4, target, False, *arguments)
    return result


def nearest_rows(
    job: Job, rows: list[int], images: Shown, batch: Tensor | None, may_spread: bool
) -> list[Tensor]:
    if job.prepared is None:
        job.prepared = _tables(job.recipe, job.like, job.mask_fill or 0)
    sources, _alive = list_table(images, job.dtype, as_bits=True)
    arguments = (*sources, np.array(rows), *job.prepared)
    code, channels = f"=u{job.dtype.itemsize}", job.like.shape[1]
    if batch is not None:
        target = memory(batch, *batch.shape, code=code)
        work = len(rows) * target[0].size * 4 * may_spread
        in_parallel(_nearest, len(rows), work, target, False, *arguments)
        return []
    results = []
    for place, row in enumerate(rows):
        # Most of an instance's mask is zero, and the system gives such pages for nothing.
        target = np.zeros((1, channels, *job.sizes[row]), code)
        _nearest(target, not job.mask_fill, *arguments, place, place + 1)
        results.append(torch.from_numpy(target[0]).view(job.dtype))
    return results


def _tables(recipe: Recipe, like: Tensor, fill: float) -> tuple[Any, ...]:
    count = like.shape[0]
    pieces = _NO_PIECES if recipe.pieces is None else piece_tables(recipe.pieces)
    matrices = np.tile(np.eye(2, 3), (count, 1, 1))
    if recipe.matrices is not None:
        matrices = table(recipe.matrices, np.float64)
    shifts = shift_table(recipe.shifts, count, np.float64)
    outside = torch.full((1,), fill, dtype=like.dtype, device="cpu")
    bits = memory(outside, 1, code=f"=u{like.itemsize}")
    return pieces, matrices, shifts, PADDING_MODES.index(recipe.sampling.padding), bits


@kernel
def _nearest(
    target: np.ndarray,
    is_filled: bool,
    kind: np.ndarray,
    sources: np.ndarray,
    order: np.ndarray,
    pieces: tuple[np.ndarray, ...],
    matrices: np.ndarray,
    shifts: np.ndarray,
    padding: int,
    fill: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Moves the samples `order[start:stop]`. A target with one row takes any sample, and one that
    `is_filled` holds the fill already."""
    _, channels, out_height, out_width = target.shape
    columns, rows = np.empty(out_width, np.int64), np.empty(out_width, np.int64)
    positions = np.empty((3, out_width))
    for position in range(start, stop):
        sample = order[position]
        result = target[sample % len(target)]
        if not is_filled:
            _set(result.reshape(result.size), fill[0])
        for piece in range(pieces[0].shape[1]):
            number = source_of(pieces, sample, piece)
            source = sources[row_of(sources, number)]
            shape = (channels, source[HEIGHT], source[WIDTH])
            planes = image_at(kind, sources, number, channels).reshape(shape)
            height, width = shape[1], shape[2]
            if len(pieces[3]):
                height, width = pieces[3][sample, 0], pieces[3][sample, 1]
            elif len(pieces[0]):
                height, width = out_height, out_width
            # Where the outside shows the fill, so may all of the source that holds nothing else.
            box = _occupied(planes, fill[0]) if padding == ZEROS else (0, shape[1], 0, shape[2])
            down, across = np.empty(height, np.int64), np.empty(width, np.int64)
            top, bottom = _picks(down, pieces, (sample, piece, 0), shape[1], box[0], box[1])
            left, right = _picks(across, pieces, (sample, piece, 1), shape[2], box[2], box[3])
            if top >= bottom or left >= right:
                continue
            matrix, field = matrices[sample], shifts[sample]
            if len(matrix) == 2 and not field.size and matrix[0, 1] == 0 and matrix[1, 0] == 0:
                _move_upright(result, planes, matrix, padding, down, across, columns)
            else:
                scratch, occupied = (positions, rows, columns), (top, bottom, left, right)
                _move(result, planes, (matrix, field), padding, down, across, occupied, scratch)


@inner
def _set(values: np.ndarray, value: int) -> None:
    for at in range(len(values)):
        values[at] = value


@inner
def _occupied(planes: np.ndarray, fill: int) -> tuple[int, int, int, int]:
    """Top, bottom, left and right of the box around all values other than `fill`."""
    channels, height, width = planes.shape
    top, bottom, left, right = height, 0, width, 0
    for channel in range(channels):
        for y in range(height):
            row = planes[channel, y]
            differences = row[0] ^ fill
            for x in range(np.uint64(0 if differences else width)):
                differences |= row[x] ^ fill
            if not differences:
                continue
            top, bottom = min(top, y), max(bottom, y + 1)
            x = 0
            while x < left and row[x] == fill:
                x += 1
            left, x = x, width
            while x > right and row[x - 1] == fill:
                x -= 1
            right = x
    return top, bottom, left, right


@inner
def _picks(
    picks: np.ndarray, pieces: Any, which: tuple[int, int, int], length: int, low: int, high: int
) -> tuple[int, int]:
    """For each pixel along an axis of the canvas, the source's pixel that it shows if that lies
    from `low` to below `high`, and else −1. Returns the span that shows any."""
    sample, piece, axis = which
    start, stop = span_of(pieces, sample, piece, axis, len(picks))
    first, past = len(picks), 0
    for at in range(len(picks)):
        pick = at
        if len(pieces[0]):
            window = pieces[0][sample, piece, axis]
            centre = np.floor((at + 0.5) * window[1] + window[0] + NUDGE)
            pick = int(min(max(centre, window[2]), window[3] - 1, length - 1))
        if start <= at < stop and low <= pick < high:
            picks[at], first, past = pick, min(first, at), at + 1
        else:
            picks[at] = -1
    return first, past


@inner
def _move_upright(
    result: np.ndarray,
    planes: np.ndarray,
    matrix: np.ndarray,
    padding: int,
    down: np.ndarray,
    across: np.ndarray,
    columns: np.ndarray,
) -> None:
    """A crop, a flip or a zoom reads the same columns in every row, and they have no gaps."""
    left, right = len(columns), 0
    for x in range(len(columns)):
        column = nearest_index(matrix[0, 0] * x + matrix[0, 2], len(across), padding)
        columns[x] = across[column] if column >= 0 else -1
        if columns[x] >= 0:
            left, right = min(left, x), x + 1
    for y in range(result.shape[1] if left < right else 0):
        row = nearest_index(matrix[1, 1] * y + matrix[1, 2], len(down), padding)
        row = down[row] if row >= 0 else -1
        for channel in range(len(result) if row >= 0 else 0):
            line, source = result[channel, y], planes[channel, row]
            for x in range(np.uint64(left), np.uint64(right)):
                line[x] = source[np.uint64(columns[x])]


@inner
def _move(
    result: np.ndarray,
    planes: np.ndarray,
    warp: tuple[np.ndarray, np.ndarray],
    padding: int,
    down: np.ndarray,
    across: np.ndarray,
    occupied: tuple[int, int, int, int],
    scratch: tuple[np.ndarray, ...],
) -> None:
    matrix, field = warp
    positions, rows, columns = scratch
    top, bottom, left, right = occupied
    for y in range(result.shape[1]):
        bent_positions(positions, matrix, field, y)
        first, past = 0, len(rows)
        if padding == ZEROS and len(matrix) == 2 and not field.size:
            first, past = _crossing(positions[0], left, right, first, past)
            first, past = _crossing(positions[1], top, bottom, first, past)
        _look_up(columns[first:past], positions[0, first:past], across, padding)
        _look_up(rows[first:past], positions[1, first:past], down, padding)
        for channel in range(len(result)):
            line, plane = result[channel, y], planes[channel]
            for x in range(np.uint64(first), np.uint64(past)):
                if rows[x] | columns[x] >= 0:
                    line[x] = plane[np.uint64(rows[x]), np.uint64(columns[x])]


@inner
def _look_up(found: np.ndarray, positions: np.ndarray, picks: np.ndarray, padding: int) -> None:
    """The source's pixel for each position along one axis of the canvas, or −1."""
    length = len(picks)
    if padding == ZEROS:  # a loop with no branch, which the compiler vectorises
        for x in range(np.uint64(len(found))):
            position = min(positions[x], length) if positions[x] > -1 else -1.0  # a NaN too
            found[x] = np.int32(np.rint(position))
    else:
        for x in range(np.uint64(len(found))):
            found[x] = nearest_index(positions[x], length, padding)
    for x in range(np.uint64(len(found))):
        index = np.uint64(found[x])
        found[x] = picks[index] if index < np.uint64(length) else -1


@inner
def _crossing(positions: np.ndarray, low: int, high: int, first: int, past: int) -> tuple[int, int]:
    """The part of first…past where evenly spaced `positions` may lie from `low` to `high`."""
    step = (positions[-1] - positions[0]) / max(len(positions) - 1, 1)
    if not abs(step) > 1e-9:
        return (first, past) if low - 1 <= positions[0] <= high else (first, first)
    one, other = (low - 1 - positions[0]) / step, (high - positions[0]) / step
    start = min(max(min(one, other), first), past)
    return int(start), int(min(max(max(one, other) + 1, start), past))
