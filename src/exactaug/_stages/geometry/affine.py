"""Translation, rotation, zoom, shear, and all four in one resampling."""

import itertools
import math
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

from torch import Tensor

from ..._core.distributions import Distribution, Parameter, Uniform, as_distribution, fixed
from ..._core.errors import InvalidArgumentError
from ..._core.quadrature import Nodes, piecewise
from ..._core.tensors import Shape
from ..._ops.operation import Program, Spec
from ..._ops.randomness import Source
from ..._ops.steps import AnyStep, Slide, Step
from ..strengths import DEGREES, FACTOR, PIXELS, SLOPE, Strength
from .base import Fill, Inverse, Warping

_SHARE = Strength(reach=0.5)


class Translate(Warping):
    """Shift by `dx` pixels to the right and `dy` down, not rounded.

    Without `dy`, it is drawn independently from the distribution of `dx`.

    >>> ea.Translate((0.5, 0.5), 0)(torch.tensor([[[0.0, 1.0, 0.0]]]))
    tensor([[[0.0000, 0.5000, 0.5000]]])
    """

    _strengths: ClassVar = {"dx": PIXELS, "dy": PIXELS}
    dx: Parameter
    dy: Parameter | None

    def __init__(
        self,
        dx: Parameter,
        dy: Parameter | None = None,
        *,
        interpolation: str = "bilinear",
        padding_mode: str = "zeros",
        fill: Fill = 0,
    ) -> None:
        super().__init__(
            dx=dx, dy=dy, interpolation=interpolation, padding_mode=padding_mode, fill=fill
        )

    def _configure(self) -> None:
        super()._configure()
        across = as_distribution(self._named("dx"), self.dx)
        down = across if self.dy is None else as_distribution(self._named("dy"), self.dy)
        self._parameter_distributions = (across, down)

    def _distributions(self, shape: Shape) -> tuple[Distribution, ...]:
        return _for_axes(self._parameter_distributions, shape, 0)

    def _inverse(self, values: tuple[Tensor, ...], shape: Shape) -> Inverse:
        return Inverse(dx=values[0], dy=values[1])

    def _exact_nodes(self, distribution: Distribution, position: int, shape: Shape) -> Nodes | None:
        if self.interpolation == "bicubic":
            return super()._exact_nodes(distribution, position, shape)
        length = shape[2 - position]
        periods = {"wrap": length, "reflection": 2 * length, "mirror": 2 * length - 2}
        nearest = self.interpolation == "nearest"
        return piecewise(
            distribution, nearest=nearest, reach=length, period=periods.get(self.padding_mode)
        )

    def _independent_parts(self, spec: Spec) -> list[AnyStep]:
        across, down = self._distributions(spec.shape)
        options = {name: getattr(self, name) for name in ("interpolation", "padding_mode", "fill")}
        parts = Translate(across, 0, **options), Translate(0, down, **options)
        return parts[0]._steps(spec) + parts[1]._steps(spec)


class Rotate(Warping):
    """Rotate about the centre, counter-clockwise as displayed.

    >>> ea.Rotate((90, 90))(torch.tensor([[[1.0, 2.0], [3.0, 4.0]]]))
    tensor([[[2., 4.],
             [1., 3.]]])
    """

    _strengths: ClassVar = {"degrees": DEGREES}
    degrees: Parameter

    def __init__(
        self,
        degrees: Parameter,
        *,
        interpolation: str = "bilinear",
        padding_mode: str = "zeros",
        fill: Fill = 0,
    ) -> None:
        super().__init__(
            degrees=degrees, interpolation=interpolation, padding_mode=padding_mode, fill=fill
        )

    def _configure(self) -> None:
        super()._configure()
        self._parameter_distributions = (as_distribution(self._named("degrees"), self.degrees),)

    def _distributions(self, shape: Shape) -> tuple[Distribution, ...]:
        return _for_planes(self._parameter_distributions, shape)

    def _inverse(self, values: tuple[Tensor, ...], shape: Shape) -> Inverse:
        cos, sin = _cos_sin(values[0])
        return Inverse(cos, -sin, sin, cos)


class Zoom(Warping):
    """Zoom about the centre; above 1 enlarges. With `scale_y`, each axis draws its own factor.

    >>> ea.Zoom(0.1)(torch.rand(8, 3, 32, 32)).shape
    torch.Size([8, 3, 32, 32])
    """

    _strengths: ClassVar = {"scale": FACTOR, "scale_y": FACTOR}
    scale: Parameter
    scale_y: Parameter | None

    def __init__(
        self,
        scale: Parameter,
        scale_y: Parameter | None = None,
        *,
        interpolation: str = "bilinear",
        padding_mode: str = "zeros",
        fill: Fill = 0,
    ) -> None:
        super().__init__(
            scale=scale,
            scale_y=scale_y,
            interpolation=interpolation,
            padding_mode=padding_mode,
            fill=fill,
        )

    def _configure(self) -> None:
        super()._configure()
        self._parameter_distributions = (_zoom_distribution(self._named("scale"), self.scale),)
        if self.scale_y is not None:
            self._parameter_distributions += (
                _zoom_distribution(self._named("scale_y"), self.scale_y),
            )

    def _distributions(self, shape: Shape) -> tuple[Distribution, ...]:
        distributions = self._parameter_distributions
        return distributions if self.scale_y is None else _for_axes(distributions, shape, 1)

    def _inverse(self, values: tuple[Tensor, ...], shape: Shape) -> Inverse:
        return Inverse(xx=1 / values[0], yy=1 / values[-1])


class Shear(Warping):
    """Move content at offset (a, b) from the centre, b downwards, to (a + x·b, b + y·a).

    >>> ea.Shear(x=0.2)(torch.rand(8, 3, 32, 32)).shape
    torch.Size([8, 3, 32, 32])
    """

    _strengths: ClassVar = {"x": SLOPE, "y": SLOPE}
    x: Parameter
    y: Parameter

    def __init__(
        self,
        x: Parameter = 0,
        y: Parameter = 0,
        *,
        interpolation: str = "bilinear",
        padding_mode: str = "zeros",
        fill: Fill = 0,
    ) -> None:
        super().__init__(
            x=x, y=y, interpolation=interpolation, padding_mode=padding_mode, fill=fill
        )

    def _configure(self) -> None:
        super()._configure()
        self._parameter_distributions = (
            as_distribution(self._named("x"), self.x),
            as_distribution(self._named("y"), self.y),
        )
        xs, ys = (distribution._atoms() for distribution in self._parameter_distributions)
        if xs and ys and any(x * y == 1 for x in xs[0] for y in ys[0]):
            raise InvalidArgumentError(
                "Shear's x·y can be 1, which flattens the image to a line. Pass smaller slopes."
            )

    def _distributions(self, shape: Shape) -> tuple[Distribution, ...]:
        return _for_planes(self._parameter_distributions, shape)

    def _inverse(self, values: tuple[Tensor, ...], shape: Shape) -> Inverse:
        return Inverse.of(1, values[0], values[1], 1)


class Affine(Warping):
    """Shear along x, then zoom, rotate and translate, in one resampling.

    `translate_px` is in pixels and `translate_frac` in shares of the side; each axis draws its
    own, the vertical one from `translate_frac_y` if that is given. A number for `scale`
    is a radius about 1.

    >>> ea.Affine(15, translate_px=2, scale=0.1)(torch.rand(8, 3, 32, 32)).shape
    torch.Size([8, 3, 32, 32])
    """

    _strengths: ClassVar = {
        "degrees": DEGREES,
        "translate_px": PIXELS,
        "translate_frac": _SHARE,
        "translate_frac_y": _SHARE._replace(defaults_to="translate_frac"),
        "scale": FACTOR,
        "shear_slope": SLOPE,
    }
    degrees: Parameter
    translate_px: Parameter
    translate_frac: Parameter
    translate_frac_y: Parameter | None
    scale: Parameter
    shear_slope: Parameter

    def __init__(
        self,
        degrees: Parameter = 0,
        *,
        translate_px: Parameter = 0,
        translate_frac: Parameter = 0,
        translate_frac_y: Parameter | None = None,
        scale: Parameter = 0,
        shear_slope: Parameter = 0,
        interpolation: str = "bilinear",
        padding_mode: str = "zeros",
        fill: Fill = 0,
    ) -> None:
        super().__init__(
            degrees=degrees,
            translate_px=translate_px,
            translate_frac=translate_frac,
            translate_frac_y=translate_frac_y,
            scale=scale,
            shear_slope=shear_slope,
            interpolation=interpolation,
            padding_mode=padding_mode,
            fill=fill,
        )

    def _configure(self) -> None:
        super()._configure()
        names = ("degrees", "shear_slope", "translate_px", "translate_frac")
        down = self.translate_frac_y
        self._parameter_distributions = (
            *(as_distribution(self._named(name), getattr(self, name)) for name in names),
            as_distribution(
                self._named("translate_frac_y"), self.translate_frac if down is None else down
            ),
            _zoom_distribution(self._named("scale"), self.scale),
        )

    def _distributions(self, shape: Shape) -> tuple[Distribution, ...]:
        degrees, slope, pixels, across, down, scale = self._parameter_distributions
        shifts = _for_axes((pixels, pixels), shape, 0) + _for_axes((across, down), shape, 0)
        return (*_for_planes((degrees, slope), shape), *shifts, scale)

    def _inverse(self, values: tuple[Tensor, ...], shape: Shape) -> Inverse:
        degrees, slope, dx, dy, share_x, share_y, scale = values
        cos, sin = (part / scale for part in _cos_sin(degrees))
        dx, dy = dx + share_x * shape[2], dy + share_y * shape[1]
        return Inverse(cos - slope * sin, -sin - slope * cos, sin, cos, dx, dy)

    def _slides(self, spec: Spec) -> list[Slide]:
        distributions, slides = self._distributions(spec.shape), []
        axes = [
            _cells(distributions[2 + at], distributions[4 + at], spec.shape[2 - at])
            for at in (0, 1)
        ]
        for (p, across, columns), (q, down, rows) in itertools.product(*axes):
            own = (
                *distributions[:2],
                *[each[at] for at in (0, 1) for each in (across, down)],
                distributions[6],
            )
            draw = partial(Source.values, distributions=own)
            step = Step(spec, draw, partial(self._widened, spec, rows - 1, columns - 1), own)
            slides.append(Slide(p * q, step, (rows, columns)))
        has_gain = any(slide.places != (1, 1) for slide in slides)
        return slides if has_gain and not self._is_intercepted() else []

    def _widened(self, spec: Spec, rows: int, columns: int, drawn: tuple[Tensor, ...]) -> Program:
        warp: Any = self._operations(drawn, spec)[0]
        size = (spec.shape[1] + rows, spec.shape[2] + columns)
        return [replace(warp, sampling=warp.sampling._replace(size=size))]


def _cells(
    pixels: Distribution, shares: Distribution, side: int
) -> list[tuple[float, tuple[Distribution, Distribution], int]]:
    """A uniform shift as a part of a pixel, less a whole number below a count: a chance, the
    distributions in pixels and in shares, and that count. A width that is not whole has two
    counts."""
    distributions = [pixels, shares]
    moving = [distribution for distribution in distributions if not distribution._is_fixed()]
    if len(moving) == 1 and type(moving[0]) is Uniform and not moving[0]._given:
        low, high = (a + b * side for a, b in zip(pixels._bounds(), shares._bounds(), strict=True))
        whole, rest = divmod(round(width := high - low, 9), 1)
        if 2 <= whole <= side:
            cells = [(0, rest, int(whole) + 1), (rest, 1, int(whole))]
            return [
                ((b - a) * n / width, (Uniform(low + n - 1 + a, low + n - 1 + b), fixed(0)), n)
                for a, b, n in cells
                if a < b
            ]
    return [(1.0, (pixels, shares), 1)]


def _cos_sin(degrees: Tensor) -> tuple[Tensor, Tensor]:
    radians = degrees * (math.pi / 180)
    return radians.cos(), radians.sin()


def _zoom_distribution(name: str, parameter: Parameter) -> Distribution:
    distribution = as_distribution(name, parameter, 1)
    if distribution._bounds()[0] <= 0:
        raise InvalidArgumentError(
            f"{name} is {parameter!r}, which can reach a zoom of 0 or less. Pass a radius below 1, "
            "a pair such as (0.5, 2), or LogUniform."
        )
    return distribution


def _for_axes(
    distributions: tuple[Distribution, ...], shape: Shape, neutral: int
) -> tuple[Distribution, ...]:
    """The distributions for x and y, with none for an axis of length 1."""
    across, down = distributions
    return (across if shape[2] > 1 else fixed(neutral), down if shape[1] > 1 else fixed(neutral))


def _for_planes(distributions: tuple[Distribution, ...], shape: Shape) -> tuple[Distribution, ...]:
    """Rotation and shear would move a signal off its one row, so they leave it alone."""
    return distributions if shape[1] > 1 and shape[2] > 1 else (fixed(0),) * len(distributions)
