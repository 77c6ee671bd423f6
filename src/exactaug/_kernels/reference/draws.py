"""The weights, boxes and labels of mixing, and the boxes of crops and erasures."""

import math

import torch
from torch import Tensor

from ..._core.distributions import symmetric_beta
from ..._core.labels import Pairing, dense_labels
from ..._core.tensors import Shape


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


def tried_boxes(
    tries: Tensor, places: Tensor, sides: Tensor, law: tuple[float, ...], is_crop: bool
) -> Tensor:
    """Boxes (B, 2, 2) in images of `sides` (B, 2), at the first of the `tries` (B, n, 2) that fits.

    `law` holds the least and greatest share of the area, and those of the ratio. A crop's ratio
    is width over height, it may fill an axis, and it falls back on the centre. Any other box has
    height over width, must be smaller than the image, and may end up empty.
    """
    smallest, largest, low, high = law
    area = (tries[..., 0] * (largest - smallest) + smallest) * sides.prod(1, keepdim=True)
    ratio = torch.exp(tries[..., 1] * math.log(high / low)) * low
    pair = [area / ratio, area * ratio] if is_crop else [area * ratio, area / ratio]
    sizes, limit = torch.stack(pair, 2).sqrt().round(), sides[:, None]
    fits = ((sizes > 0) & (sizes <= limit) if is_crop else sizes < limit).all(2)
    boxes = placed((sizes * (fits & (fits.cumsum(1) == 1))[..., None]).sum(1), sides, places)
    if not is_crop:
        return boxes
    return torch.where(fits.any(1)[:, None, None], boxes, central_boxes(sides, low, high))


def placed(sizes: Tensor, sides: Tensor, places: Tensor) -> Tensor:
    """Boxes of `sizes` (B, 2) at a uniform position inside their images."""
    start = (places * (sides - sizes + 1)).floor()
    return torch.stack([start, start + sizes], 2).long()


def central_boxes(sides: Tensor, low: float, high: float) -> Tensor:
    """The largest central boxes whose width over height lies between `low` and `high`."""
    ratio = (sides[:, 1] / sides[:, 0]).clamp(low, high)
    sizes = torch.stack([sides[:, 1] / ratio, sides[:, 0] * ratio], 1).round()
    sizes = torch.minimum(sizes, sides).clamp(min=1)
    start = ((sides - sizes) / 2).floor()
    return torch.stack([start, start + sizes], 2).long()
