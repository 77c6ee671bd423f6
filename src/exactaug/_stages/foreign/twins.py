"""Stages with albumentations' own distributions, for its transforms that differ from ours.

They are fused, move targets and have moments as any other. `convert` makes them.
"""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from ... import _kernels
from ..._core.checks import flag, integer, interval, number, option, positive
from ..._core.distributions import (
    Distribution,
    Integers,
    Normal,
    Parameter,
    Uniform,
    as_distribution,
    coin,
)
from ..._core.errors import InvalidImageSizeError
from ..._core.sides import Shapes, Side, Sides, larger, largest, rounded, smaller, truncated
from ..._kernels.reference.draws import placed
from ..._ops.operation import Program, Spec
from ..._ops.randomness import Source
from ..._ops.resampling import Warp
from ..._ops.targets.box_formats import checked_format
from ..._ops.targets.options import KEYPOINT_FORMATS
from ..arguments import DEGREES, FACTOR, declared
from ..base import Stage
from ..corrupt import MAX_SIGMA, Erase
from ..distortions import GridDistortion, OpticalDistortion, within_strips
from ..geometry.affine import cos_sin
from ..geometry.base import Resampled, Warping
from ..geometry.bend import Bending
from ..geometry.geometric import Geometric, own_sizes, sides_table
from ..geometry.matrices import Entry, Inverse
from ..geometry.perspective import square_from
from ..geometry.rearrange import CenterCrop
from ..geometry.resize import Resize
from ..geometry.scaling import RandomScale

_CORNERS = ((0.0, 0.0), (1.0, 0.0), (1.0, 1.0), (0.0, 1.0))
_FARTHEST_CORNER = 0.32
_APPROXIMATE_KERNEL = 17


@declared
class AlbumentationsAffine(Resampled, Warping):
    """Zoom each axis, rotate, shear by angles, and shift by whole pixels.

    Without `scale_y` both axes share one zoom. The shifts are pairs: of shares of the sides, or
    with `in_pixels` of whole numbers.
    """

    degrees: Parameter = 0
    _: KW_ONLY
    scale: Parameter = 0
    scale_y: Parameter | None = None
    shear_x: Parameter = 0
    shear_y: Parameter = 0
    shift_x: tuple[float, float] = (0, 0)
    shift_y: tuple[float, float] = (0, 0)
    in_pixels: bool = False
    _strengths: ClassVar = {"degrees": DEGREES, "scale": FACTOR, "scale_y": FACTOR}

    def _configure(self) -> None:
        super()._configure()
        names = ["degrees", "shear_x", "shear_y"]
        angles = [as_distribution(self._named(name), getattr(self, name)) for name in names]
        shifts: list[Distribution] = []
        for name in ("shift_x", "shift_y"):
            ends = interval(self._named(name), getattr(self, name))
            if flag(self._named("in_pixels"), self.in_pixels):
                shifts.append(Integers(*[integer(self._named(name), end) for end in ends]))
            else:
                shifts.append(as_distribution(self._named(name), ends))
        zooms = [as_distribution(self._named("scale"), self.scale, 1)]
        if self.scale_y is not None:
            zooms.append(as_distribution(self._named("scale_y"), self.scale_y, 1))
        self._drawn_from = (*angles, *shifts, *zooms)

    def _inverse(self, values: Sequence[Entry], shape: Shapes) -> Inverse:
        degrees, shear_x, shear_y, dx, dy, *zooms = values
        cos, sin = cos_sin(degrees)
        slope_x = -_tangent(shear_x)
        slope_y = -_tangent(shear_y)
        inverse = Inverse.of(
            (cos - slope_x * sin) * zooms[0],
            (sin + slope_x * cos) * zooms[-1],
            (slope_y * cos - sin) * zooms[0],
            (slope_y * sin + cos) * zooms[-1],
        )
        if not self.in_pixels:
            dx = truncated(dx * shape[2])
            dy = truncated(dy * shape[1])
        return inverse._replace(dx=dx, dy=dy)


def _tangent(degrees: Entry) -> Entry:
    cos, sin = cos_sin(degrees)
    return sin / cos


@declared
class AlbumentationsPerspective(Resampled, Geometric):
    """Show a quadrilateral whose corners lie inwards of the image's, by normal shares of the sides.

    Their standard deviation is drawn from `scale`. The view is enlarged once more, by the image's
    sides over the quadrilateral's.
    """

    scale: Parameter = (0.05, 0.1)

    def _configure(self) -> None:
        super()._configure()
        deviations = as_distribution(self._named("scale"), self.scale, None)
        self._drawn_from = (deviations, *[Normal(0, 1)] * 8)

    def _may_pad(self) -> bool:
        return True

    def _geometry(self, drawn: tuple[Tensor, ...], shape: Shapes) -> Warp:
        deviations, *scores = drawn
        inwards = (torch.stack(scores, 1).view(-1, 4, 2) * deviations[:, None, None]).abs()
        corners = (inwards.new_tensor(_CORNERS) - inwards % _FARTHEST_CORNER).abs()
        size = sides_table(Source(len(corners), corners.device), shape[1:]).flip(1)
        corners = corners * size[:, None]
        edges = (corners - corners.roll(-1, 1)).norm(dim=2)
        spans = torch.maximum(edges[:, :2], edges[:, 2:]).clamp(min=2).floor()
        to_unit_square = torch.nn.functional.pad(spans / size**2, (0, 1), value=1)
        matrices = torch.linalg.inv(square_from(corners)) * to_unit_square[:, None]
        sizes = own_sizes(shape, shape[1:])
        return Warp(
            largest(shape), matrices / matrices[:, 2:, 2:], self._sampling(shape), sizes=sizes
        )


@declared
class AlbumentationsElastic(Bending, Resampled):
    """Shift every pixel by `alpha` times blurred noise, which reaches 1 before the blur.

    The noise is normal, or else `uniform`. With `same_dxdy` one field serves both axes, and an
    `approximate` blur has a short kernel. The blur runs on the CPU.
    """

    alpha: float = 1
    sigma: float = 50
    _: KW_ONLY
    uniform: bool = False
    same_dxdy: bool = False
    approximate: bool = False
    _warp_kind = "any"

    def _configure(self) -> None:
        super()._configure()
        number(self._named("alpha"), self.alpha, 0, 1e6)
        positive(self._named("sigma"), number(self._named("sigma"), self.sigma, 0, 10 * MAX_SIGMA))

    def _draw(self, source: Source, spec: Spec) -> Tensor:
        return source.seeds()

    def _shifts(self, drawn: Tensor, spec: Spec) -> Tensor:
        import cv2  # which `import exactaug` must not load

        _, height, width = spec.shape
        # The two fields are blurred as one picture, with one above the other.
        shape = (1, height if self.same_dxdy else 2 * height, width)
        if self.uniform:
            noise = _kernels.seeded_uniform(drawn.cpu(), shape).mul_(2).sub_(1)
        else:
            noise = _kernels.seeded_normal(drawn.cpu(), shape, torch.float32)
        kernel = (_APPROXIMATE_KERNEL,) * 2 if self.approximate else (0, 0)
        for field in noise[:, 0].numpy():
            farthest = 1 if self.uniform else max(field.max(), -field.min())
            cv2.GaussianBlur(field, kernel, self.sigma, field, borderType=cv2.BORDER_REPLICATE)
            field *= np.float32(self.alpha / farthest)
        return noise.view(len(drawn), -1, height, width).expand(-1, 2, -1, -1).to(spec.device)


@declared
class AlbumentationsGridDistortion(GridDistortion):
    """Its cells have whole pixels, and the rest of an axis is one more cell. A cell's last pixel
    reads where the next cell's first one does. Unless it is `normalized`, the far edges move."""

    _: KW_ONLY
    normalized: bool = True

    def laws(self) -> Sequence[Parameter]:
        of_cells = super().laws()
        return [*of_cells, *of_cells[:2]]

    def _along(self, widths: Tensor, side: int) -> Tensor:
        length = side // self.steps
        if not length:
            raise InvalidImageSizeError(
                f"{self!r} got an image with a side of {side}. Pass at most so many steps."
            )
        lengths = widths.new_tensor([length] * self.steps + [min(side % self.steps, length)])
        pixels = torch.arange(side, device=widths.device)
        cells = (pixels // length).clamp(max=self.steps)
        fractions = (pixels - cells * length) / (lengths[cells] - 1).clamp(min=1)
        if self.normalized:
            widths = widths * lengths
            widths = widths * (side / widths.sum(1, keepdim=True))
        else:
            widths = widths * length
        return within_strips(widths, cells, fractions) - (side - 1) / 2


class AlbumentationsOpticalDistortion(OpticalDistortion):
    """Every pixel also reads half a pixel further right and down."""

    def source(self, shape: Shapes, x: Tensor, y: Tensor, *values: Tensor) -> tuple[Tensor, Tensor]:
        across, down = super().source(shape, x, y, *values)
        return across.add_(0.5), down.add_(0.5)


@declared
class AlbumentationsCoarseDropout(Erase):
    """Each hole's height and width are uniform in `heights` and `widths`, which are shares of the
    sides, or pixels if the heights reach 1."""

    _: KW_ONLY
    heights: tuple[float, float] = (0.1, 0.2)
    widths: tuple[float, float] = (0.1, 0.2)

    def _configure(self) -> None:
        super()._configure()
        for name in ("heights", "widths"):
            number(self._named(name), interval(self._named(name), getattr(self, name))[0], 0)

    def _ends(self, sides: Shapes) -> list[tuple[float, float]]:
        """For each axis, the range whose whole parts are the holes' sides."""
        pairs = zip((self.heights, self.widths), sides, strict=True)
        if self.heights[1] < 1:
            return [(low * side, high * side) for (low, high), side in pairs]
        return [(min(int(low), side), min(int(high), side) + 1) for (low, high), side in pairs]

    def _box(self, source: Source, spec: Spec, p: float) -> Tensor:
        ranges = [Uniform(*ends) for ends in self._ends(spec.shape[1:])]
        happens, *lengths = source.values([coin(self._named("p"), p), *ranges])
        sides = source.repeated(spec.shape[1:])
        sizes = torch.stack(lengths, 1).floor().minimum(sides) * happens[:, None]
        return placed(sizes, sides, source.cube(2))

    def _size_chances(self, height: int, width: int, *, p: float) -> Tensor:
        chances = []
        for (low, high), side in zip(self._ends((height, width)), (height, width), strict=True):
            stops = torch.arange(1, side + 2, dtype=torch.float64, device="cpu")
            stops[-1] = torch.inf
            below = ((stops - low) / (high - low)).clamp(0, 1) if low < high else stops > low
            chances.append(below.double().diff(prepend=stops.new_zeros(1)))
        return p * torch.outer(*chances)


class AlbumentationsCenterCrop(CenterCrop):
    """Where the window cannot be central, it lies half a pixel up and to the left."""

    def _start(self, spare: Side, axis: int) -> Side:
        return truncated(spare / 2)


class AlbumentationsRandomScale(RandomScale):
    """The sides are rounded down."""

    def _lengths(self, sides: Sides, scale: Entry) -> Sides:
        return truncated(sides[0] * scale), truncated(sides[1] * scale)


@declared
class AlbumentationsResize(Resize):
    """Resize by one factor, so that the image just `fits` into `size`, or else just covers it."""

    _: KW_ONLY
    fits: bool = True

    def _size_for(self, height: Side, width: Side) -> Sides:
        factors = self._size[0] / height, self._size[1] / width
        factor = smaller(*factors) if self.fits else larger(*factors)
        return larger(rounded(height * factor), 1), larger(rounded(width * factor), 1)


@declared
class AlbumentationsFormats(Stage):
    """It changes nothing, and says which formats a pipeline's boxes and keypoints have unless a
    call states them."""

    box_format: str | None = None
    keypoint_format: str | None = None
    _is_random = False
    _is_pointwise = _is_size_free = _takes_any_scale = True

    def _configure(self) -> None:
        boxes, points = self.box_format, self.keypoint_format
        self._box_format = boxes and checked_format(self._named("box_format"), boxes)
        self._keypoint_format = points and option(
            self._named("keypoint_format"), points, KEYPOINT_FORMATS
        )

    def _operations(self, drawn: Any, spec: Spec) -> Program:
        return []


TWINS = (
    AlbumentationsAffine,
    AlbumentationsCenterCrop,
    AlbumentationsCoarseDropout,
    AlbumentationsElastic,
    AlbumentationsFormats,
    AlbumentationsGridDistortion,
    AlbumentationsOpticalDistortion,
    AlbumentationsPerspective,
    AlbumentationsRandomScale,
    AlbumentationsResize,
)
for _twin in TWINS:
    _twin.__module__ = "exactaug.compat.albumentations"  # the public name, for pickles
