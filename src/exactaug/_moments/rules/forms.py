"""The four forms of an affine step. A step is reduced to its form here alone, and the chain, local
moments and the noise that is added to views all read the forms."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..._core.distributions import Real
from ..._core.quadrature import mean_and_variance, root
from ..._core.tensors import Shape
from ..._ops.mixing import Mix, Mixer
from ..._ops.operation import Operation
from ..._ops.pixelwise import AddNoise, AddPolynomial, DropPixels, FillBox, Recolour
from ..._ops.steps import AnyStep, Step
from .boxes import (
    any_box_covers,
    cutmix_moments,
    cutmix_neighbours,
    erase_neighbours,
    erase_second_moment,
)

AtMean = Callable[[Tensor], Operation]
"""From a 1 for each sample to the operation that gives the step's mean."""


class Additive(NamedTuple):
    """Adds noise of variance `white`, or else `level` (W,) and each of the `patterns` (r, W) with
    an uncorrelated unit factor, along the last axis."""

    white: Real = 0
    level: Tensor | float = 0.0
    patterns: Tensor | None = None
    at_mean: AtMean | None = None


class Mask(NamedTuple):
    """Random pixels get `fill` in every channel, or standard normal values if it `is_noise`.

    `pairs()` is the chance (P, P) that two pixels both do. `neighbours(rows, columns)` has the same
    at [a, b, y, x] for the pixel (y, x) and the one a − rows below and b − columns to its right.
    Where the pixels are independent, `chance` is that of each.
    """

    fill: tuple[float, ...]
    is_noise: bool
    neighbours: Callable[[int, int], Tensor]
    pairs: Callable[[], Tensor]
    chance: float | None = None
    at_mean: AtMean | None = None


class Maps(NamedTuple):
    """Affine maps like `example`, known only through weighted draws of the sampler's own `step`."""

    step: Step
    example: Operation


class Blending(NamedTuple):
    """t = z + m ⊙ (z′ − z), where m is the weight of the partner z′ in each pixel and target."""

    mixer: Mixer
    shape: Shape

    def neighbours(self, rows: int, columns: int) -> tuple[Tensor, Tensor]:
        """The mean (H, W) of m, and its mean products as a `Mask` has them."""
        if not self.mixer.spatial_dims:
            mean, square = self.pairs()
            return mean.expand(self.shape[1:]), square.expand(1, 1, 1, 1)
        both = cutmix_neighbours(self.mixer, self.shape[1:], rows, columns)
        return both[rows, columns], both

    def pairs(self) -> tuple[Tensor, Tensor]:
        """The mean and second moment of m: scalars for MixUp, or else as `cutmix_moments`."""
        mixer = self.mixer
        if mixer.spatial_dims:
            return cutmix_moments(mixer, self.shape[-mixer.spatial_dims :])
        chance = torch.tensor(mixer.p, dtype=torch.float64, device="cpu")
        return chance / 2, chance * (mixer.alpha + 1) / (4 * mixer.alpha + 2)


def form_of(step: AnyStep) -> Additive | Mask | Maps | Blending | None:
    """None for a fork, and for what is not one affine operation."""
    operation = step.operation
    if not isinstance(step, Step) or operation is None or not operation.is_affine:
        return None
    match operation:
        case Mix():
            return Blending(operation.mixer, operation.shape)
        case AddNoise():
            mean, variance = mean_and_variance(operation.distribution)
            return Additive(white=mean**2 + variance)
        case AddPolynomial():
            return _polynomial(operation)
        case DropPixels():
            return _dropout(operation.chance, operation.shape)
        case FillBox():
            return _erasure(operation)
    return Maps(step, operation)


def _polynomial(operation: AddPolynomial) -> Additive:
    (mean, variance), powers = mean_and_variance(operation.distribution), operation.powers()

    def at_mean(ones: Tensor) -> Operation:
        return replace(operation, amounts=(ones[:, None] * mean).expand(-1, len(powers)))

    moves = operation.distribution._given or mean
    return Additive(0, mean * powers.sum(0), powers * root(variance), at_mean if moves else None)


def _erasure(box: FillBox) -> Mask:
    @cache
    def neighbours(rows: int, columns: int) -> Tensor:
        both = erase_neighbours(box.size_chances(), rows, columns)
        if not box.counts:
            return both
        own = both[rows, columns]
        others = pad(own, (columns, columns, rows, rows)).unfold(0, len(own), 1)
        return any_box_covers(both, own, others.unfold(1, own.shape[1], 1), box.counts)

    def pairs() -> Tensor:
        both = erase_second_moment(box.size_chances())
        own = both.diagonal()
        return any_box_covers(both, own, own[:, None], box.counts) if box.counts else both

    return Mask(box.fill, box.seeds is not None, neighbours, pairs)


def _dropout(p: float, shape: Shape) -> Mask:
    full = partial(torch.full, fill_value=p * p, dtype=torch.float64, device="cpu")

    def neighbours(rows: int, columns: int) -> Tensor:
        both = full((2 * rows + 1, 2 * columns + 1, 1, 1))
        both[rows, columns] = p
        return both.expand(-1, -1, *shape[1:])

    def at_mean(ones: Tensor) -> Operation:
        return Recolour(shape, (ones[:, None] * (1 - p)).expand(-1, shape[0]))

    pixels = (shape[1] * shape[2],)
    return Mask((0,), False, neighbours, lambda: full(pixels * 2).fill_diagonal_(p), p, at_mean)
