"""The way of each sample through its recipe.

A sample is read into a frame of floats, in bands of a few rows. Each band is finished and written
at once, unless an adjustment or a mix needs the whole frame. Along a cycle of the permutation the
partner is the next sample, so each frame of a mix is rendered once.
"""

from ..adjustments import OF_THE_IMAGE
from .addresses import source_of
from .adjust import adjust_frame
from .blocks import Block, frame_at, frame_length, rows_of, window
from .canvases import read_warped
from .copying import copy_rows, is_copied, no_source, reads_a_canvas
from .directory import DIRECTORY, Directory, directory_at
from .filtering import convolve
from .finishing import BAND, Sink, band_at, deliver, finish, has_pasted_box, mix, rows_at_once
from .host import inner, kernel
from .parts import WHOLE, Variant, part
from .pointwise import adjust_pixels
from .resizing import read_pieces
from .scratch import address_of, allocate, release
from .unconverted import IN_FLOATS, changes_of, move_and_look_up

_OF_THE_IMAGE = sum(1 << code for code in OF_THE_IMAGE)


@kernel
def run_part(address: int, directory: int, start: int, stop: int) -> None:
    """The way in from Python, for `render` and for any part with the same arguments."""
    render(address, directory_at(directory), start, stop)


@part(DIRECTORY, WHOLE, WHOLE)
def render(variant: Variant, job: Directory, start: int, stop: int) -> None:
    """The samples `job.order[start:stop]`."""
    (_, _, height, width, _), channels = job.output, job.channels
    mixes = len(job.partners) > 0
    of_band = frame_length(channels, min(BAND, height), width)
    of_frame = frame_length(channels, height, width) if mixes or job.adjust_frame else 0
    memory = allocate(variant.real, of_band + of_frame * (1 + mixes))
    band = frame_at(address_of(memory), channels, min(BAND, height), width)
    own = frame_at(band.address + of_band * memory.itemsize, channels, height, width)
    other = frame_at(own.address + of_frame * memory.itemsize, channels, height, width)
    in_own = in_other = -1  # the samples that the frames hold
    for position in range(start, stop):
        sample = job.order[position]
        if not _is_mixed(job, sample):
            if _needs_no_floats(job, sample):
                move_and_look_up(job.move_and_look_up, job, sample)
            elif _first_of_the_image(job, sample, 0) == job.codes.shape[1]:
                _read(job, Sink(band, sample, height, True))
            else:
                _render_frame(job, own, sample, True)
                in_own = sample
            continue
        partner = job.partners[sample]
        if in_other == sample or in_own == partner:
            own, other, in_own, in_other = other, own, in_other, in_own
        if in_own != sample:
            _render_frame(job, own, sample, False)
        if in_other != partner:
            _render_frame(job, other, partner, False)
        in_own, in_other = sample, partner
        mix(job.mix, job, band, own, other, sample)
    release(memory)


@inner
def _is_mixed(job: Directory, sample: int) -> bool:
    if not len(job.partners) or job.partners[sample] == sample:
        return False
    return has_pasted_box(job, sample) or (len(job.lambdas) > 0 and job.lambdas[sample] != 1)


@inner
def _needs_no_floats(job: Directory, sample: int) -> bool:
    if not (job.move_and_look_up and is_copied(job, sample)):
        return False
    return changes_of(job, sample) != IN_FLOATS


@inner
def _read(job: Directory, sink: Sink) -> None:
    sample, has_pieces = sink.sample, len(job.windows) > 0
    if is_copied(job, sample):
        source = no_source() if has_pieces else source_of(job, sample)
        # In short bands, the processor fetches the next from memory while it works on this one.
        is_turned = len(job.matrices) > 0 and job.matrices[sample, 0, 0] == 0
        count = BAND if is_turned else min(rows_at_once(sink.frame), BAND)
        for top in range(0, sink.height, count):
            band = band_at(sink, top, count)
            copy_rows(job.copy_rows, job, job.loading, band, top, sample, source)
            deliver(job, sink, band, top)
    elif len(job.kernels):
        copier = job.loading.convert, job.loading.move
        convolve(job.convolve, job, sink, _flipped(job, sample), copier, job.kernels[sample])
    elif has_pieces and not reads_a_canvas(job, sample):
        read_pieces(job.read_pieces, job, sink)
    else:
        read_warped(job.read_warped, job, sink)


@inner
def _flipped(job: Directory, sample: int) -> Block:
    """The source of a recipe whose matrices can only flip."""
    source, matrices = source_of(job, sample), job.matrices
    down = -1 if len(matrices) and matrices[sample, 1, 1] < 0 else 1
    across = -1 if len(matrices) and matrices[sample, 0, 0] < 0 else 1
    top, left = (source.height - 1) * (down < 0), (source.width - 1) * (across < 0)
    return window(source, top, left, source.height, source.width, down, across)


@inner
def _first_of_the_image(job: Directory, sample: int, start: int) -> int:
    """The sample's first column from `start` on that needs the whole image, or the end."""
    for column in range(start, job.codes.shape[1]):
        if _OF_THE_IMAGE >> job.codes[sample, column] & 1:
            return column
    return job.codes.shape[1]


@inner
def _render_frame(job: Directory, frame: Block, sample: int, writes: bool) -> None:
    _read(job, Sink(frame, sample, frame.height, False))
    done, count = 0, rows_at_once(frame)
    column = _first_of_the_image(job, sample, 0)
    while column < job.codes.shape[1]:
        for top in range(0, frame.height if done < column else 0, count):
            rows = rows_of(frame, top, count)
            adjust_pixels(job.adjust_pixels, job, rows, top, sample, done, column)
        adjust_frame(job.adjust_frame, job, frame, sample, column)
        done = column + 1
        column = _first_of_the_image(job, sample, done)
    finish(job.finish, job, frame, 0, sample, done, writes)
