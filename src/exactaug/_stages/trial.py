"""Finding out by trial whether a user's code draws random numbers, and how."""

import random
from collections.abc import Callable, Iterable
from enum import Enum, auto
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._ops.seeding import seeded

_FIRST_SEED = 0
_REPEATS_OF_ONE_SEED = 16
_REPEATS_AFTER_A_DRAW = 200


class Randomness(Enum):
    FIXED = auto()
    """The code draws nothing."""
    EACH = auto()
    """It draws from torch, for each sample."""
    SHARED = auto()
    """It draws, and the samples of a batch may share that draw."""


class CodeTrial:
    """Runs `call` again and again, and watches what it draws. Each call must get equal inputs."""

    def __init__(self, call: Callable[[], Tensor]) -> None:
        self._call = call
        self._watch = _Watch(_FIRST_SEED)
        states = _global_states()
        with self._watch:
            self.first = call().clone()
        self._uses_global_state = _global_states() != states

    def matches(self, result: Tensor) -> bool:
        """Whether `result` is the first result again, up to round-off."""
        if result.shape != self.first.shape:
            return False
        return result.allclose(self.first, rtol=1e-4, atol=1e-6, equal_nan=True)

    def other_result(self, repeats: int) -> Tensor | None:
        """A result that differs from the first, whatever generator is behind that, or None. Code
        that was seen to draw gets more than these `repeats`, since it may act only rarely."""
        if self._watch.has_drawn or self._uses_global_state:
            repeats = _REPEATS_AFTER_A_DRAW
        return self._first_to_differ(range(_FIRST_SEED + 1, _FIRST_SEED + 1 + repeats))

    def randomness(self, samples: int) -> Randomness:
        """For a call on this many `samples`, a number that no other axis may have."""
        are_per_sample = all(shape[:1] == (samples,) for shape in self._watch.shapes)
        if self._uses_global_state or not are_per_sample:
            return Randomness.SHARED
        # Results that differ under one seed come from a generator that cannot be watched.
        if self._first_to_differ([_FIRST_SEED] * _REPEATS_OF_ONE_SEED) is not None:
            return Randomness.SHARED
        return Randomness.EACH if self._watch.has_drawn else Randomness.FIXED

    def _first_to_differ(self, seeds: Iterable[int]) -> Tensor | None:
        for seed in seeds:
            with seeded(seed):
                result = self._call()
            if not self.matches(result):
                return result
        return None


class _Watch(seeded):
    """Keeps the shape of each draw from torch's default generator."""

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.shapes: list[torch.Size] = []

    def __torch_dispatch__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        had_drawn = self.has_drawn
        self.has_drawn = False
        result = super().__torch_dispatch__(func, _, args, kwargs)
        arguments = (*args, *(kwargs or {}).values())
        has_own_generator = any(isinstance(each, torch.Generator) for each in arguments)
        if self.has_drawn and not has_own_generator:
            drawn = result if isinstance(result, Tensor) else result[0]
            self.shapes.append(drawn.shape)
        self.has_drawn |= had_drawn
        return result


def _global_states() -> tuple[Any, ...]:
    """The states of Python's and NumPy's global generators, in a form that compares."""
    state: Any = np.random.get_state()
    return random.getstate(), state[1].tobytes(), *state[2:]
