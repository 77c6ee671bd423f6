"""Gaussian blur."""

import math
from typing import ClassVar

import torch
from torch import Tensor

from .._core.distributions import Distribution, Parameter, as_distribution, fixed
from .._core.errors import InvalidArgumentError
from .._core.tensors import Shape
from .._ops.operation import Program, Spec
from .._ops.resampling import Convolve
from .base import DrawnStage
from .strengths import Strength

MAX_SIGMA = 100


class GaussianBlur(DrawnStage):
    """Blur with a Gaussian kernel of radius ⌈3σ⌉ for the distribution's largest σ. Borders are
    mirrored.

    A number is a fixed `sigma`. Masks and aligned tensors are not blurred.

    >>> ea.GaussianBlur((0.1, 2.0))(torch.rand(8, 3, 32, 32)).shape
    torch.Size([8, 3, 32, 32])
    """

    _strengths: ClassVar = {"sigma": Strength(reach=MAX_SIGMA, in_pixels=True)}
    _keeps_range = True
    sigma: Parameter

    def __init__(self, sigma: Parameter) -> None:
        super().__init__(sigma=sigma)

    def _configure(self) -> None:
        distribution = as_distribution(self._named("sigma"), self.sigma, None)
        low, high = distribution._bounds()
        if low < 0 or high > MAX_SIGMA:
            raise InvalidArgumentError(
                f"GaussianBlur's sigma is {self.sigma!r}. Keep it between 0 and {MAX_SIGMA}."
            )
        self._parameter_distributions = (distribution,)

    def _distributions(self, shape: Shape) -> tuple[Distribution, ...]:
        return self._parameter_distributions if shape[1] * shape[2] > 1 else (fixed(0),)

    def _operations(self, drawn: tuple[Tensor, ...], spec: Spec) -> Program:
        radius = math.ceil(
            3 * min(max(self._parameter_distributions[0]._bounds()[1], 0), MAX_SIGMA)
        )
        return [Convolve(spec.shape, gaussian_kernels(drawn[0], radius))]


def gaussian_kernels(sigmas: Tensor, radius: int) -> Tensor:
    offsets = torch.arange(-radius, radius + 1, device=sigmas.device)
    return torch.softmax(-0.5 * (offsets / sigmas[:, None].clamp(min=1e-6)) ** 2, 1)
