"""CLAHE on bytes. Look-ups and arithmetic are separate loops over a row, so the latter
vectorise."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from .. import lab
from ..reference.clahe import between_tiles, most_counted, tile_size
from .edges import MIRROR, fold
from .host import array, inner, kernel
from .neighbours import planes_of
from .threads import in_parallel

_F32 = np.float32
_HALF, _ONE = _F32(0.5), _F32(1)


def clahe(images: Tensor, clips: Tensor, grid: tuple[int, int]) -> Tensor:
    (count, _, height, width), (result, *planes) = images.shape, planes_of(images, torch.uint8)
    tile = tile_size(height, width, grid)
    caps = array(most_counted(clips, tile[0] * tile[1]), torch.int64)
    sides = zip((height, width), tile, strict=True)
    down, across = (tuple(t.numpy() for t in between_tiles(*each, images.device)) for each in sides)
    tables = lab.LINEAR, lab.ROOTS, lab.ENCODED
    in_parallel(_clahe, count, 8 * images.numel(), *planes, caps, grid + tile, down, across, tables)
    return result


@kernel
def _clahe(
    result: np.ndarray,
    images: np.ndarray,
    depth: int,
    caps: np.ndarray,
    tiling: tuple[int, ...],
    down: tuple[np.ndarray, ...],
    across: tuple[np.ndarray, ...],
    tables: tuple[np.ndarray, ...],
    start: int,
    stop: int,
) -> None:
    (rows, columns, tall, wide), height, width = tiling, len(down[0]), len(across[0])
    is_rgb, firsts = images.shape[1] * depth == 3, (across[0] * 256).astype(np.uint32)
    levels, chroma = np.empty((height, width), np.uint8), np.empty((height, 2, width), np.int8)
    values, places = np.empty((3, width), _F32), np.empty((3, width), np.uint32)
    counts, line = np.empty((columns, 2, 256), np.int32), np.empty(width, _F32)
    maps = np.empty((rows, columns, 256), np.uint8)
    corners = np.empty((columns + 1) * 256, np.uint32)
    for sample in range(start, stop):
        plane = levels if is_rgb else images[sample, 0]
        for y in range(height if is_rgb else 0):
            _to_lab(plane[y], chroma[y], (images[sample], y, depth), tables, values, places)
        for row in range(rows):
            counts.fill(0)
            for y in range(row * tall, (row + 1) * tall):
                _count(counts, plane[fold(y, height, MIRROR)], wide)
            for column in range(columns):
                _map_of(maps[row, column], counts[column], caps[sample], tall * wide)
        for y in range(height):
            if y == 0 or down[0][y] != down[0][y - 1]:
                _pack(corners, maps[max(down[0][y] - 1, 0)], maps[min(down[0][y], rows - 1)])
            _blend(line, plane[y], corners, (firsts, across[1], down[1][y]), places[0])
            if is_rgb:
                _to_rgb((result[sample], y, depth), line, chroma[y], tables[2], values, places)
            else:
                _store(result[sample, 0, y], line)


@inner
def _count(counts: np.ndarray, row: np.ndarray, wide: int) -> None:
    """Every other pixel has a histogram of its own, so that equal neighbours need not wait."""
    for column in range(len(counts)):
        even, odd = counts[column, 0], counts[column, 1]
        part = row[column * wide : (column + 1) * wide]
        for x in range(len(part) // 2):
            even[part[2 * x]] += 1
            odd[part[2 * x + 1]] += 1
        for x in range(column * wide + len(part) // 2 * 2, (column + 1) * wide):
            even[row[fold(x, len(row), MIRROR)]] += 1


@inner
def _map_of(table: np.ndarray, counts: np.ndarray, cap: int, area: int) -> None:
    kept, excess, total = counts[0], area, 0
    for level in range(256):
        kept[level] = min(kept[level] + counts[1, level], cap)
        excess -= kept[level]
    for extra in range(excess % 256):
        kept[extra * (256 // (excess % 256))] += 1
    for level in range(256):
        total += kept[level] + excess // 256
        table[level] = np.int32(np.rint(_F32(total) * _F32(255 / area)))


@inner
def _pack(corners: np.ndarray, upper: np.ndarray, lower: np.ndarray) -> None:
    """The maps of the four tiles around a pixel as the bytes of one number, for one look-up."""
    for column in range(len(upper) + 1):
        left, right = max(column - 1, 0), min(column, len(upper) - 1)
        a, b, c, d = upper[left], upper[right], lower[left], lower[right]
        packed = corners[column * 256 :]
        for level in range(256):
            packed[level] = a[level] | b[level] << 8 | c[level] << 16 | d[level] << 24


@inner
def _byte(packed: int, shift: int) -> Any:
    return _F32(np.int32(np.uint8(packed >> shift)))


@inner
def _blend(
    line: np.ndarray, levels: np.ndarray, corners: np.ndarray, place: tuple, found: np.ndarray
) -> None:
    firsts, across, down = place
    for x in range(len(line)):
        found[x] = corners[firsts[x] + levels[x]]
    for x in range(len(line)):
        four, share = found[x], across[x]
        upper = _byte(four, 0) * (_ONE - share) + _byte(four, 8) * share
        lower = _byte(four, 16) * (_ONE - share) + _byte(four, 24) * share
        line[x] = np.rint(upper * (_ONE - down) + lower * down)


@inner
def _store(target: np.ndarray, line: np.ndarray) -> None:
    for x in range(len(line)):
        target[x] = np.int32(line[x])


@inner
def _mix(places: np.ndarray, values: np.ndarray, weights: np.ndarray, most: int) -> None:
    (a, b, c), first, second, third = weights, values[0], values[1], values[2]
    for x in range(len(places)):
        total = first[x] * a + second[x] * b + third[x] * c + _HALF
        places[x] = np.int32(min(max(total, _F32(0)), _F32(most)))


@inner
def _to_lab(
    levels: np.ndarray,
    chroma: np.ndarray,
    row: tuple,
    tables: tuple[np.ndarray, ...],
    values: np.ndarray,
    places: np.ndarray,
) -> None:
    (linear, roots, _), (image, y, depth), width = tables, row, np.uint64(len(levels))
    for channel in range(3):
        source, target = image[channel // depth, y, channel % depth :], values[channel]
        for x in range(width):
            target[x] = linear[source[x * np.uint64(depth)]]
    for channel in range(3):
        _mix(places[channel], values, lab.TO_XYZ[channel], len(roots) - 1)
    for channel in range(3):
        found, target = places[channel], values[channel]
        for x in range(width):
            target[x] = roots[found[x]]
    fx, fy, fz, a, b = values[0], values[1], values[2], chroma[0], chroma[1]
    for x in range(width):
        levels[x] = np.int32(fy[x] * _F32(lab.GAIN) + _F32(lab.OFFSET))
    for x in range(width):
        a[x] = np.int32(np.floor((fx[x] - fy[x]) * _F32(500) + _HALF))
        b[x] = np.int32(np.floor((fy[x] - fz[x]) * _F32(200) + _HALF))


@inner
def _cubed(f: float) -> Any:
    return f * f * f if f > _F32(lab.KNEE) else (f - _F32(lab.FOOT)) * _F32(lab.SLOPE)


@inner
def _to_rgb(
    row: tuple,
    line: np.ndarray,
    chroma: np.ndarray,
    encoded: np.ndarray,
    values: np.ndarray,
    places: np.ndarray,
) -> None:
    (image, y, depth), width = row, np.uint64(len(line))
    for channel, gain in enumerate((_F32(1 / 500), _F32(0), _F32(-1 / 200))):
        offsets, target = chroma[channel // 2], values[channel]
        for x in range(width):
            fy = line[x] * _F32(lab.STEP) + _F32(lab.FOOT)
            target[x] = _cubed(fy + _F32(offsets[x]) * gain)
    for channel in range(3):
        found, out = places[channel], image[channel // depth, y, channel % depth :]
        _mix(found, values, lab.TO_RGB[channel], lab.BRIGHTEST)
        for x in range(width):
            out[x * np.uint64(depth)] = encoded[found[x]]
