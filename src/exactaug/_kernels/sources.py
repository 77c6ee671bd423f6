"""A table of source images, each with a size of its own, which may not be in memory yet."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import lru_cache
from typing import Self

import numpy as np
import torch
from torch import Tensor

from .._core.tensors import (
    Pixels,
    Shape,
    as_planes,
    convert,
    is_recording,
    kept_constant,
    memory_format,
)
from .recipe import Recipe

Bands = dict[int, Sequence[int]]
"""The first and the stop row that are needed of some sources, by their numbers."""


class Sources(ABC):
    """Images that a kernel reads, by their numbers."""

    sizes: np.ndarray
    """(N, 2), each one's height and width."""
    like: Tensor
    """A batch (N, C, H, W) that takes no memory, with the largest sides, and with the dtype that
    the images are to be converted to."""
    layout: torch.memory_format | None = None
    """That of the batch tensor that they came from, which a result keeps."""
    bytes_each = 0
    """The most memory that reading one takes. With 0 they all lie in memory already."""
    bytes_at_once = 2**24
    """How much a thread reads before it renders."""
    needs_own_thread = False
    """Whether reading does work of torch's that only the calling thread may do."""
    reads_bands = False
    """Whether it helps `read` to know which rows are needed."""

    @abstractmethod
    def read(self, numbers: Sequence[int], bands: Bands) -> list[Pixels]:
        """Outside its band an image may hold anything, and it may end below it."""

    def reduced(self, recipes: list[Recipe]) -> tuple["Sources", list[Recipe]]:
        """Smaller sources, if the user allows those, and the recipes that read them."""
        return self, recipes

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def have_one_size(self) -> bool:
        return len(self.sizes) == 1 or self.sizes.tobytes() == self.sizes[0].tobytes() * len(self)

    def planes(self, numbers: Sequence[int]) -> list[Tensor]:
        """Whole images (C, H, W), in the dtype of `like`."""
        return [convert(as_planes(each), self.like.dtype) for each in self.read(numbers, {})]

    def read_as(self, dtype: torch.dtype) -> Self:
        other = copy.copy(self)
        other.like = stand_in(self.sizes, self.like, dtype=dtype)
        other.bytes_each += other.like[0].numel() * dtype.itemsize
        return other


def stand_in(
    sizes: np.ndarray,
    like: Tensor,
    dtype: torch.dtype | None = None,
    has_gradients: bool = False,
) -> Tensor:
    """The `like` of sources of these sizes. By default it has the kind of the tensor `like`."""
    shape = (len(sizes), like.shape[-3], *sizes.max(0).tolist())
    return hollow_batch(
        shape, dtype or like.dtype, like.device, has_gradients or like.requires_grad
    )


def hollow_batch(
    shape: Shape, dtype: torch.dtype, device: torch.device, has_gradients: bool
) -> Tensor:
    """A batch that takes no memory."""
    if has_gradients and dtype.is_floating_point:
        return torch.zeros((), dtype=dtype, device=device, requires_grad=True).expand(shape)
    return (_zeros if is_recording() else _kept_zeros)(shape, dtype, device)


def _zeros(shape: Shape, dtype: torch.dtype, device: torch.device) -> Tensor:
    return kept_constant(0, dtype, device, None).expand(shape)


_kept_zeros = lru_cache(maxsize=256)(_zeros)


class InMemory(Sources):
    """Tensors (C, H, W) with the same channels, dtype and device."""

    def __init__(self, images: Sequence[Tensor], layout: torch.memory_format | None = None) -> None:
        self._images = images
        self.layout = layout
        self.sizes = np.array([each.shape[1:] for each in images])
        has_gradients = any([each.requires_grad for each in images])  # noqa: C419
        self.like = stand_in(self.sizes, images[0], has_gradients=has_gradients)

    @staticmethod
    def of(batch: Tensor) -> "InMemory":
        return InMemory(batch.unbind(), memory_format(batch))

    def read(self, numbers: Sequence[int], bands: Bands) -> list[Pixels]:
        return [self._images[number] for number in numbers]


class SelectedSources(Sources):
    """Those at `numbers` among the images of several `parts`, which are counted one after another.
    They are read in a dtype that holds them all."""

    def __init__(self, parts: Sequence[Sources], numbers: np.ndarray | None = None) -> None:
        self.layout = parts[0].layout
        chosen = np.arange(sum(map(len, parts))) if numbers is None else numbers
        self.sizes = np.concatenate([part.sizes for part in parts])[chosen]
        # A selection of selections reads their parts itself, so that depth costs nothing.
        origins: list[tuple[Sources, int]] = []
        for part in parts:
            if isinstance(part, SelectedSources):
                origins += part._origins
            else:
                origins += [(part, number) for number in range(len(part))]
        self._origins: list[tuple[Sources, int]] = [origins[at] for at in chosen.tolist()]

        dtypes = {part.like.dtype for part in parts}
        widest = torch.float64 if torch.float64 in dtypes else torch.float32
        self.like = stand_in(
            self.sizes,
            parts[0].like,
            dtype=dtypes.pop() if len(dtypes) == 1 else widest,
            has_gradients=any(part.like.requires_grad for part in parts),
        )
        converted_bytes = self.like[0].numel() * self.like.itemsize
        self.bytes_each = max(
            part.bytes_each + converted_bytes * (part.like.dtype != self.like.dtype)
            for part in parts
        )
        limits = [part.bytes_at_once for part in parts if part.bytes_each]
        self.bytes_at_once = min(limits, default=Sources.bytes_at_once)
        self.needs_own_thread = any(part.needs_own_thread for part in parts)
        self.reads_bands = any(part.reads_bands for part in parts)

    def read(self, numbers: Sequence[int], bands: Bands) -> list[Pixels]:
        wanted_of: dict[Sources, dict[int, int]] = {}
        for number in numbers:
            part, own_number = self._origins[number]
            wanted_of.setdefault(part, {})[number] = own_number
        found: dict[int, Pixels] = {}
        for part, wanted in wanted_of.items():
            own_numbers = list(wanted.values())
            own_bands = {}
            # An image that is selected twice may be wanted in two bands.
            if bands and len(set(own_numbers)) == len(own_numbers):
                own_bands = {own_number: bands[number] for number, own_number in wanted.items()}
            found.update(zip(wanted, part.read(own_numbers, own_bands), strict=True))
        return [found[number] for number in numbers]
