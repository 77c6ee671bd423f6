"""Operations whose output pixels are weighted sums of input pixels, alike in each channel."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch
from torch import Tensor

from .. import _kernels
from .._core.labels import map_tensors
from .._core.scale import Scale
from .._core.tensors import Shape, constant, kept_constant, rows_of, table_dtype
from .._kernels.recipe import Pieces, Recipe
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
from .bounds import Bounds
from .mixing import Mixer
from .operation import Operation, are_inside

# In pixels. It lies outside any image, and float32 still tells whole pixels apart there.
FAR_OUTSIDE = 2.0**22
# A cubic's negative weights add up to less than this, in two dimensions.
_OVERSHOOT = 0.5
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

    def taps(self) -> Taps:
        """Into the flattened plane."""
        raise NotImplementedError

    def taps_per_pixel(self) -> int:
        raise NotImplementedError

    def bounds(self, given: Bounds) -> Bounds:
        return given


@dataclass(eq=False)
class Movement(Resampling):
    """A resampling that moves things, so that masks and instances must follow it."""

    sizes: Tensor | None = field(default=None, kw_only=True)
    """(B, 2), each result's height and width, for an operation that was made for samples of any
    sizes. Its shapes then have the largest sides."""
    permutes = False
    """Whether it only changes the order of the pixels."""
    is_frame = False
    """Whether it is a flip, or a crop that stays inside the image."""

    def movements(self) -> list["Movement"]:
        return [self]

    def as_warp(self) -> "Warp":
        """A warp that moves things in the same way."""
        raise NotImplementedError

    def for_targets(self, are_masks: bool) -> Self:
        """Without the images' fill, and for masks by nearest neighbour."""
        raise NotImplementedError

    def result_sizes(self) -> Tensor:
        if self.sizes is not None:
            return self.sizes
        table: Any = self.rows()[0][0]
        size = self.result_shape[1:]
        return kept_constant(size, table_dtype(table.device), table.device, table.shape[0])

    def differing_sizes(self) -> Tensor | None:
        """`sizes`, unless they are all those of `result_shape`."""
        if self.sizes is None or not self.sizes.stride(0):  # one row, repeated
            return None
        are_alike = tuple(self.sizes.amin(0).tolist()) == self.result_shape[1:]
        return None if are_alike else self.sizes


@dataclass(eq=False)
class Warp(Movement):
    matrices: Tensor
    """From an output pixel's (x, y, 1) to the input position that it shows. A perspective has a
    third row."""
    sampling: Sampling
    kind: str = "any"
    """One of "flip", "turn" (by quarters), "window" (a crop inside the image), "whole" (a crop that
    may reach outside), "map" (any shifts at all, with identity matrices), "smooth" (such shifts
    that never fold or tear) and "any"."""
    shifts: Tensor | None = None
    """(B, 2, H, W), added to that position."""
    drops_off_centre: bool = False
    """Whether an instance goes if the centre of its box does not show."""

    @property
    def result_shape(self) -> Shape:
        return (self.shape[0], *self.sampling.size)

    @property
    def permutes(self) -> bool:  # type: ignore[override]
        return self.kind in ("flip", "turn")

    @property
    def is_frame(self) -> bool:  # type: ignore[override]
        return self.kind in ("flip", "window")

    @property
    def bends(self) -> bool:
        return self.shifts is not None or self.matrices.shape[1] > 2

    def rows(self) -> list[tuple[Tensor | None, Shape]]:
        rows = 3 if self.matrices.shape[1:] == (3, 3) else 2
        shifts = (2, *self.sampling.size)
        return [(self.matrices, (rows, 3)), (self.shifts, shifts), (self.sizes, (2,))]

    def recipe(self) -> Recipe:
        return Recipe(self.sampling, matrices=self.matrices, shifts=self.shifts)

    def bounds(self, given: Bounds) -> Bounds:
        stays_inside = self.permutes or self.is_frame
        if not stays_inside and self.sampling.padding == "zeros":
            given = given.including(self.sampling.fill)
        return _interpolated(given, self.sampling.interpolation)

    def on_scale(self, scale: Scale) -> Self:
        if self.permutes or self.is_frame or self.sampling.padding != "zeros":
            return self
        fill = working_fill(self.sampling.fill, scale)
        return replace(self, sampling=self.sampling._replace(fill=fill))

    def as_warp(self) -> "Warp":
        return self

    def for_targets(self, are_masks: bool) -> Self:
        size, interpolation, padding, _ = self.sampling
        interpolation = "nearest" if are_masks else interpolation
        return replace(self, sampling=Sampling(size, interpolation, padding))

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
class ResizeWindow(Filter, Movement):
    """A window of each sample to `size`, antialiased. `windows` (B, 2, 4) are as for `window_taps`,
    for the rows and for the columns."""

    windows: Tensor
    size: tuple[int, int]
    interpolation: str

    @staticmethod
    def windows_for(boxes: Tensor, sizes: Tensor) -> Tensor:
        """Those that scale `boxes` (B, 2, 2) to `sizes` (B, 2), whose dtype they take."""
        lone = _kernels.as_numbers((boxes, sizes))
        if lone:  # arithmetic on plain numbers is many times quicker than on tiny tensors
            axes = zip(*lone, strict=True)
            row = [(start, (stop - start) / side, start, stop) for (start, stop), side in axes]
            return rows_of(row, sizes)
        start, stop = boxes.to(sizes.dtype).unbind(2)
        return torch.stack([start, (stop - start) / sizes, start, stop], 2)

    @property
    def result_shape(self) -> Shape:
        return (self.shape[0], *self.size)

    def rows(self) -> list[tuple[Tensor | None, Shape]]:
        return [(self.windows, (2, 4)), (self.sizes, (2,))]

    def is_in_bounds(self) -> bool:
        return are_inside(self.windows[..., 2:], self.shape) and bool(self.windows[..., 1].all())

    def recipe(self) -> Recipe:
        pieces = Pieces(self.windows[:, None], self.interpolation)
        return Recipe(Sampling(self.size, self.interpolation), pieces)

    def bounds(self, given: Bounds) -> Bounds:
        return _interpolated(given, self.interpolation)

    def axis_taps(self) -> tuple[Taps, Taps]:
        axes = zip(self.windows.unbind(1), self.shape[1:], self.size, strict=True)
        down, across = (window_taps(*axis, self.interpolation) for axis in axes)
        return down, across

    def as_warp(self) -> Warp:
        sampling = Sampling(self.size, "nearest", "border")
        return Warp(self.shape, _as_matrices(self.windows), sampling, sizes=self.sizes)

    def for_targets(self, are_masks: bool) -> Self:
        return replace(self, interpolation="nearest") if are_masks else self


@dataclass(eq=False)
class Tiling(Movement):
    """Resized samples of the batch, side by side on a canvas of `size`. Each label counts by the
    area that its sample takes."""

    pieces: Pieces
    size: tuple[int, int]
    mixer: Mixer
    is_affine = False

    @property
    def result_shape(self) -> Shape:
        return (self.shape[0], *self.size)

    def rows(self) -> list[tuple[Tensor | None, Shape]]:
        windows, _, places, sources, *_ = self.pieces
        count = windows.shape[1]
        return [(windows, (count, 2, 4)), (places, (count, 2, 2)), (sources, (count,))]

    def is_in_bounds(self) -> bool:
        sources = self.pieces.sources
        return sources is None or bool(((sources >= 0) & (sources < len(sources))).all())

    def recipe(self) -> Recipe:
        return Recipe(Sampling(self.size, self.pieces.interpolation), self.pieces)

    def bounds(self, given: Bounds) -> Bounds:
        return _interpolated(given, self.pieces.interpolation).including(self.pieces.fill)

    def for_targets(self, are_masks: bool) -> Self:
        interpolation = "nearest" if are_masks else self.pieces.interpolation
        return replace(self, pieces=self.pieces._replace(interpolation=interpolation, fill=()))

    def on_scale(self, scale: Scale) -> Self:
        fill = working_fill(self.pieces.fill, scale)
        return replace(self, pieces=self.pieces._replace(fill=fill))

    def areas(self) -> Tensor:
        """(B, K), of each piece."""
        assert self.pieces.places is not None
        return self.pieces.places.diff()[..., 0].prod(2)

    def piece_by_piece(self) -> Self:
        """The same with a canvas for each piece, whose source is the sample of its own number."""
        alone = map_tensors(lambda table: table.flatten(0, 1)[:, None], self.pieces)
        sizes = self.result_sizes()[:1].expand(len(alone.windows), -1)
        return replace(self, pieces=alone._replace(sources=None), sizes=sizes)

    def as_warp(self) -> Warp:
        """That of each sample's first piece."""
        return Warp(self.shape, _as_matrices(self.pieces.windows[:, 0]), Sampling(self.size))

    def labels(self, labels: Any) -> Any:
        sources, areas = self.pieces.sources, self.areas()
        assert sources is not None

        def weighted(head: Tensor) -> Tensor:
            shares = (areas / areas.sum(1, keepdim=True)).to(head)
            parts = head[sources.to(head.device)]
            return (parts * shares.view(*shares.shape, *[1] * (head.ndim - 1))).sum(1)

        return map_tensors(weighted, self.mixer.labels(labels, len(areas)))


def working_fill(stated: tuple[float, ...], scale: Scale) -> tuple[float, ...]:
    """An empty fill stands for zeros, on either scale."""
    fill = scale.working(stated or (0,))
    return fill if any(fill) else ()


def _interpolated(given: Bounds, interpolation: str) -> Bounds:
    if interpolation != "bicubic":
        return given
    return given.widened((given.high - given.low) * _OVERSHOOT)


def _as_matrices(windows: Tensor) -> Tensor:
    """The matrices (B, 2, 3) of a warp that reads where the `windows` (B, 2, 4) do."""
    weights, first = (constant(each, windows) for each in _WINDOWS_AS_MATRIX)
    return ((windows.flatten(1)[..., None] * weights).sum(1) + first).view(-1, 2, 3)
