"""Stages that give each sample a size of its own, and one that takes any size."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Any

import numpy as np
import torch

from ..._core.checks import interval, option
from ..._core.distributions import Parameter, as_distribution
from ..._core.errors import InvalidArgumentError, TooLargeError
from ..._core.tensors import Shape
from ..._kernels.taps import INTERPOLATIONS
from ..._ops.operation import Spec
from ..._ops.running.sketches import Sides, Sketch
from ..._ops.steps import Tree
from ..._ops.targets.instances import Instances, instances_among
from ..arguments import declared
from ..base import Stage
from ..runs import Run, seed_in
from .base import MAX_PIXELS, Fill, Interpolating, fitted, read_size
from .rearrange import CenterCrop
from .resize import Resize

# SSD's least overlaps. The last leaves the image as it is.
_OVERLAPS, _TRIES = (0, 0.1, 0.3, 0.5, 0.7, 0.9, 1), 40


class Varying(Stage):
    """A subclass gives `_frame`, and runs with what follows it until the sizes are one again."""

    _begins_run = _keeps_range = True

    def _sides_after(self, sides: Sides | None) -> Sides | None:
        return None

    def _own_step(self, spec: Spec) -> Tree:
        return Run([self])._step(spec, self)


class Rescaling(Varying):
    """A subclass gives `_lengths`."""

    scale: Parameter
    interpolation: str

    def _configure(self) -> None:
        option(self._named("interpolation"), self.interpolation, INTERPOLATIONS)
        self._keeps_range = self.interpolation != "bicubic"
        self._scale = as_distribution(self._named("scale"), self.scale, 1)
        low, self._largest = self._scale._bounds()
        if not 0 < low <= self._largest < np.inf:
            raise InvalidArgumentError(
                f"{self._named('scale')} is {self.scale!r}. Pass factors above 0 with a largest "
                "one: a radius below 1, a pair such as (0.5, 2), or LogUniform."
            )

    def _lengths(self, sides: Sides, scale: float) -> Sides:
        raise NotImplementedError

    def _frame(self, sketch: Sketch, drawn: Any) -> None:
        if drawn is None:
            return
        # The largest scale decides, so that no draw does.
        height, width = self._lengths(sketch.sides, self._largest)
        if max(height, 1) * max(width, 1) > MAX_PIXELS:
            raise TooLargeError(
                f"{self!r} can take an image of {sketch.sides[0]}×{sketch.sides[1]} to {height}×"
                f"{width}, past the limit of {MAX_PIXELS:,} pixels. Pass a smaller scale."
            )
        scale = self._scale._quantile(torch.tensor(drawn, dtype=torch.float64, device="cpu"))
        height, width = self._lengths(sketch.sides, float(scale))
        sketch.resize((max(height, 1), max(width, 1)), self.interpolation)


@declared
class RandomScale(Rescaling):
    """Resize by a random factor s, to round(H·s) × round(W·s), antialiased.

    A number is a radius about 1. In a batch, a later stage must bring the samples to one size.

    >>> aug = ea.Compose([ea.RandomScale((0.5, 2)), ea.Crop(24, pad_if_needed=True)])
    >>> aug(torch.rand(8, 3, 32, 40)).shape
    torch.Size([8, 3, 24, 24])
    """

    scale: Parameter
    _: KW_ONLY
    interpolation: str = "bilinear"

    def _lengths(self, sides: Sides, scale: float) -> Sides:
        return round(sides[0] * scale), round(sides[1] * scale)


@declared
class ScaleJitter(Rescaling):
    """Resize to a random multiple of what just fits into `size`, which is (height, width).

    This is the large-scale jitter of Ghiasi and others (2021), with torchvision's sizes.

    >>> ea.ScaleJitter(20, (2, 2))(torch.rand(3, 30, 60)).shape
    torch.Size([3, 20, 40])
    """

    size: int | Sequence[int]
    scale: Parameter = (0.1, 2)
    _: KW_ONLY
    interpolation: str = "bilinear"

    def _configure(self) -> None:
        super()._configure()
        self._size = read_size(self._named("size"), self.size)

    def _lengths(self, sides: Sides, scale: float) -> Sides:
        scale *= min(self._size[0] / sides[0], self._size[1] / sides[1])
        # A side that is whole must not lose a pixel to round-off.
        return int(sides[0] * scale + 1e-9), int(sides[1] * scale + 1e-9)


@declared
class IoUCrop(Varying):
    """SSD's crop, with the distribution of torchvision's `RandomIoUCrop`. It needs `instances`.

    It draws a least overlap, and then windows until one overlaps a box so much. `scale` bounds each
    side's share, and `ratio` the width over the height. Boxes whose centres lie outside go.

    >>> aug = ea.Compose([ea.IoUCrop(), ea.Resize((16, 16))])
    >>> aug(torch.rand(3, 40, 40), instances={"boxes": [[5, 5, 30, 30]]})[0].shape
    torch.Size([3, 16, 16])
    """

    _: KW_ONLY
    scale: tuple[float, float] = (0.3, 1)
    ratio: tuple[float, float] = (0.5, 2)

    def _configure(self) -> None:
        low, high = interval(self._named("scale"), self.scale)
        if not 0 < low <= high <= 1 or interval(self._named("ratio"), self.ratio)[0] <= 0:
            raise InvalidArgumentError(
                f"IoUCrop's scale is {self.scale!r} and its ratio {self.ratio!r}. Pass numbers "
                "above 0, and a scale of at most 1."
            )

    def _frame(self, sketch: Sketch, drawn: Any) -> None:
        if drawn is None:
            return
        boxes = instances_among(sketch.settle().targets, "IoUCrop").boxes()
        window = self._window(boxes, sketch.sides, np.random.default_rng(seed_in(drawn)))
        if window is not None:
            sketch.settle(lambda it: it.centred_in(window) if isinstance(it, Instances) else it)
            (left, top), (right, bottom) = window.tolist()
            sketch.crop((top, left), (bottom - top, right - left))

    def _window(self, boxes: np.ndarray, sides: Sides, chance: Any) -> np.ndarray | None:
        whole, centres = np.array(sides[::-1]), boxes.mean(1)
        while len(boxes) and (least := _OVERLAPS[chance.integers(len(_OVERLAPS))]) < 1:
            sizes = (whole * chance.uniform(*self.scale, (_TRIES, 1, 2))).astype(int)
            starts = ((whole - sizes) * chance.random(sizes.shape)).astype(int)
            stops, (width, height) = starts + sizes, sizes[:, 0].T
            common = np.minimum(stops, boxes[:, 1]) - np.maximum(starts, boxes[:, 0])
            common = common.clip(min=0).prod(2)
            overlaps = common / (sizes.prod(2) + (boxes[:, 1] - boxes[:, 0]).prod(1) - common)
            suits = (((starts < centres) & (centres < stops)).all(2) & (overlaps >= least)).any(1)
            suits &= (self.ratio[0] * height <= width) & (width <= self.ratio[1] * height)
            if suits.any():
                return np.concatenate([starts[suits.argmax()], stops[suits.argmax()]])
        return None


@declared
class Letterbox(Interpolating):
    """Scale to fit into `size`, antialiased, and pad equally on both sides. Also in eval mode.

    >>> ea.Letterbox(4)(torch.ones(1, 4, 8))[0, :, 0]
    tensor([0., 1., 1., 0.])
    """

    size: int | Sequence[int]
    fill: Fill = 0
    _: KW_ONLY
    interpolation: str = "bilinear"
    _is_random = False
    _pads_to_fit = True

    def _configure(self) -> None:
        super()._configure()
        self._size = read_size(self._named("size"), self.size)

    def _sides_after(self, sides: Sides | None) -> Sides:
        return self._size

    def _stages_for(self, shape: Shape) -> list[Stage]:
        resize = Resize(
            fitted(self._shape(shape)[1:], self._size), interpolation=self.interpolation
        )
        return [resize, CenterCrop(self._size, fill=self.fill)]

    def _own_step(self, spec: Spec) -> Tree:
        if 1 in fitted(self._shape(spec.shape)[1:], self._size):  # a crop would see a signal
            return Run([self])._step(spec, self)
        if (kept := self._kept_steps.get("step")) is None or kept[0].spec != spec:
            resize, pad = self._stages_for(spec.shape)
            kept = self._kept_steps["step"] = [resize._step(spec), pad._step(resize._output(spec))]
        return kept

    def _frame(self, sketch: Sketch, drawn: Any) -> None:
        sketch.resize(fitted(self._shape(sketch.spec.shape)[1:], self._size), self.interpolation)
        spare = zip(self._size, sketch.sides, strict=True)
        sketch.crop([-((size - side) // 2) for size, side in spare], self._size, self._fill)
