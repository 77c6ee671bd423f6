"""The loss of each sample, the targets that it is taken against, and an accuracy for mixed ones."""

from collections.abc import Callable, Sequence
from typing import Any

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
)
from .._moments.targets import TargetReader
from .._ops.mixing import Mixer

LossLike = str | Callable[[Tensor, Any], Tensor]


class Loss:
    """`loss` against `targets`, for a pipeline with the mixing `mixers`."""

    def __init__(
        self, loss: LossLike, targets: Any, images: Tensor, mixers: Sequence[Mixer]
    ) -> None:
        if not callable(loss) and loss not in ("cross_entropy", "mse"):
            raise InvalidArgumentError(
                f'loss is {loss!r}. Pass "cross_entropy", "mse" or a function (outputs, targets).'
            )
        if targets is None and not callable(loss):
            raise InvalidArgumentError(f'targets is missing, and the loss "{loss}" needs it.')
        self.kind, self.mixers = loss, mixers
        self.ignore_index = mixers[0].ignore_index if mixers else IGNORE_INDEX
        self.given = None if targets is None else as_labels("targets", targets).to(images.device)
        if self.given is not None:
            check_rows("targets", self.given, len(images))
        self.has_indices = self.given is not None and are_indices(self.given)
        self._lacks_classes = self.has_indices and any(m.num_classes is None for m in mixers)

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

    def of_each(self, outputs: Tensor, targets: Tensor | None) -> Tensor:
        if targets is not None and self._lacks_classes and outputs.ndim == 2:
            targets = pad(targets, (0, max(0, outputs.shape[1] - targets.shape[1])))
        if callable(self.kind):
            losses = self.kind(outputs, targets)
            if not isinstance(losses, Tensor) or losses.shape != outputs.shape[:1]:
                came = tuple(losses.shape) if isinstance(losses, Tensor) else type(losses).__name__
                raise DimensionMismatchError(
                    f"loss returned {came} for {len(outputs)} samples. Return one value for each, "
                    'as with reduction="none".'
                )
            return losses
        assert targets is not None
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
        check_finite_losses(losses)
        if reduction != "mean":
            return losses if reduction == "none" else losses.sum()
        may_ignore = self.kind == "cross_entropy" and self.has_indices and not self.mixers
        if self.given is not None and may_ignore:
            return losses.sum() / (self.given.long() != self.ignore_index).sum().clamp(min=1)
        return losses.mean()

    def _check_classes(self, outputs: Tensor, targets: Tensor) -> None:
        try:
            checked_indices("targets", targets, outputs.shape[1], self.ignore_index)
        except DimensionMismatchError:
            counted = targets.long()[targets.long() != self.ignore_index]
            raise DimensionMismatchError(
                f"model returned {outputs.shape[1]} values for each image, but targets holds class "
                f"indices from {int(counted.min())} to {int(counted.max())}. Give the model an "
                "output for each class, or pass floats for a regression."
            ) from None

    def _mismatch(self, outputs: Tensor, targets: Tensor, advice: str) -> DimensionMismatchError:
        return DimensionMismatchError(
            f"model returned shape {tuple(outputs.shape[1:])} for each image, and each target has "
            f"shape {tuple(targets.shape[1:])} and dtype {targets.dtype}. {advice}"
        )


def check_finite_losses(losses: Tensor) -> None:
    if not (finite := losses.isfinite()).all():
        row = int((~finite).nonzero()[0])
        raise InvalidArgumentError(
            f"The loss of images[{row}] is not finite ({float(losses[row].detach())}). Look for "
            "NaN or infinity in that image, its target and the model's output."
        )


def mixed_accuracy(outputs: Tensor, labels: Tensor, *, ignore_index: int = IGNORE_INDEX) -> Tensor:
    """The share of the labels' weight that lies on the predicted classes, as a scalar tensor.

    A sample that is 70% cat and 30% dog earns 0.7 for "cat" and 0.3 for "dog". On unmixed labels
    this is the usual accuracy. Label smoothing is taken out first (given three classes or more),
    and ignored samples do not count.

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
