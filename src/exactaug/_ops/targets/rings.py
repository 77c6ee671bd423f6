"""Arithmetic on closed polygons of any lengths, whose points lie in one array."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

# A cut leaves a spike of at most a window's four corners, and each round takes one from its tip.
_MOST_ROUNDS = 8


def ragged_range(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The whole numbers from each of `starts`, so many as its length, one run after another."""
    firsts = lengths.cumsum() - lengths
    return np.arange(lengths.sum()) + (starts - firsts).repeat(lengths)


class Rings(NamedTuple):
    points: np.ndarray
    """(V, 2), ring after ring. A ring's last point is joined to its first."""
    lengths: np.ndarray
    """(R,), which may be 0."""

    @staticmethod
    def of(polygons: Sequence[np.ndarray]) -> "Rings":
        lengths = np.array([len(polygon) for polygon in polygons], int)
        return Rings(np.concatenate([np.zeros((0, 2)), *polygons]), lengths)

    @property
    def starts(self) -> np.ndarray:
        return self.lengths.cumsum() - self.lengths

    @property
    def numbers(self) -> np.ndarray:
        """(V,), the ring of each point."""
        return np.arange(len(self.lengths)).repeat(self.lengths)

    @property
    def following(self) -> np.ndarray:
        """(V,), the place of the point after each."""
        places = np.arange(1, len(self.points) + 1)
        lengths = self.lengths[self.lengths > 0]
        places[lengths.cumsum() - 1] -= lengths
        return places

    def each(self) -> list[np.ndarray]:
        return np.split(self.points, self.lengths.cumsum())[:-1]

    def taken(self, rings: np.ndarray) -> "Rings":
        lengths = self.lengths[rings]
        return Rings(self.points[ragged_range(self.starts[rings], lengths)], lengths)

    def joined(self, others: Sequence["Rings"]) -> "Rings":
        return Rings(*map(np.concatenate, zip(self, *others, strict=True)))

    def areas(self) -> np.ndarray:
        """The shoelace formula, from each first point so that large coordinates lose no digits."""
        numbers = self.numbers
        here = self.points - self.points[self.starts[numbers]]
        there = here[self.following]
        doubled = here[:, 0] * there[:, 1] - there[:, 0] * here[:, 1]
        return np.abs(np.bincount(numbers, doubled, len(self.lengths))) / 2

    def hulls(self) -> np.ndarray:
        """(R, 2, 2), the rectangle around each ring, or zeros for one with no points."""
        hulls = np.zeros((len(self.lengths), 2, 2))
        has_points = self.lengths > 0
        for end, extreme in enumerate((np.minimum, np.maximum)):
            hulls[has_points, end] = extreme.reduceat(self.points, self.starts[has_points])
        return hulls

    def subdivided(self, longest: float) -> "Rings":
        """With each edge cut into equal parts that are no longer than this along either axis."""
        edges = self.points[self.following] - self.points
        parts = np.ceil(np.abs(edges).max(1, initial=0) / longest).clip(min=1).astype(int)
        fractions = ragged_range(np.zeros_like(parts), parts) / parts.repeat(parts)
        points = self.points.repeat(parts, 0) + edges.repeat(parts, 0) * fractions[:, None]
        return Rings(points, self._counted(parts))

    def kept(self, is_kept: np.ndarray) -> "Rings":
        """With only some of the points."""
        return Rings(self.points[is_kept], self._counted(is_kept))

    def _counted(self, counts: np.ndarray) -> np.ndarray:
        """(R,), the sums of a whole number for each point."""
        return np.bincount(self.numbers, counts, len(self.lengths)).astype(int)

    def clipped(self, windows: np.ndarray) -> "Rings":
        """What lies inside the `windows` (R, 2, 2), by Sutherland and Hodgman's method. Where a
        ring falls into parts, edges along the window's border join them, and enclose nothing."""
        rings = self
        for end, sign in ((0, 1), (1, -1)):
            for axis in (0, 1):
                rings = rings._cut(windows[:, end, axis].repeat(rings.lengths), axis, sign)
        return rings

    def _cut(self, limits: np.ndarray, axis: int, sign: int) -> "Rings":
        """What lies beyond each point's limit on the axis, on the side that `sign` says."""
        heights = sign * (self.points[:, axis] - limits)
        is_inside = heights >= 0
        if is_inside.all():
            return self
        following = self.following
        edges = np.flatnonzero(is_inside != is_inside[following])
        starts = self.points[edges]
        shares = heights[edges] / (heights[edges] - heights[following[edges]])
        crossings = starts + shares[:, None] * (self.points[following[edges]] - starts)
        crossings[:, axis] = limits[edges]

        # Each edge gives its first point if that is inside, and then the point where it crosses.
        counts = is_inside.astype(int)
        counts[edges] += 1
        points = self.points.repeat(counts, 0)
        points[counts.cumsum()[edges] - 1] = crossings
        return Rings(points, self._counted(counts))

    def without_spikes(self) -> "Rings":
        """Without repeated points, and without those where a ring turns back along an axis."""
        rings = self
        for _ in range(_MOST_ROUNDS):
            rings = rings.kept((rings.points != rings.points[rings.following]).any(1))
            following = rings.following
            edges = rings.points[following] - rings.points
            turns_back = (edges * edges[following]).sum(1) < 0
            is_along_an_axis = ((edges == 0) & (edges[following] == 0)).any(1)
            is_tip = np.zeros(len(edges), bool)
            is_tip[following] = turns_back & is_along_an_axis
            if not is_tip.any():
                break
            rings = rings.kept(~is_tip)
        return rings

    def paint(self, planes: Sequence[np.ndarray]) -> np.ndarray:
        """In each ring's plane (H, W) of bytes, set the pixels whose centres it encloses, and
        return how many those are. The rings must lie within their planes."""
        corners = np.ceil(self.hulls() - 0.5).astype(int)
        sizes = corners[:, 1] - corners[:, 0]
        areas = sizes.prod(1)
        firsts = areas.cumsum() - areas

        # Where each edge crosses the middle of each row of pixels.
        ends = self.points[self.following]
        from_row = np.ceil(self.points[:, 1] - 0.5).astype(int)
        to_row = np.ceil(ends[:, 1] - 0.5).astype(int)
        counts = np.abs(to_row - from_row)
        rows = ragged_range(np.minimum(from_row, to_row), counts)
        x, y = self.points.repeat(counts, 0).T
        across, down = (ends - self.points).repeat(counts, 0).T
        columns = np.ceil(x + (rows + 0.5 - y) * across / down - 0.5).astype(int)

        # The pixels of all the rings' rectangles are numbered through. Each crossing toggles.
        rings = self.numbers.repeat(counts)
        left, top = corners[rings, 0].T
        widths = sizes[rings, 0]
        toggles = np.sort(firsts[rings] + (rows - top) * widths + (columns - left).clip(0, widths))
        stops = self._counted(counts).cumsum().tolist()
        start = 0
        for plane, ((left, top), (right, bottom)), first, stop in zip(
            planes, corners.tolist(), firsts.tolist(), stops, strict=True
        ):
            if stop > start:
                window = plane[top:bottom, left:right]
                runs = np.diff(toggles[start:stop], prepend=first, append=first + window.size)
                window |= pixels_of_runs(runs).reshape(window.shape)
            start = stop
        return np.bincount(rings[::2], toggles[1::2] - toggles[::2], len(self.lengths))


def pixels_of_runs(runs: np.ndarray) -> np.ndarray:
    """Bytes that are 0 and 1 in turn, for so many pixels as each run has."""
    return (np.arange(len(runs)) % 2).astype(np.uint8).repeat(runs)
