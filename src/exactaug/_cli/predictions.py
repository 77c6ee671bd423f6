"""The table that `exactaug predict` writes."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from .._core.errors import InvalidFileError
from .._data.dataset import UNKNOWN, Dataset, Request, Task, counted
from .._linear.model import LinearModel
from .progress import ProgressBar
from .report.scores import Answers, Score, is_regression

Columns = dict[str, list[str]]


class Predictions(NamedTuple):
    """`verdict` compares them with the labels, if any are known."""

    columns: Columns
    verdict: str | None

    def rows(self) -> Iterator[tuple[str, ...]]:
        yield tuple(self.columns)
        yield from zip(*self.columns.values(), strict=True)


def request_for(model: LinearModel, path: Path, request: Request) -> Request:
    if model.input_shape is None:
        raise InvalidFileError(
            f"{path} does not say what shape of image it takes. Use it from Python."
        )
    request = request._replace(shape=model.input_shape, value_range=model.value_range)
    request = request._replace(columns=model.columns, fitted_target=model.target)
    if is_regression(model):
        return request._replace(task=Task.regression)
    return request._replace(task=Task.classification, classes=_names(model))


def predict(
    model: LinearModel, dataset: Dataset, views: int | None, bar: ProgressBar
) -> Predictions:
    split = dataset.train
    outputs = (model.predict(rows.images, views) for rows in bar.reading(split))
    if is_regression(model) and len(model.bias) > 1:
        values = torch.cat(list(outputs)).T
        columns = {f"value_{n}": _numbers(v) for n, v in zip(_names(model), values, strict=True)}
        verdict = None
    else:
        answers = Answers.of(model, split, outputs)
        columns, verdict = _columns(answers, dataset.classes or _names(model)), _verdict(answers)
    key = "index" if isinstance(split.names, range) else "file"
    columns = {key: [str(split.names[row]) for row in split.readable], **columns}
    if split.identifiers:
        columns["id"] = split.identifiers
    return Predictions(columns, verdict)


def _names(model: LinearModel) -> list[str]:
    return model.classes or [str(number) for number in range(len(model.bias))]


def _numbers(values: torch.Tensor, form: str = ".10g") -> list[str]:
    return [f"{value:{form}}" if np.isfinite(value) else "" for value in values.tolist()]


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


def _verdict(answers: Answers) -> str | None:
    if not answers.is_known.any():
        return None
    score = Score.of(answers, answers)
    return f"The {score.name} is {score} on {counted(score.count, 'labelled sample')}."
