"""Gaussian blur."""

import math
from typing import ClassVar

import torch
from torch import Tensor

from .._errors import InvalidArgumentError
from .._laws import Law, Parameter, as_law, fixed
from .._operations.base import Frame, Program
from .._operations.resampling import Convolve
from .._pixels import Shape
from .base import LawStage
from .strengths import Strength

MAX_SIGMA = 100


class GaussianBlur(LawStage):
    """Blur with a Gaussian kernel of radius ⌈3σ⌉ for the law's largest σ. Borders are mirrored.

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
        law = as_law(self._named("sigma"), self.sigma, None)
        low, high = law._bounds()
        if low < 0 or high > MAX_SIGMA:
            raise InvalidArgumentError(
                f"GaussianBlur's sigma is {self.sigma!r}. Pass a law that stays within 0 and "
                f"{MAX_SIGMA}."
            )
        self._parameter_laws = (law,)

    def _laws(self, shape: Shape) -> tuple[Law, ...]:
        return self._parameter_laws if shape[1] * shape[2] > 1 else (fixed(0),)

    def _operations(self, drawn: tuple[Tensor, ...], frame: Frame) -> Program:
        radius = math.ceil(3 * min(max(self._parameter_laws[0]._bounds()[1], 0), MAX_SIGMA))
        return [Convolve(frame.shape, gaussian_kernels(drawn[0], radius))]


def gaussian_kernels(sigmas: Tensor, radius: int) -> Tensor:
    offsets = torch.arange(-radius, radius + 1, device=sigmas.device)
    return torch.softmax(-0.5 * (offsets / sigmas[:, None].clamp(min=1e-6)) ** 2, 1)
