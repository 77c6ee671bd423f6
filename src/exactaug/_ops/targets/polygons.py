"""Arithmetic on polygons (…, P, 2). A shorter one repeats its last point."""

import numpy as np


def polygon_areas(polygons: np.ndarray) -> np.ndarray:
    """The shoelace formula, from the first point so that large coordinates lose no digits."""
    x = polygons[..., 0] - polygons[..., :1, 0]
    y = polygons[..., 1] - polygons[..., :1, 1]
    return np.abs((x[..., :-1] * y[..., 1:] - x[..., 1:] * y[..., :-1]).sum(-1)) / 2


def lengthened(polygons: np.ndarray, points: int) -> np.ndarray:
    """A copy with this many points."""
    return polygons.take(np.arange(points), -2, mode="clip")


def subdivided(polygons: np.ndarray, parts: int) -> np.ndarray:
    """Polygons (M, P, 2) with each edge cut into equal parts, as (M, P·parts, 2)."""
    edges = np.roll(polygons, -1, 1) - polygons
    steps = edges[:, :, None] * (np.arange(parts) / parts)[:, None]
    return (polygons[:, :, None] + steps).reshape(-1, parts * polygons.shape[1], 2)


def clipped(polygons: np.ndarray, windows: np.ndarray) -> np.ndarray:
    """What lies inside the `windows` (M, 2, 2), by Sutherland and Hodgman's method."""
    for end, sign in ((0, 1), (1, -1)):
        for axis in (0, 1):
            heights = sign * (polygons[..., axis] - windows[:, end, axis, None])
            polygons = _above_zero(polygons, heights)
    return polygons


def _above_zero(polygons: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """The polygons (M, P, 2) cut along a line, above which their points have these `heights`."""
    is_above = heights >= 0
    if is_above.all():
        return polygons
    count = len(polygons)
    next_points = np.roll(polygons, -1, 1)
    next_heights = np.roll(heights, -1, 1)
    crosses = is_above != (next_heights >= 0)
    share = heights / np.where(crosses, heights - next_heights, 1)
    crossings = polygons + share[..., None] * (next_points - polygons)

    # Each edge offers its first point, and the point where it crosses the line.
    offered = np.stack([polygons, crossings], 2).reshape(count, -1, 2)
    is_repeated = (polygons == next_points).all(2)
    is_kept = np.stack([is_above & ~is_repeated, crosses], 2).reshape(count, -1)

    lengths = is_kept.sum(1, keepdims=True).clip(min=1)
    kept_first = np.argsort(~is_kept, 1, kind="stable")
    rows = np.arange(count)[:, None]
    return offered[rows, kept_first[rows, np.minimum(np.arange(lengths.max()), lengths - 1)]]
