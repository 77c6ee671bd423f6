"""Does an augmentation help? Fits under several pipelines, scored on the same samples."""

import copy
import math
import warnings
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._core.errors import DEFAULT_MAX_BYTES, TooLargeError
from .._core.progress import Progress
from .._core.tensors import full_precision, to_working
from .._moments.refine import Accuracy
from .._ops.operation import Spec
from .._stages.base import Stage
from .._stages.containers import Compose
from .._stages.pipeline import does_nothing_in_eval
from .designs import FitOptions
from .features.base import Features, usual_views
from .holdout import FEWEST_HELD_OUT, groups_by_class
from .intensities import fit_pipeline
from .model import LinearModel
from .one_pass import fitted
from .ridge_fit import FoldFit, RidgeFit
from .samples import Data, Samples
from .scores import Answers, Score
from .selection import scores_of
from .suspects import Suspect, suspects_among

NO_AUGMENTATION = "no augmentation"
_MOST_FEATURES_KEPT = 2**26
# With more groups than this, choosing a penalty on them flatters a figure by next to nothing.
_MOST_GROUPS_TO_REFIT = 200


class Trial(NamedTuple):
    """A model, fitted on this many `samples`. `held_out` is its score on the folds or the
    validation data, if any of those can give one. `answers` are on the test data, or else held out.
    `loss` ranks it among others, and is no figure to report."""

    name: str
    model: LinearModel
    samples: int
    held_out: Score | None
    test: Score | None
    answers: Answers | None
    loss: float = 0.0
    held_out_answers: Answers | None = None

    @property
    def score(self) -> Score | None:
        return self.test or self.held_out


def best(trials: list[Trial]) -> Trial:
    """By the held-out samples, so never by the test data. A tie goes to the earlier."""
    return min(trials, key=lambda trial: trial.loss)


class _HeldOut(NamedTuple):
    """`losses` has, for each fold, the loss on the others, where it had no part."""

    answers: Answers
    losses: dict[int, float]


class Standings(NamedTuple):
    """`fit` is that of the trial at `place`: the best if there is a choice, or else the last."""

    trials: list[Trial]
    place: int
    fit: RidgeFit
    held: list[_HeldOut]


@dataclass
class Comparison:
    """What the fits have in common. The samples have been `separated`. `classes` is the number of
    them, for class indices. The groups in `spent` have made a choice, so they give no figure."""

    train: Samples
    validation: Samples | None
    test: Samples | None
    classes: int | None
    features: Features | None
    views: int | None
    progress: Progress
    balanced: bool = False
    spent: np.ndarray | None = None
    _test_features: list[Tensor] = field(init=False, default_factory=list)

    @full_precision
    @torch.no_grad()
    def outcome(
        self, pipelines: dict[str, Stage], chooses: bool = False, rival: Features | None = None
    ) -> Standings:
        """Gains are over the first pipeline. Whatever its fit warns of, the others say. The trials
        are of the `rival` features if those do better.

        If it `chooses` a pipeline or has a rival, the winner's held-out figure is that of the
        choice itself: each fold is answered by the candidate that does best without it.
        """
        outcomes = [self._outcome(pipelines, chooses)]
        if rival:
            with suppress(TooLargeError):
                outcomes.append(replace(self, features=rival)._outcome(pipelines, chooses))
        trials, place, _, own = won = min(outcomes, key=lambda each: each.trials[each.place].loss)
        held = [one for each in outcomes for one in (each.held if chooses else each.held[-1:])]
        if held[1:]:
            trials[place] = self._with_score(trials[place], _of_the_choice(held), own[0].answers)
        return won

    def with_other_groups(self, trial: Trial, stage: Stage) -> Score | None:
        """The cross-validated score if the look-alikes were taken the other way, where that holds
        out other samples."""
        train = copy.copy(self.train)
        train.groups = train.other_groups
        if self.validation or train.groups is None or len(np.unique(train.row_groups)) < 2:
            return None
        other = replace(self, train=train, test=None, features=trial.model.features)
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            return other.outcome({trial.name: stage}).trials[0].held_out

    @full_precision
    @torch.no_grad()
    def suspects(self, fit: RidgeFit, model: LinearModel) -> list[Suspect]:
        """Among all the training samples. A fit that `validation` judged has no folds, so one with
        folds stands in for it."""
        if self.validation:
            if len(np.unique(self.train.row_groups)) < 2:
                return []
            folded = replace(self, validation=None, features=fit.design.options.features)
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                model = (fit := folded.fit("folds, to check the labels", fit.aug)).model(0)
        return suspects_among(self.train, model, fit.held_out_scores())

    def _outcome(self, pipelines: dict[str, Stage], chooses: bool) -> Standings:
        trials: list[Trial] = []
        held: list[_HeldOut] = []
        tested: list[Answers] = []
        scored = self._scored()
        for place, (name, stage) in enumerate(pipelines.items(), 1):
            quiet = warnings.catch_warnings(action="ignore", category=UserWarning)
            with quiet if place == 1 < len(pipelines) else nullcontext():
                fit = self.fit(name, stage)
                model = fit.model(trials[0].model.cv_error if trials else None)
            trial = Trial(name, model, len(self.train), None, None, None, model.cv_error or 0)
            if scored.any():
                refits = chooses or fit.splitter.group_count <= _MOST_GROUPS_TO_REFIT
                held.append(_held_out(fit, fit.fold_fits(refits), model, self._judges, scored))
                trial = self._with_score(trial, held[-1].answers, held[0].answers)
                trial = trial._replace(loss=self._loss(held[-1].answers))
            if self.test:
                tested.append(Answers.of(model, self.test, self._outputs(name, model, self.test)))
                trial = trial._replace(test=Score.of(tested[-1], tested[0]), answers=tested[-1])
            trials.append(trial)
            if not chooses or best(trials) is trial:
                kept = place - 1, fit
        return Standings(trials, *kept, held)

    def fit(self, name: str, stage: Stage) -> RidgeFit:
        accuracy = Accuracy.read(1e-3, 4096, DEFAULT_MAX_BYTES)
        # Bytes are only how the data is kept. Saturating them would take the closed forms away.
        fit = fitted(
            fit_pipeline(Compose([stage], torch.float32)),
            FitOptions(
                None, True, self.features, self.views or usual_views(self.features), accuracy
            ),
            Data(self.train),
            self.validation,
            self.balanced,
            lambda step, done, total: self.progress(f"{step} with {name}", done, total),
            num_classes=self.classes,
        )
        fit.aug = stage
        return fit

    @property
    def _judges(self) -> Samples:
        return self.validation or self.train

    def _scored(self) -> Tensor:
        """Which held-out rows give a figure. A class with one group is unknown to the fit that
        leaves it out, which says nothing of the model that has it."""
        groups, classes = self._judges.row_groups, self.train.classes
        scored = np.ones(len(groups), bool) if self.spent is None else ~np.isin(groups, self.spent)
        if classes is not None and not self.validation:
            own = classes[self.train.rows]
            scored &= groups_by_class(own, groups)[own] > 1
        fewest = 1 if self.spent is None else FEWEST_HELD_OUT
        return torch.from_numpy(scored & (len(np.unique(groups[scored])) >= fewest))

    def _with_score(self, trial: Trial, answers: Answers, baseline: Answers) -> Trial:
        """The trial with its held-out score.

        Each fold trains on fewer samples than the final model, so the interval is widened, most
        for tiny classes. The folds also choose their penalties on fewer samples, so a regression's
        true error may be as low as the error at the final model's penalty.
        """
        classes, groups = self.train.classes, self.train.row_groups
        own = 0 * groups if classes is None else classes[self.train.rows]
        sizes = groups_by_class(own, groups)
        shortfall = 1 if self.validation else 1 + 1 / (float(np.median(sizes[sizes > 1])) - 1)
        if answers.are_values and trial.model.cv_error:
            shortfall *= max(1, float(answers.losses.mean()) / trial.model.cv_error)
        score = Score.of(answers, baseline, in_folds=not self.validation, shortfall=shortfall)
        shown = trial.answers if trial.test else answers
        return trial._replace(held_out=score, answers=shown, held_out_answers=answers)

    def _loss(self, answers: Answers) -> float:
        if self.balanced:
            return 1 - float(np.mean([found / size for found, size in answers.by_class().values()]))
        return float(answers.losses.double().nan_to_num(math.inf).mean())

    def _outputs(self, name: str, model: LinearModel, test: Samples) -> Iterator[Tensor]:
        """Features cost more than all the rest, and are the same for every pipeline that does
        nothing in eval mode, so they are kept if they are not many."""
        spec = Spec(test.shape, torch.float32, torch.device("cpu"))
        is_few = len(test) * model.weight.shape[1] <= _MOST_FEATURES_KEPT
        batches, features = test.counted(self.progress, f"Testing with {name}"), model.features
        if not (features and is_few and does_nothing_in_eval(model._pipeline[0], spec)):
            return map(model.predict, batches)
        self._test_features = self._test_features or [features(to_working(x)) for x in batches]
        return map(model, self._test_features)


def _held_out(
    fit: RidgeFit,
    fold_fits: dict[int, FoldFit],
    model: LinearModel,
    samples: Samples,
    scored: Tensor,
) -> _HeldOut:
    def outputs(inputs: Tensor, folds: Tensor) -> tuple[Tensor, Tensor]:
        scores = scores_of({fold: each.solution for fold, each in fold_fits.items()}, inputs, folds)
        logits = scores.clone()
        for fold, (_, calibration, _) in fold_fits.items():
            if calibration:
                logits[folds == 1 << fold] = calibration(scores[folds == 1 << fold])
        return scores, logits

    answers = Answers.with_logits(
        model, samples, (outputs(*part) for part in fit.held_out_inputs())
    )
    assert fit.splitter.folds is not None
    losses = {fold: each.loss for fold, each in fold_fits.items()}
    return _HeldOut(answers._replace(folds=fit.splitter.folds).only(scored), losses)


def _of_the_choice(held: list[_HeldOut]) -> Answers:
    folds = held[0].answers.folds
    assert folds is not None
    parts = []
    for fold in held[0].losses:
        winner = min(held, key=lambda each: each.losses[fold])
        parts.append(winner.answers.only(folds == fold))
    return Answers.joined(parts).only(folds.argsort(stable=True).argsort())


def notes_on_classes(train: Samples, names: list[str] | None, noun: str = "sample") -> list[str]:
    """On those that are too small to learn or to score."""
    if (classes := train.classes) is None:
        return []
    sizes = groups_by_class(classes[train.rows], train.row_groups)
    noun = noun if len(np.unique(train.row_groups)) == len(train) else "group"

    def named(are_such: np.ndarray) -> str:
        found = [repr(names[k] if names else k) for k in np.flatnonzero(are_such).tolist()]
        return ", ".join(found[:8]) + f" and {len(found) - 8:,} more" * (len(found) > 8)

    notes = []
    if single := named(sizes == 1):
        notes.append(
            f"A class with a single {noun} can hardly be learnt, and is left out of "
            f"cross-validated figures: {single}. Check its label, or add {noun}s."
        )
    if few := named((sizes > 1) & (sizes < FEWEST_HELD_OUT)):
        notes.append(
            f"A class with fewer than {FEWEST_HELD_OUT} {noun}s is too small for its recall to say "
            f"much: {few}."
        )
    return notes
