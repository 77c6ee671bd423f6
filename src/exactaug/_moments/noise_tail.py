"""Noise and dropout near the end of a pipeline. Each pixel has its own draw, which views could
only sample, so their covariance is added in closed form."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .._stages.base import Stage
from .._stages.batch import Frame
from .._stages.branching import Branching, OneOf
from .._stages.colour import Brightness, Normalize
from .._stages.containers import Compose
from .._stages.erase import Erase, PixelDropout
from .._stages.noise import GaussianNoise
from .._stages.rearrange import Flip, Rotate90
from .chain import Chain
from .partners import State
from .pipeline import flatten, frame_after, is_affine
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
    """`variance` (D,) is that of the white noise."""

    variance: Tensor | None = None
    dropout: Dropout | None = None


def split_noise(stages: Sequence[Stage], frame: Frame) -> tuple[list[Stage], NoiseTail]:
    """The stages that still need views, and what the others add."""
    quiet, variance = _split_white(stages, frame)
    quiet, dropout = _split_dropout(quiet, frame)
    return quiet, NoiseTail(variance, dropout)


def _split_dropout(stages: list[Stage], frame: Frame) -> tuple[list[Stage], Dropout | None]:
    """A dropout that only `Normalize` follows is replaced by its mean."""
    others = [at for at, stage in enumerate(stages) if not isinstance(stage, Normalize)]
    if not others or not isinstance(last := stages[others[-1]], PixelDropout):
        return stages, None
    before, after = stages[: others[-1]], stages[others[-1] + 1 :]
    channels, kept = frame_after(before, frame).shape[0], 1 - last.p
    if not kept or channels > _MOST_CHANNELS:
        return stages, None
    fill = Compose(after)(torch.zeros(channels, 1, 1, dtype=torch.float64, device=frame.device))
    return [*before, Brightness((kept, kept)), *after], Dropout(last.p / kept, fill[:, 0])


def _split_white(stages: Sequence[Stage], frame: Frame) -> tuple[list[Stage], Tensor | None]:
    """The stages without the noise that only pointwise stages follow, and the variance it adds."""
    noisy = [at for at, stage in enumerate(stages) if stage._holds(GaussianNoise)]
    for start in noisy:
        tail, at = stages[start:], frame_after(stages[:start], frame)
        if not is_affine(tail) or any(stage._mixes() for stage in tail):
            continue
        if not any(stage._holds(Erase) for stage in tail):
            # The noise is then as strong at every pixel, so their order is of no account.
            tail = [stage for stage in tail if not isinstance(stage, (Flip, Rotate90))]
        if not (chain := Chain(tail, at, nodes=1)).is_pointwise:
            continue
        quiet = _silenced(tail)
        zeros = torch.zeros(1, chain.size, dtype=torch.float64, device=frame.device)
        blank = State(Summary(zeros, zeros), {}, {})
        added = chain.carry(blank).own.variance - Chain(quiet, at, 1).carry(blank).own.variance
        return [*stages[:start], *_silenced(stages[start:])], added[0].clamp(min=0)
    return list(stages), None


def _silenced(stages: Sequence[Stage]) -> list[Stage]:
    """The stages without their white noise, also inside branches."""
    quiet: list[Stage] = []
    for stage in flatten(stages):
        if isinstance(stage, Branching) and stage._holds(GaussianNoise):
            branches = [Compose(_silenced([branch])) for branch in stage._members()]
            if any(branch.stages for branch in branches):
                quiet.append(OneOf(branches, stage._chances, per_sample=stage.per_sample))
        elif not isinstance(stage, GaussianNoise):
            quiet.append(stage)
    return quiet
