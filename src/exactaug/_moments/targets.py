"""Labels and regression targets as the dense rows that the moments take."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._core.checks import is_integer
from .._core.errors import DimensionMismatchError, TooLargeError
from .._core.labels import (
    IGNORE_INDEX,
    are_indices,
    check_labels,
    check_num_classes,
    checked_indices,
)
from .._core.tensors import check_finite
from .._ops.mixing import Mixer

MAX_CLASSES = 2**16


class TargetReader:
    """Makes targets dense float64 rows. Without a number of classes, it grows with the indices."""

    def __init__(self, mixers: Sequence[Mixer], num_classes: int | None = None) -> None:
        check_num_classes(num_classes)
        stated = {mixer.num_classes for mixer in mixers if is_integer(mixer.num_classes)}
        stated |= set() if num_classes is None else {num_classes}
        if len(stated) > 1:
            raise DimensionMismatchError(
                f"num_classes is given as {' and '.join(sorted(map(str, stated)))} by the "
                "call and its mixing stages. Make them agree."
            )
        self.stated: Any = stated.pop() if stated else None
        self.ignore_index = mixers[0].ignore_index if mixers else IGNORE_INDEX
        self.kind: str | None = None
        self.width = 0

    def survey(self, targets: Tensor, start: int = 0) -> None:
        """Learn the targets' kind and width."""
        check_labels("targets", targets, len(targets), self.stated)
        kind = "indices" if are_indices(targets) else "dense" if targets.ndim == 2 else "scalar"
        width = targets.shape[1] if kind == "dense" else 1
        if self.kind not in (None, kind) or (kind == "dense" and self.width not in (0, width)):
            raise DimensionMismatchError(
                f"The targets change their kind or width at row {start}. Keep them alike."
            )
        self.kind = kind
        if kind != "indices":
            self.width = width
            return
        indices = targets.long()
        largest = int(indices.masked_fill(indices == self.ignore_index, 0).max())
        self.width = self.stated or max(self.width, largest + 1, 1)
        if self.width > MAX_CLASSES:
            raise TooLargeError(
                f"The targets have {self.width:,} classes, past the limit of {MAX_CLASSES:,}. "
                "Number the classes from 0, or pass floats for a regression."
            )

    def dense(self, targets: Tensor, start: int = 0) -> Tensor:
        self.survey(targets, start)
        if self.kind != "indices":
            check_finite("targets", targets, start)
            return targets.double().reshape(len(targets), -1)
        indices, counted = checked_indices("targets", targets, self.width, self.ignore_index, start)
        dense = torch.zeros(len(indices), self.width, dtype=torch.float64, device=indices.device)
        return dense.scatter_(1, indices[:, None], counted[:, None].double())

    def for_mixing(self, dense: Tensor) -> Tensor:
        """Dense targets in the shape that mixing would have got them in, as smoothing minds it."""
        return dense[:, 0] if self.kind == "scalar" else dense
