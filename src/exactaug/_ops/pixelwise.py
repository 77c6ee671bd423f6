"""Operations on the values of pixels: colour maps, adjustments, masks and additions."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from .._core.distributions import Distribution
from .._core.tensors import Shape
from .._kernels.adjustments import WARPS, Adjustments
from .._kernels.taps import INTERPOLATIONS, Sampling
from .operation import Operation, are_inside
from .resampling import Resampling, Warp


@dataclass(eq=False)
class Recolour(Operation):
    """pixel → matrix·pixel + of_means·(the image's channel means) + offset.

    `matrix` is (B, C, C), or (B, C) for a diagonal one; `of_means` and `offset` are (B, C). If all
    that it does is to move a share of the way to the luma, `to_grey` (B,) may say so.
    """

    matrix: Tensor
    of_means: Tensor | None = None
    offset: Tensor | None = None
    to_grey: Tensor | None = None
    is_affine = True

    @property
    def is_diagonal(self) -> bool:
        return self.matrix.ndim == 2 and self.of_means is None

    def rows(self) -> list[tuple[Tensor | None, Shape]]:
        row = self.shape[:1]
        matrix_row = row if self.matrix.ndim == 2 else row * 2
        return [
            (self.matrix, matrix_row),
            (self.of_means, row),
            (self.offset, row),
            (self.to_grey, ()),
        ]


@dataclass(eq=False)
class FillBox(Operation):
    """Each sample's box gets `fill`, one value or one for each channel, or with `seeds` standard
    normal values. The boxes lie at a uniform position, and `size_chances()` is the distribution (H,
    W) of their height and width."""

    boxes: Tensor
    fill: tuple[float, ...]
    size_chances: Callable[[], Tensor]
    seeds: Tensor | None = None
    is_affine = True

    def rows(self) -> list[tuple[Tensor | None, Shape]]:
        return [(self.boxes, (2, 2)), (self.seeds, ())]

    def is_in_bounds(self) -> bool:
        return are_inside(self.boxes, self.shape)


@dataclass(eq=False)
class DropPixels(Operation):
    """Zeroes the pixels in `dropped`, which are drawn independently with `chance`."""

    dropped: Tensor
    chance: float
    is_affine = True

    def rows(self) -> list[tuple[Tensor | None, Shape]]:
        return [(self.dropped, (1, *self.shape[1:]))]


@dataclass(eq=False)
class AddNoise(Operation):
    """Adds standard normal `values`, times `sigmas` that are drawn from `distribution`."""

    sigmas: Tensor
    values: Tensor
    distribution: Distribution
    is_affine = True

    def rows(self) -> list[tuple[Tensor | None, Shape]]:
        return [(self.sigmas, ()), (self.values, self.shape)]


@dataclass(eq=False)
class AddPolynomial(Operation):
    """Adds Σₖ amounts[k]·uᵏ, where u runs from −1 to 1 along the last axis. The amounts are drawn
    independently from `distribution`."""

    amounts: Tensor
    distribution: Distribution
    is_affine = True

    def rows(self) -> list[tuple[Tensor | None, Shape]]:
        return [(self.amounts, (self.amounts.shape[-1],))]

    def powers(self) -> Tensor:
        """uᵏ, as (degree + 1, length)."""
        like, end = self.amounts, int(self.shape[2] > 1)
        position = torch.linspace(-end, end, self.shape[2], dtype=like.dtype, device=like.device)
        return position ** torch.arange(like.shape[1], device=like.device)[:, None]


@dataclass(eq=False)
class Adjust(Operation):
    """Changes that are not affine, by code: tables, clamps and statistics of the image."""

    table: Adjustments
    is_affine = False

    def rows(self) -> list[tuple[Tensor | None, Shape]]:
        table, columns = self.table, (len(self.table.kinds),)
        return [
            (table.codes, columns),
            (table.amounts, columns),
            (table.matrices, (*columns, 2, 3)),
        ]

    def movements(self) -> list[Resampling]:
        warps: list[Resampling] = []
        for column, kinds in enumerate(self.table.kinds):
            if self.table.matrices is not None and (codes := [k for k in kinds if k in WARPS]):
                sampling = Sampling((self.shape[1], self.shape[2]), INTERPOLATIONS[min(codes) - 1])
                warps.append(Warp(self.shape, self.table.matrices[:, column], sampling))
        return warps
