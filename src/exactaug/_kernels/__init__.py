"""Each kernel goes to its fastest back end: Numba on the CPU, Triton on CUDA, else torch.

The compiled ones check no bounds: their arguments must come from operations that were checked.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._core.labels import Pairing, are_indices, dense_labels
from .._core.tensors import IMAGE_DTYPES, Shape, memory_format
from .backends import are_plain, choose, run
from .recipe import Job, Recipe
from .reference import covariance, draws, masks, mixing, noise, statistics
from .reference import fused as template
from .taps import Sampling, Taps

# Within one image the fused kernels count in 32 bits.
_VALUES_IN_AN_IMAGE = 2**28


def fusing_backend(images: Tensor) -> str:
    fits = images.ndim == 4 and images.numel() < _VALUES_IN_AN_IMAGE * images.shape[0]
    return choose(images) if fits else "torch"


def as_numbers(tables: Sequence[Tensor]) -> list[Any] | None:
    """The rows of a lone sample in Python's own numbers, where a compiled kernel could take them.
    Arithmetic on those is many times quicker than on tiny tensors."""
    if tables[0].shape[0] == 1 and choose(*tables, is_table=True) == "numba":
        return [table.tolist()[0] for table in tables]
    return None


def fused(images: Tensor, recipe: Recipe, dtype: torch.dtype, backend: str | None = None) -> Tensor:
    """The whole recipe in one pass. `backend` is the images' `fusing_backend`, if that is known."""
    name = _backend_for(recipe, images, backend or fusing_backend(images))
    return run(name, template.fused, images, recipe, dtype)


def job_for(
    recipe: Recipe, like: Tensor, dtype: torch.dtype, backend: str, mask_fill: float | None
) -> Job:
    """For a table of sources. `backend` is the `fusing_backend` of `like`."""
    if mask_fill is None or _moves_as_images(like, mask_fill):
        return Job(recipe, like, dtype, _backend_for(recipe, like, backend))
    return Job(recipe, like, dtype, _for_masks(like, recipe), mask_fill)


def _backend_for(recipe: Recipe, images: Tensor, name: str) -> str:
    """The images' back end `name` if it can run the recipe, and else torch."""
    if name == "torch" or not are_plain(recipe.tensors(), images.device):
        return "torch"
    is_full = recipe.colours is not None and recipe.colours.ndim == 3
    only_in_float32 = recipe.adjustments is not None or recipe.seeds is not None
    if (is_full and images.shape[1] != 3) or (only_in_float32 and images.dtype == torch.float64):
        return "torch"
    return "torch" if name == "triton" and not fits_on_gpu(recipe, images.shape[1]) else name


def fits_on_gpu(recipe: Recipe, channels: int) -> bool:
    """Of images of differing sizes, Triton only resamples and recolours."""
    reads_whole_images = (recipe.adjustments, recipe.kernels, recipe.shifts)
    has_one_size = recipe.sizes is None or all(part is None for part in reads_whole_images)
    return has_one_size and channels * math.prod(recipe.sampling.size) < _VALUES_IN_AN_IMAGE


def tried_boxes(
    tries: Tensor, places: Tensor, sides: Tensor, law: tuple[float, ...], is_crop: bool
) -> Tensor:
    name = choose(tries, places, sides, is_table=True)
    return run(name, draws.tried_boxes, tries, places, sides, law, is_crop, is_pass=False)


def mix_weights(unit: Tensor, alpha: float, p: float, sides: Shape) -> tuple[Tensor, Tensor]:
    """Each sample's λ and its box (B, len(sides), 2), from a row of coordinates: two for Beta, one
    for each side's centre, and a last one that must be below `p`."""
    name = choose(unit, is_table=True) if len(sides) <= 3 else "torch"
    return run(name, draws.mix_weights, unit, alpha, p, sides, is_pass=False)


def arrangement(unit: Tensor, kept: Tensor, pairing: str) -> tuple[Tensor, Tensor]:
    return run(_on_cpu(unit, kept), draws.arrangement, unit, kept, pairing, is_pass=False)


def arranged_weights(
    unit: Tensor, alpha: float, p: float, sides: Shape, order: Tensor, pairing: str
) -> tuple[Tensor, Tensor, Tensor]:
    """Partners, and the rows of `mix_weights` in the `arrangement` that `order` gives."""
    if len(sides) > 3 or _on_cpu(unit) != "numba":
        return draws.arranged(order, *mix_weights(unit, alpha, p, sides), pairing)
    return run(
        "numba", draws.arranged_weights, unit, alpha, p, sides, order, pairing, is_pass=False
    )


def mixed_labels(
    name: str, labels: Tensor, mix: Pairing, classes: int | None, smoothing: float, ignored: int
) -> Tensor:
    if mix[0].device != labels.device:
        mix = mix[0].to(labels.device), mix[1].to(labels.device)
    if classes is None or not are_indices(labels):
        return dense_labels(name, labels, classes, ignored, smoothing, mix)
    arguments = (name, labels, mix, int(classes), smoothing, ignored)
    return run(choose(labels, *mix, is_table=True), draws.mixed_one_hot, *arguments, is_pass=False)


def mix(
    images: Tensor,
    partners: Tensor,
    lambdas: Tensor | None,
    boxes: Tensor | None,
    dtype: torch.dtype,
    inplace: bool = False,
) -> Tensor:
    """Blend with the partner into `dtype`, paste its box, or both: a sample with a box then has a
    λ of 1. Unless it does both, `partners` must be a permutation."""
    inplace = inplace and (lambdas is None or dtype == images.dtype)
    if lambdas is not None and boxes is not None:
        is_plain = images.ndim == 4 and images.is_contiguous()
        if inplace and is_plain and _on_cpu(images, partners, lambdas, boxes) == "numba":
            result = run("numba", mixing.blend_or_paste, images, partners, lambdas, boxes, dtype)
        else:
            unmoved = Sampling((images.shape[-2], images.shape[-1]))
            result = fused(
                images, Recipe(unmoved, partners=partners, lambdas=lambdas, pasted=boxes), dtype
            )
    elif lambdas is not None:
        name = choose(images, partners, lambdas)
        result = run(name, mixing.blend, images, partners, lambdas, dtype, inplace)
    elif boxes is not None:
        is_interleaved = memory_format(images) != torch.contiguous_format
        is_odd = boxes.shape[1] > 3 or (is_interleaved and boxes.shape[1] == images.ndim - 1)
        name = "torch" if is_odd else choose(images, partners, boxes)
        result = run(name, mixing.paste, images, partners, boxes, inplace)
    else:
        result = images if inplace else images.clone()
    return images.copy_(result) if inplace and result is not images else result


def move_masks(values: Tensor, recipe: Recipe, fill: float) -> Tensor:
    """A recipe that only moves pixels, by nearest neighbour, on values of any dtype."""
    name = _backend_for(recipe, values, fusing_backend(values))
    name = name if name == "triton" else _for_masks(values, recipe)
    return run(name, masks.nearest, values, recipe, fill)


def _for_masks(masks: Tensor, recipe: Recipe) -> str:
    # Within one sample the kernel counts in 32 bits.
    fits = masks.numel() < 2**30 * masks.shape[0]
    return _on_cpu(masks, *recipe.tensors()) if fits else "torch"


def _moves_as_images(masks: Tensor, fill: float) -> bool:
    """Triton has no kernel for a table of masks, but its kernel for images serves for some."""
    return masks.dtype in IMAGE_DTYPES and not fill and choose(masks) == "triton"


def seeded_normal(seeds: Tensor, shape: Shape, dtype: torch.dtype) -> Tensor:
    name = choose(seeds) if dtype == torch.float32 else "torch"
    return run(name, noise.seeded_normal, seeds, shape, dtype, is_pass=False)


def seeded_uniform(seeds: Tensor, shape: Shape) -> Tensor:
    return run(choose(seeds), noise.seeded_uniform, seeds, shape, is_pass=False)


def channel_means(images: Tensor) -> Tensor:
    name = "numba" if images.dtype == torch.uint8 and fusing_backend(images) == "numba" else "torch"
    return run(name, statistics.channel_means, images, is_pass=False)


def add_resampled(total: Tensor, before: Tensor, taps: Taps, weights: Tensor) -> Tensor:
    """total + Σₙ weights[n]·Mₙ S Mₙᵀ for float64 (G, C, P, C, P) tensors. May overwrite `total`."""
    name = _on_cpu(total, before, taps.weight, weights)
    return run(name, covariance.add_resampled, total, before, taps, weights, is_pass=False)


def _on_cpu(*tensors: Tensor) -> str:
    """For the kernels that Triton lacks."""
    return "numba" if choose(*tensors, is_table=True) == "numba" else "torch"
