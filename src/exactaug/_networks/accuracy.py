"""A training accuracy that means something when labels are mixed."""

from torch import Tensor

from .._core.errors import DimensionMismatchError
from .._core.labels import IGNORE_INDEX, dense_labels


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
