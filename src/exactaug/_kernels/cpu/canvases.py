"""Reading a sample through its warp, from its source or from a canvas of its pieces."""

import numpy as np

from .addresses import source_of
from .blocks import dense, frame_at, frame_length, rows_of
from .copying import copy_rows, copy_with_margin, has_whole_pieces, is_whole_warp, no_source
from .directory import DIRECTORY, Directory
from .finishing import BAND, SINK, Sink, band_at, deliver
from .host import inner
from .parts import Variant, part
from .resizing import read_pieces
from .scratch import address_of, allocate, array_at, release
from .warping import SampleWarp, margin_for, matrix_of, warp_rows

_IDENTITY = (1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0)


@part(DIRECTORY, SINK)
def read_warped(variant: Variant, job: Directory, sink: Sink) -> None:
    """A warp reads bytes or the frames' floats. A source that suits it is not copied."""
    sample, channels, reach = sink.sample, job.channels, job.reach
    has_canvas = len(job.windows) > 0
    if has_canvas:
        height, width = int(job.canvas_sizes[sample, 0]), int(job.canvas_sizes[sample, 1])
        source = dense(0, channels, height, width, False)
        as_bytes = job.are_bytes and job.holds_fills and has_whole_pieces(job, sample)
    else:
        source, as_bytes = source_of(job, sample), job.are_bytes and job.holds_fills
    is_whole = is_whole_warp(job, sample)
    margin = 0 if is_whole else margin_for(source, reach, job.padding)
    height, width = source.height + 2 * margin, source.width + 2 * margin
    # Fetching the pixels of RGB bytes together saves more than interleaving them costs.
    interleaves = job.are_bytes and channels == 3 and reach == 1
    is_laid_out = source.pixel_step == (3 if interleaves else 1) or reach == 0
    is_in_place = is_laid_out and (job.are_bytes or job.are_real) and not (margin or has_canvas)
    as_bytes = job.are_bytes if is_in_place else as_bytes

    of_canvas = frame_length(channels, source.height, source.width) if has_canvas else 0
    is_copied = margin > 0 or not (is_in_place or has_canvas)
    of_copy = frame_length(channels, height, width) if is_copied else 0
    float_size = array_at(variant.real, 0, 0).itemsize
    size = 1 if as_bytes else float_size
    memory = allocate(np.uint8, (of_canvas + of_copy) * size)
    address, pen = address_of(memory), job.moving if as_bytes else job.loading
    if has_canvas and as_bytes:
        source = dense(address, channels, source.height, source.width, interleaves)
        for top in range(0, source.height, BAND):
            copy_rows(job.copy_rows, job, pen, rows_of(source, top, BAND), top, sample, no_source())
    elif has_canvas:
        source, pen = frame_at(address, channels, source.height, source.width), job.framing
        read_pieces(job.read_pieces, job, Sink(source, sample, source.height, False))
    if is_copied:
        address += of_canvas * size
        own = frame_at(address, channels, height, width)
        if as_bytes:
            own = dense(address, channels, height, width, interleaves)
        copy_with_margin(job.copy_with_margin, pen, own, source, job.padding)
        source = own

    warp = warp_of(job, sample, margin, float_size)
    reader = job.interpolate_bytes if as_bytes else job.interpolate_floats[reach]
    pen = job.loading if as_bytes else job.framing
    for top in range(0, sink.height, BAND):
        band = band_at(sink, top, BAND)
        if is_whole:
            copy_rows(job.copy_rows, job, pen, band, top, sample, source)
        else:
            warp_rows(job.warp_rows, band, top, source, warp, reader)
        deliver(job, sink, band, top)
    release(memory)


@inner
def warp_of(job: Directory, sample: int, margin: int, shift_size: int) -> SampleWarp:
    _, _, height, width, _ = job.output
    shifts = job.shifts and job.shifts + sample * 2 * height * width * shift_size
    matrix = matrix_of(job.matrices[sample]) if len(job.matrices) else _IDENTITY
    return SampleWarp(
        matrix, shifts, height, width, job.reach, job.padding, job.loading.outside, margin
    )
