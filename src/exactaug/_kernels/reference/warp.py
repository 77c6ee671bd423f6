"""Resampling: warps, and filters along the axes."""

from torch import Tensor

from ..._pixels import constant, to_working
from ..taps import Sampling, Taps, gather, warp_taps
from .masks import nearest


def warp(images: Tensor, matrices: Tensor, sampling: Sampling) -> Tensor:
    if sampling.nearest and not sampling.fill:
        return nearest(images, matrices, sampling, 0)
    planes = to_working(images).flatten(2)
    taps = warp_taps(matrices, images.shape[2], images.shape[3], sampling)
    moved = gather(planes, taps)
    if sampling.fill:
        outside = (taps.weight * (taps.source < 0)).sum(2).to(planes.dtype)
        moved = moved + outside[:, None] * constant(sampling.fill, planes)[:, None]
    return moved.unflatten(2, sampling.size)


def filter_axes(images: Tensor, rows: Taps, columns: Taps) -> Tensor:
    channels = images.shape[1]
    narrowed = gather(to_working(images).flatten(1, 2), columns).unflatten(1, (channels, -1))
    return gather(narrowed.mT.flatten(1, 2), rows).unflatten(1, (channels, -1)).mT
