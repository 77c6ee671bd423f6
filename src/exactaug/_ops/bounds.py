"""The range of the values in a batch, which each operation carries from its input to its result."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .._core.tensors import LIMITS, white_of

# Finite, so that a weight of zero leaves nothing of it.
FAR = 1e30
_ROUND_OFF = 1e-9


class Bounds(NamedTuple):
    """The least and the greatest value of each channel, or of all, in float64 on the CPU."""

    low: Tensor
    high: Tensor

    @staticmethod
    def between(low: float, high: float) -> "Bounds":
        return Bounds(*torch.tensor([[low], [high]], dtype=torch.float64, device="cpu"))

    @staticmethod
    def of_any(dtype: torch.dtype) -> "Bounds":
        """The working values that `dtype` can hold."""
        if dtype not in LIMITS:
            return UNBOUNDED
        least, most = LIMITS[dtype]
        return Bounds.between(least / white_of(dtype), most / white_of(dtype))

    def lie_within(self, other: "Bounds") -> bool:
        slack = _ROUND_OFF * (other.high - other.low)
        return bool(((self.low >= other.low - slack) & (self.high <= other.high + slack)).all())

    @property
    def are_within_unit(self) -> bool:
        return self.lie_within(UNIT_BOUNDS)

    def including(self, fill: Sequence[float]) -> "Bounds":
        """With one more value, or one for each channel. An empty fill is black."""
        values = self.low.new_tensor(fill or (0,))
        return Bounds(self.low.minimum(values), self.high.maximum(values))

    def widened(self, margin: Tensor | float) -> "Bounds":
        return Bounds(self.low - margin, self.high + margin)


UNIT_BOUNDS = Bounds.between(0, 1)
UNBOUNDED = Bounds.between(-FAR, FAR)


def hull(each: Sequence[Bounds]) -> Bounds:
    """The narrowest bounds that hold them all."""
    ends = torch.stack(torch.broadcast_tensors(*[end for bounds in each for end in bounds]))
    return Bounds(ends.amin(0), ends.amax(0))
