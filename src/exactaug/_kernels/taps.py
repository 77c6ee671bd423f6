"""Resampling as taps: each output pixel is a weighted sum of a few input pixels."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

INTERPOLATIONS = ("nearest", "bilinear", "bicubic")
# The parameter of Keys's cubic: grid_sample's for warps, and Pillow's for resizing.
WARP_CUBIC, RESIZE_CUBIC = -0.75, -0.5
PADDING_MODES = ("zeros", "border", "reflection", "wrap", "mirror")
# Keeps the cast to integers defined for any coordinate.
FARTHEST = 2.0**30
# In a resize, a centre that falls on the edge between two pixels takes the later one.
NUDGE = 1e-6


class Taps(NamedTuple):
    """Both (B, outputs, taps). `source` is the index to read; −1 lies outside and reads zero."""

    source: Tensor
    weight: Tensor


# A tap with less weight is there by round-off, and does not count as reading its pixel.
LEAST_WEIGHT = 2.0**-29


class Sampling(NamedTuple):
    """How a warp reads: the output's (H, W), the interpolation, and what lies outside. With the
    padding "zeros" that is `fill`, if it holds one value or one for each channel."""

    size: tuple[int, int]
    interpolation: str = "nearest"
    padding: str = "zeros"
    fill: tuple[float, ...] = ()

    @property
    def nearest(self) -> bool:
        return self.interpolation == "nearest"


def fold(index: Tensor, length: int, padding: str) -> Tensor:
    """Bring indices into 0..length−1 as the padding mode says, or to −1 for zeros."""
    if padding == "zeros":
        return torch.where((index >= 0) & (index < length), index, -1)
    if padding == "border" or length == 1:
        return index.clamp(0, length - 1)
    if padding == "wrap":
        return index % length
    # "reflection" repeats the edge pixel (c b a | a b c) and "mirror" does not (c b | a b c).
    repeats = int(padding == "reflection")
    period = 2 * (length - 1 + repeats)
    index = index % period
    return torch.where(index < length, index, period - repeats - index)


def combine(rows: Taps, columns: Taps, width: int) -> Taps:
    """Taps into the flattened plane, from taps on its two axes whose leading shapes broadcast."""
    row, column = rows.source[..., :, None], columns.source[..., None, :]
    index = torch.where((row < 0) | (column < 0), -1, row * width + column)
    weight = rows.weight[..., :, None] * columns.weight[..., None, :]
    return Taps(*(part.flatten(-2).flatten(1, -2) for part in (index, weight)))


def separable_taps(rows: Taps, columns: Taps, width: int) -> Taps:
    down = Taps(*(part[:, :, None] for part in rows))
    across = Taps(*(part[:, None] for part in columns))
    return combine(down, across, width)


def warp_taps(
    matrices: Tensor, height: int, width: int, sampling: Sampling, shifts: Tensor | None = None
) -> Taps:
    """`matrices` and `shifts` are as in a `Recipe`."""
    y, x = (torch.arange(n, dtype=matrices.dtype, device=matrices.device) for n in sampling.size)
    entries = matrices[..., None, None]
    position = entries[:, :, 0] * x + (entries[:, :, 1] * y[:, None] + entries[:, :, 2])
    if matrices.shape[1] == 3:
        position = (position[:, :2] / position[:, 2:]).nan_to_num(-FARTHEST)
    position = (position if shifts is None else position + shifts).clamp(-FARTHEST, FARTHEST)
    columns = axis_taps(position[:, 0], width, sampling)
    return combine(axis_taps(position[:, 1], height, sampling), columns, width)


def axis_taps(position: Tensor, length: int, sampling: Sampling) -> Taps:
    if sampling.nearest:
        index = position.round()[..., None]
        weight = torch.ones_like(position)[..., None]
    elif sampling.interpolation == "bilinear":
        below = position.floor()
        fraction = position - below
        index, weight = (
            torch.stack([below, below + 1], -1),
            torch.stack([1 - fraction, fraction], -1),
        )
    else:
        index = position.floor()[..., None] + torch.arange(-1, 3, device=position.device)
        weight = _response(index - position[..., None], 2, WARP_CUBIC)
    return Taps(fold(index.long(), length, sampling.padding), weight)


def window_taps(windows: Tensor, length: int, outputs: int, interpolation: str) -> Taps:
    """The antialiased resize of one axis. A row of `windows` holds the edge where the first output
    begins, the width of an output (negative for a mirror image), and the span that may be read.

    It is worked out as (B, taps, outputs), since torch is slow along a short last axis.
    """
    origin, step, low, high = windows[:, None, None].unbind(-1)
    centre = (torch.arange(outputs, device=windows.device) + 0.5) * step + origin
    if not (reach := INTERPOLATIONS.index(interpolation)):
        index = (centre + NUDGE).floor().clamp(low, high - 1).mT
        return Taps(index.long(), torch.ones_like(index))
    width, centre = step.abs().clamp(min=1), centre - 0.5
    taps = torch.arange(math.ceil(2 * reach * max(length / outputs, 1)), device=windows.device)
    index = (centre - reach * width).floor() + (taps[:, None] + 1)
    inside = index.clamp(low, high - 1)
    weight = _response((index - centre) / width, reach, RESIZE_CUBIC) * (inside == index)
    return Taps(inside.long().mT, (weight / weight.sum(1, keepdim=True)).mT)


def _response(offsets: Tensor, reach: int, a: float) -> Tensor:
    """The triangle, which reaches 1 pixel, or Keys's cubic, which reaches 2."""
    x = offsets.abs().clamp(max=reach)
    if reach == 1:
        return 1 - x
    return torch.where(x < 1, ((a + 2) * x - (a + 3)) * x * x + 1, a * (x - 1) * (x - 2) ** 2)


def gather(planes: Tensor, taps: Taps, confines_nan: bool = False) -> Tensor:
    """Apply taps (B, outputs, T) to the last axis of `planes` (B, n, inputs). If it `confines_nan`,
    a tap with no weight passes on no NaN and no infinity."""
    padded = pad(planes, (1, 0))
    index = (taps.source + 1)[:, None].expand(planes.shape[0], planes.shape[1], -1, -1)
    weight = taps.weight.to(planes.dtype)[:, None]

    def read(tap: int) -> Tensor:
        values = padded.gather(2, index[..., tap])
        return unless_unread(values, weight[..., tap]) if confines_nan else values

    total = read(0) * weight[..., 0]
    for tap in range(1, index.shape[-1]):
        total = torch.addcmul(total, read(tap), weight[..., tap])
    return total


def unless_unread(values: Tensor, weights: Tensor) -> Tensor:
    """The values, with 0 for those that have no weight and are not finite. The finite ones stay,
    since a weight's gradient needs them."""
    return values.masked_fill((weights.abs() < LEAST_WEIGHT) & ~values.isfinite(), 0)
