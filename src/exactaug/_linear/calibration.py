"""From a ridge model's scores to the logarithms of probabilities, as held-out samples teach.

Dempster, Webb and Schmidt (2024) find that a softmax of the scores with one factor comes close to
logistic regression. But least squares cannot predict a small class that lies between large ones
(Hastie, Tibshirani and Buja, 1994). So a multinomial fit adds an offset for each class, or a whole
linear map of the scores, where that gains clearly more than its parameters cost, and unmasks a
class. Elsewhere the highest score stays the likeliest class.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

# Scores aim at 0 and 1, so the useful factors lie well inside these.
_FACTORS = torch.logspace(-1.5, 2.5, 121, dtype=torch.float64, device="cpu")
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
    losses = torch.cat(
        [
            -(shares * (part[:, None, None] * scores).log_softmax(2)).sum((1, 2))
            for part in _FACTORS.split(max(1, 2**17 // scores.numel()))
        ]
    )
    best, least = Calibration(float(_FACTORS[losses.argmin()])), float(losses.min()) - _MARGIN
    classes, start = scores.shape[1], best.factor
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
            found, loss = _multinomial(scores.numpy(), shares.numpy(), start, maps)
            if loss + _PRICE * size < least and (recall(found(scores)) > wanted).any():
                best, least = found, loss + _PRICE * size
    return best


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
        logits = values[0] / unit * centred + inputs @ matrix
        logits -= logits.max(1, keepdims=True)
        logits -= np.log(np.exp(logits).sum(1, keepdims=True))
        slopes = weights * np.exp(logits) - shares
        penalty = 0.1 * matrix * (np.arange(len(matrix)) < len(matrix) - 1)[:, None]
        gradient = np.append((slopes * centred).sum() / unit, inputs.T @ slopes + penalty)
        return float((penalty * matrix).sum() / 2 - (shares * logits).sum()), gradient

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
