"""Arithmetic on upright rectangles. Each is (…, 2, 2): its least (x, y), and its greatest."""

import numpy as np


def hulls_of(polygons: np.ndarray) -> np.ndarray:
    """The rectangle around each of the `polygons` (…, P, 2)."""
    # NumPy reduces the first axis of a contiguous array much faster than one in the middle.
    points = polygons.swapaxes(0, -2).copy()
    return np.array([points.min(0), points.max(0)]).swapaxes(0, -2)


def overlap(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """What is inside both. It has no area where they do not meet."""
    return np.minimum(np.maximum(boxes, others[..., :1, :]), others[..., 1:, :])


def box_areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 1, 0] - boxes[..., 0, 0]) * (boxes[..., 1, 1] - boxes[..., 0, 1])


def have_area(boxes: np.ndarray) -> np.ndarray:
    """(N,), for `boxes` (N, 2, 2). A box of NaN has none."""
    return (boxes[:, 1, 0] > boxes[:, 0, 0]) & (boxes[:, 1, 1] > boxes[:, 0, 1])


def are_inside(points: np.ndarray, boxes: np.ndarray, margin: float = 0) -> np.ndarray:
    """For `points` (N, K, 2 or more) and `boxes` (N, 2, 2), or for any points and one box."""
    x = points[..., 0]
    y = points[..., 1]
    least = boxes[..., 0, :] - margin
    greatest = boxes[..., 1, :] + margin
    is_after = (x >= least[..., :1]) & (y >= least[..., 1:])
    return is_after & (x < greatest[..., :1]) & (y < greatest[..., 1:])


def surroundings(boxes: np.ndarray) -> np.ndarray:
    """(N, 4, 2, 2), the windows to the left and the right of each box, and above and below it."""
    (left, top), (right, bottom) = np.moveaxis(boxes, 0, 2)
    far = np.full(len(boxes), np.inf)
    windows = [
        [[-far, -far], [left, far]],
        [[right, -far], [far, far]],
        [[left, -far], [right, top]],
        [[left, bottom], [right, far]],
    ]
    return np.moveaxis(np.array(windows), 3, 0)
