"""Cutting many points into leaves of near ones, so that a search among them takes linear time."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

_POINTS_FOR_AXES = 2000


def trees(points: Tensor, leaf_size: float, count: int) -> Iterator[Tensor]:
    """Up to `count` trees, each as its leaves (L, S) of row numbers. A few rows come twice, to fill
    the leaves up.

    The points are halved again and again along mixtures of their principal axes, which seldom parts
    two that lie close together.
    """
    depth = max(0, math.ceil(math.log2(len(points) / leaf_size)))
    if not depth:
        yield torch.arange(len(points), device="cpu")[None]
        return
    some = points[:: max(1, len(points) // _POINTS_FOR_AXES)]
    some = some - some.mean(0)
    axes = torch.linalg.eigh(some.T @ some).eigenvectors[:, -2 * depth :].numpy()
    width = math.ceil(len(points) / 2**depth)
    random = np.random.default_rng(0)
    for _ in range(count):
        directions = random.standard_normal((depth, axes.shape[1]), np.float32) @ axes.T
        rows = np.resize(np.arange(len(points)), (1, width << depth))
        for values in (torch.from_numpy(directions) @ points.T).numpy():
            half = rows.shape[1] // 2
            rows = np.take_along_axis(rows, values[rows].argpartition(half), 1).reshape(-1, half)
        yield torch.from_numpy(rows)
