"""Boxes, keypoints and instance masks: the target that says where objects are."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ..._core.checks import is_integer, plain, probability
from ..._core.errors import DimensionMismatchError, InvalidArgumentError, warn
from ..._core.tensors import Shape, unmarked
from ..mixing import Mix
from ..resampling import Resampling, Warp
from .annotations import Annotation
from .base import Target
from .options import Options
from .outlines import NOTHING, Motion, Outlines, are_inside
from .planes import Planes

# A point on the image's edge stays in it, and a box is at least this wide, in spite of round-off.
_MARGIN = 1e-3


@dataclass(eq=False)
class Instances(Target):
    """The instances of the whole batch, a row for each. None is dropped before the end.

    A row lies in the image `samples`. Its `origins` number an annotation and a row of that.
    """

    annotations: list[Annotation]
    own: np.ndarray
    """Each image's annotation."""
    sides: list[Shape]
    min_visibility: float
    flip_pairs: tuple[tuple[int, int], ...]
    samples: np.ndarray
    origins: np.ndarray
    outlines: Outlines
    keypoints: np.ndarray
    masks: list[Tensor | None]

    @classmethod
    def read(cls, given: Any, sides: list[Shape], min_visibility: Any, flip_pairs: Any) -> Self:
        if not isinstance(given, (list, tuple)) or len(given) != len(sides):
            found = f"has {len(given)} dicts" if isinstance(given, (list, tuple)) else "is no list"
            raise DimensionMismatchError(
                f"instances {found}, but there are {len(sides)} images. Pass a dict for each."
            )
        annotations = [
            Annotation(each, f"instances[{at}]", sides[at]) for at, each in enumerate(given)
        ]
        counts = [each.count for each in annotations]
        samples = np.arange(len(given)).repeat(counts)
        origins = np.stack([samples, np.concatenate([np.arange(n) for n in counts])], 1)
        canvases = np.array([[(0, 0), each[::-1]] for each in sides], float)[samples]
        masks = [
            None if "masks" not in each.columns else unmarked(each.columns["masks"])[row]
            for each in annotations
            for row in range(each.count)
        ]
        boxes = canvases.copy()
        for each, stop in zip(annotations, itertools.accumulate(counts), strict=True):
            if each.boxes is not None:
                boxes[stop - each.count : stop] = each.boxes
            elif "masks" in each.columns and each.count:
                boxes[stop - each.count : stop] = _tight_boxes(
                    list(unmarked(each.columns["masks"]))
                )
        keypoints = _keypoints_of(annotations)
        keypoints[..., 2] *= are_inside(keypoints[..., :2], canvases, _MARGIN)
        options: tuple[float, Any] = (
            probability("min_visibility", min_visibility),
            _pairs(flip_pairs, keypoints.shape[1]),
        )
        rows: tuple[Any, ...] = samples, origins, Outlines.of(boxes, canvases), keypoints, masks
        return cls(annotations, np.arange(len(given)), sides, *options, *rows)

    def moved(self, operation: Resampling) -> Self:
        warp = operation.as_warp()
        if warp.reach in ("any", "whole") and warp.sampling.padding not in ("zeros", "border"):
            warn(
                f"The padding {warp.sampling.padding!r} can show copies of objects, and those get "
                "no instances. Use a fill instead."
            )
            warp = replace(warp, sampling=warp.sampling._replace(padding="zeros"))
        motion, keypoints = Motion(warp), self.keypoints
        if keypoints.size:
            points = motion(keypoints[..., :2], self.samples)
            visibility = keypoints[..., 2] * are_inside(points, motion.canvas, _MARGIN)
            keypoints, order = np.dstack([points, visibility]), np.arange(keypoints.shape[1])
            for pair in self.flip_pairs:
                order[list(pair)] = pair[::-1]
            keypoints = np.where(
                motion.mirrors[self.samples, None, None], keypoints[:, order], keypoints
            )
        return replace(
            self,
            sides=[warp.sampling.size] * len(self.own),
            outlines=self.outlines.moved(motion, self.samples),
            keypoints=keypoints,
            masks=self._moved_masks(warp),
        )

    def _moved_masks(self, warp: Warp) -> list[Tensor | None]:
        masks = list(self.masks)
        groups: dict[int, dict[int, Tensor]] = {}
        for row, (sample, mask) in enumerate(zip(self.samples.tolist(), masks, strict=True)):
            if mask is not None:
                groups.setdefault(sample, {})[row] = mask
        for sample, group in groups.items():
            own = warp.mapped(lambda table, at=sample: table[at : at + 1])  # type: ignore[misc]
            planes = Planes.read("masks", torch.stack(list(group.values()))[None], 1, 0)
            moved = planes.moved(replace(own, shape=(1, *self.sides[sample]))).value()[0]
            for row, mask in zip(group, moved, strict=True):
                masks[row] = mask
        return masks

    def mixed(self, operation: Mix) -> Self:
        partners, lambdas = (
            each.cpu().numpy() for each in (operation.partners, operation.lambdas.detach())
        )
        is_mixed = (partners != np.arange(len(partners))) & (lambdas < 1)
        theirs = self._of_images(partners[is_mixed], np.flatnonzero(is_mixed))
        if operation.boxes is None:
            return self._rows(
                np.flatnonzero(~is_mixed[self.samples] | (lambdas[self.samples] > 0))
            )._with([theirs])
        if (axes := operation.boxes.shape[1]) > 2:
            raise InvalidArgumentError("CutMix cuts channels here, so instances cannot follow it.")
        boxes = np.array([[(0, 0), each[::-1]] for each in self.sides], float)
        boxes[:, :, :axes] = operation.boxes.cpu().numpy()[:, ::-1].swapaxes(1, 2)
        boxes *= is_mixed[:, None, None]
        return self._pasted(boxes, False)._with([theirs._pasted(boxes, True)])

    def _pasted(self, boxes: np.ndarray, is_source: bool) -> Self:
        """What shows of the image that gives each sample's box, or of the one that gets it."""
        boxes, keypoints, masks = boxes[self.samples], self.keypoints.copy(), []
        keypoints[..., 2] *= are_inside(keypoints[..., :2], boxes, 0) == is_source
        for mask, ((left, top), (right, bottom)) in zip(self.masks, boxes.astype(int), strict=True):
            if mask is not None:
                inside = mask[top:bottom, left:right]
                mask = torch.zeros_like(mask) if is_source else mask.clone()
                mask[top:bottom, left:right] = inside if is_source else 0
            masks.append(mask)
        outlines = self.outlines.inside(boxes) if is_source else self.outlines.outside(boxes)
        return replace(self, outlines=outlines, keypoints=keypoints, masks=masks)

    def joined(self, others: Sequence[Self]) -> Self:
        parts = [self, *others]
        starts = np.cumsum([0, *[len(each.own) for each in parts]])
        later = [
            replace(each, samples=each.samples + at)
            for each, at in zip(others, starts[1:-1], strict=True)
        ]
        own = np.concatenate([each.own for each in parts])
        return replace(
            self._with(later), own=own, sides=[side for each in parts for side in each.sides]
        )

    def taken(self, rows: Tensor) -> Self:
        images = rows.cpu().numpy()
        part = self._of_images(images, np.arange(len(images)))
        return replace(part, own=self.own[images], sides=[self.sides[at] for at in images])

    def merged(self, others: Self | None, chosen: Tensor, rows: Tensor | None) -> Self:
        is_chosen = chosen.cpu().numpy()
        places = np.flatnonzero(is_chosen)
        images = places if rows is None else np.arange(len(places))
        part, own = self._of_images(images, places), np.zeros(len(is_chosen), int)
        if others is not None:
            part, own = (
                others._rows(np.flatnonzero(~is_chosen[others.samples]))._with([part]),
                others.own.copy(),
            )
        own[places] = self.own[images]
        return replace(part, own=own, sides=self.sides[:1] * len(own))

    def arguments(self) -> dict[str, Any]:
        visible = self.outlines.visible()
        boxes = self.outlines.hulls(visible > NOTHING)
        if rows := [row for row, mask in enumerate(self.masks) if mask is not None]:
            boxes[rows] = _tight_boxes([self.masks[row] for row in rows])
        has_masks = np.array([mask is not None for mask in self.masks], bool)
        stays = (boxes[:, 1] > boxes[:, 0] + _MARGIN).all(1)
        stays &= visible.sum(1) >= self.min_visibility - NOTHING
        has_box = np.array([each.boxes is not None for each in self.annotations])
        stays |= ~(has_box[self.origins[:, 0]] | has_masks)
        dicts = [
            self._dict_of(at, np.flatnonzero(stays & (self.samples == at)), boxes)
            for at in range(len(self.own))
        ]
        return {
            "instances": dicts,
            "min_visibility": self.min_visibility,
            "flip_pairs": self.flip_pairs,
        }

    def _dict_of(self, sample: int, rows: np.ndarray, boxes: np.ndarray) -> dict[Any, Any]:
        runs = itertools.groupby(self.origins[rows].tolist(), lambda origin: origin[0])
        sources = [(self.annotations[at], [row for _, row in run]) for at, run in runs]
        masks = [self.masks[row] for row in rows.tolist()]
        geometry = {"boxes": boxes[rows], "keypoints": self.keypoints[rows], "masks": masks}
        return self.annotations[self.own[sample]].rebuilt(geometry, sources, self.sides[sample])

    def holding(self, value: Any, shape: Shape) -> Self:
        fresh = self.read(value, [shape[1:]] * len(self.own), self.min_visibility, self.flip_pairs)
        # Its annotations go after the earlier ones, which other branches still refer to.
        fresh.own, fresh.origins[:, 0] = (
            each + len(self.annotations) for each in (fresh.own, fresh.origins[:, 0])
        )
        self.annotations += fresh.annotations
        return replace(fresh, annotations=self.annotations)

    def _rows(self, rows: np.ndarray) -> Self:
        return replace(
            self,
            samples=self.samples[rows],
            origins=self.origins[rows],
            outlines=self.outlines.taken(rows),
            keypoints=self.keypoints[rows],
            masks=[self.masks[row] for row in rows],
        )

    def _of_images(self, images: np.ndarray, places: np.ndarray) -> Self:
        """The instances of `images`, put into the images `places`."""
        which, rows = np.nonzero(images[:, None] == self.samples)
        return replace(self._rows(rows), samples=places[which])

    def _with(self, others: Sequence[Self]) -> Self:
        parts = [self, *others]
        points = max(each.keypoints.shape[1] for each in parts)
        return replace(
            self,
            samples=np.concatenate([each.samples for each in parts]),
            origins=np.concatenate([each.origins for each in parts]),
            outlines=Outlines.joined([each.outlines for each in parts]),
            keypoints=np.concatenate(
                [each.keypoints.reshape(len(each.samples), points, 3) for each in parts]
            ),
            masks=[mask for each in parts for mask in each.masks],
        )


def read_instances(
    given: Any,
    sides: list[Shape],
    is_single: bool,
    options: Options,
    turns: list[int] | None = None,
) -> tuple[Target, ...]:
    if given is None:
        return ()
    if any(len(each) != 2 for each in sides):
        raise DimensionMismatchError("instances go with images (C, H, W), and these are not.")
    is_bare = is_single and isinstance(given, Mapping)
    return (
        Instances.read(
            [given] if is_bare else given, sides, options.min_visibility, options.flip_pairs
        ),
    )


def _keypoints_of(annotations: list[Annotation]) -> np.ndarray:
    counts = {
        each.keypoints.shape[1]: each.name for each in annotations if each.keypoints is not None
    }
    if len(counts) > 1:
        found = " and ".join(f"{name}['keypoints'] has {count}" for count, name in counts.items())
        raise DimensionMismatchError(f"{found} points an instance. Pad them with invisible ones.")
    shape = (max(counts, default=0), 3)
    return np.concatenate(
        [
            np.zeros((each.count, *shape)) if each.keypoints is None else each.keypoints
            for each in annotations
        ]
    )


def _pairs(given: Any, points: int) -> tuple[tuple[int, int], ...]:
    pairs = plain(given.tolist() if isinstance(given, Tensor) else given)
    are_pairs = isinstance(pairs, tuple) and all(
        isinstance(each, tuple) and len(each) == 2 for each in pairs
    )
    ends: list[Any] = [end for pair in pairs for end in pair] if are_pairs else [None]
    are_points = all(is_integer(end) and 0 <= end < (points or np.inf) for end in ends)
    # A pair may be listed both ways round, as symmetric tables have it.
    partners = {(a, b) for pair in pairs for a, b in (pair, pair[::-1])} if are_points else set()
    if not are_points or len(partners) > len(dict(partners)):
        raise InvalidArgumentError(
            f"flip_pairs is {given!r}. Pass pairs of keypoints' numbers, such as [(1, 2), (3, 4)], "
            f"with each point in one pair at most. There are {points} points."
        )
    return pairs


def _tight_boxes(masks: list[Any]) -> np.ndarray:
    boxes = np.zeros((len(masks), 2, 2))
    for box, mask in zip(boxes, masks, strict=True):
        values = mask.detach().cpu()
        values = (values if values.element_size() == 1 else values != 0).numpy()
        if len(rows := np.flatnonzero(values.any(1))):
            columns = np.flatnonzero(values[rows[0] : rows[-1] + 1].any(0))
            box[:] = (columns[0], rows[0]), (columns[-1] + 1, rows[-1] + 1)
    return boxes
