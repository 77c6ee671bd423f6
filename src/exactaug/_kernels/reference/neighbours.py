"""Filters over a pixel's neighbours that do not split into one for each axis."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..._core.tensors import constant, convert, per_sample, to_working
from ..taps import Sampling, fold
from .warp import warp

_VALUES_AT_ONCE = 2**24


def median(images: Tensor, sizes: Tensor, possible: tuple[int, ...]) -> Tensor:
    """Over squares of odd `sizes`, with the edge repeated. NaN counts as black, and stays."""
    # Looking at the sizes would stall an accelerator, so there each size sees every sample.
    may_look = images.is_cpu and not torch.compiler.is_compiling()
    result, is_nan = images, images.isnan()
    for size in sizes.long().unique().tolist() if may_look else possible:
        filtered = _median(images.masked_fill(is_nan, 0), size)
        result = torch.where(per_sample(sizes == size, images) & ~is_nan, filtered, result)
    return result


def _median(images: Tensor, size: int) -> Tensor:
    rows, columns = (
        fold(torch.arange(side + size - 1, device=images.device) - size // 2, side, "border")
        for side in images.shape[2:]
    )
    squares = images[:, :, rows[:, None], columns].unfold(2, size, 1).unfold(3, size, 1)
    planes = max(1, _VALUES_AT_ONCE // squares[0, 0].numel())
    lines = max(1, _VALUES_AT_ONCE // squares[0, 0, 0].numel())
    parts = [
        torch.cat([band.flatten(3).median(3).values for band in part.split(lines, 1)], 1)
        for part in squares.flatten(0, 1).split(planes)
    ]
    return torch.cat(parts).view(images.shape)


def smear(images: Tensor, shifts: Tensor, weights: Tensor, dtype: torch.dtype) -> Tensor:
    """The sum of copies that are read bilinearly at `shifts` (B, n, 2), with mirrored borders."""
    images, sampling = to_working(images), smear_sampling(*images.shape[2:])
    total = torch.zeros_like(images)
    for matrices, weight in zip(shift_matrices(shifts).unbind(1), weights.unbind(1), strict=True):
        total = total.addcmul(warp(images, matrices, sampling), per_sample(weight.to(total), total))
    return convert(total, dtype)


def smear_sampling(height: int, width: int) -> Sampling:
    return Sampling((height, width), "bilinear", "mirror")


def shift_matrices(shifts: Tensor) -> Tensor:
    return pad(shifts[..., None], (2, 0)) + constant(((1, 0, 0), (0, 1, 0)), shifts)
