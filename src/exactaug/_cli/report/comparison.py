"""Does an augmentation help? Linear fits under several policies, scored on the same images."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..._core.errors import InvalidFileError, TooLargeError
from ..._core.tensors import to_working
from ..._data.dataset import Dataset, Split
from ..._data.tables.table import standardised
from ..._linear.designs import FitOptions
from ..._linear.features.base import Features
from ..._linear.fit import Fit
from ..._linear.model import LinearModel
from ..._moments.pooled.collect import folds_of
from ..._moments.pooled.reading import Reading
from ..._moments.refine import Accuracy
from ..._ops.operation import Spec
from ..._stages.base import Stage
from ..._stages.containers import Compose
from ..._stages.pipeline import does_nothing_in_eval
from ..progress import ProgressBar
from .scores import Answers, Score

NO_AUGMENTATION = "no augmentation"
_MOST_FEATURES_KEPT = 2**26
_STANDARDISED = (
    "The columns have unlike scales, so they are standardised for the fit. The model takes them in "
    "their own units."
)
_NOT_STANDARDISED = (
    "The columns have unlike scales, and augmentations and patches take a row as one signal, so "
    "the narrow columns will count for little. Standardise them, or run a plain exactaug fit."
)


class Policy(NamedTuple):
    text: str
    stage: Stage


NO_POLICY = Policy(NO_AUGMENTATION, Compose([]))


@dataclass
class Trial:
    """`error` is the estimated relative error of the covariance behind the fit. `held_out` is the
    score on the folds or the validation data. `answers` are on the test data, or else held out."""

    policy: Policy
    model: LinearModel
    error: float
    held_out: Score
    test: Score | None
    answers: Answers

    @property
    def score(self) -> Score:
        return self.test or self.held_out

    def as_json(self) -> dict[str, Any]:
        return {
            "augment": self.policy.text,
            "ridge": self.model.ridge,
            "views": self.model.views,
            "moments_error": self.error,
            **self.held_out.as_json("cv"),
            **(self.test.as_json("test") if self.test else {}),
        }


def features_name(features: Features | None) -> str:
    return "pixels" if features is None else features.name or "patches"


def check_labelled(dataset: Dataset) -> None:
    if not dataset.is_regression and len(dataset.classes or ()) < 2:
        raise InvalidFileError(
            f"{dataset.name} has {'only one class' if dataset.classes else 'no labels'}. Put the "
            "images in a folder for each class, pass --labels or --target, or save labels as "
            "y_train beside x_train."
        )
    if len(dataset.train) < 2:
        raise InvalidFileError(f"One {dataset.noun} is too few to fit a model on.")


def compare(
    dataset: Dataset,
    policies: list[Policy],
    features: Features | None,
    views: int,
    bar: ProgressBar,
) -> list[Trial]:
    """A trial with no augmentation, then one for each policy."""
    check_labelled(dataset)
    if dataset.spreads is not None:
        dataset.notes.append(_NOT_STANDARDISED)
    trials: list[Trial] = []
    baseline: list[Answers] = []
    validation, tested = (
        _Exam(each, bar) if each else None for each in (dataset.validation, dataset.test)
    )
    for policy in [NO_POLICY, *policies]:
        with bar.step(f"Fitting with {policy.text}"), torch.no_grad():
            known_error = trials[0].model.cv_error if trials else None
            fit, model = fitted(dataset, policy.stage, features, views, known_error, bar)
        with bar.step(f"Scoring {policy.text}"), torch.no_grad():
            answers = [
                validation.answers(model)
                if validation
                else Answers.of(model, dataset.train, _fold_outputs(fit, dataset.train, bar))
            ]
            if tested:
                answers.append(tested.answers(model))
        baseline = baseline or answers
        held_out, *test = (Score.of(*pair) for pair in zip(answers, baseline, strict=True))
        trials.append(
            Trial(policy, model, fit.design.error, held_out, test[0] if test else None, answers[-1])
        )
    _note_if_no_better_than_guessing(dataset, best(trials).held_out, features)
    return trials


def compare_standardising(
    dataset: Dataset,
    policies: list[Policy],
    features: Features | None,
    views: int,
    bar: ProgressBar,
) -> list[Trial]:
    """`compare`, on standardised columns where the model can take the division into its weights."""
    if dataset.spreads is None or policies or features is not None:
        return compare(dataset, policies, features, views, bar)
    trials = compare(standardised(dataset), policies, features, views, bar)
    trials[0].model.weight.div_(torch.from_numpy(dataset.spreads))
    dataset.notes.append(_STANDARDISED)
    return trials


def best(trials: list[Trial]) -> Trial:
    """By the held-out score, so never by the test data. A tie goes to the earlier."""
    return max(trials, key=lambda trial: trial.held_out.merit)


def labelled_batches(split: Split, bar: ProgressBar) -> Iterator[tuple[Tensor, Tensor]]:
    """As `fit_linear` takes them: with class indices, or a column of values."""
    for images, labels, _ in bar.reading(split):
        assert labels is not None
        yield images, labels if split.has_classes else labels[:, None]


def whole(split: Split, bar: ProgressBar) -> tuple[Tensor, Tensor]:
    images, targets = zip(*labelled_batches(split, bar), strict=True)
    return torch.cat(images), torch.cat(targets)


def fitted(
    dataset: Dataset,
    stage: Stage,
    features: Features | None,
    views: int,
    known_error: float | None,
    bar: ProgressBar,
) -> tuple[Fit, LinearModel]:
    """The model remembers how its data was read."""
    options = FitOptions(None, True, features, views, Accuracy())
    validation = whole(dataset.validation, bar) if dataset.validation else None
    reading = Reading(
        stage,
        labelled_batches(dataset.train, bar),
        None,
        num_classes=len(dataset.classes) if dataset.classes else None,
        in_folds=validation is None,
        is_shuffled=True,
    )
    try:
        fit = Fit(stage, reading, options, validation, len(dataset.train))
        model = fit.model(known_error)
    except TooLargeError as error:
        cause = str(error).partition(". ")[0].replace("max_bytes", "the limit")
        raise TooLargeError(
            f"{cause}. Pass a smaller --size or --limit, --features patches, or --backbone."
        ) from error
    model.classes, model.columns = dataset.classes, dataset.columns
    model.target, model.value_range = dataset.target, dataset.value_range
    return fit, model


class _Exam:
    """Samples that one model after another answers. Features cost more than all the rest, and are
    the same for every pipeline that does nothing at rest, so they are kept if they are not many."""

    def __init__(self, split: Split, bar: ProgressBar) -> None:
        self.split, self.bar = split, bar
        self._kept: list[Tensor] = []

    def answers(self, model: LinearModel) -> Answers:
        spec = Spec(self.split.shape, torch.float32, torch.device("cpu"))
        is_few = len(self.split) * model.weight.shape[1] <= _MOST_FEATURES_KEPT
        batches = (rows.images for rows in self.bar.reading(self.split))
        if (features := model._features) and is_few and does_nothing_in_eval(model.aug, spec):
            self._kept = self._kept or [features(to_working(images)) for images in batches]
            return Answers.of(model, self.split, map(model, self._kept))
        return Answers.of(model, self.split, map(model.predict, batches))


def _fold_outputs(fit: Fit, split: Split, bar: ProgressBar) -> Iterator[Tensor]:
    """For each training sample, those of the fit to the other folds."""
    start = 0
    for images, _, _ in bar.reading(split):
        inputs, folds = fit.design.unaugmented(to_working(images)), folds_of(start, len(images))
        outputs = torch.zeros(len(images), fit.reading.reader.width, dtype=torch.float64)
        for fold, (weight, bias) in fit.fold_solutions.items():
            outputs[folds == fold] = inputs[folds == fold].double() @ weight.T + bias
        start += len(images)
        yield outputs


def _note_if_no_better_than_guessing(
    dataset: Dataset, score: Score, features: Features | None
) -> None:
    taught, asked = (each.known_labels for each in (dataset.train, dataset.held_out))
    if dataset.classes:
        usual = np.bincount(taught).argmax()
        merit = (asked == usual).mean()
        guess = f"{dataset.classes[usual]}, which gets {merit:.0%} right"
    else:
        merit = -np.sqrt(np.square(asked - taught.mean()).mean())
        guess = f"the mean, whose RMSE is {-merit:.3g}"
    if score.merit - score.margin <= merit:
        remedy = f"Add {dataset.noun}s" + ", or try --features patches" * (features is None)
        if features is None and dataset.noun == "image":
            remedy += " or, for photographs, --backbone"
        dataset.notes.append(
            f"{'Validation' if dataset.validation else 'Cross-validation'} does not show that any "
            f"model here beats always answering {guess}. {remedy}."
        )
