"""The back ends of the kernels that take whole images. Triton has none of these."""

import torch
from torch import Tensor

from .backends import choose, run
from .reference import clahe as equalising
from .reference import neighbours


def clahe(
    images: Tensor, clips: Tensor, grid: tuple[int, int], is_missing: Tensor | None = None
) -> Tensor:
    if is_missing is not None:
        return run("torch", equalising.clahe, images, clips, grid, is_missing)
    return run(_backend(images, clips), equalising.clahe, images, clips, grid)


def median(images: Tensor, sizes: Tensor, possible: tuple[int, ...]) -> Tensor:
    return run(_backend(images, sizes), neighbours.median, images, sizes, possible)


def smear(images: Tensor, shifts: Tensor, weights: Tensor, dtype: torch.dtype) -> Tensor:
    return run(_backend(images, shifts, weights), neighbours.smear, images, shifts, weights, dtype)


def _backend(*tensors: Tensor) -> str:
    return "numba" if choose(*tensors) == "numba" else "torch"
