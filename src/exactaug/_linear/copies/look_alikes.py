"""Samples that are merely close, found in about linear time.

Look-alikes lie together, with a gap around them that chance does not explain. Where samples are
spread evenly in d dimensions, the spacings k·log(rₖ₊₁/rₖ) of the distances to a sample's neighbours
are independent and exponential with mean 1/d. So a spacing g, followed by m others that sum to s,
has the chance (1 + g/s)⁻ᵐ whatever d is.
"""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from .leaves import trees

_CLOSE, _LEAST_GAP, _FALSE_SHARE = 0.35, 2.5, 0.01
_MOST_ALIKE, _FOLLOWING = 32, (2, 4, 8, 16)
_TREES, _LEAST_LEAF, _DISTANCES_AT_ONCE = 5, 64, 2**21
_FAR = 1e30
_FEW_SHOTS, _WITNESSES, _NEGLIGIBLE = 5, 1000, 2e-4


def most_of_a_class(classes: np.ndarray) -> np.ndarray:
    """For each sample, the most of its class that may belong together. Samples that make up more
    of their class are what that class looks like."""
    _, kinds, sizes = np.unique(classes, return_inverse=True, return_counts=True)
    return np.maximum(np.minimum(_FEW_SHOTS, sizes - 2), sizes // 3).clip(min=1)[kinds]


def look_alikes(projections: Tensor, classes: np.ndarray) -> Iterator[np.ndarray]:
    """Links among distinct samples, from one tree after another while they are not rare."""
    points = projections - projections[0]
    points = points.div_(max(map(abs, points.aminmax()))).float()
    most = most_of_a_class(classes)
    leaf_size = max(_LEAST_LEAF, _DISTANCES_AT_ONCE / len(points))
    for tree in trees(points, leaf_size, _TREES):
        parts = tree.split(max(1, _DISTANCES_AT_ONCE // 8 // tree.shape[1] ** 2))
        found = zip(*(_neighbours(points, leaves) for leaves in parts), strict=True)
        own, others, squares = (torch.cat(each).numpy() for each in found)
        chances = _chances(np.log(squares) / 2)
        chances[(classes[others] == classes[own, None]).cumsum(1) >= most[own, None]] = 1
        row, place = np.nonzero(chances < _FALSE_SHARE)
        is_filled = _is_filled(points, own[row], squares[row, place])
        chances[row[is_filled], place[is_filled]] = 1
        # Benjamini and Hochberg's rule: where they are common, a narrower gap is believed.
        least = np.sort(chances.min(1))
        believed = least[least <= _FALSE_SHARE * np.arange(1, len(least) + 1) / len(points)]
        if not len(believed):
            return
        rows, ranks = np.nonzero((chances <= believed[-1])[:, ::-1].cumsum(1)[:, ::-1])
        yield np.stack([own[rows], others[rows, ranks]])
        if len(believed) < _NEGLIGIBLE * len(points):
            return


def _neighbours(points: Tensor, leaves: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The rows that have a close neighbour in their leaf, their nearest, and squared distances."""
    inside = points.index_select(0, leaves.flatten()).unflatten(0, leaves.shape)
    inside -= inside.mean(1, keepdim=True)
    lengths = inside.square().sum(2)
    squares = torch.baddbmm(lengths[:, None], inside, inside.mT, alpha=-2)
    # A few rows come twice, to fill the leaves up, and are not their own neighbours either time.
    squares.masked_fill_(leaves[:, None] == leaves[:, :, None], _FAR)
    typical = lengths + lengths.mean(1, keepdim=True)
    leaf, row = (squares.amin(2) + lengths < _CLOSE**2 * typical).nonzero().T
    count = min(leaves.shape[1] - 1, _MOST_ALIKE + _FOLLOWING[-1])
    nearest, places = squares[leaf, row].topk(count, largest=False)
    rounding = 1e-6 * typical[leaf, row, None]
    nearest = (nearest + lengths[leaf, row, None]).maximum(rounding)
    return leaves[leaf, row], leaves[leaf[:, None], places], nearest


def _chances(logs: np.ndarray) -> np.ndarray:
    """From the logarithms of rising distances: the chance of the gap after each, if it is wide."""
    steps, chances = np.diff(logs), np.ones(logs.shape)
    spacings = steps * np.arange(1, logs.shape[1])
    sums = spacings.cumsum(1)
    row, place = np.nonzero(steps[:, :_MOST_ALIKE] > math.log(_LEAST_GAP))
    last = np.minimum(place + np.array(_FOLLOWING)[:, None], steps.shape[1] - 1)
    shares = spacings[row, place] / (sums[row, last] - sums[row, place] + 1e-9)
    chances[row, place] = ((1 + shares) ** (place - last)).min(0)
    return chances


def _is_filled(points: Tensor, rows: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """Whether rows from other leaves lie in the gaps that begin at these squared distances."""
    witnesses = points[:: max(1, len(points) // _WITNESSES)]
    found = []
    for own, start in zip(
        points[rows].split(1024), torch.from_numpy(squares).split(1024), strict=True
    ):
        ratios = torch.cdist(own, witnesses) / start.sqrt()[:, None]
        found.append(((ratios > 1.1) & (ratios < _LEAST_GAP)).sum(1) > 1)
    return torch.cat(found).numpy()
