"""A study as one HTML page that needs no network. The templates hold its words and its layout."""

from typing import Any, NamedTuple

import jinja2
import numpy as np

from ..._core.tensors import to_working
from ..._data.dataset import Dataset, Split
from ..._linear.comparison import Trial, best
from ..._linear.scores import Answers
from ..._linear.tuning.tune import Tuned
from ..study import Study, as_code
from . import drawing, findings
from .chapters import SHOWN, Chapter, draws_of
from .curves import plots_of

_MOST_CLASSES, _MOST_PICTURED = 20, 10


def render(study: Study, chapters: list[Chapter]) -> str:
    return _fill(
        "report.html", study, best(study.trials) if study.trials else None, chapters=chapters
    )


def render_tuning(found: Tuned, study: Study, has_own_test_set: bool) -> str:
    examples = study.dataset.train.examples(SHOWN)
    # A pipeline that resizes is shown on the pictures as they are stored, as it will run on them.
    stored = examples.to_look_at() if examples.size_for_networks else examples.whole().images
    values = {"images": to_working(examples.whole().images), "stored": to_working(stored)}
    return _fill(
        "tuning.html", study, study.trials[-1], found=found, tested=has_own_test_set, **values
    )


def _fill(template: str, study: Study, chosen: Trial | None, **values: Any) -> str:
    loader = jinja2.PackageLoader("exactaug._cli", "report")
    environment = jinja2.Environment(
        loader=loader,
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.globals.update(
        draw=drawing, words=findings, draws_of=draws_of, confusions=_confusions, worst=_worst
    )
    environment.globals.update(as_code=as_code, plots_of=plots_of, captions=_captions)
    environment.globals.update(pictured=_pictured, MOST_PICTURED=_MOST_PICTURED)
    environment.globals.update(study=study, dataset=study.dataset, chosen=chosen, SHOWN=SHOWN)
    return environment.get_template(template).render(**values)


def _captions(dataset: Dataset) -> list[str]:
    """Of the examples that are shown."""
    if not dataset.classes:
        return ["image"] * SHOWN
    return [dataset.classes[at] for at in dataset.train.examples(SHOWN).targets.tolist()]


def _confusions(answers: Answers, classes: list[str]) -> tuple[list[str], list[list[int]]]:
    """The classes that have a part in most mistakes, and a row of counts for each as the truth."""
    truth, predicted, wrong = (each.numpy() for each in (*answers[1:3], answers.losses))
    mistakes = np.bincount(np.append(truth[wrong], predicted[wrong]), minlength=len(classes))
    shown = np.sort(np.argsort(-mistakes, kind="stable")[:_MOST_CLASSES])
    counts = [np.bincount(predicted[truth == at], minlength=len(classes))[shown] for at in shown]
    return [classes[at] for at in shown], np.stack(counts).tolist()


def _worst(answers: Answers) -> list[int]:
    """The places among the answers of the largest errors, or of the most confident wrong ones.
    Several amounts count by their own errors, since their units may differ."""
    if answers.are_values:
        squares = (answers.predicted - answers.truth).square().view(len(answers.rows), -1)
        badness = (squares / squares.nanmean(0)).nansum(1)
    else:
        badness = (1 + answers.probability.nan_to_num()) * answers.losses
    places = badness.argsort(descending=True)[:_MOST_PICTURED]
    return places[badness[places] > 0].tolist()


class Pictured(NamedTuple):
    name: str
    picture: str


def _pictured(split: Split, rows: list[int]) -> list[Pictured]:
    if not (rows := rows[:_MOST_PICTURED]):
        return []
    images = to_working(split.only(np.array(rows)).to_look_at())
    return [
        Pictured(split.title(row), drawing.as_image(image, images))
        for row, image in zip(rows, images, strict=True)
    ]
