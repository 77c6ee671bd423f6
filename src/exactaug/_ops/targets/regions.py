"""The regions of a table of instances that are given as polygons, or some of them as masks.

Polygons move as points, so that a mask is drawn from them only once, at the output's size.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._core.errors import InvalidArgumentError
from ..._core.tensors import Shape
from .base import Patch
from .instance_masks import Masks
from .motion import Motion
from .rectangles import surroundings
from .rings import Rings, ragged_range

_PIXELS_BETWEEN_POINTS = 4
# In pixels. A ring of less is round-off.
_NO_AREA = 1e-9


@dataclass(eq=False)
class Regions:
    """A column with the interface of `Masks`. Each row has some of the rings, or else a mask."""

    rings: Rings
    counts: np.ndarray
    """(N,), the rings of each row. They lie row after row."""
    masks: Masks
    sizes: np.ndarray
    """(N, 2), the width and height of each row's image."""
    areas: np.ndarray
    """(N,), at the start."""
    are_drawn: bool
    """Whether they come back as masks."""

    @staticmethod
    def of(
        rings: Rings, counts: np.ndarray, masks: Masks, sizes: np.ndarray, are_drawn: bool
    ) -> "Regions":
        regions = Regions(rings, counts, masks, sizes, masks.areas, are_drawn)
        regions = regions._clipped(np.stack([0 * sizes, sizes], 1))
        return replace(regions, areas=masks.areas + regions._enclosed())

    @property
    def _owners(self) -> np.ndarray:
        """(R,), the row of each ring."""
        return np.arange(len(self.counts)).repeat(self.counts)

    def _enclosed(self) -> np.ndarray:
        return np.bincount(self._owners, self.rings.areas(), len(self.counts))

    def _clipped(self, windows: np.ndarray) -> "Regions":
        """With each row's rings cut to its window, and without those of which nothing is left."""
        rings = self.rings.clipped(windows[self._owners])
        if rings is not self.rings:
            rings = rings.without_spikes()
        is_left = rings.areas() > _NO_AREA
        counts = np.bincount(self._owners, is_left, len(self.counts)).astype(int)
        return replace(self, rings=rings.taken(np.flatnonzero(is_left)), counts=counts)

    def moved(self, motion: Motion, samples: np.ndarray) -> "Regions":
        """Points along a polygon's edges follow a field. Where that folds or tears, only a mask
        shows what the pixels do."""
        regions = self
        rings = self.rings
        if motion.field is not None and self.are_drawn and motion.warp.kind != "smooth":
            regions = self._as_masks
            rings = regions.rings
        elif motion.field is not None:
            rings = rings.subdivided(_PIXELS_BETWEEN_POINTS)
        if len(rings.points):
            points, _ = motion(rings.points[:, None], samples[regions._owners][rings.numbers])
            rings = Rings(points[:, 0], rings.lengths).kept(np.isfinite(points).all((1, 2)))
        canvases = motion.canvases[samples]
        masks = regions.masks.moved(motion, samples)
        return replace(regions, rings=rings, masks=masks, sizes=canvases[:, 1])._clipped(canvases)

    def pasted(self, boxes: np.ndarray, is_source: bool) -> "Regions":
        """What lies inside each row's box if its image `is_source`, and else what lies outside."""
        masks = self.masks.pasted(boxes, is_source)
        if is_source:
            return replace(self, masks=masks)._clipped(boxes)
        # A ring that meets the box falls into a part on each of its sides.
        hulls = self.rings.hulls()
        boxes = boxes[self._owners]
        meets = (np.maximum(hulls[:, 0], boxes[:, 0]) < np.minimum(hulls[:, 1], boxes[:, 1])).all(1)
        windows = surroundings(boxes)
        windows[~meets, 0] = hulls[~meets]
        copies = np.where(meets, 4, 1)
        which = np.arange(len(copies)).repeat(copies)
        windows = windows[which, ragged_range(0 * copies, copies)]
        rings = self.rings.taken(which).clipped(windows).without_spikes()
        counts = np.bincount(self._owners, copies, len(self.counts)).astype(int)
        parts = replace(self, rings=rings, counts=counts, masks=masks)
        return parts._clipped(np.stack([0 * self.sizes, self.sizes], 1))

    def covered(self, patches: list[Patch], samples: np.ndarray) -> "Regions":
        if not self.are_drawn:
            raise InvalidArgumentError(
                "CopyPaste cuts holes of any shape, which polygons cannot have. Pass only "
                '"masks" in the dicts, or let collate draw them, with annotations="coco" or "yolo".'
            )
        drawn = self._as_masks
        return replace(drawn, masks=drawn.masks.covered(patches, samples))

    def taken(self, rows: np.ndarray) -> "Regions":
        starts = self.counts.cumsum() - self.counts
        rings = self.rings.taken(ragged_range(starts[rows], self.counts[rows]))
        of_rows = self.counts[rows], self.masks.taken(rows), self.sizes[rows], self.areas[rows]
        return Regions(rings, *of_rows, self.are_drawn)

    def joined(self, others: Sequence["Regions"]) -> "Regions":
        parts = [self, *others]
        return Regions(
            self.rings.joined([part.rings for part in parts[1:]]),
            np.concatenate([part.counts for part in parts]),
            self.masks.joined([part.masks for part in parts[1:]]),
            np.concatenate([part.sizes for part in parts]),
            np.concatenate([part.areas for part in parts]),
            self.are_drawn,
        )

    def tight_boxes(self, rows: np.ndarray) -> np.ndarray:
        # A row's rings lie together, so they count as one here.
        lengths = np.bincount(self._owners, self.rings.lengths, len(self.counts)).astype(int)
        boxes = Rings(self.rings.points, lengths).hulls()[rows]
        has_mask = self._has_mask[rows]
        boxes[has_mask] = self.masks.tight_boxes(rows[has_mask])
        return boxes

    def present_areas(self, rows: np.ndarray) -> np.ndarray:
        areas = self._enclosed()[rows]
        has_mask = self._has_mask[rows]
        areas[has_mask] = self.masks.present_areas(rows[has_mask])
        return areas

    @property
    def _has_mask(self) -> np.ndarray:
        return np.array([plane is not None for plane in self.masks.planes], bool)

    def polygons(self) -> list[list[np.ndarray]]:
        """The rings of each row."""
        each = self.rings.each()
        stops = self.counts.cumsum().tolist()
        return [each[stop - count : stop] for stop, count in zip(stops, self.counts, strict=True)]

    @property
    def planes(self) -> list[Any]:
        return self._as_masks.masks.planes

    @cached_property
    def _as_masks(self) -> "Regions":
        sizes = self.sizes.astype(int).tolist()
        planes = [np.zeros((height, width), np.uint8) for width, height in sizes]
        self._draw(planes)
        masks = Masks([torch.from_numpy(plane) for plane in planes], self.areas)
        return replace(self, rings=Rings.of([]), counts=0 * self.counts, masks=masks)

    def stacked(self, sides: Shape) -> Tensor:
        """(N, H, W) in bytes, for rows of one image."""
        stack = np.zeros((len(self.counts), *sides), np.uint8)
        self._draw(list(stack))
        return torch.from_numpy(stack)

    def _draw(self, planes: list[np.ndarray]) -> None:
        """A polygon that encloses no pixel's centre gets the pixel of its first point."""
        for plane, mask in zip(planes, self.masks.planes, strict=True):
            if mask is not None:
                plane[:] = mask.numpy()
        owners = self._owners.tolist()
        are_empty = self.rings.paint([planes[row] for row in owners]) == 0
        for ring in np.flatnonzero(are_empty).tolist():
            plane = planes[owners[ring]]
            x, y = self.rings.points[self.rings.starts[ring]].astype(int)
            if self.counts[owners[ring]] == 1 or not plane.any():
                plane[min(y, len(plane) - 1), min(x, plane.shape[1] - 1)] = 1
