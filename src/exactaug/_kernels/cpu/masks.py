"""Warps of masks on the CPU. They may have any dtype, so they lie outside the fused recipe."""

import numpy as np
import torch
from torch import Tensor

from ..outputs import empty
from ..taps import PADDING_MODES, Sampling
from .host import inner, kernel, memory, table
from .threads import in_parallel
from .warp_rows import bent_positions, nearest_index, shift_table


def nearest(
    masks: Tensor, matrices: Tensor, sampling: Sampling, fill: float, shifts: Tensor | None
) -> Tensor:
    """Values are only moved, so any dtype goes as integers of its size."""
    masks, code = masks.contiguous(), f"=u{masks.element_size()}"
    result = empty((*masks.shape[:2], *sampling.size), masks.dtype, torch.contiguous_format)
    in_parallel(
        _nearest,
        len(masks),
        result.numel() * 4,
        memory(result, *result.shape, code=code),
        memory(masks, *masks.shape, code=code),
        table(matrices, np.float64),
        shift_table(shifts, len(masks), np.float64),
        PADDING_MODES.index(sampling.padding),
        memory(masks.new_full((1,), fill), 1, code=code),
    )
    return result


@kernel
def _nearest(
    target: np.ndarray,
    source: np.ndarray,
    matrices: np.ndarray,
    shifts: np.ndarray,
    padding: int,
    fill: np.ndarray,
    start: int,
    stop: int,
) -> None:
    columns, rows = np.empty(target.shape[3], np.int64), np.empty(target.shape[3], np.int64)
    (_, channels, height, width), outside = source.shape, fill[0]
    positions, bends = np.empty((3, len(rows))), matrices.shape[1] == 3 or shifts.size > 0
    for sample in range(start, stop):
        # In a crop, a flip or a resize, the columns are the same in every row.
        turns = bends or matrices[sample, 0, 1] != 0 or matrices[sample, 1, 0] != 0
        for y in range(target.shape[2]):
            if turns or not y:
                bent_positions(positions, matrices[sample], shifts[sample], y)
                for x in range(len(rows)):
                    columns[x] = nearest_index(positions[0, x], width, padding)
                    rows[x] = nearest_index(positions[1, x], height, padding)
            else:
                down = matrices[sample, 1, 1] * y + matrices[sample, 1, 2]
                rows[0] = nearest_index(down, height, padding)
            for channel in range(channels):
                plane, line = source[sample, channel], target[sample, channel, y]
                _pick(line, plane, rows, columns, turns, outside)


@inner
def _pick(
    line: np.ndarray,
    plane: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    turns: bool,
    fill: int,
) -> None:
    first = rows[0]
    for x in range(len(line)):
        row, column = rows[x] if turns else first, columns[x]
        line[x] = plane[np.uint64(row), np.uint64(column)] if row | column >= 0 else fill
