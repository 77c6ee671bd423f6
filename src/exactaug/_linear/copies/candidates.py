"""For each picture, those that it may be a copy of, with the warp that would make it so.

A disc in the middle of each picture is read along rings, and each ring as a Fourier series. A turn
only changes the phases, and a flip conjugates them. So the magnitudes find the neighbours, and the
phases then give the angle. Shifts and crops are covered by reading other discs of one of the two.
"""

import itertools
import math
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, normalize

_SIDE, _RINGS, _HARMONICS, _ANGLES = 16, 5, 7, 32
_RADIUS = 0.38  # in sides
_SCALES, _SHIFT = (1, 0.84, 0.7), 0.07
_SHORTLISTED, _KEPT = 48, 28
_PAIRS_AT_ONCE = 2**22


class Candidates(NamedTuple):
    """For Q pictures, their K best: the `rows`, and the `warps` (Q, K, 2, 3) from a candidate's
    coordinates to the picture's. Those are in sides, from the centre."""

    rows: Tensor
    warps: Tensor


@cache
def _discs() -> Tensor:
    """(V, 3): the centre's x and y, and the scale. The first is the one in the middle."""
    discs = []
    for scale in _SCALES:
        shift = _SHIFT + (1 - scale) * _RADIUS / 4
        discs += [(x * shift, y * shift, scale) for x, y in itertools.product((0, -1, 1), repeat=2)]
    return torch.tensor(discs, dtype=torch.float32, device="cpu")


@cache
def _readers() -> Tensor:
    """(pixels, V, rings, harmonics, 2): what each pixel adds to each coefficient."""
    with torch.device("cpu"), torch.inference_mode(False):
        places = (torch.arange(_SIDE, dtype=torch.float32) + 0.5) / _SIDE - 0.5
        pixels = torch.complex(*torch.meshgrid(places, places, indexing="xy")).flatten()
        radii = (torch.arange(_RINGS, dtype=torch.float32) + 0.5) / _RINGS * _RADIUS
        turns = torch.exp(2j * math.pi * torch.arange(_ANGLES, dtype=torch.float32) / _ANGLES)
        x, y, scales = _discs().T[..., None, None]
        points = torch.complex(x, y) + scales * radii[:, None] * turns
        distances = (pixels[:, None, None, None] - points).abs() * _SIDE
        weights = normalize(torch.exp(-((distances / scales) ** 2)), 1, 0)
        # A ring counts as its length does, and the disc's mean not at all.
        lengths = (radii / radii.sum())[:, None]
        weights -= (weights.mean(3, keepdim=True) * lengths).sum(2, keepdim=True)
        series = torch.fft.rfft(weights * lengths.sqrt())[..., :_HARMONICS]
        series[..., 1:] *= math.sqrt(2)  # each stands for its negative frequency too
        return torch.view_as_real(series).contiguous()


def _coefficients(thumbnails: Tensor, discs: slice) -> Tensor:
    """(N, V, rings, harmonics), of unit length for each disc."""
    readers = _readers()[:, discs]
    small = adaptive_avg_pool2d(thumbnails.float(), _SIDE).flatten(1)
    found = normalize((small @ readers.flatten(1)).unflatten(1, (readers.shape[1], -1)), dim=2)
    return torch.view_as_complex(found.unflatten(2, readers.shape[2:]))


def middles(thumbnails: Tensor) -> Tensor:
    """(N, rings, harmonics): the coefficients of the disc in the middle of each."""
    return torch.cat([_coefficients(part, slice(1))[:, 0] for part in thumbnails.split(1024)])


def magnitudes(coefficients: Tensor) -> Tensor:
    """Roots keep the few large ones from deciding alone."""
    return normalize(coefficients.abs().sqrt().flatten(-2), dim=-1)


def candidates(thumbnails: Tensor, rows: Tensor, among: Tensor, of_all: Tensor) -> Candidates:
    """For the pictures at `rows`, the best of those at `among`. `of_all` are the `middles`."""
    step = max(1, _PAIRS_AT_ONCE // (max(len(among), 1024) * len(_discs())))
    others = of_all[among]
    points = magnitudes(others)
    parts = []
    for part in rows.split(step):
        own = _coefficients(thumbnails[part], slice(None))
        likeness = (magnitudes(own) @ points.T).amax(1)
        likeness[part[:, None] == among] = -1
        shortlist = likeness.topk(min(_SHORTLISTED, len(among) - 1)).indices
        scores, warps = _best_warps(own, others[shortlist])
        order = scores.argsort(descending=True)[:, :_KEPT]
        warps = warps.take_along_dim(order[..., None, None], 1)
        parts.append((among[shortlist.gather(1, order)], warps))
    return Candidates(*map(torch.cat, zip(*parts, strict=True)))


def _best_warps(own: Tensor, others: Tensor) -> tuple[Tensor, Tensor]:
    """The greatest correlation (Q, K) over the discs, angles and flips, and its warp."""
    both = torch.stack([others.conj(), others], 2)
    products = torch.view_as_real(torch.einsum("qvrh,qkfrh->qkvfh", own, both).contiguous())
    angles = 2 * math.pi * torch.arange(_ANGLES, dtype=torch.float32, device="cpu") / _ANGLES
    phases = torch.arange(_HARMONICS, device="cpu")[:, None] * angles
    waves = torch.stack([phases.cos(), -phases.sin()], 1).flatten(0, 1)
    scores, best = (products.flatten(-2) @ waves).flatten(2).max(2)
    disc, is_flipped, turn = torch.unravel_index(best, (len(_discs()), 2, _ANGLES))
    x, y, scale = _discs()[disc].unbind(2)
    cos, sin = scale * angles[turn].cos(), scale * angles[turn].sin()
    mirror = 1 - 2 * is_flipped
    warps = torch.stack([cos, -sin * mirror, x, sin, cos * mirror, y], 2)
    return scores, warps.unflatten(2, (2, 3))
