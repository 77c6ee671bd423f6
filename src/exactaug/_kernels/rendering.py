"""Feeding a kernel from a table of sources, a few rows at a time, so that little lies in memory."""

import math
from collections.abc import Iterator, Sequence
from typing import cast

import numpy as np
import torch
from torch import Tensor

from .._core.tensors import Pixels, as_planes, convert
from .backends import record, run
from .outputs import empty, empty_batch
from .pool import ahead, on_threads
from .recipe import Job, Shown
from .reference import fused, masks
from .sources import Bands, Sources, stand_in

# No interpolation reads farther than this many pixels, or steps of a resize, from its centre.
FILTER_REACH = 3


def render(sources: Sources, jobs: Sequence[Job]) -> list[Tensor]:
    """A batch for each job, whose outputs must have one size. Each source is read once for all."""
    batches = [_batch_for(job, sources) for job in jobs]
    are_compiled = {job.backend for job in jobs} == {"numba"} and not sources.needs_own_thread
    if are_compiled and not sources.bytes_each:  # with nothing to read, the kernel takes all rows
        rows = list(range(jobs[0].like.shape[0]))
        numbers = range(len(sources))
        images = dict(enumerate(sources.read(numbers, {})))
        for job, batch in zip(jobs, batches, strict=True):
            _paint(job, rows, images, batch, may_spread=True)
        record("numba")
        return cast(list[Tensor], batches)
    bands = _bands(sources, jobs)
    chunks = _chunks(sources, jobs[0])
    reader = _SourceReader(sources, bands, jobs)
    rows_of: list[dict[int, Tensor]] = [{} for _ in jobs]

    def paint(number: int, images: Shown | None = None) -> None:
        rows = chunks[number]
        images = images or reader.images_for(rows)
        for job, batch, found in zip(jobs, batches, rows_of, strict=True):
            results = _paint(job, rows, images, batch, may_spread=len(chunks) == 1)
            if batch is None:
                found.update(zip(rows, results, strict=True))

    if are_compiled:
        on_threads(paint, range(len(chunks)))
    else:  # autograd and a device's stream belong to this thread
        for number, images in enumerate(_read_ahead(reader, chunks)):
            paint(number, images)
    for backend in {job.backend: None for job in jobs}:
        record(backend)
    return [
        torch.stack([found[row] for row in range(len(found))]) if batch is None else batch
        for batch, found in zip(batches, rows_of, strict=True)
    ]


class Rendered(Sources):
    """The outputs of a job, each of which is rendered when it is read."""

    def __init__(self, sources: Sources, job: Job) -> None:
        self._job = job
        self.layout = sources.layout
        self._reader = _SourceReader(sources, _bands(sources, [job]), [job])
        self.sizes = np.array(job.sizes)
        has_gradients = any(table.requires_grad for table in job.recipe.tensors())
        self.like = stand_in(self.sizes, job.like, dtype=job.dtype, has_gradients=has_gradients)
        own_bytes = self.like[0].numel() * job.dtype.itemsize
        self.bytes_each = own_bytes + sources.bytes_each * len(job.sources[0])
        self.needs_own_thread = job.backend != "numba" or sources.needs_own_thread
        record(job.backend)

    def read(self, numbers: Sequence[int], bands: Bands) -> list[Pixels]:
        rows = list(numbers)
        if not rows:  # a mosaic's reader may have kept all that it needs
            return []
        return list(_paint(self._job, rows, self._reader.images_for(rows), None, False))


def images_of(sources: Sources) -> list[Tensor]:
    """All of them, (C, H, W) each."""
    chunks = _chunks(sources, None)
    if sources.needs_own_thread:
        parts = [sources.planes(chunk) for chunk in chunks]
    else:
        parts = on_threads(lambda number: sources.planes(chunks[number]), range(len(chunks)))
    return [image for part in parts for image in part]


def stacked(sources: Sources) -> Tensor:
    """Sources of one size, as a batch in memory of its own."""
    like = sources.like
    if sources.needs_own_thread or like.requires_grad or not like.is_cpu:
        return torch.stack(images_of(sources))
    batch = empty(tuple(like.shape), like.dtype, sources.layout or torch.contiguous_format)
    chunks = _chunks(sources, None)
    read = ahead(lambda number: sources.read(chunks[number], {}), len(chunks))
    for chunk, images in zip(chunks, read, strict=True):
        for row, image in zip(chunk, images, strict=True):
            if not isinstance(image, Tensor) or image.dtype != like.dtype:
                image = convert(as_planes(image), like.dtype)
            batch[row] = image
    return batch


class _SourceReader:
    """Reads the sources that some rows show. Neighbouring rows of a mosaic share three of their
    four images, so then the last few are kept."""

    def __init__(self, sources: Sources, bands: Bands, jobs: Sequence[Job]) -> None:
        self.sources = sources
        self._bands = bands
        self._jobs = jobs
        pieces = [job.recipe.pieces for job in jobs]
        self._are_own = all(each is None or each.sources is None for each in pieces)
        are_shared = sources.bytes_each and any(len(job.sources[0]) > 1 for job in jobs)
        self._most_kept = 4 + 2 * torch.get_num_threads() if are_shared else 0
        self._kept: dict[int, Pixels] = {}

    def images_for(self, rows: list[int]) -> Shown:
        if self._are_own:
            return dict(zip(rows, self.sources.read(rows, self._bands), strict=True))
        wanted = {number: None for job in self._jobs for row in rows for number in job.sources[row]}
        kept = self._kept
        missing = [number for number in wanted if number not in kept]
        shown = dict(zip(missing, self.sources.read(missing, self._bands), strict=True))
        if self._most_kept:
            # A new dict, since other threads may be reading the old one.
            self._kept = dict([*self._kept.items(), *shown.items()][-self._most_kept :])
        shown.update({number: kept[number] for number in wanted if number in kept})
        return shown


def _read_ahead(reader: _SourceReader, chunks: list[list[int]]) -> Iterator[Shown]:
    if reader.sources.needs_own_thread:
        return map(reader.images_for, chunks)
    return ahead(lambda number: reader.images_for(chunks[number]), len(chunks))


def _paint(
    job: Job, rows: list[int], images: Shown, batch: Tensor | None, may_spread: bool
) -> list[Tensor]:
    kernel = fused.fused_rows if job.mask_fill is None else masks.nearest_rows
    return run(job.backend, kernel, job, rows, images, batch, may_spread, is_pass=False)


def _batch_for(job: Job, sources: Sources) -> Tensor | None:
    """Plain torch gets none to write into, so that gradients and `vmap` pass through it."""
    shape = (*job.like.shape[:2], *job.recipe.sampling.size)
    if job.backend == "torch":
        return None
    if not job.like.is_cpu:
        return torch.empty(shape, dtype=job.dtype, device=job.like.device)
    if sources.layout is None or job.mask_fill is not None:
        return empty_batch(shape, job.dtype)
    return empty(shape, job.dtype, sources.layout)


def _chunks(sources: Sources, job: Job | None) -> list[list[int]]:
    """The rows that a thread takes at once."""
    order = list(range(len(sources))) if job is None else _order(job)
    if not sources.bytes_each:
        return [order]
    length = max(1, sources.bytes_at_once // sources.bytes_each)
    threads = torch.get_num_threads()
    if threads > 1:
        length = min(length, math.ceil(len(order) / (4 * threads)))
    return [order[start : start + length] for start in range(0, len(order), length)]


def _order(job: Job) -> list[int]:
    """From each mosaic to that of its first partner, so that a few images in memory serve all."""
    count = len(job.sources)
    if len(job.sources[0]) == 1:
        return list(range(count))
    row_with = {numbers[0]: row for row, numbers in enumerate(job.sources)}
    order: dict[int, None] = {}
    for row in range(count):
        while row not in order:
            order[row] = None
            row = row_with.get(job.sources[row][1], row)
    return list(order)


def _bands(sources: Sources, jobs: Sequence[Job]) -> Bands:
    """The rows of each source that some piece reads."""
    if not sources.reads_bands:
        return {}
    first = np.full(len(sources), np.inf)
    stop = np.ones(len(sources))
    for job in jobs:
        pieces = job.recipe.pieces
        if pieces is None:
            return {}
        origin, step, low, high = np.moveaxis(pieces.windows.numpy(force=True)[:, :, 0], 2, 0)
        if pieces.places is not None:
            top, bottom = np.moveaxis(pieces.places.numpy(force=True)[:, :, 0], 2, 0)
        else:
            sizes = job.sizes if pieces.sizes is None else pieces.sizes.tolist()
            top, bottom = 0, np.array(sizes)[:, :1]
        ends = origin + step * top, origin + step * bottom
        margin = FILTER_REACH * np.maximum(np.abs(step), 1)
        np.minimum.at(first, job.sources, np.maximum(np.minimum(*ends) - margin, low))
        np.maximum.at(stop, job.sources, np.minimum(np.maximum(*ends) + margin, high))
    stop = np.minimum(np.ceil(stop), sources.sizes[:, 0])
    bands = np.stack([np.minimum(first, stop - 1), stop], 1).astype(int)
    return dict(enumerate(bands.tolist()))
