"""Translation, rotation, zoom, shear, and all four in one resampling."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple

from torch import Tensor

from ..._core.distributions import Distribution, Parameter, Uniform, as_distribution, fixed
from ..._core.errors import InvalidArgumentError
from ..._core.quadrature import Nodes, piecewise
from ..._core.sides import is_signal_axis
from ..._core.tensors import Shape
from ..._ops.operation import Program, Spec
from ..._ops.randomness import Source
from ..._ops.steps import AnyStep, Slide, Step
from ..arguments import DEGREES, FACTOR, PIXELS, SLOPE, Strength, declared
from .base import Resampled, Warping
from .matrices import Entry, Inverse

_SHARE = Strength(max_strength=0.5)


@declared
class Translate(Resampled, Warping):
    """Shift each image by a random distance, which is not rounded to whole pixels.

    Args:
        dx: The shift to the right, in pixels. A number r draws from −r to r.
        dy: The shift downwards. By default it is drawn independently from the distribution of `dx`,
            and 0 leaves only the horizontal shift.

    >>> ea.Translate((0.5, 0.5), 0)(torch.tensor([[[0.0, 1.0, 0.0]]]))
    tensor([[[0.0000, 0.5000, 0.5000]]])
    """

    dx: Parameter
    dy: Parameter | None = None
    _strengths: ClassVar = {"dx": PIXELS, "dy": PIXELS}

    def _configure(self) -> None:
        super()._configure()
        across = as_distribution(self._named("dx"), self.dx)
        down = across if self.dy is None else as_distribution(self._named("dy"), self.dy)
        self._drawn_from = (across, down)

    def _distributions(self, shape: Shape) -> tuple[Distribution, ...]:
        return _for_axes(self._drawn_from, shape, 0)

    def _inverse(self, values: Sequence[Entry], shape: Shape) -> Inverse:
        return Inverse(dx=values[0], dy=values[1])

    def _plan(self, spec: Spec) -> Step:
        step = super()._plan(spec)
        step.parts = partial(self._along_each_axis, spec)
        if self.interpolation != "bicubic":
            step.exact_nodes = partial(self._exact_nodes, spec.shape)
        return step

    def _exact_nodes(self, shape: Shape, shift: Distribution, position: int) -> Nodes | None:
        length = shape[2 - position]
        nearest = self.interpolation == "nearest"
        periods = {"wrap": length, "reflection": 2 * length, "mirror": 2 * length - 2}
        return piecewise(
            shift, nearest=nearest, reach=length, period=periods.get(self.padding_mode)
        )

    def _along_each_axis(self, spec: Spec) -> list[AnyStep]:
        across, down = self._distributions(spec.shape)
        options = {name: getattr(self, name) for name in ("interpolation", "padding_mode", "fill")}
        parts = Translate(across, 0, **options), Translate(0, down, **options)
        return [part._plan(spec) for part in parts]


@declared
class Rotate(Resampled, Warping):
    """Rotate about the centre, counter-clockwise as displayed.

    Args:
        degrees: The angle. A number r draws from −r to r.

    >>> ea.Rotate((90, 90))(torch.tensor([[[1.0, 2.0], [3.0, 4.0]]]))
    tensor([[[2., 4.],
             [1., 3.]]])
    """

    degrees: Parameter
    _strengths: ClassVar = {"degrees": DEGREES}

    def _configure(self) -> None:
        super()._configure()
        self._drawn_from = (as_distribution(self._named("degrees"), self.degrees),)

    def _distributions(self, shape: Shape) -> tuple[Distribution, ...]:
        return _for_planes(self._drawn_from, shape)

    def _inverse(self, values: Sequence[Entry], shape: Shape) -> Inverse:
        cos, sin = cos_sin(values[0])
        return Inverse(cos, -sin, sin, cos)


@declared
class Zoom(Resampled, Warping):
    """Zoom about the centre. The image keeps its size.

    Args:
        scale: The factor, which enlarges above 1 and must stay above 0. A number r draws from 1 − r
            to 1 + r.
        scale_y: A vertical factor that is drawn by itself, so that `scale` is only the horizontal
            one. By default one factor serves both axes.

    >>> ea.Zoom(0.1)(torch.rand(8, 3, 32, 32)).shape
    torch.Size([8, 3, 32, 32])
    """

    scale: Parameter
    scale_y: Parameter | None = None
    _strengths: ClassVar = {"scale": FACTOR, "scale_y": FACTOR}

    def _configure(self) -> None:
        super()._configure()
        self._drawn_from = (_zoom_distribution(self._named("scale"), self.scale),)
        if self.scale_y is not None:
            self._drawn_from += (_zoom_distribution(self._named("scale_y"), self.scale_y),)

    def _distributions(self, shape: Shape) -> tuple[Distribution, ...]:
        distributions = self._drawn_from
        return distributions if self.scale_y is None else _for_axes(distributions, shape, 1)

    def _inverse(self, values: Sequence[Entry], shape: Shape) -> Inverse:
        return Inverse(xx=1 / values[0], yy=1 / values[-1])


@declared
class Shear(Resampled, Warping):
    """Move content at offset (a, b) from the centre, b downwards, to (a + x·b, b + y·a).

    Args:
        x: The horizontal slope: how many pixels a row moves to the right for each pixel that it
            lies below the centre. A number r draws from −r to r.
        y: The vertical slope: how many pixels a column moves down for each pixel that it lies to
            the right of the centre. A number r draws from −r to r.

    >>> ea.Shear(x=0.2)(torch.rand(8, 3, 32, 32)).shape
    torch.Size([8, 3, 32, 32])
    """

    x: Parameter = 0
    y: Parameter = 0
    _strengths: ClassVar = {"x": SLOPE, "y": SLOPE}

    def _configure(self) -> None:
        super()._configure()
        self._drawn_from = (
            as_distribution(self._named("x"), self.x),
            as_distribution(self._named("y"), self.y),
        )
        xs, ys = (distribution._atoms() for distribution in self._drawn_from)
        if xs and ys and any(x * y == 1 for x in xs[0] for y in ys[0]):
            raise InvalidArgumentError(
                "Shear's x·y can be 1, which flattens the image to a line. Pass smaller slopes."
            )

    def _distributions(self, shape: Shape) -> tuple[Distribution, ...]:
        return _for_planes(self._drawn_from, shape)

    def _inverse(self, values: Sequence[Entry], shape: Shape) -> Inverse:
        return Inverse.of(1, values[0], values[1], 1)


@declared
class Affine(Resampled, Warping):
    """Shear along x, then zoom, rotate and translate, in one resampling.

    Args:
        degrees: The angle, counter-clockwise. A number r draws from −r to r.
        translate_px: The shift in pixels, which each axis draws by itself. A number r draws from −r
            to r.
        translate_frac: The same in shares of the image's width and height. It adds to
            `translate_px`.
        translate_frac_y: It takes the place of `translate_frac` for the vertical shift.
        scale: The zoom, which enlarges above 1. A number r draws from 1 − r to 1 + r.
        shear_slope: The horizontal shear, as the tangent of its angle. A number r draws from −r to
            r.

    >>> ea.Affine(15, translate_px=2, scale=0.1)(torch.rand(8, 3, 32, 32)).shape
    torch.Size([8, 3, 32, 32])
    """

    degrees: Parameter = 0
    _: KW_ONLY
    translate_px: Parameter = 0
    translate_frac: Parameter = 0
    translate_frac_y: Parameter | None = None
    scale: Parameter = 0
    shear_slope: Parameter = 0
    _strengths: ClassVar = {
        "degrees": DEGREES,
        "translate_px": PIXELS,
        "translate_frac": _SHARE,
        "translate_frac_y": _SHARE._replace(defaults_to="translate_frac"),
        "scale": FACTOR,
        "shear_slope": SLOPE,
    }

    def _configure(self) -> None:
        super()._configure()
        names = ("degrees", "shear_slope", "translate_px", "translate_frac")
        down = self.translate_frac_y
        self._drawn_from = (
            *(as_distribution(self._named(name), getattr(self, name)) for name in names),
            as_distribution(
                self._named("translate_frac_y"), self.translate_frac if down is None else down
            ),
            _zoom_distribution(self._named("scale"), self.scale),
        )

    def _distributions(self, shape: Shape) -> tuple[Distribution, ...]:
        degrees, slope, pixels, across, down, scale = self._drawn_from
        shifts = _for_axes((pixels, pixels), shape, 0) + _for_axes((across, down), shape, 0)
        return (*_for_planes((degrees, slope), shape), *shifts, scale)

    def _inverse(self, values: Sequence[Entry], shape: Shape) -> Inverse:
        degrees, slope, dx, dy, share_x, share_y, scale = values
        cos, sin = (part / scale for part in cos_sin(degrees))
        dx = dx + share_x * shape[2]
        dy = dy + share_y * shape[1]
        return Inverse(cos - slope * sin, -sin - slope * cos, sin, cos, dx, dy)

    def _plan(self, spec: Spec) -> Step:
        step = super()._plan(spec)
        step.slides = partial(self._slides, spec)
        return step

    def _slides(self, spec: Spec) -> list[Slide]:
        """Shifts by whole pixels are windows of one wider warp, which the moments share."""
        degrees, slope, dx, dy, share_x, share_y, scale = self._distributions(spec.shape)
        along_x = _split_shift(dx, share_x, spec.shape[2])
        along_y = _split_shift(dy, share_y, spec.shape[1])
        slides = []
        for x, y in itertools.product(along_x, along_y):
            own = (degrees, slope, x.pixels, y.pixels, x.shares, y.shares, scale)
            draw = partial(Source.values, distributions=own)
            widened = partial(self._widened, spec, y.places - 1, x.places - 1)
            step = Step(spec, draw, widened, own)
            slides.append(Slide(x.chance * y.chance, step, (y.places, x.places)))
        return slides if any(slide.places != (1, 1) for slide in slides) else []

    def _widened(self, spec: Spec, rows: int, columns: int, drawn: tuple[Tensor, ...]) -> Program:
        warp: Any = self._operations(drawn, spec)[0]
        size = (spec.shape[1] + rows, spec.shape[2] + columns)
        return [replace(warp, sampling=warp.sampling._replace(size=size))]


class _ShiftPart(NamedTuple):
    """With this `chance`, the shift along an axis is a draw of `pixels` and of `shares` of the
    side, less a whole number that is uniform below `places`."""

    chance: float
    pixels: Distribution
    shares: Distribution
    places: int


def _split_shift(pixels: Distribution, shares: Distribution, side: int) -> list[_ShiftPart]:
    """A uniform shift as a fraction of a pixel and a whole number. Any other stays as it is."""
    unsplit = [_ShiftPart(1.0, pixels, shares, 1)]
    moving = [each for each in (pixels, shares) if not each._is_fixed()]
    if len(moving) != 1 or type(moving[0]) is not Uniform or moving[0]._given:
        return unsplit
    low = pixels._bounds()[0] + shares._bounds()[0] * side
    high = pixels._bounds()[1] + shares._bounds()[1] * side
    width = high - low
    whole, rest = divmod(round(width, 9), 1)
    if not 2 <= whole <= side:
        return unsplit
    # A fraction below `rest` fits into the range once more than a larger one does.
    parts = []
    for start, stop, places in ((0, rest, int(whole) + 1), (rest, 1, int(whole))):
        if start < stop:
            last = low + places - 1
            fractions = Uniform(last + start, last + stop)
            parts.append(_ShiftPart((stop - start) * places / width, fractions, fixed(0), places))
    return parts


def cos_sin(degrees: Entry) -> tuple[Entry, Entry]:
    if isinstance(degrees, Tensor):
        radians = degrees.deg2rad()
        return radians.cos(), radians.sin()
    return math.cos(math.radians(degrees)), math.sin(math.radians(degrees))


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
    return (
        fixed(neutral) if is_signal_axis(shape[2]) else across,
        fixed(neutral) if is_signal_axis(shape[1]) else down,
    )


def _for_planes(distributions: tuple[Distribution, ...], shape: Shape) -> tuple[Distribution, ...]:
    """Rotation and shear would move a signal off its one row, so they leave it alone."""
    is_signal = is_signal_axis(shape[1]) or is_signal_axis(shape[2])
    return (fixed(0),) * len(distributions) if is_signal else distributions
