"""Finding out by trial whether a user's code draws, and whether a batch then shares the draw."""

from enum import Enum, auto
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from ..._core.errors import ExactAugError
from ..._ops.control import CallLinear, CallModule, Opaque
from ..._ops.randomness import Source, private_generator
from ..._ops.seeding import seeded
from ..._ops.steps import AnyStep, Step, Steps, sample, shares_draws, walk
from ..._stages.custom import global_states

_REPEATS = 16


class Habit(Enum):
    FIXED = auto()
    EACH = auto()
    SHARED = auto()


_found: WeakKeyDictionary[Step, Habit] = WeakKeyDictionary()


def habit(step: AnyStep) -> Habit | None:
    """None for all but a user's code. What cannot be shown to draw for each sample is `SHARED`."""
    call = step.operation
    if not (isinstance(step, Step) and isinstance(call, Opaque)) or isinstance(call, CallLinear):
        return None
    if step not in _found:
        try:
            _found[step] = _tried(step)
        except ExactAugError:  # the trial's images may not be on the scale that it expects
            _found[step] = Habit.SHARED
    return _found[step]


def draws_once_a_call(steps: Steps) -> bool:
    return any(habit(step) is Habit.SHARED for step in walk(steps))


def ties_samples(steps: Steps) -> bool:
    """Whether a sample and its partner may share a draw."""
    return shares_draws(steps) or draws_once_a_call(steps)


class _Watched(seeded):
    """Keeps the shape of each draw from torch's own generator."""

    def __init__(self) -> None:
        super().__init__(0)
        self.shapes: list[torch.Size] = []

    def __torch_dispatch__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        before, self.has_drawn = self.has_drawn, False
        result = super().__torch_dispatch__(func, _, args, kwargs)
        is_own = any(isinstance(x, torch.Generator) for x in (*args, *(kwargs or {}).values()))
        if self.has_drawn and not is_own:
            self.shapes.append((result if isinstance(result, Tensor) else result[0]).shape)
        self.has_drawn |= before
        return result


@torch.no_grad()
def _tried(step: Step) -> Habit:
    spec = step.spec
    count = next(n for n in (5, 7, 11, 13, 17, 19, 23) if n not in spec.shape)
    source = Source(count, spec.device, private_generator(0), noise_dtype=spec.dtype)
    images = source.uniform(*spec.shape, dtype=spec.dtype)

    def result(call: Any) -> tuple[Tensor, _Watched]:
        with (watched := _Watched()):
            if isinstance(call, CallModule):
                return call.function(images.clone(), call.drawn, None)[0].clone(), watched
            return call.function(images.clone(), call.drawn).clone(), watched

    def differs(call: Any) -> bool:
        other = result(call)[0]
        return other.shape != first.shape or not other.allclose(first, 1e-4, 1e-6, True)

    (call,), (other,), before = sample(step, source), sample(step, source), global_states()
    first, watched = result(call)
    if global_states() != before or any(shape[:1] != (count,) for shape in watched.shapes):
        return Habit.SHARED
    if any(differs(call) for _ in range(_REPEATS)):  # it has a generator of its own
        return Habit.SHARED
    is_random = watched.has_drawn or (step.distributions is None and differs(other))
    return Habit.EACH if is_random else Habit.FIXED
