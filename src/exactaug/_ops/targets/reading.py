"""A group's values as a table, in the pixels of the upright images."""

import itertools
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._core.checks import is_integer, plain
from ..._core.errors import DimensionMismatchError, InvalidArgumentError
from ..._core.pictures.orientation import ORIENTATIONS
from ..._core.tensors import as_images, is_marked, unmarked
from .annotations import Annotation, Group, Path, alike
from .instance_masks import Masks, pixels_of
from .motion import are_inside
from .outlines import Outlines
from .table import MARGIN, InstanceTable, Points

# Corners = a format's four numbers times this.
TO_CORNERS = {
    "xyxy": np.eye(4),
    "xywh": np.array([[1, 0, 1, 0], [0, 1, 0, 1], [0, 0, 1, 0], [0, 0, 0, 1.0]]),
    "cxcywh": np.array([[1, 0, 1, 0], [0, 1, 0, 1], [-0.5, 0, 0.5, 0], [0, -0.5, 0, 0.5]]),
}
_SHAPES = {"boxes": "(n, 4)", "masks": "(n, H, W)", "keypoints": "(n, K, 2) or (n, K, 3)"}
_LEAST_LARGE_SIDE, _LARGEST_SHARE = 16, 2


class Confirmed(str):
    """A format that the boxes are known to have, however small a stage has made them."""


def format_of(boxes: Tensor, stated: str) -> str:
    return getattr(boxes, "format").name.lower() if is_marked(boxes) else stated  # noqa: B009


class Reader:
    def __init__(self, group: Group, annotations: list[Annotation], turns: list[int]) -> None:
        self.group, self.annotations = group, annotations
        self.counts = [group.count(each) for each in annotations]
        self.stops = list(itertools.accumulate(self.counts))
        self.samples = np.arange(len(annotations)).repeat(self.counts)
        self.rows = (
            np.arange(len(self.samples)) - np.subtract(self.stops, self.counts)[self.samples]
        )
        self.orientations = [ORIENTATIONS[turn] for turn in turns]
        # For each instance: whether the axes are swapped, and whether x and y are then reversed.
        self.turns = np.array([each[:3] for each in self.orientations])[self.samples][:, [0, 2, 1]]
        self.stored = np.array([each.sides[::-1] for each in annotations], float)[self.samples]
        self.sizes = np.where(self.turns[:, :1], self.stored[:, ::-1], self.stored)
        self.canvases = self.sizes[:, None] * [[0], [1]]

    def table(self, box_format: str, orders: dict[Path, np.ndarray]) -> InstanceTable:
        sets, masks = self.group.sets, self.group.masks
        columns: dict[Any, Any] = {p: self._masks(p) for p in sets if sets[p] == "masks"}
        for path in (p for p in sets if sets[p] == "keypoints"):
            columns[path] = self._points(path, orders[path], box_format)
        sides = self.sizes
        for path in {self.group.boxes, *[p for p in sets if sets[p] == "boxes"]}:
            boxes = self._boxes(path, box_format).clip(0, self.sizes[:, None])
            if path == self.group.boxes:
                if masks:
                    is_flat = ~(boxes[:, 1] > boxes[:, 0]).all(1)
                    rows = np.flatnonzero(is_flat & (columns[masks].areas > 0))
                    boxes[rows] = columns[masks].tight_boxes(rows)
                sides = np.where(np.isnan(boxes[:, 0]), -self.sizes, boxes[:, 1] - boxes[:, 0])
            columns[path] = Outlines.of(
                np.where(np.isnan(boxes), self.canvases, boxes), self.canvases
            )
        return InstanceTable(self.samples, np.array([self.samples, self.rows]).T, sides, columns)

    def _parts(self, path: Path) -> list[tuple[Tensor, slice]]:
        if self.group.sets.get(path) != "masks" and (values := alike(self.annotations, path)):
            return [(torch.cat(values), slice(None))] if len(self.samples) else []
        parts = zip(self.annotations, self.counts, self.stops, strict=True)
        return [
            (a.values[path], slice(end - n, end)) for a, n, end in parts if n and path in a.values
        ]

    def _refuse(self, path: Path, is_bad: np.ndarray, fault: str, fix: str) -> None:
        if is_bad.any():
            at = np.argwhere(is_bad)[0, 0]
            name = self.annotations[self.samples[at]].name(path)
            raise InvalidArgumentError(f"{name} {fault} in row {self.rows[at]}. {fix}")

    def _upright(self, points: np.ndarray) -> np.ndarray:
        points = np.where(self.turns[:, None, :1], points[..., ::-1], points)
        return np.where(self.turns[:, None, 1:], self.sizes[:, None] - points, points)

    def _boxes(self, path: Path, stated: str) -> np.ndarray:
        """(N, 2, 2), and NaN for the instances without one."""
        corners = np.zeros((len(self.samples), 4))
        is_there, is_float, is_share = np.zeros((3, len(corners)), bool)
        for given, rows in self._parts(path):
            name = format_of(given, stated)
            with np.errstate(invalid="ignore"):
                corners[rows] = _numbers(given) @ TO_CORNERS[name.removesuffix("n")]
            is_there[rows], is_float[rows] = True, given.is_floating_point()
            is_share[rows] = name.endswith("n")
        self._refuse(path, ~np.isfinite(corners), "holds NaN or infinity", "Mend or drop that box.")
        fix = (
            f"They were read as box_format={stated!r}, or by their type. Pass the right box_format"
        )
        sides, largest = corners[:, 2:] - corners[:, :2], np.abs(corners).max(1)
        self._refuse(path, sides < 0, "has reversed corners", f"{fix}.")
        if not isinstance(stated, Confirmed):
            self._refuse(
                path, is_share & (largest > _LARGEST_SHARE), "holds pixels", f"{fix}, without n."
            )
            counts = (sides > 0).all(1) & ~is_share & (self.stored.min(1) >= _LEAST_LARGE_SIDE)
            is_small = counts & is_float & (largest <= 1.1)
            if is_small.any():
                # One such box may be a speck in a corner, if the batch has ordinary ones.
                small, seen = (
                    np.bincount(self.samples, e)[self.samples] for e in (is_small, counts)
                )
                is_small &= (small == seen) & ((small > 1) | (is_small == counts).all())
                self._refuse(
                    path, is_small, "lies within 0…1, as", f'{fix}, such as "xyxyn" for shares.'
                )
        corners[~is_there] = np.nan
        boxes = corners.reshape(-1, 2, 2) * np.where(is_share[:, None], self.stored, 1)[:, None]
        return np.sort(self._upright(boxes), 1) if self.turns.any() else boxes

    def _points(self, path: Path, order: np.ndarray, box_format: str) -> Points:
        values = np.zeros((len(self.samples), len(order), 3))
        for points, rows in self._parts(path):
            numbers = _numbers(points).reshape(points.shape[0], len(order), points.shape[-1])
            if numbers.shape[2] == 3:
                values[rows] = numbers
            else:
                # torchvision's KeyPoints number the pixels, whose centres are half a pixel on.
                values[rows, :, :2], values[rows, :, 2] = numbers, 1
                values[rows, :, :2] += 0.5 * is_marked(points)
        if not np.isfinite(values).all():
            self._refuse(path, np.isinf(values), "holds infinity", "Pass NaN for a hidden point.")
            values[np.isnan(values).any(2), 2] = 0
        if box_format.endswith("n") and not isinstance(box_format, Confirmed):
            far = np.where(values[..., 2:] > 0, values[..., :2], 0).max((1, 2), initial=0)
            is_small = (
                (far > 0) & (far.max(initial=0) <= 1) & (self.stored.min(1) >= _LEAST_LARGE_SIDE)
            )
            self._refuse(
                path, is_small, "lies within 0…1, as", "Pass pixels: box_format is for boxes."
            )
        if self.turns.any():
            values[..., :2] = self._upright(values[..., :2])
            Points(values, order).mirrored(self.turns.sum(1) % 2 == 1)
        values[..., 2] *= are_inside(values, self.canvases, MARGIN)
        return Points(values, order)

    def _masks(self, path: Path) -> Masks:
        planes: list[Any] = [None] * len(self.samples)
        areas = np.zeros(len(self.samples))
        for stack, rows in self._parts(path):
            stack, orientation = unmarked(stack), self.orientations[self.samples[rows.start]]
            areas[rows] = [np.count_nonzero(each) for each in pixels_of(stack)]
            planes[rows] = orientation.upright(stack).unbind()
        return Masks(planes, areas)


def _numbers(values: Tensor) -> np.ndarray:
    return unmarked(values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)


def read_set(annotation: Annotation, path: Path, kind: str) -> Tensor:
    """The value as a tensor of the kind's shape."""
    value, sides = annotation.values[path], annotation.sides
    if not isinstance(value, Tensor):
        try:
            is_list, value = isinstance(value, (list, tuple)), np.asarray(value)
            value = torch.as_tensor(as_images(value))
        except (TypeError, ValueError, RuntimeError) as error:
            name = annotation.name(path)
            raise InvalidArgumentError(f"{name} is no tensor of numbers: {error}") from None
        value = value.float() if is_list and value.is_floating_point() else value
    shape, canvas = tuple(value.shape), tuple(getattr(value, "canvas_size", sides))
    if shape == (0,):
        return value.reshape(0, *{"boxes": (4,), "masks": sides, "keypoints": (0, 3)}[kind])
    if kind == "boxes" and format_of(value, "xyxy") not in TO_CORNERS:
        raise InvalidArgumentError(f"{annotation.name(path)} is rotated. Pass upright boxes.")
    fits = {
        "boxes": shape[1:] == (4,),
        "masks": shape[1:] == sides or shape[:1] == (0,),
        "keypoints": shape[2:] in ((2,), (3,)) or is_marked(value),
    }
    if not fits[kind] or canvas != sides:
        found = f"the canvas {canvas}" if fits[kind] else f"shape {shape}"
        raise DimensionMismatchError(
            f"{annotation.name(path)} has {found}. Pass {_SHAPES[kind]}, for an image of {sides}."
        )
    return value


def mirror_orders(paths: list[Path], annotations: list[Annotation], given: Any) -> dict[Path, Any]:
    """How a mirror orders each set of keypoints. The pairs are for sets as long as the first."""
    lengths = {}
    for path in sorted(paths, key=lambda path: path[-1] != "keypoints"):
        shapes = {each.values[path].shape: each for each in annotations if path in each.values}
        counts = {shape[1:-1].numel(): each for shape, each in shapes.items() if shape[0]}
        if len(counts) > 1:
            found = " and ".join(f"{each.name(path)} has {n}" for n, each in counts.items())
            raise DimensionMismatchError(f"{found} points an instance. Pad them with hidden ones.")
        lengths[path] = max(counts, default=0)
    points, pairs = (
        next(iter(lengths.values()), 0),
        plain(given.tolist() if hasattr(given, "tolist") else given),
    )
    are_pairs = isinstance(pairs, tuple) and all(
        isinstance(each, tuple) and len(each) == 2 for each in pairs
    )
    ends: list[Any] = [end for pair in pairs for end in pair] if are_pairs else [None]
    are_points = all(is_integer(end) and 0 <= end < (points or np.inf) for end in ends)
    # A pair may be listed both ways round, as symmetric tables have it.
    both = {(a, b) for pair in pairs for a, b in (pair, pair[::-1])} if are_points else set()
    if not are_points or len(both) > len(partners := dict(both)):
        raise InvalidArgumentError(
            f"flip_pairs is {given!r}. Pass pairs of keypoints' numbers, such as [(1, 2), (3, 4)], "
            f"with each point in one pair at most. There are {points} points."
        )
    order = np.array([partners.get(point, point) for point in range(points)], int)
    return {path: order if n == points else np.arange(n) for path, n in lengths.items()}
