"""MixUp and CutMix on the CPU, each in one pass.

Samples are visited along the cycles of the permutation. A partner is then the next sample, so it
is read from memory once, and in place only the first sample of a cycle needs a spare copy.
"""

import math

import numpy as np
import torch
from torch import Tensor

from ..._core.tensors import memory_format, white_of
from ..outputs import empty
from .host import inlined, inner, kernel, memory, table
from .lanes import WIDE, read, read_wide, write
from .scratch import allocate, release, span
from .threads import in_parallel
from .values import copy_items, load, store
from .vectors import LANES

_TILE = 16384


def blend(
    images: Tensor, partners: Tensor, lambdas: Tensor, dtype: torch.dtype, may_overwrite: bool
) -> Tensor:
    images, result = _source_and_result(images, dtype, may_overwrite)
    size = images.numel() // (count := images.shape[0])
    links = table(partners, np.int64)
    weights = table(lambdas, np.float64 if images.dtype == torch.float64 else np.float32)
    shared = (memory(images, count, size), links, cycle_order(links)[0], weights)
    if result is images:
        in_parallel(_blend_in_place, size, count * size, *shared)
    else:
        scale = white_of(dtype) / white_of(images.dtype)
        target = memory(result, count, size)
        in_parallel(_blend_into, count, count * size, target, *shared, weights.dtype.type(scale))
    return result


def paste(images: Tensor, partners: Tensor, boxes: Tensor, may_overwrite: bool) -> Tensor:
    """Boxes of up to three axes. The values are only moved, so every dtype goes as bytes."""
    images, result = _source_and_result(images, images.dtype, may_overwrite)
    count, axes = boxes.shape[:2]
    item = images.element_size()
    if not images.is_contiguous():
        item *= images.shape[1]
    sides = [1] * (3 - axes) + list(images.shape[-axes:])
    sides[2] *= item
    corners = _in_bytes(table(boxes, np.int64), item)

    size = images.nbytes // count
    planes = size // math.prod(sides)
    links = table(partners, np.int64)
    source = memory(images, count * size, code="|u1")
    shared = (source, links, cycle_order(links)[0], corners, planes, *sides)
    if result is not images:
        target = memory(result, count * size, code="|u1")
        in_parallel(_paste_into, count, images.nbytes // 4, target, *shared)
    else:
        in_parallel(_paste_in_place, planes, images.nbytes // 16, *shared)
    return result


def _source_and_result(images: Tensor, dtype: torch.dtype, inplace: bool) -> tuple[Tensor, Tensor]:
    layout = memory_format(images)
    if inplace and images.is_contiguous(memory_format=layout):
        torch.autograd.graph.increment_version(images)
        return images, images
    return images.contiguous(memory_format=layout), empty(images.shape, dtype, layout)


def blend_or_paste(
    images: Tensor, partners: Tensor, lambdas: Tensor, boxes: Tensor, dtype: torch.dtype
) -> Tensor:
    """For contiguous images, which keep their dtype. `partners` need not be a permutation."""
    torch.autograd.graph.increment_version(images)
    (count, channels, height, width), links = images.shape, table(partners, np.int64)
    weights = table(lambdas, np.float64 if images.dtype == torch.float64 else np.float32)
    tables = (links, *cycle_order(links), weights, table(boxes, np.int64), height, width)
    rows = memory(images, count, channels * height * width)
    in_parallel(_mix_in_place, channels * height, images.numel(), rows, *tables)
    return images


@kernel
def cycle_order(partners: np.ndarray) -> tuple[np.ndarray, int]:
    """Each sample before its partner, as far as cycles allow, and how many lie on none."""
    order, readers = np.empty_like(partners), np.zeros(len(partners), np.int64)
    for partner in partners:
        readers[partner] += 1
    filled = outside = 0
    for on_cycles in (False, True):
        outside = filled
        for sample in range(len(partners)):
            while readers[sample] == 0 or (on_cycles and readers[sample] > 0):
                order[filled], readers[sample] = sample, -1
                filled, sample = filled + 1, partners[sample]
                readers[sample] -= not on_cycles
    return order, outside


@kernel
def _mix_in_place(
    images: np.ndarray,
    partners: np.ndarray,
    order: np.ndarray,
    outside: int,
    weights: np.ndarray,
    boxes: np.ndarray,
    height: int,
    width: int,
    start: int,
    stop: int,
) -> None:
    """The rows from `start` to `stop`, counted through all of an image's planes."""
    step = max(1, _TILE // width)
    spare = allocate(images.dtype, step * width)
    for top in range(start, stop, step):
        first, rows = -1, min(step, stop - top)
        for position in range(len(order)):
            sample = order[position]
            partner, box = partners[sample], boxes[sample]
            own = span(images[sample], top * width, rows * width)
            if first < 0 and position >= outside:  # a cycle opens
                first = sample
                copy_items(span(spare, 0, len(own)), own)
            other = spare if partner == first else span(images[partner], top * width, len(own))
            if partner != sample and weights[sample] != 1:
                _blend_onto(own, other, weights[sample])
            elif partner != sample and box[1, 0] < box[1, 1]:
                count, y = box[1, 1] - box[1, 0], top % height
                for at in range(box[1, 0], len(own), width):
                    if box[0, 0] <= y < box[0, 1]:
                        copy_items(span(own, at, count), span(other, at, count))
                    y = y + 1 if y + 1 < height else 0
            first = -1 if partner == first else first
    release(spare)


@kernel
def _in_bytes(boxes: np.ndarray, item: int) -> np.ndarray:
    """Boxes of three axes, the last in bytes."""
    corners, missing = np.empty((len(boxes), 3, 2), np.int64), 3 - boxes.shape[1]
    for sample in range(len(boxes)):
        for axis in range(3):
            for end in range(2):
                at = end if axis < missing else boxes[sample, axis - missing, end]
                corners[sample, axis, end] = at * item if axis == 2 else at
    return corners


@inner
def _blend_onto(own: np.ndarray, other: np.ndarray, weight: float) -> None:
    rest = np.float32(1) - weight
    for i in range(len(own)):
        store(own, i, weight * load(own[i]) + rest * load(other[i]))


@inner
def _blend_row(
    target: np.ndarray, own: np.ndarray, other: np.ndarray, weight: float, scale: float
) -> None:
    mine, theirs = weight * scale, (np.float32(1) - weight) * scale
    for i in range(len(target)):
        store(target, i, mine * load(own[i]) + theirs * load(other[i]))


@kernel
def _blend_into(
    target: np.ndarray,
    source: np.ndarray,
    partners: np.ndarray,
    order: np.ndarray,
    weights: np.ndarray,
    scale: float,
    start: int,
    stop: int,
) -> None:
    for sample in order[start:stop]:
        partner, weight, own, row = (
            partners[sample],
            weights[sample],
            source[sample],
            target[sample],
        )
        if partner == sample or weight == 1:
            for i in range(len(row)):
                store(row, i, load(own[i]) * scale)
        else:
            _blend_row(row, own, source[partner], weight, scale)


@kernel
def _blend_in_place(
    images: np.ndarray,
    partners: np.ndarray,
    order: np.ndarray,
    weights: np.ndarray,
    start: int,
    stop: int,
) -> None:
    spare = allocate(images.dtype, _TILE)
    for left in range(start, stop, _TILE):
        count, first = min(_TILE, stop - left), -1
        for sample in order:
            partner, own = partners[sample], span(images[sample], left, count)
            if first < 0:
                first = sample
                copy_items(span(spare, 0, count), own)
            if partner != sample and weights[sample] != 1:
                other = spare if partner == first else span(images[partner], left, count)
                _blend_onto(own, other, weights[sample])
            if partner == first:
                first = -1
    release(spare)


@inlined
def _copy_run(target: np.ndarray, source: np.ndarray) -> None:
    """A row of a box is too short to be worth a call. The last vector overlaps the one before."""
    count = len(target)
    if count >= WIDE:
        for x in range(0, count - WIDE, WIDE):
            write(target, x, read_wide(source, x))
        write(target, count - WIDE, read_wide(source, count - WIDE))
    elif count >= LANES:
        for x in range(0, count - LANES, LANES):
            write(target, x, read(source, x))
        write(target, count - LANES, read(source, count - LANES))
    else:
        copy_items(target, source)


@inner
def _copy_box(
    target: np.ndarray,
    to: int,
    source: np.ndarray,
    start: int,
    box: np.ndarray,
    height: int,
    width: int,
) -> None:
    """From the plane at `start` in `source` to the plane at `to` in `target`."""
    for layer in range(box[0, 0], box[0, 1]):
        for row in range(box[1, 0], box[1, 1]):
            left = (layer * height + row) * width + box[2, 0]
            count = box[2, 1] - box[2, 0]
            _copy_run(span(target, to + left, count), span(source, start + left, count))


@kernel
def _paste_into(
    target: np.ndarray,
    source: np.ndarray,
    partners: np.ndarray,
    order: np.ndarray,
    boxes: np.ndarray,
    planes: int,
    depth: int,
    height: int,
    width: int,
    start: int,
    stop: int,
) -> None:
    size = depth * height * width
    for sample in order[start:stop]:
        box = boxes[sample]
        own, other = sample * planes * size, partners[sample] * planes * size
        copy_items(span(target, own, planes * size), span(source, own, planes * size))
        for start_of_plane in range(0, planes * size, size):
            to, first = own + start_of_plane, other + start_of_plane
            _copy_box(target, to, source, first, box, height, width)


@kernel
def _paste_in_place(
    images: np.ndarray,
    partners: np.ndarray,
    order: np.ndarray,
    boxes: np.ndarray,
    planes: int,
    depth: int,
    height: int,
    width: int,
    start: int,
    stop: int,
) -> None:
    size = depth * height * width
    spare = np.empty(size, np.uint8)
    for plane in range(start, stop):
        first = -1
        for position, sample in enumerate(order):
            partner, own = partners[sample], (sample * planes + plane) * size
            if partner == sample:
                continue
            if first < 0:
                first, last = sample, position
                while partners[order[last]] != first:
                    last += 1
                _copy_box(spare, 0, images, own, boxes[order[last]], height, width)
            if partner == first:
                _copy_box(images, own, spare, 0, boxes[sample], height, width)
                first = -1
            else:
                other = (partner * planes + plane) * size
                _copy_box(images, own, images, other, boxes[sample], height, width)
