"""Filters over a pixel's neighbours that do not split into one for each axis."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..._core.tensors import constant, convert, movable, per_sample, to_working
from ..taps import Sampling, fold, unless_unread
from .warp import warp

_VALUES_AT_ONCE = 2**24


def median(images: Tensor, sizes: Tensor, possible: tuple[int, ...]) -> Tensor:
    """Over squares of odd `sizes`, with the edge repeated. NaN is left out, and stays."""
    # Looking at the sizes would stall an accelerator, so there each size sees every sample.
    may_look = images.is_cpu and not torch.compiler.is_compiling()
    result = images = movable(images)
    is_nan = images.isnan()
    for size in sizes.long().unique().tolist() if may_look else possible:
        is_chosen = per_sample(sizes == size, images) & ~is_nan
        result = torch.where(is_chosen, _median(images, size), result)
    return result


def _middle(values: Tensor) -> Tensor:
    """The lower median along the last axis. A GPU refuses `nanmedian` in deterministic mode."""
    if values.is_cpu:
        return values.nanmedian(-1).values
    counts = (~values.isnan()).sum(-1, keepdim=True)
    return values.sort(-1).values.gather(-1, (counts - 1).clamp(min=0) // 2)[..., 0]  # NaN is last


def _median(images: Tensor, size: int) -> Tensor:
    rows, columns = (
        fold(torch.arange(side + size - 1, device=images.device) - size // 2, side, "border")
        for side in images.shape[2:]
    )
    squares = images[:, :, rows[:, None], columns].unfold(2, size, 1).unfold(3, size, 1)
    planes = max(1, _VALUES_AT_ONCE // squares[0, 0].numel())
    lines = max(1, _VALUES_AT_ONCE // squares[0, 0, 0].numel())
    parts = [
        torch.cat([_middle(band.flatten(3)) for band in part.split(lines, 1)], 1)
        for part in squares.flatten(0, 1).split(planes)
    ]
    return torch.cat(parts).view(images.shape)


def smear(images: Tensor, shifts: Tensor, weights: Tensor, dtype: torch.dtype) -> Tensor:
    """The sum of copies that are read bilinearly at `shifts` (B, n, 2), with mirrored borders."""
    images, sampling = to_working(images), smear_sampling(*images.shape[2:])
    total = torch.zeros_like(images)
    for matrices, weight in zip(shift_matrices(shifts).unbind(1), weights.unbind(1), strict=True):
        share = per_sample(weight.to(total), total)
        total = total.addcmul(unless_unread(warp(images, matrices, sampling), share), share)
    return convert(total, dtype)


def smear_sampling(height: int, width: int) -> Sampling:
    return Sampling((height, width), "bilinear", "mirror")


def shift_matrices(shifts: Tensor) -> Tensor:
    return pad(shifts[..., None], (2, 0)) + constant(((1, 0, 0), (0, 1, 0)), shifts)
