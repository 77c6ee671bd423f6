"""Stages that add something random: white noise, and a polynomial baseline."""

from typing import ClassVar

import torch
from torch import Tensor

from .._core.checks import integer
from .._core.distributions import Distribution, Normal, Parameter, as_distribution
from .._core.errors import InvalidArgumentError
from .._core.quadrature import Nodes, two_point
from .._core.tensors import Shape
from .._ops.operation import Program, Spec
from .._ops.pixelwise import AddNoise, AddPolynomial
from .._ops.randomness import Source
from .base import DrawnStage, Stage
from .strengths import Strength

MAX_DEGREE = 64


class GaussianNoise(Stage):
    """Add independent normal noise to every value. A number is a fixed `sigma`.

    >>> noisy = ea.GaussianNoise(0.1)(torch.zeros(1, 3, 256, 256))
    >>> round(float(noisy.std()), 2)
    0.1
    """

    _strengths: ClassVar = {"sigma": Strength()}
    sigma: Parameter

    def __init__(self, sigma: Parameter) -> None:
        super().__init__(sigma=sigma)

    def _configure(self) -> None:
        self._distribution = as_distribution(self._named("sigma"), self.sigma, None)
        # The tail of a normal distribution below 0 does no harm: the noise is symmetric.
        if (
            self._distribution.mean
            if isinstance(self._distribution, Normal)
            else self._distribution._bounds()[0]
        ) < 0:
            raise InvalidArgumentError(
                f"GaussianNoise's sigma is {self.sigma!r}. Pass values of at least 0."
            )
        self._keeps_range = self._distribution._bounds() == (0, 0)

    def _draw(self, source: Source, spec: Spec) -> tuple[Tensor, Tensor]:
        return source.values((self._distribution,))[0], source.normal(*spec.shape)

    def _operations(self, drawn: tuple[Tensor, Tensor], spec: Spec) -> Program:
        return [AddNoise(spec.shape, *drawn, self._distribution)]


class Baseline(DrawnStage):
    """Add Σₖ aₖ·uᵏ for k up to `degree`, where u runs from −1 to 1 along the last axis.

    Each aₖ is drawn independently from `amount`, once for all channels and rows.

    >>> ea.Baseline((1, 1), degree=1)(torch.zeros(1, 1, 3))
    tensor([[[0., 1., 2.]]])
    """

    _strengths: ClassVar = {"amount": Strength()}
    amount: Parameter
    degree: int

    def __init__(self, amount: Parameter, degree: int = 0) -> None:
        super().__init__(amount=amount, degree=degree)

    def _configure(self) -> None:
        distribution = as_distribution(self._named("amount"), self.amount)
        degree = integer(self._named("degree"), self.degree, 0, MAX_DEGREE)
        self._parameter_distributions = (distribution,) * (degree + 1)
        self._keeps_range = distribution._bounds() == (0, 0)

    def _exact_nodes(self, distribution: Distribution, position: int, shape: Shape) -> Nodes:
        return two_point(distribution)

    def _operations(self, drawn: tuple[Tensor, ...], spec: Spec) -> Program:
        return [AddPolynomial(spec.shape, torch.stack(drawn, 1), self._parameter_distributions[0])]
