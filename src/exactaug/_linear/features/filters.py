"""Filters from patches of the data, without labels or gradients.

The recipe is that of Coates, Lee and Ng (2011): even out the contrast, whiten, and cluster.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..._ops.randomness import private_generator

_CLUSTERING_ROUNDS = 8
# Patches with less than this share of the mean variance count as flat, and are not amplified.
_FLAT = 0.5
# Weaker responses are rounding errors in flat data, which must not be scaled up to 1.
_LEAST_RESPONSE = 0.05


class Filters(NamedTuple):
    """The response to a patch p is weight·p / √(mean(p²) + floor) + bias, about 1 in size."""

    weight: Tensor
    bias: Tensor
    floor: Tensor


def places(count: int, *sides: int) -> list[Tensor]:
    """`count` indices along each axis, always the same."""
    generator = private_generator(0)
    return [torch.randint(side, (count,), generator=generator, device="cpu") for side in sides]


def learn(
    patches: Tensor, count: int, *, damping: float, least_floor: float, is_signed: bool
) -> Filters:
    """From rows of `patches`. Whitening spares directions under `damping` of the mean variance.

    Signed patches lose their own mean, and their filters add up to zero. Magnitudes keep it, and
    the bias takes off the typical patch instead.
    """
    if is_signed:
        patches = patches - patches.mean(1, keepdim=True)
    energies = patches.square().mean(1, keepdim=True)
    floor = (_FLAT * energies.mean()).clamp(min=least_floor)
    patches = patches * (energies + floor).rsqrt()
    typical = patches.mean(0) * (not is_signed)
    patches = patches - typical

    values, vectors = torch.linalg.eigh((patches.T @ patches).double() / len(patches))
    gains = (values.clamp(min=0) + damping * values.mean() + 1e-12).rsqrt()
    whitening = ((vectors * gains) @ vectors.T).float()
    weight = _axes(patches @ whitening, count) @ whitening
    if is_signed:
        weight = weight - weight.mean(1, keepdim=True)
    weight = weight / weight.norm(dim=1).mean().clamp(min=1e-12)
    weight = weight / (patches @ weight.T).square().mean().sqrt().clamp(min=_LEAST_RESPONSE)
    return Filters(weight, -weight @ typical, floor)


def _axes(rows: Tensor, count: int) -> Tensor:
    """Spherical k-means that counts a row and its negative as one, as rectifying both ways does."""
    chances = rows.norm(dim=1) + 1e-9
    first = torch.multinomial(chances, count, count > len(rows), generator=private_generator(0))
    axes = normalize(rows[first])
    for _ in range(_CLUSTERING_ROUNDS):
        along = rows @ axes.T
        nearest = along.abs().argmax(1)
        axes = normalize(axes.index_add(0, nearest, rows * along.gather(1, nearest[:, None])))
    return axes
