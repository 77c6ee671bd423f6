"""Σ w·M S Mᵀ on the CPU, for a dense symmetric S and sparse M that act on each channel alike."""

import numpy as np
import torch
from torch import Tensor

from ..taps import Taps
from .host import array, kernel
from .threads import in_parallel

# Output rows handled together. They become the vector lanes of the second product, whose
# scattered reads would otherwise be scalar.
_LANES = 32


def add_resampled(total: Tensor, covariance: Tensor, taps: Taps, weights: Tensor) -> Tensor:
    groups, channels, pixels = total.shape[:3]
    blocks = -(-pixels // _LANES)
    # S is symmetric, so only the tiles on and below the diagonal are computed. Taking the blocks
    # in an order that alternates between short and long ones evens out the threads.
    order = np.argsort(np.arange(blocks) % 2, kind="stable")
    pairs = [(a, b) for a in range(channels) for b in range(a + 1)]
    jobs = np.array([(g, a, b, block) for block in order for g in range(groups) for a, b in pairs])
    in_parallel(
        _add_tiles,
        len(jobs),
        total.numel() * len(weights),
        array(total, torch.float64),
        array(covariance, torch.float64),
        array(taps.source.clamp(min=0), torch.int64).view(np.uint64),
        array(taps.weight * (taps.source >= 0), torch.float64),
        array(weights, torch.float64),
        jobs,
    )
    return total


@kernel
def _add_tiles(
    total: np.ndarray,
    covariance: np.ndarray,
    index: np.ndarray,
    weight: np.ndarray,
    node_weights: np.ndarray,
    jobs: np.ndarray,
    start: int,
    stop: int,
) -> None:
    pixels, inputs = total.shape[2], covariance.shape[2]
    lines = np.zeros((4, inputs))
    half = np.zeros((inputs, _LANES))
    tile = np.empty((pixels, _LANES))
    for job in range(start, stop):
        group, channel, other, block = jobs[job]
        first = block * _LANES
        lanes = min(_LANES, pixels - first)
        columns = first + lanes if channel == other else pixels
        tile[:columns] = 0
        for node in range(len(node_weights)):
            reach = np.int64(index[node, :columns].max()) + 1
            for lane in range(0, lanes, 4):
                for part in range(min(4, lanes - lane)):
                    line, row = lines[part, :reach], first + lane + part
                    line[:] = 0
                    for tap in range(index.shape[2]):
                        factor = weight[node, row, tap] * node_weights[node]
                        if factor != 0:
                            read = covariance[group, channel, index[node, row, tap], other]
                            for i in range(len(line)):
                                line[i] += factor * read[i]
                for i in range(reach):
                    for part in range(4):
                        half[i, np.uint64(lane + part)] = lines[part, i]
            _add_product(tile[:columns], half, index[node], weight[node])
        for column in range(columns):
            for lane in range(lanes):
                total[group, channel, first + lane, other, column] += tile[column, lane]
            if channel != other or column < first:
                for lane in range(lanes):
                    total[group, other, column, channel, first + lane] += tile[column, lane]


@kernel
def _add_product(tile: np.ndarray, half: np.ndarray, index: np.ndarray, weight: np.ndarray) -> None:
    for column in range(len(tile)):
        if index.shape[1] == 4:
            (a, b, c, d), (p, q, r, s) = index[column], weight[column]
            for lane in range(tile.shape[1]):
                upper = p * half[a, lane] + q * half[b, lane]
                tile[column, lane] += upper + (r * half[c, lane] + s * half[d, lane])
            continue
        for tap in range(index.shape[1]):
            a, p = index[column, tap], weight[column, tap]
            if p != 0:
                for lane in range(tile.shape[1]):
                    tile[column, lane] += p * half[a, lane]
