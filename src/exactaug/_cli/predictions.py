"""The table that `exactaug predict` writes."""

import math
from pathlib import Path

import torch

from .._core.errors import InvalidFileError
from .._core.progress import Progress
from .._data.dataset import Dataset, Request, Task, counted
from .._linear.model import LinearModel
from .._linear.samples import UNKNOWN
from .._linear.scores import Answers, Score, is_regression

Columns = dict[str, list[str]]
_NAMES_SHOWN = 3


def request_for(model: LinearModel, path: Path, request: Request) -> Request:
    if model.input_shape is None:
        raise InvalidFileError(
            f"{path} does not say what shape of image it takes. Use it from Python."
        )
    are_several = is_regression(model) and len(model.bias) > 1
    fitted = model.classes if are_several else [model.target] if model.target else None
    if request.targets and len(request.targets) != (count := len(model.bias) if are_several else 1):
        raise InvalidFileError(
            f"{path} predicts {counted(count, 'target')}. Pass --target for each."
        )
    request = request.like(model)._replace(fitted_targets=fitted)
    if is_regression(model):
        return request._replace(task=Task.regression)
    return request._replace(task=Task.classification, classes=_names(model))


def predict(
    model: LinearModel, dataset: Dataset, views: int | None, bar: Progress
) -> tuple[Columns, list[str]]:
    """The table, and lines that compare it with the labels, if any are known."""
    split, verdict = dataset.train, []
    if (
        split.labels is not None
        and is_regression(model)
        and split.labels[0].size != len(model.bias)
    ):
        split.labels = None
        dataset.notes.append(f"The labels are not used: the model predicts {len(model.bias)}.")
    marks: list[str] = []

    def scores_of(images: torch.Tensor) -> torch.Tensor:
        scores, own = model._judged(images)
        marks.extend(
            [""] * len(images) if own is None else (str(each).lower() for each in own.tolist())
        )
        return scores if views is None else model._predicted(images, views)

    answers = Answers.of(model, split, map(scores_of, split.counted(bar, "Predicting")))
    if answers.predicted.ndim == 1:
        columns, scored = _columns(answers, dataset.classes or _names(model)), {"": answers}
    else:
        truth = answers.truth.view(len(answers.truth), -1).expand_as(answers.predicted)
        each = {
            name: answers._replace(predicted=answers.predicted[:, at], truth=truth[:, at])
            for at, name in enumerate(_names(model))
        }
        known = {name: own for name, own in each.items() if own.is_known.any()}
        columns = {f"value_{name}": _numbers(own.predicted) for name, own in each.items()}
        columns |= {f"true_{name}": _numbers(own.truth) for name, own in known.items()}
        scored = {f" of {name}": own for name, own in known.items()}
    for whose, own in scored.items():
        if own.is_known.any():
            score = Score.of(own, own)
            samples = counted(score.samples, "labelled sample")
            verdict.append(f"The {score.name}{whose} is {score} on {samples}.")
    key = split.key
    columns = {key: [str(split.names[row]) for row in split.rows], **columns}
    if split.identifiers:
        columns["id"] = split.identifiers
    columns["unfamiliar"] = marks
    if marked := [name for name, mark in zip(columns[key], marks, strict=True) if mark == "true"]:
        first = ", ".join(marked[:_NAMES_SHOWN]) + ", …" * (len(marked) > _NAMES_SHOWN)
        verdict.append(
            f"Marked as unfamiliar: {len(marked):,} of {len(marks):,} ({key} {first}). They are "
            "unlike the training set, so do not trust their predictions. About one ordinary sample "
            "in fifty is marked too."
        )
    return columns, verdict


def _names(model: LinearModel) -> list[str]:
    return model.classes or [str(number) for number in range(len(model.bias))]


def _numbers(values: torch.Tensor, form: str = ".10g") -> list[str]:
    return [f"{value:{form}}" if math.isfinite(value) else "" for value in values.tolist()]


def _columns(answers: Answers, classes: list[str]) -> Columns:
    def named(places: torch.Tensor) -> list[str]:
        return ["" if place == UNKNOWN else classes[place] for place in places.tolist()]

    if answers.are_values:
        columns = {"value": _numbers(answers.predicted)}
    else:
        columns = {
            "label": named(answers.predicted),
            "score": _numbers(answers.score, ".6f"),
            "probability": _numbers(answers.probability, ".6f"),
            "runner_up": named(answers.runner_up),
        }
    if answers.is_known.any():
        truth = answers.truth
        columns["true_label"] = _numbers(truth) if answers.are_values else named(truth)
    return columns
