"""Everything that a report shows, as figures."""

import math
from dataclasses import dataclass
from typing import Any

from ..._core.errors import TooLargeError
from ..._data.dataset import Dataset, Task
from ..._linear.features.base import Features
from ..progress import ProgressBar
from .comparison import Policy, Trial, best, compare, features_name
from .model_study import Response, Subject, respond
from .portrait import Portrait, portray

_FEWEST_TO_FIT = 5
_MOST_PIXELS_TO_FIT = 6912  # 3×48×48. Beyond that a fit takes minutes, and a report is a quick look


@dataclass
class Chapter:
    policy: Policy
    portrait: Portrait
    trial: Trial | None
    response: Response | None


@dataclass
class Study:
    """`trials` begins with no augmentation. It is empty where nothing can be fitted."""

    dataset: Dataset
    features: str
    trials: list[Trial]
    chapters: list[Chapter]

    def as_json(self) -> dict[str, Any]:
        policies = [
            {
                "augment": chapter.policy.text,
                **(chapter.trial.as_json() if chapter.trial else {}),
                "moments": chapter.portrait.as_json(),
                **({"model": chapter.response.as_json()} if chapter.response else {}),
            }
            for chapter in self.chapters
        ]
        compared = (
            {"baseline": self.trials[0].as_json(), "best": best(self.trials).policy.text}
            if self.trials
            else {}
        )
        return {
            **describe(self.dataset, self.features),
            **compared,
            "policies": policies,
        }


def fit_as_json(
    dataset: Dataset, features: str, trials: list[Trial], chosen: Trial
) -> dict[str, Any]:
    policies = [trial.as_json() for trial in trials]
    return {**describe(dataset, features), **chosen.as_json(), "policies": policies}


def describe(dataset: Dataset, features: str) -> dict[str, Any]:
    task = Task.regression if dataset.is_regression else Task.classification
    return {
        "data": dataset.name,
        "shape": list(dataset.train.shape),
        "train_count": len(dataset.train),
        "test_count": 0 if dataset.test is None else len(dataset.test),
        "validation_count": len(dataset.validation or ()),
        "task": None if dataset.train.labels is None else task.value,
        "target": dataset.target,
        "classes": dataset.classes,
        "features": features,
        "backbone": None if features in ("pixels", "patches") else features,
        "notes": dataset.notes,
        "skipped": dataset.skipped(),
    }


def run_study(
    dataset: Dataset,
    policies: list[Policy],
    features: Features | None,
    views: int,
    subject: Subject | None,
    bar: ProgressBar,
) -> Study:
    trials, is_large = [], math.prod(dataset.train.shape) > _MOST_PIXELS_TO_FIT
    if len(dataset.train) < _FEWEST_TO_FIT or not (
        dataset.is_regression or len(dataset.classes or ()) > 1
    ):
        dataset.notes.append(
            f"No model was fitted. That needs {_FEWEST_TO_FIT} {dataset.noun}s, with values to "
            "predict or labels of two classes."
        )
    elif is_large and features is None and dataset.noun == "image":
        dataset.notes.append(
            f"No model was fitted. A report fits the pixels of images up to "
            f"{_MOST_PIXELS_TO_FIT:,} values. Pass --size 32, --features patches or --backbone."
        )
    else:
        try:
            trials = compare(dataset, policies, features, views, bar)
        except TooLargeError as error:
            dataset.notes.append(f"No model was fitted. {error}")
    channels, height, width = dataset.train.shape
    examples = dataset.train.examples(32 if channels * height * width <= 1024 else 8)
    chapters = []
    for position, policy in enumerate(policies):
        with bar.step(f"Integrating {policy.text}"):
            portrait = portray(policy.stage, examples.images)
        response = None
        if subject:
            with bar.step(f"Running {subject.name} under {policy.text}"):
                response = respond(subject, policy.stage, examples, dataset.classes)
        chapters.append(
            Chapter(policy, portrait, trials[position + 1] if trials else None, response)
        )
    return Study(dataset, features_name(features), trials, chapters)
