"""How much a cross-validated figure would be flattered if some groups were not held out whole.

A quick ridge fit on the values leaves out each group in turn. It is compared with the same fit on
groups of the same sizes and classes whose members are shuffled.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, one_hot

from .._core.tensors import to_working
from .holdout import sample_of_groups
from .leave_out import held_out_scores
from .samples import Samples, classes_in

_MOST_ROWS, _MOST_PIXELS_A_SIDE, _MOST_POINTS = 500, 24, 2048
_MOST_SEPARATE_COLUMNS = 64
_STANDARD_ERRORS, _LEAST_SHARE = 2.5, 0.05


class Leakage(NamedTuple):
    """The rise of the squared error, as a share of it, and the standard error of that."""

    share: float = 0
    error: float = 0

    @property
    def margin(self) -> float:
        return max(_STANDARD_ERRORS * self.error, _LEAST_SHARE)

    @property
    def is_clear(self) -> bool:
        return self.share > self.margin


@torch.no_grad()
def leakage(samples: Samples, groups: np.ndarray) -> Leakage:
    """`groups` has a number for every row."""
    few = samples.only(sample_of_groups(samples.rows, groups, _MOST_ROWS))
    images, labels = few.whole()
    members = np.unique(groups[few.rows], return_inverse=True)[1]
    count = int(members.max()) + 1
    classes = classes_in(labels) if samples.classes is not None else np.zeros(len(labels))
    inputs = _values(images)
    if count < 2 or not inputs.std(0).any():
        return Leakage()
    if samples.classes is None:
        targets = _standardised(labels.view(len(labels), -1))
    else:
        targets = one_hot(labels.unique(return_inverse=True)[1]).double()

    def losses_of_groups(held_out: np.ndarray) -> Tensor:
        scores = held_out_scores(inputs[:, None], targets, inputs, torch.from_numpy(held_out))
        losses = (scores - targets).square().sum(2)
        least = losses[losses.sum(1).nan_to_num(math.inf).argmin()]
        return torch.from_numpy(members).bincount(least)

    chance = np.random.default_rng(0).random(len(members))
    shuffled = np.empty_like(members)
    shuffled[classes.argsort(kind="stable")] = members[np.lexsort((chance, classes))]
    together, apart = losses_of_groups(members), losses_of_groups(shuffled)
    # A model that is nearly perfect either way is not flattered.
    scale = float(together.sum()) + _LEAST_SHARE * float(targets.var(0).sum()) * len(targets)
    rises = (together - apart) / (scale or 1)
    return Leakage(float(rises.sum()), float(rises.std()) * math.sqrt(count))


def _values(images: Tensor) -> Tensor:
    height, width = images.shape[2:]
    most = _MOST_POINTS if 1 in (height, width) else _MOST_PIXELS_A_SIDE
    small = adaptive_avg_pool2d(to_working(images), (min(height, most), min(width, most)))
    values = small.flatten(1).double()
    return _standardised(values) if values.shape[1] <= _MOST_SEPARATE_COLUMNS else values


def _standardised(columns: Tensor) -> Tensor:
    return ((columns - columns.mean(0)) / columns.std(0)).nan_to_num(0, 0, 0)
