"""AugMix's chains of operations, and the weights that join them (Hendrycks and others, 2020)."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from ..._core.checks import integer, number
from ..._core.distributions import Distribution, Integers, Uniform, fixed, symmetric_beta
from ..._core.errors import InvalidArgumentError
from ..._core.tensors import on_host
from ..._ops.operation import Spec
from ..._ops.pixelwise import Adjust
from ..._ops.whole import Average
from ..base import Stage

_MOST_CHAINS = 16
_DEEPEST = 16
_DEEPEST_IF_RANDOM = 3
_HALVINGS = 48


class Chains(NamedTuple):
    """The chains together weigh Beta(α, α), and share that as Dirichlet(α, …, α) does."""

    width: int
    depths: Integers
    alpha: float

    @staticmethod
    def read(stage: Stage, width: str, depth: str) -> "Chains":
        """From the stage's arguments of these names, and its `alpha`."""
        count = integer(stage._named(width), getattr(stage, width), 1, _MOST_CHAINS)
        steps = integer(stage._named(depth), getattr(stage, depth), -1, _DEEPEST)
        if steps == 0:
            raise InvalidArgumentError(
                f"{stage._named(depth)} is 0. Pass at least 1, or −1 for a random depth."
            )
        depths = Integers(steps, steps) if steps > 0 else Integers(1, _DEEPEST_IF_RANDOM)
        return Chains(count, depths, number(stage._named("alpha"), stage.alpha, 1e-6, 1e6))

    def distributions(self, *of_operation: Distribution) -> tuple[Distribution, ...]:
        """The Beta takes the first two. Then each chain has two for its share, one for its depth,
        and those `of_operation` for each step that it may take."""
        unit = Uniform(0, 1)
        second_for_share = fixed(0) if self.alpha == 1 else unit
        of_chain = (unit, second_for_share, self.depths, *of_operation * self.depths.high)
        return unit, unit, *of_chain * self.width

    def average(
        self, drawn: tuple[Tensor, ...], spec: Spec, adjusting: Callable[[Tensor, Spec], Adjust]
    ) -> Average:
        """`adjusting` gets a chain's numbers, with zeros past its depth, which must do nothing."""
        values = torch.stack(drawn, 1)
        of_chains = values[:, 2:].unflatten(1, (self.width, -1))
        mixed = symmetric_beta(self.alpha, values[:, :2])[:, None]
        shares = _log_gamma(self.alpha, of_chains[..., 0], of_chains[..., 1]).softmax(1)
        is_taken = torch.arange(self.depths.high, device=values.device) < of_chains[..., 2:3]
        chosen = of_chains[..., 3:].unflatten(2, (self.depths.high, -1)) * is_taken[..., None]
        chains = [adjusting(each.flatten(1), spec) for each in chosen.unbind(1)]
        return Average(spec.shape, chains, torch.cat([1 - mixed, mixed * shares], 1))


def _log_gamma(alpha: float, first: Tensor, second: Tensor) -> Tensor:
    """The logarithm of a Gamma(α) value from two uniform ones, with no rejection.

    It is Gamma(α + 1)·U^(1/α), which holds where a small α would underflow. The quantile of
    Gamma(α + 1) is found by bisection.
    """
    if alpha == 1:
        return (-torch.log1p(-first)).clamp(min=1e-30).log()
    unit = on_host(first)
    shape = torch.full_like(unit, alpha + 1)
    low = torch.full_like(unit, -40)
    span = 40 + math.log(2 * alpha + 50)
    for _ in range(_HALVINGS):
        span /= 2
        middle = low + span
        low = torch.where(torch.special.gammainc(shape, middle.exp()) < unit, middle, low)
    return low.to(first.device) + torch.log1p(-second) / alpha
