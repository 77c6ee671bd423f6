"""The strengths of a user's stage. It declares none, so they are found by trying the stage.

A strength has a neutral value, at which the stage does nothing. That cannot be read from the
argument: (0.5, 1.5) may be a gain about 1, or a shift in pixels that is neutral at 0. And an
argument such as a wave's phase has none at all.
"""

import copy
import itertools
import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from ..._core.checks import is_number
from ..._core.distributions import Choice, LogUniform, Normal, Uniform
from ..._ops.randomness import private_generator
from ..._stages.arguments import Strength
from ..._stages.base import Stage
from ..._stages.geometry.resize import Resize

TRACE = 1e-7
"""A strength that is off keeps this share of itself, and so its place among the random numbers:
every candidate is then scored on the same draws."""
LARGEST_FACTOR = 64
IMAGES_TRIED = 16

_MOST_TRIALS = 500
_UNCHANGED = 1e-4
_LEAST_SIDE_TO_HALVE = 16


def found_strengths(stage: Stage, images: Tensor) -> dict[str, Strength]:
    """The fewest arguments that together turn `stage` off, or nothing if none do. `images` are
    a few, as floats and as they reach it."""
    for strengths in itertools.islice(_candidates(stage), _MOST_TRIALS):
        if _gap(_result(stage, strengths, TRACE, images), images) <= _UNCHANGED:
            return {name: _measured(stage, name, each, images) for name, each in strengths.items()}
    return {}


def _candidates(stage: Stage) -> Iterator[dict[str, Strength]]:
    """Some arguments with a neutral value for each: first one argument, then two, and so on."""
    options = {name: _possible_strengths(getattr(stage, name)) for name in stage._argument_names}
    names = [name for name, strengths in options.items() if strengths]
    for count in range(1, len(names) + 1):
        for chosen in itertools.combinations(names, count):
            for strengths in itertools.product(*[options[name] for name in chosen]):
                yield dict(zip(chosen, strengths, strict=True))


def _possible_strengths(value: Any) -> list[Strength]:
    if is_number(value):  # a radius about 0
        neutrals = [0.0]
    elif isinstance(value, LogUniform):  # which is scaled in the logarithm
        neutrals = [1.0]
    elif isinstance(value, Normal):
        neutrals = [0.0, 1.0, float(value.mean)]
    elif isinstance(value, (Uniform, Choice)):
        low, high = value._bounds()
        neutrals = [0.0, 1.0, (low + high) / 2, low, high]
    elif isinstance(value, tuple) and len(value) == 2 and all(map(is_number, value)):
        neutrals = [0.0, 1.0, sum(value) / 2, *value]
    else:
        neutrals = []
    strengths = [Strength(neutral) for neutral in dict.fromkeys(neutrals)]
    return [strength for strength in strengths if strength.of(value) > 0]


def _measured(stage: Stage, name: str, strength: Strength, images: Tensor) -> Strength:
    """The strength with its reach, and with whether it is in pixels."""
    alone = {name: strength}
    factor = 1
    # A few draws miss the extremes, so a factor is allowed only if twice as much works too.
    while factor < LARGEST_FACTOR and _result(stage, alone, 4 * factor, images) is not None:
        factor *= 2
    max_strength = factor * strength.of(getattr(stage, name))
    if strength.neutral > 0:  # a gain or an exponent, which must stay above 0
        max_strength = min(max_strength, 0.9 * strength.neutral)
    return Strength(strength.neutral, max_strength, in_pixels=_is_in_pixels(stage, alone, images))


def _is_in_pixels(stage: Stage, alone: dict[str, Strength], images: Tensor) -> bool:
    """Whether images of half the size need half the strength for the same effect."""
    height, width = images.shape[2:]
    if min(height, width) < _LEAST_SIDE_TO_HALVE:
        return False
    halve = Resize((height // 2, width // 2))
    whole = _result(stage, alone, 1, images)
    if whole is None:
        return False
    same, halved = (_result(stage, alone, factor, halve(images)) for factor in (1, 0.5))
    return _gap(halved, halve(whole)) < _gap(same, halve(whole))


def _result(
    stage: Stage, strengths: dict[str, Strength], factor: float, images: Tensor
) -> Tensor | None:
    """With the strengths scaled by `factor`. None if the stage cannot take such values."""
    scaled = copy.deepcopy(stage)
    try:
        for name, strength in strengths.items():
            setattr(scaled, name, strength.scaled(getattr(stage, name), factor))
        result: Tensor = scaled(images, generator=private_generator(0, device=images.device))
    except Exception:  # the user's code may raise anything, at values that it was not written for
        return None
    return result if torch.isfinite(result).all() else None


def _gap(result: Tensor | None, wanted: Tensor) -> float:
    """The distance, as a share of the size of what is `wanted`."""
    if result is None:
        return math.inf
    return float((result - wanted).norm() / wanted.norm().clamp(min=1e-30))
