"""Rectangles of random area and aspect ratio, as `Erase` and `ResizedCrop` try them."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _kernels
from .._core.checks import interval
from .._core.errors import InvalidArgumentError
from .._core.tensors import sent
from .._ops.randomness import Source

TRIES = 10


class Rectangles(NamedTuple):
    """The area's share of the image is uniform on `scale`; the ratio is log-uniform on `ratio`."""

    scale: tuple[float, float]
    ratio: tuple[float, float]

    @staticmethod
    def read(stage: str, scale: Any, ratio: Any) -> "Rectangles":
        scale = interval(f"{stage}'s scale", scale)
        ratio = interval(f"{stage}'s ratio", ratio)
        if scale[0] < 0 or scale[0] > 1:
            raise InvalidArgumentError(
                f"{stage}'s scale is {scale}. Pass shares of the image's area, from 0 to 1."
            )
        if ratio[0] <= 0:
            raise InvalidArgumentError(f"{stage}'s ratio is {ratio}. Pass ratios above 0.")
        return Rectangles(scale, ratio)

    def boxes(self, source: Source, sides: Tensor, chance: float | None = None) -> Tensor:
        """A crop's boxes in images of `sides` (B, 2), or an erasure's, which has a `chance`."""
        tries = source.uniform(TRIES, 2)
        happens = None if chance is None else source.uniform(1, 1) < chance
        distribution = (*self.scale, *self.ratio)
        boxes = _kernels.tried_boxes(
            tries, source.cube(2), sides, distribution, is_crop=chance is None
        )
        return boxes if happens is None else boxes * happens


@lru_cache(maxsize=8)
def size_chances(
    distribution: Rectangles, pixels: int, least: int, limits: tuple[int, int]
) -> Tensor:
    """The chance that the tries end on each (round √(a·r), round √(a/r)), if they accept sides
    from `least` to below `limits`. It is kept, so it must not be changed."""
    with torch.inference_mode(False):
        accepted = _rounded_sizes(distribution, pixels, *limits)
        accepted[:least] = 0
        accepted[:, :least] = 0
        # A try counts if all those before it failed.
        return accepted * sum((1 - float(accepted.sum())) ** failed for failed in range(TRIES))


def _rounded_sizes(distribution: Rectangles, pixels: int, height: int, width: int) -> Tensor:
    """One try's chance of each (round √(a·r), round √(a/r)) below (height, width).

    With t = log r, both sides are at most (h, w) when log a < min(u − t, v + t), where
    u = 2·log(h + ½) and v = 2·log(w + ½). The two bounds cross at t = (u − v)/2, and on each side
    the integral over t is that of the area's distribution function over log a.
    """
    smallest, largest = (max(share * pixels, 1e-300) for share in distribution.scale)
    low, high = (math.log(end) for end in distribution.ratio)
    heights, widths = (torch.arange(n, dtype=torch.float64, device="cpu") for n in (height, width))
    if smallest == largest and low == high:
        ratio = distribution.ratio[0]
        tall, wide = (round(math.sqrt(square)) for square in (largest * ratio, largest / ratio))
        return ((heights == tall)[:, None] & (widths == wide)).double()
    u = 2 * (heights[:, None] + 0.5).log()
    v = 2 * (widths + 0.5).log()

    def antiderivative(log_area: Tensor) -> Tensor:
        beyond = (log_area - math.log(largest)).clamp(min=0)
        if smallest == largest:
            return beyond
        within = log_area.clamp(math.log(smallest), math.log(largest))
        rise = within.exp() - smallest * (1 + within - math.log(smallest))
        return beyond + rise / (largest - smallest)

    if low == high:
        bound = torch.minimum(u - low, v + low).exp()
        at_most = ((bound - smallest) / (largest - smallest)).clamp(0, 1)
    else:
        crossing = ((u - v) / 2).clamp(low, high)
        at_most = antiderivative(v + crossing) - antiderivative(v + low)
        at_most += antiderivative(u - crossing) - antiderivative(u - high)
        at_most /= high - low
    return torch.nn.functional.pad(at_most, (1, 0, 1, 0)).diff(dim=0).diff(dim=1).clamp(min=0)


def sizes_at(chances: Tensor, unit: Tensor) -> tuple[Tensor, Tensor]:
    """Sizes (B, 2) from the table `chances` at two coordinates, and whether there are any (or 0).

    The distribution is that of the tries, but as a monotone map of a square, which Sobol points
    integrate far better than twenty coordinates with a rejection.
    """
    within_rows = sent(chances.cumsum(1), unit.device)
    rows = within_rows[:, -1].cumsum(0)
    found = unit[:, 0] < rows[-1]
    first = (unit[:, :1] >= rows).sum(1) * found
    second = (unit[:, 1:] * within_rows[first, -1:] >= within_rows[first]).sum(1) * found
    return torch.stack([first, second], 1).to(unit.dtype), found
