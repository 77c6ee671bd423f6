"""Does an augmentation help? Linear fits under several policies, scored on the same images."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._data.dataset import Dataset
from .._errors import InvalidFileError, TooLargeError
from .._fits.designs import FitOptions
from .._fits.features import Features
from .._fits.fit import Fit
from .._fits.linear_model import LinearModel
from .._moments.refine import Accuracy
from .._pixels import Shape
from .._stages.base import Stage
from .._stages.containers import Compose
from .._stages.pipeline import at_rest
from .._statistics.collect import folds_of
from .._statistics.reading import Reading
from .progress import Steps

MOST_FITTED_VALUES = 6912  # 3×48×48, or 83×83 in grey
NO_AUGMENTATION = "no augmentation"
_Z = 1.96


class Policy(NamedTuple):
    text: str
    stage: Stage


NO_POLICY = Policy(NO_AUGMENTATION, Compose([]))


class Score(NamedTuple):
    """An accuracy and its gain over no augmentation, each with the half-width of a 95% interval."""

    images: int
    accuracy: float
    margin: float
    gain: float
    gain_margin: float

    @staticmethod
    def of(hits: Tensor, baseline: Tensor) -> "Score":
        count, right = len(hits), int(hits.sum())
        # Agresti and Coull's interval, and Agresti and Min's for a paired difference: both add a
        # few imagined cases, so that a small or perfect sample does not look certain.
        share = (right + _Z**2 / 2) / (count + _Z**2)
        margin = _Z * math.sqrt(share * (1 - share) / (count + _Z**2))
        won, lost = int((hits & ~baseline).sum()), int((~hits & baseline).sum())
        spread = math.sqrt(won + lost + 1 - (won - lost) ** 2 / (count + 2)) / (count + 2)
        return Score(count, right / count, margin, (won - lost) / count, _Z * spread)


@dataclass
class Trial:
    """`error` is the estimated relative error of the covariance behind the fit."""

    policy: Policy
    model: LinearModel
    error: float
    cross_validated: Score
    test: Score | None

    def as_json(self) -> dict[str, Any]:
        figures = {
            "augment": self.policy.text,
            "ridge": self.model.ridge,
            "moments_error": self.error,
        }
        for name, score in (("cv", self.cross_validated), ("test", self.test)):
            if score:
                figures[f"{name}_accuracy"], figures[f"{name}_margin"] = (
                    score.accuracy,
                    score.margin,
                )
                figures[f"{name}_gain"], figures[f"{name}_gain_margin"] = (
                    score.gain,
                    score.gain_margin,
                )
        return figures


def check_fits_on_pixels(shape: Shape) -> None:
    if math.prod(shape) > MOST_FITTED_VALUES:
        raise TooLargeError(
            f"Images of {'×'.join(map(str, shape))} have more than the {MOST_FITTED_VALUES:,} "
            "values that a fit on pixels takes. Pass --size 32, or "
            "--backbone timm/resnet18.a1_in1k."
        )


def compare(
    dataset: Dataset, policies: list[Policy], features: Features | None, views: int, steps: Steps
) -> list[Trial]:
    """A trial with no augmentation, then one for each policy."""
    if dataset.classes is None or len(dataset.classes) < 2:
        raise InvalidFileError(
            f"{dataset.name} has {'only one class' if dataset.classes else 'no labels'}. Put the "
            "images in a folder for each class, or save labels as y_train beside x_train."
        )
    trials: list[Trial] = []
    baseline: list[Tensor] = []
    for policy in [NO_POLICY, *policies]:
        with steps.step(f"Fitting with {policy.text}"), torch.no_grad():
            batches = (batch[:2] for batch in steps.reading(dataset.train))
            reading = Reading(
                policy.stage,
                batches,
                None,
                num_classes=len(dataset.classes),
                in_folds=True,
                is_shuffled=True,
            )
            fit = Fit(policy.stage, reading, FitOptions(None, True, features, views, Accuracy()))
            model = fit.model(trials[0].model.cv_error if trials else None)
            model.classes = dataset.classes
        with steps.step(f"Scoring {policy.text}"), torch.no_grad():
            hits = [_held_out_hits(fit, dataset, steps)]
            if dataset.test is not None:
                tested = steps.reading(dataset.test)
                hits.append(torch.cat([_hits(model.predict(x).argmax(1), y) for x, y, _ in tested]))
        baseline = baseline or hits
        scores = [Score.of(*pair) for pair in zip(hits, baseline, strict=True)]
        trials.append(
            Trial(policy, model, fit.design.error, scores[0], scores[1] if scores[1:] else None)
        )
    _note_if_no_better_than_guessing(dataset, best(trials).cross_validated, features)
    return trials


def _note_if_no_better_than_guessing(
    dataset: Dataset, score: Score, features: Features | None
) -> None:
    assert dataset.classes is not None
    assert dataset.train.labels is not None
    counts = np.bincount(dataset.train.labels[dataset.train.order])
    share = counts.max() / counts.sum()
    if score.accuracy - score.margin <= share:
        remedy = "Add images" if features else "Add images, or for photographs pass --backbone"
        dataset.notes.append(
            "Cross-validation does not show that any model here beats always answering "
            f"{dataset.classes[counts.argmax()]}, which gets {share:.0%} right. {remedy}."
        )


def best(trials: list[Trial]) -> Trial:
    """By cross-validated accuracy, so never by the test images. A tie goes to the earlier."""
    return max(trials, key=lambda trial: trial.cross_validated.accuracy)


def _hits(predicted: Tensor, labels: Tensor | None) -> Tensor:
    assert labels is not None
    return predicted == labels


def _held_out_hits(fit: Fit, dataset: Dataset, steps: Steps) -> Tensor:
    """Whether the fit to the other folds gets each training image right."""
    solutions, features, hits, start = fit.fold_solutions, fit.options.features, [], 0
    for images, labels, _ in steps.reading(dataset.train):
        seen = at_rest(fit.stage, images)
        inputs, folds = (
            (features(seen) if features else seen).flatten(1).double(),
            folds_of(start, len(seen)),
        )
        predicted = torch.empty_like(folds)
        for fold, (weight, bias) in solutions.items():
            predicted[folds == fold] = (inputs[folds == fold] @ weight.T + bias).argmax(1)
        hits.append(_hits(predicted, labels))
        start += len(seen)
    return torch.cat(hits)
