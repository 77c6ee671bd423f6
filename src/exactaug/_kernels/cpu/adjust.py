"""The codes of `Adjustments` that need other pixels too, in place on a whole float32 frame.

`white` is the value that stands for 1.
"""

from functools import partial
from typing import Any

import numpy as np

from ..adjustments import FLAT, LEAST_RANGE, LUMA, Code
from .blocks import BLOCK_TYPE, Block, frame_at, frame_length, plane_of, rows_of
from .copying import copy_with_margin
from .directory import DIRECTORY, Directory, Pen
from .edges import ZEROS
from .filtering import convolve
from .finishing import BAND, Sink
from .host import inner
from .parts import WHOLE, Variant, part
from .pointwise import clamp, scale
from .scratch import address_of, allocate, release, span
from .sums import holds_nan
from .warping import SampleWarp, margin_for, matrix_of, warp_rows

_F32 = np.float32
_RUN = 1024
"""So many values are added in float32, or compared lane by lane."""


@part(DIRECTORY, BLOCK_TYPE, WHOLE, WHOLE)
def adjust_frame(variant: Variant, job: Directory, frame: Block, sample: int, column: int) -> None:
    code, amount = job.codes[sample, column], _F32(job.amounts[sample, column])
    white, real = _F32(job.whites[0]), variant.real
    if code == Code.FILTER:
        sink = Sink(frame, sample, frame.height, False)
        convolve(job.convolve, job, sink, frame, (0, job.framing.move), job.code_kernels[sample])
        return
    if code <= Code.WARP_BICUBIC:
        margin = margin_for(frame, code - 1, ZEROS)
        height, width = frame.height + 2 * margin, frame.width + 2 * margin
        memory = allocate(real, frame_length(frame.channels, height, width))
        _warp(
            job, frame, frame_at(address_of(memory), frame.channels, height, width), sample, column
        )
        release(memory)
    level = _mean_luma(real, frame) if code == Code.CONTRAST else _F32(0)
    spare, counts = allocate(real, 3 * max(frame.width, _RUN)), allocate(np.int32, 4 * 256 + _RUN)
    for channel in range(frame.channels):
        plane = plane_of(real, frame, channel)
        if code == Code.CONTRAST:
            scale(plane, amount, (_F32(1) - amount) * level, _F32(0), white)
        elif code == Code.WARP_BICUBIC:
            scale(plane, _F32(1), _F32(0), _F32(0), white)
        elif code == Code.SHARPNESS:
            _sharpen(plane, frame.width, amount, white, spare)
        elif code == Code.AUTOCONTRAST:
            _stretch(plane, white, spare)
        elif code == Code.EQUALIZE:
            _equalize(plane, white, job.of_bytes, counts, spare)
    release(spare, counts)


@inner
def _warp(job: Directory, frame: Block, spare: Block, sample: int, column: int) -> None:
    mover, margin = job.framing.move, (spare.width - frame.width) // 2
    copy_with_margin(
        job.copy_with_margin, Pen(0, mover, mover, job.code_fill, 0), spare, frame, ZEROS
    )
    matrix, reach = matrix_of(job.code_matrices[sample, column]), job.codes[sample, column] - 1
    warp = SampleWarp(matrix, 0, frame.height, frame.width, reach, ZEROS, job.code_fill, margin)
    for top in range(0, frame.height, BAND):
        warp_rows(
            job.warp_rows,
            rows_of(frame, top, BAND),
            top,
            spare,
            warp,
            job.interpolate_floats[reach],
        )


@partial(inner, fastmath={"reassoc"})
def _sum(values: np.ndarray) -> np.float32:
    total = _F32(0)
    for x in range(len(values)):
        total += values[x]
    return total


@inner
def _mean_luma(real: Any, frame: Block) -> np.float32:
    """NaN is left out of each channel's mean."""
    luma = 0.0
    for channel in range(frame.channels):
        plane = plane_of(real, frame, channel)
        total, count = 0.0, len(plane)
        for start in range(0, len(plane), _RUN):
            run = span(plane, start, min(_RUN, len(plane) - start))
            of_run = _sum(run)
            if of_run == of_run:
                total += of_run
                continue
            for x in range(len(run)):
                total += run[x] if run[x] == run[x] else 0
                count -= run[x] != run[x]
        share = LUMA[channel] if frame.channels == 3 else 1 / frame.channels
        luma += total / max(count, 1) * share
    return _F32(luma)


@inner
def _sharpen(plane: np.ndarray, width: int, factor: float, white: float, ring: np.ndarray) -> None:
    """`ring` holds the sums of three neighbours, for the last three rows as they were."""
    height, inside = len(plane) // width, width - 2
    if height <= 2 or width <= 2:
        return
    share = (_F32(1) - factor) / _F32(13)
    for y in range(height):
        row, lower = span(plane, y * width, width), span(ring, y % 3 * width, inside)
        for x in range(len(lower)):
            lower[x] = row[x] + row[x + 1] + row[x + 2]
        if y >= 2:
            upper, level = (
                span(ring, (y - 2) % 3 * width, inside),
                span(ring, (y - 1) % 3 * width, inside),
            )
            row = span(plane, (y - 1) * width + 1, inside)
            for x in range(len(row)):
                row[x] += share * (upper[x] + level[x] + lower[x] - _F32(9) * row[x])
        if y:
            scale(span(plane, (y - 1) * width, width), _F32(1), _F32(0), _F32(0), white)
    scale(span(plane, (height - 1) * width, width), _F32(1), _F32(0), _F32(0), white)


@inner
def _stretch(plane: np.ndarray, white: float, extremes: np.ndarray) -> None:
    """The extremes are found lane by lane first, which vectorises. NaN is passed over."""
    lanes = min(len(plane), _RUN // 8)
    lows, highs = span(extremes, 0, lanes), span(extremes, lanes, lanes)
    for x in range(lanes):
        lows[x], highs[x] = _F32(np.inf), _F32(-np.inf)
    for start in range(0, len(plane), lanes):
        run = span(plane, start, min(lanes, len(plane) - start))
        for x in range(len(run)):
            value, low, high = run[x], lows[x], highs[x]
            lows[x], highs[x] = value if value < low else low, value if value > high else high
    low, high = lows[0], highs[0]
    for x in range(lanes):
        low, high = min(low, lows[x]), max(high, highs[x])
    is_flat = high - low <= FLAT * abs(high) + LEAST_RANGE
    low, gain = (_F32(0), _F32(1)) if is_flat else (low, white / (high - low))
    for x in range(len(plane)):
        plane[x] = clamp((plane[x] - low) * gain, _F32(0), white)


@inner
def _find_levels(levels: np.ndarray, run: np.ndarray, white: float, of_bytes: int) -> None:
    gain, offset = _F32(255 if of_bytes else 255.999) / white, _F32(0.5 * of_bytes)
    for x in range(len(run)):
        value = run[x] * gain + offset
        levels[x] = np.int32(min(value, _F32(255)) if value > 0 else _F32(0))


@inner
def _equalize(
    plane: np.ndarray, white: float, of_bytes: int, counts: np.ndarray, table: np.ndarray
) -> None:
    """Every fourth pixel is counted in one histogram of four, so that equal ones need not wait."""
    levels = span(counts, 4 * 256, _RUN)
    for level in range(4 * 256):
        counts[level] = 0
    for start in range(0, len(plane), _RUN):
        run = span(plane, start, min(_RUN, len(plane) - start))
        _find_levels(levels, run, white, of_bytes)
        for x in range(len(run)):
            counts[np.uint32((x & 3) * 256 + levels[x])] += 1
        for x in range(len(run) if holds_nan(run) else 0):
            counts[0] -= run[x] != run[x]  # whose level is 0
    darker = step = 0
    for level in range(256):
        count = counts[level] + counts[256 + level] + counts[512 + level] + counts[768 + level]
        counts[level], step = darker, darker // 255 if count else step
        darker += count
    for level in range(256):
        spread = min((counts[level] + step // 2) // step, 255) if step else level
        table[level] = _F32(spread) * (white / _F32(255))
    for start in range(0, len(plane), _RUN):
        run = span(plane, start, min(_RUN, len(plane) - start))
        _find_levels(levels, run, white, of_bytes)
        for x in range(len(run)):
            run[x] = table[np.uint32(levels[x])] + _F32(0) * run[x]  # NaN stays NaN
