"""Stages that spoil pixels where they lie: blur, noise, a baseline, dropout and erasing."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn.functional import pad

from .._core.checks import integer, numbers, option, probability
from .._core.distributions import (
    Choice,
    Distribution,
    Normal,
    Parameter,
    WholeNumbers,
    as_distribution,
    coin,
    fixed,
    whole_numbers,
)
from .._core.errors import InvalidArgumentError
from .._core.quadrature import two_point
from .._core.tensors import Shape
from .._kernels.reference.draws import placed
from .._ops.operation import Program, Spec
from .._ops.pixelwise import AddNoise, AddPolynomial, DropPixels, FillBox
from .._ops.randomness import Source
from .._ops.resampling import Convolve
from .._ops.steps import Step
from .arguments import CHANCE, Strength, declared
from .base import Stage
from .colour.linear import check_channels
from .ranges import Demand, Values, demands_of_numbers, has_many_units
from .rectangles import Rectangles, size_chances, sizes_at

MAX_SIGMA = 100
MAX_DEGREE = 64
MAX_BOXES = 256


@declared
class GaussianBlur(Stage):
    """Blur with a Gaussian kernel. Borders are mirrored.

    The kernel's radius is ⌈3σ⌉ for the largest σ that can be drawn. Masks and aligned tensors are
    not blurred.

    Args:
        sigma: The standard deviation σ, in pixels, up to 100. A number fixes it.

    >>> ea.GaussianBlur((0.1, 2.0))(torch.rand(8, 3, 32, 32)).shape
    torch.Size([8, 3, 32, 32])
    """

    sigma: Parameter
    _strengths: ClassVar = {"sigma": Strength(max_strength=MAX_SIGMA, in_pixels=True)}
    _takes_any_scale = True

    def _configure(self) -> None:
        distribution = as_distribution(self._named("sigma"), self.sigma, None)
        low, high = distribution._bounds()
        if low < 0 or high > MAX_SIGMA:
            raise InvalidArgumentError(
                f"GaussianBlur's sigma is {self.sigma!r}. Keep it between 0 and {MAX_SIGMA}."
            )
        self._drawn_from = (distribution,)

    def _distributions(self, shape: Shape) -> tuple[Distribution, ...]:
        return self._drawn_from if shape[1] * shape[2] > 1 else (fixed(0),)

    def _operations(self, drawn: tuple[Tensor, ...], spec: Spec) -> Program:
        radius = math.ceil(3 * min(max(self._drawn_from[0]._bounds()[1], 0), MAX_SIGMA))
        return [Convolve(spec.shape, gaussian_kernels(drawn[0], radius))]


def gaussian_kernels(sigmas: Tensor, radius: int) -> Tensor:
    offsets = torch.arange(-radius, radius + 1, device=sigmas.device)
    return torch.softmax(-0.5 * (offsets / sigmas[:, None].clamp(min=1e-6)) ** 2, 1)


@declared
class GaussianNoise(Stage):
    """Add independent normal noise to every value.

    Args:
        sigma: The noise's standard deviation, on the scale where black is 0 and white is 1. Floats
            and int16 with no `value_range` take it in their own units. A number fixes it.

    >>> noisy = ea.GaussianNoise(0.1)(torch.zeros(1, 3, 256, 256))
    >>> round(float(noisy.std()), 2)
    0.1
    """

    sigma: Parameter
    _strengths: ClassVar = {"sigma": Strength()}
    _is_pointwise = _is_noisy = True

    def _configure(self) -> None:
        sigmas = as_distribution(self._named("sigma"), self.sigma, None)
        self._sigmas = sigmas
        # The tail of a normal distribution below 0 does no harm: the noise is symmetric.
        least = sigmas.mean if isinstance(sigmas, Normal) else sigmas._bounds()[0]
        if least < 0:
            raise InvalidArgumentError(
                f"GaussianNoise's sigma is {self.sigma!r}. Pass values of at least 0."
            )

    def _values_after(self, values: Values, demands: list[Demand], spec: Spec) -> list[Values]:
        stated = values.scale.value_range
        if stated and has_many_units(stated) and 1 < (most := self._sigmas._bounds()[1]) < math.inf:
            raise InvalidArgumentError(
                f"GaussianNoise's sigma is up to {most:g}, and a strength is a share of the "
                f"value_range. For so many units, pass {most / (stated[1] - stated[0]):.3g}."
            )
        return super()._values_after(values, demands, spec)

    def _draw(self, source: Source, spec: Spec) -> tuple[Tensor, Tensor]:
        (sigmas,) = source.values((self._sigmas,))
        seeds = source.pixel_seeds(spec.shape, is_shared=False)
        return sigmas, source.normal(*spec.shape) if seeds is None else seeds

    def _operations(self, drawn: tuple[Tensor, Tensor], spec: Spec) -> Program:
        return [AddNoise(spec.shape, *drawn, self._sigmas)]


@declared
class Baseline(Stage):
    """Add a random polynomial Σₖ aₖ·uᵏ, where u runs from −1 to 1 along the last axis.

    Args:
        amount: Each coefficient aₖ is drawn from this independently, once for all channels and
            rows. A number r draws from −r to r.
        degree: The highest power k, up to 64. At 0 the baseline is a constant, and at 1 a line.

    >>> ea.Baseline((1, 1), degree=1)(torch.zeros(1, 1, 3))
    tensor([[[0., 1., 2.]]])
    """

    amount: Parameter
    degree: int = 0
    _strengths: ClassVar = {"amount": Strength()}
    _is_noisy = True

    def _configure(self) -> None:
        distribution = as_distribution(self._named("amount"), self.amount)
        degree = integer(self._named("degree"), self.degree, 0, MAX_DEGREE)
        self._drawn_from = (distribution,) * (degree + 1)

    def _plan(self, spec: Spec) -> Step:
        step = super()._plan(spec)
        step.exact_nodes = lambda amount, position: two_point(amount)
        return step

    def _operations(self, drawn: tuple[Tensor, ...], spec: Spec) -> Program:
        return [AddPolynomial(spec.shape, torch.stack(drawn, 1), self._drawn_from[0])]


@declared
class PixelDropout(Stage):
    """Make random pixels black, all channels together, with no rescaling of the others.

    Args:
        p: The chance that a pixel is made black.

    >>> ea.PixelDropout(0.5)(torch.ones(1, 3, 32, 32)).sum(1).unique()
    tensor([0., 3.])
    """

    p: float
    _strengths: ClassVar = {"p": Strength(max_strength=0.9, has_gradient=False)}

    def _configure(self) -> None:
        probability(self._named("p"), self.p)

    def _draw(self, source: Source, spec: Spec) -> Tensor:
        seeds = source.pixel_seeds(spec.shape[1:], is_shared=True)
        if seeds is not None:
            return seeds
        return source.uniform(1, *spec.shape[1:], dtype=torch.float32) < self.p

    def _operations(self, drawn: Tensor, spec: Spec) -> Program:
        return [DropPixels(spec.shape, drawn, self.p)]


@declared
class Erase(Stage):
    """Fill random rectangles with a value, or with noise.

    The distribution is torchvision's `RandomErasing`, which has ten tries at a rectangle that fits.
    It must be smaller than the image on both axes, so a signal is never erased. Masks and aligned
    tensors are left whole.

    Args:
        p: The chance that a sample gets rectangles.
        scale: The least and the greatest share of the image's area that one rectangle takes.
        ratio: The least and the greatest height over width of a rectangle.
        value: What they are filled with, in the units of a `fill`: one number, or one for each
            channel. "random" is standard normal noise, which suits a place after `Normalize`.
        count: How many rectangles there are, up to 256: a number, a pair that includes both ends,
            or a `Choice`. They are independent, and may overlap.

    >>> erased = ea.Erase(1.0, scale=(0.25, 0.25), ratio=(1, 1))(torch.ones(1, 8, 8))
    >>> int(erased.sum())
    48
    """

    p: float = 0.5
    scale: tuple[float, float] = (0.02, 0.33)
    ratio: tuple[float, float] = (0.3, 3.3)
    value: float | Sequence[float] | str = 0
    _: KW_ONLY
    count: WholeNumbers = 1
    _strengths: ClassVar = {"p": CHANCE._replace(has_gradient=False)}

    def _configure(self) -> None:
        probability(self._named("p"), self.p)
        self._rectangles = Rectangles.read("Erase", self.scale, self.ratio)
        probability("The upper end of Erase's scale", self._rectangles.scale[1])
        if isinstance(self.value, str):
            option(self._named("value"), self.value, ["random"])
            self._values: tuple[float, ...] = (0,)
            self._is_noisy = True
            self._takes_any_scale = False
        else:
            self._values = numbers(self._named("value"), self.value)
            self._is_noisy = min(self._values) < 0 or max(self._values) > 1
            self._takes_any_scale = True
        counts, chances = whole_numbers(self._named("count"), self.count, MAX_BOXES)._atoms()
        # With several rectangles, `p` becomes part of the distribution of their number.
        self._counts = None
        if max(counts) > 1:
            weights = [self.p * chance for chance in chances]
            self._counts = Choice([0, *counts], [1 - self.p, *weights])

    def _shape(self, shape: Shape) -> Shape:
        check_channels("Erase", len(self._values), super()._shape(shape))
        return shape

    def _values_after(self, values: Values, demands: list[Demand], spec: Spec) -> list[Values]:
        demands += demands_of_numbers(self._named("value"), self._values, values)
        return super()._values_after(values, demands, spec)

    def _draw(self, source: Source, spec: Spec) -> Tensor | tuple[Tensor, Tensor]:
        if self._counts is None:
            boxes = self._box(source, spec, self.p)
        else:
            (counts,) = source.values([self._counts])
            most = max(int(self._counts._bounds()[1]), 1)
            boxes = torch.stack([self._box(source, spec, 1) for _ in range(most)], 1)
            boxes *= (torch.arange(most, device=spec.device) < counts[:, None])[..., None, None]
        return (boxes, source.seeds()) if self.value == "random" else boxes

    def _box(self, source: Source, spec: Spec, p: float) -> Tensor:
        sides = source.repeated(spec.shape[1:])
        if not source.has_points:
            return self._rectangles.boxes(source, sides, p)
        (happens,) = source.values([coin(self._named("p"), p)])
        sizes, _ = sizes_at(self._size_chances(*spec.shape[1:], p=1), source.cube(2))
        return placed(sizes * happens[:, None], sides, source.cube(2))

    def _size_chances(self, height: int, width: int, *, p: float) -> Tensor:
        """The chance that a rectangle of each height and width is erased. None has a whole side."""
        return p * size_chances(self._rectangles, height * width, 0, (height, width))

    def _operations(self, drawn: Tensor | tuple[Tensor, Tensor], spec: Spec) -> Program:
        boxes, seeds = drawn if isinstance(drawn, tuple) else (drawn, None)
        chance_of_each = self.p
        counts: tuple[Any, ...] = ()
        if self._counts is not None:
            chance_of_each = 1
            counts = tuple(zip(*self._counts._atoms(), strict=True))

        def sizes() -> Tensor:
            _, height, width = spec.shape
            chances = self._size_chances(height, width, p=chance_of_each)
            return pad(chances, (0, width + 1 - chances.shape[1], 0, height + 1 - len(chances)))

        return [FillBox(spec.shape, boxes, self._values, sizes, seeds, counts)]
