"""How a batch is shared out: a program takes one tile of one sample, three channels at a time."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..._core.tensors import memory_format
from .values import launch, store_rounded

_TILE = 512


def dense(images: Tensor) -> Tensor:
    return images.contiguous(memory_format=memory_format(images))


def empty_batch(like: Tensor, size: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    shape, layout = (*like.shape[:2], *size), memory_format(like)
    return torch.empty(shape, dtype=dtype, device=like.device, memory_format=layout)


def launch_tiles(
    kernel: Any, target: Tensor, source: Tensor, *arguments: Any, **constants: Any
) -> None:
    """A program for each tile of `target`. Both batches are dense, and have one layout."""
    count, channels, height, width = target.shape
    tile = min(_TILE, max(32, triton.next_power_of_2(height * width)))
    launch(
        kernel,
        count * triton.cdiv(channels, 3) * triton.cdiv(height * width, tile),
        target,
        *(target, source, count, *arguments),
        CHANNELS=channels,
        INTERLEAVED=not (source.is_contiguous() and target.is_contiguous()),
        BLOCK=tile,
        **constants,
    )


@triton.jit
def own_tile(
    count: tl.tensor, CHANNELS: tl.constexpr, BLOCK: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """The program's sample, first channel and pixels. The sample varies fastest, so that a
    partner's tile is still in the L2 cache. It is the one index of 64 bits."""
    groups: tl.constexpr = (CHANNELS + 2) // 3
    sample, rest = (tl.program_id(0) % count).to(tl.int64), tl.program_id(0) // count
    return sample, rest % groups * 3, rest // groups * BLOCK + tl.arange(0, BLOCK)


@triton.jit
def strides(
    sample: tl.tensor,
    channel: tl.tensor,
    area: tl.tensor,
    CHANNELS: tl.constexpr,
    INTERLEAVED: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """In a dense batch: where a sample's `channel` starts, and how far apart its pixels and its
    channels lie."""
    step = CHANNELS if INTERLEAVED else 1
    plane = 1 if INTERLEAVED else area
    return sample * CHANNELS * area + channel * plane, step, plane


@triton.jit
def load_triple(
    first: tl.tensor, step: tl.tensor, mask: tl.tensor, channel: tl.tensor, CHANNELS: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Three channels' values as float32, or zeros where they are masked or do not exist."""
    return (
        tl.load(first, mask, 0).to(tl.float32),
        tl.load(first + step, mask & (channel + 1 < CHANNELS), 0).to(tl.float32),
        tl.load(first + 2 * step, mask & (channel + 2 < CHANNELS), 0).to(tl.float32),
    )


@triton.jit
def store_triple(
    first: tl.tensor,
    step: tl.tensor,
    red: tl.tensor,
    green: tl.tensor,
    blue: tl.tensor,
    scale: tl.tensor,
    mask: tl.tensor,
    channel: tl.tensor,
    CHANNELS: tl.constexpr,
) -> None:
    for k in tl.static_range(3 if CHANNELS > 3 else CHANNELS):
        values = red if k == 0 else green if k == 1 else blue
        store_rounded(first + k * step, values * scale, mask & (channel + k < CHANNELS))
