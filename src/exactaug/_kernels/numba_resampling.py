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
def _add_row(
    line: np.ndarray, to: int, image: np.ndarray, start: int, count: int, weight: float
) -> None:
    for x in range(count):
        line[np.uint64(to) + np.uint64(x)] += weight * load(image[np.uint64(start) + np.uint64(x)])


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
    for y in range(len(row_index)):
        for at in range(len(summed)):
            summed[at] = 0
        for tap in range(row_index.shape[1]):
            weight, row = row_weight[y, tap], row_index[y, tap]
            for plane in range(planes if weight != 0 else 0):
                to, start = (
                    (plane * width + low) * depth,
                    ((plane * height + row) * width + low) * depth,
                )
                _add_row(summed, to, image, start, (high - low) * depth, weight)
        if not interleaved:
            interleave(line, low * channels, summed, low, high - low, channels)
        for first in range((channels - 1) // QUAD * QUAD, -1, -QUAD):
            for x in range(out_width):
                total = scaled(read(line, columns[x, 0] * channels + first), weights[x, 0])
                for tap in range(columns.shape[1] - 1):
                    quad = read(line, columns[x, tap + 1] * channels + first)
                    total = add_scaled(total, quad, weights[x, tap + 1])
                write(spread, x * channels + first, total)
        read_span(rows, 0, out_width, spread, 0, True, True)
        write_row(target, rows, y, len(row_index), interleaved)
