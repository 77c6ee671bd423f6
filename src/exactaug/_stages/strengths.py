"""The arguments that say how strong a stage is: what can be learnt, and how to scale it."""

import math
from typing import Any, NamedTuple

from torch.distributions import Distribution as TorchDistribution

from .._core.distributions import Choice, Distribution, LogUniform, Normal


class Strength(NamedTuple):
    """At `neutral` it does nothing, and it makes no sense farther than `reach` from there. One
    `in_pixels` goes with the image's size. `has_gradient` says that it may be a learnt tensor.
    Left as None, it takes the value of the argument `defaults_to`."""

    neutral: float = 0
    reach: float = math.inf
    in_pixels: bool = False
    has_gradient: bool = True
    is_chance: bool = False
    defaults_to: str | None = None

    def of(self, value: Any) -> float:
        """How far a number, a pair or a distribution goes from neutral."""
        if isinstance(value, TorchDistribution):  # which cannot be scaled
            return 0
        if isinstance(value, Normal):
            return abs(value.mean - self.neutral) + 2 * value.std
        ends = value._bounds() if isinstance(value, Distribution) else value
        return (
            max(abs(end - self.neutral) for end in ends) if isinstance(ends, tuple) else ends or 0
        )

    def scaled(self, value: Any, factor: float, digits: int = 17) -> Any:
        """The same kind of value, `factor` times as far from neutral."""

        def rounded(number: float) -> float:
            short = float(f"{number:.{digits}g}")
            return int(short) if short.is_integer() else short

        def moved(end: float) -> float:
            return round(self.neutral + rounded((end - self.neutral) * factor), 12)

        if isinstance(value, Normal):
            return Normal(moved(value.mean), rounded(value.std * factor))
        if isinstance(value, Choice):
            return Choice([moved(each) for each in value.values], value.weights)
        if isinstance(value, LogUniform) and self.neutral:
            return LogUniform(*(float(f"{end**factor:.{digits + 1}g}") for end in value._bounds()))
        ends = value._bounds() if isinstance(value, Distribution) else value
        return tuple(map(moved, ends)) if isinstance(ends, tuple) else rounded(value * factor)


CHANCE = Strength(reach=1, is_chance=True)
FACTOR = Strength(neutral=1, reach=0.9)
PIXELS = Strength(in_pixels=True)
SLOPE = Strength(reach=0.8)
DEGREES = Strength(reach=180)
