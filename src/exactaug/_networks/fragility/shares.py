"""Each stage's total Sobol index, from pairs of views that differ only in that stage's draw.

Let L be a view's loss, and L′ that of a partner for which one stage was drawn again. The variance
that would go if the stage were fixed is ½·E(L − L′)² (Jansen, 1999). The two can swap places, so
that is also E(L − L′)₊², where ₊ drops what is negative. A network's loss is low for most views and
high for a few, and only those few add to this form. So partners are spent on them.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from ..._ops.randomness import private_generator

# These parts of the partners go evenly to each image's views, and to all views. So every view has a
# chance, which keeps the estimate unbiased.
_EVEN_WITHIN_AN_IMAGE, _EVEN_OVER_ALL = 0.1, 0.05


def excesses(losses: Tensor) -> Tensor:
    """E(L − L′)₊² of each view, for a wholly fresh L′. An image's mean of them is its variance.

    `losses` (B, 2, V) has two independent sets of views, and each stands in for the other's L′.
    """
    others = losses.flip(1).sort(2).values
    below = torch.searchsorted(others, losses.contiguous())
    # About the least loss the sums of powers keep their digits.
    level = losses.amin((1, 2), keepdim=True)
    values, others = losses - level, others - level

    def sums_below(terms: Tensor) -> Tensor:
        return torch.nn.functional.pad(terms.cumsum(2), (1, 0)).gather(2, below)

    total = below * values.square() - 2 * values * sums_below(others) + sums_below(others.square())
    return total.clamp(min=0) / losses.shape[2]


class Picks(NamedTuple):
    """The views that get a partner, in order and with repeats, and the weight of each pair."""

    views: Tensor
    weights: Tensor

    @staticmethod
    def among(excess: Tensor, count: int, *keys: int) -> "Picks":
        """Systematic sampling, with chances that go with each view's `excess` (B, V)."""
        scores = excess + _EVEN_WITHIN_AN_IMAGE * excess.mean(1, keepdim=True)
        scores = (scores + _EVEN_OVER_ALL * excess.mean()).flatten()
        expected = scores * (count / scores.sum())
        start = torch.rand((), generator=private_generator(*keys), dtype=excess.dtype, device="cpu")
        marks = start + torch.arange(count, device="cpu")
        views = torch.searchsorted(expected.cumsum(0), marks).clamp(max=len(expected) - 1)
        return Picks(views, 1 / expected[views])

    def total(self, losses: Tensor, partners: Tensor) -> float:
        """Σ E(L − L′)₊² over all the views, from their flat `losses` and the partners'."""
        return float((losses[self.views] - partners).clamp(min=0).square() @ self.weights)
