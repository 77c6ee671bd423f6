"""The expected squared error of a linear model, from the moments alone.

With z = (t, y) and R = [W, −I]:  E‖W·t + b − y‖² = ‖R·E z + b‖² + tr(R·Cov z·Rᵀ).
"""

import math
from functools import partial

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from .._errors import DimensionMismatchError
from .._fits.linear_model import LinearModel
from .._moments.estimates import Estimate
from .._moments.per_image import PerImage
from .._moments.planner import pooling_pays
from .._moments.refine import Accuracy
from .._networks.calling import Model
from .._operations.base import Frame
from .._operations.random import is_affine
from .._pixels import check_finite, convert, full_precision
from .._stages.base import Stage
from .._statistics.pooled import DensePool
from .._statistics.reading import Reading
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
    weight, bias = _collapse(layers)
    size = math.prod(stage._frame(Frame.of(images)).shape)
    if size != weight.shape[1]:
        raise DimensionMismatchError(
            f"model takes {weight.shape[1]:,} values for each image, but aug gives {size:,}."
        )
    assert loss.given is not None
    check_finite("images", images)
    loss.dense_like(bias.expand(len(images), -1), loss.given)  # refuses targets that do not fit
    if is_affine(stage._links(Frame.of(images))):
        images = convert(images, torch.float64)
    residual = torch.cat([weight, -torch.eye(len(bias), dtype=bias.dtype, device=bias.device)], 1)

    engine = PerImage(stage, images, loss.given, accuracy, len(bias))
    reading = Reading(stage, images, loss.given, num_classes=len(bias))
    if not for_each and pooling_pays(engine.plan, plan := reading.plan(accuracy), len(images)):
        estimate, error, _ = DensePool(reading, plan, accuracy).refined()
        losses = _squared_errors(estimate, residual, bias).expand(len(images))
    else:
        pieces = engine.held_pieces()
        error = max(piece.error for piece in pieces)
        losses = torch.cat([_bounded(piece.estimate, residual, bias) for piece in pieces])
    accuracy.warn_if_missed(error)
    return losses.to(torch.promote_types(layers[0].weight.dtype, torch.float32))


def _collapse(layers: list[LinearModel | nn.Linear]) -> tuple[Tensor, Tensor]:
    weight = layers[0].weight.double()
    bias = weight.new_zeros(weight.shape[1])
    for position, layer in enumerate(layers):
        weight = layer.weight.double() @ weight if position else weight
        bias = layer.weight.double() @ bias + (0 if layer.bias is None else layer.bias.double())
    return weight, bias


def _bounded(estimate: Estimate, residual: Tensor, bias: Tensor) -> Tensor:
    """What was too large to hold is not kept for the backward pass either."""
    if estimate.held_bytes or not (torch.is_grad_enabled() and residual.requires_grad):
        return _squared_errors(estimate, residual, bias)
    return checkpoint(partial(_squared_errors, estimate), residual, bias, use_reentrant=False)


def _squared_errors(estimate: Estimate, residual: Tensor, bias: Tensor) -> Tensor:
    spread = (estimate.product(residual[None]) * residual).sum(2)
    return ((estimate.mean @ residual.T + bias).square() + spread).mean(1)
