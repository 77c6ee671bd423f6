"""White noise near the end of a pipeline, which views would only blur: it stays a diagonal."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .._stages.base import Stage
from .._stages.batch import Frame
from .._stages.noise import GaussianNoise
from .chain import Chain
from .partners import State
from .pipeline import frame_after, is_affine
from .summary import Summary


def split_noise(stages: Sequence[Stage], frame: Frame) -> tuple[list[Stage], Tensor | None]:
    """The stages without the noise that only pointwise stages follow, and the variance it adds."""
    noisy = [at for at, stage in enumerate(stages) if isinstance(stage, GaussianNoise)]
    for start in noisy:
        tail, at = stages[start:], frame_after(stages[:start], frame)
        if not is_affine(tail) or any(stage._mixes() for stage in tail):
            continue
        if not (chain := Chain(tail, at, nodes=1)).is_pointwise:
            continue
        quiet = [stage for stage in tail if not isinstance(stage, GaussianNoise)]
        zeros = torch.zeros(1, chain.size, dtype=torch.float64, device=frame.device)
        blank = State(Summary(zeros, zeros), {}, {})
        added = chain.carry(blank).own.variance - Chain(quiet, at, 1).carry(blank).own.variance
        return [*stages[:start], *quiet], added[0].clamp(min=0)
    return list(stages), None
