"""What lies beyond an image's edges, under each padding mode."""

import numpy as np

from ..taps import FARTHEST, PADDING_MODES
from .host import inner

ZEROS, BORDER, REFLECTION, WRAP, MIRROR = range(len(PADDING_MODES))


@inner
def fold(index: int, length: int, padding: int) -> int:
    """The pixel that shows at `index`, or −1 for the fill."""
    if 0 <= index < length:
        return index
    if padding == ZEROS:
        return -1
    if padding == BORDER or length == 1:
        return min(max(index, 0), length - 1)
    if padding == WRAP:
        return index % length
    repeats = 1 if padding == REFLECTION else 0
    period = 2 * (length - 1 + repeats)
    index %= period
    return index if index < length else period - repeats - index


@inner
def fold_positions(positions: np.ndarray, length: int, padding: int) -> None:
    """Bring positions to where the same shows, within a pixel of the image, if it repeats."""
    if padding == ZEROS or padding == BORDER:
        return
    margin = 0.5 if padding == REFLECTION else 0.0
    period = float(length) if padding == WRAP else max(2 * (length - 1 + 2 * margin), 1.0)
    for x in range(len(positions)):
        position = min(max(positions[x], -FARTHEST), FARTHEST) + margin
        if padding == WRAP:
            positions[x] = position - np.floor(position / period) * period
        else:
            positions[x] = abs(position - np.rint(position / period) * period) - margin
