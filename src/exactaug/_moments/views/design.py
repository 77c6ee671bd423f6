"""Where an image's views lie: the draws and weights of each method of integration."""

import math
from collections.abc import Callable, Collection, Iterator
from functools import cached_property, partial
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

from ..._core.quadrature import Nodes
from ..._core.tensors import sent
from ..._ops.operation import Spec
from ..._ops.randomness import (
    Source,
    digital_shifts,
    private_generator,
    sobol_points,
    to_unit,
)
from ..._ops.steps import Drawn, Steps, draw, mixers, mixes_twice, shape_after
from ..refine import ErrorFloor
from .cube import MOST_AXES, MOST_POINTS, Cube, rare_branch_floor, smooth_design
from .jumps import hidden_jump
from .nodes import Route, find_grid
from .randomness import draws_once_a_call

VALUES_AT_ONCE = 2**22
_FEWEST_WEIGHED_IN_A_POOL, _LEAST_SIZE_TO_MERGE = 32, 1024
Made = TypeVar("Made")


class Sitting(NamedTuple):
    """At most `views` views of each of the `images`, in tiles of about `rows` of them."""

    images: Tensor
    labels: Any
    views: int
    rows: int | None = None
    seed: int = 0


class ViewDesign(Generic[Made]):
    """For steps on inputs of one spec. Its methods give a function for each few views, which makes
    the same ones at every call. A subclass says what is made of their draws.

    `feeds_linear` says that only first and second moments are
    taken of the views, for which many distributions have exact nodes."""

    def __init__(self, steps: Steps, spec: Spec, feeds_linear: bool = True) -> None:
        self.steps, self.spec = steps, spec
        self.shape = shape_after(steps, spec.shape)
        self.size = math.prod(self.shape)
        self.grid = find_grid(steps, feeds_linear)
        self.mixes, self._feeds_linear = bool(mixers(steps)), feeds_linear
        self._nodes: dict[int, list[tuple[Route, Nodes]]] = {}

    def exact_count(self, most: int) -> int | None:
        """The number of views that leaves no error, if there is one up to `most`."""
        grid = self.grid
        return grid.exact_count if grid and not grid.open_axes and grid.serves(most) else None

    def count(self, budget: int) -> int:
        """How many views of each image `spread_out` makes."""
        if not (self.grid and self.grid.serves(budget)):
            return budget
        return sum(len(nodes.weights) for _, nodes in self._nodes_for(budget))

    def first_level(self, max_nodes: int) -> int:
        """Where refinement begins: with a few Gauss nodes for each exact one, if those serve."""
        grid = self.grid
        has_gauss = grid and grid.open_axes and grid.serves(max_nodes // 8)
        return 8 * grid.exact_count if grid and has_gauss else 8

    def has_rule(self, budget: int, pooled: bool = False) -> bool:
        """Whether the views lie on the grid. In a pool, points that differ from image to image
        leave a jump far less room."""
        grid = self.grid
        return bool(grid and grid.serves(budget) and not (pooled and grid.jump))

    def error_floor(self, budget: int, images: int = 1) -> ErrorFloor:
        """Of `quadrature`, or of `spread_out` over this many images."""
        if self.grid and self.has_rule(budget, images > 1):
            return ErrorFloor(jump=self.grid.jump, draws=budget // self.grid.exact_count)
        images = 1 if self._is_one_by_one else images
        is_weighed = not self.mixes and (images == 1 or budget >= _FEWEST_WEIGHED_IN_A_POOL)
        floor = rare_branch_floor(self.steps, budget * (1 if is_weighed else images), is_weighed)
        return ErrorFloor(floor, hidden_jump(self.steps), budget * images, is_sampled=True)

    def at_once(self, values: int = VALUES_AT_ONCE) -> int:
        return max(1, values // max(self.size, math.prod(self.spec.shape)))

    def by(self, method: str, sitting: Sitting, apart: bool) -> Iterator[Callable[[], Made]]:
        """`apart` is for work that lets the images of one view meet."""
        if method == "sobol":
            return self.sobol(sitting, shuffle=apart)
        return self._drawing(sitting) if method == "random" else self.quadrature(sitting)

    def quadrature(self, sitting: Sitting) -> Iterator[Callable[[], Made]]:
        """Deterministic views, whatever the seed."""
        grid, budget = self.grid, sitting.views
        if grid and (grid.serves(budget) or grid.exact_count == grid.open_axes == 1):
            return self._on_grid(sitting)
        is_smooth = grid and grid.exact_count == 1 and 0 < self._cube.columns <= MOST_AXES
        if is_smooth and not self._feeds_linear and budget <= MOST_POINTS:
            points = smooth_design(budget, self._cube.columns).expand(len(sitting.images), -1, -1)
            return self._drawing(sitting._replace(seed=0), lambda span: points[:, span])
        return self.sobol(sitting._replace(seed=budget), shift=self.mixes, weigh=True)

    def spread_out(self, sitting: Sitting) -> Iterator[Callable[[], Made]]:
        """Like `quadrature`, for views that are pooled: Sobol points differ from image to image,
        so that their errors cancel."""
        if self.has_rule(sitting.views, pooled=True):
            return self._on_grid(sitting)
        return self.sobol(sitting, weigh=sitting.views >= _FEWEST_WEIGHED_IN_A_POOL)

    def continued(self, sitting: Sitting, start: int) -> Iterator[Callable[[], Made]]:
        """The views from `start` on of one Sobol sequence, so that a level can add to the last."""
        unit = to_unit(sobol_points(start + sitting.views, self._cube.columns, seed=0)[start:])
        moved, weights = self._cube.weighed(unit)
        for column, values in moved.items():
            unit[:, column] = values
        points = unit.expand(len(sitting.images), -1, -1)
        return self._drawing(sitting._replace(seed=start), lambda at: points[:, at], weights, moved)

    def sobol(
        self, sitting: Sitting, *, shift: bool = True, weigh: bool = False, shuffle: bool = False
    ) -> Iterator[Callable[[], Made]]:
        """With `shift`, each image gets its own uniform copy of the points, which is unbiased. With
        `shuffle` it takes them in its own order too, or two images would meet in the same way in
        every view. `weigh` gives all the same, weighted discrete choices, unless they mix."""
        images, count, columns = len(sitting.images), sitting.views, self._cube.columns
        points = sobol_points(count, columns, seed=count)
        source = Source(
            images if shift else 1, torch.device("cpu"), private_generator(sitting.seed)
        )
        shifts = digital_shifts(source, columns).expand(images, -1)[:, None]
        orders = source.uniform(count).argsort(1) if shuffle or self.mixes else None
        moved, weights = self._cube.weighed(points) if weigh and orders is None else ({}, None)

        def unit(span: slice) -> Tensor:
            found = to_unit((points[span] if orders is None else points[orders[:, span]]) ^ shifts)
            for column, values in moved.items():
                found[..., column] = values[span]
            return found

        return self._drawing(sitting, unit, weights, moved)

    @cached_property
    def _cube(self) -> Cube:
        return Cube.of(self.steps, self.spec.device)

    @cached_property
    def _is_one_by_one(self) -> bool:
        return draws_once_a_call(self.steps)

    def _spans(self, sitting: Sitting, count: int) -> list[slice]:
        # Where samples meet or share a draw, a batch is one view of every image.
        step = max(1, (sitting.rows or self.at_once()) // len(sitting.images))
        step = 1 if self.mixes or (step > 1 and self._is_one_by_one) else step
        return [slice(start, min(start + step, count)) for start in range(0, count, step)]

    def _drawing(
        self,
        sitting: Sitting,
        points: Callable[[slice], Tensor | None] = lambda span: None,
        weights: Tensor | None = None,
        weighed: Collection[int] = (),
    ) -> Iterator[Callable[[], Made]]:
        images, _, total, _, seed = sitting

        def make(span: slice) -> Made:
            count, device, unit = span.stop - span.start, images.device, points(span)
            source = Source(
                len(images) * count,
                device,
                private_generator(seed, span.stop, device=device),
                noise_dtype=self.spec.dtype,
                points=None if unit is None else unit.flatten(0, 1),
                one_batch=self.mixes,
                balances=self.mixes and mixes_twice(self.steps),
                weighed=weighed,
            )
            own = torch.full((count,), 1 / total, dtype=source.dtype, device=device)
            own = own if weights is None else sent(weights[span], device)
            return self._made((self.steps, draw(self.steps, source)), sitting, own, seed, span.stop)

        return (partial(make, span) for span in self._spans(sitting, total))

    def _nodes_for(self, budget: int) -> list[tuple[Route, Nodes]]:
        assert self.grid is not None
        if budget not in self._nodes:
            each = budget // self.grid.exact_count
            found = [(route, route.nodes(each)) for route in self.grid.routes]
            if self.size >= _LEAST_SIZE_TO_MERGE and not self.grid.open_axes:
                found = [(route, route.distinct(nodes)) for route, nodes in found]
            self._nodes[budget] = found
        return self._nodes[budget]

    def _on_grid(self, sitting: Sitting) -> Iterator[Callable[[], Made]]:
        def make(route: Route, nodes: Nodes, span: slice) -> Made:
            values, weights = (sent(part[span], sitting.images.device) for part in nodes)
            drawn = route.drawn(values.repeat(len(sitting.images), 1))
            return self._made(drawn, sitting, weights, 0, span.stop)

        for route, nodes in self._nodes_for(sitting.views):
            for span in self._spans(sitting, len(nodes.weights)):
                yield partial(make, route, nodes, span)

    def _made(self, drawn: Drawn, sitting: Sitting, weights: Tensor, *keys: int) -> Made:
        """`drawn` has a row for each of the `weights` for each image in turn. The `keys` tell these
        views from all others, for a seed."""
        raise NotImplementedError
