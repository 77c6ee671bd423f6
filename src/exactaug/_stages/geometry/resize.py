"""Antialiased resizing, of the whole image or of a random window."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..._core.checks import integer, option
from ..._core.distributions import Uniform, fixed
from ..._core.errors import InvalidArgumentError
from ..._core.tensors import Shape, kept_constant, table_dtype
from ..._kernels.reference.draws import central_boxes, placed
from ..._kernels.taps import INTERPOLATIONS
from ..._ops.operation import Program, Spec
from ..._ops.randomness import Source
from ..._ops.resampling import ResizeWindow
from ..._ops.running.sketches import Sides, Sketch
from ..._ops.steps import Step
from ..arguments import declared
from ..base import Stage
from ..rectangles import Rectangles, size_chances, sizes_at
from ..runs import source_for
from ..sizes import Framing, whole
from .base import output_size, read_size


class Resizing(Stage):
    size: int | Sequence[int]
    interpolation: str

    def _configure(self) -> None:
        self._size = read_size(self._named("size"), self.size)
        option(self._named("interpolation"), self.interpolation, INTERPOLATIONS)
        self._keeps_range = self.interpolation != "bicubic"

    def _sides_after(self, sides: Sides | None) -> Sides | None:
        return self._size

    def _frame(self, sketch: Sketch, drawn: Any) -> None:
        spec = sketch.spec._replace(training=drawn is not None)
        source = source_for(drawn, spec)
        framing: Any = self._framing(source, source.repeated(sketch.sides), spec)
        (top, bottom), (left, right) = framing.boxes[0].long().tolist()
        size = output_size(self._named("size"), tuple(framing.sizes[0].long().tolist()), spec.shape)
        sketch.crop((top, left), (bottom - top, right - left))
        sketch.resize(size, self.interpolation)

    def _resizing(self, boxes: Tensor, spec: Spec) -> Program:
        return self._windows(spec, self._shape(spec.shape)[1:], boxes)

    def _windows(self, spec: Spec, size: Any, boxes: Tensor) -> Program:
        sizes = kept_constant(size, table_dtype(spec.device), spec.device, boxes.shape[0])
        windows = ResizeWindow.windows_for(boxes, sizes)
        return [ResizeWindow(spec.shape, windows, size, self.interpolation)]


@declared
class Resize(Resizing):
    """Resize to (height, width), antialiased. One number scales the shorter side to it, or a
    signal's length, but never the longer side past `max_size`. It also runs in eval mode.

    >>> ea.Resize(20)(torch.rand(8, 3, 40, 60)).shape
    torch.Size([8, 3, 20, 30])
    """

    size: int | Sequence[int]
    _: KW_ONLY
    max_size: int | None = None
    interpolation: str = "bilinear"
    _is_random = False
    _drawn_from = (fixed(0),)

    def _configure(self) -> None:
        super()._configure()
        self._is_pair = isinstance(self.size, tuple) and len(self.size) == 2
        if self.max_size is not None and self._is_pair:
            raise InvalidArgumentError(
                f"Resize's max_size came with the size {self.size}. Pass only the shorter side."
            )
        if self.max_size is not None:
            integer(self._named("max_size"), self.max_size, self._size[0])

    def _sides_after(self, sides: Sides | None) -> Sides | None:
        if sides is not None:
            return self._size_for(*sides)
        # A subclass may keep the ratio, although it has a pair.
        ends = {self._size_for(*each) for each in ((2**20, 2**21), (2**21, 2**20))}
        return ends.pop() if len(ends) == 1 else None

    def _size_for(self, height: float, width: float) -> tuple[int, int]:
        if self._is_pair:
            return self._size
        side = self._size[0]
        longer = int(side * max(height, width) / min(height, width))
        if self.max_size is not None and longer > self.max_size:
            side, longer = max(int(self.max_size * side / longer), 1), self.max_size
        return (side, longer) if height <= width else (longer, side)

    def _shape(self, shape: Shape) -> Shape:
        channels, height, width = super()._shape(shape)
        size = self.size if 1 in (height, width) else self._size_for(height, width)
        return (channels, *output_size(self._named("size"), size, shape))

    def _operations(self, drawn: tuple[Tensor, ...], spec: Spec) -> Program:
        sides = Source(drawn[0].shape[0], spec.device).repeated(spec.shape[1:])
        return self._resizing(whole(sides), spec)

    def _framing(self, source: Source, sides: Tensor, spec: Spec) -> Framing:
        sizes = sides.new_tensor([self._size_for(*each) for each in sides.tolist()])
        return Framing(whole(sides), sizes, self.interpolation)


@declared
class ResizedCrop(Resizing):
    """Cut a window of random area and aspect ratio, and resize it to `size`, antialiased.

    The distribution is torchvision's `RandomResizedCrop`. Eval mode takes the largest central
    window of the output's shape. Of a signal it cuts the share `scale` of the length.

    >>> ea.ResizedCrop(16)(torch.rand(8, 3, 40, 30)).shape
    torch.Size([8, 3, 16, 16])
    """

    size: int | Sequence[int]
    scale: tuple[float, float] = (0.08, 1)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)
    _: KW_ONLY
    interpolation: str = "bilinear"

    def _configure(self) -> None:
        super()._configure()
        self._rectangles = Rectangles.read(type(self).__name__, self.scale, self.ratio)

    def _shape(self, shape: Shape) -> Shape:
        return (super()._shape(shape)[0], *output_size(self._named("size"), self.size, shape))

    def _draw(self, source: Source, spec: Spec) -> Tensor:
        (_, height, width), sides = spec.shape, source.repeated(spec.shape[1:])
        if height == 1 or width == 1:
            (share,) = source.values([Uniform(*self._rectangles.scale)])
            sizes = torch.minimum((share[:, None] * sides).round().clamp(min=1), sides)
            return placed(sizes, sides, source.cube(2))
        if not source.has_points:
            return self._rectangles.boxes(source, sides)
        chances = size_chances(self._rectangles, height * width, 1, (width + 1, height + 1))
        sizes, found = sizes_at(chances.T, source.cube(2))
        fallback = central_boxes(sides, *self._rectangles.ratio)
        return torch.where(found[:, None, None], placed(sizes, sides, source.cube(2)), fallback)

    def _plan(self, spec: Spec) -> Step:
        step = super()._plan(spec)
        step.operations = partial(self._windows, spec, self._shape(spec.shape)[1:])
        return step

    def _eval_operations(self, spec: Spec) -> Program:
        (_, height, width), size = spec.shape, self._shape(spec.shape)
        ratio = width / height if height == 1 or width == 1 else size[2] / size[1]
        sides = Source(spec.samples, spec.device).repeated((height, width))
        return self._resizing(central_boxes(sides, ratio, ratio), spec)

    def _framing(self, source: Source, sides: Tensor, spec: Spec) -> Framing:
        ratio = self._size[1] / self._size[0]
        is_random = self._is_training(spec)
        boxes = (
            self._rectangles.boxes(source, sides)
            if is_random
            else central_boxes(sides, ratio, ratio)
        )
        return Framing(boxes, source.repeated(self._size), self.interpolation)
