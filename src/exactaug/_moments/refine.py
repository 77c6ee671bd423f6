"""Doubling the nodes until the moments settle, and saying how far they may be off."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._core.checks import integer, number, positive
from .._core.errors import DEFAULT_MAX_BYTES, AccuracyWarning, InvalidArgumentError, warn
from .._stages.base import Stage
from .._stages.pipeline import snapshot
from .estimates import Estimate

MOST_NODES = 2**20
# A covariance of zero is believed only after this many nodes: an event may be rare.
_NODES_TO_TRUST_ZERO = 256


class Accuracy(NamedTuple):
    rtol: float = 1e-3
    max_nodes: int = 4096
    max_bytes: int = DEFAULT_MAX_BYTES

    @staticmethod
    def read(rtol: float, max_nodes: int, max_bytes: int) -> "Accuracy":
        return Accuracy(
            positive("rtol", rtol),
            integer("max_nodes", max_nodes, 1, MOST_NODES),
            int(number("max_bytes", max_bytes, 0)),
        )

    def levels(self, first: int = 8) -> list[int]:
        """Numbers of nodes, each twice the last: at least three if `max_nodes` allows."""
        while first > 1 and 4 * first > self.max_nodes:
            first //= 2
        return [first << doublings for doublings in range((self.max_nodes // first).bit_length())]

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


def prepare(
    aug: Any, rtol: float, max_nodes: int, max_bytes: int = DEFAULT_MAX_BYTES, *, learning: bool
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
    doubt: Callable[[int], float] = lambda level: 0,
) -> Estimate:
    """Double the level until the worst group's error in `figures` is within `rtol`. The estimate
    also gets the errors of its mean and its variance. `doubt` is a floor on them all.

    The change from the level below is at least the error of a rule that converges as 1/n or
    faster, and √3 times that of random draws. Two levels can agree by luck, so a quarter of the
    change before (the most that a rule for kinks gains by doubling) is a floor.
    """
    if is_exact:
        return make(1)
    levels = accuracy.levels(first)
    history: list[list[float]] = []
    below: list[Tensor] = []
    for level in levels:
        estimate = make(level)
        if not (estimate.mean.isfinite().all() and estimate.variance.isfinite().all()):
            raise InvalidArgumentError(
                "The augmented images hold NaN or infinity. Check your own functions in aug."
            )
        found = _compared(estimate, figures(estimate))
        errors = [1.0] * len(found)
        if below:
            history.append(_changes(below, found, estimate))
            before, floor = history[-2] if history[1:] else [0] * len(found), doubt(level)
            errors = [
                max(now, then / 4, floor) for now, then in zip(history[-1], before, strict=True)
            ]
        _admit(estimate, errors)
        unseen = level < _NODES_TO_TRUST_ZERO and not found[-1].any()
        if level == levels[-1] or (history[1:] and estimate.error <= accuracy.rtol and not unseen):
            estimate.level = level
            return estimate
        below = found
        del estimate
    raise AssertionError("there are no levels")


def admit_change(rough: Estimate, fine: Estimate, floor: float) -> None:
    """Have `fine` state no less than its change from `rough`, where no more levels can be had."""
    below, found = (_compared(each, [each.sketch]) for each in (rough, fine))
    _admit(fine, [max(change, floor) for change in _changes(below, found, fine)])


def _compared(estimate: Estimate, figures: list[Tensor]) -> list[Tensor]:
    pixels = [each[:, : estimate.size] for each in (estimate.mean, estimate.variance)]
    return [each.detach() for each in (*pixels, *figures)]


def _admit(estimate: Estimate, errors: list[float]) -> None:
    estimate.mean_error = max(estimate.mean_error, errors[0])
    estimate.variance_error = max(estimate.variance_error, errors[1])
    estimate.error = max(estimate.error, *errors[2:])


def _changes(below: list[Tensor], found: list[Tensor], estimate: Estimate) -> list[float]:
    # Views that should be equal differ by round-off, which is no covariance to be resolved.
    floor = 1e4 * torch.finfo(estimate.dtype).eps ** 2 * found[0].square().sum(1) + 1e-300
    changes = []
    for before, figure in zip(below, found, strict=True):
        gap, size = (each.flatten(1).double().norm(dim=1) for each in (figure - before, figure))
        changes.append(float((gap / (size + floor)).max()))
    return changes
