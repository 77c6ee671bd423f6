"""Warps of masks on the CPU. They may have any dtype, so they lie outside the fused recipe."""

import numpy as np
import torch
from torch import Tensor

from ..outputs import empty
from ..taps import PADDING_MODES, Sampling
from .host import inner, kernel, memory, table
from .threads import in_parallel
from .warp_rows import nearest_index


def nearest(masks: Tensor, matrices: Tensor, sampling: Sampling, fill: float) -> Tensor:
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
        PADDING_MODES.index(sampling.padding),
        memory(masks.new_full((1,), fill), 1, code=code),
    )
    return result


@kernel
def _nearest(
    target: np.ndarray,
    source: np.ndarray,
    matrices: np.ndarray,
    padding: int,
    fill: np.ndarray,
    start: int,
    stop: int,
) -> None:
    columns, rows = np.empty(target.shape[3], np.int64), np.empty(target.shape[3], np.int64)
    (_, channels, height, width), outside = source.shape, fill[0]
    for sample in range(start, stop):
        (xx, xy, x0), (yx, yy, y0) = matrices[sample]
        for y in range(target.shape[2]):
            # In a crop, a flip or a resize, the columns are the same in every row.
            for x in range(len(columns) if xy or not y else 0):
                columns[x] = nearest_index(xx * x + (xy * y + x0), width, padding)
            for x in range(len(rows) if yx else 1):
                rows[x] = nearest_index(yx * x + (yy * y + y0), height, padding)
            for channel in range(channels):
                plane, line = source[sample, channel], target[sample, channel, y]
                _pick(line, plane, rows, columns, yx != 0, outside)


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
