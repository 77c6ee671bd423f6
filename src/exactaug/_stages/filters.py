"""Gaussian blur and the antialiased resized crop."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from .. import _kernels
from .._errors import InvalidArgumentError
from .._kernels.taps import Sampling, Taps, fold
from .._laws import Law, Parameter, Uniform, as_law, fixed
from .._pixels import Shape
from .._randomness import Source
from .base import LawStage
from .batch import Batch, Frame
from .geometry import Filter, follow, output_size, read_size, warp_mask
from .rectangles import RectangleLaw, first_accepted, place, size_chances, sizes_at

MAX_SIGMA = 100


class GaussianBlur(Filter, LawStage):
    """Blur with a Gaussian kernel of radius ⌈3σ⌉ for the law's largest σ. Borders are mirrored.

    A number is a fixed `sigma`. Masks and aligned tensors are not blurred.

    >>> ea.GaussianBlur((0.1, 2.0))(torch.rand(8, 3, 32, 32)).shape
    torch.Size([8, 3, 32, 32])
    """

    sigma: Parameter

    def __init__(self, sigma: Parameter) -> None:
        super().__init__(sigma=sigma)

    def _configure(self) -> None:
        law = as_law(self._named("sigma"), self.sigma, None)
        low, high = law._bounds()
        if low < 0 or high > MAX_SIGMA:
            raise InvalidArgumentError(
                f"GaussianBlur's sigma is {self.sigma!r}. Pass a law that stays within 0 and "
                f"{MAX_SIGMA}."
            )
        self._parameter_laws, self._radius = (law,), math.ceil(3 * high)

    def _laws(self, shape: Shape) -> tuple[Law, ...]:
        return self._parameter_laws if shape[1] * shape[2] > 1 else (fixed(0),)

    def _axis_taps(self, drawn: tuple[Tensor, ...], shape: Shape) -> tuple[Taps, Taps]:
        return self._along(drawn[0], shape[1]), self._along(drawn[0], shape[2])

    def _along(self, sigma: Tensor, length: int) -> Taps:
        radius = self._radius if length > 1 else 0
        offsets = torch.arange(-radius, radius + 1, device=sigma.device)
        kernel = torch.softmax(-0.5 * (offsets / sigma[:, None].clamp(min=1e-6)) ** 2, 1)
        index = fold(torch.arange(length, device=sigma.device)[:, None] + offsets, length, "mirror")
        return Taps(index.expand(len(sigma), -1, -1), kernel[:, None].expand(-1, length, -1))


class ResizedCrop(Filter):
    """Cut a window of random area and aspect ratio, and resize it to `size`, antialiased.

    The law is torchvision's `RandomResizedCrop`. Eval mode takes the largest central window of the
    output's shape. Of a signal it cuts the share `scale` of the length.

    >>> ea.ResizedCrop(16)(torch.rand(8, 3, 40, 30)).shape
    torch.Size([8, 3, 16, 16])
    """

    size: int | Sequence[int]
    scale: tuple[float, float]
    ratio: tuple[float, float]

    def __init__(
        self,
        size: int | Sequence[int],
        scale: tuple[float, float] = (0.08, 1),
        ratio: tuple[float, float] = (3 / 4, 4 / 3),
    ) -> None:
        super().__init__(size=size, scale=scale, ratio=ratio)

    def _configure(self) -> None:
        read_size(self._named("size"), self.size)
        self._rectangles = RectangleLaw.read(type(self).__name__, self.scale, self.ratio)

    def _shape(self, shape: Shape) -> Shape:
        return (super()._shape(shape)[0], *output_size(self._named("size"), self.size, shape))

    def _draw(self, source: Source, frame: Frame) -> Tensor:
        _, height, width = frame.shape
        if height == 1 or width == 1:
            (share,) = source.values([Uniform(*self._rectangles.scale)])
            sides = [(share * length).round().clamp(1, length) for length in (height, width)]
            return place(sides, (height, width), source.cube(2))
        if source.has_points:
            chances = size_chances(self._rectangles, height * width, 1, (width + 1, height + 1))
            sides, found = sizes_at(chances.T, source.cube(2))
        else:
            area, ratio = self._rectangles.tries(source, height * width)
            sides = [(area / ratio).sqrt().round(), (area * ratio).sqrt().round()]
            fits = (sides[0] > 0) & (sides[0] <= height) & (sides[1] > 0) & (sides[1] <= width)
            sides, found = first_accepted(sides, fits), fits.any(1)
        boxes = place(sides, (height, width), source.cube(2))
        low, high = self._rectangles.ratio
        fallback = _central_box(height, width, min(max(width / height, low), high), boxes)
        return torch.where(found[:, None, None], boxes, fallback)

    def _axis_taps(self, drawn: Tensor, shape: Shape) -> tuple[Taps, Taps]:
        size = self._shape(shape)
        return _resizing(drawn[:, 0], shape[1], size[1]), _resizing(drawn[:, 1], shape[2], size[2])

    def _transform(self, batch: Batch, drawn: Tensor) -> Batch:
        taps = self._axis_taps(drawn, batch.shape)
        _, height, width = self._shape(batch.shape)

        def resample(values: Tensor, is_mask: bool) -> Tensor:
            if not is_mask:
                return _kernels.filter_axes(values, *taps)
            sampling = Sampling((height, width), True, "border")
            return warp_mask(values, _nearest_matrices(drawn, height, width), sampling, 0)

        return follow(self, batch, resample).holding(_kernels.filter_axes(batch.images, *taps))

    def _rest(self, batch: Batch) -> Batch:
        (_, height, width), size = batch.shape, self._shape(batch.shape)
        ratio = width / height if height == 1 or width == 1 else size[2] / size[1]
        return self._transform(batch, _central_box(height, width, ratio, batch.images))


def _central_box(height: int, width: int, ratio: float, like: Tensor) -> Tensor:
    """The largest central box whose width over height is `ratio`, for each row of `like`."""
    tall, wide = min(height, round(width / ratio)), min(width, round(height * ratio))
    ends = []
    for side, length in ((max(tall, 1), height), (max(wide, 1), width)):
        ends += [(length - side) // 2, (length - side) // 2 + side]
    columns = [torch.full((like.shape[0],), end, device=like.device) for end in ends]
    return torch.stack(columns, 1).unflatten(1, (2, 2))


def _real(boxes: Tensor) -> Tensor:
    return boxes.float() if boxes.device.type == "mps" else boxes.double()


def _resizing(window: Tensor, length: int, outputs: int) -> Taps:
    """A triangle filter as wide as an output pixel, cut off at the window's ends. It is worked
    out as (B, taps, outputs), since torch is slow along a short last axis."""
    start, stop = _real(window)[:, None, None].unbind(-1)
    step = (stop - start) / outputs
    support = step.clamp(min=1)
    centre = (torch.arange(outputs, device=window.device) + 0.5) * step + (start - 0.5)
    taps = math.ceil(2 * max(length / outputs, 1))
    index = (centre - support).floor_() + torch.arange(1, taps + 1, device=window.device)[:, None]
    inside = index.clamp(start, stop - 1)
    weight = (support - (index - centre).abs_()).clamp_(min=0).mul_(inside == index)
    return Taps(inside.long().mT, (weight / weight.sum(1, keepdim=True)).mT)


def _nearest_matrices(boxes: Tensor, height: int, width: int) -> Tensor:
    (top, bottom), (left, right) = (axis.unbind(1) for axis in _real(boxes).unbind(1))
    across, down, zero = (right - left) / width, (bottom - top) / height, torch.zeros_like(top)
    # A centre that falls on the edge between two pixels takes the later one.
    nudge = 1e-6 - 0.5
    entries = [across, zero, left + across / 2 + nudge, zero, down, top + down / 2 + nudge]
    return torch.stack(entries, 1).unflatten(1, (2, 3))
