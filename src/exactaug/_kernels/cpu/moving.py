"""Copying one block to another: every change of the layout, and every change of the dtype."""

from typing import Any

import numpy as np

from .blocks import BLOCK_TYPE, Block, dense, window
from .host import inlined, inner
from .lanes import (
    WIDE,
    backwards,
    read,
    read_rgb,
    read_wide,
    read_wide_rgb,
    transpose,
    write,
    write_rgb,
)
from .parts import WHOLE, Variant, part
from .scratch import address_of, allocate, array_at, release, span
from .values import copy_items, load, store
from .vectors import LANES


@part(BLOCK_TYPE, BLOCK_TYPE)
def move(variant: Variant, target: Block, source: Block) -> None:
    """Between blocks of one shape and dtype. `variant.bits` is an integer of its size."""
    into = array_at(variant.bits, target.address, target.length)
    out_of = array_at(variant.bits, source.address, source.length)
    is_turned = _is_turned(source)
    turned = allocate(variant.bits, source.channels * source.height * source.width * is_turned)
    if is_turned:
        source = _turn(turned, out_of, source)
        out_of = span(turned, 0, len(turned))
    if source.width < LANES or not _move_vectors(into, target, out_of, source):
        _move_items(into, target, out_of, source)
    release(turned)


@inner
def _is_rgb(block: Block) -> bool:
    """Whether it has three channels that lie together."""
    return block.channels == 3 and block.channel_step == 1 and abs(block.pixel_step) == 3


@inner
def _is_turned(block: Block) -> bool:
    """Whether its columns, and not its rows, are runs of memory."""
    depth = block.channels if block.channel_step == 1 else 1
    is_large = block.height * depth >= LANES and block.width >= LANES
    return is_large and abs(block.row_step) == depth and abs(block.pixel_step) > depth


@inner
def _turn(turned: np.ndarray, values: np.ndarray, block: Block) -> Block:
    """The same pixels in `turned`, where their rows are runs. The last square overlaps."""
    depth, height, width = abs(block.row_step), block.height, block.width
    lines = height * depth
    lowest = block.start + min(block.row_step * (height - 1), 0)
    for plane in range(block.channels // depth):
        for column in range(0, width, LANES):
            x = min(column, width - LANES)
            start = lowest + plane * block.channel_step + x * block.pixel_step
            for line in range(0, lines, LANES):
                y = min(line, lines - LANES)
                to = (plane * lines + y) * width + x
                transpose(turned, to, width, LANES, values, start + y, block.pixel_step)
    row_step = block.row_step * width
    first = max(-row_step * (height - 1), 0)
    channel_step = width if depth > 1 else lines * width
    return Block(0, len(turned), first, channel_step, row_step, 1, block.channels, height, width)


@inner
def _move_vectors(into: np.ndarray, target: Block, out_of: np.ndarray, source: Block) -> bool:
    """For the usual layouts, and else False."""
    is_planar = target.pixel_step == 1 and abs(source.pixel_step) <= 1
    is_alike = target.channel_step == source.channel_step == 1
    is_run = is_alike and target.pixel_step == source.pixel_step == target.channels
    to_rgb, from_rgb = _is_rgb(target), _is_rgb(source)
    if is_run:
        _move_runs(into, target, out_of, source, target.channels)
    elif is_planar and source.pixel_step:
        _move_runs(into, target, out_of, source, 1)
    elif is_planar:
        _fill_planes(into, target, out_of, source)
    elif (to_rgb or target.pixel_step == 1) and (from_rgb or abs(source.pixel_step) == 1):
        _move_rgb(into, target, out_of, source)
    else:
        return False
    return True


@inner
def _move_runs(
    into: np.ndarray, target: Block, out_of: np.ndarray, source: Block, depth: int
) -> None:
    """A run is a row of one plane, or of `depth` channels that lie together."""
    rows, count = target.height, target.width * depth
    if target.row_step == source.row_step == count and source.pixel_step > 0:
        rows, count = 1, rows * count
    for plane in range(target.channels // depth):
        for y in range(rows):
            to = target.start + plane * target.channel_step + y * target.row_step
            start = source.start + plane * source.channel_step + y * source.row_step
            if source.pixel_step > 0:
                copy_items(span(into, to, count), span(out_of, start, count))
                continue
            # The source is read forwards, as the processor expects it to be.
            first, done = start - count + 1, count // WIDE * WIDE
            for x in range(0, done, WIDE):
                write(into, to + count - WIDE - x, backwards(read_wide(out_of, first + x)))
            for column in range(done, count, LANES):
                x = min(column, count - LANES)
                write(into, to + count - LANES - x, backwards(read(out_of, first + x)))


@inner
def _fill_planes(into: np.ndarray, target: Block, out_of: np.ndarray, source: Block) -> None:
    for channel in range(target.channels):
        for y in range(target.height):
            value = out_of[source.start + channel * source.channel_step + y * source.row_step]
            to = target.start + channel * target.channel_step + y * target.row_step
            row = span(into, to, target.width)
            for x in range(len(row)):
                row[x] = value


@inner
def _move_rgb(into: np.ndarray, target: Block, out_of: np.ndarray, source: Block) -> None:
    """Three channels, which lie together on at least one side."""
    step, plane, width = source.pixel_step, source.channel_step, target.width
    done = width // WIDE * WIDE if into.itemsize == 1 else 0
    for y in range(target.height):
        # The source is read forwards, as the processor expects it to be.
        first = source.start + y * source.row_step + (width - 1) * min(step, 0)
        row = window(target, y, 0, 1, width, 1, 1)
        for x in range(0, done, WIDE):
            if abs(step) == 3:
                wide = read_wide_rgb(out_of, first + 3 * x)
            else:
                at = first + x
                wide = (
                    read_wide(out_of, at),
                    read_wide(out_of, at + plane),
                    read_wide(out_of, at + 2 * plane),
                )
            put_rgb(into, row, x, WIDE, wide, step < 0)
        for column in range(done, width, LANES):
            x = min(column, width - LANES)
            if abs(step) == 3:
                pixels = read_rgb(out_of, first + 3 * x)
            else:
                at = first + x
                pixels = read(out_of, at), read(out_of, at + plane), read(out_of, at + 2 * plane)
            put_rgb(into, row, x, LANES, pixels, step < 0)


@inlined
def put_rgb(
    into: np.ndarray, row: Block, x: int, count: int, pixels: Any, is_mirrored: bool
) -> None:
    red, green, blue = pixels
    if is_mirrored:
        red, green, blue = backwards(red), backwards(green), backwards(blue)
        x = row.width - count - x
    to = row.start + x * row.pixel_step
    if row.pixel_step == 3:
        write_rgb(into, to, red, green, blue)
    else:
        write(into, to, red)
        write(into, to + row.channel_step, green)
        write(into, to + 2 * row.channel_step, blue)


@inner
def _move_items(into: np.ndarray, target: Block, out_of: np.ndarray, source: Block) -> None:
    for y in range(target.height):
        for channel in range(target.channels):
            to = target.start + channel * target.channel_step + y * target.row_step
            start = source.start + channel * source.channel_step + y * source.row_step
            for x in range(target.width):
                value = out_of[np.uint64(start + x * source.pixel_step)]
                into[np.uint64(to + x * target.pixel_step)] = value


@part(WHOLE, BLOCK_TYPE, BLOCK_TYPE)
def convert(variant: Variant, mover: int, target: Block, source: Block) -> None:
    """From the dtype `variant.source` to `variant.target`. One block is of a frame, and `mover` is
    the `move` for the other, which passes through scratch unless it lies as a frame does. A frame
    that is the source must have whole rows."""
    channels, height, width = target.channels, target.height, target.width
    count = channels * height * width
    reads_scratch = not _is_flat(source)
    writes_scratch = target.pixel_step != 1
    before = allocate(variant.source, count * reads_scratch)
    after = allocate(variant.target, count * writes_scratch)
    near = dense(address_of(before), channels, height, width, False) if reads_scratch else source
    far = dense(address_of(after), channels, height, width, False) if writes_scratch else target
    if reads_scratch:
        move(mover, near, source)
    into = array_at(variant.target, far.address, far.length)
    _convert_rows(into, far, array_at(variant.source, near.address, near.length), near)
    if writes_scratch:
        move(mover, target, far)
    release(before, after)


@inner
def _is_flat(block: Block) -> bool:
    return block.pixel_step == 1 and (block.height == 1 or block.row_step == block.width)


@inner
def _convert_rows(into: np.ndarray, target: Block, out_of: np.ndarray, source: Block) -> None:
    rows, count = target.height, target.width
    if _is_flat(target) and _is_flat(source):
        rows, count = 1, rows * count
    for channel in range(target.channels):
        for y in range(rows):
            to = target.start + channel * target.channel_step + y * target.row_step
            start = source.start + channel * source.channel_step + y * source.row_step
            row, values = span(into, to, count), span(out_of, start, count)
            for x in range(len(row)):
                store(row, x, load(values[x]))


@inlined
def copy(copier: tuple[int, int], target: Block, source: Block) -> None:
    """A `copier` has the addresses of a `convert`, or 0 within one dtype, and of its `move`."""
    if copier[0]:
        convert(copier[0], copier[1], target, source)
    else:
        move(copier[1], target, source)
