"""The masks of a table of instances. They go through a plan with a row for each mask."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from ..._kernels.pool import on_threads
from ..._kernels.sources import InMemory
from ..planning import rows as plan_rows
from ..planning.fusion import moved
from ..planning.plan import Plan
from ..resampling import Movement
from .base import Patch
from .motion import Motion
from .rectangles import are_inside

_MOST_PUSHED = 4096
_PIXELS_AT_ONCE = 2**25
_Movement = TypeVar("_Movement", bound=Movement)


class _Pending(NamedTuple):
    """Movements that the masks have still to make. The `plan` has the masks of `rows`, and `steps`
    has each movement's motion, with the sample that each mask belongs to in it."""

    rows: np.ndarray
    plan: Plan
    steps: tuple[tuple[Motion, np.ndarray], ...]


class Masks:
    """A column of masks (H, W), with None for an instance that has none. `areas` are those at the
    start. Consecutive movements are rendered at once, when the masks are next looked at."""

    def __init__(
        self, planes: list[Any], areas: np.ndarray, pending: _Pending | None = None
    ) -> None:
        self._planes = planes
        self.areas = areas
        self._pending = pending
        self._tight_boxes: dict[int, np.ndarray] = {}

    @property
    def planes(self) -> list[Any]:
        if self._pending is not None:
            rows, plan, steps = self._pending
            done = Masks(list(self._planes), self.areas)
            at_once = max(1, _PIXELS_AT_ONCE // math.prod(plan.shape))
            for places in torch.arange(len(rows), device="cpu").split(at_once):
                part = plan if len(places) == len(rows) else plan_rows.taken(plan, places)
                done._replace(rows[places.numpy()], [each[0] for each in part.each()], steps)
            self._planes = done._planes
            self._tight_boxes = done._tight_boxes
            self._pending = None
        return self._planes

    def moved(self, motion: Motion, samples: np.ndarray) -> "Masks":
        rows = np.flatnonzero([plane is not None for plane in self._planes])
        if not len(rows):
            return self
        if motion.warp.bends:
            return self._bent(motion, samples, rows)
        if self._pending is None:
            plan = _plan_of([self._planes[row] for row in rows])
            steps: tuple[tuple[Motion, np.ndarray], ...] = ()
        else:
            _, plan, steps = self._pending
        movement = replace(motion.movement, sizes=motion.movement.result_sizes())
        movement = _rows_of(movement, samples[rows], plan.like.device)
        plan = moved(plan, movement.for_targets(are_masks=True))
        return Masks(self._planes, self.areas, _Pending(rows, plan, (*steps, (motion, samples))))

    def _bent(self, motion: Motion, samples: np.ndarray, rows: np.ndarray) -> "Masks":
        """An image's masks are the channels of one sample, and so share its field of positions."""
        planes = self.planes
        results: dict[int, Tensor] = {}
        for sample in np.unique(samples[rows]).tolist():
            own = rows[samples[rows] == sample].tolist()
            stack = torch.stack([planes[row] for row in own])[None]
            size = motion.canvases[sample, 1, ::-1].astype(int).tolist()
            warp = _rows_of(motion.warp, np.array([sample]), stack.device)
            warp = replace(warp, sampling=warp.sampling._replace(size=tuple(size)), sizes=None)
            plan = moved(Plan.of(stack, mask_fill=0), warp.for_targets(are_masks=True))
            results.update(zip(own, plan.batch()[0], strict=True))
        done = Masks(list(planes), self.areas)
        done._replace(rows, [results[row] for row in rows.tolist()], ((motion, samples),))
        return done

    def _replace(
        self, rows: np.ndarray, results: list[Tensor], steps: Sequence[tuple[Motion, np.ndarray]]
    ) -> None:
        """Put the `results` of these `steps` into their `rows`."""
        # Finding a mask's box reads all of it, and so also tells whether anything is left.
        boxes = on_threads(lambda at: _tight_box(results[at]), range(len(results)))
        for row, result, box in zip(rows.tolist(), results, boxes, strict=True):
            before = self._planes[row]
            result = self._planes[row] = result.to(before.dtype)
            if not box.any():
                own_steps = [(motion, samples[row]) for motion, samples in steps]
                if self.areas[row] and _push(before, result, own_steps):
                    continue
                # A crop may leave many empty, and those need no memory until they are dropped.
                self._planes[row] = result.new_zeros(()).expand_as(result)
            self._tight_boxes[row] = box

    def pasted(self, boxes: np.ndarray, is_source: bool) -> "Masks":
        """What lies inside each mask's box if its image `is_source`, and else what lies outside."""
        planes = []
        for mask, corners in zip(self.planes, boxes.astype(int), strict=True):
            (left, top), (right, bottom) = corners
            result = None
            if mask is not None:
                result = torch.zeros_like(mask) if is_source else mask.clone()
                result[top:bottom, left:right] = mask[top:bottom, left:right] if is_source else 0
            planes.append(result)
        return Masks(planes, self.areas)

    def covered(self, patches: list[Patch], samples: np.ndarray) -> "Masks":
        planes = list(self.planes)
        for patch in patches:
            for row in np.flatnonzero(samples == patch.sample):
                mask = planes[row]
                if mask is not None:
                    part = mask[patch.place]
                    inside = patch.inside(mask.device)
                    planes[row] = mask.clone()
                    planes[row][patch.place] = torch.where(inside, part.new_zeros(()), part)
        return Masks(planes, self.areas)

    def taken(self, rows: np.ndarray) -> "Masks":
        planes = self.planes
        return Masks([planes[row] for row in rows], self.areas[rows])

    def stacked(self, rows: list[int]) -> Tensor:
        """The column then holds rows of the stack, so that no mask lies in memory twice."""
        planes = self.planes
        stack = torch.stack([planes[row] for row in rows])
        for row, mask in zip(rows, stack, strict=True):
            planes[row] = mask
        return stack

    def joined(self, others: Sequence["Masks"]) -> "Masks":
        parts = [self, *others]
        planes = [mask for part in parts for mask in part.planes]
        return Masks(planes, np.concatenate([part.areas for part in parts]))

    def tight_boxes(self, rows: np.ndarray) -> np.ndarray:
        planes = self.planes
        known = self._tight_boxes
        boxes = [known[row] if row in known else _tight_box(planes[row]) for row in rows.tolist()]
        return np.reshape(boxes, (-1, 2, 2))

    def present_areas(self, rows: np.ndarray) -> np.ndarray:
        planes = self.planes
        return np.array([np.count_nonzero(pixels_of(planes[row])) for row in rows.tolist()])


def _tight_box(mask: Tensor) -> np.ndarray:
    """(2, 2), the least and the greatest x and y, or zeros for an empty mask."""
    pixels = pixels_of(mask).view(np.uint8)  # whose greatest value is found with no cast
    ys = np.flatnonzero(pixels.max(1))
    if not len(ys):
        return np.zeros((2, 2))
    xs = np.flatnonzero(pixels[ys[0] : ys[-1] + 1].max(0))
    return np.array([[xs[0], ys[0]], [xs[-1] + 1, ys[-1] + 1]], float)


def pixels_of(masks: Tensor) -> np.ndarray:
    """An array that is not zero where the masks are not."""
    return (masks if masks.element_size() == 1 else masks != 0).numpy(force=True)


def _rows_of(movement: _Movement, rows: np.ndarray, device: torch.device) -> _Movement:
    return movement.mapped(lambda table: table[torch.from_numpy(rows)].to(device))


def _plan_of(masks: list[Tensor]) -> Plan:
    dtype = reduce(torch.promote_types, {mask.dtype for mask in masks})
    return Plan.of(InMemory([mask.to(dtype)[None] for mask in masks]), mask_fill=0)


def _push(before: Tensor, after: Tensor, steps: list[tuple[Motion, int]]) -> bool:
    """Put the pixels of a mask that no output pixel reads where they land, if any do.

    `steps` has each motion on the way, with the mask's sample in it. A step that reads some of the
    pixels passes on only those, as it would if it were rendered by itself.
    """
    (left, top), (right, bottom) = _tight_box(before).astype(int)
    y, x = np.nonzero(pixels_of(before)[top:bottom, left:right])
    places = (y + top) * before.shape[1] + x + left
    places = places[:: len(places) // _MOST_PUSHED + 1]
    pixels = np.stack(np.divmod(places, before.shape[1])[::-1], 1)
    for motion, sample in steps:
        (points,), (shows,) = motion(pixels[None] + 0.5, np.array([sample]))
        shows &= are_inside(points, motion.canvases[sample])
        if not shows.any():
            return False
        landed = points[shows].astype(int)
        pixels = pixels[shows]
        places = places[shows]
        if len(steps) > 1:  # and so none of them bends
            matrix = motion.warp.matrices[sample].numpy(force=True)
            is_read = (np.rint(landed @ matrix[:, :2].T + matrix[:, 2]) == pixels).all(1)
            if is_read.any():
                landed = landed[is_read]
                places = places[is_read]
        pixels = landed
    # As integers of the same width, since torch cannot index every dtype.
    bits = getattr(torch, f"int{8 * before.element_size()}")
    rows, columns = np.divmod(places, before.shape[1])
    after.view(bits)[pixels[:, 1], pixels[:, 0]] = before.view(bits)[rows, columns]
    return True
