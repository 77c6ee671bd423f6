"""Statistics of whole images."""

from torch import Tensor

from ..._core import tensors


def channel_means(images: Tensor) -> Tensor:
    return tensors.channel_means(images)
