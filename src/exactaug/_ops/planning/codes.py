"""Operations as columns of adjustments, so that they need no pass of their own."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..._core.tensors import kept_constant
from ..._kernels.adjustments import Adjustments, Code
from ..operation import Operation
from ..pixelwise import AddNoise, DropPixels, Recolour
from ..resampling import Convolve


def as_codes(operation: Operation, has_linear_codes: bool) -> Adjustments | None:
    """The operation as columns of codes. None if it has no such form. Only a compiled
    kernel in float32 `has_linear_codes`: a filter, the luma and noise."""
    if not has_linear_codes:
        return None
    if isinstance(operation, Convolve):
        return _column(Code.FILTER, operation.kernels[:, 0])._replace(kernels=operation.kernels)
    if isinstance(operation, Recolour) and operation.to_grey is not None:
        return _column(Code.GREY, operation.to_grey)
    if isinstance(operation, AddNoise) and operation.is_seeded:
        return _column(Code.NOISE, operation.sigmas)._replace(seeds=operation.values)
    if isinstance(operation, DropPixels) and operation.is_seeded:
        seeds = operation.dropped
        chances = kept_constant(operation.chance, torch.float64, seeds.device, len(seeds))
        return _column(Code.DROP, chances)._replace(seeds=seeds)
    return None


def _column(code: Code, amounts: Tensor) -> Adjustments:
    codes = kept_constant((int(code),), torch.int64, amounts.device, len(amounts))
    return Adjustments(codes, amounts[:, None], ((code,),), False)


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
