"""What lies outside the fused recipe on the CPU: warps of masks, and separable filters."""

import numpy as np
import torch
from torch import Tensor

from .._pixels import memory_format, working_dtype
from .host import array, empty, inner, kernel, memory
from .numba_fused import write_row
from .numba_quads import QUAD, add_scaled, read, scaled, write
from .numba_values import load
from .numba_warp import interleave, nearest_index, read_span
from .taps import PADDING_MODES, Sampling, Taps
from .threads import in_parallel


def nearest(masks: Tensor, matrices: Tensor, sampling: Sampling, fill: float) -> Tensor:
    """Values are only moved, so any dtype goes as integers of its size."""
    masks, code = masks.contiguous(), f"=u{masks.element_size()}"
    result = empty((*masks.shape[:2], *sampling.size), masks.dtype, torch.contiguous_format)
    in_parallel(
        _nearest,
        len(masks),
        result.numel() * 4,
        memory(result, *result.shape, code=code),
        memory(masks, *masks.shape, code=code),
        array(matrices, torch.float64),
        PADDING_MODES.index(sampling.padding),
        memory(masks.new_full((1,), fill), 1, code=code),
    )
    return result


def filter_axes(images: Tensor, rows: Taps, columns: Taps) -> Tensor:
    layout, dtype = memory_format(images), working_dtype(images.dtype)
    images = images.contiguous(memory_format=layout)
    count, channels, height, width = images.shape
    size = (rows.source.shape[1], columns.source.shape[1])
    result = empty((count, channels, *size), dtype, layout)
    in_parallel(
        _filter_axes,
        count,
        result.numel() * 8,
        memory(result, count, result.numel() // count),
        memory(images, count, images.numel() // count),
        (channels, height, width),
        layout != torch.contiguous_format,
        array(rows.source, torch.int64),
        array(rows.weight / 255 if images.dtype == torch.uint8 else rows.weight, dtype),
        array(columns.source, torch.int64),
        array(columns.weight, dtype),
    )
    return result


@kernel
def _nearest(
    target: np.ndarray,
    source: np.ndarray,
    matrices: np.ndarray,
    padding: int,
    fill: np.ndarray,
    start: int,
    stop: int,
) -> None:
    for sample in range(start, stop):
        (xx, xy, x0), (yx, yy, y0) = matrices[sample]
        for y in range(target.shape[2]):
            for x in range(target.shape[3]):
                column = nearest_index(xx * x + (xy * y + x0), source.shape[3], padding)
                row = nearest_index(yx * x + (yy * y + y0), source.shape[2], padding)
                for channel in range(target.shape[1]):
                    inside = row >= 0 and column >= 0
                    target[sample, channel, y, x] = (
                        source[sample, channel, row, column] if inside else fill[0]
                    )


@inner
def _weigh(
    target: np.ndarray, source: np.ndarray, places: np.ndarray, weights: np.ndarray, stride: int
) -> None:
    """target[x] = Σₜ weights[t]·source[places[t]·stride + x], four taps to a pass."""
    last, zero = len(places) - 1, weights.dtype.type(0)
    for tap in range(0, len(places), 4):
        at0, w0 = np.uint64(places[tap] * stride), weights[tap]
        at1, at2, at3, w1, w2, w3 = at0, at0, at0, zero, zero, zero
        if tap + 1 <= last:
            at1, w1 = np.uint64(places[tap + 1] * stride), weights[tap + 1]
        if tap + 2 <= last:
            at2, w2 = np.uint64(places[tap + 2] * stride), weights[tap + 2]
        if tap + 3 <= last:
            at3, w3 = np.uint64(places[tap + 3] * stride), weights[tap + 3]
        for x in range(np.uint64(len(target))):
            first = w0 * load(source[at0 + x]) + w1 * load(source[at1 + x])
            second = w2 * load(source[at2 + x]) + w3 * load(source[at3 + x])
            target[x] = (target[x] if tap else zero) + (first + second)


@kernel
def _filter_axes(
    target: np.ndarray,
    source: np.ndarray,
    sizes: tuple[int, int, int],
    interleaved: bool,
    row_index: np.ndarray,
    row_weight: np.ndarray,
    column_index: np.ndarray,
    column_weight: np.ndarray,
    start: int,
    stop: int,
) -> None:
    (channels, height, width), out_width = sizes, column_index.shape[1]
    planar = np.empty(width * channels, target.dtype)
    line = np.zeros(width * channels + QUAD, target.dtype)
    spread = np.empty(out_width * channels + QUAD, target.dtype)
    rows = np.empty((channels, out_width), target.dtype)
    for sample in range(start, stop):
        columns = column_index[sample]
        _filter_image(
            target[sample],
            source[sample],
            (height, width, columns.min(), columns.max() + 1),
            interleaved,
            (row_index[sample], row_weight[sample], columns, column_weight[sample]),
            (line if interleaved else planar, line, spread, rows),
        )


@inner
def _filter_image(
    target: np.ndarray,
    image: np.ndarray,
    extent: tuple[int, int, int, int],
    interleaved: bool,
    taps: tuple[np.ndarray, ...],
    scratch: tuple[np.ndarray, ...],
) -> None:
    """Down the columns from `low` to `high` into one line, in the image's own layout, and then
    along that line."""
    (height, width, low, high), (summed, line, spread, rows) = extent, scratch
    row_index, row_weight, columns, weights = taps
    channels, out_width = rows.shape
    planes, depth = (1, channels) if interleaved else (channels, 1)
    left, right = _sliding_span(columns, weights)
    for y in range(len(row_index)):
        for plane in range(planes):
            _weigh(
                summed[(plane * width + low) * depth : (plane * width + high) * depth],
                image[(plane * height * width + low) * depth :],
                row_index[y],
                row_weight[y],
                width * depth,
            )
        if 4 * (right - left) >= 3 * out_width:
            _slide(spread[: rows.size], summed, columns, weights, (left, right), planes, depth)
            read_span(rows, 0, out_width, spread[: rows.size], 0, True, interleaved)
        else:
            if not interleaved:
                interleave(line, low * channels, summed, low, high - low, channels)
            _gather(spread, line, columns, weights, channels)
            read_span(rows, 0, out_width, spread, 0, True, True)
        write_row(target, rows, y, len(row_index), interleaved)


@inner
def _sliding_span(columns: np.ndarray, weights: np.ndarray) -> tuple[int, int]:
    """The outputs about the middle whose taps are one kernel that slides along, as in a blur."""
    middle = len(columns) // 2
    left, right = 0, len(columns)
    for x in range(len(columns)):
        for tap in range(columns.shape[1]):
            moved = columns[x, tap] - columns[middle, tap]
            if moved != x - middle or weights[x, tap] != weights[middle, tap]:
                left, right = (x + 1, right) if x < middle else (left, min(right, x))
    return left, right


@inner
def _slide(
    target: np.ndarray,
    line: np.ndarray,
    columns: np.ndarray,
    weights: np.ndarray,
    span: tuple[int, int],
    planes: int,
    depth: int,
) -> None:
    """Inside `span` a tap serves all outputs in one run. `target` gets the layout of `line`."""
    left, right = span
    for plane in range(planes):
        to, source = target[plane * len(columns) * depth :], line[plane * (len(line) // planes) :]
        _weigh(to[left * depth : right * depth], source, columns[left], weights[left], depth)
        for edge in (range(left), range(right, len(columns))):
            for x in edge:
                for channel in range(depth):
                    total = weights.dtype.type(0)
                    for tap in range(columns.shape[1]):
                        total += weights[x, tap] * source[columns[x, tap] * depth + channel]
                    to[x * depth + channel] = total


@inner
def _gather(
    target: np.ndarray, line: np.ndarray, columns: np.ndarray, weights: np.ndarray, channels: int
) -> None:
    """Any taps, on interleaved lines, a few channels at once."""
    for first in range((channels - 1) // QUAD * QUAD, -1, -QUAD):
        for x in range(len(columns)):
            total = scaled(read(line, columns[x, 0] * channels + first), weights[x, 0])
            for tap in range(columns.shape[1] - 1):
                quad = read(line, columns[x, tap + 1] * channels + first)
                total = add_scaled(total, quad, weights[x, tap + 1])
            write(target, x * channels + first, total)
