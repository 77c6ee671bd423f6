"""The weights, boxes and labels of mixing."""

import math

import torch
from torch import Tensor

from ..._labels import Pairing, dense_labels
from ..._laws import symmetric_beta
from ..._pixels import Shape


def mix_weights(unit: Tensor, alpha: float, p: float, sides: Shape) -> tuple[Tensor, Tensor]:
    lambdas = symmetric_beta(alpha, unit) if alpha > 0 else torch.ones_like(unit[:, 0])
    lambdas = torch.where(unit[:, -1] < p, lambdas, 1.0)
    if not sides:
        return lambdas, unit.new_empty(unit.shape[0], 0, 2, dtype=torch.int64)
    share, ends = (1 - lambdas) ** (1 / len(sides)), []
    for axis, length in enumerate(sides):
        side, centre = (share * length + 0.5).long(), (unit[:, 2 + axis] * length).long()
        ends += clipped_interval(centre, side, length)
    boxes = torch.stack(ends, 1).unflatten(1, (len(sides), 2))
    return 1 - boxes.diff()[..., 0].prod(1).to(lambdas.dtype) / math.prod(sides), boxes


def clipped_interval(centre: Tensor, side: Tensor, length: int) -> list[Tensor]:
    start = centre - side // 2
    return [start.clamp(min=0), (start + side).clamp(max=length)]


def mixed_one_hot(
    name: str, indices: Tensor, mix: Pairing, classes: int, smoothing: float, ignored: int
) -> Tensor:
    return dense_labels(name, indices, classes, ignored, smoothing, mix)
