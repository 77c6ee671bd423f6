"""`expected_loss` and `expected_pair_loss`: a model's loss under the whole augmentation."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._core.checks import option
from .._core.errors import DimensionMismatchError, InvalidArgumentError
from .._core.modes import evaluating
from .._core.tensors import as_images, check_images
from .._moments.planner import Planner
from .._moments.refine import prepare
from .._moments.views.views import Tile, joined, seed_for
from .._ops.randomness import draw_seed
from .._ops.streams import Generator
from .._stages.base import Stage
from .._stages.parse import Augmentation
from .._stages.pipeline import in_eval
from .averaging import Averaging
from .calling import Model, buffers_restored, call, check_model, unwrapped
from .exact_loss import exact_losses, linear_layers, output_variances
from .losses import Loss, LossLike, check_finite_losses
from .taylor import taylor_losses

PairLoss = Callable[[Tensor, Tensor], Tensor]
METHODS = ("auto", "exact", "quadrature", "sobol", "random", "taylor")


def expected_loss(
    model: Model,
    aug: Augmentation,
    images: Tensor,
    targets: Any = None,
    *,
    loss: LossLike = "cross_entropy",
    method: str = "auto",
    views: int = 16,
    reduction: str = "mean",
    generator: Generator = None,
    at: str = "mean",
    chunk_size: int | None = None,
    rtol: float = 1e-3,
    max_nodes: int = 4096,
) -> Tensor:
    """The expectation of `loss(model(view), target)` over the augmentation. Differentiable.

    `loss` is "cross_entropy", "mse" or a function (outputs, targets) -> (B,). A function gets one
    view of the whole batch at a time, with independent draws, so it may couple the samples.
    `method` is one of:

    - "exact": from the moments (integrated to `rtol`), for "mse" with a linear model.
    - "quadrature": deterministic weighted views; the most accurate for evaluation.
    - "sobol" or "random": unbiased, with fresh views on each call.
    - "taylor": an approximation, with the Jacobian `at` the "mean" or the "image". It fails for
      strong augmentations: on MNIST it doubled the loss at ±15°, ±2 pixels and ±10% zoom.
    - "auto": "exact" where that applies, else "sobol".

    The model sees each image at most `views` times, `chunk_size` views at once, in its own mode.

    >>> model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(64, 10))
    >>> loss = ea.expected_loss(model, ea.Rotate(15), torch.rand(4, 1, 8, 8), torch.arange(4))
    >>> loss.backward()
    """
    check_model(model)
    option("method", method, METHODS)
    option("reduction", reduction, ("mean", "sum", "none"))
    option("at", at, ("mean", "image"))
    stage, accuracy = prepare(aug, rtol, max_nodes, learning=True)
    check_images(images := as_images(images))
    averaging = Averaging(model, stage, images, views, chunk_size)
    measure, pipeline = Loss(loss, targets, images, stage._mixers()), averaging.views

    layers = linear_layers(unwrapped(model), pipeline.size) if loss == "mse" else None
    if method == "exact" and not layers:
        raise InvalidArgumentError(
            'method="exact" needs loss="mse" and a linear model (a LinearModel, an nn.Linear, or a '
            f"Sequential of Flatten and Linear), but got loss={loss!r} and a "
            f'{type(model).__name__}. Use method="quadrature" or "sobol".'
        )
    planner = Planner(pipeline.steps, pipeline.spec, accuracy)
    if layers and method == "auto" and planner.has_rules_throughout():
        method = "exact"
    if method in ("exact", "taylor"):
        zero = _through_wrapper(model, stage, images)
        if layers and method == "exact":
            losses = exact_losses(layers, stage, images, measure, accuracy, reduction == "none")
        else:
            losses = taylor_losses(model, stage, images, measure, at, accuracy)
        return measure.reduce(losses + zero, reduction)
    method = "sobol" if method == "auto" else method
    mean = averaging.coupled_mean if callable(loss) else averaging.mean
    with buffers_restored(model, always=False):
        losses = mean(measure.of_each, measure.for_sampler(), method, seed_for(method, generator))
        return measure.reduce(losses, reduction)


def _through_wrapper(model: Model, stage: Stage, images: Tensor) -> Tensor | int:
    """Zero. DistributedDataParallel averages gradients only after a forward pass of its own."""
    if unwrapped(model) is model or not torch.is_grad_enabled():
        return 0
    with evaluating(model):
        return 0 * call(model, in_eval(stage, images[:1])).sum()


def expected_pair_loss(
    model: Model,
    aug: Augmentation,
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
    stage, accuracy = prepare(aug, rtol, max_nodes, learning=True)
    check_images(images := as_images(images))
    averaging = Averaging(model, stage, images, views, chunk_size)
    pipeline, may_integrate = averaging.views, is_auto and not callable(loss)
    layers = linear_layers(unwrapped(model), pipeline.size) if may_integrate else None
    is_ruled = layers and Planner(pipeline.steps, pipeline.spec, accuracy).has_rules_throughout()
    with buffers_restored(model, always=False):
        if layers and (is_ruled or pipeline.exact_count(accuracy.max_nodes)):
            losses = 2 * output_variances(layers, stage, images, accuracy)
            losses = losses + _through_wrapper(model, stage, images)
        elif may_integrate and pipeline.exact_count(averaging.count):
            losses = 2 * _mean_and_spread(joined(averaging.each(None, "quadrature", 0)))[1]
        else:
            method, seed = "sobol" if is_auto else method, draw_seed(generator)
            first, second = (joined(averaging.each(None, method, seed + n)) for n in (0, 1))
            if callable(loss):
                pairs = zip(first.values.unbind(1), second.values.unbind(1), strict=True)
                losses = torch.stack([_of_pair(loss, *pair) for pair in pairs]).mean(0)
            else:  # over every pair of a view from each side
                (a, of_a), (b, of_b) = map(_mean_and_spread, (first, second))
                losses = of_a + of_b + (a - b).square().sum(1)
        check_finite_losses(losses)
    return losses.mean()


def _mean_and_spread(seen: Tile) -> tuple[Tensor, Tensor]:
    outputs, _, weights = seen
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
