"""The fused recipe on a GPU: one launch, unless adjustments stand between its two halves.

A part that the recipe lacks is passed as None, and so left out when the kernel is compiled.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..recipe import Recipe
from ..taps import INTERPOLATIONS, PADDING_MODES, Sampling
from .adjust import adjust
from .noise import seeded_normal
from .tiles import dense, empty_batch, launch_tiles, load_triple, own_tile, store_triple
from .values import partner_of, white
from .warp import coordinate_type, outside_colour, resized, warped

# In the order of the kernel's arguments.
_TABLES = (
    *("windows", "matrices", "colours", "offsets", "erased", "fills", "seeds"),
    *("partners", "lambdas", "pasted"),
)


def fused(images: Tensor, recipe: Recipe, dtype: torch.dtype) -> Tensor:
    if recipe.adjustments is None:
        return _in_one_launch(images, recipe, dtype)
    # Adjustments read whole images. These stay in float32 until the last launch rounds them.
    before = Recipe(recipe.sampling, recipe.windows, matrices=recipe.matrices)
    after = recipe._replace(
        sampling=Sampling(recipe.sampling.size), windows=None, matrices=None, adjustments=None
    )
    if before.tensors():
        images = _in_one_launch(images, before, torch.float32)
    if not after.tensors():
        return adjust(images, recipe.adjustments, dtype)
    return _in_one_launch(adjust(images, recipe.adjustments), after, dtype)


def _in_one_launch(images: Tensor, recipe: Recipe, dtype: torch.dtype) -> Tensor:
    images, sampling = dense(images), recipe.sampling
    result, sides = empty_batch(images, sampling.size, dtype), (*images.shape[2:], *sampling.size)
    tables = [getattr(recipe, name) for name in _TABLES]
    launch_tiles(
        _fuse,
        result,
        images,
        *[None if table is None else table.contiguous() for table in tables],
        *(outside_colour(sampling.fill, images), *sides, 1 / white(images.dtype), white(dtype)),
        REACH=INTERPOLATIONS.index(sampling.interpolation),
        PADDING=PADDING_MODES.index(sampling.padding),
        FULL_COLOURS=recipe.colours is not None and recipe.colours.ndim == 3,
        REAL=coordinate_type(*sides),
        enable_fp_fusion=not sampling.nearest,  # so that ties fall as they do in torch
    )
    return result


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
    windows: tl.tensor,
    matrices: tl.tensor,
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
    REACH: tl.constexpr,
    PADDING: tl.constexpr,
    FULL_COLOURS: tl.constexpr,
    REAL: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    own, channel, pixel = own_tile(count, CHANNELS, BLOCK)
    area = out_height * out_width
    live, x, y = pixel < area, pixel % out_width, pixel // out_width
    step = CHANNELS if INTERLEAVED else 1
    plane, out_plane = 1 if INTERLEAVED else height * width, 1 if INTERLEAVED else area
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
            image = source + sample * CHANNELS * height * width + channel * plane
            if windows is not None:
                r, g, b = resized(
                    image, step, plane, height, width, scale_in, windows + sample * 8,
                    x, y, wanted, channel, CHANNELS, REACH,
                )  # fmt: skip
            elif matrices is not None:
                r, g, b = warped(
                    image, step, plane, height, width, scale_in, matrices + sample * 6, outside,
                    x, y, wanted, channel, CHANNELS, REACH, PADDING, REAL,
                )  # fmt: skip
            else:
                r, g, b = load_triple(image + pixel * step, plane, wanted, channel, CHANNELS)
                r, g, b = r * scale_in, g * scale_in, b * scale_in

            entry, always = sample * CHANNELS + channel, channel < CHANNELS
            if FULL_COLOURS:
                rr, rg, rb = load_triple(colours + sample * 9, 1, always, 0, 3)
                gr, gg, gb = load_triple(colours + sample * 9 + 3, 1, always, 0, 3)
                br, bg, bb = load_triple(colours + sample * 9 + 6, 1, always, 0, 3)
                r, g, b = (
                    rr * r + rg * g + rb * b,
                    gr * r + gg * g + gb * b,
                    br * r + bg * g + bb * b,
                )
            elif colours is not None:
                gain_r, gain_g, gain_b = load_triple(colours + entry, 1, always, channel, CHANNELS)
                r, g, b = r * gain_r, g * gain_g, b * gain_b
            if offsets is not None:
                add_r, add_g, add_b = load_triple(offsets + entry, 1, always, channel, CHANNELS)
                r, g, b = r + add_r, g + add_g, b + add_b
            if erased is not None:
                gone = _inside(erased, sample, x, y)
                if seeds is None:
                    fill_r, fill_g, fill_b = load_triple(
                        fills + entry, 1, always, channel, CHANNELS
                    )
                    r = tl.where(gone, fill_r, r)
                    g = tl.where(gone, fill_g, g)
                    b = tl.where(gone, fill_b, b)
                elif tl.max(gone.to(tl.int32), 0) > 0:
                    seed, index = tl.load(seeds + sample), channel * area + pixel
                    r = tl.where(gone, seeded_normal(seed, index), r)
                    g = tl.where(gone, seeded_normal(seed, index + area), g)
                    b = tl.where(gone, seeded_normal(seed, index + 2 * area), b)
            red += tl.where(wanted, weight * r, 0.0)
            green += tl.where(wanted, weight * g, 0.0)
            blue += tl.where(wanted, weight * b, 0.0)

    first = target + own * CHANNELS * area + channel * out_plane + pixel * step
    store_triple(first, out_plane, (red, green, blue), scale_out, live, channel, CHANNELS)
