"""Stages that apply one affine map to the channels of every pixel."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from ..._core.checks import is_learnt, is_number, numbers
from ..._core.distributions import (
    Around,
    Distribution,
    Parameter,
    Uniform,
    as_distribution,
    coin,
    fixed,
)
from ..._core.errors import InvalidArgumentError, InvalidImageSizeError
from ..._core.quadrature import two_point
from ..._core.scale import Scale
from ..._core.tensors import Shape, constant
from ..._kernels.adjustments import LUMA
from ..._ops.operation import Program, Spec
from ..._ops.pixelwise import Recolour
from ..._ops.steps import Step
from ..arguments import CHANCE, FACTOR, Strength, declared
from ..base import Stage
from ..ranges import UNKNOWN, Demand, Values, demands_of_numbers, has_many_units

_TO_YIQ = np.array([[0.299, 0.587, 0.114], [0.5959, -0.2746, -0.3213], [0.2115, -0.5227, 0.3112]])


def _in_rgb(in_yiq: list[list[int]]) -> tuple[float, ...]:
    return tuple((np.linalg.inv(_TO_YIQ) @ np.array(in_yiq) @ _TO_YIQ).flatten().tolist())


# A turn by θ is I + (cos θ − 1)·_CHROMA + sin θ·_QUARTER_TURN.
# Red to yellow is clockwise in (I, Q).
_CHROMA = _in_rgb([[0, 0, 0], [0, 1, 0], [0, 0, 1]])
_QUARTER_TURN = _in_rgb([[0, 0, 0], [0, 0, 1], [0, -1, 0]])


class Colour(Stage):
    """A subclass gives `_recolour`."""

    _is_size_free = True

    def _recolour(self, value: Tensor, shape: Shape) -> Recolour:
        raise NotImplementedError

    def _operations(self, drawn: tuple[Tensor, ...], spec: Spec) -> Program:
        return [self._recolour(drawn[0], spec.shape)]


@declared
class Factor(Colour):
    """A map that is linear in one factor, neutral at 1, so that two nodes integrate it.

    Args:
        factor: The factor f, which changes nothing at 1. A number r draws from 1 − r to 1 + r, cut
            off at 0.
    """

    factor: Parameter
    _strengths: ClassVar = {"factor": FACTOR}
    _is_noisy = True

    def _configure(self) -> None:
        factor: Any = self.factor
        distribution = as_distribution(self._named("factor"), factor, 1)
        # A radius stops at 0, since a negative factor inverts.
        if is_learnt(factor):
            distribution = Around(factor, 1, 0)
        elif is_number(factor) and factor > 1:
            distribution = Uniform(0, 1 + factor)
        self._drawn_from = (distribution,)

    def _plan(self, spec: Spec) -> Step:
        step = super()._plan(spec)
        step.exact_nodes = lambda factor, position: two_point(factor)
        return step


class Chromatic(Colour):
    """A map of RGB, which passes one channel through. A subclass gives `_rgb_matrix`."""

    def _rgb_matrix(self, value: Tensor) -> Tensor:
        raise NotImplementedError

    def _shape(self, shape: Shape) -> Shape:
        return grey_or_rgb(type(self).__name__, super()._shape(shape))

    def _distributions(self, shape: Shape) -> tuple[Distribution, ...]:
        return self._drawn_from if shape[0] == 3 else (fixed(0),)

    def _recolour(self, value: Tensor, shape: Shape) -> Recolour:
        if shape[0] == 3:
            return Recolour(shape, self._rgb_matrix(value))
        return Recolour(shape, torch.ones_like(value)[:, None])


class Brightness(Factor):
    """Multiply every value by a factor f. Floats are not clamped.

    >>> ea.Brightness((2, 2))(torch.tensor([[[0.25, 1.0]]]))
    tensor([[[0.5000, 2.0000]]])
    """

    _is_pointwise = True

    def _values_after(self, values: Values, demands: list[Demand], spec: Spec) -> list[Values]:
        least, most = self._drawn_from[0]._bounds()
        shrinks = least >= 0 and most < 0.5  # so that it may bring another scale into 0…1
        return [values.begun(UNKNOWN)] if shrinks else super()._values_after(values, demands, spec)

    def _recolour(self, value: Tensor, shape: Shape) -> Recolour:
        return Recolour(shape, value[:, None].expand(-1, shape[0]))


class Contrast(Factor):
    """f·x + (1−f)·m, where m is the image's mean luma, or its plain mean unless it is RGB.

    >>> ea.Contrast((0.5, 0.5))(torch.tensor([[[0.0, 1.0]]]))
    tensor([[[0.2500, 0.7500]]])
    """

    _is_size_free = False  # a plan takes the means of a batch tensor only

    def _recolour(self, value: Tensor, shape: Shape) -> Recolour:
        factor = value[:, None].expand(-1, shape[0])
        shares = constant(LUMA, value) if shape[0] == 3 else 1 / shape[0]
        return Recolour(shape, factor, (1 - factor) * shares)


class Saturation(Chromatic, Factor):
    """f·x + (1−f)·(the pixel's luma).

    >>> ea.Saturation(0.4)(torch.rand(8, 3, 32, 32)).shape
    torch.Size([8, 3, 32, 32])
    """

    def _rgb_matrix(self, value: Tensor) -> Tensor:
        return _towards_luma(1 - value)


@declared
class Grayscale(Chromatic):
    """With chance `p`, put the luma in all three channels.

    Args:
        p: The chance that a sample turns grey.

    >>> ea.Grayscale(1.0)(torch.tensor([[[0.0]], [[1.0]], [[0.0]]])).flatten()
    tensor([0.5870, 0.5870, 0.5870])
    """

    p: float
    _strengths: ClassVar = {"p": CHANCE}

    def _configure(self) -> None:
        self._drawn_from = (coin(self._named("p"), self.p),)

    def _rgb_matrix(self, value: Tensor) -> Tensor:
        return _towards_luma(value)

    def _recolour(self, value: Tensor, shape: Shape) -> Recolour:
        return replace(super()._recolour(value, shape), to_grey=value)


@declared
class Hue(Chromatic):
    """Turn the chroma plane of YIQ, which changes the hue and keeps the luma.

    Args:
        turns: The angle in full turns. A positive one goes from red towards yellow. A number r
            draws from −r to r.

    >>> ea.Hue(0.1)(torch.rand(8, 3, 32, 32)).shape
    torch.Size([8, 3, 32, 32])
    """

    turns: Parameter
    _strengths: ClassVar = {"turns": Strength(max_strength=0.5)}
    _is_noisy = True

    def _configure(self) -> None:
        self._drawn_from = (as_distribution(self._named("turns"), self.turns),)

    def _rgb_matrix(self, value: Tensor) -> Tensor:
        angle = value[:, None] * (2 * math.pi)
        turn = (angle.cos() - 1) * constant(_CHROMA, value)
        turn = turn + angle.sin() * constant(_QUARTER_TURN, value)
        return turn.unflatten(1, (3, 3)) + torch.eye(3, dtype=value.dtype, device=value.device)


@declared
class Normalize(Stage):
    """(x − mean) / std, also in eval mode. Integers come out as float32.

    Args:
        mean: One number, or one for each channel. It is from 0 to 1 for uint8 and uint16. For other
            dtypes, and within a `value_range`, it is in the data's units.
        std: The standard deviation, in the same form and units. It must be above 0.

    >>> ea.Normalize(0.5, 0.5)(torch.tensor([[[0, 255]]], dtype=torch.uint8))
    tensor([[[-1.,  1.]]])
    """

    mean: float | Sequence[float]
    std: float | Sequence[float]
    _is_random = False
    _is_size_free = _takes_any_scale = True
    _drawn_from = (fixed(0),)

    def _configure(self) -> None:
        means = numbers("Normalize's mean", self.mean)
        stds = numbers("Normalize's std", self.std)
        if min(stds) <= 0:
            raise InvalidArgumentError(f"Normalize's std is {self.std!r}. Pass numbers above 0.")
        count = max(len(means), len(stds))
        if {len(means), len(stds)} - {1, count}:
            raise InvalidArgumentError(
                f"Normalize has {len(means)} means and {len(stds)} stds. Pass one for each channel."
            )
        means *= count // len(means)
        stds *= count // len(stds)
        self._gains = tuple(1 / std for std in stds)
        self._offsets = tuple(-mean / std for mean, std in zip(means, stds, strict=True))
        self._maps = tuple(zip(self._gains, self._offsets, strict=True))
        self._means = means
        self._stds = stds

    def _shape(self, shape: Shape) -> Shape:
        check_channels("Normalize", len(self._gains), super()._shape(shape))
        return shape

    def _is_misread(self, spec: Spec) -> bool:
        return len(self._gains) > 1 and super()._is_misread(spec)

    def _scale_after(self, scale: Scale) -> Scale:
        return scale.normalised()

    def _values_after(self, values: Values, demands: list[Demand], spec: Spec) -> list[Values]:
        if self._needs_unit:  # in eval mode too
            demands.append(Demand("Normalize", values))
        demands += demands_of_numbers("Normalize's mean or std", self._means + self._stds, values)
        stated = values.scale.value_range
        if stated is not None:
            self._check_units(*stated)
            values = values.then(((stated[1] - stated[0], stated[0]),))
        return [values.then(self._maps)._replace(scale=values.scale.normalised())]

    def _check_units(self, low: float, high: float) -> None:
        """Refuse the usual statistics of intensities for a range of many whole units."""
        if has_many_units((low, high)) and all(0 < each < 1 for each in self._means + self._stds):
            raise InvalidArgumentError(
                f"{self!r} has statistics for 0…1, but the value_range ({low:g}, {high:g}) puts "
                f"them in the data's units. Pass those, such as a mean of "
                f"{low + self._means[0] * (high - low):g} and a std of "
                f"{self._stds[0] * (high - low):g}."
            )

    def _needs_colour(self) -> bool:
        return len(self._gains) == 3

    def _operations(self, drawn: tuple[Tensor, ...], spec: Spec) -> Program:
        gains = self._gains
        offsets = self._offsets
        if spec.scale.value_range is not None:
            per_unit, _ = spec.scale.from_stated()
            gains = tuple([gain / per_unit for gain in gains])
            means = spec.scale.working(self._means)
            offsets = tuple([-mean * gain for mean, gain in zip(means, gains, strict=True)])
        like = drawn[0]
        repeats = spec.shape[0] // len(gains)
        matrix = constant(gains * repeats, like, like.shape[0])
        return [
            Recolour(spec.shape, matrix, None, constant(offsets * repeats, like, like.shape[0]))
        ]


def grey_or_rgb(stage: str, shape: Shape) -> Shape:
    if shape[0] not in (1, 3):
        raise InvalidImageSizeError(
            f"{stage} got images with {shape[0]} channels, and needs 1 or 3. "
            "Pass RGB or grey images as (B, C, H, W)."
        )
    return shape


def check_channels(stage: str, count: int, shape: Shape) -> None:
    if count != 1 and count != shape[0]:
        raise InvalidImageSizeError(
            f"{stage} has values for {count} channels but the images have {shape[0]}. "
            "Pass one value, or one for each channel of (B, C, H, W)."
        )


def _towards_luma(share: Tensor) -> Tensor:
    identity = torch.eye(3, dtype=share.dtype, device=share.device)
    return torch.lerp(identity, constant(LUMA, share), share[:, None, None])
