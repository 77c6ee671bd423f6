"""Arithmetic on the sides of images, for a batch of one size and for one of many.

A side is a plain integer where all samples share it, and else a float64 tensor (B,) on the CPU. A
stage that is written with these functions states its geometry once, for both.
"""

from typing import Any

import torch
from torch import Tensor

from .tensors import CPU, kept_constant

Side = Any
"""An `int` or a `Tensor`."""
Sides = tuple[Side, Side]
"""Height and width."""
Shapes = tuple[Any, ...]
"""(C, H, W), where H and W are `Side`s."""


def is_signal_axis(side: Side) -> bool:
    """Whether it is the axis of length 1 of a signal. Images of differing sizes are no signals."""
    return not isinstance(side, Tensor) and side == 1


def anywhere(condition: Any) -> bool:
    return bool(condition.any()) if isinstance(condition, Tensor) else condition


def where(condition: Any, chosen: Side, other: Side) -> Side:
    if isinstance(condition, Tensor):
        return torch.where(condition, _as_tensor(chosen), _as_tensor(other))
    return chosen if condition else other


def smaller(one: Side, other: Side) -> Side:
    return where(one <= other, one, other)


def larger(one: Side, other: Side) -> Side:
    return where(one >= other, one, other)


def rounded(length: Any) -> Side:
    """To the nearest whole number, and a tie to the even one."""
    return length.round() if isinstance(length, Tensor) else round(length)


def truncated(length: Any) -> Side:
    return length.trunc() if isinstance(length, Tensor) else int(length)


def first_where(condition: Any, *sides: Side) -> list[int]:
    """The sides of the first sample that meets the condition, for an error's message."""
    place = int(condition.nonzero()[0]) if isinstance(condition, Tensor) else 0
    return [int(side[place] if isinstance(side, Tensor) else side) for side in sides]


def largest(shapes: Shapes) -> tuple[int, ...]:
    """The least shape that holds every sample's."""
    return tuple([int(side.max()) if isinstance(side, Tensor) else side for side in shapes])


def as_table(sides: Shapes, count: int) -> Tensor:
    """(count, 2) in float64."""
    height, width = sides
    if not isinstance(height, Tensor) and not isinstance(width, Tensor):
        return kept_constant((height, width), torch.float64, CPU, count)
    return torch.stack(torch.broadcast_tensors(_as_tensor(height), _as_tensor(width)), 1)


def _as_tensor(side: Side) -> Tensor:
    if isinstance(side, Tensor):
        return side
    return torch.scalar_tensor(side, dtype=torch.float64, device="cpu")
