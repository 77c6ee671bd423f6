"""The keypoints of a table of instances."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._core.tensors import is_marked
from .base import Patch
from .motion import Motion
from .rectangles import are_inside

# A point on the image's edge stays in it, and a box keeps its size, in spite of round-off.
MARGIN = 1e-3


class Points(NamedTuple):
    values: np.ndarray
    """(N, K, 3): x, y and a visibility, which becomes 0 when the point no longer shows."""
    order: np.ndarray
    """(K,), which point each one becomes in a mirror image."""
    are_swapped: np.ndarray
    """(N,), whether the paired points have changed places."""

    @staticmethod
    def of(values: np.ndarray, order: np.ndarray) -> "Points":
        return Points(values, order, np.zeros(len(values), bool))

    def moved(self, motion: Motion, samples: np.ndarray) -> "Points":
        places, shows = motion(self.values[..., :2], samples)
        values = self.values.copy()
        values[..., 0] = places[..., 0]
        values[..., 1] = places[..., 1]
        values[..., 2] *= shows & are_inside(places, motion.canvases[samples], MARGIN)
        return self._replace(values=values).mirrored(motion.mirrors[samples])

    def mirrored(self, rows: np.ndarray) -> "Points":
        """Swap the paired points of these rows, in place."""
        has_pairs = (self.order[1:] < self.order[:-1]).any()
        if not has_pairs:
            return self
        self.values[rows] = self.values[rows].take(self.order, 1)
        return self._replace(are_swapped=self.are_swapped ^ rows)

    def pasted(self, boxes: np.ndarray, is_source: bool) -> "Points":
        """Points show inside their `boxes` if the image `is_source`, and else outside."""
        values = self.values.copy()
        values[..., 2] *= are_inside(values, boxes) == is_source
        return self._replace(values=values)

    def covered(self, patches: list[Patch], samples: np.ndarray) -> "Points":
        values = self.values.copy()
        for patch in patches:
            rows = samples == patch.sample
            height, width = patch.region.shape
            pixels = np.nan_to_num(values[rows, :, :2]).clip(0, [width - 1, height - 1]).astype(int)
            values[rows, :, 2] *= ~patch.region[pixels[..., 1], pixels[..., 0]]
        return self._replace(values=values)

    def taken(self, rows: np.ndarray) -> "Points":
        return Points(self.values[rows], self.order, self.are_swapped[rows])

    def joined(self, others: Sequence["Points"]) -> "Points":
        parts = [self, *others]
        # Dicts that were read again after a hook may have had no points to count.
        order = max([part.order for part in parts], key=len)
        values = []
        for part in parts:
            if part.values.size:
                values.append(part.values)
            else:
                values.append(np.zeros((len(part.values), len(order), 3)))
        are_swapped = np.concatenate([part.are_swapped for part in parts])
        return Points(np.concatenate(values), order, are_swapped)


def to_centres(points: Any, keypoint_format: str) -> float:
    """What makes coordinates of these points. A pixel's centre is half a pixel past its index, and
    torchvision's `KeyPoints` are always indices."""
    return 0.5 if is_marked(points) or keypoint_format == "indices" else 0
