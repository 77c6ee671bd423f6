"""Samples with equal values, and whether chance explains that."""

import math

import numpy as np
import torch
from torch import Tensor

from ..._core.tensors import to_working, white_of, working_dtype
from ..._ops.randomness import private_generator

_PROJECTED_SIZE = 61  # a prime, so that the rows of an image do not line up
# Columns depend on one another, so an agreement must be this much rarer than their product says.
_MARGIN_IN_BITS = 14


def random_projection(images: Tensor) -> Tensor:
    """(N, at most 61) sums of values with random signs, which keep distances to about a tenth.
    Shorter rows stay as they are."""
    images = images.detach()
    size = math.prod(images.shape[1:])
    if size <= _PROJECTED_SIZE:
        return to_working(images).reshape(-1, size).cpu() + 0.0  # no negative zero
    signs = torch.randint(2, (size,), generator=private_generator(0), device="cpu") * 2.0 - 1
    signs = signs.to(images.device)
    whole = size - size % _PROJECTED_SIZE
    parts = []
    for part in images.split(max(1, 2**17 // size)):
        values = part.reshape(-1, size).to(working_dtype(images.dtype), copy=True).mul_(signs)
        sums = values[:, :whole].unflatten(1, (-1, _PROJECTED_SIZE)).sum(1)
        sums[:, : size - whole] += values[:, whole:]
        parts.append(sums)
    return torch.cat(parts).cpu().div_(white_of(images.dtype))


def fingerprints(projections: Tensor) -> np.ndarray:
    """An int64 that equal samples share."""
    bits = projections.contiguous().numpy().view(np.uint32)
    odd = np.random.default_rng(0).integers(2**62, size=bits.shape[1], dtype=np.uint64) * 2 + 1
    return np.einsum("nd,d", bits, odd).view(np.int64)


def first_equal(projections: Tensor) -> np.ndarray:
    """For each sample, the first that has its values."""
    _, firsts, kinds = np.unique(fingerprints(projections), return_index=True, return_inverse=True)
    return firsts[kinds]


def may_agree_by_chance(projections: Tensor) -> np.ndarray:
    """Whether each sample is a short row whose values another could well have by chance, as a few
    scores from 0 to 3 are."""
    count, width = projections.shape
    if width >= _PROJECTED_SIZE or not count:
        return np.zeros(count, bool)
    distinct, places = np.unique(first_equal(projections), return_inverse=True)
    repeats = max(count - len(distinct), 1)
    columns = projections.numpy()[distinct].T
    bits = -sum(np.log2(_chances_of_agreeing(column)) for column in columns)
    # About count² pairs could agree, and chance may explain only a small share of the repeats.
    return np.asarray(bits)[places] < math.log2(count**2 / repeats) + _MARGIN_IN_BITS


def _chances_of_agreeing(column: np.ndarray) -> np.ndarray:
    """That another sample has each value: as often as others do, or else as the column's finest
    step allows."""
    levels, places, sizes = np.unique(column, return_inverse=True, return_counts=True)
    if len(levels) < 2:
        return np.ones(len(column))
    finest = np.diff(levels).min() / (levels[-1] - levels[0])
    return np.clip((sizes[places] - 1) / (len(column) - 1), finest / 2, 1)
