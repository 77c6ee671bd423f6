"""Operations on the values of pixels: colour maps, adjustments, masks and additions."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from .. import _kernels
from .._core.distributions import Distribution
from .._core.scale import Scale
from .._core.tensors import (
    Shape,
    constant,
)
from .._kernels.adjustments import WARPS, Adjustments, Code
from .._kernels.taps import INTERPOLATIONS, Sampling
from .bounds import FAR, UNBOUNDED, UNIT_BOUNDS, Bounds
from .operation import Operation, are_inside
from .resampling import Movement, Warp, working_fill

# Noise beyond this many standard deviations counts as round-off.
_DEVIATIONS = 8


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

    def bounds(self, given: Bounds) -> Bounds:
        """Each weight takes whichever end of its channel is the worse."""
        own = self.mapped(lambda table: table.cpu().double())
        weights = [own.matrix.diag_embed() if own.matrix.ndim == 2 else own.matrix]
        if own.of_means is not None:
            weights.append(own.of_means[:, None])
        least = most = given.low.new_zeros(()) if own.offset is None else own.offset
        for each in weights:
            least = least + torch.minimum(each * given.low, each * given.high).sum(2)
            most = most + torch.maximum(each * given.low, each * given.high).sum(2)
        return Bounds(least.amin(0), most.amax(0))


@dataclass(eq=False)
class FillBox(Operation):
    """Each sample's box gets `fill`, one value or one for each channel, or with `seeds` standard
    normal values. The boxes lie at a uniform position, and `size_chances()` is the distribution
    (H + 1, W + 1) of their height and width.

    With `counts`, each number of them and its chance, `boxes` (B, K, 2, 2) holds several
    independent ones, and those that are not needed are empty."""

    boxes: Tensor
    fill: tuple[float, ...]
    size_chances: Callable[[], Tensor]
    seeds: Tensor | None = None
    counts: tuple[tuple[int, float], ...] = ()
    is_affine = True

    def rows(self) -> list[tuple[Tensor | None, Shape]]:
        row = (self.boxes.shape[1], 2, 2) if self.counts else (2, 2)
        return [(self.boxes, row), (self.seeds, ())]

    def is_in_bounds(self) -> bool:
        return are_inside(self.boxes.reshape(-1, 2, 2), self.shape)

    def bounds(self, given: Bounds) -> Bounds:
        return given.including(self.fill) if self.seeds is None else UNBOUNDED

    def on_scale(self, scale: Scale) -> Self:
        return replace(self, fill=scale.working(self.fill))


@dataclass(eq=False)
class DropPixels(Operation):
    """Zeroes each pixel independently with `chance`. `dropped` (B, 1, H, W) says which, or is a
    seed for each sample."""

    dropped: Tensor
    chance: float
    is_affine = True

    def rows(self) -> list[tuple[Tensor | None, Shape]]:
        return [(self.dropped, () if self.is_seeded else (1, *self.shape[1:]))]

    @property
    def is_seeded(self) -> bool:
        return self.dropped.ndim == 1

    def mask(self) -> Tensor:
        if not self.is_seeded:
            return self.dropped
        return _kernels.seeded_uniform(self.dropped, (1, *self.shape[1:])) < self.chance

    def bounds(self, given: Bounds) -> Bounds:
        return given.including((0,))


@dataclass(eq=False)
class AddNoise(Operation):
    """Adds standard normal `values`, times `sigmas` that are drawn from `distribution`. In
    the place of the values there may be a seed for each sample."""

    sigmas: Tensor
    values: Tensor
    distribution: Distribution
    is_affine = True

    def rows(self) -> list[tuple[Tensor | None, Shape]]:
        return [(self.sigmas, ()), (self.values, () if self.is_seeded else self.shape)]

    @property
    def is_seeded(self) -> bool:
        return self.values.ndim == 1

    def noise(self, dtype: torch.dtype) -> Tensor:
        if self.is_seeded:
            return _kernels.seeded_normal(self.values, self.shape, dtype)
        return self.values.to(dtype)

    def bounds(self, given: Bounds) -> Bounds:
        largest_sigma = max(map(abs, self.distribution._bounds()))
        return given.widened(_DEVIATIONS * min(largest_sigma, FAR))


@dataclass(eq=False)
class AddPolynomial(Operation):
    """Adds Σₖ amounts[k]·uᵏ, where u runs from −1 to 1 along the last axis. The amounts are drawn
    independently from `distribution`."""

    amounts: Tensor
    distribution: Distribution
    is_affine = True

    def rows(self) -> list[tuple[Tensor | None, Shape]]:
        return [(self.amounts, (self.amounts.shape[-1],))]

    def bounds(self, given: Bounds) -> Bounds:
        curves = (self.amounts @ self.powers()).cpu()
        return Bounds(given.low + curves.min(), given.high + curves.max())

    def as_offset(self) -> Recolour:
        """That of degree 0."""
        offsets = self.amounts.expand(-1, self.shape[0])
        return Recolour(
            self.shape, constant((1.0,) * self.shape[0], offsets, len(offsets)), None, offsets
        )

    def powers(self) -> Tensor:
        """uᵏ, as (degree + 1, length)."""
        like = self.amounts
        end = 1 if self.shape[2] > 1 else 0
        position = torch.linspace(-end, end, self.shape[2], dtype=like.dtype, device=like.device)
        return position ** torch.arange(like.shape[1], device=like.device)[:, None]


@dataclass(eq=False)
class Adjust(Operation):
    """Changes that are not affine, by code: tables, clamps and statistics of the image."""

    table: Adjustments
    is_affine = False

    def rows(self) -> list[tuple[Tensor | None, Shape]]:
        table = self.table
        columns = (len(table.kinds),)
        return [
            (table.codes, columns),
            (table.amounts, columns),
            (table.matrices, (*columns, 2, 3)),
        ]

    def bounds(self, given: Bounds) -> Bounds:
        if self.table.kinds == ((Code.AT_LEAST,), (Code.AT_MOST,)):
            least, most = self.table.amounts[0].tolist()
            return Bounds(given.low.clamp(least, most), given.high.clamp(least, most))
        return UNIT_BOUNDS.including(self.table.fill) if given.are_within_unit else UNBOUNDED

    def on_scale(self, scale: Scale) -> Self:
        if self.table.matrices is None:
            return self
        return replace(self, table=self.table._replace(fill=working_fill(self.table.fill, scale)))

    def movements(self) -> list[Movement]:
        warps: list[Movement] = []
        if self.table.matrices is None:
            return warps
        for column, kinds in enumerate(self.table.kinds):
            codes = [code for code in kinds if code in WARPS]
            if codes:
                # The codes of the warps follow the order of the interpolations, from 1.
                sampling = Sampling((self.shape[1], self.shape[2]), INTERPOLATIONS[min(codes) - 1])
                warps.append(Warp(self.shape, self.table.matrices[:, column], sampling))
        return warps
