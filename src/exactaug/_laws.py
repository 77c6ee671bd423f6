"""Laws of random parameters. A law maps a point of the unit interval to a value."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from ._arguments import chances, interval, is_number, number, numbers, plain
from ._errors import InvalidArgumentError
from ._pixels import constant

# A normal law holds less than 2e-17 of its mass beyond this many standard deviations.
NORMAL_REACH = 8.5


class Law(ABC):
    @abstractmethod
    def _quantile(self, unit: Tensor) -> Tensor:
        """The values at which the distribution function equals `unit`."""

    @abstractmethod
    def _bounds(self) -> tuple[float, float]:
        """The least and the greatest value."""

    def _atoms(self) -> tuple[Sequence[float], Sequence[float]] | None:
        """The values and their chances, if they are finitely many."""
        low, high = self._bounds()
        return ((low,), (1.0,)) if low == high else None

    def _panels(self, count: int) -> Tensor:
        """The edges of `count` intervals that cover the law, for composite quadrature."""
        return self._quantile(torch.linspace(0, 1, count + 1, dtype=torch.float64, device="cpu"))

    def _density(self, values: Tensor) -> Tensor:
        """The density within the bounds, up to a constant factor."""
        return torch.ones_like(values)

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(repr(self))


class Uniform(Law):
    """Uniform between `low` and `high`.

    >>> ea.Rotate(ea.Uniform(0, 30))
    Rotate(Uniform(0, 30))
    """

    def __init__(self, low: float, high: float) -> None:
        self.low, self.high = interval(f"{type(self).__name__}(low, high)", (low, high))

    def _quantile(self, unit: Tensor) -> Tensor:
        return unit * (self.high - self.low) + self.low

    def _bounds(self) -> tuple[float, float]:
        return self.low, self.high

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.low!r}, {self.high!r})"


class LogUniform(Uniform):
    """Uniform in the logarithm, so that halving is as likely as doubling.

    >>> ea.Zoom(ea.LogUniform(0.5, 2))
    Zoom(LogUniform(0.5, 2))
    """

    def __init__(self, low: float, high: float) -> None:
        super().__init__(low, high)
        if self.low <= 0:
            raise InvalidArgumentError(f"LogUniform's low is {low!r}. Pass a number above 0.")

    def _quantile(self, unit: Tensor) -> Tensor:
        return torch.exp(unit * math.log(self.high / self.low)) * self.low

    def _density(self, values: Tensor) -> Tensor:
        return 1 / values


class Normal(Law):
    """Normal, with standard deviation `std`.

    >>> ea.Translate(ea.Normal(0, 1.5))
    Translate(Normal(0, 1.5))
    """

    def __init__(self, mean: float, std: float) -> None:
        self.mean, self.std = number("Normal's mean", mean), number("Normal's std", std, 0)

    def _quantile(self, unit: Tensor) -> Tensor:
        margin = torch.finfo(unit.dtype).eps / 2
        return torch.special.ndtri(unit.clamp(margin, 1 - margin)) * self.std + self.mean

    def _bounds(self) -> tuple[float, float]:
        return (-math.inf, math.inf) if self.std else (self.mean, self.mean)

    def _panels(self, count: int) -> Tensor:
        # Equal shares of a wider normal: a kink costs the cube of its panel's width times the
        # density, which is least when widths go as the density to the power -1/3.
        shares = torch.linspace(0, 1, count + 1, dtype=torch.float64, device="cpu")
        edges = (torch.special.ndtri(shares) * math.sqrt(3)).clamp(-NORMAL_REACH, NORMAL_REACH)
        return edges * self.std + self.mean

    def _density(self, values: Tensor) -> Tensor:
        return torch.exp(-0.5 * ((values - self.mean) / self.std) ** 2)

    def __repr__(self) -> str:
        return f"Normal({self.mean!r}, {self.std!r})"


class Choice(Law):
    """One of `values`, with chances in proportion to `weights` (equal by default).

    >>> ea.Rotate(ea.Choice([0, 180], weights=[3, 1]))
    Rotate(Choice([0, 180], weights=[3, 1]))
    """

    def __init__(self, values: Sequence[float], weights: Sequence[float] | None = None) -> None:
        self.values = numbers("Choice's values", values)
        self.weights = None if weights is None else numbers("Choice's weights", weights)
        shares = chances("Choice's weights", weights, len(self.values))
        self._possible = tuple(v for v, share in zip(self.values, shares, strict=True) if share)
        self._chances = tuple(share for share in shares if share)
        self._thresholds = tuple(accumulate(self._chances))[:-1]

    def _quantile(self, unit: Tensor) -> Tensor:
        if not self._thresholds:
            return torch.full_like(unit, self._possible[0])
        which = torch.bucketize(unit.contiguous(), constant(self._thresholds, unit), right=True)
        return constant(self._possible, unit)[which]

    def _bounds(self) -> tuple[float, float]:
        return min(self._possible), max(self._possible)

    def _atoms(self) -> tuple[Sequence[float], Sequence[float]]:
        return self._possible, self._chances

    def __repr__(self) -> str:
        weights = "" if self.weights is None else f", weights={list(self.weights)}"
        return f"Choice({list(self.values)}{weights})"


class Integers(Law):
    """Uniform on the whole numbers from `low` to `high`, both included."""

    def __init__(self, low: int, high: int) -> None:
        self.low, self.high = low, high

    def _quantile(self, unit: Tensor) -> Tensor:
        return (unit * (self.high - self.low + 1)).floor() + self.low

    def _bounds(self) -> tuple[float, float]:
        return self.low, self.high

    def _atoms(self) -> tuple[Sequence[float], Sequence[float]]:
        values = range(self.low, self.high + 1)
        return values, [1 / len(values)] * len(values)


Parameter = float | tuple[float, float] | Law


def fixed(value: int) -> Law:
    return Integers(value, value)


def coin(chance: float) -> Law:
    """1 with the given chance, else 0."""
    return Choice([0, 1], [1 - chance, chance])


def as_law(name: str, parameter: Any, neutral: float | None = 0.0) -> Law:
    """Read a random parameter. A number is a radius about `neutral`, or fixed if that is None."""
    parameter = plain(parameter)
    if isinstance(parameter, Law):
        return parameter
    if isinstance(parameter, tuple):
        return Uniform(*interval(name, parameter))
    if not is_number(parameter):
        raise InvalidArgumentError(
            f"{name} is {parameter!r}. Pass a number, a pair (low, high) or a law."
        )
    if (value := number(name, parameter)) < 0:
        raise InvalidArgumentError(
            f"{name} is {value!r}. Pass a number of at least 0, or a range in brackets of its "
            f"own, as in ({value!r}, {-value!r})."
        )
    return Uniform(value, value) if neutral is None else Uniform(neutral - value, neutral + value)


def symmetric_beta(alpha: float, unit: Tensor) -> Tensor:
    """Beta(α, α) from the two columns of `unit`, with no rejection.

    Bailey's polar method makes Student's t with 2α degrees of freedom as √(2α)·z, where
    z = √(U^(−1/α) − 1)·cos 2πV, and (1 + z/√(1 + z²))/2 = sigmoid(2·asinh z) is then Beta(α, α).
    A small α overflows z to ±∞, which gives the right limit of 0 or 1; a ratio of gamma draws
    would give 0/0 there.
    """
    radius = torch.expm1(torch.log1p(-unit[:, 1]) / -alpha).sqrt()
    return torch.sigmoid(2 * torch.asinh(radius * torch.cos(math.pi * unit[:, 0])))
