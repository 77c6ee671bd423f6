"""One group of instances as a table for the whole batch: a row for each, a column for each set."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .annotations import Group
from .base import Patch
from .instance_masks import pixels_of
from .motion import Motion, are_inside
from .outlines import Outlines

# A point on the image's edge stays in it, and a box keeps its size, in spite of round-off.
MARGIN = 1e-3


class Points(NamedTuple):
    """`values` (N, K, 3) are x, y and a visibility. A mirror image has them in the `order`."""

    values: np.ndarray
    order: np.ndarray

    def moved(self, motion: Motion, samples: np.ndarray) -> "Points":
        points, shows = motion(self.values[..., :2], samples)
        values = self.values.copy()
        values[..., 0], values[..., 1] = points[..., 0], points[..., 1]
        values[..., 2] *= shows & are_inside(points, motion.canvases[samples], MARGIN)
        return Points(values, self.order).mirrored(motion.mirrors[samples])

    def mirrored(self, rows: np.ndarray) -> "Points":
        """In place."""
        if (self.order[1:] < self.order[:-1]).any():
            self.values[rows] = self.values[rows].take(self.order, 1)
        return self

    def pasted(self, boxes: np.ndarray, is_source: bool) -> "Points":
        values = self.values.copy()
        values[..., 2] *= are_inside(values, boxes) == is_source
        return Points(values, self.order)

    def covered(self, patches: list[Patch], samples: np.ndarray) -> "Points":
        values = self.values.copy()
        for patch in patches:
            rows, (height, width) = samples == patch.sample, patch.region.shape
            places = np.nan_to_num(values[rows, :, :2]).clip(0, [width - 1, height - 1]).astype(int)
            values[rows, :, 2] *= ~patch.region[places[..., 1], places[..., 0]]
        return Points(values, self.order)

    def taken(self, rows: np.ndarray) -> "Points":
        return Points(self.values[rows], self.order)

    def joined(self, others: Sequence["Points"]) -> "Points":
        # Dicts that were read again after a hook may have had no points to count.
        order = max([each.order for each in (self, *others)], key=len)
        blank = np.zeros((1, len(order), 3))
        parts = [v if v.size else blank.repeat(len(v), 0) for v, _ in (self, *others)]
        return Points(np.concatenate(parts), order)


class InstanceTable(NamedTuple):
    """A row lies in the image `samples`, and its `origins` number a dict and a row of that. `sides`
    (N, 2) are its box's at the start, or the image's negated if it has no box. No row goes before
    the end."""

    samples: np.ndarray
    origins: np.ndarray
    sides: np.ndarray
    columns: dict[Any, Any]

    def moved(self, motion: Motion) -> "InstanceTable":
        columns = {path: each.moved(motion, self.samples) for path, each in self.columns.items()}
        return self._replace(columns=columns)

    def pasted(self, boxes: np.ndarray, is_source: bool) -> "InstanceTable":
        """What shows of the image that gives each sample's box, or of the one that gets it."""
        boxes = boxes[self.samples]
        return self._replace(
            columns={p: c.pasted(boxes, is_source) for p, c in self.columns.items()}
        )

    def boxes(self, group: Group) -> np.ndarray:
        """(N, 2, 2) as they are now, and zeros for an instance that has none."""
        return self.columns[group.boxes].measured()[0] * (self.sides[:, :1, None] > 0)

    def covered(self, patches: list[Patch], group: Group) -> "InstanceTable":
        """What a patch covers of an instance's mask, or else of its box, no longer counts."""
        columns: dict[Any, Any] = {
            path: each if isinstance(each, Outlines) else each.covered(patches, self.samples)
            for path, each in self.columns.items()
        }
        outlines, boxes = columns[group.boxes], self.boxes(group).round().astype(int)
        masks, left = self.columns.get(group.masks), np.ones((len(boxes), 1))
        for patch in patches:
            for row in np.flatnonzero(self.samples == patch.sample):
                if masks and masks.areas[row]:
                    before = int(np.count_nonzero(pixels_of(masks.planes[row])))
                    after = np.count_nonzero(pixels_of(columns[group.masks].planes[row]))
                    left[row] = after / max(before, 1)
                else:
                    (x1, y1), (x2, y2) = boxes[row]
                    under = patch.region[y1:y2, x1:x2]
                    left[row] = 1 - np.count_nonzero(under) / max(under.size, 1)
        columns[group.boxes] = outlines._replace(shares=outlines.shares * left)
        return self._replace(columns=columns)

    def taken(self, rows: np.ndarray) -> "InstanceTable":
        columns = {path: each.taken(rows) for path, each in self.columns.items()}
        return InstanceTable(self.samples[rows], self.origins[rows], self.sides[rows], columns)

    def of_images(self, images: np.ndarray, places: np.ndarray) -> "InstanceTable":
        """The instances of `images`, put into the images `places`."""
        which, rows = np.nonzero(images[:, None] == self.samples)
        return self.taken(rows)._replace(samples=places[which])

    def joined(self, others: Sequence["InstanceTable"]) -> "InstanceTable":
        samples, origins, sides = (
            np.concatenate([t[at] for t in (self, *others)]) for at in range(3)
        )
        columns = {p: c.joined([t.columns[p] for t in others]) for p, c in self.columns.items()}
        return InstanceTable(samples, origins, sides, columns)
