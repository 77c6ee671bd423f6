"""An expected loss from views, and a standard error that suits the way they were chosen.

Two errors should cover the truth 95 times in 100, also with few views. So an error that is itself
estimated is widened, as Student's interval is.
"""

from functools import partial

import torch
from torch import Tensor

from .._core.errors import InvalidArgumentError
from .._moments.views.cube import rarest_chance
from .averaging import Averaging
from .loss_tables import LossTable, coupled_loss_table, loss_table
from .losses import Loss

NORMAL_QUANTILE = 1.959964
_FEWEST_REPLICATES, _MOST_REPLICATES, _VIEWS_OF_A_REPLICATE = 4, 8, 8
_RIVALS, _RIVALS_OF_FEW = (6 / 8, 5 / 8, 4 / 8), (2, 3, 4)
_FEW_VIEWS = 8
# A branch that this many views are expected to take is missed once in twenty calls.
_HITS_OF_A_RARE_BRANCH = 3
_FEWEST_FOR_A_RARE_BRANCH = 128


class ViewedLoss:
    """A loss over the views of an `averaging`, with a `reduction` over the images."""

    def __init__(self, averaging: Averaging, loss: Loss, reduction: str) -> None:
        self.averaging = averaging
        self.loss = loss
        self.reduced = partial(loss.reduce, reduction=reduction)
        self._is_for_each = reduction == "none"

    def mean(self, method: str, seed: int) -> Tensor:
        self.averaging.expect(method)
        return self.reduced(self._table(method, seed)[0].mean)

    def with_error(self, method: str, seed: int) -> tuple[Tensor, Tensor]:
        self.averaging.expect(method)
        if method == "quadrature":
            means, error = self._by_rivals()
        else:
            means, error = self._by_replicates(method, seed)
        value = self.reduced(means)
        return value, error.to(value.dtype).to(value.device)

    def _table(self, method: str, seed: int, count: int | None = None) -> tuple[LossTable, str]:
        """With the method that it took."""
        if callable(self.loss.kind):
            return coupled_loss_table(self.averaging, self.loss, method, seed, count)
        return loss_table(self.averaging, self.loss, method, seed, count), method

    def _further_table(self, method: str, seed: int, count: int) -> LossTable:
        """One that serves only the error, and so leaves no trace in the model."""
        averaging = self.averaging
        averaging.meter.total += count * len(averaging.viewer)
        with averaging.passes.aside():
            return self._table(method, seed, count)[0].in_float64()

    def _by_rivals(self) -> tuple[Tensor, Tensor]:
        """A deterministic rule is compared with three others. All images may share their errors,
        and those may also cancel by chance, so the larger of the two readings counts."""
        count = self.averaging.count
        table, method = self._table("quadrature", 0)
        own = table.in_float64().mean
        if method == "quadrature" and self.averaging.design.exact_count(count):
            return table.mean, self.reduced(torch.zeros_like(own))
        shares = _RIVALS if count >= _FEW_VIEWS else _RIVALS_OF_FEW
        rivals = [
            self._further_table("quadrature", seed, int(share * count))
            for seed, share in enumerate(shares, 1)
        ]
        gaps = torch.stack([rival.mean - own for rival in rivals], 1)
        shared = self.reduced(gaps).square().mean(-1)
        error = shared.maximum(self._variance_of(gaps.square().mean(1))).sqrt()
        return table.mean, self._with_rare_branches(own, error)

    def _by_replicates(self, method: str, seed: int) -> tuple[Tensor, Tensor]:
        """Random views are independent. Sobol views are split into sets that are."""
        count = self.averaging.count
        if count < 2:
            raise InvalidArgumentError("An error needs two views or more. Raise views.")
        if method == "random":
            replicates = self._table(method, seed)[0].values
        else:
            sets = max(min(count // _VIEWS_OF_A_REPLICATE, _MOST_REPLICATES), _FEWEST_REPLICATES)
            sets = min(sets, count)
            # A part's seed is this one plus the number of its first image.
            seeds = [seed + place * len(self.averaging.viewer) for place in range(sets)]
            tables = [self._table(method, each, count // sets)[0] for each in seeds]
            replicates = torch.stack([table.mean for table in tables], 1)
        variance = self._widened_variance(replicates.detach().cpu().double())
        means = replicates.mean(1)
        return means, self._with_rare_branches(means, variance.sqrt())

    def _with_rare_branches(self, means: Tensor, error: Tensor) -> Tensor:
        """Views that hardly meet a branch know nothing of its losses. Weighted views meet it often,
        and the interval is widened until it holds theirs."""
        count = self.averaging.count
        if count * rarest_chance(self.averaging.design.steps) >= _HITS_OF_A_RARE_BRANCH:
            return error
        many = max(4 * count, _FEWEST_FOR_A_RARE_BRANCH)
        weighted = self._further_table("quadrature", 0, many)
        gap = self.reduced(weighted.mean.cpu() - means.detach().cpu().double()).abs()
        own_error = self._variance_of(weighted.variance.cpu() / many).sqrt()
        return error.cpu().maximum(gap / NORMAL_QUANTILE + own_error)

    def _variance_of(self, variances: Tensor) -> Tensor:
        """That of the reduced loss, from those of independent images."""
        if self._is_for_each:
            return variances
        share = self.reduced(torch.ones_like(variances)) / len(variances)
        return share.square() * variances.sum()

    def _widened_variance(self, replicates: Tensor) -> Tensor:
        """Of the reduced mean of (B, R) replicates."""
        from scipy.stats import t as student

        count = replicates.shape[1]
        are_tied = self.averaging.is_together or callable(self.loss.kind)
        is_pooled = not (self._is_for_each or are_tied)
        rows = replicates if is_pooled else self.reduced(replicates).reshape(-1, count)
        deviations = rows - rows.mean(1, keepdim=True)
        variances = rows.var(1) / count
        cubes = deviations.pow(3).mean(1) / count**2
        freedom = count - 1.0
        if is_pooled:  # Satterthwaite's degrees of freedom
            variances, squares, cubes = variances.sum(), variances.square().sum(), cubes.sum()
            freedom *= float(variances.square() / squares) if squares else 1
        quantile = float(student.ppf(0.975, freedom))
        # A loss is skewed, so a mean that is too low comes with too small a spread. This is the
        # first term of Cornish and Fisher's expansion for Student's statistic.
        skew = (cubes / variances.clamp(min=1e-200) ** 1.5).abs()
        widening = (quantile + skew * (2 * quantile**2 + 1) / 6) / NORMAL_QUANTILE
        if is_pooled:
            variances = self._variance_of(rows.var(1) / count)
        found = variances * widening.square()
        return found if self._is_for_each else found.reshape(())
