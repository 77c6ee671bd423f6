"""The moments of each image: views for the head of the pipeline, and the chain for its tail."""

import math
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from .._operations.base import Frame
from .._operations.mixing import ordered_partners
from .._operations.random import mix_laws, shape_after
from .._stages.base import Stage
from .estimates import HELD_BYTES, DenseEstimate, Estimate, ViewsEstimate
from .mixing_rule import ORDERED_PAIRINGS, Partner, Shares, State, random_shares
from .planner import plan_each_image
from .refine import Accuracy, Refined, exactly, refine
from .summary import Summary, mixture, pool
from .targets import TargetReader
from .views import VALUES_AT_ONCE


class Piece(NamedTuple):
    """The moments of some consecutive images."""

    rows: slice
    estimate: Estimate
    error: float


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
        self.images, self.accuracy = images, accuracy
        links = stage._links(frame := Frame.of(images))
        self.shape = shape_after(links, frame.shape)
        self.size = math.prod(self.shape)
        self.reader = TargetReader(mix_laws(links), num_classes)
        self.targets = None if targets is None else self.reader.dense(targets)
        self.plan = plan_each_image(links, frame, self.reader.width, accuracy)
        self.head, self.tail = self.plan.head, self.plan.tail
        self._chain = cache(lambda level: self.plan.chain(level, self.reader.kind))
        self._anyone = cache(self._new_anyone)
        self.head_count = self.head.exact_count(accuracy.max_nodes)
        self.is_exact = self.head_count is not None and self._chain(1).is_exact
        grid = self.head.grid
        on_gauss = grid and grid.open_axes and grid.serves(accuracy.max_nodes // 8)
        self.levels = accuracy.levels(8 * grid.exact_count if grid and on_gauss else 8)

    def pieces(self) -> Iterator[Piece]:
        count, step = len(self.images), self._images_at_once()
        for start in range(0, count, step):
            rows = slice(start, min(start + step, count))
            estimate, error, _ = self._refined(rows)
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
        if self.tail:
            largest = max(self.head.size, self.size) + self.reader.width
            return max(1, VALUES_AT_ONCE // largest**2)
        return max(1, self.head.at_once() // (self.head_count or 64))

    def _refined(self, rows: slice) -> Refined:
        def make(level: int) -> Estimate:
            if not self.tail:
                return ViewsEstimate(lambda: self._tiles(rows, level), self.size, self.plan.noise)
            by_variance = self.is_exact and self.targets is None and self._chain(1).is_pointwise
            diagonal = self._carried(rows, level, dense=False) if by_variance else None
            return DenseEstimate(lambda: self._carried(rows, level, True), self.size, diagonal)

        if self.is_exact:
            return exactly(make(1), 1)
        return refine(make, self.levels, self.accuracy.rtol)

    def _tiles(self, rows: slice | Tensor, level: int) -> Iterator[tuple[Tensor, Tensor]]:
        targets = None if self.targets is None else self.reader.for_mixing(self.targets[rows])
        budget, at_once = self.head_count or level, self.head.at_once()
        for make in self.head.quadrature(self.images[rows], targets, budget, at_once):
            tile = make()
            yield tile.joined(), tile.weights

    def _start(self, rows: slice | Tensor, level: int, dense: bool) -> Summary:
        views = ViewsEstimate(lambda: self._tiles(rows, level), self.head.size)
        return Summary(views.mean, views.matrix() if dense else views.variance)

    def _new_anyone(self, level: int, dense: bool) -> Summary:
        count, step = len(self.images), self._images_at_once()
        return mixture(
            (min(step, count - start), pool(self._start(slice(start, start + step), level, dense)))
            for start in range(0, count, step)
        )

    def _carried(self, rows: slice, level: int, dense: bool) -> Summary:
        count, device = len(self.images), self.images.device
        partners: dict[str, Partner] = {}
        shares: dict[str, Shares] = {}
        for pairing in {law.pairing for law in mix_laws(self.tail)}:
            if pairing in ORDERED_PAIRINGS:
                others = ordered_partners(pairing, count, device)[rows]
                partners[pairing] = Partner(self._start(others, level, dense))
                shares[pairing] = {pairing: others != torch.arange(count, device=device)[rows]}
            else:
                anyone = self._anyone(1 if self.head_count else level, dense)
                partners |= {"anyone": Partner(anyone), "twin": Partner()}
                shares[pairing] = random_shares(pairing, count)
        start = State(self._start(rows, level, dense), partners, shares)
        return self._chain(level).carry(start).own
