"""The range that the values can reach in a tree of steps, over all its draws."""

import torch

from .bounds import Bounds, hull
from .operation import Program, bounds_through
from .pixelwise import AddPolynomial, Recolour
from .randomness import Source, private_generator, sobol_points, to_unit
from .steps import Fork, Step, Tree, sample

# Draws beyond this quantile count as round-off.
_TAIL = 1e-15
_POINTS = 128


@torch.no_grad()
def bounds_after(tree: Tree, bounds: Bounds) -> Bounds:
    if isinstance(tree, Step) and tree.unfolded is not None:
        return bounds_after(tree.unfolded(), bounds)
    if isinstance(tree, Step) and tree.fork is None:
        return bounds_through(_at_its_extremes(tree), bounds)
    fork = tree.fork if isinstance(tree, Step) else tree
    if isinstance(fork, Fork):
        return hull([bounds_after(branch, bounds) for _, branch in fork.possible])
    for part in fork or ():
        bounds = bounds_after(part, bounds)
    return bounds


def _at_its_extremes(step: Step) -> Program:
    """Where the bounds depend on the draw, a batch of draws from the corners of the step's cube and
    from within it. For any other step one draw tells as much."""
    if step.distributions is None or not isinstance(step.operation, (Recolour, AddPolynomial)):
        return step.example
    inside = to_unit(sobol_points(_POINTS, len(step.distributions), 0))
    points = torch.cat([inside, inside.round()]).clamp(_TAIL, 1 - _TAIL)
    return sample(step, Source(len(points), step.spec.device, private_generator(0), points=points))
