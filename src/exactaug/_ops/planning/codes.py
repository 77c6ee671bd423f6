"""Operations as columns of adjustments, so that they need no pass of their own."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..._kernels.adjustments import Adjustments, Code
from ..control import Branch
from ..operation import Operation
from ..pixelwise import Adjust, Recolour
from ..resampling import Convolve


def as_codes(operation: Operation, has_linear_codes: bool) -> Adjustments | None:
    """The operation as columns of codes. None if it has no such form, or moves something that a
    target would have to follow. Only the CPU `has_linear_codes`, for a filter and for the luma."""
    if isinstance(operation, Adjust):
        return operation.table if operation.table.matrices is None else None
    if isinstance(operation, Branch):
        return _chosen(operation, has_linear_codes)
    if has_linear_codes and isinstance(operation, Convolve):
        return _column(Code.FILTER, operation.kernels[:, 0])._replace(kernels=operation.kernels)
    if has_linear_codes and isinstance(operation, Recolour) and operation.to_grey is not None:
        return _column(Code.GREY, operation.to_grey)
    return None


def _column(code: Code, amounts: Tensor) -> Adjustments:
    codes = torch.full((len(amounts), 1), int(code), device=amounts.device)
    return Adjustments(codes, amounts[:, None], ((code,),), False)


def _chosen(branch: Branch, has_linear_codes: bool) -> Adjustments | None:
    """The columns of all the programs, with nothing in those that a sample did not choose."""
    table = None
    for number, program in enumerate(branch.programs):
        for operation in program:
            own = as_codes(operation, has_linear_codes)
            if own is None:
                return None
            is_chosen = branch.choice == number
            own = own._replace(codes=own.codes * is_chosen[:, None])  # code 0 does nothing
            table = own if table is None else joined(table, own)
            if table is None:
                return None
    return table


def joined(earlier: Adjustments, later: Adjustments) -> Adjustments | None:
    """The columns of both, or None if both warp or both filter: a table has room for one each."""
    both_warp = earlier.matrices is not None and later.matrices is not None
    both_filter = earlier.kernels is not None and later.kernels is not None
    if both_warp or both_filter:
        return None
    warping = later if earlier.matrices is None else earlier
    table = warping._replace(
        codes=torch.cat([earlier.codes, later.codes], 1),
        amounts=torch.cat([earlier.amounts, later.amounts], 1),
        kinds=earlier.kinds + later.kinds,
        of_bytes=earlier.of_bytes or later.of_bytes,
        kernels=later.kernels if earlier.kernels is None else earlier.kernels,
    )
    if table.matrices is None:
        return table
    # The matrices have a column for each code, so the other table's columns get empty ones.
    ends = (len(earlier.kinds), 0) if earlier.matrices is None else (0, len(later.kinds))
    return table._replace(matrices=pad(table.matrices, (0, 0, 0, 0, *ends)))
