"""Resampling: warps, and filters along the axes."""

import torch
from torch import Tensor

from ..._core.tensors import constant, may_hold_nan, movable, to_working
from ..taps import Sampling, Taps, fold, gather, unless_unread, warp_taps
from .masks import nearest_warp


def warp(
    images: Tensor, matrices: Tensor, sampling: Sampling, shifts: Tensor | None = None
) -> Tensor:
    if sampling.nearest and not sampling.fill:
        return nearest_warp(movable(images), matrices, sampling, 0, shifts)
    planes = to_working(images).flatten(2)
    taps = warp_taps(matrices, images.shape[2], images.shape[3], sampling, shifts)
    moved = gather(planes, taps, may_hold_nan(images))
    if sampling.fill:
        outside = (taps.weight * (taps.source < 0)).sum(2).to(planes.dtype)
        moved = moved + outside[:, None] * constant(sampling.fill, planes)[:, None]
    return moved.unflatten(2, sampling.size)


def filter_axes(images: Tensor, rows: Taps, columns: Taps) -> Tensor:
    channels = images.shape[1]
    confines_nan = may_hold_nan(images)
    narrowed = gather(to_working(images).flatten(1, 2), columns, confines_nan)
    turned = narrowed.unflatten(1, (channels, -1)).mT.flatten(1, 2)
    return gather(turned, rows, confines_nan).unflatten(1, (channels, -1)).mT


def convolve(images: Tensor, kernels: Tensor) -> Tensor:
    confines_nan = may_hold_nan(images)
    images = to_working(images)
    radius = kernels.shape[1] // 2
    weights = kernels.to(images.dtype)[..., None, None, None].unbind(1)
    for axis in [axis for axis in (3, 2) if images.shape[axis] > 1]:
        length = images.shape[axis]
        places = torch.arange(-radius, length + radius, device=images.device)
        padded = images.index_select(axis, fold(places, length, "mirror"))
        for tap, weight in enumerate(weights):
            values = padded.narrow(axis, tap, length)
            if confines_nan:
                values = unless_unread(values, weight)
            images = torch.addcmul(images, values, weight) if tap else values * weight
    return images
