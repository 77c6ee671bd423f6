"""The fused recipe on a GPU. A program makes one tile of one sample, three channels at a time.

A part that the recipe lacks is passed as None, and so left out when the kernel is compiled.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..._pixels import memory_format
from ..recipe import Recipe
from ..taps import PADDING_MODES
from .values import launch, round_even, store_rounded, white

_TILE = 512
_ZEROS, _BORDER, _REFLECTION, _WRAP, _MIRROR = map(tl.constexpr, range(len(PADDING_MODES)))
_FARTHEST = tl.constexpr(2.0**30)
# Past this side, float32 holds a coordinate to less than a thousandth of a pixel.
_LONGEST_IN_FLOAT32 = 4096


def fused(images: Tensor, recipe: Recipe, dtype: torch.dtype) -> Tensor:
    layout, sampling = memory_format(images), recipe.sampling
    images = images.contiguous(memory_format=layout)
    (count, channels, height, width), (out_height, out_width) = images.shape, sampling.size
    result = torch.empty(
        (count, channels, *sampling.size), dtype=dtype, device=images.device, memory_format=layout
    )
    parts = (recipe.matrices, recipe.colours, recipe.offsets, recipe.erased, recipe.fills)
    parts += (recipe.partners, recipe.lambdas, recipe.pasted)  # type: ignore[assignment]
    tables = [None if table is None else table.contiguous() for table in parts]
    tile = min(_TILE, max(32, triton.next_power_of_2(out_height * out_width)))
    launch(
        _fuse,
        count * triton.cdiv(channels, 3) * triton.cdiv(out_height * out_width, tile),
        images,
        *(result, images, *tables, count, height, width, out_height, out_width),
        1 / white(images.dtype),
        white(dtype),
        CHANNELS=channels,
        INTERLEAVED=layout != torch.contiguous_format,
        NEAREST=sampling.nearest,
        PADDING=PADDING_MODES.index(sampling.padding),
        FULL_COLOURS=recipe.colours is not None and recipe.colours.ndim == 3,
        REAL=tl.float64 if max(height, width, *sampling.size) > _LONGEST_IN_FLOAT32 else tl.float32,
        BLOCK=tile,
    )
    return result


@triton.jit
def _fold(index: tl.tensor, length: tl.tensor, PADDING: tl.constexpr) -> tl.tensor:
    """As `taps.fold`."""
    if PADDING == _ZEROS:
        folded = tl.where((index >= 0) & (index < length), index, -1)
    elif PADDING == _BORDER:
        folded = tl.minimum(tl.maximum(index, 0), length - 1)
    elif PADDING == _WRAP:
        folded = (index % length + length) % length
    else:
        repeats = 1 if PADDING == _REFLECTION else 0
        period = tl.maximum(2 * (length - 1 + repeats), 1)
        index = (index % period + period) % period
        folded = tl.where(index < length, index, period - repeats - index)
    return folded


@triton.jit
def _inside(boxes: tl.tensor, sample: tl.tensor, x: tl.tensor, y: tl.tensor) -> tl.tensor:
    box = boxes + sample * 4
    return (
        (y >= tl.load(box))
        & (y < tl.load(box + 1))
        & (x >= tl.load(box + 2))
        & (x < tl.load(box + 3))
    )


@triton.jit
def _triple(
    first: tl.tensor, step: tl.tensor, mask: tl.tensor, channel: tl.tensor, CHANNELS: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Three channels' values as float32, or zeros where they are masked or do not exist."""
    return (
        tl.load(first, mask, 0).to(tl.float32),
        tl.load(first + step, mask & (channel + 1 < CHANNELS), 0).to(tl.float32),
        tl.load(first + 2 * step, mask & (channel + 2 < CHANNELS), 0).to(tl.float32),
    )


@triton.jit
def _fuse(
    target: tl.tensor,
    source: tl.tensor,
    matrices: tl.tensor,
    colours: tl.tensor,
    offsets: tl.tensor,
    erased: tl.tensor,
    fills: tl.tensor,
    partners: tl.tensor,
    lambdas: tl.tensor,
    pasted: tl.tensor,
    count: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    out_height: tl.tensor,
    out_width: tl.tensor,
    scale_in: tl.tensor,
    scale_out: tl.tensor,
    CHANNELS: tl.constexpr,
    INTERLEAVED: tl.constexpr,
    NEAREST: tl.constexpr,
    PADDING: tl.constexpr,
    FULL_COLOURS: tl.constexpr,
    REAL: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    # The sample varies fastest, so that a partner's tile is still in the L2 cache. It is the one
    # index of 64 bits.
    groups: tl.constexpr = (CHANNELS + 2) // 3
    own, rest = (tl.program_id(0) % count).to(tl.int64), tl.program_id(0) // count
    channel, pixel = rest % groups * 3, rest // groups * BLOCK + tl.arange(0, BLOCK)
    live, x, y = pixel < out_height * out_width, pixel % out_width, pixel // out_width
    step = CHANNELS if INTERLEAVED else 1
    plane, out_plane = (
        1 if INTERLEAVED else height * width,
        1 if INTERLEAVED else out_height * out_width,
    )
    red, green, blue = (
        tl.zeros([BLOCK], tl.float32),
        tl.zeros([BLOCK], tl.float32),
        tl.zeros([BLOCK], tl.float32),
    )

    for turn in tl.static_range(1 if partners is None else 2):
        sample, wanted, weight = own, live, 1.0
        if partners is not None:
            partner = tl.load(partners + own)
            share = tl.full([BLOCK], 1, tl.float32)
            if lambdas is not None:
                share = tl.where(partner == own, share, tl.load(lambdas + own).to(tl.float32))
            if pasted is not None:
                share = tl.where(_inside(pasted, own, x, y), 0.0, share)
            weight = 1 - share if turn else share
            wanted = live & (weight != 0)
            if turn:
                sample = partner
        # With CutMix most tiles lie wholly on one side of the box.
        if tl.max(wanted.to(tl.int32), 0) > 0:
            image = source + sample * CHANNELS * height * width + channel * plane
            if matrices is None:
                r, g, b = _triple(image + pixel * step, plane, wanted, channel, CHANNELS)
            else:
                row = matrices + sample * 6
                column = tl.load(row).to(REAL) * x + (
                    tl.load(row + 1).to(REAL) * y + tl.load(row + 2).to(REAL)
                )
                line = tl.load(row + 3).to(REAL) * x + (
                    tl.load(row + 4).to(REAL) * y + tl.load(row + 5).to(REAL)
                )
                column = tl.minimum(tl.maximum(column, -_FARTHEST), _FARTHEST)
                line = tl.minimum(tl.maximum(line, -_FARTHEST), _FARTHEST)
                left = round_even(column) if NEAREST else tl.floor(column)
                top = round_even(line) if NEAREST else tl.floor(line)
                across, down = (column - left).to(tl.float32), (line - top).to(tl.float32)
                r, g, b = tl.zeros_like(red), tl.zeros_like(red), tl.zeros_like(red)
                for tap in tl.static_range(1 if NEAREST else 4):
                    i = _fold(top.to(tl.int32) + tap // 2, height, PADDING)
                    j = _fold(left.to(tl.int32) + tap % 2, width, PADDING)
                    read = wanted & (i >= 0) & (j >= 0)
                    tap_r, tap_g, tap_b = _triple(
                        image + (i * width + j) * step, plane, read, channel, CHANNELS
                    )
                    part = (
                        1.0
                        if NEAREST
                        else (down if tap // 2 else 1 - down) * (across if tap % 2 else 1 - across)
                    )
                    r, g, b = r + part * tap_r, g + part * tap_g, b + part * tap_b
            r, g, b = r * scale_in, g * scale_in, b * scale_in

            entry, always = sample * CHANNELS + channel, channel < CHANNELS
            if FULL_COLOURS:
                rr, rg, rb = _triple(colours + sample * 9, 1, always, 0, 3)
                gr, gg, gb = _triple(colours + sample * 9 + 3, 1, always, 0, 3)
                br, bg, bb = _triple(colours + sample * 9 + 6, 1, always, 0, 3)
                r, g, b = (
                    rr * r + rg * g + rb * b,
                    gr * r + gg * g + gb * b,
                    br * r + bg * g + bb * b,
                )
            elif colours is not None:
                gain_r, gain_g, gain_b = _triple(colours + entry, 1, always, channel, CHANNELS)
                r, g, b = r * gain_r, g * gain_g, b * gain_b
            if offsets is not None:
                add_r, add_g, add_b = _triple(offsets + entry, 1, always, channel, CHANNELS)
                r, g, b = r + add_r, g + add_g, b + add_b
            if erased is not None:
                gone = _inside(erased, sample, x, y)
                fill_r, fill_g, fill_b = _triple(fills + entry, 1, always, channel, CHANNELS)
                r, g, b = (
                    tl.where(gone, fill_r, r),
                    tl.where(gone, fill_g, g),
                    tl.where(gone, fill_b, b),
                )
            red += tl.where(wanted, weight * r, 0.0)
            green += tl.where(wanted, weight * g, 0.0)
            blue += tl.where(wanted, weight * b, 0.0)

    first = target + own * CHANNELS * out_height * out_width + channel * out_plane + pixel * step
    store_rounded(first, red * scale_out, live)
    if CHANNELS > 1:
        store_rounded(first + out_plane, green * scale_out, live & (channel + 1 < CHANNELS))
        store_rounded(first + 2 * out_plane, blue * scale_out, live & (channel + 2 < CHANNELS))
