"""Where a fitted model goes wrong."""

from collections.abc import Callable

import torch
from torch import Tensor

from ..._core.tensors import to_working
from ..._data.dataset import Dataset
from . import drawing
from .comparison import Trial
from .panels import Cell, Matrix, Panel
from .scores import Answers

_MOST_CLASSES, _MOST_SHOWN, _IN_A_ROW = 20, 10, 5


def mistake_panels(dataset: Dataset, trial: Trial) -> list[Panel]:
    answers = trial.answers
    if dataset.classes is None:
        return [_agreement(answers, dataset), _largest_errors(answers)]
    return [_confusions(answers, dataset.classes), _confident_mistakes(answers, dataset.classes)]


def _confusions(answers: Answers, classes: list[str]) -> Panel:
    wrong = answers.losses
    involved = torch.cat([answers.truth[wrong], answers.predicted[wrong]])
    by_mistakes = involved.bincount(minlength=len(classes)).argsort(descending=True, stable=True)
    shown = by_mistakes[:_MOST_CLASSES].sort().values.tolist()
    counts = [
        answers.predicted[answers.truth == place].bincount(minlength=len(classes))[shown].tolist()
        for place in shown
    ]
    cut = f" Of {len(classes):,} classes, these {len(shown)} have a part in most mistakes."
    return Panel(
        "Confusion matrix",
        "Each row is a true class, and each column a predicted one. Right answers lie on the "
        f"diagonal, in blue.{cut if len(shown) < len(classes) else ''}",
        matrix=Matrix([classes[place] for place in shown], counts),
    )


def _confident_mistakes(answers: Answers, classes: list[str]) -> Panel:
    title, wrong = "The most confident mistakes", answers.losses.nonzero()[:, 0]
    if not len(wrong):
        return Panel(title, "There are none: every answer is right.")

    def caption(at: int) -> str:
        truth, said = classes[answers.truth[at]], classes[answers.predicted[at]]
        return f"{truth}, taken for {said} ({answers.probability[at]:.0%})"

    return Panel(
        title,
        f"{len(wrong):,} of {len(answers.truth):,} answers are wrong. The model was surest of "
        "these, with the probability shown. Look among them for wrong labels.",
        _pictures(answers, wrong[answers.probability[wrong].argsort(descending=True)], caption),
    )


def _agreement(answers: Answers, dataset: Dataset) -> Panel:
    return Panel(
        "Predicted against true",
        f"Each dot is one {dataset.noun}. A perfect model would put them all on the line.",
        chart=drawing.agreement_chart(answers.truth, answers.predicted, dataset.target or "value"),
    )


def _largest_errors(answers: Answers) -> Panel:
    return Panel(
        "The largest errors",
        "These lie furthest from the line. Look among them for faulty measurements.",
        _pictures(
            answers,
            answers.losses.argsort(descending=True),
            lambda at: f"{answers.truth[at]:.4g}, taken for {answers.predicted[at]:.4g}",
        ),
    )


def _pictures(answers: Answers, places: Tensor, caption: Callable[[int], str]) -> list[list[Cell]]:
    split, shown = answers.split, places[:_MOST_SHOWN].tolist()
    rows = split.readable[shown]
    images, _, names = split.take(rows)
    if split.identifiers:
        names = [split.identifiers[row] for row in rows]
    elif isinstance(split.names, range):
        names = [f"index {name}" for name in names]
    images = to_working(images)
    cells = [
        Cell(drawing.as_image(image, drawing.intensity_range(images)), f"{caption(at)}\n{name}")
        for image, at, name in zip(images, shown, names, strict=True)
    ]
    return [cells[start : start + _IN_A_ROW] for start in range(0, len(cells), _IN_A_ROW)]
