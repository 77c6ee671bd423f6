"""Noise for each pixel, on the CPU.

A value is a function of its sample's seed and its own index alone. So it is made where it is
needed, on any thread, and never stored. SplitMix64 gives the bits.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._core.tensors import Shape
from ..adjustments import Code
from ..outputs import empty
from .blocks import BLOCK_TYPE, Block
from .host import inlined, kernel, memory, table
from .parts import REAL, WHOLE, Variant, part
from .scratch import array_at, span
from .series import log, sine
from .threads import in_parallel

_F32, _I32, _U64 = np.float32, np.int32, np.uint64


def seeded_normal(seeds: Tensor, shape: Shape, dtype: torch.dtype) -> Tensor:
    return _filled(_fill_with_normal, seeds, shape).to(dtype)


def seeded_uniform(seeds: Tensor, shape: Shape) -> Tensor:
    return _filled(_fill_with_uniform, seeds, shape)


def _filled(fill: Any, seeds: Tensor, shape: Shape) -> Tensor:
    count = len(seeds)
    values = empty((count, *shape), torch.float32, torch.contiguous_format)
    rows = memory(values, count, math.prod(shape))
    in_parallel(fill, count, 4 * rows.size, rows, table(seeds, np.int64))
    return values


@kernel
def _fill_with_normal(rows: np.ndarray, seeds: np.ndarray, start: int, stop: int) -> None:
    for sample in range(start, stop):
        row, seed = rows[sample], seeds[sample]
        for index in range(len(row)):
            row[index] = _normal(_bits(seed, index))


@kernel
def _fill_with_uniform(rows: np.ndarray, seeds: np.ndarray, start: int, stop: int) -> None:
    for sample in range(start, stop):
        row, seed = rows[sample], seeds[sample]
        for index in range(len(row)):
            row[index] = _uniform(_bits(seed, index))


@inlined
def _bits(seed: int, index: int) -> Any:
    bits = _U64(seed) + _U64(index) * _U64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> _U64(30))) * _U64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> _U64(27))) * _U64(0x94D049BB133111EB)
    return bits ^ (bits >> _U64(31))


@inlined
def _uniform(bits: Any) -> Any:
    """From the first 23 bits, which with a half are exact in float32."""
    return (_F32(_I32(bits >> _U64(41))) + _F32(0.5)) * _F32(2.0**-23)


@inlined
def _normal(bits: Any) -> Any:
    """By Box and Muller's method."""
    half_turns = _uniform(bits << _U64(41)) - _F32(0.5)
    return np.sqrt(_F32(-2) * log(_uniform(bits))) * sine(half_turns * _F32(math.pi))


@part(BLOCK_TYPE, BLOCK_TYPE, WHOLE, WHOLE, REAL)
def speckle(
    variant: Variant, block: Block, indices: Block, seed: int, code: int, amount: float
) -> None:
    """`Code.NOISE` or `Code.DROP` on a block of a frame. `indices` is the same block of a dense
    image in planes, which numbers the values."""
    values, size = array_at(variant.real, block.address, block.length), _F32(amount)
    rows, count = block.height, block.width
    if count == block.row_step:
        rows, count = 1, rows * count
    for channel in range(block.channels):
        for y in range(rows):
            row = span(
                values, block.start + channel * block.channel_step + y * block.row_step, count
            )
            pixel = indices.start + y * indices.row_step
            if code == Code.DROP:
                for x in range(len(row)):
                    row[x] = _F32(0) if _uniform(_bits(seed, pixel + x)) < size else row[x]
            else:
                first = pixel + channel * indices.channel_step
                for x in range(len(row)):
                    row[x] += size * _normal(_bits(seed, first + x))
