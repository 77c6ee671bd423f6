"""Where a movement takes points. It is NumPy's work, in float64, since the arrays are small.

Pixel (i, j) covers [j, j+1) × [i, i+1), and a point is (x, y).
"""

import numpy as np

from ..resampling import Movement
from .remap import Remap
from .smooth_field import SmoothField

# For each entry of a 3×3 adjugate, the flat places a, b, c, d of its cofactor ab − cd.
_ROW_STEPS = np.array([1, 2, 1, 2])[:, None, None]
_COLUMN_STEPS = np.array([1, 2, 2, 1])[:, None, None]
_COFACTORS = 3 * ((np.arange(3) + _ROW_STEPS) % 3) + (np.arange(3)[:, None] + _COLUMN_STEPS) % 3
HALF_A_PIXEL_ON = np.array([[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]])
HALF_A_PIXEL_BACK = np.array([[1, 0, -0.5], [0, 1, -0.5], [0, 0, 1]])


class Motion:
    """The way from each input to its output. A warp states the opposite way, from an output pixel
    to the position that it reads: through a matrix, after any field of shifts."""

    canvases: np.ndarray
    """(B, 2, 2), the least and the greatest x and y of each output."""
    mirrors: np.ndarray
    """(B,), whether left and right change places."""
    keeps_rectangles: np.ndarray
    """(B,), whether an upright rectangle stays one."""
    field: SmoothField | None
    """The shifts, if the warp has any."""
    remaps: list[Remap]
    """The inverse of each sample's shifts, if those may be any map at all."""

    def __init__(self, movement: Movement) -> None:
        self.movement = movement
        self.warp = warp = movement.as_warp()
        matrices = warp.matrices.numpy(force=True)
        backwards = _as_square(matrices)
        forwards, determinants = _adjugates(backwards)
        # A warp's matrices count from the pixels' centres, and points from their corners.
        self._forwards = HALF_A_PIXEL_ON @ forwards @ HALF_A_PIXEL_BACK
        is_affine = matrices.shape[1] == 2
        if is_affine and determinants.all():
            self._forwards = self._forwards[:, :2] / determinants[:, None, None]

        largest_canvas = np.array([[0, 0], warp.sampling.size[::-1]], float)
        self.canvases = np.tile(largest_canvas, (len(matrices), 1, 1))
        if warp.sizes is not None:
            self.canvases[:, 1] = warp.sizes.numpy(force=True)[:, ::-1]

        # A perspective's matrix has no sign of its own, so take the one at the canvas's centre.
        depths = (backwards[:, 2, :2] * self.canvases[:, 1] / 2).sum(1) + backwards[:, 2, 2]
        self.mirrors = determinants * depths < 0
        self.keeps_rectangles = _keep_rectangles(backwards) & (warp.shifts is None)

        self.field = None
        self.remaps = []
        if warp.shifts is not None:
            shifts = np.ascontiguousarray(warp.shifts.numpy(force=True))
            self.field = SmoothField(shifts, may_fold=warp.kind != "smooth")
            if warp.kind == "map":
                self.remaps = [Remap(each) for each in shifts]
                self.mirrors = np.array([remap.mirrors() for remap in self.remaps])

    @property
    def forwards(self) -> np.ndarray:
        """(B, 3, 3), the matrices of `projected`. What shows gets a last coordinate above 0."""
        if self._forwards.shape[1] == 2:
            return _as_square(self._forwards)
        return self._forwards * np.where(self.mirrors, -1, 1)[:, None, None]

    def projected(self, points: np.ndarray, samples: np.ndarray) -> np.ndarray:
        """`points` (N, …, 2), which lie in the images `samples` (N,), through the matrices only."""
        if not len(points):
            return np.zeros(points.shape)
        columns = points.reshape(len(points), -1, 2).swapaxes(1, 2)
        matrices = self._forwards[samples]
        moved = matrices[..., :2] @ columns + matrices[..., 2:]
        if moved.shape[1] == 3:
            depths = moved[:, 2:]
            moved = moved[:, :2] / np.where(depths == 0, 1e-30, depths)
        return moved.swapaxes(1, 2).reshape(points.shape)

    def __call__(self, points: np.ndarray, samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where `points` (N, K, 2) go, and whether the output shows each one's content there."""
        points = self.projected(points, samples)
        if self.field is None:
            return points, np.ones(points.shape[:2], bool)
        if self.remaps:
            return self._remapped(points, samples)
        return self.field.places(points, samples)

    def _remapped(self, points: np.ndarray, samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        places = np.empty(points.shape)
        shows = np.empty(points.shape[:2], bool)
        for sample in np.unique(samples):
            rows = samples == sample
            found, are_shown = self.remaps[sample].places(points[rows].reshape(-1, 2) - 0.5)
            places[rows] = found.reshape(points[rows].shape) + 0.5
            shows[rows] = are_shown.reshape(shows[rows].shape)
        return places, shows


def _as_square(matrices: np.ndarray) -> np.ndarray:
    """(B, 3, 3). An affine matrix gets the last row (0, 0, 1)."""
    square = np.zeros((len(matrices), 3, 3))
    square[:, 2, 2] = 1
    square[:, : matrices.shape[1]] = matrices
    return square


def _adjugates(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each matrix's inverse times its determinant, which always exists, and that determinant."""
    entries = matrices.reshape(-1, 9)[:, _COFACTORS]
    adjugates = entries[:, 0] * entries[:, 1] - entries[:, 2] * entries[:, 3]
    return adjugates, (matrices[:, 0] * adjugates[..., 0]).sum(1)


def _keep_rectangles(matrices: np.ndarray) -> np.ndarray:
    """Whether each matrix only scales, flips or swaps the axes."""
    sizes = np.abs(matrices[:, :, :2])
    is_zero = sizes <= 1e-12 * sizes[:, :2].sum((1, 2), keepdims=True)
    keeps_axes = is_zero[:, 0, 1] & is_zero[:, 1, 0]
    swaps_axes = is_zero[:, 0, 0] & is_zero[:, 1, 1]
    is_affine = is_zero[:, 2, 0] & is_zero[:, 2, 1]
    return (keeps_axes | swaps_axes) & is_affine
