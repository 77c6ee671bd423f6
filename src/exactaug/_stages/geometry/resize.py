"""Antialiased resizing, of the whole image or of a random window."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ... import _kernels
from ..._core.checks import option
from ..._core.distributions import Uniform, fixed
from ..._core.tensors import Shape
from ..._kernels.recipe import Recipe
from ..._kernels.reference.draws import central_boxes, placed
from ..._kernels.taps import INTERPOLATIONS, Sampling
from ..._ops.operation import Program, Spec
from ..._ops.randomness import Source
from ..._ops.resampling import ResizeWindow
from ..base import DrawnStage, Stage
from ..differing_sizes import Framing, whole
from ..rectangles import Rectangles, size_chances, sizes_at
from .base import MAX_PIXELS, output_size, read_size


class Resizing(Stage):
    size: int | Sequence[int]
    interpolation: str

    def _configure(self) -> None:
        self._size = read_size(self._named("size"), self.size)
        option(self._named("interpolation"), self.interpolation, INTERPOLATIONS)
        self._keeps_range = self.interpolation != "bicubic"

    def _resizing(self, boxes: Tensor, spec: Spec) -> Program:
        _, height, width = self._shape(spec.shape)
        sizes = Source(boxes.shape[0], spec.device).repeated((height, width))
        windows = ResizeWindow.windows_for(boxes, sizes)
        return [ResizeWindow(spec.shape, windows, (height, width), self.interpolation)]


class Resize(Resizing, DrawnStage):
    """Resize to (height, width), antialiased. One number scales the shorter side to it, or a
    signal's length. It also runs in eval mode.

    >>> ea.Resize(20)(torch.rand(8, 3, 40, 60)).shape
    torch.Size([8, 3, 20, 30])
    """

    _is_random = False
    _parameter_distributions = (fixed(0),)

    def __init__(self, size: int | Sequence[int], *, interpolation: str = "bilinear") -> None:
        super().__init__(size=size, interpolation=interpolation)

    def _size_for(self, height: float, width: float) -> tuple[int, int]:
        if isinstance(self.size, tuple) and len(self.size) == 2:
            return self._size
        side = self._size[0]
        longer = int(side * max(height, width) / min(height, width))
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


class ResizedCrop(Resizing):
    """Cut a window of random area and aspect ratio, and resize it to `size`, antialiased.

    The distribution is torchvision's `RandomResizedCrop`. Eval mode takes the largest central
    window of the output's shape. Of a signal it cuts the share `scale` of the length.

    >>> ea.ResizedCrop(16)(torch.rand(8, 3, 40, 30)).shape
    torch.Size([8, 3, 16, 16])
    """

    scale: tuple[float, float]
    ratio: tuple[float, float]

    def __init__(
        self,
        size: int | Sequence[int],
        scale: tuple[float, float] = (0.08, 1),
        ratio: tuple[float, float] = (3 / 4, 4 / 3),
        *,
        interpolation: str = "bilinear",
    ) -> None:
        super().__init__(size=size, scale=scale, ratio=ratio, interpolation=interpolation)

    def _configure(self) -> None:
        super()._configure()
        self._rectangles = Rectangles.read(type(self).__name__, self.scale, self.ratio)

    def _shape(self, shape: Shape) -> Shape:
        return (super()._shape(shape)[0], *output_size(self._named("size"), self.size, shape))

    def _alone(self, image: Any) -> Tensor | None:
        if type(image) is not Tensor or image.ndim != 3 or image.dtype != torch.uint8:
            return None
        batch, (channels, height, width) = image[None], image.shape
        is_picture = channels and min(height, width) > 1 and math.prod(self._size) <= MAX_PIXELS
        if not (is_picture and self.training and _kernels.fusing_backend(batch) == "numba"):
            return None
        axes = zip(self._rectangles.one_crop(height, width), self._size, strict=True)
        windows = np.array([[(a, (b - a) / side, a, b) for (a, b), side in axes]], np.float64)
        recipe = Recipe(Sampling(self._size, self.interpolation), torch.from_numpy(windows))
        return _kernels.fused(batch, recipe, torch.uint8)[0]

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

    def _operations(self, drawn: Tensor, spec: Spec) -> Program:
        return self._resizing(drawn, spec)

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
