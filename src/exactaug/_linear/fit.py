"""`fit_linear`: least squares on infinitely many augmented samples."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .._core.checks import flag, integer, number
from .._core.errors import (
    DEFAULT_MAX_BYTES,
    DimensionMismatchError,
    ExactAugError,
    InvalidArgumentError,
    warn,
)
from .._core.tensors import check_finite, full_precision, to_working
from .._moments.pooled.reading import FOLDS, Reading, folds_of
from .._moments.refine import Accuracy
from .._networks.backbone import warn_of_normalising_twice
from .._stages.base import Stage
from .._stages.pipeline import in_eval, snapshot, warn_of_saturation
from .calibration import FACTORS, are_classes, log_losses
from .designs import FitOptions, design_for
from .features.base import Features
from .features.patches import FILTER_SAMPLES, MOST_VIEWS_IN_ALL, Patches
from .model import LinearModel
from .problem import InputRows, Problem
from .ridge import Solution, path, solution, solve
from .samples import Progress, Samples

_SAMPLES_TO_CALIBRATE = 600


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
    validation: Any = None,
    rtol: float = 1e-3,
    max_nodes: int = 4096,
    mix_batch_size: int | None = None,
    max_bytes: int = DEFAULT_MAX_BYTES,
    process_group: Any = None,
    keep_held_out: bool = False,
    baseline_cv_error: float | None = None,
    progress: Progress | None = None,
) -> LinearModel:
    """Minimise Σₙ E‖yₙ − W·T(xₙ) − b‖² + ridge·‖W‖² over W and b, with no augmented copies.

    `images` may be an iterable of (images, targets) batches, which is read once. Class indices are
    one-hot encoded. `ridge="auto"` cross-validates over five folds of whole images, scored on
    unaugmented held-out ones. `validation=(images, targets)` takes the folds' place, for data that
    will drift from the training set.

    `features` is `Patches()`, another frozen function between T and W, or the name or folder of a
    timm backbone; it sees each image at most `views` times. `sample_weight` counts as frequencies.
    With a `process_group`, each rank passes its shard and all get the same model.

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
        Features.of(features),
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
        in_folds=penalty is None and validation is None,
        needs_targets=True,
        is_shuffled=isinstance(images, Samples),
    )
    warn_of_saturation(stage, reading.example.dtype)
    fit = Fit(
        stage, reading, options, validation, len(images) if isinstance(images, Samples) else 0
    )
    accuracy.warn_if_missed(fit.design.error)
    model = fit.model(baseline_cv_error)
    model.moments_error = fit.design.error
    if keep_held_out and validation is not None:
        model.held_out_scores = model.predict(validation[0])
    elif keep_held_out:
        model.held_out_scores = _fold_scores(fit, images)
    if fit.is_no_better_than_a_constant:
        warn(
            f"On held-out samples this model's squared error is {model.cv_error:.3g}, and that of "
            f"always giving the mean is {fit.constant_error:.3g}: it has learnt little or nothing. "
            "Add samples, or try other features or another augmentation."
        )
    return model


def _fold_scores(fit: "Fit", images: Any) -> Tensor:
    parts, start = [], 0
    for part in images.split(256) if isinstance(images, Tensor) else (x for x, _ in images):
        inputs = fit.design.unaugmented(to_working(part)).double()
        folds, scores = (
            folds_of(start, len(part)),
            inputs.new_zeros(len(part), fit.reading.reader.width),
        )
        for fold, (weight, bias) in fit.fold_solutions.items():
            scores[folds == fold] = inputs[folds == fold] @ weight.T + bias
        parts.append(scores)
        start += len(part)
    return torch.cat(parts)


class Fit:
    """The data, read once, and what is chosen on its folds or on `validation`.

    `count` is the number of samples in a stream, if that is known.
    """

    def __init__(
        self,
        stage: Stage,
        reading: Reading,
        options: FitOptions,
        validation: Any = None,
        count: int = 0,
    ) -> None:
        if options.features and options.features.name:
            warn_of_normalising_twice(stage)
        if options.features and (patches := options.features.patches):
            count = count or reading.can_repeat * len(reading.example)
            views = min(options.views, max(2, MOST_VIEWS_IN_ALL // max(count, 1)))
            options = options._replace(
                features=Features(_with_filters(patches, stage, reading)), views=views
            )
        self.stage, self.reading, self.options = stage, reading, options
        held = None if validation is None else _read_validation(validation, reading)
        self.design = design_for(stage, reading, options)
        self.problem = self.design.augmented()
        self._validation = held and self._rows_of(held)
        self.fold_solutions: dict[int, Solution] = {}
        """For each fold, the fit to the other folds at the model's ridge."""
        self.constant_error: float | None = None
        self.is_no_better_than_a_constant = False

    def model(self, baseline_error: float | None = None) -> LinearModel:
        """A `baseline_error` that is known already is not cross-validated again."""
        design, ridge, error = self.design, self.options.ridge, None
        calibration: Any = self._calibrating_later()
        if self.reading.in_folds or self._validation:
            ridges = design.candidates(self.problem)
            ridges = ridges if ridge is None else ridges[:1].clamp(min=ridge)
            errors, solutions = self._errors(design.augmented, ridges)
            best, error = int(errors.argmin()), float(errors.min())
            if ridge is None and not self.reading.steps:
                baseline_error = error
            elif ridge is None and baseline_error is None:
                baseline_error = float(
                    self._errors(design.plain, design.candidates(design.plain()))[0].min()
                )
            ridge = float(ridges[best]) if ridge is None else ridge
            calibration = self._assess({fold: at(best) for fold, at in solutions.items()}, error)
        assert ridge is not None
        model = LinearModel(
            *design.restored(solve(self.problem, ridge)),
            ridge=ridge,
            aug=self.stage,
            features=self.options.features,
            input_shape=self.reading.spec.shape,
        )
        model.cv_error, model.baseline_cv_error, model.views = error, baseline_error, design.views
        kept = design.reservoir.rows
        model.is_classifier = self.reading.reader.kind == "indices" or bool(
            kept and are_classes(kept[1])
        )
        model._factor = calibration if model.is_classifier else None
        return model

    def _errors(
        self, train: Callable[[int | None], Problem], ridges: Tensor
    ) -> tuple[Tensor, dict[int | None, Callable[[int], Solution]]]:
        """The held-out error for each penalty, and for each split the solution at one of them."""
        reading = self.reading
        solutions: dict[int | None, Callable[[int], Solution]] = {}
        total, constant, weight = torch.zeros_like(ridges), 0.0, 0.0
        for fold in [None] if self._validation else self._folds():
            if self._validation:
                count = float(self._validation.weights.sum())
                held_out = self._validation.problem(count, self.options.intercept)
            else:
                count = self.design.census.weights[fold or 0]
                held_out = self.design.held_out(fold or 0)
            found = path(problem := train(fold), held_out, ridges)
            means = problem._replace(xx=problem.yy)  # without the large part, which is let go
            solutions[fold] = partial(
                lambda means, at, index: solution(means, at(index)), means, found.weight
            )
            del problem
            missed = held_out.yy + (held_out.y_mean - means.y_mean).square().sum()
            total, weight = total + count * found.errors, weight + count
            constant += count * float(missed) / len(means.y_mean)
        if reading.ranks and self._validation:  # each rank may hold its own part of that
            *sums, constant, weight = reading.ranks.add([*total.tolist(), constant, weight])
            total = total.new_tensor(sums)
        self.constant_error, self._held_out_weight = constant / weight, weight
        return total / weight, solutions

    def _folds(self) -> list[int | None]:
        folds: list[int | None] = [
            fold for fold in range(FOLDS) if self.design.census.weights[fold]
        ]
        if len(folds) < 2:
            raise InvalidArgumentError(
                'ridge="auto" has too few samples to hold any out. Pass a number for ridge.'
            )
        return folds

    def _assess(self, solutions: dict[int | None, Solution], error: float) -> float:
        restored = self.design.restored
        self.fold_solutions = {f: restored(each) for f, each in solutions.items() if f is not None}
        # The best of many penalties beats the constant by a little even on noise.
        chance = min(0.1, max(0.01, 3 / self._held_out_weight))
        self.is_no_better_than_a_constant = error >= (1 - chance) * (self.constant_error or 0) > 0

        losses = torch.zeros_like(FACTORS)
        if self.design.reservoir.rows and are_classes(self.design.reservoir.rows[1]):
            rows = self._validation or self.design.sample()
            scores = rows.targets.new_zeros(len(rows.targets), self.reading.reader.width)
            for fold, (weight, bias) in solutions.items():
                own = slice(None) if fold is None else rows.folds == 1 << fold
                scores[own] = rows.inputs[own].double() @ weight.T + bias
            targets = torch.nn.functional.pad(
                rows.targets, (0, scores.shape[1] - rows.targets.shape[1])
            )
            losses = log_losses(scores, targets, rows.weights)
        if self.reading.ranks:
            losses = losses.new_tensor(self.reading.ranks.add(losses.tolist()))
        return float(FACTORS[losses.argmin()])

    def _calibrating_later(self) -> Callable[[], float | None] | None:
        """With a fixed ridge there are no folds. They are made when probabilities are first wanted,
        of a sample of the data, so that a fit that needs none does not pay for them."""
        if self.reading.ranks or self.options.ridge is None:
            return None
        (images, targets, weights, _), total = (
            self.design.reservoir.rows,
            self.design.census.weight(),
        )
        return partial(_calibrated, self.stage, self.options, images, targets, weights, total)

    def _rows_of(self, validation: Reading) -> InputRows:
        blocks, design = list(validation.blocks()), self.design
        inputs = torch.cat(
            [design.unaugmented(each.images.to(self.problem.xy.device)) for each in blocks]
        )
        if inputs.shape[1] != (size := design.unaugmented(self.reading.example[:1]).shape[1]):
            raise DimensionMismatchError(
                f"validation gives the model {inputs.shape[1]:,} values for each sample, and the "
                f"training images {size:,}. Pass images of the same shape."
            )
        given = validation.first and validation.first[1]
        assert given is not None
        targets = self.reading.reader.dense(given).to(inputs.device)
        return InputRows(
            design.reduced(inputs).double(), targets, targets.new_ones(len(targets)), given
        )


def _read_validation(validation: Any, reading: Reading) -> Reading:
    if not isinstance(validation, (tuple, list)) or len(validation) != 2 or validation[1] is None:
        raise InvalidArgumentError("validation must be a pair (images, targets).")
    held = Reading(snapshot(None), *validation)
    assert held.first is not None
    assert held.first[1] is not None
    reading.reader.survey(held.first[1])  # it may hold a class that the training data lacks
    return held


def _with_filters(patches: Patches, stage: Stage, reading: Reading) -> Patches:
    """From the first images, so that a stream gives the filters that its tensor would."""
    if patches.has_filters:
        return patches
    has_any = reading.first is not None
    with reading.ranks.together():
        images = reading.peek(FILTER_SAMPLES)[0] if has_any else reading.example
        check_finite("images", images)
        fitted = patches.fitted(in_eval(stage, images))
    if reading.ranks:
        fitted.load_state_dict(reading.ranks.first_of(fitted.state_dict(), has_any))
    return fitted


@full_precision
@torch.no_grad()
def _calibrated(
    stage: Stage,
    options: FitOptions,
    images: Tensor,
    targets: Tensor,
    weights: Tensor,
    total: float,
) -> float | None:
    # Equal samples become one, in sorted order: they cannot then vouch for one another across the
    # folds, and a weight counts as repeats do.
    rows = torch.cat([images.flatten(1).double(), targets], 1)[weights > 0]
    rows, places = rows.unique(dim=0, return_inverse=True)
    weights = weights.new_zeros(len(rows)).index_add_(0, places, weights[weights > 0])
    kept = slice(None, None, -(-len(rows) // _SAMPLES_TO_CALIBRATE) or 1)
    pixels, targets = rows[kept].tensor_split([images[0].numel()], 1)
    images, weights = pixels.to(images.dtype).unflatten(1, images.shape[1:]), weights[kept]
    options = options._replace(
        ridge=(options.ridge or 0) * float(weights.sum()) / total,
        accuracy=options.accuracy._replace(max_nodes=min(32, options.accuracy.max_nodes)),
    )
    try:
        reading = Reading(stage, images, targets, weights=weights, in_folds=True)
        return Fit(stage, reading, options).model()._probability_factor()
    except ExactAugError:  # too few samples, or too little memory for folds
        return None
