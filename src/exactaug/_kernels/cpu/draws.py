"""Weights, boxes and labels on the CPU, each in one call instead of dozens."""

import math

import numpy as np
import torch
from torch import Tensor

from ..._core.labels import Pairing, checked_indices
from ..._core.tensors import CPU, Shape
from .host import array, kernel, memory, table

_CYCLES = {"permutation": 0, "derangement": 1, "roll": 2, "flip": 3}


def mix_weights(unit: Tensor, alpha: float, p: float, sides: Shape) -> tuple[Tensor, Tensor]:
    lambdas, boxes = _weights(unit, alpha, p, sides)
    return torch.from_numpy(lambdas), torch.from_numpy(boxes)


def arrangement(unit: Tensor, kept: Tensor, pairing: str) -> tuple[Tensor, Tensor]:
    partners, rows = _arrangement(table(unit, np.float64), table(kept, np.float64), pairing)
    return torch.from_numpy(partners), torch.from_numpy(rows)


def arranged_weights(
    unit: Tensor, alpha: float, p: float, sides: Shape, order: Tensor, pairing: str
) -> tuple[Tensor, Tensor, Tensor]:
    lambdas, boxes = _weights(unit, alpha, p, sides)
    partners, rows = _arrangement(table(order, np.float64), lambdas, pairing)
    boxes = boxes.take(rows, 0) if sides else boxes
    return torch.from_numpy(partners), torch.from_numpy(lambdas[rows]), torch.from_numpy(boxes)


def _weights(unit: Tensor, alpha: float, p: float, sides: Shape) -> tuple[np.ndarray, np.ndarray]:
    count = unit.shape[0]
    lambdas, boxes = np.empty(count), np.empty((count, len(sides), 2), np.int64)
    options = float(alpha), float(p), np.array(sides, np.int64)
    _mix_weights(lambdas, boxes, table(unit, np.float64), *options)
    return lambdas, boxes


def _arrangement(unit: np.ndarray, kept: np.ndarray, pairing: str) -> tuple[np.ndarray, np.ndarray]:
    partners, rows = np.empty(len(kept), np.int64), np.empty(len(kept), np.int64)
    _arrange(
        partners, rows, unit, unit[:, 0].argsort(), kept.argsort(kind="stable"), _CYCLES[pairing]
    )
    return partners, rows


def mixed_one_hot(
    name: str, indices: Tensor, mix: Pairing, classes: int, smoothing: float, ignored: int
) -> Tensor:
    make = torch.empty if smoothing else torch.zeros  # torch clears on all threads
    dense = make(indices.shape[0], classes, dtype=torch.float32, device=CPU)
    tables = array(indices, torch.int64), table(mix[0], np.int64), table(mix[1], np.float64)
    if not _mixed_one_hot(memory(dense, *dense.shape), *tables, float(smoothing), ignored):
        checked_indices(name, indices, classes, ignored)  # names the index that is out of range
    return dense


def tried_boxes(
    tries: Tensor, places: Tensor, sides: Tensor, law: tuple[float, ...], is_crop: bool
) -> Tensor:
    tables = [table(each, np.float64) for each in (tries, places, sides)]
    return torch.from_numpy(_tried_boxes(*tables, *map(float, law), is_crop))


@kernel
def _tried_boxes(
    tries: np.ndarray,
    places: np.ndarray,
    sides: np.ndarray,
    smallest: float,
    largest: float,
    low: float,
    high: float,
    is_crop: bool,
) -> np.ndarray:
    boxes = np.empty((len(tries), 2, 2), np.int64)
    for sample in range(len(tries)):
        height, width = sides[sample, 0], sides[sample, 1]
        tall = wide = top = left = 0.0
        for turn in range(tries.shape[1]):
            area = (tries[sample, turn, 0] * (largest - smallest) + smallest) * (height * width)
            ratio = math.exp(tries[sample, turn, 1] * math.log(high / low)) * low
            less, more = np.rint(math.sqrt(area / ratio)), np.rint(math.sqrt(area * ratio))
            tall, wide = (less, more) if is_crop else (more, less)
            if (
                0 < tall <= height and 0 < wide <= width
                if is_crop
                else tall < height and wide < width
            ):
                top = np.floor(places[sample, 0] * (height - tall + 1))
                left = np.floor(places[sample, 1] * (width - wide + 1))
                break
        else:
            ratio = min(max(width / height, low), high)
            tall = max(min(np.rint(width / ratio), height), 1.0) * is_crop
            wide = max(min(np.rint(height * ratio), width), 1.0) * is_crop
            top, left = (height - tall) // 2, (width - wide) // 2
        boxes[sample, 0, 0], boxes[sample, 0, 1] = top, top + tall
        boxes[sample, 1, 0], boxes[sample, 1, 1] = left, left + wide
    return boxes


@kernel
def _arrange(
    partners: np.ndarray,
    rows: np.ndarray,
    unit: np.ndarray,
    order: np.ndarray,
    ranked: np.ndarray,
    cycles: int,
) -> None:
    count, start = len(order), 0
    offset = int(unit[0, 2] * count)
    for place in range(count):
        if cycles == 2:
            sample, partner = place, (place - 1) % count
        elif cycles == 3:
            sample = count - 1 - place // 2 if place % 2 else place // 2
            partner = count - 1 - sample
        else:
            ends = unit[place, 1] * (count - place) < 1 if cycles == 0 else place == count - 1
            sample, partner = order[place], order[start if ends else place + 1]
            start = place + 1 if ends else start
        partners[sample], rows[sample] = partner, ranked[(place + offset) % count]


@kernel
def _mix_weights(
    lambdas: np.ndarray,
    boxes: np.ndarray,
    unit: np.ndarray,
    alpha: float,
    p: float,
    sides: np.ndarray,
) -> None:
    for sample in range(len(unit)):
        own = 1.0
        if alpha > 0 and unit[sample, -1] < p:
            # As symmetric_beta; the cap keeps z² finite, and is far past where λ is 0 or 1.
            square = math.expm1(min(math.log1p(-unit[sample, 1]) / -alpha, 600.0))
            z = math.sqrt(square) * math.cos(math.pi * unit[sample, 0])
            length = math.sqrt(1 + z * z)
            tail = 0.5 / (length * (length + abs(z)))
            own = tail if z < 0 else 1 - tail
        if len(sides):
            share = math.sqrt(1 - own) if len(sides) == 2 else (1 - own) ** (1 / len(sides))
            pasted = whole = 1
            for axis in range(len(sides)):
                side = int(share * sides[axis] + 0.5)
                start = int(unit[sample, 2 + axis] * sides[axis]) - side // 2
                low, high = max(start, 0), min(start + side, sides[axis])
                boxes[sample, axis, 0], boxes[sample, axis, 1] = low, high
                pasted, whole = pasted * (high - low), whole * sides[axis]
            own = 1 - pasted / whole
        lambdas[sample] = own


@kernel
def _mixed_one_hot(
    dense: np.ndarray,
    indices: np.ndarray,
    partners: np.ndarray,
    lambdas: np.ndarray,
    smoothing: float,
    ignore_index: int,
) -> bool:
    classes = dense.shape[1]
    for index in indices:
        if index != ignore_index and not 0 <= index < classes:
            return False
    for sample in range(len(indices)):
        own, other, weight = indices[sample], indices[partners[sample]], np.float32(lambdas[sample])
        mine = np.float32(own != ignore_index) * weight
        theirs = np.float32(other != ignore_index) * (np.float32(1) - weight)
        if smoothing:
            floor = (mine + theirs) * np.float32(smoothing / classes)
            for column in range(classes):
                dense[sample, column] = floor
        if mine:
            dense[sample, own] += mine * np.float32(1 - smoothing)
        if theirs:
            dense[sample, other] += theirs * np.float32(1 - smoothing)
    return True
