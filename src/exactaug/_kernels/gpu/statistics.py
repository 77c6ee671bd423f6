"""What contrast, autocontrast and equalisation must first know of each channel of an image."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..._core.tensors import white_of
from ..adjustments import Code
from .values import launch

_TILE = 2048
_MEASURED = (Code.CONTRAST, Code.AUTOCONTRAST, Code.EQUALIZE)
CONTRAST, AUTOCONTRAST, EQUALIZE = (tl.constexpr(int(code)) for code in _MEASURED)
LEVELS = tl.constexpr(256)


def measure(
    images: Tensor, codes: Tensor, kinds: tuple[Code, ...], of_bytes: bool
) -> Tensor | None:
    """(B, C, 256) for dense images and a column of codes, or None if no kind needs it. By the
    sample's code, a row holds the mean, the least and greatest value, or what each level becomes.
    The images of other codes are not read."""
    if not any(kind in _MEASURED for kind in kinds):
        return None
    count, channels, height, width = images.shape
    statistics = images.new_empty(count, channels, LEVELS.value, dtype=torch.float32)
    launch(
        _measure,
        count * channels,
        images,
        *(statistics, images, codes, codes.stride(0), height * width, 1 / white_of(images.dtype)),
        CHANNELS=channels,
        INTERLEAVED=not images.is_contiguous(),
        OF_BYTES=of_bytes,
        BLOCK=_TILE,
    )
    return statistics


@triton.jit
def level_of(values: tl.tensor, OF_BYTES: tl.constexpr) -> tl.tensor:
    """From 0 to 255, also for NaN."""
    scaled = values * 255 + 0.5 if OF_BYTES else values * 255.999
    return tl.minimum(tl.where(scaled > 0, scaled, 0.0), 255.0).to(tl.int32)


@triton.jit
def _measure(
    statistics: tl.tensor,
    source: tl.tensor,
    codes: tl.tensor,
    code_stride: tl.tensor,
    area: tl.tensor,
    scale: tl.tensor,
    CHANNELS: tl.constexpr,
    INTERLEAVED: tl.constexpr,
    OF_BYTES: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    program = tl.program_id(0).to(tl.int64)
    sample, channel = program // CHANNELS, program % CHANNELS
    code, row = tl.load(codes + sample * code_stride), statistics + program * LEVELS
    plane = source + sample * CHANNELS * area + channel * (1 if INTERLEAVED else area)
    step: tl.constexpr = CHANNELS if INTERLEAVED else 1
    if code == CONTRAST:
        total = tl.full([BLOCK], 0, tl.float64)
        counted = tl.full([BLOCK], 0, tl.int32)
        for start in range(0, area, BLOCK):
            values, live = _tile(plane, step, start, area, scale, BLOCK)
            total += tl.where(live, values, 0.0).to(tl.float64)
            counted += live.to(tl.int32)
        tl.store(row, (tl.sum(total, 0) / tl.maximum(tl.sum(counted, 0), 1)).to(tl.float32))
    elif code == AUTOCONTRAST:
        low = tl.full([BLOCK], float("inf"), tl.float32)
        high = -low
        for start in range(0, area, BLOCK):
            values, live = _tile(plane, step, start, area, scale, BLOCK)
            low = tl.where(live, tl.minimum(low, values), low)
            high = tl.where(live, tl.maximum(high, values), high)
        tl.store(row, tl.min(low, 0))
        tl.store(row + 1, tl.max(high, 0))
    elif code == EQUALIZE:
        levels = tl.arange(0, LEVELS)
        counts = tl.full([LEVELS], 0, tl.int32)
        for start in range(0, area, BLOCK):
            values, live = _tile(plane, step, start, area, scale, BLOCK)
            counts += tl.histogram(level_of(values, OF_BYTES), LEVELS)
            # The lanes that are not live have the level 0.
            counts -= tl.where(levels == 0, BLOCK - tl.sum(live.to(tl.int32), 0), 0)
        below = tl.cumsum(counts, 0) - counts
        share = tl.max(tl.where(counts > 0, below, 0), 0) // 255
        table = tl.minimum((below + share // 2) // tl.maximum(share, 1), 255)
        tl.store(row + levels, tl.div_rn(tl.where(share > 0, table, levels).to(tl.float32), 255.0))


@triton.jit
def _tile(
    plane: tl.tensor,
    step: tl.constexpr,
    start: tl.tensor,
    area: tl.tensor,
    scale: tl.tensor,
    BLOCK: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """The values, and which of them are live: inside the image, and not NaN."""
    pixel = start + tl.arange(0, BLOCK)
    values = tl.load(plane + pixel * step, pixel < area, 0).to(tl.float32) * scale
    return values, (pixel < area) & (values == values)
