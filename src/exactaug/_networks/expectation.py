"""`expected_loss`: a model's loss under the whole augmentation."""

import math
from typing import Any

import torch
from torch import Tensor

from .._core.checks import option
from .._core.errors import DEFAULT_MAX_BYTES, InvalidArgumentError
from .._core.modes import evaluating
from .._core.tensors import as_images, check_images
from .._moments.planner import has_rules_throughout
from .._moments.refine import Accuracy
from .._ops.operation import Spec
from .._ops.randomness import Generator
from .._stages.base import Stage
from .._stages.pipeline import in_eval, snapshot
from .averaging import Averaging, average
from .calling import Model, buffers_restored, call, check_model, unwrapped
from .exact_loss import exact_losses, linear_layers
from .losses import Loss, LossLike
from .taylor import taylor_losses
from .whole_views import WholeViews

METHODS = ("auto", "exact", "quadrature", "sobol", "random", "taylor")


def expected_loss(
    model: Model,
    aug: Any,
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
    stage, accuracy = (
        snapshot(aug, learning=True),
        Accuracy.read(rtol, max_nodes, DEFAULT_MAX_BYTES),
    )
    plan = Averaging.read("sobol" if method == "auto" else method, views, chunk_size, generator)
    images = as_images(images)
    check_images(images)
    measure = Loss(loss, targets, images, stage._mixers())

    size = math.prod(stage._output(spec := Spec.of(images)).shape)
    layers = linear_layers(unwrapped(model), size) if loss == "mse" else None
    if method == "exact" and not layers:
        raise InvalidArgumentError(
            'method="exact" needs loss="mse" and a linear model (a LinearModel, an nn.Linear, or a '
            f"Sequential of Flatten and Linear), but got loss={loss!r} and a "
            f'{type(model).__name__}. Use method="quadrature" or "sobol".'
        )
    if layers and method == "auto" and has_rules_throughout(stage._steps(spec), spec, accuracy):
        method = "exact"
    if layers and method == "exact":
        zero = through_wrapper(model, stage, images)
        losses = exact_losses(layers, stage, images, measure, accuracy, reduction == "none")
        return measure.reduce(losses + zero, reduction)
    if method == "taylor":
        zero = through_wrapper(model, stage, images)
        losses = taylor_losses(model, stage, images, measure, at, accuracy)
        return measure.reduce(losses + zero, reduction)
    with buffers_restored(model, always=False):
        labels = measure.for_sampler()
        if callable(loss):
            losses = WholeViews(model, stage, images, labels, plan).mean(measure.of_each)
        else:
            losses = average(model, measure.of_each, stage, images, labels, plan)
        return measure.reduce(losses, reduction)


def through_wrapper(model: Model, stage: Stage, images: Tensor) -> Tensor | int:
    """Zero. DistributedDataParallel averages gradients only after a forward pass of its own."""
    if unwrapped(model) is model or not torch.is_grad_enabled():
        return 0
    with evaluating(model):
        return 0 * call(model, in_eval(stage, images[:1])).sum()
