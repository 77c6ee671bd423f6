"""Everything that a report shows, as figures."""

from dataclasses import dataclass
from typing import Any

from .._data.dataset import Dataset
from .._errors import TooLargeError
from .._fits.features import Features
from .comparison import Policy, Trial, best, check_fits_on_pixels, compare
from .model_study import Response, Subject, respond
from .portrait import Portrait, portray
from .progress import Steps

_FEWEST_TO_FIT = 5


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
    backbone: str | None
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
            **describe(self.dataset),
            "backbone": self.backbone,
            **compared,
            "policies": policies,
        }


def describe(dataset: Dataset) -> dict[str, Any]:
    return {
        "data": dataset.name,
        "shape": list(dataset.train.shape),
        "train_count": len(dataset.train),
        "test_count": 0 if dataset.test is None else len(dataset.test),
        "classes": dataset.classes,
        "notes": dataset.notes,
        "skipped": dataset.skipped(),
    }


def run_study(
    dataset: Dataset,
    policies: list[Policy],
    features: Features | None,
    views: int,
    subject: Subject | None,
    steps: Steps,
) -> Study:
    trials = []
    if obstacle := _obstacle_to_fitting(dataset, features):
        dataset.notes.append(f"No model was fitted. {obstacle}")
    else:
        trials = compare(dataset, policies, features, views, steps)
    channels, height, width = dataset.train.shape
    examples = dataset.train.examples(32 if channels * height * width <= 1024 else 8)
    chapters = []
    for position, policy in enumerate(policies):
        with steps.step(f"Integrating {policy.text}"):
            portrait = portray(policy.stage, examples.images)
        response = None
        if subject:
            with steps.step(f"Running {subject.name} under {policy.text}"):
                response = respond(subject, policy.stage, examples, dataset.classes)
        chapters.append(
            Chapter(policy, portrait, trials[position + 1] if trials else None, response)
        )
    return Study(dataset, features.name if features else None, trials, chapters)


def _obstacle_to_fitting(dataset: Dataset, features: Features | None) -> str | None:
    if len(dataset.classes or ()) < 2 or len(dataset.train) < _FEWEST_TO_FIT:
        return f"That needs labels, two classes and {_FEWEST_TO_FIT} images."
    try:
        if features is None:
            check_fits_on_pixels(dataset.train.shape)
    except TooLargeError as error:
        return str(error)
    return None
