"""Operations that take a pass of their own over whole images, and move nothing."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from .. import _kernels
from .._core.scale import Scale
from .._core.tensors import Shape, convert, may_hold_nan, per_sample, to_working, working_dtype
from .._kernels import whole
from .._kernels.recipe import Recipe
from .._kernels.reference.neighbours import shift_matrices, smear_sampling
from .._kernels.taps import Sampling, Taps, warp_taps
from .bounds import UNIT_BOUNDS, Bounds, hull
from .operation import Operation
from .pixelwise import Adjust
from .resampling import Resampling


def _has_a_kernel(images: Tensor) -> bool:
    return images.dtype == torch.float32 and _kernels.fusing_backend(images) != "torch"


def as_bytes(images: Tensor) -> Tensor:
    """`convert`, in one pass where a kernel can do it."""
    if not _has_a_kernel(images):
        return convert(images, torch.uint8)
    return _kernels.fused(images, Recipe(Sampling((images.shape[2], images.shape[3]))), torch.uint8)


@dataclass(eq=False)
class Retouch(Operation):
    """kernel(images, amounts, *options), with amounts within `limits`. If it `takes_bytes`, floats
    are rounded for it, and NaN stays NaN. To the kernel that is black, unless it `counts_levels`:
    then it is told which pixels to leave out."""

    kernel: Callable[..., Tensor]
    amounts: Tensor
    limits: tuple[float, float]
    options: tuple[Any, ...] = ()
    takes_bytes: bool = False
    counts_levels: bool = False
    is_affine = False

    def rows(self) -> list[tuple[Tensor | None, Shape]]:
        return [(self.amounts, ())]

    def is_in_bounds(self) -> bool:
        return torch.equal(self.amounts, self.amounts.clamp(*self.limits))

    def bounds(self, given: Bounds) -> Bounds:
        return UNIT_BOUNDS if self.takes_bytes else given

    def applied(self, images: Tensor, dtype: torch.dtype | None) -> Tensor:
        if not self.takes_bytes or images.dtype == torch.uint8:
            return self.kernel(images, self.amounts, *self.options)
        if _has_a_kernel(images) and not may_hold_nan(images):  # then bytes hold all of the result
            return convert(self.applied(as_bytes(images), dtype), dtype or images.dtype)
        images = to_working(images)
        levels = convert(images.detach().nan_to_num(), torch.uint8)
        options = self.options
        if self.counts_levels and may_hold_nan(images):
            options = (*options, images.isnan().any(1))
        result = convert(self.kernel(levels, self.amounts, *options), images.dtype)
        # A step function: the product keeps it in the graph, with a gradient of zero.
        return result.addcmul(images, images.new_zeros(()))


@dataclass(eq=False)
class Smear(Resampling):
    """The sum, with `weights` (B, n), of copies that are read bilinearly at `shifts` (B, n, 2) to
    the right and down. Borders are mirrored."""

    shifts: Tensor
    weights: Tensor

    def rows(self) -> list[tuple[Tensor | None, Shape]]:
        copies = self.weights.shape[-1]
        return [(self.shifts, (copies, 2)), (self.weights, (copies,))]

    def is_in_bounds(self) -> bool:
        are_near = (self.shifts.abs() <= self.weights.shape[-1]).all()
        return bool(are_near and (self.weights.sum(1) > 0).all())

    def taps_per_pixel(self) -> int:
        return 4 * self.weights.shape[1]

    def taps(self) -> Taps:
        _, height, width = self.shape
        matrices = shift_matrices(self.shifts).flatten(0, 1)
        source, weight = warp_taps(matrices, height, width, smear_sampling(height, width))
        parts = source, weight * self.weights.reshape(-1, 1, 1)
        return Taps(*[p.unflatten(0, self.weights.shape).transpose(1, 2).flatten(2) for p in parts])

    def applied(self, images: Tensor, dtype: torch.dtype | None) -> Tensor:
        return whole.smear(images, self.shifts, self.weights, dtype or working_dtype(images.dtype))


@dataclass(eq=False)
class Average(Operation):
    """The image and what each of the `chains` makes of it, with `weights` (B, 1 + chains)."""

    chains: list[Adjust]
    weights: Tensor
    is_affine = False

    def mapped(self, function: Callable[[Tensor], Tensor]) -> Self:
        chains = [chain.mapped(function) for chain in self.chains]
        return replace(self, chains=chains, weights=function(self.weights))

    def on_scale(self, scale: Scale) -> Self:
        return replace(self, chains=[chain.on_scale(scale) for chain in self.chains])

    def rows(self) -> list[tuple[Tensor | None, Shape]]:
        inside = [row for chain in self.chains for row in chain.rows()]
        return [(self.weights, (1 + len(self.chains),)), *inside]

    def bounds(self, given: Bounds) -> Bounds:
        return hull([given, *[chain.bounds(given) for chain in self.chains]])

    def applied(self, images: Tensor, dtype: torch.dtype | None) -> Tensor:
        working = working_dtype(images.dtype)
        own, *weights = self.weights.to(working).unbind(1)
        total = to_working(images) * per_sample(own, images)
        unmoved = Sampling((self.shape[1], self.shape[2]))
        for chain, weight in zip(self.chains, weights, strict=True):
            changed = _kernels.fused(images, Recipe(unmoved, adjustments=chain.table), working)
            total.addcmul_(changed, per_sample(weight, images))
        return total
