"""The moments of each image: views for the head of the pipeline, and the chain or local moments
for its tail."""

import copy
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache, lru_cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from .._core.tensors import convert, on_host
from .._ops.operation import Spec
from .._ops.steps import AnyStep, Step, mixers, shape_after, walk
from .._stages.base import Stage
from .estimates import HELD_BYTES, DenseEstimate, Estimate, Spread, ViewsEstimate
from .planner import Planner, Strategy
from .refine import Accuracy, refine, vouched_for
from .rules.local import Local, Need, combined, of_views
from .rules.partners import Order, Partner, State, with_partners
from .saturation import sampled_steps
from .summary import Summary, add_outer, merge, mixture
from .targets import TargetReader
from .views.design import VALUES_AT_ONCE, Sitting
from .views.nodes import has_shifts
from .views.views import Maker, SlidViews, Views, window_means

_FIRST_FOR_SLIDES = 64
# Tiles of this size stay in the processor's cache while their products are summed.
_VALUES_IN_A_TILE = 2**22

Figures = Callable[[Tensor, Estimate], list[Tensor]]


class PerImage:
    """`pieces()` integrates a few images at a time, so memory does not grow with the batch."""

    def __init__(
        self,
        stage: Stage,
        images: Tensor,
        targets: Tensor | None,
        accuracy: Accuracy,
        num_classes: int | None = None,
    ) -> None:
        self.images = on_host(images)
        steps, spec = sampled_steps(stage, self.images), Spec.of(self.images)
        self.shape = shape_after(steps, spec.shape)
        self.size = math.prod(self.shape)
        self.reader = TargetReader(mixers(steps), num_classes)
        self.targets = None if targets is None else self.reader.dense(on_host(targets))
        self._planner = Planner(steps, spec, accuracy, self.reader.width)
        self.plan = self._planner.each_image()

    def marginals(self) -> "PerImage | None":
        """The engine for the mean and variance, if they are better had with no covariance."""
        plan = self._planner.marginals(self.plan)
        return self._following(plan) if plan else None

    def _following(self, plan: Strategy) -> "PerImage":
        (twin := copy.copy(self)).plan = plan
        return twin

    def pieces(self, figures: Figures | None = None) -> Iterator[Estimate]:
        """`figures` says what must settle for some rows, if not all that the plan gives."""
        plan, chunks = self.plan, self._chunks()
        refined = self._refining(chunks, figures)
        views = None if figures or plan.slides else plan.head.as_if_smooth()
        by_gauss = views and self._following(replace(plan, head=views))._refining(chunks, None)
        for rows in chunks:
            found, rtol = refined(rows), plan.accuracy.rtol
            if by_gauss and found.error > rtol and (smooth := by_gauss(rows)).error <= rtol:
                found = vouched_for(smooth, found)
            yield found

    def _refining(
        self, chunks: tuple[Tensor, ...], figures: Figures | None
    ) -> Callable[[Tensor], Estimate]:
        plan, count = self.plan, len(self.images)

        # Local moments are small enough to keep for the next level, and for the partners.
        @lru_cache(2 if plan.local else 0)
        def start(rows: Tensor, budget: int) -> Any:
            head = plan.head
            if not plan.local or plan.slides or head.mixes or head.has_rule(budget) or budget < 8:
                return self._start(rows, budget)
            half = budget // 2 if budget % 16 == 0 else 0
            makers = partial(head.continued, start=half)
            added = _local_moments(
                head, self.images.index_select(0, rows), budget - half, plan.local.need, makers
            )
            return combined([(0.5, start(rows, half)), (0.5, added)]) if half else added

        chain = cache(plan.chain)

        @cache
        def anyone(budget: int) -> Any:
            parts = ((len(rows) / count, _pooled(start(rows, budget))) for rows in chunks)
            return combined(parts) if plan.local else mixture(parts)

        def carried(rows: Tensor, level: int) -> Any:
            budget = plan.head_count or level
            state = with_partners(
                State(start(rows, budget), target_kind=self.reader.kind),
                {mixer.pairing for mixer in mixers(plan.tail)},
                count,
                partial(anyone, budget),
                order=Order(rows, count, lambda others: Partner(start(others, budget))),
            )
            return (plan.local.carry(state, level) if plan.local else chain(level).carry(state)).own

        def make(rows: Tensor, level: int) -> Estimate:
            if plan.local:
                local = carried(rows, level)
                return Spread(local.mean.flatten(1), local.variance.flatten(1))
            if plan.is_dense:
                return DenseEstimate(partial(carried, rows, level), self.size)
            tiles = partial(self._tiles, plan.head, rows, plan.head_count or level)
            return ViewsEstimate(tiles, self.size, plan.noise)

        first = plan.head.first_level(plan.accuracy.max_nodes)

        def refined(rows: Tensor) -> Estimate:
            return refine(
                partial(make, rows),
                plan.accuracy,
                is_exact=plan.is_exact,
                first=_FIRST_FOR_SLIDES if plan.slides and plan.is_dense else first,
                figures=partial(figures or self._figures, rows),
                error_floor=plan.error_floor,
                spare=plan.spare_nodes // count if plan.accuracy.may_go_on else 0,
                persists=not plan.local and any(map(_is_elastic, walk(plan.head.steps))),
            )

        return refined

    def _figures(self, rows: Tensor, estimate: Estimate) -> list[Tensor]:
        variance = estimate.variance[:, : estimate.size]
        return [variance] if self.plan.local else [variance, estimate.sketch]

    def _chunks(self) -> tuple[Tensor, ...]:
        plan, head, count = self.plan, self.plan.head, len(self.images)
        if plan.local:
            step = VALUES_AT_ONCE // max(plan.local.values, plan.local.need.values(head.shape))
        elif plan.is_dense:
            step = VALUES_AT_ONCE // (max(head.size, self.size) + self.reader.width) ** 2
        else:
            step = head.at_once() // (plan.head_count or 64)
        rows = torch.arange(count, device=self.images.device)
        return rows.split(count if head.mixes else max(1, step))

    def _start(self, rows: Tensor, budget: int) -> Any:
        """The moments after the head: `Local`, or a `Summary`."""
        plan = self.plan
        if plan.slides:
            each = max(1, budget // len(plan.slides))
            parts = ((slide.chance, self._slid(slide, rows, each)) for slide in plan.slides)
            return combined(parts) if plan.local else mixture(parts)
        if plan.local:
            return _local_moments(
                plan.head, self.images.index_select(0, rows), budget, plan.local.need
            )
        views = ViewsEstimate(partial(self._tiles, plan.head, rows, budget), plan.head.size)
        return Summary(views.mean, views.matrix())

    def _tiles(self, views: Views, rows: Tensor, budget: int) -> Iterator[tuple[Tensor, Tensor]]:
        targets = None if self.targets is None else self.reader.for_mixing(self.targets[rows])
        sitting = Sitting(self.images.index_select(0, rows), targets, budget)
        return (make().as_rows() for make in views.quadrature(sitting))

    def _slid(self, slide: SlidViews, rows: Tensor, budget: int) -> Any:
        """Nothing has mixed yet, so the targets are certain."""
        if local := self.plan.local:
            planes = _local_moments(
                slide.views, self.images.index_select(0, rows), budget, local.need
            )
            mean, second = (window_means(each, slide.places, [(-2, -1)]) for each in planes[:2])
            return Local(mean, second, local.need)
        shape, size = slide.views.shape, slide.views.size
        views = ViewsEstimate(partial(self._tiles, slide.views, rows, budget), size)
        wide, targets = views.mean.tensor_split([size], 1)
        views.write_matrix(matrix := wide.new_empty(len(wide), size, size, dtype=views.dtype))
        # About their common level, the means' products lose nothing to round-off.
        level = wide.detach().unflatten(1, shape).mean((2, 3), keepdim=True)
        wide = wide.unflatten(1, shape) - level
        flat = wide.flatten(1).to(matrix)
        second = add_outer(matrix, flat, flat).view(-1, *shape, *shape)
        second = window_means(second, slide.places, [(2, 3), (5, 6)]).flatten(4).flatten(1, 3)
        mean = window_means(wide, slide.places, [(2, 3)])
        covariance = add_outer(second.double(), mean.flatten(1), mean.flatten(1), -1)
        covariance = pad(covariance, (0, targets.shape[1]) * 2) if targets.numel() else covariance
        return Summary(torch.cat([(mean + level).flatten(1), targets], 1), covariance)


def _pooled(each: Local | Summary) -> Any:
    """One group that is a uniform choice among the groups."""
    mean, second = (part.mean(0, keepdim=True) for part in each[:2])
    if isinstance(each, Local):
        return Local(mean, second, each.need)
    return merge(mean.new_full((len(each.mean),), 1 / len(each.mean)), each.mean[None], second)


def _is_elastic(step: AnyStep) -> bool:
    """It has a draw for each pixel, so its covariance needs many times more views than that."""
    return isinstance(step, Step) and step.distributions is None and has_shifts(step.operation)


def _local_moments(
    views: Views,
    images: Tensor,
    budget: int,
    need: Need,
    makers: Callable[[Sitting], Iterable[Maker]] | None = None,
) -> Local:
    if not views.steps:
        return need.certain(convert(images, torch.float64))
    band = (2 * need.rows + 1) * (2 * need.columns + 1)
    at_once = max(views.at_once(_VALUES_IN_A_TILE // band), 8 // band)
    makers, found = makers or views.quadrature, []
    # The views of a single image are read from it in place, where several would be copied.
    for part in images.split(1 if at_once <= budget and not views.mixes else len(images)):
        tiles = (make() for make in makers(Sitting(part, None, budget, at_once)))
        found.append(of_views(((tile.values, tile.weights) for tile in tiles), need))
    return Local(torch.cat([e.mean for e in found]), torch.cat([e.second for e in found]), need)


def held(pieces: Iterable[Estimate]) -> list[Estimate]:
    """Those that would pass the memory which they share are computed again when they are used."""
    found, used = [], 0
    for piece in pieces:
        if used + piece.held_bytes > HELD_BYTES:
            piece.release()
        used += piece.held_bytes
        found.append(piece)
    return found


def with_rows(pieces: Iterable[Estimate]) -> Iterator[tuple[slice, Estimate]]:
    stop = 0
    for piece in pieces:
        yield slice(stop, stop := stop + len(piece.mean)), piece
