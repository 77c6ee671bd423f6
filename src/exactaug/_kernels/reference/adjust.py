"""What each code does to float images in 0…1. The pixels are torchvision's."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, pad

from ..._core.tensors import channel_means, constant, per_sample
from ..adjustments import FLAT, LEAST_RANGE, LUMA, WARPS, Adjustments, Code
from ..taps import INTERPOLATIONS, Sampling
from .noise import seeded_normal, seeded_uniform
from .warp import convolve, warp


def adjust(images: Tensor, table: Adjustments) -> Tensor:
    # Looking at the codes would stall an accelerator, so there each change sees every sample.
    may_look = images.is_cpu and not torch.compiler.is_compiling()
    for column, kinds in enumerate(table.kinds):
        for code in [kind for kind in kinds if kind != Code.NOTHING]:
            chosen = table.codes[:, column] == int(code)
            if not may_look:
                changed = _changed(code, images, table, (slice(None), column))
                images = torch.where(per_sample(chosen, images), changed, images)
            elif len(rows := chosen.nonzero()[:, 0]):
                images = images.index_copy(
                    0, rows, _changed(code, images[rows], table, (rows, column))
                )
    return images


def adjusted_alike(table: Adjustments) -> Callable[[Tensor], Tensor]:
    """The first sample's changes, for a batch of any size, as a function that looks at no codes."""
    codes = [Code(code) for code in table.codes[0].tolist()]

    def changed(images: Tensor) -> Tensor:
        for column, code in enumerate(codes):
            if code != Code.NOTHING:
                images = _changed(code, images, table, (slice(1), column))
        return images

    return changed


def _changed(code: Code, images: Tensor, table: Adjustments, at: tuple) -> Tensor:
    if code == Code.FILTER and table.kernels is not None:
        return convolve(images, table.kernels[at[0]])
    amounts = per_sample(table.amounts[at].to(images.dtype), images)
    if code == Code.NOISE and table.seeds is not None:
        return images + amounts * seeded_normal(table.seeds[at[0]], images.shape[1:], images.dtype)
    if code == Code.DROP and table.seeds is not None:
        units = seeded_uniform(table.seeds[at[0]], (1, *images.shape[2:]))
        return images.masked_fill(units < amounts.float(), 0)
    if code not in WARPS:
        return _CHANGES[code](images, amounts, table.of_bytes)
    assert table.matrices is not None
    sampling = Sampling(
        (images.shape[2], images.shape[3]), INTERPOLATIONS[code - 1], "zeros", table.fill
    )
    moved = warp(images, table.matrices[at], sampling)
    return moved.clamp(0, 1) if code == Code.WARP_BICUBIC else moved


def _blend(images: Tensor, other: Tensor | float, factor: Tensor) -> Tensor:
    return (other + factor * (images - other)).clamp(0, 1)


def _luma(images: Tensor) -> Tensor:
    if images.shape[1] != 3:
        return images
    return (images * constant(LUMA, images)[:, None, None]).sum(1, keepdim=True)


def _mean_luma(images: Tensor) -> Tensor:
    return _luma(channel_means(images)[..., None, None]).mean(1, keepdim=True)


def _sharpness(images: Tensor, factor: Tensor, _: bool) -> Tensor:
    if min(images.shape[2:]) <= 2:
        return images
    # The smoothing weighs a pixel 5 and each neighbour 1, and leaves the border alone.
    change = (avg_pool2d(images, 3, 1) - images[..., 1:-1, 1:-1]) * (9 / 13)
    return _blend(images, images + pad(change, (1, 1, 1, 1)), factor)


def _hue(images: Tensor, turns: Tensor, _: bool) -> Tensor:
    """HSV's value and chroma stay, and its hue, in sixths of a turn, moves."""
    if images.shape[1] != 3:
        return images
    (red, green, blue), value = images.split(1, 1), images.amax(1, keepdim=True)
    chroma = value - images.amin(1, keepdim=True)
    away = torch.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    sixths = torch.where(value == red, green - blue, away) / torch.where(chroma == 0, 1, chroma)
    place = (sixths + 6 * turns + constant((5, 3, 1), images)[:, None, None]) % 6
    return (value - chroma * torch.minimum(place, 4 - place).clamp(0, 1)).clamp(0, 1)


def _gamma(images: Tensor, gamma: Tensor, _: bool) -> Tensor:
    is_black = images <= 0
    return torch.where(
        is_black, (gamma == 0).to(images.dtype), images.masked_fill(is_black, 1) ** gamma
    )


def _solarize(images: Tensor, threshold: Tensor, of_bytes: bool) -> Tensor:
    if of_bytes:  # half-way between two levels, where round-off cannot decide
        threshold = ((threshold * 255 - 1e-4).ceil() - 0.5) / 255
    return torch.where(images >= threshold, 1 - images, images)


def _solarize_add(images: Tensor, amount: Tensor, _: bool) -> Tensor:
    return torch.where(images < 0.5, (images + amount).clamp(0, 1), images)


def _posterize(images: Tensor, bits: Tensor, of_bytes: bool) -> Tensor:
    levels = 2 ** bits.round()
    scaled = (images * 255 + 0.5) / 256 if of_bytes else images
    kept = torch.minimum((scaled * levels).floor().clamp(min=0), levels - 1) / levels
    return kept * (256 / 255) if of_bytes else kept


def _autocontrast(images: Tensor, *_: object) -> Tensor:
    is_nan = images.isnan()  # which stays in its pixel
    low = images.masked_fill(is_nan, torch.inf).amin((2, 3), keepdim=True)
    high = images.masked_fill(is_nan, -torch.inf).amax((2, 3), keepdim=True)
    is_flat = high - low <= FLAT * high.abs() + LEAST_RANGE
    return ((images - low.masked_fill(is_flat, 0)) / torch.where(is_flat, 1, high - low)).clamp(
        0, 1
    )


def _equalize(images: Tensor, _: Tensor, of_bytes: bool) -> Tensor:
    scaled = images * 255 + 0.5 if of_bytes else images * 255.999
    levels = scaled.nan_to_num().clamp(0, 255).long().flatten(2)
    is_counted = (~images.isnan()).flatten(2).long()
    counts = levels.new_zeros(*levels.shape[:2], 256).scatter_add(2, levels, is_counted)
    brightest = levels.amax(2, keepdim=True)
    step = (counts.sum(2, keepdim=True) - counts.gather(2, brightest)) // 255
    table = ((counts.cumsum(2) - counts + step // 2) // step.clamp(min=1)).clamp(max=255)
    result = torch.where(step > 0, table.gather(2, levels), levels).view_as(scaled.contiguous())
    # A step function: the product keeps it in the graph, with a gradient of zero.
    return result.to(images.dtype) / 255 + 0 * images


_CHANGES: dict[Code, Callable[[Tensor, Tensor, bool], Tensor]] = {
    Code.BRIGHTNESS: lambda x, factor, _: _blend(x, 0, factor),
    Code.CONTRAST: lambda x, factor, _: _blend(x, _mean_luma(x), factor),
    Code.SATURATION: lambda x, factor, _: _blend(x, _luma(x), factor) if x.shape[1] == 3 else x,
    Code.SHARPNESS: _sharpness,
    Code.HUE: _hue,
    Code.GAMMA: _gamma,
    Code.INVERT: lambda x, *_: 1 - x,
    Code.SOLARIZE: _solarize,
    Code.SOLARIZE_ADD: _solarize_add,
    Code.POSTERIZE: _posterize,
    Code.AUTOCONTRAST: _autocontrast,
    Code.EQUALIZE: _equalize,
    Code.AT_LEAST: lambda x, low, _: torch.maximum(x, low),
    Code.AT_MOST: lambda x, high, _: torch.minimum(x, high),
    Code.GREY: lambda x, share, _: torch.lerp(x, _luma(x), share).where(share != 0, x),
}
