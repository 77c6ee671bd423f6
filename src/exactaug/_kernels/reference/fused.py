"""The fused recipe, a part at a time."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ..._core.labels import map_tensors
from ..._core.tensors import Pixels, as_planes, convert, to_working
from ..pool import ahead
from ..recipe import Job, Recipe
from ..taps import window_taps
from .adjust import adjust
from .mixing import blend, inside_boxes
from .noise import seeded_normal
from .warp import convolve, filter_axes, warp


def fused_each(read: Callable[[int], Pixels], like: Tensor, jobs: Sequence[Job]) -> list[Tensor]:
    """For images of differing sizes, and recipes that resize and do not mix. `like` has the
    batch's count, channels, dtype and device."""

    def rendered(index: int, pixels: Pixels) -> list[Tensor]:
        image = convert(as_planes(pixels), like.dtype)
        rows = map_tensors(lambda table: table[index : index + 1], [job[0] for job in jobs])
        return [fused(image[None], row, job[1]) for row, job in zip(rows, jobs, strict=True)]

    each = [rendered(*pair) for pair in enumerate(ahead(read, len(like)))]
    return [torch.cat(parts) for parts in zip(*each, strict=True)]


def fused(images: Tensor, recipe: Recipe, dtype: torch.dtype) -> Tensor:
    sampling = recipe.sampling
    if recipe.windows is not None:
        axes = zip(recipe.windows.unbind(1), images.shape[2:], sampling.size, strict=True)
        images = filter_axes(images, *[window_taps(*axis, sampling.interpolation) for axis in axes])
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
        images = torch.where(inside_boxes(recipe.erased, images), fills, images)
    if recipe.partners is not None:
        own = images
        if recipe.lambdas is not None:
            images = blend(own, recipe.partners, recipe.lambdas, dtype, False)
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
        result = images[:, :1] * matrix[:, :, 0, None, None]
        for channel in range(1, images.shape[1]):
            column = matrix[:, :, channel, None, None]
            result = torch.addcmul(result, images[:, channel : channel + 1], column)
    return result if offset is None else result.add_(offset.to(images.dtype)[..., None, None])
