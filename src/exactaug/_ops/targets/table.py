"""One group of instances as a table for the whole batch: a row for each, a column for each set."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .annotations import Group, Path
from .base import Patch
from .instance_masks import pixels_of
from .motion import Motion
from .outlines import Outlines


def corners_key(path: Path) -> tuple[Path, str]:
    """That of the column with the corners of the rotated boxes at `path`."""
    return path, "corners"


class InstanceTable(NamedTuple):
    """An instance that leaves the view keeps its row. Who stays is decided when it is written."""

    samples: np.ndarray
    """(N,), the image that each instance lies in now."""
    origins: np.ndarray
    """(N, 2), the dict that each came from, and its row in that."""
    sides: np.ndarray
    """(N, 2), the width and height of its box at the start. Without a box, its image's negated."""
    columns: dict[Any, Any]
    """`Outlines`, `Masks`, `Regions` or `Points`, by the path of their value in the dicts."""

    @property
    def has_no_box(self) -> np.ndarray:
        return self.sides[:, 0] < 0

    def moved(self, motion: Motion) -> "InstanceTable":
        columns = {path: each.moved(motion, self.samples) for path, each in self.columns.items()}
        return self._replace(columns=columns)

    def pasted(self, boxes: np.ndarray, is_source: bool) -> "InstanceTable":
        """What shows of the image that gives each sample's box, or of the one that gets it."""
        boxes = boxes[self.samples]
        columns = {path: each.pasted(boxes, is_source) for path, each in self.columns.items()}
        return self._replace(columns=columns)

    def boxes(self, group: Group) -> np.ndarray:
        """(N, 2, 2) as they are now, and zeros for an instance that has none."""
        return self.columns[group.boxes].measured().boxes * (self.sides[:, :1, None] > 0)

    def covered(self, patches: list[Patch], group: Group) -> "InstanceTable":
        """What a patch covers of an instance's mask, or else of its box, no longer counts."""
        columns: dict[Any, Any] = dict(self.columns)
        for path, column in self.columns.items():
            if not isinstance(column, Outlines):
                columns[path] = column.covered(patches, self.samples)
        uncovered = self._uncovered_shares(patches, group, columns)
        outlines = columns[group.boxes]
        columns[group.boxes] = outlines._replace(shares=outlines.shares * uncovered[:, None])
        return self._replace(columns=columns)

    def _uncovered_shares(
        self, patches: list[Patch], group: Group, covered_columns: dict[Path | None, Any]
    ) -> np.ndarray:
        boxes = self.boxes(group).round().astype(int)
        masks = self.columns.get(group.masks)
        shares = np.ones(len(boxes))
        for patch in patches:
            for row in np.flatnonzero(self.samples == patch.sample):
                if masks and masks.areas[row]:
                    before = int(np.count_nonzero(pixels_of(masks.planes[row])))
                    after = np.count_nonzero(pixels_of(covered_columns[group.masks].planes[row]))
                    shares[row] = after / max(before, 1)
                else:
                    (left, top), (right, bottom) = boxes[row]
                    is_covered = patch.region[top:bottom, left:right]
                    shares[row] = 1 - np.count_nonzero(is_covered) / max(is_covered.size, 1)
        return shares

    def taken(self, rows: np.ndarray) -> "InstanceTable":
        columns = {path: each.taken(rows) for path, each in self.columns.items()}
        return InstanceTable(self.samples[rows], self.origins[rows], self.sides[rows], columns)

    def of_images(self, images: np.ndarray, places: np.ndarray) -> "InstanceTable":
        """The instances of `images`, put into the images `places`."""
        which, rows = np.nonzero(images[:, None] == self.samples)
        return self.taken(rows)._replace(samples=places[which])

    def joined(self, others: Sequence["InstanceTable"]) -> "InstanceTable":
        tables = [self, *others]
        columns = {}
        for path, column in self.columns.items():
            columns[path] = column.joined([other.columns[path] for other in others])
        return InstanceTable(
            np.concatenate([table.samples for table in tables]),
            np.concatenate([table.origins for table in tables]),
            np.concatenate([table.sides for table in tables]),
            columns,
        )
