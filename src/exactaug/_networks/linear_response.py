"""How a loss would respond to an augmentation if it were linear in the image."""

from typing import NamedTuple

import torch
from torch import Tensor

from .._core.tensors import full_precision, sent, working_dtype
from .._moments.estimates import Estimate
from .._moments.per_image import PerImage, with_rows
from .._moments.refine import Accuracy
from .._stages.base import Stage
from .calling import Model
from .losses import Loss
from .viewing import Viewer

# If no direction varies by this factor more than the mean one, every gradient is aligned.
_LEAST_PREFERENCE = 2


class LinearResponse(NamedTuple):
    """The figures of those names in `Sensitivity`."""

    saliency: Tensor
    delta_variance: Tensor
    alignment: Tensor


@full_precision
@torch.no_grad()
def linear_response(model: Model, viewer: Viewer, loss: Loss, accuracy: Accuracy) -> LinearResponse:
    """All NaN if there is no one function of the image to make linear: if the targets move with it,
    or if its views differ in size."""
    is_mixed_apart = loss.mixers and viewer.given.sides is not None
    if loss.following is not None or not viewer.has_one_size or is_mixed_apart:
        unknown = torch.full((len(viewer),), torch.nan, device=viewer.like.device)
        return LinearResponse(unknown.view(-1, 1, 1, 1), unknown, unknown)
    parts = [
        _of_batch(model, viewer.stage, batch, loss.of_rows(rows), accuracy)
        for rows, batch in viewer.batches()
    ]
    return LinearResponse(*map(torch.cat, zip(*parts, strict=True)))


def _of_batch(
    model: Model, stage: Stage, images: Tensor, loss: Loss, accuracy: Accuracy
) -> LinearResponse:
    engine = PerImage(stage, images, loss.for_sampler() if loss.mixers else None, accuracy)
    latest: list[Tensor] = []

    def settling(rows: Tensor | slice, estimate: Estimate) -> list[Tensor]:
        """λ_max beside gᵀΣg/‖g‖², which it bounds: an alignment counts on its scale of 0 to 1.
        They settle long before all of Σ does."""
        gradient = _saliency(model, loss, engine, rows, estimate, images.device)
        flat = gradient.flatten(1).double()
        delta = (estimate.pixel_product(flat[:, None])[:, 0] * flat).sum(1).clamp(min=0)
        largest = estimate.largest(0 if engine.plan.is_exact else accuracy.rtol / 10)[:, 0]
        along_gradient = delta / flat.square().sum(1).clamp(min=1e-300)
        alignment = torch.where(largest > 0, along_gradient / largest, 0).clamp(max=1)
        is_even = largest < _LEAST_PREFERENCE * estimate.variance[:, : engine.size].mean(1)
        latest[:] = gradient, delta, alignment.masked_fill(is_even, torch.nan)
        return [torch.stack([largest, along_gradient], 1)]

    found, worst = [], 0.0
    for rows, estimate in with_rows(engine.pieces(settling)):
        if engine.plan.is_exact:  # so no levels were compared
            settling(rows, estimate)
        found.append(tuple(latest))
        worst = max(worst, estimate.error)
    accuracy.warn_if_missed(worst, "The alignment")
    return LinearResponse(*map(torch.cat, zip(*found, strict=True)))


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
