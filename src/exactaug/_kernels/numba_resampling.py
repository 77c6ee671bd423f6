"""Warps and separable filters on the CPU."""

import numpy as np
import torch
from torch import Tensor

from .._pixels import memory_format
from .host import array, empty, in_parallel, kernel, memory
from .taps import FARTHEST, PADDING_MODES, Sampling, Taps

_ZEROS, _BORDER, _REFLECTION, _WRAP, _MIRROR = range(len(PADDING_MODES))


def warp(images: Tensor, matrices: Tensor, sampling: Sampling, dtype: torch.dtype) -> Tensor:
    """`dtype` is the input's, or float32 from uint8 in a bilinear warp."""
    layout = memory_format(images)
    images = images.contiguous(memory_format=layout)
    count, channels = images.shape[:2]
    result = empty((count, channels, *sampling.size), dtype, layout)
    shared = (
        *(memory(each, count, each[0].numel()) for each in (result, images)),
        array(matrices, torch.float64),
        (channels, *images.shape[2:], *sampling.size),
        layout != torch.contiguous_format,
        PADDING_MODES.index(sampling.padding),
    )
    if sampling.nearest:
        in_parallel(_nearest, count, result.numel() * 2, *shared)
    else:
        real = np.float64 if dtype == torch.float64 else np.float32
        scale = 1 if dtype == images.dtype else 1 / 255
        finish = np.array([scale, 0.5 if dtype == torch.uint8 else 0], real)
        in_parallel(_bilinear, count, result.numel() * 8, *shared, finish)
    return result


def filter_axes(images: Tensor, rows: Taps, columns: Taps) -> Tensor:
    size = (rows.index.shape[1], columns.index.shape[1])
    result = empty((*images.shape[:2], *size), images.dtype, torch.contiguous_format)
    in_parallel(
        _filter_axes,
        len(images),
        result.numel() * 8,
        array(result, images.dtype),
        array(images, images.dtype),
        array(rows.index, torch.int64),
        array(rows.weight, images.dtype),
        array(columns.index.mT, torch.int64),
        array(columns.weight.mT, images.dtype),
    )
    return result


@kernel
def _fold(index: int, length: int, padding: int) -> int:
    if 0 <= index < length:
        return index
    if padding == _ZEROS:
        return -1
    if padding == _BORDER or length == 1:
        return min(max(index, 0), length - 1)
    if padding == _WRAP:
        return index % length
    repeats = 1 if padding == _REFLECTION else 0
    period = 2 * (length - 1 + repeats)
    index %= period
    return index if index < length else period - repeats - index


@kernel
def _position(slope: float, x: int, origin: float) -> float:
    return min(max(slope * x + origin, -FARTHEST), FARTHEST)


@kernel
def _nearest(
    target: np.ndarray,
    source: np.ndarray,
    matrices: np.ndarray,
    sizes: tuple[int, int, int, int, int],
    interleaved: bool,
    padding: int,
    start: int,
    stop: int,
) -> None:
    channels, height, width, out_height, out_width = sizes
    step = channels if interleaved else 1
    plane, out_plane = (1, 1) if interleaved else (height * width, out_height * out_width)
    read = np.empty(out_width, np.int64)
    for sample in range(start, stop):
        (xx, xy, x0), (yx, yy, y0) = matrices[sample]
        image, out = source[sample], target[sample]
        for y in range(out_height):
            for x in range(out_width):
                column = _fold(int(np.rint(_position(xx, x, xy * y + x0))), width, padding)
                row = _fold(int(np.rint(_position(yx, x, yy * y + y0))), height, padding)
                read[x] = -1 if row < 0 or column < 0 else (row * width + column) * step
            for channel in range(channels):
                base, out_base = channel * plane, channel * out_plane + y * out_width * step
                for x in range(out_width):
                    write = np.uint64(out_base + x * step)
                    if read[x] < 0:
                        out[write] = 0
                    else:
                        out[write] = image[np.uint64(base + read[x])]


@kernel
def _bilinear(
    target: np.ndarray,
    source: np.ndarray,
    matrices: np.ndarray,
    sizes: tuple[int, int, int, int, int],
    interleaved: bool,
    padding: int,
    finish: np.ndarray,
    start: int,
    stop: int,
) -> None:
    channels, height, width, out_height, out_width = sizes
    step = channels if interleaved else 1
    plane, out_plane = (1, 1) if interleaved else (height * width, out_height * out_width)
    scale, rounding = finish
    one = np.float32(1)
    lefts, tops = np.empty(out_width, np.int32), np.empty(out_width, np.int32)
    across, down = np.empty(out_width, finish.dtype), np.empty(out_width, finish.dtype)
    for sample in range(start, stop):
        (xx, xy, x0), (yx, yy, y0) = matrices[sample]
        image, out = source[sample], target[sample]
        for y in range(out_height):
            # The coordinates have a loop of their own, which the compiler can vectorise.
            for x in range(out_width):
                column, row = _position(xx, x, xy * y + x0), _position(yx, x, yy * y + y0)
                lefts[x], tops[x] = np.floor(column), np.floor(row)
                across[x], down[x] = column - np.floor(column), row - np.floor(row)
            for x in range(out_width):
                left, top, u, v = lefts[x], tops[x], across[x], down[x]
                w00, w01, w10, w11 = (one - v) * (one - u), (one - v) * u, v * (one - u), v * u
                write = (y * out_width + x) * step
                if 0 <= left < width - 1 and 0 <= top < height - 1:
                    read = (top * width + left) * step
                    for _ in range(channels):
                        value = w00 * image[np.uint64(read)] + w01 * image[np.uint64(read + step)]
                        value += w10 * image[np.uint64(read + width * step)]
                        value += w11 * image[np.uint64(read + width * step + step)]
                        out[np.uint64(write)] = value * scale + rounding
                        read += plane
                        write += out_plane
                    continue
                c0, c1 = _fold(left, width, padding), _fold(left + 1, width, padding)
                r0, r1 = _fold(top, height, padding), _fold(top + 1, height, padding)
                for channel in range(channels):
                    value = scale - scale
                    for r, c, w in ((r0, c0, w00), (r0, c1, w01), (r1, c0, w10), (r1, c1, w11)):
                        if r >= 0 and c >= 0:
                            value += w * image[channel * plane + (r * width + c) * step]
                    out[write + channel * out_plane] = value * scale + rounding


@kernel
def _filter_axes(
    target: np.ndarray,
    source: np.ndarray,
    row_index: np.ndarray,
    row_weight: np.ndarray,
    column_index: np.ndarray,
    column_weight: np.ndarray,
    start: int,
    stop: int,
) -> None:
    line = np.empty(source.shape[3], source.dtype)
    for sample in range(start, stop):
        low, high = column_index[sample].min(), column_index[sample].max() + 1
        part = line[low:high]
        for channel in range(source.shape[1]):
            for y in range(target.shape[2]):
                part[:] = 0
                for tap in range(row_index.shape[2]):
                    weight = row_weight[sample, y, tap]
                    row = source[sample, channel, row_index[sample, y, tap], low:high]
                    for x in range(len(part)):
                        part[x] += weight * row[x]
                out = target[sample, channel, y]
                out[:] = 0
                for tap in range(column_index.shape[1]):
                    index, weights = column_index[sample, tap], column_weight[sample, tap]
                    for x in range(len(out)):
                        out[x] += weights[x] * line[np.uint64(index[x])]
