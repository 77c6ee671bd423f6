"""The expected squared error of a linear model, from the moments alone.

With z = (t, y) and R = [W, −I]:  E‖W·t + b − y‖² = ‖R·E z + b‖² + tr(R·Cov z·Rᵀ).
"""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from .._core.errors import DimensionMismatchError
from .._core.tensors import check_finite, convert, full_precision, on_host
from .._moments.estimates import Estimate
from .._moments.per_image import PerImage, held
from .._moments.planner import pooling_pays
from .._moments.pooled.pool import DensePool
from .._moments.pooled.reading import Reading
from .._moments.refine import Accuracy
from .._moments.saturation import sampled_steps
from .._ops.operation import Spec
from .._ops.steps import is_affine
from .._stages.base import Stage
from .calling import Model
from .losses import Loss

Layers = list[Any]
"""Each has a `weight`, and a `bias` or None."""


def linear_layers(model: Model, size: int) -> Layers | None:
    """The model's layers, if it is known to be a linear map of the `size` flattened pixels."""
    layers = list(model) if type(model) is nn.Sequential else [model]
    flattens = [type(m) is nn.Flatten and (m.start_dim, m.end_dim) == (1, -1) for m in layers]
    # The mark is not inherited, since a subclass may compute something else.
    maps: Layers = [m for m in layers if type(m) is nn.Linear or "_is_linear_map" in vars(type(m))]
    if not maps or len(maps) + sum(flattens) != len(layers):
        return None
    # A Linear that comes before any Flatten acts on the last axis alone, unless that is all.
    sees_all = flattens[0] or maps[0].weight.shape[1] == size or type(maps[0]) is not nn.Linear
    return maps if sees_all else None


@full_precision
def exact_losses(
    layers: Layers,
    stage: Stage,
    images: Tensor,
    loss: Loss,
    accuracy: Accuracy,
    for_each: bool,
) -> tuple[Tensor, float]:
    """(B,) losses, and the relative error of the moments behind them. Unless they are wanted
    `for_each` image, each may be the batch's mean."""
    weight, bias, images = _prepared(layers, stage, images)
    assert loss.given is not None
    targets = on_host(loss.given)
    loss.dense_like(bias.expand(len(images), -1), targets)  # refuses targets that do not fit
    residual = torch.cat([weight, -torch.eye(len(bias), dtype=bias.dtype, device=bias.device)], 1)

    engine = PerImage(stage, images, targets, accuracy, len(bias))
    reading = Reading(stage, images, targets, num_classes=len(bias))
    if not for_each and pooling_pays(engine.plan, plan := reading.plan(accuracy), len(images)):
        pieces = [DensePool(reading, plan).estimate]
        losses = _squared_errors(pieces[0], residual, bias).expand(len(images))
    else:
        pieces = held(engine.pieces())
        losses = torch.cat([_bounded(piece, residual, bias) for piece in pieces])
    accuracy.warn_if_missed(max(piece.error for piece in pieces))
    return _beside(layers, losses), max(max(it.error, it.mean_error) for it in pieces)


@full_precision
def output_variances(layers: Layers, stage: Stage, images: Tensor, accuracy: Accuracy) -> Tensor:
    """The trace of WΣWᵀ for each image."""
    weight, _, images = _prepared(layers, stage, images)
    pieces = held(PerImage(stage, images, None, accuracy).pieces())
    accuracy.warn_if_missed(max(piece.error for piece in pieces))
    traces = [(piece.product(weight[None]) * weight).sum((1, 2)) for piece in pieces]
    return _beside(layers, torch.cat(traces))


def _beside(layers: Layers, losses: Tensor) -> Tensor:
    like = layers[0].weight
    return losses.to(torch.promote_types(like.dtype, torch.float32)).to(like.device)


def _prepared(layers: Layers, stage: Stage, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """W, b and the images, in float64 where that loses nothing of the distribution."""
    (weight, bias), spec = _collapse(layers), Spec.of(images := on_host(images))
    if (size := math.prod(stage._output(spec).shape)) != weight.shape[1]:
        raise DimensionMismatchError(
            f"model takes {weight.shape[1]:,} values for each image, but aug gives {size:,}."
        )
    check_finite("images", images)
    steps = sampled_steps(stage, images)
    may_widen = is_affine(steps) and not stage._value_ranges()  # whose units go with the dtype
    return weight, bias, convert(images, torch.float64) if may_widen else images


def _collapse(layers: Layers) -> tuple[Tensor, Tensor]:
    weight = on_host(layers[0].weight).double()
    bias = weight.new_zeros(weight.shape[1])
    for position, layer in enumerate(layers):
        own = on_host(layer.weight).double()
        weight = own @ weight if position else weight
        bias = own @ bias + (0 if layer.bias is None else on_host(layer.bias).double())
    return weight, bias


def _bounded(estimate: Estimate, residual: Tensor, bias: Tensor) -> Tensor:
    """What was too large to hold is not kept for the backward pass either."""
    if estimate.held_bytes or not (torch.is_grad_enabled() and residual.requires_grad):
        return _squared_errors(estimate, residual, bias)
    return checkpoint(partial(_squared_errors, estimate), residual, bias, use_reentrant=False)


def _squared_errors(estimate: Estimate, residual: Tensor, bias: Tensor) -> Tensor:
    spread = (estimate.product(residual[None]) * residual).sum(2)
    return ((estimate.mean @ residual.T + bias).square() + spread).mean(1)
