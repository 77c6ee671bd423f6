"""The penalty, as held-out samples choose it."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from .._core.errors import InvalidArgumentError
from .designs import Design
from .problem import InputRows, Problem
from .ridge import Solution, has_many_targets, path, solution, solve


class Attempt(NamedTuple):
    """A ridge path on held-out samples of this `weight`: the squared error at each penalty and that
    of the mean, and the fit at the penalty in a given place."""

    weight: float
    errors: Tensor
    constant_error: float
    solution: Callable[[int], Solution]


Attempts = dict[int | None, Attempt]
"""By the fold that is held out. Under None is the fit to all."""


class Selection(NamedTuple):
    """The best penalty and its `place`, with its squared error and that of the mean on held-out
    samples of this `weight`. `solutions` has the fit of each attempt."""

    place: int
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


def scores_of(solutions: dict[int | None, Solution], inputs: Tensor, folds: Tensor) -> Tensor:
    """Each row's, from the fit that it had no part in."""
    bias = next(iter(solutions.values())).bias
    scores = bias.new_zeros(len(inputs), len(bias))
    for fold, (weight, bias) in solutions.items():
        own = slice(None) if fold is None else folds == 1 << fold
        scores[own] = inputs[own].double() @ weight.T + bias
    return scores


def attempts_of(
    design: Design, train: Callable[[int], Problem], ridges: Tensor, validation: InputRows | None
) -> Attempts:
    """Of `train`, on `validation` or else on each fold that it leaves out."""
    if validation:
        return {None: _on_rows(design, train(0), validation, ridges)}
    if len(folds := [k for k, weight in enumerate(design.fold_counts.weights) if weight]) < 2:
        raise InvalidArgumentError(
            'ridge="auto" has too few samples to hold any out, where copies and a group count as '
            "one. Pass a number for ridge."
        )
    return {fold: _without_fold(design, train, fold, ridges) for fold in folds}


def attempts_apart(
    design: Design, folds: list[int], ridges: Tensor, validation: InputRows | None
) -> dict[int, Attempts]:
    """For each fold, the attempts on the others in which it has no part.

    It is not enough to leave out its own attempt: the others were trained on it, and a pair of
    samples that agree by chance helps in both directions.
    """
    if validation:
        problem = design.augmented()
        parts = {
            k: _on_rows(design, problem, validation.weighted(1 << k, True), ridges) for k in folds
        }
        return {fold: {k: parts[k] for k in folds if k != fold} for fold in folds}
    found: dict[int, Attempts] = {fold: {} for fold in folds}
    for one, other in itertools.combinations(folds, 2) if len(folds) > 2 else ():
        problem = design.augmented(1 << one | 1 << other)
        found[one][other] = _on_fold(design, problem, other, ridges)
        found[other][one] = _on_fold(design, problem, one, ridges)
    return found


def select(
    attempts: Attempts, ridges: Tensor, add: Callable[[list[float]], list[float]] = list
) -> Selection:
    """`add` sums over the ranks, where each holds its own part of the held-out samples."""
    errors = sum((each.weight * each.errors for each in attempts.values()), 0 * ridges)
    constant = sum(each.weight * each.constant_error for each in attempts.values())
    weight = sum(each.weight for each in attempts.values())
    *sums, constant, weight = add([*errors.tolist(), constant, weight])
    best = int(errors.new_tensor(sums).argmin())
    solutions = {fold: each.solution(best) for fold, each in attempts.items()}
    figures = sums[best] / weight, constant / weight, weight
    return Selection(best, float(ridges[best]), *figures, solutions)


def _without_fold(
    design: Design, train: Callable[[int], Problem], fold: int, ridges: Tensor
) -> Attempt:
    problem = train(1 << fold)
    attempt = _on_fold(design, problem, fold, ridges)
    if not has_many_targets(problem):
        return attempt
    # Each fold's path would keep a whole matrix of eigenvectors. Solving again costs little.
    return attempt._replace(solution=lambda place: solve(train(1 << fold), float(ridges[place])))


def _on_fold(design: Design, train: Problem, fold: int, ridges: Tensor) -> Attempt:
    return _attempt(train, design.held_out(fold), design.fold_counts.weights[fold], ridges)


def _on_rows(design: Design, train: Problem, rows: InputRows, ridges: Tensor) -> Attempt:
    weight = float(rows.weights.sum())
    return _attempt(train, rows.problem(weight, design.options.intercept), weight, ridges)


def _attempt(train: Problem, held_out: Problem, weight: float, ridges: Tensor) -> Attempt:
    errors, weights_at = path(train, held_out, ridges)
    train = train._replace(xx=train.yy)  # without the large part, which is let go
    missed = held_out.yy + (held_out.y_mean - train.y_mean).square().sum()
    constant = float(missed) / len(train.y_mean)
    return Attempt(weight, errors, constant, lambda place: solution(train, weights_at(place)))
