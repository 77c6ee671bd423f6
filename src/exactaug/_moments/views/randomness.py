"""Which steps run a user's code that draws by itself, and whether a batch then shares the draw."""

from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from ..._core.errors import ExactAugError
from ..._ops.control import CallLinear, CallModule, Opaque
from ..._ops.operation import Operation
from ..._ops.randomness import Source, private_generator
from ..._ops.seeding import seeded
from ..._ops.steps import AnyStep, Step, Steps, sample, shares_draws, walk
from ..._stages.trial import CodeTrial, Randomness

_BATCH_SIZES = (5, 7, 11, 13, 17, 19, 23)

_found: WeakKeyDictionary[Step, Randomness] = WeakKeyDictionary()


def randomness(step: AnyStep) -> Randomness | None:
    """None for all but a user's code. What cannot be shown to draw for each sample is `SHARED`."""
    call = step.operation
    if not (isinstance(step, Step) and isinstance(call, Opaque)) or isinstance(call, CallLinear):
        return None
    if step not in _found:
        try:
            _found[step] = _tried(step)
        except ExactAugError:  # the trial's images may not be on the scale that it expects
            _found[step] = Randomness.SHARED
    return _found[step]


def draws_once_a_call(steps: Steps) -> bool:
    return any(randomness(step) is Randomness.SHARED for step in walk(steps))


def ties_samples(steps: Steps) -> bool:
    """Whether a sample and its partner may share a draw."""
    return shares_draws(steps) or draws_once_a_call(steps)


@torch.no_grad()
def _tried(step: Step) -> Randomness:
    spec = step.spec
    count = next(size for size in _BATCH_SIZES if size not in spec.shape)
    source = Source(count, spec.device, private_generator(0), noise_dtype=spec.dtype)
    images = source.uniform(*spec.shape, dtype=spec.dtype)
    (call,) = sample(step, source)
    trial = CodeTrial(lambda: _result(call, images))
    found = trial.randomness(count)
    if found is not Randomness.FIXED or step.distributions is not None:
        return found
    # The code draws nothing, but it may use what its stage has drawn for it.
    (redrawn,) = sample(step, source)
    with seeded(0):
        is_same = trial.matches(_result(redrawn, images))
    return Randomness.FIXED if is_same else Randomness.EACH


def _result(call: Operation, images: Tensor) -> Tensor:
    assert isinstance(call, Opaque)
    if isinstance(call, CallModule):
        return call.function(images.clone(), call.drawn, None)[0]
    return call.function(images.clone(), call.drawn)
