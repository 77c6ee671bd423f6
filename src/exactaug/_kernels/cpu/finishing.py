"""What follows the reading of some rows: adjust, colour, erase, and write them.

Rows that no later step needs are finished as soon as they are read, while they are in the
processor's first cache. The frame is then only as high as one band.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types

from ..adjustments import Code
from .addresses import numbered, output_of
from .blocks import BLOCK_TYPE, Block, plane_of, rows_of, window
from .directory import DIRECTORY, Directory
from .host import inlined, inner
from .lanes import read_first, write_first
from .moving import copy
from .noise import speckle
from .parts import WHOLE, Variant, part
from .pointwise import adjust_pixels
from .scratch import array_at, span
from .vectors import LANES, zeros_like

BAND = LANES
"""So many rows are read at a time."""
_VALUES_AT_ONCE = 3072


class Sink(NamedTuple):
    """Where a sample's rows go. If it `streams`, each band goes to the top of the frame."""

    frame: Block
    sample: int
    height: int
    streams: bool


SINK = types.NamedTuple((BLOCK_TYPE, WHOLE, WHOLE, types.boolean), Sink)


@inner
def band_at(sink: Sink, top: int, count: int) -> Block:
    return rows_of(sink.frame, 0 if sink.streams else top, min(count, sink.height - top))


@inner
def deliver(job: Directory, sink: Sink, band: Block, top: int) -> None:
    """After the `band_at` this row has been read."""
    if sink.streams:
        finish(job.finish, job, band, top, sink.sample, 0, True)


@inner
def rows_at_once(block: Block) -> int:
    """As many as fit into the first cache."""
    return max(1, _VALUES_AT_ONCE // (block.channels * block.width))


@part(DIRECTORY, BLOCK_TYPE, WHOLE, WHOLE, WHOLE, types.boolean)
def finish(
    variant: Variant, job: Directory, band: Block, top: int, sample: int, column: int, writes: bool
) -> None:
    """The sample's rows from `top` on, whose adjustments before `column` are done."""
    count, output = rows_at_once(band), output_of(job, sample)
    for y in range(0, band.height, count):
        rows = rows_of(band, y, count)
        change_colours(variant.real, job, rows, top + y, sample, column)
        for number in range(job.erased.shape[1]):
            _erase(variant.real, job, rows, top + y, sample, number)
        if writes:
            copy(job.storing, rows_of(output, top + y, rows.height), rows)


@inner
def change_colours(
    real: Any, job: Directory, rows: Block, top: int, sample: int, column: int
) -> None:
    """The values come in the sources' units, and leave in the output's."""
    if column < job.codes.shape[1]:
        adjust_pixels(job.adjust_pixels, job, rows, top, sample, column, job.codes.shape[1])
    if job.colours.shape[2] == 3:
        _mix_channels(real, job, rows, sample)
        return
    for channel in range(rows.channels):
        gain, offset = _weight(real, job, sample, channel, 0), _offset(real, job, sample, channel)
        if gain != 1 or offset != 0:
            values = plane_of(real, rows, channel)
            for x in range(len(values)):
                values[x] = values[x] * gain + offset


@inner
def _weight(real: Any, job: Directory, sample: int, channel: int, of: int) -> Any:
    weight = job.colours[sample, channel, of] if len(job.colours) else 1.0
    return real.type(weight * job.whites[1] / job.whites[0])


@inner
def _offset(real: Any, job: Directory, sample: int, channel: int) -> Any:
    return real.type(job.offsets[sample, channel] * job.whites[1] if len(job.offsets) else 0.0)


@inner
def _row_of_weights(real: Any, job: Directory, sample: int, channel: int) -> tuple[Any, ...]:
    return (
        _weight(real, job, sample, channel, 0),
        _weight(real, job, sample, channel, 1),
        _weight(real, job, sample, channel, 2),
        _offset(real, job, sample, channel),
    )


@inlined
def colour_matrix(real: Any, job: Directory, sample: int) -> tuple[Any, ...]:
    """For red, green and blue: the three weights, and the offset."""
    return (
        _row_of_weights(real, job, sample, 0),
        _row_of_weights(real, job, sample, 1),
        _row_of_weights(real, job, sample, 2),
    )


@inner
def _mix_channels(real: Any, job: Directory, rows: Block, sample: int) -> None:
    reds, greens, blues = plane_of(real, rows, 0), plane_of(real, rows, 1), plane_of(real, rows, 2)
    for_red, for_green, for_blue = colour_matrix(real, job, sample)
    for x in range(0, len(reds), LANES):
        count = min(LANES, len(reds) - x)
        pixels = (
            read_first(reds, x, count),
            read_first(greens, x, count),
            read_first(blues, x, count),
        )
        write_first(reds, x, count, _weighed(for_red, pixels))
        write_first(greens, x, count, _weighed(for_green, pixels))
        write_first(blues, x, count, _weighed(for_blue, pixels))


@inlined
def _weighed(weights: tuple[Any, ...], pixels: tuple[Any, ...]) -> Any:
    """A weight of zero reads nothing, so it passes on no NaN."""
    red, green, blue = pixels
    red = red if weights[0] else zeros_like(red)
    green = green if weights[1] else zeros_like(green)
    blue = blue if weights[2] else zeros_like(blue)
    return weighted_sum(weights, red, green, blue)


@inlined
def weighted_sum(weights: tuple[Any, ...], red: Any, green: Any, blue: Any) -> Any:
    return red * weights[0] + weights[3] + green * weights[1] + blue * weights[2]


@inner
def box_within(boxes: np.ndarray, band: Block, top: int) -> tuple[int, int, int, int]:
    """The top, left, height and width of a box (2, 2) within a band from the row `top` on."""
    first, stop = max(boxes[0, 0] - top, 0), min(boxes[0, 1] - top, band.height)
    left, right = max(boxes[1, 0], 0), min(boxes[1, 1], band.width)
    if first >= stop or left >= right:
        return 0, 0, 0, 0
    return first, left, stop - first, right - left


@inner
def _erase(real: Any, job: Directory, rows: Block, top: int, sample: int, number: int) -> None:
    first, left, height, width = box_within(job.erased[sample, number], rows, top)
    box, white = window(rows, first, left, height, width, 1, 1), job.whites[1]
    values, is_random = array_at(real, box.address, box.length), len(job.seeds) > 0
    for channel in range(box.channels):
        fill = real.type(0.0 if is_random else job.fills[sample, channel] * white)
        for y in range(height):
            row = span(values, box.start + channel * box.channel_step + y * box.row_step, width)
            for x in range(len(row)):
                row[x] = fill
    if is_random and height:
        indices = numbered(job, top + first, left)
        speckle(job.speckle, box, indices, job.seeds[sample], Code.NOISE.value, white)


@part(DIRECTORY, BLOCK_TYPE, BLOCK_TYPE, BLOCK_TYPE, WHOLE)
def mix(
    variant: Variant, job: Directory, spare: Block, own: Block, other: Block, sample: int
) -> None:
    """Write the blend of two finished frames, or one with a box of the other. `spare` is a band."""
    output, real = output_of(job, sample), variant.real
    if has_pasted_box(job, sample):
        top, left, height, width = box_within(job.pasted[sample], own, 0)
        copy(job.storing, output, own)
        for y in range(top, top + height, spare.height):
            rows = min(spare.height, top + height - y)
            box = window(other, y, left, rows, width, 1, 1)
            dense_box = Block(*spare[:4], width, 1, spare.channels, rows, width)
            copy((0, job.framing.move), dense_box, box)
            copy(job.storing, window(output, y, left, rows, width, 1, 1), dense_box)
        return
    weight = real.type(job.lambdas[sample])
    rest, count = real.type(1) - weight, min(rows_at_once(own), spare.height)
    for top in range(0, own.height, count):
        mine, theirs = rows_of(own, top, count), rows_of(other, top, count)
        blend = rows_of(spare, 0, mine.height)
        for channel in range(own.channels):
            values = plane_of(real, blend, channel)
            first, second = plane_of(real, mine, channel), plane_of(real, theirs, channel)
            for x in range(len(values)):
                values[x] = weight * first[x] + rest * second[x]
        copy(job.storing, rows_of(output, top, count), blend)


@inner
def has_pasted_box(job: Directory, sample: int) -> bool:
    boxes = job.pasted
    if not len(boxes):
        return False
    return boxes[sample, 0, 0] < boxes[sample, 0, 1] and boxes[sample, 1, 0] < boxes[sample, 1, 1]
