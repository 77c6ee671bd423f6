"""Samples that need no frame: their pixels are moved, and bytes are changed where they land.

A sample's table is made by its own operations, from the 256 levels as if they were an image.
"""

from typing import Any

import numpy as np

from ..adjustments import OF_ONE_VALUE, Code
from .addresses import output_of, source_of
from .blocks import Block, dense, frame_at, frame_length, plane_of, repeated, rows_of, window
from .copying import copy_rows, no_source
from .directory import DIRECTORY, Directory
from .finishing import box_within, change_colours, colour_matrix, weighted_sum
from .host import inlined, inner
from .lanes import PERMUTES_BYTES, WIDE, look_up_wide, read, read_rgb
from .moving import copy, move, put_rgb
from .parts import WHOLE, Variant, part
from .scratch import address_of, allocate, array_at, release, span
from .vectors import LANES, astype, at_least, at_most, rint

_F32 = np.float32
_LEVELS = 256
_ITEMS_AT_ONCE = 2**14
_OF_ONE_VALUE = sum(1 << code for code in OF_ONE_VALUE)
UNCHANGED, BY_TABLE, BY_MATRIX, IN_FLOATS = range(4)


@inner
def changes_of(job: Directory, sample: int) -> int:
    """What the sample's adjustments and colours need."""
    has_codes = False
    for column in range(job.codes.shape[1]):
        code = job.codes[sample, column]
        if code != Code.NOTHING and not _OF_ONE_VALUE >> code & 1:
            return IN_FLOATS
        has_codes |= code != Code.NOTHING
    colours, offsets = job.colours, job.offsets
    is_unchanged = not has_codes
    for channel in range(colours.shape[1]):
        is_unchanged &= not len(offsets) or offsets[sample, channel] == 0
        for other in range(colours.shape[2]):
            if colours.shape[2] == 1 or other == channel:
                is_unchanged &= colours[sample, channel, other] == 1
            elif colours[sample, channel, other]:
                is_plain = job.are_bytes and not has_codes and job.output[3] >= LANES
                return BY_MATRIX if is_plain else IN_FLOATS
    if is_unchanged:
        return UNCHANGED
    # One look-up at a time is slower than multiplying whole vectors.
    return BY_TABLE if job.are_bytes and (has_codes or PERMUTES_BYTES) else IN_FLOATS


@part(DIRECTORY, WHOLE)
def move_and_look_up(variant: Variant, job: Directory, sample: int) -> None:
    """A sample of whole pixels whose changes do not have to be made `IN_FLOATS`."""
    output, channels = output_of(job, sample), job.channels
    changes = changes_of(job, sample)
    has_table = changes == BY_TABLE
    memory = allocate(variant.real, frame_length(channels, 1, _LEVELS))
    frame = frame_at(address_of(memory), channels, 1, _LEVELS)
    # Room for the table, or for one pixel of any dtype.
    stored = allocate(np.uint8, channels * _LEVELS)
    if has_table:
        for channel in range(channels):
            ramp = plane_of(variant.real, frame, channel)
            for level in range(_LEVELS):
                ramp[level] = level
        change_colours(variant.real, job, frame, 0, sample, 0)
        copy(job.storing, dense(address_of(stored), channels, 1, _LEVELS, False), frame)
    is_shared = has_table and _are_alike(stored)

    source = no_source() if len(job.windows) else source_of(job, sample)
    count = max(_ITEMS_AT_ONCE // (channels * output.width), 2 * LANES)
    for top in range(0, output.height, count):
        band = rows_of(output, top, count)
        copy_rows(job.copy_rows, job, job.moving, band, top, sample, source)
        levels = array_at(stored.dtype, band.address, band.length)
        if has_table:
            _look_up(levels, band, stored, is_shared)
        elif changes == BY_MATRIX:
            _mix_bytes(levels, band, colour_matrix(variant.real, job, sample))

    if len(job.erased):
        for channel in range(channels):
            plane_of(variant.real, frame, channel)[0] = job.fills[sample, channel] * job.whites[1]
        pixel = dense(address_of(stored), channels, 1, 1, False)
        copy(job.storing, pixel, window(frame, 0, 0, 1, 1, 1, 1))
    for number in range(job.erased.shape[1]):
        top, left, height, width = box_within(job.erased[sample, number], output, 0)
        box = window(output, top, left, height, width, 1, 1)
        move(job.moving.fill, box, repeated(address_of(stored), box))
    release(memory, stored)


@inner
def _are_alike(tables: np.ndarray) -> bool:
    differences = 0
    for at in range(len(tables) - _LEVELS):
        differences |= tables[at] ^ tables[at + _LEVELS]
    return differences == 0


@inner
def _look_up(values: np.ndarray, band: Block, tables: np.ndarray, is_shared: bool) -> None:
    """Whole rows of the output, in place."""
    depth = band.pixel_step
    count = band.height * band.width * depth
    for channel in range(1 if is_shared and depth > 1 else band.channels):
        table = span(tables, channel * _LEVELS, _LEVELS)
        run = span(values, band.start + (channel * band.channel_step if depth == 1 else 0), count)
        if depth > 1 and not is_shared:
            for at in range(channel, count, depth):
                run[np.uint64(at)] = table[run[np.uint64(at)]]
            continue
        done = count - count % WIDE if PERMUTES_BYTES else 0
        for at in range(0, done, WIDE):
            look_up_wide(run, at, table)
        rest = span(run, done, count - done)
        for at in range(len(rest)):
            rest[at] = table[rest[at]]


@inner
def _mix_bytes(levels: np.ndarray, band: Block, matrix: tuple[Any, ...]) -> None:
    """Whole rows of the output, in place. The last vector overlaps the one before, so it is worked
    out first."""
    last = band.height * band.width - LANES
    at_the_end = _mixed_at(levels, band, last, matrix)
    for x in range(0, last, LANES):
        put_rgb(levels, band, x, LANES, _mixed_at(levels, band, x, matrix), False)
    put_rgb(levels, band, last, LANES, at_the_end, False)


@inlined
def _mixed_at(levels: np.ndarray, band: Block, x: int, matrix: tuple[Any, ...]) -> tuple[Any, ...]:
    start, plane = band.start + x * band.pixel_step, band.channel_step
    if band.pixel_step == 3:
        pixels = read_rgb(levels, start)
    else:
        pixels = read(levels, start), read(levels, start + plane), read(levels, start + 2 * plane)
    red, green, blue = astype(pixels[0], _F32), astype(pixels[1], _F32), astype(pixels[2], _F32)
    return (
        _as_bytes(weighted_sum(matrix[0], red, green, blue)),
        _as_bytes(weighted_sum(matrix[1], red, green, blue)),
        _as_bytes(weighted_sum(matrix[2], red, green, blue)),
    )


@inlined
def _as_bytes(values: Any) -> Any:
    return astype(rint(at_most(at_least(values, 0), 255)), np.uint8)
