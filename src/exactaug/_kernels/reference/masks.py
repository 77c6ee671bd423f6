"""Resizes and warps by nearest neighbour, which move values of any dtype."""

from functools import partial

from torch import Tensor

from ..recipe import Job, Recipe, Shown
from ..taps import Sampling, warp_taps, window_taps
from .rows import each_row


def nearest(masks: Tensor, recipe: Recipe, fill: float) -> Tensor:
    """The pieces of a batch tensor are one resize for each sample."""
    if recipe.pieces is not None:
        return _resized(masks, recipe.pieces.windows[:, 0], recipe.sampling.size, "nearest")
    if recipe.matrices is None:
        return masks
    return nearest_warp(masks, recipe.matrices, recipe.sampling, fill, recipe.shifts)


def nearest_rows(
    job: Job, rows: list[int], images: Shown, batch: Tensor | None, may_spread: bool
) -> list[Tensor]:
    """As `fused_rows`, for masks."""
    fill = job.mask_fill or 0

    def canvas(size: tuple[int, int], mask: Tensor) -> Tensor:
        return mask.new_full((1, mask.shape[1], *size), fill)

    return each_row(job, rows, images, batch, _resized, canvas, partial(nearest, fill=fill))


def nearest_warp(
    masks: Tensor, matrices: Tensor, sampling: Sampling, fill: float, shifts: Tensor | None
) -> Tensor:
    index = warp_taps(matrices, masks.shape[2], masks.shape[3], sampling, shifts).source.mT
    picked = masks.flatten(2).gather(2, index.clamp(min=0).expand(-1, masks.shape[1], -1))
    return picked.masked_fill(index < 0, fill).unflatten(2, sampling.size)


def _resized(masks: Tensor, windows: Tensor, size: tuple[int, int], interpolation: str) -> Tensor:
    channels, height, width = masks.shape[1:]
    rows = window_taps(windows[:, 0], height, size[0], interpolation).source
    columns = window_taps(windows[:, 1], width, size[1], interpolation).source
    index = (rows * width + columns.mT).flatten(1)[:, None].expand(-1, channels, -1)
    return masks.flatten(2).gather(2, index).unflatten(2, size)
