"""What the stages that move pixels share: their matrices and their sizes."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._arguments import is_integer, option, plain
from .._errors import InvalidArgumentError, TooLargeError
from .._kernels.taps import PADDING_MODES, Sampling
from .._operations.base import Frame, Program
from .._operations.resampling import Warp
from .._pixels import Shape
from .base import LawStage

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

    @staticmethod
    def of(xx: Entry, xy: Tensor, yx: Tensor, yy: Entry) -> "Inverse":
        """For the matrix that says where content goes."""
        determinant = xx * yy - xy * yx
        scale = 1 / torch.where(determinant == 0, 1e-30, determinant)
        return Inverse(yy * scale, -xy * scale, -yx * scale, xx * scale)


class Warping(LawStage):
    """An affine map of the plane, in one resampling. A subclass gives `_inverse`."""

    _keeps_range = True
    _reach = "any"
    interpolation = "nearest"
    padding_mode = "zeros"

    def _configure(self) -> None:
        option(self._named("interpolation"), self.interpolation, ("bilinear", "nearest"))
        option(self._named("padding_mode"), self.padding_mode, PADDING_MODES)

    def _inverse(self, values: tuple[Tensor, ...], shape: Shape) -> Inverse:
        raise NotImplementedError

    def _operations(self, drawn: tuple[Tensor, ...], frame: Frame) -> Program:
        _, height, width = self._shape(frame.shape)
        sampling = Sampling((height, width), self.interpolation == "nearest", self.padding_mode)
        matrices = pixel_matrices(
            self._inverse(drawn, frame.shape), frame.shape, sampling.size, drawn[0]
        )
        return [Warp(frame.shape, matrices, sampling, self._reach)]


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
