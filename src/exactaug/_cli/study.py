"""The library's fits on a data set, with notes for the user and figures for a script."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

from .._core.errors import InvalidFileError, TooLargeError
from .._data.dataset import Dataset, Task, counted
from .._linear.comparison import NO_AUGMENTATION, Comparison, Trial, best
from .._linear.features.base import Features
from .._linear.samples import Progress
from .._linear.tuning.tune import Tuned, tune
from .._stages.base import Stage
from .._stages.containers import Compose

Pipelines = dict[str, Stage]
"""By their text."""

_FEWEST_TO_FIT = 5
_MOST_PIXELS_TO_FIT = 6912  # 3×48×48. Beyond that a fit takes minutes, and a report is a quick look


class Study(NamedTuple):
    """`trials` begins with the baseline. It is empty where nothing could be fitted."""

    dataset: Dataset
    features: Features | None
    trials: list[Trial]

    @property
    def features_name(self) -> str:
        return "pixels" if self.features is None else self.features.name or "patches"

    def as_json(self, chosen: Trial | None = None) -> dict[str, Any]:
        dataset = self.dataset
        task = Task.regression if dataset.is_regression else Task.classification
        return {
            "data": dataset.name,
            "shape": list(dataset.train.shape),
            "train_count": len(dataset.train),
            "test_count": len(dataset.test or ()),
            "validation_count": len(dataset.validation or ()),
            "task": None if dataset.train.labels is None else task.value,
            "target": dataset.target,
            "classes": dataset.classes,
            "features": self.features_name,
            "backbone": self.features and self.features.name,
            "notes": dataset.notes,
            "skipped": dataset.skipped(),
            **(figures_of(chosen) if chosen else {}),
            "policies": [figures_of(trial) for trial in self.trials],
        }


def figures_of(trial: Trial) -> dict[str, Any]:
    return {
        "augment": trial.name,
        "ridge": trial.model.ridge,
        "views": trial.model.views,
        "moments_error": trial.model.moments_error,
        **trial.held_out.as_json("cv"),
        **(trial.test.as_json("test") if trial.test else {}),
    }


def compared(
    dataset: Dataset,
    pipelines: Pipelines,
    features: Features | None,
    views: int,
    bar: Progress,
    balanced: bool = False,
) -> Study:
    """A trial with no augmentation, then one for each pipeline."""
    classes = len(dataset.classes) if dataset.classes else None
    splits = dataset.train, dataset.validation, dataset.test
    with _fitting(dataset):
        comparison = Comparison(*splits, classes, features, views, bar, balanced)
        trials = comparison.trials({NO_AUGMENTATION: Compose([]), **pipelines})
    return _concluded(Study(dataset, features, trials))


def compared_if_quick(
    dataset: Dataset,
    pipelines: Pipelines,
    features: Features | None,
    views: int,
    bar: Progress,
    balanced: bool = False,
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
            "--size 32, --features patches or --backbone."
        )
    else:
        try:
            return compared(dataset, pipelines, features, views, bar, balanced)
        except TooLargeError as error:
            why = str(error)
    dataset.notes.append(f"No model was fitted. {why}")
    return Study(dataset, features, [])


def tuned(dataset: Dataset, **options: Any) -> tuple[Tuned, Study]:
    """The study has the test set that `tune` used, and ends with its final model."""
    with _fitting(dataset):
        found = tune(dataset.train, validation=dataset.validation, test=dataset.test, **options)
    dataset.notes += found.notes
    *others, last = found.trials
    if last.test and not dataset.test:
        dataset = replace(dataset, test=dataset.held_out.only(last.answers.rows.numpy()))
        dataset.notes.append(
            f"There is no test set, so {counted(found.held_out, dataset.noun)} were kept out of "
            f"the search to serve as one. The figures are of models fitted on {last.samples:,}; "
            "the saved model is fitted on all the data."
        )
    trials = [*others, last._replace(model=found.model)]
    return found, _concluded(Study(dataset, found.model.features, trials))


def tuning_as_json(found: Tuned, study: Study) -> dict[str, Any]:
    last = study.trials[-1]._replace(name=repr(found.augmentation))
    named = study._replace(trials=[study.trials[0], last]) if study.trials[1:] else study
    curves = [curve._asdict() for curve in found.curves]
    return named.as_json(last) | {"curves": curves, "left_out": found.left_out}


def as_code(pipeline: Stage) -> str:
    """As Python, with a stage on each line."""
    stages = [re.sub(r"\b(?=[A-Z]\w*\()", "ea.", repr(stage)) for stage in pipeline._in_turn()]
    inside = "".join(f"\n    {stage}," for stage in stages) + "\n" * bool(stages)
    return f"import exactaug as ea\n\naug = ea.Compose([{inside}])"


@contextmanager
def _fitting(dataset: Dataset) -> Iterator[None]:
    """Errors of the fits, with the command's remedies."""
    if not dataset.can_be_learnt:
        raise InvalidFileError(
            f"{dataset.name} has {'only one class' if dataset.classes else 'no labels'}. Put the "
            "images in a folder for each class, pass --labels or --target, or save labels as "
            "y_train beside x_train."
        )
    if len(dataset.train) < 2:
        raise InvalidFileError(f"One {dataset.noun} is too few to fit a model on.")
    try:
        yield
    except TooLargeError as error:
        if "max_bytes" not in str(error):
            raise
        cause = str(error).partition(". ")[0].replace("max_bytes", "the limit")
        raise TooLargeError(
            f"{cause}. Pass a smaller --size or --limit, --features patches, or --backbone."
        ) from error


def _concluded(study: Study) -> Study:
    dataset, score = study.dataset, best(study.trials).held_out
    for trial in study.trials:
        dataset.stamp(trial.model)
    taught, asked = dataset.train.targets, dataset.held_out.targets
    if dataset.classes:
        usual = taught.bincount().argmax()
        merit = float((asked == usual).double().mean())
        guess = f"{dataset.classes[usual]}, which gets {merit:.0%} right"
    else:
        merit = -float((asked - taught.mean()).square().mean().sqrt())
        guess = f"the mean, whose RMSE is {-merit:.3g}"
    if score.merit - score.margin <= merit:
        remedy = f"Add {dataset.noun}s" + ", or try --features patches" * (study.features is None)
        if study.features is None and dataset.noun == "image":
            remedy += " or, for photographs, --backbone"
        dataset.notes.append(
            f"{'Validation' if dataset.validation else 'Cross-validation'} does not show that any "
            f"model here beats always answering {guess}. {remedy}."
        )
    return study
