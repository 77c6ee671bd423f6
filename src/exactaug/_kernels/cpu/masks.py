"""Pieces and warps of masks on the CPU. They may have any dtype, so they lie outside the fused
recipe. A nearest pixel of a nearest pixel is found by its indices, and no canvas is drawn."""

from array import array
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._core.tensors import memory_format
from ..outputs import empty
from ..recipe import Job, Recipe, Shown
from ..taps import NUDGE, PADDING_MODES
from .addresses import output_of, put_batch, put_output, source_of
from .blocks import Block, repeated, rows_of
from .canvases import warp_of
from .copying import copy_rows, is_copied, no_source, piece_source, piece_span
from .directory import DIRECTORY, Directory, Entries
from .edges import ZEROS
from .fused import mover_of, put_geometry, render_rows
from .host import TYPE_CODES, inner
from .lanes import gather_one, read, write
from .moving import move
from .parts import WHOLE, Variant, part
from .samples import run_part
from .scratch import allocate, array_at, release, span
from .threads import in_parallel
from .vectors import LANES, astype, rint
from .warping import SampleWarp, folded, positions

_EFFORT = 4
_NOWHERE = -(2**30)
"""An offset that stays negative whichever other is added to it."""


def nearest(masks: Tensor, recipe: Recipe, fill: float) -> Tensor:
    """Values are only moved, so any dtype goes as integers of its size."""
    count, channels = masks.shape[:2]
    result = empty((count, channels, *recipe.sampling.size), masks.dtype, torch.contiguous_format)
    renderer, entries = _directory(recipe, channels, masks.dtype, fill, is_filled=False)
    put_batch(entries, masks, memory_format(masks))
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
    renderer, shared = job.prepared[job.dtype]
    results = render_rows(renderer, shared, job, rows, images, job.dtype, batch, work)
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
    places = allocate(np.int32, 2 * (width + LANES))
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
        warp = warp_of(job, sample, 0, array_at(variant.real, 0, 0).itemsize)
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
            down, across = allocate(np.int32, tall + 2), allocate(np.int32, wide + 2)
            rows = _find_offsets(down, job, sample, piece, 0, box[0], box[1])
            columns = _find_offsets(across, job, sample, piece, 1, box[2], box[3])
            if rows[0] < rows[1] and columns[0] < columns[1]:
                canvas = down, across, rows + columns
                _move(variant.real, result, output, values, source, warp, canvas, places)
            release(down, across)
    release(places)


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
    warp: SampleWarp,
    canvas: tuple[np.ndarray, np.ndarray, tuple[int, ...]],
    scratch: np.ndarray,
) -> None:
    """`canvas` has the offsets of its rows and of its columns, and the box that shows any."""
    down, across, (top, bottom, left, right) = canvas
    width, matrix = output.width, warp.matrix
    is_affine = matrix[6] == matrix[7] == 0 and matrix[8] == 1 and not warp.shifts
    # A crop, a flip or a zoom reads the same columns in every row.
    is_upright = is_affine and matrix[1] == matrix[3] == 0
    columns, rows = span(scratch, 0, width + LANES), span(scratch, width + LANES, width + LANES)
    if is_upright:
        _find_pixels(real, columns, rows, warp, 0, 0, width, len(across) - 2, len(down) - 2)
        for x in range(0, width, LANES):
            write(columns, x, gather_one(across, 1, span(columns, x, LANES))[0])
    for y in range(output.height):
        first, past = 0, width
        if is_affine and warp.padding == ZEROS:
            first, past = _crossing(matrix[0], matrix[1] * y + matrix[2], left, right, first, past)
            first, past = _crossing(matrix[3], matrix[4] * y + matrix[5], top, bottom, first, past)
        if is_upright:
            _find_pixels(real, rows, rows, warp, y, 0, 1, len(across) - 2, len(down) - 2)
            row = down[1 + rows[0]]
            for x in range(first, past, LANES):
                write(rows, x, read(columns, x) + row)
        else:
            _find_pixels(real, columns, rows, warp, y, first, past, len(across) - 2, len(down) - 2)
            for x in range(first, past, LANES):
                (of_rows,) = gather_one(down, 1, span(rows, x, LANES))
                (of_columns,) = gather_one(across, 1, span(columns, x, LANES))
                write(rows, x, of_rows + of_columns)
        for channel in range(output.channels):
            line = span(result, channel * output.channel_step + y * width + first, past - first)
            offsets, plane = span(rows, first, past - first), channel * source.channel_step
            for x in range(len(line)):
                if offsets[x] >= 0:
                    line[x] = values[np.uint64(plane + offsets[x])]


@inner
def _find_pixels(
    real: Any,
    columns: np.ndarray,
    rows: np.ndarray,
    warp: SampleWarp,
    y: int,
    first: int,
    past: int,
    width: int,
    height: int,
) -> None:
    """The nearest pixels of the canvas, for a part of the output's row `y`."""
    beyond = 1 if warp.padding == ZEROS else 0
    for x in range(first, past, LANES):
        across, down = positions(real, warp, y, x, min(LANES, past - x))
        write(columns, x, astype(folded(rint(across), width, warp.padding, beyond), np.int32))
        write(rows, x, astype(folded(rint(down), height, warp.padding, beyond), np.int32))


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
