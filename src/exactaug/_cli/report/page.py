"""A study as one HTML page that needs no network. The templates hold its words and its layout."""

from functools import partial
from typing import Any, NamedTuple

import jinja2
import numpy as np

from ..._core.tensors import to_working
from ..._data.dataset import Dataset, Split
from ..._linear.comparison import Trial, best
from ..._linear.scores import Answers
from ..._linear.tuning.tune import Tuned
from ..study import Study, as_code
from . import drawing, findings, plots
from .chapters import SHOWN, Chapter, draws_of
from .confusions import confusions_of
from .curves import plots_of
from .influence import influence_on
from .kinds import Kind, kind_of

_MOST_PICTURED, _ROWS_OF_THE_MEAN = 10, 200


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
    kind = kind_of(study.dataset)
    environment.globals.update(draw=drawing, plots=plots, words=findings, kind=kind)
    environment.globals.update(draws_of=draws_of, confusions_of=confusions_of, worst=_worst)
    environment.globals.update(as_code=as_code, captions=_captions, influence_on=influence_on)
    environment.globals.update(plots_of=partial(plots_of, of_signals=kind.is_a_curve))
    environment.globals.update(pictured=partial(_pictured, kind), MOST_PICTURED=_MOST_PICTURED)
    environment.globals.update(study=study, dataset=study.dataset, chosen=chosen, SHOWN=SHOWN)
    return environment.get_template(template).render(**values)


def _captions(dataset: Dataset) -> list[str]:
    """Of the examples that are shown."""
    if not dataset.classes:
        return ["image"] * SHOWN
    return [dataset.classes[at] for at in dataset.train.examples(SHOWN).targets.tolist()]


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


def _pictured(kind: Kind, split: Split, rows: list[int]) -> list[Pictured]:
    if not (rows := rows[:_MOST_PICTURED]):
        return []
    images = to_working(split.only(np.array(rows)).to_look_at())
    if kind.axis:
        usual = to_working(split.first(_ROWS_OF_THE_MEAN).images).mean(0)
        pictures = [plots.thumbnail(each, usual, images, kind) for each in images]
    else:
        pictures = [drawing.as_image(each, images) for each in images]
    return [Pictured(split.title(row), each) for row, each in zip(rows, pictures, strict=True)]
