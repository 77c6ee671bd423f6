"""A mean and a covariance: their algebra, their merge, and the sums that they come from."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from .._core.distributions import Real
from .._core.tensors import white_of

# Bytes less 128 have products up to 2¹⁴, so float32 adds this many rows with no rounding.
_EXACT_ROWS = 1024
_PANEL = 192


class Summary(NamedTuple):
    """Mean (G, Z) and covariance (G, Z, Z) of G random vectors (pixels, targets), in float64."""

    mean: Tensor
    covariance: Tensor


def add_outer(covariance: Tensor, left: Tensor, right: Tensor, weight: Real = 1) -> Tensor:
    """covariance + weight·left·rightᵀ."""
    return covariance.addcmul(left[:, :, None] * weight, right[:, None])


def on_both_sides(linear: Callable[[Tensor], Tensor], covariance: Tensor) -> Tensor:
    """M·S·Mᵀ, where `linear` applies M to the last axis."""
    return linear(linear(covariance).mT).mT


def mixture(parts: Iterable[tuple[Real, Summary]]) -> Summary:
    """The moments of a draw from one of `parts`, with chances in proportion to their weights.
    It holds one part at a time, and makes one new covariance."""
    parts = iter(parts)
    total, first = next(parts)
    weights, means, within = [first.mean.new_ones(1) * total], [first.mean], first.covariance
    del first
    for weight, (mean, covariance) in parts:
        total = total + weight
        lerp = within.lerp_ if means[1:] else within.lerp
        within = lerp(covariance, weight / (total + 1e-300))
        weights.append(mean.new_ones(1) * weight)
        means.append(mean)
    if len(means) == 1:
        return Summary(means[0], within)
    return merge(torch.cat(weights) / total, torch.stack(means, 1), within)


def merge(shares: Tensor, means: Tensor, within: Tensor) -> Summary:
    """The mixture of n parts with `means` (G, n, Z), whose mean covariance `within` is used up.
    Their spread is taken about the common mean, so that nothing large cancels."""
    offsets = means - (mean := shares @ means)[:, None]
    return Summary(mean, within.baddbmm_(offsets.mT * shares, offsets))


class Sums:
    """Running sums in float64 of the `products` of weighted views (G, n, ...). They are taken about
    a `pivot` near the mean, so that a large mean does not cancel the variance. If `products` may
    overwrite the centred views, all of them `share` one buffer, which stays in the cache."""

    def __init__(
        self, products: Callable[[Tensor, Tensor], list[Tensor]], share: bool = False
    ) -> None:
        self._products, self._share = products, share
        self._buffer: Tensor | None = None
        self.totals: list[Tensor] = []

    def add(self, views: Tensor, weights: Tensor) -> Tensor:
        """Returns the views less the pivot."""
        if not self.totals:
            self.pivot = views.detach().mean(1, keepdim=True)
        is_recorded = views.requires_grad or weights.requires_grad
        fits = self._buffer is not None and self._buffer.shape == views.shape and not is_recorded
        centred = torch.sub(views, self.pivot, out=self._buffer if fits else None)
        self._buffer = centred if self._share and not is_recorded else None
        parts = self._products(centred, weights.to(views.dtype))
        if self.totals:
            for total, part in zip(self.totals, parts, strict=True):
                total.add_(part)
        else:
            self.totals = [part.double() for part in parts]
        return centred


class Gram:
    """The Gram matrix of rows (1, pixels − pivot, targets − pivot), in float64.

    The pivot lies near the mean, so that data far from zero does not cancel. With `rough`, products
    of float32 rows are taken in float32, which is twice as fast and right to about 3e-7.
    """

    def __init__(self, rough: bool = False) -> None:
        self.rough, self._gram = rough, torch.zeros(1, 1, dtype=torch.float64)
        self._pivots: tuple[Tensor, Tensor] | None = None
        self._scale = 1.0

    def add(self, pixels: Tensor, targets: Tensor, weights: Tensor | None, one_hot: bool) -> None:
        """`pixels` (n, D), and `targets` (n, K) in float64. K may grow if they are `one_hot`."""
        is_bytes = pixels.dtype == torch.uint8
        if self._pivots is None:
            self._scale = 1 / white_of(pixels.dtype)
            centre = pixels.new_tensor(128) if is_bytes else pixels.detach().double().mean(0)
            wide = torch.float64 if pixels.dtype == torch.float64 else torch.float32
            level = targets.new_zeros(()) if one_hot else targets.detach().mean(0)
            self._pivots = centre.to(wide), level
        exact_in_float32 = is_bytes and weights is None and (one_hot or not targets.shape[1])
        narrow = exact_in_float32 or (self.rough and pixels.dtype != torch.float64)
        narrow &= not (pixels.requires_grad or targets.requires_grad)
        dtype = torch.float32 if narrow else torch.float64
        size = 1 + pixels.shape[1] + targets.shape[1]
        if len(self._gram) < size:
            self._gram = pad(self._gram.to(pixels.device), (0, size - len(self._gram)) * 2)
        for start in range(0, len(pixels), _EXACT_ROWS):
            part = slice(start, start + _EXACT_ROWS)
            rows = pixels.new_ones((len(pixels[part]), size), dtype=dtype)
            rows[:, 1 : 1 + pixels.shape[1]] = pixels[part]
            rows[:, 1 : 1 + pixels.shape[1]] -= self._pivots[0]
            rows[:, 1 + pixels.shape[1] :] = targets[part] - self._pivots[1]
            if weights is not None:
                rows = rows * weights[part, None].sqrt().to(dtype)
            add_lower_products(self._gram, rows)
        self._pixels = pixels.shape[1]

    @property
    def weight(self) -> float:
        return float(self._gram.detach()[0, 0])

    def summary(self, targets: int) -> Summary:
        """The moments so far, with columns of zeros for classes that never came."""
        assert self._pivots is not None
        missing = 1 + self._pixels + targets - len(self._gram)
        gram = pad(self._gram, (0, missing) * 2) if missing else self._gram
        scale = pad(gram.new_full((self._pixels,), self._scale), (0, targets), value=1)
        shift = gram[1:, 0] / self.weight
        covariance = mirrored(gram[1:, 1:].addr(shift, shift, beta=1 / self.weight, alpha=-1))
        if self._scale != 1:
            covariance = covariance.mul_(scale).mul_(scale[:, None])
        pivot = torch.cat(
            [self._pivots[0].double().expand(self._pixels), self._pivots[1].expand(targets)]
        )
        return Summary(((pivot + shift) * scale)[None], covariance[None])


def add_lower_products(total: Tensor, rows: Tensor) -> None:
    """Add rowsᵀ·rows to the lower triangle alone, in panels: torch has no symmetric product."""
    for left, right in _panels(rows):
        total[left:right, :right] += rows[:, left:right].T @ rows[:, :right]


def mirrored(lower: Tensor) -> Tensor:
    """The symmetric matrix with this lower triangle, in its memory."""
    for left, right in _panels(lower):
        block = lower[left:right, left:right]
        block.copy_(block.tril() + block.tril(-1).T)
        lower[left:right, right:] = lower[right:, left:right].T
    return lower


def _panels(matrix: Tensor) -> list[tuple[int, int]]:
    size = matrix.shape[1]
    panel = max(_PANEL, size // 12) if matrix.is_cpu else size
    return [(left, min(left + panel, size)) for left in range(0, size, panel)]
