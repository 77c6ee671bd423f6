"""The one template that is fused: lay out, warp, adjust, colour, erase, mix and cast."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._core.tensors import Pixels, dtype_of
from .adjustments import Adjustments
from .taps import Sampling


class Pieces(NamedTuple):
    """Resized windows of the source images, K for each sample, side by side on a canvas.

    A resize is one piece that covers the canvas, and a mosaic is four. Crops and flips only move
    the windows and the places, so no pixel is computed that is not kept.
    """

    windows: Tensor
    """(B, K, 2, 4), for the rows and for the columns. Each is as for `window_taps`, and begins at
    the canvas's first pixel wherever the piece lies."""
    interpolation: str
    places: Tensor | None = None
    """(B, K, 2, 2), start and stop of the canvas's rows and columns that each piece takes. They do
    not overlap, and may be empty. With None, the one piece covers the canvas."""
    sources: Tensor | None = None
    """(B, K), the number of each piece's image. With None, it is the sample's own."""
    fill: tuple[float, ...] = ()
    """What shows between the pieces. Empty for black."""
    sizes: Tensor | None = None
    """(B, 2), each canvas's height and width, if a warp reads it. Otherwise it is the output."""


class Recipe(NamedTuple):
    """A row of parameters for each sample. The parts apply in this order; None skips one."""

    sampling: Sampling
    pieces: Pieces | None = None
    kernels: Tensor | None = None
    """(B, K), K odd: a filter along both axes, with mirrored borders. There are then no `pieces`,
    and `matrices` can only flip."""
    matrices: Tensor | None = None
    """(B, 2, 3), from an output pixel's (x, y, 1) to the input position that it shows. A
    perspective has a third row, which divides the other two."""
    shifts: Tensor | None = None
    """(B, 2, H, W), added to that position's x and y."""
    adjustments: Adjustments | None = None
    colours: Tensor | None = None
    """(B, C) gains, or (B, C, C) matrices."""
    offsets: Tensor | None = None
    """(B, C)."""
    erased: Tensor | None = None
    """(B, 2, 2), start and stop of the rows and of the columns, or (B, K, 2, 2) for K boxes."""
    fills: Tensor | None = None
    """(B, C), what an erased box holds."""
    seeds: Tensor | None = None
    """(B,), for `seeded_normal`, which the erased box then holds instead."""
    partners: Tensor | None = None
    """(B,), fastest as a permutation."""
    lambdas: Tensor | None = None
    """(B,), each sample's own weight in a blend."""
    pasted: Tensor | None = None
    """(B, 2, 2), the box taken from the partner. A sample that has one does not blend."""
    sizes: Tensor | None = None
    """(B, 2), each output's height and width, if they differ. `sampling` then has the largest."""

    def tensors(self) -> list[Tensor]:
        parts = (*self[2:], *(self.pieces or ()), *(self.adjustments or ()))
        return [part for part in parts if part is not None and isinstance(part, Tensor)]

    @property
    def is_perspective(self) -> bool:
        return self.matrices is not None and self.matrices.shape[1] > 2

    @property
    def bends(self) -> bool:
        return self.shifts is not None or self.is_perspective


Shown = dict[int, Pixels]
"""The source images that some rows show, by their numbers."""


@dataclass(eq=False)
class Job:
    """A recipe for a table of sources, which a back end renders some rows at a time."""

    recipe: Recipe
    like: Tensor
    """A batch that takes no memory. It has a row for each output, and the channels, dtype and
    device that the sources are read in."""
    dtype: torch.dtype
    """That of the outputs."""
    backend: str
    mask_fill: float | None = None
    """If it is given, the sources are masks: their values are only moved, and this lies outside."""
    prepared: dict[torch.dtype, Any] = field(default_factory=dict)
    """The recipe as the back end wants it for sources of a dtype, which it works out itself."""

    @cached_property
    def sizes(self) -> list[Any]:
        """Each output's height and width."""
        if self.recipe.sizes is None:
            return [self.recipe.sampling.size] * self.like.shape[0]
        return self.recipe.sizes.long().tolist()

    @cached_property
    def sources(self) -> list[list[int]]:
        """The numbers of those that each output shows."""
        pieces = self.recipe.pieces
        if pieces is None or pieces.sources is None:
            return [[row] for row in range(self.like.shape[0])]
        return pieces.sources.tolist()

    def rows_by_dtype(self, rows: list[int], images: Shown) -> dict[torch.dtype, list[int]]:
        """The rows, by the dtype to read their sources in. After a choice only some samples may
        have become floats, and the others are read as they are."""
        if not self.has_mixed_sources:
            return {self.like.dtype: rows}
        groups: dict[torch.dtype, list[int]] = {}
        for row in rows:
            dtypes = {dtype_of(images[number]) for number in self.sources[row]}
            groups.setdefault(dtypes.pop() if len(dtypes) == 1 else self.like.dtype, []).append(row)
        return groups

    def shown_by(self, rows: list[int], images: Shown) -> Shown:
        return {number: images[number] for row in rows for number in self.sources[row]}

    @property
    def has_mixed_sources(self) -> bool:
        return self.like.dtype == torch.float32 and self.mask_fill is None
