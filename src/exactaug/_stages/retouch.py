"""Stages that work on a pixel's surroundings: local contrast, a median, a smear and a codec."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import ClassVar

import torch
from torch import Tensor

from .._core.checks import integer
from .._core.distributions import Parameter, WholeNumbers, as_distribution, whole_numbers
from .._core.errors import InvalidArgumentError, TooLargeError
from .._core.tensors import Shape
from .._kernels import jpeg, whole
from .._ops.operation import Program, Spec
from .._ops.whole import Retouch, Smear
from .arguments import Strength, declared
from .base import Stage
from .colour.linear import grey_or_rgb
from .geometry.base import read_size

MAX_GRID = 64
MAX_MEDIAN = 99
MAX_LENGTH = 255


@declared
class CLAHE(Stage):
    """Flatten the histogram in each tile of a grid, and blend between the tiles.

    The pixels are OpenCV's, in 256 levels. In colour it works on the lightness of `L*a*b*`.

    Args:
        clip: No level of a tile counts more than this many times the average, which limits the gain
            in contrast. A number fixes it.
        grid: How many tiles each axis has, up to 64: one number, or (rows, columns).

    >>> dull = torch.rand(1, 64, 64) / 4
    >>> bool(ea.CLAHE(grid=2)(dull).std() > 2 * dull.std())
    True
    """

    clip: Parameter = 2
    grid: int | Sequence[int] = 8
    _needs_unit = True

    def _configure(self) -> None:
        clips = as_distribution(self._named("clip"), self.clip, None)
        self._drawn_from = (clips,)
        if clips._bounds()[0] <= 0:
            raise InvalidArgumentError(
                f"CLAHE's clip is {self.clip!r}. Keep it above 0; from 256 up nothing is clipped."
            )
        self._grid = read_size(self._named("grid"), self.grid)
        integer(self._named("grid"), max(self._grid), 1, MAX_GRID)

    def _shape(self, shape: Shape) -> Shape:
        return grey_or_rgb("CLAHE", super()._shape(shape))

    def _operations(self, drawn: tuple[Tensor, ...], spec: Spec) -> Program:
        settings = (0, math.inf), (self._grid,)
        return [
            Retouch(
                spec.shape, whole.clahe, drawn[0], *settings, takes_bytes=True, counts_levels=True
            )
        ]


@declared
class MedianBlur(Stage):
    """Each channel's median over a square, with the edge repeated, as in OpenCV.

    Args:
        size: The square's side in pixels, which is odd and at most 99: a number, a pair that
            includes both ends, or a `Choice`.

    >>> ea.MedianBlur(3)(torch.tensor([[[0.0, 0, 9, 0, 1, 1]]]))
    tensor([[[0., 0., 0., 1., 1., 1.]]])
    """

    size: WholeNumbers
    _takes_any_scale = True

    def _configure(self) -> None:
        sizes = whole_numbers(self._named("size"), self.size, MAX_MEDIAN, are_odd=True)
        self._drawn_from = (sizes,)
        self._sizes = tuple(sizes._atoms()[0])

    def _operations(self, drawn: tuple[Tensor, ...], spec: Spec) -> Program:
        return [Retouch(spec.shape, whole.median, drawn[0], (1, MAX_MEDIAN), (self._sizes,))]


@declared
class JPEG(Stage):
    """Encode as a JPEG file, and decode again. The codec runs on the CPU.

    Args:
        quality: From 1, the worst, to 100: a whole number, a pair that includes both ends, or a
            `Choice`.

    >>> ea.JPEG((30, 90))(torch.rand(8, 3, 32, 32)).shape
    torch.Size([8, 3, 32, 32])
    """

    quality: WholeNumbers
    _needs_unit = True

    def _configure(self) -> None:
        self._drawn_from = (whole_numbers(self._named("quality"), self.quality, 100),)

    def _shape(self, shape: Shape) -> Shape:
        if max(super()._shape(shape)[1:]) > jpeg.LONGEST_SIDE:
            raise TooLargeError(
                f"JPEG got images of shape {shape}, and the format ends at {jpeg.LONGEST_SIDE:,} "
                "pixels a side. Resize or crop them first."
            )
        return grey_or_rgb("JPEG", shape)

    def _operations(self, drawn: tuple[Tensor, ...], spec: Spec) -> Program:
        return [Retouch(spec.shape, _recompressed, drawn[0], (1, 100), takes_bytes=True)]


@declared
class MotionBlur(Stage):
    """Average along a line that is centred on each pixel. Borders are mirrored.

    The line is read bilinearly, at steps of one pixel.

    Args:
        length: The line's length in pixels, up to 255. At 1 or less nothing changes. A number fixes
            it.
        degrees: The line's angle, counter-clockwise from the horizontal. A number r draws from −r
            to r, so the default gives every direction.

    >>> ea.MotionBlur(3, degrees=0)(torch.tensor([[[0.0, 0, 3, 0, 0]]]))
    tensor([[[0., 1., 1., 1., 0.]]])
    """

    length: Parameter
    _: KW_ONLY
    degrees: Parameter = 90
    _strengths: ClassVar = {"length": Strength(max_strength=MAX_LENGTH, in_pixels=True)}
    _takes_any_scale = True

    def _configure(self) -> None:
        lengths = as_distribution(self._named("length"), self.length, None)
        if lengths._bounds()[0] < 0 or lengths._bounds()[1] > MAX_LENGTH:
            raise InvalidArgumentError(
                f"MotionBlur's length is {self.length!r}. Keep it between 0 and {MAX_LENGTH}."
            )
        self._drawn_from = (lengths, as_distribution(self._named("degrees"), self.degrees))

    def _operations(self, drawn: tuple[Tensor, ...], spec: Spec) -> Program:
        lengths = drawn[0][:, None].clamp(min=1)
        radians = drawn[1][:, None].deg2rad()
        longest = min(max(self._drawn_from[0]._bounds()[1], 1), MAX_LENGTH)
        radius = math.ceil((longest - 1) / 2)
        steps = torch.arange(-radius, radius + 1, device=lengths.device)
        covered = ((lengths + 1) / 2 - steps.abs()).clamp(0, 1)
        shifts = torch.stack([steps * radians.cos(), -steps * radians.sin()], 2)
        return [Smear(spec.shape, shifts, covered / covered.sum(1, keepdim=True))]


def _recompressed(images: Tensor, qualities: Tensor) -> Tensor:
    """As a decorator, `disable` would load the compiler with the library."""
    if torch.compiler.is_compiling():
        return torch.compiler.disable(jpeg.recompress)(images, qualities)
    return jpeg.recompress(images, qualities)
