"""A shortcut for one Pillow image, which is how a timm data set calls its transform.

There the stages' calls on tiny tensors cost more than the pixels do. So each stage is stated a
second time here, in Python's own numbers. A rule takes the same random numbers in the same order as
its stage, and the tests hold the two to the same pixels from the same seed.
"""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterable
from statistics import NormalDist
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from .. import _kernels
from .._core.distributions import Choice, Integers, Normal, Uniform
from .._core.pictures.picture import Picture
from .._kernels.adjustments import Adjustments, Code
from .._kernels.recipe import Recipe
from .._kernels.taps import Sampling
from .._stages.colour.adjust import Clamp, ColorJitter
from .._stages.colour.linear import Grayscale, Normalize
from .._stages.colour.policies import Move
from .._stages.containers import Compose, StageLike
from .._stages.erase import Erase
from .._stages.geometry.rearrange import CenterCrop, HorizontalFlip, VerticalFlip
from .._stages.geometry.resize import Resize, ResizedCrop
from .._stages.rectangles import TRIES, Box, plain_units, plainly_placed
from ._choices import Either, MaybeColorJitter
from ._fitting import Fit
from ._rand_augment import TimmRandAugment

_IDENTITY = (1.0, 0.0, 0.0, 0.0, 1.0, 0.0)
_STANDARD = NormalDist()
_QUANTILES: dict[type, Callable[[Any, float], float]] = {
    Uniform: lambda distribution, unit: (
        unit * (distribution.high - distribution.low) + distribution.low
    ),
    Integers: lambda distribution, unit: (
        math.floor(unit * (distribution.high - distribution.low + 1)) + distribution.low
    ),
    Choice: lambda distribution, unit: distribution._possible[
        bisect_right(distribution._thresholds, unit)
    ],
    Normal: lambda distribution, unit: (
        _STANDARD.inv_cdf(max(unit, 2**-53)) * distribution.std + distribution.mean
    ),
}


class Transform(Compose):
    """A `Compose` that takes the shortcut while it holds the stages that it was made with."""

    def __init__(self, stages: Iterable[StageLike], dtype: torch.dtype | None = None) -> None:
        super().__init__(stages, dtype)
        self._made_with = tuple(self.stages)

    # A `forward` of its own would hide its stages from fusion and from integration.
    def __call__(self, *arguments: Any, **options: Any) -> Any:
        image = arguments[0] if len(arguments) == 1 and not options else None
        if isinstance(image, Image.Image) and self._may_shorten(image):
            plan = Plan(image.height, image.width)
            try:
                for stage in self._made_with:
                    _RULES[type(stage)](plan, stage)
            except _NoShortcut:
                pass
            else:
                return plan.run(image)
        return super().__call__(*arguments, **options)

    def _may_shorten(self, image: Image.Image) -> bool:
        return (
            image.mode == "RGB"
            and min(image.size) > 1
            and self.dtype is None
            and not self._is_intercepted()
            and tuple(self.stages) == self._made_with
            and all(map(_has_rule, self._made_with))
        )


class _NoShortcut(Exception):
    """The stages must take this image themselves."""


class Plan:
    """The parts of a recipe for one image, gathered in the template's order."""

    def __init__(self, height: int, width: int) -> None:
        self.sides, self.interpolation = (height, width), "nearest"
        self.windows: list[list[float]] = [[0, 1, 0, height], [0, 1, 0, width]]
        self.changes: list[tuple[Code, float, tuple[float, ...]]] = []
        self.fill: tuple[float, ...] = ()
        self.parts: dict[str, Tensor] = {}

    def resize(self, box: Box, size: tuple[int, int], interpolation: str) -> None:
        if min(size) == 1:  # the stages take that for a signal
            raise _NoShortcut
        pairs = zip(box, size, strict=True)
        self.windows = [
            [start, (stop - start) / side, start, stop] for (start, stop), side in pairs
        ]
        self.sides, self.interpolation = size, interpolation

    def change(self, code: Code, amount: float, matrix: tuple[float, ...] = _IDENTITY) -> None:
        if code:
            self.changes.append((code, amount, matrix))

    def run(self, image: Image.Image) -> Tensor:
        table = None
        if self.changes:
            codes, amounts, matrices = zip(*self.changes, strict=True)
            kinds, moves = (
                tuple([(code,) for code in codes]),
                _row(np.reshape(matrices, (-1, 2, 3))),
            )
            table = Adjustments(_row(codes, np.int64), _row(amounts), kinds, True, moves, self.fill)
        parts: Any = {"windows": _row(self.windows), "adjustments": table, **self.parts}
        recipe = Recipe(Sampling(self.sides, self.interpolation), **parts)
        pixels = Picture(image, "images[0]").read()
        dtype = torch.float32 if "colours" in parts else torch.uint8
        return _kernels.fused_each(lambda _: pixels, pixels[None], recipe, dtype)[0]


def _has_rule(stage: Any) -> bool:
    inside = stage.stages if type(stage) is Either else ()
    is_plain = type(stage) in _RULES and stage.training and not stage._is_intercepted()
    return is_plain and all(type(each) is ResizedCrop and _has_rule(each) for each in inside)


def _row(values: Any, kind: type = np.float64) -> Tensor:
    return torch.from_numpy(np.array([values], kind))


def _values(stage: Any) -> list[float]:
    """One from each of its distributions. A fixed distribution takes no random number."""
    distributions = [
        (distribution, *distribution._bounds()) for distribution in stage._parameter_distributions
    ]
    if any(
        distribution._given or type(distribution) not in _QUANTILES
        for distribution, _, _ in distributions
    ):
        raise _NoShortcut
    units = iter(plain_units(sum([low != high for _, low, high in distributions])))
    return [
        low if low == high else _QUANTILES[type(distribution)](distribution, next(units))
        for distribution, low, high in distributions
    ]


def _resized_crop(plan: Plan, stage: ResizedCrop) -> None:
    plan.resize(stage._rectangles.one_crop(*plan.sides), stage._size, stage.interpolation)


def _either(plan: Plan, stage: Any) -> None:
    choice, sides = _QUANTILES[Choice](stage._choice, plain_units(1)[0]), plan.sides
    for place, crop in enumerate(stage.stages):
        _resized_crop(plan if place == choice else Plan(*sides), crop)


def _resize(plan: Plan, stage: Resize) -> None:
    trim = getattr(stage, "trim", 0)
    box = [(trim, side - trim) for side in plan.sides]
    plan.resize(box, stage._shape((3, *plan.sides))[1:], stage.interpolation)  # type: ignore[arg-type]


def _center_crop(plan: Plan, stage: CenterCrop) -> None:
    for window, side, length in zip(plan.windows, plan.sides, stage._size, strict=True):
        if length > side:
            raise _NoShortcut
        window[0] += round((side - length) / 2) * window[1]
    plan.sides = stage._size


def _flip(plan: Plan, stage: Any, axis: int) -> None:
    if _values(stage)[0]:
        origin, step = plan.windows[axis][:2]
        plan.windows[axis][:2] = origin + plan.sides[axis] * step, -step


def _clamp(plan: Plan, stage: Clamp) -> None:
    plan.change(Code.AT_LEAST, stage.low)
    plan.change(Code.AT_MOST, stage.high)


def _jitter(plan: Plan, stage: ColorJitter) -> None:
    values, count = _values(stage), len(stage._codes)
    first, coin = int(values[count]) * count, values[count + 1 :]
    for place in stage._orders[first : first + count] if all(coin) else ():
        plan.change(stage._codes[place], values[place])


def _grayscale(plan: Plan, stage: Grayscale) -> None:
    plan.change(Code.SATURATION if _values(stage)[0] else Code.NOTHING, 0)


def _rand_augment(plan: Plan, stage: TimmRandAugment) -> None:
    if len(stage._fill) not in (0, 1, 3):
        raise _NoShortcut
    values, plan.fill = _values(stage), stage._fill
    for row, magnitude in zip(values[::2], values[1::2], strict=True):
        change, amount, warp = stage._outcome(int(row), magnitude, plan.sides)
        if warp:
            plan.change(warp, amount, _matrix(Move(change), amount, *plan.sides))
        else:
            plan.change(Code(change), amount)


def _matrix(move: Move, amount: float, height: int, width: int) -> tuple[float, ...]:
    if move == Move.TURN:
        cos, sin = math.cos(math.radians(amount)), math.sin(math.radians(amount))
        x, y = (width - 1) / 2, (height - 1) / 2
        return cos, -sin, x - cos * x + sin * y, sin, cos, y - sin * x - cos * y
    return {
        Move.SHEAR_X: (1, amount, amount / 2, 0, 1, 0),
        Move.SHEAR_Y: (1, 0, 0, amount, 1, amount / 2),
        Move.SHIFT_X: (1, 0, -amount, 0, 1, 0),
        Move.SHIFT_Y: (1, 0, 0, 0, 1, -amount),
    }[move]


def _normalize(plan: Plan, stage: Normalize) -> None:
    for name, values in (("colours", stage._gains), ("offsets", stage._offsets)):
        plan.parts[name] = _for_each_channel(values)


def _erase(plan: Plan, stage: Erase) -> None:
    (height, width), has_noise = plan.sides, stage.value == "random"
    units = plain_units(2 * TRIES + 3 + has_noise)
    coin, *places = units[2 * TRIES : 2 * TRIES + 3]
    for tall, wide in (
        stage._rectangles.plain_tries(units, height * width) if coin < stage.p else ()
    ):
        if tall < height and wide < width:
            plan.parts["erased"] = _row(plainly_placed((tall, wide), plan.sides, places), np.int64)
            plan.parts["fills"] = _for_each_channel(stage._values)
            if has_noise:
                plan.parts["seeds"] = _row(int(units[-1] * 2**52), np.int64)
            return


def _for_each_channel(values: tuple[float, ...]) -> Tensor:
    if len(values) not in (1, 3):
        raise _NoShortcut
    return _row(values * (3 // len(values)))


_RULES: dict[type, Callable[[Plan, Any], None]] = {
    ResizedCrop: _resized_crop,
    Either: _either,
    Resize: _resize,
    Fit: _resize,
    CenterCrop: _center_crop,
    VerticalFlip: lambda plan, stage: _flip(plan, stage, 0),
    HorizontalFlip: lambda plan, stage: _flip(plan, stage, 1),
    Clamp: _clamp,
    ColorJitter: _jitter,
    MaybeColorJitter: _jitter,
    Grayscale: _grayscale,
    TimmRandAugment: _rand_augment,
    Normalize: _normalize,
    Erase: _erase,
}
