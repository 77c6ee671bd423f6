"""The model made linear at one point: the tangent penalty, and the Taylor form of the loss."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from .._core.checks import option
from .._core.tensors import check_finite, full_precision, working_dtype
from .._moments.estimates import Estimate, ViewsEstimate
from .._moments.per_image import PerImage, with_rows
from .._moments.refine import Accuracy, prepare
from .._stages.base import Stage
from .._stages.parse import Augmentation
from .._stages.pipeline import as_batch, in_eval
from .calling import Model, call, check_model, in_eval_mode
from .losses import Loss

_VALUES_AT_ONCE = 2**21


class Linearised(NamedTuple):
    """For some images, the linearised model's mean `outputs` and their mean `targets` (g, T). The
    covariance of both together, flattened, is Σᵣ left[:, r] ⊗ right[:, r]."""

    rows: slice
    outputs: Tensor
    targets: Tensor
    left: Tensor
    right: Tensor


def tangent_penalty(
    model: Model,
    aug: Augmentation,
    images: Tensor,
    *,
    at: str = "mean",
    rtol: float = 1e-3,
    max_nodes: int = 4096,
) -> Tensor:
    """tr(J Σ Jᵀ) for each image: the variance of the outputs if the model were linear.

    J is the model's Jacobian, and Σ the augmented image's covariance. It is differentiable, but
    meant as a diagnostic: sampling trains better. The other arguments are those of `sensitivity`.

    Args:
        images: A batch, or one image.
        at: Where J is taken: at the augmented image's "mean", or at the unaugmented "image".
        rtol: The relative error to which Σ is integrated.

    >>> model = torch.nn.Linear(64, 10)
    >>> penalty = ea.tangent_penalty(model, ea.GaussianNoise(0.5), torch.rand(4, 1, 8, 8))
    >>> torch.allclose(penalty, 0.25 * model.weight.square().sum())
    True
    """
    stage, accuracy = prepare(aug, rtol, max_nodes, learning=True)
    check_model(model, stage)
    batch, single = as_batch(stage, images)
    parts = linearise(model, stage, batch, None, at, accuracy)
    penalties = torch.cat([(part.left * part.right).sum((1, 2)) for part in parts])
    return penalties[0] if single else penalties


def taylor_losses(
    model: Model, stage: Stage, images: Tensor, loss: Loss, at: str, accuracy: Accuracy
) -> Tensor:
    """L(mean output, mean target) + ½·tr(its Hessian × their covariance), for each image."""
    mixed = loss.for_sampler() if loss.mixers else None
    parts = linearise(model, stage, images, mixed, at, accuracy)
    return torch.cat([_second_order(loss, part) for part in parts])


def _second_order(loss: Loss, part: Linearised) -> Tensor:
    given = None if loss.given is None else loss.given[part.rows]
    count, copies = part.outputs[0].numel(), part.left.shape[1]

    def loss_at(joint: Tensor) -> Tensor:
        outputs = joint[:, :count].reshape(-1, *part.outputs.shape[1:])
        if given is not None and loss.mixers:
            scalar = given.ndim == 1 and not loss.has_indices
            return loss.of_each(outputs, joint[:, count] if scalar else joint[:, count:])
        repeats = len(joint) // len(part.outputs)
        return loss.of_each(outputs, None if given is None else given.repeat_interleave(repeats, 0))

    centre = torch.cat([part.outputs.reshape(len(part.outputs), -1), part.targets], 1)
    at_centre = loss_at(centre)
    # Σᵣ leftᵣᵀ·H·rightᵣ in one double backward pass, with a copy of the centre for every r.
    gradient = torch.func.grad(lambda joint: loss_at(joint).sum())
    pull_back = torch.func.vjp(gradient, centre.repeat_interleave(copies, 0))[1]
    bent = pull_back(part.left.flatten(0, 1))[0].view_as(part.right)
    return at_centre + (bent * part.right).sum((1, 2)) / 2


def linearise(
    model: Model, stage: Stage, images: Tensor, targets: Tensor | None, at: str, accuracy: Accuracy
) -> Iterator[Linearised]:
    option("at", at, ("mean", "image"))
    check_finite("images", images)
    dtype, function = working_dtype(images.dtype), partial(call, in_eval_mode(model))
    engine, worst = PerImage(stage, images, targets, accuracy), 0.0
    pieces = with_rows(engine.pieces())
    while piece := full_precision(next)(pieces, None):
        rows, estimate = piece
        worst = max(worst, estimate.error)
        mean, mean_targets = estimate.mean.to(dtype).tensor_split([engine.size], 1)
        mean = mean.unflatten(1, engine.shape)
        point = mean if at == "mean" else in_eval(stage, images[rows])
        outputs, pull_back = torch.func.vjp(function, point)[:2]
        if isinstance(estimate, ViewsEstimate) and estimate.rank_bound < outputs[0].numel():
            left = right = _pushed_forward(function, point, estimate)
            drift = torch.func.jvp(function, (point,), (mean - point,))[1] if at == "image" else 0
        else:
            jacobian = _jacobian(pull_back, outputs)
            left, right = _output_covariance(jacobian, estimate, outputs.dtype)
            drift = (jacobian * (mean - point).flatten(1)[:, None]).sum(2).view_as(outputs)
        yield Linearised(rows, outputs + drift, mean_targets.to(outputs.dtype), left, right)
    accuracy.warn_if_missed(worst)


def _pushed_forward(function: Model, point: Tensor, estimate: ViewsEstimate) -> Tensor:
    """A Jacobian-vector product for each row of Σ's factor: the way when outputs are many."""
    pushed, step = [], max(1, _VALUES_AT_ONCE // point.numel())
    for factor in estimate.factors():
        for rows in factor.split(step, 1):
            pixels, targets = rows.tensor_split([estimate.size], 2)
            points = point.repeat_interleave(rows.shape[1], 0)
            tangents = pixels.reshape(points.shape).to(points)
            moved = torch.func.jvp(function, (points,), (tangents,))[1].reshape(*rows.shape[:2], -1)
            pushed.append(torch.cat([moved, targets.to(moved.dtype)], 2))
    return torch.cat(pushed, 1)


def _jacobian(pull_back: Any, outputs: Tensor) -> Tensor:
    """(g, K, D), by one backward pass for each output: the way when outputs are few."""
    units = torch.eye(outputs[0].numel(), dtype=outputs.dtype, device=outputs.device)
    rows = [pull_back(unit.view_as(outputs[0]).expand_as(outputs))[0].flatten(1) for unit in units]
    return torch.stack(rows, 1)


@full_precision
def _output_covariance(
    jacobian: Tensor, estimate: Estimate, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    targets = estimate.mean.shape[1] - estimate.size
    units = torch.eye(jacobian.shape[1] + targets, dtype=torch.float64, device=jacobian.device)
    keep = pad(units[:targets, :targets], (estimate.size, 0)).expand(len(jacobian), -1, -1)
    joint = torch.cat([pad(jacobian.double(), (0, targets)), keep], 1)
    covariance = estimate.product(joint) @ joint.mT
    return units.to(dtype).expand_as(covariance), covariance.to(dtype)
