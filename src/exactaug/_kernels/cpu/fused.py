"""The fused recipe on the CPU.

A thread renders a sample at a time (resample, adjust, colour, erase) into a frame that stays
in its cache, and writes the mix of two frames to the output. Along a cycle of the permutation the
partner is the next sample, so each is rendered once. With nothing to adjust or mix, the frame is
one row, which streams to the output. Every inner loop runs along a row with unsigned indices, which
is the form that the compiler vectorises.
"""

from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._core.tensors import CPU, memory_format, white_of
from ..outputs import empty
from ..recipe import Job, Recipe, Shown
from ..taps import INTERPOLATIONS, PADDING_MODES, Sampling
from .addresses import (
    HEIGHT,
    INTERLEAVED,
    WIDTH,
    array_at,
    batch_table,
    image_at,
    list_table,
    output_of,
    row_of,
)
from .adjust import adjust
from .filter_rows import convolved_row, negligible_taps
from .host import inner, kernel, table
from .mixing import cycle_order
from .noise import seeded_normal
from .pieces import canvas_lines, piece_line, piece_tables, piece_taps, prepared_piece
from .threads import in_parallel
from .values import store
from .vectors import LANES, PAIR
from .warp_rows import (
    BORDER_WIDTH,
    confine_nan,
    fill_border,
    locate,
    nearest_row,
    pad,
    padded_row,
    read_span,
    shift_table,
)


def fused(images: Tensor, recipe: Recipe, dtype: torch.dtype) -> Tensor:
    layout, size = memory_format(images), recipe.sampling.size
    count, channels = images.shape[0], images.shape[1]
    result = empty((count, channels, *size), dtype, layout)
    sources, _alive = batch_table(images)
    order = _in_order(count)
    if recipe.partners is not None:
        order = cycle_order(table(recipe.partners, np.int64))[0]
    output = output_of(result, is_batch=True, is_interleaved=layout != torch.contiguous_format)
    tables = _tables(recipe, images, dtype, may_copy=False)
    work = result.numel() * _effort(recipe)
    in_parallel(_fuse, count, work, *output, *sources, order, *tables)
    return result


def fused_rows(
    job: Job, rows: list[int], images: Shown, batch: Tensor | None, may_spread: bool
) -> list[Tensor]:
    if job.prepared is None:
        output = batch is not None and output_of(batch, True, not batch.is_contiguous())
        job.prepared = output, _tables(job.recipe, job.like, job.dtype, may_copy=True)
    output, tables = job.prepared
    sources, _alive = list_table(images, job.like.dtype)
    arguments = (*sources, np.array(rows), *tables)
    if batch is not None and may_spread:
        in_parallel(_fuse, len(rows), batch.numel() * _effort(job.recipe), *output, *arguments)
        return []
    if batch is not None:
        _fuse(*output, *arguments, 0, len(rows))
        return []
    results = []
    for place, row in enumerate(rows):
        result = torch.empty(job.like.shape[1], *job.sizes[row], dtype=job.dtype, device=CPU)
        _fuse(*output_of(result, is_batch=False), *arguments, place, place + 1)
        results.append(result)
    return results


def _effort(recipe: Recipe) -> int:
    """About how many copies of a value it costs to render one."""
    is_light = recipe.sampling.nearest and recipe.kernels is None and not recipe.adjustments
    return 2 if is_light else 4


@lru_cache(maxsize=64)
def _in_order(count: int) -> np.ndarray:
    return np.arange(count)


def _tables(recipe: Recipe, like: Tensor, dtype: torch.dtype, may_copy: bool) -> tuple[Any, ...]:
    """The frames are painted in the output's units, so the scales of bytes cost nothing."""
    count, channels = like.shape[0], like.shape[1]
    real = np.float64 if like.dtype == torch.float64 else np.float32
    white_in = white_of(like.dtype)
    white = white_of(dtype)
    how = recipe.sampling[1:]
    tables = _neutral(how, count, channels, real, white_in, white).copy()
    if recipe.matrices is not None:
        shifts = tables["warps"][1] if recipe.shifts is None else table(recipe.shifts, real)
        tables["warps"] = table(recipe.matrices, np.float64), shifts
    elif recipe.pieces is not None:
        tables["warps"] = None
    if recipe.pieces is not None:
        reach = INTERPOLATIONS.index(recipe.pieces.interpolation)
        between = _fill(recipe.pieces.fill, channels, real, white_in)
        tables["pieces"] = (*piece_tables(recipe.pieces), between, reach, may_copy or not reach)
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
        tables.update(partners=table(recipe.partners, np.int64), streams=False)
    if recipe.lambdas is not None:
        tables["weights"] = table(recipe.lambdas, real)
    if recipe.pasted is not None:
        tables["pasted"] = table(recipe.pasted, np.int64)
    return tuple(tables.values())


@lru_cache(maxsize=64)
def _neutral(
    how: tuple[Any, ...], count: int, channels: int, real: type, white_in: int, white: int
) -> dict[str, Any]:
    """The last arguments of `_fuse`, in order, for a recipe with no parts. `how` is its sampling
    without the size."""
    sampling = Sampling((0, 0), *how)
    unmoved = np.tile(np.eye(2, 3), (count, 1, 1)), shift_table(None, count, real)
    no_boxes = np.zeros((count, 2, 2), np.int64)
    return {
        "padding": PADDING_MODES.index(sampling.padding),
        "reach": INTERPOLATIONS.index(sampling.interpolation),
        "pieces": None,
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
        "partners": _in_order(count),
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
    target_kind: np.ndarray,
    output: tuple[int, int, int, int, bool],
    source_kind: np.ndarray,
    sources: np.ndarray,
    order: np.ndarray,
    padding: int,
    reach: int,
    pieces: tuple[Any, ...] | None,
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
    weights: np.ndarray,
    pasted: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Renders the samples `order[start:stop]`. Numba leaves out the code for what is None."""
    address, target_stride, out_height, out_width, target_interleaved = output
    channels, real, border = colours.shape[1], colours.dtype, 2 * BORDER_WIDTH
    target_size = channels * out_height * out_width
    widest = sources[:, WIDTH].max()
    frames = np.empty((2, 1 if streams else out_height, channels, out_width), real)
    spread = np.empty(out_width * channels + LANES, real)
    line, positions = np.empty((channels, out_width), real), np.empty((3, out_width), np.float64)
    places, fractions = np.empty(out_width, np.int32), np.empty((10, out_width), real)
    if pieces is not None:
        sums = np.zeros((2, (2 * channels + 2) * widest + 2 * PAIR), real)
    if kernels is not None:
        margins, of_taps = (widest + kernels.shape[1]) * channels, (2, kernels.shape[1])
        sliding = (np.empty(margins, real), np.empty(of_taps, np.int64), spread)
    if warps is not None:
        pads = pieces is not None or reach > 0 or warps[0].shape[1] == 3 or warps[1].size > 0
        pixels = 0
        for position in range(start, stop if pads else start):
            height, width = _warped_size(pieces, sources, order[position])
            pixels = max(pixels, (height + border) * (width + border))
        padded = _with_spare_lanes(pixels * channels, colours)
        warping = (padded, places, fractions, spread, positions)
        bordered = (0, 0)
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
            held[slot], frame = at, frames[slot]
            paint = (colours[at], offsets[at], erased[at], fills[at], seeds[at], out_height)
            # Without adjustments each row is painted as soon as it is read.
            target = array_at(target_kind, address + at * target_stride, target_size)
            sink = (frame, paint, columns is None, streams, target, target_interleaved)
            if warps is not None:
                height, width = _warped_size(pieces, sources, at)
                if pads and bordered != (height, width):
                    fill_border(padded, height, width, fill)
                    bordered = (height, width)
            if pieces is not None:
                canvas = (out_height, out_width) if warps is None else (height, width)
                taps = piece_taps(pieces, at, canvas, sources, colours)
                drawing = (source_kind, sources, pieces, at, taps, (sums[0], sums[1]))
                if warps is None:
                    _render_canvas(sink, drawing, spread, not len(pieces[1]))
                else:
                    stride = (width + border) * channels
                    inside = padded[BORDER_WIDTH * (stride + channels) :]
                    canvas_lines(inside, stride, (0, height), width, drawing)
            if warps is not None:
                image, interleaved = source_kind, False
                if pieces is None:
                    image = image_at(source_kind, sources, at, channels)
                    interleaved = sources[row_of(sources, at), INTERLEAVED] != 0
                    if pads:
                        pad(padded, image, height, width, interleaved, padding)
                if kernels is not None:
                    _render_filter(sink, image, interleaved, warps[0][at], kernels[at], sliding)
                else:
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
        target = array_at(target_kind, address + sample * target_stride, target_size)
        _emit(target, mine, frames[other], line, weight, rows, span, target_interleaved)


@kernel
def _with_spare_lanes(size: int, like: np.ndarray) -> np.ndarray:
    values = np.empty(size + LANES, like.dtype)
    for lane in range(LANES):
        values[size + lane] = 0
    return values


@inner
def _warped_size(pieces: Any, sources: np.ndarray, sample: int) -> tuple[int, int]:
    """The height and width of what a sample's warp reads: its canvas, or else its source."""
    if pieces is not None:
        return pieces[3][sample, 0], pieces[3][sample, 1]
    row = row_of(sources, sample)
    return sources[row, HEIGHT], sources[row, WIDTH]


@partial(inner, forceinline=True)
def _finish_row(sink: Any, y: int) -> None:
    frame, paint, paints, streams, target, interleaved = sink
    rows = frame[0 if streams else y]
    if paints:
        _paint(rows, y, paint)
    if streams:
        _write_row(target, rows, y, paint[-1], interleaved)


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
    for y in range(sink[1][-1]):
        rows = sink[0][min(y, len(sink[0]) - 1)]
        if pads:
            locate(warp, y, reading, scratch)
            padded_row(rows, reading, scratch)
            confine_nan(image, rows, reading, scratch)
        else:
            nearest_row(rows, image, matrix, y, height, width, interleaved, padding, fill)
        _finish_row(sink, y)


@inner
def _render_canvas(sink: Any, drawing: Any, line: np.ndarray, is_one_piece: bool) -> None:
    frame, height = sink[0], sink[1][-1]
    width, only_piece = frame.shape[2], prepared_piece(drawing, 0)
    for y in range(height):
        if is_one_piece:
            piece_line(line, y, only_piece)
        else:
            canvas_lines(line, 0, (y, y + 1), width, drawing)
        read_span(frame[min(y, len(frame) - 1)], 0, width, line, 0, True, True)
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
    tail = negligible_taps(kernel)
    kernel = kernel[tail : len(kernel) - tail]
    for y in range(height):
        row = height - 1 - y if flip[1, 1] < 0 else y
        convolved_row(sink[0][min(y, len(sink[0]) - 1)], image, row, kernel, flags, scratch)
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
            rows[0, x] = _weighed(rr, r) + _weighed(rg, g) + _weighed(rb, b) + red
            rows[1, x] = _weighed(gr, r) + _weighed(gg, g) + _weighed(gb, b) + green
            rows[2, x] = _weighed(br, r) + _weighed(bg, g) + _weighed(bb, b) + blue
        return
    for channel in range(rows.shape[0]):
        gain, offset = colours[channel, 0], offsets[channel]
        if gain != 1 or offset != 0:
            for x in range(rows.shape[1]):
                rows[channel, x] = rows[channel, x] * gain + offset


@inner
def _weighed(weight: Any, value: Any) -> Any:
    """A weight of zero reads nothing, so it passes on no NaN."""
    return weight * value if weight != 0 else weight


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
            store(target, first, rows[0, x])
            store(target, first + np.uint64(1), rows[1, x])
            store(target, first + np.uint64(2), rows[2, x])
        return
    for channel in range(channels):
        if interleaved:
            for x in range(width):
                store(target, (y * width + x) * channels + channel, rows[channel, x])
        else:
            first = np.uint64((channel * height + y) * width)
            for x in range(width):
                store(target, first + np.uint64(x), rows[channel, x])
