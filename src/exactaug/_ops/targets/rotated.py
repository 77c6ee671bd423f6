"""Rotated boxes. Each is four corners (…, 4, 2), and the edge from the first to the second is its
width. An angle is in degrees, counter-clockwise, as torchvision has it."""

import numpy as np

from .outlines import NOTHING, Outlines
from .polygons import polygon_areas

# Where each corner lies along the width and the height, from the first.
_UNIT_SQUARE = np.array([[0, 0], [1, 0], [1, 1], [0, 1.0]])
MIRRORED = np.array([1, 0, 3, 2])
"""The order in which a mirror image's corners go round as the original's do."""
_NEARLY_ALL = 1 - 1e-4


def corners_of(numbers: np.ndarray, box_format: str) -> np.ndarray:
    if box_format == "xyxyxyxy":
        return numbers.reshape(-1, 4, 2)
    anchors, sides, degrees = np.split(numbers, [2, 4], 1)
    offsets = (_UNIT_SQUARE - 0.5 * (box_format == "cxcywhr")) * sides[:, None]
    return anchors[:, None] + offsets @ _axes(np.radians(degrees[:, 0]))


def numbers_of(rectangles: np.ndarray, box_format: str) -> np.ndarray:
    if box_format == "xyxyxyxy":
        return rectangles.reshape(-1, 8)
    anchors = rectangles.mean(1) if box_format == "cxcywhr" else rectangles[:, 0]
    degrees = np.degrees(_directions(rectangles[:, 1] - rectangles[:, 0]))
    return np.column_stack([anchors, sides_of(rectangles), degrees + 0.0])


def sides_of(corners: np.ndarray) -> np.ndarray:
    """(N, 2), the widths and the heights."""
    return np.linalg.norm(corners[:, [1, 3]] - corners[:, :1], axis=2)


def _directions(edges: np.ndarray) -> np.ndarray:
    return np.arctan2(-edges[:, 1], edges[:, 0])


def _axes(radians: np.ndarray) -> np.ndarray:
    """(N, 2, 2), unit vectors along the width and along the height. y runs downwards."""
    cos = np.cos(radians)
    sin = np.sin(radians)
    return np.stack([cos, -sin, sin, cos], 1).reshape(-1, 2, 2)


def around(outlines: Outlines, corners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rectangle around what shows of each box, and whether all of it shows.

    A shear leaves the moved `corners` no rectangle. The result then lies along their width or
    their height, whichever makes it smaller.
    """
    polygons, _, shares = outlines.cut()
    is_left = shares > NOTHING
    shown_areas = (polygon_areas(polygons) * is_left).sum(1)
    # A point that is left stands in for the pieces that are gone.
    first_left = polygons[np.arange(len(polygons)), is_left.argmax(1), :1]
    points = np.where(is_left[..., None, None], polygons, first_left[:, None])
    points = points.reshape(len(points), points.shape[1] * points.shape[2], 2)

    widths = corners[:, 1] - corners[:, 0] + corners[:, 2] - corners[:, 3]
    heights = corners[:, 3] - corners[:, 0] + corners[:, 2] - corners[:, 1]
    along_width = _rectangles(points, _directions(widths))
    along_height = _rectangles(points, _directions(heights) + np.pi / 2)
    # The height runs either way from the width, as the corners go round.
    is_opposed = ((along_height[:, 1] - along_height[:, 0]) * widths).sum(1) < 0
    along_height[is_opposed] = np.roll(along_height[is_opposed], 2, 1)
    is_smaller = polygon_areas(along_height) < polygon_areas(along_width) * _NEARLY_ALL
    rectangles = np.where(is_smaller[:, None, None], along_height, along_width)
    return rectangles, shown_areas >= polygon_areas(corners) * _NEARLY_ALL


def _rectangles(points: np.ndarray, radians: np.ndarray) -> np.ndarray:
    """The least ones around `points` (N, P, 2) whose widths have these directions."""
    axes = _axes(np.nan_to_num(radians))
    along_axes = points @ axes.swapaxes(1, 2)
    least = along_axes.min(1, keepdims=True)
    return (least + _UNIT_SQUARE * (along_axes.max(1, keepdims=True) - least)) @ axes
