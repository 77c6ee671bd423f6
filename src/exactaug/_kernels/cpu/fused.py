"""The fused recipe on the CPU.

A thread renders a sample at a time (warp or filter, colour, erase) into a frame that stays in its
cache, and writes the mix of two frames to the output. Along a cycle of the permutation the partner
is the next sample, so each is rendered once. Every inner loop runs along a row with unsigned
indices, which is the form that the compiler vectorises.
"""

import numpy as np
import torch
from torch import Tensor

from ..._pixels import memory_format, working_dtype
from ..outputs import empty
from ..recipe import Recipe
from ..taps import PADDING_MODES
from .filter_rows import filtered_row, survey
from .host import array, inner, kernel, memory
from .mixing import cycle_order
from .threads import in_parallel
from .values import stored_as
from .vectors import LANES
from .warp_rows import BORDER_WIDTH, bilinear_row, nearest_row, pad

_IDENTITY = np.array([[1.0, 0, 0], [0, 1, 0]])


def fused(images: Tensor, recipe: Recipe, dtype: torch.dtype) -> Tensor:
    layout = memory_format(images)
    images = images.contiguous(memory_format=layout)
    (count, channels, height, width), sampling = images.shape, recipe.sampling
    result = empty((count, channels, *sampling.size), dtype, layout)
    real = np.float64 if working_dtype(images.dtype) == torch.float64 else np.float32

    def table(values: Tensor | None, default: object, kind: type, *shape: int) -> np.ndarray:
        rows: np.ndarray = np.empty((count, *shape), kind)
        rows[...] = default if values is None else values.numpy()
        return rows

    # The frames are in the output's units, so the scales of bytes cost nothing.
    white = 255 if dtype == torch.uint8 else 1
    gain = white / (255 if images.dtype == torch.uint8 else 1)
    colours = recipe.colours
    if colours is not None and colours.ndim == 2:
        colours = colours[..., None]
    partners = np.arange(count) if recipe.partners is None else array(recipe.partners, torch.int64)
    taps = recipe.taps and tuple(
        part
        for axis in recipe.taps
        for part in (
            array(axis.source, torch.int64),
            array(axis.weight, working_dtype(images.dtype)),
        )
    )
    in_parallel(
        _fuse,
        count,
        result.numel() * (2 if sampling.nearest and not taps else 4),
        memory(result, count, result.numel() // count),
        memory(images, count, channels * height * width),
        (channels, height, width, *sampling.size),
        (layout != torch.contiguous_format, sampling.nearest),
        PADDING_MODES.index(sampling.padding),
        table(recipe.matrices, _IDENTITY, np.float64, 2, 3),
        taps,
        table(colours, 1, real, channels, 1 if colours is None else colours.shape[2]) * real(gain),
        table(recipe.offsets, 0, real, channels) * real(white),
        table(recipe.erased, 0, np.int64, 2, 2),
        table(recipe.fills, 0, real, channels) * real(white),
        partners,
        cycle_order(partners),
        table(recipe.lambdas, 1, real),
        table(recipe.pasted, 0, np.int64, 2, 2),
    )
    return result


@kernel
def _fuse(
    target: np.ndarray,
    source: np.ndarray,
    sizes: tuple[int, int, int, int, int],
    flags: tuple[bool, bool],
    padding: int,
    matrices: np.ndarray,
    taps: tuple[np.ndarray, ...] | None,
    colours: np.ndarray,
    offsets: np.ndarray,
    erased: np.ndarray,
    fills: np.ndarray,
    partners: np.ndarray,
    order: np.ndarray,
    weights: np.ndarray,
    pasted: np.ndarray,
    start: int,
    stop: int,
) -> None:
    channels, height, width, out_height, out_width = sizes
    interleaved, nearest = flags
    frames = np.empty((2, out_height, channels, out_width), colours.dtype)
    border = 2 * BORDER_WIDTH
    pixels = 0 if nearest else (height + border) * (width + border)
    padded = np.zeros(pixels * channels + LANES, colours.dtype)
    spread = np.empty(out_width * channels + LANES, colours.dtype)
    places, fractions = np.empty(out_width, np.int32), np.empty((2, out_width), colours.dtype)
    line = np.empty((channels, out_width), colours.dtype)
    sums = np.zeros((2, width * channels + LANES), colours.dtype)
    held = np.full(2, -1)
    for position in range(start, stop):
        sample = order[position]
        box, weight = pasted[sample], weights[sample]
        has_box = box[0, 0] < box[0, 1] and box[1, 0] < box[1, 1]
        partner = partners[sample] if has_box or weight != 1 else sample
        own = 1 if held[1] == sample or (held[0] == partner and held[0] != sample) else 0
        other = own if partner == sample else 1 - own
        for slot, wanted in ((own, sample), (other, partner)):
            if held[slot] != wanted:
                held[slot] = wanted
                frame, image, matrix = frames[slot], source[wanted], matrices[wanted]
                paint = (colours[wanted], offsets[wanted], erased[wanted], fills[wanted])
                if taps is None:
                    reading, scratch = (height, width, padding), (padded, places, fractions, spread)
                    _render_warp(frame, image, reading, flags, matrix, paint, scratch)
                else:
                    its_taps = (taps[0][wanted], taps[1][wanted], taps[2][wanted], taps[3][wanted])
                    lines = (sums[0], sums[1], spread)
                    _render_filter(frame, image, width, interleaved, its_taps, matrix, paint, lines)
        rows = (0, 0) if other == own else (box[0, 0], box[0, 1]) if has_box else (0, out_height)
        columns = (box[1, 0], box[1, 1]) if has_box else (0, 0)
        _emit(target[sample], frames[own], frames[other], line, weight, rows, columns, interleaved)


@inner
def _render_warp(
    frame: np.ndarray,
    image: np.ndarray,
    reading: tuple[int, int, int],
    flags: tuple[bool, bool],
    matrix: np.ndarray,
    paint: tuple[np.ndarray, ...],
    scratch: tuple[np.ndarray, ...],
) -> None:
    (height, width, padding), (interleaved, nearest) = reading, flags
    padded, places, fractions, spread = scratch
    if not nearest:
        pad(padded, image, height, width, interleaved, padding)
    for y in range(len(frame)):
        rows = frame[y]
        if nearest:
            nearest_row(rows, image, matrix, y, height, width, interleaved, padding)
        else:
            bilinear_row(rows, padded, matrix, y, height, width, padding, places, fractions, spread)
        _paint(rows, y, paint)


@inner
def _render_filter(
    frame: np.ndarray,
    image: np.ndarray,
    width: int,
    interleaved: bool,
    taps: tuple[np.ndarray, ...],
    flips: np.ndarray,
    paint: tuple[np.ndarray, ...],
    scratch: tuple[np.ndarray, ...],
) -> None:
    down, down_weights, columns, weights = taps
    spans, flags = survey(columns, weights), (interleaved, flips[0, 0] < 0)
    for y in range(len(frame)):
        row = len(frame) - 1 - y if flips[1, 1] < 0 else y
        of_row = (down[row], down_weights[row], columns, weights)
        filtered_row(frame[y], image, width, of_row, spans, flags, scratch)
        _paint(frame[y], y, paint)


@inner
def _paint(rows: np.ndarray, y: int, paint: tuple[np.ndarray, ...]) -> None:
    colours, offsets, erased, fills = paint
    _recolour(rows, colours, offsets)
    if erased[0, 0] <= y < erased[0, 1]:
        for channel in range(len(rows)):
            for x in range(erased[1, 0], erased[1, 1]):
                rows[channel, np.uint64(x)] = fills[channel]


@inner
def _emit(
    target: np.ndarray,
    own: np.ndarray,
    other: np.ndarray,
    line: np.ndarray,
    weight: float,
    mixed_rows: tuple[int, int],
    pasted_columns: tuple[int, int],
    interleaved: bool,
) -> None:
    """With no pasted columns, the mixed rows are blended."""
    for y in range(len(own)):
        is_mixed = mixed_rows[0] <= y < mixed_rows[1]
        if is_mixed:
            _mix(line, own[y], other[y], weight, pasted_columns[0], pasted_columns[1])
        _write_row(target, line if is_mixed else own[y], y, len(own), interleaved)


@inner
def _recolour(rows: np.ndarray, colours: np.ndarray, offsets: np.ndarray) -> None:
    if colours.shape[1] == 3:
        rr, rg, rb, red = colours[0, 0], colours[0, 1], colours[0, 2], offsets[0]
        gr, gg, gb, green = colours[1, 0], colours[1, 1], colours[1, 2], offsets[1]
        br, bg, bb, blue = colours[2, 0], colours[2, 1], colours[2, 2], offsets[2]
        for x in range(rows.shape[1]):
            r, g, b = rows[0, x], rows[1, x], rows[2, x]
            rows[0, x] = rr * r + rg * g + rb * b + red
            rows[1, x] = gr * r + gg * g + gb * b + green
            rows[2, x] = br * r + bg * g + bb * b + blue
        return
    for channel in range(rows.shape[0]):
        gain, offset = colours[channel, 0], offsets[channel]
        if gain != 1 or offset != 0:
            for x in range(rows.shape[1]):
                rows[channel, x] = rows[channel, x] * gain + offset


@inner
def _mix(
    line: np.ndarray, own: np.ndarray, other: np.ndarray, weight: float, left: int, right: int
) -> None:
    rest = np.float32(1) - weight
    for channel in range(line.shape[0]):
        if left < right:
            for x in range(line.shape[1]):
                mine, theirs = own[channel, x], other[channel, x]
                line[channel, x] = theirs if (x >= left) & (x < right) else mine
        else:
            for x in range(line.shape[1]):
                line[channel, x] = weight * own[channel, x] + rest * other[channel, x]


@inner
def _write_row(
    target: np.ndarray, rows: np.ndarray, y: int, height: int, interleaved: bool
) -> None:
    channels, width = rows.shape
    if interleaved and channels == 3:
        for x in range(width):
            first = np.uint64(3 * y * width) + np.uint64(3 * x)
            target[first] = stored_as(target, rows[0, x])
            target[first + np.uint64(1)] = stored_as(target, rows[1, x])
            target[first + np.uint64(2)] = stored_as(target, rows[2, x])
        return
    for channel in range(channels):
        if interleaved:
            for x in range(width):
                target[(y * width + x) * channels + channel] = stored_as(target, rows[channel, x])
        else:
            first = np.uint64((channel * height + y) * width)
            for x in range(width):
                target[first + np.uint64(x)] = stored_as(target, rows[channel, x])
