"""Where a smooth random field of shifts, such as `Elastic`'s, takes points.

The output pixel p reads the position p + shift(p), so a point q goes to the p that solves
p + shift(p) = q. The shifts are small, so Newton's method starts at q itself. Within this file
positions are columns (2, M) of x and y, and a pixel's centre lies at whole numbers.
"""

from functools import cached_property

import numpy as np

from .rectangles import are_inside

_NEWTON_STEPS = 12
_STARTS = 8
_CLOSE = 0.02
_PROBES_A_SIDE = 24
# A field folds where a slope reaches 1, which is five deviations of this.
_STEEP = 0.2


class SmoothField:
    """The `shifts` (B, 2, H, W) of a batch, with x before y."""

    def __init__(self, shifts: np.ndarray, may_fold: bool) -> None:
        self._may_fold = may_fold
        self._shifts = shifts
        height, width = shifts.shape[2:]
        self._canvas = np.array([[0, 0], [width, height]], float)
        self._longest_shifts: dict[int, float] = {}

    def places(self, points: np.ndarray, samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where `points` (N, K, 2) of the images `samples` (N,) go, and whether each was found."""
        wanted = points.reshape(-1, 2).T - 0.5
        images = samples.repeat(points.shape[1])
        longest_step = 8 if self._may_fold else max(self._canvas.max() / 8, 8)
        found, misses = self._solved(wanted, wanted, images, longest_step)
        # Where the field folds, content that has one place outside the canvas may have one inside.
        may_show_elsewhere = ~are_inside(found.T + 0.5, self._canvas) & self.folds[images]
        lost = np.flatnonzero(((misses > _CLOSE) | may_show_elsewhere) & np.isfinite(misses))
        if len(lost):
            again, new_misses = self._searched(wanted[:, lost], images[lost])
            is_better = new_misses < np.maximum(misses[lost], _CLOSE)
            found[:, lost[is_better]] = again[:, is_better]
            misses[lost[is_better]] = new_misses[is_better]
        return (found.T + 0.5).reshape(points.shape), misses.reshape(points.shape[:2]) < 0.5

    @cached_property
    def folds(self) -> np.ndarray:
        """Whether each sample's field may fold. It is stationary, so a few probes tell."""
        if not self._may_fold:
            return np.zeros(len(self._shifts), bool)
        down, across = (side // _PROBES_A_SIDE + 1 for side in self._shifts.shape[2:])
        here = self._shifts[..., :-1:down, :-1:across]
        below = self._shifts[..., 1::down, :-1:across]
        right = self._shifts[..., :-1:down, 1::across]
        squared_slopes = np.square(np.stack([below, right]) - here).sum((3, 4)).max((0, 2))
        return squared_slopes >= _STEEP**2 * here[0, 0].size

    def read_near(self, box: np.ndarray, sample: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For all the pixels that could show some of the `box`: the x and the y that each reads,
        counted from corners as the box is, and the first such pixel."""
        if sample not in self._longest_shifts:
            self._longest_shifts[sample] = np.abs(self._shifts[sample]).max()
        reach = self._longest_shifts[sample] + 1
        size = self._canvas[1]
        first = np.floor(box[0] - reach).clip(0, size - 1).astype(int)
        left, top = first
        right, bottom = np.ceil(box[1] + reach).clip(first + 1, size)
        x, y = self._shifts[sample, :, top : int(bottom), left : int(right)]
        return x + np.arange(left + 0.5, right), y + np.arange(top + 0.5, bottom)[:, None], first

    def _searched(self, wanted: np.ndarray, samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As `_solved`, but the best of several starts, and only within the canvas."""
        pairs = zip(wanted.T, samples, strict=True)
        starts = np.hstack([self._nearest(point, sample) for point, sample in pairs])
        found, misses = self._solved(
            wanted.repeat(_STARTS, 1), starts, samples.repeat(_STARTS), longest_step=0.5
        )
        misses[~are_inside(found.T + 0.5, self._canvas)] = np.inf
        best = misses.reshape(-1, _STARTS).argmin(1) + _STARTS * np.arange(len(samples))
        return found[:, best], misses[best]

    def _nearest(self, point: np.ndarray, sample: int) -> np.ndarray:
        """(2, _STARTS), the pixels that read nearest to the point."""
        x, y, first = self.read_near(np.array([point, point]) + 0.5, sample)
        order = np.argsort(np.hypot(x - point[0] - 0.5, y - point[1] - 0.5), None)
        rows, columns = np.divmod(np.resize(order[:_STARTS], _STARTS), x.shape[1])
        return np.array([columns, rows], float) + first[:, None]

    def _solved(
        self, wanted: np.ndarray, start: np.ndarray, samples: np.ndarray, longest_step: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """The best p that Newton's method finds from `start`, and how far each misses."""
        best = start.copy()
        least_misses = np.full(len(samples), np.inf)
        rows = np.flatnonzero(np.isfinite(wanted).all(0))
        points = start.take(rows, 1)
        wanted = wanted.take(rows, 1)
        for _ in range(_NEWTON_STEPS):
            shift, along_x, along_y = self._shift_at(points, samples[rows])
            gaps = points + shift - wanted
            misses = np.abs(gaps).max(0)
            better = np.flatnonzero(misses < least_misses[rows])
            best[:, rows[better]] = points.take(better, 1)
            least_misses[rows[better]] = misses[better]

            unsolved = np.flatnonzero(misses > _CLOSE)
            if not len(unsolved):
                break
            steps = _newton_steps(gaps, along_x, along_y).clip(-longest_step, longest_step)
            points = (points - steps).take(unsolved, 1)
            wanted = wanted.take(unsolved, 1)
            rows = rows[unsolved]
        return best, least_misses

    def _shift_at(self, points: np.ndarray, samples: np.ndarray) -> tuple[np.ndarray, ...]:
        """The bilinear shift (2, M), and its slopes along x and y. Outside it is constant."""
        height, width = self._shifts.shape[2:]
        last = np.array([[width - 1], [height - 1]])
        inside = points.clip(0, last)
        corner = inside.astype(int)
        across, down = (inside - corner).astype(np.float32)
        has_right, has_below = corner < last

        both_planes = np.array([[0], [height * width]])
        places = (2 * samples * height + corner[1]) * width + corner[0] + both_planes
        top_left = self._shifts.take(places)
        bottom_left = self._shifts.take(places + has_below * width)
        top_slope = self._shifts.take(places + has_right) - top_left
        bottom_slope = self._shifts.take(places + has_below * width + has_right) - bottom_left

        top = top_left + across * top_slope
        along_y = bottom_left + across * bottom_slope - top
        along_x = top_slope + down * (bottom_slope - top_slope)
        is_inside = inside == points
        return top + down * along_y, along_x * is_inside[0], along_y * is_inside[1]


def _newton_steps(gaps: np.ndarray, along_x: np.ndarray, along_y: np.ndarray) -> np.ndarray:
    """J⁻¹·gaps by Cramer's rule, where J is the identity plus the slopes. Near a fold, where J is
    singular, the step is damped."""
    x, y = gaps
    x_by_x = along_x[0] + 1
    y_by_x = along_x[1]
    x_by_y = along_y[0]
    y_by_y = along_y[1] + 1
    determinants = x_by_x * y_by_y - x_by_y * y_by_x
    steps = np.array([y_by_y * x - x_by_y * y, x_by_x * y - y_by_x * x])
    return steps / np.copysign(np.maximum(np.abs(determinants), 0.1), determinants)
