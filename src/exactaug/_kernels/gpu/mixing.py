"""MixUp and CutMix on a GPU.

In every grid the sample varies fastest, so that a partner's tile is still in the L2 cache.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..._core.tensors import white_of
from .tiles import dense
from .values import launch, partner_of, store_rounded

_TILE = 2048


def blend(
    images: Tensor, partners: Tensor, lambdas: Tensor, dtype: torch.dtype, may_overwrite: bool
) -> Tensor:
    images = dense(images)
    result, count = torch.empty_like(images, dtype=dtype), len(images)
    size, scale = images.numel() // count, white_of(dtype) / white_of(images.dtype)
    arguments = (result, images, partners.contiguous(), lambdas.contiguous(), count, size, scale)
    launch(_blend, count * triton.cdiv(size, _TILE), images, *arguments, BLOCK=_TILE)
    return result


def paste(images: Tensor, partners: Tensor, boxes: Tensor, may_overwrite: bool) -> Tensor:
    images = dense(images)
    result, (count, axes) = torch.empty_like(images), boxes.shape[:2]
    size, depth = images.numel() // count, 1 if images.is_contiguous() else images.shape[1]
    sides = (1,) * (3 - axes) + tuple(images.shape[-axes:])
    launch(
        _paste,
        count * triton.cdiv(size, _TILE),
        images,
        *(result, images, partners.contiguous(), boxes.contiguous(), count, size, depth, *sides),
        AXES=axes,
        BLOCK=_TILE,
    )
    return result


@triton.jit
def _blend(
    target: tl.tensor,
    source: tl.tensor,
    partners: tl.tensor,
    lambdas: tl.tensor,
    count: tl.tensor,
    size: tl.tensor,
    scale: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    program = tl.program_id(0).to(tl.int64)
    sample, place = program % count, program // count * BLOCK + tl.arange(0, BLOCK)
    partner, weight = partner_of(partners, sample, count), tl.load(lambdas + sample).to(tl.float32)
    values = tl.load(source + sample * size + place, place < size).to(tl.float32)
    if (partner != sample) & (weight != 1):
        other = tl.load(source + partner * size + place, place < size).to(tl.float32)
        values = weight * values + (1 - weight) * other
    store_rounded(target + sample * size + place, values * scale, place < size)


@triton.jit
def _paste(
    target: tl.tensor,
    source: tl.tensor,
    partners: tl.tensor,
    boxes: tl.tensor,
    count: tl.tensor,
    size: tl.tensor,
    depth: tl.constexpr,
    layers: tl.constexpr,
    height: tl.constexpr,
    width: tl.constexpr,
    AXES: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """The sides are constants, since dividing by a variable would cost more than the copy."""
    program = tl.program_id(0).to(tl.int64)
    sample, place = program % count, program // count * BLOCK + tl.arange(0, BLOCK)
    live, position = place < size, place // depth
    inside = live
    for axis in tl.static_range(AXES):
        length = width if axis == 0 else height if axis == 1 else layers
        ends = boxes + (sample * AXES + AXES - 1 - axis) * 2
        inside = (
            inside & (position % length >= tl.load(ends)) & (position % length < tl.load(ends + 1))
        )
        position = position // length
    values = tl.load(source + sample * size + place, live)
    if tl.max(inside.to(tl.int32), 0) > 0:
        other = tl.load(source + partner_of(partners, sample, count) * size + place, live)
        values = tl.where(inside, other, values)
    tl.store(target + sample * size + place, values, live)
