"""Contrast-limited adaptive histogram equalisation (Zuiderveld, 1994), with OpenCV's pixels."""

import numpy as np
import torch
from torch import Tensor

from ..._core.tensors import sent
from .. import lab
from ..taps import fold

_COUNTS_AT_ONCE = 2**22
_UNCOUNTED = 256


def clahe(
    images: Tensor, clips: Tensor, grid: tuple[int, int], is_missing: Tensor | None = None
) -> Tensor:
    """Of grey or RGB bytes. The pixels that are `is_missing` (B, H, W) count in no histogram."""
    step = max(1, _COUNTS_AT_ONCE // (256 * grid[0] * grid[1] + images[0].numel()))
    parts = []
    for start in range(0, len(images), step):
        rows = slice(start, start + step)
        missing = None if is_missing is None else is_missing[rows]
        if images.shape[1] == 1:
            levels = _equalised(images[rows, 0].long(), missing, clips[rows], grid)
            parts.append(levels[:, None].byte())
        else:
            lightness, a, b = _to_lab(images[rows])
            parts.append(_to_rgb(_equalised(lightness.long(), missing, clips[rows], grid), a, b))
    return torch.cat(parts)


def tile_size(height: int, width: int, grid: tuple[int, int]) -> tuple[int, int]:
    """Unless the grid divides both sides, both are extended, even one that it does divide."""
    is_ragged = int(bool(height % grid[0] or width % grid[1]))
    return height // grid[0] + is_ragged, width // grid[1] + is_ragged


def most_counted(clips: Tensor, area: int | Tensor) -> Tensor:
    """The cap on each level's count in a tile."""
    return (clips * area / 256).clamp(max=area).clamp(min=1).long()


def between_tiles(length: int, tile: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """For each pixel, the tile whose centre comes next, and that one's weight."""
    place = torch.arange(length, dtype=torch.float32, device=device) * (1 / tile) - 0.5
    return place.floor().long() + 1, place - place.floor()


def _equalised(
    levels: Tensor, is_missing: Tensor | None, clips: Tensor, grid: tuple[int, int]
) -> Tensor:
    (count, height, width), device = levels.shape, levels.device
    tall, wide = tile_size(height, width, grid)
    rows = fold(torch.arange(tall * grid[0], device=device), height, "mirror")
    columns = fold(torch.arange(wide * grid[1], device=device), width, "mirror")
    counted = levels if is_missing is None else levels.masked_fill(is_missing, _UNCOUNTED)
    tiles = counted[:, rows[:, None], columns].view(count, grid[0], tall, grid[1], wide)
    tables = _tables(tiles.transpose(2, 3).reshape(count, -1, tall * wide), clips).flatten(1)
    below, down = between_tiles(height, tall, device)
    right, across = between_tiles(width, wide, device)

    def along(row: Tensor) -> Tensor:
        first = row.clamp(0, grid[0] - 1)[:, None] * grid[1]
        places = (
            (first + each.clamp(0, grid[1] - 1)) * 256 + levels for each in (right - 1, right)
        )
        before, after = (tables.gather(1, each.flatten(1)).view_as(levels) for each in places)
        return before * (1 - across) + after * across

    return (along(below - 1) * (1 - down[:, None]) + along(below) * down[:, None]).round()


def _tables(tiles: Tensor, clips: Tensor) -> Tensor:
    """What is cut off is shared out equally, and its remainder at even steps from black up."""
    levels = torch.arange(256, device=tiles.device)
    counts = tiles.new_zeros(*tiles.shape[:2], _UNCOUNTED + 1)
    counts = counts.scatter_add(2, tiles, torch.ones_like(tiles))[..., :_UNCOUNTED]
    counts = counts + (counts.sum(2, keepdim=True) == 0)  # an empty tile changes nothing
    area = counts.sum(2, keepdim=True)
    counts = torch.minimum(counts, most_counted(clips[:, None, None], area.to(clips)))
    excess = area - counts.sum(2, keepdim=True)
    remainder = excess % 256
    extra = torch.minimum(levels // (256 // remainder.clamp(min=1)) + 1, remainder)
    gains = torch.full_like(area, 255, dtype=torch.float32).div(area)
    return (((counts + excess // 256).cumsum(2) + extra).float() * gains).round()


def _looked_up(table: np.ndarray, places: Tensor) -> Tensor:
    return sent(torch.from_numpy(table), places.device)[places.long()]


def _times(matrix: np.ndarray, first: Tensor, second: Tensor, third: Tensor) -> list[Tensor]:
    """Not by matmul, whose order of summing, and so its last bit, varies."""
    return [first * a + second * b + third * c for a, b, c in matrix.tolist()]


def _to_lab(images: Tensor) -> list[Tensor]:
    xyz = _times(lab.TO_XYZ, *_looked_up(lab.LINEAR, images).unbind(1))
    x, y, z = (_looked_up(lab.ROOTS, each + 0.5) for each in xyz)
    unrounded = y * lab.GAIN + lab.OFFSET, (x - y) * 500 + 0.5, (y - z) * 200 + 0.5
    return [each.floor() for each in unrounded]


def _to_rgb(lightness: Tensor, a: Tensor, b: Tensor) -> Tensor:
    y = lightness * lab.STEP + lab.FOOT
    roots = y + a * (1 / 500), y, y - b * (1 / 200)
    xyz = [torch.where(f > lab.KNEE, f * f * f, (f - lab.FOOT) * lab.SLOPE) for f in roots]
    light = torch.stack(_times(lab.TO_RGB, *xyz), 1)
    return _looked_up(lab.ENCODED, (light + 0.5).clamp(0, lab.BRIGHTEST))
