"""MixUp and CutMix on the CPU, each in one pass.

Samples are visited along the cycles of the permutation. A partner is then the next sample, so it
is read from memory once, and in place only the first sample of a cycle needs a spare copy.
"""

import math

import numpy as np
import torch
from torch import Tensor

from .._pixels import memory_format, working_dtype
from .host import array, empty, in_parallel, kernel, memory

_TILE = 16384


def blend(images: Tensor, partners: Tensor, lambdas: Tensor, out: Tensor | None) -> Tensor:
    images, result = _source_and_result(images, out)
    count, size = len(images), images[0].numel()
    links = array(partners, torch.int64)
    weights = array(lambdas, working_dtype(images.dtype))
    rounding = weights.dtype.type(0.5 if images.dtype == torch.uint8 else 0)
    shared = (memory(images, count, size), links, _cycle_order(links), weights, rounding)
    if out is None:
        in_parallel(_blend_into, count, count * size, memory(result, count, size), *shared)
    else:
        in_parallel(_blend_in_place, size, count * size, *shared)
    return result


def paste(images: Tensor, partners: Tensor, boxes: Tensor, out: Tensor | None) -> Tensor:
    """Boxes of up to three axes. The values are only moved, so every dtype goes as bytes."""
    images, result = _source_and_result(images, out)
    count, axes = boxes.shape[:2]
    item = images.element_size()
    if not images.is_contiguous():
        item *= images.shape[1]
    sides = [1] * (3 - axes) + list(images.shape[-axes:])
    sides[2] *= item
    corners = np.zeros((count, 3, 2), np.int64)
    corners[:, :, 1] = 1
    corners[:, 3 - axes :] = array(boxes, torch.int64)
    corners[:, 2] *= item

    size = images.nbytes // count
    planes = size // math.prod(sides)
    links = array(partners, torch.int64)
    source = memory(images, count, size, code="|u1")
    shared = (source, links, _cycle_order(links), corners, planes, *sides)
    if out is None:
        target = memory(result, count, size, code="|u1")
        in_parallel(_paste_into, count, images.nbytes // 4, target, *shared)
    else:
        in_parallel(_paste_in_place, planes, images.nbytes // 16, *shared)
    return result


def _source_and_result(images: Tensor, out: Tensor | None) -> tuple[Tensor, Tensor]:
    layout = memory_format(images)
    images = images.contiguous(memory_format=layout)
    if out is None:
        return images, empty(images.shape, images.dtype, layout)
    torch.autograd.graph.increment_version(out)
    return images, out


@kernel
def _cycle_order(partners: np.ndarray) -> np.ndarray:
    order = np.empty_like(partners)
    seen = np.zeros(len(partners), np.bool_)
    filled = 0
    for sample in range(len(partners)):
        while not seen[sample]:
            seen[sample] = True
            order[filled] = sample
            filled += 1
            sample = partners[sample]
    return order


@kernel
def _copy(target: np.ndarray, source: np.ndarray) -> None:
    for i in range(len(target)):
        target[i] = source[i]


@kernel
def _blend_row(
    target: np.ndarray, own: np.ndarray, other: np.ndarray, weight: float, rounding: float
) -> None:
    rest = np.float32(1) - weight
    for i in range(len(target)):
        target[i] = weight * own[i] + rest * other[i] + rounding


@kernel
def _blend_into(
    target: np.ndarray,
    source: np.ndarray,
    partners: np.ndarray,
    order: np.ndarray,
    weights: np.ndarray,
    rounding: float,
    start: int,
    stop: int,
) -> None:
    for sample in order[start:stop]:
        partner, weight = partners[sample], weights[sample]
        if partner == sample or weight == 1:
            _copy(target[sample], source[sample])
        else:
            _blend_row(target[sample], source[sample], source[partner], weight, rounding)


@kernel
def _blend_in_place(
    images: np.ndarray,
    partners: np.ndarray,
    order: np.ndarray,
    weights: np.ndarray,
    rounding: float,
    start: int,
    stop: int,
) -> None:
    # `own` is a copy because the compiler will not vectorise a loop whose arrays overlap.
    spare, own = np.empty(_TILE, images.dtype), np.empty(_TILE, images.dtype)
    for left in range(start, stop, _TILE):
        right = min(left + _TILE, stop)
        first = -1
        for sample in order:
            partner, row = partners[sample], images[sample, left:right]
            if first < 0:
                first = sample
                _copy(spare[: len(row)], row)
            if partner != sample and weights[sample] != 1:
                _copy(own[: len(row)], row)
                other = spare if partner == first else images[partner, left:right]
                _blend_row(row, own, other, weights[sample], rounding)
            if partner == first:
                first = -1


@kernel
def _copy_box(
    target: np.ndarray, source: np.ndarray, box: np.ndarray, height: int, width: int
) -> None:
    length = np.uint64(box[2, 1] - box[2, 0])
    for layer in range(box[0, 0], box[0, 1]):
        for row in range(box[1, 0], box[1, 1]):
            left = np.uint64((layer * height + row) * width + box[2, 0])
            for i in range(length):
                target[left + i] = source[left + i]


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
        for left in range(0, planes * size, size):
            plane = target[sample, left : left + size]
            _copy(plane, source[sample, left : left + size])
            _copy_box(plane, source[partners[sample], left:], boxes[sample], height, width)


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
    for left in range(start * size, stop * size, size):
        first = -1
        for position, sample in enumerate(order):
            partner = partners[sample]
            if partner == sample:
                continue
            if first < 0:
                first, last = sample, position
                while partners[order[last]] != first:
                    last += 1
                _copy_box(spare, images[first, left:], boxes[order[last]], height, width)
            other = spare if partner == first else images[partner, left:]
            _copy_box(images[sample, left:], other, boxes[sample], height, width)
            if partner == first:
                first = -1
