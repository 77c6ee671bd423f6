"""Weighted draws that integrate over a pipeline's parameters."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..._core.distributions import Distribution
from ..._core.quadrature import Nodes, atoms, gauss, product
from ..._ops.operation import Operation, Program
from ..._ops.randomness import Source, private_generator, sobol_points, to_unit
from ..._ops.resampling import Warp
from ..._ops.steps import Drawn, Fork, Step, Steps, examples, is_affine, operations, sample
from ..._stages.trial import Randomness
from .cube import Cube
from .jumps import Jump, hidden_jump, is_stepwise
from .randomness import randomness

# A product of Gauss rules beats Sobol points up to two continuous parameters. Where a jump can hide
# it does so only for one, since along each of two axes it has but √n nodes.
_MOST_GAUSS_AXES = 2
_MOST_ROUTES, _FEWEST_TO_MERGE = 256, 256


class Route(NamedTuple):
    """One way through the branches of a pipeline. `rules` has an entry for each distribution of
    each step in turn: its exact nodes, or the distribution itself where there are none."""

    chance: float
    steps: list[Step]
    rules: list[Nodes | Distribution]

    @property
    def exact_count(self) -> int:
        return math.prod(len(rule.weights) for rule in self.rules if isinstance(rule, Nodes))

    @property
    def open_axes(self) -> int:
        return sum(isinstance(rule, Distribution) for rule in self.rules)

    def nodes(self, budget: int) -> Nodes:
        """The product rule, with at most `budget` combinations of the continuous parameters."""
        each = math.isqrt(budget) if self.open_axes == 2 else budget
        values, weights = product(
            [gauss(r, each) if isinstance(r, Distribution) else r for r in self.rules]
        )
        return Nodes(values, weights * self.chance)

    def distinct(self, nodes: Nodes) -> Nodes:
        """With the nodes that mean the same operations as one, such as a policy's identities."""
        if len(nodes.weights) < _FEWEST_TO_MERGE or nodes.values.requires_grad:
            return nodes
        # A field of shifts for every node at once could fill the memory.
        if any(each.is_opaque or has_shifts(each) for each in examples(self.steps)):
            return nodes
        program = self.program(nodes.values.to(self.steps[0].spec.device))
        tables = [table for each in program for table, _ in each.rows() if table is not None]
        rows = torch.cat([table.reshape(len(table), -1).cpu().double() for table in tables], 1)
        _, firsts, groups = np.unique(rows.numpy() + 0.0, True, True, axis=0)
        merged = nodes.weights.new_zeros(len(firsts))
        merged = merged.index_add(0, torch.from_numpy(groups).flatten(), nodes.weights)
        return Nodes(nodes.values[firsts], merged)

    def drawn(self, values: Tensor) -> Drawn:
        """Its steps, with the draw at some rows of the nodes."""
        columns = iter(values.unbind(1))
        draws = [tuple(next(columns) for _ in step.distributions or ()) for step in self.steps]
        return self.steps, draws

    def program(self, values: Tensor) -> Program:
        return operations(*self.drawn(values))


class Grid(NamedTuple):
    """A pipeline all of whose randomness is a few distributions. It has `exact_count` combinations
    of exact nodes, and at most `open_axes` parameters on one route that need a Gauss rule."""

    routes: list[Route]
    exact_count: int
    open_axes: int
    jump: Jump

    def serves(self, budget: int) -> bool:
        most = 1 if self.jump else _MOST_GAUSS_AXES
        return self.open_axes <= most and self.exact_count * 3**self.open_axes <= budget


def find_grid(steps: Steps, feeds_linear: bool = True) -> Grid | None:
    """None if there is noise, mixing or other randomness that has no nodes.

    Unless what follows is linear (`feeds_linear`), only a discrete distribution has exact nodes.
    """
    if (routes := _routes(steps)) is None:
        return None
    for route in routes:
        for position, step in enumerate(route.steps):
            linear = is_stepwise(step) or (feeds_linear and is_affine(route.steps[position:]))
            for index, each in enumerate(step.distributions or ()):
                nodes = step.exact_nodes(each, index) if linear else atoms(each)
                route.rules.append(nodes or each)
    count, axes = sum(r.exact_count for r in routes), max(r.open_axes for r in routes)
    jump = hidden_jump(steps, lists_outcomes=True) if axes and feeds_linear else Jump.NONE
    return Grid(routes, count, axes, jump)


def _routes(steps: Steps) -> list[Route] | None:
    """With no rules yet."""
    routes = [Route(1.0, [], [])]
    for step in steps:
        if isinstance(step, Fork):
            options = []
            for chance, branch in step.possible:
                if (inner := _routes(branch)) is None:
                    return None
                options += [(chance * each.chance, each.steps) for each in inner]
        elif step.distributions is None or randomness(step) in (Randomness.EACH, Randomness.SHARED):
            return None
        else:
            options = [(1.0, [step])]
        if len(routes) * len(options) > _MOST_ROUTES:
            return None
        routes = [Route(p * q, first + then, []) for p, first, _ in routes for q, then in options]
    return routes


def has_shifts(operation: Operation | None) -> bool:
    return isinstance(operation, Warp) and operation.shifts is not None


def weighted_draws(step: Step, budget: int) -> tuple[Program, Tensor, bool]:
    """Draws of one affine step, their weights, and whether they are exact."""
    grid, device = find_grid([step]), step.spec.device
    if grid and (grid.serves(budget) or grid.open_axes + grid.exact_count == 2 or _is_small(grid)):
        values, weights = grid.routes[0].nodes(max(1, budget // grid.exact_count))
        return grid.routes[0].program(values.to(device)), weights.to(device), not grid.open_axes
    cube = Cube.of([step], device)
    moved, weights = cube.weighed(points := to_unit(sobol_points(budget, cube.columns, budget)))
    for column, values in moved.items():
        points[:, column] = values
    source = Source(budget, device, private_generator(budget), points=points, weighed=moved)
    return sample(step, source), weights.to(device), False


def _is_small(grid: Grid) -> bool:
    """Exact nodes are taken whatever the budget, up to the count that a long signal needs.

    A perspective's eight corner shifts reach such a count on any photograph, at a mild strength.
    """
    most = 2**15 if len(grid.routes[0].rules) <= 8 else 2**9
    return not grid.open_axes and grid.exact_count <= most
