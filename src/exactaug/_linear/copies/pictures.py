"""Copies of a picture after saving, scaling, shifting, cropping, flipping, turning or a change of
exposure.

Two pictures are aligned by an affine warp, and then their fine detail is compared. Simple shapes,
such as two strokes of a pen, match well without being copies. So a copy must also match far better
than the picture's other neighbours do.
"""

import math
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from ..._core.tensors import Shape
from ..._kernels.pool import on_threads
from .candidates import candidates, magnitudes, middles
from .leaves import trees

_LEAST_SIDE, _SIDE = 16, 32
# A mismatch is 1 less the correlation of the fine detail.
_MOST_MISMATCH, _LEAST_GAP = 0.25, 3
_PERFECT, _OF_RESAMPLING = 0.001, 0.01
_CAUTION = 1.3
_MISSES_TO_STOP, _MISSES_TO_COMPARE, _PICTURES_FOR_THE_BAR = 2, 4, 31
# The corners are left out, since a turn fills those with black.
_RADIUS_COMPARED, _LEAST_OVERLAP = 0.42, 0.45
_MOST_STRETCH = 1.8
_LEAF, _TREES = 2048, 3
_ALWAYS_SEARCHED, _TRIED_FIRST, _FEWEST_TO_GO_ON = 600, 200, 3


def are_pictures(shape: Shape) -> bool:
    """Whether samples of this shape have enough detail for an alignment to prove anything."""
    return len(shape) == 3 and min(shape[1:]) >= _LEAST_SIDE


def shape_to_search(fitted: Shape, stored_side: int) -> Shape:
    """Pictures that are fitted smaller than they are stored keep more detail for the search."""
    side = min(stored_side, _SIDE)
    return (fitted[0], side, side) if side >= _LEAST_SIDE and side > min(fitted[1:]) else fitted


def thumbnails(images: Tensor) -> Tensor:
    """(N, S, S), grey, and in bytes."""
    side = min(_SIDE, max(images.shape[2:]))
    if images.dtype == torch.uint8 and images.shape[1:] == (1, side, side):
        return images[:, 0].cpu()
    parts = []
    for part in images.detach().split(max(1, 2**20 // math.prod(images.shape[1:]))):
        grey = part.float().mean(1, keepdim=True)
        if grey.shape[2:] != (side, side):
            grey = interpolate(grey, side, mode="bilinear", antialias=True)
        grey -= grey.amin((2, 3), keepdim=True)
        grey *= 255 / grey.amax((2, 3), keepdim=True)
        parts.append(grey[:, 0].nan_to_num_(0, 0, 0).round_().byte().cpu())
    return torch.cat(parts)


def aligned_copies(pictures: Tensor) -> np.ndarray:
    """Links among distinct `thumbnails`. Of many, some are tried first, and the rest only if
    copies are not rare."""
    of_all = middles(pictures)
    order = np.random.default_rng(0).permutation(len(pictures))
    links: list[tuple[int, int]] = []
    for number, leaves in enumerate(trees(magnitudes(of_all), _LEAF, _TREES)):
        search = _Search(pictures, of_all, leaves)
        bar = search.bar(order < _PICTURES_FOR_THE_BAR)
        if number == 0 and len(pictures) > _ALWAYS_SEARCHED:
            links += search.links(order < _TRIED_FIRST, bar)
            if len(dict(links)) < _FEWEST_TO_GO_ON:
                break
        links += search.links(order >= 0, bar)
    return np.array(links, np.int64).reshape(-1, 2).T


class _Search:
    """Pictures are compared with the others of their leaf."""

    def __init__(self, pictures: Tensor, of_all: Tensor, leaves: Tensor) -> None:
        self._pictures = pictures
        self._pixels = pictures.numpy()
        self._of_all = of_all
        self._leaves = leaves

    def bar(self, is_asked: np.ndarray) -> float:
        """The most mismatch that a copy may have, by what these pictures' neighbours reach."""
        reached = []
        for shortlist in self._shortlists(is_asked):
            _, mismatches = self._aligned(*shortlist, _MOST_MISMATCH)
            reached.append(mismatches[_ahead_of_a_gap(mismatches, _MOST_MISMATCH)])
        return min(_MOST_MISMATCH, float(_well_ahead_of(np.median(reached))))

    def links(self, is_asked: np.ndarray, bar: float) -> list[tuple[int, int]]:
        shortlists = list(self._shortlists(is_asked))
        found = on_threads(lambda at: self._copies(*shortlists[at], bar), range(len(shortlists)))
        return [link for links in found for link in links]

    def _shortlists(self, is_asked: np.ndarray) -> Iterator[tuple[int, list[int], np.ndarray]]:
        for leaf in self._leaves:
            rows = leaf[is_asked[leaf.numpy()]]
            if len(rows):
                others, warps = candidates(self._pictures, rows, leaf, self._of_all)
                yield from zip(rows.tolist(), others.tolist(), warps.numpy(), strict=True)

    def _copies(
        self, row: int, others: list[int], warps: np.ndarray, bar: float
    ) -> list[tuple[int, int]]:
        ranked, mismatches = self._aligned(row, others, warps, bar)
        return [(row, other) for other in ranked[: _ahead_of_a_gap(mismatches, bar)].tolist()]

    def _aligned(
        self, row: int, others: list[int], warps: np.ndarray, bar: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Aligns the candidates in turn, until a few have missed the bar. Returns those and their
        mismatches, with the least first."""
        mismatches = []
        misses = 0
        for other, warp in zip(others, warps, strict=True):
            mismatches.append(_mismatch(self._pixels[row], self._pixels[other], warp))
            misses += mismatches[-1] > bar
            if misses == (_MISSES_TO_STOP if misses == len(mismatches) else _MISSES_TO_COMPARE):
                break
        order = np.argsort(mismatches)
        return np.array(others)[order], np.array(mismatches)[order]


def _well_ahead_of(mismatches: Any) -> Any:
    """The better other pictures match, the simpler the shapes are, and the wider a gap must be."""
    return np.maximum(mismatches, 0) ** _CAUTION / _LEAST_GAP


def _ahead_of_a_gap(mismatches: np.ndarray, bar: float) -> int:
    """How many of these rising mismatches pass the bar, and lie well ahead of the rest."""
    # Unless the pixels are the same, a match that is closer than resampling leaves is luck.
    believed = np.where(mismatches <= _PERFECT, _PERFECT, mismatches.clip(min=_OF_RESAMPLING))
    has_gap = believed[:-1] <= _well_ahead_of(mismatches[1:])
    ends = np.flatnonzero(has_gap & (mismatches[:-1] <= bar))
    return int(ends[-1]) + 1 if len(ends) else 0


def _mismatch(picture: np.ndarray, other: np.ndarray, start: np.ndarray) -> float:
    """1 less the correlation of their fine detail, once they are aligned. `start` is a first warp
    from the other's coordinates to the picture's, in sides from the centre."""
    import cv2  # which `import exactaug` need not wait for

    side = len(picture)
    centre = (side - 1) / 2
    warp = start.copy()
    warp[:, 2] = side * start[:, 2] + centre * (1 - start[:, :2].sum(1))
    picture, other = picture.astype(np.float32), other.astype(np.float32)
    disc = _disc(side)
    rounds = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 12, 1e-3)
    try:
        _, warp = cv2.findTransformECC(other, picture, warp, cv2.MOTION_AFFINE, rounds, disc, 3)
    except cv2.error:  # how it says that they do not converge
        return 1.0
    most, least = np.linalg.svd(warp[:, :2], compute_uv=False)
    if not most < _MOST_STRETCH * least:
        return 1.0
    flags = cv2.WARP_INVERSE_MAP | cv2.INTER_CUBIC
    moved = cv2.warpAffine(picture, warp, other.shape, None, flags, cv2.BORDER_REPLICATE)
    overlap = cv2.warpAffine(disc, warp, other.shape, None, cv2.WARP_INVERSE_MAP) & disc
    if overlap.sum() < _LEAST_OVERLAP * disc.sum():
        return 1.0
    first, second = (
        (cv2.GaussianBlur(each, (0, 0), 0.6) - cv2.GaussianBlur(each, (0, 0), 1.5))[overlap > 0]
        for each in (moved, other)
    )
    lengths = math.sqrt(float(first @ first) * float(second @ second))
    return 1 - max(0, float(first @ second) / lengths) if lengths > 1 else 1.0


@cache
def _disc(side: int) -> np.ndarray:
    places = (np.arange(side) + 0.5) / side - 0.5
    return (np.hypot(places, places[:, None]) < _RADIUS_COMPARED).astype(np.uint8)
