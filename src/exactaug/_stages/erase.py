"""Stages that overwrite some pixels with a constant or with noise."""

from collections.abc import Sequence
from typing import ClassVar

import torch
from torch import Tensor

from .._core.checks import numbers, option, probability
from .._core.distributions import coin
from .._core.tensors import Shape
from .._kernels.reference.draws import placed
from .._ops.operation import Program, Spec
from .._ops.pixelwise import DropPixels, FillBox
from .._ops.randomness import Source
from .base import Stage
from .colour.linear import check_channels
from .rectangles import Rectangles, size_chances, sizes_at
from .strengths import CHANCE, Strength


class PixelDropout(Stage):
    """Zero each pixel with chance `p`, all channels together, with no rescaling.

    >>> ea.PixelDropout(0.5)(torch.ones(1, 3, 32, 32)).sum(1).unique()
    tensor([0., 3.])
    """

    _strengths: ClassVar = {"p": Strength(reach=0.9, has_gradient=False)}
    _keeps_range = True
    p: float

    def __init__(self, p: float) -> None:
        super().__init__(p=p)

    def _configure(self) -> None:
        probability(self._named("p"), self.p)

    def _draw(self, source: Source, spec: Spec) -> Tensor:
        return source.uniform(1, *spec.shape[1:], dtype=torch.float32) < self.p

    def _operations(self, drawn: Tensor, spec: Spec) -> Program:
        return [DropPixels(spec.shape, drawn, self.p)]


class Erase(Stage):
    """With chance `p`, fill a rectangle with `value`.

    That is one intensity, one for each channel, or "random" for standard normal values.

    The distribution is torchvision's `RandomErasing`: up to ten tries at an area within `scale` of
    the image's and a height over width within `ratio`. A rectangle must be smaller than the image
    on both axes, so a signal is never erased. Masks and aligned tensors are left whole.

    >>> erased = ea.Erase(1.0, scale=(0.25, 0.25), ratio=(1, 1))(torch.ones(1, 8, 8))
    >>> int(erased.sum())
    48
    """

    _strengths: ClassVar = {"p": CHANCE._replace(has_gradient=False)}
    p: float
    scale: tuple[float, float]
    ratio: tuple[float, float]
    value: float | Sequence[float] | str

    def __init__(
        self,
        p: float = 0.5,
        scale: tuple[float, float] = (0.02, 0.33),
        ratio: tuple[float, float] = (0.3, 3.3),
        value: float | Sequence[float] | str = 0,
    ) -> None:
        super().__init__(p=p, scale=scale, ratio=ratio, value=value)

    def _configure(self) -> None:
        probability(self._named("p"), self.p)
        self._rectangles = Rectangles.read("Erase", self.scale, self.ratio)
        probability("The upper end of Erase's scale", self._rectangles.scale[1])
        is_random = isinstance(self.value, str) and option(
            self._named("value"), self.value, ["random"]
        )
        self._values = (0,) if is_random else numbers(self._named("value"), self.value)
        self._keeps_range = not is_random and min(self._values) >= 0 and max(self._values) <= 1

    def _shape(self, shape: Shape) -> Shape:
        check_channels("Erase", len(self._values), super()._shape(shape))
        return shape

    def _draw(self, source: Source, spec: Spec) -> Tensor | tuple[Tensor, Tensor]:
        sides = source.repeated(spec.shape[1:])
        if source.has_points:
            (happens,) = source.values([coin(self._named("p"), self.p)])
            sizes, _ = sizes_at(self._size_chances(*spec.shape[1:], p=1), source.cube(2))
            boxes = placed(sizes * happens[:, None], sides, source.cube(2))
        else:
            boxes = self._rectangles.boxes(source, sides, self.p)
        return (boxes, source.seeds()) if self.value == "random" else boxes

    def _size_chances(self, height: int, width: int, *, p: float) -> Tensor:
        """The chance (H, W) that a rectangle of each height and width is erased."""
        return p * size_chances(self._rectangles, height * width, 0, (height, width))

    def _operations(self, drawn: Tensor | tuple[Tensor, Tensor], spec: Spec) -> Program:
        boxes, seeds = drawn if isinstance(drawn, tuple) else (drawn, None)
        return [
            FillBox(
                spec.shape,
                boxes,
                self._values,
                lambda: self._size_chances(*spec.shape[1:], p=self.p),
                seeds,
            )
        ]
