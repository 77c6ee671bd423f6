"""Polygons through a field of shifts, which bends their edges and may fold or tear them.

Points along the edges follow a gentle field. Otherwise a polygon is *traced*: drawn again around
the output pixels that show some of it.
"""

import numpy as np

from .motion import Motion
from .polygons import lengthened, polygon_areas, subdivided
from .rectangles import hulls_of

_PIXELS_BETWEEN_POINTS = 4
_MOST_POINTS = 1024
_POINTS_ON_A_MAP = 64
# A traced polygon has a point on each side for each band of rows, and four corners.
_BANDS = 48
_TRACED_POINTS = 2 * _BANDS + 4
_MOST_LEVELS = 4096
_TINY = 1e-9


def bent(polygons: np.ndarray, motion: Motion, samples: np.ndarray) -> np.ndarray:
    """Polygons (M, P, 2) through a smooth field. One is traced if its field folds, or if it would
    need far more points than the rest."""
    assert motion.field is not None
    longest_edges = np.abs(np.roll(polygons, -1, 1) - polygons).max((1, 2))
    needed_parts = longest_edges / _PIXELS_BETWEEN_POINTS
    parts = min(needed_parts.max(), 2 * needed_parts.mean(), _MOST_POINTS / polygons.shape[1])
    parts = max(1, int(parts))
    is_traced = motion.field.folds[samples] | (needed_parts > 1.5 * parts)

    borders, _ = motion(subdivided(polygons[~is_traced], parts), samples[~is_traced])
    length = max(borders.shape[1], _TRACED_POINTS * is_traced.any())
    results = np.empty((len(polygons), length, 2))
    results[~is_traced] = lengthened(borders, length)
    for at in np.flatnonzero(is_traced):
        results[at] = lengthened(_traced(polygons[at], motion, samples[at : at + 1]), length)
    return results


def remapped(
    polygons: np.ndarray, motion: Motion, samples: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Polygons (M, P, 2) through any map, and the share of each that shows."""
    parts = max(1, _POINTS_ON_A_MAP // polygons.shape[1])
    borders, are_shown = motion(subdivided(polygons, parts), samples)
    length = max(borders.shape[1], _TRACED_POINTS)
    results = lengthened(borders, length)
    shares = are_shown.mean(1)
    for at, polygon in enumerate(polygons):
        shows, first = _pixels_showing(polygon, motion, samples[at])
        if not shows.any():
            # It fell between the pixels, or nothing of it shows.
            if are_shown[at].any():
                results[at] = lengthened(borders[at][are_shown[at]], length)
            continue
        traced = _polygon_around(shows) + first
        # Its border is more exact than its pixels are, but misses what a fold shows once more.
        if shares[at] < 1 or np.abs(hulls_of(traced) - hulls_of(borders[at])).max() > 1:
            results[at] = lengthened(traced, length)
        if shares[at] < 1:
            pixels = np.argwhere(shows)[:, ::-1] + first
            shown_area = np.abs(motion.remaps[samples[at]].areas(pixels)).sum()
            shares[at] = min(shown_area / max(polygon_areas(polygon), _TINY), 1)
    return results, shares


def _traced(polygon: np.ndarray, motion: Motion, sample: np.ndarray) -> np.ndarray:
    projected = motion.projected(polygon[None], sample)[0]
    shows, first = _pixels_showing(projected, motion, sample[0])
    if shows.any():
        return _polygon_around(shows) + first
    # It fell between the pixels, or off the canvas, and so moves as its centre does.
    centre = hulls_of(polygon).mean(0)
    moved_centres, _ = motion(centre[None, None], sample)
    return projected - hulls_of(projected).mean(0) + moved_centres[0]


def _pixels_showing(
    polygon: np.ndarray, motion: Motion, sample: int
) -> tuple[np.ndarray, np.ndarray]:
    """Which pixels of a block near the polygon read inside it, and that block's first pixel."""
    assert motion.field is not None
    hull = hulls_of(polygon)
    (left, top), (right, bottom) = hull
    x, y, first = motion.field.read_near(hull, sample)
    is_in_hull = (x >= left) & (x < right) & (y >= top) & (y < bottom)
    x = x[is_in_hull]
    y = y[is_in_hull]
    shows = np.zeros_like(is_in_hull)
    shows[is_in_hull] = _are_between(polygon, x, y) & _are_between(polygon[:, ::-1], y, x)
    return shows, first


def _are_between(polygon: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Whether points have some of the polygon to their left and to their right. Its ends are found
    on two levels for each pixel of its height."""
    top, bottom = hulls_of(polygon)[:, 1]
    count = int(min(2 * (bottom - top), _MOST_LEVELS)) + 1
    levels = top + (np.arange(count)[:, None] + 0.5) * (bottom - top) / count

    start_x, start_y = polygon.T
    end_x, end_y = np.roll(polygon, -1, 0).T
    crosses = (start_y <= levels) != (end_y <= levels)
    along_edge = (levels - start_y) / np.where(crosses, end_y - start_y, 1)
    crossings = start_x + along_edge * (end_x - start_x)
    lefts = np.where(crosses, crossings, np.inf).min(1)
    rights = np.where(crosses, crossings, -np.inf).max(1)

    level = ((y - top) * (count / max(bottom - top, _TINY))).clip(0, count - 1).astype(int)
    return (y >= top) & (y < bottom) & (x >= lefts[level]) & (x < rights[level])


def _polygon_around(shows: np.ndarray) -> np.ndarray:
    """A polygon through the outermost true pixels of each band of rows."""
    rows = np.flatnonzero(shows.any(1))
    lefts = shows[rows].argmax(1)
    rights = shows.shape[1] - shows[rows, ::-1].argmax(1)
    padded_count = len(rows) + -len(rows) % _BANDS
    bands = np.arange(padded_count).clip(max=len(rows) - 1).reshape(_BANDS, -1)
    sides = []
    for edge, outwards in ((lefts, -1), (rights, 1)):
        outermost = bands[np.arange(_BANDS), (outwards * edge)[bands].argmax(1)]
        x = edge[[0, *outermost, -1]]
        y = [rows[0], *rows[outermost] + 0.5, rows[-1] + 1]
        sides.append(np.array([x, y]).T[::outwards])  # up the left side, and down the right
    return np.concatenate(sides)
