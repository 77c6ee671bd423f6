"""Operations whose output pixels are weighted sums of input pixels, alike in each channel."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from .. import _kernels
from .._core.tensors import Shape, constant, rows_of
from .._kernels.recipe import Recipe
from .._kernels.taps import (
    INTERPOLATIONS,
    NUDGE,
    Sampling,
    Taps,
    fold,
    separable_taps,
    warp_taps,
    window_taps,
)
from .operation import Operation, are_inside

# Output x reads step·x + origin + step/2 − ½. A row for each number of the two windows.
_UNUSED = ((0.0,) * 6,) * 2
_WINDOWS_AS_MATRIX = (
    (
        (0, 0, 0, 0, 0, 1),
        (0, 0, 0, 0, 1, 0.5),
        *_UNUSED,
        (0, 0, 1, 0, 0, 0),
        (1, 0, 0.5, 0, 0, 0),
        *_UNUSED,
    ),
    (0, 0, NUDGE - 0.5) * 2,
)


@dataclass(eq=False)
class Resampling(Operation):
    is_affine = True

    def recipe(self) -> Recipe:
        raise NotImplementedError

    def as_warp(self) -> "Warp":
        """Where it moves things, if it does."""
        raise NotImplementedError

    def taps(self) -> Taps:
        """Into the flattened plane."""
        raise NotImplementedError

    def taps_per_pixel(self) -> int:
        raise NotImplementedError


@dataclass(eq=False)
class Warp(Resampling):
    """`matrices` take an output pixel's (x, y, 1) to the input position that it shows; with
    a third row, in perspective. `shifts` (B, 2, H, W) are added to that position.

    `reach` is "flip", "turn" (by quarters), "window" (it reads whole pixels inside the image),
    "whole" (whole pixels, perhaps outside) or "any".
    """

    matrices: Tensor
    sampling: Sampling
    reach: str = "any"
    shifts: Tensor | None = None

    @property
    def result_shape(self) -> Shape:
        return (self.shape[0], *self.sampling.size)

    @property
    def permutes(self) -> bool:
        return self.reach in ("flip", "turn")

    def rows(self) -> list[tuple[Tensor | None, Shape]]:
        rows = 3 if self.matrices.shape[1:] == (3, 3) else 2
        return [(self.matrices, (rows, 3)), (self.shifts, (2, *self.sampling.size))]

    def recipe(self) -> Recipe:
        return Recipe(self.sampling, matrices=self.matrices, shifts=self.shifts)

    def movements(self) -> list[Resampling]:
        return [self]

    def as_warp(self) -> "Warp":
        return self

    def taps_per_pixel(self) -> int:
        return max(1, 2 * INTERPOLATIONS.index(self.sampling.interpolation)) ** 2

    def taps(self) -> Taps:
        return warp_taps(self.matrices, self.shape[1], self.shape[2], self.sampling, self.shifts)


@dataclass(eq=False)
class Filter(Resampling):
    """Resamples the rows and the columns separately."""

    def axis_taps(self) -> tuple[Taps, Taps]:
        raise NotImplementedError

    def taps(self) -> Taps:
        return separable_taps(*self.axis_taps(), self.shape[2])

    def taps_per_pixel(self) -> int:
        return math.prod(axis.source.shape[2] for axis in self.axis_taps())


@dataclass(eq=False)
class Convolve(Filter):
    """One kernel of odd length along each axis that is longer than 1, with mirrored borders."""

    kernels: Tensor

    def rows(self) -> list[tuple[Tensor | None, Shape]]:
        return [(self.kernels, (self.kernels.shape[-1] | 1,))]

    def recipe(self) -> Recipe:
        return Recipe(Sampling((self.shape[1], self.shape[2])), kernels=self.kernels)

    def axis_taps(self) -> tuple[Taps, Taps]:
        return self._along(self.shape[1]), self._along(self.shape[2])

    def _along(self, length: int) -> Taps:
        kernels = self.kernels if length > 1 else torch.ones_like(self.kernels[:, :1])
        radius, device = kernels.shape[1] // 2, kernels.device
        offsets = torch.arange(-radius, radius + 1, device=device)
        index = fold(torch.arange(length, device=device)[:, None] + offsets, length, "mirror")
        return Taps(index.expand(len(kernels), -1, -1), kernels[:, None].expand(-1, length, -1))


@dataclass(eq=False)
class ResizeWindow(Filter):
    """A window of each sample to `size`, antialiased. `windows` (B, 2, 4) are as for `window_taps`,
    for the rows and for the columns."""

    windows: Tensor
    size: tuple[int, int]
    interpolation: str

    @staticmethod
    def windows_for(boxes: Tensor, sizes: Tensor) -> Tensor:
        """Those that scale `boxes` (B, 2, 2) to `sizes` (B, 2), whose dtype they take."""
        if lone := _kernels.as_numbers((boxes, sizes)):
            return rows_of([(a, (b - a) / n, a, b) for (a, b), n in zip(*lone, strict=True)], sizes)
        start, stop = boxes.to(sizes.dtype).unbind(2)
        return torch.stack([start, (stop - start) / sizes, start, stop], 2)

    @property
    def result_shape(self) -> Shape:
        return (self.shape[0], *self.size)

    def rows(self) -> list[tuple[Tensor | None, Shape]]:
        return [(self.windows, (2, 4))]

    def is_in_bounds(self) -> bool:
        return are_inside(self.windows[..., 2:], self.shape) and bool(self.windows[..., 1].all())

    def recipe(self) -> Recipe:
        return Recipe(Sampling(self.size, self.interpolation), self.windows)

    def axis_taps(self) -> tuple[Taps, Taps]:
        axes = zip(self.windows.unbind(1), self.shape[1:], self.size, strict=True)
        down, across = (window_taps(*axis, self.interpolation) for axis in axes)
        return down, across

    def movements(self) -> list[Resampling]:
        return [self]

    def as_warp(self) -> Warp:
        weights, first = (constant(each, self.windows) for each in _WINDOWS_AS_MATRIX)
        matrices = ((self.windows.flatten(1)[..., None] * weights).sum(1) + first).view(-1, 2, 3)
        return Warp(self.shape, matrices, Sampling(self.size, "nearest", "border"))


class Tiling(NamedTuple):
    """Several samples on one canvas of `size`. `parts` has, by its number, the resize and the place
    of each that shows. `windows` take each to the whole canvas."""

    size: tuple[int, int]
    parts: dict[int, tuple[ResizeWindow, tuple[slice, slice]]]
    windows: list[list[list[float]]]

    def as_warp(self) -> Warp:
        windows = torch.tensor(self.windows, dtype=torch.float64, device="cpu")
        warp = ResizeWindow((1, *self.size), windows, self.size, "nearest").as_warp()
        return replace(warp, sampling=Sampling(self.size))


def cropped(windows: Tensor, starts: Tensor, signs: Tensor | float = 1.0) -> Tensor:
    """The windows of a resize whose output is then read from the pixels `starts` (B, 2) on, and
    backwards where `signs` is −1."""
    origin, step, low, high = windows.unbind(2)
    return torch.stack([origin + (starts + (1 - signs) / 2) * step, step * signs, low, high], 2)
