"""A shortcut for one Pillow image, which is how a timm data set calls its transform.

There the stages' calls on tiny tensors cost more than the pixels do. So each stage is stated a
second time here, in Python's own numbers. A rule takes the same random numbers in the same order as
its stage, and the tests hold the two to the same pixels from the same seed.
"""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, MutableSequence, Sequence
from statistics import NormalDist
from typing import Any, cast

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ..._core.distributions import Choice, Integers, Normal, Uniform
from ..._core.pictures.picture import Picture
from ..._core.tensors import convert
from ..._kernels.adjustments import Adjustments, Code
from ..._ops.operation import Operation, Spec
from ..._ops.pixelwise import Adjust, Recolour
from ..._ops.planning.plan import Plan
from ..._ops.resampling import ResizeWindow
from ..._ops.running.batch import Batch
from ..._ops.running.progress import Progress
from ..._ops.running.run import advanced
from ..._ops.samples.pictures import Pictures
from ..._ops.workers import keep_in_step
from ..._stages.base import Stage
from ..._stages.colour.adjust import Clamp, ColorJitter
from ..._stages.colour.linear import Grayscale, Normalize
from ..._stages.colour.policies import Move
from ..._stages.containers import Compose, OneOf, StageLike
from ..._stages.corrupt import Erase
from ..._stages.geometry.rearrange import CenterCrop, HorizontalFlip, VerticalFlip
from ..._stages.geometry.resize import Resize, ResizedCrop
from ..._stages.rectangles import TRIES, Rectangles
from .policies import TimmAutoAugment
from .rand_augment import TimmPolicy, TimmRandAugment
from .stages import Fit, MaybeColorJitter

Box = list[tuple[int, int]]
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

    def __init__(
        self,
        stages: Iterable[StageLike],
        dtype: torch.dtype | None = None,
        *,
        value_range: tuple[float, float] | None = None,
    ) -> None:
        super().__init__(stages, dtype, value_range=value_range)
        self._made_with = tuple(self._members())

    @property
    def transforms(self) -> "Members":
        """The stages, by torchvision's name. DeiT's script replaces the first for small images."""
        return Members(self)

    @transforms.setter
    def transforms(self, stages: Iterable[StageLike]) -> None:
        self[:] = list(stages)

    # A `forward` of its own would hide its stages from fusion and from integration.
    def __call__(self, *arguments: Any, **options: Any) -> Any:
        keep_in_step(self)
        image = arguments[0] if len(arguments) == 1 and not options else None
        if isinstance(image, Image.Image) and self._may_shorten(image):
            draft = Draft(image.height, image.width)
            try:
                for stage in self._made_with:
                    _RULES[type(stage)](draft, stage)
            except _NoShortcut:
                pass
            else:
                return draft.run(image)
        return super().__call__(*arguments, **options)

    def _may_shorten(self, image: Image.Image) -> bool:
        return (
            image.mode == "RGB"
            and min(image.size) > 1
            and self.dtype is None
            and self.value_range is None
            and not self._is_intercepted()
            and tuple(self.stages) == self._made_with
            and all(map(_has_rule, self._made_with))
        )


class Members(MutableSequence):
    """A list whose changes are those of its pipeline."""

    def __init__(self, pipeline: Compose) -> None:
        self._pipeline = pipeline

    def __len__(self) -> int:
        return len(self._pipeline)

    def __getitem__(self, index: Any) -> Any:
        return list(self._pipeline)[index]

    def __setitem__(self, index: Any, value: Any) -> None:
        self._pipeline[index] = value

    def __delitem__(self, index: Any) -> None:
        del self._pipeline[index]

    def insert(self, index: int, value: Any) -> None:
        self._pipeline[index:index] = [value]

    def __add__(self, others: list[Any]) -> list[Any]:
        return [*self, *others]

    def __radd__(self, others: list[Any]) -> list[Any]:
        return [*others, *self]

    def __repr__(self) -> str:
        return repr(list(self))


class _NoShortcut(Exception):
    """The stages must take this image themselves."""


class Draft:
    """The operations for one image, gathered in the fused template's order."""

    def __init__(self, height: int, width: int) -> None:
        self.sides, self.interpolation = (height, width), "nearest"
        self.windows: list[list[float]] = [[0, 1, 0, height], [0, 1, 0, width]]
        self.changes: list[tuple[Code, float, tuple[float, ...]]] = []
        self.fill: tuple[float, ...] = ()
        self.ending: list[Operation] = []
        self.dtype = torch.uint8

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
        picture, program = Picture(image), self.ending
        if self.changes:
            codes, amounts, matrices = zip(*self.changes, strict=True)
            kinds, moves = tuple([(each,) for each in codes]), np.reshape(matrices, (-1, 2, 3))
            columns = _row(codes, np.int64), _row(amounts), kinds, True, _row(moves), self.fill
            program = [Adjust((3, *self.sides), Adjustments(*columns)), *program]
        head = ResizeWindow(picture.shape, _row(self.windows), self.sides, self.interpolation)
        sources = Pictures([picture])
        progress = Progress(Plan.of(sources), Batch(sources.like))
        batch = advanced([head, *program], progress, self.dtype).finished(self.dtype)
        return convert(batch.images, self.dtype)[0]


def _has_rule(stage: Stage) -> bool:
    inside = stage._members() if type(stage) is OneOf else []
    is_plain = type(stage) in _RULES and stage.training and not stage._is_intercepted()
    return is_plain and all(type(each) is ResizedCrop and _has_rule(each) for each in inside)


def _row(values: Any, kind: type = np.float64) -> Tensor:
    return torch.from_numpy(np.array([values], kind))


def _values(stage: Stage) -> list[float]:
    """One from each of its distributions. A fixed distribution takes no random number."""
    distributions = [(distribution, *distribution._bounds()) for distribution in stage._drawn_from]
    if any(
        distribution._given or type(distribution) not in _QUANTILES
        for distribution, _, _ in distributions
    ):
        raise _NoShortcut
    units = iter(_units(sum([low != high for _, low, high in distributions])))
    return [
        low if low == high else _QUANTILES[type(distribution)](distribution, next(units))
        for distribution, low, high in distributions
    ]


def _one_crop(rectangles: Rectangles, height: int, width: int) -> Box:
    units = _units(2 * TRIES + 2)
    for wide, tall in _tries(rectangles, units, height * width):
        if 0 < tall <= height and 0 < wide <= width:
            return _placed((tall, wide), (height, width), units[-2:])
    ratio = min(max(width / height, rectangles.ratio[0]), rectangles.ratio[1])
    axes = zip((round(width / ratio), round(height * ratio)), (height, width), strict=True)
    lengths = [(max(min(length, side), 1), side) for length, side in axes]
    return [((side - length) // 2, (side + length) // 2) for length, side in lengths]


def _tries(rectangles: Rectangles, units: list[float], pixels: int) -> Iterator[tuple[int, int]]:
    """Each try's sides: the one that the ratio lengthens, and the other."""
    (smallest, largest), (low, high) = rectangles
    for at in range(0, 2 * TRIES, 2):
        area = (units[at] * (largest - smallest) + smallest) * pixels
        ratio = math.exp(units[at + 1] * math.log(high / low)) * low
        yield round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))


def _units(count: int) -> list[float]:
    return torch.rand(count, dtype=torch.float64, device="cpu").tolist() if count else []


def _placed(size: Sequence[int], sides: Sequence[int], units: list[float]) -> Box:
    axes = zip(size, sides, units, strict=True)
    return [
        (start := int(unit * (side - length + 1)), start + length) for length, side, unit in axes
    ]


def _resized_crop(draft: Draft, stage: ResizedCrop) -> None:
    draft.resize(_one_crop(stage._rectangles, *draft.sides), stage._size, stage.interpolation)


def _either(draft: Draft, stage: OneOf) -> None:
    choice, sides = _QUANTILES[Choice](stage._choice, _units(1)[0]), draft.sides
    for place, crop in enumerate(stage.stages):
        _resized_crop(draft if place == choice else Draft(*sides), cast(ResizedCrop, crop))


def _resize(draft: Draft, stage: Resize) -> None:
    trim = getattr(stage, "trim", 0)
    box = [(trim, side - trim) for side in draft.sides]
    draft.resize(box, stage._shape((3, *draft.sides))[1:], stage.interpolation)  # type: ignore[arg-type]


def _center_crop(draft: Draft, stage: CenterCrop) -> None:
    for window, side, length in zip(draft.windows, draft.sides, stage._size, strict=True):
        if length > side:
            raise _NoShortcut
        window[0] += round((side - length) / 2) * window[1]
    draft.sides = stage._size


def _flip(draft: Draft, stage: Stage, axis: int) -> None:
    if _values(stage)[0]:
        origin, step = draft.windows[axis][:2]
        draft.windows[axis][:2] = origin + draft.sides[axis] * step, -step


def _clamp(draft: Draft, stage: Clamp) -> None:
    draft.change(Code.AT_LEAST, stage.low)
    draft.change(Code.AT_MOST, stage.high)


def _jitter(draft: Draft, stage: ColorJitter) -> None:
    values, count = _values(stage), len(stage._codes)
    first, coin = int(values[count]) * count, values[count + 1 :]
    for place in stage._orders[first : first + count] if all(coin) else ():
        draft.change(stage._codes[place], values[place])


def _grayscale(draft: Draft, stage: Grayscale) -> None:
    draft.change(Code.SATURATION if _values(stage)[0] else Code.NOTHING, 0)


def _policy(draft: Draft, stage: TimmPolicy) -> None:
    if len(stage._fill) not in (0, 1, 3):
        raise _NoShortcut
    values, draft.fill = _values(stage), stage._fill
    if isinstance(stage, TimmAutoAugment):
        noise, values = values[1:], list(stage._outcomes[int(values[0])])
        values[1::2] = [level + each for level, each in zip(values[1::2], noise, strict=True)]
    for row, magnitude in zip(values[::2], values[1::2], strict=True):
        change, amount, warp = stage._outcome(int(row), magnitude, draft.sides)
        if warp:
            draft.change(warp, amount, _matrix(Move(change), amount, *draft.sides))
        else:
            draft.change(Code(change), amount)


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


def _normalize(draft: Draft, stage: Normalize) -> None:
    gains, offsets = _for_each_channel(stage._gains), _for_each_channel(stage._offsets)
    draft.ending.append(Recolour((3, *draft.sides), gains, None, offsets))
    draft.dtype = torch.float32


def _erase(draft: Draft, stage: Erase) -> None:
    (height, width), has_noise = draft.sides, stage.value == "random"
    if stage._counts:
        raise _NoShortcut
    units = _units(2 * TRIES + 3 + has_noise)
    coin, *places = units[2 * TRIES : 2 * TRIES + 3]
    for tall, wide in _tries(stage._rectangles, units, height * width) if coin < stage.p else ():
        if tall < height and wide < width:
            box = _row(_placed((tall, wide), draft.sides, places), np.int64)
            drawn = (box, _row(int(units[-1] * 2**52), np.int64)) if has_noise else box
            spec = Spec(stage._shape((3, height, width)), torch.float32, box.device)
            draft.ending += stage._operations(drawn, spec)
            return


def _for_each_channel(values: tuple[float, ...]) -> Tensor:
    if len(values) not in (1, 3):
        raise _NoShortcut
    return _row(values * (3 // len(values)))


_RULES: dict[type, Callable[[Draft, Any], None]] = {
    ResizedCrop: _resized_crop,
    OneOf: _either,
    Resize: _resize,
    Fit: _resize,
    CenterCrop: _center_crop,
    VerticalFlip: lambda draft, stage: _flip(draft, stage, 0),
    HorizontalFlip: lambda draft, stage: _flip(draft, stage, 1),
    Clamp: _clamp,
    ColorJitter: _jitter,
    MaybeColorJitter: _jitter,
    Grayscale: _grayscale,
    TimmRandAugment: _policy,
    TimmAutoAugment: _policy,
    Normalize: _normalize,
    Erase: _erase,
}
