"""Doubling the nodes until the covariance settles, and saying how far it may be off."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from .._core.checks import integer, number, positive
from .._core.errors import DEFAULT_MAX_BYTES, AccuracyWarning, InvalidArgumentError, warn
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


class Refined(NamedTuple):
    estimate: Estimate
    error: float
    level: int


Figures = Callable[[Estimate], list[Tensor]]
"""What must settle, each with a row for each group."""


def refine(
    make: Callable[[int], Estimate],
    levels: list[int],
    rtol: float,
    figures: Figures = lambda estimate: [estimate.sketch],
    doubt: Callable[[int], float] = lambda level: 0,
) -> Refined:
    """Go up `levels` until the worst group's error in `figures` is within `rtol`. The estimate
    also gets the errors of its mean and its variance. `doubt` is a floor on them all.

    The change from the level below is at least the error of a rule that converges as 1/n or
    faster, and √3 times that of random draws. Two levels can agree by luck, so a quarter of the
    change before (the most that a rule for kinks gains by doubling) is a floor.
    """
    changes: list[list[float]] = []
    below: list[Tensor] = []
    for level in levels:
        estimate = make(level)
        if not (estimate.mean.isfinite().all() and estimate.variance.isfinite().all()):
            raise InvalidArgumentError(
                "The augmented images hold NaN or infinity. Check your own functions in aug."
            )
        pixels = [each[:, : estimate.size] for each in (estimate.mean, estimate.variance)]
        found = [each.detach() for each in (*pixels, *figures(estimate))]
        errors = [1.0] * len(found)
        if below:
            changes.append([change(*pair, estimate) for pair in zip(below, found, strict=True)])
            before = changes[-2] if changes[1:] else [0] * len(found)
            floor = doubt(level)
            errors = [
                max(now, then / 4, floor) for now, then in zip(changes[-1], before, strict=True)
            ]
        estimate.mean_error, estimate.variance_error, error = *errors[:2], max(errors[2:])
        unseen = level < _NODES_TO_TRUST_ZERO and not found[-1].any()
        if level == levels[-1] or (changes[1:] and error <= rtol and not unseen):
            return Refined(estimate, error, level)
        below = found
        del estimate
    raise AssertionError("there are no levels")


def exactly(estimate: Estimate, level: int) -> Refined:
    return Refined(estimate, 0.0, level)


def change(below: Tensor, figure: Tensor, estimate: Estimate) -> float:
    # Views that should be equal differ by round-off, which is no covariance to be resolved.
    round_off = 1e4 * torch.finfo(estimate.dtype).eps ** 2
    floor = round_off * estimate.mean.detach()[:, : estimate.size].square().sum(1) + 1e-300
    gap, size = (each.flatten(1).double().norm(dim=1) for each in (figure - below, figure))
    return float((gap / (size + floor)).max())
