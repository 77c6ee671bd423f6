"""A table of source images, each with a size of its own, which may not be in memory yet."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor

from .._core.tensors import Pixels, as_planes, convert, kept_constant, memory_format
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
    channels: int | None = None,
    dtype: torch.dtype | None = None,
    has_gradients: bool = False,
) -> Tensor:
    """The `like` of sources of these sizes. By default it has the kind of the tensor `like`."""
    dtype = dtype or like.dtype
    has_gradients = (has_gradients or like.requires_grad) and dtype.is_floating_point
    value = kept_constant(0, dtype, like.device, None)
    if has_gradients:
        value = torch.zeros_like(value, requires_grad=True)
    return value.expand(len(sizes), channels or like.shape[-3], *sizes.max(0).tolist())


class InMemory(Sources):
    """Tensors (C, H, W) with the same channels, dtype and device."""

    def __init__(self, images: Sequence[Tensor], layout: torch.memory_format | None = None) -> None:
        self._images, self.layout = images, layout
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
        self._parts, self.layout = parts, parts[0].layout
        owners = np.arange(len(parts)).repeat([len(part) for part in parts])
        own_numbers = np.concatenate([np.arange(len(part)) for part in parts])
        chosen = slice(None) if numbers is None else numbers
        self._owners, self._own_numbers = owners[chosen].tolist(), own_numbers[chosen].tolist()
        self.sizes = np.concatenate([part.sizes for part in parts])[chosen]
        dtypes = {part.like.dtype for part in parts}
        widest = torch.float64 if torch.float64 in dtypes else torch.float32
        self.like = stand_in(
            self.sizes,
            parts[0].like,
            dtype=dtypes.pop() if len(dtypes) == 1 else widest,
            has_gradients=any(part.like.requires_grad for part in parts),
        )
        are_converted = any(part.like.dtype != self.like.dtype for part in parts)
        converted_bytes = self.like[0].numel() * self.like.itemsize * are_converted
        self.bytes_each = max(part.bytes_each for part in parts) + converted_bytes
        self.bytes_at_once = min(part.bytes_at_once for part in parts)
        self.needs_own_thread = any(part.needs_own_thread for part in parts)
        self.reads_bands = any(part.reads_bands for part in parts)

    def read(self, numbers: Sequence[int], bands: Bands) -> list[Pixels]:
        found: dict[int, Pixels] = {}
        for owner in {self._owners[number] for number in numbers}:
            wanted = [number for number in numbers if self._owners[number] == owner]
            own = [self._own_numbers[number] for number in wanted]
            # An image that is selected twice may be wanted in two bands.
            has_bands = bands and len(set(own)) == len(own)
            own_bands = {self._own_numbers[n]: bands[n] for n in wanted} if has_bands else {}
            found.update(zip(wanted, self._parts[owner].read(own, own_bands), strict=True))
        return [found[number] for number in numbers]
