"""The moments of one random augmented sample from a data set, read once where it can be."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache, partial

import torch
from torch import Tensor

from ..._core.errors import InvalidArgumentError, check_memory
from ..._core.tensors import convert
from ..._ops.steps import mixers
from ..estimates import DenseEstimate, Estimate, ViewsEstimate
from ..planner import Strategy
from ..refine import ErrorFloor, admit_change, refine
from ..rules.partners import Order, Partner, State, with_partners
from ..summary import Gram, Summary, mixture
from .collect import FoldSums, Transform, ViewSource, feeding, merged
from .ranks import Totals
from .reading import FOLDS, Reading, SampleBlock, Sink

_COPIES_OF_TARGET_COLUMNS = 3


class DensePool:
    """Views of the head are summed, and the chain carries their moments through the tail to the
    `estimate`. With `features` the head is the whole pipeline. Where the data passes only once,
    it gets `views` views. The sinks in `also` join the first pass."""

    def __init__(
        self,
        reading: Reading,
        plan: Strategy,
        *,
        views: int = 16,
        features: Transform | None = None,
        rough: bool = False,
        also: Sequence[Sink] = (),
    ) -> None:
        self.reading, self.plan, self._features, self._also = reading, plan, features, also
        if reading.has_fixed_partners and not reading.can_repeat:
            raise InvalidArgumentError(
                'The pairings "roll" and "flip" depend on the order in a batch, and this data is '
                "not one batch. Pass mix_batch_size."
            )
        if plan.head.mixes:
            reading.hold_partners(plan.accuracy.max_bytes)
        self._check_memory()
        self._chain, self._views = lru_cache(2)(plan.chain), plan.head_count or views
        self._rough = rough and not plan.is_exact
        self._refines_head = not plan.head_count and reading.can_repeat and not features
        self._sums: dict[int, list[Totals]] = {}
        """For each number of views: the totals of the views, and of each image's mean."""

        is_settled = plan.tail_is_exact and not self._refines_head
        found = refine(
            self._estimate, plan.accuracy, is_exact=is_settled, error_floor=self._error_floor
        )
        if len(self._sums) > 1:
            half = self._estimate(found.level, min(self._sums))
            admit_change(half, found, self._error_floor(found.level))
        self.estimate, self.views = found, max(self._sums)

    @property
    def head_totals(self) -> Totals:
        return self._sums[self.views][0]

    def summary(self, budget: int, level: int, without: int = 0) -> Summary:
        """From `budget` views and the chain at `level`, of all the data or without some folds."""
        reading, chain = self.reading, self._chain(level)
        if budget not in self._sums:
            self._pass(budget)
        if reading.has_fixed_partners and self.plan.tail and not without:
            return mixture((w, chain.carry(state).own) for w, state in self._ordered_states)
        views, means = self._sums[budget]
        state = State(merged(views, without), target_kind=reading.reader.kind)
        if chain.mixes:
            twin = (merged(means, without) if means else state.own).covariance
            count, size = self.fold_counts.population(without), reading.mix_batch_size
            state = with_partners(state, reading.pairings, count, twin=twin, batch_size=size)
        return chain.carry(state).own

    def _estimate(self, level: int, budget: int = 0) -> Estimate:
        summary = self.summary(budget or self._budget(level), level)
        return DenseEstimate(lambda: summary, summary.mean.shape[1] - self.reading.reader.width)

    def _budget(self, level: int) -> int:
        if self._refines_head:
            return self.reading.views_at(level, self.plan.accuracy)
        return self._views

    def _error_floor(self, level: int) -> ErrorFloor:
        return self.plan.error_floor(
            level, self._budget(level), max(int(self.fold_counts.population()), 2)
        )

    def _pass(self, budget: int) -> None:
        reading, head, budgets = self.reading, self.plan.head, [budget]
        if not (self.plan.head_count or reading.can_repeat or self._features):
            budgets.append(max(1, budget // 2))  # their difference stands for the error
        sums = {each: [FoldSums(reading, self._rough) for _ in range(2)] for each in budgets}
        # Each block's classes are seen before they cost memory.
        sinks: list[Sink] = [lambda _: self._check_memory()]
        for each, (views, means) in sums.items():
            source = ViewSource(reading, head, each)
            sinks.append(feeding(views.add, source.weighted, self._features))
            if head.steps and mixers(self.plan.tail):
                sinks.append(feeding(means.add, source.means))
        self.fold_counts, self._also = reading.collect([*sinks, *self._also], head.mixes), ()
        self._sums = {each: [part.totals() for part in pair] for each, pair in sums.items()}

    def _check_memory(self) -> None:
        if self._features:
            return
        reading, planner = self.reading, self.reading.planner(self.plan.accuracy)
        copies = FOLDS * reading.in_folds + 8 * reading.has_fixed_partners
        check_memory(
            f"A dense covariance of {planner.size + planner.targets:,} values, with copies,",
            planner.dense_bytes(copies),
            self.plan.accuracy.max_bytes,
            "Use smaller images, or features=, or raise max_bytes.",
        )

    @cached_property
    def _ordered_states(self) -> list[tuple[float, State]]:
        """Weighted starts for the chain, where each image has one fixed partner. Under "flip" the
        middle image of an odd batch is its own partner, so it has a state apart."""
        reading, (block,) = self.reading, self.reading.blocks(mixes=True)
        images, targets, weights = block.images.flatten(1), block.targets, block.frequencies

        def summed(at: Tensor, group: Tensor) -> Summary:
            (gram := Gram()).add(images[at], targets[at], weights[group], one_hot=False)
            return gram.summary(targets.shape[1])

        def centred(at: Tensor, summary: Summary) -> Tensor:
            return torch.cat([convert(images[at], torch.float64), targets[at]], 1) - summary.mean

        def partner(group: Tensor, own: Summary, others: Tensor) -> Partner:
            theirs, shares = summed(others, group), weights[group] / weights[group].sum()
            cross = (centred(group, own).T * shares) @ centred(others, theirs)
            return Partner(theirs, cross[None])

        rows, states = torch.arange(len(images), device=images.device), []
        is_middle = (2 * rows == len(rows) - 1) & ("flip" in reading.pairings)
        for group in (rows[~is_middle], rows[is_middle]):
            if weight := float(weights[group].sum()):
                own = summed(group, group)
                state = with_partners(
                    State(own, target_kind=reading.reader.kind),
                    reading.pairings,
                    self.fold_counts.population(),
                    partial(summed, rows, rows),
                    twin=own.covariance,
                    order=Order(group, len(rows), partial(partner, group, own)),
                )
                states.append((weight, state))
        return states


def pool_views(
    reading: Reading, plan: Strategy, views: Callable[[int], Iterable[SampleBlock]] | None = None
) -> Estimate:
    """Pooled moments as views of all the images. A caller that keeps the `views` makes them itself,
    for a number of each image's."""
    head, accuracy = plan.head, plan.accuracy
    reading.hold(accuracy.max_bytes)
    total = len(reading.example) if reading.weights is None else float(reading.weights.sum())
    reading.check_count(total)
    size, width = head.size, reading.reader.width
    check_memory(
        f"The covariance of {width:,} targets with themselves and {size:,} values, with copies,",
        8 * _COPIES_OF_TARGET_COLUMNS * width * (size + width),
        accuracy.max_bytes,
        "Use fewer targets, number the classes from 0 without gaps, or raise max_bytes.",
    )

    def fresh(budget: int) -> Iterator[SampleBlock]:
        for block in reading.blocks(head.mixes):
            yield from ViewSource(reading, head, budget).weighted(block)

    def tiles(level: int) -> Iterator[tuple[Tensor, Tensor]]:
        for block in (views or fresh)(plan.head_count or reading.views_at(level, accuracy)):
            pixels = convert(block.images, head.spec.dtype).flatten(1)
            rows = torch.cat([pixels, block.targets.to(pixels.dtype)], 1)
            yield rows[None], block.frequencies / total

    def make(level: int) -> Estimate:
        return ViewsEstimate(partial(tiles, level), size, plan.noise)

    def error_floor(level: int) -> ErrorFloor:
        return plan.error_floor(
            level, reading.views_at(level, accuracy), max(len(reading.example), 2)
        )

    return refine(make, accuracy, is_exact=plan.is_exact, error_floor=error_floor)
