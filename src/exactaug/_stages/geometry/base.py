"""What the stages that move pixels share: how they read pixels, and their sizes."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from functools import partial
from typing import Any

from torch import Tensor

from ... import _kernels
from ..._core.checks import is_integer, numbers, option, plain
from ..._core.distributions import learnt_tensors
from ..._core.errors import InvalidArgumentError, TooLargeError
from ..._core.sides import (
    Shapes,
    Sides,
    anywhere,
    first_where,
    is_signal_axis,
    larger,
    largest,
    rounded,
    smaller,
)
from ..._kernels.taps import INTERPOLATIONS, PADDING_MODES, Sampling
from ..._ops.operation import Spec
from ..._ops.resampling import Warp
from ..._ops.steps import Step
from ..arguments import declared
from ..base import Stage
from ..colour.linear import check_channels
from .geometric import Geometric, own_sizes
from .matrices import Entry, Inverse, lone_matrix, matrices_for_each, pixel_matrices

MAX_PIXELS = 2**28
Fill = float | Sequence[float]


class Interpolating(Stage):
    """How a stage reads between the pixels and outside the image.

    Args:
        interpolation: How values between pixels are read: "nearest", "bilinear" or "bicubic".
        padding_mode: What lies outside the image: "zeros" for the `fill`, "border" for the nearest
            edge pixel, "reflection" for a mirror image that repeats the edge pixel, "mirror" for
            one that does not, or "wrap" for the opposite side.
        fill: The value outside the image: one number, or one for each channel. It is from 0 to 1
            for uint8 and uint16. For other dtypes, and within a `value_range`, it is in the data's
            units.
    """

    interpolation = "nearest"
    padding_mode = "zeros"
    fill: Fill = 0
    _takes_any_scale = True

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

    def _shape(self, shape: Shapes) -> Shapes:
        check_channels(self._named("fill"), len(self._fill) or 1, super()._shape(shape))
        return shape

    def _sampling(self, shape: Shapes) -> Sampling:
        _, height, width = largest(self._shape(shape))
        return Sampling((height, width), self.interpolation, self.padding_mode, self._fill)


@declared
class Resampled(Interpolating):
    _: KW_ONLY
    interpolation: str = "bilinear"
    padding_mode: str = "zeros"
    fill: Fill = 0


class Warping(Interpolating, Geometric):
    """An affine map of the plane, in one resampling. A subclass gives `_inverse`, whose values are
    plain numbers for a lone sample, if it `_takes_numbers`."""

    _takes_numbers = True

    @property
    def _takes_any_sizes(self) -> bool:  # type: ignore[override]
        return self._takes_numbers

    def _inverse(self, values: Sequence[Entry], shape: Shapes) -> Inverse:
        raise NotImplementedError

    def _kind(self, shape: Shapes) -> str:
        """That of its `Warp`."""
        return "any"

    def _drawn_size(self, drawn: tuple[Tensor, ...], shape: Shapes) -> Shapes:
        """The output's sides, for samples with sides of their own."""
        return self._shape(shape)[1:]

    def _geometry(self, drawn: tuple[Tensor, ...], shape: Shapes) -> Warp:
        sampling = self._sampling(shape)
        if not isinstance(shape[1], Tensor):
            return self._warp(shape, sampling, self._kind(shape), drawn)[0]
        size = self._drawn_size(drawn, shape)
        height, width = largest(size)
        sampling = sampling._replace(size=(height, width))
        matrices = matrices_for_each(self._inverse(drawn, shape), shape[1:], size)
        sizes = own_sizes(shape, size)
        return Warp(largest(shape), matrices, sampling, self._kind(shape), sizes=sizes)

    def _plan(self, spec: Spec) -> Step:
        step, shape = super()._plan(spec), spec.shape
        step.operations = partial(self._warp, shape, self._sampling(shape), self._kind(shape))
        return step

    def _warp(self, shape: Shapes, sampling: Sampling, kind: str, drawn: Any) -> list[Warp]:
        """For samples of one size, with all that depends on the shape alone worked out before."""
        lone = self._takes_numbers and _kernels.as_numbers(drawn)
        inverse = self._inverse(lone or drawn, shape)
        matrices = (lone_matrix if lone else pixel_matrices)(
            inverse, shape, sampling.size, drawn[0]
        )
        return [Warp(shape, matrices, sampling, kind)]

    def _may_pad(self) -> bool:
        return True


def read_fill(name: str, fill: Any) -> tuple[float, ...]:
    """Empty for zeros."""
    values = numbers(name, 0 if fill is None else fill)
    return values if any(values) else ()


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


def fitted(sides: Sides, size: tuple[int, int]) -> Sides:
    """The largest sides of the same ratio that fit into `size`."""
    scale = smaller(size[0] / sides[0], size[1] / sides[1])
    return larger(rounded(sides[0] * scale), 1), larger(rounded(sides[1] * scale), 1)


def output_size(name: str, size: Any, shape: Shapes) -> Sides:
    """The (height, width) that `size` asks for. One number leaves a signal's height at 1."""
    if not isinstance(size, tuple) or len(size) == 1:
        side = size[0] if isinstance(size, tuple) else size
        is_row, is_column = is_signal_axis(shape[1]), is_signal_axis(shape[2])
        size = (1 if is_row and not is_column else side, 1 if is_column and not is_row else side)
    is_too_large = size[0] * size[1] > MAX_PIXELS
    if anywhere(is_too_large):
        asked = tuple(first_where(is_too_large, *size))
        raise TooLargeError(f"{name} is {asked}, past the limit of {MAX_PIXELS:,} pixels.")
    return size
