"""Distributions of random parameters. A distribution maps a point of the unit interval to a
value."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution as TorchDistribution

from .checks import (
    chances,
    current,
    integer,
    interval,
    is_learnt,
    is_number,
    learnable,
    number,
    numbers,
    plain,
    probability,
)
from .errors import InvalidArgumentError
from .tensors import constant

# A normal distribution holds less than 2e-17 of its mass beyond this many standard deviations.
NORMAL_REACH = 8.5
_LARGEST_PARAMETER = 1e18  # its square still fits in float32
Real = float | Tensor


class Distribution(ABC):
    """Its numbers may be learnt tensors, which it reads anew at each use."""

    _given: tuple[Any, ...] = ()
    """The constructor's arguments, if any of them is learnt."""
    _is_derived = False
    """Whether it is known only as a map of its `_standard` distribution."""

    def _keep_if_learnt(self, *arguments: Any) -> None:
        if learnt_tensors(arguments):
            self._given = arguments

    @abstractmethod
    def _quantile(self, unit: Tensor) -> Tensor:
        """The values at which the distribution function equals `unit`."""

    @abstractmethod
    def _bounds(self) -> tuple[float, float]:
        """The least and the greatest value."""

    def _is_fixed(self) -> bool:
        low, high = (0, 1) if self._given else self._bounds()
        return low == high

    def _is_random(self) -> bool:
        """A single value is not, even if it is learnt."""
        atoms = self._given and self._atoms()
        return len(atoms[0]) > 1 if atoms else not self._is_fixed()

    def _atoms(self) -> tuple[Sequence[Any], Sequence[Any]] | None:
        """The values and their chances, if they are finitely many."""
        return (self._bounds()[:1], (1.0,)) if self._is_fixed() else None

    def _panels(self, count: int) -> Tensor:
        """The edges of `count` intervals that cover the distribution, for composite quadrature."""
        return self._quantile(torch.linspace(0, 1, count + 1, dtype=torch.float64, device="cpu"))

    def _density(self, values: Tensor) -> Tensor:
        """The density within the bounds, up to a constant factor."""
        return torch.ones_like(values)

    def _standard(self) -> tuple["Distribution", Callable[[Tensor], Tensor]]:
        """A distribution with nothing to learn, and the map from its values to this one's."""
        return Uniform(0, 1), self._quantile

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other) and vars(frozen(self)) == vars(frozen(other))

    def __hash__(self) -> int:
        return hash(repr(self))


class Uniform(Distribution):
    """Uniform between `low` and `high`.

    Args:
        low: The least value.
        high: The greatest value. If it equals `low`, the value is fixed.

    >>> ea.Rotate(ea.Uniform(0, 30))
    Rotate(Uniform(0, 30))
    """

    def __init__(self, low: Real, high: Real) -> None:
        self.low, self.high = learnable(interval, f"{type(self).__name__}(low, high)", (low, high))
        self._keep_if_learnt(self.low, self.high)

    def _ends(self, like: Tensor) -> tuple[Real, Real]:
        return _beside(self.low, like), _beside(self.high, like)

    def _quantile(self, unit: Tensor) -> Tensor:
        if not self._given:
            return constant(self.low, unit).add(unit, alpha=self.high - self.low)
        low, high = self._ends(unit)
        return unit * (high - low) + low

    def _bounds(self) -> tuple[float, float]:
        if not self._given:
            return self.low, self.high
        low, high = sorted(current(self._ends(torch.empty(0, dtype=torch.float64, device="cpu"))))
        return low, high

    def __repr__(self) -> str:
        return f"{type(self).__name__}({current(self.low)!r}, {current(self.high)!r})"


class Around(Uniform):
    """Uniform within a learnt `radius` of `centre`, but not below `least`."""

    def __init__(self, radius: Tensor, centre: float, least: float = -math.inf) -> None:
        self._given = (radius, centre, least)

    def _ends(self, like: Tensor) -> tuple[Tensor, Tensor]:
        radius, centre, least = self._given
        radius = torch.as_tensor(_beside(radius, like))
        return (centre - radius).clamp(min=least), centre + radius


class LogUniform(Uniform):
    """Uniform in the logarithm, so that halving is as likely as doubling.

    Args:
        low: The least value, which must be above 0.

    >>> ea.Zoom(ea.LogUniform(0.5, 2))
    Zoom(LogUniform(0.5, 2))
    """

    def __init__(self, low: Real, high: Real) -> None:
        super().__init__(low, high)
        if self._bounds()[0] <= 0:
            raise InvalidArgumentError(
                f"LogUniform's low is {current(low)!r}. Pass a number above 0."
            )

    def _quantile(self, unit: Tensor) -> Tensor:
        low, high = self._ends(unit)
        ratio = high / low
        return (
            torch.exp(unit * (ratio.log() if isinstance(ratio, Tensor) else math.log(ratio))) * low
        )

    def _density(self, values: Tensor) -> Tensor:
        return 1 / values


class Normal(Distribution):
    """The normal distribution. It has no bounds, so a stage that needs some refuses it.

    Args:
        mean: The centre of the values.
        std: Their standard deviation. At 0 the value is fixed.

    >>> ea.Translate(ea.Normal(0, 1.5))
    Translate(Normal(0, 1.5))
    """

    def __init__(self, mean: Real, std: Real) -> None:
        self.mean = learnable(number, "Normal's mean", mean)
        self.std = learnable(number, "Normal's std", std, 0)
        self._keep_if_learnt(self.mean, self.std)

    def _scaled(self, values: Tensor) -> Tensor:
        return values * _beside(self.std, values) + _beside(self.mean, values)

    def _quantile(self, unit: Tensor) -> Tensor:
        # By the error function, which every device has.
        margin = torch.finfo(unit.dtype).eps / 2
        return self._scaled(torch.erfinv(2 * unit.clamp(margin, 1 - margin) - 1) * math.sqrt(2))

    def _bounds(self) -> tuple[float, float]:
        mean, std = current(self._given) or (self.mean, self.std)
        return (-math.inf, math.inf) if std else (mean, mean)

    def _panels(self, count: int) -> Tensor:
        # Equal shares of a wider normal: a kink costs the cube of its panel's width times the
        # density, which is least when widths go as the density to the power -1/3.
        shares = torch.linspace(0, 1, count + 1, dtype=torch.float64, device="cpu")
        edges = (torch.special.ndtri(shares) * math.sqrt(3)).clamp(-NORMAL_REACH, NORMAL_REACH)
        return self._scaled(edges)

    def _density(self, values: Tensor) -> Tensor:
        return torch.exp(
            -0.5 * ((values - _beside(self.mean, values)) / _beside(self.std, values)) ** 2
        )

    def _standard(self) -> tuple[Distribution, Callable[[Tensor], Tensor]]:
        return Normal(0, 1), self._scaled

    def __repr__(self) -> str:
        return f"Normal({current(self.mean)!r}, {current(self.std)!r})"


class Choice(Distribution):
    """One of a list of values.

    Args:
        values: The numbers to choose from.
        weights: A number for each value, to which its chance is in proportion. By default the
            chances are equal.

    >>> ea.Rotate(ea.Choice([0, 180], weights=[3, 1]))
    Rotate(Choice([0, 180], weights=[3, 1]))
    """

    def __init__(self, values: Sequence[Real], weights: Sequence[Real] | None = None) -> None:
        self.values = learnable(numbers, "Choice's values", values)
        self.weights = None if weights is None else learnable(numbers, "Choice's weights", weights)
        self._keep_if_learnt(self.values, self.weights)
        self._derive()

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: v for name, v in vars(self).items() if name in ("values", "weights", "_given")
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if not self._given:
            self._derive()

    def _derive(self) -> None:
        present = numbers("Choice's values", current(self.values))
        shares = chances("Choice's weights", current(self.weights), len(present))
        self._possible = tuple(v for v, share in zip(present, shares, strict=True) if share)
        self._chances = tuple(share for share in shares if share)
        self._thresholds = tuple(accumulate(self._chances))[:-1]

    def _quantile(self, unit: Tensor) -> Tensor:
        if self._given:
            return self._learnt_quantile(unit)
        if not self._thresholds:
            return torch.full_like(unit, self._possible[0])
        which = torch.bucketize(unit.contiguous(), constant(self._thresholds, unit), right=True)
        return constant(self._possible, unit)[which]

    def _learnt_quantile(self, unit: Tensor) -> Tensor:
        values, shares = (as_row(part, unit) for part in self._atoms())
        if shares.requires_grad:
            raise InvalidArgumentError(
                "A learnt probability gets no gradient from choices that are sampled. Weigh them "
                'instead, with moments or expected_loss(method="quadrature") and enough views for '
                "every case, or sample under torch.no_grad()."
            )
        return values[torch.bucketize(unit.contiguous(), shares.cumsum(0)[:-1], right=True)]

    def _bounds(self) -> tuple[float, float]:
        possible = current(tuple(self._atoms()[0])) if self._given else self._possible
        return min(possible), max(possible)

    def _atoms(self) -> tuple[Sequence[Any], Sequence[Any]]:
        if not self._given:
            return self._possible, self._chances
        like = torch.empty(0, dtype=torch.float64, device="cpu")
        values = as_row(self.values, like)
        weights = torch.ones_like(values) if self.weights is None else as_row(self.weights, like)
        return values.unbind(), (weights.clamp(min=0) / weights.clamp(min=0).sum()).unbind()

    def __repr__(self) -> str:
        distribution = frozen(self)
        weights = "" if distribution.weights is None else f", weights={list(distribution.weights)}"
        return f"Choice({list(distribution.values)}{weights})"


class Coin(Choice):
    """`side`, which is 0 or 1, with a learnt `chance`, and otherwise the other."""

    def __init__(self, chance: Tensor, side: int) -> None:
        self._given = (chance, side)

    def _atoms(self) -> tuple[Sequence[Any], Sequence[Any]]:
        chance = self._given[0].reshape(()).cpu().double().clamp(0, 1)
        return (0, 1), (1 - chance, chance) if self._given[1] else (chance, 1 - chance)


class Integers(Distribution):
    """Uniform on the whole numbers from `low` to `high`, both included. For samples of differing
    sizes those may be tensors (B,), and it can then only be drawn from."""

    def __init__(self, low: Any, high: Any) -> None:
        self.low, self.high = low, high

    def _is_fixed(self) -> bool:
        return not isinstance(self.high, Tensor) and self.low == self.high

    def _quantile(self, unit: Tensor) -> Tensor:
        return (unit * (self.high - self.low + 1)).floor() + self.low

    def _bounds(self) -> tuple[float, float]:
        return self.low, self.high

    def _atoms(self) -> tuple[Sequence[float], Sequence[float]]:
        values = range(self.low, self.high + 1)
        return values, [1 / len(values)] * len(values)


class Distributed(Distribution):
    """A distribution of `torch.distributions`, by its `icdf`. It is integrated over the normal
    score of its quantile, in which a long tail or a pole of the density is smooth."""

    _is_derived = True

    def __init__(self, distribution: TorchDistribution) -> None:
        self.distribution, name = distribution, type(distribution).__name__
        try:
            middle = distribution.icdf(torch.full((1,), 0.5, dtype=torch.float64, device="cpu"))
        except (NotImplementedError, RuntimeError) as error:
            raise InvalidArgumentError(
                f"{name} has no icdf on the CPU, which drawing needs. Use one that has, or Choice."
            ) from error
        if middle.shape != (1,) or middle.requires_grad:
            raise InvalidArgumentError(
                f"{name} must be that of one number, with plain parameters. To learn them, use "
                "ea.Uniform, ea.LogUniform or ea.Normal."
            )

    def _quantile(self, unit: Tensor) -> Tensor:
        margin = torch.finfo(unit.dtype).eps / 2
        return self.distribution.icdf(unit.clamp(margin, 1 - margin)).to(unit.dtype)

    def _bounds(self) -> tuple[float, float]:
        low, high = self._panels(1).tolist()
        return low, high

    def _standard(self) -> tuple[Distribution, Callable[[Tensor], Tensor]]:
        return Normal(0, 1), lambda scores: self._quantile(torch.special.ndtr(scores))

    def __eq__(self, other: object) -> bool:
        return self is other

    __hash__ = Distribution.__hash__

    def __repr__(self) -> str:
        return f"torch.distributions.{self.distribution!r}"


Parameter = Real | tuple[Real, Real] | Distribution | TorchDistribution
WholeNumbers = int | tuple[int, int] | Choice


def fixed(value: int) -> Distribution:
    return Integers(value, value)


def coin(name: str, chance: Real, side: int = 1) -> Choice:
    """`side`, which is 0 or 1, with the given chance, and otherwise the other."""
    if is_learnt(chance := learnable(probability, name, chance)):
        return Coin(chance, side)
    return Choice([0, 1], [1 - chance, chance] if side else [chance, 1 - chance])


def as_distribution(name: str, parameter: Any, neutral: float | None = 0.0) -> Distribution:
    """Read a random parameter. A number is a radius about `neutral`, or fixed if that is None."""
    distribution = _read_distribution(name, plain(parameter), neutral)
    if isinstance(distribution, Distributed):  # a heavy tail reaches far without being a mistake
        return distribution
    ends = current(
        (distribution.mean, distribution.std)
        if isinstance(distribution, Normal)
        else distribution._bounds()
    )
    if max(map(abs, ends)) > _LARGEST_PARAMETER:
        raise InvalidArgumentError(
            f"{name} is {parameter!r}, which would overflow. Stay within ±{_LARGEST_PARAMETER:g}."
        )
    return distribution


def _read_distribution(name: str, parameter: Any, neutral: float | None) -> Distribution:
    if isinstance(parameter, (Distribution, TorchDistribution)):
        return parameter if isinstance(parameter, Distribution) else Distributed(parameter)
    if isinstance(value := current(parameter), tuple):
        interval(name, value)
        if isinstance(parameter, Tensor):
            raise InvalidArgumentError(f"{name} is one tensor of two ends. Pass a pair of tensors.")
        return Uniform(*parameter)
    if not is_number(value):
        raise InvalidArgumentError(
            f"{name} is {parameter!r}. Pass a number, a pair (low, high) or a distribution."
        )
    if number(name, value) < 0:
        raise InvalidArgumentError(
            f"{name} is {value!r}. Pass a number of at least 0, or a range in brackets of its "
            f"own, as in ({value!r}, {-value!r})."
        )
    if neutral is None:
        return Choice([parameter]) if is_learnt(parameter) else Uniform(value, value)
    return (
        Around(parameter, neutral)
        if is_learnt(parameter)
        else Uniform(neutral - value, neutral + value)
    )


def whole_numbers(name: str, value: Any, most: int, are_odd: bool = False) -> Choice:
    """Read one from 1 to `most`, a pair that includes both ends, or a `Choice`."""
    if isinstance(value, Choice):
        given = value.values
    elif is_number(value) or isinstance(value, tuple):
        given = interval(name, value) if isinstance(value, tuple) else (value,)
    else:
        raise InvalidArgumentError(f"{name} is {value!r}. Pass a whole number, a pair or a Choice.")
    checked = [integer(name, each, 1, most) for each in given]
    if are_odd and not all(each % 2 for each in checked):
        raise InvalidArgumentError(f"{name} is {value!r}. Pass odd numbers, which have a middle.")
    if isinstance(value, Choice):
        return value
    return Choice(range(checked[0], checked[-1] + 1, 1 + are_odd))


def learnt_tensors(value: Any) -> list[Tensor]:
    """Those in a tensor, a distribution, or a tuple of them."""
    items = (
        value._given
        if isinstance(value, Distribution)
        else value
        if isinstance(value, tuple)
        else ()
    )
    return (
        [value] if is_learnt(value) else [each for item in items for each in learnt_tensors(item)]
    )


def frozen(value: Any) -> Any:
    """With each tensor's present value in its place, also in a distribution."""
    if isinstance(value, Distribution):
        return type(value)(*current(value._given)) if value._given else value
    return tuple(map(frozen, value)) if isinstance(value, tuple) else current(value)


def with_plain_chances(distribution: Distribution) -> Distribution:
    atoms = distribution._atoms() if distribution._given else None
    return Choice(tuple(atoms[0]), current(tuple(atoms[1]))) if atoms else distribution


def as_row(values: Any, like: Tensor) -> Tensor:
    """Numbers and tensors of one value each, or a tensor of several, as a row beside `like`."""
    if isinstance(values, Tensor):
        return values.to(like).flatten()
    return torch.stack(
        [torch.as_tensor(_beside(v, like), dtype=like.dtype, device=like.device) for v in values]
    )


def _beside(value: Real, like: Tensor) -> Real:
    return value.to(like).reshape(()) if isinstance(value, Tensor) else value


def symmetric_beta(alpha: float, unit: Tensor) -> Tensor:
    """Beta(α, α) from the two columns of `unit`, with no rejection.

    Bailey's polar method makes Student's t with 2α degrees of freedom as √(2α)·z, where
    z = √(U^(−1/α) − 1)·cos 2πV, and (1 + z/√(1 + z²))/2 = sigmoid(2·asinh z) is then Beta(α, α).
    A small α overflows z to ±∞, which gives the right limit of 0 or 1; a ratio of gamma draws
    would give 0/0 there.
    """
    radius = torch.expm1(torch.log1p(-unit[:, 1]) / -alpha).sqrt()
    return torch.sigmoid(2 * torch.asinh(radius * torch.cos(math.pi * unit[:, 0])))
