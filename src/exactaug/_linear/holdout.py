"""Who is held out: the folds, the test of a search, and orders that keep the classes in proportion.

`classes` is always the class of every row of the data, or None.
"""

import numpy as np
import torch
from torch import Tensor

from .._moments.pooled.reading import FOLDS
from .._ops.randomness import private_generator

MOST_SEARCHED = 300
MOST_ASSESSED = 2000
_FEWEST_HELD_OUT, _MOST_HELD_OUT = 5, 2000


def folds_of(start: int, count: int) -> Tensor:
    """Each run of five rows is dealt out to the five folds, in an order that a hash of its place
    shuffles. Sorted classes are thus spread evenly, and interleaved ones do not line up."""
    rows = hashes(start - start % FOLDS, -(-(start + count) // FOLDS) * FOLDS)
    order = rows.reshape(-1, FOLDS).argsort(1).flatten()
    return torch.from_numpy(order[start % FOLDS :][:count])


def hashes(start: int, stop: int) -> np.ndarray:
    rows = np.arange(start, stop, dtype=np.uint64)
    for multiplier in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        rows = (rows ^ (rows >> np.uint64(29))) * np.uint64(multiplier)
    return rows


def shuffled(count: int, classes: np.ndarray | None, limit: int | None) -> np.ndarray:
    """A fixed random order of at most `limit` rows, which have the classes in proportion."""
    rows = np.random.default_rng(0).permutation(count)
    return rows if limit is None else rows[np.isin(rows, _in_proportion(rows, classes)[:limit])]


def fair_order(rows: np.ndarray, classes: np.ndarray | None) -> np.ndarray:
    """Shuffled so that every beginning has the classes in proportion, and each comes early."""
    order = torch.randperm(len(rows), generator=private_generator(0), device="cpu")
    return _in_proportion(rows[order.numpy()], classes)[: MOST_ASSESSED + _MOST_HELD_OUT]


def by_turns(rows: np.ndarray, classes: np.ndarray | None) -> np.ndarray:
    """One row of each class, then another of each, and so on."""
    if classes is None:
        return rows
    return rows[np.lexsort((classes[rows], _ranks_in_class(classes[rows])[0]))]


def kept_from_search(
    rows: np.ndarray, classes: np.ndarray | None, share: float, are_trained_on: bool
) -> list[np.ndarray]:
    """Of the rows that would choose, those that do and those that test the choice, in a fair order.

    The `share` tests, or up to half of the training rows if the search has no use for them.
    """
    order = fair_order(rows, classes)
    spare = len(order) - MOST_SEARCHED if share and are_trained_on else 0
    count = min(max(int(share * len(order)), min(spare, len(order) // 2)), _MOST_HELD_OUT)
    return np.split(order, [len(order) - count * (count >= _FEWEST_HELD_OUT)])


def _in_proportion(rows: np.ndarray, classes: np.ndarray | None) -> np.ndarray:
    if classes is None:
        return rows
    ranks, sizes = _ranks_in_class(classes[rows])
    return rows[np.argsort(ranks / sizes, kind="stable")]


def _ranks_in_class(classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each sample, how many of its class come before it, and how many there are."""
    _, classes, sizes = np.unique(classes, return_inverse=True, return_counts=True)
    ranks = classes.argsort(kind="stable").argsort() - (np.cumsum(sizes) - sizes)[classes]
    return ranks, sizes[classes]
