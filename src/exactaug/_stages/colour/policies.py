"""RandAugment and its kin: each sample draws its own operations from a list."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY
from enum import IntEnum
from typing import NamedTuple

import torch
from torch import Tensor

from ..._core.checks import flag, integer, option
from ..._core.distributions import Choice, Integers, fixed
from ..._core.tensors import Shape, constant
from ..._kernels.adjustments import Adjustments, Code
from ..._kernels.taps import INTERPOLATIONS
from ..._ops.operation import Program, Spec
from ..._ops.pixelwise import Adjust
from ..arguments import declared
from ..base import Stage
from ..geometry.base import Fill, read_fill
from ..geometry.matrices import Inverse, pixel_matrices
from .chains import Chains
from .linear import check_channels, grey_or_rgb
from .searched import POLICIES, outcomes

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
    _, height, width = spec.shape
    radians = degrees * (math.pi / 180)
    cos = radians.cos()
    sin = radians.sin()
    # A shear about the corner is one about the centre, and a shift.
    shifts = dx.add(shear_x, alpha=-height / 2), dy.add(shear_y, alpha=-width / 2)
    inverse = Inverse(cos, shear_x - sin, shear_y + sin, cos, *shifts)
    matrices = pixel_matrices(inverse, spec.shape, (height, width), cos).unflatten(0, changes.shape)
    codes = (tuple([kind for kind in kinds if isinstance(kind, Code)]),) * changes.shape[1]
    changes = torch.where(changes < 0, warps, changes)
    return Adjust(
        spec.shape, Adjustments(changes, amounts, codes, spec.scale.of_bytes, matrices, fill)
    )


_CHANGES = (
    *(Code.NOTHING, *Move, Code.BRIGHTNESS, Code.SATURATION, Code.CONTRAST, Code.SHARPNESS),
    *(Code.POSTERIZE, Code.SOLARIZE, Code.AUTOCONTRAST, Code.EQUALIZE, Code.INVERT),
)
"""torchvision's operations, in its order. A policy draws a place in this list."""
_ANY_OF_FOURTEEN = Integers(0, 13)
_SIGN = Integers(0, 1)
# The places of the operations that go either way, and of those among them that change colours.
_SIGNED = range(1, 10)
_COLOUR_FACTORS = range(6, 10)


class Strongest(NamedTuple):
    """What the last level does. The shifts are in pixels, and the `bits` fall from the first."""

    across: float
    down: float
    shear: float = 0.3
    turn: float = 30
    colour: float = 0.9
    bits: tuple[int, int] = (8, 4)

    def amounts(self) -> tuple[tuple[float, ...], tuple[float, ...]]:
        """For each of `_CHANGES`, its amount at level 0 and what the last level adds to that."""
        colours = [(1.0, self.colour)] * len(_COLOUR_FACTORS)
        moves = [(0.0, it) for it in (self.shear, self.shear, self.across, self.down, self.turn)]
        posterize = (self.bits[0], self.bits[1] - self.bits[0])
        solarize = (1, -1)
        no_amount = (0, 0)
        rows = [no_amount, *moves, *colours, posterize, solarize, no_amount, no_amount, no_amount]
        neutral, added = zip(*rows, strict=True)
        return neutral, added


@declared
class Choosing(Stage):
    """Operations from torchvision's list, each by its place there, its level and its sign.

    Args:
        interpolation: How the shears, shifts and rotations read between pixels: "nearest",
            "bilinear" or "bicubic".
        fill: The value that they put outside the image: one number, or one for each channel. It is
            from 0 to 1, or within a `value_range` in the data's units.
    """

    _: KW_ONLY
    interpolation: str = "nearest"
    fill: Fill = 0
    _needs_unit = True
    _levels = 10
    _kinds = _CHANGES[:-1]

    def _strongest(self, shape: Shape) -> Strongest:
        return Strongest(150 / 331 * shape[2], 150 / 331 * shape[1])

    def _configure(self) -> None:
        option(self._named("interpolation"), self.interpolation, INTERPOLATIONS)
        self._fill = read_fill(self._named("fill"), self.fill)

    def _shape(self, shape: Shape) -> Shape:
        check_channels(self._named("fill"), len(self._fill) or 1, super()._shape(shape))
        return grey_or_rgb(type(self).__name__, shape)

    def _adjusting(self, chosen: Tensor, spec: Spec) -> Adjust:
        """`chosen` (B, 3·K) has the three numbers of each operation in turn."""
        which, level, is_negative = chosen.unflatten(1, (-1, 3)).unbind(2)
        index = which.long()
        strongest = self._strongest(spec.shape)
        neutral, added = strongest.amounts()
        change = constant(added, level)[index] * level / (self._levels - 1)
        for move, most in ((Move.SHIFT_X, strongest.across), (Move.SHIFT_Y, strongest.down)):
            # Whole pixels, from float32 as in torchvision, where half of 32 thus becomes 15.
            shifts = torch.linspace(0, most, self._levels, dtype=torch.float32, device=spec.device)
            is_shift = index == _CHANGES.index(move)
            change = torch.where(is_shift, shifts.floor_()[level.long()], change)
        signs = 1 - 2 * is_negative * (index < _SIGNED.stop)
        amounts = constant(neutral, level)[index] + change * signs

        changes = constant(tuple([int(each) for each in _CHANGES]), index)[index]
        warp = INTERPOLATIONS.index(self.interpolation) + 1
        return adjusting(spec, changes, amounts, (*self._kinds, Code(warp)), warp, self._fill)


@declared
class Policy(Choosing):
    """Each operation has three distributions: which, its level and its sign.

    Args:
        num_magnitude_bins: How many levels of magnitude there are, from none to the strongest.
    """

    _: KW_ONLY
    num_magnitude_bins: int = 31

    def _configure(self) -> None:
        self._levels = integer(self._named("num_magnitude_bins"), self.num_magnitude_bins, 2, 2**16)
        super()._configure()

    def _operations(self, drawn: tuple[Tensor, ...], spec: Spec) -> Program:
        return [self._adjusting(torch.stack(drawn, 1), spec)]


@declared
class RandAugment(Policy):
    """torchvision's `RandAugment`: random operations from a list of fourteen, one after another.

    Args:
        num_ops: How many operations each sample gets, up to 64.
        magnitude: The level of them all, from 0 to `num_magnitude_bins` − 1. The highest rotates by
            30°, shifts by 45% of a side, and changes colours by 90%.

    >>> ea.RandAugment()(torch.rand(8, 3, 32, 32)).shape
    torch.Size([8, 3, 32, 32])
    """

    num_ops: int = 2
    magnitude: int = 9

    def _configure(self) -> None:
        super()._configure()
        level = integer(self._named("magnitude"), self.magnitude, 0, self.num_magnitude_bins - 1)
        count = integer(self._named("num_ops"), self.num_ops, 0, MOST_OPERATIONS)
        self._drawn_from = (_ANY_OF_FOURTEEN, fixed(level), _SIGN) * count or (fixed(0),) * 3


class TrivialAugment(Policy):
    """torchvision's `TrivialAugmentWide`: one operation, of a random magnitude.

    >>> ea.moments(ea.TrivialAugment(), torch.rand(1, 3, 32, 32)).exact
    True
    """

    def _configure(self) -> None:
        super()._configure()
        self._drawn_from = (_ANY_OF_FOURTEEN, Integers(0, self._levels - 1), _SIGN)

    def _strongest(self, shape: Shape) -> Strongest:
        return Strongest(32, 32, 0.99, 135, 0.99, (8, 2))


@declared
class AutoAugment(Choosing):
    """torchvision's `AutoAugment`: one of 25 pairs of operations, each operation with its chance.

    Args:
        policy: The data that the pairs were found on: "imagenet", "cifar10" or "svhn".

    >>> ea.moments(ea.AutoAugment("cifar10"), torch.rand(1, 3, 32, 32)).exact
    True
    """

    policy: str = "imagenet"
    _kinds = _CHANGES

    def _configure(self) -> None:
        super()._configure()
        option(self._named("policy"), self.policy, ("imagenet", "cifar10", "svhn"))
        places = {change.name.lower(): place for place, change in enumerate(_CHANGES)}

        def ways(name: str, level: int) -> list[tuple]:
            return [(places[name], level, sign) for sign in range(1 + (places[name] in _SIGNED))]

        found = outcomes(POLICIES[self.policy], ways, (0, 0, 0))
        self._outcomes = tuple(found)
        self._drawn_from = (Choice(range(len(found)), list(found.values())),)

    def _operations(self, drawn: tuple[Tensor, ...], spec: Spec) -> Program:
        return [self._adjusting(constant(self._outcomes, drawn[0])[drawn[0].long()], spec)]


@declared
class AugMix(Choosing):
    """torchvision's `AugMix`: a random average of the image and of several changed copies.

    An object then lies in several places, so masks and instances are refused.

    Args:
        severity: How strong the operations may be, from 1 to 10. Each draws a level below this.
        mixture_width: How many changed copies there are, up to 16.
        chain_depth: How many operations each copy takes, up to 16. With −1 it draws from one to
            three.
        alpha: The α of the weights. The copies together weigh Beta(α, α), and share that as
            Dirichlet(α, …, α) does. A larger one makes the weights more even.
        all_ops: With False, brightness, saturation, contrast and sharpness are left out.

    >>> ea.AugMix()(torch.rand(8, 3, 32, 32)).shape
    torch.Size([8, 3, 32, 32])
    """

    severity: int = 3
    mixture_width: int = 3
    chain_depth: int = -1
    alpha: float = 1.0
    all_ops: bool = True
    _: KW_ONLY
    interpolation: str = "bilinear"

    def _configure(self) -> None:
        super()._configure()
        levels = Integers(0, integer(self._named("severity"), self.severity, 1, self._levels) - 1)
        is_all = flag(self._named("all_ops"), self.all_ops)
        which = Choice([place for place in range(1, 14) if is_all or place not in _COLOUR_FACTORS])
        self._chains = Chains.read(self, "mixture_width", "chain_depth")
        self._drawn_from = self._chains.distributions(which, levels, _SIGN)

    def _strongest(self, shape: Shape) -> Strongest:
        return Strongest(shape[2] / 3, shape[1] / 3, bits=(4, 0))

    def _operations(self, drawn: tuple[Tensor, ...], spec: Spec) -> Program:
        return [self._chains.average(drawn, spec, self._adjusting)]
