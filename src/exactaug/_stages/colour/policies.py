"""RandAugment and TrivialAugment: each sample draws its own operations from a list."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY
from enum import IntEnum

import torch
from torch import Tensor

from ..._core.checks import integer, option
from ..._core.distributions import Integers, fixed
from ..._core.tensors import Shape, constant
from ..._kernels.adjustments import Adjustments, Code
from ..._kernels.taps import INTERPOLATIONS
from ..._ops.operation import Program, Spec
from ..._ops.pixelwise import Adjust
from ..arguments import declared
from ..base import Stage
from ..geometry.base import Fill, Inverse, pixel_matrices, read_fill
from .linear import check_channels, grey_or_rgb

MOST_OPERATIONS = 64


class Move(IntEnum):
    """Beside the codes. A shear is a slope about the top left corner, a shift is in pixels, and a
    turn is in degrees, counter-clockwise."""

    SHEAR_X = -1
    SHEAR_Y = -2
    SHIFT_X = -3
    SHIFT_Y = -4
    TURN = -5


def adjusting(
    spec: Spec,
    changes: Tensor,
    amounts: Tensor,
    kinds: Sequence[Code | Move],
    warps: Tensor | int,
    fill: tuple[float, ...],
) -> Adjust:
    """`changes` and `amounts` (B, K) may hold moves, which become the warp codes in `warps`.
    `kinds` lists all that `changes` and `warps` can hold."""
    moves = constant(tuple([int(move) for move in Move]), changes)[:, None]
    shear_x, shear_y, dx, dy, degrees = (changes.flatten() == moves) * amounts.flatten()
    radians, (_, height, width) = degrees * (math.pi / 180), spec.shape
    cos, sin = radians.cos(), radians.sin()
    shifts = dx.add(shear_x, alpha=-height / 2), dy.add(shear_y, alpha=-width / 2)
    inverse = Inverse(cos, shear_x - sin, shear_y + sin, cos, *shifts)
    matrices = pixel_matrices(inverse, spec.shape, (height, width), cos).unflatten(0, changes.shape)
    codes = (tuple([kind for kind in kinds if isinstance(kind, Code)]),) * changes.shape[1]
    changes = torch.where(changes < 0, warps, changes)
    return Adjust(spec.shape, Adjustments(changes, amounts, codes, spec.of_bytes, matrices, fill))


_CHANGES = (
    *(Code.NOTHING, *Move, Code.BRIGHTNESS, Code.SATURATION, Code.CONTRAST, Code.SHARPNESS),
    *(Code.POSTERIZE, Code.SOLARIZE, Code.AUTOCONTRAST, Code.EQUALIZE),
)
_NEUTRAL = (0,) * 6 + (1,) * 4 + (8, 1, 0, 0)


@declared
class Policy(Stage):
    """torchvision's fourteen operations. Each has three distributions: which, its strength and its
    sign."""

    _: KW_ONLY
    num_magnitude_bins: int = 31
    interpolation: str = "nearest"
    fill: Fill = 0
    _keeps_range = _needs_unit = True

    def _strongest(self, shape: Shape) -> tuple[float, ...]:
        """Shear, shift across, shift down, turn, change of colour, and bits lost."""
        raise NotImplementedError

    def _configure(self) -> None:
        integer(self._named("num_magnitude_bins"), self.num_magnitude_bins, 2, 2**16)
        option(self._named("interpolation"), self.interpolation, INTERPOLATIONS)
        self._fill = read_fill(self._named("fill"), self.fill)

    def _shape(self, shape: Shape) -> Shape:
        check_channels(self._named("fill"), len(self._fill) or 1, super()._shape(shape))
        return grey_or_rgb(type(self).__name__, shape)

    def _operations(self, drawn: tuple[Tensor, ...], spec: Spec) -> Program:
        which, level, is_negative = torch.stack(drawn, 1).unflatten(1, (-1, 3)).unbind(2)
        shear, across, down, turn, colour, bits = self._strongest(spec.shape)
        reach = (0, shear, shear, across, down, turn, *[colour] * 4, -bits, -1, 0, 0)
        index, warp = which.long(), INTERPOLATIONS.index(self.interpolation) + 1
        changes, reaches = (
            constant(tuple([int(c) for c in _CHANGES]), index),
            constant(reach, level),
        )
        change = reaches[index] * level / (self.num_magnitude_bins - 1)
        for place, most in ((3, across), (4, down)):
            # Whole pixels, from float32 as in torchvision, where half of 32 thus becomes 15.
            shifts = torch.linspace(
                0, most, self.num_magnitude_bins, dtype=torch.float32, device=spec.device
            )
            change = torch.where(index == place, shifts.floor_()[level.long()], change)
        amounts = constant(_NEUTRAL, level)[index] + change * (1 - 2 * is_negative * (index < 10))
        kinds = (*_CHANGES, Code(warp))
        return [adjusting(spec, changes[index], amounts, kinds, warp, self._fill)]


@declared
class RandAugment(Policy):
    """torchvision's `RandAugment`: `num_ops` operations in turn, all of one `magnitude`.

    >>> ea.RandAugment()(torch.rand(8, 3, 32, 32)).shape
    torch.Size([8, 3, 32, 32])
    """

    num_ops: int = 2
    magnitude: int = 9

    def _configure(self) -> None:
        super()._configure()
        level = integer(self._named("magnitude"), self.magnitude, 0, self.num_magnitude_bins - 1)
        count = integer(self._named("num_ops"), self.num_ops, 0, MOST_OPERATIONS)
        one = (Integers(0, len(_CHANGES) - 1), fixed(level), Integers(0, 1))
        self._drawn_from = one * count or (fixed(0),) * 3

    def _strongest(self, shape: Shape) -> tuple[float, ...]:
        return 0.3, 150 / 331 * shape[2], 150 / 331 * shape[1], 30, 0.9, 4


class TrivialAugment(Policy):
    """torchvision's `TrivialAugmentWide`: one operation, of a random magnitude.

    >>> ea.moments(ea.TrivialAugment(), torch.rand(1, 3, 32, 32)).exact
    True
    """

    def _configure(self) -> None:
        super()._configure()
        levels = Integers(0, self.num_magnitude_bins - 1)
        self._drawn_from = (Integers(0, len(_CHANGES) - 1), levels, Integers(0, 1))

    def _strongest(self, shape: Shape) -> tuple[float, ...]:
        return 0.99, 32, 32, 135, 0.99, 6
