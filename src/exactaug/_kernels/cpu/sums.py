"""Weighted sums of whole lines, which resizes and filters are made of."""

from functools import partial
from typing import Any

import numpy as np

from .host import inlined, inner
from .lanes import WIDE, read, read_wide, write
from .scratch import span
from .values import load, only_for_numbers
from .vectors import LANES, astype


@only_for_numbers
def _weigh_vectors(
    source: np.ndarray, target: np.ndarray, starts: np.ndarray, weights: np.ndarray
) -> bool:
    """The sums stay in registers. The last vector overlaps the one before."""
    real, done = target.dtype, len(target) // WIDE * WIDE
    for x in range(0, done, WIDE):
        wide = astype(read_wide(source, starts[0] + x), real) * weights[0]
        for tap in range(1, len(starts)):
            wide = wide + astype(read_wide(source, starts[tap] + x), real) * weights[tap]
        write(target, x, wide)
    for column in range(done, len(target), LANES):
        x = min(column, len(target) - LANES)
        total = astype(read(source, starts[0] + x), real) * weights[0]
        for tap in range(1, len(starts)):
            total = total + astype(read(source, starts[tap] + x), real) * weights[tap]
        write(target, x, total)
    return True


@inlined
def weigh(target: np.ndarray, source: np.ndarray, starts: np.ndarray, weights: np.ndarray) -> None:
    """target[x] = Σₜ weights[t]·source[starts[t] + x]."""
    if len(target) < LANES or not _weigh_vectors(source, target, starts, weights):
        _weigh_values(target, source, starts, weights)


@partial(inner, fastmath={"contract"})
def _weigh_values(
    target: np.ndarray, source: np.ndarray, starts: np.ndarray, weights: np.ndarray
) -> None:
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


@inlined
def cubic_pieces(distance: Any, a: float) -> tuple[Any, Any]:
    """Keys's kernel for a distance below 1, and for one from 1 to 2."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    return near, a * (distance - 1) * (distance - 2) * (distance - 2)
