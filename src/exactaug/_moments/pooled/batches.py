"""Images and targets as they are accumulated: checked, and cut into blocks of a fixed size."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..._core.errors import (
    DimensionMismatchError,
    EmptyInputError,
    InvalidArgumentError,
    TooLargeError,
)
from ..._core.labels import are_indices, as_labels, check_rows
from ..._core.tensors import as_images, check_finite, check_images, on_host


class Block(NamedTuple):
    """Consecutive rows from `start` on. `targets` are as they were given."""

    images: Tensor
    targets: Tensor | None
    weights: Tensor | None
    start: int


class Batches:
    """A tensor with its targets, which can be read again, or an iterable of batches, read once."""

    def __init__(self, images: Any, targets: Any, weights: Any = None) -> None:
        images = as_images(images)
        self.weights = None if weights is None else _read_weights(weights)
        self.in_memory = isinstance(images, Tensor)
        if self.in_memory:
            batches: Iterator[Any] = iter(
                [(images, targets)] if len(images.shape) and len(images) else []
            )
        elif isinstance(images, (str, bytes)) or not _can_iterate(images):
            raise InvalidArgumentError(
                f"images is of type {type(images).__name__}. Pass a tensor, batch first, or an "
                "iterable of (images, targets) batches."
            )
        elif targets is not None:
            raise InvalidArgumentError(
                "targets came beside an iterable of batches. Pass one tensor of images, or put the "
                "targets into the batches, as (images, targets)."
            )
        else:
            batches = iter(images)
        self._batches = filter(None, map(_read_batch, batches))
        self.first = next(self._batches, None)
        self._ahead: list[Pair] = []

    def example(self) -> Tensor:
        if self.first is None:
            raise EmptyInputError("images has no samples. Pass at least one.")
        return self.first[0]

    def peek(self, rows: int) -> tuple[Tensor, int | None]:
        """The first `rows` images, and the number of all if there are no more than that."""
        if self.in_memory:
            return self.example()[:rows], len(self.example())
        self.first = self.first and _copied(self.first)
        while (seen := len(self.example()) + sum(len(each[0]) for each in self._ahead)) <= rows:
            if (batch := next(self._batches, None)) is None:
                break
            _check_alike(batch, self.first or batch)
            self._ahead.append(_copied(batch))
        images = torch.cat([self.example()[:rows], *[each[0] for each in self._ahead]])
        return images[:rows], seen if seen <= rows else None

    def hold(self, max_bytes: int) -> None:
        """Read a stream into memory."""
        if self.in_memory:
            return
        blocks, used = [], 0
        for block in self.blocks(rows_for(self.example())):
            blocks.append(_copied(block[:2]))
            used += 2 * block.images.nbytes
            if used > max_bytes:
                raise TooLargeError(
                    "These samples are too large for a dense covariance, so the batches must be "
                    "kept, and they pass max_bytes. Use fewer or smaller images."
                )
        self.first, self.in_memory = _joined(blocks), True

    def blocks(self, rows: int) -> Iterator[Block]:
        """The same blocks, however the rows came batched."""
        start = 0
        for images, targets in self._cut(rows):
            check_finite("images", images, start)
            weights = None
            if self.weights is not None:
                weights = self.weights[start : start + len(images)].to(images.device)
                self._check_weight_count(len(weights) == len(images))
            yield Block(images, targets, weights, start)
            start += len(images)
        self._check_weight_count(self.weights is None or len(self.weights) == start)

    def _check_weight_count(self, agrees: bool) -> None:
        if not agrees and self.weights is not None:
            raise DimensionMismatchError(
                f"sample_weight has {len(self.weights)} values, which is not the number of images. "
                "Pass one for each."
            )

    def _cut(self, rows: int) -> Iterator["Pair"]:
        if self.first is None:
            return
        pending: list[Pair] = []
        waiting = 0
        for images, targets in itertools.chain([self.first], _draining(self._ahead), self._batches):
            _check_alike((images, targets), self.first)
            start = 0
            while start < len(images):
                stop = min(start + rows - waiting, len(images))
                piece = (images[start:stop], None if targets is None else targets[start:stop])
                waiting, start = waiting + stop - start, stop
                if waiting == rows or self.in_memory:
                    yield _joined([*pending, piece])
                    pending, waiting = [], 0
                else:
                    pending.append(_copied(piece))
        if pending:
            yield _joined(pending)


Pair = tuple[Tensor, Tensor | None]


def rows_for(example: Tensor) -> int:
    """Rows in a block: few enough for the cache, and a multiple of the five folds."""
    return 5 * min(max(2**22 // math.prod(example.shape[1:]), 8), 1024)


def _copied(batch: Pair) -> Pair:
    """A loader may fill the same memory again."""
    return batch[0].clone(), None if batch[1] is None else batch[1].clone()


def _draining(batches: list[Pair]) -> Iterator[Pair]:
    while batches:
        yield batches.pop(0)


def _can_iterate(images: Any) -> bool:
    return isinstance(images, Iterable) or hasattr(images, "__getitem__")


def _read_batch(batch: Any) -> Pair | None:
    if isinstance(batch, (tuple, list)) and len(batch) in (1, 2):
        images, targets = as_images(batch[0]), batch[1] if len(batch) == 2 else None
    elif isinstance(batch, (Tensor, np.ndarray)):
        images, targets = as_images(batch), None
    else:
        raise InvalidArgumentError(
            f"A batch is of type {type(batch).__name__}. Yield (images, targets), or images alone."
        )
    if isinstance(images, Tensor) and images.shape[:1] == (0,):
        return None
    check_images(images)
    images = on_host(images)
    if targets is not None:
        targets = as_labels("targets", targets).to(images.device)
        check_rows("targets", targets, len(images))
    return images, targets


def _check_alike(batch: Pair, first: Pair) -> None:
    def describe(images: Tensor, targets: Tensor | None) -> str:
        if targets is None:
            return f"{images.dtype} samples of shape {tuple(images.shape[1:])} without targets"
        kind = (
            "class indices"
            if are_indices(targets)
            else f"targets of shape {tuple(targets.shape[1:])}"
        )
        return f"{images.dtype} samples of shape {tuple(images.shape[1:])} with {kind}"

    if describe(*batch) != describe(*first):
        raise DimensionMismatchError(
            f"The first batch has {describe(*first)}, and a later one {describe(*batch)}. "
            "Keep the batches alike."
        )


def _joined(pieces: Sequence[Pair]) -> Pair:
    if len(pieces) == 1:
        return pieces[0]
    targets = [piece[1] for piece in pieces if piece[1] is not None]
    return torch.cat([piece[0] for piece in pieces]), torch.cat(targets) if targets else None


def _read_weights(weights: Any) -> Tensor:
    weights = on_host(as_labels("sample_weight", weights)).detach().double()
    if weights.ndim != 1 or not (weights.isfinite() & (weights >= 0)).all():
        raise InvalidArgumentError(
            "sample_weight must hold one finite number of at least 0 for each image."
        )
    return weights
