"""`tune`: the search, an honest figure for what it found, and the final fit."""

import warnings
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from ..._core.checks import integer, number
from ..._core.errors import DimensionMismatchError, InvalidArgumentError
from ..._core.tensors import full_precision
from ..._moments.targets import TargetReader
from ..._stages.base import Stage
from ..comparison import NO_AUGMENTATION, Answers, Comparison, Score, Trial
from ..holdout import MOST_ASSESSED, MOST_SEARCHED, fair_order, kept_from_search
from ..model import LinearModel
from ..samples import Labelled, Progress, Samples, TensorSamples, as_pair
from .search import Curve, search
from .space import Space, default_space

_FEWEST_SAMPLES = 6
_LEARNT = "the learnt pipeline"


@dataclass(frozen=True, eq=False)
class Tuned:
    """What `tune` found.

    Attributes:
        augmentation: A plain pipeline, without the stages that did not clearly help.
        model: Fitted with it on all the data.
        score: The accuracy, or for a regression the root-mean-square error, on samples that took no
            part in the search or in the fit that is scored. None if there were too few to spare.
        baseline_score: The same with no augmentation.
        held_out: How many such samples there were.
        curves: For each strength its `name`, the `strengths` tried, their held-out `losses` and the
            one `chosen`. These losses were minimised, and so are optimistic.
        left_out: The names of the strengths that did not clearly help.
        notes: What was decided for you.
        trials: The fits that were scored: with every strength off, and then with `augmentation` if
            that differs. Each has its `name` and `model`; its `held_out` and `test` scores, with
            their `value`, `gain` and 95% margins; and its `answers` for the rows that tested it.
    """

    augmentation: Stage
    model: LinearModel
    score: float | None
    baseline_score: float | None
    held_out: int
    curves: list[Curve]
    left_out: list[str]
    notes: list[str]
    trials: list[Trial] = field(default_factory=list, repr=False)

    def __getstate__(self) -> dict[str, Any]:
        trials = [
            (*each[:3], tuple(each.held_out), each.test and tuple(each.test), tuple(each.answers))
            for each in self.trials
        ]
        return vars(self) | {"curves": [tuple(each) for each in self.curves], "trials": trials}

    def __setstate__(self, state: dict[str, Any]) -> None:
        trials = [
            Trial(name, model, count, Score(*held_out), test and Score(*test), Answers(*answers))
            for name, model, count, held_out, test, answers in state.get("trials", ())
        ]
        vars(self).update(state, curves=[Curve(*each) for each in state["curves"]], trials=trials)


@full_precision
@torch.no_grad()
def tune(
    images: Any,
    targets: Any = None,
    *,
    balanced: bool = False,
    space: Any = None,
    features: Any = "auto",
    validation: Any = None,
    test: Any = None,
    hold_out: float = 0.2,
    views: int = 16,
    progress: Progress | None = None,
) -> Tuned:
    """Learn which augmentation helps a linear model on these samples, and how strong.

    `space` is a pipeline whose strengths are the starting point. `features` is "auto", "pixels",
    "patches", or anything that `fit_linear` takes. With `validation=(images, targets)`, those
    samples choose. `score` is of `test=(images, targets)`, or else of the share `hold_out` of the
    samples that would choose, which is kept from the search. `views` and `progress` are as for
    `fit_linear`. The result is deterministic.

    >>> images, labels = torch.rand(40, 1, 1, 8), torch.arange(40) % 2
    >>> images[..., 0] += labels.view(-1, 1, 1)
    >>> ea.tune(images, labels, space=ea.HorizontalFlip(), features="pixels").augmentation
    Compose([])
    """
    share, views = number("hold_out", hold_out, 0, 0.5), integer("views", views, 2)
    progress = progress or (lambda step, done, total: None)
    train = images if isinstance(images, Samples) else TensorSamples("images", images, targets)
    validation, test = _alike("validation", validation, train), _alike("test", test, train)
    reader, notes = TargetReader([]), _check_learnable(train)
    for each in filter(None, (train, validation, test)):
        reader.survey(torch.from_numpy(each.labels))  # of every row, so that no class is lost

    chooser, share = validation or train, 0 if test else share
    seen, unseen = kept_from_search(chooser.rows, chooser.classes, share, not validation)
    rows = fair_order(train.rows, train.classes) if validation else seen
    fitted = train.only(rows[:MOST_ASSESSED])
    choosing = validation and validation.only(seen)
    if share and not len(unseen):
        notes.append("There are too few samples to hold any out of the search, so none tests it.")

    progress("Searching", 0, 0)
    data = _few(fitted, reader, None)
    plan = Space(default_space(data.images) if space is None else space)
    chosen_on = choosing and _few(choosing, reader, data.images.device)
    found = search(plan, data, chosen_on, features, train.classes is not None, progress)

    plain = plan.for_user([0.0] * len(plan.parameters))
    pipelines = {repr(plain) if plain._in_turn() else NO_AUGMENTATION: plain}
    if any(curve.chosen for curve in found.curves):
        pipelines[_LEARNT] = found.augmentation
    classes = reader.width if reader.kind == "indices" else None
    on_all = Comparison(train, validation, test, classes, found.features, views, progress, balanced)
    if len(unseen):
        apart = replace(on_all, train=fitted, validation=choosing, test=chooser.only(unseen))
        # Whatever there is to warn of, the final fit says.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            trials = apart.trials(pipelines)
    else:
        trials = on_all.trials(pipelines) if test or share else []
    is_final = trials and not len(unseen)
    model = trials[-1].model if is_final else on_all.fit("all the data", found.augmentation)

    tests = [trial.test for trial in trials if trial.test]
    return Tuned(
        augmentation=found.augmentation,
        model=model,
        score=tests[-1].value if tests else None,
        baseline_score=tests[0].value if tests else None,
        held_out=tests[0].samples if tests else 0,
        curves=found.curves,
        left_out=[curve.name for curve in found.curves if not curve.chosen],
        notes=notes + found.notes,
        trials=trials,
    )


def _alike(name: str, given: Any, train: Samples) -> Samples | None:
    if given is not None and not isinstance(given, Samples):
        given = TensorSamples(name, *as_pair(name, given))
    if given is not None and given.shape != train.shape:
        raise DimensionMismatchError(f"{name} and images differ in shape. Make them alike.")
    return given


def _few(samples: Samples, reader: TargetReader, device: torch.device | None) -> Labelled:
    images, targets = samples.first(MOST_SEARCHED)
    return Labelled(images.to(device), reader.dense(targets).to(device))


def _check_learnable(train: Samples) -> list[str]:
    """Returns notes on what is weak, and raises on what is hopeless."""
    classes, targets = train.classes, train.targets
    if len(train) < _FEWEST_SAMPLES:
        raise InvalidArgumentError(
            f"There are {len(train)} samples, and tune needs {_FEWEST_SAMPLES}."
        )
    if (targets == targets[0]).all():
        alike = "has the same target" if classes is None else "is of one class"
        raise InvalidArgumentError(f"Every sample {alike}, so there is nothing to tell apart.")
    first = next(iter(train)).images[0]
    if all((images == first).all() for images, _ in train):
        raise InvalidArgumentError("The images are all the same, so there is nothing to learn.")
    lonely = 0 if classes is None else list(Counter(classes[train.rows]).values()).count(1)
    note = f"{lonely} of the classes have a single sample, which says nothing when it is held out."
    return [note] * bool(lonely)
