"""The fused recipe, a part at a time."""

import torch
from torch import Tensor

from ..._core.tensors import constant, convert, may_hold_nan, movable, to_working, working_dtype
from ..recipe import Job, Recipe, Shown
from ..taps import window_taps
from .adjust import adjust
from .mixing import blend, inside_boxes
from .noise import seeded_normal
from .rows import each_row
from .warp import convolve, filter_axes, warp


def fused_rows(
    job: Job, rows: list[int], images: Shown, batch: Tensor | None, may_spread: bool
) -> list[Tensor]:
    """Some outputs of a job, from the source `images` by their numbers. They are written into
    their rows of the `batch` if there is one, and else returned. If it `may_spread`, a back end
    may use several threads."""

    def canvas(size: tuple[int, int], image: Tensor) -> Tensor:
        assert job.recipe.pieces is not None
        colour = constant(job.recipe.pieces.fill or (0.0,), to_working(image[:, :, :0]))
        return colour[:, None, None].expand(1, image.shape[1], *size).clone()

    def finished(image: Tensor, recipe: Recipe) -> Tensor:
        return fused(image, recipe, job.dtype)

    return each_row(job, rows, images, batch, _resized, canvas, finished)


def _resized(images: Tensor, windows: Tensor, size: tuple[int, int], interpolation: str) -> Tensor:
    axes = zip(windows.unbind(1), images.shape[2:], size, strict=True)
    return filter_axes(images, *[window_taps(*axis, interpolation) for axis in axes])


def fused(images: Tensor, recipe: Recipe, dtype: torch.dtype) -> Tensor:
    """The pieces of a batch tensor are one resize for each sample."""
    sampling, pieces = recipe.sampling, recipe.pieces
    if pieces is not None:
        images = _resized(images, pieces.windows[:, 0], sampling.size, pieces.interpolation)
    if recipe.kernels is not None:
        images = convolve(images, recipe.kernels)
    if recipe.matrices is not None:
        images = warp(images, recipe.matrices, sampling, recipe.shifts)
    if recipe.adjustments is not None:
        images = adjust(to_working(images), recipe.adjustments)
    if recipe.colours is not None:
        images = recolour(to_working(images), recipe.colours, recipe.offsets)
    if recipe.erased is not None and recipe.fills is not None:
        images = to_working(images)
        fills = recipe.fills.to(images.dtype)[..., None, None]
        if recipe.seeds is not None:
            fills = seeded_normal(recipe.seeds, tuple(images.shape[1:]), images.dtype)
        for boxes in recipe.erased.reshape(len(images), -1, 2, 2).unbind(1):
            images = torch.where(inside_boxes(boxes, images), fills, images)
    if recipe.partners is not None:
        own = images = movable(images)
        if recipe.lambdas is not None:
            images = blend(own, recipe.partners, recipe.lambdas, working_dtype(own.dtype), False)
        if recipe.pasted is not None:
            theirs = convert(own[recipe.partners], images.dtype)
            images = torch.where(inside_boxes(recipe.pasted, own), theirs, images)
    return convert(images, dtype)


def recolour(images: Tensor, matrix: Tensor, offset: Tensor | None) -> Tensor:
    matrix = matrix.to(images.dtype)
    if matrix.ndim == 2:
        result = images * matrix[..., None, None]
    else:
        # Not a matrix product, which autocast would run in half precision.
        has_gaps = may_hold_nan(images)
        for channel in range(images.shape[1]):
            column = matrix[:, :, channel, None, None]
            values = images[:, channel : channel + 1]
            if has_gaps:  # a weight of zero reads nothing
                values = torch.where(values.isnan() & (column == 0), 0, values)
            result = torch.addcmul(result, values, column) if channel else values * column
    return result if offset is None else result.add_(offset.to(images.dtype)[..., None, None])
