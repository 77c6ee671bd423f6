"""Each kernel goes to its fastest back end: Numba on the CPU, Triton on CUDA, else torch."""

import torch
from torch import Tensor

from .._pixels import IMAGE_DTYPES, Shape, convert, memory_format, to_working, working_dtype
from . import reference
from .backends import choose, record
from .recipe import Recipe
from .taps import Sampling, Taps


def _is_dense(images: Tensor) -> bool:
    return images.is_contiguous(memory_format=memory_format(images))


def can_fuse(images: Tensor) -> bool:
    # Within one image the fused kernels count in 32 bits.
    return images.ndim == 4 and choose(images) != "torch" and images.numel() < 2**28 * len(images)


def can_fuse_filter(images: Tensor) -> bool:
    return can_fuse(images) and choose(images) == "numba"


def fused(images: Tensor, recipe: Recipe, dtype: torch.dtype) -> Tensor:
    """The whole recipe in one pass, where `can_fuse`. Its meaning is that of its stages."""
    if record(choose(images)) == "triton":
        from . import triton_fused

        return triton_fused.fused(images, recipe, dtype)
    from . import numba_fused

    return numba_fused.fused(images, recipe, dtype)


def mix_weights(unit: Tensor, alpha: float, p: float, sides: Shape) -> tuple[Tensor, Tensor]:
    """Each sample's λ and its box (B, len(sides), 2), from a row of coordinates: two for Beta, one
    for each side's centre, and a last one that must be below `p`."""
    name = choose(unit, is_table=True)
    if name == "numba":
        from . import numba_draws

        return numba_draws.mix_weights(unit, alpha, p, sides)
    if name == "triton" and len(sides) <= 3:
        from . import triton_mixing

        return triton_mixing.mix_weights(unit, alpha, p, sides)
    return reference.mix_weights(unit, alpha, p, sides)


def mixed_one_hot(
    indices: Tensor,
    partners: Tensor,
    lambdas: Tensor,
    classes: int,
    smoothing: float,
    ignore_index: int,
) -> Tensor | None:
    """What `dense_labels` gives for class indices. None leaves the work, or the error, to it."""
    name = choose(indices, lambdas, is_table=True)
    if name == "numba":
        from . import numba_draws

        return numba_draws.mixed_one_hot(
            indices, partners, lambdas, classes, smoothing, ignore_index
        )
    if name == "triton":
        from . import triton_mixing

        return triton_mixing.mixed_one_hot(
            indices, partners, lambdas, classes, smoothing, ignore_index
        )
    return None


def blend(
    images: Tensor, partners: Tensor, lambdas: Tensor, dtype: torch.dtype, inplace: bool = False
) -> Tensor:
    """λ·images + (1−λ)·images[partners] in `dtype`. `partners` must be a permutation."""
    inplace = inplace and dtype == images.dtype
    name = record(choose(images, lambdas))
    if name == "torch":
        result = reference.blend(images, partners, lambdas, dtype)
    elif name == "triton":
        from . import triton_mixing

        result = triton_mixing.blend(images, partners, lambdas, dtype)
    else:
        from . import numba_mixing

        result = numba_mixing.blend(images, partners, lambdas, dtype, inplace and _is_dense(images))
    return images.copy_(result) if inplace and result is not images else result


def paste(images: Tensor, partners: Tensor, boxes: Tensor, inplace: bool = False) -> Tensor:
    """Each sample with its partner's box pasted in. `partners` must be a permutation."""
    axes = boxes.shape[1]
    cuts_interleaved_channels = (
        axes == images.ndim - 1 and memory_format(images) != torch.contiguous_format
    )
    name = record("torch" if axes > 3 or cuts_interleaved_channels else choose(images, boxes))
    if name == "torch":
        result = reference.paste(images, partners, boxes)
    elif name == "triton":
        from . import triton_mixing

        result = triton_mixing.paste(images, partners, boxes)
    else:
        from . import numba_mixing

        result = numba_mixing.paste(images, partners, boxes, inplace and _is_dense(images))
    return images.copy_(result) if inplace and result is not images else result


def mix(
    images: Tensor,
    partners: Tensor,
    lambdas: Tensor | None,
    boxes: Tensor | None,
    inplace: bool = False,
) -> Tensor:
    """Blend, paste or both, in the images' dtype. A sample with a box has a λ of 1."""
    if boxes is None:
        if lambdas is None:
            return images if inplace else images.clone()
        return blend(images, partners, lambdas, images.dtype, inplace)
    if lambdas is None:
        return paste(images, partners, boxes, inplace)
    if can_fuse(images):
        unmoved = Sampling((images.shape[2], images.shape[3]), True, "zeros")
        recipe = Recipe(unmoved, partners=partners, lambdas=lambdas, pasted=boxes)
        result = fused(images, recipe, images.dtype)
    else:
        blended = blend(images, partners, lambdas, images.dtype)
        result = torch.where(reference.inside_boxes(boxes, images), images[partners], blended)
    return images.copy_(result) if inplace else result


def warp(
    images: Tensor, matrices: Tensor, sampling: Sampling, dtype: torch.dtype, fill: float = 0
) -> Tensor:
    """Resample at the positions that `matrices` give. `fill` serves nearest warps alone."""
    if images.dtype in IMAGE_DTYPES and not fill and can_fuse(images):
        return fused(images, Recipe(sampling, matrices), dtype)
    if sampling.nearest and images.is_cpu and choose(images, matrices) == "numba":
        from . import numba_masks

        record("numba")
        return convert(numba_masks.nearest(images, matrices, sampling, fill), dtype)
    record("torch")
    return reference.warp(images, matrices, sampling, dtype, fill)


def filter_axes(images: Tensor, rows: Taps, columns: Taps) -> Tensor:
    """Apply taps down the columns and along the rows. No index may lie outside the image."""
    if can_fuse_filter(images) and choose(rows.weight) == "numba":
        sampling = Sampling((rows.source.shape[1], columns.source.shape[1]), True, "zeros")
        return fused(images, Recipe(sampling, taps=(rows, columns)), working_dtype(images.dtype))
    record("torch")
    return reference.filter_axes(to_working(images), rows, columns)


def normal(shape: Shape, seed: Tensor) -> Tensor | None:
    """Standard normal float32 values from a seed in [0, 1). None leaves the work to torch."""
    if choose(seed) != "numba":
        return None
    from . import numba_noise

    return numba_noise.normal(shape, int(float(seed) * 2**53))


def add_noise(images: Tensor, noise: Tensor, sigmas: Tensor) -> Tensor:
    if record("numba" if choose(images, noise) == "numba" else "torch") == "torch":
        return reference.add_noise(images, noise, sigmas)
    from . import numba_noise

    return numba_noise.add_noise(images, noise, sigmas)


def add_sandwiches(total: Tensor, covariance: Tensor, taps: Taps, weights: Tensor) -> Tensor:
    """total + Σₙ weights[n]·Mₙ S Mₙᵀ for float64 (G, C, P, C, P) tensors. May overwrite `total`."""
    if choose(total, covariance) != "numba":
        return reference.add_sandwiches(total, covariance, taps, weights)
    from . import numba_sandwich

    return numba_sandwich.add_sandwiches(total, covariance, taps, weights)
