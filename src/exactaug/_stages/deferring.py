"""The step of a stage whose samples may differ in size, before it or after it.

Such a step draws numbers that hold no sizes. Its one operation makes the real ones from them when
the samples arrive, since an earlier draw or a user's function may have decided their sizes.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .._core.distributions import Distribution
from .._ops import steps
from .._ops.control import Arrival, Deferred
from .._ops.operation import Program, Spec
from .._ops.randomness import Source, private_generator
from .._ops.sizes import PossibleSizes
from .._ops.steps import Step, Tree

SizesAfter = PossibleSizes | tuple[int, int]
"""What a stage leaves of the sizes: those that are possible, or one that it gives every sample."""

TYPICAL_SIZE = (8, 8)
"""Stands in where a stage is asked for something that does not depend on the size."""


def varying_step(
    spec: Spec,
    after: SizesAfter,
    draw: Callable[[Source], Any],
    operations: Callable[[Any, Step], Program],
    distributions: tuple[Distribution, ...] | None = None,
    base: Spec | None = None,
) -> Step:
    """`operations` gets the draw and the step itself, for `common_fields`. The output is `base`,
    which by default is the input, with the sizes `after`."""
    base = base or spec
    if isinstance(after, PossibleSizes):
        size = after.only_size
        gives_one_size, output = size is not None and 1 not in size, partial(base.sized, after)
    else:
        gives_one_size, output = True, partial(base.of_size, after)
    fields: Any = {"output": output, "is_varying": True, "gives_one_size": gives_one_size}
    # Two steps, since one that held its own operations' argument would lie in a cycle.
    plain = Step(spec, draw, list, **fields)
    return Step(spec, draw, lambda drawn: operations(drawn, plain), distributions, **fields)


def common_fields(step: Step) -> dict[str, Any]:
    """The fields that a `Varying` operation takes from its step."""
    fields = {"output": step.output, "gives_one_size": step.gives_one_size}
    return {"shape": step.spec.shape, "spec": step.spec, **fields}


def deferred(step: Step, drawn: Any, **fields: Any) -> Program:
    return [Deferred(**common_fields(step), drawn=drawn, **fields)]


def on_arrival(
    step_for: Callable[[Spec], Tree], spec: Spec, is_seeded: bool
) -> Callable[[Any, Arrival, Sequence[Any]], Program]:
    """Makes the operations of a stage's ordinary step, for samples that arrive with one size.

    If it `is_seeded`, the draw is a seed for each sample, and the step draws from the first.
    """

    def resolve(drawn: Any, samples: Arrival, targets: Sequence[Any]) -> Program:
        own = spec._replace(
            shape=samples.shape, sizes=None, samples=samples.count, was_resized=True
        )
        tree = step_for(own)
        if is_seeded and drawn is not None:
            return steps.sample(tree, _source_from(drawn, own))
        return steps.operations(tree, drawn)

    return resolve


def _source_from(seeds: Tensor, spec: Spec) -> Source:
    generator: torch.Generator = private_generator(int(seeds[0]))
    return Source(spec.samples, spec.device, generator, noise_dtype=spec.dtype, frames=spec.frames)
