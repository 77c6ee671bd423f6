"""The moments of each image: views for the head of the pipeline, and the chain for its tail."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from .._core.tensors import on_host
from .._ops.mixing import ordered_partners
from .._ops.operation import Spec
from .._ops.steps import mixers, shape_after
from .._stages.base import Stage
from .estimates import HELD_BYTES, DenseEstimate, Estimate, ViewsEstimate
from .planner import plan_each_image
from .refine import Accuracy, Figures, Refined, exactly, refine
from .rules.mixing import ORDERED_PAIRINGS, Partner, Shares, State, random_shares
from .summary import Summary, add_outer, mixture, pool
from .targets import TargetReader
from .views.slides import SlidViews, window_means
from .views.views import VALUES_AT_ONCE, Views

_FIRST_FOR_SLIDES = 64


class Piece(NamedTuple):
    """The moments of some consecutive images."""

    rows: slice
    estimate: Estimate
    error: float


def of_covariance(estimate: Estimate) -> list[Tensor]:
    return [estimate.variance[:, : estimate.size], estimate.sketch]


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
        images, targets = on_host(images), None if targets is None else on_host(targets)
        self.images, self.accuracy = images, accuracy
        self.steps = steps = stage._steps(spec := Spec.of(images))
        self.shape = shape_after(steps, spec.shape)
        self.size = math.prod(self.shape)
        self.reader = TargetReader(mixers(steps), num_classes)
        self.targets = None if targets is None else self.reader.dense(targets)
        self.plan = plan_each_image(steps, spec, self.reader.width, accuracy)
        self.head, self.tail = self.plan.head, self.plan.tail
        self._chain = cache(lambda level: self.plan.chain(level, self.reader.kind))
        self._anyone = cache(self._new_anyone)
        self.head_count = self.head.exact_count(accuracy.max_nodes)
        self.is_exact = self.head_count is not None and self._chain(1).is_exact
        first = _FIRST_FOR_SLIDES if self.plan.slides else self.head.first_level(accuracy.max_nodes)
        self.levels = accuracy.levels(first)

    def pieces(
        self, figures: Callable[[slice], Figures] = lambda rows: of_covariance
    ) -> Iterator[Piece]:
        """`figures` says what must settle for those images."""
        count, step = len(self.images), self._images_at_once()
        for start in range(0, count, step):
            rows = slice(start, min(start + step, count))
            estimate, error, _ = self._refined(rows, figures(rows))
            yield Piece(rows, estimate, error)

    def held_pieces(self, earlier: Sequence[Piece] = ()) -> list[Piece]:
        """Their rows go on from those of `earlier`, with which they share the memory."""
        pieces, held = [], sum(piece.estimate.held_bytes for piece in earlier)
        first = earlier[-1].rows.stop if earlier else 0
        for rows, estimate, error in self.pieces():
            if held + estimate.held_bytes > HELD_BYTES:
                estimate.release()
            held += estimate.held_bytes
            pieces.append(Piece(slice(first + rows.start, first + rows.stop), estimate, error))
        return pieces

    def _images_at_once(self) -> int:
        if self.head.mixes:
            return len(self.images)
        if self.plan.is_dense:
            largest = max(self.head.size, self.size) + self.reader.width
            return max(1, VALUES_AT_ONCE // largest**2)
        return max(1, self.head.at_once() // (self.head_count or 64))

    def _refined(self, rows: slice, figures: Figures) -> Refined:
        def make(level: int) -> Estimate:
            if self.plan.is_dense:
                return DenseEstimate(lambda: self._carried(rows, level), self.size)
            tiles = partial(self._tiles, self.head, rows, self.head_count or level)
            return ViewsEstimate(tiles, self.size, self.plan.noise)

        if self.is_exact:
            return exactly(make(1), 1)
        doubt = (lambda _: 0) if self.head_count else self.head.doubt
        return refine(make, self.levels, self.accuracy.rtol, figures, doubt)

    def _tiles(
        self, views: Views, rows: slice | Tensor, budget: int
    ) -> Iterator[tuple[Tensor, Tensor]]:
        targets = None if self.targets is None else self.reader.for_mixing(self.targets[rows])
        for make in views.quadrature(self.images[rows], targets, budget, views.at_once()):
            tile = make()
            yield tile.joined(), tile.weights

    def _start(self, rows: slice | Tensor, level: int) -> Summary:
        if slides := self.plan.slides:
            budget = max(1, level // len(slides))
            return mixture((each.chance, self._slid(each, rows, budget)) for each in slides)
        tiles = partial(self._tiles, self.head, rows, self.head_count or level)
        views = ViewsEstimate(tiles, self.head.size)
        return Summary(views.mean, views.matrix())

    def _slid(self, slide: SlidViews, rows: slice | Tensor, budget: int) -> Summary:
        """Nothing has mixed yet, so the targets are certain."""
        shape, size = slide.views.shape, slide.views.size
        views = ViewsEstimate(partial(self._tiles, slide.views, rows, budget), size)
        wide, targets = views.mean.tensor_split([size], 1)
        views.write_matrix(matrix := wide.new_empty(len(wide), size, size, dtype=views.dtype))
        # About their common level, the means' products lose nothing to round-off.
        level = wide.detach().unflatten(1, shape).mean((2, 3), keepdim=True)
        wide = wide.unflatten(1, shape) - level
        second = add_outer(matrix, flat := wide.flatten(1).to(matrix), flat).view(
            -1, *shape, *shape
        )
        second = window_means(second, slide.places, [(2, 3), (5, 6)]).flatten(4).flatten(1, 3)
        mean = window_means(wide, slide.places, [(2, 3)])
        covariance = add_outer(second.double(), mean.flatten(1), mean.flatten(1), -1)
        covariance = pad(covariance, (0, targets.shape[1]) * 2) if targets.numel() else covariance
        return Summary(torch.cat([(mean + level).flatten(1), targets], 1), covariance)

    def _new_anyone(self, level: int) -> Summary:
        count, step = len(self.images), self._images_at_once()
        return mixture(
            (min(step, count - start), pool(self._start(slice(start, start + step), level)))
            for start in range(0, count, step)
        )

    def _carried(self, rows: slice, level: int) -> Summary:
        count, device = len(self.images), self.images.device
        partners: dict[str, Partner] = {}
        shares: dict[str, Shares] = {}
        for pairing in {mixer.pairing for mixer in mixers(self.tail)}:
            if pairing in ORDERED_PAIRINGS:
                others = ordered_partners(pairing, count, device)[rows]
                partners[pairing] = Partner(self._start(others, level))
                shares[pairing] = {pairing: others != torch.arange(count, device=device)[rows]}
            else:
                anyone = self._anyone(1 if self.head_count else level)
                partners |= {"anyone": Partner(anyone), "twin": Partner()}
                shares[pairing] = random_shares(pairing, count)
        start = State(self._start(rows, level), partners, shares)
        return self._chain(level).carry(start).own
