"""The base of the stages that move pixels, which have one hook for samples of any sizes."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..._core.labels import map_tensors
from ..._core.sides import (
    Shapes,
    Sides,
    as_table,
)
from ..._core.tensors import CPU, sent
from ..._kernels.taps import Sampling
from ..._ops.control import Arrival
from ..._ops.operation import Program, Spec, bounds_through
from ..._ops.randomness import Recorded, Source
from ..._ops.resampling import Movement, Warp
from ..._ops.sizes import PossibleSizes
from ..._ops.steps import Step, Tree
from ..._ops.targets.base import Target
from ..base import Stage
from ..deferring import SizesAfter, deferred, varying_step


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
    _takes_any_scale = True
    interpolation = "bilinear"
    padding_mode = "zeros"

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
        _, height, width = self._shape(_shapes(spec.shape[0], sizes.extremes))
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
        unknown = _shapes(spec.shape[0], sizes.extremes[:0])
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
                example=partial(self._movement_example, spec),
                bounds_of=lambda given: bounds_through(self._movement_example(spec), given),
                needs_instances=self._needs_instances,
            )

        after = sizes if is_off and not acts_in_eval else self._sizes_after(sizes, spec)
        moved = spec._replace(was_resized=True)
        return varying_step(spec, after, draw, operations, distributions, base=moved)

    def _resolved(
        self, spec: Spec, drawn: Any, samples: Arrival, targets: Sequence[Target]
    ) -> Program:
        """The movement, once the samples have arrived. It is worked out on the CPU, since the host
        must know the sizes in any case."""
        shape = _shapes(samples.shape[0], _on_host(samples.result_sizes()))
        drawn = map_tensors(_on_host, drawn)
        if drawn is None:
            drawn = self._eval_draw(Source(samples.count, CPU), shape)
        elif self._coordinates is not None:
            units = drawn[0] if drawn else shape[1].new_empty(samples.count, 0)
            drawn = self._draw(Recorded(units), spec._replace(shape=shape, device=CPU))
        movement = self._geometry(self._given_targets(drawn, shape, targets, spec), shape)
        if spec.scale.value_range is not None:
            movement = movement.on_scale(spec.scale)
        if spec.device == CPU:
            return [movement]
        return [movement.mapped(lambda table: sent(table, spec.device))]

    def _given_targets(
        self, drawn: Any, shape: Shapes, targets: Sequence[Target], spec: Spec
    ) -> Any:
        """The draw, for a stage whose geometry also depends on where the objects are."""
        return drawn

    def _movement_example(self, spec: Spec) -> Program:
        """A warp of no samples that interpolates and pads as the stage does. The range of the
        values follows from it, and instances are refused by it if its padding repeats objects."""
        kind = "any" if self._may_pad() else "window"
        sampling = Sampling((1, 1), self.interpolation, self.padding_mode, self._fill)
        return [Warp(spec.shape, torch.empty(0, 2, 3), sampling, kind).on_scale(spec.scale)]

    def _may_pad(self) -> bool:
        return False


def _shapes(channels: int, sizes: Tensor) -> Shapes:
    return (channels, *sizes.unbind(1))


def _on_host(table: Tensor) -> Tensor:
    if table.is_cpu and table.dtype == torch.float64:
        return table
    return table.to(CPU).double() if table.is_floating_point() else table.to(CPU)


def sides_table(source: Source, sides: Sides) -> Tensor:
    """(B, 2), for the samples of a source."""
    if isinstance(sides[0], Tensor):
        return as_table(sides, source.count)
    return source.repeated(tuple(sides))


def own_sizes(shape: Shapes, size: Shapes) -> Tensor | None:
    """The `sizes` of a movement that takes samples of this shape to this size."""
    return as_table(size, len(shape[1])) if isinstance(shape[1], Tensor) else None
