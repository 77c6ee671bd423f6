"""Stages that add something random: white noise, and a polynomial baseline."""

from typing import ClassVar

import torch
from torch import Tensor

from .._arguments import integer
from .._errors import InvalidArgumentError
from .._laws import Law, Normal, Parameter, as_law
from .._operations.base import Frame, Program
from .._operations.pixelwise import AddNoise, AddPolynomial
from .._pixels import Shape
from .._quadrature import Nodes, two_point
from .._randomness import Source
from .base import LawStage, Stage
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
        self._law = as_law(self._named("sigma"), self.sigma, None)
        # The tail of a normal law below 0 does no harm: the noise is symmetric.
        if (self._law.mean if isinstance(self._law, Normal) else self._law._bounds()[0]) < 0:
            raise InvalidArgumentError(
                f"GaussianNoise's sigma is {self.sigma!r}. Pass values of at least 0."
            )
        self._keeps_range = self._law._bounds() == (0, 0)

    def _draw(self, source: Source, frame: Frame) -> tuple[Tensor, Tensor]:
        return source.values((self._law,))[0], source.normal(*frame.shape)

    def _operations(self, drawn: tuple[Tensor, Tensor], frame: Frame) -> Program:
        return [AddNoise(frame.shape, *drawn, self._law)]


class Baseline(LawStage):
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
        law = as_law(self._named("amount"), self.amount)
        degree = integer(self._named("degree"), self.degree, 0, MAX_DEGREE)
        self._parameter_laws = (law,) * (degree + 1)
        self._keeps_range = law._bounds() == (0, 0)

    def _exact_nodes(self, law: Law, position: int, shape: Shape) -> Nodes:
        return two_point(law)

    def _operations(self, drawn: tuple[Tensor, ...], frame: Frame) -> Program:
        return [AddPolynomial(frame.shape, torch.stack(drawn, 1), self._parameter_laws[0])]
