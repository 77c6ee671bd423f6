"""A batch on its way through a program, with everything that travels beside the images."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._core.tensors import working_dtype
from ..targets.base import Target


class Batch(NamedTuple):
    images: Tensor
    """Between passes they are in their own dtype while no arithmetic has touched them, and in
    float32 or float64 after it, so that they are rounded once. While a plan holds the pixels, this
    only has their number, dtype and device."""
    labels: Any = None
    targets: tuple[Target, ...] = ()
    overwrite: bool | None = False
    """True for scratch memory, False for memory that is read again, and None for the caller's own,
    which only `inplace=True` releases."""
    is_replay: bool = False
    seed: int | None = None
    """Serves a user's code that draws although it has no seed of its own. With None, such code
    uses the global generator."""

    @property
    def working_dtype(self) -> torch.dtype:
        return working_dtype(self.images.dtype)

    def holding(self, images: Tensor) -> "Batch":
        """The batch with freshly allocated images, which later passes may overwrite."""
        if images is self.images:
            return self
        overwrite = not images.requires_grad
        return Batch(images, self.labels, self.targets, overwrite, self.is_replay, self.seed)
