"""The law of MixUp and CutMix: drawing partners, weights and boxes, and applying them."""

import math
import warnings
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _kernels
from .._arguments import flag, integer, is_number, option, plain, probability
from .._errors import InvalidArgumentError, InvalidImageSizeError
from .._labels import (
    IGNORE_INDEX,
    NumClasses,
    are_indices,
    check_labels,
    check_num_classes,
    dense_labels,
    map_heads,
)
from .._pixels import Shape, per_sample, working_dtype
from .._randomness import Source
from .batch import Batch, Companion, check_companion

PAIRINGS = ("permutation", "derangement", "roll", "flip")


class MixDraw(NamedTuple):
    """`boxes` is (B, d, 2), start and stop on each of the last d axes, or None to blend."""

    partners: Tensor
    lambdas: Tensor
    boxes: Tensor | None


class MixLaw:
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
    ) -> None:
        alpha = plain(alpha)
        if not is_number(alpha):
            raise InvalidArgumentError(f"{name}'s alpha is {alpha!r}. Pass a number.")
        if not -math.inf < alpha < math.inf:
            warnings.warn(f"{name}'s alpha is {alpha}, so nothing is mixed.", stacklevel=3)
            alpha = 0.0
        check_num_classes(num_classes)
        self.name, self.alpha, self.num_classes = name, max(alpha, 0.0), num_classes
        self.spatial_dims = spatial_dims
        self.pairing = option(f"{name}'s pairing", pairing, PAIRINGS)
        self.per_sample = flag(f"{name}'s per_sample", per_sample)
        self.p = probability(f"{name}'s p", p)
        self.label_smoothing = probability(f"{name}'s label_smoothing", label_smoothing)
        self.ignore_index = integer(f"{name}'s ignore_index", ignore_index)
        self.inplace = flag(f"{name}'s inplace", inplace)

    def check(self, shape: Shape) -> None:
        if self.spatial_dims is not None and self.spatial_dims > len(shape):
            raise InvalidImageSizeError(
                f"{self.name} cuts the last {self.spatial_dims} axes but each sample has shape "
                f"{shape}. Pass a batch such as (B, C, H, W), or spatial_dims={len(shape)}."
            )

    def draw(self, source: Source, shape: Shape) -> MixDraw:
        sides = shape[len(shape) - (self.spatial_dims or 0) :]
        unit = source.cube(2 + len(sides) + int(self.p < 1), per_sample=self.per_sample)
        lambdas, boxes = _kernels.mix_weights(unit, self.alpha, self.p, sides)
        return MixDraw(draw_partners(self.pairing, source), lambdas, boxes if sides else None)

    def apply(self, batch: Batch, drawn: MixDraw) -> Batch:
        partners, lambdas, boxes = drawn
        # The labels and companions come first: if one is refused, nothing is overwritten yet.
        labels = self.labels(batch, drawn)
        companions = [self._mix_companion(each, batch.shape, drawn) for each in batch.companions]
        inplace = self.inplace if batch.overwrite is None else batch.overwrite
        if boxes is None:
            images = _kernels.blend(batch.images, partners, lambdas, batch.result_dtype, inplace)
        else:
            images = _kernels.paste(batch.images, partners, boxes, inplace)
        overwrite = images is batch.images or not images.requires_grad
        return Batch(
            images, labels, tuple(companions), batch.mask_fill, batch.last_dtype, overwrite
        )

    def labels(self, batch: Batch, drawn: MixDraw | None) -> Any:
        """Dense labels: mixed and smoothed if there is a draw."""

        def densify(name: str, head: Tensor, num_classes: int | None) -> Tensor:
            check_labels(name, head, batch.images.shape[0], num_classes)
            if drawn is None:
                return dense_labels(name, head, num_classes, ignore_index=self.ignore_index)
            options = (self.label_smoothing, self.ignore_index)
            return mixed_labels(name, head, num_classes, drawn, *options)

        return map_heads(densify, batch.labels, self.num_classes)

    def _mix_companion(self, companion: Companion, shape: Shape, drawn: MixDraw) -> Companion:
        (values, is_mask), (partners, lambdas, boxes) = companion, drawn
        if boxes is not None:
            check_companion(self.name, companion, shape, boxes.shape[1])
            values = _kernels.paste(values, partners, boxes)
        elif is_mask:
            values = torch.where(per_sample(lambdas, values) >= 0.5, values, values[partners])
        else:
            values = _kernels.blend(values, partners, lambdas, working_dtype(values.dtype))
        return Companion(values, is_mask)


def mixed_labels(
    name: str,
    labels: Tensor,
    num_classes: int | None,
    drawn: MixDraw,
    smoothing: float = 0.0,
    ignore_index: int = IGNORE_INDEX,
) -> Tensor:
    partners, lambdas = drawn.partners.to(labels.device), drawn.lambdas.to(labels.device)
    if num_classes is not None and are_indices(labels):
        options = (int(num_classes), smoothing, ignore_index)
        if (dense := _kernels.mixed_one_hot(labels, partners, lambdas, *options)) is not None:
            return dense
    return dense_labels(
        name,
        labels,
        num_classes,
        ignore_index=ignore_index,
        smoothing=smoothing,
        partners=partners,
        lambdas=lambdas,
    )


def ordered_partners(pairing: str, count: int, device: torch.device) -> Tensor:
    own = torch.arange(count, device=device)
    return own.roll(1) if pairing == "roll" else own.flip(0)


def draw_partners(pairing: str, source: Source) -> Tensor:
    if pairing in ("roll", "flip"):
        return ordered_partners(pairing, source.count, source.device)
    order = source.permutation()
    if pairing == "permutation":
        return order
    # One random cycle: every other sample is equally likely as a partner, with no rejection.
    return torch.empty_like(order).scatter_(0, order, order.roll(1))
