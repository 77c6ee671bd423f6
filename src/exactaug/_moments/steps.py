"""How one stage carries a mean and a covariance.

Each step is a random affine map t = M·x + c that is independent of x, so

    E t = E[M]·μ + E[c]    and    Cov t = E[M Σ Mᵀ] + Cov(M·μ + c).
"""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from .. import _kernels
from .._kernels.reference import gather
from .._kernels.taps import Taps, separable_taps
from .._labels import map_tensors
from .._pixels import Shape
from .._stages.colour import ColourMap
from .._stages.geometry import Filter, Warp
from .summary import Summary, add_outer, on_both_sides

_TAPS_AT_ONCE = 2**22
# Past this many taps a pixel, two passes along the axes beat one over the plane.
_MOST_JOINT_TAPS = 16


class Step:
    """`is_pointwise` says that M is diagonal, so that variances can be carried by themselves."""

    is_pointwise = False
    offset: Tensor | float = 0.0

    def __init__(self, shape: Shape) -> None:
        self.shape, self.size = shape, math.prod(shape)

    def linear(self, rows: Tensor) -> Tensor:
        """E[M] applied to the last axis."""
        return rows

    def covariance(self, pixels: Summary) -> Tensor:
        raise NotImplementedError


class Resampling(Step):
    """A warp or a filter, at weighted draws."""

    def __init__(self, stage: Warp | Filter, shape: Shape, drawn: Any, weights: Tensor) -> None:
        super().__init__(shape)
        self.stage, self.drawn, self.weights = stage, drawn, weights
        self.pixels = shape[1] * shape[2]
        self.outputs = math.prod(stage._shape(shape)[1:])
        if isinstance(stage, Filter):
            rows, columns = stage._axis_taps(self._draws(0, 1), shape)
            self.taps_per_pixel = rows.source.shape[2] * columns.source.shape[2]
        else:
            self.taps_per_pixel = 4

    def _draws(self, start: int, stop: int) -> Any:
        return map_tensors(lambda tensor: tensor[start:stop], self.drawn)

    def weighted_taps(self) -> Iterator[tuple[Taps, Tensor]]:
        count = max(1, _TAPS_AT_ONCE // (self.outputs * self.taps_per_pixel))
        for start in range(0, len(self.weights), count):
            taps = self.stage._taps(self._draws(start, start + count), self.shape)
            yield taps, self.weights[start : start + count]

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
        planes, centre = pixels.mean.reshape(1, -1, self.pixels), self.linear(pixels.mean)
        before = pixels.covariance.reshape(groups, *[channels, self.pixels] * 2).contiguous()
        total = before.new_zeros(groups, *[channels, self.outputs] * 2)
        by_axis = self.taps_per_pixel > _MOST_JOINT_TAPS
        deviations = []
        for taps, weights in self.weighted_taps():
            views = gather(planes.expand(len(weights), -1, -1), taps).reshape(-1, *centre.shape)
            deviations.append((views - centre) * weights.sqrt()[:, None, None])
            if not by_axis:
                total = _kernels.add_sandwiches(total, before, taps, weights)
        for node in range(len(self.weights) if by_axis else 0):
            total = self._add_by_axis(total, before, node)
        factor = torch.cat(deviations).transpose(0, 1)
        return torch.baddbmm(total.reshape(groups, -1, centre.shape[1]), factor.mT, factor)

    def _add_by_axis(self, total: Tensor, before: Tensor, node: int) -> Tensor:
        assert isinstance(self.stage, Filter)
        rows, columns = self.stage._axis_taps(self._draws(node, node + 1), self.shape)
        height, width, weight = rows.source.shape[1], self.shape[2], self.weights[node : node + 1]
        down = separable_taps(rows, _identity_taps(width, weight), width)
        across = separable_taps(_identity_taps(height, weight), columns, width)
        half = before.new_zeros(len(before), *[self.shape[0], height * width] * 2)
        half = _kernels.add_sandwiches(half, before, down, torch.ones_like(weight))
        return _kernels.add_sandwiches(total, half, across, weight)


def _identity_taps(length: int, like: Tensor) -> Taps:
    index = torch.arange(length, device=like.device)[None, :, None]
    return Taps(index, like.new_ones(index.shape))


class Recolouring(Step):
    """A colour map at weighted draws. Whatever their number, it has the moments of its mean plus
    at most two deviations, each with an uncorrelated unit factor."""

    def __init__(self, shape: Shape, maps: ColourMap, weights: Tensor) -> None:
        super().__init__(shape)
        self.is_pointwise = maps.matrix.ndim == 2 and maps.of_means is None
        parts = [part for part in maps if part is not None]
        table = torch.cat([part.flatten(1) for part in parts], 1)
        mean = weights @ table
        _, sizes, directions = torch.linalg.svd((table - mean) * weights.sqrt()[:, None], False)
        kept = sizes > 1e-15 * mean.norm()

        def as_map(row: Tensor) -> ColourMap:
            pieces = iter(row.split([part[0].numel() for part in parts]))
            return ColourMap(*map_tensors(lambda like: next(pieces).view_as(like[:1]), tuple(maps)))

        self.mean_map = as_map(mean)
        self.deviations = [as_map(row) for row in sizes[kept, None] * directions[kept]]
        if self.mean_map.offset is not None:
            self.offset = self.mean_map.offset[0].repeat_interleave(self.size // shape[0])

    def _linear_part(self, colours: ColourMap) -> Callable[[Tensor], Tensor]:
        linear = colours._replace(offset=None)
        return lambda rows: linear.apply(rows.reshape(-1, *self.shape)).reshape(rows.shape)

    def linear(self, rows: Tensor) -> Tensor:
        return self._linear_part(self.mean_map)(rows)

    def covariance(self, pixels: Summary) -> Tensor:
        total = on_both_sides(self.linear, pixels.covariance)
        for deviation in self.deviations:
            moved = deviation.apply(pixels.mean.reshape(-1, *self.shape)).flatten(1)
            total = total + on_both_sides(self._linear_part(deviation), pixels.covariance)
            total = add_outer(total, moved, moved)
        return total


class WhiteNoise(Step):
    is_pointwise = True

    def __init__(self, shape: Shape, variance: float) -> None:
        super().__init__(shape)
        self.variance = variance

    def covariance(self, pixels: Summary) -> Tensor:
        total = Summary(pixels.mean, pixels.covariance.clone())
        total.variance.add_(self.variance)
        return total.covariance


class Patterns(Step):
    """Adds each row of `patterns` times its own independent amount."""

    is_pointwise = True

    def __init__(self, shape: Shape, patterns: Tensor, mean: float, variance: float) -> None:
        super().__init__(shape)
        self.offset, self.factor = mean * patterns.sum(0), patterns * math.sqrt(variance)

    def covariance(self, pixels: Summary) -> Tensor:
        added = self.factor.T @ self.factor if pixels.is_dense else self.factor.square().sum(0)
        return pixels.covariance + added


class Masking(Step):
    """t = (1 − m)·x + m·fill for a random 0/1 mask m over the pixels, the same in every channel.

    With k = 1 − m and d = fill − μ, the covariance is Σ ⊙ E[k kᵀ] + Cov(m) ⊙ d dᵀ.
    """

    is_pointwise = True

    def __init__(
        self, shape: Shape, fill: Tensor, chance: Tensor, second_moment: Callable[[], Tensor]
    ) -> None:
        super().__init__(shape)
        self.fill = fill.expand(shape[0]).repeat_interleave(len(chance))
        self.chance, self._second_moment = chance, second_moment
        self.kept = 1 - chance.repeat(shape[0])
        self.offset = (1 - self.kept) * self.fill

    @cached_property
    def _pair_moments(self) -> tuple[Tensor, Tensor]:
        both, chance = self._second_moment().to(self.chance.device), self.chance
        both_kept = 1 - chance[:, None] - chance + both
        return both_kept[:, None], (both - chance[:, None] * chance)[:, None]

    def linear(self, rows: Tensor) -> Tensor:
        return rows * self.kept

    def covariance(self, pixels: Summary) -> Tensor:
        gap = self.fill - pixels.mean
        if not pixels.is_dense:
            return self.kept * (pixels.covariance + (1 - self.kept) * gap.square())
        both_kept, mask_covariance = self._pair_moments
        gap = gap.unflatten(1, (self.shape[0], -1))
        total = pixels.covariance.reshape(*gap.shape, *gap.shape[1:]) * both_kept
        total = total.addcmul_(gap[..., None, None] * mask_covariance, gap[:, None, None])
        return total.reshape(pixels.covariance.shape)
