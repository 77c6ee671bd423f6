"""Normal noise."""

import torch
from torch import Tensor

from ..._pixels import Shape, per_sample, to_working


def normal(shape: Shape, seed: int) -> Tensor:
    """The law is what is defined: the values differ between back ends."""
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), device="cpu").float()


def add_noise(images: Tensor, noise: Tensor, sigmas: Tensor) -> Tensor:
    images = to_working(images)
    scale = per_sample(sigmas.to(images.dtype), images)
    return torch.addcmul(images, noise.to(images.dtype), scale)
