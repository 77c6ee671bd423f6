"""A group's values as a table, in the pixels of the upright images."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._core.errors import InvalidArgumentError
from ..._core.pictures.orientation import ORIENTATIONS
from ..._core.tensors import unmarked
from . import run_lengths
from .annotations import Annotation, Group, Path, alike
from .box_formats import ROTATED, TO_CORNERS, Confirmed, format_of
from .instance_masks import Masks, pixels_of
from .keypoints import MARGIN, Points, to_centres
from .options import Options
from .outlines import CORNERS, NOTHING, Outlines
from .polygons import polygon_areas
from .rectangles import are_inside, have_area, hulls_of
from .regions import Regions
from .rings import Rings
from .rotated import MIRRORED, corners_of, sides_of
from .segmentations import ToBeDrawn, polygons_in
from .table import InstanceTable, corners_key

# On a smaller image, coordinates within 0…1 may really be pixels.
_LEAST_LARGE_SIDE = 16
_LARGEST_SHARE = 2


class TableReader:
    """Reads one group from all the dicts. `turns` has each image's EXIF orientation, if its dict
    marks the stored pixels. Every array here has a row for each instance."""

    def __init__(self, group: Group, annotations: list[Annotation], turns: list[int]) -> None:
        self._group = group
        self._annotations = annotations
        self._counts = group.counts(annotations)
        self._stops = list(itertools.accumulate(self._counts))
        self._samples = np.arange(len(annotations)).repeat(self._counts)
        starts = np.subtract(self._stops, self._counts)
        self._rows_in_dicts = np.arange(len(self._samples)) - starts[self._samples]

        self._orientations = [ORIENTATIONS[turn] for turn in turns]
        flags = [
            (it.swaps_axes, it.reverses_columns, it.reverses_rows) for it in self._orientations
        ]
        self._turns = np.array(flags)[self._samples]
        """(N, 3): whether the axes are swapped, and whether x and y are then reversed."""

        # Sizes are (width, height), as points are (x, y).
        stored_sizes = np.array([each.sides[::-1] for each in annotations], float)[self._samples]
        self._stored_sizes = stored_sizes
        self._sizes = np.where(self._turns[:, :1], stored_sizes[:, ::-1], stored_sizes)
        self._are_mirrored = self._turns.sum(1) % 2 == 1
        self._canvases = self._sizes[:, None] * [[0], [1]]

    def table(self, options: Options, mirror_orders: dict[Path, np.ndarray]) -> InstanceTable:
        box_format = options.box_format
        group = self._group
        columns: dict[Any, Any] = {}
        for path, kind in group.sets.items():
            if kind == "masks":
                columns[path] = self._masks(path)
            elif kind == "polygons":
                columns[path] = self._regions(path, box_format)
            elif kind == "keypoints":
                columns[path] = self._points(path, mirror_orders[path], options)
            elif self._is_rotated(path, box_format):
                corners = self._corners(path, box_format)
                columns[path] = Outlines.of_corners(corners, self._canvases)
                columns[corners_key(path)] = self._as_points(corners)
            elif path != group.boxes:
                columns[path] = self._outlines(self._boxes(path, box_format))

        if group.boxes in columns:
            sides = self._rotated_sides(columns[group.boxes], columns[corners_key(group.boxes)])
        else:
            # A group without boxes has this column too. It says how much of each instance shows.
            boxes = self._boxes(group.boxes, box_format)
            if group.masks:
                masks = columns[group.masks]
                rows = np.flatnonzero(~have_area(boxes) & (masks.areas > 0))
                boxes[rows] = masks.tight_boxes(rows)
            columns[group.boxes] = self._outlines(boxes)
            sides = np.where(np.isnan(boxes[:, 0]), -self._sizes, boxes[:, 1] - boxes[:, 0])
        origins = np.array([self._samples, self._rows_in_dicts]).T
        return InstanceTable(self._samples, origins, sides, columns)

    def _outlines(self, boxes: np.ndarray) -> Outlines:
        """An instance without a box has the whole image for its outline."""
        return Outlines.of(np.where(np.isnan(boxes), self._canvases, boxes), self._canvases)

    def _parts(self, path: Path) -> list[tuple[Any, slice]]:
        """The values at `path` with their rows in the table, in as few tensors as is cheap."""
        if not len(self._samples):
            return []
        if self._group.sets.get(path) not in ("masks", "polygons"):
            values = alike(self._annotations, path)
            if values:
                return [(torch.cat(values), slice(None))]
        parts = []
        for annotation, count, stop in zip(
            self._annotations, self._counts, self._stops, strict=True
        ):
            if count and path in annotation.values:
                parts.append((annotation.values[path], slice(stop - count, stop)))
        return parts

    def _refuse(self, path: Path, is_bad: np.ndarray, fault: str, fix: str) -> None:
        if is_bad.any():
            first = np.argwhere(is_bad)[0, 0]
            name = self._annotations[self._samples[first]].name(path)
            raise InvalidArgumentError(f"{name} {fault} in row {self._rows_in_dicts[first]}. {fix}")

    def _upright(self, points: np.ndarray, rows: Any = slice(None)) -> np.ndarray:
        """`points` (N, K, 2), of these instances."""
        turns = self._turns[rows, None]
        points = np.where(turns[..., :1], points[..., ::-1], points)
        return np.where(turns[..., 1:], self._sizes[rows, None] - points, points)

    def _boxes(self, path: Path, stated: str) -> np.ndarray:
        """(N, 2, 2) within the images, and NaN for the instances without one."""
        corners = np.zeros((len(self._samples), 4))
        is_given, is_float, is_share = np.zeros((3, len(corners)), bool)
        for given, rows in self._parts(path):
            box_format = format_of(given, stated)
            with np.errstate(invalid="ignore"):
                corners[rows] = _numbers(given) @ TO_CORNERS[box_format.removesuffix("n")]
            is_given[rows] = True
            is_float[rows] = given.is_floating_point()
            is_share[rows] = box_format.endswith("n")
        self._refuse(path, ~np.isfinite(corners), "holds NaN or infinity", "Mend or drop that box.")
        self._check_format(path, stated, corners, is_float, is_share)

        corners[~is_given] = np.nan
        scales = np.where(is_share[:, None], self._stored_sizes, 1)
        boxes = corners.reshape(-1, 2, 2) * scales[:, None]
        if self._turns.any():
            boxes = np.sort(self._upright(boxes), 1)
        return boxes.clip(0, self._sizes[:, None])

    def _is_rotated(self, path: Path, stated: str) -> bool:
        values = [each.values[path] for each in self._annotations if path in each.values]
        return any(format_of(value, stated) in ROTATED for value in values)

    def _corners(self, path: Path, stated: str) -> np.ndarray:
        """(N, 4, 2), of boxes some of which are rotated."""
        corners = np.zeros((len(self._samples), 4, 2))
        is_float, is_share, is_reversed = np.zeros((3, len(corners)), bool)
        for given, rows in self._parts(path):
            box_format = format_of(given, stated)
            is_float[rows] = given.is_floating_point()
            is_share[rows] = box_format.endswith("n")
            numbers = _numbers(given).astype(float)
            with np.errstate(invalid="ignore"):
                if box_format in ROTATED:
                    corners[rows] = corners_of(numbers, box_format.removesuffix("n"))
                else:
                    corners[rows] = (numbers @ TO_CORNERS[box_format.removesuffix("n")])[:, CORNERS]
            if ROTATED.get(box_format) == 5:
                is_reversed[rows] = (numbers[:, 2:4] < 0).any(1)
        self._refuse(path, ~np.isfinite(corners), "holds NaN or infinity", "Mend or drop that box.")
        self._refuse(path, is_reversed, "has a negative side", "Mend or drop that box.")
        self._check_format(path, stated, hulls_of(corners).reshape(-1, 4), is_float, is_share)
        corners = corners * np.where(is_share[:, None], self._stored_sizes, 1)[:, None]
        return self._upright(corners)

    def _as_points(self, corners: np.ndarray) -> Points:
        values = np.concatenate([corners, np.ones_like(corners[..., :1])], 2)
        return Points.of(values, MIRRORED).mirrored(self._are_mirrored)

    @staticmethod
    def _rotated_sides(outlines: Outlines, corners: Points) -> np.ndarray:
        """Each box's own, shrunk to the area that lies in its image."""
        sides = sides_of(corners.values[..., :2])
        shares = polygon_areas(outlines.polygons[:, 0]) / np.maximum(sides.prod(1), NOTHING)
        return sides * np.sqrt(shares)[:, None]

    def _check_format(
        self,
        path: Path,
        stated: str,
        corners: np.ndarray,
        is_float: np.ndarray,
        is_share: np.ndarray,
    ) -> None:
        """Refuse boxes whose numbers contradict the format that they were read in."""
        fix = (
            f"They were read as box_format={stated!r}, or by their type. Pass the right box_format"
        )
        sides = corners[:, 2:] - corners[:, :2]
        self._refuse(path, sides < 0, "has reversed corners", f"{fix}.")
        if isinstance(stated, Confirmed):
            return
        largest = np.abs(corners).max(1)
        holds_pixels = is_share & (largest > _LARGEST_SHARE)
        self._refuse(path, holds_pixels, "holds pixels", f"{fix}, without n.")

        is_judged = (sides > 0).all(1) & ~is_share & self._is_on_a_large_image()
        is_small = is_judged & is_float & (largest <= 1.1)
        if not is_small.any():
            return
        small_in_image = np.bincount(self._samples, is_small)[self._samples]
        judged_in_image = np.bincount(self._samples, is_judged)[self._samples]
        # One such box may be a speck in a corner, if the batch has ordinary ones.
        is_no_speck = (small_in_image > 1) | (is_small == is_judged).all()
        holds_shares = is_small & (small_in_image == judged_in_image) & is_no_speck
        fix = f'{fix}, such as "xyxyn" for shares.'
        self._refuse(path, holds_shares, "lies within 0…1, as", fix)

    def _is_on_a_large_image(self) -> np.ndarray:
        return self._stored_sizes.min(1) >= _LEAST_LARGE_SIDE

    def _points(self, path: Path, order: np.ndarray, options: Options) -> Points:
        values = np.zeros((len(self._samples), len(order), 3))
        for given, rows in self._parts(path):
            numbers = _numbers(given).reshape(given.shape[0], len(order), given.shape[-1])
            values[rows, :, 2] = 1
            values[rows, :, : numbers.shape[2]] = numbers
            values[rows, :, :2] += to_centres(given, options.keypoint_format)
        if not np.isfinite(values).all():
            self._refuse(path, np.isinf(values), "holds infinity", "Pass NaN for a hidden point.")
            values[np.isnan(values).any(2), 2] = 0
        if options.box_format.endswith("n") and not isinstance(options.box_format, Confirmed):
            visible = np.where(values[..., 2:] > 0, values[..., :2], 0)
            self._refuse_shares(path, visible.max((1, 2), initial=0))
        points = Points.of(values, order)
        if self._turns.any():
            values[..., :2] = self._upright(values[..., :2])
            points = points.mirrored(self._are_mirrored)
        values[..., 2] *= are_inside(values, self._canvases, MARGIN)
        return points

    def _refuse_shares(self, path: Path, largest: np.ndarray) -> None:
        """`largest` has each instance's greatest coordinate."""
        are_all_small = largest.max(initial=0) <= _LARGEST_SHARE
        holds_shares = (largest > 0) & are_all_small & self._is_on_a_large_image()
        fix = 'Pass pixels, since box_format is for boxes, or let collate read annotations="yolo".'
        self._refuse(path, holds_shares, "lies within 0…1, as", fix)

    def _regions(self, path: Path, box_format: str) -> Regions:
        count = len(self._samples)
        planes: list[Any] = [None] * count
        areas = np.zeros(count)
        counts = np.zeros(count, int)
        polygons = []
        for given, rows in self._parts(path):
            annotation = self._annotations[self._samples[rows.start]]
            orientation = self._orientations[self._samples[rows.start]]
            name_of_all = getattr(given, "name", None) or annotation.name(path)
            for row, item in enumerate(given, rows.start):
                name = f"{name_of_all}[{row - rows.start}]"
                plane = item if isinstance(given, ToBeDrawn) and isinstance(item, Tensor) else None
                if isinstance(item, Mapping):
                    plane = torch.from_numpy(run_lengths.decoded(item, annotation.sides, name))
                if plane is not None:
                    planes[row] = orientation.upright(plane)
                    areas[row] = np.count_nonzero(plane.numpy())
                elif item is not None:
                    own = polygons_in(item, name)
                    counts[row] = len(own)
                    polygons += own
        rings = Rings.of(polygons)
        owners = np.arange(count).repeat(counts)[rings.numbers]
        if not isinstance(box_format, Confirmed):
            largest = np.zeros(count)
            np.maximum.at(largest, owners, rings.points.max(1, initial=0))
            self._refuse_shares(path, largest)
        if self._turns.any():
            rings = rings._replace(points=self._upright(rings.points[:, None], owners)[:, 0])
        are_drawn = any(isinstance(it.values.get(path), ToBeDrawn) for it in self._annotations)
        return Regions.of(rings, counts, Masks(planes, areas), self._sizes, are_drawn)

    def _masks(self, path: Path) -> Masks:
        planes: list[Any] = [None] * len(self._samples)
        areas = np.zeros(len(self._samples))
        for given, rows in self._parts(path):
            stack = unmarked(given)
            orientation = self._orientations[self._samples[rows.start]]
            areas[rows] = [np.count_nonzero(each) for each in pixels_of(stack)]
            planes[rows] = orientation.upright(stack).unbind()
        return Masks(planes, areas)


def _numbers(values: Tensor) -> np.ndarray:
    if values.dtype == torch.bfloat16:  # which NumPy lacks
        values = values.float()
    return unmarked(values).numpy(force=True)
