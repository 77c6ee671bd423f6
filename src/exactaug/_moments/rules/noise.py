"""Noise, dropout and baselines near the end of a pipeline. They have so many draws that views could
only sample them, so their covariance is added in closed form."""

import math
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from ..._core.distributions import fixed
from ..._ops.pixelwise import AddNoise, FillBox, Recolour
from ..._ops.resampling import Warp
from ..._ops.steps import AnyStep, Fork, Step, Steps, holds, in_parts
from ..views.nodes import weighted_draws
from .chain import Chain
from .forms import Additive, AtMean, Maps, Mask, form_of

# The blocks take as much memory as 2·C views.
_MOST_CHANNELS = 64


class Dropout(NamedTuple):
    """A pixel is `fill` (C, 1) with chance p. If z is its mean over that coin, the coin adds
    `odds`·E[(z − fill)(z − fill)ᵀ] to the covariance of its channels, with `odds` = p/(1 − p)."""

    odds: float
    fill: Tensor

    def blocks(self, views: Tensor, weights: Tensor) -> Tensor:
        """What weighted views (G, n, D) add, as (G, C, C, pixels)."""
        kept = views.unflatten(2, (len(self.fill), -1)) - self.fill.to(views.dtype)
        rows = [weights @ (kept * channel).flatten(2) for channel in kept.split(1, 2)]
        return self.odds * torch.stack(rows, 1).unflatten(2, kept.shape[2:]).double()


class NoiseTail(NamedTuple):
    """`variance` (D,) is that of the white noise. Each row of `patterns` (r, D) is added with an
    uncorrelated unit factor."""

    variance: Tensor | None = None
    dropout: Dropout | None = None
    patterns: Tensor | None = None


def split_noise(steps: Steps) -> tuple[Steps, NoiseTail]:
    """The steps that still need views, and what the others add."""
    quiet, variance = _split_white(steps)
    at = max((at for at, step in enumerate(quiet) if not _is_fixed_scaling(step)), default=None)
    if at is None:
        return quiet, NoiseTail(variance)
    # A step that only fixed gains and offsets follow is replaced by its mean.
    last, after, shape = quiet[at], quiet[at + 1 :], quiet[at].spec.shape
    match form := form_of(last):
        case Additive() if form.patterns is not None:
            patterns = form.patterns.repeat(1, shape[0] * shape[1])
            tail = NoiseTail(variance, patterns=Chain(after, shape, nodes=1).linear(patterns))
        case Mask() if form.chance is not None and form.chance < 1 and shape[0] <= _MOST_CHANNELS:
            fill = torch.zeros(1, math.prod(shape), dtype=torch.float64, device=last.spec.device)
            for rule in Chain(after, shape, nodes=1).rules:
                fill = rule.linear(fill) + rule.offset
            odds = form.chance / (1 - form.chance)
            tail = NoiseTail(variance, Dropout(odds, fill.view(shape[0], -1)[:, :1]))
        case _:
            return quiet, NoiseTail(variance)
    means = [_fixed_step(last, form.at_mean)] if form.at_mean else []
    return [*quiet[:at], *means, *after], tail


def _fixed_step(like: AnyStep, at_mean: AtMean) -> Step:
    ones = (fixed(1),)
    return Step(like.spec, lambda source: source.values(ones), lambda v: [at_mean(v[0])], ones)


def _is_fixed_scaling(step: AnyStep) -> bool:
    if isinstance(step, Fork) or step.distributions is None:
        return False
    scales = isinstance(step.operation, Recolour) and step.operation.is_diagonal
    return scales and all(each._is_fixed() for each in step.distributions)


def _split_white(steps: Steps) -> tuple[Steps, Tensor | None]:
    """The steps without the noise that only pointwise ones follow, and the variance it adds."""
    for start, first in enumerate(steps):
        tail = steps[start:]
        if not holds([first], AddNoise):
            continue
        if not holds(tail, FillBox):
            # The noise is then as strong at every pixel, so their order is of no account.
            tail = [e for e in tail if not (isinstance(e.operation, Warp) and e.operation.permutes)]
        silent = torch.zeros(first.spec.shape, dtype=torch.float64, device=first.spec.device)
        if (variance := _white_variance(tail, silent)) is not None:
            return [*steps[:start], *_silenced(steps[start:])], variance.flatten()
    return steps, None


def _white_variance(steps: Steps, variance: Tensor) -> Tensor | None:
    """The variance (C, H, W) of the white noise after `steps`, unless they spread it about."""
    for step in in_parts(steps):
        match form := form_of(step):
            case Additive():
                variance = variance + form.white
            case Mask():
                variance = variance * (1 - form.neighbours(0, 0)[0, 0].to(variance))
            case Maps(example=Recolour(is_diagonal=True)):
                (gains,), weights, is_exact = weighted_draws(form.step, 1)
                if not (is_exact and isinstance(gains, Recolour)):
                    return None
                variance = variance * (weights @ gains.matrix.square())[:, None, None]
            case None if isinstance(step, Fork) and step.per_sample:
                ends = [(p, _white_variance(branch, variance)) for p, branch in step.possible]
                if len(parts := [p * end for p, end in ends if end is not None]) < len(ends):
                    return None
                variance = torch.stack(parts).sum(0)
            case _:
                return None
    return variance


def _silenced(steps: Steps) -> list[AnyStep]:
    """The steps without their white noise, also inside branches."""
    quiet: list[AnyStep] = []
    for step in steps:
        if isinstance(step, Fork) and holds([step], AddNoise):
            if any(branches := [_silenced(branch) for branch in step.branches]):
                quiet.append(replace(step, branches=branches))
        elif not isinstance(step.operation, AddNoise):
            quiet.append(step)
    return quiet
