"""Each pixel's noise on a GPU: by itself, and for the kernels that add it."""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..._core.tensors import Shape
from .values import launch

_TILE = 1024


def seeded_normal(seeds: Tensor, shape: Shape, dtype: torch.dtype) -> Tensor:
    return _seeded(seeds, shape, is_normal=True)


def seeded_uniform(seeds: Tensor, shape: Shape) -> Tensor:
    return _seeded(seeds, shape, is_normal=False)


def _seeded(seeds: Tensor, shape: Shape, is_normal: bool) -> Tensor:
    count, size = len(seeds), math.prod(shape)
    noise = seeds.new_empty(count, *shape, dtype=torch.float32)
    arguments = (noise, seeds.contiguous(), count, size)
    launch(_noise, count * triton.cdiv(size, _TILE), noise, *arguments, is_normal, _TILE)
    return noise


@triton.jit
def _noise(
    noise: tl.tensor,
    seeds: tl.tensor,
    count: tl.tensor,
    size: tl.tensor,
    IS_NORMAL: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    program = tl.program_id(0).to(tl.int64)
    sample, index = program % count, program // count * BLOCK + tl.arange(0, BLOCK)
    seed = tl.load(seeds + sample)
    values = normal_at(seed, index) if IS_NORMAL else uniform_at(seed, index)
    tl.store(noise + sample * size + index, values, index < size)


@triton.jit
def normal_at(seed: tl.tensor, index: tl.tensor) -> tl.tensor:
    """The reference's values at `index`, which counts through a sample's (C, H, W)."""
    bits = _bits(seed, index)
    radius = tl.sqrt(-2 * tl.log(_unit(bits >> 41)))
    return radius * tl.sin((_unit(bits & (2**23 - 1)) - 0.5) * math.pi)


@triton.jit
def uniform_at(seed: tl.tensor, index: tl.tensor) -> tl.tensor:
    return _unit(_bits(seed, index) >> 41)


@triton.jit
def _bits(seed: tl.tensor, index: tl.tensor) -> tl.tensor:
    bits = seed.to(tl.uint64) + index.to(tl.uint64) * 0x9E3779B97F4A7C15
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
    return bits ^ (bits >> 31)


@triton.jit
def _unit(bits: tl.tensor) -> tl.tensor:
    return (bits.to(tl.int32).to(tl.float32) + 0.5) * 2.0**-23
