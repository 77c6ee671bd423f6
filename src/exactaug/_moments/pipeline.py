"""What the engines need to know of a pipeline's structure."""

import copy
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from .._errors import InvalidArgumentError, warn
from .._stages.base import Stage
from .._stages.batch import Frame
from .._stages.branching import Branching
from .._stages.containers import Compose
from .._stages.custom import Custom, as_stage
from .._stages.mix_law import MixLaw
from .._stages.mixing import Mixing
from .._stages.parse import parse


def snapshot(aug: Any) -> Stage:
    """A private copy in training mode of a stage, a function, a pipeline's text, or None."""
    if aug is None:
        return Compose([])
    if isinstance(aug, str):
        return parse(aug)
    if not callable(aug) or isinstance(aug, type):
        raise InvalidArgumentError(
            f"aug is {aug!r:.200}. Pass a stage such as Rotate(15), a Compose of several, or None."
        )
    stage = as_stage(aug)
    functions = [part.fn for part in stage._parts() if isinstance(part, Custom)]
    shared = {id(fn): fn for fn in functions if not isinstance(fn, nn.Module)}
    return copy.deepcopy(stage, shared).train()


def flatten(stages: Sequence[Stage]) -> list[Stage]:
    """The stages in order, with every `Compose` opened."""
    return [
        part
        for stage in stages
        for part in (flatten(stage._members()) if isinstance(stage, Compose) else [stage])
    ]


def branches(stage: Branching) -> list[tuple[float, Stage]]:
    return [pair for pair in zip(stage._chances, stage._members(), strict=True) if pair[0] > 0]


def frame_after(stages: Sequence[Stage], frame: Frame) -> Frame:
    for stage in stages:
        frame = stage._frame(frame)
    return frame


def mix_laws(stages: Sequence[Stage]) -> list[MixLaw]:
    return [part._law for stage in stages for part in stage._parts() if isinstance(part, Mixing)]


def is_affine(stages: Sequence[Stage]) -> bool:
    return all(part._is_affine for stage in stages for part in stage._parts())


def shares_draws(stages: Sequence[Stage]) -> bool:
    parts = [part for stage in stages for part in stage._parts()]
    return any(isinstance(part, Branching) and not part.per_sample for part in parts)


def mixings_in_a_row(stages: Sequence[Stage]) -> int:
    return sum(
        max(mixings_in_a_row([branch]) for branch in stage._members())
        if isinstance(stage, Branching)
        else int(isinstance(stage, Mixing))
        for stage in flatten(stages)
    )


def chain_start(stages: Sequence[Stage]) -> int:
    """The first position from which the chain can carry the moments to the end."""
    start = max((at + 1 for at, stage in enumerate(stages) if not is_affine([stage])), default=0)
    head, tail = stages[:start], stages[start:]
    # Views of one image at a time cannot show the chain how samples depend on one another.
    if mix_laws(head) or mixings_in_a_row(tail) > 1 or (mix_laws(tail) and shares_draws(head)):
        return len(stages)
    return start


def warn_of_saturation(stage: Stage, dtype: torch.dtype) -> None:
    if stage._dtype(dtype) != torch.uint8:
        return
    if risky := [part for part in stage._parts() if not part._keeps_range]:
        warn(
            f"{risky[0]!r} can leave the range 0 to 1, where uint8 output saturates; the moments "
            "are those before that. To sample the same law, pass float images or "
            "Compose(..., dtype=torch.float32).",
        )


def dense_bytes(stages: Sequence[Stage], frame: Frame, targets: int, copies: int = 0) -> int:
    """The memory of the chain's largest covariance, in as many copies as it holds at once."""
    largest = math.prod(frame.shape)
    for stage in stages:
        frame = stage._frame(frame)
        largest = max(largest, math.prod(frame.shape))
    return 8 * (largest + targets) ** 2 * (copies or (12 if mix_laws(stages) else 5))
