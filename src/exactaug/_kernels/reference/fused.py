"""The fused recipe, a part at a time."""

import torch
from torch import Tensor

from ..._pixels import convert, to_working
from ..recipe import Recipe
from ..taps import Taps, gather, warp_taps
from .masks import nearest
from .mixing import blend, inside_boxes


def fused(images: Tensor, recipe: Recipe, dtype: torch.dtype) -> Tensor:
    sampling = recipe.sampling
    if recipe.taps is not None:
        images = _filter_axes(to_working(images), *recipe.taps)
    if recipe.matrices is not None and sampling.nearest:
        images = nearest(images, recipe.matrices, sampling, 0)
    elif recipe.matrices is not None:
        taps = warp_taps(recipe.matrices, images.shape[2], images.shape[3], sampling)
        images = gather(to_working(images).flatten(2), taps).unflatten(2, sampling.size)
    if recipe.colours is not None:
        images = recolour(to_working(images), recipe.colours, recipe.offsets)
    if recipe.erased is not None and recipe.fills is not None:
        images = to_working(images)
        fills = recipe.fills.to(images.dtype)[..., None, None]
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


def _filter_axes(images: Tensor, rows: Taps, columns: Taps) -> Tensor:
    channels = images.shape[1]
    narrowed = gather(images.flatten(1, 2), columns).unflatten(1, (channels, -1))
    return gather(narrowed.mT.flatten(1, 2), rows).unflatten(1, (channels, -1)).mT
