"""Resizes and warps by nearest neighbour on a GPU, which move values of any dtype."""

import triton
import triton.language as tl
from torch import Tensor

from ..._core.tensors import constant
from ..recipe import Recipe
from ..taps import PADDING_MODES
from .tiles import dense, empty_batch, launch_tiles, own_tile, strides
from .warp import fold, nearest_in_window, positions


def nearest(masks: Tensor, recipe: Recipe, fill: float) -> Tensor:
    windows = None if recipe.pieces is None else recipe.pieces.windows
    if windows is None and recipe.matrices is None:
        return masks
    masks = dense(masks)
    result = empty_batch(masks, recipe.sampling.size, masks.dtype)
    tables = (windows, recipe.matrices, recipe.shifts)
    launch_tiles(
        _nearest,
        result,
        masks,
        *[None if table is None else table.contiguous() for table in tables],
        *(constant(fill, masks), *masks.shape[2:], *recipe.sampling.size),
        PADDING=PADDING_MODES.index(recipe.sampling.padding),
        IS_PERSPECTIVE=recipe.is_perspective,
        enable_fp_fusion=False,  # so that ties fall as they do in torch
    )
    return result


@triton.jit
def _nearest(
    target: tl.tensor,
    source: tl.tensor,
    count: tl.tensor,
    windows: tl.tensor,
    matrices: tl.tensor,
    shifts: tl.tensor,
    fill: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    out_height: tl.tensor,
    out_width: tl.tensor,
    CHANNELS: tl.constexpr,
    INTERLEAVED: tl.constexpr,
    PADDING: tl.constexpr,
    IS_PERSPECTIVE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    sample, channel, pixel = own_tile(count, CHANNELS, BLOCK)
    area = out_height * out_width
    live, x, y = pixel < area, pixel % out_width, pixel // out_width
    if windows is not None:
        i = nearest_in_window(windows + sample * 8, y, height)
        j = nearest_in_window(windows + sample * 8 + 4, x, width)
    else:
        matrix = matrices + sample * (9 if IS_PERSPECTIVE else 6)
        own = None if shifts is None else shifts + sample * 2 * area + pixel
        j, _, i, _ = positions(matrix, own, area, x, y, live, 0, tl.float64, IS_PERSPECTIVE)
        i, j = fold(i, height, PADDING), fold(j, width, PADDING)
    is_inside = (i >= 0) & (j >= 0)
    start, step, plane = strides(sample, channel, height * width, CHANNELS, INTERLEAVED)
    out_start, out_step, out_plane = strides(sample, channel, area, CHANNELS, INTERLEAVED)
    for k in tl.static_range(3 if CHANNELS > 3 else CHANNELS):
        exists = live & (channel + k < CHANNELS)
        values = tl.load(source + start + (i * width + j) * step + k * plane, exists & is_inside)
        places = target + out_start + pixel * out_step + k * out_plane
        tl.store(places, tl.where(is_inside, values, tl.load(fill)), exists)
