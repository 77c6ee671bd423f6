"""Doubling the nodes until the moments settle, and saying how far they may be off."""

import math
from collections.abc import Callable, Iterable
from operator import mul
from typing import NamedTuple

import torch
from torch import Tensor

from .._core.checks import integer, number, positive
from .._core.errors import DEFAULT_MAX_BYTES, AccuracyWarning, InvalidArgumentError, warn
from .._stages.base import Stage
from .._stages.parse import Augmentation
from .._stages.pipeline import snapshot
from .estimates import Estimate, Spread
from .views.jumps import Jump

MOST_NODES, _USUAL_NODES = 2**20, 4096
# A covariance of zero is believed only after this many nodes: an event may be rare.
_NODES_TO_TRUST_ZERO = 256


class Accuracy(NamedTuple):
    rtol: float = 1e-3
    max_nodes: int = _USUAL_NODES
    max_bytes: int = DEFAULT_MAX_BYTES
    may_go_on: bool = False
    """Whether `max_nodes` was left open, so that small images may pass it."""

    @staticmethod
    def read(rtol: float, max_nodes: int | None, max_bytes: int) -> "Accuracy":
        return Accuracy(
            positive("rtol", rtol),
            _USUAL_NODES if max_nodes is None else integer("max_nodes", max_nodes, 1, MOST_NODES),
            int(number("max_bytes", max_bytes, 0)),
            max_nodes is None,
        )

    def levels(self, first: int = 8) -> list[int]:
        """Numbers of nodes, each twice the last: at least three if `max_nodes` allows."""
        while first > 1 and 4 * first > self.max_nodes:
            first //= 2
        return [first << doublings for doublings in range((self.max_nodes // first).bit_length())]

    def reached(self, estimates: Iterable[Estimate]) -> "Accuracy":
        return self._replace(max_nodes=max(self.max_nodes, *[each.level for each in estimates]))

    def warn_if_missed(
        self, error: float, what: str = "The covariance", *, rtol_is_users: bool = True
    ) -> None:
        if error > self.rtol:
            enough = float(f"{error * 1.5:.1g}")
            above = f", above rtol={self.rtol:g}" * rtol_is_users
            other = f" or rtol: {enough:g} would do" * rtol_is_users
            warn(
                f"{what} has an estimated relative error of {error:.1e}{above}. "
                f"Raise max_nodes (now {self.max_nodes:,}){other}.",
                AccuracyWarning,
            )


class ErrorFloor(NamedTuple):
    """What a comparison of levels cannot show: a `floor` on every error, and a `jump` that all of
    so many `draws` may have missed. A rule that `is_sampled` settles more slowly than Gauss's."""

    floor: float = 0
    jump: Jump = Jump.NONE
    draws: float = math.inf
    is_sampled: bool = False

    def floors(self, estimate: Estimate) -> list[float]:
        """For the mean, the variance and the covariance. An event of chance 1/draws is not ruled
        out. If it changes the image by J, it adds J, J² and JJᵀ to them, times its chance. J is
        taken to be as large as the image, or where pixels only move as its contrast."""
        if not self.jump:
            return [self.floor] * 3
        mean, variance = _compared(estimate, [])
        level = mean.mean(1, keepdim=True) if self.jump is Jump.MOVES else 0
        square = (mean - level).square()
        pairs = [
            ((square + variance).sum(1).sqrt(), mean.norm(dim=1)),
            ((square + variance).norm(dim=1), variance.norm(dim=1)),
        ]
        if not isinstance(estimate, Spread):
            spread = estimate.sketch.flatten(1).norm(dim=1)
            pairs.append((square.sum(1) + spread, spread))
        slack = _round_off(estimate, mean)
        found = [float((added / self.draws / (size + slack)).max()) for added, size in pairs]
        return [max(min(each, 1), self.floor) for each in (*found[:2], found[-1])]


def prepare(
    aug: Augmentation,
    rtol: float,
    max_nodes: int | None,
    max_bytes: int = DEFAULT_MAX_BYTES,
    *,
    learning: bool,
) -> tuple[Stage, Accuracy]:
    """How an entry point begins: with its own copy of the pipeline, and its checked limits."""
    return snapshot(aug, learning), Accuracy.read(rtol, max_nodes, max_bytes)


def refine(
    make: Callable[[int], Estimate],
    accuracy: Accuracy,
    *,
    is_exact: bool,
    first: int = 8,
    figures: Callable[[Estimate], list[Tensor]] = lambda estimate: [estimate.sketch],
    error_floor: Callable[[int], ErrorFloor] = lambda level: ErrorFloor(),
    spare: int = 0,
    persists: bool = False,
) -> Estimate:
    """Double the level until the worst group's errors in the mean and in `figures` are within
    `rtol`. The estimate also gets the error of its variance. Levels go on past `max_nodes`, up to
    `spare`, if it `persists`, or if all that is left to do is to rule out a jump.

    The change from the level below is at least the error of a rule that converges as 1/n or
    faster, and √3 times that of random draws. Two levels can agree by luck, so a quarter of the
    change before (the most that a rule for kinks gains by doubling) is a floor. Sampled levels
    do so more often and gain less: half of each earlier change counts, for each doubling since.
    """
    if is_exact:
        return make(1)
    usual = accuracy.levels(first)
    levels = usual + [usual[-1] << n for n in range(1, (spare // usual[-1]).bit_length())]
    history: list[list[float]] = []
    below: list[Tensor] = []
    for level in levels:
        estimate = make(level)
        if not (estimate.mean.isfinite().all() and estimate.variance.isfinite().all()):
            raise InvalidArgumentError(
                "The augmented images hold NaN or infinity. Check your own functions in aug."
            )
        found = _compared(estimate, figures(estimate))
        errors, unsure = [1.0] * len(found), error_floor(level)
        if below:
            history.append(_changes(below, found, estimate))
            shares = (1, 1 / 2, 1 / 4) if unsure.is_sampled else (1, 1 / 4)
            errors = [max(map(mul, shares, each)) for each in zip(*reversed(history), strict=True)]
        _admit(estimate, errors, unsure)
        unseen = level < _NODES_TO_TRUST_ZERO and not found[-1].any()
        is_within = max(estimate.error, estimate.mean_error) <= accuracy.rtol
        is_spent = level >= usual[-1] and not (persists or max(errors) <= accuracy.rtol)
        if level == levels[-1] or is_spent or (history[1:] and is_within and not unseen):
            estimate.level = level
            return estimate
        below = found
        del estimate
    raise AssertionError("there are no levels")


def admit_change(rough: Estimate, fine: Estimate, error_floor: ErrorFloor) -> None:
    """Have `fine` state no less than its change from `rough`, where no more levels can be had."""
    below, found = (_compared(each, [each.sketch]) for each in (rough, fine))
    _admit(fine, _changes(below, found, fine), error_floor)


def vouched_for(smooth: Estimate, sampled: Estimate) -> Estimate:
    """A rule that has settled is the better value if independent draws agree with it, but is known
    no better than they can show."""
    below, found = (
        _compared(e, [] if isinstance(e, Spread) else [e.sketch]) for e in (sampled, smooth)
    )
    gaps = _changes(below, found, smooth)
    if gaps[0] > sampled.mean_error or gaps[1] > sampled.variance_error or gaps[-1] > sampled.error:
        return sampled
    smooth.mean_error = sampled.mean_error + gaps[0]
    smooth.variance_error = sampled.variance_error + gaps[1]
    smooth.error, smooth.level = sampled.error + max(gaps[1:]), sampled.level
    return smooth


def _compared(estimate: Estimate, figures: list[Tensor]) -> list[Tensor]:
    pixels = [each[:, : estimate.size] for each in (estimate.mean, estimate.variance)]
    return [each.detach() for each in (*pixels, *figures)]


def _admit(estimate: Estimate, errors: list[float], error_floor: ErrorFloor) -> None:
    floors = error_floor.floors(estimate)
    estimate.mean_error = max(estimate.mean_error, errors[0], floors[0])
    estimate.variance_error = max(estimate.variance_error, errors[1], floors[1])
    estimate.error = max(estimate.error, *errors[2:], *floors[1:])


def _round_off(estimate: Estimate, mean: Tensor) -> Tensor:
    """Views that should be equal differ by round-off, which is no covariance to be resolved."""
    return 1e4 * torch.finfo(estimate.dtype).eps ** 2 * mean.square().sum(1) + 1e-300


def _changes(below: list[Tensor], found: list[Tensor], estimate: Estimate) -> list[float]:
    floor, changes = _round_off(estimate, found[0]), []
    for before, figure in zip(below, found, strict=True):
        gap, size = (each.flatten(1).double().norm(dim=1) for each in (figure - before, figure))
        changes.append(float((gap / (size + floor)).max()))
    return changes
