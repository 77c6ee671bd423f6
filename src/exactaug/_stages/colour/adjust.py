"""Changes of colour that are not affine, with torchvision's pixels."""

import itertools
import math
from dataclasses import KW_ONLY
from typing import ClassVar

import torch
from torch import Tensor

from ..._core.checks import integer, interval, is_learnt, is_number, number
from ..._core.distributions import (
    Around,
    Distribution,
    Integers,
    Parameter,
    Uniform,
    as_distribution,
    coin,
    fixed,
)
from ..._core.errors import InvalidArgumentError
from ..._core.tensors import Shape, constant
from ..._kernels.adjustments import Adjustments, Code
from ..._ops.operation import Program, Spec
from ..._ops.pixelwise import Adjust
from ..arguments import CHANCE, FACTOR, Strength, declared
from ..base import Stage
from ..ranges import UNIT, UNKNOWN, Demand, Values, demands_of_numbers, has_many_units
from .linear import grey_or_rgb


class Adjusting(Stage):
    """One code with chance `p`, by an amount from `_distribution`.

    Args:
        p: The chance that a sample is changed.
    """

    _strengths: ClassVar = {"p": CHANCE}
    _needs_unit = _is_size_free = True
    _code: ClassVar[Code]
    p: float

    def _distribution(self) -> Distribution:
        return fixed(0)

    def _is_misread(self, spec: Spec) -> bool:
        is_spatial = self._code in (Code.EQUALIZE, Code.AUTOCONTRAST, Code.SHARPNESS)
        return is_spatial and super()._is_misread(spec)

    def _configure(self) -> None:
        self._drawn_from = (coin(self._named("p"), self.p), self._distribution())

    def _operations(self, drawn: tuple[Tensor, ...], spec: Spec) -> Program:
        happens, amount = drawn
        codes = (happens.long() * int(self._code)).unsqueeze(1)  # 0 is the code for nothing
        amounts = amount.unsqueeze(1)
        return [
            Adjust(spec.shape, Adjustments(codes, amounts, ((self._code,),), spec.scale.of_bytes))
        ]

    def _within(
        self, argument: str, distribution: Distribution, low: float, high: float, fix: str
    ) -> Distribution:
        least, greatest = distribution._bounds()
        if least < low or greatest > high:
            raise InvalidArgumentError(
                f"{self._named(argument)} is {getattr(self, argument)!r}, which runs from "
                f"{least:g} to {greatest:g}. {fix}."
            )
        return distribution


@declared
class Switch(Adjusting):
    p: float = 0.5


class Invert(Switch):
    """1 − x, with chance `p`.

    >>> ea.Invert(1.0)(torch.tensor([[[0.25]]]))
    tensor([[[0.7500]]])
    """

    _code = Code.INVERT


class Equalize(Switch):
    """With chance `p`, flatten each channel's histogram of 256 levels.

    >>> ea.Equalize(1.0)(torch.rand(1, 32, 32) / 4).max()
    tensor(1.)
    """

    _code = Code.EQUALIZE


class AutoContrast(Switch):
    """With chance `p`, stretch each channel to run from 0 to 1.

    >>> ea.AutoContrast(1.0)(torch.tensor([[[0.25, 0.5, 0.75]]]))
    tensor([[[0.0000, 0.5000, 1.0000]]])
    """

    _code = Code.AUTOCONTRAST


@declared
class Solarize(Adjusting):
    """Invert the values from a threshold up.

    Args:
        threshold: The least value that is inverted, from 0 for black to 1 for white, also for
            uint8. A number fixes it.

    >>> ea.Solarize(0.5)(torch.tensor([[[0.25, 0.875]]]))
    tensor([[[0.2500, 0.1250]]])
    """

    threshold: Parameter
    _: KW_ONLY
    p: float = 1.0
    _code = Code.SOLARIZE

    def _distribution(self) -> Distribution:
        distribution = as_distribution(self._named("threshold"), self.threshold, None)
        return self._within(
            "threshold", distribution, 0, 1, "Pass it on the scale 0 to 1, also for uint8"
        )


@declared
class Posterize(Adjusting):
    """Keep only the highest bits of each value.

    Args:
        bits: How many of the 8 bits are kept. A number fixes that, and a pair includes both ends.

    >>> ea.Posterize(2)(torch.tensor([[[100, 255]]], dtype=torch.uint8))
    tensor([[[ 64, 192]]], dtype=torch.uint8)
    """

    bits: Parameter
    _: KW_ONLY
    p: float = 1.0
    _code = Code.POSTERIZE

    def _distribution(self) -> Distribution:
        name = self._named("bits")
        bits = self.bits
        if isinstance(bits, Distribution):
            return self._within("bits", bits, 0, 8, "Pass from 0 to 8 bits")
        ends = interval(name, bits if isinstance(bits, tuple) else (bits, bits))
        return Integers(*[integer(name, end, 0, 8) for end in ends])


@declared
class Sharpness(Adjusting):
    """Blend with a smoothed copy, and clamp the result.

    Args:
        factor: At 0 the result is the smoothed copy, at 1 the image, and at 2 a sharpened one. A
            number r, up to 1, draws from 1 − r to 1 + r.

    >>> ea.Sharpness(0.9)(torch.rand(8, 3, 32, 32)).shape
    torch.Size([8, 3, 32, 32])
    """

    factor: Parameter
    _: KW_ONLY
    p: float = 1.0
    _strengths: ClassVar = {"factor": Strength(1, 1), "p": CHANCE}
    _code = Code.SHARPNESS

    def _distribution(self) -> Distribution:
        distribution = as_distribution(self._named("factor"), self.factor, 1)
        return self._within(
            "factor", distribution, 0, math.inf, "Keep it from 0 up; (2, 2) fixes it at 2"
        )


@declared
class Gamma(Adjusting):
    """Raise each value to a power, with negative values taken as 0.

    Args:
        gamma: The power, which brightens below 1 and darkens above. A number r, up to 1, draws from
            1 − r to 1 + r.

    >>> ea.Gamma((2, 2))(torch.tensor([[[0.5]]]))
    tensor([[[0.2500]]])
    """

    gamma: Parameter
    _: KW_ONLY
    p: float = 1.0
    _strengths: ClassVar = {"gamma": FACTOR, "p": CHANCE}
    _code = Code.GAMMA

    def _distribution(self) -> Distribution:
        distribution = as_distribution(self._named("gamma"), self.gamma, 1)
        return self._within(
            "gamma", distribution, 0, math.inf, "Keep it from 0 up; (2, 2) fixes it at 2"
        )


@declared
class Clamp(Stage):
    """Keep the values between `low` and `high`. It also runs in eval mode.

    Args:
        low: The least value, in the units of a `fill`: from 0 to 1 for uint8 and uint16, and in the
            data's units for other dtypes and within a `value_range`.
        high: The greatest value, in the same units.

    >>> ea.Clamp()(torch.tensor([[[-1.0, 0.5, 2.0]]]))
    tensor([[[0.0000, 0.5000, 1.0000]]])
    """

    low: float = 0
    high: float = 1
    _is_random = False
    _is_pointwise = _is_size_free = _takes_any_scale = True

    def _configure(self) -> None:
        low, high = interval("Clamp's (low, high)", (self.low, self.high))
        self._drawn_from = (Uniform(low, low), Uniform(high, high))

    def _values_after(self, values: Values, demands: list[Demand], spec: Spec) -> list[Values]:
        # An end that lies far out does no harm, unless it lies beyond the other side.
        inner_ends = (max(self.low, 0), min(self.high, 0))
        demands += demands_of_numbers("An end of Clamp", inner_ends, values)
        stated = values.scale.value_range
        if (self.low, self.high) == (0, 1) and has_many_units(stated):
            raise InvalidArgumentError(
                f"Clamp() keeps the values from 0 to 1, which the value_range {stated} puts in the "
                f"data's units. Pass its ends, as in Clamp{stated}."
            )
        low, high = values.scale.as_intensities().working((self.low, self.high))
        if low >= 0 and high <= 1:
            window = () if (low, high) == (0, 1) else ((high - low, low),)
            return [Values(values.scale, UNIT, maps=window)]
        return [values if values.origin == UNIT else values._replace(origin=UNKNOWN)]

    def _operations(self, drawn: tuple[Tensor, ...], spec: Spec) -> Program:
        amounts = torch.stack(drawn, 1)
        if spec.scale.value_range is not None:
            gain, offset = spec.scale.from_stated()
            amounts = amounts * gain + offset
        kinds = ((Code.AT_LEAST,), (Code.AT_MOST,))
        codes = constant((int(Code.AT_LEAST), int(Code.AT_MOST)), amounts).long().expand_as(amounts)
        return [Adjust(spec.shape, Adjustments(codes, amounts, kinds, spec.scale.of_bytes))]


_JITTERS = {
    "brightness": Code.BRIGHTNESS,
    "contrast": Code.CONTRAST,
    "saturation": Code.SATURATION,
    "hue": Code.HUE,
}


@declared
class ColorJitter(Stage):
    """torchvision's: the four changes in a random order, each clamped, and the hue turned in HSV.

    A change that is left at 0 is off.

    Args:
        brightness: The factor on every value. A number r draws from 1 − r to 1 + r, cut off at 0.
        contrast: The factor on each value's distance from the image's mean grey. A number is read
            as for `brightness`.
        saturation: The factor on each pixel's distance from its own grey. A number is read as for
            `brightness`.
        hue: The shift of the hue in full turns, within ±0.5. A number r draws from −r to r.

    >>> ea.ColorJitter(0.4, 0.4, 0.4, 0.1)(torch.rand(8, 3, 32, 32)).shape
    torch.Size([8, 3, 32, 32])
    """

    brightness: Parameter = 0
    contrast: Parameter = 0
    saturation: Parameter = 0
    hue: Parameter = 0
    _strengths: ClassVar = {**dict.fromkeys(_JITTERS, FACTOR), "hue": Strength(max_strength=0.5)}
    _needs_unit = _is_size_free = True

    def _configure(self) -> None:
        distributions = {}
        for name, code in _JITTERS.items():
            distribution = self._distribution(name)
            if distribution is not None:
                distributions[code] = distribution
        self._codes = tuple(distributions)
        self._orders = tuple(itertools.chain(*itertools.permutations(range(len(distributions)))))
        self._drawn_from = (
            *distributions.values(),
            Integers(0, math.factorial(len(distributions)) - 1),
        )

    def _distribution(self, argument: str) -> Distribution | None:
        """None for a change that never does anything."""
        name = self._named(argument)
        value = getattr(self, argument)
        if value is None:
            value = 0
        is_factor = argument != "hue"
        distribution: Distribution
        if is_factor and is_learnt(value):
            distribution = Around(value, 1, 0)
        elif is_factor and is_number(value):
            distribution = as_distribution(name, (max(1 - number(name, value, 0), 0), 1 + value))
        else:
            distribution = as_distribution(name, value)

        neutral, low, high = (1, 0, math.inf) if is_factor else (0, -0.5, 0.5)
        for end in distribution._bounds():
            number(f"An end of {name}", end, low, high)
        if distribution._is_fixed() and distribution._bounds()[0] == neutral:
            return None
        return distribution

    def _shape(self, shape: Shape) -> Shape:
        shape = super()._shape(shape)
        if Code.SATURATION in self._codes or Code.HUE in self._codes:
            return grey_or_rgb("ColorJitter", shape)
        return shape

    def _operations(self, drawn: tuple[Tensor, ...], spec: Spec) -> Program:
        *amounts, which = drawn
        columns = len(amounts)
        if not columns:
            table = Adjustments(which[:, None].long(), which[:, None], ((),), spec.scale.of_bytes)
            return [Adjust(spec.shape, table)]
        index = which.long()
        order = constant(self._orders, index).view(-1, columns)[index]
        codes = constant(tuple([int(code) for code in self._codes]), index)[order]
        in_turn = torch.stack(amounts, 1).gather(1, order)
        kinds = (self._codes,) * columns
        return [Adjust(spec.shape, Adjustments(codes, in_turn, kinds, spec.scale.of_bytes))]
