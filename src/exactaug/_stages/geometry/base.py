"""What the stages that move pixels share: their matrices and their sizes."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from functools import partial
from typing import Any, NamedTuple

from torch import Tensor

from ... import _kernels
from ..._core.checks import is_integer, numbers, option, plain
from ..._core.distributions import learnt_tensors
from ..._core.errors import InvalidArgumentError, TooLargeError
from ..._core.tensors import Shape, constant, rows_of
from ..._kernels.taps import INTERPOLATIONS, PADDING_MODES, Sampling
from ..._ops.operation import Program, Spec
from ..._ops.resampling import Warp
from ..._ops.steps import Step
from ..arguments import declared
from ..base import Stage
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
    def of(xx: Entry, xy: Entry, yx: Entry, yy: Entry) -> "Inverse":
        """For the matrix that says where content goes."""
        determinant = xx * yy - xy * yx
        scale = 1 / (determinant + 1e-30 * (determinant == 0))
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
        amounts = [getattr(self, name) for name, it in self._strengths.items() if not it.is_chance]
        if self.interpolation == "nearest" and learnt_tensors(tuple(amounts)):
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


@declared
class Resampled(Interpolating):
    _: KW_ONLY
    interpolation: str = "bilinear"
    padding_mode: str = "zeros"
    fill: Fill = 0


class Warping(Interpolating):
    """An affine map of the plane, in one resampling. A subclass gives `_inverse`, whose values are
    plain numbers for a lone sample, if it `_takes_numbers`."""

    _takes_numbers = True
    _in_a_run: str | None = "warp"

    def _inverse(self, values: Sequence[Entry], shape: Shape) -> Inverse:
        raise NotImplementedError

    def _reach(self, shape: Shape) -> str:
        return "any"

    def _operations(self, drawn: tuple[Tensor, ...], spec: Spec) -> Program:
        return self._warp(spec.shape, self._sampling(spec.shape), self._reach(spec.shape), drawn)

    def _plan(self, spec: Spec) -> Step:
        step, shape = super()._plan(spec), spec.shape
        step.operations = partial(self._warp, shape, self._sampling(shape), self._reach(shape))
        return step

    def _warp(self, shape: Shape, sampling: Sampling, reach: str, drawn: Any) -> Program:
        values = (self._takes_numbers and _kernels.as_numbers(drawn)) or drawn
        matrices = pixel_matrices(self._inverse(values, shape), shape, sampling.size, drawn[0])
        return [Warp(shape, matrices, sampling, reach)]


def read_fill(name: str, fill: Any) -> tuple[float, ...]:
    """Empty for black."""
    values = numbers(name, 0 if fill is None else fill)
    if max(map(abs, values)) > _LARGEST_FILL:
        raise InvalidArgumentError(f"{name} is {fill!r}. Pass intensities from 0 to 1, not bytes.")
    return values if any(values) else ()


def pixel_matrices(inverse: Inverse, shape: Shape, size: tuple[int, int], like: Tensor) -> Tensor:
    """(B, 2, 3): from an output pixel's (x, y, 1) to the input position that it shows.

    Counted from the centres, a row (a, b, c) reads a·x + b·y − c. The matrix in pixels is affine in
    those six entries.
    """
    xx, xy, yx, yy, dx, dy = inverse
    if shape[2] == 1:
        xx, xy, dx = 1.0, 0.0, 0.0
    if shape[1] == 1:
        yx, yy, dy = 0.0, 1.0, 0.0
    entries = (xx, xy, _dot(xx, dx, xy, dy), yx, yy, _dot(yx, dx, yy, dy))
    # An operation on a small tensor costs more than its arithmetic, so each entry gets only one.
    are_known = [isinstance(entry, (int, float)) for entry in entries]
    known = [entry if is_known else 0 for entry, is_known in zip(entries, are_known, strict=True)]
    x, y = (size[1] - 1) / 2, (size[0] - 1) / 2
    halves = (*known[:3], shape[2]), (*known[3:], shape[1])
    rows = tuple([(a, b, (side - 1) / 2 - a * x - b * y - c) for a, b, c, side in halves])
    if all(are_known):
        return rows_of(rows, like)
    matrices = constant((rows,), like)
    for place, entry in enumerate(entries):
        if isinstance(entry, Tensor):
            row = ((1, 0, -x), (0, 1, -y), (0, 0, -1))[place % 3]
            effect = (row, (0, 0, 0)) if place < 3 else ((0, 0, 0), row)
            matrices = matrices.addcmul(constant(effect, like), entry.view(-1, 1, 1))
    return matrices


def _dot(a: Entry, x: Entry, b: Entry, y: Entry) -> Entry:
    """a·x + b·y, with no work for a plain 0 or 1."""
    total: Any = None
    for factor, value in ((a, x), (b, y)):
        if not (_is(value, 0) or _is(factor, 0)):
            term = value if _is(factor, 1) else factor * value
            total = term if total is None else total + term
    return 0.0 if total is None else total


def _is(entry: Entry, number: int) -> bool:
    return isinstance(entry, (int, float)) and entry == number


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


def fitted(sides: Sequence[int], size: tuple[int, int]) -> tuple[int, int]:
    """The largest sides of the same ratio that fit into `size`."""
    scale = min(size[0] / sides[0], size[1] / sides[1])
    return max(round(sides[0] * scale), 1), max(round(sides[1] * scale), 1)


def output_size(name: str, size: Any, shape: Shape) -> tuple[int, int]:
    """The (height, width) that `size` asks for. One number leaves a signal's height at 1."""
    if not isinstance(size, tuple) or len(size) == 1:
        side = size[0] if isinstance(size, tuple) else size
        size = (1 if shape[1] == 1 < shape[2] else side, 1 if shape[2] == 1 < shape[1] else side)
    if size[0] * size[1] > MAX_PIXELS:
        raise TooLargeError(f"{name} is {size!r}, past the limit of {MAX_PIXELS:,} pixels.")
    return size
