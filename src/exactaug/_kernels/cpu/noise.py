"""Normal noise on the CPU, where `torch.randn` runs on one thread.

Value i is a function of the seed and i alone, so the threads need no state and their number changes
nothing. SplitMix64 gives the bits, and Box and Muller's method turns them into two values. Its
logarithm and sine are series, right to float32's precision, because library calls do not vectorise.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._pixels import memory_format, working_dtype
from ..outputs import empty
from .host import array, inner, kernel, memory
from .threads import in_parallel
from .values import load

_F32, _I32, _U64 = np.float32, np.int32, np.uint64
_SQRT_HALF_BITS = int(_F32(math.sqrt(0.5)).view(_I32))
_ATANH = tuple(_F32(1 / power) for power in range(9, 0, -2))
_SINE = tuple(_F32((-1) ** (power // 2) / math.factorial(power)) for power in range(11, 0, -2))
_COSINE = tuple(_F32((-1) ** (power // 2) / math.factorial(power)) for power in range(12, -1, -2))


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
    gain = scales.dtype.type(1 / 255 if images.dtype == torch.uint8 else 1)
    in_parallel(_add_noise, len(images), images.numel(), *rows, scales, gain)
    return result


@inner
def _series(terms: tuple[float, ...], square: float) -> float:
    total: Any = _F32(0)
    for term in terms:
        total = total * square + term
    return total


@inner
def _log(value: float) -> float:
    """value = 2ᵉ·m with m within √2 of 1, and log m = 2·atanh((m − 1)/(m + 1))."""
    bits = _F32(value).view(_I32)
    exponent = _I32(_I32(bits - _SQRT_HALF_BITS) >> 23)
    mantissa = _I32(bits - (exponent << 23)).view(_F32)
    ratio = (mantissa - _F32(1)) / (mantissa + _F32(1))
    return _F32(exponent) * _F32(math.log(2)) + (ratio + ratio) * _series(_ATANH, ratio * ratio)


@kernel
def _normal(first: np.ndarray, second: np.ndarray, seed: int, start: int, stop: int) -> None:
    for pair in range(_U64(start), _U64(stop)):
        bits = seed + pair * _U64(0x9E3779B97F4A7C15)
        bits = (bits ^ (bits >> _U64(30))) * _U64(0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> _U64(27))) * _U64(0x94D049BB133111EB)
        bits ^= bits >> _U64(31)
        radius = np.sqrt(
            _F32(-2) * _log((_F32(_I32(bits >> _U64(33))) + _F32(0.5)) * _F32(2.0**-31))
        )
        half = _F32(_I32(bits)) * _F32(math.pi * 2.0**-32)
        sine, cosine = half * _series(_SINE, half * half), _series(_COSINE, half * half)
        first[pair] = radius * (cosine * cosine - sine * sine)
        second[pair] = radius * (sine + sine) * cosine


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
