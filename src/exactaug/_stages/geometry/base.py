"""What the stages that move pixels share: their one hook, their matrices and their sizes."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ... import _kernels
from ..._core.checks import is_integer, numbers, option, plain
from ..._core.distributions import learnt_tensors
from ..._core.errors import InvalidArgumentError, TooLargeError
from ..._core.labels import map_tensors
from ..._core.sides import (
    Shapes,
    Sides,
    anywhere,
    as_table,
    first_where,
    is_signal_axis,
    larger,
    largest,
    rounded,
    smaller,
)
from ..._core.tensors import CPU, constant, rows_of, sent
from ..._kernels.taps import INTERPOLATIONS, PADDING_MODES, Sampling
from ..._ops.control import Arrival
from ..._ops.operation import Program, Spec
from ..._ops.randomness import Recorded, Source
from ..._ops.resampling import Movement, Warp
from ..._ops.sizes import PossibleSizes
from ..._ops.steps import Step, Tree
from ..._ops.targets.base import Target
from ..arguments import declared
from ..base import Stage
from ..colour.linear import check_channels
from ..deferring import SizesAfter, deferred, varying_step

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


class Geometric(Stage):
    """A stage that moves pixels, and states its geometry once for any sizes.

    A subclass gives `_geometry`. In the shapes that its hooks get, the height and width are plain
    integers if the samples have one size, and else tensors with a value for each sample. The
    functions of `_core/sides.py` work on both.
    """

    _takes_any_sizes = True
    """False if its hooks need plain integers, as a user's code does."""
    _coordinates: int | None = None
    """If its draw depends on the size: how many uniform numbers that draw takes at most."""
    _needs_instances = False

    def _geometry(self, drawn: Any, shape: Shapes) -> Movement:
        """What a draw does to samples of this shape."""
        raise NotImplementedError

    def _eval_draw(self, source: Source, shape: Shapes) -> Any:
        """The draw that eval mode takes in place of a random one. None does nothing."""
        return None

    def _operations(self, drawn: Any, spec: Spec) -> Program:
        return [self._geometry(drawn, spec.shape)]

    def _eval_operations(self, spec: Spec) -> Program:
        drawn = self._eval_draw(Source(spec.samples, spec.device), spec.shape)
        return [] if drawn is None else self._operations(drawn, spec)

    def _sizes_after(self, sizes: PossibleSizes, spec: Spec) -> SizesAfter:
        if sizes.are_signals or not self._takes_any_sizes:
            return sizes
        _, height, width = self._shape((spec.shape[0], *sizes.extremes.unbind(1)))
        if isinstance(height, Tensor):
            return replace(sizes, extremes=torch.stack([height, width], 1))
        return height, width

    def _plan_for_sizes(self, spec: Spec) -> Tree:
        """Its draw is the ordinary one or, if that depends on the size, the uniform numbers that
        it would take. All the samples then go through `_geometry` at once."""
        sizes = spec.possible_sizes()
        if sizes.are_signals or not self._takes_any_sizes:
            return super()._plan_for_sizes(spec)
        self._check_axes(spec)
        unknown = (spec.shape[0], *sizes.extremes[:0].unbind(1))
        is_off = self._is_random and not self._is_training(spec)
        acts_in_eval = type(self)._eval_draw is not Geometric._eval_draw
        distributions = None
        if not is_off and self._coordinates is None and type(self)._draw is Stage._draw:
            distributions = self._distributions(unknown)
        elif not is_off and self._coordinates == 0:
            distributions = ()

        def draw(source: Source) -> Any:
            if is_off:
                return None
            if self._coordinates is None:
                return self._draw(source, spec._replace(shape=unknown))
            return (source.cube(self._coordinates),) if self._coordinates else ()

        def operations(drawn: Any, step: Step) -> Program:
            if drawn is None and not acts_in_eval:
                return []
            return deferred(
                step,
                drawn,
                name=type(self).__name__,
                mixers=self._mixers(),
                resolve=partial(self._resolved, spec),
                takes_any_sizes=True,
                may_use_threads=self._is_plain(),
                example=partial(self._padding_example, spec),
                needs_instances=self._needs_instances,
            )

        after = sizes if is_off and not acts_in_eval else self._sizes_after(sizes, spec)
        return varying_step(spec, after, draw, operations, distributions)

    def _resolved(
        self, spec: Spec, drawn: Any, samples: Arrival, targets: Sequence[Target]
    ) -> Program:
        """The movement, once the samples have arrived. It is worked out on the CPU, since the host
        must know the sizes in any case."""
        shape = (samples.shape[0], *_on_host(samples.result_sizes()).unbind(1))
        drawn = map_tensors(_on_host, drawn)
        if drawn is None:
            drawn = self._eval_draw(Source(samples.count, CPU), shape)
        elif self._coordinates is not None:
            units = drawn[0] if drawn else shape[1].new_empty(samples.count, 0)
            drawn = self._draw(Recorded(units), spec._replace(shape=shape, device=CPU))
        movement = self._geometry(self._given_targets(drawn, shape, targets, spec), shape)
        if spec.device == CPU:
            return [movement]
        return [movement.mapped(lambda table: sent(table, spec.device))]

    def _given_targets(
        self, drawn: Any, shape: Shapes, targets: Sequence[Target], spec: Spec
    ) -> Any:
        """The draw, for a stage whose geometry also depends on where the objects are."""
        return drawn

    def _padding_example(self, spec: Spec) -> Program:
        """A warp with its padding, by which instances are refused if that repeats objects."""
        return []


def _on_host(table: Tensor) -> Tensor:
    return table.to(CPU).double() if table.is_floating_point() else table.to(CPU)


def sides_table(source: Source, sides: Sides) -> Tensor:
    """(B, 2), for the samples of a source."""
    if isinstance(sides[0], Tensor):
        return as_table(sides, source.count)
    return source.repeated(tuple(sides))


def own_sizes(shape: Shapes, size: Sides) -> Tensor | None:
    """The `sizes` of a movement that takes samples of this shape to this size."""
    return as_table(size, len(shape[1])) if isinstance(shape[1], Tensor) else None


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

    def _geometry(self, drawn: tuple[Tensor, ...], shape: Shapes) -> Warp:
        size, sampling = self._shape(shape)[1:], self._sampling(shape)
        if not isinstance(shape[1], Tensor):
            return self._warp(shape, sampling, self._kind(shape), drawn)[0]
        matrices = _matrices_for_each(self._inverse(drawn, shape), shape[1:], size)
        sizes = own_sizes(shape, size)
        return Warp(largest(shape), matrices, sampling, self._kind(shape), sizes=sizes)

    def _plan(self, spec: Spec) -> Step:
        step, shape = super()._plan(spec), spec.shape
        step.operations = partial(self._warp, shape, self._sampling(shape), self._kind(shape))
        return step

    def _warp(self, shape: Shapes, sampling: Sampling, kind: str, drawn: Any) -> list[Warp]:
        """For samples of one size, with all that depends on the shape alone worked out before."""
        values = (self._takes_numbers and _kernels.as_numbers(drawn)) or drawn
        matrices = pixel_matrices(self._inverse(values, shape), shape, sampling.size, drawn[0])
        return [Warp(shape, matrices, sampling, kind)]

    def _may_pad(self) -> bool:
        return True

    def _padding_example(self, spec: Spec) -> Program:
        sampling = Sampling((1, 1), padding=self.padding_mode)
        return [Warp(spec.shape, torch.empty(0, 2, 3), sampling)] if self._may_pad() else []


def read_fill(name: str, fill: Any) -> tuple[float, ...]:
    """Empty for black."""
    values = numbers(name, 0 if fill is None else fill)
    if max(map(abs, values)) > _LARGEST_FILL:
        raise InvalidArgumentError(f"{name} is {fill!r}. Pass intensities from 0 to 1, not bytes.")
    return values if any(values) else ()


def pixel_matrices(inverse: Inverse, shape: Shapes, size: tuple[int, int], like: Tensor) -> Tensor:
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


def _matrices_for_each(inverse: Inverse, sides: Sides, size: Sides) -> Tensor:
    """`pixel_matrices` for samples with `sides` of their own, which come out at `size`."""
    xx, xy, yx, yy, dx, dy = inverse
    # The output pixel that shows the input's centre.
    x, y = (size[1] - 1) / 2 + dx, (size[0] - 1) / 2 + dy
    across = (sides[1] - 1) / 2 - _dot(xx, x, xy, y)
    down = (sides[0] - 1) / 2 - _dot(yx, x, yy, y)
    entries = [
        entry if isinstance(entry, Tensor) else constant(entry, across, len(across))
        for entry in (xx, xy, across, yx, yy, down)
    ]
    return torch.stack(entries, 1).view(-1, 2, 3)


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
