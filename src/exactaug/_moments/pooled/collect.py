"""One pass over the data: the moments of its views, apart for each fold."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..._ops.randomness import hashed_seed, private_generator
from ..summary import Summary
from ..targets import TargetReader
from ..views.views import Tile, Views
from .batches import Block
from .gram import Gram

FOLDS = 5
Transform = Callable[[Tensor], Tensor]
Totals = dict[int, tuple[float, Summary]]
"""Weight and moments of the rows that stem from each set of folds, which is a bit mask. A set has
more than one fold where views were mixed."""


class Weighted(NamedTuple):
    """Views, each with its dense target, its weight, and the folds of the images in it."""

    images: Tensor
    targets: Tensor
    weights: Tensor | None
    folds: Tensor


def folds_of(start: int, count: int) -> Tensor:
    """Each run of five rows is dealt out to the five folds, in an order that a hash of its place
    shuffles. Sorted classes are thus spread evenly, and interleaved ones do not line up."""
    rows = hashes(start - start % FOLDS, -(-(start + count) // FOLDS) * FOLDS)
    order = rows.reshape(-1, FOLDS).argsort(1).flatten()
    return torch.from_numpy(order[start % FOLDS :][:count])


def hashes(start: int, stop: int) -> np.ndarray:
    rows = np.arange(start, stop, dtype=np.uint64)
    for multiplier in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        rows = (rows ^ (rows >> np.uint64(29))) * np.uint64(multiplier)
    return rows


class ViewSource(NamedTuple):
    """`budget` views of each image, mixed in shuffled batches of `mix_batch_size` if given."""

    head: Views
    budget: int
    reader: TargetReader
    mix_batch_size: int | None = None

    def weighted(self, block: Block, targets: Tensor, folds: Tensor) -> Iterator[Weighted]:
        """Views of a few images at a time; without mixing, all of an image's views come in turn."""
        if not self.head.steps:
            yield Weighted(block.images, targets, block.weights, folds)
            return
        for rows, counted, budget, seed in self._batches(block):
            # The folds ride along as regression targets, which mixing blends and never smooths.
            marks = [(folds[rows] >> fold & 1).double() for fold in range(FOLDS * self.head.mixes)]
            labels = [self.reader.for_mixing(targets[rows]) if targets.shape[1] else None, *marks]
            for tile in self._tiles(block.images[rows], labels, budget, seed):
                views = len(tile.weights)
                own = targets.new_ones(len(rows)) if block.weights is None else block.weights[rows]
                weights = (own * counted)[:, None] * tile.weights * (budget / self.budget)
                yield self._unpacked(tile, targets[rows], weights.flatten(), folds[rows], views)

    def _tiles(self, images: Tensor, labels: list, budget: int, seed: int) -> Iterator[Tile]:
        heads = {key: head for key, head in enumerate(labels) if head is not None}
        at_once = self.head.at_once()
        makers = self.head.spread_out(
            images, heads if self.head.mixes else None, budget, at_once, seed
        )
        return (make() for make in makers)

    def _unpacked(
        self, tile: Tile, targets: Tensor, weights: Tensor, folds: Tensor, views: int
    ) -> Weighted:
        if not self.head.mixes:
            repeated = (part.repeat_interleave(views, 0) for part in (targets, folds))
            return Weighted(tile.images, next(repeated), weights, next(repeated))
        mixed = tile.labels[0].reshape(len(folds), -1) if targets.shape[1] else targets
        for fold in range(FOLDS):
            folds = folds | (tile.labels[fold + 1] > 0).long() << fold
        return Weighted(tile.images, mixed, weights, folds)

    def _batches(self, block: Block) -> Iterator[tuple[Tensor, Tensor, int, int]]:
        """Rows that are augmented together, which of them count, their views and their seed."""
        count, seed = len(block.images), hashed_seed(block.start, self.budget)
        everyone = torch.arange(count, device=block.images.device)
        if not self.head.mixes or not self.mix_batch_size:
            step = count if self.head.mixes else max(1, self.head.at_once() // self.budget)
            for rows in everyone.split(step):
                yield rows, torch.ones_like(rows), self.budget, seed + int(rows[0])
            return
        generator, size = private_generator(seed), min(self.mix_batch_size, count)
        for _ in range(self.budget):
            order = torch.randperm(count, generator=generator, device="cpu").to(everyone)
            for start in range(0, count, size):
                # The last batch is filled up from the first, with rows that do not count twice.
                places = everyone[:size] + start
                seed = int(torch.randint(2**62, (), generator=generator, device="cpu"))
                yield order[places % count], places < count, 1, seed


class Collector:
    """Sums `transform(view)` with its target. With `keeps_means` it also sums each image's
    mean over its views, which a later mixing stage needs."""

    def __init__(
        self,
        source: ViewSource,
        transform: Transform | None = None,
        *,
        rough: bool,
        keeps_means: bool = False,
    ) -> None:
        self.source, self.transform = source, transform
        self.keeps_means = keeps_means and bool(source.head.steps)
        self._views: dict[int, Gram] = defaultdict(lambda: Gram(rough))
        self._means: dict[int, Gram] = defaultdict(lambda: Gram(rough))

    def add(self, block: Block, targets: Tensor, folds: Tensor) -> None:
        for views in self.source.weighted(block, targets, folds):
            self._add(self._views, views)
        if self.keeps_means:
            self._add(self._means, self._mean_views(block, targets, folds))

    def _mean_views(self, block: Block, targets: Tensor, folds: Tensor) -> Weighted:
        head = self.source.head
        means: list[Tensor | int] = []
        for images in block.images.split(max(1, head.at_once() // self.source.budget)):
            seed = hashed_seed(block.start, len(means))
            makers = head.spread_out(images, None, self.source.budget, head.at_once(), seed)
            tiles = (make() for make in makers)
            means.append(sum(tile.weights @ tile.joined().double() for tile in tiles))
        return Weighted(
            torch.cat([torch.as_tensor(m) for m in means]), targets, block.weights, folds
        )

    def _add(self, grams: dict[int, Gram], views: Weighted) -> None:
        pixels = (self.transform(views.images) if self.transform else views.images).flatten(1)
        one_hot = self.source.reader.kind == "indices"
        keys = views.folds.unique().tolist()
        for key in keys:
            rows = slice(None) if len(keys) == 1 else (views.folds == key).nonzero()[:, 0]
            weights = None if views.weights is None else views.weights[rows]
            grams[key].add(pixels[rows], views.targets[rows], weights, one_hot)

    def totals(self) -> tuple[Totals, Totals]:
        """Of the views and of the means. The sums are used up."""
        views: Totals = {}
        means: Totals = {}
        for grams, totals in ((self._views, views), (self._means, means)):
            for key in sorted(grams):
                if (gram := grams.pop(key)).weight > 0:
                    totals[key] = (gram.weight, gram.summary(self.source.reader.width))
        return views, means
