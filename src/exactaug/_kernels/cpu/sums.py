"""Weighted sums of whole lines, which resizes and filters are made of."""

from functools import partial

import numpy as np

from .blocks import span
from .host import inner
from .values import load, only_for_numbers
from .vectors import BLOCK, add_scaled, read_block_of_floats, scaled, write


@only_for_numbers
def _weigh_blocks(
    source: np.ndarray, target: np.ndarray, starts: np.ndarray, weights: np.ndarray
) -> bool:
    for block in range(0, len(target), BLOCK):
        x = min(block, len(target) - BLOCK)
        total = scaled(read_block_of_floats(source, starts[0] + x), weights[0])
        for tap in range(np.uint64(1), np.uint64(len(starts))):
            total = add_scaled(total, read_block_of_floats(source, starts[tap] + x), weights[tap])
        write(target, x, total)
    return True


@partial(inner, fastmath={"contract"})
def weigh(target: np.ndarray, source: np.ndarray, starts: np.ndarray, weights: np.ndarray) -> None:
    """target[x] = Σₜ weights[t]·source[starts[t] + x]. The sums of a block stay in registers, and
    the last block overlaps the one before. Failing that, each tap takes a pass."""
    if len(target) >= BLOCK and _weigh_blocks(source, target, starts, weights):
        return
    zero = weights.dtype.type(0)
    for tap in range(len(starts)):
        line, weight = span(source, starts[tap], len(target)), weights[tap]
        for x in range(len(target)):
            target[x] = (target[x] if tap else zero) + weight * load(line[x])


@inner
def holds_nan(values: np.ndarray) -> bool:
    """With no early exit, so that it vectorises."""
    found = np.int32(0)
    for place in range(len(values)):
        found = np.int32(found | np.int32(values[place] != values[place]))
    return found != 0


@inner
def cubic(distance: float, a: float) -> float:
    """Keys's kernel, for a distance up to 2."""
    one, two = np.float32(1), np.float32(2)
    near = ((a + two) * distance - (a + two + one)) * distance * distance + one
    return near if distance < 1 else a * (distance - one) * (distance - two) * (distance - two)
