"""Stages that put the image on a larger canvas."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import ClassVar

from torch import Tensor

from ..._core.checks import option
from ..._core.distributions import Parameter, Uniform, as_distribution, coin, fixed
from ..._core.errors import InvalidArgumentError
from ..._core.sides import Shapes, Side, Sides, is_signal_axis, larger, truncated, where
from ..._ops.operation import Spec
from ..._ops.sizes import PossibleSizes, any_of
from ..arguments import CHANCE, declared
from ..deferring import SizesAfter
from .base import Fill, Warping, output_size, read_size
from .matrices import Entry, Inverse
from .rearrange import ANCHORS, read_margins
from .scaling import Scaling


@declared
class Pad(Warping):
    """Add a margin around the image. It also runs in eval mode.

    Args:
        padding: The margin in pixels: one number, (left and right, top and bottom), or (left, top,
            right, bottom).
        at_least: A side or (height, width). An image that is still smaller gets what it lacks.
        multiple: Each side is then rounded up to a multiple of this, or of a pair.
        anchor: Where the image lies within what those two add: "center", "top_left", "top_right",
            "bottom_left" or "bottom_right".

    >>> ea.Pad(2)(torch.rand(8, 3, 32, 32)).shape
    torch.Size([8, 3, 36, 36])
    >>> ea.Pad(0, multiple=32)(torch.rand(3, 50, 70)).shape
    torch.Size([3, 64, 96])
    """

    padding: int | Sequence[int]
    _: KW_ONLY
    at_least: int | Sequence[int] = 1
    multiple: int | Sequence[int] = 1
    anchor: str = "center"
    padding_mode: str = "zeros"
    fill: Fill = 0
    _is_random = False
    _drawn_from = (fixed(0),)

    def _configure(self) -> None:
        super()._configure()
        left, top, right, bottom = read_margins(self._named("padding"), self.padding)
        self._stated_margins = (top, bottom), (left, right)
        self._least_sides = read_size(self._named("at_least"), self.at_least)
        self._multiples = read_size(self._named("multiple"), self.multiple)
        option(self._named("anchor"), self.anchor, tuple(ANCHORS))

    def _kind(self, shape: Shapes) -> str:
        return "whole"

    def _margins(self, shape: Shapes, axis: int) -> tuple[Side, Side]:
        """Before and after the rows, which are axis 0, or the columns."""
        if is_signal_axis(shape[1 + axis]):
            return 0, 0
        before, after = self._stated_margins[axis]
        padded = before + shape[1 + axis] + after
        side = larger(padded, self._least_sides[axis])
        lacking = side + -side % self._multiples[axis] - padded
        in_front = truncated(lacking * ANCHORS[self.anchor][axis])
        return before + in_front, after + lacking - in_front

    def _shape(self, shape: Shapes) -> Shapes:
        channels, height, width = super()._shape(shape)
        size = height + sum(self._margins(shape, 0)), width + sum(self._margins(shape, 1))
        return (channels, *output_size("The padded image", size, shape))

    def _inverse(self, values: Sequence[Entry], shape: Shapes) -> Inverse:
        top, bottom = self._margins(shape, 0)
        left, right = self._margins(shape, 1)
        return Inverse(dx=(left - right) / 2, dy=(top - bottom) / 2)


@declared
class ZoomOut(Scaling, Warping):
    """With chance `p`, put the image at a random place on a canvas that is `scale` times as large.

    This is SSD's expansion, with the distribution of torchvision's `RandomZoomOut`. In a batch, a
    later stage must bring the samples to one size.

    Args:
        scale: The canvas's sides over the image's, from 1 up. A number fixes it.
        p: The chance that a sample is put on a canvas.

    >>> ea.ZoomOut((2, 2), p=1)(torch.rand(3, 30, 40)).shape
    torch.Size([3, 60, 80])
    """

    scale: Parameter = (1, 4)
    p: float = 0.5
    _: KW_ONLY
    fill: Fill = 0
    _strengths: ClassVar = {"p": CHANCE._replace(has_gradient=False)}

    def _configure(self) -> None:
        super()._configure()
        scales = as_distribution(self._named("scale"), self.scale, None)
        low, high = scales._bounds()
        if not 1 <= low <= high < float("inf"):
            raise InvalidArgumentError(
                f"ZoomOut's scale is {self.scale!r}. Pass a pair from 1 up, such as (1, 4)."
            )
        self._drawn_from = (scales, coin(self._named("p"), self.p), Uniform(0, 1), Uniform(0, 1))

    def _kind(self, shape: Shapes) -> str:
        return "whole"

    def _lengths(self, sides: Sides, scale: Entry) -> Sides:
        return truncated(sides[0] * scale), truncated(sides[1] * scale)

    def _sizes_after(self, sizes: PossibleSizes, spec: Spec) -> SizesAfter:
        outcomes = sizes, self._scaled_sizes(sizes)
        happenings, _ = self._drawn_from[1]._atoms() or ((), ())
        return any_of([outcomes[int(each)] for each in happenings], is_chosen_by_sample=True)

    def _drawn_size(self, drawn: tuple[Tensor, ...], shape: Shapes) -> Shapes:
        _, height, width = self._shape(shape)
        self._largest_size((height, width))
        return self._lengths((height, width), where(drawn[1] > 0, drawn[0], 1))

    def _inverse(self, values: Sequence[Entry], shape: Shapes) -> Inverse:
        height, width = self._lengths(shape[1:], where(values[1] > 0, values[0], 1))
        spare_x = width - shape[2]
        spare_y = height - shape[1]
        dx = truncated(spare_x * values[2]) - spare_x / 2
        dy = truncated(spare_y * values[3]) - spare_y / 2
        return Inverse(dx=dx, dy=dy)
