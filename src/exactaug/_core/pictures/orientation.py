"""The eight EXIF orientations: how a file's stored pixels become the upright picture."""

from typing import NamedTuple

import numpy as np
from PIL.Image import Transpose
from torch import Tensor


class Orientation(NamedTuple):
    """The axes are swapped first, and then reversed."""

    swaps_axes: bool
    reverses_rows: bool
    reverses_columns: bool
    in_pillow: Transpose | None

    def upright(self, stored: Tensor) -> Tensor:
        """Values whose last two axes are the stored pixels, as they are shown."""
        return self._reversed(stored.mT if self.swaps_axes else stored)

    def upright_array(self, stored: np.ndarray) -> np.ndarray:
        """The same for an array (H, W, C)."""
        values = stored.swapaxes(0, 1) if self.swaps_axes else stored
        axes = [0] * self.reverses_rows + [1] * self.reverses_columns
        return np.flip(values, tuple(axes)).copy() if axes else values

    def stored(self, upright: Tensor) -> Tensor:
        """The way back from `upright`."""
        values = self._reversed(upright)
        return values.mT if self.swaps_axes else values

    def _reversed(self, values: Tensor) -> Tensor:
        axes = [-2] * self.reverses_rows + [-1] * self.reverses_columns
        return values.flip(axes) if axes else values


UPRIGHT = 1
ORIENTATIONS = {
    UPRIGHT: Orientation(False, False, False, None),
    2: Orientation(False, False, True, Transpose.FLIP_LEFT_RIGHT),
    3: Orientation(False, True, True, Transpose.ROTATE_180),
    4: Orientation(False, True, False, Transpose.FLIP_TOP_BOTTOM),
    5: Orientation(True, False, False, Transpose.TRANSPOSE),
    6: Orientation(True, False, True, Transpose.ROTATE_270),
    7: Orientation(True, True, True, Transpose.TRANSVERSE),
    8: Orientation(True, True, False, Transpose.ROTATE_90),
}
"""By the number that a file states, which the rest of the code calls its `turn`."""
