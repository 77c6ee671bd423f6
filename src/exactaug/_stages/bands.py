"""SpecAugment's bands of time and of frequency (Park and others, 2019)."""

from collections.abc import Sequence
from functools import partial
from typing import ClassVar

import torch
from torch import Tensor

from .._core.checks import integer, numbers
from .._core.tensors import Shape
from .._kernels.reference.draws import placed
from .._ops.operation import Program, Spec
from .._ops.pixelwise import FillBox
from .._ops.randomness import Source
from .arguments import declared
from .base import Stage
from .colour.linear import check_channels
from .corrupt import MAX_BOXES
from .ranges import Demand, Values, demands_of_numbers


@declared
class BandMask(Stage):
    """Boxes that have the whole of one axis, and a random part of the other."""

    width: int
    count: int = 1
    value: float | Sequence[float] = 0
    _takes_any_scale = True
    _axis: ClassVar[int]
    """The one that the band's width lies along: 0 for the rows, and 1 for the columns."""

    def _configure(self) -> None:
        self._width = integer(self._named("width"), self.width, 0)
        self._count = integer(self._named("count"), self.count, 1, MAX_BOXES)
        self._values = numbers(self._named("value"), self.value)
        self._is_noisy = min(self._values) < 0 or max(self._values) > 1

    def _shape(self, shape: Shape) -> Shape:
        check_channels(type(self).__name__, len(self._values), super()._shape(shape))
        return shape

    def _values_after(self, values: Values, demands: list[Demand], spec: Spec) -> list[Values]:
        demands += demands_of_numbers(self._named("value"), self._values, values)
        return super()._values_after(values, demands, spec)

    def _widest(self, shape: Shape) -> int:
        return min(self._width, shape[1 + self._axis])

    def _draw(self, source: Source, spec: Spec) -> Tensor:
        """(B, count, 2, 2), start and stop of each band's rows and columns."""
        sides = source.repeated(spec.shape[1:])
        bands = []
        for _ in range(self._count):
            units = source.cube(2)
            sizes = sides.clone()
            sizes[:, self._axis] = (units[:, 0] * (self._widest(spec.shape) + 1)).floor()
            bands.append(placed(sizes, sides, units[:, 1:]))
        return torch.stack(bands, 1)

    def _size_chances(self, shape: Shape) -> Tensor:
        chances = torch.zeros(shape[1] + 1, shape[2] + 1, dtype=torch.float64, device="cpu")
        widths = self._widest(shape) + 1
        chances.movedim(self._axis, 0)[:widths, -1] = 1 / widths
        return chances

    def _operations(self, drawn: Tensor, spec: Spec) -> Program:
        chances = partial(self._size_chances, spec.shape)
        if self._count == 1:
            return [FillBox(spec.shape, drawn[:, 0], self._values, chances)]
        return [FillBox(spec.shape, drawn, self._values, chances, counts=((self._count, 1.0),))]


class TimeMask(BandMask):
    """Fill bands of whole columns: steps of time, in a spectrogram (C, frequency, time).

    Masks and aligned tensors are left whole.

    Args:
        width: The widest that a band may be, in pixels. Every whole width from 0 to this, or to the
            side if that is shorter, is equally likely, and so is every place where the band fits.
        count: How many bands there are. They are independent, and may overlap.
        value: What they are filled with, in the units of a `fill`: one number, or one for each
            channel.

    >>> masked = ea.TimeMask(20, value=-80)(torch.full((8, 1, 64, 100), -30.0))
    >>> bool((masked == masked[:, :, :1]).all())
    True
    """

    _axis = 1


class FrequencyMask(BandMask):
    """Fill bands of whole rows: frequencies, in a spectrogram (C, frequency, time).

    The arguments are those of `TimeMask`.

    >>> ea.moments(ea.FrequencyMask(8, count=2), torch.rand(1, 1, 64, 100)).variance_error
    0.0
    """

    _axis = 0
