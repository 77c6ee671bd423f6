"""The operation that is not affine: tables, clamps and statistics of the image, by code."""

from dataclasses import dataclass

from torch import Tensor

from .._core.tensors import Shape
from .._kernels.adjustments import WARPS, Adjustments
from .._kernels.taps import INTERPOLATIONS, Sampling
from .operation import Operation
from .resampling import Resampling, Warp


@dataclass(eq=False)
class Adjust(Operation):
    table: Adjustments
    is_affine = False

    def rows(self) -> list[tuple[Tensor | None, Shape]]:
        table, columns = self.table, (len(self.table.kinds),)
        return [
            (table.codes, columns),
            (table.amounts, columns),
            (table.matrices, (*columns, 2, 3)),
        ]

    def movements(self) -> list[Resampling]:
        warps: list[Resampling] = []
        for column, kinds in enumerate(self.table.kinds):
            if self.table.matrices is not None and (codes := [k for k in kinds if k in WARPS]):
                sampling = Sampling((self.shape[1], self.shape[2]), INTERPOLATIONS[min(codes) - 1])
                warps.append(Warp(self.shape, self.table.matrices[:, column], sampling))
        return warps
