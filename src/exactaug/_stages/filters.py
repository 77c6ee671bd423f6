"""Gaussian blur and the antialiased resized crop."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from .._errors import InvalidArgumentError
from .._laws import Law, Parameter, Uniform, as_law, fixed
from .._operations.base import Frame, Program
from .._operations.resampling import Convolve, Resize
from .._pixels import Shape
from .._randomness import Source
from .base import LawStage, Stage
from .geometry import output_size, read_size
from .rectangles import RectangleLaw, first_accepted, place, size_chances, sizes_at

MAX_SIGMA = 100


class GaussianBlur(LawStage):
    """Blur with a Gaussian kernel of radius ⌈3σ⌉ for the law's largest σ. Borders are mirrored.

    A number is a fixed `sigma`. Masks and aligned tensors are not blurred.

    >>> ea.GaussianBlur((0.1, 2.0))(torch.rand(8, 3, 32, 32)).shape
    torch.Size([8, 3, 32, 32])
    """

    _keeps_range = True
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

    def _operations(self, drawn: tuple[Tensor, ...], frame: Frame) -> Program:
        offsets = torch.arange(-self._radius, self._radius + 1, device=frame.device)
        kernels = torch.softmax(-0.5 * (offsets / drawn[0][:, None].clamp(min=1e-6)) ** 2, 1)
        return [Convolve(frame.shape, kernels)]


class ResizedCrop(Stage):
    """Cut a window of random area and aspect ratio, and resize it to `size`, antialiased.

    The law is torchvision's `RandomResizedCrop`. Eval mode takes the largest central window of the
    output's shape. Of a signal it cuts the share `scale` of the length.

    >>> ea.ResizedCrop(16)(torch.rand(8, 3, 40, 30)).shape
    torch.Size([8, 3, 16, 16])
    """

    _keeps_range = True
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

    def _operations(self, drawn: Tensor, frame: Frame) -> Program:
        _, height, width = self._shape(frame.shape)
        return [Resize(frame.shape, drawn, (height, width))]

    def _operations_at_rest(self, frame: Frame) -> Program:
        (_, height, width), size = frame.shape, self._shape(frame.shape)
        ratio = width / height if height == 1 or width == 1 else size[2] / size[1]
        like = torch.empty(frame.samples, 0, device=frame.device)
        return self._operations(_central_box(height, width, ratio, like), frame)


def _central_box(height: int, width: int, ratio: float, like: Tensor) -> Tensor:
    """The largest central box whose width over height is `ratio`, for each row of `like`."""
    tall, wide = min(height, round(width / ratio)), min(width, round(height * ratio))
    ends = []
    for side, length in ((max(tall, 1), height), (max(wide, 1), width)):
        ends += [(length - side) // 2, (length - side) // 2 + side]
    columns = [torch.full((like.shape[0],), end, device=like.device) for end in ends]
    return torch.stack(columns, 1).unflatten(1, (2, 2))
