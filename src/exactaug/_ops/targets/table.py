"""One group of instances as a table for the whole batch: a row for each, a column for each set."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .annotations import Group
from .base import Patch
from .motion import Motion, are_inside
from .outlines import Outlines
from .planes import Planes

# A point on the image's edge stays in it, and a box keeps its size, in spite of round-off.
MARGIN = 1e-3
_MOST_PUSHED = 4096
# From so many pixels on, finding a mask's box costs less than moving all of it.
_LEAST_SPARSE = 2**14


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


class Masks(NamedTuple):
    """`planes` has None for an instance without a mask. `areas` are those at the start."""

    planes: list[Any]
    areas: np.ndarray

    def moved(self, motion: Motion, samples: np.ndarray) -> "Masks":
        planes, is_there = list(self.planes), np.array([p is not None for p in self.planes], bool)
        for sample in np.unique(samples[is_there]).tolist():
            rows = np.flatnonzero(is_there & (samples == sample))
            moved = _moved([planes[row] for row in rows], motion, sample)
            for row, mask in zip(rows, moved, strict=True):
                if self.areas[row] and not pixels_of(mask).any():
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

    def covered(self, patches: list[Patch], samples: np.ndarray) -> "Masks":
        planes = list(self.planes)
        for patch in patches:
            for row in np.flatnonzero(samples == patch.sample):
                if (mask := planes[row]) is not None:
                    part, planes[row] = mask[patch.place], mask.clone()
                    inside = patch.inside(mask.device)
                    planes[row][patch.place] = torch.where(inside, part.new_zeros(()), part)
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


def _moved(masks: list[Tensor], motion: Motion, sample: int) -> Sequence[Tensor]:
    """One image's masks through the warp."""
    warp = motion.warp.mapped(lambda table: table[sample : sample + 1])
    (height, width), size = masks[0].shape, warp.sampling.size
    (xx, xy, x), (yx, yy, y) = warp.matrices[0, :2].tolist()
    is_upright = not (xy or yx or warp.recipe().bends) and warp.sampling.padding == "zeros"
    are_bytes = all(each.is_cpu and each.dtype in (torch.uint8, torch.bool) for each in masks)
    if not (is_upright and are_bytes and height * width >= _LEAST_SPARSE):
        stack, warp = torch.stack(masks)[None], replace(warp, shape=(1, height, width))
        return Planes.read("masks", stack, 1, 0).moved(warp).value()[0].unbind()
    down, across = np.rint(yy * np.arange(size[0]) + y), np.rint(xx * np.arange(size[1]) + x)
    return [torch.from_numpy(_picked(each.numpy(), down, across)) for each in masks]


def _picked(mask: np.ndarray, down: np.ndarray, across: np.ndarray) -> np.ndarray:
    """The rows and columns that these number. Only the object's own box is worked on."""
    result = np.zeros((len(down), len(across)), mask.dtype)
    if len(ys := np.flatnonzero(mask.any(1))):
        xs = np.flatnonzero(mask[ys[0] : ys[-1] + 1].any(0))
        rows = np.flatnonzero((ys[0] <= down) & (down <= ys[-1]))
        columns = np.flatnonzero((xs[0] <= across) & (across <= xs[-1]))
        if len(rows) and len(columns):
            part = mask[ys[0] : ys[-1] + 1].take(across[columns].astype(int), 1)
            result[rows, columns[0] : columns[-1] + 1] = part[down[rows].astype(int) - ys[0]]
    return result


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
