"""`expected_pair_loss`: a self-supervised loss between two independent views."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._core.checks import option
from .._core.errors import DEFAULT_MAX_BYTES, DimensionMismatchError, InvalidArgumentError
from .._core.tensors import as_images, check_images
from .._moments.planner import has_rules_throughout
from .._moments.refine import Accuracy
from .._ops.operation import Spec
from .._ops.randomness import Generator, draw_seed
from .._stages.pipeline import snapshot
from .averaging import Averaging
from .calling import Model, buffers_restored, check_model, unwrapped
from .exact_loss import linear_layers, output_variances
from .expectation import through_wrapper
from .losses import check_finite_losses
from .whole_views import WholeViews, joined

PairLoss = Callable[[Tensor, Tensor], Tensor]


def expected_pair_loss(
    model: Model,
    aug: Any,
    images: Tensor,
    *,
    loss: str | PairLoss = "invariance",
    views: int = 16,
    method: str = "auto",
    generator: Generator = None,
    chunk_size: int | None = None,
    rtol: float = 1e-3,
    max_nodes: int = 4096,
) -> Tensor:
    """The expectation of `loss(model(T₁x), model(T₂x))` over independent draws. Differentiable.

    "invariance" is the squared distance, averaged over the batch. For a linear model it is twice
    the trace of WΣWᵀ, from the moments, and it is exact for any model under a finite distribution
    of at most `views` outcomes. Otherwise, or with `method` "sobol" or "random", it is unbiased,
    from `views` fresh views for each side. A function gets one view of the whole batch for each
    side, with independent draws, and returns (B,) or a scalar.

    >>> encoder = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(64, 16))
    >>> ea.expected_pair_loss(encoder, ea.Translate(1), torch.rand(4, 1, 8, 8)).backward()
    """
    check_model(model)
    if not callable(loss) and loss != "invariance":
        raise InvalidArgumentError(
            f'loss is {loss!r}. Pass "invariance" or a function (outputs_a, outputs_b).'
        )
    is_auto = option("method", method, ("auto", "sobol", "random")) == "auto"
    plan = Averaging.read("sobol" if is_auto else method, views, chunk_size, generator)
    stage, accuracy = (
        snapshot(aug, learning=True),
        Accuracy.read(rtol, max_nodes, DEFAULT_MAX_BYTES),
    )
    check_images(images := as_images(images))
    whole, may_integrate = (
        WholeViews(model, stage, images, None, plan),
        is_auto and not callable(loss),
    )
    layers = (
        linear_layers(unwrapped(model), math.prod(whole.views.shape)) if may_integrate else None
    )
    is_ruled = layers and has_rules_throughout(whole.views.steps, Spec.of(images), accuracy)
    with buffers_restored(model, always=False):
        if layers and (is_ruled or whole.views.exact_count(accuracy.max_nodes)):
            losses = 2 * output_variances(layers, stage, images, accuracy)
            losses = losses + through_wrapper(model, stage, images)
        elif may_integrate and whole.views.exact_count(plan.views):
            outputs, _, weights = joined(list(whole.each("quadrature", 0)))
            losses = 2 * _mean_and_spread(outputs, weights)[1]
        else:
            seed = draw_seed(generator)
            first, second = (joined(list(whole.each(plan.method, seed + side))) for side in (0, 1))
            if callable(loss):
                pairs = zip(first.outputs.unbind(1), second.outputs.unbind(1), strict=True)
                losses = torch.stack([_of_pair(loss, *pair) for pair in pairs]).mean(0)
            else:  # over every pair of a view from each side
                (a, of_a), (b, of_b) = (
                    _mean_and_spread(s.outputs, s.weights) for s in (first, second)
                )
                losses = of_a + of_b + (a - b).square().sum(1)
        check_finite_losses(losses)
    return losses.mean()


def _mean_and_spread(outputs: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    rows, weights = outputs.reshape(*outputs.shape[:2], -1), weights.to(outputs.dtype)
    mean = (rows * weights[:, None]).sum(1)
    return mean, ((rows - mean[:, None]).square().sum(2) * weights).sum(1)


def _of_pair(loss: PairLoss, first: Tensor, second: Tensor) -> Tensor:
    losses = loss(first.contiguous(), second.contiguous())
    if not isinstance(losses, Tensor) or losses.shape not in ((), first.shape[:1]):
        came = tuple(losses.shape) if isinstance(losses, Tensor) else type(losses).__name__
        raise DimensionMismatchError(
            f"loss returned {came} for {len(first)} pairs. Return a scalar, or a value for each."
        )
    return losses.expand(len(first))
