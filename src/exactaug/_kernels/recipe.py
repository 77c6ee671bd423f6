"""The one template that is fused: warp, colour, erase, mix and cast."""

from typing import NamedTuple

from torch import Tensor

from .taps import Sampling, Taps


class Recipe(NamedTuple):
    """A row of parameters for each sample. The parts apply in this order; None skips one."""

    sampling: Sampling
    matrices: Tensor | None = None
    """(B, 2, 3), from an output pixel's (x, y, 1) to the input position that it shows."""
    colours: Tensor | None = None
    """(B, C) gains, or (B, C, C) matrices."""
    offsets: Tensor | None = None
    """(B, C)."""
    erased: Tensor | None = None
    """(B, 2, 2), start and stop of the rows and of the columns."""
    fills: Tensor | None = None
    """(B, C), what an erased box holds."""
    partners: Tensor | None = None
    """(B,), fastest as a permutation."""
    lambdas: Tensor | None = None
    """(B,), each sample's own weight in a blend."""
    pasted: Tensor | None = None
    """(B, 2, 2), the box taken from the partner. A sample that has one does not blend."""
    taps: tuple[Taps, Taps] | None = None
    """A filter's rows and columns, which come first; `matrices` can then only flip."""

    @property
    def tables(self) -> tuple[Tensor | None, ...]:
        paint = self.colours, self.offsets, self.erased, self.fills
        return self.matrices, *paint, self.partners, self.lambdas, self.pasted
