"""MixUp and CutMix. The result is always new, which `may_overwrite` allows."""

import torch
from torch import Tensor

from ..._core.tensors import convert, movable, per_sample, to_working


def blend(
    images: Tensor, partners: Tensor, lambdas: Tensor, dtype: torch.dtype, may_overwrite: bool
) -> Tensor:
    own = to_working(images)
    weight = per_sample(lambdas.to(own.dtype), own)
    alone = per_sample(partners == torch.arange(len(partners), device=partners.device), own)
    mixed = weight * own + (1 - weight) * own[partners]
    return convert(torch.where(alone | (weight == 1), own, mixed), dtype)


def inside_boxes(boxes: Tensor, like: Tensor) -> Tensor:
    """Where each sample's box lies. `boxes` (B, d, 2) holds start and stop on the last d axes."""
    inside = torch.ones([1] * like.ndim, dtype=torch.bool, device=like.device)
    for axis in range(-boxes.shape[1], 0):
        along = torch.arange(like.shape[axis], device=like.device).reshape(-1, *[1] * (-axis - 1))
        start, stop = (per_sample(boxes[:, axis, end], like) for end in (0, 1))
        inside = inside & (along >= start) & (along < stop)
    return inside


def paste(images: Tensor, partners: Tensor, boxes: Tensor, may_overwrite: bool) -> Tensor:
    values = movable(images)
    return convert(torch.where(inside_boxes(boxes, images), values[partners], values), images.dtype)


def blend_or_paste(
    images: Tensor, partners: Tensor, lambdas: Tensor, boxes: Tensor, dtype: torch.dtype
) -> Tensor:
    """A sample that has a box has a λ of 1. May overwrite the images."""
    own = to_working(images)
    blended = blend(own, partners, lambdas, own.dtype, False)
    return convert(torch.where(inside_boxes(boxes, own), own[partners], blended), dtype)
