"""Where the pixels of a warp read. `interpolating.py` then reads them."""

from typing import Any, NamedTuple

import numpy as np
from numba import types

from ..taps import FARTHEST
from .blocks import BLOCK_TYPE, Block, window
from .edges import REFLECTION, WRAP, ZEROS
from .host import inlined, inner
from .interpolating import STRETCH, interpolate
from .lanes import (
    read_first,
    write,
)
from .parts import REAL, WHOLE, Variant, part
from .scratch import address_of, allocate, array_at, release
from .vectors import LANES, absolute, astype, at_least, at_most, floor, lane_numbers, rint

_ROWS_AHEAD = 4


class SampleWarp(NamedTuple):
    """How one sample is warped."""

    matrix: tuple[float, ...]
    """Nine entries, row by row."""
    shifts: int
    """The address of its (2, H, W), or 0."""
    height: int
    width: int
    """The output's sides."""
    reach: int
    """0 for nearest, 1 for bilinear and 2 for bicubic."""
    padding: int
    fill: int
    """The address of a pixel of floats."""
    margin: int
    """So many pixels on each side of the source show what the padding does."""


SAMPLE_WARP = types.NamedTuple((types.UniTuple(REAL, 9), *[WHOLE] * 7), SampleWarp)


@inner
def matrix_of(matrix: np.ndarray) -> tuple[float, ...]:
    is_affine = len(matrix) == 2
    depth = (0.0, 0.0, 1.0) if is_affine else (matrix[2, 0], matrix[2, 1], matrix[2, 2])
    across = matrix[0, 0], matrix[0, 1], matrix[0, 2]
    down = matrix[1, 0], matrix[1, 1], matrix[1, 2]
    return across + down + depth


@inner
def margin_for(source: Block, reach: int, padding: int) -> int:
    """What a source needs around it. Bilinear taps can do without, by reading at its very edge,
    unless the image wraps."""
    is_too_small = min(source.height, source.width) < 2 * reach
    needs_padding = padding != ZEROS if reach == 2 else padding == WRAP
    return 2 * reach if is_too_small or needs_padding else 0


@inlined
def positions(real: Any, warp: SampleWarp, y: int, x: int, count: int) -> tuple[Any, Any]:
    """The x and the y that `count` pixels of the output read, from the one at (`x`, `y`) on."""
    xx, xy, x0, yx, yy, y0, wx, wy, w0 = warp.matrix
    columns = lane_numbers() + x
    across, down = columns * xx + (xy * y + x0), columns * yx + (yy * y + y0)
    if wx != 0 or wy != 0 or w0 != 1:
        depths = columns * wx + (wy * y + w0)
        across, down = across / depths, down / depths
    if warp.shifts:
        area = warp.height * warp.width
        shifts, start = array_at(real, warp.shifts, 2 * area), y * warp.width + x
        across = across + astype(read_first(shifts, start, count), np.float64)
        down = down + astype(read_first(shifts, area + start, count), np.float64)
    return across, down


@inlined
def folded(places: Any, length: int, padding: int, beyond: int) -> Any:
    """Positions along one axis, at most `beyond` pixels outside the image, where the same shows."""
    if padding >= REFLECTION:
        margin = 0.5 if padding == REFLECTION else 0.0
        places = at_most(at_least(places, -FARTHEST), FARTHEST) + margin
        if padding == WRAP:
            places = places - floor(places / length) * length
        else:
            period = max(2 * (length - 1 + 2 * margin), 1.0)
            places = absolute(places - rint(places * (1 / period)) * period) - margin
    return at_most(at_least(places, -beyond), length - 1 + beyond)


@inlined
def _along(real: Any, places: Any, length: int, warp: SampleWarp) -> tuple[Any, Any]:
    """Along one axis of a source of this `length`: the first tap, and how far past it one reads."""
    margin, reach = warp.margin, warp.reach
    beyond = max(reach, 1) if warp.padding == ZEROS or margin else 0
    places = folded(places if reach else rint(places), length - 2 * margin, warp.padding, beyond)
    places = places + margin
    first = floor(places) - max(reach - 1, 0)
    first = at_most(at_least(first, 0), length - max(2 * reach, 1))
    return astype(first, np.int32), astype(places - first, real)


@part(BLOCK_TYPE, WHOLE, BLOCK_TYPE, SAMPLE_WARP, WHOLE)
def warp_rows(
    variant: Variant, band: Block, top: int, source: Block, warp: SampleWarp, reader: int
) -> None:
    """The output's rows from `top` on. `reader` is the address of one of `INTERPOLATING`."""
    real = variant.real
    places, offsets = allocate(np.int32, STRETCH), allocate(real, 2 * STRETCH)
    # Where the same column of a later row reads. The processor does not foresee a slanted path.
    steps = warp.matrix[1] * _ROWS_AHEAD, warp.matrix[4] * _ROWS_AHEAD
    ahead = 0
    if abs(steps[0]) + abs(steps[1]) < FARTHEST:
        ahead = int(steps[0]) * source.pixel_step + int(steps[1]) * source.row_step
    for left in range(0, band.width, STRETCH):
        width = min(STRETCH, band.width - left)
        for y in range(band.height):
            for x in range(0, width, LANES):
                across, down = positions(real, warp, top + y, left + x, min(LANES, width - x))
                column, past_the_column = _along(real, across, source.width, warp)
                row, past_the_row = _along(real, down, source.height, warp)
                write(places, x, row * source.row_step + column * source.pixel_step)
                write(offsets, x, past_the_column)
                write(offsets, STRETCH + x, past_the_row)
            stretch = window(band, y, left, 1, width, 1, 1)
            interpolate(reader, stretch, source, places, address_of(offsets), warp.fill, ahead)
    release(places, offsets)
