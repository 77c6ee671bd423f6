"""What every operation shares, and the gate that it passes before any kernel."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import torch
from torch import Tensor

from .._core.errors import DimensionMismatchError, InvalidImageSizeError
from .._core.labels import map_tensors
from .._core.scale import Scale
from .._core.tensors import CPU, Shape, working_dtype
from .bounds import UNBOUNDED, Bounds
from .sizes import PossibleSizes


class Spec(NamedTuple):
    """What is known of a batch before its pixels, at one place in a pipeline."""

    shape: Shape
    """Of a sample. If `sizes` is given, only its channels count."""
    dtype: torch.dtype
    """The working one."""
    device: torch.device
    samples: int = 1
    training: bool | None = None
    """False for a model's prediction, in which nothing at all may be random."""
    scale: Scale = Scale()
    demands: tuple[Any, ...] = ()
    """What later stages ask of the results of the pipeline's functions."""
    sizes: PossibleSizes | None = None
    """Given if the samples may differ in size."""
    frames: int = 1
    """So many consecutive samples are one clip."""
    mode: bool | None = None
    """Whether every stage is to be in training mode, or None for each one's own mode."""
    was_resized: bool = False
    """Whether stages have decided the sides, which then say nothing of where the channels are."""

    @staticmethod
    def of(images: Tensor, training: bool | None = None) -> "Spec":
        dtype, shape = images.dtype, images.shape
        # A trace gives sizes as tensors. It is for one size of image, and any number of them.
        sides = tuple(map(int, shape[1:])) if torch.jit.is_tracing() else tuple(shape)[1:]
        scale = Scale.of(dtype)
        return Spec(sides, working_dtype(dtype), images.device, shape[0], training, scale)

    def scaled(self, scale: Scale) -> "Spec":
        return self if scale is self.scale else self._replace(scale=scale)

    def shaped(self, shape: Shape) -> "Spec":
        """For samples that all have this shape."""
        if shape == self.shape and self.sizes is None:
            return self
        return self._replace(shape=shape, sizes=None)

    def resized(self, shape: Shape) -> "Spec":
        """For samples to which one of our stages has given this shape."""
        if shape == self.shape and self.sizes is None:
            return self
        return self._replace(shape=shape, sizes=None, was_resized=True)

    def possible_sizes(self) -> PossibleSizes:
        return self.sizes or PossibleSizes.of([self.shape[1:]])

    def sized(self, sizes: PossibleSizes) -> "Spec":
        """For samples that may have these sizes. If only one is possible, it becomes the shape,
        unless a side of 1 would make the stages take pictures for signals."""
        spec = self._replace(sizes=sizes)
        size = sizes.only_size
        return spec if size is None or 1 in size else spec.of_size(size)

    def of_size(self, size: Sequence[int]) -> "Spec":
        """For samples that all have this height and width. A user's function may be tried."""
        trial = self.sizes and self.sizes.tried_channels
        return self.shaped((trial() if trial else self.shape[0], *size))


@dataclass(eq=False)
class Operation:
    """Something done to samples of `shape`. Each of its tensors has a row for each sample.

    `is_affine` has no default. `is_opaque` marks a user's code, whose result is not known before.
    """

    shape: Shape
    is_affine: ClassVar[bool]
    is_opaque: ClassVar[bool] = False

    @property
    def result_shape(self) -> Shape:
        return self.shape

    def movements(self) -> Sequence["Operation"]:
        """Those of its parts that move things, in turn. Targets follow these."""
        return ()

    def bounds(self, given: Bounds) -> Bounds:
        """Where the values of its result lie, for all the samples of this draw."""
        return UNBOUNDED

    def on_scale(self, scale: Scale) -> Self:
        """The same with any fill, which is in the units that the user states, as working values."""
        return self

    def mapped(self, function: Callable[[Tensor], Tensor]) -> Self:
        return replace(self, **map_tensors(function, vars(self)))

    def rows(self) -> list[tuple[Tensor | None, Shape]]:
        """Each tensor, with the shape that its rows must have."""
        raise NotImplementedError

    def is_in_bounds(self) -> bool:
        """Whether its boxes and indices lie inside the batch."""
        return True

    def takes(self, shape: Shape) -> bool:
        """Whether it also takes samples of this other shape."""
        return False

    def check(self, count: int, shape: Shape, device: torch.device, is_replay: bool) -> None:
        """The gate. A fresh draw is in bounds for its own shape, so only a replay is read."""
        fits = shape == self.shape or self.takes(shape)
        for table, row in self.rows():
            fits &= table is None or (table.shape == (count, *row) and table.device == device)
        # Reading would stall an accelerator, whose kernels mask what they touch.
        may_read = is_replay and device == CPU and not torch.compiler.is_compiling()
        if not fits or (may_read and not self.is_in_bounds()):
            other = f" (it was made for {self.shape})" if shape != self.shape else ""
            raise DimensionMismatchError(
                f"A draw of {type(self).__name__} does not fit {count} samples of shape {shape}"
                f"{other}. Draw again for this batch; a function whose output changes in size "
                "must stand outside OneOf and Maybe, and cannot be replayed."
            )


Program = Sequence[Operation]


def bounds_through(program: Program, bounds: Bounds) -> Bounds:
    for operation in program:
        bounds = operation.bounds(bounds)
    return bounds


def is_channels_last(shape: Shape) -> bool:
    """Whether it is plainly (H, W, C). Feature maps and signals may well end in 1 or 4."""
    if len(shape) < 3 or shape[0] <= 4:
        return False
    least, most = sorted(shape[-3:-1])
    if shape[-1] == 3:
        return least > 4
    return shape[-1] in (1, 4) and least >= max(16, most / 4)


def channels_last_error(owner: str, shape: Shape) -> InvalidImageSizeError:
    return InvalidImageSizeError(
        f"{owner} got images of shape {shape}, which look channels last. Tensors have their "
        "channels first: pass images.movedim(-1, -3), which copies nothing."
    )


def are_inside(boxes: Tensor, shape: Shape) -> bool:
    """`boxes` (B, d, 2) holds start and stop on the last d axes."""
    sides = torch.tensor(shape[-boxes.shape[1] :], device=boxes.device)
    start, stop = boxes.unbind(2)
    return bool(((start >= 0) & (start <= stop) & (stop <= sides)).all())
