"""Where the output can jump as a draw changes. Rules that all miss a jump agree with one another,
so their agreement says nothing of it."""

from enum import IntEnum

from ..._core.distributions import Distribution
from ..._core.quadrature import atoms
from ..._kernels.adjustments import Code
from ..._ops.control import Composite
from ..._ops.mixing import Mix
from ..._ops.operation import Operation
from ..._ops.pixelwise import Adjust, DropPixels, FillBox
from ..._ops.resampling import ResizeWindow, Warp
from ..._ops.steps import Step, Steps, walk
from ..._stages.trial import Randomness
from .cube import MOST_OUTCOMES
from .randomness import randomness

_THRESHOLDS = {Code.SOLARIZE, Code.SOLARIZE_ADD, Code.POSTERIZE, Code.AUTOCONTRAST, Code.EQUALIZE}


class Jump(IntEnum):
    """What one can do to a pixel: show another in its place, or give it any other value."""

    NONE = 0
    MOVES = 1
    REPLACES = 2


def hidden_jump(steps: Steps, lists_outcomes: bool = False) -> Jump:
    """The worst that can lie between the nodes. `lists_outcomes` says that these take in every
    outcome of a finite distribution."""
    worst, is_reached = Jump.NONE, False
    for step in walk(steps):
        if isinstance(step, Step):
            is_open = _is_open(step, lists_outcomes)
            is_reached |= is_open
            for operation in step.example:
                if is_reached and _has_threshold(operation):
                    return Jump.REPLACES
                worst = max(worst, _own_jump(operation, step) if is_open else Jump.NONE)
    return worst


def is_stepwise(step: Step) -> bool:
    """Whether it is constant about each of its exact nodes, so that anything may follow it."""
    return isinstance(step.operation, Warp) and step.operation.sampling.nearest


def _is_open(step: Step, lists_outcomes: bool) -> bool:
    """Whether some of its draws get no node."""
    found = randomness(step)
    if step.distributions is None or found in (Randomness.EACH, Randomness.SHARED):
        return found is not Randomness.FIXED
    if lists_outcomes:
        rule = step.exact_nodes if is_stepwise(step) else lambda each, _: atoms(each)
        return any(rule(each, at) is None for at, each in enumerate(step.distributions))
    return not all(map(_is_weighed, step.distributions))


def _is_weighed(distribution: Distribution) -> bool:
    return (found := atoms(distribution)) is not None and len(found.weights) <= MOST_OUTCOMES


def _has_threshold(operation: Operation) -> bool:
    if isinstance(operation, Adjust):
        return any(_THRESHOLDS.intersection(kinds) for kinds in operation.table.kinds)
    return operation.is_opaque


def _own_jump(operation: Operation, step: Step) -> Jump:
    tables = [found.weights for each in step.distributions or () if (found := atoms(each))]
    has_rare_outcome = any(len(t) > MOST_OUTCOMES and t.min() < t.max() / 4 for t in tables)
    if has_rare_outcome or isinstance(operation, (DropPixels, FillBox, Mix, Composite)):
        return Jump.REPLACES
    rounds = is_stepwise(step) or isinstance(operation, ResizeWindow)
    return Jump.MOVES if rounds else Jump.NONE
