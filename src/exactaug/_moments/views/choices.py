"""Weighing a pipeline's discrete choices, so that a branch counts with its true chance.

Points of the cube alone would miss a rare outcome, and count any other by whole points. So each
outcome gets a fair share of the points, and those points get its chance as their weight.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from ..._core.quadrature import atoms
from ..._ops.randomness import Source, private_generator
from ..._ops.steps import Fork, Steps, mixers, sample

# A distribution with more outcomes is a position or a level, whose neighbours are alike.
_MOST_OUTCOMES = 32
# An outcome gets at least this part of an equal share.
_LEAST_SHARE = 0.25
_ROUNDS, _HITS_IF_WEIGHED, _HITS = 6, 2, 16


class Cube(NamedTuple):
    """The `columns` that a draw reads, and the chances of the outcomes at the discrete ones."""

    columns: int
    choices: dict[int, Tensor]

    @staticmethod
    def of(steps: Steps, device: torch.device) -> "Cube":
        centre = torch.full((1, torch.quasirandom.SobolEngine.MAXDIM), 0.5, device="cpu")
        source = Source(1, device, private_generator(0), points=centre)
        with torch.no_grad():
            sample(steps, source)
        found = {
            column: atoms(distribution) for column, distribution in source.distributions.items()
        }
        choices = {c: n.weights for c, n in found.items() if n and len(n.weights) <= _MOST_OUTCOMES}
        return Cube(source.columns_used, choices)

    def weighed(self, unit: Tensor) -> tuple[dict[int, Tensor], Tensor]:
        """For points (n, columns): new coordinates for some columns, and the points' weights."""
        count, moved, drawn = len(unit), {}, []
        weights = torch.full((count,), 1 / count, dtype=torch.float64, device="cpu")
        for column, chances in self.choices.items():
            if 2 * len(chances) <= count:
                ranks = unit[:, column].argsort().argsort()
                outcomes = torch.repeat_interleave(_counts(chances.detach(), count))[ranks]
                moved[column] = (chances.cumsum(0) - chances / 2).detach()[outcomes]
                drawn.append((chances, outcomes))
        # One choice's weights upset the others' totals a little, so they take turns.
        for chances, outcomes in drawn * _ROUNDS:
            totals = torch.zeros_like(chances).index_add(0, outcomes, weights)
            weights = weights * (chances / totals.clamp(min=1e-300))[outcomes]
        return moved, weights


def _counts(chances: Tensor, count: int) -> Tensor:
    shares = chances.clamp(min=_LEAST_SHARE / len(chances))
    wanted = shares / shares.sum() * count
    counts = wanted.floor().clamp(min=1)
    while missing := int(count - counts.sum()):
        lack = (
            wanted - counts if missing > 0 else (counts - wanted).masked_fill(counts == 1, -count)
        )
        counts[lack.argmax()] += math.copysign(1, missing)
    return counts.long()


def doubt(steps: Steps, count: int, is_weighed: bool) -> float:
    """A floor on the relative error of `count` views, while the rarest branch has had too few of
    them for any comparison to notice it."""
    hits = count * _rarest(steps, _LEAST_SHARE * is_weighed)
    return min(1, hits**-0.5) if hits < (_HITS_IF_WEIGHED if is_weighed else _HITS) else 0


def _rarest(steps: Steps, least: float) -> float:
    rarest = [distribution.p or 1 for distribution in mixers(steps)]
    for step in steps:
        if isinstance(step, Fork):
            floor = least / len(step.branches)
            for chance, branch in step.possible:
                rarest.append(
                    max(float(torch.as_tensor(chance).detach()), floor) * _rarest(branch, least)
                )
        else:
            choices = Cube.of([step], step.spec.device).choices.values()
            rarest += [max(float(each.detach().min()), least / len(each)) for each in choices]
    return max(min(rarest, default=1), 1e-300)
