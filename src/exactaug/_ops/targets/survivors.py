"""Which instances stay at the end of a pipeline, and with which boxes and areas."""

from typing import NamedTuple

import numpy as np

from .annotations import Group
from .keypoints import MARGIN
from .options import Options
from .outlines import NOTHING
from .rectangles import box_areas
from .regions import Regions
from .table import InstanceTable

# Matrices in float32 keep an area no better than this.
_SAME = 1e-5
# float32 holds multiples of its inverse exactly, so a widened side does not round to less.
_GRID = 256


class Verdict(NamedTuple):
    """A row for each instance of a table."""

    stays: np.ndarray
    boxes: np.ndarray
    """(N, 2, 2). Those of instances with masks are drawn around the masks."""
    area_factors: np.ndarray
    """What an "area" field is multiplied by."""


def judged(group: Group, table: InstanceTable, sizes: np.ndarray, options: Options) -> Verdict:
    """`sizes` (N, 2) has the width and height of each instance's output."""
    boxes, shares, areas = table.columns[group.boxes].measured()
    is_whole = shares > 1 - _SAME
    factors = areas / np.maximum(table.sides.prod(1), NOTHING)
    # A box of a pixel or more that was only shrunk is not dropped for being thin.
    may_widen = is_whole & (table.sides > 1 - MARGIN).all(1)
    if group.masks:
        masks = table.columns[group.masks]
        is_outlined = masks.areas > 0
        if isinstance(masks, Regions):
            # A box that is whole and upright is as tight as it was given, and keeps its fractions.
            is_outlined &= ~is_whole | (areas < box_areas(boxes) * (1 - _SAME))
        rows = np.flatnonzero(is_outlined)
        boxes[rows] = masks.tight_boxes(rows)
        may_widen[rows] = False
        if any(path[-1] == "area" for path in group.fields):
            cut_rows = rows[~is_whole[rows]]
            factors[cut_rows] = masks.present_areas(cut_rows) / masks.areas[cut_rows]

    sides = boxes[:, 1] - boxes[:, 0]
    least_side = min(1, options.min_size)
    final_sides = np.where(may_widen[:, None], np.maximum(sides, least_side), sides)
    stays = ((final_sides > options.min_size - MARGIN) & (final_sides > MARGIN)).all(1)
    stays &= shares >= options.min_visibility - NOTHING
    is_thin = (sides < least_side) & stays[:, None]
    if is_thin.any():
        boxes = np.where(is_thin[:, None], _with_sides(boxes, least_side, sizes), boxes)

    # An instance without a box has the whole image for an outline, of which only the scale counts.
    factors = np.where(table.has_no_box, factors / np.maximum(shares, NOTHING), factors)
    factors = np.where(np.abs(factors - 1) < _SAME, 1, factors)
    return Verdict(stays | table.has_no_box, boxes, factors)


def _with_sides(boxes: np.ndarray, side: float, sizes: np.ndarray) -> np.ndarray:
    """Squares about the centres of the `boxes`, inside the images."""
    side = np.ceil(side * _GRID) / _GRID
    least = (np.round((boxes.mean(1) - side / 2) * _GRID) / _GRID).clip(0, sizes - side)
    return np.stack([least, least + side], 1)
