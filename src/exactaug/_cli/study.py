"""The library's fits on a data set, with notes for the user and figures for a script."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .._core.errors import InvalidFileError, TooLargeError
from .._core.progress import Progress
from .._data.arrays import ArraySplit
from .._data.dataset import SPLITS, Dataset, Task, counted, listed
from .._linear.comparison import NO_AUGMENTATION, Comparison, Trial, best, notes_on_classes
from .._linear.copies.relations import Copies
from .._linear.features.base import Features, remembering
from .._linear.features.choice import is_auto, rivals_for
from .._linear.holdout import FEWEST_HELD_OUT, folds_of, kept_from_search, separated
from .._linear.scores import Answers, Score
from .._linear.suspects import Suspect
from .._linear.tuning.tune import HOLD_OUT, Tuned, tune
from .._stages.base import Stage
from .._stages.containers import Compose
from .accounts import BEYOND_LIMIT, left_out_counts

Pipelines = dict[str, Stage]
"""By their text."""

_FEWEST_TO_FIT = 5
_SAME_FIGURE = 0.02
_MOST_PIXELS_TO_FIT = 6912  # 3×48×48. Beyond that a fit takes minutes, and a report is a quick look


class Fitting(NamedTuple):
    """The options that every fit of a command shares."""

    progress: Progress
    views: int | None = None
    balanced: bool = False
    copies: Copies = Copies.auto


class Study(NamedTuple):
    """`trials` begins with the baseline. It is empty where nothing could be fitted."""

    dataset: Dataset
    features: Features | None
    trials: list[Trial]
    suspects: Sequence[Suspect] = ()

    @property
    def features_name(self) -> str:
        return "pixels" if self.features is None else self.features.plain_name or "patches"

    def recall(self, trial: Trial) -> dict[str, tuple[int, int]]:
        """For each class, how many of the samples behind the score were found, and of how many."""
        found = trial.answers.by_class() if trial.answers and self.dataset.classes else {}
        return {
            name: found.get(k, (0, 0)) for k, name in enumerate(self.dataset.classes or ()) if found
        }

    def by_target(self, trial: Trial) -> dict[str, Score]:
        """The score of each of several amounts, whose units may differ."""
        dataset, own, plain = self.dataset, trial.answers, self.trials[0].answers
        if not (own and plain and own.predicted.ndim == 2):
            return {}
        in_folds = not (dataset.test or dataset.validation)
        return {
            str(name): Score.of(own.column(k), plain.column(k), in_folds=in_folds)
            for k, name in enumerate(dataset.targets or range(own.predicted.shape[1]))
        }

    def named_suspects(self) -> list[Suspect]:
        """With the names of the files and of the classes."""
        train, classes = self.dataset.train, self.dataset.classes

        def named(index: int, **fields: Any) -> Suspect:
            labels = (
                {each: classes[fields[each]] for each in ("label", "predicted")} if classes else {}
            )
            return {train.key: train.names[index]} | fields | labels

        return [named(**each) for each in self.suspects]

    def figures_of(self, trial: Trial) -> dict[str, Any]:
        measure = "rmse" if self.dataset.is_regression else "accuracy"
        names = measure, "interval", "margin", "gain", "gain_margin"
        recall = {
            name: n / size if size else None for name, (n, size) in self.recall(trial).items()
        }
        prefix, amounts = "test" if trial.test else "cv", self.by_target(trial).items()
        return {
            "augment": trial.name,
            "ridge": trial.model.ridge,
            "views": trial.model.views,
            "moments_error": trial.model.moments_error,
            **{f"cv_{name}": None for name in names},
            **(trial.held_out.as_json("cv") if trial.held_out else {}),
            **(trial.test.as_json("test") if trial.test else {}),
            **self._agreement(trial),
            "recall": recall or None,
            **(
                {"by_target": {name: each.as_json(prefix) for name, each in amounts}}
                if amounts
                else {}
            ),
        }

    def _agreement(self, trial: Trial) -> dict[str, float | None]:
        """R² for amounts, and the area under the ROC curve for two classes."""
        if not self.dataset.is_regression and len(self.dataset.classes or ()) != 2:
            return {}
        name, measure = ("r2", Answers.r2) if self.dataset.is_regression else ("auc", Answers.auc)
        held_out = trial.held_out_answers
        found = {f"cv_{name}": measure(held_out) if held_out else None}
        if trial.test and trial.answers:
            found[f"test_{name}"] = measure(trial.answers)
        return found

    def as_json(self, chosen: Trial | None = None) -> dict[str, Any]:
        dataset = self.dataset
        other = dataset.other_score
        task = Task.regression if dataset.is_regression else Task.classification
        return {
            "data": dataset.name,
            "shape": list(dataset.train.shape),
            "train_count": len(dataset.train),
            "test_count": len(dataset.test or ()),
            "validation_count": len(dataset.validation or ()),
            "group_count": len(np.unique(dataset.train.row_groups)),
            "left_out_counts": left_out_counts(dataset),
            "other_cv": other and other.value,
            "other_cv_interval": other and list(other.interval),
            "task": None if dataset.train.labels is None else task.value,
            "target": dataset.target,
            "classes": dataset.classes,
            "features": self.features_name,
            "backbone": self.features and self.features.plain_name,
            "notes": dataset.caveats + dataset.notes,
            "skipped": dataset.skipped(),
            **(self.figures_of(chosen) if chosen else {}),
            "policies": [self.figures_of(trial) for trial in self.trials],
            "suspects": self.named_suspects(),
        }


def compared(
    dataset: Dataset,
    pipelines: Pipelines,
    features: Any,
    fitting: Fitting,
) -> Study:
    """A trial with no augmentation, then one for each pipeline."""
    first, *rivals = rivals_for(dataset.train.shape) if is_auto(features) else [features]
    with _separated(dataset, fitting), remembering(first):
        comparison = _comparison(dataset, first, fitting)
        _fill_gaps_by_fold(dataset)
        candidates = {NO_AUGMENTATION: Compose([]), **pipelines}
        trials, place, fit, _ = comparison.outcome(candidates, len(pipelines) > 1, *rivals)
        model = trials[place].model
        study = Study(dataset, model.features, trials, comparison.suspects(fit, model))
        _compare_groups(dataset, comparison, trials[place], fit.aug)
    if is_auto(features):
        why = "they did better on held-out samples" if rivals else "the images are small"
        kind = "patches" if model.features else "the values themselves"
        dataset.notes.append(f"The features are {kind}, since {why}; --features changes that.")
    return _concluded(study, best(trials))


def _comparison(dataset: Dataset, features: Features | None, fitting: Fitting) -> Comparison:
    splits = dataset.train, dataset.validation, dataset.test
    classes = len(dataset.classes) if dataset.classes else None
    return Comparison(*splits, classes, features, fitting.views, fitting.progress, fitting.balanced)


def compared_if_quick(
    dataset: Dataset,
    pipelines: Pipelines,
    features: Any,
    fitting: Fitting,
) -> Study:
    is_large = math.prod(dataset.train.shape) > _MOST_PIXELS_TO_FIT
    if len(dataset.train) < _FEWEST_TO_FIT or not dataset.can_be_learnt:
        why = (
            f"That needs {_FEWEST_TO_FIT} {dataset.noun}s, with values to predict or labels of two "
            "classes."
        )
    elif is_large and features is None and dataset.noun == "image":
        why = (
            f"A report fits the pixels of images up to {_MOST_PIXELS_TO_FIT:,} values. Pass "
            "--size 32, or other --features."
        )
    else:
        try:
            return compared(dataset, pipelines, features, fitting)
        except TooLargeError as error:
            why = str(error)
    dataset.notes.append(f"No model was fitted. {why}")
    return Study(dataset, None if is_auto(features) else features, [])


def tuned(
    dataset: Dataset, space: str | None, features: Any, fitting: Fitting
) -> tuple[Tuned, Study]:
    """The study has the test set that `tune` used, and ends with its final model."""
    with _separated(dataset, fitting):
        train = dataset.train
        if isinstance(train, ArraySplit) and not (dataset.test or dataset.validation):
            train.fill_gaps(train.rows, kept_from_search(train, HOLD_OUT)[0].rows)
        options = {"validation": dataset.validation, "test": dataset.test, **fitting._asdict()}
        found = tune(train, space=space, features=features, **options)
        if train.other_groups is not None and not (dataset.test or dataset.validation):
            # The search has seen every fold, so only a fit with no augmentation can be scored.
            comparison = _comparison(dataset, found.model.features, fitting)
            plain = comparison.outcome({NO_AUGMENTATION: Compose([])}).trials[0]
            _compare_groups(dataset, comparison, plain, Compose([]))
    dataset.notes += map(_with_options, found.notes)
    *others, last = found.trials
    if last.test and last.answers and not dataset.test:
        dataset = replace(dataset, test=dataset.held_out.only(last.answers.rows.numpy()))
        dataset.notes.append(
            f"There is no test set, so {counted(found.held_out, dataset.noun)} were set aside "
            f"to serve as one. The figures are of models fitted on {last.samples:,}; "
            "the saved model is fitted on all the data."
        )
    trials = [*others, last._replace(model=found.model)]
    return found, _concluded(
        Study(dataset, found.model.features, trials, found.suspects), trials[-1]
    )


def tuning_as_json(found: Tuned, study: Study) -> dict[str, Any]:
    last = study.trials[-1]._replace(name=repr(found.augmentation))
    named = study._replace(trials=[study.trials[0], last]) if study.trials[1:] else study
    return named.as_json(last) | {
        "augment_for_networks": repr(found.for_networks),
        "curves": [curve._asdict() for curve in found.curves],
        "network_curves": [curve._asdict() for curve in found.network_curves],
        "left_out": found.left_out,
    }


def as_code(pipeline: Stage) -> str:
    """As Python, with a stage on each line."""
    stages = [re.sub(r"\b(?=[A-Z]\w*\()", "ea.", repr(stage)) for stage in pipeline._in_turn()]
    inside = "".join(f"\n    {stage}," for stage in stages) + "\n" * bool(stages)
    return f"import exactaug as ea\n\naug = ea.Compose([{inside}])"


@contextmanager
def _separated(dataset: Dataset, fitting: Fitting) -> Iterator[None]:
    """Separates the samples, and gives the fits' errors the command's remedies."""
    if not dataset.can_be_learnt:
        raise InvalidFileError(
            f"{dataset.name} has {'only one class' if dataset.classes else 'no labels'}. Put the "
            "images in a folder for each class, pass --labels or --target, or save labels as "
            "y_train beside x_train."
        )
    splits = dataset.train, dataset.validation, dataset.test
    found = separated(*splits, fitting.progress, fitting.copies)
    dataset.train, dataset.validation, dataset.test = found[:3]
    surveyed = zip(SPLITS, found.surveyed, strict=True)
    dataset.surveyed = {name: split for name, split in surveyed if split}
    dataset.notes += map(_with_options, found.notes)
    dataset.notes += notes_on_classes(dataset.train, dataset.classes, dataset.noun)
    if len(dataset.train) < 2:
        raise InvalidFileError(f"One {dataset.noun} is too few to fit a model on.")
    if not dataset.validation and len(np.unique(dataset.train.row_groups)) < 2:
        raise InvalidFileError(
            f"The {dataset.noun}s are all copies, or of one group, so none can be held out. Add "
            "others, or pass --validation, --groups or --copies."
        )
    try:
        yield
    except TooLargeError as error:
        if "max_bytes" not in str(error):
            raise
        cause = str(error).partition(". ")[0].replace("max_bytes", "the limit")
        raise TooLargeError(
            f"{cause}. Pass a smaller --size or --limit, --features patches, or --backbone."
        ) from error


def _with_options(note: str) -> str:
    """The library's note, naming the command's options in the place of its arguments."""
    return re.sub(r'\b(groups|copies)=(?:"(\w+)")?', r"--\1 \2", note).replace("  ", " ")


def _fill_gaps_by_fold(dataset: Dataset) -> None:
    """A held-out row's empty cells get the medians of the rows that train its fit."""
    train = dataset.train
    if isinstance(train, ArraySplit) and train.gaps is not None and not dataset.validation:
        folds = folds_of(train)
        for fold in np.unique(folds):
            train.fill_gaps(train.rows[folds == fold], train.rows[folds != fold])


def _compare_groups(dataset: Dataset, comparison: Comparison, trial: Trial, stage: Stage) -> None:
    """Nothing proves that look-alikes belong together, or that they do not. So both figures are
    given where they differ."""
    score = trial.held_out
    other = score and comparison.with_other_groups(trial, stage)
    if score and other and abs(other.value - score.value) > _SAME_FIGURE * score.value:
        figure = f"the cross-validated {other.name} with {trial.name} is {other}"
        if dataset.train.are_told_apart:
            dataset.caveats.append(
                f"Some {dataset.noun}s look alike, but are taken for separate specimens. If they "
                f"are replicates, {figure}; --groups or --groups-from names their group."
            )
        else:
            dataset.caveats.append(
                f"If the {dataset.noun}s that look alike are separate specimens, {figure}; pass "
                "--copies exact for that model."
            )
        dataset.other_score = other


def _concluded(study: Study, chosen: Trial) -> Study:
    dataset, score, answers = study.dataset, chosen.score, chosen.answers
    for trial in study.trials:
        dataset.stamp(trial.model)
    if not (score and answers):
        return study
    taught, asked = dataset.train.targets, answers.truth[answers.is_known]
    if dataset.classes:
        usual = taught.bincount().argmax()
        merit = float((asked == usual).double().mean())
        beats = score.interval[0] > merit
        # Finding a rare class can cost as many right answers as it gains.
        parts = (answers.only(answers.truth == k) for k in answers.by_class())
        beats = beats or all(
            Score.of(own, own).interval[0] > 1 / len(dataset.classes) for own in parts
        )
        guess = f"{dataset.classes[usual]}, which gets {merit:.0%} right"
    else:
        merit = float((asked - taught.mean(0)).square().mean().sqrt())
        beats, guess = score.interval[1] < merit, f"the mean, whose RMSE is {merit:.3g}"
    if not beats:
        is_limited = BEYOND_LIMIT in left_out_counts(dataset)
        remedy = "Raise --limit" if is_limited else f"Add {dataset.noun}s"
        if study.features is None and dataset.noun == "image":
            remedy += ", or try --features auto"
        dataset.caveats.append(
            f"The {dataset.scored_on} do not show that any model here beats always answering "
            f"{guess}. {remedy}."
        )
    if missed := [
        name
        for name, (n, size) in study.recall(chosen).items()
        if size >= FEWEST_HELD_OUT and not n
    ]:
        dataset.caveats.append(
            f"The model finds none of the {dataset.scored_on} of {listed(missed)}. Add more of "
            "them; for a rare class, try --balanced."
        )
    return study
