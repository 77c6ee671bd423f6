"""What follows the pass: the choice of a penalty, held-out scores, and the model."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from .._core.errors import (
    ExactAugError,
)
from .._core.progress import Progress
from .._core.tensors import full_precision, picked
from .._moments.pooled.reading import Reading
from .._stages.base import Stage
from .._stages.pipeline import in_eval, snapshot
from .calibration import Calibration, calibrated
from .copies.relations import Copies, Traits, numbered, relations_of
from .designs import Design, FitOptions, design_for
from .familiarity import Profile, Survey, are_standardised, profile_of, some
from .holdout import (
    Splitter,
    by_turns,
    check_groups,
    dealt,
    shuffled,
)
from .model import LinearModel
from .problem import InputRows
from .ridge import Solution, solve
from .samples import Data, are_classes
from .selection import Selection, attempts_apart, attempts_of, scores_of, select

_SAMPLES_TO_CALIBRATE = 600


class FoldFit(NamedTuple):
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
            data, total = self._kept(self.splitter.given), design.fold_counts.weight()
            model._factor = partial(
                _calibrated_later, design.stage, design.options, total, data, design.reservoir.count
            )
        return model

    def _kept(self, groups: list[Any] | None) -> Data:
        """The sample of the data that the pass kept."""
        kept = self.design.reservoir
        check_groups(groups, kept.count)
        names = groups and [groups[place] for place in kept.places]
        return Data(kept.rows[0], kept.rows[1], kept.rows[2], names)

    def _profile(self) -> Callable[[], Profile | None] | None:
        """How to find it, so that a model that is never asked or saved does not pay for that."""
        design, kept, ranks = self.design, self.design.reservoir, self.design.reading.ranks
        features, has_classes = design.options.features, self.is_classifier
        if not design.reading.in_folds:
            if ranks or not kept.rows:
                return None
            data = self._kept(self.groups)
            return partial(_profiled_later, design.stage, design.options, data, has_classes)
        surveys = []
        if kept.rows and are_standardised(kept.rows[0]):
            images, targets, _, folds = (each[kept.rows[2] > 0] for each in kept.rows)
            classes = targets.argmax(1) * has_classes
            surveys = [Survey.through(design.unaugmented, classes, folds, images)]
        elif kept.rows:
            inputs, targets, weights, folds, _ = self._held_out
            rows = weights.nonzero()[:, 0]
            rows = rows[some(len(rows))]
            inputs, classes = design.expanded(inputs[rows]), targets[rows].argmax(1) * has_classes
            surveys = [Survey.of(inputs, classes, folds[rows], kept.rows[0])]
        surveys = [each for part in ranks.gather(surveys) for each in part]
        groups = sum(ranks.gather(self.splitter.group_count))
        return partial(profile_of, surveys, groups, bool(features and features.name))

    def _scored(self, solutions: dict[int | None, Solution]) -> tuple[Tensor, Tensor, Tensor]:
        """Scores, targets and weights of the held-out rows that these fits are for."""
        inputs, targets, weights, folds, _ = self._held_out
        mask = sum(-1 if fold is None else 1 << fold for fold in solutions)
        own = (folds & mask != 0) & (weights > 0)
        scores = scores_of(solutions, inputs, folds)
        return scores[own].cpu(), targets[own].cpu(), weights[own].cpu()

    def fold_fits(self, refits: bool) -> dict[int, FoldFit]:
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
            found[fold] = FoldFit(attempt.solution(place), calibration, loss)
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


@full_precision
@torch.no_grad()
def _profiled_later(
    stage: Stage, options: FitOptions, data: Data, has_classes: bool
) -> Profile | None:
    """For a fit without folds, from a sample of its data."""
    rows = data.weights.nonzero()[:, 0]
    images, targets = picked(data.images, rows), data.targets[rows]
    names = data.groups and [data.groups[k] for k in rows.tolist()]
    traits = Traits.of(images, targets, names, options.copies == Copies.auto)
    groups = relations_of([traits], options.copies)[0].cautious
    features = options.features

    def inputs_of(images: Tensor) -> Tensor:
        seen = in_eval(stage, images)
        return features(seen) if features else seen

    classes, folds = targets.argmax(1) * has_classes, dealt(traits.classes, groups)
    survey = Survey.through(inputs_of, classes, folds, images)
    return profile_of([survey], len(set(groups)), bool(features and features.name))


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
        Splitter(names and groups[kept, 0].tolist(), options.copies),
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
