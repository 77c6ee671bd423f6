"""A warp that keeps lines straight, but not parallel."""

from dataclasses import KW_ONLY
from typing import ClassVar

import torch
from torch import Tensor

from ..._core.checks import probability
from ..._core.distributions import Distribution, Integers, coin, fixed
from ..._core.sides import Shapes, is_signal_axis, largest, truncated
from ..._core.tensors import choose, constant
from ..._ops.randomness import Source
from ..._ops.resampling import Warp
from ..arguments import CHANCE, Strength, declared
from .base import Fill, Interpolating
from .geometric import Geometric, own_sizes, sides_table

_IDENTITY = ((1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0))


@declared
class Perspective(Interpolating, Geometric):
    """Move each corner inwards at random, as if the picture were seen at an angle.

    The distribution is torchvision's `RandomPerspective`. Signals are left alone.

    Args:
        distortion: The farthest that a corner moves along each axis, as a share of half that side,
            from 0 to 1.
        p: The chance that a sample is warped.

    >>> ea.Perspective(0.3)(torch.rand(8, 3, 32, 32)).shape
    torch.Size([8, 3, 32, 32])
    """

    distortion: float = 0.5
    p: float = 0.5
    _: KW_ONLY
    interpolation: str = "bilinear"
    fill: Fill = 0
    _strengths: ClassVar = {"distortion": Strength(max_strength=1, has_gradient=False), "p": CHANCE}
    _coordinates = 9

    def _configure(self) -> None:
        super()._configure()
        probability(self._named("distortion"), self.distortion)
        self._coin = coin(self._named("p"), self.p)

    def _distributions(self, shape: Shapes) -> tuple[Distribution, ...]:
        """The coin, and x and y of each corner, clockwise from the top left."""
        _, height, width = shape
        if is_signal_axis(height) or is_signal_axis(width):
            return (fixed(0),) * 9
        down = truncated(self.distortion * (height // 2))
        across = truncated(self.distortion * (width // 2))
        top, bottom = Integers(0, down), Integers(height - 1 - down, height - 1)
        left, right = Integers(0, across), Integers(width - 1 - across, width - 1)
        return self._coin, left, top, right, top, right, bottom, left, bottom

    def _geometry(self, drawn: tuple[Tensor, ...], shape: Shapes) -> Warp:
        corners = torch.stack(drawn[1:], 1).view(-1, 4, 2)
        sides = sides_table(Source(corners.shape[0], corners.device), shape[1:]).to(corners.dtype)
        # The corners are positions on the pixels' edges, and a warp counts from their centres.
        to_square = square_from(corners - 0.5)
        depths = to_square[:, 2:]
        to_image = (sides.flip(1)[..., None] - 1) * to_square[:, :2] - depths / 2
        acts = (drawn[0] > 0) & (sides > 1).all(1)
        matrices = choose(acts, torch.cat([to_image, depths], 1), constant(_IDENTITY, corners))
        sizes = own_sizes(shape, shape[1:])
        return Warp(largest(shape), matrices, self._sampling(shape), sizes=sizes)


def square_from(corners: Tensor) -> Tensor:
    """The perspective that takes `corners` (B, 4, 2) to (0, 0), (1, 0), (1, 1) and (0, 1).

    The way back has the columns a·p₁ − c·p₀, b·p₃ − c·p₀ and c·p₀, for the points p = (x, y, 1),
    where a·p₁ + b·p₃ − c·p₀ is along p₂. Cramer's rule and the adjugate need no division, so
    corners in a line give no NaN.
    """
    first, second, third, fourth = torch.nn.functional.pad(corners, (0, 1), value=1).unbind(1)

    def volume(u: Tensor, v: Tensor, w: Tensor) -> Tensor:
        return (torch.linalg.cross(u, v) * w).sum(1, keepdim=True)

    origin = volume(second, third, fourth) * first
    across = volume(first, third, fourth) * second - origin
    down = volume(first, second, third) * fourth - origin
    pairs = ((down, origin), (origin, across), (across, down))
    adjugate = torch.stack([torch.linalg.cross(*pair) for pair in pairs], 1)
    return adjugate / adjugate.abs().amax((1, 2), keepdim=True).clamp(min=1e-30)
