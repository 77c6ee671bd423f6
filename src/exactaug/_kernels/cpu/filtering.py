"""One filter along both axes, with mirrored borders."""

import numpy as np
from numba import types

from ..taps import LEAST_WEIGHT
from .blocks import BLOCK_TYPE, Block, rows_of
from .directory import DIRECTORY, Directory
from .edges import MIRROR, fold
from .finishing import BAND, SINK, Sink, band_at, deliver
from .host import inner
from .moving import copy
from .parts import REAL, WHOLE, Variant, part
from .scratch import address_of, allocate, array_at, release, span
from .sums import weigh
from .vectors import LANES


@part(DIRECTORY, SINK, BLOCK_TYPE, types.UniTuple(WHOLE, 2), types.Array(REAL, 1, "A"))
def convolve(
    variant: Variant,
    job: Directory,
    sink: Sink,
    source: Block,
    copier: tuple[int, int],
    kernel: np.ndarray,
) -> None:
    """Each row is filtered along itself into a ring, and the output's rows are sums of those. A row
    is read before it is written, so the source may be the sink's own frame."""
    channels, height, width = source.channels, source.height, source.width
    weights = allocate(variant.real, len(kernel))
    radius = _copy_what_counts(weights, kernel)
    size, length = min(2 * radius + 1, height), (width // LANES + 1) * LANES
    ring = allocate(variant.real, size * channels * length)
    stride = width + 2 * radius
    lines = allocate(variant.real, channels * stride)
    middle = Block(address_of(lines), len(lines), radius, stride, width, 1, channels, 1, width)
    along = allocate(np.int64, 2 * radius + 1)
    taps = span(weights, 0, 2 * radius + 1)
    for tap in range(len(along)):
        along[tap] = tap
    slots = allocate(np.int64, height + 2 * radius)  # of each row, from the margin above on
    for y in range(len(slots)):
        slots[y] = fold(y - radius, height, MIRROR) % size * channels * length

    read = 0
    for top in range(0, height, BAND):
        band = band_at(sink, top, BAND)
        frame = array_at(variant.real, band.address, band.length)
        for y in range(top, top + band.height):
            while read <= min(y + radius, height - 1):
                copy(copier, middle, rows_of(source, read, 1))
                for channel in range(channels):
                    line = span(lines, channel * stride, stride)
                    _mirror_ends(line, radius)
                    slot = slots[radius + read] + channel * length
                    weigh(span(ring, slot, width), line, along, taps)
                read += 1
            down = span(slots, y, len(taps))
            for channel in range(channels):
                to = band.start + channel * band.channel_step + (y - top) * band.row_step
                own = span(ring, channel * length, len(ring) - channel * length)
                weigh(span(frame, to, width), own, down, taps)
        deliver(job, sink, band, top)
    release(weights, ring, lines, along, slots)


@inner
def _copy_what_counts(weights: np.ndarray, kernel: np.ndarray) -> int:
    """Leaves out the taps at both ends that change nothing, and so must pass on no NaN. Returns the
    radius of the rest."""
    least = LEAST_WEIGHT if weights.itemsize == 4 else LEAST_WEIGHT**2
    middle = radius = len(kernel) // 2
    while radius and max(abs(kernel[middle - radius]), abs(kernel[middle + radius])) < least:
        radius -= 1
    for tap in range(2 * radius + 1):
        weights[tap] = kernel[middle - radius + tap]
    return radius


@inner
def _mirror_ends(line: np.ndarray, radius: int) -> None:
    width = len(line) - 2 * radius
    last = radius + width - 1
    for beyond in range(1, radius + 1):
        inside = beyond if beyond < width else fold(beyond, width, MIRROR)
        line[np.uint64(radius - beyond)] = line[np.uint64(radius + inside)]
        line[np.uint64(last + beyond)] = line[np.uint64(last - inside)]
