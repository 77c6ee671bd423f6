"""The adjustments on a GPU: a launch for each column, whose programs branch on their own code."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..._core.tensors import white_of
from ..adjustments import FLAT, LEAST_RANGE, LUMA, Adjustments, Code
from .neighbours import convolve
from .noise import normal_at, uniform_at
from .statistics import AUTOCONTRAST, CONTRAST, EQUALIZE, LEVELS, level_of, measure
from .tiles import dense, empty_batch, launch_tiles, load_triple, own_tile, store_triple, strides
from .values import clamp_index, round_even, weighed
from .warp import ZEROS, coordinate_type, outside_colour, warped

# A kernel can read no global but a constexpr.
_FLAT = tl.constexpr(FLAT)
_LEAST_RANGE = tl.constexpr(LEAST_RANGE)
_CODES = tl.constexpr(len(Code))
_WARP_BICUBIC = tl.constexpr(int(Code.WARP_BICUBIC))
_BRIGHTNESS = tl.constexpr(int(Code.BRIGHTNESS))
_SATURATION = tl.constexpr(int(Code.SATURATION))
_SHARPNESS = tl.constexpr(int(Code.SHARPNESS))
_HUE = tl.constexpr(int(Code.HUE))
_GAMMA = tl.constexpr(int(Code.GAMMA))
_INVERT = tl.constexpr(int(Code.INVERT))
_SOLARIZE = tl.constexpr(int(Code.SOLARIZE))
_SOLARIZE_ADD = tl.constexpr(int(Code.SOLARIZE_ADD))
_POSTERIZE = tl.constexpr(int(Code.POSTERIZE))
_AT_LEAST = tl.constexpr(int(Code.AT_LEAST))
_AT_MOST = tl.constexpr(int(Code.AT_MOST))
_GREY = tl.constexpr(int(Code.GREY))
_NOISE = tl.constexpr(int(Code.NOISE))
_DROP = tl.constexpr(int(Code.DROP))
_RED, _GREEN, _BLUE = map(tl.constexpr, LUMA)


def adjust(images: Tensor, table: Adjustments, dtype: torch.dtype = torch.float32) -> Tensor:
    """The first column reads any dtype, and the last one writes `dtype`."""
    images, columns, size = dense(images), len(table.kinds), tuple(images.shape[2:])
    codes, amounts = table.codes.contiguous(), table.amounts.contiguous()
    matrices, seeds = [
        it if it is None else it.contiguous() for it in (table.matrices, table.seeds)
    ]
    outside = outside_colour(table.fill, images)
    for column, kinds in enumerate(table.kinds):
        written = dtype if column + 1 == columns else torch.float32
        if Code.FILTER in kinds and table.kernels is not None:  # which has its column to itself
            images = convolve(images, table.kernels, written, codes[:, column])
            continue
        result = empty_batch(images, size, written)
        statistics = measure(images, codes[:, column], kinds, table.of_bytes)
        launch_tiles(
            _adjust,
            result,
            images,
            *(codes, amounts, matrices, seeds, outside, statistics, column, columns, *size),
            *(1 / white_of(images.dtype), white_of(result.dtype)),
            KINDS=sum(1 << kind for kind in set(kinds)),
            OF_BYTES=table.of_bytes,
            REAL=coordinate_type(*size),
            enable_fp_fusion=False,  # so that ties and steps fall as they do in torch
        )
        images = result
    return images


@triton.jit(do_not_specialize=["column", "columns"])  # so that the columns share a kernel
def _adjust(
    target: tl.tensor,
    source: tl.tensor,
    count: tl.tensor,
    codes: tl.tensor,
    amounts: tl.tensor,
    matrices: tl.tensor,
    seeds: tl.tensor,
    outside: tl.tensor,
    statistics: tl.tensor,
    column: tl.tensor,
    columns: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    scale_in: tl.tensor,
    scale_out: tl.tensor,
    CHANNELS: tl.constexpr,
    INTERLEAVED: tl.constexpr,
    KINDS: tl.constexpr,
    OF_BYTES: tl.constexpr,
    REAL: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """`KINDS` has a bit for each code that the column can hold. The others are not compiled."""
    sample, channel, pixel = own_tile(count, CHANNELS, BLOCK)
    live, x, y = pixel < height * width, pixel % width, pixel // width
    start, step, plane = strides(sample, channel, height * width, CHANNELS, INTERLEAVED)
    entry = sample * columns + column
    code, amount = tl.load(codes + entry), tl.load(amounts + entry).to(tl.float32)
    places = source + start + pixel * step
    r, g, b = load_triple(places, plane, live, channel, CHANNELS)
    r, g, b = r * scale_in, g * scale_in, b * scale_in

    for kind in tl.static_range(1, _CODES):
        if (KINDS >> kind) & 1:  # noqa: SIM102, since only this test is made by the compiler
            if code == kind:
                if kind <= _WARP_BICUBIC:
                    r, g, b = warped(
                        source + start, step, plane, height, width, scale_in, matrices + entry * 6,
                        None, 0, outside, x, y, live, channel,
                        CHANNELS, kind - 1, ZEROS, REAL, False,
                    )  # fmt: skip
                    if kind == _WARP_BICUBIC:
                        r, g, b = _saturated(r), _saturated(g), _saturated(b)
                elif kind == _SHARPNESS:
                    if (height > 2) & (width > 2):
                        is_inner = (x > 0) & (x < width - 1) & (y > 0) & (y < height - 1)
                        r, g, b = _sharpness(
                            r, g, b, amount, places, step, plane, width, scale_in, is_inner,
                            channel, CHANNELS,
                        )  # fmt: skip
                elif kind == _SATURATION:
                    if CHANNELS == 3:
                        r, g, b = _towards(r, g, b, _luma(r, g, b), amount)
                elif kind == _HUE:
                    if CHANNELS == 3:
                        r, g, b = _hue(r, g, b, amount)
                elif kind == _GREY:
                    if CHANNELS == 3:
                        r, g, b = _greyed(r, g, b, amount)
                elif kind == _NOISE:
                    seed, index = tl.load(seeds + sample), channel * height * width + pixel
                    r += amount * normal_at(seed, index)
                    g += amount * normal_at(seed, index + height * width)
                    b += amount * normal_at(seed, index + 2 * height * width)
                elif kind == _DROP:
                    stays = uniform_at(tl.load(seeds + sample), pixel) >= amount
                    r = tl.where(stays, r, 0.0)
                    g = tl.where(stays, g, 0.0)
                    b = tl.where(stays, b, 0.0)
                elif kind == _BRIGHTNESS:
                    r, g, b = _towards(r, g, b, 0.0, amount)
                elif kind == CONTRAST:
                    grey = _mean_grey(statistics + sample * CHANNELS * LEVELS, CHANNELS)
                    r, g, b = _towards(r, g, b, grey, amount)
                elif (kind == AUTOCONTRAST) | (kind == EQUALIZE):
                    rows = statistics + sample * CHANNELS * LEVELS
                    r = _spread(r, rows, channel, CHANNELS, kind, OF_BYTES)
                    g = _spread(g, rows, channel + 1, CHANNELS, kind, OF_BYTES)
                    b = _spread(b, rows, channel + 2, CHANNELS, kind, OF_BYTES)
                else:
                    r = _curve(r, amount, kind, OF_BYTES)
                    g = _curve(g, amount, kind, OF_BYTES)
                    b = _curve(b, amount, kind, OF_BYTES)

    first = target + start + pixel * step
    store_triple(first, plane, r, g, b, scale_out, live, channel, CHANNELS)


@triton.jit
def _saturated(values: tl.tensor) -> tl.tensor:
    """Clamped to 0…1. NaN stays, as in torch."""
    return tl.where(values < 0, 0.0, tl.where(values > 1, 1.0, values))


@triton.jit
def _blend(values: tl.tensor, other: tl.tensor, factor: tl.tensor) -> tl.tensor:
    return _saturated(other + factor * (values - other))


@triton.jit
def _towards(
    r: tl.tensor, g: tl.tensor, b: tl.tensor, grey: tl.tensor, factor: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    return _blend(r, grey, factor), _blend(g, grey, factor), _blend(b, grey, factor)


@triton.jit
def _luma(r: tl.tensor, g: tl.tensor, b: tl.tensor) -> tl.tensor:
    return r * _RED + g * _GREEN + b * _BLUE


@triton.jit
def _greyed(
    r: tl.tensor, g: tl.tensor, b: tl.tensor, share: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    grey, rest = weighed(share, _luma(r, g, b)), 1 - share
    return grey + rest * r, grey + rest * g, grey + rest * b


@triton.jit
def _mean_grey(means: tl.tensor, CHANNELS: tl.constexpr) -> tl.tensor:
    if CHANNELS == 3:
        grey = _luma(tl.load(means), tl.load(means + LEVELS), tl.load(means + 2 * LEVELS))
    else:
        grey = tl.load(means)
        for channel in range(1, CHANNELS):
            grey += tl.load(means + channel * LEVELS)
        grey /= CHANNELS
    return grey


@triton.jit
def _sharpness(
    r: tl.tensor,
    g: tl.tensor,
    b: tl.tensor,
    factor: tl.tensor,
    places: tl.tensor,
    step: tl.tensor,
    plane: tl.tensor,
    width: tl.tensor,
    scale: tl.tensor,
    is_inner: tl.tensor,
    channel: tl.tensor,
    CHANNELS: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """The smoothing weighs a pixel 5 and each neighbour 1, and leaves the border alone."""
    sum_r, sum_g, sum_b = 4 * r, 4 * g, 4 * b
    for tap in tl.static_range(9):
        neighbours = places + (width * (tap // 3 - 1) + (tap % 3 - 1)) * step
        tap_r, tap_g, tap_b = load_triple(neighbours, plane, is_inner, channel, CHANNELS)
        sum_r, sum_g, sum_b = sum_r + tap_r * scale, sum_g + tap_g * scale, sum_b + tap_b * scale
    return (
        _blend(r, tl.where(is_inner, sum_r / 13, r), factor),
        _blend(g, tl.where(is_inner, sum_g / 13, g), factor),
        _blend(b, tl.where(is_inner, sum_b / 13, b), factor),
    )


@triton.jit
def _hue(
    r: tl.tensor, g: tl.tensor, b: tl.tensor, turns: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    value = tl.maximum(tl.maximum(r, g), b)
    chroma = value - tl.minimum(tl.minimum(r, g), b)
    away = tl.where(value == g, b - r + 2 * chroma, r - g + 4 * chroma)
    sixths = tl.where(value == r, g - b, away) / tl.where(chroma == 0, 1.0, chroma) + 6 * turns
    return (
        _from_hue(value, chroma, sixths + 5),
        _from_hue(value, chroma, sixths + 3),
        _from_hue(value, chroma, sixths + 1),
    )


@triton.jit
def _from_hue(value: tl.tensor, chroma: tl.tensor, sixths: tl.tensor) -> tl.tensor:
    place = sixths - 6 * tl.floor(sixths / 6)
    return _saturated(value - chroma * _saturated(tl.minimum(place, 4 - place)))


@triton.jit
def _spread(
    values: tl.tensor,
    rows: tl.tensor,
    channel: tl.tensor,
    CHANNELS: tl.constexpr,
    KIND: tl.constexpr,
    OF_BYTES: tl.constexpr,
) -> tl.tensor:
    """Autocontrast or equalisation. A channel that does not exist borrows the last one's row."""
    row = rows + tl.minimum(channel, CHANNELS - 1) * LEVELS
    if KIND == EQUALIZE:
        result = tl.load(row + level_of(values, OF_BYTES)) + 0 * values
    else:
        low, high = tl.load(row), tl.load(row + 1)
        is_flat = high - low <= tl.abs(high) * _FLAT + _LEAST_RANGE
        shifted = values - tl.where(is_flat, 0.0, low)
        # Rounded exactly, so that the greatest value becomes 1.
        result = _saturated(tl.div_rn(shifted, tl.where(is_flat, 1.0, high - low)))
    return result


@triton.jit
def _curve(
    values: tl.tensor, amount: tl.tensor, KIND: tl.constexpr, OF_BYTES: tl.constexpr
) -> tl.tensor:
    """The codes that need nothing but the value itself."""
    if KIND == _GAMMA:
        is_black = values <= 0
        power = tl.exp2(amount * tl.log2(tl.where(is_black, 1.0, values)))
        result = tl.where(is_black, (amount == 0).to(tl.float32), power)
    elif KIND == _INVERT:
        result = 1 - values
    elif KIND == _SOLARIZE:
        threshold = (tl.ceil(amount * 255 - 1e-4) - 0.5) / 255 if OF_BYTES else amount
        result = tl.where(values >= threshold, 1 - values, values)
    elif KIND == _SOLARIZE_ADD:
        result = tl.where(values < 0.5, _saturated(values + amount), values)
    elif KIND == _POSTERIZE:
        levels = (1 << clamp_index(round_even(amount).to(tl.int32), 0, 30)).to(tl.float32)
        scaled = (values * 255 + 0.5) * (1 / 256) if OF_BYTES else values
        kept = _saturated(tl.div_rn(tl.floor(scaled * levels), levels))
        kept = tl.where(kept == 1, tl.div_rn(levels - 1, levels), kept)
        result = kept * (256 / 255) if OF_BYTES else kept
    elif KIND == _AT_LEAST:
        result = tl.where(values < amount, amount, values)
    else:
        tl.static_assert(KIND == _AT_MOST, "This code has no kernel.")
        result = tl.where(values > amount, amount, values)
    return result
