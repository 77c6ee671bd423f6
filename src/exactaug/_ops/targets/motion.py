"""Where a warp takes points. It is NumPy's work, in float64, since the arrays are small.

Pixel (i, j) covers [j, j+1) × [i, i+1).
"""

from functools import cache, cached_property

import numpy as np

from ..resampling import Movement
from .remap import Remap

_NEWTON_STEPS, _STARTS, _CLOSE, _PROBES = 12, 8, 0.02, 24
# A field folds where a slope reaches 1, which is five deviations of this.
_STEEP = 0.2
_ROWS, _COLUMNS = np.array([[1, 2, 1, 2], [1, 2, 2, 1]])[..., None, None]
_COFACTORS = 3 * ((np.arange(3) + _ROWS) % 3) + (np.arange(3)[:, None] + _COLUMNS) % 3
_HALF_ON, _HALF_BACK = (np.array([[1, 0, by], [0, 1, by], [0, 0, 1]]) for by in (0.5, -0.5))


class Motion:
    """Where a `movement` takes the points of each sample. `canvases` (B, 2, 2) has the corners of
    each output, and `canvas` those of the largest."""

    def __init__(self, movement: Movement) -> None:
        self.movement, warp = movement, movement.as_warp()
        matrices = warp.matrices.numpy(force=True)
        backwards = np.zeros((len(matrices), 3, 3))
        backwards[:, 2, 2], backwards[:, : matrices.shape[1]] = 1, matrices
        # The adjugate, which is the inverse up to a factor, and exists for any matrix.
        entries = backwards.reshape(-1, 9)[:, _COFACTORS]
        forwards = entries[:, 0] * entries[:, 1] - entries[:, 2] * entries[:, 3]
        determinants = (backwards[:, 0] * forwards[..., 0]).sum(1)
        # The matrices number the pixels' centres.
        forwards = _HALF_ON @ forwards @ _HALF_BACK
        is_affine = matrices.shape[1] == 2 and determinants.all()
        self._forwards = forwards[:, :2] / determinants[:, None, None] if is_affine else forwards
        self.warp, self.bends = warp, warp.shifts is not None
        if warp.shifts is not None:
            self._shifts = np.ascontiguousarray(warp.shifts.numpy(force=True))
            self._reach = cache(lambda at, all=self._shifts: np.abs(all[at]).max() + 1)
        self.canvas = np.array([[0, 0], warp.sampling.size[::-1]], float)
        self.canvases = np.tile(self.canvas, (len(matrices), 1, 1))
        if warp.sizes is not None:
            self.canvases[:, 1] = warp.sizes.numpy(force=True)[:, ::-1]
        depths = (backwards[:, 2, :2] * self.canvases[:, 1] / 2).sum(1) + backwards[:, 2, 2]
        self.mirrors = determinants * depths < 0
        sizes = np.abs(backwards).reshape(-1, 9).T
        xx, xy, _, yx, yy, _, zx, zy, _ = sizes <= 1e-12 * (
            sizes[0] + sizes[1] + sizes[3] + sizes[4]
        )
        self.keeps_rectangles = (xy & yx | xx & yy) & zx & zy & (not self.bends)
        self.remaps = [Remap(each) for each in self._shifts] if warp.kind == "map" else []
        if self.remaps:
            self.mirrors = np.array([remap.mirrors() for remap in self.remaps])

    def projected(self, points: np.ndarray, samples: np.ndarray) -> np.ndarray:
        """`points` (N, …, 2), which lie in the images `samples` (N,), through the matrices only."""
        flat = points.reshape(len(points), -1 if len(points) else 0, 2).swapaxes(1, 2)
        matrices = self._forwards[samples]
        moved = matrices[..., :2] @ flat + matrices[..., 2:]
        if moved.shape[1] == 3:
            moved = moved[:, :2] / np.where(moved[:, 2:] == 0, 1e-30, moved[:, 2:])
        return moved.swapaxes(1, 2).reshape(points.shape)

    def __call__(self, points: np.ndarray, samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where `points` (N, K, 2) go, and whether each then lies on its own content."""
        points = self.projected(points, samples)
        if not self.bends:
            return points, np.ones(points.shape[:2], bool)
        if self.remaps:
            return self._remapped(points, samples)
        wanted, images = points.reshape(-1, 2).T - 0.5, samples.repeat(points.shape[1])
        found, misses = self._solved(wanted, wanted, images, 8)
        # Where the field folds, content that has one place outside the canvas may have one inside.
        is_out = ~are_inside(found.T + 0.5, self.canvas) & self.folds[images]
        if len(lost := np.flatnonzero(((misses > _CLOSE) | is_out) & np.isfinite(misses))):
            starts = np.hstack([self._nearest(wanted[:, at], images[at]) for at in lost])
            rows = lost.repeat(_STARTS)
            tries, errors = self._solved(wanted[:, rows], starts, images[rows], 0.5)
            errors[~are_inside(tries.T + 0.5, self.canvas)] = np.inf
            best = errors.reshape(-1, _STARTS).argmin(1) + _STARTS * np.arange(len(lost))
            is_better = errors[best] < np.maximum(misses[lost], _CLOSE)
            lost, best = lost[is_better], best[is_better]
            found[:, lost], misses[lost] = tries[:, best], errors[best]
        return (found.T + 0.5).reshape(points.shape), misses.reshape(points.shape[:2]) < 0.5

    def _remapped(self, points: np.ndarray, samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        places = np.empty(points.shape)
        shows = np.empty(points.shape[:2], bool)
        for sample in np.unique(samples):
            rows = samples == sample
            found, are_shown = self.remaps[sample].places(points[rows].reshape(-1, 2) - 0.5)
            places[rows] = found.reshape(points[rows].shape) + 0.5
            shows[rows] = are_shown.reshape(shows[rows].shape)
        return places, shows

    @cached_property
    def folds(self) -> np.ndarray:
        """Whether each sample's field may fold. It is stationary, so a few probes tell."""
        down, across = (side // _PROBES + 1 for side in self._shifts.shape[2:])
        here = self._shifts[..., :-1:down, :-1:across]
        nexts = self._shifts[..., 1::down, :-1:across], self._shifts[..., :-1:down, 1::across]
        squares = np.square(np.stack(nexts) - here).sum((3, 4)).max((0, 2))
        return squares >= _STEEP**2 * here[0, 0].size

    def sources(self, box: np.ndarray, sample: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The x and the y that the pixels near a projected box show, and the first such pixel."""
        reach, size = self._reach(sample), self.canvas[1]
        first = np.floor(box[0] - reach).clip(0, size - 1).astype(int)
        (left, top), (right, bottom) = first, np.ceil(box[1] + reach).clip(first + 1, size)
        x, y = self._shifts[sample, :, top : int(bottom), left : int(right)]
        return x + np.arange(left + 0.5, right), y + np.arange(top + 0.5, bottom)[:, None], first

    def _nearest(self, point: np.ndarray, sample: int) -> np.ndarray:
        """(2, _STARTS), the pixels whose content is nearest to the point."""
        x, y, first = self.sources(np.array([point, point]) + 0.5, sample)
        order = np.argsort(np.hypot(x - point[0] - 0.5, y - point[1] - 0.5), None)
        rows, columns = np.divmod(np.resize(order[:_STARTS], _STARTS), x.shape[1])
        return np.array([columns, rows], float) + first[:, None]

    def _solved(
        self, wanted: np.ndarray, start: np.ndarray, samples: np.ndarray, longest: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """The p (2, M) with p + shift(p) = wanted, by Newton's method, and how far each misses."""
        best, misses = start.copy(), np.full(len(samples), np.inf)
        rows = np.flatnonzero(np.isfinite(wanted).all(0))
        points, wanted = start.take(rows, 1), wanted.take(rows, 1)
        for _ in range(_NEWTON_STEPS):
            shift, (xx, yx), (xy, yy) = self._shift_at(points, samples[rows])
            x, y = points + shift - wanted
            miss = np.maximum(np.abs(x), np.abs(y))
            at = np.flatnonzero(miss < misses[rows])
            best[:, rows[at]], misses[rows[at]] = points.take(at, 1), miss[at]
            if not len(at := np.flatnonzero(miss > _CLOSE)):
                break
            determinant = (xx + 1) * (yy + 1) - xy * yx
            step = np.array([(yy + 1) * x - xy * y, (xx + 1) * y - yx * x])
            step /= np.copysign(np.maximum(np.abs(determinant), 0.1), determinant)
            points = (points - step.clip(-longest, longest)).take(at, 1)
            rows, wanted = rows[at], wanted.take(at, 1)
        return best, misses

    def _shift_at(self, points: np.ndarray, samples: np.ndarray) -> tuple[np.ndarray, ...]:
        """The interpolated shift (2, M), and its slopes along x and y."""
        height, width = self._shifts.shape[2:]
        last = np.array([[width - 1], [height - 1]])
        inside = points.clip(0, last)
        low = inside.astype(int)
        (across, down), (right, below) = (inside - low).astype(np.float32), low < last
        at = (2 * samples * height + low[1]) * width + low[0] + np.array([[0], [height * width]])
        first, second, third, fourth = (
            self._shifts.take(at + step)
            for step in (0, right, below * width, below * width + right)
        )
        top, bottom, is_inside = second - first, fourth - third, inside == points
        upper = first + across * top
        fall = third + across * bottom - upper
        return (
            upper + down * fall,
            (top + down * (bottom - top)) * is_inside[0],
            fall * is_inside[1],
        )


def are_inside(points: np.ndarray, boxes: np.ndarray, margin: float = 0) -> np.ndarray:
    """`points` (N, K, 2 or more) and `boxes` (N, 2, 2), or any points and one box."""
    x, y, low, high = points[..., 0], points[..., 1], boxes - margin, boxes + margin
    is_after = (x >= low[..., 0, :1]) & (y >= low[..., 0, 1:])
    return is_after & (x < high[..., 1, :1]) & (y < high[..., 1, 1:])
