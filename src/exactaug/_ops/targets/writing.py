"""The instances that stay, as dicts in the user's own keys, types and formats."""

import itertools
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..._core.errors import DimensionMismatchError
from ..._core.tensors import Shape, is_marked, marked, unmarked
from .annotations import OF_INSTANCES, Annotation, Group, Path, alike
from .box_formats import ROTATED, box_numbers, format_of
from .keypoints import Points, to_centres
from .options import Options
from .planes import in_dtype
from .regions import Regions
from .rotated import around
from .segmentations import in_form_of, is_sequence, stacked_like
from .survivors import judged
from .table import InstanceTable, corners_key


class _Rows(NamedTuple):
    """Some rows of one value as it was given."""

    value: Any
    numbers: Any


def copied(nest: Mapping[Any, Any]) -> dict[Any, Any]:
    """New dicts around the same values."""
    return {key: copied(each) if isinstance(each, Mapping) else each for key, each in nest.items()}


class TableWriter:
    """Writes one group. `own` numbers each image's annotation, and `canvases` has each image's
    height and width. The arrays here have a row for each instance that stays, image by image."""

    def __init__(
        self,
        group: Group,
        table: InstanceTable,
        annotations: list[Annotation],
        own: list[int],
        canvases: Sequence[Shape],
        options: Options,
    ) -> None:
        self._group = group
        self._table = table
        self._annotations = annotations
        self._own = own
        self._canvases = canvases
        self._box_format = options.box_format
        self._keypoint_format = options.keypoint_format
        self._mask_dtype = options.mask_dtype
        self._known_columns: dict[tuple[Path, int], bool] = {}

        sizes = np.array(canvases)[table.samples, ::-1]
        verdict = judged(group, table, sizes, options)
        kept = np.flatnonzero(verdict.stays)
        kept = kept[np.argsort(table.samples[kept], kind="stable")]
        self._kept = kept
        self._bounds = np.searchsorted(table.samples[kept], np.arange(len(own) + 1)).tolist()
        self._sizes = sizes[kept]
        self._origins = table.origins[kept]
        self._boxes = verdict.boxes[kept]
        self._area_factors = verdict.area_factors[kept]

    def write_into(self, results: list[dict[Any, Any]]) -> None:
        for path in (*self._group.sets, *self._group.fields):
            for nest, value in zip(results, self._column(path), strict=True):
                if value is None:
                    continue
                for key in path[:-1]:
                    nest[key] = nest.get(key) or {}
                    nest = nest[key]
                nest[path[-1]] = value

    def _column(self, path: Path) -> Sequence[Any]:
        """Each image's value at `path`, or None."""
        kind = self._group.sets.get(path)
        moved = self._moved(path, kind)
        given = None if kind in ("masks", "polygons") else alike(self._annotations, path)
        if given:
            # One tensor for the whole batch, which is then split, costs far fewer calls.
            if kind:
                whole = self._set(kind, moved, slice(None), given[0], ())
            else:
                starts = np.array([0, *itertools.accumulate([each.shape[0] for each in given])])
                rows = _Rows(torch.cat(given), starts[self._origins[:, 0]] + self._origins[:, 1])
                whole = self._field(path, [rows], slice(None), given[0])
            return whole.split_with_sizes(np.diff(self._bounds).tolist())

        values: list[Any] = []
        for image, span in enumerate(map(slice, self._bounds, self._bounds[1:])):
            like, parts = self._as_given(path, image, span)
            if like is None:
                values.append(None)
            elif kind == "polygons":
                own = moved.taken(np.arange(span.start, span.stop))
                values.append(self._regions(own, parts, like, self._canvases[image]))
            elif kind:
                values.append(self._set(kind, moved, span, like, self._canvases[image]))
            else:
                values.append(self._field(path, parts, span, like))
        return values

    def _moved(self, path: Path, kind: str | None) -> Any:
        """The boxes, regions or points of the instances that stay, or all the masks. A field has
        none. Of a rotated box there are two sets of corners: a rectangle's, and those that were
        moved."""
        if kind is None:
            return None
        columns = self._table.columns
        column = columns[path]
        if corners_key(path) in columns:
            corners = columns[corners_key(path)].values[self._kept, :, :2]
            rectangles, are_whole = around(column.taken(self._kept), corners)
            return np.stack(
                [rectangles, np.where(are_whole[:, None, None], corners, rectangles)], 1
            )
        if path == self._group.boxes:
            return self._boxes
        if kind == "boxes":
            return column.measured().boxes[self._kept]
        if kind == "masks":
            return column
        kept = column.taken(self._kept)
        return kept if kind == "polygons" else kept.values

    def _as_given(self, path: Path, image: int, span: slice) -> tuple[Any, list[_Rows]]:
        """The value whose type an image's result takes, and the given rows that it has now."""
        parts = []
        lacking = []
        for source, origins in itertools.groupby(self._origins[span].tolist(), lambda it: it[0]):
            annotation = self._annotations[source]
            if path in annotation.values:
                parts.append(_Rows(annotation.values[path], [row for _, row in origins]))
            else:
                lacking.append(annotation)
        like = self._annotations[self._own[image]].values.get(path)
        if parts and (like is None or not len(like)):
            like = parts[0].value
        elif like is None and span.start == span.stop:  # with no objects, it has every key
            like = next(it.values[path] for it in self._annotations if path in it.values)
        if like is not None and lacking:
            raise DimensionMismatchError(
                f"{lacking[0].name(path[:-1])} has no {path[-1]!r} for its instances, but is mixed "
                "with an image that has. Give all the dicts the same keys."
            )
        return like, parts

    def _field(self, path: Path, parts: list[_Rows], span: slice, like: Any) -> Any:
        value = _gathered(parts, like)
        if path[-1] == "area" and (self._area_factors != 1).any():
            return _scaled(value, self._area_factors[span])
        for points in self._swapped_points:
            if path[-1] not in OF_INSTANCES and self._has_columns(path, len(points.order)):
                return _swapped(value, points.are_swapped[span], points.order)
        return value

    @cached_property
    def _swapped_points(self) -> list[Points]:
        """The sets of keypoints in which some pairs have changed places."""
        paths = [path for path, kind in self._group.sets.items() if kind == "keypoints"]
        sets = [self._table.columns[path] for path in paths]
        return [points.taken(self._kept) for points in sets if points.are_swapped.any()]

    def _has_columns(self, path: Path, count: int) -> bool:
        """Whether each instance of every dict has so many values in this field."""
        if (path, count) not in self._known_columns:
            values = [it.values[path] for it in self._annotations if path in it.values]
            lengths = {length for value in values if len(value) for length in _row_lengths(value)}
            self._known_columns[path, count] = lengths == {count}
        return self._known_columns[path, count]

    def _regions(self, regions: Regions, parts: list[_Rows], like: Any, canvas: Shape) -> Any:
        """Those of one image, as masks or in the form that each was given in."""
        if regions.are_drawn:
            return in_dtype(regions.stacked(canvas), self._mask_dtype)
        if not isinstance(like, (list, tuple)):
            return stacked_like(regions.polygons(), like)
        items = [value[row] for value, numbers in parts for row in numbers]
        results = in_form_of(items, regions.polygons(), regions.masks.planes)
        return results if isinstance(like, list) else tuple(results)

    def _set(self, kind: str, moved: Any, span: slice, like: Tensor, canvas: Shape) -> Tensor:
        """The `moved` values in `span`, in the type, dtype and format of `like`."""
        if kind == "masks":
            rows = self._kept[span].tolist()
            stack = moved.stacked(rows) if rows else unmarked(like).new_zeros(0, *canvas)
            return marked(in_dtype(stack, self._mask_dtype), like)
        values = moved[span]
        if kind == "boxes":
            box_format = format_of(like, self._box_format)
            if values.ndim == 4:  # only plain corners may be other than a rectangle's
                values = values[:, int(ROTATED.get(box_format) == 8 and not is_marked(like))]
            if box_format.endswith("n"):
                values = values / self._sizes[span, None]
            values = box_numbers(values, box_format.removesuffix("n"))
            values = values.reshape(len(values), *like.shape[1:])
        else:
            offset = to_centres(like, self._keypoint_format)
            values = (values - [offset, offset, 0])[..., : like.shape[-1]]
            values = values.reshape(len(values), *like.shape[1:])
        dtype = like.dtype if like.is_floating_point() else torch.float32
        result = torch.from_numpy(np.ascontiguousarray(values)).to(like.device, dtype)
        if is_marked(like):
            result = marked(result, like)
            vars(result).update(vars(like), canvas_size=tuple(canvas))
        return result


def _row_lengths(value: Any) -> set[int | None]:
    if isinstance(value, (Tensor, np.ndarray)):
        return {value.shape[1] if value.ndim > 1 else None}
    return {len(row) if is_sequence(row) else None for row in value}


def _swapped(value: Any, rows: np.ndarray, order: np.ndarray) -> Any:
    """A field of our own, with the columns of these `rows` in another order."""
    if isinstance(value, (Tensor, np.ndarray)):
        table: Any = value
        chosen = np.flatnonzero(rows).tolist()
        table[chosen] = table[chosen][:, order.tolist()]
        return table

    def reordered(row: Any) -> Any:
        is_plain = isinstance(row, (list, tuple))
        return type(row)(row[at] for at in order) if is_plain else row[order.tolist()]

    pairs = zip(value, rows, strict=True)
    return type(value)(reordered(row) if is_swapped else row for row, is_swapped in pairs)


def _gathered(parts: list[_Rows], like: Any) -> Any:
    """The rows of all the `parts`, as a value of the type of `like`."""
    if isinstance(like, (list, tuple)):
        items = [value[row] for value, numbers in parts for row in numbers]
        return items if isinstance(like, list) else tuple(items)
    taken = []
    for value, numbers in parts:
        if isinstance(value, (list, tuple)):
            value = np.asarray(value)
        taken.append(value[numbers])
    taken = taken or [like[:0]]
    if isinstance(like, np.ndarray):
        return np.concatenate(taken)
    return torch.cat([torch.as_tensor(each) for each in taken])


def _scaled(areas: Any, factors: np.ndarray) -> Any:
    """Whole numbers become floats, except in a list where their factor is 1."""
    if isinstance(areas, (list, tuple)):
        scaled = []
        for area, factor in zip(areas, factors.tolist(), strict=True):
            is_unchanged = factor == 1 or area is None
            scaled.append(area if is_unchanged else area * factor)
        return type(areas)(scaled)
    factors = factors.reshape(-1, *[1] * (areas.ndim - 1))
    if isinstance(areas, np.ndarray):
        return (areas * factors).astype(areas.dtype if areas.dtype.kind == "f" else float)
    dtype = areas.dtype if areas.is_floating_point() else torch.float32
    return areas * torch.from_numpy(factors).to(areas.device, dtype)
