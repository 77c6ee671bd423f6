"""Who stays in a table, and the dicts that hold them, in the user's own types."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._core.errors import DimensionMismatchError
from ..._core.tensors import Shape, is_marked, marked, unmarked
from .annotations import Annotation, Group, Path, alike
from .instance_masks import pixels_of
from .options import Options
from .outlines import NOTHING
from .reading import TO_CORNERS, format_of
from .table import MARGIN, InstanceTable

_FROM_CORNERS = {name: np.linalg.inv(matrix) for name, matrix in TO_CORNERS.items()}
# Matrices in float32 keep an area no better than this.
_SAME = 1e-5


def copied(nest: Mapping[Any, Any]) -> dict[Any, Any]:
    return {key: copied(each) if isinstance(each, Mapping) else each for key, each in nest.items()}


def _settled(
    group: Group, table: InstanceTable, sizes: np.ndarray, options: Options
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The boxes, who stays, and the factor on each area."""
    boxes, shares, areas = table.columns[group.boxes].measured()
    is_free = table.sides[:, 0] < 0
    is_whole = shares > 1 - _SAME
    factors = areas / np.maximum(table.sides.prod(1), NOTHING)
    may_widen = is_whole & (table.sides > 1 - MARGIN).all(1)
    if group.masks:
        masks = table.columns[group.masks]
        rows = np.flatnonzero(masks.areas)
        boxes[rows], may_widen[rows] = masks.tight_boxes(rows), False
        if any(path[-1] == "area" for path in group.fields):
            for row in rows[~is_whole[rows]]:
                factors[row] = np.count_nonzero(pixels_of(masks.planes[row])) / masks.areas[row]
    sides, least = boxes[:, 1] - boxes[:, 0], min(1, options.min_size)
    widths = np.where(may_widen[:, None], np.maximum(sides, least), sides)
    stays = ((widths > options.min_size - MARGIN) & (widths > MARGIN)).all(1)
    stays &= shares >= options.min_visibility - NOTHING
    if (is_thin := (sides < least) & stays[:, None]).any():
        # On a grid that float32 holds exactly, so that the side does not round to less.
        width = np.ceil(least * 256) / 256
        low = (np.round((boxes.mean(1) - width / 2) * 256) / 256).clip(0, sizes - width)
        boxes = np.where(is_thin[:, None], np.stack([low, low + width], 1), boxes)
    # An instance without a box has the whole image for an outline, of which only the scale counts.
    factors = np.where(is_free, factors / np.maximum(shares, NOTHING), factors)
    return boxes, stays | is_free, np.where(np.abs(factors - 1) < _SAME, 1, factors)


def write(
    results: list[dict[Any, Any]],
    group: Group,
    table: InstanceTable,
    annotations: list[Annotation],
    own: list[int],
    sides: Sequence[Shape],
    options: Options,
) -> None:
    """Put the group's values into each image's result. `own` numbers each image's annotation."""
    sizes = np.array(sides)[table.samples, ::-1]
    boxes, stays, factors = _settled(group, table, sizes, options)
    kept = np.flatnonzero(stays)
    kept = kept[np.argsort(table.samples[kept], kind="stable")]
    stops = np.searchsorted(table.samples[kept], np.arange(len(own) + 1)).tolist()
    origins, factors, sizes = table.origins[kept], factors[kept], sizes[kept]
    counts, is_scaled = [b - a for a, b in itertools.pairwise(stops)], (factors != 1).any()

    def column(path: Path) -> list[Any]:
        """Each image's value, or None."""
        kind = group.sets.get(path)
        moved: Any = None
        if kind == "boxes":
            moved = (boxes if path == group.boxes else table.columns[path].measured()[0])[kept]
        elif kind == "masks":
            moved = table.columns[path].taken(kept).planes
        elif kind:
            moved = table.columns[path].taken(kept).values

        def part(like: Any, parts: Any, rows: slice, canvas: Shape) -> Any:
            if kind:
                return _set(kind, moved[rows], like, canvas, sizes[rows], options)
            value = _rows_of(parts, like)
            return _scaled(value, factors[rows]) if is_scaled and path[-1] == "area" else value

        if kind != "masks" and (values := alike(annotations, path)):
            parts: Any = ()
            if not kind:
                starts = np.array([0, *itertools.accumulate(each.shape[0] for each in values)])
                parts = [(torch.cat(values), starts[origins[:, 0]] + origins[:, 1])]
            return part(values[0], parts, slice(None), ()).split_with_sizes(counts)
        found = []
        for at, rows in enumerate(map(slice, stops, stops[1:])):
            like, parts = _sources(annotations, own[at], origins[rows], path)
            found.append(None if like is None else part(like, parts, rows, sides[at]))
        return found

    for path in (*group.sets, *group.fields):
        for nest, value in zip(results, column(path), strict=True):
            if value is not None:
                for key in path[:-1]:
                    nest[key] = nest.get(key) or {}
                    nest = nest[key]
                nest[path[-1]] = value


def _sources(
    annotations: list[Annotation], own: int, origins: np.ndarray, path: Path
) -> tuple[Any, Any]:
    """The value whose type an image's result takes, and the values and rows that fill it."""
    runs = itertools.groupby(origins.tolist(), lambda origin: origin[0])
    sources = [(annotations[at], [row for _, row in run]) for at, run in runs]
    parts = [(each.values[path], rows) for each, rows in sources if path in each.values]
    like = annotations[own].values.get(path)
    like = parts[0][0] if parts and (like is None or not len(like)) else like
    if like is not None and len(parts) < len(sources):
        lacking = next(each.name(path[:-1]) for each, _ in sources if path not in each.values)
        raise DimensionMismatchError(
            f"{lacking} has no {path[-1]!r} for its instances, but is mixed with an image that "
            "has. Give all the dicts the same keys."
        )
    return like, parts


def _set(
    kind: str, values: Any, like: Tensor, sides: Shape, sizes: np.ndarray, options: Options
) -> Tensor:
    if kind == "masks":
        return marked(torch.stack(values) if values else unmarked(like).new_zeros(0, *sides), like)
    if kind == "boxes":
        name = format_of(like, options.box_format)
        values = values / sizes[:, None] if name.endswith("n") else values
        values = values.reshape(-1, 4) @ _FROM_CORNERS[name.removesuffix("n")]
    else:
        values = values[..., :2] - 0.5 if is_marked(like) else values[..., : like.shape[-1]]
        values = values.reshape(len(values), *like.shape[1:])
    dtype = like.dtype if like.is_floating_point() else torch.float32
    result = torch.from_numpy(np.ascontiguousarray(values)).to(like.device, dtype)
    if is_marked(like):
        vars(result := marked(result, like)).update(vars(like), canvas_size=tuple(sides))
    return result


def _rows_of(parts: list[tuple[Any, Any]], like: Any) -> Any:
    if isinstance(like, (list, tuple)):
        items = [values[row] for values, rows in parts for row in rows]
        return items if isinstance(like, list) else tuple(items)
    arrays = [(np.asarray(v) if isinstance(v, (list, tuple)) else v, rows) for v, rows in parts]
    taken = [values[rows] for values, rows in arrays]
    if isinstance(like, np.ndarray):
        return np.concatenate(taken or [like[:0]])
    return torch.cat([torch.as_tensor(each) for each in taken or [like[:0]]])


def _scaled(areas: Any, factors: np.ndarray) -> Any:
    if isinstance(areas, (list, tuple)):
        pairs = zip(areas, factors.tolist(), strict=True)
        return type(areas)(a if by == 1 or a is None else a * by for a, by in pairs)
    factors = factors.reshape(-1, *[1] * (areas.ndim - 1))
    if isinstance(areas, np.ndarray):
        return (areas * factors).astype(areas.dtype if areas.dtype.kind == "f" else float)
    dtype = areas.dtype if areas.is_floating_point() else torch.float32
    return areas * torch.from_numpy(factors).to(areas.device, dtype)
