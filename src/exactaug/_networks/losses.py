"""The loss of each sample, the targets that it is taken against, and an accuracy for mixed ones."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, pad

from .._core.errors import DimensionMismatchError, InvalidArgumentError, InvalidNumClassesError
from .._core.labels import (
    IGNORE_INDEX,
    are_indices,
    as_labels,
    check_rows,
    checked_indices,
    dense_labels,
    tensors_in,
)
from .._moments.targets import TargetReader
from .dense_targets import DenseTargets, as_planes, mean_over, with_sides
from .outputs import main_output, map_outputs
from .viewing import Carried, Viewer, ViewGroup

LossLike = str | Callable[[Any, Any], Tensor]


class Loss:
    """`loss` against the `targets` of the viewer's images. `dense` is the option of the call.

    Attributes:
        given: The targets, unless they follow the image.
        following: Those that do.
        carried: What the pipeline must carry for it.
    """

    def __init__(
        self, loss: LossLike, targets: Any, viewer: Viewer, dense: bool | None = None
    ) -> None:
        if not callable(loss) and loss not in ("cross_entropy", "mse"):
            raise InvalidArgumentError(
                f'loss is {loss!r}. Pass "cross_entropy", "mse" or a function (outputs, targets).'
            )
        if targets is None and not callable(loss):
            raise InvalidArgumentError(f'targets is missing, and the loss "{loss}" needs it.')
        self.kind = loss
        self.mixers = mixers = viewer.stage._mixers()
        self.ignore_index = mixers[0].ignore_index if mixers else IGNORE_INDEX
        self.following = DenseTargets.read(targets, viewer, dense)
        self._mask_fill = viewer.options.mask_fill
        self.given = None
        if targets is not None and self.following is None:
            self.given = as_labels("targets", targets).to(viewer.like.device)
            check_rows("targets", self.given, len(viewer))
        self.has_indices = self.given is not None and are_indices(self.given)
        self._lacks_classes = self.has_indices and any(m.num_classes is None for m in mixers)
        if self.following is None:
            self.carried = Carried(self.for_sampler())
        else:
            self.carried = self.following.carried(viewer, marks_outside=not callable(loss))

    def of_rows(self, rows: slice) -> "Loss":
        """For some of the images, if the targets do not follow them."""
        twin = copy.copy(self)
        twin.given = None if self.given is None else self.given[rows]
        return twin

    def for_sampler(self) -> Tensor | None:
        """Mixing with no `num_classes` gets rows as wide as the indices need; the model's output
        tells the rest."""
        if self.given is None or not self._lacks_classes:
            return self.given
        reader = TargetReader(self.mixers)
        if reader.stated is None and any(mixer.label_smoothing for mixer in self.mixers):
            raise InvalidNumClassesError(
                "label_smoothing needs the number of classes. Give the mixing stage num_classes=K."
            )
        return reader.dense(self.given).float()

    def of_group(self, group: ViewGroup) -> Tensor:
        """For the outputs of some views."""
        if self.following is None:
            return self.of_each(group.values, group.labels)
        return self.of_each(group.values, *self.following.of_views(group))

    def of_each(self, outputs: Any, targets: Tensor | None, shows: Tensor | None = None) -> Tensor:
        """`shows` (B, H, W) is false at the pixels of dense targets that lie outside the image."""
        first = tensors_in(outputs)[0]
        if targets is not None:
            targets = targets.to(first.device).contiguous()
            if self._lacks_classes and (scores := main_output(outputs)).ndim == 2:
                targets = pad(targets, (0, max(0, scores.shape[1] - targets.shape[1])))
        if callable(self.kind):
            losses = self.kind(map_outputs(Tensor.contiguous, outputs), targets)
            if not isinstance(losses, Tensor) or losses.shape != first.shape[:1]:
                came = tuple(losses.shape) if isinstance(losses, Tensor) else type(losses).__name__
                raise DimensionMismatchError(
                    f"loss returned {came} for {len(first)} samples. Return one value for each, "
                    'as with reduction="none".'
                )
            return losses
        assert targets is not None
        outputs = main_output(outputs)
        if shows is not None or (outputs.ndim == 4 and self.kind == "cross_entropy"):
            return self._of_pixels(outputs, targets, shows)
        if self.kind == "mse":
            errors = outputs - self.dense_like(outputs, targets)
            return errors.square().reshape(len(outputs), -1).mean(1)
        if outputs.ndim != 2 or not (are_indices(targets) or targets.shape == outputs.shape):
            advice = "Return logits (B, K), and pass class indices or (B, K)."
            raise self._mismatch(outputs, targets, advice)
        if not are_indices(targets):
            return cross_entropy(outputs, targets.to(outputs.dtype), reduction="none")
        self._check_classes(outputs, targets)
        return cross_entropy(
            outputs, targets.long(), reduction="none", ignore_index=self.ignore_index
        )

    def _of_pixels(self, outputs: Tensor, targets: Tensor, shows: Tensor | None) -> Tensor:
        """The mean over the pixels that count. Smaller outputs are enlarged to the targets."""
        advice = "Return (B, K, H, W), and pass a mask of classes (B, H, W) or (B, K, H, W)."
        if outputs.ndim not in (3, 4) or targets.ndim not in (3, 4):
            raise self._mismatch(outputs, targets, advice)
        planes = with_sides(as_planes(outputs), targets.shape[-2:])
        wanted = as_planes(targets)
        counts = torch.ones_like(wanted[:, 0], dtype=torch.bool)
        if shows is not None:
            counts = shows.to(counts.device)
        if self.kind == "cross_entropy" and not targets.is_floating_point() and len(wanted[0]) == 1:
            classes = wanted[:, 0].long()
            if isinstance(self._mask_fill, int) and self._mask_fill >= planes.shape[1]:
                counts = counts & (classes != self._mask_fill)  # such as 255, which is no class
            classes = classes.masked_fill(~counts, self.ignore_index)
            self._check_classes(planes, classes.flatten())
            counts = classes != self.ignore_index
            losses = cross_entropy(
                planes, classes, reduction="none", ignore_index=self.ignore_index
            )
        elif wanted.shape != planes.shape:
            raise self._mismatch(outputs, targets, advice)
        elif self.kind == "mse":
            losses = (planes - wanted.to(planes.dtype)).square().mean(1)
        else:
            losses = cross_entropy(planes, wanted.to(planes.dtype), reduction="none")
        return mean_over(losses, counts)

    def dense_like(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Targets in the outputs' shape and dtype, for the squared error."""
        if are_indices(targets) and outputs.ndim == 2:
            self._check_classes(outputs, targets)
            targets = dense_labels("targets", targets, outputs.shape[1], self.ignore_index)
        are_scalars = targets.numel() == outputs.numel() == len(outputs)
        if targets.shape != outputs.shape and not are_scalars:
            raise self._mismatch(outputs, targets, "For the squared error they must agree.")
        return targets.to(outputs.dtype).reshape(outputs.shape)

    def reduce(self, losses: Tensor, reduction: str) -> Tensor:
        """Over the first axis, which is the images'."""
        if reduction != "mean":
            return losses if reduction == "none" else losses.sum(0)
        may_ignore = self.kind == "cross_entropy" and self.has_indices and not self.mixers
        if self.given is not None and may_ignore:
            counted = (self.given.long() != self.ignore_index).sum().clamp(min=1)
            return losses.sum(0) / counted.to(losses.device)
        return losses.mean(0)

    def _check_classes(self, outputs: Tensor, targets: Tensor) -> None:
        try:
            checked_indices("targets", targets, outputs.shape[1], self.ignore_index)
        except DimensionMismatchError:
            counted = targets.long()[targets.long() != self.ignore_index]
            raise DimensionMismatchError(
                f"model returned {outputs.shape[1]} values for each image, but targets holds class "
                f"indices from {int(counted.min())} to {int(counted.max())}. Give the model an "
                f"output for each class, or pass floats for a regression. {self.ignore_index} is "
                "ignored, and in a mask so is a mask_fill that is no class."
            ) from None

    def _mismatch(self, outputs: Tensor, targets: Tensor, advice: str) -> DimensionMismatchError:
        return DimensionMismatchError(
            f"model returned shape {tuple(outputs.shape[1:])} for each image, and each target has "
            f"shape {tuple(targets.shape[1:])} and dtype {targets.dtype}. {advice}"
        )


def check_finite_losses(losses: Tensor, name_of: Callable[[int], str]) -> None:
    if not (finite := losses.isfinite()).all():
        row = int((~finite).nonzero()[0])
        raise InvalidArgumentError(
            f"The loss of {name_of(row)} is not finite ({float(losses[row].detach())}). Look for "
            "NaN or infinity in that image, its target and the model's output."
        )


def mixed_accuracy(outputs: Tensor, labels: Tensor, *, ignore_index: int = IGNORE_INDEX) -> Tensor:
    """The share of the labels' weight that lies on the predicted classes, as a scalar tensor.

    A sample that is 70% cat and 30% dog earns 0.7 for "cat" and 0.3 for "dog". On unmixed labels
    this is the usual accuracy. Label smoothing is taken out first (given three classes or more),
    and ignored samples do not count.

    Args:
        outputs: The model's scores (B, K), whose largest is the predicted class.
        labels: Rows of weights (B, K), as mixing gives them, or class indices (B,).
        ignore_index: The class index of a sample that has no label.

    >>> ea.mixed_accuracy(torch.tensor([[2.0, 1.0, 0.0]]), torch.tensor([[0.75, 0.25, 0.0]]))
    tensor(0.7500)
    """
    if outputs.ndim != 2 or labels.shape not in (outputs.shape, outputs.shape[:1]):
        raise DimensionMismatchError(
            f"outputs has shape {tuple(outputs.shape)} and labels {tuple(labels.shape)}. Pass "
            "scores (B, K), and labels (B, K) or class indices (B,)."
        )
    indices_or_rows = labels.long() if labels.ndim == 1 else labels
    dense = dense_labels("labels", indices_or_rows, outputs.shape[1], ignore_index=ignore_index)
    if dense.shape[1] > 2:
        # Two images have at most two classes, so the least entry is the smoothing alone.
        dense = dense - dense.amin(1, keepdim=True)
    earned = dense.gather(1, outputs.argmax(1, keepdim=True)).sum()
    return earned / dense.sum().clamp(min=1e-30)
