"""Rectangles of random area and aspect ratio, as `Erase` and `ResizedCrop` try them."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._arguments import interval
from .._errors import InvalidArgumentError
from .._randomness import Source

TRIES = 10


class RectangleLaw(NamedTuple):
    """The area's share of the image is uniform on `scale`; the ratio is log-uniform on `ratio`."""

    scale: tuple[float, float]
    ratio: tuple[float, float]

    @staticmethod
    def read(stage: str, scale: Any, ratio: Any) -> "RectangleLaw":
        scale, ratio = interval(f"{stage}'s scale", scale), interval(f"{stage}'s ratio", ratio)
        if scale[0] < 0 or scale[0] > 1:
            raise InvalidArgumentError(
                f"{stage}'s scale is {scale}. Pass shares of the image's area, from 0 to 1."
            )
        if ratio[0] <= 0:
            raise InvalidArgumentError(f"{stage}'s ratio is {ratio}. Pass ratios above 0.")
        return RectangleLaw(scale, ratio)

    def tries(self, source: Source, pixels: int) -> tuple[Tensor, Tensor]:
        """Areas and ratios, (B, TRIES) each. The first try, which mostly counts, is on the cube."""
        unit = torch.cat([source.cube(2)[:, None], source.uniform(TRIES - 1, 2)], 1)
        (smallest, largest), (low, high) = self.scale, self.ratio
        area = (unit[..., 0] * (largest - smallest) + smallest) * pixels
        return area, torch.exp(unit[..., 1] * math.log(high / low)) * low


def first_accepted(sides: list[Tensor], accepted: Tensor) -> list[Tensor]:
    """Each sample's sides at its first accepted try, or zeros if it has none."""
    first = accepted & (accepted.cumsum(1) == 1)
    return [(side * first).sum(1) for side in sides]


def place(sides: list[Tensor], lengths: tuple[int, int], unit: Tensor) -> Tensor:
    """Boxes (B, 2, 2), start and stop on each axis, at a uniform position inside the image."""
    ends = []
    for axis in range(2):
        start = (unit[:, axis] * (lengths[axis] - sides[axis] + 1)).floor()
        ends += [start, start + sides[axis]]
    return torch.stack(ends, 1).long().unflatten(1, (2, 2))
