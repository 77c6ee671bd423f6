"""Noise for each pixel, which every back end makes alike from a seed for each sample."""

import math

import torch
from torch import Tensor

from ..._core.tensors import Shape


def seeded_normal(seeds: Tensor, shape: Shape, dtype: torch.dtype) -> Tensor:
    """(B, *shape) standard normal values, by Box and Muller's method."""
    bits = _bits(seeds, shape)
    radius = (-2 * _unit(bits >> 41, dtype).log()).sqrt()
    return radius * torch.sin((_unit(bits, dtype) - 0.5) * math.pi)


def seeded_uniform(seeds: Tensor, shape: Shape) -> Tensor:
    """(B, *shape) float32 values between 0 and 1."""
    return _unit(_bits(seeds, shape) >> 41, torch.float32)


def _bits(seeds: Tensor, shape: Shape) -> Tensor:
    """Those of SplitMix64 at each value's index."""

    def stirred(bits: Tensor, shift: int) -> Tensor:
        return bits ^ ((bits >> shift) & (2 ** (64 - shift) - 1))  # torch's shift keeps the sign

    index = torch.arange(math.prod(shape), device=seeds.device)
    bits = seeds[:, None] + index * (0x9E3779B97F4A7C15 - 2**64)
    bits = stirred(bits, 30) * (0xBF58476D1CE4E5B9 - 2**64)
    return stirred(stirred(bits, 27) * (0x94D049BB133111EB - 2**64), 31).unflatten(1, shape)


def _unit(bits: Tensor, dtype: torch.dtype) -> Tensor:
    """From the last 23 bits, which with a half are exact in float32."""
    return ((bits & (2**23 - 1)).to(dtype) + 0.5) / 2**23
