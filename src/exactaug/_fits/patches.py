"""Features that need no training: filters cut from the data, rectified and pooled."""

from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, normalize, unfold

from .._errors import DimensionMismatchError, InvalidArgumentError
from .._pixels import to_working
from .._randomness import private_generator

FILTER_SAMPLES = 256
"""Filters are cut from this many of the first images."""
MOST_VIEWS_IN_ALL = 2**18
"""Augmentation gains less the more images there are, so a large data set gets fewer views each."""


class Patches(nn.Module):
    """A feature map for small images and signals, to pass as `features=`."""

    weight: Tensor
    shape: Tensor

    @property
    def has_filters(self) -> bool:
        return bool(self._buffers)

    def fitted(self, images: Tensor) -> Self:
        """A copy with filters from `images`."""
        size = (min(5, images.shape[2]), min(5, images.shape[3]))
        rows = unfold(to_working(images).float(), size).mT.flatten(0, 1)
        rows = rows[torch.randint(len(rows), (64,), generator=private_generator(0))]
        weight = normalize(rows - rows.mean(1, keepdim=True)).view(64, -1, *size)
        return self.restored({"weight": weight, "shape": torch.tensor(images.shape[1:])})

    @classmethod
    def restored(cls, tensors: dict[str, Tensor]) -> Self:
        """From a state dict. Raises ValueError if that is not one of its own."""
        patches = cls()
        for name, tensor in tensors.items():
            patches.register_buffer(name, tensor)
        return patches

    def forward(self, images: Tensor) -> Tensor:
        if not self.has_filters:
            raise InvalidArgumentError("Patches has no filters yet. Pass it to fit_linear.")
        if list(images.shape[1:]) != self.shape.tolist():
            raise DimensionMismatchError(
                f"Patches was fitted on images of shape {self.shape.tolist()}."
            )
        found = conv2d(to_working(images).float(), self.weight)
        grid = min(5, found.shape[2]), min(5, found.shape[3])
        pooled = nn.functional.adaptive_avg_pool2d(
            torch.cat([found.relu(), (-found).relu()], 1), grid
        )
        return normalize(pooled.flatten(1).sqrt())
