"""Kernels, and the choice between their back ends: Numba where it applies, else plain torch."""

import os

import torch
from torch import Tensor

from .._arguments import option
from .._pixels import convert, memory_format, to_working, working_dtype
from . import reference
from .taps import Sampling, Taps

_NUMBA_DTYPES = (torch.uint8, torch.float32, torch.float64)


def _numba_serves(*tensors: Tensor) -> bool:
    """Numba reads raw CPU memory, so nothing may be recording or transforming the operations."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing():
        return False
    backend = os.environ.get("EXACTAUG_BACKEND") or "auto"
    return option("EXACTAUG_BACKEND", backend, ("auto", "torch")) == "auto" and all(
        type(tensor) is Tensor
        and tensor.is_cpu
        and not (tensor.requires_grad and torch.is_grad_enabled())
        and not torch._C._functorch.is_functorch_wrapped_tensor(tensor)
        and torch.autograd.forward_ad.unpack_dual(tensor).tangent is None
        for tensor in tensors
    )


def _is_dense(images: Tensor) -> bool:
    return images.is_contiguous(memory_format=memory_format(images))


def blend(
    images: Tensor, partners: Tensor, lambdas: Tensor, dtype: torch.dtype, inplace: bool = False
) -> Tensor:
    """λ·images + (1−λ)·images[partners] in `dtype`. `partners` must be a permutation."""
    inplace = inplace and dtype == images.dtype
    if not _numba_serves(images, lambdas):
        result = reference.blend(images, partners, lambdas, dtype)
    else:
        from . import numba_mixing

        if dtype != images.dtype or dtype not in _NUMBA_DTYPES:
            own = to_working(images)
            out = own if own is not images and _is_dense(own) else None
            result = convert(numba_mixing.blend(own, partners, lambdas, out), dtype)
        else:
            out = images if inplace and _is_dense(images) else None
            result = numba_mixing.blend(images, partners, lambdas, out)
    return images.copy_(result) if inplace and result is not images else result


def paste(images: Tensor, partners: Tensor, boxes: Tensor, inplace: bool = False) -> Tensor:
    """Each sample with its partner's box pasted in. `partners` must be a permutation."""
    axes = boxes.shape[1]
    cuts_interleaved_channels = (
        axes == images.ndim - 1 and memory_format(images) != torch.contiguous_format
    )
    if axes > 3 or cuts_interleaved_channels or not _numba_serves(images, boxes):
        result = reference.paste(images, partners, boxes)
    else:
        from . import numba_mixing

        out = images if inplace and _is_dense(images) else None
        result = numba_mixing.paste(images, partners, boxes, out)
    return images.copy_(result) if inplace and result is not images else result


def warp(
    images: Tensor, matrices: Tensor, sampling: Sampling, dtype: torch.dtype, fill: float = 0
) -> Tensor:
    """Resample at the positions that `matrices` give. `fill` serves nearest warps alone."""
    if not _numba_serves(images, matrices) or fill != 0:
        return reference.warp(images, matrices, sampling, dtype, fill)
    from . import numba_resampling

    if images.dtype not in _NUMBA_DTYPES:
        if not images.is_floating_point():
            return reference.warp(images, matrices, sampling, dtype, fill)
        images = to_working(images)
    native = sampling.nearest or dtype == images.dtype
    first = images.dtype if native else working_dtype(images.dtype)
    return convert(numba_resampling.warp(images, matrices, sampling, first), dtype)


def filter_axes(images: Tensor, rows: Taps, columns: Taps) -> Tensor:
    """Apply taps down the columns and along the rows. No index may lie outside the image."""
    images = to_working(images)
    if not _numba_serves(images, rows.weight):
        return reference.filter_axes(images, rows, columns)
    from . import numba_resampling

    return numba_resampling.filter_axes(images, rows, columns)


def add_sandwiches(total: Tensor, covariance: Tensor, taps: Taps, weights: Tensor) -> Tensor:
    """total + Σₙ weights[n]·Mₙ S Mₙᵀ for float64 (G, C, P, C, P) tensors. May overwrite `total`."""
    if not _numba_serves(total, covariance):
        return reference.add_sandwiches(total, covariance, taps, weights)
    from . import numba_sandwich

    return numba_sandwich.add_sandwiches(total, covariance, taps, weights)
