"""The median and the smear. Both keep a ring of padded rows, in the image's own layout."""

import math

import numpy as np
import torch
from torch import Tensor

from ..._core.tensors import may_hold_nan, memory_format, to_working, white_of, working_dtype
from ..outputs import empty
from ..reference import neighbours as reference
from .edges import MIRROR, fold
from .host import array, inner, kernel, memory
from .networks import SORTS_ITS_COLUMNS, WIDTH, pick_median, sort_columns
from .scratch import allocate, clear, release, span
from .sums import weigh
from .threads import in_parallel
from .values import copy_items, load, store

# A network's code, and the time to compile it, grow faster than the square's area.
_LARGEST_NETWORK = 11
# The sine of a half turn is not quite 0, and such a weight must not pass on a NaN.
_ROUND_OFF = 1e-14
_compiled: set[tuple[int, torch.dtype]] = set()


def planes_of(images: Tensor, dtype: torch.dtype) -> tuple[Tensor, np.ndarray, np.ndarray, int]:
    """An output like the images, the memory (B, planes, H, W·depth) of both, and the depth: the
    number of channels that are interleaved."""
    (count, channels, height, width), layout = images.shape, memory_format(images)
    depth = channels if layout == torch.channels_last else 1
    result, shape = (
        empty(images.shape, dtype, layout),
        (count, channels // depth, height, width * depth),
    )
    dense = images.contiguous(memory_format=layout)
    return result, memory(result, *shape), memory(dense, *shape), depth


def median(images: Tensor, sizes: Tensor, possible: tuple[int, ...]) -> Tensor:
    are_bytes, each = images.dtype == torch.uint8, array(sizes, torch.int64)
    if not are_bytes and (each.max() > _LARGEST_NETWORK or may_hold_nan(images)):
        return reference.median(images, sizes, possible)
    images = images if are_bytes else to_working(images)
    result, *planes = planes_of(images, images.dtype)
    # Also the sizes that no sample has this time, so that no later call has to compile.
    unseen = {int(size) for size in possible if (size, images.dtype) not in _compiled}
    if not are_bytes:
        unseen = {size for size in unseen if size <= _LARGEST_NETWORK}
    for size in {*each.tolist(), *unseen}:
        _compiled.add((size, images.dtype))
        samples = np.flatnonzero(each == size)
        how = (_by_network, (0,) * size) if size <= _LARGEST_NETWORK else (_by_counting, size)
        work = len(samples) * images[0].numel()
        in_parallel(how[0], len(samples), work, *planes, samples, how[1])
    return result


@kernel
def _by_network(
    result: np.ndarray,
    images: np.ndarray,
    depth: int,
    samples: np.ndarray,
    window: tuple[int, ...],
    start: int,
    stop: int,
) -> None:
    lanes, rows = WIDTH // images.itemsize, len(window)
    stride = ((images.shape[3] + rows * depth) // lanes + 2) * lanes
    spare = allocate(images.dtype, (2 * rows + 1) * stride)
    clear(spare)
    ring, ordered = span(spare, 0, rows * stride), span(spare, rows * stride, rows * stride)
    scratch = ring, ordered, span(spare, 2 * rows * stride, stride)
    for position in range(start, stop):
        for plane in range(images.shape[1]):
            sample, steps = samples[position], (lanes, stride, depth)
            _plane_by_network(result[sample, plane], images[sample, plane], window, steps, scratch)
    release(spare)


@inner
def _plane_by_network(
    out: np.ndarray,
    image: np.ndarray,
    window: tuple[int, ...],
    steps: tuple[int, ...],
    scratch: tuple[np.ndarray, ...],
) -> None:
    (height, length), (lanes, stride, depth), (ring, ordered, line) = image.shape, steps, scratch
    size, radius = len(window), len(window) // 2
    is_small = size <= SORTS_ITS_COLUMNS
    squares = ring if is_small else ordered
    for y in range(-2 * radius, height):
        newest = image[min(max(y + radius, 0), height - 1)]
        _pad_with_edge(ring, (y + 2 * radius) % size * stride, newest, radius * depth, depth)
        if y >= 0:
            for vector in range(0 if is_small else stride // lanes):
                sort_columns(window, ordered, ring, vector * lanes, stride)
            for vector in range((length + lanes - 1) // lanes):
                pick_median(window, line, squares, vector * lanes, stride, depth)
            copy_items(out[y], line)


@inner
def _pad_with_edge(ring: np.ndarray, start: int, row: np.ndarray, margin: int, depth: int) -> None:
    padded, middle = (
        span(ring, start, margin + depth),
        span(ring, start + margin, len(row) + margin),
    )
    copy_items(span(middle, 0, len(row)), row)
    for x in range(margin):
        padded[margin - 1 - x] = padded[margin - 1 - x + depth]
        middle[len(row) + x] = middle[len(row) + x - depth]


@kernel
def _by_counting(
    result: np.ndarray,
    images: np.ndarray,
    depth: int,
    samples: np.ndarray,
    size: int,
    start: int,
    stop: int,
) -> None:
    (_, planes, height, length), counts = images.shape, np.empty(256, np.int32)
    # Column by column, so that those which enter and leave the square are runs of memory.
    columns = np.empty((length, height + size - 1), np.uint8)
    for sample in samples[start:stop]:
        for plane in range(planes):
            for y in range(height + size - 1):
                row = images[sample, plane, min(max(y - size // 2, 0), height - 1)]
                for x in range(length):
                    columns[x, y] = row[x]
            for y in range(height):
                for channel in range(depth):
                    _slide(result[sample, plane, y], columns, (y, channel, depth, size), counts)


@inner
def _slide(
    row: np.ndarray, columns: np.ndarray, place: tuple[int, ...], counts: np.ndarray
) -> None:
    """Huang's running histogram of bytes: `darker` of the square's values lie below `level`."""
    y, channel, depth, size = place
    width, radius, level, darker = len(row) // depth, size // 2, 0, 0
    for each in range(256):
        counts[each] = 0
    for x in range(-2 * radius, width):
        for value in columns[min(max(x + radius, 0), width - 1) * depth + channel, y : y + size]:
            counts[value] += 1
            darker += value < level
        if x >= 0:
            while darker > size * size // 2:
                level -= 1
                darker -= counts[level]
            while darker + counts[level] <= size * size // 2:
                darker += counts[level]
                level += 1
            row[x * depth + channel] = level
            for value in columns[max(x - radius, 0) * depth + channel, y : y + size]:
                counts[value] -= 1
                darker -= value < level


def smear(images: Tensor, shifts: Tensor, weights: Tensor, dtype: torch.dtype) -> Tensor:
    result, *planes = planes_of(images, dtype)
    gain = white_of(dtype) / white_of(images.dtype)
    tables = array(shifts, torch.float64), array(weights * gain, working_dtype(images.dtype))
    in_parallel(_smear, len(images), images.numel(), *planes, *tables)
    return result


@kernel
def _smear(
    result: np.ndarray,
    images: np.ndarray,
    depth: int,
    shifts: np.ndarray,
    weights: np.ndarray,
    start: int,
    stop: int,
) -> None:
    _, planes, height, length = images.shape
    real, most = weights.dtype, 4 * weights.shape[1]
    offsets, shares = allocate(np.int64, 3 * most), allocate(real, most)
    line = allocate(real, length)
    for sample in range(start, stop):
        down, across = span(offsets, 0, most), span(offsets, most, most)
        count, rise, reach = _merge_taps(down, across, shares, shifts[sample], weights[sample])
        size, stride = 2 * rise + 1, length + 2 * reach * depth
        ring, starts = allocate(real, size * stride), span(offsets, 2 * most, count)
        for plane in range(planes):
            for y in range(-2 * rise, height):
                newest = images[sample, plane, fold(y + rise, height, MIRROR)]
                last = (y + 2 * rise) % size
                _pad_mirrored(span(ring, last * stride, stride), newest, reach, depth)
                if y < 0:
                    continue
                for tap in range(count):
                    slot = last - rise + down[tap]
                    slot += size if slot < 0 else 0
                    starts[tap] = slot * stride + (reach + across[tap]) * depth
                weigh(line, ring, starts, shares)
                row = result[sample, plane, y]
                for x in range(len(row)):
                    store(row, x, line[x])
        release(ring)
    release(offsets, shares, line)


@inner
def _merge_taps(
    down: np.ndarray,
    across: np.ndarray,
    shares: np.ndarray,
    shifts: np.ndarray,
    weights: np.ndarray,
) -> tuple[int, int, int]:
    """The whole offsets down and across, each once, and their weights. Returns their number, and
    the longest of each."""
    count = rise = reach = 0
    for corner in range(4 * len(weights)):
        x, y = shifts[corner // 4, 0], shifts[corner // 4, 1]
        row, column = math.floor(y) + corner // 2 % 2, math.floor(x) + corner % 2
        share = weights[corner // 4] * (1 - abs(y - row)) * (1 - abs(x - column))
        if not abs(share) > _ROUND_OFF:
            continue
        tap = 0
        while tap < count and (down[tap] != row or across[tap] != column):
            tap += 1
        if tap == count:
            down[tap], across[tap], shares[tap] = row, column, 0
            count, rise, reach = count + 1, max(rise, abs(row)), max(reach, abs(column))
        shares[tap] += share
    if not count:
        down[0], across[0], shares[0] = 0, 0, 0
    return max(count, 1), rise, reach


@inner
def _pad_mirrored(padded: np.ndarray, row: np.ndarray, reach: int, depth: int) -> None:
    middle, width = span(padded, reach * depth, len(row)), len(row) // depth
    for x in range(len(row)):
        middle[x] = load(row[x])
    for beyond in range(1, reach + 1):
        inside = fold(beyond, width, MIRROR)
        for channel in range(depth):
            padded[(reach - beyond) * depth + channel] = middle[inside * depth + channel]
            last = (width - 1) * depth + channel
            padded[last + (reach + beyond) * depth] = middle[last - inside * depth]
