"""`fit_linear`: least squares on infinitely many augmented samples."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._arguments import flag, integer, number
from .._errors import DEFAULT_MAX_BYTES, InvalidArgumentError, check_memory
from .._moments.refine import Accuracy
from .._moments.summary import Summary, on_both_sides
from .._moments.views import Views
from .._networks.backbone import warn_of_normalising_twice
from .._pixels import full_precision
from .._stages.base import Stage
from .._stages.pipeline import at_rest, snapshot, warn_of_saturation
from .._statistics.collect import FOLDS, Collector, Totals, ViewSource
from .._statistics.pooled import DensePool, merged
from .._statistics.reading import Reading
from .features import Features
from .linear_model import LinearModel
from .ridge import Problem, Solution, held_out_errors, solve

# Choosing a penalty needs no finer integration than this.
_MOST_NODES_IN_FOLDS = 64
# Products in float32 are right to 3e-7, which is enough from this tolerance up.
_LEAST_ROUGH_RTOL = 1e-5


@full_precision
@torch.no_grad()
def fit_linear(
    aug: Any,
    images: Any,
    targets: Any = None,
    *,
    ridge: float | str = "auto",
    num_classes: int | None = None,
    sample_weight: Any = None,
    fit_intercept: bool = True,
    features: Callable[[Tensor], Tensor] | str | None = None,
    views: int = 16,
    rtol: float = 1e-3,
    max_nodes: int = 4096,
    mix_batch_size: int | None = None,
    max_bytes: int = DEFAULT_MAX_BYTES,
    process_group: Any = None,
) -> LinearModel:
    """Minimise Σₙ E‖yₙ − W·T(xₙ) − b‖² + ridge·‖W‖² over W and b, with no augmented copies.

    `images` may be an iterable of (images, targets) batches, which is read once. Class indices are
    one-hot encoded. `ridge="auto"` cross-validates over five folds of whole images, scored on
    unaugmented held-out ones.

    `features` is a frozen function between T and W, or the name or folder of a timm backbone; it
    sees each image at most `views` times. `sample_weight` counts as frequencies. With a
    `process_group`, each rank passes its shard and all get the same model.

    >>> images, labels = torch.rand(200, 1, 8, 8), torch.arange(200) % 10
    >>> model = ea.fit_linear(ea.Translate(1), images, labels, ridge=1.0)
    >>> model.weight.shape, model.predict(images).shape
    (torch.Size([10, 64]), torch.Size([200, 10]))
    """
    stage, accuracy = snapshot(aug), Accuracy.read(rtol, max_nodes, max_bytes)
    if isinstance(ridge, str) and ridge != "auto":
        raise InvalidArgumentError(f'ridge is {ridge!r}. Pass a number of at least 0, or "auto".')
    penalty = None if isinstance(ridge, str) else number("ridge", ridge, 0)
    options = FitOptions(
        penalty,
        flag("fit_intercept", fit_intercept),
        None if features is None else Features(features),
        integer("views", views, 1),
        accuracy,
    )
    reading = Reading(
        stage,
        images,
        targets,
        weights=sample_weight,
        num_classes=num_classes,
        mix_batch_size=mix_batch_size,
        process_group=process_group,
        in_folds=penalty is None,
        needs_targets=True,
    )
    warn_of_saturation(stage, reading.example.dtype)
    fit = Fit(stage, reading, options)
    accuracy.warn_if_missed(fit.error)
    return fit.model()


class FitOptions(NamedTuple):
    ridge: float | None
    intercept: bool
    features: Features | None
    views: int
    accuracy: Accuracy


class Fit:
    """The data, read once and reduced to moments."""

    def __init__(self, stage: Stage, reading: Reading, options: FitOptions) -> None:
        self.stage, self.reading, self.options = stage, reading, options
        if options.features and options.features.name:
            warn_of_normalising_twice(stage)
        rough = options.ridge != 0 and options.accuracy.rtol >= _LEAST_ROUGH_RTOL
        transform = self._features if options.features else None
        plan = reading.plan(options.accuracy, needs_matrix=True, has_features=bool(transform))
        # Where the chain serves every stage, held-out images follow from the data's own moments.
        self._needs_plain_pass = reading.in_folds and bool(plan.head.links)
        views = options.views - int(self._needs_plain_pass and options.features is not None)
        if not views:
            raise InvalidArgumentError(
                'views is 1, but ridge="auto" needs one unaugmented view of each image besides. '
                "Pass views of at least 2, or a number for ridge."
            )
        self.pool = DensePool(
            reading, plan, options.accuracy, views=views, features=transform, may_be_rough=rough
        )
        if self._needs_plain_pass:
            source = ViewSource(Views([], reading.frame, False), 1, reading.reader)
            self.pool.also.append(Collector(source, self._unaugmented, rough=self.pool.rough))
        estimate, self.error, self.level = self.pool.refined()
        self.problem = self._problem(Summary(estimate.mean, estimate.matrix()), reading.weight())

    def model(self, baseline_error: float | None = None) -> LinearModel:
        """A `baseline_error` that is known already is not cross-validated again."""
        ridge, error = self.options.ridge, None
        if ridge is None:
            ridge, error, baseline_error = self._cross_validate(baseline_error)
        model = LinearModel(
            *solve(self.problem, ridge),
            ridge=ridge,
            aug=self.stage,
            features=self.options.features,
            input_shape=self.reading.frame.shape,
        )
        model.cv_error, model.baseline_cv_error = error, baseline_error
        return model

    def fold_solutions(self, ridge: float) -> dict[int, Solution]:
        """For each fold, the fit to the other folds."""
        return {fold: solve(self._augmented_without(fold), ridge) for fold in self._folds()}

    def _folds(self) -> list[int]:
        folds = [fold for fold in range(FOLDS) if self.reading.fold_weights[fold]]
        if len(folds) < 2:
            raise InvalidArgumentError(
                'ridge="auto" has too few samples to hold any out. Pass a number for ridge.'
            )
        return folds

    def _cross_validate(self, baseline: float | None) -> tuple[float, float, float]:
        """The best ridge, its error, and the least error with no augmentation."""
        reading, plain, ridges = self.reading, self._plain_totals(), self.problem.candidates()

        def errors_of(train: Callable[[int], Problem], ridges: Tensor) -> Tensor:
            total = torch.zeros_like(ridges)
            for fold in self._folds():
                count = reading.fold_weights[fold]
                held_out = self._problem(plain[1 << fold][1], count)
                total += count / reading.weight() * held_out_errors(train(fold), held_out, ridges)
            return total

        def plain_without(fold: int | None) -> Problem:
            return self._problem(merged(plain, fold), reading.weight(fold))

        errors = errors_of(self._augmented_without if reading.links else plain_without, ridges)
        if not reading.links:
            baseline = float(errors.min())
        elif baseline is None:
            baseline = float(errors_of(plain_without, plain_without(None).candidates()).min())
        return float(ridges[errors.argmin()]), float(errors.min()), baseline

    def _augmented_without(self, fold: int) -> Problem:
        summary = self.pool.summary(self.level, fold, min(self.level, _MOST_NODES_IN_FOLDS))
        return self._problem(summary, self.reading.weight(fold))

    def _problem(self, summary: Summary, count: float) -> Problem:
        return Problem.of(summary, self.reading.reader.width, count, self.options.intercept)

    def _plain_totals(self) -> Totals:
        """Each fold as the model will see it at test time."""
        if self._needs_plain_pass:
            return self.pool.also_totals[0]
        if not self.reading.links:
            return self.pool.head_totals()
        return {
            key: (count, self._at_rest(raw))
            for key, (count, raw) in self.pool.head_totals().items()
        }

    def _at_rest(self, raw: Summary) -> Summary:
        """In eval mode an affine pipeline is one fixed affine map."""
        shape, classes = self.reading.frame.shape, self.reading.reader.width

        def affine(rows: Tensor) -> Tensor:
            pixels, targets = rows.split([math.prod(shape), classes], -1)
            moved = at_rest(self.stage, pixels.reshape(-1, *shape))
            return torch.cat([moved.reshape(*rows.shape[:-1], -1), targets], -1)

        def linear(rows: Tensor) -> Tensor:
            # Scaled up so that taking the offset away again costs no digits.
            scale = 2.0**40 / (float(rows.abs().max()) or 1)
            return (affine(rows * scale) - offset) / scale

        offset = affine(torch.zeros_like(raw.mean))
        return Summary(affine(raw.mean), on_both_sides(linear, raw.covariance))

    def _unaugmented(self, images: Tensor) -> Tensor:
        images = at_rest(self.stage, images)
        return self._features(images) if self.options.features else images

    def _features(self, images: Tensor) -> Tensor:
        assert self.options.features is not None
        found = self.options.features(images)
        size = found.shape[1] + self.reading.reader.width
        check_memory(
            f"A dense covariance of {size:,} features and targets, with its working copies,",
            8 * size**2 * (5 + 2 * FOLDS * self.reading.in_folds),
            self.options.accuracy.max_bytes,
            "Pool the features to fewer values, or raise max_bytes.",
        )
        return found
