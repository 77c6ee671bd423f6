"""How much a loss varies under an augmentation, why, and how many draws it takes to know."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from .._core.checks import positive
from .._core.errors import DEFAULT_MAX_BYTES
from .._core.tensors import (
    as_images,
    check_finite,
    check_images,
    full_precision,
    on_host,
    sent,
    working_dtype,
)
from .._moments.estimates import Estimate
from .._moments.marginals import spreads
from .._moments.per_image import PerImage
from .._moments.refine import Accuracy
from .._stages.base import Stage
from .._stages.pipeline import snapshot
from .averaging import Averaging, average
from .calling import Model, check_model, in_eval_mode
from .losses import Loss, LossLike, check_finite_losses

# A count of draws is no use beyond this accuracy, so nothing short of it is worth a warning.
_COUNT_RTOL = 0.05


@dataclass(frozen=True, eq=False)
class Sensitivity:
    """For each image.

    Attributes:
        loss_mean: (B,), integrated over the views.
        loss_variance: (B,), integrated over the views.
        saliency: g, the loss's gradient at the augmented image's mean; shaped like the batch.
        delta_variance: (B,), gᵀΣg: the variance if the loss were linear in the image.
        alignment: (B,), gᵀΣg / (‖g‖²·λ_max): 0 is stable, 1 the least stable direction.
    """

    loss_mean: Tensor
    loss_variance: Tensor
    saliency: Tensor
    delta_variance: Tensor
    alignment: Tensor


@full_precision
@torch.no_grad()
def sensitivity(
    model: Model,
    aug: Any,
    images: Tensor,
    targets: Any,
    *,
    loss: LossLike = "cross_entropy",
    views: int = 256,
    chunk_size: int | None = None,
    rtol: float = 1e-3,
    max_nodes: int = 4096,
) -> Sensitivity:
    """How each image's loss responds to the augmentation. The model runs in eval mode.

    The loss is integrated over `views` deterministic views, and the alignment to `rtol`.

    >>> model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(64, 10))
    >>> found = ea.sensitivity(model, ea.Rotate(15), torch.rand(4, 1, 8, 8), torch.arange(4))
    >>> found.saliency.shape, found.alignment.shape
    (torch.Size([4, 1, 8, 8]), torch.Size([4]))
    """
    check_model(model)
    stage, accuracy = snapshot(aug), Accuracy.read(rtol, max_nodes, DEFAULT_MAX_BYTES)
    images = _checked(images)
    measure, function = Loss(loss, targets, images, stage._mixers()), in_eval_mode(model)
    mean, variance = _loss_moments(
        function, stage, images, measure, Averaging.read("quadrature", views, chunk_size)
    )

    engine = PerImage(stage, images, measure.for_sampler() if measure.mixers else None, accuracy)

    @lru_cache(1)
    def response(start: int, stop: int, estimate: Estimate) -> list[Tensor]:
        """The saliency, gᵀΣg and λ_max. The last two settle long before all of Σ does."""
        gradient = _saliency(function, measure, engine, slice(start, stop), estimate, images.device)
        flat = gradient.flatten(1).double()[:, None]
        delta = (estimate.pixel_product(flat) * flat).sum(2).clamp(min=0)
        return [gradient, delta, estimate.largest(0 if engine.is_exact else rtol / 10)]

    saliencies, deltas, scales, worst = [], [], [], 0.0
    for rows, estimate, error in engine.pieces(
        lambda rows: lambda each: _settling(response(rows.start, rows.stop, each))
    ):
        gradient, delta, largest = response(rows.start, rows.stop, estimate)
        deltas.append(delta[:, 0])
        scales.append(gradient.flatten(1).double().square().sum(1) * largest[:, 0])
        saliencies.append(gradient)
        worst = max(worst, error)
    accuracy.warn_if_missed(worst, "The alignment")
    delta, scale = torch.cat(deltas), torch.cat(scales)
    alignment = torch.where(scale > 0, delta / scale, 0).clamp(max=1)
    parts = (mean, variance, torch.cat(saliencies), delta, alignment)
    return Sensitivity(*(part.to(working_dtype(images.dtype)) for part in parts))


@full_precision
@torch.no_grad()
def samples_needed(
    aug: Any,
    images: Tensor,
    *,
    rtol: float = 0.01,
    model: Model | None = None,
    targets: Any = None,
    loss: LossLike = "cross_entropy",
    views: int = 256,
    chunk_size: int | None = None,
    max_nodes: int = 4096,
) -> Tensor:
    """(B,) numbers of random draws whose mean has a root-mean-square error of `rtol`.

    That is the mean of the image, tr Σ / (rtol·‖μ‖)², or with a `model` the mean of its loss,
    Var L / (rtol·E L)², integrated over `views` views in eval mode.

    >>> ea.samples_needed(ea.GaussianNoise(0.5), torch.ones(2, 1, 8, 8), rtol=0.125)
    tensor([16, 16])
    """
    stage, rtol = snapshot(aug), positive("rtol", rtol)
    batch, single = stage._as_batch(images)
    batch = _checked(batch)
    if model is None:
        accuracy = Accuracy.read(1e-3, max_nodes, DEFAULT_MAX_BYTES)
        found = [
            (estimate.variance.sum(1), estimate.mean.square().sum(1), estimate.variance_error)
            for _, estimate, _ in spreads(PerImage(stage, batch, None, accuracy))
        ]
        worst, enough = max(each[2] for each in found), accuracy._replace(rtol=_COUNT_RTOL)
        enough.warn_if_missed(worst, "The variance", rtol_is_users=False)
        variance = torch.cat([each[0] for each in found])
        squared_mean = torch.cat([each[1] for each in found])
    else:
        check_model(model)
        measure = Loss(loss, targets, batch, stage._mixers())
        plan = Averaging.read("quadrature", views, chunk_size)
        mean, variance = _loss_moments(in_eval_mode(model), stage, batch, measure, plan)
        squared_mean = mean.square()
    counts = draws_for(variance, squared_mean, rtol)
    return counts[0] if single else counts


def draws_for(variance: Tensor, squared_mean: Tensor, rtol: float) -> Tensor:
    # Round-off must not turn a whole number into the next one.
    draws = variance.double() / (rtol**2 * squared_mean.double()) * (1 - 1e-12)
    return draws.nan_to_num(nan=1).ceil().clamp(1, 2**62).long()


def _checked(images: Tensor) -> Tensor:
    images = as_images(images)
    check_images(images)
    check_finite("images", images)
    return images.detach()


def _loss_moments(
    function: Model, stage: Stage, images: Tensor, loss: Loss, plan: Averaging
) -> tuple[Tensor, Tensor]:
    def powers(outputs: Tensor, labels: Any) -> Tensor:
        losses = on_host(loss.of_each(outputs, labels)).double()
        return torch.stack([losses, losses.square()], 1)

    mean, square = average(function, powers, stage, images, loss.for_sampler(), plan).unbind(1)
    check_finite_losses(mean)
    return mean, (square - mean.square()).clamp(min=0)


def _settling(response: list[Tensor]) -> list[Tensor]:
    """λ_max beside gᵀΣg/‖g‖², which it bounds: an alignment counts on its scale of 0 to 1."""
    gradient, delta, largest = response
    length = gradient.flatten(1).double().square().sum(1, keepdim=True)
    return [torch.cat([largest, delta / length.clamp(min=1e-300)], 1)]


def _saliency(
    function: Model,
    loss: Loss,
    engine: PerImage,
    rows: slice,
    estimate: Estimate,
    device: torch.device,
) -> Tensor:
    dtype = working_dtype(engine.images.dtype)
    mean, targets = estimate.mean.to(dtype).tensor_split([engine.size], 1)
    labels = None if loss.given is None else loss.given[rows]
    if labels is not None and loss.mixers:
        labels = engine.reader.for_mixing(targets)
    with torch.inference_mode(False), torch.enable_grad():
        point = mean.unflatten(1, engine.shape).clone().requires_grad_()
        labels = None if labels is None else sent(labels.clone(), device)
        losses = loss.of_each(function(point.to(device)), labels)
        return torch.autograd.grad(losses.sum(), point)[0]
