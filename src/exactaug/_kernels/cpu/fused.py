"""The fused recipe on the CPU: its directory, and the parts that it needs. `samples.py` runs it."""

from array import array
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..._core.tensors import CPU, LIMITS, memory_format, white_of, working_dtype
from ..adjustments import OF_THE_IMAGE, WARPS, Code
from ..outputs import empty
from ..recipe import Job, Recipe, Shown
from ..taps import INTERPOLATIONS, PADDING_MODES
from .addresses import put_batch, put_list, put_output
from .adjust import adjust_frame
from .canvases import read_warped
from .copying import copy_rows, copy_with_margin
from .directory import Entries
from .filtering import convolve
from .finishing import finish, mix
from .host import TYPE_CODES, table
from .interpolating import INTERPOLATING
from .mixing import cycle_order
from .moving import convert, move
from .noise import speckle
from .pointwise import adjust_pixels
from .resizing import read_pieces
from .samples import render, run_part
from .threads import in_parallel
from .unconverted import move_and_look_up
from .warping import warp_rows

Fill = tuple[float, ...]


def fused(images: Tensor, recipe: Recipe, dtype: torch.dtype) -> Tensor:
    (count, channels, _, _), layout = images.shape, memory_format(images)
    result = empty((count, channels, *recipe.sampling.size), dtype, layout)
    renderer, entries = _directory(recipe, channels, images.dtype, dtype)
    order: Any = range(count)
    if recipe.partners is not None:
        order = cycle_order(table(recipe.partners, np.int64))[0].tolist()
    put_batch(entries, images, layout)
    put_output(entries, result)
    entries.put_numbers("order", array("q", order))
    in_parallel(run_part, count, result.numel() * _effort(recipe), renderer, entries.address)
    return result


def fused_rows(
    job: Job, rows: list[int], images: Shown, batch: Tensor | None, may_spread: bool
) -> list[Tensor]:
    results: dict[int, Tensor] = {}
    for dtype, own_rows in job.rows_by_dtype(rows, images).items():
        if dtype not in job.prepared:
            job.prepared[dtype] = _directory(job.recipe, job.like.shape[1], dtype, job.dtype)
        renderer, shared = job.prepared[dtype]
        own = images if own_rows is rows else job.shown_by(own_rows, images)
        work = _effort(job.recipe) * may_spread
        results |= render_rows(renderer, shared, job, own_rows, own, dtype, batch, work)
    return [results[row] for row in rows] if results else []


def render_rows(
    renderer: int,
    shared: Entries,
    job: Job,
    rows: list[int],
    images: Shown,
    dtype: torch.dtype,
    batch: Tensor | None,
    effort: int,
) -> dict[int, Tensor]:
    """Into the `batch`, or else into a tensor for each row. The images are read as `dtype`. With an
    `effort` of 0 it keeps to this thread."""
    entries = Entries(shared)
    put_list(entries, images, dtype)
    entries.put_numbers("order", array("q", rows))
    if batch is not None:
        put_output(entries, batch)
        work = effort * batch.numel() * len(rows) // batch.shape[0]
        in_parallel(run_part, len(rows), work, renderer, entries.address)
        return {}
    results = {}
    for place, row in enumerate(rows):
        results[row] = _new_image(job, row)
        put_output(entries, results[row])
        run_part(renderer, entries.address, place, place + 1)
    return results


def _new_image(job: Job, row: int) -> Tensor:
    shape = (job.like.shape[1], *job.sizes[row])
    if job.mask_fill is None:
        return torch.empty(shape, dtype=job.dtype, device=CPU)
    # Most of an instance's mask is zero, and the system gives such pages for nothing.
    return torch.from_numpy(np.zeros(shape, f"=i{job.dtype.itemsize}")).view(job.dtype)


def _effort(recipe: Recipe) -> int:
    """About how many copies of a value it costs to render one."""
    is_light = recipe.sampling.nearest and recipe.kernels is None and not recipe.adjustments
    return 1 if is_light else 4


class _Outline(NamedTuple):
    """All of a job that is the same in each call of a pipeline."""

    channels: int
    source: torch.dtype
    target: torch.dtype
    interpolation: str
    padding: str
    outside: Fill
    piece_interpolation: str | None
    between: Fill
    has_canvas: bool
    warps: bool
    filters: bool
    kinds: tuple[tuple[Code, ...], ...]
    code_fill: Fill
    of_bytes: bool
    erases_at_random: bool
    mixes: bool


def _directory(
    recipe: Recipe, channels: int, source: torch.dtype, target: torch.dtype
) -> tuple[int, Entries]:
    """The address of the part that renders it, and all but the sources, order and output."""
    pieces, changes = recipe.pieces, recipe.adjustments
    outline = (
        channels,
        source,
        target,
        *recipe.sampling[1:],
        pieces and pieces.interpolation,
        pieces.fill if pieces else (),
        pieces is not None and recipe.matrices is not None,
        recipe.matrices is not None,
        recipe.kernels is not None,
        changes.kinds if changes else (),
        changes.fill if changes else (),
        bool(changes and changes.of_bytes),
        recipe.seeds is not None,
        recipe.partners is not None,
    )
    renderer, shared = _shared_entries(outline)
    entries = Entries(shared)
    put_geometry(entries, recipe, working_dtype(source))
    entries.put_table("kernels", recipe.kernels)
    if changes:
        entries.put_table("codes", changes.codes)
        entries.put_table("amounts", changes.amounts)
        entries.put_table("code_matrices", changes.matrices)
        entries.put_table("code_kernels", changes.kernels)
        entries.put_table("code_seeds", changes.seeds)
    if recipe.colours is not None:
        entries.put_table("colours", recipe.colours, lacking_axis=2)
        entries.put_table("offsets", recipe.offsets)
    if recipe.erased is not None:
        entries.put_table("erased", recipe.erased, lacking_axis=1)
        entries.put_table("fills", recipe.fills)
        entries.put_table("seeds", recipe.seeds)
    if recipe.partners is not None:
        entries.put_table("partners", recipe.partners)
        entries.put_table("lambdas", recipe.lambdas)
        entries.put_table("pasted", recipe.pasted)
    return renderer, entries


def put_geometry(entries: Entries, recipe: Recipe, real: torch.dtype) -> None:
    """The pieces and the warp. `real` is the dtype that shifts are read in."""
    if recipe.pieces is not None:
        entries.put_table("windows", recipe.pieces.windows)
        entries.put_table("places", recipe.pieces.places)
        entries.put_table("piece_sources", recipe.pieces.sources)
        entries.put_table("canvas_sizes", recipe.pieces.sizes)
    entries.put_table("matrices", recipe.matrices)
    if recipe.shifts is not None:
        shifts = recipe.shifts.to(real).contiguous()
        entries.alive.append(shifts)
        entries.put("shifts", shifts.data_ptr())


def mover_of(dtype: torch.dtype) -> int:
    return move.address(bits=f"=u{dtype.itemsize}")


@lru_cache(maxsize=256)
def _shared_entries(fields: tuple[Any, ...]) -> tuple[int, Entries]:
    outline = _Outline(*fields)  # a plain tuple is made sooner, in each call
    entries, real = Entries(), working_dtype(outline.source)
    entries.put("channels", outline.channels)
    entries.put("whites", white_of(outline.source), white_of(outline.target))
    entries.put("padding", PADDING_MODES.index(outline.padding))
    entries.put("reach", INTERPOLATIONS.index(outline.interpolation))
    entries.put("piece_reach", INTERPOLATIONS.index(outline.piece_interpolation or "nearest"))
    entries.put("of_bytes", outline.of_bytes)
    entries.put("are_real", outline.source == real)
    entries.put("are_bytes", outline.source == torch.uint8)
    holds_fills = _put_pens(entries, outline)
    _put_parts(entries, outline, holds_fills)
    return render.address(real=TYPE_CODES[real]), entries


def _put_pens(entries: Entries, outline: _Outline) -> bool:
    """Returns whether the sources' dtype holds their fills."""
    source, real = outline.source, working_dtype(outline.source)
    fills = outline.outside, outline.between, outline.code_fill
    pixels = [np.broadcast_to(fill or 0.0, outline.channels) * white_of(source) for fill in fills]
    floats = torch.from_numpy(np.stack(pixels)).to(real)
    stored = (floats.round().clamp(*LIMITS[source]) if source in LIMITS else floats).to(source)
    holds_fills = torch.equal(stored[:2].to(real), floats[:2])
    entries.alive += [floats, stored]
    outside, between, code_fill = [pixel.data_ptr() for pixel in floats]
    of_source, of_frames = mover_of(source), mover_of(real)
    entries.put("loading", _converter(source, real), of_source, of_frames, outside, between)
    entries.put("framing", 0, of_frames, of_frames, outside, between)
    entries.put("moving", 0, of_source, of_source, stored[0].data_ptr(), stored[1].data_ptr())
    entries.put("storing", _converter(real, outline.target), mover_of(outline.target))
    entries.put("code_fill", code_fill)
    entries.put("holds_fills", holds_fills)
    return holds_fills


def _converter(source: torch.dtype, target: torch.dtype) -> int:
    if source == target:
        return 0
    return convert.address(source=TYPE_CODES[source], target=TYPE_CODES[target])


def _put_parts(entries: Entries, outline: _Outline, holds_fills: bool) -> None:
    """All that any draw of the recipe may need, so that none is compiled in a later call."""
    source, real = TYPE_CODES[outline.source], TYPE_CODES[working_dtype(outline.source)]
    codes = {code for kinds in outline.kinds for code in kinds}
    keeps_dtype = outline.source == outline.target and holds_fills
    reaches = {WARPS.index(code) for code in codes if code in WARPS}
    if outline.warps:
        reach = INTERPOLATIONS.index(outline.interpolation)
        reaches.add(reach)
        if outline.source == torch.uint8:
            entries.put("interpolate_bytes", INTERPOLATING[reach].address(source=source, real=real))
    readers = [0, 0, 0]
    for reach in reaches:
        readers[reach] = INTERPOLATING[reach].address(source=real, real=real)
    entries.put("interpolate_floats", *readers)
    entries.put("copy_rows", copy_rows.address())
    if reaches or outline.has_canvas:
        entries.put("copy_with_margin", copy_with_margin.address())
    if outline.piece_interpolation:
        entries.put("read_pieces", read_pieces.address(source=source, real=real))
    for name, part, is_needed in (
        ("finish", finish, True),
        ("move_and_look_up", move_and_look_up, keeps_dtype and not outline.erases_at_random),
        ("read_warped", read_warped, outline.warps or outline.has_canvas),
        ("warp_rows", warp_rows, reaches),
        ("convolve", convolve, outline.filters or Code.FILTER in codes),
        ("adjust_pixels", adjust_pixels, outline.kinds),
        ("adjust_frame", adjust_frame, codes & {*OF_THE_IMAGE}),
        ("speckle", speckle, outline.erases_at_random or codes & {Code.NOISE, Code.DROP}),
        ("mix", mix, outline.mixes),
    ):
        if is_needed:
            entries.put(name, part.address(real=real))
