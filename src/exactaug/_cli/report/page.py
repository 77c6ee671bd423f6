"""A study as one HTML page that needs no network. The templates hold its words and its layout."""

from typing import Any, NamedTuple

import jinja2
import numpy as np
from torch import Tensor

from ..._core.tensors import to_working
from ..._data.dataset import Split
from ..._linear.comparison import Trial, best
from ..._linear.scores import Answers
from ..._linear.tuning.tune import Tuned
from ..study import Study, as_code
from . import drawing, findings
from .chapters import SHOWN, Chapter, draws_of

_MOST_CLASSES, _MOST_MISTAKES = 20, 10


def render(study: Study, chapters: list[Chapter]) -> str:
    return _fill(
        "report.html", study, best(study.trials) if study.trials else None, chapters=chapters
    )


def render_tuning(found: Tuned, study: Study, has_own_test_set: bool) -> str:
    images = to_working(study.dataset.train.examples(SHOWN).whole().images)
    values = {"code": as_code(found.augmentation), "has_own_test_set": has_own_test_set}
    return _fill("tuning.html", study, study.trials[-1], found=found, images=images, **values)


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
    environment.globals.update(study=study, dataset=study.dataset, chosen=chosen, SHOWN=SHOWN)
    return environment.get_template(template).render(**values)


def _confusions(answers: Answers, classes: list[str]) -> tuple[list[str], list[list[int]]]:
    """The classes that have a part in most mistakes, and a row of counts for each as the truth."""
    truth, predicted, wrong = (each.numpy() for each in (*answers[1:3], answers.losses))
    mistakes = np.bincount(np.append(truth[wrong], predicted[wrong]), minlength=len(classes))
    shown = np.sort(np.argsort(-mistakes, kind="stable")[:_MOST_CLASSES])
    counts = [np.bincount(predicted[truth == at], minlength=len(classes))[shown] for at in shown]
    return [classes[at] for at in shown], np.stack(counts).tolist()


class Mistake(NamedTuple):
    """`place` is among the answers."""

    place: int
    name: str
    picture: str


def _worst(answers: Answers, split: Split) -> list[Mistake]:
    """The largest errors, or the most confident of the wrong answers."""
    badness: Tensor = answers.losses if answers.are_values else answers.probability * answers.losses
    places = badness.argsort(descending=True)[:_MOST_MISTAKES]
    places = places if answers.are_values else places[answers.losses[places]]
    if not len(rows := answers.rows[places].numpy()):
        return []
    names = split.identifiers or split.names
    prefix = "index " * isinstance(names, range)
    images = to_working(split.only(rows).whole().images)
    return [
        Mistake(place, f"{prefix}{names[row]}", drawing.as_image(image, images))
        for place, row, image in zip(places.tolist(), rows, images, strict=True)
    ]
