"""A batch on its way through a pipeline, with everything that travels beside the images."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._errors import DimensionMismatchError, InvalidArgumentError
from .._labels import check_rows, map_tensors
from .._pixels import IMAGE_DTYPES, Shape, convert, memory_format, working_dtype


class Frame(NamedTuple):
    """What a stage knows of a batch before it sees the pixels. `dtype` is the working one."""

    shape: Shape
    dtype: torch.dtype
    device: torch.device

    @staticmethod
    def of(images: Tensor) -> "Frame":
        return Frame(tuple(images.shape[1:]), working_dtype(images.dtype), images.device)


class Companion(NamedTuple):
    """A tensor that follows the images' geometry. A mask's values are moved, never blended."""

    values: Tensor
    is_mask: bool


class Batch(NamedTuple):
    """Between stages the images are in their own dtype while no arithmetic has touched them, and
    in float32 or float64 after it, so that they are rounded once.

    `last_dtype` is set for the last stage alone, which may write it directly. `overwrite` is True
    for scratch memory, False for memory that is read again, and None for the caller's own, which
    only `inplace=True` releases.
    """

    images: Tensor
    labels: Any = None
    companions: tuple[Companion, ...] = ()
    mask_fill: float = 0
    last_dtype: torch.dtype | None = None
    overwrite: bool | None = False

    @property
    def shape(self) -> Shape:
        return tuple(self.images.shape[1:])

    @property
    def result_dtype(self) -> torch.dtype:
        return self.last_dtype or working_dtype(self.images.dtype)

    def holding(self, images: Tensor) -> "Batch":
        """The batch with freshly allocated images, which later stages may overwrite."""
        if images is self.images:
            return self
        return self._replace(images=images, overwrite=not images.requires_grad)


def gather_companions(aligned: Any, masks: Any, images: Tensor, single: bool) -> list[Companion]:
    """Every tensor in `aligned` and `masks`, checked. `images` has its batch axis already."""
    found = []
    for name, nest in (("aligned", aligned), ("masks", masks)):
        for tensor in _leaves(name, nest):
            values = tensor[None] if single else tensor
            check_rows(name, values, images.shape[0])
            is_mask = name == "masks" or tensor.dtype not in IMAGE_DTYPES
            found.append(Companion(values, is_mask))
    return found


def _leaves(name: str, nest: Any) -> list[Tensor]:
    if nest is None:
        return []
    if isinstance(nest, Tensor):
        return [nest]
    if not isinstance(nest, (Mapping, list, tuple)):
        raise InvalidArgumentError(
            f"{name} holds a {type(nest).__name__}. Pass a tensor, or a dict or list of tensors."
        )
    items = nest.values() if isinstance(nest, Mapping) else nest
    return [leaf for item in items for leaf in _leaves(name, item)]


def check_companion(stage: str, companion: Companion, shape: Shape, axes: int) -> None:
    """The last `axes` sides must be the images'."""
    sides = tuple(companion.values.shape[1:])
    if len(sides) < axes or sides[-axes:] != shape[-axes:]:
        raise DimensionMismatchError(
            f"{stage} got {'a mask' if companion.is_mask else 'an aligned tensor'} of shape "
            f"{sides} for each image of shape {shape}. Their last {axes} sides must agree."
        )


def hand_back(result: Tensor, given: Tensor, dtype: torch.dtype, may_alias: bool = False) -> Tensor:
    """`result` in `dtype` and in the memory format of `given`, and never `given` itself."""
    layout = memory_format(given) if result.ndim == given.ndim else torch.contiguous_format
    result = convert(result, dtype)
    if result is given:
        return result if may_alias else result.clone(memory_format=layout)
    return result.contiguous(memory_format=layout)


def restore_companions(
    nests: tuple[Any, Any], given: list[Companion], results: tuple[Companion, ...], single: bool
) -> tuple[Any, Any]:
    """The results, in the structure that `aligned` and `masks` came in."""
    if nests[0] is None and nests[1] is None:
        return nests
    finished = [
        hand_back(result.values, original.values, original.values.dtype)
        for result, original in zip(results, given, strict=True)
    ]
    return map_tensors(lambda _: finished.pop(0)[0] if single else finished.pop(0), nests)
