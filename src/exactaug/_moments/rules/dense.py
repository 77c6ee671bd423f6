"""How the forms carry a dense mean and covariance.

Each is a random affine map t = M·x + c that is independent of x, so

    E t = E[M]·μ + E[c]    and    Cov t = E[M Σ Mᵀ] + Cov(M·μ + c).
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, reduce

import torch
from torch import Tensor

from ... import _kernels
from ..._core.quadrature import root
from ..._core.tensors import Shape
from ..._kernels.reference.fused import recolour
from ..._kernels.taps import Taps, gather, separable_taps
from ..._ops.control import CallLinear
from ..._ops.operation import Operation
from ..._ops.pixelwise import Recolour
from ..._ops.resampling import Filter, Resampling, Warp
from ..summary import Summary, add_outer, mixture, on_both_sides
from .forms import Additive, Mask
from .partners import State

_TAPS_AT_ONCE = 2**22
# Past this many taps a pixel, two passes along the axes beat one over the plane.
_MOST_JOINT_TAPS = 16


class Rule:
    """A subclass gives the `offset` E[c], `linear` and `covariance`, all for the pixels alone."""

    offset: Tensor | float = 0.0

    def __init__(self, shape: Shape) -> None:
        self.shape, self.size = shape, math.prod(shape)

    def linear(self, rows: Tensor) -> Tensor:
        """E[M] applied to the last axis."""
        return rows

    def covariance(self, pixels: Summary) -> Tensor:
        raise NotImplementedError

    def with_targets(self, rows: Tensor) -> Tensor:
        """`linear`, for rows whose pixels are followed by targets."""
        if rows.shape[-1] == self.size:
            return self.linear(rows)
        return torch.cat([self.linear(rows[..., : self.size]), rows[..., self.size :]], -1)

    def carry(self, state: State) -> State:
        return state.mapped(self._carried, lambda cross: on_both_sides(self.with_targets, cross))

    def _carried(self, before: Summary) -> Summary:
        size = self.size
        pixels = Summary(before.mean[:, :size], before.covariance[:, :size, :size])
        mean, covariance = self.linear(pixels.mean) + self.offset, self.covariance(pixels)
        if size == before.mean.shape[1]:
            return Summary(mean, covariance)
        target_rows = self.with_targets(before.covariance[:, size:])
        pixel_rows = torch.cat([covariance, target_rows[:, :, : mean.shape[1]].mT], 2)
        mean = torch.cat([mean, before.mean[:, size:]], 1)
        return Summary(mean, torch.cat([pixel_rows, target_rows], 1))


class ResamplingRule(Rule):
    """A warp or a filter, with a row for each of its weighted draws."""

    def __init__(self, operation: Resampling, weights: Tensor) -> None:
        super().__init__(operation.shape)
        self.operation, self.weights = operation, weights
        self.pixels, self.outputs = math.prod(self.shape[1:]), math.prod(operation.result_shape[1:])
        self.taps_per_pixel = self._draws(0, 1).taps_per_pixel()
        # With a fill f, the map is M·(x − f) + f.
        self._fill: Tensor | float = 0.0
        if isinstance(operation, Warp) and operation.sampling.fill:
            fill = weights.new_tensor(operation.sampling.fill).expand(self.shape[0])
            self._fill = fill.repeat_interleave(self.pixels)
            self.offset = fill.repeat_interleave(self.outputs) - self._mean_of_fill(fill)

    def _mean_of_fill(self, fill: Tensor) -> Tensor:
        parts = (
            weights @ (t.weight * (t.source >= 0)).sum(2) for t, weights in self.weighted_taps()
        )
        return (fill[:, None] * sum(parts)).flatten()

    def _draws(self, start: int, stop: int) -> Resampling:
        return self.operation.mapped(lambda table: table[start:stop])

    def weighted_taps(self) -> Iterator[tuple[Taps, Tensor]]:
        count = max(1, _TAPS_AT_ONCE // (self.outputs * self.taps_per_pixel))
        for start in range(0, len(self.weights), count):
            yield self._draws(start, start + count).taps(), self.weights[start : start + count]

    @cached_property
    def _mean_matrix(self) -> Tensor:
        """E[M]ᵀ for one channel. The extra first row takes the taps that fall outside."""
        matrix = self.weights.new_zeros(self.pixels + 1, self.outputs)
        output = torch.arange(self.outputs, device=matrix.device)[:, None]
        for taps, weights in self.weighted_taps():
            places = ((taps.source + 1) * self.outputs + output).flatten()
            matrix.view(-1).index_add_(0, places, (taps.weight * weights[:, None, None]).flatten())
        return matrix[1:]

    def linear(self, rows: Tensor) -> Tensor:
        return (rows.reshape(-1, self.pixels) @ self._mean_matrix).reshape(*rows.shape[:-1], -1)

    def covariance(self, pixels: Summary) -> Tensor:
        groups, channels = len(pixels.mean), self.shape[0]
        mean = pixels.mean - self._fill
        planes, centre = mean.reshape(1, -1, self.pixels), self.linear(mean)
        before = pixels.covariance.reshape(groups, *[channels, self.pixels] * 2).contiguous()
        total = before.new_zeros(groups, *[channels, self.outputs] * 2)
        by_axis = isinstance(self.operation, Filter) and self.taps_per_pixel > _MOST_JOINT_TAPS
        deviations = []
        for taps, weights in self.weighted_taps():
            views = gather(planes.expand(len(weights), -1, -1), taps).reshape(-1, *centre.shape)
            deviations.append((views - centre) * root(weights)[:, None, None])
            if not by_axis:
                total = _kernels.add_resampled(total, before, taps, weights)
        for node in range(len(self.weights) if by_axis else 0):
            total = self._add_by_axis(total, before, node)
        factor = torch.cat(deviations).transpose(0, 1)
        return torch.baddbmm(total.reshape(groups, -1, centre.shape[1]), factor.mT, factor)

    def _add_by_axis(self, total: Tensor, before: Tensor, node: int) -> Tensor:
        one = self._draws(node, node + 1)
        assert isinstance(one, Filter)
        rows, columns = one.axis_taps()
        height, width, weight = rows.source.shape[1], self.shape[2], self.weights[node : node + 1]
        down = separable_taps(rows, _identity_taps(width, weight), width)
        across = separable_taps(_identity_taps(height, weight), columns, width)
        half = before.new_zeros(len(before), *[self.shape[0], height * width] * 2)
        half = _kernels.add_resampled(half, before, down, torch.ones_like(weight))
        return _kernels.add_resampled(total, half, across, weight)


def _identity_taps(length: int, like: Tensor) -> Taps:
    index = torch.arange(length, device=like.device)[None, :, None]
    return Taps(index, like.new_ones(index.shape))


class ColourRule(Rule):
    """A colour map at weighted draws. Whatever their number, it has the moments of its mean plus
    a few deviations, each with an uncorrelated unit factor."""

    def __init__(self, maps: Recolour, weights: Tensor) -> None:
        super().__init__(maps.shape)
        maps = replace(maps, to_grey=None)
        parts = [part for part, _ in maps.rows() if part is not None]
        table = torch.cat([part.flatten(1) for part in parts], 1)
        mean = weights @ table
        deviations = (table - mean) * root(weights)[:, None]
        if not deviations.requires_grad:  # equal singular values have no gradient
            _, sizes, directions = torch.linalg.svd(deviations, False)
            deviations = (sizes[:, None] * directions)[sizes > 1e-15 * mean.norm()]

        def as_map(row: Tensor) -> Recolour:
            pieces = iter(row.split([part[0].numel() for part in parts]))
            return maps.mapped(lambda like: next(pieces).view_as(like[:1]))

        self.mean_map = as_map(mean)
        self.deviations = [as_map(row) for row in deviations]
        if self.mean_map.offset is not None:
            self.offset = self.mean_map.offset[0].repeat_interleave(self.size // self.shape[0])

    def _linear_part(self, colours: Recolour) -> Callable[[Tensor], Tensor]:
        return lambda rows: _recoloured(replace(colours, offset=None), rows)

    def linear(self, rows: Tensor) -> Tensor:
        return self._linear_part(self.mean_map)(rows)

    def covariance(self, pixels: Summary) -> Tensor:
        total = on_both_sides(self.linear, pixels.covariance)
        for deviation in self.deviations:
            moved = _recoloured(deviation, pixels.mean)
            total = total + on_both_sides(self._linear_part(deviation), pixels.covariance)
            total = add_outer(total, moved, moved)
        return total


def _recoloured(colours: Recolour, rows: Tensor) -> Tensor:
    images, offset = rows.reshape(-1, *colours.shape), colours.offset
    if colours.of_means is not None:
        level = (images.mean((2, 3)) * colours.of_means).sum(1, keepdim=True)
        offset = level if offset is None else offset + level
    return recolour(images, colours.matrix, offset).reshape(rows.shape)


class AdditiveRule(Rule):
    def __init__(self, shape: Shape, form: Additive) -> None:
        super().__init__(shape)
        self.white, self.factor = form.white, form.patterns
        if form.patterns is not None:
            self.factor = form.patterns.repeat(1, shape[0] * shape[1])
            self.offset = torch.as_tensor(form.level).repeat(shape[0] * shape[1])

    def covariance(self, pixels: Summary) -> Tensor:
        if self.factor is not None:
            return pixels.covariance + self.factor.T @ self.factor
        total = pixels.covariance.clone()
        total.diagonal(dim1=1, dim2=2).add_(self.white)
        return total


class MaskRule(Rule):
    """t = (1 − m)·x + m·fill for a random 0/1 mask m over the pixels, the same in every channel.

    With k = 1 − m and d = fill − μ, the covariance is Σ ⊙ E[k kᵀ] + Cov(m) ⊙ d dᵀ. A fill that
    `is_noise` adds E m to its diagonal.
    """

    def __init__(self, shape: Shape, form: Mask, device: torch.device) -> None:
        super().__init__(shape)
        self.form, self.chance = form, form.neighbours(0, 0).flatten().to(device)
        fill = self.chance.new_tensor(form.fill).expand(shape[0])
        self.fill = fill.repeat_interleave(len(self.chance))
        self.kept = 1 - self.chance.repeat(shape[0])
        self.offset, self._noise = (1 - self.kept) * self.fill, (1 - self.kept) * form.is_noise

    @cached_property
    def _pair_moments(self) -> tuple[Tensor, Tensor]:
        both, chance = self.form.pairs().to(self.chance.device), self.chance
        both_kept = 1 - chance[:, None] - chance + both
        return both_kept[:, None], (both - chance[:, None] * chance)[:, None]

    def linear(self, rows: Tensor) -> Tensor:
        return rows * self.kept

    def covariance(self, pixels: Summary) -> Tensor:
        both_kept, mask_covariance = self._pair_moments
        gap = (self.fill - pixels.mean).unflatten(1, (self.shape[0], -1))
        total = pixels.covariance.reshape(*gap.shape, *gap.shape[1:]) * both_kept
        total = total.addcmul_(gap[..., None, None] * mask_covariance, gap[:, None, None])
        total = total.reshape(pixels.covariance.shape)
        total.diagonal(dim1=1, dim2=2).add_(self._noise)
        return total


class FunctionRule(Rule):
    """A user's affine function at weighted draws. It is applied to rows as if they were images."""

    def __init__(self, call: CallLinear, weights: Tensor) -> None:
        super().__init__(call.shape)
        self.call, self.weights = call, weights
        black = weights.new_zeros(1, self.size)
        self._offsets = torch.cat([self._at(node, black) for node in range(len(weights))])
        self.offset = weights @ self._offsets

    def _at(self, node: int, rows: Tensor) -> Tensor:
        results = []
        for images in rows.reshape(-1, *self.shape).split(max(1, _TAPS_AT_ONCE // self.size)):
            values = [each[node].expand(len(images)) for each in self.call.drawn]
            results.append(self.call.function(images.clone(), values).flatten(1))
        return torch.cat(results).view(*rows.shape[:-1], -1)

    def _linear_at(self, node: int) -> Callable[[Tensor], Tensor]:
        return lambda rows: self._at(node, rows) - self._offsets[node]

    def linear(self, rows: Tensor) -> Tensor:
        parts = (weight * self._linear_at(node)(rows) for node, weight in enumerate(self.weights))
        return reduce(torch.add, parts)

    def covariance(self, pixels: Summary) -> Tensor:
        def at(node: int) -> Summary:
            covariance = on_both_sides(self._linear_at(node), pixels.covariance)
            return Summary(self._at(node, pixels.mean), covariance)

        return mixture((weight, at(node)) for node, weight in enumerate(self.weights)).covariance


def rule_at_draws(operation: Operation, weights: Tensor) -> Rule:
    """For weighted draws of `Maps`."""
    if isinstance(operation, Recolour):
        return ColourRule(operation, weights)
    if isinstance(operation, CallLinear):
        return FunctionRule(operation, weights)
    assert isinstance(operation, Resampling)
    return ResamplingRule(operation, weights)
