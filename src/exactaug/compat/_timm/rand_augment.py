"""timm's RandAugment: its strings, its fifteen operations and their strengths."""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._core.checks import flag, integer, number, option, positive, probability
from ..._core.distributions import Choice, Distribution, Normal, Uniform
from ..._core.errors import InvalidArgumentError
from ..._core.tensors import Shape, constant
from ..._kernels.adjustments import Code
from ..._kernels.taps import INTERPOLATIONS
from ..._ops.operation import Program, Spec
from ..._stages.arguments import declared
from ..._stages.base import Stage
from ..._stages.colour.linear import check_channels, grey_or_rgb
from ..._stages.colour.policies import MOST_OPERATIONS, Move, adjusting
from ..._stages.geometry.base import Fill, read_fill

_FULL_MAGNITUDE = 10
# A larger standard deviation asks for a uniform magnitude.
_LARGEST_STD = 100
_SECTIONS: dict[str, tuple[str, Callable[[str], float]]] = {
    "m": ("magnitude", int),
    "n": ("num_ops", int),
    "p": ("p", float),
    "mstd": ("magnitude_std", float),
    "mmax": ("magnitude_max", int),
    "inc": ("increasing", lambda text: int(text) > 0),
}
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


def _operations(increasing: bool, interpolation: str, sides: Shape) -> Iterator[list[Outcome]]:
    """Each operation as its outcomes, which are equally likely: both signs, both interpolations."""
    for code in (Code.AUTOCONTRAST, Code.EQUALIZE, Code.INVERT):
        yield [Outcome(code)]
    start, sign = (1, -1) if increasing else (0, 1)
    yield [Outcome(Code.POSTERIZE, 4, 4 * start, step=sign, low=0, high=8)]
    yield [Outcome(Code.SOLARIZE, 256, start * 256 / 255, step=sign / 255, low=0, high=256 / 255)]
    yield [Outcome(Code.SOLARIZE_ADD, 110, step=1 / 255, high=128 / 255)]
    for code in _BLENDS:
        both_ways = [Outcome(code, 0.9, 1, slope, low=0.1) for slope in (1, -1)]
        yield both_ways if increasing else [Outcome(code, 1.8, 0.1, 1)]
    shifts = (Move.SHIFT_X, 0.45 * sides[1]), (Move.SHIFT_Y, 0.45 * sides[0])
    for move, reach in ((Move.TURN, 30), (Move.SHEAR_X, 0.3), (Move.SHEAR_Y, 0.3), *shifts):
        warps = _WARPS[interpolation]
        yield [Outcome(move, reach, slope=slope, warp=warp) for slope in (1, -1) for warp in warps]


@lru_cache(maxsize=64)
def _rows(increasing: bool, interpolation: str, sides: Shape) -> tuple[Outcome, ...]:
    """All the outcomes, after one that does nothing."""
    return Outcome(Code.NOTHING), *chain(*_operations(increasing, interpolation, sides))


@lru_cache(maxsize=64)
def _table(increasing: bool, interpolation: str, sides: Shape) -> tuple[float, ...]:
    return tuple(map(float, chain(*_rows(increasing, interpolation, sides))))


@declared
class TimmRandAugment(Stage):
    """`num_ops` operations in turn, each with chance `p` and a magnitude of its own."""

    _: KW_ONLY
    magnitude: float = _FULL_MAGNITUDE
    num_ops: int = 2
    p: float = 0.5
    magnitude_std: float = 0
    magnitude_max: float = _FULL_MAGNITUDE
    increasing: bool = False
    interpolation: str = "random"
    fill: Fill = 0
    _keeps_range = _needs_unit = True

    def _configure(self) -> None:
        count = integer(self._named("num_ops"), self.num_ops, 0, MOST_OPERATIONS)
        chance = probability(self._named("p"), self.p) if count else 0
        positive(self._named("magnitude_max"), self.magnitude_max)
        increasing = flag(self._named("increasing"), self.increasing)
        interpolation = option(self._named("interpolation"), self.interpolation, list(_WARPS))
        self._fill = read_fill(self._named("fill"), self.fill)
        operations = list(_operations(increasing, interpolation, (1, 1)))
        shares = [chance / len(operations) / len(each) for each in operations for _ in each]
        row = Choice(range(len(shares) + 1), [1 - chance, *shares])
        self._drawn_from = (row, self._magnitude_distribution()) * max(count, 1)
        self._kinds = (*[each[0].change for each in operations], *_WARPS[interpolation])

    def _magnitude_distribution(self) -> Distribution:
        mean = number(self._named("magnitude"), self.magnitude, 0)
        std = number(self._named("magnitude_std"), self.magnitude_std, 0)
        return Uniform(0, mean) if std > _LARGEST_STD else Normal(mean, std)

    def _shape(self, shape: Shape) -> Shape:
        check_channels(self._named("fill"), len(self._fill) or 1, super()._shape(shape))
        return grey_or_rgb(type(self).__name__, shape)

    def _operations(self, drawn: tuple[Tensor, ...], spec: Spec) -> Program:
        rows, magnitudes = torch.stack(drawn[::2], 1).long(), torch.stack(drawn[1::2], 1)
        table = constant(_table(self.increasing, self.interpolation, spec.shape[1:]), magnitudes)
        fields = table.view(-1, len(Outcome._fields))[rows].unbind(2)
        change, reach, start, slope, step, low, high, warp = fields
        x = magnitudes.clamp(0, self.magnitude_max) / _FULL_MAGNITUDE * reach
        amounts = start.addcmul(slope, x).addcmul(step, x.floor()).clamp(low, high)
        return [adjusting(spec, change.long(), amounts, self._kinds, warp.long(), self._fill)]

    def _outcome(self, row: int, magnitude: float, sides: Shape) -> tuple[Code | Move, float, Code]:
        """The same for one draw, in plain numbers: the change, its amount, and a move's warp."""
        it = _rows(self.increasing, self.interpolation, sides)[row]
        x = min(max(magnitude, 0), self.magnitude_max) / _FULL_MAGNITUDE * it.reach
        amount = it.start + it.slope * x + it.step * math.floor(x)
        return it.change, min(max(amount, it.low), it.high), it.warp


def read_policy(text: Any, interpolation: str, fill: Fill) -> TimmRandAugment:
    """The stage for a string such as "rand-m9-mstd0.5-inc1"."""
    policy, *sections = str(text).split("-")
    if policy != "rand":
        raise InvalidArgumentError(
            f"auto_augment is {text!r}, and exactaug lacks the policy {policy!r}. Pass a "
            "RandAugment string such as 'rand-m9-mstd0.5-inc1', or use timm's create_transform."
        )
    arguments: dict[str, Any] = {}
    for section in sections:
        key, value = re.split(r"(?=\d)|$", section, maxsplit=1)
        try:
            name, read = _SECTIONS[key]
            is_repeated, arguments[name] = name in arguments, read(value)
        except (KeyError, ValueError):
            raise InvalidArgumentError(
                f"auto_augment is {text!r}, and exactaug lacks the section {section!r}. Pass m, n, "
                "mmax or inc with a whole number, and p or mstd with any number."
            ) from None
        if is_repeated:
            raise InvalidArgumentError(f"auto_augment is {text!r}. Pass {key} only once.")
    try:
        return TimmRandAugment(**arguments, interpolation=interpolation, fill=fill)
    except InvalidArgumentError as error:
        raise InvalidArgumentError(f"auto_augment is {text!r}: {error}") from None
