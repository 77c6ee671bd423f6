"""Least squares as second moments, which are a matrix or stay the rows that they come from."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from .._moments.summary import Summary, add_lower_products, mirrored

# Penalties are tried on this grid, in units of the mean eigenvalue of the scatter matrix.
_GRID = torch.logspace(-6, 4, 61, dtype=torch.float64, device="cpu")
_ROWS_AT_ONCE = 512
LARGEST_DECOMPOSED = 1536


class Scatter(NamedTuple):
    """Σᵣ weights[r]·(rows[r] − centre)(rows[r] − centre)ᵀ + diag(noise) + patternsᵀ·patterns.

    `formed` is that matrix in the rows' precision, where it is smaller than they are.
    """

    rows: Tensor
    weights: Tensor
    centre: Tensor
    noise: Tensor | float = 0.0
    patterns: Tensor | None = None
    formed: Tensor | None = None

    def __matmul__(self, vectors: Tensor) -> Tensor:
        """In the rows' own precision, for float64 columns."""
        if self.formed is not None:
            return (vectors.T.to(self.formed.dtype) @ self.formed).T.double()
        along = (self.rows @ vectors.to(self.rows.dtype)).double() - self.centre @ vectors
        along *= self.weights[:, None]
        total = (along.to(self.rows.dtype).T @ self.rows).double().T
        total = total - self.centre[:, None] * along.sum(0) + (vectors.T * self.noise).T
        return (
            total if self.patterns is None else total + self.patterns.T @ (self.patterns @ vectors)
        )

    def trace(self) -> Tensor:
        if self.formed is not None:
            return self.formed.diagonal().double().sum()
        total = (torch.ones_like(self.centre) * self.noise).sum()
        return total + sum(factor.square().sum() for factor in self._factors())

    def matrix(self) -> Tensor:
        if self.formed is not None:
            return self.formed.double()
        total = (torch.ones_like(self.centre) * self.noise).diag()
        for factor in self._factors():
            total.addmm_(factor.T, factor)
        return total

    def rough_factor(self) -> Tensor | None:
        """F with FᵀF = this, for rough rows with no noise, so few that F·Fᵀ is cheap."""
        has_noise = isinstance(self.noise, Tensor) or self.noise or self.patterns is not None
        used = self.weights.nonzero()[:, 0]
        if has_noise or 2 * len(used) > len(self.centre) or self.rows.dtype == torch.float64:
            return None
        centred = self.rows[used].sub_(self.centre.float())
        return centred.mul_(self.weights[used, None].sqrt().float())

    def _factors(self) -> Iterator[Tensor]:
        for part in self.weights.nonzero()[:, 0].split(_ROWS_AT_ONCE):
            yield (self.rows[part] - self.centre) * self.weights[part, None].sqrt()
        if self.patterns is not None:
            yield self.patterns


class Problem(NamedTuple):
    """Least squares on this many `samples`: second moments about the means, or about zero if
    there is no intercept. `xx` is (D, D), `xy` (D, K) and `yy` the targets' total."""

    samples: float
    x_mean: Tensor
    y_mean: Tensor
    xx: Tensor | Scatter
    xy: Tensor
    yy: Tensor

    @staticmethod
    def of(summary: Summary, targets: int, count: float, intercept: bool) -> "Problem":
        mean, second = summary.mean[0], summary.covariance[0]
        if not intercept:
            mean, second = torch.zeros_like(mean), torch.addr(second, mean, mean)
        size = len(mean) - targets
        # A view for xy would keep the whole matrix alive for as long as any solution.
        blocks = second[:size, :size], second[:size, size:].clone(), second[size:, size:].trace()
        return Problem(count, mean[:size], mean[size:], *blocks)

    def candidates(self, size: int | None = None) -> Tensor:
        """`size` is the number of values before any projection."""
        scale = float(self.xx.trace()) / (size or len(self.xy)) * self.samples
        return _GRID.to(self.xy.device) * (scale if scale > 0 else 1)

    def projected(self, basis: Tensor, product: Tensor | None = None) -> "Problem":
        """For weights in the span of the orthonormal columns `basis`. `product` is xx·basis."""
        xx = basis.T @ (self.xx @ basis if product is None else product)
        return self._replace(x_mean=self.x_mean @ basis, xx=(xx + xx.T) / 2, xy=basis.T @ self.xy)


class InputRows(NamedTuple):
    """Inputs (R, D), dense targets (R, K), weights, and the folds of each as a bit mask. `pivot`
    has been taken off the inputs, so that nothing large cancels."""

    inputs: Tensor
    targets: Tensor
    weights: Tensor
    folds: Tensor
    pivot: Tensor | float = 0.0

    def weighted(self, folds: int, held_out: bool = False) -> "InputRows":
        """With no weight on the rows that have a part in these `folds`, or on all the others."""
        if not folds:
            return self
        weights = self.weights * ((self.folds & folds != 0) == held_out)
        return self._replace(weights=weights) if held_out or weights.any() else self

    def products_by_folds(self) -> dict[int, Tensor]:
        """Σ weight·input·inputᵀ over the rows of each set of folds."""
        found = {}
        for key in self.folds.unique().tolist():
            total = self.inputs.new_zeros(2 * self.inputs.shape[1:])
            for part in (self.folds == key).nonzero()[:, 0].split(2 * _ROWS_AT_ONCE):
                roots = self.weights[part, None].sqrt().to(total.dtype)
                add_lower_products(total, self.inputs[part] * roots)
            found[key] = mirrored(total)
        return found

    def problem(
        self,
        count: float,
        intercept: bool,
        noise: Tensor | float = 0,
        patterns: Tensor | None = None,
        products: Tensor | None = None,
    ) -> Problem:
        """`products` is the weighted sum of the inputs' own, with no noise. It is used up."""
        shares, zero = (
            self.weights / self.weights.sum(),
            self.weights.new_zeros(self.inputs.shape[1]),
        )
        y_mean = shares @ self.targets * intercept
        deviations = self.targets - y_mean
        columns = torch.cat([shares[:, None], deviations * shares[:, None]], 1)
        parts = zip(self.inputs.split(_ROWS_AT_ONCE), columns.split(_ROWS_AT_ONCE), strict=True)
        sums = torch.as_tensor(
            sum((each.T.to(inputs) @ inputs).T.double() for inputs, each in parts)
        )
        centre = sums[:, 0] if intercept else zero - self.pivot
        xy = sums[:, 1:] - centre[:, None] * columns[:, 1:].sum(0)
        if products is not None:
            mean, offset = (each.to(products) for each in (sums[:, 0], sums[:, 0] - centre))
            products.div_(self.weights.sum()).addr_(mean, mean, alpha=-1).addr_(offset, offset)
        scatter = Scatter(self.inputs, shares, centre, noise, patterns, products)
        xx = scatter.matrix() if len(zero) <= LARGEST_DECOMPOSED else scatter
        return Problem(count, centre + self.pivot, y_mean, xx, xy, (shares @ deviations**2).sum())
