"""What the stages that move pixels share: their matrices and their sizes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._core.checks import is_integer, numbers, option, plain
from ..._core.distributions import learnt_tensors
from ..._core.errors import InvalidArgumentError, TooLargeError
from ..._core.tensors import Shape, constant
from ..._kernels.taps import INTERPOLATIONS, PADDING_MODES, Sampling
from ..._ops.operation import Program, Spec
from ..._ops.resampling import Warp
from ..base import DrawnStage, Stage
from ..colour.linear import check_channels

MAX_PIXELS = 2**28
# Normalised images may want a fill outside 0 to 1, but a larger one was meant as a byte.
_LARGEST_FILL = 10
Entry = Tensor | float
Fill = float | Sequence[float]


class Inverse(NamedTuple):
    """Where an output pixel reads: input = [[xx, xy], [yx, yy]]·(output − (dx, dy)), both
    measured from their image's centre. (dx, dy) is thus how far the content moves."""

    xx: Entry = 1.0
    xy: Entry = 0.0
    yx: Entry = 0.0
    yy: Entry = 1.0
    dx: Entry = 0.0
    dy: Entry = 0.0

    @staticmethod
    def of(xx: Entry, xy: Tensor, yx: Tensor, yy: Entry) -> "Inverse":
        """For the matrix that says where content goes."""
        determinant = xx * yy - xy * yx
        scale = 1 / torch.where(determinant == 0, 1e-30, determinant)
        return Inverse(yy * scale, -xy * scale, -yx * scale, xx * scale)


class Interpolating(Stage):
    """How a stage reads between the pixels and outside the image."""

    interpolation = "nearest"
    padding_mode = "zeros"
    fill: Fill = 0

    def _configure(self) -> None:
        option(self._named("interpolation"), self.interpolation, INTERPOLATIONS)
        option(self._named("padding_mode"), self.padding_mode, PADDING_MODES)
        self._fill = read_fill(self._named("fill"), self.fill)
        learnt = [name for name, each in self._strengths.items() if not each.is_chance]
        if self.interpolation == "nearest" and learnt_tensors(
            tuple([getattr(self, n) for n in learnt])
        ):
            raise InvalidArgumentError(
                f"{type(self).__name__} has no gradient with nearest interpolation. Use bilinear."
            )
        if self._fill and self.padding_mode != "zeros":
            raise InvalidArgumentError(
                f"{self._named('fill')} came with the padding {self.padding_mode!r}. Pass only one."
            )
        self._keeps_range = self.interpolation != "bicubic" and all(0 <= v <= 1 for v in self._fill)

    def _shape(self, shape: Shape) -> Shape:
        check_channels(self._named("fill"), len(self._fill) or 1, super()._shape(shape))
        return shape

    def _sampling(self, shape: Shape) -> Sampling:
        _, height, width = self._shape(shape)
        return Sampling((height, width), self.interpolation, self.padding_mode, self._fill)


class Warping(Interpolating, DrawnStage):
    """An affine map of the plane, in one resampling. A subclass gives `_inverse`."""

    def _inverse(self, values: tuple[Tensor, ...], shape: Shape) -> Inverse:
        raise NotImplementedError

    def _reach(self, shape: Shape) -> str:
        return "any"

    def _operations(self, drawn: tuple[Tensor, ...], spec: Spec) -> Program:
        shape, sampling = spec.shape, self._sampling(spec.shape)
        matrices = pixel_matrices(self._inverse(drawn, shape), shape, sampling.size, drawn[0])
        return [Warp(shape, matrices, sampling, self._reach(shape))]


def read_fill(name: str, fill: Any) -> tuple[float, ...]:
    """Empty for black."""
    values = numbers(name, 0 if fill is None else fill)
    if max(map(abs, values)) > _LARGEST_FILL:
        raise InvalidArgumentError(f"{name} is {fill!r}. Pass intensities from 0 to 1, not bytes.")
    return values if any(values) else ()


def pixel_matrices(inverse: Inverse, shape: Shape, size: tuple[int, int], like: Tensor) -> Tensor:
    """(B, 2, 3): from an output pixel's (x, y, 1) to the input position that it shows."""
    xx, xy, yx, yy, dx, dy = inverse
    _, height, width = shape
    if width == 1:
        xx, xy, dx = 1.0, 0.0, 0.0
    if height == 1:
        yx, yy, dy = 0.0, 1.0, 0.0
    x, y = dx + (size[1] - 1) / 2, dy + (size[0] - 1) / 2
    x0, y0 = _less((width - 1) / 2, (xx, x), (xy, y)), _less((height - 1) / 2, (yx, x), (yy, y))
    entries = [
        entry if isinstance(entry, Tensor) else constant(entry, like, like.shape[0])
        for entry in (xx, xy, x0, yx, yy, y0)
    ]
    return torch.stack(entries, 1).view(-1, 2, 3)


def _less(start: float, first: tuple[Entry, Entry], second: tuple[Entry, Entry]) -> Entry:
    """`start` less two products. An operation on a small tensor costs more than its arithmetic,
    so those with a plain zero are left out."""
    products = [a * b for a, b in (first, second) if isinstance(a, Tensor) or a]
    return start - (products[0] + products[1] if products[1:] else products[0])


def read_size(name: str, size: Any) -> tuple[int, int]:
    """One side or (height, width), as a pair."""
    size = plain(size)
    sides = size if isinstance(size, tuple) else (size,)
    if len(sides) not in (1, 2) or not all(is_integer(side) and side > 0 for side in sides):
        raise InvalidArgumentError(
            f"{name} is {size!r}. Pass a whole number above 0, or a pair (height, width)."
        )
    if (len(sides) == 2 and sides[0] * sides[1] > MAX_PIXELS) or max(sides) > MAX_PIXELS:
        raise TooLargeError(f"{name} is {size!r}, past the limit of {MAX_PIXELS:,} pixels.")
    return sides[0], sides[-1]


def output_size(name: str, size: Any, shape: Shape) -> tuple[int, int]:
    """The (height, width) that `size` asks for. One number leaves a signal's height at 1."""
    if not isinstance(size, tuple) or len(size) == 1:
        side = size[0] if isinstance(size, tuple) else size
        size = (1 if shape[1] == 1 < shape[2] else side, 1 if shape[2] == 1 < shape[1] else side)
    if size[0] * size[1] > MAX_PIXELS:
        raise TooLargeError(f"{name} is {size!r}, past the limit of {MAX_PIXELS:,} pixels.")
    return size
