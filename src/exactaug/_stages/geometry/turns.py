"""Stages that may swap an image's axes, and so give an oblong two possible sizes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

from torch import Tensor

from ..._core.distributions import Integers, coin
from ..._core.errors import InvalidImageSizeError
from ..._core.sides import Shapes, where
from ..._ops.operation import Spec
from ..._ops.sizes import PossibleSizes, any_of
from ..._ops.steps import Tree
from ..arguments import CHANCE, declared
from ..deferring import SizesAfter
from .base import Warping
from .matrices import Entry, Inverse


class Turning(Warping):
    """It draws one whole number, and swaps the axes if that is odd."""

    def _kind(self, shape: Shapes) -> str:
        return "turn"

    def _own_step(self, spec: Spec) -> Tree:
        if spec.sizes is not None:
            return super()._own_step(spec)
        _, height, width = self._shape(spec.shape)
        if height == width:
            return super()._own_step(spec)
        if 1 in (height, width):
            raise InvalidImageSizeError(
                f"{type(self).__name__} got signals of {height}×{width}, which have only one axis. "
                "To reverse them, use HorizontalFlip or VerticalFlip."
            )
        return self._kept_step(spec, self._plan_for_sizes)

    def _sizes_after(self, sizes: PossibleSizes, spec: Spec) -> SizesAfter:
        swapped = replace(sizes, extremes=sizes.extremes.flip(1))
        numbers, _ = self._drawn_from[0]._atoms() or ((), ())
        options = [swapped if number % 2 else sizes for number in numbers]
        return any_of(options, is_chosen_by_sample=True)

    def _drawn_size(self, drawn: tuple[Tensor, ...], shape: Shapes) -> Shapes:
        _, height, width = self._shape(shape)
        swaps = drawn[0] % 2 == 1
        return where(swaps, width, height), where(swaps, height, width)


@declared
class Rotate90(Turning):
    """Turn by 0, 90, 180 or 270 degrees, with equal chances.

    An oblong comes out in one of two sizes, so in a batch a later stage must give one size.

    >>> ea.Rotate90()(torch.rand(8, 3, 32, 32)).shape
    torch.Size([8, 3, 32, 32])
    """

    _drawn_from = (Integers(0, 3),)

    def _inverse(self, values: Sequence[Entry], shape: Shapes) -> Inverse:
        turns: Any = values[0]
        cos = abs(turns - 2) - 1
        sin = 1 - abs(turns - 1)
        return Inverse(cos, -sin, sin, cos)


@declared
class Transpose(Turning):
    """Swap rows and columns with chance `p`.

    An oblong comes out in one of two sizes, so in a batch a later stage must give one size.

    Args:
        p: The chance that a sample is transposed.

    >>> ea.Transpose(1)(torch.tensor([[[1.0, 2.0], [3.0, 4.0]]]))
    tensor([[[1., 3.],
             [2., 4.]]])
    """

    p: float = 0.5
    _strengths: ClassVar = {"p": CHANCE}

    def _configure(self) -> None:
        super()._configure()
        self._drawn_from = (coin(self._named("p"), self.p),)

    def _inverse(self, values: Sequence[Entry], shape: Shapes) -> Inverse:
        swaps = values[0]
        return Inverse(1 - swaps, swaps, swaps, 1 - swaps)
