"""The back ends of the kernels that take whole images."""

import torch
from torch import Tensor

from . import fusing_backend
from .backends import choose, run
from .reference import clahe as equalising
from .reference import neighbours

# A program sorts a pixel's neighbours in its registers.
_WIDEST_MEDIAN_IN_TRITON = 15


def clahe(
    images: Tensor, clips: Tensor, grid: tuple[int, int], is_missing: Tensor | None = None
) -> Tensor:
    if is_missing is not None:
        return run("torch", equalising.clahe, images, clips, grid, is_missing)
    return run(_backend(images, clips, in_triton=False), equalising.clahe, images, clips, grid)


def median(images: Tensor, sizes: Tensor, possible: tuple[int, ...]) -> Tensor:
    name = _backend(images, sizes, in_triton=max(possible) <= _WIDEST_MEDIAN_IN_TRITON)
    return run(name, neighbours.median, images, sizes, possible)


def smear(images: Tensor, shifts: Tensor, weights: Tensor, dtype: torch.dtype) -> Tensor:
    name = _backend(images, shifts, weights, in_triton=True)
    return run(name, neighbours.smear, images, shifts, weights, dtype)


def _backend(images: Tensor, *tables: Tensor, in_triton: bool) -> str:
    name = choose(images, *tables)
    is_served = name != "triton" or (in_triton and fusing_backend(images) == "triton")
    return name if is_served else "torch"
