"""What is left of boxes, as polygons that go through warps, crops and pastes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .bending import bent, remapped
from .motion import Motion
from .polygons import clipped, lengthened, polygon_areas
from .rectangles import box_areas, have_area, hulls_of, overlap, surroundings

# A piece with less of its box than this is round-off.
NOTHING = 1e-9
_NOT_ZERO = 1e-300
# Of (left, top, right, bottom), the x and the y of each corner.
CORNERS = [[0, 1], [2, 1], [2, 3], [0, 3]]


class Remains(NamedTuple):
    """What is left of each of N boxes."""

    boxes: np.ndarray
    """(N, 2, 2), the rectangle around it."""
    shares: np.ndarray
    """(N,), how much of the original box it is."""
    areas: np.ndarray
    """(N,), in the output's pixels."""


class Outlines(NamedTuple):
    """N boxes, as Q pieces each. A piece is the part of a polygon that lies inside a window.

    A crop, a flip or a resize only moves and narrows the window. A polygon is cut when a warp is
    about to turn it. So a box is the clipped hull of its outline, whatever follows a rotation.
    """

    polygons: np.ndarray
    """(N, Q, P, 2)."""
    windows: np.ndarray
    """(N, Q, 2, 2), the least and the greatest x and y."""
    shares: np.ndarray
    """(N, Q), how much of the box the whole polygon is."""

    @staticmethod
    def of(boxes: np.ndarray, canvases: np.ndarray) -> "Outlines":
        """The `boxes` (N, 2, 2) must lie inside their `canvases`. One of no area has no share."""
        polygons = boxes.reshape(-1, 4)[:, CORNERS]
        shares = have_area(boxes).astype(float)
        return Outlines(polygons[:, None], canvases[:, None], shares[:, None])

    @staticmethod
    def of_corners(corners: np.ndarray, canvases: np.ndarray) -> "Outlines":
        """For `corners` (N, 4, 2) that may stick out. What lies inside counts as the whole."""
        shares = np.ones((len(corners), 1))
        polygons, windows, _ = Outlines(corners[:, None], canvases[:, None], shares).cut()
        return Outlines(polygons, windows, shares * (polygon_areas(polygons) > 0))

    def joined(self, others: Sequence["Outlines"]) -> "Outlines":
        parts = [self, *others]
        pieces, points = np.max([part.polygons.shape[1:3] for part in parts], 0)
        padded = [part._padded(pieces, points) for part in parts]
        return Outlines(*map(np.concatenate, zip(*padded, strict=True)))

    def _padded(self, pieces: int, points: int) -> "Outlines":
        """Added pieces repeat the last one, and have no share."""
        numbers = np.arange(pieces)
        repeated = numbers.clip(max=self.shares.shape[1] - 1)
        polygons = lengthened(self.polygons[:, repeated], points)
        shares = self.shares[:, repeated] * (repeated == numbers)
        return Outlines(polygons, self.windows[:, repeated], shares)

    def taken(self, rows: np.ndarray) -> "Outlines":
        return Outlines(self.polygons[rows], self.windows[rows], self.shares[rows])

    def moved(self, motion: Motion, samples: np.ndarray) -> "Outlines":
        is_turned = ~motion.keeps_rectangles[samples]
        polygons, _, shares = self.cut(is_turned[:, None]) if is_turned.any() else self
        shares = shares * (box_areas(self.windows) > 0)

        canvases = motion.canvases[samples, None]
        if is_turned.all():
            windows = np.broadcast_to(canvases, self.windows.shape)
        else:
            windows = overlap(hulls_of(motion.projected(self.windows, samples)), canvases)
            windows[is_turned] = canvases[is_turned]

        if motion.field is None or not len(samples):
            return Outlines(motion.projected(polygons, samples), windows, shares)
        pieces = polygons.reshape(-1, *polygons.shape[2:])
        piece_samples = samples.repeat(shares.shape[1])
        if motion.remaps:
            pieces, shown = remapped(pieces, motion, piece_samples)
            shares = shares * shown.reshape(shares.shape)
        else:
            pieces = bent(pieces, motion, piece_samples)
        return Outlines(pieces.reshape(*shares.shape, -1, 2), windows, shares)

    def pasted(self, boxes: np.ndarray, is_source: bool) -> "Outlines":
        """What lies inside the `boxes` if the image `is_source`, and else what lies outside."""
        if is_source:
            return self._replace(windows=overlap(self.windows, boxes[:, None]))
        windows = overlap(self.windows[:, :, None], surroundings(boxes)[:, None])
        windows = windows.reshape(-1, 4 * self.shares.shape[1], 2, 2)
        split = Outlines(self.polygons.repeat(4, 1), windows, self.shares.repeat(4, 1))

        # Pieces that are gone are dropped, or every paste would make four times as many.
        is_left = split.cut().shares > NOTHING
        most_left = is_left.sum(1).max(initial=1)
        order = np.argsort(~is_left, 1, kind="stable")[:, :most_left]
        rows = np.arange(len(order))[:, None]
        return Outlines(*(part[rows, order] for part in split))

    def measured(self) -> Remains:
        whole_hulls = hulls_of(self.polygons)
        hulls = overlap(whole_hulls, self.windows)
        areas = polygon_areas(self.polygons)

        # An upright rectangle is cut as its hull is, which is much less work.
        area_before = box_areas(whole_hulls)
        area_after = box_areas(hulls)
        is_slanted = areas < area_before * (1 - NOTHING)
        kept = np.where(is_slanted, 1, area_after / np.maximum(area_before, _NOT_ZERO))
        shares = self.shares * kept
        areas = areas * kept
        needs_cutting = is_slanted & (area_after < area_before)
        if needs_cutting.any():
            polygons, _, shares = self._replace(shares=shares).cut(needs_cutting)
            areas[needs_cutting] = polygon_areas(polygons[needs_cutting])

        is_left = shares > NOTHING
        return Remains(_around_all(hulls, is_left), shares.sum(1), (areas * is_left).sum(1))

    def cut(self, chosen: np.ndarray | np.bool_ = np.True_) -> "Outlines":
        """With the `chosen` polygons cut to their windows."""
        hulls = hulls_of(self.polygons)
        reaches_outside = (overlap(hulls, self.windows) != hulls).any((2, 3))
        chosen = chosen & reaches_outside
        if not chosen.any():
            return self
        whole = self.polygons[chosen]
        cut = clipped(whole, self.windows[chosen])
        points = max(cut.shape[1], whole.shape[1])
        polygons = lengthened(self.polygons, points)
        polygons[chosen] = lengthened(cut, points)
        shares = self.shares.copy()
        shares[chosen] *= polygon_areas(cut) / np.maximum(polygon_areas(whole), _NOT_ZERO)
        return Outlines(polygons, self.windows, shares)


def _around_all(hulls: np.ndarray, is_left: Any) -> np.ndarray:
    """The rectangle around those of the `hulls` (N, Q, 2, 2) that are left, or else zeros."""
    count, pieces = is_left.shape
    first_left = hulls[np.arange(count), is_left.argmax(1)] * is_left.any(1)[:, None, None]
    if pieces == 1:
        return first_left
    # A piece that is left stands in for those that are gone.
    corners = np.where(is_left[..., None, None], hulls, first_left[:, None])
    return hulls_of(corners.reshape(count, 2 * pieces, 2))
