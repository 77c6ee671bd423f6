"""The draws that would take torch dozens of launches on a GPU, in one launch each."""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..._core.labels import Pairing
from ..._core.tensors import Shape, constant
from .values import launch, partner_of, round_even

_SAMPLES = 128


def mix_weights(unit: Tensor, alpha: float, p: float, sides: Shape) -> tuple[Tensor, Tensor]:
    """For boxes of up to three axes."""
    count, columns = unit.shape
    lambdas = unit.new_empty(count)
    boxes = torch.empty(count, len(sides), 2, dtype=torch.int64, device=unit.device)
    launch(
        _mix_weights,
        triton.cdiv(count, _SAMPLES),
        unit,
        *(lambdas, boxes if sides else lambdas, unit, unit.stride(0), count, columns - 1),
        *(float(alpha or 1), float(p if alpha else 0), *sides, *[1] * (3 - len(sides))),
        AXES=len(sides),
        BLOCK=_SAMPLES,
    )
    return lambdas, boxes


def mixed_one_hot(
    name: str, indices: Tensor, mix: Pairing, classes: int, smoothing: float, ignored: int
) -> Tensor:
    dense = torch.empty(len(indices), classes, dtype=torch.float32, device=indices.device)
    tables = [table.contiguous() for table in (indices.long(), *mix)]
    arguments = (dense, *tables, len(indices), classes, float(smoothing), ignored)
    programs = len(indices) * triton.cdiv(classes, 1024)
    # Triton 3.2 takes this only from the launch, and its interpreter not at all.
    options = {"debug": True} if dense.is_cuda else {}
    launch(_mixed_one_hot, programs, dense, *arguments, BLOCK=1024, **options)
    return dense


def tried_boxes(
    tries: Tensor, places: Tensor, sides: Tensor, law: tuple[float, ...], is_crop: bool
) -> Tensor:
    count = len(tries)
    boxes = torch.empty(count, 2, 2, dtype=torch.int64, device=tries.device)
    launch(
        _tried_boxes,
        triton.cdiv(count, _SAMPLES),
        boxes,
        *(boxes, tries.contiguous(), places.contiguous(), sides, *sides.stride()),
        *(constant(law, tries), count),  # as an argument, a number would be cut to float32
        TRIES=tries.shape[1],
        IS_CROP=is_crop,
        BLOCK=_SAMPLES,
    )
    return boxes


@triton.jit
def _tried_boxes(
    boxes: tl.tensor,
    tries: tl.tensor,
    places: tl.tensor,
    sides: tl.tensor,
    row_stride: tl.tensor,
    side_stride: tl.tensor,
    law: tl.tensor,
    count: tl.tensor,
    TRIES: tl.constexpr,
    IS_CROP: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    sample = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    live = sample < count
    height = tl.load(sides + sample * row_stride, live, 1).to(tl.float64)
    width = tl.load(sides + sample * row_stride + side_stride, live, 1).to(tl.float64)
    smallest, largest, low, high = (
        tl.load(law),
        tl.load(law + 1),
        tl.load(law + 2),
        tl.load(law + 3),
    )
    tall, wide, is_found = 0 * height, 0 * width, sample < 0
    for number in range(TRIES):
        own = tries + (sample * TRIES + number) * 2
        area = (tl.load(own, live, 0) * (largest - smallest) + smallest) * (height * width)
        ratio = tl.exp(tl.load(own + 1, live, 0) * tl.log(high / low)) * low
        shorter, longer = round_even(tl.sqrt(area / ratio)), round_even(tl.sqrt(area * ratio))
        if IS_CROP:
            rows, columns = shorter, longer
            fits = (rows > 0) & (columns > 0) & (rows <= height) & (columns <= width)
        else:
            rows, columns = longer, shorter
            fits = (rows < height) & (columns < width)
        is_first = fits & (is_found == 0)
        tall, wide = tl.where(is_first, rows, tall), tl.where(is_first, columns, wide)
        is_found |= fits
    top = tl.floor(tl.load(places + sample * 2, live, 0) * (height - tall + 1))
    left = tl.floor(tl.load(places + sample * 2 + 1, live, 0) * (width - wide + 1))
    if IS_CROP:
        nearest = tl.minimum(tl.maximum(width / height, low), high)
        tall = tl.where(is_found, tall, _central(width / nearest, height))
        wide = tl.where(is_found, wide, _central(height * nearest, width))
        top = tl.where(is_found, top, tl.floor((height - tall) / 2))
        left = tl.where(is_found, left, tl.floor((width - wide) / 2))
    box = boxes + sample * 4
    tl.store(box, top.to(tl.int64), live)
    tl.store(box + 1, (top + tall).to(tl.int64), live)
    tl.store(box + 2, left.to(tl.int64), live)
    tl.store(box + 3, (left + wide).to(tl.int64), live)


@triton.jit
def _central(size: tl.tensor, side: tl.tensor) -> tl.tensor:
    return tl.maximum(tl.minimum(round_even(size), side), 1)


@triton.jit
def _mix_weights(
    lambdas: tl.tensor,
    boxes: tl.tensor,
    unit: tl.tensor,
    row_stride: tl.tensor,
    count: tl.tensor,
    last_column: tl.tensor,
    alpha: tl.tensor,
    p: tl.tensor,
    first_side: tl.tensor,
    second_side: tl.tensor,
    third_side: tl.tensor,
    AXES: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    sample = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    live, row = sample < count, unit + sample * row_stride
    # As symmetric_beta; the cap keeps z² finite, and is far past where λ is 0 or 1.
    square = tl.exp(tl.minimum(-tl.log(1 - tl.load(row + 1, live, 0.0)) / alpha, 600.0)) - 1
    z = tl.sqrt(square) * tl.cos(tl.load(row, live, 0.0) * tl.full([], math.pi, tl.float64))
    own = tl.where(
        tl.load(row + last_column, live, 0.0) < p, 0.5 + 0.5 * z / tl.sqrt(1 + z * z), 1.0
    )
    if AXES > 0:
        share = tl.where(own < 1, tl.exp(tl.log(tl.where(own < 1, 1 - own, 1.0)) / AXES), 0.0)
        pasted = tl.full([BLOCK], 1, tl.float64)
        for axis in tl.static_range(AXES):
            length = first_side if axis == 0 else second_side if axis == 1 else third_side
            side = (share * length + 0.5).to(tl.int64)
            start = (tl.load(row + 2 + axis, live, 0.0) * length).to(tl.int64) - side // 2
            low, high = tl.maximum(start, 0), tl.minimum(start + side, length)
            tl.store(boxes + (sample * AXES + axis) * 2, low, live)
            tl.store(boxes + (sample * AXES + axis) * 2 + 1, high, live)
            pasted = pasted * (high - low).to(tl.float64) / length
        own = 1 - pasted
    tl.store(lambdas + sample, own, live)


@triton.jit(debug=True)  # which keeps the assertion
def _mixed_one_hot(
    dense: tl.tensor,
    indices: tl.tensor,
    partners: tl.tensor,
    lambdas: tl.tensor,
    count: tl.tensor,
    classes: tl.tensor,
    smoothing: tl.tensor,
    ignore_index: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    program = tl.program_id(0).to(tl.int64)
    sample, column = program % count, program // count * BLOCK + tl.arange(0, BLOCK)
    own, other = tl.load(indices + sample), tl.load(indices + partner_of(partners, sample, count))
    in_range = (own == ignore_index) | ((own >= 0) & (own < classes))
    tl.device_assert(in_range, "exactaug: a class index is outside 0..num_classes-1")
    weight = tl.load(lambdas + sample).to(tl.float32)
    mine = tl.where(own != ignore_index, weight, 0.0)
    theirs = tl.where(other != ignore_index, 1 - weight, 0.0)
    peaks = tl.where(column == own, mine, 0.0) + tl.where(column == other, theirs, 0.0)
    row = peaks * (1 - smoothing) + (mine + theirs) * smoothing / classes
    tl.store(dense + sample * classes + column, row, column < classes)
