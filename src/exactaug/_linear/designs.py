"""The data of a fit: a pass feeds its views to Gram matrices or keeps them as rows, whichever is
smaller."""

import math
from collections import Counter
from functools import cached_property, partial, reduce
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from .._core.errors import InvalidArgumentError, check_memory
from .._core.tensors import convert, picked
from .._moments.planner import LARGEST_DENSE, Strategy
from .._moments.pooled.collect import FoldSums, ViewSource, feeding, merged
from .._moments.pooled.pool import DensePool, pool_views
from .._moments.pooled.ranks import Totals
from .._moments.pooled.reading import FOLDS, FoldCounts, Reading, SampleBlock
from .._moments.refine import Accuracy
from .._moments.summary import Summary, on_both_sides
from .._stages.base import Stage
from .._stages.pipeline import does_nothing_in_eval, in_eval
from .copies.relations import Copies
from .features.base import Features
from .holdout import hashes
from .problem import LARGEST_DECOMPOSED, InputRows, Problem
from .ridge import Solution
from .samples import classes_in

# Choosing a penalty needs no finer integration than this.
_MOST_NODES_IN_FOLDS = 64
# Products in float32 are right to 3e-7, which is enough from this tolerance up.
_LEAST_ROUGH_RTOL = 1e-5
# Up to this many views, their features are kept. A stream is read this far ahead to find out.
_MOST_FEATURE_ROWS, _MOST_VALUES_AHEAD = 4096, 2**25
# Wide features are kept for longer: their moments would be ten large matrices in float64.
_MOST_WIDE_ROWS = 2**14
_MOST_SAMPLED_ROWS, _MOST_SAMPLED_VALUES = 2000, 2**24
_SURE = 8  # of each class are sampled, so that a rare one can be calibrated


class FitOptions(NamedTuple):
    """A `ridge` of None is to be chosen, and is then compared with no augmentation."""

    ridge: float | None
    intercept: bool
    features: Features | None
    views: int
    accuracy: Accuracy
    copies: Copies = Copies.auto

    @property
    def may_be_rough(self) -> bool:
        return self.ridge != 0 and self.accuracy.rtol >= _LEAST_ROUGH_RTOL

    def inputs(self, images: Tensor) -> Tensor:
        return self.features(images) if self.features else images.flatten(1)


class Reservoir:
    """A sample of the data in bounded memory, the same however the rows came batched: the first few
    of each class, and those whose places have the least hashes. `places` says where they stood."""

    def __init__(self) -> None:
        self.places = np.empty(0, np.int64)
        self._rows: list[Tensor] = []
        self._keys, self._seen = np.empty(0, np.uint64), Counter[int]()

    def add(self, block: SampleBlock) -> None:
        images, targets, _, folds, start = block
        most = max(10, min(_MOST_SAMPLED_ROWS, _MOST_SAMPLED_VALUES // math.prod(images.shape[1:])))
        keys, classes = hashes(start, start + len(folds)) | _SURE, classes_in(targets)
        for kind, count in zip(*np.unique(classes, return_counts=True), strict=True):
            if kind >= 0 and (seen := self._seen[kind]) < _SURE:
                keys[(classes == kind).nonzero()[0][: _SURE - seen]] = range(seen, _SURE)[:count]
            self._seen[kind] += int(count)
        keys = np.concatenate([self._keys, keys])
        order = np.sort(keys.argsort(kind="stable")[:most])
        old, new = order[order < len(self._keys)], order[order >= len(self._keys)] - len(self._keys)
        parts = [picked(part, new) for part in (images, targets, block.frequencies, folds)]
        if self._rows:  # more classes may have come since
            self._rows[1] = pad(self._rows[1], (0, targets.shape[1] - self._rows[1].shape[1]))
            parts = [
                torch.cat([kept[old], part]) for kept, part in zip(self._rows, parts, strict=True)
            ]
        self._keys, self._rows = keys[order], parts
        self.places = np.append(self.places[old], start + new)

    @property
    def count(self) -> int:
        return self._seen.total()

    @property
    def rows(self) -> list[Tensor]:
        """Images, dense targets, weights that give each class its share of the data, and folds."""
        if len(self.places) == self.count:
            return self._rows
        images, targets, weights, folds = self._rows
        kept = Counter(classes := classes_in(targets).tolist())
        shares = weights.new_tensor([self._seen[kind] / kept[kind] for kind in classes])
        return [images, targets, weights * shares, folds]


class Design:
    """Its problems may be in other coordinates than the model's: see `reduced` and `expanded`.

    `views` is the number of each image's that stand for the augmentation, if any do.
    `without` is a bit mask of folds.
    """

    fold_counts: FoldCounts
    views: int | None = None
    error = 0.0

    def __init__(self, stage: Stage, reading: Reading, options: FitOptions) -> None:
        self.stage, self.reading, self.options = stage, reading, options
        self.reservoir = Reservoir()

    def augmented(self, without: int = 0) -> Problem:
        raise NotImplementedError

    def plain(self, without: int = 0) -> Problem:
        raise NotImplementedError

    def held_out(self, fold: int) -> Problem:
        raise NotImplementedError

    def sample(self) -> InputRows:
        """Some unaugmented rows of every fold."""
        raise NotImplementedError

    def candidates(self, problem: Problem) -> Tensor:
        return problem.candidates()

    def reduced(self, inputs: Tensor) -> Tensor:
        return inputs

    def expanded(self, inputs: Tensor) -> Tensor:
        """Undoes `reduced`, for the design's own rows."""
        return inputs

    def restored(self, solution: Solution) -> Solution:
        return Solution(self.expanded(solution.weight), solution.bias)

    def unaugmented(self, images: Tensor) -> Tensor:
        """The rows that the model will see at test time."""
        return self.options.inputs(in_eval(self.stage, images))


class MomentDesign(Design):
    """The data passes once, and memory does not grow with it."""

    def __init__(self, stage: Stage, reading: Reading, options: FitOptions, budget: int) -> None:
        super().__init__(stage, reading, options)
        features, accuracy = options.features, options.accuracy
        if features:
            plan = reading.planner(accuracy).features(budget)
        else:
            plan = reading.plan(accuracy, needs_matrix=True)
        # Where the chain serves every stage, held-out images follow from the data's own moments.
        self._sums_plain = _wants_plain(reading, options) and bool(plan.head.steps)
        rough = options.may_be_rough and not plan.is_exact
        self._plain, self._plain_sample = FoldSums(reading, rough), Reservoir()
        self.pool = pool = DensePool(
            reading,
            plan,
            views=budget,
            features=partial(_dense_features, reading, options) if features else None,
            rough=rough,
            also=[self.reservoir.add, *[self._add_plain] * self._sums_plain],
        )
        self.fold_counts, self.error = pool.fold_counts, pool.estimate.error
        self.views = plan.head.count(pool.views) if features else None
        whole = Summary(pool.estimate.mean, pool.estimate.matrix())
        self._whole = self._problem(whole, self.fold_counts.weight())

    def _add_plain(self, block: SampleBlock) -> None:
        block = block._replace(images=self.unaugmented(block.images))
        self._plain.add(block)
        self._plain_sample.add(block)

    def augmented(self, without: int = 0) -> Problem:
        if not without:
            return self._whole
        level = min(self.pool.estimate.level, _MOST_NODES_IN_FOLDS)
        summary = self.pool.summary(self.pool.views, level, without)
        return self._problem(summary, self.fold_counts.weight(without))

    def plain(self, without: int = 0) -> Problem:
        return self._problem(merged(self._plain_totals, without), self.fold_counts.weight(without))

    def held_out(self, fold: int) -> Problem:
        return self._problem(self._plain_totals[1 << fold][1], self.fold_counts.weights[fold])

    def sample(self) -> InputRows:
        images, *others = (self._plain_sample if self._sums_plain else self.reservoir).rows
        return InputRows(images if self._sums_plain else self.unaugmented(images), *others)

    def _problem(self, summary: Summary, count: float) -> Problem:
        return Problem.of(summary, self.reading.reader.width, count, self.options.intercept)

    @cached_property
    def _plain_totals(self) -> Totals:
        if self._sums_plain:
            return self._plain.totals()
        totals = self.pool.head_totals
        if not self.reading.steps:
            return totals
        return {key: (count, self._in_eval(raw)) for key, (count, raw) in totals.items()}

    def _in_eval(self, raw: Summary) -> Summary:
        """In eval mode an affine pipeline is one fixed affine map."""
        shape, classes = self.reading.spec.shape, self.reading.reader.width
        if does_nothing_in_eval(self.stage, self.reading.spec):
            return raw

        def affine(rows: Tensor) -> Tensor:
            pixels, targets = rows.split([math.prod(shape), classes], -1)
            moved = in_eval(self.stage, pixels.reshape(-1, *shape))
            return torch.cat([moved.reshape(*rows.shape[:-1], -1), targets], -1)

        def linear(rows: Tensor) -> Tensor:
            # Scaled up so that taking the offset away again costs no digits.
            scale = 2.0**40 / (float(rows.abs().max()) or 1)
            return (affine(rows * scale) - offset) / scale

        offset = affine(torch.zeros_like(raw.mean))
        return Summary(affine(raw.mean), on_both_sides(linear, raw.covariance))


def _dense_features(reading: Reading, options: FitOptions, images: Tensor) -> Tensor:
    """Not a method, since the pool keeps it: in a cycle, the covariances and the process group
    would outlive the fit."""
    found = options.inputs(images)
    size = found.shape[1] + reading.reader.width
    check_memory(
        f"A dense covariance of {size:,} features and targets, with its working copies,",
        8 * size**2 * (5 + 2 * FOLDS * reading.in_folds),
        options.accuracy.max_bytes,
        "Pool the features to fewer values, or raise max_bytes.",
    )
    return found


class RowStore:
    """`budget` views of each image of a reading that is held in memory, kept as inputs."""

    def __init__(self, reading: Reading, options: FitOptions, plan: Strategy, budget: int) -> None:
        self.reading, self.options, self.plan, self.budget = reading, options, plan, budget
        self.views = plan.head.count(budget)
        self.blocks: list[SampleBlock] = []
        source = ViewSource(reading, plan.head, budget)
        reading.collect(
            [feeding(self.blocks.append, source.weighted, self.inputs)], plan.head.mixes
        )

    def inputs(self, images: Tensor) -> Tensor:
        found = self.options.inputs(images)
        check_memory(
            f"{self.views:,} views of each sample, of {found.shape[1]:,} values, with copies,",
            24 * found.shape[1] * len(self.reading.example) * (self.views + 1),
            self.options.accuracy.max_bytes,
            "Use fewer values or views, or raise max_bytes.",
        )
        return convert(found, self.plan.head.spec.dtype)


class RowDesign(Design):
    """The views are kept, so the cost goes with their number and not with the square of their
    size. If they are few, the weights are sought in their span."""

    def __init__(self, stage: Stage, store: RowStore) -> None:
        reading, options, plan = store.reading, store.options, store.plan
        super().__init__(stage, reading, options)
        plain: list[SampleBlock] = []

        def keep_plain(block: SampleBlock) -> None:
            plain.append(block._replace(images=store.inputs(in_eval(stage, block.images))))

        keeps_plain = _wants_plain(reading, options) and bool(reading.steps)
        self.fold_counts = reading.collect([self.reservoir.add, *[keep_plain] * keeps_plain])
        self.views = store.views if options.features else None
        noise, _, self._patterns = plan.noise
        is_even = noise is None or bool(noise.max() - noise.min() <= 1e-12 * noise.max())
        self._noise = 0.0 if noise is None else float(noise[0]) if is_even else noise

        groups = [_drained(blocks) for blocks in (store.blocks, plain) if blocks]
        self._basis = None
        spanning = [each.inputs for each in groups]
        spanning += [] if self._patterns is None else [self._patterns]
        count, self._size = sum(map(len, spanning)), spanning[0].shape[1]
        if (
            is_even
            and self._size > LARGEST_DECOMPOSED
            and count <= min(self._size / 2, LARGEST_DENSE)
        ):
            self._basis = torch.linalg.qr(torch.cat([each.double() for each in spanning]).T).Q
            self._patterns = None if self._patterns is None else self.reduced(self._patterns)
        is_sampled = bool(options.features) or plan.head.exact_count(store.budget) is None
        rows = [self._centred(group, options.may_be_rough and is_sampled) for group in groups]
        self._augmented, self._plain = rows[0], rows[-1]
        count, size = rows[0].inputs.shape
        is_tall = count > size > LARGEST_DECOMPOSED and rows[0].inputs.dtype == torch.float32
        # Pixels want larger penalties, which take too few products to repay forming the matrix.
        is_tall &= bool(options.features) and not plan.head.mixes
        self._products = rows[0].products_by_folds() if is_tall else {}

    def _centred(self, rows: InputRows, is_rough: bool) -> InputRows:
        inputs = self.reduced(rows.inputs)
        is_rough &= inputs.shape[1] > LARGEST_DECOMPOSED
        pivot = inputs.mean(0).to(torch.float32 if is_rough else torch.float64)
        return rows._replace(inputs=(inputs - pivot).to(pivot.dtype), pivot=pivot.double())

    def augmented(self, without: int = 0) -> Problem:
        settings = (self.fold_counts.weight(without), self.options.intercept)
        parts = [each for key, each in self._products.items() if not key & without]
        products = reduce(Tensor.add_, parts[1:], parts[0].clone()) if parts else None
        rows = self._augmented.weighted(without)
        return rows.problem(*settings, self._noise, self._patterns, products)

    def plain(self, without: int = 0) -> Problem:
        return self._plain.weighted(without).problem(
            self.fold_counts.weight(without), self.options.intercept
        )

    def held_out(self, fold: int) -> Problem:
        return self._plain.weighted(1 << fold, held_out=True).problem(1, self.options.intercept)

    def sample(self) -> InputRows:
        return self._plain._replace(inputs=self._plain.inputs + self._plain.pivot, pivot=0.0)

    def candidates(self, problem: Problem) -> Tensor:
        return problem.candidates(self._size)

    def reduced(self, inputs: Tensor) -> Tensor:
        return inputs if self._basis is None else inputs.double() @ self._basis

    def expanded(self, inputs: Tensor) -> Tensor:
        return inputs if self._basis is None else inputs.double() @ self._basis.T


def _drained(blocks: list[SampleBlock]) -> InputRows:
    parts = [(each.images, each.targets, each.frequencies, each.folds) for each in blocks]
    blocks.clear()
    return InputRows(*map(torch.cat, zip(*parts, strict=True)))


def design_for(stage: Stage, reading: Reading, options: FitOptions) -> Design:
    steps, spec, accuracy = reading.steps, reading.spec, options.accuracy
    budget = options.views - bool(options.features and steps and _wants_plain(reading, options))
    if not budget:
        raise InvalidArgumentError(
            'views is 1, but ridge="auto" needs one unaugmented view of each image besides. '
            "Pass views of at least 2, or a number for ridge."
        )
    if reading.ranks:
        return MomentDesign(stage, reading, options, budget)
    if options.features:
        plan = reading.planner(accuracy).features(budget)
        views = plan.head_count or budget
        patches = options.features.patches
        is_wide = (
            patches and patches(in_eval(stage, reading.example[:1])).shape[1] > LARGEST_DECOMPOSED
        )
        limit = _MOST_WIDE_ROWS if is_wide and not plan.head.mixes else _MOST_FEATURE_ROWS
        most = min(limit // views, _MOST_VALUES_AHEAD // math.prod(spec.shape))
        if (reading.peek(most)[1] or math.inf) * views <= limit:
            reading.hold(accuracy.max_bytes)
            return RowDesign(stage, RowStore(reading, options, plan, views))
    elif design := _pixel_rows(stage, reading, options):
        return design
    return MomentDesign(stage, reading, options, budget)


def _pixel_rows(stage: Stage, reading: Reading, options: FitOptions) -> RowDesign | None:
    planner, accuracy = reading.planner(options.accuracy), options.accuracy
    most = planner.most_rows()
    count = reading.peek(most)[1] if most else None
    if not count or not (plan := planner.rows(count)):
        return None
    reading.hold(accuracy.max_bytes)
    if plan.head_count:
        return RowDesign(stage, RowStore(reading, options, plan, plan.head_count))
    latest: list[RowStore] = []

    def kept(budget: int) -> list[SampleBlock]:
        latest.clear()
        latest.append(RowStore(reading, options, plan, budget))
        return latest[0].blocks

    error = pool_views(reading, plan, kept).error
    if error > accuracy.rtol and not planner.is_past_dense_fits():
        return None
    design = RowDesign(stage, latest[0])
    design.error = error
    return design


def _wants_plain(reading: Reading, options: FitOptions) -> bool:
    return reading.in_folds or options.ridge is None
