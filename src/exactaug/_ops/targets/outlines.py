"""What is left of boxes, as polygons that go through warps, crops and pastes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .motion import Motion

_SPACING, _MOST_POINTS, _BANDS = 4, 1024, 48
_POINTS_ON_A_MAP = 64
# A piece with less of its box than this is round-off.
NOTHING = 1e-9


class Outlines(NamedTuple):
    """What is left of each of N boxes, as Q pieces: the part of a polygon inside a window.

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
        """From (N, 2, 2) corners each, the boxes being inside. One of no area has no share."""
        polygons = boxes.reshape(-1, 4)[:, [[0, 1], [2, 1], [2, 3], [0, 3]]]
        shares = np.where((boxes[:, 1] > boxes[:, 0]).all(1, keepdims=True), 1.0, 0)
        return Outlines(polygons[:, None], canvases[:, None], shares)

    def joined(self, others: Sequence["Outlines"]) -> "Outlines":
        pieces, points = np.max([part.polygons.shape[1:3] for part in (self, *others)], 0)
        padded = []
        for polygons, windows, shares in (self, *others):
            at = np.arange(pieces).clip(max=shares.shape[1] - 1)
            shares = shares[:, at] * (at == np.arange(pieces))
            padded.append((_lengthened(polygons[:, at], points), windows[:, at], shares))
        return Outlines(*map(np.concatenate, zip(*padded, strict=True)))

    def taken(self, rows: np.ndarray) -> "Outlines":
        return Outlines(*(part[rows] for part in self))

    def moved(self, motion: Motion, samples: np.ndarray) -> "Outlines":
        turns = ~motion.keeps_rectangles[samples]
        polygons, _, shares = self._cut(turns[:, None]) if turns.any() else self
        canvases = motion.canvases[samples, None]
        if turns.all():
            windows = np.broadcast_to(canvases, self.windows.shape)
        else:
            windows = _overlap(_hulls(motion.projected(self.windows, samples)), canvases)
            windows[turns] = canvases[turns]
        if motion.bends and len(samples):
            flat = polygons.reshape(-1, *polygons.shape[2:])
            if motion.remaps:
                flat, shown = _remapped(flat, motion, samples.repeat(shares.shape[1]))
                shares = shares * shown.reshape(shares.shape)
            else:
                flat = _bent(flat, motion, samples.repeat(shares.shape[1]))
            polygons = flat.reshape(*shares.shape, -1, 2)
        else:
            polygons = motion.projected(polygons, samples)
        return Outlines(polygons, windows, shares * (_box_areas(self.windows) > 0))

    def pasted(self, boxes: np.ndarray, is_source: bool) -> "Outlines":
        """What is inside the boxes, or else beside, above and below them, in four pieces."""
        if is_source:
            return self._replace(windows=_overlap(self.windows, boxes[:, None]))
        (left, top), (right, bottom), far = *np.moveaxis(boxes, 0, 2), np.full(len(boxes), np.inf)
        sides = [
            [[-far, -far], [left, far]],
            [[right, -far], [far, far]],
            [[left, -far], [right, top]],
            [[left, bottom], [right, far]],
        ]
        windows = _overlap(self.windows[:, :, None], np.moveaxis(np.array(sides), 3, 0)[:, None])
        count = 4 * self.shares.shape[1]
        parts = Outlines(
            self.polygons.repeat(4, 1), windows.reshape(-1, count, 2, 2), self.shares.repeat(4, 1)
        )
        is_left = parts._cut(np.True_).shares > NOTHING
        order = np.argsort(~is_left, 1, kind="stable")[:, : is_left.sum(1).max(initial=1)]
        return Outlines(*(part[np.arange(len(order))[:, None], order] for part in parts))

    def measured(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The hull (N, 2, 2) of what is left, which share of its box that is, and its area."""
        whole = _hulls(self.polygons)
        hulls, areas = _overlap(whole, self.windows), _areas(self.polygons)
        # An upright rectangle is cut as its hull is, which is much less work.
        outer, inner = _box_areas(whole), _box_areas(hulls)
        is_slanted = areas < outer * (1 - NOTHING)
        kept = np.where(is_slanted, 1, inner / np.maximum(outer, 1e-300))
        shares, areas = self.shares * kept, areas * kept
        if (is_cut := is_slanted & (inner < outer)).any():
            polygons, _, shares = self._replace(shares=shares)._cut(is_cut)
            areas[is_cut] = _areas(polygons[is_cut])
        is_left: Any = shares > NOTHING
        # A piece that is left stands in for those that are gone.
        first = hulls[np.arange(len(hulls)), is_left.argmax(1)] * is_left.any(1)[:, None, None]
        if shares.shape[1] > 1:
            corners = np.where(is_left[..., None, None], hulls, first[:, None])
            first = _hulls(corners.reshape(len(first), 2 * shares.shape[1], 2))
        return first, shares.sum(1), (areas * is_left).sum(1)

    def _cut(self, chosen: np.ndarray | np.bool_) -> "Outlines":
        """With the `chosen` polygons cut to their windows."""
        hulls = _hulls(self.polygons)
        chosen = chosen & (_overlap(hulls, self.windows) != hulls).any((2, 3))
        if not chosen.any():
            return self
        cut = whole = self.polygons[chosen]
        for end, sign in ((0, 1), (1, -1)):
            for axis in (0, 1):
                cut = _above_zero(
                    cut, sign * (cut[..., axis] - self.windows[chosen][:, end, axis, None])
                )
        points = max(cut.shape[1], whole.shape[1])
        polygons, shares = _lengthened(self.polygons, points), self.shares.copy()
        polygons[chosen] = _lengthened(cut, points)
        shares[chosen] *= _areas(cut) / np.maximum(_areas(whole), 1e-300)
        return Outlines(polygons, self.windows, shares)


def _hulls(polygons: np.ndarray) -> np.ndarray:
    # NumPy reduces the first axis of a contiguous array much faster than one in the middle.
    points = polygons.swapaxes(0, -2).copy()
    return np.array([points.min(0), points.max(0)]).swapaxes(0, -2)


def _overlap(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.minimum(np.maximum(boxes, others[..., :1, :]), others[..., 1:, :])


def _box_areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 1, 0] - boxes[..., 0, 0]) * (boxes[..., 1, 1] - boxes[..., 0, 1])


def _areas(polygons: np.ndarray) -> np.ndarray:
    x, y = (polygons[..., axis] - polygons[..., :1, axis] for axis in (0, 1))
    return np.abs((x[..., :-1] * y[..., 1:] - x[..., 1:] * y[..., :-1]).sum(-1)) / 2


def _lengthened(polygons: np.ndarray, points: int) -> np.ndarray:
    """A copy, with the last point repeated."""
    return polygons.take(np.arange(points), -2, mode="clip")


def _above_zero(polygons: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """One step of Sutherland and Hodgman's clipping, for polygons (M, P, 2)."""
    if (is_in := heights >= 0).all():
        return polygons
    after, next_heights = np.roll(polygons, -1, 1), np.roll(heights, -1, 1)
    crosses = is_in != (next_heights >= 0)
    share = (heights / np.where(crosses, heights - next_heights, 1))[..., None]
    points = np.stack([polygons, polygons + share * (after - polygons)], 2).reshape(
        len(is_in), -1, 2
    )
    is_new = (polygons != after).any(2)
    kept = np.stack([is_in & is_new, crosses], 2).reshape(len(is_in), -1)
    counts, rows = kept.sum(1, keepdims=True).clip(min=1), np.arange(len(kept))[:, None]
    order = np.argsort(~kept, 1, kind="stable")
    return points[rows, order[rows, np.minimum(np.arange(counts.max()), counts - 1)]]


def _bent(polygons: np.ndarray, motion: Motion, samples: np.ndarray) -> np.ndarray:
    """Polygons (M, P, 2) through a field of shifts. Points along the edges follow a gentle one.
    Where it folds, and for a polygon that would need far more points than the rest, pixels tell."""
    edges = np.roll(polygons, -1, 1) - polygons
    needs = np.abs(edges).max((1, 2)) / _SPACING
    parts = max(1, int(min(needs.max(), 2 * needs.mean(), _MOST_POINTS / edges.shape[1])))
    is_traced = motion.folds[samples] | (needs > 1.5 * parts)
    steps = edges[~is_traced, :, None] * (np.arange(parts) / parts)[:, None]
    points = (polygons[~is_traced, :, None] + steps).reshape(-1, parts * edges.shape[1], 2)
    length = max(points.shape[1], (2 * _BANDS + 4) * is_traced.any())
    bent = np.empty((len(polygons), length, 2))
    bent[~is_traced] = _lengthened(motion(points, samples[~is_traced])[0], length)
    for at in np.flatnonzero(is_traced):
        bent[at] = _lengthened(_traced(polygons[at], motion, samples[at : at + 1]), length)
    return bent


def _are_between(polygon: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Whether points have some of the polygon to their left and to their right."""
    (top, bottom), after = _hulls(polygon)[:, 1], np.roll(polygon, -1, 0)
    count = int(min(2 * (bottom - top), 4096)) + 1
    levels = top + (np.arange(count)[:, None] + 0.5) * (bottom - top) / count
    crosses = (polygon[:, 1] <= levels) != (after[:, 1] <= levels)
    along = (levels - polygon[:, 1]) / np.where(crosses, after[:, 1] - polygon[:, 1], 1)
    cuts = polygon[:, 0] + along * (after[:, 0] - polygon[:, 0])
    low, high = np.where(crosses, cuts, np.inf).min(1), np.where(crosses, cuts, -np.inf).max(1)
    level = ((y - top) * (count / max(bottom - top, NOTHING))).clip(0, count - 1).astype(int)
    return (y >= top) & (y < bottom) & (x >= low[level]) & (x < high[level])


def _traced(polygon: np.ndarray, motion: Motion, sample: np.ndarray) -> np.ndarray:
    """A polygon around the pixels that show this one."""
    start = motion.projected(polygon[None], sample)[0]
    shows, first = _showing(start, motion, sample[0])
    if not shows.any():
        # It fell between the pixels, or off the canvas.
        centre = motion(_hulls(polygon).mean(0)[None, None], sample)[0][0]
        return start - _hulls(start).mean(0) + centre
    return _around(shows) + first


def _around(shows: np.ndarray) -> np.ndarray:
    """A polygon around the pixels that are true."""
    rows = np.flatnonzero(shows.any(1))
    lefts, rights = shows[rows].argmax(1), shows.shape[1] - shows[rows, ::-1].argmax(1)
    bands = np.arange(len(rows) + -len(rows) % _BANDS).clip(max=len(rows) - 1).reshape(_BANDS, -1)
    sides = []
    for edge, sign in ((lefts, -1), (rights, 1)):
        at = bands[np.arange(_BANDS), (sign * edge)[bands].argmax(1)]
        heights = [rows[0], *rows[at] + 0.5, rows[-1] + 1]
        sides.append(np.array([edge[[0, *at, -1]], heights]).T[::sign])
    return np.concatenate(sides)


def _remapped(
    polygons: np.ndarray, motion: Motion, samples: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Polygons (M, P, 2) through any map, and the share of each that shows."""
    parts = max(1, _POINTS_ON_A_MAP // polygons.shape[1])
    edges = np.roll(polygons, -1, 1) - polygons
    points = polygons[:, :, None] + edges[:, :, None] * (np.arange(parts) / parts)[:, None]
    borders, are_shown = motion(points.reshape(len(polygons), -1, 2), samples)
    length = max(borders.shape[1], 2 * _BANDS + 4)
    moved = _lengthened(borders, length)
    shares = are_shown.mean(1)
    for at, polygon in enumerate(polygons):
        shows, first = _showing(polygon, motion, samples[at])
        if not shows.any():
            # It fell between the pixels, or nothing of it shows.
            moved[at] = _lengthened(borders[at][are_shown[at] | ~are_shown[at].any()], length)
            continue
        traced = _around(shows) + first
        # Its border is more exact than its pixels are, but misses what a fold shows once more.
        if shares[at] < 1 or np.abs(_hulls(traced) - _hulls(borders[at])).max() > 1:
            moved[at] = _lengthened(traced, length)
        if shares[at] < 1:
            pixels = np.argwhere(shows)[:, ::-1] + first
            area = np.abs(motion.remaps[samples[at]].areas(pixels)).sum()
            shares[at] = min(area / max(_areas(polygon), NOTHING), 1)
    return moved, shares


def _showing(polygon: np.ndarray, motion: Motion, sample: int) -> tuple[np.ndarray, np.ndarray]:
    """Which pixels near the polygon show it, and the first of those pixels."""
    (left, top), (right, bottom) = hull = _hulls(polygon)
    x, y, first = motion.sources(hull, sample)
    shows = (x >= left) & (x < right) & (y >= top) & (y < bottom)
    x, y = x[shows], y[shows]
    shows[shows.copy()] = _are_between(polygon, x, y) & _are_between(polygon[:, ::-1], y, x)
    return shows, first
