"""A few equally weighted points of the unit cube, placed to integrate smooth functions.

They minimise the worst error over the unit ball of a kernel k(u, v). Up to a constant, its square
is the mean of k over all pairs of points, less twice the mean over the points of ∫k(u, v)dv.

k is exp(−‖u − v‖²/2), plus a faint narrow Gaussian on each axis. Without those, points come to
share a coordinate, and a deep network's rough loss can fare worse than under random views.
"""

import math
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from ..._ops.randomness import sobol_points, to_unit

MOST_POINTS, MOST_AXES = 64, 6
# Keeps a distribution with no bounds from being read far out in its tails.
_MARGIN = 0.01
_FAINT, _NARROW = 1e-4, 0.06


def smooth_design(count: int, axes: int) -> Tensor:
    """(count, axes), in float64."""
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
