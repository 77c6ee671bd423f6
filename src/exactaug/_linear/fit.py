"""`fit_linear`: least squares on infinitely many augmented samples."""

from collections.abc import Callable
from functools import cached_property, partial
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
from .._core.tensors import as_images, check_finite, full_precision
from .._moments.pooled.reading import Reading
from .._moments.refine import Accuracy
from .._networks.backbone import refuse_normalising_twice
from .._stages.base import Stage
from .._stages.pipeline import in_eval, snapshot
from .designs import Design, FitOptions, design_for
from .features.base import Features
from .features.patches import FILTER_SAMPLES, MOST_VIEWS_IN_ALL, Patches
from .holdout import folds_of
from .model import LinearModel
from .problem import InputRows
from .ridge import solve
from .samples import Progress, Samples, are_classes, as_pair
from .selection import Selection, probability_factor, select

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

    With `keep_held_out`, `model.held_out_scores` (N, K) has each training sample's scores from the
    fit that left its fold out, or else those of `validation`. A `baseline_cv_error` that is known
    from another fit is not cross-validated again. `progress(step, done, total)` is called as the
    samples pass, with a total of 0 if that is not known.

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
    in_folds = penalty is None and validation is None
    images = as_images(images)
    is_sized = isinstance(images, Samples) or (isinstance(images, Tensor) and images.ndim)
    count = len(images) if is_sized else 0
    if flag("keep_held_out", keep_held_out) and validation is None and not (in_folds and count):
        raise InvalidArgumentError(
            'keep_held_out needs validation=, or else ridge="auto" and images in one tensor.'
        )
    if baseline_cv_error is not None:
        number("baseline_cv_error", baseline_cv_error, 0)
    report = progress or (lambda step, done, total: None)
    report("Fitting", 0, count)
    reading = Reading(
        stage,
        images,
        targets,
        weights=sample_weight,
        num_classes=num_classes,
        mix_batch_size=mix_batch_size,
        process_group=process_group,
        folds=folds_of if in_folds else None,
        progress=lambda done: report("Fitting", done, count),
        needs_targets=True,
        is_shuffled=isinstance(images, Samples),
    )
    if options.features and options.features.name:
        refuse_normalising_twice(stage)
    if options.features and (patches := options.features.patches):
        most_views = max(2, MOST_VIEWS_IN_ALL // (1 if reading.ranks else count or 1))
        filtered = Features(_with_filters(patches, stage, reading))
        options = options._replace(features=filtered, views=min(options.views, most_views))
    held = (
        None if validation is None else Reading(snapshot(None), *as_pair("validation", validation))
    )
    if held and held.first and held.first[1] is not None:
        reading.reader.survey(held.first[1])  # it may hold a class that the training data lacks

    design = design_for(stage, reading, options)
    accuracy.warn_if_missed(design.error)
    fit = RidgeFit(design, _rows_of(design, held) if held else None)
    model = fit.model(baseline_cv_error)
    if keep_held_out:
        model.held_out_scores = fit.held_out_scores(images, report)
    if fit.chosen and fit.chosen.is_no_better_than_a_constant:
        warn(
            f"On held-out samples this model's squared error is {model.cv_error:.3g}, and that of "
            f"always giving the mean is {fit.chosen.constant_error:.3g}: it has learnt little or "
            "nothing. Add samples, or try other features or another augmentation."
        )
    return model


class RidgeFit:
    """The ridge path of a design, on its folds or on `validation`, and the model at its best."""

    def __init__(self, design: Design, validation: InputRows | None = None) -> None:
        self.design, self.validation, self.problem = design, validation, design.augmented()
        self.chosen: Selection | None = None
        if design.reading.in_folds or validation:
            ridges, fixed = design.candidates(self.problem), design.options.ridge
            ridges = ridges if fixed is None else ridges[:1].clamp(min=fixed)
            self.chosen = select(design, design.augmented, ridges, validation)

    @cached_property
    def _held_out(self) -> InputRows:
        return self.validation or self.design.sample()

    def model(self, baseline_error: float | None = None) -> LinearModel:
        design, chosen, (ridge, _, features, *_) = self.design, self.chosen, self.design.options
        if chosen and ridge is None and not design.reading.steps:
            baseline_error = chosen.error
        elif ridge is None and baseline_error is None:
            ridges = design.candidates(design.plain())
            baseline_error = select(design, design.plain, ridges, self.validation).error
        ridge = chosen.ridge if chosen and ridge is None else ridge or 0
        model = LinearModel(
            *design.restored(solve(self.problem, ridge)),
            ridge=ridge,
            aug=design.stage,
            features=features,
            input_shape=design.reading.spec.shape,
        )
        model.cv_error, model.baseline_cv_error = chosen.error if chosen else None, baseline_error
        model.views, model.moments_error = design.views, design.error
        kept = design.reservoir.rows
        has_classes = bool(kept) and are_classes(kept[1])
        model.is_classifier = design.reading.reader.kind == "indices" or has_classes
        if chosen:  # on every rank, whatever its own shard holds
            factor = probability_factor(design, chosen, self._held_out if has_classes else None)
            model._factor = factor if model.is_classifier else None
        elif model.is_classifier and not design.reading.ranks:
            total = design.census.weight()
            model._factor = partial(_calibrated, design.stage, design.options, total, *kept[:3])
        return model

    def held_out_scores(self, images: Tensor | Samples, progress: Progress) -> Tensor:
        """From the rows that the pass kept if those are all, and else from a second pass."""
        design, chosen, rows = self.design, self.chosen, self._held_out
        assert chosen is not None
        if self.validation or len(rows.inputs) == len(images):
            return chosen.scores(rows.inputs, rows.folds)
        again = Reading(snapshot(None), images, None, folds=folds_of)
        again.progress = lambda done: progress("Scoring", done, len(images))
        parts = ((design.unaugmented(each.images), each.folds) for each in again.blocks())
        return torch.cat([chosen.scores(design.reduced(inputs), folds) for inputs, folds in parts])


def _rows_of(design: Design, validation: Reading) -> InputRows:
    example = design.reading.example
    parts = [design.unaugmented(each.images.to(example.device)) for each in validation.blocks()]
    inputs, size = torch.cat(parts), design.unaugmented(example[:1]).shape[1]
    if inputs.shape[1] != size:
        raise DimensionMismatchError(
            f"validation gives the model {inputs.shape[1]:,} values for each sample, and the "
            f"training images {size:,}. Pass images of the same shape."
        )
    given = validation.first and validation.first[1]
    assert given is not None
    targets = design.reading.reader.dense(given).to(inputs.device)
    return InputRows(design.reduced(inputs).double(), targets, targets.new_ones(len(given)), given)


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
    total: float,
    images: Tensor,
    targets: Tensor,
    weights: Tensor,
) -> float | None:
    """With a fixed ridge there are no folds. They are made when probabilities are first wanted, of
    a sample of the data, so that a fit that needs none does not pay for them."""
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
        reading = Reading(stage, images, targets, weights=weights, folds=folds_of)
        return RidgeFit(design_for(stage, reading, options)).model()._probability_factor()
    except ExactAugError:  # too few samples, or too little memory for folds
        return None
