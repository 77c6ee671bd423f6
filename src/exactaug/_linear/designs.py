"""The data of a fit, reduced to moments or kept as the rows of its views, whichever is smaller."""

import math
from functools import cached_property, reduce
from typing import NamedTuple

import torch
from torch import Tensor

from .._core.errors import InvalidArgumentError, check_memory
from .._core.tensors import convert
from .._moments.planner import LARGEST_DENSE, Plan, most_samples_for_rows, plan_sample_space
from .._moments.pooled.batches import Block
from .._moments.pooled.collect import FOLDS, Collector, Totals, ViewSource, Weighted
from .._moments.pooled.pooled import DensePool, merged, pool_views
from .._moments.pooled.reading import Reading
from .._moments.pooled.reservoir import Reservoir
from .._moments.refine import Accuracy
from .._moments.summary import Summary, on_both_sides
from .._moments.views.views import Views
from .._stages.base import Stage
from .._stages.pipeline import does_nothing_in_eval, in_eval
from .features.base import Features
from .problem import LARGEST_DECOMPOSED, Problem, Rows
from .ridge import Solution

# Choosing a penalty needs no finer integration than this.
_MOST_NODES_IN_FOLDS = 64
# Products in float32 are right to 3e-7, which is enough from this tolerance up.
_LEAST_ROUGH_RTOL = 1e-5
# Up to this many views, their features are kept. A stream is read this far ahead to find out.
_MOST_FEATURE_ROWS, _MOST_VALUES_AHEAD = 4096, 2**25
# Wide features are kept for longer: their moments would be ten large matrices in float64.
_MOST_WIDE_ROWS = 2**14


class FitOptions(NamedTuple):
    """A `ridge` of None is to be chosen, and is then compared with no augmentation."""

    ridge: float | None
    intercept: bool
    features: Features | None
    views: int
    accuracy: Accuracy


class Design:
    """Its problems may be in other coordinates than the model's: see `reduced` and `restored`.

    `views` is the number of each image's that stand for the augmentation, if any do.
    """

    views: int | None = None
    error = 0.0

    def __init__(self, stage: Stage, reading: Reading, options: FitOptions) -> None:
        self.stage, self.reading, self.options = stage, reading, options
        self.reservoir = Reservoir()

    def augmented(self, without: int | None = None) -> Problem:
        raise NotImplementedError

    def plain(self, without: int | None = None) -> Problem:
        raise NotImplementedError

    def held_out(self, fold: int) -> Problem:
        raise NotImplementedError

    def sample(self) -> Rows:
        """Some unaugmented rows of every fold."""
        raise NotImplementedError

    def candidates(self, problem: Problem) -> Tensor:
        return problem.candidates()

    def reduced(self, inputs: Tensor) -> Tensor:
        return inputs

    def restored(self, solution: Solution) -> Solution:
        return solution

    def unaugmented(self, images: Tensor) -> Tensor:
        """The rows that the model will see at test time."""
        return self._inputs(in_eval(self.stage, images))

    def _inputs(self, images: Tensor) -> Tensor:
        return self.options.features(images) if self.options.features else images.flatten(1)


class MomentDesign(Design):
    """The data passes once, and memory does not grow with it."""

    def __init__(self, stage: Stage, reading: Reading, options: FitOptions, budget: int) -> None:
        super().__init__(stage, reading, options)
        features, accuracy = options.features, options.accuracy
        plan = reading.plan(accuracy, needs_matrix=True, has_features=bool(features))
        rough = options.ridge != 0 and accuracy.rtol >= _LEAST_ROUGH_RTOL
        transform = self._inputs if features else None
        self.pool = DensePool(
            reading, plan, accuracy, views=budget, features=transform, may_be_rough=rough
        )
        # Where the chain serves every stage, held-out images follow from the data's own moments.
        self._plain: Collector | None = None
        if _wants_plain(reading, options) and plan.head.steps:
            source = ViewSource(Views([], reading.spec, False), 1, reading.reader)
            self._plain = Collector(source, rough=self.pool.rough)
        self._plain_sample = Reservoir()
        self.pool.also += [self.reservoir, self] if self._plain else [self.reservoir]
        estimate, self.error, self._level = self.pool.refined()
        self._whole = self._problem(Summary(estimate.mean, estimate.matrix()), reading.weight())
        self.views = self.pool.views_used if features else None

    def add(self, block: Block, targets: Tensor, folds: Tensor) -> None:
        assert self._plain is not None
        block = block._replace(images=self.unaugmented(block.images))
        for sink in (self._plain, self._plain_sample):
            sink.add(block, targets, folds)

    def augmented(self, without: int | None = None) -> Problem:
        if without is None:
            return self._whole
        summary = self.pool.summary(self._level, without, min(self._level, _MOST_NODES_IN_FOLDS))
        return self._problem(summary, self.reading.weight(without))

    def plain(self, without: int | None = None) -> Problem:
        return self._problem(merged(self._plain_totals, without), self.reading.weight(without))

    def held_out(self, fold: int) -> Problem:
        return self._problem(self._plain_totals[1 << fold][1], self.reading.fold_weights[fold])

    def sample(self) -> Rows:
        images, *others = self._plain_sample.rows or self.reservoir.rows
        return Rows(images if self._plain else self.unaugmented(images), *others)

    def _problem(self, summary: Summary, count: float) -> Problem:
        return Problem.of(summary, self.reading.reader.width, count, self.options.intercept)

    @cached_property
    def _plain_totals(self) -> Totals:
        if self._plain:
            return self.reading.totals(self._plain)[0]
        totals = self.pool.head_totals()
        if not self.reading.steps:
            return totals
        return {key: (count, self._at_rest(raw)) for key, (count, raw) in totals.items()}

    def _at_rest(self, raw: Summary) -> Summary:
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

    def _inputs(self, images: Tensor) -> Tensor:
        found = super()._inputs(images)
        size = found.shape[1] + self.reading.reader.width
        check_memory(
            f"A dense covariance of {size:,} features and targets, with its working copies,",
            8 * size**2 * (5 + 2 * FOLDS * self.reading.in_folds) * bool(self.options.features),
            self.options.accuracy.max_bytes,
            "Pool the features to fewer values, or raise max_bytes.",
        )
        return found


class RowDesign(Design):
    """The views are kept, so the cost goes with their number and not with the square of their
    size. If they are few, the weights are sought in their span."""

    def __init__(
        self, stage: Stage, reading: Reading, options: FitOptions, plan: Plan, budget: int
    ) -> None:
        super().__init__(stage, reading, options)
        self._source = ViewSource(plan.head, budget, reading.reader, reading.mix_batch_size)
        self._parts: tuple[list[Rows], list[Rows]] = ([], [])
        self.views = plan.head.count(budget)
        reading.collect([self.reservoir, self], lambda: None, plan.head.mixes)
        noise, _, self._patterns = plan.noise
        is_even = noise is None or bool(noise.max() - noise.min() <= 1e-12 * noise.max())
        self._noise = 0.0 if noise is None else float(noise[0]) if is_even else noise

        groups = [
            [*map(torch.cat, zip(*[p[:4] for p in parts], strict=True))]
            for parts in self._parts
            if parts
        ]
        self._parts, self._basis = ([], []), None
        spanning = [inputs for inputs, *_ in groups]
        spanning += [] if self._patterns is None else [self._patterns]
        count, self._size = sum(map(len, spanning)), spanning[0].shape[1]
        if (
            is_even
            and self._size > LARGEST_DECOMPOSED
            and count <= min(self._size / 2, LARGEST_DENSE)
        ):
            self._basis = torch.linalg.qr(torch.cat([each.double() for each in spanning]).T).Q
            self._patterns = None if self._patterns is None else self.reduced(self._patterns)
        is_rough = options.ridge != 0 and options.accuracy.rtol >= _LEAST_ROUGH_RTOL
        is_rough &= bool(options.features) or plan.head.exact_count(budget) is None
        rows = [self._centred(Rows(*group), is_rough) for group in groups]
        self._augmented, self._plain = rows[0], rows[-1]
        count, size = rows[0].inputs.shape
        is_tall = count > size > LARGEST_DECOMPOSED and rows[0].inputs.dtype == torch.float32
        # Pixels want larger penalties, which take too few products to repay forming the matrix.
        is_tall &= bool(options.features) and not plan.head.mixes
        self._products = rows[0].products_by_folds() if is_tall else {}

    def add(self, block: Block, targets: Tensor, folds: Tensor) -> None:
        def keep(parts: list[Rows], views: Weighted) -> None:
            inputs = self._inputs(views.images)
            check_memory(
                f"{self.views:,} views of each sample, of {inputs.shape[1]:,} values, with copies,",
                24 * inputs.shape[1] * len(self.reading.example) * ((self.views or 0) + 1),
                self.options.accuracy.max_bytes,
                "Use fewer values or views, or raise max_bytes.",
            )
            weights = targets.new_ones(len(inputs)) if views.weights is None else views.weights
            parts.append(
                Rows(
                    convert(inputs, self._source.head.spec.dtype),
                    views.targets,
                    weights,
                    views.folds,
                )
            )

        for views in self._source.weighted(block, targets, folds):
            keep(self._parts[0], views)
        if _wants_plain(self.reading, self.options) and self.reading.steps:
            seen = in_eval(self.stage, block.images)
            keep(self._parts[1], Weighted(seen, targets, block.weights, folds))

    def _centred(self, rows: Rows, is_rough: bool) -> Rows:
        inputs = self.reduced(rows.inputs)
        is_rough &= inputs.shape[1] > LARGEST_DECOMPOSED
        pivot = inputs.mean(0).to(torch.float32 if is_rough else torch.float64)
        return rows._replace(inputs=(inputs - pivot).to(pivot.dtype), pivot=pivot.double())

    def augmented(self, without: int | None = None) -> Problem:
        settings = (self.reading.weight(without), self.options.intercept)
        parts = [
            each for key, each in self._products.items() if without is None or key != 1 << without
        ]
        products = reduce(Tensor.add_, parts[1:], parts[0].clone()) if parts else None
        rows = self._augmented.weighted(without)
        return rows.problem(*settings, self._noise, self._patterns, products)

    def plain(self, without: int | None = None) -> Problem:
        return self._plain.weighted(without).problem(
            self.reading.weight(without), self.options.intercept
        )

    def held_out(self, fold: int) -> Problem:
        return self._plain.weighted(fold, held_out=True).problem(1, self.options.intercept)

    def sample(self) -> Rows:
        return self._plain._replace(inputs=self._plain.inputs + self._plain.pivot, pivot=0.0)

    def candidates(self, problem: Problem) -> Tensor:
        return problem.candidates(self._size)

    def reduced(self, inputs: Tensor) -> Tensor:
        return inputs if self._basis is None else inputs.double() @ self._basis

    def restored(self, solution: Solution) -> Solution:
        return (
            solution
            if self._basis is None
            else Solution(solution.weight @ self._basis.T, solution.bias)
        )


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
        plan = reading.plan(accuracy, has_features=True)
        views = plan.head.exact_count(budget) or budget
        patches = options.features.patches
        is_wide = (
            patches and patches(in_eval(stage, reading.example[:1])).shape[1] > LARGEST_DECOMPOSED
        )
        limit = _MOST_WIDE_ROWS if is_wide and not plan.head.mixes else _MOST_FEATURE_ROWS
        most = min(limit // views, _MOST_VALUES_AHEAD // math.prod(spec.shape))
        if (reading.data.peek(most)[1] or math.inf) * views <= limit:
            reading.hold(accuracy.max_bytes)
            return RowDesign(stage, reading, options, plan, views)
    elif design := _pixel_rows(stage, reading, options):
        return design
    return MomentDesign(stage, reading, options, budget)


def _pixel_rows(stage: Stage, reading: Reading, options: FitOptions) -> RowDesign | None:
    steps, spec, accuracy = reading.steps, reading.spec, options.accuracy
    most = most_samples_for_rows(steps, spec, reading.reader.width, accuracy)
    count = reading.data.peek(most)[1] if most else None
    if not count or not (
        found := plan_sample_space(steps, spec, reading.reader.width, count, accuracy)
    ):
        return None
    plan, limited, is_forced = found
    reading.hold(accuracy.max_bytes)
    error, views = 0.0, plan.head.exact_count(limited.max_nodes)
    if views is None:
        (_, error, level), _ = pool_views(reading, plan, limited)
        views = reading.views_at(level, limited.levels()[0])
    if error > accuracy.rtol and not is_forced:
        return None
    design = RowDesign(stage, reading, options, plan, views)
    design.error, design.views = error, None
    return design


def _wants_plain(reading: Reading, options: FitOptions) -> bool:
    return reading.in_folds or options.ridge is None
