"""The fused recipe on a GPU: one launch, and those of a filter and of the adjustments.

A part that the recipe lacks is passed as None, and so left out when the kernel is compiled.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..._core.labels import map_tensors
from ..._core.tensors import as_planes, convert, sent, white_of
from ..recipe import Job, Recipe, Shown
from ..taps import INTERPOLATIONS, PADDING_MODES, Sampling
from .adjust import adjust
from .neighbours import convolve
from .noise import normal_at
from .tiles import dense, empty_batch, launch_tiles, load_triple, own_tile, store_triple, strides
from .values import partner_of, weighed
from .warp import coordinate_type, outside_colour, resized, warped

# In the order of the kernel's arguments.
_TABLES = (
    *("matrices", "shifts", "colours", "offsets", "erased", "fills", "seeds"),
    *("partners", "lambdas", "pasted"),
)


def fused(images: Tensor, recipe: Recipe, dtype: torch.dtype) -> Tensor:
    if (kernels := recipe.kernels) is not None:
        recipe = recipe._replace(kernels=None)
        if not recipe.tensors():
            return convolve(images, kernels, dtype)
        images = convolve(images, kernels, torch.float32)
    if recipe.adjustments is None:
        return _in_one_launch(images, recipe, dtype)
    # Adjustments read whole images. These stay in float32 until the last launch rounds them.
    before, after = _geometry_of(recipe), _after_geometry(recipe)._replace(adjustments=None)
    if before.tensors():
        images = _in_one_launch(images, before, torch.float32)
    if not after.tensors():
        return adjust(images, recipe.adjustments, dtype)
    return _in_one_launch(adjust(images, recipe.adjustments), after, dtype)


def fused_rows(
    job: Job, rows: list[int], images: Shown, batch: Tensor | None, may_spread: bool
) -> list[Tensor]:
    """One launch for pieces, one for a warp, and those of the adjustments."""
    device, is_all = job.like.device, rows == list(range(len(job.sizes)))
    recipe = job.recipe
    if not is_all:
        index = sent(torch.tensor(rows, device="cpu"), device)
        recipe = map_tensors(lambda table: table.index_select(0, index), recipe)
    shown = [images[number] for row in rows for number in job.sources[row]]
    sources = [convert(as_planes(each), job.like.dtype) for each in shown]
    sizes = [job.sizes[row] for row in rows]
    if (pieces := recipe.pieces) is not None and pieces.sizes is not None:
        canvases = Recipe(recipe.sampling, pieces)
        sources = _from_table(sources, canvases, pieces.sizes.long().tolist(), torch.float32)
        recipe = recipe._replace(pieces=None)
    if recipe.kernels is not None:
        results = list(fused(torch.stack(sources), recipe, job.dtype))
    elif recipe.adjustments is not None:
        moved = _from_table(sources, _geometry_of(recipe), sizes, torch.float32)
        results = list(fused(torch.stack(moved), _after_geometry(recipe), job.dtype))
    elif batch is not None and is_all:
        _from_table(sources, recipe, sizes, job.dtype, list(batch))
        return []
    else:
        results = _from_table(sources, recipe, sizes, job.dtype)
    if batch is None:
        return results
    batch[rows] = torch.stack(results)
    return []


def _geometry_of(recipe: Recipe) -> Recipe:
    return Recipe(recipe.sampling, recipe.pieces, matrices=recipe.matrices, shifts=recipe.shifts)


def _after_geometry(recipe: Recipe) -> Recipe:
    unmoved = Sampling(recipe.sampling.size)
    return recipe._replace(sampling=unmoved, pieces=None, matrices=None, shifts=None)


def _in_one_launch(images: Tensor, recipe: Recipe, dtype: torch.dtype) -> Tensor:
    images = dense(images)
    result = empty_batch(images, recipe.sampling.size, dtype)
    _launch(result, images, recipe, None, None)
    return result


def _from_table(
    sources: list[Tensor],
    recipe: Recipe,
    sizes: list[Any],
    dtype: torch.dtype,
    targets: list[Tensor] | None = None,
) -> list[Tensor]:
    """Outputs of these `sizes`. There is a source for each piece of each sample, in turn."""
    first, channels = sources[0], len(sources[0])
    targets = targets or [first.new_empty(channels, *size, dtype=dtype) for size in sizes]
    # The kernel takes rows that follow one another, whatever lies between pixels and channels.
    sources = [
        each if each.stride(1) == each.shape[2] * each.stride(2) else each.contiguous()
        for each in sources
    ]
    _launch(
        _stand_in(targets),
        _stand_in(sources),
        recipe,
        _address_table(targets),
        _address_table(sources),
    )
    return targets


def _stand_in(images: list[Tensor]) -> Tensor:
    """A batch with the largest sides, which begins where the first image does."""
    height, width = (max(each.shape[axis] for each in images) for axis in (1, 2))
    return images[0][None, :1, :1, :1].expand(len(images), len(images[0]), height, width)


def _address_table(images: list[Tensor]) -> Tensor:
    """For each image: how many values it lies after the first, its height and width, and how far
    apart its pixels and its channels lie."""
    start, size = images[0].data_ptr(), images[0].itemsize
    rows = [
        ((each.data_ptr() - start) // size, *each.shape[1:], each.stride(2), each.stride(0))
        for each in images
    ]
    return sent(torch.tensor(rows, device="cpu"), images[0].device)


def _launch(
    target: Tensor, source: Tensor, recipe: Recipe, targets: Tensor | None, sources: Tensor | None
) -> None:
    sampling, pieces = recipe.sampling, recipe.pieces
    windows = places = None
    if pieces is not None:
        windows, places = pieces.windows, pieces.places
        sampling = Sampling(sampling.size, pieces.interpolation, fill=pieces.fill)
    tables = [targets, sources, windows, places, *[getattr(recipe, name) for name in _TABLES]]
    sides = (*source.shape[2:], *target.shape[2:])
    launch_tiles(
        _fuse,
        target,
        source,
        *[None if table is None else table.contiguous() for table in tables],
        outside_colour(sampling.fill, source),
        *(*sides, 1 / white_of(source.dtype), white_of(target.dtype)),
        PIECES=1 if windows is None else windows.shape[1],
        REACH=INTERPOLATIONS.index(sampling.interpolation),
        PADDING=PADDING_MODES.index(sampling.padding),
        IS_PERSPECTIVE=recipe.is_perspective,
        BOXES=1 if recipe.erased is None else recipe.erased.shape[1:].numel() // 4,
        FULL_COLOURS=recipe.colours is not None and recipe.colours.ndim == 3,
        REAL=coordinate_type(*sides),
        enable_fp_fusion=not sampling.nearest,  # so that ties fall as they do in torch
    )


@triton.jit
def _located(
    batch: tl.tensor,
    table: tl.tensor,
    number: tl.tensor,
    channel: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    CHANNELS: tl.constexpr,
    INTERLEAVED: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    """Where a channel of an image begins, its height and width, and how far apart its pixels and
    its channels lie. With no `table`, the batch is dense."""
    if table is None:
        start, step, plane = strides(number, channel, height * width, CHANNELS, INTERLEAVED)
        first = batch + start
        rows, columns = height, width
    else:
        row = table + number * 5
        rows, columns = tl.load(row + 1).to(tl.int32), tl.load(row + 2).to(tl.int32)
        step, plane = tl.load(row + 3), tl.load(row + 4)
        first = batch + tl.load(row) + channel * plane
    return first, rows, columns, step, plane


@triton.jit
def _inside(boxes: tl.tensor, sample: tl.tensor, x: tl.tensor, y: tl.tensor) -> tl.tensor:
    box = boxes + sample * 4
    return (
        (y >= tl.load(box))
        & (y < tl.load(box + 1))
        & (x >= tl.load(box + 2))
        & (x < tl.load(box + 3))
    )


@triton.jit
def _fuse(
    target: tl.tensor,
    source: tl.tensor,
    count: tl.tensor,
    targets: tl.tensor,
    sources: tl.tensor,
    windows: tl.tensor,
    places: tl.tensor,
    matrices: tl.tensor,
    shifts: tl.tensor,
    colours: tl.tensor,
    offsets: tl.tensor,
    erased: tl.tensor,
    fills: tl.tensor,
    seeds: tl.tensor,
    partners: tl.tensor,
    lambdas: tl.tensor,
    pasted: tl.tensor,
    outside: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    out_height: tl.tensor,
    out_width: tl.tensor,
    scale_in: tl.tensor,
    scale_out: tl.tensor,
    CHANNELS: tl.constexpr,
    INTERLEAVED: tl.constexpr,
    PIECES: tl.constexpr,
    REACH: tl.constexpr,
    PADDING: tl.constexpr,
    IS_PERSPECTIVE: tl.constexpr,
    BOXES: tl.constexpr,
    FULL_COLOURS: tl.constexpr,
    REAL: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    own, channel, pixel = own_tile(count, CHANNELS, BLOCK)
    first, tall, wide, out_step, out_plane = _located(
        target, targets, own, channel, out_height, out_width, CHANNELS, INTERLEAVED
    )
    area = tall * wide
    live, x, y = pixel < area, pixel % wide, pixel // wide
    red = tl.full([BLOCK], 0, tl.float32)
    green, blue = red, red

    for turn in tl.static_range(1 if partners is None else 2):
        sample, wanted, weight = own, live, 1.0
        if partners is not None:
            partner = partner_of(partners, own, count)
            share = tl.full([BLOCK], 1, tl.float32)
            if lambdas is not None:
                share = tl.where(partner == own, share, tl.load(lambdas + own).to(tl.float32))
            if pasted is not None:
                share = tl.where(_inside(pasted, own, x, y), 0.0, share)
            weight = 1 - share if turn else share
            wanted = live & (weight != 0)
            if turn:
                sample = partner
        # With CutMix most tiles lie wholly on one side of the box.
        if tl.max(wanted.to(tl.int32), 0) > 0:
            r = tl.full([BLOCK], 0, tl.float32)
            g, b = r, r
            if places is not None and outside is not None:
                fill_r, fill_g, fill_b = load_triple(
                    outside + channel, 1, channel < CHANNELS, channel, CHANNELS
                )
                r, g, b = r + fill_r, g + fill_g, b + fill_b
            for piece in tl.static_range(PIECES):
                number, shows = sample * PIECES + piece, wanted
                if places is not None:
                    shows = wanted & _inside(places, number, x, y)
                image, rows, columns, step, plane = _located(
                    source, sources, number, channel, height, width, CHANNELS, INTERLEAVED
                )
                if windows is not None:
                    own_r, own_g, own_b = resized(
                        image, step, plane, rows, columns, scale_in, windows + number * 8,
                        x, y, shows, channel, CHANNELS, REACH,
                    )  # fmt: skip
                elif matrices is not None:
                    matrix = matrices + sample * (9 if IS_PERSPECTIVE else 6)
                    own_r, own_g, own_b = warped(
                        image, step, plane, rows, columns, scale_in, matrix,
                        None if shifts is None else shifts + sample * 2 * area + pixel, area,
                        outside, x, y, shows, channel,
                        CHANNELS, REACH, PADDING, REAL, IS_PERSPECTIVE,
                    )  # fmt: skip
                else:
                    own_r, own_g, own_b = load_triple(
                        image + pixel * step, plane, shows, channel, CHANNELS
                    )
                    own_r, own_g, own_b = own_r * scale_in, own_g * scale_in, own_b * scale_in
                r = tl.where(shows, own_r, r)
                g = tl.where(shows, own_g, g)
                b = tl.where(shows, own_b, b)

            entry, always = sample * CHANNELS + channel, channel < CHANNELS
            if FULL_COLOURS:
                rr, rg, rb = load_triple(colours + sample * 9, 1, always, 0, 3)
                gr, gg, gb = load_triple(colours + sample * 9 + 3, 1, always, 0, 3)
                br, bg, bb = load_triple(colours + sample * 9 + 6, 1, always, 0, 3)
                r, g, b = (
                    weighed(rr, r) + weighed(rg, g) + weighed(rb, b),
                    weighed(gr, r) + weighed(gg, g) + weighed(gb, b),
                    weighed(br, r) + weighed(bg, g) + weighed(bb, b),
                )
            elif colours is not None:
                gain_r, gain_g, gain_b = load_triple(colours + entry, 1, always, channel, CHANNELS)
                r, g, b = r * gain_r, g * gain_g, b * gain_b
            if offsets is not None:
                add_r, add_g, add_b = load_triple(offsets + entry, 1, always, channel, CHANNELS)
                r, g, b = r + add_r, g + add_g, b + add_b
            if erased is not None:
                gone = _inside(erased, sample * BOXES, x, y)
                for box in range(1, BOXES):
                    gone |= _inside(erased, sample * BOXES + box, x, y)
                if seeds is None:
                    fill_r, fill_g, fill_b = load_triple(
                        fills + entry, 1, always, channel, CHANNELS
                    )
                    r = tl.where(gone, fill_r, r)
                    g = tl.where(gone, fill_g, g)
                    b = tl.where(gone, fill_b, b)
                elif tl.max(gone.to(tl.int32), 0) > 0:
                    seed, index = tl.load(seeds + sample), channel * area + pixel
                    r = tl.where(gone, normal_at(seed, index), r)
                    g = tl.where(gone, normal_at(seed, index + area), g)
                    b = tl.where(gone, normal_at(seed, index + 2 * area), b)
            red += tl.where(wanted, weight * r, 0.0)
            green += tl.where(wanted, weight * g, 0.0)
            blue += tl.where(wanted, weight * b, 0.0)

    own_places = first + pixel * out_step
    store_triple(own_places, out_plane, red, green, blue, scale_out, live, channel, CHANNELS)
