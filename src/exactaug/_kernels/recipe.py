"""The one template that is fused: resample, adjust, colour, erase, mix and cast."""

from typing import NamedTuple

import torch
from torch import Tensor

from .adjustments import Adjustments
from .taps import Sampling


class Recipe(NamedTuple):
    """A row of parameters for each sample. The parts apply in this order; None skips one."""

    sampling: Sampling
    windows: Tensor | None = None
    """(B, 2, 4), a resize of the rows and of the columns, as for `window_taps`. It stands alone."""
    kernels: Tensor | None = None
    """(B, K), K odd: a filter along both axes, with mirrored borders. `matrices` can then only
    flip."""
    matrices: Tensor | None = None
    """(B, 2, 3), from an output pixel's (x, y, 1) to the input position that it shows. A
    perspective has a third row, which divides the other two."""
    shifts: Tensor | None = None
    """(B, 2, H, W), added to that position's x and y."""
    adjustments: Adjustments | None = None
    colours: Tensor | None = None
    """(B, C) gains, or (B, C, C) matrices."""
    offsets: Tensor | None = None
    """(B, C)."""
    erased: Tensor | None = None
    """(B, 2, 2), start and stop of the rows and of the columns."""
    fills: Tensor | None = None
    """(B, C), what an erased box holds."""
    seeds: Tensor | None = None
    """(B,), for `seeded_normal`, which the erased box then holds instead."""
    partners: Tensor | None = None
    """(B,), fastest as a permutation."""
    lambdas: Tensor | None = None
    """(B,), each sample's own weight in a blend."""
    pasted: Tensor | None = None
    """(B, 2, 2), the box taken from the partner. A sample that has one does not blend."""

    def tensors(self) -> list[Tensor]:
        parts = self[1:] if self.adjustments is None else (*self, *self.adjustments)
        return [part for part in parts if part is not None and isinstance(part, Tensor)]

    @property
    def bends(self) -> bool:
        return self.matrices is not None and (self.shifts is not None or self.matrices.shape[1] > 2)


Job = tuple[Recipe, torch.dtype]
"""A recipe, and the dtype that it writes."""
