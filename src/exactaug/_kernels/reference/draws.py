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


def arrangement(unit: Tensor, kept: Tensor, pairing: str) -> tuple[Tensor, Tensor]:
    """Partners, and which of the rows each sample is to take, from three coordinates for each.

    The samples are laid out so that partners are neighbours, and take the rows in the order of the
    share `kept`. An image then gives its neighbour about what it loses itself. The rows begin at a
    uniform offset, so each sample's row is a uniform choice, independent of its partner.

    A uniform permutation is a uniform order that is cut into cycles, after place t with the chance
    1/(B − t) (Feller, 1945). With no cuts it is one cycle, in which nobody meets itself.
    """
    count = kept.shape[0]
    place = torch.arange(count, device=kept.device)
    if pairing == "roll":
        partners, places = place.roll(1), place
    elif pairing == "flip":
        partners = place.flip(0)
        places = 2 * torch.minimum(place, partners) + (place > partners)
    else:
        order = unit[:, 0].argsort(stable=True)
        ends = unit[:, 1] * (count - place) < 1 if pairing == "permutation" else place == count - 1
        starts = (place * ends.roll(1)).cummax(0).values
        places = torch.empty_like(order).scatter_(0, order, place)
        partners = order[torch.where(ends, starts, place + 1)][places]
    return partners, kept.argsort(stable=True)[(places + (unit[0, 2] * count).long()) % count]


def arranged(
    unit: Tensor, lambdas: Tensor, boxes: Tensor, pairing: str
) -> tuple[Tensor, Tensor, Tensor]:
    partners, rows = arrangement(unit, lambdas, pairing)
    return partners, lambdas[rows], boxes[rows]


def arranged_weights(
    unit: Tensor, alpha: float, p: float, sides: Shape, order: Tensor, pairing: str
) -> tuple[Tensor, Tensor, Tensor]:
    return arranged(order, *mix_weights(unit, alpha, p, sides), pairing)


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
