"""Operations as columns of adjustments, so that they need no pass of their own."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..._core.tensors import kept_constant
from ..._kernels.adjustments import Adjustments, Code
from ..control import Branch
from ..operation import Operation
from ..pixelwise import AddNoise, Adjust, DropPixels, Recolour
from ..resampling import Convolve


def as_codes(operation: Operation, has_linear_codes: bool) -> Adjustments | None:
    """The operation as columns of codes. None if it has no such form, or moves something that a
    target would have to follow. Only the CPU `has_linear_codes`: a filter, the luma and noise."""
    if isinstance(operation, Adjust):
        return operation.table if operation.table.matrices is None else None
    if isinstance(operation, Branch):
        return _chosen(operation, has_linear_codes)
    if has_linear_codes and isinstance(operation, Convolve):
        return _column(Code.FILTER, operation.kernels[:, 0])._replace(kernels=operation.kernels)
    if has_linear_codes and isinstance(operation, Recolour) and operation.to_grey is not None:
        return _column(Code.GREY, operation.to_grey)
    if has_linear_codes and isinstance(operation, AddNoise) and operation.is_seeded:
        return _column(Code.NOISE, operation.sigmas)._replace(seeds=operation.values)
    if has_linear_codes and isinstance(operation, DropPixels) and operation.is_seeded:
        seeds = operation.dropped
        chances = kept_constant(operation.chance, torch.float64, seeds.device, len(seeds))
        return _column(Code.DROP, chances)._replace(seeds=seeds)
    return None


def _column(code: Code, amounts: Tensor) -> Adjustments:
    codes = kept_constant((int(code),), torch.int64, amounts.device, len(amounts))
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
    """The columns of both, or None if both warp, filter or have seeds: there is room for one."""
    both_warp = earlier.matrices is not None and later.matrices is not None
    both_filter = earlier.kernels is not None and later.kernels is not None
    both_have_seeds = earlier.seeds is not None and later.seeds is not None
    if both_warp or both_filter or both_have_seeds:
        return None
    warping = later if earlier.matrices is None else earlier
    table = warping._replace(
        codes=torch.cat([earlier.codes, later.codes], 1),
        amounts=torch.cat([earlier.amounts, later.amounts], 1),
        kinds=earlier.kinds + later.kinds,
        of_bytes=earlier.of_bytes or later.of_bytes,
        kernels=later.kernels if earlier.kernels is None else earlier.kernels,
        seeds=later.seeds if earlier.seeds is None else earlier.seeds,
    )
    if table.matrices is None:
        return table
    # The matrices have a column for each code, so the other table's columns get empty ones.
    ends = (len(earlier.kinds), 0) if earlier.matrices is None else (0, len(later.kinds))
    return table._replace(matrices=pad(table.matrices, (0, 0, 0, 0, *ends)))
