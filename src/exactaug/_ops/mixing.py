"""MixUp and CutMix: drawing partners, weights and boxes, and what they mean."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .. import _kernels
from .._core.checks import flag, integer, is_number, option, plain, probability
from .._core.errors import InvalidArgumentError, InvalidImageSizeError
from .._core.labels import (
    IGNORE_INDEX,
    NumClasses,
    Pairing,
    check_labels,
    check_num_classes,
    dense_labels,
    map_heads,
)
from .._core.tensors import Shape
from .bounds import Bounds
from .operation import Operation, are_inside, is_channels_last
from .randomness import Source

PAIRINGS = ("permutation", "derangement", "roll", "flip")


MixDraw = tuple[Tensor, Tensor, Tensor | None]
"""Partners, λ, and boxes (B, d, 2) with start and stop on each of the last d axes, or None."""


class Mixer:
    """A plain object, not a module, so that `torch.compile` can make one inside a graph."""

    def __init__(
        self,
        name: str,
        alpha: float,
        spatial_dims: int | None,
        num_classes: NumClasses = None,
        pairing: str = "permutation",
        per_sample: bool = True,
        p: float = 1.0,
        label_smoothing: float = 0.0,
        ignore_index: int = IGNORE_INDEX,
        inplace: bool = False,
        independent: bool = True,
    ) -> None:
        alpha = plain(alpha)
        if not is_number(alpha) or not alpha < math.inf:
            raise InvalidArgumentError(
                f"{name}'s alpha is {alpha!r}. Pass a finite number, or 0 for no mixing."
            )
        check_num_classes(num_classes)
        self.name, self.alpha, self.num_classes = name, max(alpha, 0.0), num_classes
        self.spatial_dims = spatial_dims
        self.pairing = option(f"{name}'s pairing", pairing, PAIRINGS)
        self.per_sample = flag(f"{name}'s per_sample", per_sample)
        self.p = probability(f"{name}'s p", p)
        self.label_smoothing = probability(f"{name}'s label_smoothing", label_smoothing)
        self.ignore_index = integer(f"{name}'s ignore_index", ignore_index)
        self.inplace = flag(f"{name}'s inplace", inplace)
        self.independent = flag(f"{name}'s independent", independent)

    def check(self, shape: Shape) -> None:
        if self.spatial_dims is not None and self.spatial_dims > len(shape):
            raise InvalidImageSizeError(
                f"{self.name} cuts the last {self.spatial_dims} axes but each sample has shape "
                f"{shape}. Pass a batch such as (B, C, H, W), or spatial_dims={len(shape)}."
            )

    def misreads(self, count: int, shape: Shape) -> bool:
        """Whether its box would cut the channels of a batch, or of one image taken for a batch."""
        whole = (count, *shape) if len(shape) == self.spatial_dims == 2 else shape
        return self.spatial_dims is not None and is_channels_last(whole)

    def draw(self, source: Source, shape: Shape) -> MixDraw:
        sides, clips = shape[len(shape) - (self.spatial_dims or 0) :], source.of_clips()
        unit = clips.cube(2 + len(sides) + int(self.p < 1), per_sample=self.per_sample)
        weights = unit, self.alpha, self.p, sides
        if source.balances and self.per_sample and not self.independent:
            order = clips.uniform(3)
            partners, lambdas, boxes = _kernels.arranged_weights(*weights, order, self.pairing)
        else:
            (lambdas, boxes), partners = (
                _kernels.mix_weights(*weights),
                _partners(self.pairing, clips),
            )
        partners, lambdas = source.for_frames(partners, True), source.for_frames(lambdas)
        return partners, lambdas, source.for_frames(boxes) if sides else None

    def labels(self, labels: Any, count: int, mix: Pairing | None = None) -> Any:
        """Dense labels: mixed and smoothed if there is a draw."""

        def densify(name: str, head: Tensor, classes: int | None) -> Tensor:
            check_labels(name, head, count, classes)
            if mix is None:
                return dense_labels(name, head, classes, self.ignore_index)
            options = (classes, self.label_smoothing, self.ignore_index)
            return _kernels.mixed_labels(name, head, mix, *options)

        return map_heads(densify, labels, self.num_classes)


@dataclass(eq=False)
class DenseLabels(Operation):
    """All that mixing does in eval mode."""

    mixer: Mixer
    is_affine = True

    def rows(self) -> list[tuple[Tensor | None, Shape]]:
        return []

    def bounds(self, given: Bounds) -> Bounds:
        return given


@dataclass(eq=False)
class Mix(DenseLabels):
    """A `MixDraw` of `mixer`. `lambdas` is each sample's own weight in its label."""

    partners: Tensor
    lambdas: Tensor
    boxes: Tensor | None

    @property
    def blend_weights(self) -> Tensor | None:
        return self.lambdas if self.boxes is None else None

    def rows(self) -> list[tuple[Tensor | None, Shape]]:
        axes = self.mixer.spatial_dims or 0
        return [(self.partners, ()), (self.lambdas, ()), (self.boxes, (axes, 2))]

    def is_in_bounds(self) -> bool:
        return self.boxes is None or are_inside(self.boxes, self.shape)

    def labels(self, labels: Any) -> Any:
        return self.mixer.labels(labels, self.partners.shape[0], (self.partners, self.lambdas))


def ordered_partners(pairing: str, count: int, device: torch.device) -> Tensor:
    own = torch.arange(count, device=device)
    return own.roll(1) if pairing == "roll" else own.flip(0)


def _partners(pairing: str, source: Source) -> Tensor:
    if pairing in ("roll", "flip"):
        return ordered_partners(pairing, source.count, source.device)
    order = source.permutation()
    if pairing == "permutation":
        return order
    # One random cycle: every other sample is equally likely as a partner, with no rejection.
    return torch.empty_like(order).scatter_(0, order, order.roll(1))
