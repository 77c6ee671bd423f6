"""A batch on its way through a program, with everything that travels beside the images."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._core.tensors import working_dtype
from ..targets.base import Target


class Batch(NamedTuple):
    """Between passes the images are in their own dtype while no arithmetic has touched them, and
    in float32 or float64 after it, so that they are rounded once.

    `overwrite` is True for scratch memory, False for memory that is read again, and None for the
    caller's own, which only `inplace=True` releases. `seed` serves a user's code that draws
    although it has no seed of its own; with None, such code uses the global generator.
    """

    images: Tensor
    labels: Any = None
    targets: tuple[Target, ...] = ()
    overwrite: bool | None = False
    is_replay: bool = False
    seed: int | None = None

    @property
    def working_dtype(self) -> torch.dtype:
        return working_dtype(self.images.dtype)

    def holding(self, images: Tensor) -> "Batch":
        """The batch with freshly allocated images, which later passes may overwrite."""
        if images is self.images:
            return self
        return Batch(images, self.labels, self.targets, not images.requires_grad, *self[4:])
