"""A warp that keeps lines straight, but not parallel."""

from dataclasses import KW_ONLY
from typing import ClassVar

import torch
from torch import Tensor

from ..._core.checks import probability
from ..._core.distributions import Distribution, Integers, coin, fixed
from ..._core.tensors import Shape, constant
from ..._ops.operation import Program, Spec
from ..._ops.resampling import Warp
from ..arguments import CHANCE, Strength, declared
from .base import Fill, Interpolating

_IDENTITY = ((1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0))


@declared
class Perspective(Interpolating):
    """With chance `p`, move each corner inwards by up to `distortion` times half a side.

    The distribution is torchvision's `RandomPerspective`. Signals are left alone.

    >>> ea.Perspective(0.3)(torch.rand(8, 3, 32, 32)).shape
    torch.Size([8, 3, 32, 32])
    """

    distortion: float = 0.5
    p: float = 0.5
    _: KW_ONLY
    interpolation: str = "bilinear"
    fill: Fill = 0
    _strengths: ClassVar = {"distortion": Strength(reach=1, has_gradient=False), "p": CHANCE}

    def _configure(self) -> None:
        super()._configure()
        probability(self._named("distortion"), self.distortion)
        self._coin = coin(self._named("p"), self.p)

    def _distributions(self, shape: Shape) -> tuple[Distribution, ...]:
        """The coin, and x and y of each corner, clockwise from the top left."""
        if 1 in shape[1:]:
            return (fixed(0),) * 9
        near = [Integers(0, int(self.distortion * (side // 2))) for side in shape[1:]]
        top, left = near
        bottom, right = (
            Integers(side - 1 - distribution.high, side - 1)
            for side, distribution in zip(shape[1:], near, strict=True)
        )
        return self._coin, left, top, right, top, right, bottom, left, bottom

    def _operations(self, drawn: tuple[Tensor, ...], spec: Spec) -> Program:
        (_, height, width), corners = spec.shape, torch.stack(drawn[1:], 1).view(-1, 4, 2)
        # The corners are positions on the pixels' edges, and a warp counts from their centres.
        to_square = _square_from(corners - 0.5)
        to_image = constant(((width - 1, 0, -0.5), (0, height - 1, -0.5), (0, 0, 1)), corners)
        matrices = (to_image[..., None] * to_square[:, None]).sum(2)
        matrices = torch.where(drawn[0][:, None, None] > 0, matrices, constant(_IDENTITY, corners))
        return [Warp(spec.shape, matrices, self._sampling(spec.shape))]


def _square_from(corners: Tensor) -> Tensor:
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
