"""Warps of masks on the CPU. They may have any dtype, so they lie outside the fused recipe."""

import numpy as np
import torch
from torch import Tensor

from ..outputs import empty
from ..taps import PADDING_MODES, Sampling
from .host import array, kernel, memory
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
        array(matrices, torch.float64),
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
    for sample in range(start, stop):
        (xx, xy, x0), (yx, yy, y0) = matrices[sample]
        for y in range(target.shape[2]):
            for x in range(target.shape[3]):
                column = nearest_index(xx * x + (xy * y + x0), source.shape[3], padding)
                row = nearest_index(yx * x + (yy * y + y0), source.shape[2], padding)
                for channel in range(target.shape[1]):
                    inside = row >= 0 and column >= 0
                    target[sample, channel, y, x] = (
                        source[sample, channel, row, column] if inside else fill[0]
                    )
