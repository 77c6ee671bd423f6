"""The geometry of instances: points and polygons through a warp, and what is left of them.

It is NumPy's work, in float64, since the arrays are tiny. Pixel (i, j) covers [j, j+1) × [i, i+1).
"""

from typing import NamedTuple

import numpy as np

from ..resampling import Warp

_NEWTON_STEPS, _MOST_POINTS, _EYE = 20, 1024, np.eye(2)
# A piece with less of its box than this is round-off.
NOTHING = 1e-9


class Motion:
    """Where a warp takes the points of each sample."""

    def __init__(self, warp: Warp) -> None:
        matrices = warp.matrices.detach().cpu().numpy()
        backwards = np.tile(np.eye(3), (len(matrices), 1, 1))
        backwards[:, : matrices.shape[1]] = matrices
        # The adjugate, which is the inverse up to a factor, and exists for any matrix.
        self._forwards = np.cross(backwards[:, [1, 2, 0]], backwards[:, [2, 0, 1]]).swapaxes(1, 2)
        self._shifts = None if warp.shifts is None else warp.shifts.detach().cpu().numpy()
        self.canvas = np.array([[0, 0], warp.sampling.size[::-1]], float)
        self.bends = self._shifts is not None
        depths = backwards[:, 2] @ [*self.canvas[1] / 2, 1]
        self.mirrors = np.linalg.det(backwards) * depths < 0
        is_zero = (
            np.abs(backwards) <= 1e-12 * np.abs(backwards[:, :2, :2]).max((1, 2))[:, None, None]
        )
        is_upright = (is_zero[:, 0, 1] & is_zero[:, 1, 0]) | (is_zero[:, 0, 0] & is_zero[:, 1, 1])
        self.keeps_rectangles = is_upright & is_zero[:, 2, :2].all(1) & (not self.bends)

    def __call__(self, points: np.ndarray, samples: np.ndarray) -> np.ndarray:
        """`points` (N, …, 2) lie in the images `samples` (N,)."""
        flat = points.reshape(len(points), np.prod(points.shape[1:-1], dtype=int), 2) - 0.5
        matrices = self._forwards[samples]
        moved = flat @ matrices[:, :, :2].swapaxes(1, 2) + matrices[:, None, :, 2]
        moved = moved[..., :2] / np.where(moved[..., 2:] == 0, 1e-30, moved[..., 2:])
        return (self._unshifted(moved, samples) if self.bends else moved).reshape(
            points.shape
        ) + 0.5

    def _unshifted(self, wanted: np.ndarray, samples: np.ndarray) -> np.ndarray:
        """The output positions p with p + shift(p) = wanted, by Newton's method. Where the field
        folds, there are several, and short steps find a near one."""
        found = wanted.copy()
        for _ in range(_NEWTON_STEPS):
            shift, along_x, along_y = self._shift_at(found, samples)
            miss = found + shift - wanted
            if np.abs(miss).max(initial=0) < 0.01:
                break
            (xx, yx), (xy, yy) = (
                np.moveaxis(along_x + _EYE[0], -1, 0),
                np.moveaxis(along_y + _EYE[1], -1, 0),
            )
            determinant = (xx * yy - xy * yx)[..., None]
            step = np.stack(
                [yy * miss[..., 0] - xy * miss[..., 1], xx * miss[..., 1] - yx * miss[..., 0]], -1
            )
            step = np.where(determinant > 0.1, step / np.maximum(determinant, 0.1), miss / 2)
            found -= step
        return found

    def _shift_at(self, points: np.ndarray, samples: np.ndarray) -> tuple[np.ndarray, ...]:
        """The interpolated shift, and its slopes along x and y."""
        assert self._shifts is not None
        last = self.canvas[1].astype(int) - 1
        inside = points.clip(0, last)
        low = inside.astype(int)
        high, share = np.minimum(low + 1, last), inside - low
        (first, second), (third, fourth) = (
            [self._shifts[samples[:, None], :, y[..., 1], x[..., 0]] for x in (low, high)]
            for y in (low, high)
        )
        across, down, is_inside = share[..., :1], share[..., 1:], inside == points
        upper, lower = first + across * (second - first), third + across * (fourth - third)
        slope = (second - first) * (1 - down) + (fourth - third) * down
        return (
            upper + down * (lower - upper),
            slope * is_inside[..., :1],
            (lower - upper) * is_inside[..., 1:],
        )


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
        """From (N, 2, 2) corners each."""
        boxes = boxes.clip(canvases[:, :1], canvases[:, 1:])
        polygons = boxes.reshape(-1, 4)[:, [[0, 1], [2, 1], [2, 3], [0, 3]]]
        return Outlines(polygons[:, None], canvases[:, None], np.ones((len(boxes), 1)))

    @staticmethod
    def joined(parts: list["Outlines"]) -> "Outlines":
        pieces, points = np.max([part.polygons.shape[1:3] for part in parts], 0)
        padded = []
        for polygons, windows, shares in parts:
            at, has = (
                np.arange(pieces).clip(max=shares.shape[1] - 1),
                np.arange(pieces) < shares.shape[1],
            )
            padded.append(
                (_lengthened(polygons[:, at], points), windows[:, at], shares[:, at] * has)
            )
        return Outlines(*map(np.concatenate, zip(*padded, strict=True)))

    def taken(self, rows: np.ndarray) -> "Outlines":
        return Outlines(*(part[rows] for part in self))

    def moved(self, motion: Motion, samples: np.ndarray) -> "Outlines":
        turns = ~motion.keeps_rectangles[samples]
        polygons, _, shares = self._cut(turns[:, None])
        polygons = _subdivided(polygons) if motion.bends else polygons
        corners = self.windows if turns.all() else motion(self.windows, samples)
        is_open = (self.windows[:, :, 0] < self.windows[:, :, 1]).all(2)
        windows = np.where(turns[:, None, None, None], motion.canvas, np.sort(corners, 2))
        return Outlines(
            motion(polygons, samples), _overlap(windows, motion.canvas), shares * is_open
        )

    def inside(self, boxes: np.ndarray) -> "Outlines":
        return self._replace(windows=_overlap(self.windows, boxes[:, None]))

    def outside(self, boxes: np.ndarray) -> "Outlines":
        """In four pieces: to the left and right of the box, and above and below it."""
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
        is_left = parts.visible() > NOTHING
        order = np.argsort(~is_left, 1, kind="stable")[:, : is_left.sum(1).max(initial=1)]
        return Outlines(*(part[np.arange(len(order))[:, None], order] for part in parts))

    def visible(self) -> np.ndarray:
        """(N, Q), the share of its box that each piece shows."""
        return self._cut(np.True_).shares

    def hulls(self, is_left: np.ndarray) -> np.ndarray:
        """(N, 2, 2), around the pieces that are left."""
        hulls = _overlap(_hulls(self.polygons), self.windows)
        low = np.where(is_left[..., None], hulls[:, :, 0], np.inf).min(1)
        return np.stack([low, np.where(is_left[..., None], hulls[:, :, 1], -np.inf).max(1)], 1)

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


def are_inside(points: np.ndarray, boxes: np.ndarray, margin: float) -> np.ndarray:
    """`points` (N, K, 2) and `boxes` (N, 2, 2), or one box."""
    low, high = boxes[..., :1, :] - margin, boxes[..., 1:, :] + margin
    return ((points >= low) & (points < high)).all(2)


def _hulls(polygons: np.ndarray) -> np.ndarray:
    return np.stack([polygons.min(-2), polygons.max(-2)], -2)


def _overlap(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    return boxes.clip(others[..., :1, :], others[..., 1:, :])


def _areas(polygons: np.ndarray) -> np.ndarray:
    x, y = np.moveaxis(polygons - polygons[:, :1], 2, 0)
    return np.abs((x[:, :-1] * y[:, 1:] - x[:, 1:] * y[:, :-1]).sum(1)) / 2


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


def _subdivided(polygons: np.ndarray) -> np.ndarray:
    """With a point about every third pixel, so that the edges can bend."""
    edges = np.roll(polygons, -1, 2) - polygons
    count, pieces, points, _ = polygons.shape
    parts = int(np.clip(np.abs(edges).max(initial=0) / 3, 1, max(1, _MOST_POINTS // points)))
    steps = edges[:, :, :, None] * (np.arange(parts) / parts)[:, None]
    return (polygons[:, :, :, None] + steps).reshape(count, pieces, points * parts, 2)
