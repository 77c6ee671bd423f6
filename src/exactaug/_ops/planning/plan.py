"""A plan: source images, and a row for each sample that says what one pass will make of them.

Nothing is computed until the plan is rendered. A batch tensor, a list, a mosaic and each view of a
`MultiView` differ only in their sources and their rows.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ... import _kernels
from ..._core.tensors import IMAGE_DTYPES, Shape, kept_constant, sent, table_dtype, working_dtype
from ..._kernels.recipe import Job, Recipe
from ..._kernels.rendering import Rendered, images_of, render, stacked
from ..._kernels.sources import InMemory, Sources
from ..._kernels.taps import Sampling
from .layout import as_pieces, narrowed

Images = Tensor | Sources
"""A batch tensor, or a table of images with sizes of their own."""


class Plan(NamedTuple):
    images: Images
    like: Tensor
    """It has a row for each sample, and the sources' channels, dtype and device."""
    backend: str
    shape: Shape
    """Of a result so far. If their sizes differ, it has the largest sides."""
    sizes: Tensor | None = None
    """(B, 2), each result's height and width, if they differ."""
    mask_fill: float | None = None
    """If it is given, the images are masks: their values are only moved, and this lies outside."""
    recipe: Recipe | None = None
    only_moves: bool = True
    """Whether it has done nothing but move pixels."""
    only_permutes: bool = True
    """Whether its resamplings are all flips and quarter turns."""
    only_frames: bool = True
    """Whether it has done nothing but flip, and crop inside the image."""

    @staticmethod
    def of(images: Images, mask_fill: float | None = None) -> "Plan":
        """The plan that leaves the images as they are."""
        sizes = None
        if isinstance(images, Tensor):
            like = images
        else:
            like = images.like
            if not images.have_one_size:
                sizes = sent(torch.from_numpy(images.sizes).double(), like.device)
        backend = _kernels.fusing_backend(like)
        return Plan(images, like, backend, tuple(like.shape)[1:], sizes, mask_fill)

    @property
    def count(self) -> int:  # type: ignore[override]
        return self.like.shape[0]

    @property
    def has_table(self) -> bool:
        return not isinstance(self.images, Tensor)

    @property
    def has_linear_codes(self) -> bool:
        return self.backend != "torch" and self.like.dtype != torch.float64

    @property
    def sources(self) -> Sources:
        assert isinstance(self.images, Sources)
        return self.images

    def with_table(self) -> "Plan":
        """The same plan, with a batch tensor as a table of its samples."""
        if not isinstance(self.images, Tensor):
            return self
        if self.recipe is not None and self.recipe.partners is not None:
            return self.settled().with_table()
        return self._replace(images=InMemory.of(self.images))

    def result_sizes(self) -> Tensor:
        """(B, 2), whether or not they differ."""
        return self._repeated(self.shape[1:]) if self.sizes is None else self.sizes

    def source_sizes(self) -> Tensor:
        if isinstance(self.images, Tensor):
            return self._repeated(tuple(self.images.shape[2:]))
        return sent(torch.from_numpy(self.images.sizes).double(), self.like.device)

    def _repeated(self, size: Shape) -> Tensor:
        return kept_constant(size, table_dtype(self.like.device), self.like.device, self.count)

    def whole_recipe(self) -> Recipe:
        """Its recipe, which for a plan that does nothing yet has no parts."""
        return self.recipe or Recipe(Sampling((self.shape[1], self.shape[2])), sizes=self.sizes)

    @property
    def least_dtype(self) -> torch.dtype:
        """That which holds the result with no rounding."""
        own = self.like.dtype
        if self.recipe is None or self.mask_fill is not None:
            return own
        sampling, pieces = self.recipe.sampling, self.recipe.pieces
        copies = self.only_moves and sampling.nearest and not sampling.fill
        return own if copies and not (pieces and pieces.fill) else working_dtype(own)

    def rendered(self, dtype: torch.dtype | None = None, may_overwrite: bool = False) -> Images:
        """The results. If their sizes differ, each is only rendered when it is read, so that a
        batch of photographs never lies in memory at full size."""
        images, recipe = self.images, self.recipe
        if recipe is None:
            return images
        dtype = dtype or self.least_dtype
        if not isinstance(images, Tensor):
            if self.sizes is None:
                return rendered_together([self], [dtype])[0]
            sources, (job,) = _jobs([self], [dtype])
            return Rendered(sources, job)
        if self.mask_fill is not None:
            return _kernels.move_masks(images, recipe, self.mask_fill)
        if may_overwrite and self.backend == "numba" and dtype == images.dtype:
            mixed = _mixed_in_place(images, recipe)
            if mixed is not None:
                return mixed
        return _kernels.fused(images, recipe, dtype, self.backend)

    def settled(self, dtype: torch.dtype | None = None) -> "Plan":
        """A new plan, whose sources are this one's results."""
        return self if self.recipe is None else Plan.of(self.rendered(dtype), self.mask_fill)

    def batch(self, dtype: torch.dtype | None = None, may_overwrite: bool = False) -> Tensor:
        """The results, which must have one size, as a tensor."""
        plan = self
        if self.recipe is None and self.has_table:
            if dtype not in (None, self.like.dtype):
                plan = self._replace(recipe=self.whole_recipe())
            elif self.backend == "numba" and len(self.shape) == 3:  # which stacks sooner than torch
                fill = self.mask_fill if self.like.dtype in IMAGE_DTYPES else 0
                plan = self._replace(recipe=self.whole_recipe(), mask_fill=fill)
        images = plan.rendered(dtype, may_overwrite)
        return images if isinstance(images, Tensor) else stacked(images)

    def each(self, dtype: torch.dtype | None = None) -> list[Tensor]:
        """Each result, as a tensor (C, H, W) in memory of its own."""
        plan = self.with_table()
        dtype = dtype or plan.least_dtype
        sources, (job,) = _jobs([plan], [dtype])
        return images_of(Rendered(sources, job))


def rendered_together(plans: Sequence[Plan], dtypes: Sequence[torch.dtype]) -> list[Tensor]:
    """The results of plans on one table of sources, each of which is read once for them all."""
    return render(*_jobs(plans, dtypes))


def _jobs(plans: Sequence[Plan], dtypes: Sequence[torch.dtype]) -> tuple[Sources, list[Job]]:
    sources = plans[0].sources
    recipes = []
    for plan in plans:
        recipe = plan.whole_recipe()
        if sources.reads_bands and recipe.matrices is not None and plan.only_frames:
            # Pieces say which rows they read, so a file need not be decoded to its end.
            recipe = recipe._replace(pieces=as_pieces(recipe, plan.source_sizes()), matrices=None)
        if recipe.pieces is not None and recipe.matrices is not None:
            recipe = narrowed(recipe, plan.result_sizes())
        recipes.append(recipe)
    sources, recipes = sources.reduced(recipes)
    rows = zip(plans, recipes, dtypes, strict=True)
    return sources, [
        _kernels.job_for(recipe, plan.like, dtype, plan.backend, plan.mask_fill)
        for plan, recipe, dtype in rows
    ]


def _mixed_in_place(images: Tensor, recipe: Recipe) -> Tensor | None:
    """The result of a recipe that only mixes, written over the images. None for any other."""
    partners, lambdas, boxes = recipe.partners, recipe.lambdas, recipe.pasted
    unmixed = recipe._replace(partners=None, lambdas=None, pasted=None)
    if partners is None or unmixed.tensors():
        return None
    # A part that is missing is made neutral: this kernel alone takes any partners.
    if lambdas is None:
        lambdas = images.new_ones(len(partners))
    if boxes is None:
        boxes = partners.new_zeros(len(partners), 2, 2)
    return _kernels.mix(images, partners, lambdas, boxes, images.dtype, inplace=True)
