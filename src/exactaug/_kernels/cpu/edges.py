"""What lies beyond an image's edges, under each padding mode."""

from ..taps import PADDING_MODES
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
    if not -period <= index < period:  # a division is slow
        index %= period
    index += period if index < 0 else 0
    return index if index < length else period - repeats - index
