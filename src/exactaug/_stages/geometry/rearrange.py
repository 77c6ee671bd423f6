"""Stages that only move pixels: flips, quarter turns and crops."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor

from ..._core.checks import flag, is_integer
from ..._core.distributions import Distribution, Integers, coin, fixed
from ..._core.errors import InvalidArgumentError, InvalidImageSizeError
from ..._core.tensors import Shape, table_dtype
from ..._kernels.reference.draws import placed
from ..._kernels.taps import Sampling
from ..._ops.operation import Program, Spec
from ..._ops.randomness import Source
from ..._ops.resampling import Warp
from ..._ops.running.sketches import Sides, Sketch
from ..._ops.steps import AnyStep, Step
from ..arguments import CHANCE, declared
from ..colour.linear import check_channels
from ..sizes import Framing
from .base import Entry, Fill, Inverse, Warping, output_size, read_size

MAX_PADDING = 2**20


@declared
class Flip(Warping):
    p: float = 0.5
    _strengths: ClassVar = {"p": CHANCE}
    _in_a_run = "flip"
    _axis = 1

    def _configure(self) -> None:
        super()._configure()
        self._drawn_from = (coin(self._named("p"), self.p),)

    def _reach(self, shape: Shape) -> str:
        return "flip"

    def _units(self, source: Source, spec: Spec) -> Any:
        return (
            source.values(self._drawn_from)[0].to(source.dtype) if self._is_training(spec) else None
        )

    def _frame(self, sketch: Sketch, drawn: Any) -> None:
        if drawn:
            sketch.flip(self._axis)


class HorizontalFlip(Flip):
    """Swap left and right with chance `p`.

    >>> ea.HorizontalFlip(1.0)(torch.tensor([[[1.0, 2.0, 3.0]]]))
    tensor([[[3., 2., 1.]]])
    """

    def _inverse(self, values: Sequence[Entry], shape: Shape) -> Inverse:
        return Inverse(xx=1 - 2 * values[0])


class VerticalFlip(Flip):
    """Swap top and bottom with chance `p`.

    >>> ea.VerticalFlip(1.0)(torch.tensor([[[1.0], [2.0]]])).flatten()
    tensor([2., 1.])
    """

    _axis = 0

    def _inverse(self, values: Sequence[Entry], shape: Shape) -> Inverse:
        return Inverse(yy=1 - 2 * values[0])


@declared
class Rotate90(Warping):
    """Turn a square image by 0, 90, 180 or 270 degrees, with equal chances.

    >>> ea.Rotate90()(torch.rand(8, 3, 32, 32)).shape
    torch.Size([8, 3, 32, 32])
    """

    _drawn_from = (Integers(0, 3),)

    def _reach(self, shape: Shape) -> str:
        return "turn"

    def _shape(self, shape: Shape) -> Shape:
        _, height, width = super()._shape(shape)
        if height != width:
            raise InvalidImageSizeError(
                f"Rotate90 got images of {height}×{width}, and needs a square. Crop them first."
            )
        return shape

    def _inverse(self, values: Sequence[Entry], shape: Shape) -> Inverse:
        turns: Any = values[0]
        cos, sin = abs(turns - 2) - 1, 1 - abs(turns - 1)
        return Inverse(cos, -sin, sin, cos)


class Cropping(Warping):
    """Its distributions give the window's left and top edge, in the image's own coordinates."""

    size: int | Sequence[int]
    _in_a_run = "crop"

    def _configure(self) -> None:
        super()._configure()
        self._size = read_size(self._named("size"), self.size)

    def _inverse(self, values: Sequence[Entry], shape: Shape) -> Inverse:
        _, height, width = self._shape(shape)
        return Inverse(
            dx=(shape[2] - width) / 2 - values[0], dy=(shape[1] - height) / 2 - values[1]
        )

    def _sides_after(self, sides: Sides | None) -> Sides:
        return self._size

    def _starts(self, side: int, axis: int) -> tuple[int, int]:
        """The first and the last place of the window along an axis of a picture."""
        raise NotImplementedError

    def _units(self, source: Source, spec: Spec) -> Any:
        return source.cube(2) if self._is_random and self._is_training(spec) else None

    def _frame(self, sketch: Sketch, drawn: Any) -> None:
        check_channels(self._named("fill"), len(self._fill) or 1, shape := sketch.spec.shape)
        starts = []
        for axis, side in enumerate(sketch.sides):
            low, high = self._starts(side, axis)
            along = int(drawn[axis] * (high - low + 1)) if drawn else round((high - low) / 2)
            starts.append(low + along)
        if self.padding_mode == "zeros":
            sketch.crop(starts, self._size, self._fill)
        else:
            rows = [[[1, 0, starts[1]], [0, 1, starts[0]]]]
            matrices = torch.tensor(rows, dtype=table_dtype(at := sketch.spec.device), device=at)
            sampling = Sampling(self._size, padding=self.padding_mode)
            sketch.then([Warp(shape, matrices, sampling, "whole")])

    def _framing(self, source: Source, sides: Tensor, spec: Spec) -> Framing | None:
        sizes = source.repeated(self._size)
        if getattr(self, "padding", 0) or (sizes > sides).any():
            return None
        if self._is_random and self._is_training(spec):
            return Framing(placed(sizes, sides, source.cube(2)), sizes)
        start = ((sides - sizes) / 2).round()
        return Framing(torch.stack([start, start + sizes], 2), sizes)


def _middle(spare: int) -> int:
    return round(spare / 2) if spare > 0 else -(-spare // 2)


@declared
class CenterCrop(Cropping):
    """Cut the central window of `size`, with `fill` around a smaller image. Also in eval mode.

    >>> ea.CenterCrop(1)(torch.arange(9.0).view(1, 3, 3))
    tensor([[[4.]]])
    """

    size: int | Sequence[int]
    _: KW_ONLY
    fill: Fill = 0
    _is_random = False

    def _shape(self, shape: Shape) -> Shape:
        return (super()._shape(shape)[0], *output_size(self._named("size"), self.size, shape))

    def _spare(self, shape: Shape) -> tuple[int, int]:
        _, height, width = self._shape(shape)
        return shape[2] - width, shape[1] - height

    def _distributions(self, shape: Shape) -> tuple[Distribution, ...]:
        return tuple([fixed(_middle(spare)) for spare in self._spare(shape)])

    def _starts(self, side: int, axis: int) -> tuple[int, int]:
        return (start := _middle(side - self._size[axis])), start

    def _reach(self, shape: Shape) -> str:
        return "window" if min(self._spare(shape)) >= 0 else "whole"


@declared
class Crop(Cropping):
    """Pad, then cut a window of `size` at a uniform position; in eval mode, at the centre.

    `padding` is one number, (left and right, top and bottom), or (left, top, right, bottom). With
    `pad_if_needed`, a side that is still too short gets what it lacks at both ends.

    >>> ea.Crop(24, padding=4)(torch.rand(8, 3, 32, 32)).shape
    torch.Size([8, 3, 24, 24])
    """

    size: int | Sequence[int]
    padding: int | Sequence[int] = 0
    pad_if_needed: bool = False
    _: KW_ONLY
    padding_mode: str = "zeros"
    fill: Fill = 0

    def _configure(self) -> None:
        super()._configure()
        margins = self.padding if isinstance(self.padding, tuple) else (self.padding,)
        if len(margins) not in (1, 2, 4) or not all(
            is_integer(margin) and 0 <= margin <= MAX_PADDING for margin in margins
        ):
            raise InvalidArgumentError(
                f"Crop's padding is {self.padding!r}. Pass 1, 2 or 4 whole numbers from 0 to "
                f"{MAX_PADDING:,}."
            )
        self._all_margins = margins * (4 // len(margins))
        self._pads_to_fit = flag(self._named("pad_if_needed"), self.pad_if_needed)

    def _reach(self, shape: Shape) -> str:
        return "whole" if any(self._all_margins) or any(self._margins(shape)) else "window"

    def _margins(self, shape: Shape) -> tuple[int, int, int, int]:
        left, top, right, bottom = self._all_margins
        wide, tall = int(shape[2] > 1), int(shape[1] > 1)
        left, top, right, bottom = left * wide, top * tall, right * wide, bottom * tall
        height, width = output_size(self._named("size"), self.size, shape)
        across, down = (
            self._lack(width, shape[2] + left + right),
            self._lack(height, shape[1] + top + bottom),
        )
        return left + across, top + down, right + across, bottom + down

    def _lack(self, size: int, padded: int) -> int:
        return max(size - padded, 0) if self.pad_if_needed else 0

    def _starts(self, side: int, axis: int) -> tuple[int, int]:
        before, after, size = *self._all_margins[1 - axis :: 2], self._size[axis]
        lack = self._lack(size, padded := side + before + after)
        if size > padded + lack:
            raise InvalidImageSizeError(
                f"Crop's size is {self._size[0]}×{self._size[1]}, but a sample has a padded "
                f"side of {padded} there. Pass pad_if_needed=True."
            )
        return -before - lack, side + after + lack - size

    def _shape(self, shape: Shape) -> Shape:
        channels, height, width = super()._shape(shape)
        left, top, right, bottom = self._margins(shape)
        size = output_size(self._named("size"), self.size, shape)
        if size[0] > height + top + bottom or size[1] > width + left + right:
            raise InvalidImageSizeError(
                f"Crop's size is {size[0]}×{size[1]}, larger than the padded image of "
                f"{height + top + bottom}×{width + left + right}. Pass a smaller size, more "
                "padding, or pad_if_needed=True."
            )
        return (channels, *size)

    def _distributions(self, shape: Shape) -> tuple[Distribution, ...]:
        _, height, width = self._shape(shape)
        left, top, right, bottom = self._margins(shape)
        return Integers(-left, shape[2] + right - width), Integers(-top, shape[1] + bottom - height)

    def _plan(self, spec: Spec) -> Step:
        step = super()._plan(spec)
        step.parts = partial(self._along_each_axis, spec)
        return step

    def _along_each_axis(self, spec: Spec) -> list[AnyStep]:
        _, height, width = self._shape(spec.shape)
        left, top, right, bottom = self._margins(spec.shape)
        options: Any = {"padding_mode": self.padding_mode, "fill": self.fill}
        across = Crop((spec.shape[1], width), (left, 0, right, 0), **options)
        down = Crop((height, width), (0, top, 0, bottom), **options)
        return [across._plan(spec), down._plan(across._output(spec))]

    def _eval_operations(self, spec: Spec) -> Program:
        ranges = [distribution._bounds() for distribution in self._distributions(spec.shape)]
        like = torch.empty(spec.samples, dtype=torch.float32, device=spec.device)
        centre = [torch.full_like(like, low + round((high - low) / 2)) for low, high in ranges]
        return self._operations(tuple(centre), spec)
