"""Stages that give each sample a size of its own, and one that takes any size."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, replace
from typing import Any

import torch
from torch import Tensor

from ..._core.checks import option
from ..._core.distributions import Parameter, as_distribution
from ..._core.errors import InvalidArgumentError, InvalidImageSizeError, TooLargeError
from ..._core.sides import (
    Shapes,
    Side,
    Sides,
    anywhere,
    first_where,
    larger,
    rounded,
    smaller,
    truncated,
)
from ..._kernels.taps import INTERPOLATIONS
from ..._ops import steps
from ..._ops.operation import Spec
from ..._ops.resampling import ResizeWindow
from ..._ops.sizes import PossibleSizes, most_extreme
from ..._ops.steps import Tree
from ..arguments import declared
from ..deferring import SizesAfter
from .base import MAX_PIXELS, Fill, Interpolating, fitted, read_size
from .geometric import Geometric
from .rearrange import ANCHORS, CenterCrop
from .resize import Resize, resizing, whole_boxes


class Unshaped(Geometric):
    """A stage that works with each sample's own size even in a batch tensor, and so has no ordinary
    step. It takes no signals."""

    def _own_step(self, spec: Spec) -> Tree:
        is_batch = spec.sizes is None
        are_images = len(spec.shape) == 3 and 1 not in spec.shape[1:]
        if not are_images if is_batch else spec.possible_sizes().are_signals:
            raise InvalidImageSizeError(
                f"{type(self).__name__} got samples of shape {spec.shape}. Pass images "
                "(B, C, H, W); to stretch a signal, use Zoom or ResizedCrop."
            )
        return self._kept_step(spec, self._plan_for_sizes)


class Scaling(Unshaped):
    """Its first distribution is of a factor on the sides. A subclass gives `_lengths`."""

    def _lengths(self, sides: Sides, scale: Any) -> Sides:
        raise NotImplementedError

    def _size_at(self, sides: Sides, scale: Any) -> Sides:
        height, width = self._lengths(sides, scale)
        return larger(height, 1), larger(width, 1)

    def _largest_size(self, sides: Sides) -> Sides:
        """The largest scale decides whether the stage is refused, so that no draw does."""
        height, width = self._size_at(sides, self._drawn_from[0]._bounds()[1])
        is_too_large = height * width > MAX_PIXELS
        if anywhere(is_too_large):
            numbers = first_where(is_too_large, *sides, height, width)
            raise TooLargeError(
                "{!r} can take an image of {}×{} to {}×{}, past the limit of {:,} pixels. Pass a "
                "smaller scale.".format(self, *numbers, MAX_PIXELS)
            )
        return height, width

    def _scaled_sizes(self, sizes: PossibleSizes) -> PossibleSizes:
        low, high = self._drawn_from[0]._bounds()
        sides = (sizes.extremes[:, 0], sizes.extremes[:, 1])
        most = torch.stack(self._largest_size(sides), 1)
        if low == high:
            return replace(sizes, extremes=most)
        least = torch.stack(self._size_at(sides, low), 1)
        extremes = most_extreme(torch.cat([least, most]))
        are_complete = sizes.are_complete and torch.equal(*sides)  # a square stays one
        return replace(sizes, extremes=extremes, are_drawn=True, are_complete=are_complete)


class Rescaling(Scaling):
    """Resizes the whole image by a random factor.

    Args:
        interpolation: The filter: "nearest", "bilinear" or "bicubic".
    """

    scale: Parameter
    interpolation: str

    def _configure(self) -> None:
        option(self._named("interpolation"), self.interpolation, INTERPOLATIONS)
        self._drawn_from = (as_distribution(self._named("scale"), self.scale, 1),)
        low, high = self._drawn_from[0]._bounds()
        if not 0 < low <= high < torch.inf:
            raise InvalidArgumentError(
                f"{self._named('scale')} is {self.scale!r}. Pass factors above 0 with a largest "
                "one: a radius below 1, a pair such as (0.5, 2), or LogUniform."
            )

    def _sizes_after(self, sizes: PossibleSizes, spec: Spec) -> SizesAfter:
        return self._scaled_sizes(sizes)

    def _geometry(self, drawn: tuple[Tensor, ...], shape: Shapes) -> ResizeWindow:
        sides = shape[1], shape[2]
        self._largest_size(sides)
        size = self._size_at(sides, drawn[0])
        return resizing(whole_boxes(drawn[0], shape), shape, size, self.interpolation)


@declared
class RandomScale(Rescaling):
    """Resize by a random factor s, to round(H·s) × round(W·s), antialiased.

    In a batch, a later stage must bring the samples to one size.

    Args:
        scale: The factor s, which must stay above 0. A number r draws from 1 − r to 1 + r.

    >>> aug = ea.Compose([ea.RandomScale((0.5, 2)), ea.Crop(24, pad_if_needed=True)])
    >>> aug(torch.rand(8, 3, 32, 40)).shape
    torch.Size([8, 3, 24, 24])
    """

    scale: Parameter
    _: KW_ONLY
    interpolation: str = "bilinear"

    def _lengths(self, sides: Sides, scale: Any) -> Sides:
        return rounded(sides[0] * scale), rounded(sides[1] * scale)


@declared
class ScaleJitter(Rescaling):
    """Resize to a random multiple of what just fits into `size`, with the proportions kept.

    This is the large-scale jitter of Ghiasi and others (2021), with the sizes of torchvision's
    `ScaleJitter`.

    Args:
        size: A side or (height, width), in pixels. torchvision reads a pair as (width, height), so
            reverse one that was written for it.
        scale: The multiple, which must stay above 0. A number r draws from 1 − r to 1 + r.

    >>> ea.ScaleJitter(20, (2, 2))(torch.rand(3, 30, 60)).shape
    torch.Size([3, 20, 40])
    """

    size: int | Sequence[int]
    scale: Parameter = (0.1, 2)
    _: KW_ONLY
    interpolation: str = "bilinear"

    def _configure(self) -> None:
        super()._configure()
        self._size = read_size(self._named("size"), self.size)

    def _lengths(self, sides: Sides, scale: Any) -> Sides:
        scale = scale * smaller(self._size[0] / sides[0], self._size[1] / sides[1])
        # A side that is whole must not lose a pixel to round-off.
        return truncated(sides[0] * scale + 1e-9), truncated(sides[1] * scale + 1e-9)


class _ResizeInside(Resize):
    """Resizes to the largest sides of the image's own ratio that fit into `size`."""

    def _size_for(self, height: Side, width: Side) -> Sides:
        return fitted((height, width), self._size)


@declared
class _PadTo(CenterCrop):
    """Pads an image that fits into `size`."""

    _: KW_ONLY
    anchor: str = "center"

    def _start(self, spare: Side, axis: int) -> Side:
        return truncated(spare * ANCHORS[self.anchor][axis])


@declared
class Letterbox(Interpolating):
    """Scale to fit into `size`, antialiased, and pad the rest with `fill`. Also in eval mode.

    Args:
        size: The output's side or (height, width), in pixels.
        anchor: Where the image lies in the output: "center", "top_left", "top_right", "bottom_left"
            or "bottom_right".

    >>> ea.Letterbox(4)(torch.ones(1, 4, 8))[0, :, 0]
    tensor([0., 1., 1., 0.])
    """

    size: int | Sequence[int]
    fill: Fill = 0
    _: KW_ONLY
    interpolation: str = "bilinear"
    anchor: str = "center"
    _is_random = False

    def _configure(self) -> None:
        super()._configure()
        self._size = read_size(self._named("size"), self.size)
        option(self._named("anchor"), self.anchor, tuple(ANCHORS))
        # In a tuple, where they are no modules of its own.
        self._parts = (
            _ResizeInside(self._size, interpolation=self.interpolation),
            _PadTo(self._size, fill=self.fill, anchor=self.anchor),
        )

    def _own_step(self, spec: Spec) -> Tree:
        resize, pad = self._parts
        self._shape(spec.shape)
        self._check_axes(spec)
        spec = spec._replace(was_resized=True)
        if spec.sizes is not None:
            spec = spec._replace(sizes=replace(spec.sizes, are_signals=False))
        elif 1 in fitted((spec.shape[1], spec.shape[2]), self._size) + spec.shape[1:]:
            spec = spec._replace(sizes=spec.possible_sizes())  # or the parts would see a signal
        resized = resize._step(spec)
        return [resized, pad._step(steps.output(resized, spec))]
