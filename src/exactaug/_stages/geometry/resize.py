"""Antialiased resizing, of the whole image or of a random window."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Any

import torch
from torch import Tensor

from ..._core.checks import integer, option
from ..._core.distributions import Uniform, fixed
from ..._core.errors import InvalidArgumentError
from ..._core.sides import (
    Shapes,
    Side,
    Sides,
    is_signal_axis,
    larger,
    largest,
    smaller,
    truncated,
    where,
)
from ..._kernels.reference.draws import central_boxes, placed
from ..._kernels.taps import INTERPOLATIONS
from ..._ops.operation import Spec
from ..._ops.randomness import Source
from ..._ops.resampling import ResizeWindow
from ..arguments import declared
from ..rectangles import TRIES, Rectangles, size_chances, sizes_at
from .base import output_size, read_size
from .geometric import Geometric, own_sizes, sides_table


def resizing(boxes: Tensor, shape: Shapes, size: Shapes, interpolation: str) -> ResizeWindow:
    """The operation that takes `boxes` (B, 2, 2) of samples of this shape to this size."""
    sizes = own_sizes(shape, size)
    table = Source(boxes.shape[0], boxes.device).repeated(size) if sizes is None else sizes
    windows = ResizeWindow.windows_for(boxes, table)
    height, width = largest(size)
    return ResizeWindow(largest(shape), windows, (height, width), interpolation, sizes=sizes)


def whole_boxes(like: Tensor, shape: Shapes) -> Tensor:
    """(B, 2, 2), which hold all of each image. `like` has a row for each."""
    sides = sides_table(Source(like.shape[0], like.device), shape[1:])
    return torch.stack([torch.zeros_like(sides), sides], 2)


class Resizing(Geometric):
    """A stage that resizes a box of each image to the size that its `_shape` says.

    Args:
        interpolation: The filter: "nearest", "bilinear" or "bicubic".
    """

    size: int | Sequence[int]
    interpolation: str

    def _configure(self) -> None:
        self._size = read_size(self._named("size"), self.size)
        option(self._named("interpolation"), self.interpolation, INTERPOLATIONS)

    def _boxes(self, drawn: Any, shape: Shapes) -> Tensor:
        raise NotImplementedError

    def _geometry(self, drawn: Any, shape: Shapes) -> ResizeWindow:
        return resizing(
            self._boxes(drawn, shape), shape, self._shape(shape)[1:], self.interpolation
        )


@declared
class Resize(Resizing):
    """Resize the whole image, antialiased. It also runs in eval mode.

    Args:
        size: The output's (height, width) in pixels. One number is the shorter side, with the
            proportions kept, or a signal's length.
        max_size: With one number for `size`, the most pixels that the longer side may have. The
            shorter side then shrinks to keep the proportions.

    >>> ea.Resize(20)(torch.rand(8, 3, 40, 60)).shape
    torch.Size([8, 3, 20, 30])
    """

    size: int | Sequence[int]
    _: KW_ONLY
    max_size: int | None = None
    interpolation: str = "bilinear"
    _is_random = False
    _drawn_from = (fixed(0),)

    def _configure(self) -> None:
        super()._configure()
        self._is_pair = isinstance(self.size, tuple) and len(self.size) == 2
        if self.max_size is not None and self._is_pair:
            raise InvalidArgumentError(
                f"Resize's max_size came with the size {self.size}. Pass only the shorter side."
            )
        if self.max_size is not None:
            integer(self._named("max_size"), self.max_size, self._size[0])

    def _size_for(self, height: Side, width: Side) -> Sides:
        if self._is_pair:
            return self._size
        shorter: Side = self._size[0]
        longer = truncated(shorter * larger(height, width) / smaller(height, width))
        if self.max_size is not None:
            shrunk = larger(truncated(self.max_size * shorter / longer), 1)
            shorter = where(longer > self.max_size, shrunk, shorter)
            longer = smaller(longer, self.max_size)
        is_wide = height <= width
        return where(is_wide, shorter, longer), where(is_wide, longer, shorter)

    def _shape(self, shape: Shapes) -> Shapes:
        channels, height, width = super()._shape(shape)
        is_signal = is_signal_axis(height) or is_signal_axis(width)
        size = self.size if is_signal else self._size_for(height, width)
        return (channels, *output_size(self._named("size"), size, shape))

    def _boxes(self, drawn: tuple[Tensor, ...], shape: Shapes) -> Tensor:
        return whole_boxes(drawn[0], shape)


@declared
class ResizedCrop(Resizing):
    """Cut a window of random area and aspect ratio, and resize it to `size`, antialiased.

    The distribution is torchvision's `RandomResizedCrop`. Eval mode takes the largest central
    window of the output's shape.

    Args:
        size: The output's (height, width) in pixels. One number is a square's side, or a signal's
            length.
        scale: The least and the greatest share of the image's area that the window takes, or of a
            signal's length. The share is uniform between them.
        ratio: The least and the greatest width over height of the window. It is log-uniform between
            them.

    >>> ea.ResizedCrop(16)(torch.rand(8, 3, 40, 30)).shape
    torch.Size([8, 3, 16, 16])
    """

    size: int | Sequence[int]
    scale: tuple[float, float] = (0.08, 1)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)
    _: KW_ONLY
    interpolation: str = "bilinear"
    _coordinates = 2 * TRIES + 2

    def _configure(self) -> None:
        super()._configure()
        self._rectangles = Rectangles.read(type(self).__name__, self.scale, self.ratio)

    def _shape(self, shape: Shapes) -> Shapes:
        return (super()._shape(shape)[0], *output_size(self._named("size"), self.size, shape))

    def _draw(self, source: Source, spec: Spec) -> Tensor:
        _, height, width = spec.shape
        sides = sides_table(source, (height, width))
        if is_signal_axis(height) or is_signal_axis(width):
            (share,) = source.values([Uniform(*self._rectangles.scale)])
            sizes = torch.minimum((share[:, None] * sides).round().clamp(min=1), sides)
            return placed(sizes, sides, source.cube(2))
        if not source.has_points:
            return self._rectangles.boxes(source, sides)
        chances = size_chances(self._rectangles, height * width, 1, (width + 1, height + 1))
        sizes, found = sizes_at(chances.T, source.cube(2))
        fallback = central_boxes(sides, *self._rectangles.ratio)
        return torch.where(found[:, None, None], placed(sizes, sides, source.cube(2)), fallback)

    def _eval_draw(self, source: Source, shape: Shapes) -> Tensor:
        _, height, width = shape
        if not (is_signal_axis(height) or is_signal_axis(width)):
            _, height, width = self._shape(shape)
        return central_boxes(sides_table(source, shape[1:]), width / height, width / height)

    def _boxes(self, drawn: Tensor, shape: Shapes) -> Tensor:
        return drawn
