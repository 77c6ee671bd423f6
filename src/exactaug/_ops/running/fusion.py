"""Gathering consecutive operations into one pass over the images."""

import torch
from torch import Tensor

from ... import _kernels
from ..._core.tensors import channel_means, kept_constant, working_dtype
from ..._kernels.adjustments import Adjustments
from ..._kernels.recipe import Recipe
from ..._kernels.taps import Sampling
from ..control import Branch
from ..mixing import Mix
from ..operation import Operation
from ..pixelwise import Adjust, FillBox, Recolour
from ..resampling import Convolve, Filter, Warp, cropped
from ..targets.base import choose
from .codes import as_codes, joined


class Pass:
    """Operations that fit the template so far: warps, a resize with crops and flips, or a filter
    and flips; then adjustments; then colours and one box; then one mix. Plain torch takes them one
    at a time, and so checks these rules.

    Unless it `can_mix`, the images only stand in for sources that are read one at a time. Those may
    differ in size, and no sample can see another's result.
    """

    def __init__(self, images: Tensor, can_mix: bool = True) -> None:
        self.images, self.shape, self._can_mix = images, tuple(images.shape)[1:], can_mix
        self.recipe: Recipe | None = None
        self._chosen: str | None = None
        self._only_permutes = self._only_moves = self._only_mixes = self._is_open = True

    @property
    def _backend(self) -> str:
        self._chosen = self._chosen or _kernels.fusing_backend(self.images)
        return self._chosen

    def add(self, operation: Operation) -> bool:
        """False, with nothing changed, if it does not fit."""
        if not self._is_open or len(self.shape) != 3 or (self.recipe and self._backend == "torch"):
            return False
        recipe = self.recipe or Recipe(Sampling((self.shape[1], self.shape[2])))
        if table := self._as_adjustments(operation, recipe):
            operation = Adjust(operation.shape, table)
        if isinstance(operation, Warp):
            longer = self._with_warp(recipe, operation)
        elif isinstance(operation, Recolour):
            longer = self._with_colours(recipe, operation)
        elif isinstance(operation, Filter):
            longer = None if self.recipe else operation.recipe()
        elif isinstance(operation, Adjust):
            longer = _with_adjustments(recipe, operation.table)
        elif isinstance(operation, FillBox):
            longer = None if operation.counts else self._with_box(recipe, operation)
        elif isinstance(operation, Mix):
            longer = self._with_mix(recipe, operation)
        else:
            longer = self._with_mixes(recipe, operation) if isinstance(operation, Branch) else None
        if longer is None or (self.recipe and not self._fuses(longer)):
            return False
        if not self._can_mix and longer.partners is not None:
            return False
        self._is_open = longer.partners is None
        self._only_mixes = self.recipe is None and not self._is_open and self._backend == "numba"
        self.recipe, self.shape = longer, operation.result_shape
        if isinstance(operation, (Warp, Filter, Adjust)):
            self._only_permutes &= isinstance(operation, Warp) and operation.permutes
        self._only_moves &= isinstance(operation, (Warp, Mix, Branch)) and longer.lambdas is None
        return True

    @property
    def least_dtype(self) -> torch.dtype:
        """That which holds the result with no rounding."""
        own, sampling = self.images.dtype, self.recipe and self.recipe.sampling
        is_unchanged = not sampling or (self._only_moves and sampling.nearest and not sampling.fill)
        return own if is_unchanged else working_dtype(own)

    def finish(self, may_overwrite: bool, dtype: torch.dtype | None = None) -> Tensor:
        if (recipe := self.recipe) is None:
            return self.images
        own, dtype = self.images.dtype, dtype or self.least_dtype
        if may_overwrite and self._only_mixes and dtype == own and recipe.partners is not None:
            # A part that is missing is made neutral: this kernel alone takes any partners.
            count = recipe.partners.shape[0]
            lambdas = self.images.new_ones(count) if recipe.lambdas is None else recipe.lambdas
            boxes = (
                recipe.partners.new_zeros(count, 2, 2) if recipe.pasted is None else recipe.pasted
            )
            return _kernels.mix(self.images, recipe.partners, lambdas, boxes, dtype, True)
        return _kernels.fused(self.images, recipe, dtype)

    def _as_adjustments(self, operation: Operation, recipe: Recipe) -> Adjustments | None:
        """Only where that saves a pass. On a GPU a filter and the luma have no code."""
        is_late_filter = isinstance(operation, Convolve) and self.recipe
        is_late_grey = (
            isinstance(operation, Recolour) and recipe.adjustments and recipe.colours is None
        )
        saves = is_late_filter or is_late_grey or isinstance(operation, Branch)
        if not saves or self._backend == "torch":
            return None
        return as_codes(operation, self._backend == "numba")

    def _fuses(self, recipe: Recipe) -> bool:
        return self._backend == "numba" or (
            self._backend == "triton" and _kernels.fits_on_gpu(recipe)
        )

    def _with_warp(self, recipe: Recipe, warp: Warp) -> Recipe | None:
        if self.recipe is None:
            return warp.recipe()
        if recipe.shifts is not None or warp.recipe().bends:
            return None
        stays_inside, matrices = warp.permutes or warp.reach == "window", warp.matrices
        # Colours commute with a warp that reads no padding. A nearest warp breaks its ties one
        # way, so it does not commute with an earlier flip.
        may_read = self._only_permutes and self._only_moves
        may_read &= recipe.matrices is None or warp.reach == "whole" or not warp.sampling.nearest
        if recipe.erased is not None or not (stays_inside or may_read):
            return None
        if recipe.adjustments or (recipe.kernels is not None and warp.reach != "flip"):
            return None
        if recipe.windows is not None:
            if warp.reach == "turn":
                return None
            along = matrices.flip(1).to(recipe.windows.dtype)
            windows = cropped(recipe.windows, along[..., 2], along[..., 0] + along[..., 1])
            return recipe._replace(
                windows=windows, sampling=recipe.sampling._replace(size=warp.sampling.size)
            )
        if recipe.matrices is not None:
            matrices = (recipe.matrices[:, :, :2, None] * matrices[:, None]).sum(2)
            matrices[:, :, 2] += recipe.matrices[:, :, 2]
        sampling = (
            recipe.sampling._replace(size=warp.sampling.size) if stays_inside else warp.sampling
        )
        return recipe._replace(matrices=matrices, sampling=sampling)

    def _with_colours(self, recipe: Recipe, colours: Recolour) -> Recipe | None:
        matrix, offset = colours.matrix, colours.offset
        if recipe.seeds is not None:
            return None
        if colours.of_means is not None:
            if not self._only_permutes or recipe.erased is not None:
                return None
            means = _mapped(recipe.colours, recipe.offsets, channel_means(self.images).to(matrix))
            offset = (means * colours.of_means).sum(1, keepdim=True).expand_as(means)
        return recipe._replace(
            colours=matrix if recipe.colours is None else _product(matrix, recipe.colours),
            offsets=offset if recipe.offsets is None else _mapped(matrix, offset, recipe.offsets),
            fills=None if recipe.fills is None else _mapped(matrix, offset, recipe.fills),
        )

    def _with_box(self, recipe: Recipe, box: FillBox) -> Recipe | None:
        row, dtype = box.fill * (self.shape[0] // len(box.fill)), working_dtype(self.images.dtype)
        fills = kept_constant(row, dtype, box.boxes.device, box.boxes.shape[0])
        longer = recipe._replace(erased=box.boxes, fills=fills, seeds=box.seeds)
        return longer if recipe.erased is None else None

    def _with_mix(self, recipe: Recipe, mix: Mix) -> Recipe | None:
        # By itself, mixing has simpler kernels.
        if self.recipe is None or mix.mixer.spatial_dims not in (None, 2):
            return None
        return recipe._replace(partners=mix.partners, lambdas=mix.blend_weights, pasted=mix.boxes)

    def _with_mixes(self, recipe: Recipe, branch: Branch) -> Recipe | None:
        """A choice between mixings, or none, is one mix with a row from each sample's branch."""
        mixes = mixes_of(branch)
        if not mixes or self._backend == "torch" or not (branch.per_sample or self.recipe):
            return None
        partners = torch.arange(len(branch.choice), device=branch.choice.device)
        lambdas: Tensor | None = None
        boxes: Tensor | None = None
        for chosen, mix in mixes:
            partners = choose(chosen, mix.partners, partners)
            if mix.boxes is None:
                lambdas = choose(chosen, mix.lambdas, 1.0 if lambdas is None else lambdas)
            else:
                boxes = choose(chosen, mix.boxes, 0 if boxes is None else boxes)
        return recipe._replace(partners=partners, lambdas=lambdas, pasted=boxes)


def _with_adjustments(recipe: Recipe, later: Adjustments) -> Recipe | None:
    if recipe.colours is not None or recipe.erased is not None:
        return None
    table = later if recipe.adjustments is None else joined(recipe.adjustments, later)
    return table and recipe._replace(adjustments=table)


def mixes_of(branch: Branch) -> list[tuple[Tensor, Mix]]:
    """Who takes each mix, if every program is empty or one mix that the template holds."""
    mixes = []
    for number, program in enumerate(branch.programs):
        for mix in program:
            if program[1:] or not isinstance(mix, Mix) or mix.mixer.spatial_dims not in (None, 2):
                return []
            mixes.append((branch.choice == number, mix))
    return mixes


def _mapped(matrix: Tensor | None, offset: Tensor | None, colours: Tensor) -> Tensor:
    """Each sample's colour map, diagonal (B, C) or full (B, C, C), applied to a colour (B, C)."""
    if matrix is not None:
        colours = matrix * colours if matrix.ndim == 2 else (matrix * colours[:, None]).sum(2)
    return colours if offset is None else colours + offset


def _product(later: Tensor, earlier: Tensor) -> Tensor:
    if later.ndim == 2:
        return later * earlier if earlier.ndim == 2 else later[..., None] * earlier
    if earlier.ndim == 2:
        return later * earlier[:, None]
    return (later[..., None] * earlier[:, None]).sum(2)
