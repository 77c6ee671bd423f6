"""The two kinds of stage that resample: affine warps, and filters along the axes."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _kernels
from .._arguments import is_integer, option, plain
from .._errors import InvalidArgumentError, TooLargeError
from .._kernels.taps import PADDING_MODES, Sampling, Taps, separable_taps, warp_taps
from .._pixels import Shape, working_dtype
from .base import LawStage, Stage
from .batch import Batch, Companion, check_companion
from .fusion import Run

MAX_PIXELS = 2**28
Entry = Tensor | float


class Inverse(NamedTuple):
    """Where an output pixel reads: input = [[xx, xy], [yx, yy]]·(output − (dx, dy)), both
    measured from their image's centre. (dx, dy) is thus how far the content moves."""

    xx: Entry = 1.0
    xy: Entry = 0.0
    yx: Entry = 0.0
    yy: Entry = 1.0
    dx: Entry = 0.0
    dy: Entry = 0.0


class Warp(LawStage):
    """An affine map of the plane, in one resampling. A subclass gives `_inverse`."""

    interpolation = "nearest"
    padding_mode = "zeros"

    def _configure(self) -> None:
        option(self._named("interpolation"), self.interpolation, ("bilinear", "nearest"))
        option(self._named("padding_mode"), self.padding_mode, PADDING_MODES)

    def _inverse(self, values: tuple[Tensor, ...], shape: Shape) -> Inverse:
        raise NotImplementedError

    def _sampling(self, shape: Shape) -> Sampling:
        _, height, width = self._shape(shape)
        return Sampling((height, width), self.interpolation == "nearest", self.padding_mode)

    def _matrices(self, values: tuple[Tensor, ...], shape: Shape) -> Tensor:
        size = self._sampling(shape).size
        return pixel_matrices(self._inverse(values, shape), shape, size, values[0])

    def _taps(self, values: tuple[Tensor, ...], shape: Shape) -> Taps:
        return warp_taps(self._matrices(values, shape), shape[1], shape[2], self._sampling(shape))

    def _kind(self) -> str:
        """How it reads, in the terms of `Run`."""
        return "any"

    def _join(self, run: Run, drawn: tuple[Tensor, ...]) -> bool:
        matrices, sampling = self._matrices(drawn, run.shape), self._sampling(run.shape)
        return run.add_warp(matrices, sampling, self._kind(), self._shape(run.shape))

    def _transform(self, batch: Batch, drawn: tuple[Tensor, ...]) -> Batch:
        matrices, sampling = self._matrices(drawn, batch.shape), self._sampling(batch.shape)

        def resample(values: Tensor, is_mask: bool) -> Tensor:
            if is_mask:
                return warp_mask(values, matrices, sampling, batch.mask_fill)
            return _kernels.warp(values, matrices, sampling, working_dtype(values.dtype))

        dtype = batch.images.dtype if sampling.nearest else batch.result_dtype
        images = _kernels.warp(batch.images, matrices, sampling, dtype)
        return follow(self, batch, resample).holding(images)


class Filter(Stage):
    """A stage that resamples the rows and the columns separately. A subclass gives `_axis_taps`."""

    def _axis_taps(self, drawn: Any, shape: Shape) -> tuple[Taps, Taps]:
        raise NotImplementedError

    def _taps(self, drawn: Any, shape: Shape) -> Taps:
        return separable_taps(*self._axis_taps(drawn, shape), shape[2])

    def _join(self, run: Run, drawn: Any) -> bool:
        if fits := run.takes_filter:
            run.add_filter(self._axis_taps(drawn, run.shape), self._shape(run.shape))
        return fits

    def _transform(self, batch: Batch, drawn: Any) -> Batch:
        return batch.holding(
            _kernels.filter_axes(batch.images, *self._axis_taps(drawn, batch.shape))
        )


def pixel_matrices(inverse: Inverse, shape: Shape, size: tuple[int, int], like: Tensor) -> Tensor:
    """(B, 2, 3): from an output pixel's (x, y, 1) to the input position that it shows."""
    xx, xy, yx, yy, dx, dy = inverse
    _, height, width = shape
    if width == 1:
        xx, xy, dx = 1.0, 0.0, 0.0
    if height == 1:
        yx, yy, dy = 0.0, 1.0, 0.0
    x, y = dx + (size[1] - 1) / 2, dy + (size[0] - 1) / 2
    x0, y0 = (width - 1) / 2 - (xx * x + xy * y), (height - 1) / 2 - (yx * x + yy * y)
    entries = [
        entry if isinstance(entry, Tensor) else torch.full_like(like, entry)
        for entry in (xx, xy, x0, yx, yy, y0)
    ]
    return torch.stack(entries, 1).unflatten(1, (2, 3))


def follow(stage: Stage, batch: Batch, resample: Callable[[Tensor, bool], Tensor]) -> Batch:
    """The batch with `resample(values (B, C, H, W), is_mask)` applied to each companion."""
    if not batch.companions:
        return batch
    moved = []
    for companion in batch.companions:
        check_companion(type(stage).__name__, companion, batch.shape, 2)
        values = companion.values
        planes = values if values.ndim == 4 else values.reshape(len(values), -1, *values.shape[-2:])
        planes = resample(planes, companion.is_mask)
        moved.append(
            Companion(planes.reshape(*values.shape[:-2], *planes.shape[-2:]), companion.is_mask)
        )
    return batch._replace(companions=tuple(moved))


def warp_mask(mask: Tensor, matrices: Tensor, sampling: Sampling, fill: float) -> Tensor:
    if not mask.is_floating_point():
        limits = None if mask.dtype == torch.bool else torch.iinfo(mask.dtype)
        low, high = (0, 1) if limits is None else (limits.min, limits.max)
        if fill != int(fill) or not low <= fill <= high:
            raise InvalidArgumentError(
                f"mask_fill is {fill}, which a {mask.dtype} mask cannot hold. "
                f"Pass a whole number from {low} to {high}."
            )
    return _kernels.warp(mask, matrices, sampling._replace(nearest=True), mask.dtype, fill)


def read_size(name: str, size: Any) -> tuple[int, int]:
    """One side or (height, width), as a pair."""
    size = plain(size)
    sides = size if isinstance(size, tuple) else (size,)
    if len(sides) not in (1, 2) or not all(is_integer(side) and side > 0 for side in sides):
        raise InvalidArgumentError(
            f"{name} is {size!r}. Pass a whole number above 0, or a pair (height, width)."
        )
    if (len(sides) == 2 and sides[0] * sides[1] > MAX_PIXELS) or max(sides) > MAX_PIXELS:
        raise TooLargeError(f"{name} is {size!r}, past the limit of {MAX_PIXELS:,} pixels.")
    return sides[0], sides[-1]


def output_size(name: str, size: Any, shape: Shape) -> tuple[int, int]:
    """The (height, width) that `size` asks for. One number leaves a signal's height at 1."""
    if not isinstance(size, tuple) or len(size) == 1:
        side = size[0] if isinstance(size, tuple) else size
        size = (1 if shape[1] == 1 < shape[2] else side, 1 if shape[2] == 1 < shape[1] else side)
    if size[0] * size[1] > MAX_PIXELS:
        raise TooLargeError(f"{name} is {size!r}, past the limit of {MAX_PIXELS:,} pixels.")
    return size
