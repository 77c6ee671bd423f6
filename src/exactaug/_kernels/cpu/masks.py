"""Pieces and warps of masks on the CPU. They may have any dtype, so they lie outside the fused
recipe. A nearest pixel of a nearest pixel is found by its indices, and no canvas is drawn."""

from array import array
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from ..outputs import empty
from ..recipe import Job, Recipe, Shown
from ..taps import NUDGE, PADDING_MODES
from .addresses import output_of, put_batch, put_output, source_of
from .blocks import Block, array_at, keep_alive, repeated, rows_of, span
from .canvases import reading_of
from .copying import copy_rows, is_copied, no_source, piece_source, piece_span
from .directory import DIRECTORY, Directory, Entries
from .edges import ZEROS, fold_positions
from .fused import mover_of, put_geometry, render_rows
from .host import TYPE_CODES, inner
from .moving import move
from .parts import WHOLE, Variant, part
from .samples import run_part
from .threads import in_parallel
from .vectors import LANES
from .warping import Reading, find_positions

_EFFORT = 4
_NOWHERE = -(2**30)
"""An offset that stays negative whichever other is added to it."""


def nearest(masks: Tensor, recipe: Recipe, fill: float) -> Tensor:
    """Values are only moved, so any dtype goes as integers of its size."""
    count, channels = masks.shape[:2]
    result = empty((count, channels, *recipe.sampling.size), masks.dtype, torch.contiguous_format)
    renderer, entries = _directory(recipe, channels, masks.dtype, fill, is_filled=False)
    put_batch(entries, masks)
    put_output(entries, result)
    entries.put_numbers("order", array("q", range(count)))
    in_parallel(run_part, count, result.numel() * _EFFORT, renderer, entries.address)
    return result


def nearest_rows(
    job: Job, rows: list[int], images: Shown, batch: Tensor | None, may_spread: bool
) -> list[Tensor]:
    if not job.prepared:
        fill = job.mask_fill or 0
        is_filled = batch is None and not fill
        job.prepared[job.dtype] = _directory(
            job.recipe, job.like.shape[1], job.dtype, fill, is_filled
        )
    work = _EFFORT * may_spread
    results = render_rows(*job.prepared[job.dtype], job, rows, images, job.dtype, batch, work)
    return list(results.values())


def _directory(
    recipe: Recipe, channels: int, dtype: torch.dtype, fill: float, is_filled: bool
) -> tuple[int, Entries]:
    """An output that `is_filled` holds the fill already."""
    is_fine = recipe.shifts is not None and recipe.shifts.dtype == torch.float64
    real = torch.float64 if is_fine else torch.float32
    entries = Entries(_shared_entries(channels, dtype, fill, recipe.sampling.padding, is_filled))
    put_geometry(entries, recipe, real)
    return _move_masks.address(bits=f"=u{dtype.itemsize}", real=TYPE_CODES[real]), entries


@lru_cache(maxsize=256)
def _shared_entries(
    channels: int, dtype: torch.dtype, fill: float, padding: str, is_filled: bool
) -> Entries:
    entries, mover = Entries(), mover_of(dtype)
    pixel = torch.full((channels,), fill, dtype=dtype, device="cpu")
    entries.alive.append(pixel)
    entries.put("channels", channels)
    entries.put("padding", PADDING_MODES.index(padding))
    entries.put("moving", 0, mover, mover, pixel.data_ptr(), pixel.data_ptr())
    entries.put("is_filled", is_filled)
    entries.put("copy_rows", copy_rows.address())
    return entries


@part(DIRECTORY, WHOLE, WHOLE)
def _move_masks(variant: Variant, job: Directory, start: int, stop: int) -> None:
    """The samples `job.order[start:stop]`, into an output in planes."""
    width = job.output[3]
    positions, places = np.empty(2 * width), np.empty(2 * width, np.int32)
    fill = array_at(variant.bits, job.moving.outside, 1)[0]
    for position in range(start, stop):
        sample = job.order[position]
        output, has_pieces = output_of(job, sample), len(job.windows) > 0
        if is_copied(job, sample) and not job.is_filled:
            source = no_source() if has_pieces else source_of(job, sample)
            for top in range(0, output.height, 4 * LANES):
                band = rows_of(output, top, 4 * LANES)
                copy_rows(job.copy_rows, job, job.moving, band, top, sample, source)
            continue
        if not job.is_filled:
            move(job.moving.fill, output, repeated(job.moving.outside, output))
        result = array_at(variant.bits, output.address, output.length)
        reading = reading_of(job, sample, 0, np.empty(0, variant.real).itemsize)
        for piece in range(max(job.windows.shape[1], 1)):
            source = piece_source(job, sample, piece)
            values = array_at(variant.bits, source.address, source.length)
            tall, wide = (output.height, width) if has_pieces else (source.height, source.width)
            if len(job.canvas_sizes):
                tall, wide = int(job.canvas_sizes[sample, 0]), int(job.canvas_sizes[sample, 1])
            # Where the outside shows the fill, so may all of the source that holds nothing else.
            box = 0, source.height, 0, source.width
            if job.padding == ZEROS and source.pixel_step == 1:
                box = _occupied(values, source, fill)
            down, across = np.empty(tall + 2, np.int32), np.empty(wide + 2, np.int32)
            rows = _find_offsets(down, job, sample, piece, 0, box[0], box[1])
            columns = _find_offsets(across, job, sample, piece, 1, box[2], box[3])
            if rows[0] < rows[1] and columns[0] < columns[1]:
                canvas = down, across, rows + columns
                _move(
                    variant.real, result, output, values, source, reading, canvas, positions, places
                )
    keep_alive(positions)


@inner
def _occupied(values: np.ndarray, source: Block, fill: int) -> tuple[int, int, int, int]:
    """Top, bottom, left and right of the box around all values other than `fill`."""
    width = source.width
    top, bottom, left, right = source.height, 0, width, 0
    for line in range(source.channels * source.height):
        row, y = span(values, line * width, width), line % source.height
        is_inside = top <= y < bottom and left == 0 and right == width
        differences = row[0] ^ fill
        for x in range(0 if differences or is_inside else width):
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
def _find_offsets(
    offsets: np.ndarray, job: Directory, sample: int, piece: int, axis: int, low: int, high: int
) -> tuple[int, int]:
    """For each pixel along an axis of the canvas, and one beyond each end: the offset of the
    source's pixel that it shows, if that lies from `low` to below `high`. Returns the span of the
    canvas that shows any."""
    source, length = piece_source(job, sample, piece), len(offsets) - 2
    last, step = (
        (source.width - 1, source.pixel_step) if axis else (source.height - 1, source.row_step)
    )
    start, stop = piece_span(job, sample, piece, axis, 0, length)
    first, past = length, 0
    for at in range(-1, length + 1):
        pick = at
        if len(job.windows):
            window = job.windows[sample, piece, axis]
            centre = np.floor((at + 0.5) * window[1] + window[0] + NUDGE)
            pick = int(min(max(centre, window[2]), window[3] - 1, last))
        offsets[at + 1] = _NOWHERE
        if start <= at < stop and low <= pick < high:
            offsets[at + 1], first, past = pick * step, min(first, at), at + 1
    return first, past


@inner
def _move(
    real: np.dtype,
    result: np.ndarray,
    output: Block,
    values: np.ndarray,
    source: Block,
    reading: Reading,
    canvas: tuple[np.ndarray, np.ndarray, tuple[int, ...]],
    positions: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """`canvas` has the offsets of its rows and of its columns, and the box that shows any."""
    down, across, (top, bottom, left, right) = canvas
    width, matrix = output.width, reading.matrix
    is_affine = matrix[6] == matrix[7] == 0 and matrix[8] == 1 and not reading.shifts
    # A crop, a flip or a zoom reads the same columns in every row.
    is_upright = is_affine and matrix[1] == matrix[3] == 0
    first, past = 0, width
    for y in range(output.height):
        is_new = y == 0 or not is_upright
        if is_new and is_affine and reading.padding == ZEROS:
            first, past = _crossing(matrix[0], matrix[1] * y + matrix[2], left, right, 0, width)
        if not is_upright and is_affine and reading.padding == ZEROS:
            first, past = _crossing(matrix[3], matrix[4] * y + matrix[5], top, bottom, first, past)
        count = past - first if is_new else 1
        xs, ys = span(positions, 0, count), span(positions, width, count)
        columns, rows = span(scratch, 0, past - first), span(scratch, width, count)
        find_positions(real, xs, ys, reading, y, first, width)
        _find_pixels(rows, ys, len(down) - 2, reading.padding)
        if is_new:
            _find_pixels(columns, xs, len(across) - 2, reading.padding)
        for channel in range(output.channels if past > first else 0):
            line = span(result, channel * output.channel_step + y * width + first, past - first)
            plane = channel * source.channel_step
            if not is_upright:
                for x in range(len(line)):
                    offset = down[np.uint32(rows[x])] + across[np.uint32(columns[x])]
                    if offset >= 0:
                        line[x] = values[np.uint64(plane + offset)]
            elif down[rows[0]] >= 0:
                start = plane + down[rows[0]]
                for x in range(len(line)):
                    offset = across[np.uint32(columns[x])]
                    if offset >= 0:
                        line[x] = values[np.uint64(start + offset)]


@inner
def _find_pixels(pixels: np.ndarray, positions: np.ndarray, length: int, padding: int) -> None:
    """The nearest along one axis of the canvas, counted from the one before its first."""
    for x in range(0 if padding == ZEROS else len(positions)):
        positions[x] = np.rint(positions[x])
    fold_positions(positions, length, padding)
    low, high = (-1.0, float(length)) if padding == ZEROS else (0.0, length - 1.0)
    for x in range(len(positions)):
        position = positions[x] if positions[x] > low else low  # a NaN too
        pixels[x] = np.int32(np.rint(position if position < high else high)) + np.int32(1)


@inner
def _crossing(
    step: float, start: float, low: int, high: int, first: int, past: int
) -> tuple[int, int]:
    """The part of first…past where start + step·x may lie from `low` to `high`."""
    if not abs(step) > 1e-9:
        return (first, past) if low - 2 <= start <= high + 1 else (first, first)
    one, other = (low - 1 - start) / step, (high - start) / step
    if not abs(one + other) < np.inf:
        return first, first
    least = min(max(min(one, other), first), past)
    return int(least), int(min(max(max(one, other) + 1, least), past))
