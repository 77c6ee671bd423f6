"""Filters over a pixel's neighbours on a GPU: along the axes, along a line, and the median."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..._core.tensors import white_of
from ..adjustments import Code
from ..reference.neighbours import shift_matrices
from .tiles import dense, empty_batch, launch_tiles, load_triple, own_tile, store_triple, strides
from .values import clamp_index, launch, store_rounded
from .warp import LEAST_WEIGHT, MIRROR, coordinate_type, fold, warped

_FILTER = tl.constexpr(int(Code.FILTER))
_VALUES_SORTED_AT_ONCE = 2048


def convolve(
    images: Tensor, kernels: Tensor, dtype: torch.dtype, codes: Tensor | None = None
) -> Tensor:
    """A launch for each axis. With a column of `codes`, only the samples that ask are filtered."""
    images, size = dense(images), tuple(images.shape[2:])
    tables = [None if table is None else table.contiguous() for table in (kernels, codes)]
    for is_across, written in ((True, torch.float32), (False, dtype)):
        result = empty_batch(images, size, written)
        scales = 1 / white_of(images.dtype), white_of(written)
        arguments = (*tables, kernels.shape[1] // 2, *size, *scales)
        launch_tiles(_convolve, result, images, *arguments, IS_ACROSS=is_across)
        images = result
    return images


def smear(images: Tensor, shifts: Tensor, weights: Tensor, dtype: torch.dtype) -> Tensor:
    images, size = dense(images), tuple(images.shape[2:])
    result = empty_batch(images, size, dtype)
    launch_tiles(
        _smear,
        result,
        images,
        *(shift_matrices(shifts), weights.contiguous(), weights.shape[1], *size),
        *(1 / white_of(images.dtype), white_of(dtype)),
        REAL=coordinate_type(*size),
    )
    return result


def median(images: Tensor, sizes: Tensor, possible: tuple[int, ...]) -> Tensor:
    images = images.contiguous()
    result, (count, channels, height, width) = torch.empty_like(images), images.shape
    taps = triton.next_power_of_2(max(*possible, 3) ** 2)
    tile = _VALUES_SORTED_AT_ONCE // taps
    launch(
        _median,
        count * channels * triton.cdiv(height * width, tile),
        images,
        *(result, images, sizes.contiguous(), channels, height, width),
        SIDE=max(possible),
        TAPS=taps,
        BLOCK=tile,
    )
    return result


@triton.jit
def _convolve(
    target: tl.tensor,
    source: tl.tensor,
    count: tl.tensor,
    kernels: tl.tensor,
    codes: tl.tensor,
    radius: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    scale_in: tl.tensor,
    scale_out: tl.tensor,
    CHANNELS: tl.constexpr,
    INTERLEAVED: tl.constexpr,
    IS_ACROSS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    sample, channel, pixel = own_tile(count, CHANNELS, BLOCK)
    start, step, plane = strides(sample, channel, height * width, CHANNELS, INTERLEAVED)
    live, places = pixel < height * width, source + start + pixel * step
    own = pixel % width if IS_ACROSS else pixel // width
    length = width if IS_ACROSS else height
    apart = step if IS_ACROSS else step * width
    is_filtered = sample * 0 + length > 1
    if codes is not None:
        is_filtered &= tl.load(codes + sample) == _FILTER
    if is_filtered:
        r = tl.full([BLOCK], 0, tl.float32)
        g, b = r, r
        for tap in range(2 * radius + 1):
            weight = tl.load(kernels + sample * (2 * radius + 1) + tap).to(tl.float32)
            if tl.abs(weight) >= LEAST_WEIGHT:
                other = tl.abs(own + tap - radius)
                if radius < length:  # one reflection is enough, which spares a division
                    other = tl.minimum(other, 2 * (length - 1) - other)
                else:
                    other = fold(other, length, MIRROR)
                tap_r, tap_g, tap_b = load_triple(
                    places + (other - own) * apart, plane, live, channel, CHANNELS
                )
                r, g, b = r + weight * tap_r, g + weight * tap_g, b + weight * tap_b
    else:
        r, g, b = load_triple(places, plane, live, channel, CHANNELS)
    r, g, b = r * scale_in, g * scale_in, b * scale_in
    store_triple(target + start + pixel * step, plane, r, g, b, scale_out, live, channel, CHANNELS)


@triton.jit
def _smear(
    target: tl.tensor,
    source: tl.tensor,
    count: tl.tensor,
    matrices: tl.tensor,
    weights: tl.tensor,
    copies: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    scale_in: tl.tensor,
    scale_out: tl.tensor,
    CHANNELS: tl.constexpr,
    INTERLEAVED: tl.constexpr,
    REAL: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    sample, channel, pixel = own_tile(count, CHANNELS, BLOCK)
    start, step, plane = strides(sample, channel, height * width, CHANNELS, INTERLEAVED)
    live, x, y = pixel < height * width, pixel % width, pixel // width
    r = tl.full([BLOCK], 0, tl.float32)
    g, b = r, r
    for copy in range(copies):
        entry = sample * copies + copy
        weight = tl.load(weights + entry).to(tl.float32)
        if tl.abs(weight) >= LEAST_WEIGHT:
            own_r, own_g, own_b = warped(
                source + start, step, plane, height, width, scale_in, matrices + entry * 6, None,
                0, None, x, y, live, channel, CHANNELS, 1, MIRROR, REAL, False,
            )  # fmt: skip
            r, g, b = r + weight * own_r, g + weight * own_g, b + weight * own_b
    first = target + start + pixel * step
    store_triple(first, plane, r, g, b, scale_out, live, channel, CHANNELS)


@triton.jit
def _median(
    target: tl.tensor,
    source: tl.tensor,
    sizes: tl.tensor,
    channels: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    SIDE: tl.constexpr,
    TAPS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """A pixel's neighbours lie along the second axis. Those that do not count sort last."""
    tiles = tl.cdiv(height * width, BLOCK)
    plane = (tl.program_id(0) // tiles).to(tl.int64)
    pixel = tl.program_id(0) % tiles * BLOCK + tl.arange(0, BLOCK)
    live, start = pixel < height * width, plane * height * width
    radius = tl.load(sizes + plane // channels).to(tl.int32) // 2
    tap = tl.arange(0, TAPS)[None, :]
    down, across = tap // SIDE - SIDE // 2, tap % SIDE - SIDE // 2
    i = clamp_index((pixel // width)[:, None] + down, 0, height - 1)
    j = clamp_index((pixel % width)[:, None] + across, 0, width - 1)
    is_near = (tl.abs(down) <= radius) & (tl.abs(across) <= radius) & (tap < SIDE * SIDE)
    values = tl.load(source + start + i * width + j).to(tl.float32)
    counts = is_near & (values == values)
    # These sort as the floats do. Older versions of Triton make NaN of an infinity among floats.
    bits = values.to(tl.int32, bitcast=True)
    keys = bits ^ ((bits >> 31) & (2**31 - 1))
    in_order = tl.sort(tl.where(counts, keys, 2**31 - 1), 1)
    middle = (tl.sum(counts.to(tl.int32), 1) - 1) // 2
    key = tl.min(tl.where(tap == middle[:, None], in_order, 2**31 - 1), 1)
    found = tl.min(tl.where(keys == key[:, None], values, float("inf")), 1)
    own = tl.load(source + start + pixel, live, 0).to(tl.float32)
    store_rounded(target + start + pixel, tl.where(own == own, found, own), live)
