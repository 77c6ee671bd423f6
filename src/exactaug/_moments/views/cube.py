"""Points of the unit cube for a pipeline: weighed for its discrete choices, or placed for a smooth
function."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..._core.quadrature import atoms
from ..._ops.randomness import Source, private_generator, sobol_points, to_unit
from ..._ops.steps import Fork, Steps, mixers, sample

# A distribution with more outcomes is a position or a level, whose neighbours are alike.
MOST_OUTCOMES = 32
# An outcome gets at least this part of an equal share.
_LEAST_SHARE = 0.25
_ROUNDS, _HITS_IF_WEIGHED, _HITS = 6, 2, 16
MOST_POINTS, MOST_AXES = 64, 6
# Keeps a distribution with no bounds from being read far out in its tails.
_MARGIN = 0.01
_FAINT, _NARROW = 1e-4, 0.06


class Cube(NamedTuple):
    """The `columns` that a draw reads, and the chances of the outcomes at the discrete ones.

    Points of the cube alone would miss a rare outcome, and count any other by whole points. So each
    outcome gets a fair share of the points, and those points get its chance as their weight.
    """

    columns: int
    choices: dict[int, Tensor]

    @staticmethod
    def of(steps: Steps, device: torch.device) -> "Cube":
        centre = torch.full((1, torch.quasirandom.SobolEngine.MAXDIM), 0.5, device="cpu")
        source = Source(1, device, private_generator(0), points=centre)
        with torch.no_grad():
            sample(steps, source)
        found = {column: atoms(each) for column, each in source.distributions.items()}
        choices = {c: n.weights for c, n in found.items() if n and len(n.weights) <= MOST_OUTCOMES}
        return Cube(source.columns_used, choices)

    def weighed(self, unit: Tensor) -> tuple[dict[int, Tensor], Tensor]:
        """For points (n, columns): new coordinates for some columns, and the points' weights."""
        count, moved, drawn = len(unit), {}, []
        weights = torch.full((count,), 1 / count, dtype=torch.float64, device="cpu")
        for column, chances in self.choices.items():
            if 2 * len(chances) <= count:
                ranks = unit[:, column].argsort().argsort()
                outcomes = torch.repeat_interleave(_counts(chances.detach(), count))[ranks]
                moved[column] = (chances.cumsum(0) - chances / 2).detach()[outcomes]
                drawn.append((chances, outcomes))
        # One choice's weights upset the others' totals a little, so they take turns.
        for chances, outcomes in drawn * _ROUNDS:
            totals = torch.zeros_like(chances).index_add(0, outcomes, weights)
            weights = weights * (chances / totals.clamp(min=1e-300))[outcomes]
        return moved, weights


def _counts(chances: Tensor, count: int) -> Tensor:
    shares = chances.clamp(min=_LEAST_SHARE / len(chances))
    wanted = shares / shares.sum() * count
    counts = wanted.floor().clamp(min=1)
    while missing := int(count - counts.sum()):
        spare = (counts - wanted).masked_fill(counts == 1, -count)
        lack = wanted - counts if missing > 0 else spare
        counts[lack.argmax()] += math.copysign(1, missing)
    return counts.long()


def rare_branch_floor(steps: Steps, count: int, is_weighed: bool) -> float:
    """A floor on the relative error of `count` views, while the rarest branch has had too few of
    them for any comparison to notice it."""
    hits = count * _rarest(steps, _LEAST_SHARE * is_weighed)
    return min(1, hits**-0.5) if hits < (_HITS_IF_WEIGHED if is_weighed else _HITS) else 0


def rarest_chance(steps: Steps) -> float:
    """That of the least likely outcome of any discrete choice, or 1 if there is none."""
    return _rarest(steps, 0)


def _rarest(steps: Steps, least: float) -> float:
    rarest = [mixer.p or 1 for mixer in mixers(steps)]
    for step in steps:
        if isinstance(step, Fork):
            floor = least / len(step.branches)
            for chance, branch in step.possible:
                share = max(float(torch.as_tensor(chance).detach()), floor)
                rarest.append(share * _rarest(branch, least))
        else:
            choices = Cube.of([step], step.spec.device).choices.values()
            rarest += [max(float(each.detach().min()), least / len(each)) for each in choices]
    return max(min(rarest, default=1), 1e-300)


def smooth_design(count: int, axes: int) -> Tensor:
    """A few equally weighted points (count, axes) in float64, for smooth functions.

    They minimise the worst error over the unit ball of a kernel k(u, v). Up to a constant, its
    square is the mean of k over all pairs of points, less twice their mean of ∫k(u, v)dv.

    k is exp(−‖u − v‖²/2), plus a faint narrow Gaussian on each axis. Without those, points come to
    share a coordinate, and a deep network's rough loss can fare worse than under random views.
    """
    return torch.tensor(_optimised(count, axes), device="cpu")


@lru_cache(maxsize=64)
def _optimised(count: int, axes: int) -> np.ndarray:
    from scipy.optimize import minimize
    from scipy.special import erf

    def integrated(points: np.ndarray, width: float) -> tuple[np.ndarray, np.ndarray]:
        """The integral over one axis of a Gaussian about each coordinate, and its slope."""
        ends = np.stack([points, 1 - points]) / width
        areas = width * math.sqrt(math.pi / 2) * erf(ends / 2**0.5).sum(0)
        return areas, np.subtract(*np.exp(-(ends**2) / 2))

    def squared_error(flat: np.ndarray) -> tuple[float, np.ndarray]:
        points = flat.reshape(count, axes)
        gaps = points[:, None] - points
        pairs = np.exp(-np.square(gaps).sum(2, keepdims=True) / 2)
        factors, slopes = integrated(points, 1)
        integrals = factors.prod(1, keepdims=True)
        error = pairs.mean() - 2 * integrals.mean()
        gradient = -(gaps * pairs).mean(1) - integrals * slopes / factors

        bells = np.exp(-np.square(gaps / _NARROW) / 2)
        areas, slopes = integrated(points, _NARROW)
        error += _FAINT * axes * (bells.mean() - 2 * areas.mean())
        gradient -= _FAINT * ((gaps * bells).mean(1) / _NARROW**2 + slopes)
        return error, 2 * gradient.ravel() / count

    start = np.array(to_unit(sobol_points(count, axes, count)).flatten().tolist())
    bounds, options = [(_MARGIN, 1 - _MARGIN)] * len(start), {"maxiter": 200, "ftol": 0, "gtol": 0}
    found = minimize(squared_error, start, jac=True, bounds=bounds, options=options)
    return found.x.reshape(count, axes)
