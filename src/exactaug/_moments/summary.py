"""A mean and a covariance, and the algebra that both the dense and the diagonal form share."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch
from torch import Tensor


class Summary(NamedTuple):
    """Moments of G random vectors z = (pixels, targets) of length Z, in float64.

    `mean` is (G, Z). `covariance` is (G, Z, Z), or (G, Z) when only its diagonal is carried.
    """

    mean: Tensor
    covariance: Tensor

    @property
    def is_dense(self) -> bool:
        return self.covariance.ndim == 3

    @property
    def variance(self) -> Tensor:
        return self.covariance.diagonal(dim1=1, dim2=2) if self.is_dense else self.covariance

    def first(self, size: int) -> "Summary":
        """The moments of the first `size` coordinates."""
        block = self.covariance[:, :size, :size] if self.is_dense else self.covariance[:, :size]
        return Summary(self.mean[:, :size], block)


def add_outer(
    covariance: Tensor,
    left: Tensor,
    right: Tensor,
    weight: float | Tensor = 1,
    *,
    inplace: bool = False,
) -> Tensor:
    """covariance + weight·left·rightᵀ, in the covariance's form."""
    if covariance.ndim == 3:
        left, right = left[:, :, None], right[:, None]
    add = covariance.addcmul_ if inplace else covariance.addcmul
    return add(left * weight, right)


def transposed(covariance: Tensor) -> Tensor:
    return covariance.mT if covariance.ndim == 3 else covariance


def on_both_sides(linear: Callable[[Tensor], Tensor], covariance: Tensor) -> Tensor:
    """M·S·Mᵀ, where `linear` applies M to the last axis. A diagonal S needs a diagonal M."""
    return transposed(linear(transposed(linear(covariance))))


def mixture(parts: Iterable[tuple[float, Summary]]) -> Summary:
    """The moments of a draw from one of `parts`, with chances in proportion to their weights.

    They are merged one at a time about their own means, so that nothing large cancels.
    """
    total, merged = 0.0, None
    for weight, part in parts:
        total = total + weight
        if merged is None:
            merged = part
            continue
        share, step = weight / (total + 1e-300), part.mean - merged.mean
        covariance = torch.lerp(merged.covariance, part.covariance, share)
        add_outer(covariance, step, step, share * (1 - share), inplace=True)
        merged = Summary(merged.mean + share * step, covariance)
    assert merged is not None
    return merged


def pool(summary: Summary) -> Summary:
    """One group that is a uniform choice among the groups."""
    mean = summary.mean.mean(0, keepdim=True)
    offsets = summary.mean - mean
    between = offsets.mT @ offsets if summary.is_dense else offsets.square().sum(0)
    return Summary(mean, summary.covariance.mean(0, keepdim=True) + between / len(offsets))
