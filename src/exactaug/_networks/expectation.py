"""`expected_loss` and `expected_pair_loss`: a model's loss under the whole augmentation."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .._core.checks import flag, option
from .._core.errors import DimensionMismatchError, InvalidArgumentError
from .._core.labels import tensors_in
from .._core.modes import evaluating
from .._core.progress import Meter, Progress
from .._moments.planner import Planner
from .._moments.refine import Accuracy, prepare
from .._moments.views.views import Views, seed_for
from .._ops.randomness import draw_seed
from .._ops.streams import Generator
from .._stages.base import Stage
from .._stages.parse import Augmentation
from .._stages.pipeline import in_eval
from .averaging import Averaging, Seen
from .calling import Model, buffers_restored, check_model, nested_call, unwrapped
from .error_bars import ViewedLoss
from .exact_loss import Layers, exact_losses, linear_layers, output_variances
from .loss_tables import by_image
from .losses import Loss, LossLike, check_finite_losses
from .outputs import main_output, map_outputs
from .taylor import taylor_losses
from .viewing import Carried, Viewer

PairLoss = Callable[[Any, Any], Tensor]
METHODS = ("auto", "exact", "quadrature", "sobol", "random", "taylor")
_STEP = "Running the model on views"


def expected_loss(
    model: Model,
    aug: Augmentation,
    images: Any,
    targets: Any = None,
    *,
    loss: LossLike = "cross_entropy",
    method: str = "auto",
    views: int = 16,
    reduction: str = "mean",
    return_error: bool = False,
    dense: bool | None = None,
    generator: Generator = None,
    at: str = "mean",
    chunk_size: int | None = None,
    rtol: float = 1e-3,
    max_nodes: int = 4096,
    progress: Progress | bool = True,
    **reading: Any,
) -> Any:
    """The expectation of `loss(model(view), target)` over the augmentation. Differentiable.

    The `method` is one of:

    - "exact": from the moments, for "mse" with a linear model.
    - "quadrature": deterministic weighted views; the most accurate for evaluation.
    - "sobol" or "random": unbiased, with fresh views on each call.
    - "taylor": an approximation, with the model made linear. It fails for strong augmentations: on
      MNIST it doubled the loss at ±15°, ±2 pixels and ±10% zoom.
    - "auto": "exact" where that applies, else "sobol".

    Args:
        model: A module, which runs in its own mode, or any function of a batch of floats.
        aug: A pipeline or its text. It counts as in training mode.
        images: A batch, or a list of images or files.
        targets: One for each image: class indices, or floats. Only a loss of your own can do
            without them. Dense ones, such as masks, follow their image, and the built-in losses
            leave out their pixels that lie outside it.
        loss: "cross_entropy", "mse" or a function (outputs, targets) that returns (B,). A function
            gets one view of the whole batch at a time, with independent draws, so it may couple the
            samples.
        method: How the expectation is taken, from the list above.
        views: The most views, or augmented copies, of each image that the model sees.
        reduction: "mean", "sum", or "none" for a loss for each image.
        return_error: Whether to return the loss and its standard error, as a pair. The truth lies
            within two such errors 95 times in 100. It may take further views.
        dense: Whether the targets lie over their images. By default they do if their last two sides
            are the image's, or a whole fraction of them.
        generator: The source of the fresh views: a `torch.Generator` or a `RandomStream`. By
            default it is torch's global generator.
        at: Where "taylor" takes the Jacobian: at the "mean" or at the unaugmented "image".
        chunk_size: How many views the model gets at once, which bounds the memory. By default it
            gets about two million values.
        rtol: The relative error to which "exact" and "taylor" integrate the moments.
        max_nodes: The most nodes, or values of the random parameters, that the moments take.
        progress: With True, a call that takes over five seconds shows a bar. False is silent, and a
            function is called as `progress(step, done, total)`.
        **reading: `mask_fill`, `orientation` and `channels`, as in `Stage.forward`.

    >>> model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(64, 10))
    >>> images, labels = torch.rand(4, 1, 8, 8), torch.arange(4)
    >>> loss, error = ea.expected_loss(model, ea.Rotate(15), images, labels, return_error=True)
    >>> loss.backward()
    """
    option("method", method, METHODS)
    option("reduction", reduction, ("mean", "sum", "none"))
    option("at", at, ("mean", "image"))
    flag("return_error", return_error)
    stage, accuracy = prepare(aug, rtol, max_nodes, learning=True)
    check_model(model, stage)
    viewer = Viewer(stage, images, reading)
    measure = Loss(loss, targets, viewer, dense)
    with Meter(progress, _STEP) as meter, buffers_restored(model, always=False):
        averaging = Averaging(model, viewer, views, chunk_size, meter)
        viewed = ViewedLoss(averaging, measure, reduction)
        layers = _linear_layers(model, averaging) if loss == "mse" else None
        if method == "auto":
            method = "exact" if layers and _has_rules(viewer, accuracy) else "sobol"
        if method not in ("exact", "taylor"):
            seed = seed_for(method, generator)
            return viewed.with_error(method, seed) if return_error else viewed.mean(method, seed)
        if method == "exact" and not layers:
            raise InvalidArgumentError(
                'method="exact" needs loss="mse" and a linear model (a LinearModel, an nn.Linear, '
                f"or a Sequential of Flatten and Linear), but got loss={loss!r} and a "
                f'{type(model).__name__}. Use method="quadrature" or "sobol".'
            )
        if measure.following is not None:
            raise InvalidArgumentError(
                f'method="{method}" takes no targets that follow the image. Use "quadrature".'
            )
        integrate: Any = partial(_taylor, model, at)
        if layers and method == "exact":
            integrate = partial(exact_losses, layers, for_each=reduction == "none")
        value, error = _from_moments(integrate, model, viewed, accuracy)
        if not return_error:
            return value
        if method == "taylor":  # whose error is that of the approximation
            with torch.no_grad(), evaluating(unwrapped(model)):
                unbiased, own_error = viewed.with_error("sobol", draw_seed(generator))
            error = torch.hypot(value.detach() - unbiased, own_error)
        return value, error


def _taylor(
    model: Model, at: str, stage: Stage, images: Tensor, loss: Loss, accuracy: Accuracy
) -> tuple[Tensor, float]:
    return taylor_losses(model, stage, images, loss, at, accuracy), 0.0


def _from_moments(
    integrate: Callable[..., tuple[Tensor, float]],
    model: Model,
    viewed: ViewedLoss,
    accuracy: Accuracy,
) -> tuple[Tensor, Tensor]:
    """The reduced loss, and the error that the moments leave in it."""
    viewer = viewed.averaging.viewer
    parts, errors, zero = [], [], None
    for rows, batch in viewer.batches():
        zero = _through_wrapper(model, viewer.stage, batch) if zero is None else zero
        losses, error = integrate(viewer.stage, batch, viewed.loss.of_rows(rows), accuracy)
        parts.append(losses + zero)
        errors.append(error * losses.detach())
    check_finite_losses(torch.cat(parts), viewer.name)
    return viewed.reduced(torch.cat(parts)), viewed.reduced(torch.cat(errors))


def _linear_layers(model: Model, averaging: Averaging) -> Layers | None:
    if not averaging.viewer.has_one_size:
        return None
    return linear_layers(unwrapped(model), averaging.design.size)


def _has_rules(viewer: Viewer, accuracy: Accuracy) -> bool:
    """Whether the moments are had with no sampling."""
    if viewer.given.sides is not None:
        return False
    views = Views.of(viewer.stage, viewer.given.stacked())
    return Planner(views.steps, views.spec, accuracy).has_rules_throughout()


def _through_wrapper(model: Model, stage: Stage, images: Tensor) -> Tensor | int:
    """Zero. DistributedDataParallel averages gradients only after a forward pass of its own."""
    if unwrapped(model) is model or not torch.is_grad_enabled():
        return 0
    with evaluating(model):
        outputs = nested_call(model, in_eval(stage, images[:1]))
    return 0 * sum(each.sum() for each in tensors_in(outputs))


def expected_pair_loss(
    model: Model,
    aug: Augmentation,
    images: Any,
    *,
    loss: str | PairLoss = "invariance",
    views: int = 16,
    method: str = "auto",
    generator: Generator = None,
    chunk_size: int | None = None,
    rtol: float = 1e-3,
    max_nodes: int = 4096,
    progress: Progress | bool = True,
) -> Tensor:
    """The expectation of `loss(model(T₁x), model(T₂x))` over independent draws. Differentiable.

    Outputs are compared where they lie, also dense ones. The other arguments are those of
    `expected_loss`.

    Args:
        loss: "invariance" is the outputs' squared distance, averaged over the batch. A function
            gets the outputs for one view of the whole batch on each side, with independent draws,
            and returns (B,) or a scalar.
        views: How many views of each image each side gets.
        method: "sobol" and "random" are unbiased, with fresh views on each call. "auto" is "sobol",
            but for two cases of "invariance". For a linear model it takes twice the trace of WΣWᵀ
            from the moments, and it is exact for any model under a finite distribution of at most
            `views` outcomes.
        rtol: The relative error to which the moments are integrated, for a linear model.

    >>> encoder = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(64, 16))
    >>> ea.expected_pair_loss(encoder, ea.Translate(1), torch.rand(4, 1, 8, 8)).backward()
    """
    if not callable(loss) and loss != "invariance":
        raise InvalidArgumentError(
            f'loss is {loss!r}. Pass "invariance" or a function (outputs_a, outputs_b).'
        )
    is_auto = option("method", method, ("auto", "sobol", "random")) == "auto"
    stage, accuracy = prepare(aug, rtol, max_nodes, learning=True)
    check_model(model, stage)
    viewer = Viewer(stage, images, {})
    with Meter(progress, _STEP) as meter, buffers_restored(model, always=False):
        averaging = Averaging(model, viewer, views, chunk_size, meter)
        may_integrate = is_auto and not callable(loss)
        layers = _linear_layers(model, averaging) if may_integrate else None
        is_finite = averaging.design.exact_count(accuracy.max_nodes) and viewer.given.sides is None
        if layers and (is_finite or _has_rules(viewer, accuracy)):
            batch = viewer.given.stacked()
            losses = 2 * output_variances(layers, stage, batch, accuracy)
            losses = losses + _through_wrapper(model, stage, batch)
        elif may_integrate and averaging.design.exact_count(averaging.count):
            losses = 2 * _mean_and_spread(*_all_outputs(averaging, "quadrature", 0))[1]
        else:
            method, seed = "sobol" if is_auto else method, draw_seed(generator)
            first, second = (_all_outputs(averaging, method, seed + n) for n in (0, 1))
            if callable(loss):
                each = [_of_pair(loss, first[0], second[0], at) for at in range(len(first[1]))]
                losses = torch.stack(each).mean(0)
            else:  # over every pair of a view from each side
                (a, of_a), (b, of_b) = _mean_and_spread(*first), _mean_and_spread(*second)
                losses = of_a + of_b + (a - b).square().sum(1)
        check_finite_losses(losses, viewer.name)
    return losses.mean()


def _all_outputs(averaging: Averaging, method: str, seed: int) -> tuple[Any, Tensor]:
    """(B, V, ...), and the weights of the views."""
    (part,) = averaging.parts(Carried(), at_once=len(averaging.viewer))
    scenes: list[Seen] = list(averaging.results(part, lambda seen: seen, method, seed, apart=True))
    return by_image(scenes).values, torch.cat([seen.weights for seen in scenes])


def _mean_and_spread(outputs: Any, weights: Tensor) -> tuple[Tensor, Tensor]:
    values = main_output(outputs)
    rows = values.reshape(*values.shape[:2], -1)
    weights = weights.to(rows.device).to(rows.dtype)
    mean = (rows * weights[:, None]).sum(1)
    return mean, ((rows - mean[:, None]).square().sum(2) * weights).sum(1)


def _of_pair(loss: PairLoss, first: Any, second: Any, view: int) -> Tensor:
    count = len(tensors_in(first)[0])
    losses = loss(*[map_outputs(lambda it: it[:, view].contiguous(), it) for it in (first, second)])
    if not isinstance(losses, Tensor) or losses.shape not in ((), (count,)):
        came = tuple(losses.shape) if isinstance(losses, Tensor) else type(losses).__name__
        raise DimensionMismatchError(
            f"loss returned {came} for {count} pairs. Return a scalar, or a value for each."
        )
    return losses.expand(count)
