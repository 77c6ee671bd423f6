"""`fit_linear`: least squares on infinitely many augmented samples."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from .._core.checks import flag, integer, number
from .._core.errors import (
    DEFAULT_MAX_BYTES,
    DimensionMismatchError,
    ExactAugError,
    InvalidArgumentError,
    warn,
)
from .._core.labels import are_indices, as_labels
from .._core.tensors import check_finite, full_precision
from .._moments.pooled.reading import Reading
from .._moments.refine import Accuracy
from .._moments.targets import TargetReader
from .._networks.backbone import refuse_normalising_twice
from .._stages.base import Stage
from .._stages.pipeline import in_eval, snapshot
from .calibration import Calibration, calibrated
from .designs import Design, FitOptions, design_for
from .familiarity import Profile, Survey, profile_of, some
from .features.base import Features, remembering, usual_views
from .features.choice import is_auto, rivals_for
from .features.patches import FILTER_SAMPLES, MOST_VIEWS_IN_ALL, Patches
from .files import as_tensor, with_features
from .holdout import (
    Splitter,
    Traits,
    by_turns,
    check_groups,
    check_validation,
    dealt,
    groups_of,
    head_of,
    numbered,
    separated,
    shuffled,
)
from .model import LinearModel
from .problem import InputRows
from .ridge import Solution, solve
from .samples import Progress, Samples, are_classes, as_names, as_triple, classes_in
from .selection import Selection, attempts_apart, attempts_of, scores_of, select

_SAMPLES_TO_CALIBRATE = 600


@full_precision
@torch.no_grad()
def fit_linear(
    aug: Any,
    images: Any,
    targets: Any = None,
    *,
    ridge: float | str = "auto",
    groups: Any = None,
    balanced: bool = False,
    num_classes: int | None = None,
    sample_weight: Any = None,
    fit_intercept: bool = True,
    features: Callable[[Tensor], Tensor] | str | None = None,
    views: int | None = None,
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

    `images` may be a list of files, or an iterable of (images, targets) batches, which is read
    once. Class indices are one-hot encoded, and samples labelled −100 take no part. `balanced`
    weighs the classes alike.

    `ridge="auto"` cross-validates over five folds of whole images, scored on unaugmented held-out
    ones. `groups` has a name or number for each image, such as its patient: a group is held out
    whole, as copies are. `validation=(images, targets)`, or `(images, targets, groups)`, takes the
    folds' place, for data that will drift from the training set.

    `features` is `Patches()`, another frozen function between T and W, or the name or folder of a
    timm backbone; it sees each image at most `views` times. "auto" is a pretrained network for
    photographs, patches for small images, and for signals the better of patches and raw values.
    `sample_weight` counts as frequencies.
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
    intercept = flag("fit_intercept", fit_intercept)
    views = None if views is None else integer("views", views, 1)
    if is_auto(features) and (penalty is not None or process_group is not None):
        raise InvalidArgumentError(
            'features="auto" needs ridge="auto" and one rank, since a penalty suits one kind of '
            'features, and all ranks need the same. Pass "pixels", "patches" or a backbone.'
        )
    images, given, note = with_features(images, stage, features)
    if note and given.patches:
        warn(note)
    is_sized = isinstance(images, (Samples, Tensor))
    if flag("keep_held_out", keep_held_out) and not (validation or (penalty is None and is_sized)):
        raise InvalidArgumentError(
            'keep_held_out needs validation=, or else ridge="auto" and images in one tensor.'
        )
    if baseline_cv_error is not None:
        number("baseline_cv_error", baseline_cv_error, 0)
    data, used = _without_ignored(stage, Data(images, targets, sample_weight, as_names(groups)))

    def fit_on(kind: Features | None) -> RidgeFit:
        return fitted(
            stage,
            FitOptions(penalty, intercept, kind, views or usual_views(kind), accuracy),
            data,
            None if validation is None else as_triple("validation", validation),
            flag("balanced", balanced),
            progress or (lambda step, done, total: None),
            num_classes=num_classes,
            mix_batch_size=mix_batch_size,
            process_group=process_group,
        )

    with remembering(given):
        kinds = rivals_for(tuple(images.shape[1:])) if is_auto(given) else [given]
        fit = min(map(fit_on, kinds), key=lambda each: each.chosen.error if each.chosen else 0)
        model = fit.model(baseline_cv_error)
        held_out = list(fit.held_out_scores()) if keep_held_out and fit.chosen else []
    if held_out:
        scores = torch.cat(held_out)
        if used is not None and validation is None:
            scores = scores.new_full((len(used), scores.shape[1]), torch.nan).index_put_(
                (used,), scores
            )
        model.held_out_scores = scores
    if fit.chosen and fit.chosen.is_no_better_than_a_constant:
        warn(
            f"On held-out samples this model's squared error is {model.cv_error:.3g}, and that of "
            f"always giving the mean is {fit.chosen.constant_error:.3g}: it has learnt little or "
            "nothing. Add samples, or try other features or another augmentation."
        )
    return model


class Data(NamedTuple):
    """`images` is a tensor, `Samples` or a stream. `groups` are names, as the user gave them."""

    images: Any
    targets: Any = None
    weights: Any = None
    groups: list[Any] | None = None


def _without_ignored(stage: Stage, data: Data) -> tuple[Data, Tensor | None]:
    """And which rows are left, unless all are. In a stream they lose their weight instead."""
    images, targets, weights, groups = data
    if not isinstance(images, Tensor) or not images.ndim:
        return data, None
    check_groups(groups, len(images))
    if targets is None or not are_indices(targets := as_labels("targets", targets)):
        return data, None
    used = (targets.long() != TargetReader(stage._mixers()).ignore_index).cpu()
    weights = None if weights is None else as_labels("sample_weight", weights)
    if (
        used.all()
        or len(used) != len(images)
        or (weights is not None and weights.shape != used.shape)
    ):
        return data, None
    groups = groups and [groups[row] for row in used.nonzero()[:, 0].tolist()]
    return Data(
        images[used], targets[used], None if weights is None else weights[used], groups
    ), used


def fitted(
    stage: Stage,
    options: FitOptions,
    data: Data,
    validation: Samples | tuple[Any, Any, list[Any] | None] | None,
    balanced: bool,
    progress: Progress,
    **reading_options: Any,
) -> "RidgeFit":
    """The one pass. `Samples` that validate have been `separated` from those that train."""
    (images, targets, weights, groups), splitter = data, Splitter(data.groups)
    in_folds, samples = options.ridge is None and validation is None, None
    if isinstance(images, Samples):
        samples = separated(images, None, None, progress).train
        splitter = Splitter(samples.row_groups.tolist())
        splitter.deal(classes_in(samples.targets), samples.row_groups)
        images, targets = samples.for_fit()
    count = len(images) if samples or (isinstance(images, Tensor) and images.ndim) else 0
    progress("Fitting", 0, count)
    reading = Reading(
        stage,
        images,
        targets,
        weights=weights,
        folds=splitter if in_folds else None,
        progress=lambda done: progress("Fitting", done, count),
        needs_targets=True,
        is_shuffled=isinstance(images, Samples),
        **reading_options,
    )
    if in_folds and not samples:
        splitter.survey(reading)
    if balanced:
        with reading.ranks.together():
            labels = samples.targets if samples else _all_targets(reading)
        reading.weights = _balanced(labels, reading.weights, reading.ranks.gather)
    if options.features and options.features.name:
        refuse_normalising_twice(stage)
    if options.features and (patches := options.features.patches):
        most_views = max(2, MOST_VIEWS_IN_ALL // (1 if reading.ranks else count or 1))
        filtered = Features(_with_filters(patches, stage, reading))
        options = options._replace(features=filtered, views=min(options.views, most_views))
    with reading.ranks.together():
        held = None if validation is None else _Validation.of(validation, reading, groups)

    design = design_for(stage, reading, options)
    options.accuracy.warn_if_missed(design.error)
    rows = held.rows(design, balanced) if held else None
    fit = RidgeFit(design, held.splitter if held else splitter, rows, images, progress)
    fit.groups = splitter.given
    if samples:  # which can tell amounts that add up to 1 from the shares of classes
        fit.is_classifier = samples.classes is not None
    return fit


def _all_targets(reading: Reading) -> Tensor:
    _, targets, is_whole = head_of(reading)
    if targets is None or not is_whole:
        raise InvalidArgumentError(
            "balanced needs the classes' sizes before the pass, and a long stream does not tell "
            "them. Pass sample_weight instead, with 1 over the size of each sample's class."
        )
    return targets


def _balanced(
    targets: Tensor, weights: Tensor | None, gather: Callable[[Any], list[Any]] = lambda own: [own]
) -> Tensor:
    """Weights with the same sum, of which each class has an equal part."""
    is_dense = targets.ndim == 2 and are_classes(targets)
    if any(gather(len(targets) > 0 and not (is_dense or are_indices(targets)))):
        raise InvalidArgumentError("balanced weighs classes, and these are amounts. Leave it out.")
    classes = (targets.argmax(1) if is_dense else targets).long().cpu()
    if weights is not None and len(weights) != len(classes):
        return weights  # which the pass refuses
    own = (classes >= 0).double() * (1 if weights is None else weights.cpu())
    classes = classes.clamp(min=0)
    parts = gather(classes.bincount(own, 1))
    sizes = torch.nn.utils.rnn.pad_sequence([each.double() for each in parts]).sum(1)
    return (own * sizes.sum() / (sizes > 0).sum() / sizes[classes]).nan_to_num()


class _Validation(NamedTuple):
    """A sample that has a copy or its group in the training set is not `counted`."""

    reading: Reading
    splitter: Splitter
    counted: np.ndarray

    @staticmethod
    def of(given: Any, train: Reading, names: list[Any] | None) -> "_Validation":
        is_separated = isinstance(given, Samples)
        images, targets, own = (*given.whole(), None) if is_separated else given
        images = as_tensor(images, train.spec.shape)
        reading = Reading(snapshot(None), images, targets, needs_targets=True)
        images, targets, _ = head_of(reading)
        assert targets is not None
        train.reader.survey(targets)  # it may hold a class that the training data lacks
        check_groups(own, len(images))
        known: Any = []
        if is_separated:
            groups = given.row_groups
        else:
            seen, labels, _ = head_of(train)
            parts = [Traits.of(seen, labels, names and names[: len(seen)])]
            parts *= seen.shape[1:] == images.shape[1:]
            *known, groups = groups_of([*parts, Traits.of(images, targets, own)])
        counted, taken = ~np.isin(groups, known), set(names or ())
        counted &= [name not in taken for name in own] if own else True
        check_validation(counted)
        return _Validation(reading, Splitter().deal(classes_in(targets), groups), counted)

    def rows(self, design: Design, balanced: bool) -> InputRows:
        example, reader = design.reading.example, design.reading.reader
        blocks = self.reading.blocks()
        inputs = torch.cat([design.unaugmented(each.images.to(example.device)) for each in blocks])
        if inputs.shape[1] != (size := design.unaugmented(example[:1]).shape[1]):
            raise DimensionMismatchError(
                f"validation gives the model {inputs.shape[1]:,} values for each sample, and the "
                f"training images {size:,}. Pass images of the same shape."
            )
        given = self.reading.first and self.reading.first[1]
        assert given is not None
        assert self.splitter.folds is not None
        targets, weights = reader.dense(given), torch.from_numpy(self.counted).double()
        weights *= targets.sum(1).cpu() if reader.kind == "indices" else 1
        if not weights.any():
            raise InvalidArgumentError("Every label of validation is ignored. Pass some, or none.")
        weights = _balanced(given, weights) if balanced else weights
        others = (each.to(inputs.device) for each in (targets, weights, 1 << self.splitter.folds))
        return InputRows(design.reduced(inputs).double(), *others)


class Apart(NamedTuple):
    """What is fitted and chosen without one fold, and its `loss` on the others, which chose it."""

    solution: Solution
    calibration: Calibration | None
    loss: float


class RidgeFit:
    """The ridge path of a design, on its folds or on `validation`, and the model at its best.
    `splitter` has dealt out whichever is held out, and `source` can give the images again."""

    def __init__(
        self,
        design: Design,
        splitter: Splitter,
        validation: InputRows | None = None,
        source: Any = None,
        progress: Progress = lambda step, done, total: None,
    ) -> None:
        self.design, self.validation, self.problem = design, validation, design.augmented()
        self.splitter, self._source, self._progress = splitter, source, progress
        self.aug, self.groups = design.stage, splitter.given
        self.chosen: Selection | None = None
        self._add = design.reading.ranks.add if validation else list
        if design.reading.in_folds or validation:
            ridges, fixed = design.candidates(self.problem), design.options.ridge
            self._ridges = ridges if fixed is None else ridges[:1].clamp(min=fixed)
            self._attempts = attempts_of(design, design.augmented, self._ridges, validation)
            self.chosen = select(self._attempts, self._ridges, self._add)
        kept = design.reservoir.rows
        self._has_classes = bool(kept) and are_classes(kept[1])
        self.is_classifier = design.reading.reader.kind == "indices" or self._has_classes

    @cached_property
    def _held_out(self) -> InputRows:
        return self.validation or self.design.sample()

    def model(self, baseline_error: float | None = None) -> LinearModel:
        design, chosen, (ridge, _, features, *_) = self.design, self.chosen, self.design.options
        if chosen and ridge is None and not design.reading.steps:
            baseline_error = chosen.error
        elif ridge is None and baseline_error is None:
            ridges = design.candidates(design.plain())
            attempts = attempts_of(design, design.plain, ridges, self.validation)
            baseline_error = select(attempts, ridges, self._add).error
        ridge = chosen.ridge if chosen and ridge is None else ridge or 0
        model = LinearModel(
            *design.restored(solve(self.problem, ridge)),
            ridge=ridge,
            aug=self.aug,
            features=features,
            input_shape=design.reading.spec.shape,
        )
        model.cv_error, model.baseline_cv_error = chosen.error if chosen else None, baseline_error
        model.views, model.moments_error = design.views, design.error
        model.is_classifier = self.is_classifier
        model._profile = self._profile()
        if self.validation and features and features.name:
            model._profiled()  # while the features are remembered
        if chosen:  # on every rank, whatever its own shard holds
            own = self._scored(chosen.solutions) if self._has_classes else None
            parts, width = design.reading.ranks.gather(own), len(model.bias)
            parts = [(s, pad(t, (0, width - t.shape[1])), w) for s, t, w in parts]
            count = sum(design.reading.ranks.gather(self.splitter.group_count))
            if parts and self.is_classifier:
                scores, targets, weights = map(torch.cat, zip(*parts, strict=True))
                model._factor = partial(calibrated, scores, targets, weights, count)
        elif self.is_classifier and not design.reading.ranks:
            given, kept = self.splitter.given, design.reservoir
            check_groups(given, kept.count)
            names = given and [given[place] for place in kept.places]
            data = Data(kept.rows[0], kept.rows[1], kept.rows[2], names)
            total = design.census.weight()
            model._factor = partial(
                _calibrated_later, design.stage, design.options, total, data, kept.count
            )
        return model

    def _profile(self) -> Callable[[], Profile | None] | None:
        """How to find it, so that a model that is never asked or saved does not pay for that."""
        design, kept, ranks = self.design, self.design.reservoir, self.design.reading.ranks
        features, has_classes = design.options.features, self.is_classifier
        if not design.reading.in_folds:
            if ranks or not kept.rows:
                return None
            check_groups(self.groups, kept.count)
            names = self.groups and [self.groups[place] for place in kept.places]
            data = Data(kept.rows[0], kept.rows[1], kept.rows[2], names)
            return partial(_profiled_later, design.stage, features, data, has_classes)
        surveys = []
        if kept.rows:
            inputs, targets, weights, folds, _ = self._held_out
            rows = weights.nonzero()[:, 0]
            rows = rows[some(len(rows))]
            inputs, classes = design.expanded(inputs[rows]), targets[rows].argmax(1) * has_classes
            surveys = [Survey.of(inputs, classes, folds[rows], kept.rows[0])]
        surveys = [each for part in ranks.gather(surveys) for each in part]
        return partial(profile_of, surveys, bool(features and features.name))

    def _scored(self, solutions: dict[int | None, Solution]) -> tuple[Tensor, Tensor, Tensor]:
        """Scores, targets and weights of the held-out rows that these fits are for."""
        inputs, targets, weights, folds, _ = self._held_out
        mask = sum(-1 if fold is None else 1 << fold for fold in solutions)
        own = (folds & mask != 0) & (weights > 0)
        scores = scores_of(solutions, inputs, folds)
        return scores[own].cpu(), targets[own].cpu(), weights[own].cpu()

    def apart(self, refits: bool) -> dict[int, Apart]:
        """For each fold, the fit with its penalty and calibration chosen on the other folds. Unless
        it `refits` without pairs of folds, which takes three times as long as the fit, the penalty
        is that of all: with many samples, no one fold moves it."""
        design, chosen, ridges = self.design, self.chosen, self._ridges
        assert chosen is not None
        assert self.splitter.folds is not None
        folds, found = self.splitter.folds.unique().tolist(), {}
        if refits or self.validation:
            inner = attempts_apart(design, folds, ridges, self.validation)
        for fold in folds:
            place, others = chosen.place, {k: v for k, v in chosen.solutions.items() if k != fold}
            if refits or self.validation:
                choice = select(inner[fold], ridges) if inner[fold] else None
                place, others = (
                    (choice.place, choice.solutions) if choice else (len(ridges) // 2, {})
                )
            calibration, loss = Calibration(1.0) if self.is_classifier else None, 0.0
            if others and len((scored := self._scored(others))[0]):
                scores, targets, weights = scored
                losses = (scores - targets).square().mean(1)
                if self.is_classifier:
                    count = self.splitter.group_count * len(others) // len(folds)
                    calibration = calibrated(scores, targets, weights, max(count, 1))
                    losses = (calibration(scores).argmax(1) != targets.argmax(1)).double()
                loss = float(losses @ weights / weights.sum())
            attempt = self._attempts[None if self.validation else fold]
            found[fold] = Apart(attempt.solution(place), calibration, loss)
        return found

    def held_out_scores(self) -> Iterator[Tensor]:
        assert self.chosen is not None
        return (scores_of(self.chosen.solutions, *part) for part in self.held_out_inputs())

    def held_out_inputs(self) -> Iterator[tuple[Tensor, Tensor]]:
        """With their folds. From the rows that the pass kept if those are all, and else from a
        second pass."""
        design, rows, images = self.design, self._held_out, self._source
        if self.validation or len(rows.inputs) == len(images):
            yield rows.inputs, rows.folds
            return
        again = Reading(snapshot(None), images, None, folds=self.splitter)
        again.progress = lambda done: self._progress("Scoring", done, len(images))
        for each in again.blocks():
            yield design.reduced(design.unaugmented(each.images)), each.folds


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
def _profiled_later(
    stage: Stage, features: Features | None, data: Data, has_classes: bool
) -> Profile | None:
    """For a fit without folds, from a sample of its data."""
    rows = data.weights.nonzero()[:, 0]
    images, targets = data.images[rows], data.targets[rows]
    traits = Traits.of(images, targets, data.groups and [data.groups[k] for k in rows.tolist()])
    folds, seen = dealt(traits.classes, groups_of([traits])[0]), in_eval(stage, images)
    survey = Survey.of(
        features(seen) if features else seen, targets.argmax(1) * has_classes, folds, images
    )
    return profile_of([survey], bool(features and features.name))


@full_precision
@torch.no_grad()
def _calibrated_later(
    stage: Stage, options: FitOptions, total: float, data: Data, count: int
) -> Calibration | None:
    """With a fixed ridge there are no folds. They are made when probabilities are first wanted, of
    a sample of the data, so that a fit that needs none does not pay for them."""
    (images, targets, weights, names), sampled = data, len(data.images)
    groups = targets.new_tensor(numbered(names) if names else [0] * len(images))
    # Equal samples become one, in sorted order, so that a weight counts as repeats do.
    rows = torch.cat([images.flatten(1).double(), targets, groups[:, None]], 1)[weights > 0]
    rows, places = rows.unique(dim=0, return_inverse=True)
    weights = weights.new_zeros(len(rows)).index_add_(0, places, weights[weights > 0])
    pixels, targets, groups = rows.tensor_split([images[0].numel(), -1], 1)
    classes = targets.argmax(1)
    kept = by_turns(shuffled(len(rows), None, None), classes.cpu().numpy())[:_SAMPLES_TO_CALIBRATE]
    kept.sort()
    shares = classes.bincount(weights) / classes[kept].bincount(
        weights[kept], int(classes.max()) + 1
    )
    images = pixels[kept].to(images.dtype).unflatten(1, images.shape[1:])
    options = options._replace(
        ridge=(options.ridge or 0) * float(weights.sum()) / total,
        accuracy=options.accuracy._replace(max_nodes=min(32, options.accuracy.max_nodes)),
    )
    splitter, weights = (
        Splitter(names and groups[kept, 0].tolist()),
        (weights * shares[classes])[kept],
    )
    try:
        splitter.survey(
            reading := Reading(stage, images, targets[kept], weights=weights, folds=splitter)
        )
        splitter.group_count = splitter.group_count * count * len(rows) // (sampled * len(kept))
        return RidgeFit(design_for(stage, reading, options), splitter).model()._calibrated()
    except ExactAugError:  # too few samples, or too little memory for folds
        return None
