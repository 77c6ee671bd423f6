"""Normal noise on the CPU, where `torch.randn` runs on one thread.

Value i is a function of the seed and i alone, so the threads need no state and their number changes
nothing. SplitMix64 gives the bits, and Box and Muller's method turns them into two values.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._core.tensors import memory_format, white_of, working_dtype
from ..outputs import empty
from .host import array, inner, kernel, memory
from .series import cosine, log, sine
from .threads import in_parallel
from .values import load

_F32, _I32, _U64 = np.float32, np.int32, np.uint64


def normal(shape: tuple[int, ...], seed: int) -> Tensor:
    pairs = (math.prod(shape) + 1) // 2
    values = empty((2 * pairs,), torch.float32, torch.contiguous_format)
    in_parallel(_normal, pairs, 8 * pairs, *memory(values, 2, pairs), _U64(seed))
    return values[: math.prod(shape)].view(shape)


def add_noise(images: Tensor, noise: Tensor, sigmas: Tensor) -> Tensor:
    layout, dtype = memory_format(images), working_dtype(images.dtype)
    result = empty(images.shape, dtype, layout)
    rows = (
        memory(each.contiguous(memory_format=layout), len(images), images[0].numel())
        for each in (result, images, noise.to(dtype))
    )
    scales = array(sigmas, dtype)
    gain = scales.dtype.type(1 / white_of(images.dtype))
    in_parallel(_add_noise, len(images), images.numel(), *rows, scales, gain)
    return result


@inner
def _bits(seed: int, index: int) -> Any:
    bits = _U64(seed) + _U64(index) * _U64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> _U64(30))) * _U64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> _U64(27))) * _U64(0x94D049BB133111EB)
    return bits ^ (bits >> _U64(31))


@inner
def seeded_normal(seed: int, index: int) -> Any:
    bits = _bits(seed, index)
    unit = (_F32(_I32(bits >> _U64(41))) + _F32(0.5)) * _F32(2.0**-23)
    half_turns = (_F32(_I32(bits & _U64(2**23 - 1))) + _F32(0.5)) * _F32(2.0**-23) - _F32(0.5)
    return np.sqrt(_F32(-2) * log(unit)) * sine(half_turns * _F32(math.pi))


@kernel
def _normal(first: np.ndarray, second: np.ndarray, seed: int, start: int, stop: int) -> None:
    for pair in range(_U64(start), _U64(stop)):
        bits = _bits(seed, pair)
        unit = (_F32(_I32(bits >> _U64(33))) + _F32(0.5)) * _F32(2.0**-31)
        radius, half = np.sqrt(_F32(-2) * log(unit)), _F32(_I32(bits)) * _F32(math.pi * 2.0**-32)
        sin, cos = sine(half), cosine(half)
        first[pair] = radius * (cos * cos - sin * sin)
        second[pair] = radius * (sin + sin) * cos


@kernel
def _add_noise(
    target: np.ndarray,
    source: np.ndarray,
    noise: np.ndarray,
    sigmas: np.ndarray,
    gain: float,
    start: int,
    stop: int,
) -> None:
    for sample in range(start, stop):
        sigma = sigmas[sample]
        for at in range(target.shape[1]):
            target[sample, at] = load(source[sample, at]) * gain + sigma * noise[sample, at]
