"""Noise, dropout and baselines near the end of a pipeline. They have so many draws that views could
only sample them, so their covariance is added in closed form."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from .._laws import fixed
from .._operations.base import Frame, Program
from .._operations.pixelwise import AddNoise, AddPolynomial, DropPixels, FillBox, Recolour
from .._operations.random import Fork, Link, Links, Step, holds, is_affine, mix_laws
from .._operations.resampling import Warp
from .._quadrature import mean_and_variance, root
from .chain import Chain
from .mixing_rule import State
from .summary import Summary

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


def split_noise(links: Links) -> tuple[Links, NoiseTail]:
    """The links that still need views, and what the others add."""
    quiet, variance = _split_white(links)
    quiet, dropout = _split_dropout(quiet)
    quiet, patterns = (quiet, None) if dropout else _split_polynomial(quiet)
    return quiet, NoiseTail(variance, dropout, patterns)


def _split_polynomial(links: Links) -> tuple[Links, Tensor | None]:
    """A polynomial that only fixed gains and offsets follow is replaced by its mean."""
    at = _last_before_scalings(links)
    if at is None or not isinstance(last := links[at].operation, AddPolynomial):
        return links, None
    (mean, variance), frame, after = mean_and_variance(last.law), links[at].frame, links[at + 1 :]

    def raised(drawn: tuple[Tensor, ...]) -> Program:
        return [replace(last, amounts=(drawn[0][:, None] * mean).expand(-1, last.amounts.shape[1]))]

    powers = last.powers().repeat(1, frame.shape[0] * frame.shape[1]) * root(variance)
    patterns = Chain(after, frame.shape, nodes=1).linear(powers)
    return [
        *links[:at],
        *[_fixed_step(frame, raised)] * bool(last.law._given or mean),
        *after,
    ], patterns


def _last_before_scalings(links: Links) -> int | None:
    return max((at for at, link in enumerate(links) if not _is_fixed_scaling(link)), default=None)


def _fixed_step(frame: Frame, operations: Callable[[tuple[Tensor, ...]], Program]) -> Step:
    """Its draw is a 1 for each sample."""
    return Step(frame, lambda source: source.values([fixed(1)]), operations, (fixed(1),))


def _split_dropout(links: Links) -> tuple[Links, Dropout | None]:
    """A dropout that only fixed gains and offsets follow is replaced by its mean."""
    at = _last_before_scalings(links)
    if at is None or not isinstance(last := links[at].operation, DropPixels):
        return links, None
    frame, after, kept = links[at].frame, links[at + 1 :], 1 - last.chance
    if not kept or frame.shape[0] > _MOST_CHANNELS:
        return links, None

    def dimmed(drawn: tuple[Tensor, ...]) -> Program:
        return [Recolour(frame.shape, (drawn[0][:, None] * kept).expand(-1, frame.shape[0]))]

    fill = _from_nothing(after, links[at]).mean.view(frame.shape[0], -1)[:, :1]
    return [*links[:at], _fixed_step(frame, dimmed), *after], Dropout(last.chance / kept, fill)


def _is_fixed_scaling(link: Link) -> bool:
    if isinstance(link, Fork) or link.laws is None or not isinstance(link.operation, Recolour):
        return False
    return link.operation.is_diagonal and all(law._is_fixed() for law in link.laws)


def _split_white(links: Links) -> tuple[Links, Tensor | None]:
    """The links without the noise that only pointwise ones follow, and the variance it adds."""
    for start, first in enumerate(links):
        tail = links[start:]
        if not holds([first], AddNoise) or not is_affine(tail) or mix_laws(tail):
            continue
        if not holds(tail, FillBox):
            # The noise is then as strong at every pixel, so their order is of no account.
            tail = [e for e in tail if not (isinstance(e.operation, Warp) and e.operation.permutes)]
        if Chain(tail, first.frame.shape, nodes=1).is_pointwise:
            loud, quiet = (_from_nothing(each, first).variance for each in (tail, _silenced(tail)))
            return [*links[:start], *_silenced(links[start:])], (loud - quiet)[0].clamp(min=0)
    return links, None


def _from_nothing(links: Links, first: Link) -> Summary:
    """The mean and variance that pointwise links make of a black image."""
    chain = Chain(links, first.frame.shape, nodes=1)
    zeros = torch.zeros(1, chain.size, dtype=torch.float64, device=first.frame.device)
    return chain.carry(State(Summary(zeros, zeros), {}, {})).own


def _silenced(links: Links) -> list[Link]:
    """The links without their white noise, also inside branches."""
    quiet: list[Link] = []
    for link in links:
        if isinstance(link, Fork) and holds([link], AddNoise):
            if any(branches := [_silenced(branch) for branch in link.branches]):
                quiet.append(replace(link, branches=branches))
        elif not isinstance(link.operation, AddNoise):
            quiet.append(link)
    return quiet
