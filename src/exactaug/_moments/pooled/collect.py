"""What a pass over the data feeds: views of each block, and their sums for each set of folds."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from ..._core.tensors import picked
from ..._ops.randomness import private_generator
from ..._ops.streams import hashed_seed
from ..summary import Gram, Summary, mixture
from ..views.design import Sitting
from ..views.views import Views
from .ranks import Totals
from .reading import FOLDS, Reading, SampleBlock, Sink

Transform = Callable[[Tensor], Tensor]


def feeding(
    store: Sink,
    views: Callable[[SampleBlock], Iterable[SampleBlock]],
    inputs: Transform | None = None,
) -> Sink:
    """Hands the `views` of a block to `store`, as the `inputs` that they give."""

    def feed(block: SampleBlock) -> None:
        for each in views(block):
            store(each._replace(images=inputs(each.images)) if inputs else each)

    return feed


class ViewSource(NamedTuple):
    """`budget` views of each image, mixed in shuffled batches if the reading gives their size."""

    reading: Reading
    head: Views
    budget: int

    def weighted(self, block: SampleBlock) -> Iterator[SampleBlock]:
        """Views of a few images at a time; without mixing, all of an image's views come in turn."""
        head = self.head
        if not head.steps:
            yield block
            return
        for rows, counted, budget, seed in self._batches(block):
            targets, folds = block.targets[rows], block.folds[rows]
            labels = None
            if head.mixes:
                # The folds ride along as regression targets, which are blended and never smoothed.
                labels = [(folds >> fold & 1).double() for fold in range(FOLDS)]
                labels += [self.reading.reader.for_mixing(targets)] if targets.shape[1] else []
            own = block.frequencies[rows] * counted * (budget / self.budget)
            sitting = Sitting(picked(block.images, rows), labels, budget, seed=seed)
            for make in head.spread_out(sitting):
                images, mixed, weights = make()
                seen, sets = (each.repeat_interleave(len(weights), 0) for each in (targets, folds))
                if head.mixes:
                    seen = mixed[FOLDS].reshape(len(rows), -1) if targets.shape[1] else seen
                    for fold in range(FOLDS):
                        sets |= (mixed[fold][:, 0] > 0).long() << fold
                yield SampleBlock(
                    images.flatten(0, 1), seen, (own[:, None] * weights).flatten(), sets
                )

    def means(self, block: SampleBlock) -> Iterator[SampleBlock]:
        """Each image's mean over its views, which a later mixing stage needs."""
        means: list[Tensor] = []
        for images in block.images.split(max(1, self.head.at_once() // self.budget)):
            sitting = Sitting(images, None, self.budget, seed=hashed_seed(block.start, len(means)))
            tiles = (make().as_rows() for make in self.head.spread_out(sitting))
            means.append(torch.as_tensor(sum(weights @ rows.double() for rows, weights in tiles)))
        yield block._replace(images=torch.cat(means))

    def _batches(self, block: SampleBlock) -> Iterator[tuple[Tensor, Tensor, int, int]]:
        """Rows that are augmented together, which of them count, their views and their seed."""
        count, seed = len(block.images), hashed_seed(block.start, self.budget)
        everyone = torch.arange(count, device=block.images.device)
        if not self.head.mixes or not self.reading.mix_batch_size:
            step = count if self.head.mixes else max(1, self.head.at_once() // self.budget)
            for rows in everyone.split(step):
                yield rows, torch.ones_like(rows), self.budget, seed + int(rows[0])
            return
        generator, size = private_generator(seed), min(self.reading.mix_batch_size, count)
        for _ in range(self.budget):
            order = torch.randperm(count, generator=generator, device="cpu").to(everyone)
            for start in range(0, count, size):
                # The last batch is filled up from the first, with rows that do not count twice.
                places = everyone[:size] + start
                seed = int(torch.randint(2**62, (), generator=generator, device="cpu"))
                yield order[places % count], places < count, 1, seed


class FoldSums:
    """A `Gram` for each set of folds."""

    def __init__(self, reading: Reading, rough: bool) -> None:
        self.reading = reading
        self._grams: dict[int, Gram] = defaultdict(lambda: Gram(rough))

    def add(self, block: SampleBlock) -> None:
        pixels, one_hot = block.images.flatten(1), self.reading.reader.kind == "indices"
        keys = block.folds.unique().tolist()
        for key in keys:
            rows = slice(None) if len(keys) == 1 else (block.folds == key).nonzero()[:, 0]
            weights = None if block.weights is None else block.weights[rows]
            self._grams[key].add(picked(pixels, rows), block.targets[rows], weights, one_hot)

    def totals(self) -> Totals:
        """Over all the ranks. The sums are used up."""
        totals: Totals = {}
        for key in sorted(self._grams):
            if (gram := self._grams.pop(key)).weight > 0:
                totals[key] = (gram.weight, gram.summary(self.reading.reader.width))
        return self.reading.ranks.merge(totals, self.reading.spec.device)


def merged(totals: Totals, without: int = 0) -> Summary:
    """The moments of all rows, or of those in which no image of some folds has a part."""
    return mixture([part for key, part in totals.items() if not key & without] or totals.values())
