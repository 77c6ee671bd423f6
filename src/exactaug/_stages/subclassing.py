"""The base classes of users' own warps and colour stages."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._core.distributions import Parameter, as_distribution, fixed
from .._core.errors import InvalidArgumentError
from .._core.tensors import Shape
from .._ops.operation import Program, Spec
from .._ops.pixelwise import Recolour
from .base import Stage
from .geometry.base import Inverse, Warping

Rows = Sequence[Sequence[Tensor | float]]


class MatrixStage(Stage):
    def laws(self) -> Sequence[Parameter]:
        """Its random parameters: distributions, pairs (low, high), or numbers as radii about 0."""
        return ()

    def matrix(self, shape: Shape, *values: Tensor) -> Rows:
        """Rows of numbers and (B,) tensors, from a (B,) tensor of values for each distribution.

        `shape` is one image's (C, H, W). A sample's entries must depend on its own values alone.
        """
        raise NotImplementedError(f"{type(self).__name__} must define matrix(shape, *values).")

    def _may_learn(self, argument: str) -> bool:
        return True

    def _configure(self) -> None:
        super()._configure()
        distributions = [
            as_distribution(self._named("distribution"), distribution)
            for distribution in self.laws()
        ]
        # The fixed distribution gives the batch's size to a stage that has no others.
        self._drawn_from = (fixed(0), *distributions)

    def _entries(self, drawn: tuple[Tensor, ...], shape: Shape, size: int) -> Tensor:
        """The matrices (B, size, size + 1). The column of offsets may have been left out."""
        like, rows = drawn[0], self.matrix(shape, *drawn[1:])
        try:
            entries = [_column(entry, like) for row in rows for entry in [*row, 0][: size + 1]]
            if len(rows) == size and all(len(row) in (size, size + 1) for row in rows):
                return torch.stack(entries, 1).unflatten(1, (size, size + 1))
        except (TypeError, ValueError, RuntimeError):
            pass
        raise InvalidArgumentError(
            f"{self._named('matrix')} must return {size} rows of {size} or {size + 1} entries, "
            f"each a number or a tensor of {len(like)} values."
        )


class WarpStage(MatrixStage, Warping):
    """Subclass this for an affine warp. It is fused, moves masks and has moments.

    Hand the constructor's arguments to `super().__init__` by name; they become attributes, which
    may include `interpolation`, `padding_mode` and `fill`. `matrix` has two rows. It takes the
    content at (x, y, 1), in pixels right of and below the centre, to where it goes.

    >>> class Slide(ea.WarpStage):
    ...     def __init__(self, pixels):
    ...         super().__init__(pixels=pixels)
    ...
    ...     def laws(self):
    ...         return [self.pixels]
    ...
    ...     def matrix(self, shape, distance):
    ...         return [[1, 0, distance], [0, 1, distance]]
    >>> Slide((1, 1))(torch.tensor([[[1.0, 2.0], [3.0, 4.0]]]))
    tensor([[[0., 0.],
             [0., 1.]]])
    """

    interpolation = "bilinear"
    _takes_numbers = False

    def _inverse(self, values: Any, shape: Shape) -> Inverse:
        xx, xy, dx, yx, yy, dy = self._entries(values, shape, 2).flatten(1).unbind(1)
        return Inverse.of(xx, xy, yx, yy)._replace(dx=dx, dy=dy)


class ColourStage(MatrixStage):
    """Subclass this, as you would `WarpStage`, for an affine map of each pixel's channels.

    `matrix` has a row for each output channel: a weight for each input channel, then an offset.
    """

    def _operations(self, drawn: tuple[Tensor, ...], spec: Spec) -> Program:
        entries = self._entries(drawn, spec.shape, spec.shape[0])
        matrix = entries[..., :-1] if spec.shape[0] > 1 else entries[..., 0]
        return [Recolour(spec.shape, matrix, None, entries[..., -1])]


def _column(entry: Any, like: Tensor) -> Tensor:
    is_tensor = isinstance(entry, Tensor)
    return entry.to(like).expand_as(like) if is_tensor else torch.full_like(like, float(entry))
