"""The kernels in plain torch. They define the meaning, carry gradients and serve any device."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from .._laws import symmetric_beta
from .._pixels import Shape, convert, per_sample, to_working
from .taps import Sampling, Taps, warp_taps


def mix_weights(unit: Tensor, alpha: float, p: float, sides: Shape) -> tuple[Tensor, Tensor]:
    lambdas = symmetric_beta(alpha, unit) if alpha > 0 else torch.ones_like(unit[:, 0])
    lambdas = torch.where(unit[:, -1] < p, lambdas, 1.0)
    if not sides:
        return lambdas, unit.new_empty(unit.shape[0], 0, 2, dtype=torch.int64)
    share, ends = (1 - lambdas) ** (1 / len(sides)), []
    for axis, length in enumerate(sides):
        side, centre = (share * length + 0.5).long(), (unit[:, 2 + axis] * length).long()
        ends += clipped_interval(centre, side, length)
    boxes = torch.stack(ends, 1).unflatten(1, (len(sides), 2))
    return kept_share(boxes, sides, lambdas.dtype), boxes


def clipped_interval(centre: Tensor, side: Tensor, length: int) -> list[Tensor]:
    start = centre - side // 2
    return [start.clamp(min=0), (start + side).clamp(max=length)]


def kept_share(boxes: Tensor, sides: Shape, dtype: torch.dtype) -> Tensor:
    return 1 - (boxes[..., 1] - boxes[..., 0]).prod(1).to(dtype) / math.prod(sides)


def blend(images: Tensor, partners: Tensor, lambdas: Tensor, dtype: torch.dtype) -> Tensor:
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


def paste(images: Tensor, partners: Tensor, boxes: Tensor) -> Tensor:
    return torch.where(inside_boxes(boxes, images), images[partners], images)


def gather(planes: Tensor, taps: Taps) -> Tensor:
    """Apply taps (B, outputs, T) to the last axis of `planes` (B, n, inputs)."""
    padded = pad(planes, (1, 0))
    index = (taps.source + 1)[:, None].expand(planes.shape[0], planes.shape[1], -1, -1)
    weight = taps.weight.to(planes.dtype)[:, None]
    total = padded.gather(2, index[..., 0]) * weight[..., 0]
    for tap in range(1, index.shape[-1]):
        total = torch.addcmul(total, padded.gather(2, index[..., tap]), weight[..., tap])
    return total


def warp(
    images: Tensor, matrices: Tensor, sampling: Sampling, dtype: torch.dtype, fill: float
) -> Tensor:
    count, channels, height, width = images.shape
    if sampling.nearest:
        index = warp_taps(matrices, height, width, sampling).source.mT
        picked = images.flatten(2).gather(2, index.clamp(min=0).expand(-1, channels, -1))
        planes = picked.masked_fill(index < 0, fill)
    else:
        planes = gather(to_working(images).flatten(2), warp_taps(matrices, height, width, sampling))
    return convert(planes.reshape(count, channels, *sampling.size), dtype)


def filter_axes(images: Tensor, rows: Taps, columns: Taps) -> Tensor:
    channels = images.shape[1]
    narrowed = gather(images.flatten(1, 2), columns).unflatten(1, (channels, -1))
    return gather(narrowed.mT.flatten(1, 2), rows).unflatten(1, (channels, -1)).mT


def add_noise(images: Tensor, noise: Tensor, sigmas: Tensor) -> Tensor:
    images = to_working(images)
    scale = per_sample(sigmas.to(images.dtype), images)
    return torch.addcmul(images, noise.to(images.dtype), scale)


def add_sandwiches(total: Tensor, covariance: Tensor, taps: Taps, weights: Tensor) -> Tensor:
    groups, channels, pixels = covariance.shape[:3]
    for node in range(len(weights)):
        one = Taps(*(part[node : node + 1] for part in taps))
        half = gather(covariance.reshape(1, -1, pixels), one)
        half = half.reshape(groups, channels * pixels, -1).mT
        whole = gather(half.reshape(1, -1, pixels), one).reshape(total.shape)
        total = torch.addcmul(total, whole, weights[node])
    return total
