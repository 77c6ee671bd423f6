"""What is chosen on held-out samples: the penalty, and the factor that makes scores probabilities.

Dempster, Webb and Schmidt (2024) find that a softmax of ridge scores with one such factor comes
close to logistic regression.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from .._core.errors import InvalidArgumentError
from .designs import Design
from .problem import InputRows, Problem
from .ridge import Solution, path, solution

# Scores aim at 0 and 1, so the useful factors lie well inside these.
_FACTORS = torch.logspace(-1.5, 2.5, 121, dtype=torch.float64, device="cpu")


class Selection(NamedTuple):
    """The best penalty, with its squared error and that of the mean on held-out samples of this
    `weight`. `solutions` has the fit without each fold, or under None the fit to all."""

    ridge: float
    error: float
    constant_error: float
    weight: float
    solutions: dict[int | None, Solution]

    @property
    def is_no_better_than_a_constant(self) -> bool:
        """The best of many penalties beats the constant by a little even on noise."""
        chance = min(0.1, max(0.01, 3 / self.weight))
        return self.error >= (1 - chance) * self.constant_error > 0

    def scores(self, inputs: Tensor, folds: Tensor) -> Tensor:
        """Each row's, from the fit that it had no part in."""
        bias = next(iter(self.solutions.values())).bias
        scores = bias.new_zeros(len(inputs), len(bias))
        for fold, (weight, bias) in self.solutions.items():
            own = slice(None) if fold is None else folds == 1 << fold
            scores[own] = inputs[own].double() @ weight.T + bias
        return scores


def select(
    design: Design,
    train: Callable[[int | None], Problem],
    ridges: Tensor,
    validation: InputRows | None,
) -> Selection:
    """The ridge path of `train`, on `validation` or else on each fold that it leaves out."""
    counts: dict[int | None, float] = {k: w for k, w in enumerate(design.census.weights) if w}
    if validation:
        counts = {None: len(validation.weights)}
    elif len(counts) < 2:
        raise InvalidArgumentError(
            'ridge="auto" has too few samples to hold any out. Pass a number for ridge.'
        )
    errors, constant, paths = torch.zeros_like(ridges), 0.0, {}
    for fold, count in counts.items():
        if validation:
            held_out = validation.problem(count, design.options.intercept)
        else:
            held_out = design.held_out(fold or 0)
        found = path(problem := train(fold), held_out, ridges)
        problem = problem._replace(xx=problem.yy)  # without the large part, which is let go
        paths[fold] = problem, found.weight
        missed = held_out.yy + (held_out.y_mean - problem.y_mean).square().sum()
        errors += count * found.errors
        constant += count * float(missed) / len(problem.y_mean)
    sums = [*errors.tolist(), constant, sum(counts.values())]
    # Each rank may hold its own part of the validation data.
    *sums, constant, weight = design.reading.ranks.add(sums) if validation else sums
    best = int(errors.new_tensor(sums).argmin())
    solutions = {fold: solution(problem, at(best)) for fold, (problem, at) in paths.items()}
    return Selection(float(ridges[best]), sums[best] / weight, constant / weight, weight, solutions)


def probability_factor(design: Design, chosen: Selection, rows: InputRows | None) -> float:
    """The one with the least cross-entropy on held-out `rows`, which a rank may have none of."""
    losses = torch.zeros_like(_FACTORS)
    if rows:
        scores = chosen.scores(rows.inputs, rows.folds)
        targets = pad(rows.targets, (0, scores.shape[1] - rows.targets.shape[1]))
        losses = _log_losses(scores, targets, rows.weights)
    return float(_FACTORS[losses.new_tensor(design.reading.ranks.add(losses.tolist())).argmin()])


def _log_losses(scores: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """The weighted sum of the cross-entropies under each of the factors."""
    shares = targets.clamp(min=0)
    if (targets < 0).any() and (shares.sum(1) != 1).any():  # several labels: two classes each
        weights = weights.repeat_interleave(targets.shape[1])
        scores = torch.stack([-scores, scores], 2).flatten(0, 1)
        shares = torch.stack([1 - shares, shares], 2).flatten(0, 1)
    # As Platt does, allow for one unseen mistake, or a perfect score would mean certainty.
    doubt = 1 / (float(weights.sum()) + 2)
    shares = (shares * (1 - doubt) + doubt * shares.mean(1, keepdim=True)) * weights[:, None]
    losses = [-(shares * (factor * scores).log_softmax(1)).sum() for factor in _FACTORS.tolist()]
    return torch.stack(losses).cpu()
