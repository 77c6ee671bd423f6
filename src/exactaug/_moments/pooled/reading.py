"""A data set as it is pooled: checked, cut into blocks of a fixed size, and dealt out to folds."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..._core.checks import integer
from ..._core.errors import (
    DimensionMismatchError,
    EmptyInputError,
    InvalidArgumentError,
    TooLargeError,
)
from ..._core.labels import are_indices, as_labels, check_rows
from ..._core.tensors import as_images, check_finite, check_images, on_host
from ..._ops.operation import Spec
from ..._stages.base import Stage
from ..planner import Planner, Strategy
from ..refine import Accuracy
from ..rules.partners import ORDERED_PAIRINGS
from ..saturation import sampled_steps
from ..targets import TargetReader
from .drift import Drift
from .ranks import Ranks

FOLDS = 5
# A value that is held for mixing is also converted, mixed and summed.
_BYTES_TO_MIX = 64
Pair = tuple[Tensor, Tensor | None]


class SampleBlock(NamedTuple):
    """Images or views of them, each with its dense target, its weight (None: 1), and the folds of
    the images in it as a bit mask. `start` is the place of the first in the data."""

    images: Tensor
    targets: Tensor
    weights: Tensor | None
    folds: Tensor
    start: int = 0

    @property
    def frequencies(self) -> Tensor:
        return self.targets.new_ones(len(self.folds)) if self.weights is None else self.weights


Sink = Callable[[SampleBlock], None]


class FoldCounts(NamedTuple):
    """What a pass found in each fold: the weight, and the number of rows that have any.
    `without` is a bit mask of folds."""

    weights: list[float]
    counts: list[float]

    def weight(self, without: int = 0) -> float:
        return sum(each for fold, each in enumerate(self.weights) if not without >> fold & 1)

    def population(self, without: int = 0) -> float:
        """How many samples partners are drawn from. Weights count as frequencies."""
        rows = sum(each for fold, each in enumerate(self.counts) if not without >> fold & 1)
        return max(self.weight(without), rows)


class Reading:
    """A tensor with its targets, which can be read again, or an iterable of batches, read once.

    `first` is this rank's first batch, if it has one. `example` is its images, or else a blank
    sample like those of the other ranks. `folds` takes a block's first row, images and targets, and
    gives each row's fold. `progress` is told how many rows a pass has finished. With
    `needs_targets`, a row whose label is ignored has no weight.
    """

    def __init__(
        self,
        stage: Stage,
        images: Any,
        targets: Any,
        *,
        weights: Any = None,
        num_classes: int | None = None,
        mix_batch_size: int | None = None,
        process_group: Any = None,
        folds: Callable[[int, Tensor, Tensor | None], Tensor] | None = None,
        progress: Callable[[int], None] = lambda done: None,
        needs_targets: bool = False,
        is_shuffled: bool = False,
    ) -> None:
        self.pairings = {mixer.pairing for mixer in stage._mixers()}
        self._folds, self.in_folds, self.progress = folds, folds is not None, progress
        self.mix_batch_size, self._is_shuffled = mix_batch_size, is_shuffled
        self.has_fixed_partners = not mix_batch_size and bool(self.pairings & {*ORDERED_PAIRINGS})
        self.ranks, self._needs_targets = Ranks(process_group), needs_targets
        with self.ranks.together():
            if mix_batch_size is not None:
                integer("mix_batch_size", mix_batch_size, 1)
            self.reader = TargetReader(stage._mixers(), num_classes)
            self.weights = None if weights is None else _read_weights(weights)
            self.in_memory = isinstance(images := as_images(images), Tensor)
            self._batches = _alike(filter(None, map(_read_batch, _batches_of(images, targets))))
            self.first = next(self._batches, None)
            if needs_targets and self.first and self.first[1] is None:
                raise InvalidArgumentError(
                    "targets is missing. Pass it, or an iterable of (images, targets) batches."
                )
        self._take_example()
        self.spec = Spec.of(self.example)
        self.steps = sampled_steps(stage, self.example, has_more=not self.can_repeat)

    def _take_example(self) -> None:
        images, targets = self.first or (None, None)
        own = None if images is None else (images.shape[1:], images.dtype)
        if not (kind := self.ranks.agreed(own, "samples' shape or dtype")):
            where = " on any rank" * bool(self.ranks)
            raise EmptyInputError(f"images has no samples{where}. Pass at least one.")
        if images is None:
            images = torch.zeros(1, *kind[0], dtype=kind[1], device=self.ranks.device)
        self.example = images
        if self.can_repeat and targets is not None:
            self.reader.survey(targets)

    @property
    def can_repeat(self) -> bool:
        return self.in_memory and not self.ranks

    def planner(self, accuracy: Accuracy) -> Planner:
        return Planner(self.steps, self.spec, accuracy, self.reader.width)

    def plan(self, accuracy: Accuracy, needs_matrix: bool = False) -> Strategy:
        return self.planner(accuracy).pooled(self.has_fixed_partners, needs_matrix)

    def peek(self, rows: int) -> tuple[Tensor, int | None]:
        """The first `rows` images, and the number of all if there are no more than that."""
        if self.first and not self.in_memory and (count := len(self.example)) <= rows:
            pieces = [_copied(self.first)]
            while count <= rows and (batch := next(self._batches, None)):
                pieces.append(_copied(batch))
                count += len(batch[0])
            self.example, _ = self.first = _joined(pieces)
        count = len(self.example)
        return self.example[:rows], count if self.in_memory or count <= rows else None

    def hold(self, max_bytes: int) -> None:
        """Read a stream into memory."""
        if self.peek(max_bytes // (2 * self.example[0].nbytes))[1] is None:
            raise TooLargeError(
                "These samples are too large for a dense covariance, so the batches must be "
                "kept, and they pass max_bytes. Use fewer or smaller images."
            )
        if not self.in_memory:
            self.in_memory = True
            self._take_example()

    def hold_partners(self, max_bytes: int) -> None:
        """Views mix within a block, so a stream becomes one block if there is room for that."""
        if self.ranks or self._is_shuffled:
            return
        if self.peek(max_bytes // (_BYTES_TO_MIX * self.example[0].numel()))[1]:
            self.hold(max_bytes)

    def collect(self, sinks: Sequence[Sink], mixes: bool = False) -> FoldCounts:
        """The one pass over the data: each block goes to each of the `sinks` in turn."""
        found = torch.zeros(FOLDS, 2, dtype=torch.float64, device="cpu")
        drift = Drift() if mixes and not (self.can_repeat or self._is_shuffled) else None
        with self.ranks.together():
            for block in self.blocks(mixes):
                if drift:
                    drift.add(block.images, block.targets)
                for sink in sinks:
                    sink(block)
                own, numbers = block.frequencies.detach(), block.folds.log2().round().long()
                found.index_add_(0, numbers.cpu(), torch.stack([own, own.sign()], 1).cpu())
        if drift:
            reduce(Drift.merge, self.ranks.gather(drift))
        reader = self.reader
        kind = self.first and (reader.kind, 0 if reader.kind == "indices" else reader.width)
        reader.kind = self.ranks.agreed(kind, "targets' kind or width")[0]
        reader.width = max(self.ranks.gather(reader.width))
        fold_counts = FoldCounts(*map(self.ranks.add, found.T.tolist()))
        self.check_count(fold_counts.population())
        return fold_counts

    def blocks(self, mixes: bool = False) -> Iterator[SampleBlock]:
        """The same blocks, however the rows came batched. `mixes` asks for blocks that can serve as
        the batch that partners come from."""
        rows, start = rows_for(self.example), 0
        if mixes:
            rows = len(self.example) if self.in_memory else max(rows, self.mix_batch_size or 0)
        for images, given in self._cut(rows):
            count, device, weights = len(images), images.device, self.weights
            check_finite("images", images, start)
            if weights is not None:
                weights = weights[start : start + count].to(device)
                self._check_weight_count(len(weights) == count)
            none = torch.zeros(count, 0, dtype=torch.float64, device=device)
            targets = none if given is None else self.reader.dense(given, start)
            if self._needs_targets and self.reader.kind == "indices" and targets.sum() < count:
                weights = targets.sum(1) * (1 if weights is None else weights)
            folds = torch.ones(count).long()
            folds = (
                folds << self._folds(start, images, given).to(folds.device)
                if self._folds
                else folds
            )
            yield SampleBlock(images, targets, weights, folds.to(device), start)
            self.progress(start := start + count)
        self._check_weight_count(self.weights is None or len(self.weights) == start)

    def _check_weight_count(self, agrees: bool) -> None:
        if not agrees and self.weights is not None:
            raise DimensionMismatchError(
                f"sample_weight has {len(self.weights)} values, which is not the number of images. "
                "Pass one for each."
            )

    def _cut(self, rows: int) -> Iterator[Pair]:
        pending: list[Pair] = []
        waiting = 0
        for images, targets in itertools.chain(filter(None, [self.first]), self._batches):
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

    def check_count(self, count: float) -> None:
        if not count:
            raise InvalidArgumentError("sample_weight is zero for every image. Give some a weight.")
        if self.pairings and (self.mix_batch_size or 0) > count:
            raise InvalidArgumentError(
                f"mix_batch_size is {self.mix_batch_size} but there are only {count:,.0f} samples. "
                "Pass a size that makes a full batch."
            )

    def views_at(self, level: int, accuracy: Accuracy) -> int:
        """Views of each image at a level of refinement: with many images, fewer do."""
        return level // min(accuracy.levels()[0], 1 << (len(self.example) // 256).bit_length())


def rows_for(example: Tensor) -> int:
    """Rows in a block: few enough for the cache, and a multiple of the five folds."""
    return FOLDS * min(max(2**22 // math.prod(example.shape[1:]), 8), 1024)


def _copied(batch: Pair) -> Pair:
    """A loader may fill the same memory again."""
    return batch[0].clone(), None if batch[1] is None else batch[1].clone()


def _batches_of(images: Any, targets: Any) -> Iterable[Any]:
    if isinstance(images, Tensor):
        return [(images, targets)] if images.ndim and len(images) else []
    can_iterate = isinstance(images, Iterable) or hasattr(images, "__getitem__")
    if isinstance(images, (str, bytes)) or not can_iterate:
        raise InvalidArgumentError(
            f"images is of type {type(images).__name__}. Pass a tensor, batch first, or an "
            "iterable of (images, targets) batches."
        )
    if targets is not None:
        raise InvalidArgumentError(
            "targets came beside a list or an iterable, which is read as batches. Stack the images "
            "into one tensor (N, C, H, W), or put the targets into batches (images, targets)."
        )
    return images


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


def _alike(batches: Iterable[Pair]) -> Iterator[Pair]:
    def describe(images: Tensor, targets: Tensor | None) -> str:
        samples = f"{images.dtype} samples of shape {tuple(images.shape[1:])}"
        if targets is None:
            return f"{samples} without targets"
        kind = f"targets of shape {tuple(targets.shape[1:])}"
        return f"{samples} with {'class indices' if are_indices(targets) else kind}"

    first = None
    for batch in batches:
        first = first or describe(*batch)
        if (later := describe(*batch)) != first:
            raise DimensionMismatchError(
                f"The first batch has {first}, and a later one {later}. Keep the batches alike."
            )
        yield batch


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
