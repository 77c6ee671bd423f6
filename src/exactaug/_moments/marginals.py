"""The mean and variance of each image by themselves: views for the head of the pipeline, and local
moments through its tail. No covariance is formed."""

from collections.abc import Iterator
from functools import cache, lru_cache

import torch
from torch import Tensor

from .._core.tensors import convert
from .._ops.mixing import ordered_partners
from .._ops.operation import Spec
from .._ops.steps import mixers
from .estimates import Estimate
from .per_image import PerImage, Piece
from .planner import LocalPlan, plan_marginals
from .refine import Accuracy, exactly, refine
from .rules.local import Local, combined, of_views
from .rules.local_rules import State
from .rules.mixing import ORDERED_PAIRINGS, random_shares
from .views.slides import window_means
from .views.views import VALUES_AT_ONCE, Views

# Tiles of this size stay in the processor's cache while their products are summed.
_VALUES_IN_A_TILE = 2**22


class Spread(Estimate):
    # A variance is a difference of squares in float64, whose round-off is a float32 view's.
    dtype = torch.float32

    def __init__(self, mixer: Local) -> None:
        self.mean, self.variance = mixer.mean.flatten(1), mixer.variance.flatten(1)
        self.size = self.mean.shape[1]


class Marginals:
    def __init__(self, plan: LocalPlan, images: Tensor, accuracy: Accuracy) -> None:
        self.plan, self.images, self.accuracy = plan, images, accuracy
        self.head_count = plan.head.exact_count(accuracy.max_nodes)
        self._start, self._everyone = lru_cache(2)(self._new_start), cache(self._new_everyone)
        size = max(plan.tail.values, plan.tail.need.values(plan.head.shape))
        step = len(images) if plan.head.mixes else max(1, VALUES_AT_ONCE // size)
        self._chunks = [
            range(at, min(at + step, len(images))) for at in range(0, len(images), step)
        ]

    def pieces(self) -> Iterator[Piece]:
        head, accuracy = self.plan.head, self.accuracy
        for rows in self._chunks:

            def make(level: int, rows: range = rows) -> Estimate:
                return Spread(self.plan.tail.carry(self._state(rows, level), level).own)

            if self.head_count and self.plan.tail.is_exact:
                found = exactly(make(1), 1)
            else:
                levels = accuracy.levels(head.first_level(accuracy.max_nodes))
                doubt = (lambda _: 0) if self.head_count else head.doubt
                found = refine(make, levels, accuracy.rtol, lambda each: [each.variance], doubt)
            yield Piece(slice(rows.start, rows.stop), found.estimate, found.error)

    def _state(self, rows: range, level: int) -> State:
        count, budget = len(self.images), self.head_count or level
        own, others = self._start(rows, budget), {}
        for pairing in {mixer.pairing for mixer in mixers(self.plan.rest)}:
            places = torch.arange(rows.start, rows.stop, device=own.mean.device)
            if pairing in ORDERED_PAIRINGS:
                partners = ordered_partners(pairing, count, places.device)[places]
                others[pairing] = (
                    self._start(tuple(partners.tolist()), budget),
                    partners != places,
                )
            else:
                each = 1 / max(count - 1, 1)
                chance = sum(random_shares(pairing, count).values())
                mixer = combined([(each, self._everyone(budget)), (-each, own)])
                others[pairing] = (
                    mixer,
                    torch.full_like(places, float(chance), dtype=torch.float64),
                )
        return State(own, others)

    def _new_everyone(self, budget: int) -> Local:
        starts = (self._start(rows, budget) for rows in self._chunks)
        sums = (
            Local(s.mean.sum(0, keepdim=True), s.second.sum(0, keepdim=True), s.need)
            for s in starts
        )
        return combined((1, each) for each in sums)

    def _new_start(self, rows: range | tuple[int, ...], budget: int) -> Local:
        images, slides = self.images[list(rows)], self.plan.slides
        if not slides:
            return self._of_views(self.plan.head, images, budget)
        parts = []
        for chance, views, places in slides:
            mixer = self._of_views(views, images, max(1, budget // len(slides)))
            mean, second = (window_means(each, places, [(-2, -1)]) for each in mixer[:2])
            parts.append((chance, Local(mean, second, mixer.need)))
        return combined(parts)

    def _of_views(self, views: Views, images: Tensor, budget: int) -> Local:
        need = self.plan.tail.need
        if not views.steps:
            return need.certain(convert(images, torch.float64))
        band = (2 * need.rows + 1) * (2 * need.columns + 1)
        at_once = max(views.at_once(_VALUES_IN_A_TILE // band), 8 // band)
        tiles = (make() for make in views.quadrature(images, None, budget, at_once))
        return of_views(
            ((t.images.unflatten(0, (len(images), -1)), t.weights) for t in tiles), need
        )


def local_plan(engine: PerImage) -> LocalPlan | None:
    return plan_marginals(engine.plan, engine.steps, Spec.of(engine.images), engine.accuracy)


def spreads(engine: PerImage) -> Iterator[Piece]:
    """Pieces of which only the mean and the variance will be read."""
    plan = local_plan(engine)
    return Marginals(plan, engine.images, engine.accuracy).pieces() if plan else engine.pieces()
