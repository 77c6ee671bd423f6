"""Which stretches of a spectrum, or of another signal, drive a model.

Each band in turn is replaced by the mean curve. Its share is the covariance of what the scores
lose with the scores themselves, over their variance. For a model of the raw values that is Pratt's
measure, and the shares add up to 1. Unlike the size of a weight or a gradient, it gives nothing to
a band that only cancels another's baseline or noise, and it needs no linear features.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from ..._core.tensors import to_working
from ..._data.dataset import Dataset
from ..._linear.model import LinearModel

_MOST_BANDS, _MOST_NAMED = 40, 3
_ROWS_OF_VALUES, _ROWS_OF_FEATURES = 512, 64
_LEAST_PART_OF_THE_LARGEST = 0.25


class Band(NamedTuple):
    """From the `first` value of a row to the `last`."""

    first: int
    last: int
    share: float


class Influence(NamedTuple):
    """`mean` is (C, L). `weights` are those of the raw values, if one curve tells them all."""

    mean: Tensor
    bands: list[Band]
    weights: Tensor | None

    def leading(self) -> list[Band]:
        """The few stretches that matter most, the largest first. Neighbouring bands are joined."""
        least = _LEAST_PART_OF_THE_LARGEST * max(band.share for band in self.bands)
        joined: list[Band] = []
        for band in self.bands:
            if band.share < least or band.share <= 0:
                continue
            if joined and joined[-1].last + 1 == band.first:
                joined[-1] = Band(joined[-1].first, band.last, joined[-1].share + band.share)
            else:
                joined.append(band)
        return sorted(joined, key=lambda band: -band.share)[:_MOST_NAMED]


def influence_on(model: LinearModel, dataset: Dataset) -> Influence | None:
    """Over some training samples. None if the model gives them all the same scores."""
    count = _ROWS_OF_FEATURES if model.features else _ROWS_OF_VALUES
    rows = to_working(dataset.train.first(count).images)
    mean, scores = rows.mean(0), model.predict(rows)
    centred = scores - scores.mean(0)
    variances = centred.square().sum(0)
    if not variances.any():
        return None
    # Several amounts count alike, whatever their units. The scores of classes have one unit.
    totals = variances * len(variances) if dataset.is_regression else variances.sum()
    windows = _windows(rows.shape[-1]).to(rows)
    owners, bands = windows.argmax(0), []
    for number, window in enumerate(windows):
        lost = scores - model.predict(rows - window * (rows - mean))
        share = ((lost * centred).sum(0) / totals).nan_to_num().sum()
        own = (owners == number).nonzero()[:, 0]
        bands.append(Band(int(own[0]), int(own[-1]), float(share)))
    return Influence(mean[:, 0], bands, _one_curve_of_weights(model, dataset))


def _windows(length: int) -> Tensor:
    """(bands, length) overlapping triangles that add up to 1. Patch features would take a sharp
    edge for a peak."""
    count = min(_MOST_BANDS, length // 2)
    points = torch.linspace(0, count - 1, length, dtype=torch.float64)
    return (1 - (points - torch.arange(count)[:, None]).abs()).clamp(min=0)


def _one_curve_of_weights(model: LinearModel, dataset: Dataset) -> Tensor | None:
    """Those of a single amount, or of the second of two classes."""
    channels, _, length = dataset.train.shape
    outputs = 1 if dataset.is_regression else 2
    is_one_curve = channels == 1 and model.weight.shape == (outputs, length)
    return model.weight[-1] if is_one_curve and not model.features else None
