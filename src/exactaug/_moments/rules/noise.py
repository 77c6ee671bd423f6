"""Noise, dropout and baselines near the end of a pipeline. They have so many draws that views could
only sample them, so their covariance is added in closed form."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from ..._core.distributions import fixed
from ..._core.quadrature import mean_and_variance, root
from ..._ops.operation import Program, Spec
from ..._ops.pixelwise import AddNoise, AddPolynomial, DropPixels, FillBox, Recolour
from ..._ops.resampling import Warp
from ..._ops.steps import AnyStep, Fork, Step, Steps, holds, is_affine, mixers
from ..summary import Summary
from .chain import Chain
from .mixing import State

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
    quiet, dropout = _split_dropout(quiet)
    quiet, patterns = (quiet, None) if dropout else _split_polynomial(quiet)
    return quiet, NoiseTail(variance, dropout, patterns)


def _split_polynomial(steps: Steps) -> tuple[Steps, Tensor | None]:
    """A polynomial that only fixed gains and offsets follow is replaced by its mean."""
    at = _last_before_scalings(steps)
    if at is None or not isinstance(last := steps[at].operation, AddPolynomial):
        return steps, None
    (mean, variance), spec, after = (
        mean_and_variance(last.distribution),
        steps[at].spec,
        steps[at + 1 :],
    )

    def raised(drawn: tuple[Tensor, ...]) -> Program:
        return [replace(last, amounts=(drawn[0][:, None] * mean).expand(-1, last.amounts.shape[1]))]

    powers = last.powers().repeat(1, spec.shape[0] * spec.shape[1]) * root(variance)
    patterns = Chain(after, spec.shape, nodes=1).linear(powers)
    return [
        *steps[:at],
        *[_fixed_step(spec, raised)] * bool(last.distribution._given or mean),
        *after,
    ], patterns


def _last_before_scalings(steps: Steps) -> int | None:
    return max((at for at, step in enumerate(steps) if not _is_fixed_scaling(step)), default=None)


def _fixed_step(spec: Spec, operations: Callable[[tuple[Tensor, ...]], Program]) -> Step:
    """Its draw is a 1 for each sample."""
    return Step(spec, lambda source: source.values([fixed(1)]), operations, (fixed(1),))


def _split_dropout(steps: Steps) -> tuple[Steps, Dropout | None]:
    """A dropout that only fixed gains and offsets follow is replaced by its mean."""
    at = _last_before_scalings(steps)
    if at is None or not isinstance(last := steps[at].operation, DropPixels):
        return steps, None
    spec, after, kept = steps[at].spec, steps[at + 1 :], 1 - last.chance
    if not kept or spec.shape[0] > _MOST_CHANNELS:
        return steps, None

    def dimmed(drawn: tuple[Tensor, ...]) -> Program:
        return [Recolour(spec.shape, (drawn[0][:, None] * kept).expand(-1, spec.shape[0]))]

    fill = _from_nothing(after, steps[at]).mean.view(spec.shape[0], -1)[:, :1]
    return [*steps[:at], _fixed_step(spec, dimmed), *after], Dropout(last.chance / kept, fill)


def _is_fixed_scaling(step: AnyStep) -> bool:
    if (
        isinstance(step, Fork)
        or step.distributions is None
        or not isinstance(step.operation, Recolour)
    ):
        return False
    return step.operation.is_diagonal and all(
        distribution._is_fixed() for distribution in step.distributions
    )


def _split_white(steps: Steps) -> tuple[Steps, Tensor | None]:
    """The steps without the noise that only pointwise ones follow, and the variance it adds."""
    for start, first in enumerate(steps):
        tail = steps[start:]
        if not holds([first], AddNoise) or not is_affine(tail) or mixers(tail):
            continue
        if not holds(tail, FillBox):
            # The noise is then as strong at every pixel, so their order is of no account.
            tail = [e for e in tail if not (isinstance(e.operation, Warp) and e.operation.permutes)]
        if Chain(tail, first.spec.shape, nodes=1).is_pointwise:
            loud, quiet = (_from_nothing(each, first).variance for each in (tail, _silenced(tail)))
            return [*steps[:start], *_silenced(steps[start:])], (loud - quiet)[0].clamp(min=0)
    return steps, None


def _from_nothing(steps: Steps, first: AnyStep) -> Summary:
    """The mean and variance that pointwise steps make of a black image."""
    chain = Chain(steps, first.spec.shape, nodes=1)
    zeros = torch.zeros(1, chain.size, dtype=torch.float64, device=first.spec.device)
    return chain.carry(State(Summary(zeros, zeros), {}, {})).own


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
