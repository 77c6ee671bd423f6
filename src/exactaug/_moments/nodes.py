"""Weighted draws that integrate over a pipeline's parameters."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._laws import Law
from .._quadrature import Nodes, atoms, gauss, product
from .._randomness import Source, private_generator, sobol_points, to_unit
from .._stages.base import LawStage, Stage
from .._stages.batch import Frame
from .._stages.branching import Branching
from .pipeline import branches, flatten

# A product of Gauss rules beats Sobol points up to two continuous parameters.
_MOST_GAUSS_AXES = 2
_MOST_PATHS = 256


class Path(NamedTuple):
    """One way through the branches of a pipeline. `rules` has an entry for each law of each stage
    in turn: its exact nodes, or the law itself where there are none."""

    chance: float
    stages: list[tuple[LawStage, int]]
    """Each with its number of laws."""
    rules: list[Nodes | Law]

    @property
    def exact_count(self) -> int:
        return math.prod(len(rule.weights) for rule in self.rules if isinstance(rule, Nodes))

    @property
    def open_axes(self) -> int:
        return sum(isinstance(rule, Law) for rule in self.rules)

    def nodes(self, budget: int) -> Nodes:
        """The product rule, with at most `budget` combinations of the continuous parameters."""
        each = math.isqrt(budget) if self.open_axes == 2 else budget
        values, weights = product([gauss(r, each) if isinstance(r, Law) else r for r in self.rules])
        return Nodes(values, weights * self.chance)


class Grid(NamedTuple):
    """A pipeline all of whose randomness is a few laws. It has `exact_count` combinations of
    exact nodes, and at most `open_axes` parameters on one path that need a Gauss rule."""

    paths: list[Path]
    exact_count: int
    open_axes: int

    def serves(self, budget: int) -> bool:
        return self.open_axes <= _MOST_GAUSS_AXES and self.exact_count * 3**self.open_axes <= budget


def find_grid(stages: Sequence[Stage], frame: Frame, feeds_linear: bool) -> Grid | None:
    """None if there is noise, mixing or other randomness that has no nodes.

    Unless what follows is linear (`feeds_linear`), only a discrete law has exact nodes.
    """
    routes = _routes(stages)
    if routes is None:
        return None
    paths = []
    for chance, route in routes:
        path, at = Path(chance, [], []), frame
        for position, stage in enumerate(route):
            linear = feeds_linear and all(later._is_affine for later in route[position:])
            laws = stage._laws(at.shape)
            path.stages.append((stage, len(laws)))
            for index, law in enumerate(laws):
                exact = stage._exact_nodes(law, index, at.shape) if linear else atoms(law)
                path.rules.append(exact or law)
            at = stage._frame(at)
        paths.append(path)
    return Grid(paths, sum(p.exact_count for p in paths), max(p.open_axes for p in paths))


def _routes(stages: Sequence[Stage]) -> list[tuple[float, list[LawStage]]] | None:
    routes: list[tuple[float, list[LawStage]]] = [(1.0, [])]
    for stage in flatten(stages):
        if isinstance(stage, LawStage):
            options = [(1.0, [stage])]
        elif isinstance(stage, Branching):
            options = []
            for chance, branch in branches(stage):
                if (inner := _routes([branch])) is None:
                    return None
                options += [(chance * share, route) for share, route in inner]
        else:
            return None
        if len(routes) * len(options) > _MOST_PATHS:
            return None
        routes = [(p * q, first + then) for p, first in routes for q, then in options]
    return routes


def cube_columns(stage: Stage, frame: Frame) -> int:
    centre = torch.full((1, torch.quasirandom.SobolEngine.MAXDIM), 0.5, device="cpu")
    source = Source(1, frame.device, private_generator(0), points=centre)
    stage._draw_in_mode(source, frame)
    return source.columns_used


def weighted_draws(stage: Stage, frame: Frame, budget: int) -> tuple[Any, Tensor, bool]:
    """Draws of one affine stage, their weights, and whether they are exact."""
    grid = find_grid([stage], frame, feeds_linear=True)
    if grid and (grid.serves(budget) or grid.open_axes + grid.exact_count == 2 or _is_small(grid)):
        values, weights = grid.paths[0].nodes(max(1, budget // grid.exact_count))
        return values.to(frame.device).unbind(1), weights.to(frame.device), not grid.open_axes
    points = to_unit(sobol_points(budget, cube_columns(stage, frame), seed=budget))
    source = Source(budget, frame.device, private_generator(budget), points=points)
    weights = torch.full((budget,), 1 / budget, dtype=torch.float64, device=frame.device)
    return stage._draw(source, frame), weights, False


def _is_small(grid: Grid) -> bool:
    """Exact nodes are taken whatever the budget, up to the count that a long signal needs."""
    return not grid.open_axes and grid.exact_count <= 2**15
