"""A data set as the pooled moments read it: its targets, its folds and the other ranks' shards."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import Any, Protocol

import torch
from torch import Tensor

from ..._core.checks import integer
from ..._core.errors import InvalidArgumentError, warn
from ..._ops.operation import Spec
from ..._stages.base import Stage
from ..planner import Plan, plan_pooled
from ..refine import Accuracy
from ..rules.mixing import ORDERED_PAIRINGS
from ..targets import TargetReader
from .batches import Batches, Block, rows_for
from .collect import FOLDS, Collector, Totals, folds_of
from .ranks import Ranks


class Sink(Protocol):
    def add(self, block: Block, targets: Tensor, folds: Tensor) -> None: ...


class Reading:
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
        in_folds: bool = False,
        needs_targets: bool = False,
        is_shuffled: bool = False,
    ) -> None:
        self.pairings, self.in_folds = {mixer.pairing for mixer in stage._mixers()}, in_folds
        self.ranks = None if process_group is None else Ranks(process_group)
        self.mix_batch_size, self._is_shuffled = mix_batch_size, is_shuffled
        with self.ranks.together() if self.ranks else nullcontext():
            if mix_batch_size is not None:
                integer("mix_batch_size", mix_batch_size, 1)
            self.reader = TargetReader(stage._mixers(), num_classes)
            self.data = Batches(images, targets, weights)
            if needs_targets and self.data.first and self.data.first[1] is None:
                raise InvalidArgumentError(
                    "targets is missing. Pass it, or an iterable of (images, targets) batches."
                )
        first = self.data.first
        self.example = self.ranks.example(first and first[0]) if self.ranks else self.data.example()
        self.spec = Spec.of(self.example)
        self.steps = stage._steps(self.spec)
        self.has_fixed_partners = not mix_batch_size and bool(self.pairings & {*ORDERED_PAIRINGS})
        if self.can_repeat:
            self._survey_targets()
        self.fold_weights, self.fold_counts = [0.0] * FOLDS, [0.0] * FOLDS

    @property
    def can_repeat(self) -> bool:
        return self.data.in_memory and not self.ranks

    def plan(self, accuracy: Accuracy, **needs: bool) -> Plan:
        needs["has_fixed_partners"] = self.has_fixed_partners
        return plan_pooled(self.steps, self.spec, self.reader.width, accuracy, **needs)

    def hold(self, max_bytes: int) -> None:
        self.data.hold(max_bytes)
        self.example = self.data.example()
        self._survey_targets()

    def _survey_targets(self) -> None:
        if self.data.first and (targets := self.data.first[1]) is not None:
            self.reader.survey(targets)

    def blocks(self, mixes: bool = False) -> Iterator[tuple[Block, Tensor, Tensor]]:
        """Each block, its dense targets, and its rows' folds as bit masks. `mixes` asks for blocks
        that can serve as the batch that partners come from."""
        rows = rows_for(self.example)
        if mixes:
            rows = len(self.example) if self.data.in_memory else max(rows, self.mix_batch_size or 0)
        for number, block in enumerate(self.data.blocks(rows)):
            if mixes and number == 1 and not self._is_shuffled:
                warn(
                    f"Here mixing is sampled, and in a stream takes its partners from within "
                    f"{rows} consecutive samples. Shuffle the stream, or pass one tensor.",
                )
            count, device = len(block.images), block.images.device
            if block.targets is None:
                targets = torch.zeros(count, 0, dtype=torch.float64, device=device)
            else:
                targets = self.reader.dense(block.targets, block.start)
            folds = folds_of(block.start, count) * self.in_folds
            yield block, targets, (1 << folds).to(device)

    def collect(self, sinks: list[Sink], check: Callable[[], None], mixes: bool) -> None:
        """Pass over the data once. `check` sees each block's classes before they cost memory."""
        weights, counts = (torch.zeros(FOLDS, dtype=torch.float64, device="cpu") for _ in range(2))
        with self.ranks.together() if self.ranks else nullcontext():
            for block, targets, folds in self.blocks(mixes):
                check()
                for sink in sinks:
                    sink.add(block, targets, folds)
                own = targets.new_ones(len(folds)) if block.weights is None else block.weights
                numbers = folds.log2().round().long().cpu()
                weights.index_add_(0, numbers, own.detach().cpu())
                counts.index_add_(0, numbers, (own > 0).double().cpu())
        self.fold_weights, self.fold_counts = weights.tolist(), counts.tolist()
        if self.ranks:
            self.ranks.agree_on_targets(self.reader, self.data.first is not None)
            self.fold_weights = self.ranks.add(self.fold_weights)
            self.fold_counts = self.ranks.add(self.fold_counts)
        self.check_count(self.population())

    def totals(self, collector: Collector) -> tuple[Totals, Totals]:
        """Those of its views and of its means, over all the ranks."""
        views, means = collector.totals()
        if not self.ranks:
            return views, means
        return self.ranks.merge(views, self.spec.device), self.ranks.merge(means, self.spec.device)

    def check_count(self, count: float) -> None:
        if not count:
            raise InvalidArgumentError("sample_weight is zero for every image. Give some a weight.")
        if self.pairings and (self.mix_batch_size or 0) > count:
            raise InvalidArgumentError(
                f"mix_batch_size is {self.mix_batch_size} but there are only {count:,.0f} samples. "
                "Pass a size that makes a full batch."
            )

    def weight(self, without: int | None = None) -> float:
        return sum(each for fold, each in enumerate(self.fold_weights) if fold != without)

    def population(self, without: int | None = None) -> float:
        """How many samples partners are drawn from. Weights count as frequencies."""
        rows = sum(each for fold, each in enumerate(self.fold_counts) if fold != without)
        return max(self.weight(without), rows)

    def views_at(self, level: int, first_level: int) -> int:
        """Views of each image at a level of refinement: with many images, fewer do."""
        return level // min(first_level, 1 << (len(self.example) // 256).bit_length())
