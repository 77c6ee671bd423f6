"""A choice as plain operations, which do nothing to the samples that did not choose them.

Those join a plan as any others do, and a kernel spends nothing on a row that they leave alone.
"""

from dataclasses import replace

import torch
from torch import Tensor

from ..._core.tensors import choose, constant
from ..._kernels.adjustments import Adjustments
from ..control import Branch
from ..operation import Operation
from ..pixelwise import Adjust, FillBox, Recolour
from ..resampling import Warp
from .codes import as_codes

_IDENTITY = ((1, 0, 0), (0, 1, 0), (0, 0, 1))


def without_choice(branch: Branch, has_linear_codes: bool) -> list[Operation] | None:
    """None if some operation has no form that does nothing. The flag is as for `as_codes`."""
    operations: list[Operation] = []
    for number, program in enumerate(branch.programs):
        if not program:
            continue
        chosen = branch.choice == number
        for operation in program:
            parts = [operation]
            if isinstance(operation, Branch):
                parts = without_choice(operation, has_linear_codes) or parts
            for part in parts:
                own = _only_for(chosen, part, has_linear_codes)
                if own is None:
                    return None
                operations.append(own)
    return operations


def _only_for(chosen: Tensor, operation: Operation, has_linear_codes: bool) -> Operation | None:
    if isinstance(operation, Warp):
        if operation.shifts is not None or operation.result_shape != operation.shape:
            return None
        return replace(operation, matrices=_unmoved_unless(chosen, operation.matrices))
    if isinstance(operation, FillBox):
        return replace(operation, boxes=choose(chosen, operation.boxes, 0))
    if isinstance(operation, Recolour):
        return _colours_only_for(chosen, operation)
    table = (
        operation.table if isinstance(operation, Adjust) else as_codes(operation, has_linear_codes)
    )
    return None if table is None else Adjust(operation.shape, _codes_only_for(chosen, table))


def _unmoved_unless(chosen: Tensor, matrices: Tensor) -> Tensor:
    return choose(chosen, matrices, constant(_IDENTITY[: matrices.shape[-2]], matrices))


def _codes_only_for(chosen: Tensor, table: Adjustments) -> Adjustments:
    matrices = None if table.matrices is None else _unmoved_unless(chosen, table.matrices)
    return table._replace(codes=choose(chosen, table.codes, 0), matrices=matrices)


def _colours_only_for(chosen: Tensor, colours: Recolour) -> Recolour:
    matrix = colours.matrix
    unchanged = 1 if matrix.ndim == 2 else torch.ones_like(matrix[0, 0]).diag()
    rest = colours.of_means, colours.offset, colours.to_grey
    added = [None if table is None else choose(chosen, table, 0) for table in rest]
    return Recolour(colours.shape, choose(chosen, matrix, unchanged), *added)
