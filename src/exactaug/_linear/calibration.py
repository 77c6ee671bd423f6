"""From a ridge model's scores to the logarithms of probabilities, as held-out samples teach.

Dempster, Webb and Schmidt (2024) find that a softmax of the scores with one factor comes close to
logistic regression. But least squares cannot predict a small class that lies between large ones
(Hastie, Tibshirani and Buja, 1994). So a multinomial fit adds an offset for each class, or a whole
linear map of the scores, where that gains clearly more than its parameters cost, and unmasks a
class. Elsewhere the highest score stays the likeliest class.
"""

import math
from bisect import bisect_left
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

# Scores aim at 0 and 1, so the useful factors lie well inside these.
_FACTORS = torch.logspace(-1.5, 2.5, 121, dtype=torch.float64, device="cpu")
_SCORES_AT_ONCE = 2**17
_MOST_CLASSES_TO_MAP = 30
# Akaike's price of a parameter, in nats, and a margin that chance seldom passes.
_PRICE, _MARGIN = 1.0, 1.5
_LEAST_RISE_IN_RECALL = 0.1


class Calibration(NamedTuple):
    """The last row of `correction` is an offset for each class. Any above it map the scores."""

    factor: float
    correction: Tensor | None = None

    def __call__(self, scores: Tensor) -> Tensor:
        if self.correction is None:
            return self.factor * scores
        weight, offsets = self.correction.to(scores).tensor_split([-1])
        return self.factor * scores + offsets[0] + (scores @ weight if len(weight) else 0)


def calibrated(scores: Tensor, targets: Tensor, weights: Tensor, groups: int) -> Calibration:
    """The one with the least cross-entropy. The samples stand for so many `groups`."""
    scores, shares, weights = scores.cpu(), targets.cpu().clamp(min=0), weights.cpu()
    weights = weights * (groups / weights.sum())
    has_several_labels = bool((targets < 0).any() and (shares.sum(1) != 1).any())
    if has_several_labels:  # two classes for each
        weights = weights.repeat_interleave(targets.shape[1])
        scores = torch.stack([-scores, scores], 2).flatten(0, 1)
        shares = torch.stack([1 - shares, shares], 2).flatten(0, 1)
    # As Platt does, allow for one unseen mistake, or a perfect score would mean certainty.
    doubt = 1 / (float(weights.sum()) + 2)
    shares = (shares * (1 - doubt) + doubt * shares.mean(1, keepdim=True)) * weights[:, None]
    factor, loss = _best_factor(scores, shares)
    best, least = Calibration(factor), loss - _MARGIN
    classes = scores.shape[1]
    sizes = {False: classes - 1} if classes > 1 and not has_several_labels else {}
    if 2 < classes <= _MOST_CLASSES_TO_MAP:
        sizes[True] = classes * (classes - 1) - 1
    truth = shares.argmax(1)

    def recall(logits: Tensor) -> Tensor:
        found = truth.bincount(weights * (logits.argmax(1) == truth))
        return (found / truth.bincount(weights)).nan_to_num(1)

    wanted = recall(scores) + _LEAST_RISE_IN_RECALL
    for maps, size in sizes.items():
        if _PRICE * size < least and (wanted < 1).any():
            found, loss = _multinomial(scores.numpy(), shares.numpy(), factor, maps)
            if loss + _PRICE * size < least and (recall(found(scores)) > wanted).any():
                best, least = found, loss + _PRICE * size
    return best


def _best_factor(scores: Tensor, shares: Tensor) -> tuple[float, float]:
    """The factor of least cross-entropy, and that loss. The loss is convex in the factor, so
    bisection finds where it stops falling."""
    factors = _FACTORS.tolist()
    rows = max(1, _SCORES_AT_ONCE // scores.shape[1])

    def loss(factor: float) -> float:
        total = 0.0
        for part, own in zip(scores.split(rows), shares.split(rows), strict=True):
            total -= float((own * (factor * part).log_softmax(1)).sum())
        return total

    def stops_falling(place: int) -> bool:
        return loss(factors[place]) <= loss(factors[place + 1])

    best = factors[bisect_left(range(len(factors) - 1), True, key=stops_falling)]
    return best, loss(best)


def _multinomial(
    scores: np.ndarray, shares: np.ndarray, factor: float, maps: bool
) -> tuple[Calibration, float]:
    """The fit, from this factor on, and its loss. `shares` are the targets times their weights."""
    from scipy.optimize import minimize

    weights = shares.sum(1, keepdims=True)
    centre = (weights * scores).sum(0) / weights.sum()
    centred = scores - centre
    # A masked class's score hardly varies, so each is brought to unit spread.
    spreads = np.sqrt((weights * centred**2).sum(0) / weights.sum()) + 1e-9
    inputs = np.hstack([*[centred / spreads] * maps, np.ones_like(weights)])
    unit = float(spreads.mean())

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        matrix = values[1:].reshape(inputs.shape[1], -1)
        logits = inputs @ matrix
        logits += values[0] / unit * centred
        logits -= logits.max(1, keepdims=True)
        # In place from here on: with many classes, each such matrix is large.
        slopes = np.exp(logits)
        totals = slopes.sum(1, keepdims=True)
        cross_entropy = np.vdot(weights, np.log(totals)) - np.vdot(shares, logits)
        slopes *= weights / totals
        slopes -= shares
        penalty = 0.1 * matrix * (np.arange(len(matrix)) < len(matrix) - 1)[:, None]
        gradient = np.append(np.vdot(slopes, centred) / unit, inputs.T @ slopes + penalty)
        return float((penalty * matrix).sum() / 2 + cross_entropy), gradient

    start = np.concatenate([[factor * unit], np.zeros(len(centre) ** 2 * maps), factor * centre])
    # A negative factor would learn what holding a sample out does to its own class.
    bounds = [(float(_FACTORS[0]) * unit, math.inf)] + [(-math.inf, math.inf)] * (len(start) - 1)
    found = minimize(loss, start, jac=True, bounds=bounds, options={"maxiter": 200})
    factor, matrix = float(found.x[0]) / unit, found.x[1:].reshape(inputs.shape[1], -1)
    if maps:
        matrix[:-1] /= spreads[:, None]
        matrix[-1] -= centre @ matrix[:-1]
    matrix[-1] -= factor * centre
    return Calibration(factor, torch.from_numpy(matrix.copy())), float(found.fun)
