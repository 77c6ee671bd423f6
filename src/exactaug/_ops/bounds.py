"""The range of the values in a batch, which each operation carries from its input to its result."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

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
    def of_any(are_bytes: bool) -> "Bounds":
        """Those of images that nobody has looked at."""
        return UNIT_BOUNDS if are_bytes else UNBOUNDED

    @property
    def are_within_unit(self) -> bool:
        return bool(self.low.min() >= -_ROUND_OFF and self.high.max() <= 1 + _ROUND_OFF)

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
