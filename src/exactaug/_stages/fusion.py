"""Gathering consecutive stages into one pass over the images."""

import torch
from torch import Tensor

from .. import _kernels
from .._kernels.recipe import Recipe
from .._kernels.taps import Sampling, Taps
from .._pixels import Shape, to_working, working_dtype
from .batch import Batch


class Run:
    """Stages that fit the template so far: warps, or a filter and flips; then colours and one
    erasure; then one mix.

    Each `add` method returns False, and changes nothing, if its stage does not fit. A warp is a
    "flip", a "turn" (by quarters), a "window" (it reads whole pixels inside the image), "whole"
    (whole pixels, perhaps outside) or "any".
    """

    def __init__(self, batch: Batch) -> None:
        self.batch, self.shape = batch, batch.shape
        self.is_open = not batch.companions and _kernels.can_fuse(batch.images)
        self.recipe: Recipe | None = None
        self._only_permutes = self._only_moves = True

    @property
    def _so_far(self) -> Recipe:
        return self.recipe or Recipe(Sampling((self.shape[1], self.shape[2]), True, "zeros"))

    @property
    def takes_filter(self) -> bool:
        return self.recipe is None and _kernels.can_fuse_filter(self.batch.images)

    def add_filter(self, taps: tuple[Taps, Taps], shape: Shape) -> None:
        """Where it `takes_filter`."""
        self.shape, self._only_permutes, self._only_moves = shape, False, False
        self.recipe = self._so_far._replace(taps=taps)

    def add_warp(self, matrices: Tensor, sampling: Sampling, kind: str, shape: Shape) -> bool:
        recipe, stays_inside = self._so_far, kind in ("flip", "turn", "window")
        if recipe.taps and kind != "flip":
            return False
        # Colours commute with a warp that reads no padding. A nearest warp breaks its ties one
        # way, so it does not commute with an earlier flip.
        may_read = (
            self._only_permutes
            and self._only_moves
            and (recipe.matrices is None or kind == "whole" or not sampling.nearest)
        )
        if recipe.erased is not None or not (stays_inside or may_read):
            return False
        if recipe.matrices is not None:
            combined = (recipe.matrices[:, :, :2, None] * matrices[:, None]).sum(2)
            combined[:, :, 2] += recipe.matrices[:, :, 2]
            matrices = combined
        sampling = recipe.sampling._replace(size=sampling.size) if stays_inside else sampling
        self.recipe, self.shape = recipe._replace(matrices=matrices, sampling=sampling), shape
        self._only_permutes &= kind in ("flip", "turn")
        return True

    def add_colours(self, matrix: Tensor, of_means: Tensor | None, offset: Tensor | None) -> bool:
        recipe = self._so_far
        if of_means is not None:
            if not self._only_permutes or recipe.erased is not None:
                return False
            means = _mapped(recipe.colours, recipe.offsets, self._channel_means().to(matrix.dtype))
            offset = (means * of_means).sum(1, keepdim=True).expand_as(means)
        offsets = offset if recipe.offsets is None else _mapped(matrix, offset, recipe.offsets)
        self.recipe = recipe._replace(
            colours=matrix if recipe.colours is None else _product(matrix, recipe.colours),
            offsets=offsets,
            fills=None if recipe.fills is None else _mapped(matrix, offset, recipe.fills),
        )
        self._only_moves = False
        return True

    def add_erasure(self, boxes: Tensor, fills: Tensor) -> bool:
        if self._so_far.erased is not None:
            return False
        self.recipe, self._only_moves = self._so_far._replace(erased=boxes, fills=fills), False
        return True

    def add_mix(
        self, partners: Tensor, lambdas: Tensor | None, boxes: Tensor | None, labels: object
    ) -> None:
        """Blends by `lambdas`, and pastes `boxes` of two axes. It ends the run."""
        self.recipe = self._so_far._replace(partners=partners, lambdas=lambdas, pasted=boxes)
        self.batch, self.is_open = self.batch._replace(labels=labels), False
        self._only_moves &= lambdas is None

    def finish(self, last_dtype: torch.dtype | None) -> Batch:
        batch = self.batch._replace(last_dtype=last_dtype)
        if self.recipe is None:
            return batch
        images = batch.images
        unchanged = self._only_moves and self.recipe.sampling.nearest
        dtype = last_dtype or (images.dtype if unchanged else working_dtype(images.dtype))
        return batch.holding(_kernels.fused(images, self.recipe, dtype))

    def _channel_means(self) -> Tensor:
        # A few images at a time, so that bytes never become a whole batch of floats.
        images = self.batch.images
        if images.is_floating_point():
            return images.mean((2, 3), dtype=working_dtype(images.dtype))
        step = max(1, (2**18 if images.is_cpu else 2**24) * len(images) // images.numel())
        return torch.cat([to_working(part).mean((2, 3)) for part in images.split(step)])


def _mapped(matrix: Tensor | None, offset: Tensor | None, colours: Tensor) -> Tensor:
    """Each sample's colour map, diagonal (B, C) or full (B, C, C), applied to a colour (B, C)."""
    if matrix is not None:
        colours = matrix * colours if matrix.ndim == 2 else (matrix * colours[:, None]).sum(2)
    return colours if offset is None else colours + offset


def _product(later: Tensor, earlier: Tensor) -> Tensor:
    if later.ndim == 2:
        return later * earlier if earlier.ndim == 2 else later[..., None] * earlier
    return (
        later * earlier[:, None]
        if earlier.ndim == 2
        else (later[..., None] * earlier[:, None]).sum(2)
    )
