"""Normal noise."""

import math

import torch
from torch import Tensor

from ..._core.tensors import Shape, per_sample, to_working


def normal(shape: Shape, seed: int) -> Tensor:
    """The law is what is defined: the values differ between back ends."""
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), device="cpu").float()


def seeded_normal(seeds: Tensor, shape: Shape, dtype: torch.dtype) -> Tensor:
    """(B, *shape) standard normal values that every back end makes alike from (B,) seeds: the bits
    of SplitMix64 at each value's index, through Box and Muller's method."""

    def stirred(bits: Tensor, shift: int) -> Tensor:
        return bits ^ ((bits >> shift) & (2 ** (64 - shift) - 1))  # torch's shift keeps the sign

    index = torch.arange(math.prod(shape), device=seeds.device)
    bits = seeds[:, None] + index * (0x9E3779B97F4A7C15 - 2**64)
    bits = stirred(bits, 30) * (0xBF58476D1CE4E5B9 - 2**64)
    bits = stirred(stirred(bits, 27) * (0x94D049BB133111EB - 2**64), 31)
    # 23 bits and a half are exact in float32.
    radius = (-2 * ((((bits >> 41) & (2**23 - 1)).to(dtype) + 0.5) / 2**23).log()).sqrt()
    half_turns = ((bits & (2**23 - 1)).to(dtype) + 0.5) / 2**23 - 0.5
    return (radius * torch.sin(half_turns * math.pi)).unflatten(1, shape)


def add_noise(images: Tensor, noise: Tensor, sigmas: Tensor) -> Tensor:
    images = to_working(images)
    scale = per_sample(sigmas.to(images.dtype), images)
    return torch.addcmul(images, noise.to(images.dtype), scale)
