"""timm's RandAugment: its fifteen operations and their strengths, which its other policies
share."""

import math
from dataclasses import KW_ONLY
from itertools import chain, count, product
from typing import NamedTuple

import torch
from torch import Tensor

from ..._core.checks import flag, integer, number, option, positive, probability
from ..._core.distributions import Choice, Normal, Uniform
from ..._core.tensors import Shape, constant, is_recording
from ..._kernels.adjustments import Code
from ..._kernels.taps import INTERPOLATIONS
from ..._ops.operation import Program, Spec
from ..._ops.pixelwise import Adjust
from ..._stages.arguments import declared
from ..._stages.base import Stage
from ..._stages.colour.linear import check_channels, grey_or_rgb
from ..._stages.colour.policies import MOST_OPERATIONS, Move, adjusting
from ..._stages.geometry.base import Fill, read_fill

FULL_MAGNITUDE = 10
# A larger standard deviation asks for a uniform magnitude.
_LARGEST_STD = 100
_BLENDS = (Code.SATURATION, Code.CONTRAST, Code.BRIGHTNESS, Code.SHARPNESS)
_WARPS = {
    **{name: (Code(place + 1),) for place, name in enumerate(INTERPOLATIONS)},
    "random": (Code.WARP_BILINEAR, Code.WARP_BICUBIC),
}


class Outcome(NamedTuple):
    """One way that an operation can go. With x = `reach` at full magnitude, and in proportion below
    it, the amount is `start` + `slope`·x + `step`·⌊x⌋, kept between `low` and `high`."""

    change: Code | Move
    reach: float = 0
    start: float = 0
    slope: float = 0
    step: float = 0
    low: float = -math.inf
    high: float = math.inf
    warp: Code = Code.NOTHING


def named_operations(
    increasing: bool, interpolation: str, sides: Shape, shift: float = 0.45
) -> dict[str, list[Outcome]]:
    """Each operation as its outcomes, which are equally likely: both signs, both interpolations."""
    found = [[Outcome(code)] for code in (Code.AUTOCONTRAST, Code.EQUALIZE, Code.INVERT)]
    start, sign = (1, -1) if increasing else (0, 1)
    found += [
        [Outcome(Code.POSTERIZE, 4, 4 * start, step=sign, low=0, high=8)],
        [Outcome(Code.SOLARIZE, 256, start * 256 / 255, step=sign / 255, low=0, high=256 / 255)],
        [Outcome(Code.SOLARIZE_ADD, 110, step=1 / 255, high=128 / 255)],
    ]
    for code in _BLENDS:
        both_ways = [Outcome(code, 0.9, 1, slope, low=0.1) for slope in (1, -1)]
        found.append(both_ways if increasing else [Outcome(code, 1.8, 0.1, 1)])
    shifts = (Move.SHIFT_X, shift * sides[1]), (Move.SHIFT_Y, shift * sides[0])
    for move, reach in ((Move.TURN, 30), (Move.SHEAR_X, 0.3), (Move.SHEAR_Y, 0.3), *shifts):
        ways = product((1, -1), _WARPS[interpolation])
        found.append([Outcome(move, reach, slope=slope, warp=warp) for slope, warp in ways])
    return {each[0].change.name.lower(): each for each in found}


@declared
class TimmPolicy(Stage):
    """Operations from a list, each by the row of its outcome and a magnitude. Row 0 does
    nothing."""

    _: KW_ONLY
    interpolation: str = "random"
    fill: Fill = 0
    _needs_unit = True
    _largest: float = FULL_MAGNITUDE

    def _listed(self, sides: Shape) -> dict[str, list[Outcome]]:
        raise NotImplementedError

    def _configure(self) -> None:
        option(self._named("interpolation"), self.interpolation, list(_WARPS))
        self._fill, listed = read_fill(self._named("fill"), self.fill), self._listed((1, 1))
        self._kinds = (*[each[0].change for each in listed.values()], *_WARPS[self.interpolation])
        rows = count(1)
        self._rows_of = {name: [next(rows) for _ in each] for name, each in listed.items()}
        self._tables: dict[Shape, tuple[tuple[float, ...], ...]] = {}

    def _any_row(self, chance: float) -> Choice:
        """With `chance`, any operation of the list."""
        groups = self._rows_of.values()
        shares = [chance / len(groups) / len(rows) for rows in groups for _ in rows]
        return Choice(range(len(shares) + 1), [1 - chance, *shares])

    def _shape(self, shape: Shape) -> Shape:
        check_channels(self._named("fill"), len(self._fill) or 1, super()._shape(shape))
        return grey_or_rgb(type(self).__name__, shape)

    def _table(self, sides: Shape) -> tuple[tuple[float, ...], ...]:
        if (table := self._tables.get(sides)) is None:
            rows = Outcome(Code.NOTHING), *chain(*self._listed(sides).values())
            table = tuple([tuple(map(float, row)) for row in rows])
            if not is_recording():
                self._tables.clear()
                self._tables[sides] = table
        return table

    def _adjusting(self, chosen: Tensor, spec: Spec) -> Adjust:
        """`chosen` (B, 2·K) has the two numbers of each operation in turn."""
        rows, magnitudes = chosen.unflatten(1, (-1, 2)).unbind(2)
        fields = constant(self._table(spec.shape[1:]), chosen)[rows.long()].unbind(2)
        change, reach, start, slope, step, low, high, warp = fields
        x = magnitudes.clamp(0, self._largest) / FULL_MAGNITUDE * reach
        amounts = start.addcmul(slope, x).addcmul(step, x.floor()).clamp(low, high)
        return adjusting(spec, change.long(), amounts, self._kinds, warp.long(), self._fill)

    def _outcome(self, row: int, magnitude: float, sides: Shape) -> tuple[int, float, Code]:
        """The same for one draw, in plain numbers: the change, its amount, and a move's warp."""
        change, reach, start, slope, step, low, high, warp = self._table(sides)[row]
        x = min(max(magnitude, 0), self._largest) / FULL_MAGNITUDE * reach
        amount = start + slope * x + step * math.floor(x)
        return int(change), min(max(amount, low), high), Code(int(warp))


@declared
class TimmRandAugment(TimmPolicy):
    """`num_ops` operations in turn, each with chance `p` and a magnitude of its own."""

    _: KW_ONLY
    magnitude: float = FULL_MAGNITUDE
    num_ops: int = 2
    p: float = 0.5
    magnitude_std: float = 0
    magnitude_max: float = FULL_MAGNITUDE
    increasing: bool = False

    def _listed(self, sides: Shape) -> dict[str, list[Outcome]]:
        increasing = flag(self._named("increasing"), self.increasing)
        return named_operations(increasing, self.interpolation, sides)

    def _configure(self) -> None:
        super()._configure()
        steps = integer(self._named("num_ops"), self.num_ops, 0, MOST_OPERATIONS)
        row = self._any_row(probability(self._named("p"), self.p) if steps else 0)
        self._largest = positive(self._named("magnitude_max"), self.magnitude_max)
        mean = number(self._named("magnitude"), self.magnitude, 0)
        std = number(self._named("magnitude_std"), self.magnitude_std, 0)
        magnitudes = Uniform(0, mean) if std > _LARGEST_STD else Normal(mean, std)
        self._drawn_from = (row, magnitudes) * max(steps, 1)

    def _operations(self, drawn: tuple[Tensor, ...], spec: Spec) -> Program:
        return [self._adjusting(torch.stack(drawn, 1), spec)]
