"""One group of instances as a table for the whole batch: a row for each, a column for each set."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .motion import Motion, are_inside
from .planes import Planes

# A point on the image's edge stays in it, and a box keeps its size, in spite of round-off.
MARGIN = 1e-3
_MOST_PUSHED = 4096


class Points(NamedTuple):
    """`values` (N, K, 3) are x, y and a visibility. A mirror image has them in the `order`."""

    values: np.ndarray
    order: np.ndarray

    def moved(self, motion: Motion, samples: np.ndarray) -> "Points":
        points, shows = motion(self.values[..., :2], samples)
        values = self.values.copy()
        values[..., 0], values[..., 1] = points[..., 0], points[..., 1]
        values[..., 2] *= shows & are_inside(points, motion.canvas, MARGIN)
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

    def taken(self, rows: np.ndarray) -> "Points":
        return Points(self.values[rows], self.order)

    def joined(self, others: Sequence["Points"]) -> "Points":
        # Dicts that were read again after a hook may have had no points to count.
        order = max([each.order for each in (self, *others)], key=len)
        blank = np.zeros((1, len(order), 3))
        parts = [v if v.size else blank.repeat(len(v), 0) for v, _ in (self, *others)]
        return Points(np.concatenate(parts), order)


class Masks(NamedTuple):
    """`planes` has None for an instance without a mask. `areas` are those at the start."""

    planes: list[Any]
    areas: np.ndarray

    def moved(self, motion: Motion, samples: np.ndarray) -> "Masks":
        planes, is_there = list(self.planes), np.array([p is not None for p in self.planes], bool)
        for sample in np.unique(samples[is_there]).tolist():
            rows = np.flatnonzero(is_there & (samples == sample))
            stack = torch.stack([planes[row] for row in rows])
            own = motion.warp.mapped(lambda table, at=sample: table[at : at + 1])  # type: ignore[misc]
            own = replace(own, shape=(1, *stack.shape[1:]))
            moved = Planes.read("masks", stack[None], 1, 0).moved(own).value()[0]
            for row, mask, pixels in zip(rows, moved, pixels_of(moved), strict=True):
                if self.areas[row] and not pixels.any():
                    _push(planes[row], mask, motion, sample)
                planes[row] = mask
        return Masks(planes, self.areas)

    def pasted(self, boxes: np.ndarray, is_source: bool) -> "Masks":
        planes = []
        for mask, ((x1, y1), (x2, y2)) in zip(self.planes, boxes.astype(int), strict=True):
            if mask is not None:
                inside, mask = (
                    mask[y1:y2, x1:x2],
                    torch.zeros_like(mask) if is_source else mask.clone(),
                )
                mask[y1:y2, x1:x2] = inside if is_source else 0
            planes.append(mask)
        return Masks(planes, self.areas)

    def taken(self, rows: np.ndarray) -> "Masks":
        return Masks([self.planes[row] for row in rows], self.areas[rows])

    def joined(self, others: Sequence["Masks"]) -> "Masks":
        planes, areas = zip(self, *others, strict=True)
        return Masks([mask for each in planes for mask in each], np.concatenate(areas))

    def tight_boxes(self, rows: np.ndarray) -> np.ndarray:
        boxes = np.zeros((len(rows), 2, 2))
        for box, row in zip(boxes, rows, strict=True):
            pixels = pixels_of(self.planes[row])
            if len(ys := np.flatnonzero(pixels.any(1))):
                xs = np.flatnonzero(pixels[ys[0] : ys[-1] + 1].any(0))
                box[:] = (xs[0], ys[0]), (xs[-1] + 1, ys[-1] + 1)
        return boxes


def pixels_of(masks: Tensor) -> np.ndarray:
    """Not zero where the masks are not."""
    return (masks if masks.element_size() == 1 else masks != 0).numpy(force=True)


def _push(before: Tensor, after: Tensor, motion: Motion, sample: int) -> None:
    """Put the pixels of a mask that no output pixel reads where they land."""
    at = np.flatnonzero(pixels_of(before) != 0)
    y, x = np.divmod(at[:: len(at) // _MOST_PUSHED + 1], before.shape[1])
    (points,), (shows,) = motion(np.stack([x, y], 1)[None] + 0.5, np.array([sample]))
    if (shows := shows & are_inside(points, motion.canvas)).any():
        # As integers of the same width, since torch cannot index every dtype.
        bits = getattr(torch, f"int{8 * before.element_size()}")
        columns, rows = points[shows].astype(int).T
        after.view(bits)[rows, columns] = before.view(bits)[y[shows], x[shows]]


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
