"""How much a loss varies under an augmentation, why, and how many draws it takes to know."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn

from .._core.checks import positive
from .._core.errors import InvalidArgumentError
from .._core.progress import Meter, Progress
from .._core.tensors import as_images, check_finite, check_images, full_precision
from .._moments.per_image import PerImage
from .._moments.refine import prepare
from .._stages.parse import Augmentation
from .averaging import Averaging
from .calling import Model, check_model, in_eval_mode
from .linear_response import LinearResponse, linear_response
from .loss_tables import LossTable, loss_table
from .losses import Loss, LossLike
from .viewing import Viewer

# A count of draws is no use beyond this accuracy, so nothing short of it is worth a warning.
_COUNT_RTOL = 0.05
_FACTOR_OF_A_FAIR_ESTIMATE = 3
_IMAGES_SHOWN = 8


class Sensitivity:
    """How each image's loss varies under an augmentation.

    The mean and the variance are measured on views. The rest treats the loss as linear in the
    image. It needs the image's covariance, so it is worked out when you first ask for it.

    Attributes:
        loss_mean: (B,), over the views.
        loss_variance: (B,), over the views.
    """

    def __init__(
        self, loss_mean: Tensor, loss_variance: Tensor, respond: Callable[[], LinearResponse]
    ) -> None:
        self.loss_mean = loss_mean
        self.loss_variance = loss_variance
        self._respond = respond

    @cached_property
    def _response(self) -> LinearResponse:
        return LinearResponse(*[each.to(self.loss_mean.dtype) for each in self._respond()])

    @cached_property
    def saliency(self) -> Tensor:
        """g, the loss's gradient at the augmented image's mean. It is shaped like the views."""
        return self._response.saliency

    @cached_property
    def delta_variance(self) -> Tensor:
        """(B,), gᵀΣg: the variance that the loss would have if it were linear in the image."""
        return self._response.delta_variance

    @cached_property
    def is_linear(self) -> Tensor:
        """(B,), whether `delta_variance` is within a factor of three of the measured variance."""
        both = torch.stack([self.delta_variance.to(self.loss_variance.device), self.loss_variance])
        round_off = (8 * torch.finfo(both.dtype).eps * self.loss_mean).square()
        return both.amax(0) <= _FACTOR_OF_A_FAIR_ESTIMATE * both.amin(0) + round_off

    @cached_property
    def alignment(self) -> Tensor:
        """(B,), gᵀΣg / (‖g‖²·λ_max). At 0 the augmentation only moves the image in ways that the
        loss ignores, and at 1 mostly in the way that changes it fastest.

        It says nothing of how much the loss varies. It is NaN where it does not apply: where the
        loss is not `is_linear`, or where all directions vary alike, as under white noise."""
        alignment = self._response.alignment
        return alignment.where(self.is_linear.to(alignment.device), torch.nan)

    def __repr__(self) -> str:
        deviations = self.loss_variance.sqrt()
        lines = [f"The loss of {len(deviations):,} images. It varies most for:"]
        for row in deviations.argsort(descending=True)[:_IMAGES_SHOWN].tolist():
            lines.append(f"  images[{row}]: {self.loss_mean[row]:.3g} ± {deviations[row]:.3g}")
        return "\n".join(lines)

    def __getstate__(self) -> dict[str, Any]:
        """Every figure, and not the model."""
        names = "loss_mean", "loss_variance", "saliency", "delta_variance", "alignment"
        return {name: getattr(self, name) for name in names}


@full_precision
@torch.no_grad()
def sensitivity(
    model: Model,
    aug: Augmentation,
    images: Any,
    targets: Any,
    *,
    loss: LossLike = "cross_entropy",
    views: int = 256,
    dense: bool | None = None,
    chunk_size: int | None = None,
    rtol: float = 1e-3,
    max_nodes: int = 4096,
    progress: Progress | bool = True,
    **reading: Any,
) -> Sensitivity:
    """How much each image's loss varies under the augmentation.

    To learn which stage is the cause, use `fragility`. The other arguments are those of
    `expected_loss`.

    Args:
        model: A module, which runs in eval mode, or any function of a batch of floats.
        views: The most views of each image over which the loss is integrated. They are
            deterministic.
        rtol: The relative error to which the image's covariance is integrated, for `delta_variance`
            and `alignment`.
        **reading: `mask_fill`, `orientation` and `channels`, as in `Stage.forward`.

    >>> model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(64, 10))
    >>> found = ea.sensitivity(model, ea.Rotate(15), torch.rand(4, 1, 8, 8), torch.arange(4))
    >>> found.loss_variance.shape, found.saliency.shape
    (torch.Size([4]), torch.Size([4, 1, 8, 8]))
    """
    stage, accuracy = prepare(aug, rtol, max_nodes, learning=False)
    check_model(model, stage)
    viewer = Viewer(stage, _own_copy(images), reading)
    measure = Loss(loss, targets, viewer, dense)
    table = _losses(model, viewer, measure, views, chunk_size, progress)
    respond = partial(linear_response, in_eval_mode(model), viewer, measure, accuracy)
    mean, variance = (each.to(viewer.spec.dtype) for each in (table.mean, table.variance))
    return Sensitivity(mean, variance, partial(_if_unchanged, model, _checksum(model), respond))


def _own_copy(images: Any) -> Any:
    images = as_images(images)
    if not isinstance(images, Tensor):
        return images
    check_images(images)
    check_finite("images", images)
    return images.detach().clone()


def _checksum(model: Model) -> list[float]:
    tensors = [*model.parameters(), *model.buffers()] if isinstance(model, nn.Module) else []
    return [float(each.detach().sum().nan_to_num()) for each in tensors]


def _if_unchanged(
    model: Model, checksum: list[float], respond: Callable[[], LinearResponse]
) -> LinearResponse:
    if _checksum(model) != checksum:
        raise InvalidArgumentError(
            "The model has changed since this sensitivity was measured. Read the saliency or the "
            "alignment before you train on, or call sensitivity again."
        )
    return respond()


def _losses(
    model: Model,
    viewer: Viewer,
    loss: Loss,
    views: int,
    chunk_size: int | None,
    progress: Progress | bool,
) -> LossTable:
    with Meter(progress, "Running the model on views") as meter:
        averaging = Averaging(in_eval_mode(model), viewer, views, chunk_size, meter)
        averaging.expect("quadrature")
        return loss_table(averaging, loss, "quadrature").in_float64()


@full_precision
@torch.no_grad()
def samples_needed(
    aug: Augmentation,
    images: Any,
    *,
    rtol: float = 0.01,
    model: Model | None = None,
    targets: Any = None,
    loss: LossLike = "cross_entropy",
    views: int = 256,
    dense: bool | None = None,
    chunk_size: int | None = None,
    max_nodes: int = 4096,
    progress: Progress | bool = True,
    **reading: Any,
) -> Tensor:
    """(B,) numbers of random draws whose mean has a root-mean-square error of `rtol`.

    That is the mean of the image, tr Σ / (rtol·‖μ‖)², or with a `model` the mean of its loss, Var L
    / (rtol·E L)². The other arguments are those of `sensitivity`.

    Args:
        images: A batch, one image, or a list of images or files.
        rtol: The error that is wanted, relative to the mean.
        model: A module, which runs in eval mode, or any function of a batch of floats. Without one,
            `targets`, `loss`, `views`, `dense`, `chunk_size` and `progress` are not used.
        max_nodes: The most nodes that the image's moments take, if there is no `model`.
        **reading: `mask_fill`, `orientation` and `channels`, as in `Stage.forward`.

    >>> ea.samples_needed(ea.GaussianNoise(0.5), torch.ones(2, 1, 8, 8), rtol=0.125)
    tensor([16, 16])
    """
    (stage, accuracy), rtol = prepare(aug, 1e-3, max_nodes, learning=False), positive("rtol", rtol)
    viewer = Viewer(stage, _own_copy(images), reading, may_be_single=True)
    if model is None:
        engines = (PerImage(stage, batch, None, accuracy) for _, batch in viewer.batches())
        pieces = (piece for engine in engines for piece in (engine.marginals() or engine).pieces())
        found = [(e.variance.sum(1), e.mean.square().sum(1), e.variance_error) for e in pieces]
        variances, squares, errors = zip(*found, strict=True)
        enough = accuracy._replace(rtol=_COUNT_RTOL)
        enough.warn_if_missed(max(errors), "The variance", rtol_is_users=False)
        variance, squared_mean = torch.cat(variances), torch.cat(squares)
    else:
        check_model(model, stage)
        measure = Loss(loss, targets, viewer, dense)
        table = _losses(model, viewer, measure, views, chunk_size, progress)
        variance, squared_mean = table.variance, table.mean.square()
    counts = draws_for(variance, squared_mean, rtol)
    return counts[0] if viewer.given.is_single else counts


def draws_for(variance: Tensor, squared_mean: Tensor, rtol: float) -> Tensor:
    # Round-off must not turn a whole number into the next one.
    draws = variance.double() / (rtol**2 * squared_mean.double()) * (1 - 1e-12)
    return draws.nan_to_num(nan=1).ceil().clamp(1, 2**62).long()
