"""Warps by nearest neighbour, which move values of any dtype."""

from torch import Tensor

from ..taps import Sampling, warp_taps


def nearest(
    masks: Tensor, matrices: Tensor, sampling: Sampling, fill: float, shifts: Tensor | None
) -> Tensor:
    index = warp_taps(matrices, masks.shape[2], masks.shape[3], sampling, shifts).source.mT
    picked = masks.flatten(2).gather(2, index.clamp(min=0).expand(-1, masks.shape[1], -1))
    return picked.masked_fill(index < 0, fill).unflatten(2, sampling.size)
