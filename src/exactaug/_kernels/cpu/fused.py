"""The fused recipe on the CPU.

A thread renders a sample at a time (resample, adjust, colour, erase) into a frame that stays
in its cache, and writes the mix of two frames to the output. Along a cycle of the permutation the
partner is the next sample, so each is rendered once. With nothing to adjust or mix, the frame is
one row, which streams to the output. Every inner loop runs along a row with unsigned indices, which
is the form that the compiler vectorises.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._core.tensors import Pixels, as_planes, convert, memory_format
from ..outputs import empty, empty_batch
from ..pool import on_threads
from ..recipe import Job, Recipe
from ..taps import INTERPOLATIONS, PADDING_MODES, Sampling
from .adjust import adjust
from .filter_rows import convolved_row, pair_taps, resized_row, tap_count, window_taps
from .host import inner, kernel, memory, table
from .mixing import cycle_order
from .noise import seeded_normal
from .threads import in_parallel
from .values import stored_as
from .vectors import LANES, PAIR
from .warp_rows import (
    BORDER_WIDTH,
    fill_border,
    locate,
    nearest_row,
    pad,
    padded_row,
    shift_table,
)

_WHITE = {torch.uint8: 255}


def fused(images: Tensor, recipe: Recipe, dtype: torch.dtype) -> Tensor:
    layout, sampling, shape = memory_format(images), recipe.sampling, images.shape
    count, size = shape[0], shape[1] * sampling.size[0] * sampling.size[1]
    result = empty((count, shape[1], *sampling.size), dtype, layout)
    is_light = sampling.nearest and recipe.kernels is None and not recipe.adjustments
    target = memory(result, count, size), layout != torch.contiguous_format
    arguments = (*target, *_source(images, 0), *_tables(recipe, images, dtype))
    in_parallel(_fuse, count, count * size * (2 if is_light else 4), *arguments)
    return result


def fused_each(read: Callable[[int], Pixels], like: Tensor, jobs: Sequence[Job]) -> list[Tensor]:
    count, results, calls = like.shape[0], [], []
    for recipe, dtype in jobs:
        results.append(result := empty_batch((*like.shape[:2], *recipe.sampling.size), dtype))
        target = memory(result, count, result.numel() // count)
        calls.append((target, tuple(_tables(recipe, like, dtype))))

    def render(index: int) -> None:
        if isinstance(pixels := read(index), np.ndarray) and like.dtype == torch.uint8:
            source = pixels.reshape(1, -1), True, (index, pixels.shape[2], *pixels.shape[:2])
        else:
            source = _source(convert(as_planes(pixels), like.dtype)[None], index)
        for target, tables in calls:
            _fuse(target, False, *source, *tables, index, index + 1)

    on_threads(render, range(count))
    return results


def _source(images: Tensor, first: int) -> tuple[Any, ...]:
    images = images if images.stride(0) else images[:1]  # the views of one image
    layout, (count, channels, height, width) = memory_format(images), images.shape
    rows = memory(images.contiguous(memory_format=layout), count, channels * height * width)
    return rows, layout != torch.contiguous_format, (first, channels, height, width)


def _tables(recipe: Recipe, like: Tensor, dtype: torch.dtype) -> Iterable[Any]:
    """The frames are painted in the output's units, so the scales of bytes cost nothing."""
    count, channels = like.shape[0], like.shape[1]
    real = np.float64 if like.dtype == torch.float64 else np.float32
    white_in, white = _WHITE.get(like.dtype, 1), _WHITE.get(dtype, 1)
    tables = _neutral(recipe.sampling, count, channels, real, white_in, white).copy()
    if recipe.windows is not None:
        tables["windows"], tables["warps"] = table(recipe.windows, np.float64), None
    elif recipe.matrices is not None:
        shifts = tables["warps"][1] if recipe.shifts is None else table(recipe.shifts, real)
        tables["warps"] = table(recipe.matrices, np.float64), shifts
    if recipe.kernels is not None:
        tables["kernels"] = table(recipe.kernels, real)
    if (changes := recipe.adjustments) is not None:
        shape, moves = (count, len(changes.kinds), 2, 3), changes.matrices
        matrices = np.zeros(shape) if moves is None else table(moves, np.float64)
        columns = table(changes.codes, np.int64), table(changes.amounts, np.float64), matrices
        if changes.kernels is not None:
            tables["late_kernels"] = table(changes.kernels, real)
        fill = _fill(changes.fill, channels, real, white_in)
        settings = np.float32(white_in), changes.of_bytes, fill
        tables.update(columns=columns, settings=settings, streams=False)
    if recipe.colours is not None:
        colours = _scaled(recipe.colours, white / white_in, real)
        tables["colours"] = colours.reshape(count, channels, -1)
    if recipe.offsets is not None:
        tables["offsets"] = _scaled(recipe.offsets, white, real)
    if recipe.erased is not None:
        tables["erased"] = table(recipe.erased, np.int64)
    if recipe.seeds is not None:
        tables["seeds"] = table(recipe.seeds, np.int64)
    elif recipe.fills is not None:
        tables["fills"] = _scaled(recipe.fills, white, real)
    if recipe.partners is not None:
        partners = table(recipe.partners, np.int64)
        tables.update(partners=partners, order=cycle_order(partners)[0], streams=False)
    if recipe.lambdas is not None:
        tables["weights"] = table(recipe.lambdas, real)
    if recipe.pasted is not None:
        tables["pasted"] = table(recipe.pasted, np.int64)
    return tables.values()


@lru_cache(maxsize=64)
def _neutral(
    sampling: Sampling, count: int, channels: int, real: type, white_in: int, white: int
) -> dict[str, Any]:
    """The arguments of `_fuse`, in order, for a recipe with no parts."""
    unmoved = np.tile(np.eye(2, 3), (count, 1, 1)), shift_table(None, count, real)
    no_boxes, in_order = np.zeros((count, 2, 2), np.int64), np.arange(count)
    return {
        "sampling": (*sampling.size, PADDING_MODES.index(sampling.padding)),
        "reach": INTERPOLATIONS.index(sampling.interpolation),
        "windows": None,
        "streams": True,
        "kernels": None,
        "warps": unmoved,
        "fill": _fill(sampling.fill, channels, real, white_in),
        "columns": None,
        "settings": None,
        "late_kernels": None,
        "colours": np.full((count, channels, 1), white / white_in, real),
        "offsets": np.zeros((count, channels), real),
        "erased": no_boxes,
        "fills": np.full((count, channels), white, real),
        "seeds": np.full(count, -1, np.int64),
        "partners": in_order,
        "order": in_order,
        "weights": np.ones(count, real),
        "pasted": no_boxes,
    }


def _scaled(values: Tensor, scale: float, real: type) -> np.ndarray:
    return np.multiply(values.numpy(), scale, dtype=real, order="C")


@lru_cache(maxsize=64)
def _fill(values: tuple[float, ...], channels: int, real: type, white: int) -> np.ndarray:
    return np.full(channels, [value * white for value in values or (0,)], real)


@kernel
def _fuse(
    target: np.ndarray,
    target_interleaved: bool,
    source: np.ndarray,
    interleaved: bool,
    source_sizes: tuple[int, int, int, int],
    sampling: tuple[int, int, int],
    reach: int,
    windows: np.ndarray | None,
    streams: bool,
    kernels: np.ndarray | None,
    warps: tuple[np.ndarray, ...] | None,
    fill: np.ndarray,
    columns: tuple[np.ndarray, ...] | None,
    settings: Any,
    late_kernels: np.ndarray | None,
    colours: np.ndarray,
    offsets: np.ndarray,
    erased: np.ndarray,
    fills: np.ndarray,
    seeds: np.ndarray,
    partners: np.ndarray,
    order: np.ndarray,
    weights: np.ndarray,
    pasted: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """`source` begins with the sample `first`. Numba leaves out the code for what is None."""
    (first, channels, height, width), (out_height, out_width, padding) = source_sizes, sampling
    real, border = colours.dtype, 2 * BORDER_WIDTH
    frames = np.empty((2, 1 if streams else out_height, channels, out_width), real)
    spread = np.empty(out_width * channels + LANES, real)
    line, positions = np.empty((channels, out_width), real), np.empty((3, out_width), np.float64)
    places, fractions = np.empty(out_width, np.int32), np.empty((10, out_width), real)
    if windows is not None:
        sums = np.zeros((2, (2 * channels + 2) * width + 2 * PAIR), real)
    if kernels is not None:
        margins, of_taps = (width + kernels.shape[1]) * channels, (2, kernels.shape[1])
        sliding = (np.empty(margins, real), np.empty(of_taps, np.int64), spread)
    if warps is not None:
        pads = reach > 0 or warps[0].shape[1] == 3 or warps[1].size > 0
        pixels = (height + border) * (width + border) if pads else 0
        padded = _with_spare_lanes(pixels * channels, colours)
        warping = (padded, places, fractions, spread, positions)
        if pads:
            fill_border(padded, height, width, fill)
    if columns is not None:
        spare = _with_spare_lanes((out_height + border) * (out_width + border) * channels, colours)
        adjusting, counts = (
            (spare, places, fractions, spread, positions),
            np.empty((4, 256), np.int32),
        )
    if late_kernels is not None:
        most_taps = late_kernels.shape[1]
        filtering = np.empty(out_width + most_taps, real), np.empty(most_taps, np.int64)
    held = np.full(2, -1)
    for position in range(start, stop):
        sample = order[position]
        box, weight = pasted[sample], weights[sample]
        has_box = box[0, 0] < box[0, 1] and box[1, 0] < box[1, 1]
        partner = partners[sample] if has_box or weight != 1 else sample
        own = 1 if held[1] == sample or (held[0] == partner and held[0] != sample) else 0
        other = own if partner == sample else 1 - own
        for slot, at in ((own, sample), (other, partner)):
            if held[slot] == at:
                continue
            held[slot], frame, image = at, frames[slot], source[(at - first) % len(source)]
            paint = (colours[at], offsets[at], erased[at], fills[at], seeds[at], out_height)
            # Without adjustments each row is painted as soon as it is read.
            sink = (frame, paint, columns is None, streams, target[at], target_interleaved)
            if windows is not None:
                down = _resizing(windows[at, 0], height, out_height, reach, colours)
                across = _resizing(windows[at, 1], width, out_width, reach, colours)
                lines, taps = (
                    (sums[0], sums[1], spread),
                    (*down, *across, _paired(*across, width, channels)),
                )
                _render_resize(sink, image, width, interleaved, taps, lines)
            if warps is not None and kernels is not None:
                _render_filter(sink, image, interleaved, warps[0][at], kernels[at], sliding)
            if warps is not None and kernels is None:
                reading, warp = (height, width, padding, reach), (warps[0][at], warps[1][at])
                _render_warp(sink, image, reading, (interleaved, pads), warp, fill, warping)
            if columns is not None:
                its_columns = (columns[0][at], columns[1][at], columns[2][at])
                flat = frame.reshape(frame.size)
                late = None if late_kernels is None else (late_kernels[at], *filtering)
                adjust(frame, flat, its_columns, settings, adjusting, counts, late)
                for y in range(out_height):
                    _paint(frame[y], y, paint)
        if streams:
            continue
        rows = (0, 0) if other == own else (box[0, 0], box[0, 1]) if has_box else (0, out_height)
        span, mine = (box[1, 0], box[1, 1]) if has_box else (0, 0), frames[own]
        _emit(target[sample], mine, frames[other], line, weight, rows, span, target_interleaved)


@kernel
def _with_spare_lanes(size: int, like: np.ndarray) -> np.ndarray:
    values = np.empty(size + LANES, like.dtype)
    for lane in range(LANES):
        values[size + lane] = 0
    return values


@kernel
def _resizing(
    window: np.ndarray, length: int, outputs: int, reach: int, like: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    shape = (outputs, tap_count(window, reach))
    sources, weights = np.empty(shape, np.int64), np.empty(shape, like.dtype)
    window_taps(sources, weights, window, length, reach)
    return sources, weights


@kernel
def _paired(sources: np.ndarray, weights: np.ndarray, length: int, channels: int) -> np.ndarray:
    """Empty where pairs do not serve. With one tap, a NaN must not reach its neighbour."""
    count = len(sources) if channels == 3 and sources.shape[1] > 1 else 0
    paired = np.zeros((count, (min(sources.shape[1], length) + 1) // 2 * PAIR), weights.dtype)
    pair_taps(paired, sources, weights)
    return paired


@inner
def _finish_row(sink: Any, y: int) -> None:
    frame, paint, paints, streams, target, interleaved = sink
    if paints:
        _paint(frame[y % len(frame)], y, paint)
    if streams:
        _write_row(target, frame[y % len(frame)], y, paint[-1], interleaved)


@inner
def _render_warp(
    sink: Any,
    image: np.ndarray,
    reading: tuple[int, int, int, int],
    flags: tuple[bool, bool],
    warp: tuple[np.ndarray, ...],
    fill: np.ndarray,
    scratch: tuple[np.ndarray, ...],
) -> None:
    (height, width, padding, _), (interleaved, pads), matrix = reading, flags, warp[0]
    if pads:
        pad(scratch[0], image, height, width, interleaved, padding)
    for y in range(sink[1][-1]):
        rows = sink[0][y % len(sink[0])]
        if pads:
            locate(warp, y, reading, scratch)
            padded_row(rows, reading, scratch)
        else:
            nearest_row(rows, image, matrix, y, height, width, interleaved, padding, fill)
        _finish_row(sink, y)


@inner
def _render_resize(
    sink: Any,
    image: np.ndarray,
    width: int,
    interleaved: bool,
    taps: tuple[np.ndarray, ...],
    scratch: tuple[np.ndarray, ...],
) -> None:
    down, down_weights, columns, weights, paired = taps
    for y in range(len(down)):
        of_row = (down[y], down_weights[y], columns, weights, paired)
        resized_row(sink[0][y % len(sink[0])], image, width, of_row, interleaved, scratch)
        _finish_row(sink, y)


@inner
def _render_filter(
    sink: Any,
    image: np.ndarray,
    interleaved: bool,
    flip: np.ndarray,
    kernel: np.ndarray,
    scratch: tuple[np.ndarray, ...],
) -> None:
    height, flags = sink[1][-1], (interleaved, flip[0, 0] < 0)
    for y in range(height):
        row = height - 1 - y if flip[1, 1] < 0 else y
        convolved_row(sink[0][y % len(sink[0])], image, row, kernel, flags, scratch)
        _finish_row(sink, y)


@inner
def _paint(rows: np.ndarray, y: int, paint: Any) -> None:
    """With a seed, `fills` is the scale of the noise."""
    colours, offsets, erased, fills, seed, height = paint
    _recolour(rows, colours, offsets)
    for channel in range(len(rows) if erased[0, 0] <= y < erased[0, 1] else 0):
        box, fill = rows[channel, erased[1, 0] : erased[1, 1]], fills[channel]
        first = (channel * height + y) * rows.shape[1] + erased[1, 0]
        for x in range(len(box) if seed < 0 else 0):
            box[x] = fill
        for x in range(len(box) if seed >= 0 else 0):
            box[x] = fill * seeded_normal(seed, first + x)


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
                line[channel, x] = own[channel, x]
            for x in range(np.uint64(max(left, 0)), np.uint64(max(0, min(right, line.shape[1])))):
                line[channel, x] = other[channel, x]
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
