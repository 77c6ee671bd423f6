"""The change of units at the end of a `value_range`."""

from functools import lru_cache

from torch import Tensor

from ..._core.distributions import fixed
from ..._ops.operation import Program, Spec
from ..._ops.scaling import affine_map
from ..._ops.steps import Step
from ..arguments import declared
from ..base import Stage


@declared
class Rescale(Stage):
    """Multiplies the working values by `gain`. A gain of 1 does nothing but has the same draw, so
    that one draw of a pipeline suits images of every dtype."""

    gain: float
    _is_random = False
    _is_pointwise = _is_size_free = _takes_any_rank = _takes_any_scale = True
    _drawn_from = (fixed(0),)

    def _shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape

    def _plan(self, spec: Spec) -> Step:
        step = super()._plan(spec)
        if self.gain == 1:
            step.unfolded = list
        return step

    def _operations(self, drawn: tuple[Tensor, ...], spec: Spec) -> Program:
        return [] if self.gain == 1 else [affine_map(spec.shape, self.gain, 0, drawn[0])]


@lru_cache(maxsize=16)
def rescaling(gain: float) -> Rescale:
    """A module takes longer to make than a small call does."""
    return Rescale(gain)
