"""Operations whose output pixels are weighted sums of input pixels, alike in each channel."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from .._kernels.recipe import Recipe
from .._kernels.taps import Sampling, Taps, fold, separable_taps, warp_taps
from .._pixels import Shape
from .base import Operation, are_inside


@dataclass(eq=False)
class Resampling(Operation):
    is_affine = True

    def recipe(self) -> Recipe:
        raise NotImplementedError

    def geometry(self) -> "Warp | None":
        """Where it moves things, if it does."""
        return None

    def taps(self) -> Taps:
        """Into the flattened plane."""
        raise NotImplementedError

    def taps_per_pixel(self) -> int:
        return 4


@dataclass(eq=False)
class Warp(Resampling):
    """`matrices` take an output pixel's (x, y, 1) to the input position that it shows.

    `reach` is "flip", "turn" (by quarters), "window" (it reads whole pixels inside the image),
    "whole" (whole pixels, perhaps outside) or "any".
    """

    matrices: Tensor
    sampling: Sampling
    reach: str = "any"

    @property
    def result_shape(self) -> Shape:
        return (self.shape[0], *self.sampling.size)

    @property
    def permutes(self) -> bool:
        return self.reach in ("flip", "turn")

    def rows(self) -> list[tuple[Tensor | None, Shape]]:
        return [(self.matrices, (2, 3))]

    def recipe(self) -> Recipe:
        return Recipe(self.sampling, self.matrices)

    def geometry(self) -> "Warp":
        return self

    def taps(self) -> Taps:
        return warp_taps(self.matrices, self.shape[1], self.shape[2], self.sampling)


@dataclass(eq=False)
class Filter(Resampling):
    """Resamples the rows and the columns separately."""

    def axis_taps(self) -> tuple[Taps, Taps]:
        raise NotImplementedError

    def recipe(self) -> Recipe:
        _, height, width = self.result_shape
        return Recipe(Sampling((height, width), True, "zeros"), taps=self.axis_taps())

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

    def axis_taps(self) -> tuple[Taps, Taps]:
        return self._along(self.shape[1]), self._along(self.shape[2])

    def _along(self, length: int) -> Taps:
        kernels = self.kernels if length > 1 else torch.ones_like(self.kernels[:, :1])
        radius, device = kernels.shape[1] // 2, kernels.device
        offsets = torch.arange(-radius, radius + 1, device=device)
        index = fold(torch.arange(length, device=device)[:, None] + offsets, length, "mirror")
        return Taps(index.expand(len(kernels), -1, -1), kernels[:, None].expand(-1, length, -1))


@dataclass(eq=False)
class Resize(Filter):
    """Each sample's window (start and stop of the rows and columns) to `size`, antialiased."""

    windows: Tensor
    size: tuple[int, int]

    @property
    def result_shape(self) -> Shape:
        return (self.shape[0], *self.size)

    def rows(self) -> list[tuple[Tensor | None, Shape]]:
        return [(self.windows, (2, 2))]

    def is_in_bounds(self) -> bool:
        return are_inside(self.windows, self.shape) and bool(self.windows.diff().all())

    def axis_taps(self) -> tuple[Taps, Taps]:
        (_, height, width), (down, across) = self.shape, self.windows.unbind(1)
        return _resizing(down, height, self.size[0]), _resizing(across, width, self.size[1])

    def geometry(self) -> Warp:
        (top, bottom), (left, right) = (axis.unbind(1) for axis in _real(self.windows).unbind(1))
        across, down = (right - left) / self.size[1], (bottom - top) / self.size[0]
        # A centre that falls on the edge between two pixels takes the later one.
        nudge, zero = 1e-6 - 0.5, torch.zeros_like(top)
        entries = [across, zero, left + across / 2 + nudge, zero, down, top + down / 2 + nudge]
        matrices = torch.stack(entries, 1).unflatten(1, (2, 3))
        return Warp(self.shape, matrices, Sampling(self.size, True, "border"))


def _real(boxes: Tensor) -> Tensor:
    return boxes.float() if boxes.device.type == "mps" else boxes.double()


def _resizing(window: Tensor, length: int, outputs: int) -> Taps:
    """A triangle filter as wide as an output pixel, cut off at the window's ends. It is worked
    out as (B, taps, outputs), since torch is slow along a short last axis."""
    start, stop = _real(window)[:, None, None].unbind(-1)
    step = (stop - start) / outputs
    support = step.clamp(min=1)
    centre = (torch.arange(outputs, device=window.device) + 0.5) * step + (start - 0.5)
    taps = math.ceil(2 * max(length / outputs, 1))
    index = (centre - support).floor_() + torch.arange(1, taps + 1, device=window.device)[:, None]
    inside = index.clamp(start, stop - 1)
    weight = (support - (index - centre).abs_()).clamp_(min=0).mul_(inside == index)
    return Taps(inside.long().mT, (weight / weight.sum(1, keepdim=True)).mT)
