"""Stages that only move pixels: flips and crops."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from functools import partial
from typing import Any, ClassVar

from torch import Tensor

from ..._core.checks import flag, is_integer
from ..._core.distributions import Distribution, Integers, coin
from ..._core.errors import InvalidArgumentError, InvalidImageSizeError
from ..._core.sides import (
    Shapes,
    Side,
    anywhere,
    first_where,
    is_signal_axis,
    larger,
    rounded,
    where,
)
from ..._ops.operation import Spec
from ..._ops.randomness import Source
from ..._ops.steps import AnyStep, Step
from ..arguments import CHANCE, declared
from .base import Fill, Warping, output_size, read_size
from .matrices import Entry, Inverse

MAX_PADDING = 2**20
ANCHORS = {
    "center": (0.5, 0.5),
    "top_left": (0, 0),
    "top_right": (0, 1),
    "bottom_left": (1, 0),
    "bottom_right": (1, 1),
}
"""For each place of an image on a canvas: the share of the margin above it, and to its left."""


def read_margins(name: str, padding: Any) -> tuple[int, ...]:
    """Those at the left, top, right and bottom."""
    margins = padding if isinstance(padding, tuple) else (padding,)
    are_whole = all(is_integer(margin) and 0 <= margin <= MAX_PADDING for margin in margins)
    if len(margins) not in (1, 2, 4) or not are_whole:
        raise InvalidArgumentError(
            f"{name} is {padding!r}. Pass 1, 2 or 4 whole numbers from 0 to {MAX_PADDING:,}."
        )
    return margins * (4 // len(margins))


@declared
class Flip(Warping):
    """A mirror image along one axis.

    Args:
        p: The chance that a sample is flipped.
    """

    p: float = 0.5
    _strengths: ClassVar = {"p": CHANCE}

    def _configure(self) -> None:
        super()._configure()
        self._drawn_from = (coin(self._named("p"), self.p),)

    def _kind(self, shape: Shapes) -> str:
        return "flip"


class HorizontalFlip(Flip):
    """Swap left and right with chance `p`.

    >>> ea.HorizontalFlip(1.0)(torch.tensor([[[1.0, 2.0, 3.0]]]))
    tensor([[[3., 2., 1.]]])
    """

    def _inverse(self, values: Sequence[Entry], shape: Shapes) -> Inverse:
        return Inverse(xx=1 - 2 * values[0])


class VerticalFlip(Flip):
    """Swap top and bottom with chance `p`.

    >>> ea.VerticalFlip(1.0)(torch.tensor([[[1.0], [2.0]]])).flatten()
    tensor([2., 1.])
    """

    def _inverse(self, values: Sequence[Entry], shape: Shapes) -> Inverse:
        return Inverse(yy=1 - 2 * values[0])


class Cropping(Warping):
    """Its distributions give the window's left and top edge, in the image's own coordinates.

    Args:
        size: The window's (height, width) in pixels. One number is a square's side, or a signal's
            length.
    """

    size: int | Sequence[int]

    def _configure(self) -> None:
        super()._configure()
        self._size = read_size(self._named("size"), self.size)

    def _inverse(self, values: Sequence[Entry], shape: Shapes) -> Inverse:
        _, height, width = self._shape(shape)
        return Inverse(
            dx=(shape[2] - width) / 2 - values[0], dy=(shape[1] - height) / 2 - values[1]
        )

    def _shape(self, shape: Shapes) -> Shapes:
        return (super()._shape(shape)[0], *output_size(self._named("size"), self.size, shape))

    def _starts(self, shape: Shapes) -> list[tuple[Side, Side]]:
        """The least and the greatest left edge of the window, and those of its top edge."""
        raise NotImplementedError

    def _distributions(self, shape: Shapes) -> tuple[Distribution, ...]:
        return tuple([Integers(low, high) for low, high in self._starts(shape)])

    def _kind(self, shape: Shapes) -> str:
        _, height, width = self._shape(shape)
        spares = shape[2] - width, shape[1] - height
        for (low, high), spare in zip(self._starts(shape), spares, strict=True):
            if anywhere((low < 0) | (high > spare)):
                return "whole"
        return "window"


@declared
class CenterCrop(Cropping):
    """Cut the central window of `size`, with `fill` around a smaller image. Also in eval mode.

    >>> ea.CenterCrop(1)(torch.arange(9.0).view(1, 3, 3))
    tensor([[[4.]]])
    """

    size: int | Sequence[int]
    _: KW_ONLY
    fill: Fill = 0
    _is_random = False
    _coordinates = 0

    def _starts(self, shape: Shapes) -> list[tuple[Side, Side]]:
        _, height, width = self._shape(shape)
        starts = self._start(shape[2] - width, 1), self._start(shape[1] - height, 0)
        return [(start, start) for start in starts]

    def _start(self, spare: Side, axis: int) -> Side:
        """Where the window begins, rounded as torchvision does when it cuts and when it pads."""
        return where(spare > 0, rounded(spare / 2), -(-spare // 2))


@declared
class Crop(Cropping):
    """Pad, then cut a window of `size` at a uniform position; in eval mode, at the centre.

    Args:
        padding: The margin that is added first, in pixels: one number, (left and right, top and
            bottom), or (left, top, right, bottom).
        pad_if_needed: Whether a side that is still shorter than the window gets what it lacks at
            both ends. Otherwise such an image is refused.

    >>> ea.Crop(24, padding=4)(torch.rand(8, 3, 32, 32)).shape
    torch.Size([8, 3, 24, 24])
    """

    size: int | Sequence[int]
    padding: int | Sequence[int] = 0
    pad_if_needed: bool = False
    _: KW_ONLY
    padding_mode: str = "zeros"
    fill: Fill = 0
    _coordinates = 2

    def _configure(self) -> None:
        super()._configure()
        self._all_margins = read_margins(self._named("padding"), self.padding)
        flag(self._named("pad_if_needed"), self.pad_if_needed)

    def _may_pad(self) -> bool:
        return self.pad_if_needed or any(self._all_margins)

    def _margins(self, shape: Shapes) -> tuple[Side, Side, Side, Side]:
        """The padding at the left, top, right and bottom."""
        left, top, right, bottom = self._all_margins
        if is_signal_axis(shape[2]):
            left = right = 0
        if is_signal_axis(shape[1]):
            top = bottom = 0
        if not self.pad_if_needed:
            return left, top, right, bottom
        height, width = output_size(self._named("size"), self.size, shape)
        across = larger(width - (shape[2] + left + right), 0)
        down = larger(height - (shape[1] + top + bottom), 0)
        return left + across, top + down, right + across, bottom + down

    def _shape(self, shape: Shapes) -> Shapes:
        channels, height, width = super()._shape(shape)
        if self.pad_if_needed:
            return channels, height, width
        left, top, right, bottom = self._margins(shape)
        padded = shape[1] + top + bottom, shape[2] + left + right
        is_too_small = (padded[0] < height) | (padded[1] < width)
        if anywhere(is_too_small):
            tall, wide = first_where(is_too_small, *padded)
            raise InvalidImageSizeError(
                f"Crop's size is {height}×{width}, larger than the padded image of {tall}×{wide} "
                "that can reach it. Pass a smaller size, more padding, or pad_if_needed=True."
            )
        return channels, height, width

    def _starts(self, shape: Shapes) -> list[tuple[Side, Side]]:
        _, height, width = self._shape(shape)
        left, top, right, bottom = self._margins(shape)
        return [(-left, shape[2] + right - width), (-top, shape[1] + bottom - height)]

    def _plan(self, spec: Spec) -> Step:
        step = super()._plan(spec)
        step.parts = partial(self._along_each_axis, spec)
        return step

    def _along_each_axis(self, spec: Spec) -> list[AnyStep]:
        _, height, width = self._shape(spec.shape)
        left, top, right, bottom = self._margins(spec.shape)
        options: Any = {"padding_mode": self.padding_mode, "fill": self.fill}
        across = Crop((spec.shape[1], width), (left, 0, right, 0), **options)
        down = Crop((height, width), (0, top, 0, bottom), **options)
        return [across._plan(spec), down._plan(across._output(spec))]

    def _eval_draw(self, source: Source, shape: Shapes) -> tuple[Tensor, ...]:
        centres = [low + rounded((high - low) / 2) for low, high in self._starts(shape)]
        return tuple(
            [each if isinstance(each, Tensor) else source.repeated(each) for each in centres]
        )
