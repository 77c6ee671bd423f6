"""The moments of one random augmented sample from a data set, read once where it can be."""

from collections.abc import Iterator
from functools import cache, lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from ..._core.errors import InvalidArgumentError, check_memory
from ..._core.tensors import convert
from ..._ops.steps import mixers
from ..estimates import DenseEstimate, Estimate, ViewsEstimate
from ..planner import Plan, dense_bytes, largest_size
from ..refine import Accuracy, Refined, change, exactly, refine
from ..rules.chain import Chain
from ..rules.mixing import Partner, State, random_shares
from ..summary import Summary, mixture
from .collect import FOLDS, Collector, Totals, Transform, ViewSource
from .fixed_partners import ordered_starts
from .reading import Reading, Sink

_COPIES_OF_TARGET_COLUMNS = 3


def merged(totals: Totals, without: int | None = None) -> Summary:
    """The moments of all rows, or of those in which no image of one fold has a part."""
    mask = 0 if without is None else 1 << without
    parts = [part for key, part in totals.items() if not key & mask] or [*totals.values()]
    if len(parts) == 1:
        return parts[0][1]
    # Unlike `mixture`, which streams its parts, this makes just one new matrix.
    means = torch.cat([summary.mean for _, summary in parts])
    shares = means.new_tensor([weight for weight, _ in parts])
    shares /= shares.sum()
    offsets = means - (mean := shares @ means)
    covariance = ((offsets.T * shares) @ offsets)[None]
    for share, (_, summary) in zip(shares.tolist(), parts, strict=True):
        covariance.add_(summary.covariance, alpha=share)
    return Summary(mean[None], covariance)


class Start(NamedTuple):
    """What the chain starts from: the head's views, and their mean for each image."""

    views: Totals
    means: Totals


class DensePool:
    """Views of the head are summed, and the chain carries their moments through the tail.

    With `features` the head is the whole pipeline. Whatever is put in `also` joins the first pass.
    """

    def __init__(
        self,
        reading: Reading,
        plan: Plan,
        accuracy: Accuracy,
        *,
        views: int = 16,
        features: Transform | None = None,
        may_be_rough: bool = False,
    ) -> None:
        self.reading, self.accuracy, self.views, self.features = reading, accuracy, views, features
        self.head, self.tail, self.is_ordered = plan.head, plan.tail, reading.has_fixed_partners
        if self.is_ordered and not reading.can_repeat:
            raise InvalidArgumentError(
                'The pairings "roll" and "flip" depend on the order in a batch, and this data is '
                "not one batch. Pass mix_batch_size."
            )
        self.check_memory()
        self._chain = lru_cache(2)(lambda level: plan.chain(level, reading.reader.kind))
        self.head_count = self.head.exact_count(views if features else accuracy.max_nodes)
        self.is_exact = self.head_count is not None and self._chain(1).is_exact
        self._refines_head = self.head_count is None and reading.can_repeat and not features
        self.rough = may_be_rough and not self.is_exact
        self.also: list[Sink] = []
        self._starts: dict[int, Start] = {}
        self._ordered_starts = cache(lambda: ordered_starts(reading, reading.pairings))

    def check_memory(self) -> None:
        if self.features:
            return
        steps, spec, width = self.reading.steps, self.reading.spec, self.reading.reader.width
        check_memory(
            f"A dense covariance of {largest_size(steps, spec) + width:,} values, with copies,",
            dense_bytes(steps, spec, width, FOLDS * self.reading.in_folds + 8 * self.is_ordered),
            self.accuracy.max_bytes,
            "Use smaller images, or features=, or raise max_bytes.",
        )

    def refined(self) -> Refined:
        def make(level: int) -> Estimate:
            return self._estimate(self.summary(level))

        if self._chain(1).is_exact and not self._refines_head:
            found = exactly(make(1), 1)
        else:
            found = refine(make, self.accuracy.levels(), self.accuracy.rtol, doubt=self._doubt)
        if len(self._starts) == 1:
            return found
        # The data passed only once, so half as many views were summed beside the others.
        half = self._carried(self._starts[min(self._starts)], self._chain(found.level), None)
        rough, fine = self._estimate(half), found.estimate
        floor, size = self._doubt(found.level), fine.size
        mean, variance, error = (
            max(change(*pair, fine), floor)
            for pair in (
                (rough.mean[:, :size], fine.mean[:, :size]),
                (rough.variance[:, :size], fine.variance[:, :size]),
                (rough.sketch, fine.sketch),
            )
        )
        fine.mean_error, fine.variance_error = (
            max(fine.mean_error, mean),
            max(fine.variance_error, variance),
        )
        return found._replace(error=max(found.error, error))

    def _doubt(self, level: int) -> float:
        count = int(self.reading.population(None))
        return 0 if self.head_count else self.head.doubt(self._budget(level), max(count, 2))

    def _estimate(self, summary: Summary) -> Estimate:
        return DenseEstimate(lambda: summary, summary.mean.shape[1] - self.reading.reader.width)

    def summary(self, level: int, without: int | None = None, chain_level: int = 0) -> Summary:
        """The moments at a level, of all the data or without one fold."""
        start = self._start(self._budget(level))
        return self._carried(start, self._chain(chain_level or level), without)

    @property
    def views_used(self) -> int:
        return self.head.count(max(self._starts))

    def head_totals(self) -> Totals:
        return self._starts[max(self._starts)].views

    def _carried(self, start: Start, chain: Chain, without: int | None) -> Summary:
        if self.is_ordered and self.tail and without is None:
            return mixture((w, chain.carry(state).own) for w, state in self._ordered_starts())
        own, partners, shares = merged(start.views, without), {}, {}
        if chain.mixes:
            between = merged(start.means, without) if start.means else own
            partners = {"anyone": Partner(), "twin": Partner(None, between.covariance)}
            count, size = self.reading.population(without), self.reading.mix_batch_size
            shares = {each: random_shares(each, count, size) for each in self.reading.pairings}
        return chain.carry(State(own, partners, shares)).own

    def _budget(self, level: int) -> int:
        if self._refines_head:
            return self.reading.views_at(level, self.accuracy.levels()[0])
        return self.head_count or self.views

    def _start(self, budget: int) -> Start:
        if budget not in self._starts:
            budgets = [budget]
            if not (self.head_count or self.reading.can_repeat or self.features):
                budgets.append(max(1, budget // 2))
            collectors = {each: self._collector(each) for each in budgets}
            self.reading.collect(
                [*collectors.values(), *self.also], self.check_memory, self.head.mixes
            )
            self._starts = {each: Start(*self.reading.totals(c)) for each, c in collectors.items()}
            self.also = []
        return self._starts[budget]

    def _collector(self, budget: int) -> Collector:
        source = ViewSource(self.head, budget, self.reading.reader, self.reading.mix_batch_size)
        keeps_means = bool(mixers(self.tail))
        return Collector(source, self.features, rough=self.rough, keeps_means=keeps_means)


def pool_views(reading: Reading, plan: Plan, accuracy: Accuracy) -> tuple[Refined, bool]:
    """Pooled moments as views of all the images, and whether they are exact."""
    reading.hold(accuracy.max_bytes)
    weights = reading.data.weights
    total = len(reading.example) if weights is None else float(weights.sum())
    reading.check_count(total)
    size, width = plan.head.size, reading.reader.width
    check_memory(
        f"The covariance of {width:,} targets with themselves and {size:,} values, with copies,",
        8 * _COPIES_OF_TARGET_COLUMNS * width * (size + width),
        accuracy.max_bytes,
        "Use fewer targets, number the classes from 0 without gaps, or raise max_bytes.",
    )
    head, levels = plan.head, accuracy.levels()
    exact_count = head.exact_count(accuracy.max_nodes)

    def tiles(budget: int) -> Iterator[tuple[Tensor, Tensor]]:
        source = ViewSource(head, budget, reading.reader, reading.mix_batch_size)
        for block in reading.blocks(head.mixes):
            for images, targets, weights, _ in source.weighted(*block):
                pixels = convert(images, head.spec.dtype).flatten(1)
                weights = targets.new_ones(len(pixels)) if weights is None else weights
                yield torch.cat([pixels, targets.to(pixels.dtype)], 1)[None], weights / total

    def make(level: int) -> Estimate:
        budget = exact_count or reading.views_at(level, levels[0])
        return ViewsEstimate(lambda: tiles(budget), head.size, plan.noise)

    def doubt(level: int) -> float:
        return head.doubt(reading.views_at(level, levels[0]), max(len(reading.example), 2))

    refined = (
        exactly(make(1), 1) if exact_count else refine(make, levels, accuracy.rtol, doubt=doubt)
    )
    return refined, bool(exact_count)
