"""How much a loss varies under an augmentation, why, and how many draws it takes to know."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .._core.checks import positive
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
from .._moments.per_image import PerImage, with_rows
from .._moments.refine import prepare
from .._stages.parse import Augmentation
from .._stages.pipeline import as_batch
from .averaging import Averaging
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
    aug: Augmentation,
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
    stage, accuracy = prepare(aug, rtol, max_nodes, learning=False)
    images = _checked(images)
    measure, function = Loss(loss, targets, images, stage._mixers()), in_eval_mode(model)
    mean, variance = _loss_moments(Averaging(function, stage, images, views, chunk_size), measure)
    engine = PerImage(stage, images, measure.for_sampler() if measure.mixers else None, accuracy)
    latest: list[Tensor] = []

    def settling(rows: Tensor | slice, estimate: Estimate) -> list[Tensor]:
        """λ_max beside gᵀΣg/‖g‖², which it bounds: an alignment counts on its scale of 0 to 1.
        They settle long before all of Σ does."""
        gradient = _saliency(function, measure, engine, rows, estimate, images.device)
        flat = gradient.flatten(1).double()
        delta = (estimate.pixel_product(flat[:, None])[:, 0] * flat).sum(1).clamp(min=0)
        largest = estimate.largest(0 if engine.plan.is_exact else rtol / 10)[:, 0]
        length = flat.square().sum(1)
        latest[:] = gradient, delta, length * largest
        return [torch.stack([largest, delta / length.clamp(min=1e-300)], 1)]

    found, worst = [], 0.0
    for rows, estimate in with_rows(engine.pieces(settling)):
        if engine.plan.is_exact:  # so no levels were compared
            settling(rows, estimate)
        found.append(tuple(latest))
        worst = max(worst, estimate.error)
    accuracy.warn_if_missed(worst, "The alignment")
    saliency, delta, scale = map(torch.cat, zip(*found, strict=True))
    alignment = torch.where(scale > 0, delta / scale, 0).clamp(max=1)
    parts = (mean, variance, saliency, delta, alignment)
    return Sensitivity(*(part.to(working_dtype(images.dtype)) for part in parts))


@full_precision
@torch.no_grad()
def samples_needed(
    aug: Augmentation,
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
    (stage, accuracy), rtol = prepare(aug, 1e-3, max_nodes, learning=False), positive("rtol", rtol)
    batch, single = as_batch(stage, images)
    batch = _checked(batch)
    if model is None:
        engine = PerImage(stage, batch, None, accuracy)
        pieces = (engine.marginals() or engine).pieces()
        found = [(e.variance.sum(1), e.mean.square().sum(1), e.variance_error) for e in pieces]
        variances, squares, errors = zip(*found, strict=True)
        enough = accuracy._replace(rtol=_COUNT_RTOL)
        enough.warn_if_missed(max(errors), "The variance", rtol_is_users=False)
        variance, squared_mean = torch.cat(variances), torch.cat(squares)
    else:
        check_model(model)
        averaging = Averaging(in_eval_mode(model), stage, batch, views, chunk_size)
        mean, variance = _loss_moments(averaging, Loss(loss, targets, batch, stage._mixers()))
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


def _loss_moments(averaging: Averaging, loss: Loss) -> tuple[Tensor, Tensor]:
    def powers(outputs: Tensor, labels: Any) -> Tensor:
        losses = on_host(loss.of_each(outputs, labels)).double()
        return torch.stack([losses, losses.square()], 1)

    mean, square = averaging.mean(powers, loss.for_sampler(), "quadrature").unbind(1)
    check_finite_losses(mean)
    return mean, (square - mean.square()).clamp(min=0)


def _saliency(
    function: Model,
    loss: Loss,
    engine: PerImage,
    rows: Tensor | slice,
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
