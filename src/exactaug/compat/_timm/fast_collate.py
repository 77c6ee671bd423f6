"""`FastCollateMixup`. timm's loader passes `mixup_enabled` on only to an instance of timm's own
class, so this one inherits from it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import timm.data
import torch
from torch import Tensor

from ..._core.errors import DimensionMismatchError, EmptyInputError
from .mixup import Mixup


class FastCollateMixup(Mixup, timm.data.FastCollateMixup):
    """A `collate_fn` that stacks (image, label) pairs and mixes them. Bytes stay bytes.

    `mixup_enabled` lies in shared memory, so that persistent workers see it change.

    Args:
        mode: "batch" makes one draw, "pair" one for a sample and its mirror, and "elem" one for
            each sample. "half" returns the first half of the batch, each mixed with one of the
            second.
    """

    __module__ = "exactaug.compat.timm"  # the name that pickles hold

    @property
    def mixup_enabled(self) -> bool:
        return bool(self._enabled)

    @mixup_enabled.setter
    def mixup_enabled(self, enabled: bool) -> None:
        if "_enabled" not in vars(self):
            self._enabled = torch.tensor(True, device="cpu")
        self._enabled.share_memory_().fill_(bool(enabled))

    def __call__(self, batch: Sequence[Any], _: Any = None) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        """The stacked and mixed images, and their labels (B, K).

        Args:
            batch: A list of (image, label) pairs. The images are tensors or NumPy arrays (C, H, W)
                of one shape.
            _: It is ignored, as in timm.
        """
        if not len(batch):
            raise EmptyInputError("batch has no samples. Pass at least one.")
        images, labels = (_stacked([sample[part] for sample in batch]) for part in (0, 1))
        images, labels = self._mix(images, labels, self.mode)
        if self.mode != "half":
            return images, labels
        kept = (len(batch) + 1) // 2
        return images[:kept].clone(), labels[:kept]


def _stacked(items: list[Any]) -> Tensor:
    if len(shapes := {tuple(np.shape(item)) for item in items}) > 1:
        raise DimensionMismatchError(
            f"batch holds samples of the shapes {min(shapes)} and {max(shapes)}. Make them alike."
        )
    return torch.stack(items) if isinstance(items[0], Tensor) else torch.from_numpy(np.array(items))
