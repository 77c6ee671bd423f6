"""The expected squared error of a linear model, from the moments alone.

With z = (t, y) and R = [W, −I]:  E‖W·t + b − y‖² = ‖R·E z + b‖² + tr(R·Cov z·Rᵀ).
"""

import math
from functools import partial

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from .._core.errors import DimensionMismatchError
from .._core.tensors import check_finite, convert, full_precision, on_host
from .._linear.model import LinearModel
from .._moments.estimates import Estimate
from .._moments.per_image import PerImage
from .._moments.planner import pooling_pays
from .._moments.pooled.pooled import DensePool
from .._moments.pooled.reading import Reading
from .._moments.refine import Accuracy
from .._ops.operation import Spec
from .._ops.steps import is_affine
from .._stages.base import Stage
from .calling import Model
from .losses import Loss


def linear_layers(model: Model, size: int) -> list[LinearModel | nn.Linear] | None:
    """The model's layers, if it is known to be a linear map of the `size` flattened pixels."""
    layers = list(model) if type(model) is nn.Sequential else [model]
    flattens = [
        type(each) is nn.Flatten and (each.start_dim, each.end_dim) == (1, -1) for each in layers
    ]
    maps = [each for each in layers if type(each) is nn.Linear or type(each) is LinearModel]
    if not maps or len(maps) + sum(flattens) != len(layers):
        return None
    # A Linear that comes before any Flatten acts on the last axis alone, unless that is all.
    sees_all = flattens[0] or maps[0].weight.shape[1] == size or type(maps[0]) is LinearModel
    return maps if sees_all else None


@full_precision
def exact_losses(
    layers: list[LinearModel | nn.Linear],
    stage: Stage,
    images: Tensor,
    loss: Loss,
    accuracy: Accuracy,
    for_each: bool,
) -> Tensor:
    """(B,) losses. Unless they are wanted `for_each` image, each may be the batch's mean."""
    weight, bias, images = _prepared(layers, stage, images)
    assert loss.given is not None
    loss.dense_like(
        bias.expand(len(images), -1), on_host(loss.given)
    )  # refuses targets that do not fit
    residual = torch.cat([weight, -torch.eye(len(bias), dtype=bias.dtype, device=bias.device)], 1)

    engine = PerImage(stage, images, targets := on_host(loss.given), accuracy, len(bias))
    reading = Reading(stage, images, targets, num_classes=len(bias))
    if not for_each and pooling_pays(engine.plan, plan := reading.plan(accuracy), len(images)):
        estimate, error, _ = DensePool(reading, plan, accuracy).refined()
        losses = _squared_errors(estimate, residual, bias).expand(len(images))
    else:
        pieces = engine.held_pieces()
        error = max(piece.error for piece in pieces)
        losses = torch.cat([_bounded(piece.estimate, residual, bias) for piece in pieces])
    accuracy.warn_if_missed(error)
    return _beside(layers, losses)


@full_precision
def output_variances(
    layers: list[LinearModel | nn.Linear], stage: Stage, images: Tensor, accuracy: Accuracy
) -> Tensor:
    """The trace of WΣWᵀ for each image."""
    weight, _, images = _prepared(layers, stage, images)
    pieces = PerImage(stage, images, None, accuracy).held_pieces()
    accuracy.warn_if_missed(max(piece.error for piece in pieces))
    traces = [(piece.estimate.product(weight[None]) * weight).sum((1, 2)) for piece in pieces]
    return _beside(layers, torch.cat(traces))


def _beside(layers: list[LinearModel | nn.Linear], losses: Tensor) -> Tensor:
    like = layers[0].weight
    return losses.to(torch.promote_types(like.dtype, torch.float32)).to(like.device)


def _prepared(
    layers: list[LinearModel | nn.Linear], stage: Stage, images: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """W, b and the images, in float64 where that loses nothing of the distribution."""
    (weight, bias), spec = _collapse(layers), Spec.of(images := on_host(images))
    if (size := math.prod(stage._output(spec).shape)) != weight.shape[1]:
        raise DimensionMismatchError(
            f"model takes {weight.shape[1]:,} values for each image, but aug gives {size:,}."
        )
    check_finite("images", images)
    return (
        weight,
        bias,
        convert(images, torch.float64) if is_affine(stage._steps(spec)) else images,
    )


def _collapse(layers: list[LinearModel | nn.Linear]) -> tuple[Tensor, Tensor]:
    weight = on_host(layers[0].weight).double()
    bias = weight.new_zeros(weight.shape[1])
    for position, layer in enumerate(layers):
        weight = on_host(layer.weight).double() @ weight if position else weight
        bias = on_host(layer.weight).double() @ bias + (
            0 if layer.bias is None else on_host(layer.bias).double()
        )
    return weight, bias


def _bounded(estimate: Estimate, residual: Tensor, bias: Tensor) -> Tensor:
    """What was too large to hold is not kept for the backward pass either."""
    if estimate.held_bytes or not (torch.is_grad_enabled() and residual.requires_grad):
        return _squared_errors(estimate, residual, bias)
    return checkpoint(partial(_squared_errors, estimate), residual, bias, use_reentrant=False)


def _squared_errors(estimate: Estimate, residual: Tensor, bias: Tensor) -> Tensor:
    spread = (estimate.product(residual[None]) * residual).sum(2)
    return ((estimate.mean @ residual.T + bias).square() + spread).mean(1)
