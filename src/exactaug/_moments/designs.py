"""A few equally weighted points of the unit cube, placed to integrate smooth functions.

They minimise the worst error over the unit ball of the Gaussian kernel k(u, v) = exp(−‖u − v‖²/2).
Up to a constant, its square is the mean of k over all pairs of points, less twice the mean over the
points of ∫k(u, v)dv. On a small network's loss, 16 of them have about a third of the squared
error of 16 Sobol points.
"""

import math
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from .._randomness import sobol_points, to_unit

MOST_POINTS, MOST_AXES = 64, 6
# Keeps a law with no bounds from being read far out in its tails.
_MARGIN = 0.01


def smooth_design(count: int, axes: int) -> Tensor:
    """(count, axes), in float64."""
    return torch.tensor(_optimised(count, axes), device="cpu")


@lru_cache(maxsize=64)
def _optimised(count: int, axes: int) -> np.ndarray:
    from scipy.optimize import minimize
    from scipy.special import erf

    def squared_error(flat: np.ndarray) -> tuple[float, np.ndarray]:
        points = flat.reshape(count, axes)
        gaps = points[:, None] - points
        pairs = np.exp(-np.square(gaps).sum(2) / 2)
        factors = math.sqrt(math.pi / 2) * (erf(points / 2**0.5) + erf((1 - points) / 2**0.5))
        slopes = np.exp(-(points**2) / 2) - np.exp(-((1 - points) ** 2) / 2)
        integrals = factors.prod(1, keepdims=True)
        gradient = -(gaps * pairs[..., None]).mean(1) - integrals * slopes / factors
        return pairs.mean() - 2 * integrals.mean(), 2 * gradient.ravel() / count

    start = np.array(to_unit(sobol_points(count, axes, count)).flatten().tolist())
    bounds, options = [(_MARGIN, 1 - _MARGIN)] * len(start), {"maxiter": 200, "ftol": 0, "gtol": 0}
    found = minimize(squared_error, start, jac=True, bounds=bounds, options=options)
    return found.x.reshape(count, axes)
