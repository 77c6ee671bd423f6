"""What the Triton kernels share: reading and rounding pixels, and launching."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor


def launch(kernel: Any, programs: int, like: Tensor, *arguments: Any, **constants: Any) -> None:
    """On the tensors' own GPU, which need not be the current one."""
    if like.is_cuda and like.device.index != torch.cuda.current_device():
        with torch.cuda.device(like.device):
            kernel[(programs,)](*arguments, **constants)
    else:
        kernel[(programs,)](*arguments, **constants)


@triton.jit
def clamp_index(index: tl.tensor, low: tl.tensor, high: tl.tensor) -> tl.tensor:
    return tl.minimum(tl.maximum(index, low), high)


@triton.jit
def partner_of(partners: tl.tensor, sample: tl.tensor, count: tl.tensor) -> tl.tensor:
    """Inside the batch, since nobody has read a replay's tables."""
    return clamp_index(tl.load(partners + sample), 0, count - 1)


@triton.jit
def round_even(value: tl.tensor) -> tl.tensor:
    nearest = tl.floor(value + 0.5)
    is_odd_tie = (nearest - value == 0.5) & (tl.floor(nearest * 0.5) * 2 != nearest)
    return tl.where(is_odd_tie, nearest - 1, nearest)


@triton.jit
def _whole(values: tl.tensor, LEAST: tl.constexpr, MOST: tl.constexpr) -> tl.tensor:
    values = tl.where(values == values, values, 0.0)
    return round_even(tl.minimum(tl.maximum(values, LEAST), MOST)).to(tl.int32)


@triton.jit
def store_rounded(places: tl.tensor, values: tl.tensor, mask: tl.tensor) -> None:
    """Integers come as the numbers that they store, and saturate."""
    if places.dtype.element_ty == tl.uint8:
        values = _whole(values, 0.0, 255.0)
    elif places.dtype.element_ty == tl.uint16:
        values = _whole(values, 0.0, 65535.0)
    elif places.dtype.element_ty == tl.int16:
        values = _whole(values, -32768.0, 32767.0)
    elif places.dtype.element_ty == tl.bfloat16:
        # Rounded here, because Triton's interpreter would cut the bits off.
        bits = values.to(tl.uint32, bitcast=True)
        rounded = (((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16) << 16).to(tl.float32, bitcast=True)
        values = tl.where(values == values, rounded, values)
    tl.store(places, values.to(places.dtype.element_ty), mask=mask)


@triton.jit
def weighed(weight: tl.tensor, value: tl.tensor) -> tl.tensor:
    """A weight of zero reads nothing, so it passes on no NaN."""
    return tl.where(weight != 0, weight * value, 0.0)
