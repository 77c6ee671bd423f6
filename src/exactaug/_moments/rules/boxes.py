"""Moments of the random masks of `Erase` and `CutMix`, in closed form."""

import math

import torch
from torch import Tensor

from ..._core.tensors import Shape
from ..._kernels.reference.draws import clipped_interval
from ..._ops.mixing import Mixer

_VALUES_AT_ONCE = 2**22


def erase_neighbours(sizes: Tensor, rows: int, columns: int) -> Tensor:
    """[a, b, y, x]: the chance that a pixel is erased, and the one a − rows below and b − columns
    to the right of it too. `sizes` (H + 1, W + 1) has the chance of each height and width."""
    height = sizes.shape[0] - 1
    width = sizes.shape[1] - 1
    heights = sizes.any(1).nonzero()[:, 0]
    down = _coverage(height, rows, heights)
    total = sizes.new_zeros(2 * rows + 1, 2 * columns + 1, height, width)
    # A few widths at a time, since a signal may be very long.
    for widths in sizes.any(0).nonzero()[:, 0].split(max(1, _VALUES_AT_ONCE // width)):
        chances = sizes[heights][:, widths]
        total += (down.mT @ chances)[:, None] @ _coverage(width, columns, widths)
    return total


def any_box_covers(
    both: Tensor, one: Tensor, other: Tensor, counts: tuple[tuple[int, float], ...]
) -> Tensor:
    """The chance that each of two pixels lies in some box, from the chances that a single box
    covers `both`, the `one` and the `other`. n boxes miss what each of them misses."""
    total, neither = torch.zeros_like(both), 1 - one - other + both
    for n, chance in counts:
        total.add_(neither**n - (1 - one) ** n - (1 - other) ** n + 1, alpha=chance)
    return total


def _coverage(length: int, reach: int, sides: Tensor) -> Tensor:
    """[a, n, i]: the chance that an interval of sides[n], placed uniformly, covers a pair."""
    first, last = _pairs(length, reach)
    side = sides.double()[:, None]
    starts = torch.minimum(first, length - side) - (last - side + 1).clamp(min=0) + 1
    return starts.clamp(min=0) / (length - side + 1)


def _pairs(length: int, reach: int) -> tuple[Tensor, Tensor]:
    """[a, 1, i]: the lesser and the greater of i and i + a − reach."""
    pixel = torch.arange(length, device="cpu")
    other = pixel + torch.arange(-reach, reach + 1, device="cpu")[:, None, None]
    return torch.minimum(pixel, other), torch.maximum(pixel, other)


def cutmix_neighbours(mixer: Mixer, sides: Shape, rows: int, columns: int) -> Tensor:
    """As `erase_neighbours`, for a box that is pasted on the last axis or on both."""
    chances, shares = _cutmix_sizes(mixer, cut := sides[-(mixer.spatial_dims or 0) :])
    covers = [chances.new_ones(2 * rows + 1, len(chances), sides[0])] * (2 - len(cut))
    for length, reach in zip(cut, (rows, columns)[-len(cut) :], strict=True):
        side = (shares * length + 0.5).long()[:, None]
        start, stop = clipped_interval(torch.arange(length, device="cpu"), side, length)
        # Both ends rise with the centre, so the centres that cover a pair are a run.
        begun, ended = (
            torch.searchsorted(ends, pixel.flatten().repeat(len(side), 1), right=True)
            for ends, pixel in zip((start, stop), _pairs(length, reach), strict=True)
        )
        centres = (begun - ended).clamp(min=0).view(len(side), -1, length)
        covers.append(centres.transpose(0, 1).double())
    return (covers[0].mT * chances)[:, None] @ covers[1]


def erase_second_moment(sizes: Tensor) -> Tensor:
    """The chance (P, P) that two pixels are both erased."""
    sides = (sizes.shape[0] - 1, sizes.shape[1] - 1)
    boxes = sizes.clone()
    boxes[0] = 0
    boxes[:, 0] = 0
    for length in sides:
        # Spread each size evenly over its positions; the result's axes go last.
        pixel = torch.arange(length, device="cpu")
        side = (pixel - pixel[:, None] + 1).clamp(min=0)
        boxes = boxes.movedim(0, -1)[..., side] / (length - side + 1)
    return _both_covered(boxes.permute(0, 2, 1, 3), sides)


def cutmix_moments(mixer: Mixer, sides: Shape) -> tuple[Tensor, Tensor]:
    """The mean (P + 1,) and second moment (P + 1, P + 1) of the pasted mask over the cut axes,
    followed by the pasted share. The share is the mask's own average."""
    second = _both_covered(_cutmix_boxes(mixer, sides), sides)
    with_share = torch.cat([second, second.mean(0, keepdim=True)])
    second = torch.cat([with_share, with_share.mean(1, keepdim=True)], 1)
    mean = second.diagonal()[:-1]
    return torch.cat([mean, mean.mean()[None]]), second


def _cutmix_sizes(mixer: Mixer, sides: Shape) -> tuple[Tensor, Tensor]:
    """The chance of each size of box at any one centre, and its share of a side."""
    from scipy.special import betainc

    # The box's size changes only where r·L passes a half-integer on some axis.
    steps = [(torch.arange(n, dtype=torch.float64, device="cpu") + 0.5) / n for n in sides]
    edges = torch.cat([*steps, steps[0].new_tensor([0, 1])]).unique()
    below = betainc(mixer.alpha, mixer.alpha, (edges ** len(sides)).numpy())
    chances = torch.from_numpy(below).diff() * mixer.p / math.prod(sides)
    return chances, (edges[1:] + edges[:-1]) / 2


def _cutmix_boxes(mixer: Mixer, sides: Shape) -> Tensor:
    """The chance of each box, as a table (*sides, *sides) over its first and its last pixel."""
    chances, share = _cutmix_sizes(mixer, sides)
    first = last = torch.zeros(len(share), 1, dtype=torch.int64, device="cpu")
    for length in sides:
        side = (share * length + 0.5).long()[:, None]
        start, stop = clipped_interval(torch.arange(length, device="cpu"), side, length)
        chances = chances * (side[:, 0] > 0)
        first = (first[:, :, None] * length + start[:, None]).flatten(1)
        last = (last[:, :, None] * length + (stop - 1).clamp(min=0)[:, None]).flatten(1)
    pixels = math.prod(sides)
    table = chances.new_zeros(pixels * pixels)
    table.index_add_(0, (first * pixels + last).flatten(), chances.repeat_interleave(pixels))
    return table.reshape(*sides, *sides)


def _both_covered(boxes: Tensor, sides: Shape) -> Tensor:
    """A box covers two pixels if on each axis it starts at or before the earlier one and ends at
    or after the later one: a running sum of the table, read at those two places."""
    for axis, length in enumerate(sides):
        pair = boxes.movedim((axis, axis + len(sides)), (0, 1))
        pair = pair.cumsum(0).flip(1).cumsum(1).flip(1)
        along = torch.arange(length, device="cpu")
        in_order = (along[:, None] <= along).reshape(length, length, *[1] * (pair.ndim - 2))
        pair = torch.where(in_order, pair, pair.transpose(0, 1))
        boxes = pair.movedim((0, 1), (axis, axis + len(sides)))
    return boxes.reshape(math.prod(sides), -1)
