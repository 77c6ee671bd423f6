"""Where a field of shifts takes points, if the field may be any map: a mirror, a swirl, or tiles
that are torn apart. Nothing is assumed but that it is smooth between its tears.

The field says which position each output pixel reads, so it has to be inverted. Around each pixel
it is taken to be affine, and Newton's method steps from pixel to pixel. It starts from those nodes
of a coarse grid that read nearest to the point. Positions are (x, y), with a pixel's centre at
whole numbers.
"""

from functools import cached_property
from typing import Any

import numpy as np

_NODES_A_SIDE = 48
_STARTS = 4
# Points count as dense if there is one for so many pixels around them.
_SPARSEST = 64
_NEWTON_STEPS = 8
# A pixel reaches half a pixel from its centre. A curved map leaves gaps between those reaches.
_LONGEST_OFFSET = 0.75
_LEAST_DETERMINANT = 1e-6


class Remap:
    """The inverse of the `shifts` (2, H, W) of one sample."""

    def __init__(self, shifts: np.ndarray) -> None:
        self._shifts = shifts
        self._last = np.array(shifts.shape[:0:-1]) - 1
        axes = [np.linspace(0, last, min(last + 1, _NODES_A_SIDE)) for last in self._last]
        self._nodes = np.stack(np.meshgrid(*axes), 2).reshape(-1, 2).round().astype(int)
        self._node_sources = self._sources(self._nodes)

    def mirrors(self) -> bool:
        """Whether most of what shows is a mirror image."""
        shows = ((self._node_sources > -1) & (self._node_sources < self._last + 1)).all(1)
        return bool(np.sign(self.areas(self._nodes[shows])).sum() < 0)

    def areas(self, pixels: np.ndarray) -> np.ndarray:
        """The area of the input that each of the `pixels` (M, 2) shows; negative if mirrored."""
        return _cross(*self._slopes(pixels))

    def places(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where the input's `points` (M, 2) go, and whether each shows there."""
        places = np.full(points.shape, np.nan)
        shows = np.zeros(len(points), bool)
        finite = np.flatnonzero(np.isfinite(points).all(1))
        if len(finite):
            places[finite], shows[finite] = self._solved(points[finite])
        return places, shows

    def _solved(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        pixels = self._starts(points)
        starts = pixels.shape[1]
        pixels = pixels.reshape(-1, 2)
        wanted = points.repeat(starts, 0)
        places = np.zeros(wanted.shape)
        misses = np.full(len(wanted), np.inf)
        rows = np.arange(len(wanted))
        for _ in range(_NEWTON_STEPS):
            offsets = self._offsets(pixels, wanted[rows])
            lengths = np.abs(offsets).max(1)
            reached = pixels + offsets
            is_better = lengths < misses[rows]
            places[rows[is_better]] = reached[is_better]
            misses[rows[is_better]] = lengths[is_better]
            following = reached.round().clip(0, self._last).astype(int)
            has_moved = (following != pixels).any(1)
            if not has_moved.any():
                break
            rows = rows[has_moved]
            pixels = following[has_moved]
        best = misses.reshape(-1, starts).argmin(1) + starts * np.arange(len(points))
        return places[best], misses[best] <= _LONGEST_OFFSET

    def _starts(self, points: np.ndarray) -> np.ndarray:
        """(M, starts, 2), the nodes that read nearest to each point."""
        if len(points) > max(len(self._nodes), np.prod(np.ptp(points, axis=0)) / _SPARSEST):
            return self._readers(points)[:, None]
        _, nearest = self._tree.query(points, min(_STARTS, len(self._nodes)))
        return self._nodes[nearest.reshape(len(points), -1)]

    def _readers(self, points: np.ndarray) -> np.ndarray:
        """(M, 2), a pixel that reads near each of very many points. Every pixel marks the place
        that it reads, and a place with no mark takes the nearest."""
        from scipy.ndimage import distance_transform_edt

        width = self._last[0] + 1
        pixels = np.stack(np.divmod(np.arange(self._shifts[0].size), width)[::-1], 1)
        wanted = points.round().astype(int)
        least = wanted.min(0)
        size = wanted.max(0) - least + 1
        read = self._sources(pixels).round().astype(int) - least
        are_near = ((read >= 0) & (read < size)).all(1)
        marks = np.full(size, -1)
        marks[*read[are_near].T] = np.flatnonzero(are_near)
        nearest = distance_transform_edt(marks < 0, return_distances=False, return_indices=True)
        return pixels[marks[*nearest[:, *(wanted - least).T]]]

    @cached_property
    def _tree(self) -> Any:
        from scipy.spatial import KDTree  # which `import exactaug` must not load

        return KDTree(self._node_sources, balanced_tree=False, compact_nodes=False)

    def _offsets(self, pixels: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """From each pixel to where its own affine map reads `wanted`, by Cramer's rule."""
        along_x, along_y = self._slopes(pixels)
        gaps = wanted - self._sources(pixels)
        determinants = _cross(along_x, along_y)[:, None]
        # Where many pixels read one position there is no slope to go by.
        is_regular = np.abs(determinants) > _LEAST_DETERMINANT
        products = np.stack([_cross(gaps, along_y), _cross(along_x, gaps)], 1)
        return np.divide(products, determinants, out=gaps, where=is_regular)

    def _slopes(self, pixels: np.ndarray) -> list[np.ndarray]:
        """How the position that is read changes along x and along y, as (M, 2) each.

        Of the differences to the two neighbours the shorter counts, since the other may span a
        tear.
        """
        here = self._sources(pixels)
        slopes = []
        for axis, step in enumerate(np.eye(2, dtype=int)):
            ahead = self._sources((pixels + step).clip(0, self._last)) - here
            behind = here - self._sources((pixels - step).clip(0, self._last))
            is_ahead = np.square(ahead).sum(1) < np.square(behind).sum(1)
            is_ahead = (is_ahead | (pixels[:, axis] == 0)) & (pixels[:, axis] < self._last[axis])
            slope = np.where(is_ahead[:, None], ahead, behind)
            slopes.append(slope if self._last[axis] else slope + step)
        return slopes

    def _sources(self, pixels: np.ndarray) -> np.ndarray:
        places = pixels[:, 1] * self._shifts.shape[2] + pixels[:, 0]
        return pixels + self._shifts.reshape(2, -1).take(places, 1).T


def _cross(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return first[:, 0] * second[:, 1] - first[:, 1] * second[:, 0]
