"""Arithmetic on polygons (…, P, 2). A shorter one repeats its last point."""

import numpy as np

from .rings import Rings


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
    """What lies inside the `windows` (M, 2, 2). One of which nothing is left becomes a point."""
    is_new = (polygons != np.roll(polygons, 1, 1)).any(2)
    rings = Rings(polygons[is_new], is_new.sum(1)).clipped(windows)
    lengths = rings.lengths[:, None]
    places = rings.starts[:, None] + np.minimum(np.arange(max(lengths.max(), 1)), lengths - 1)
    points = np.concatenate([rings.points, [[0, 0]]])
    return points[np.where(lengths > 0, places, -1)]
