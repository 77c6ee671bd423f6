"""The fused recipe, a part at a time."""

from collections.abc import Callable

import torch
from torch import Tensor

from ..._core.labels import map_tensors
from ..._core.tensors import convert, to_working
from ..pool import ahead
from ..recipe import Recipe
from ..taps import window_taps
from .adjust import adjust
from .mixing import blend, inside_boxes
from .noise import seeded_normal
from .warp import convolve, filter_axes, warp


def fused_each(
    read: Callable[[int], Tensor], like: Tensor, recipe: Recipe, dtype: torch.dtype
) -> Tensor:
    """For images of differing sizes, and a recipe that resizes and does not mix. `like` has the
    batch's count, channels, dtype and device."""

    def row(index: int) -> Recipe:
        return map_tensors(lambda table: table[index : index + 1], recipe)

    images = enumerate(ahead(read, len(like)))
    return torch.cat([fused(image[None], row(index), dtype) for index, image in images])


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
