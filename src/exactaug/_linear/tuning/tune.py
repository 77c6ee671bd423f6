"""`tune`: the search, an honest figure for what it found, and the final fit."""

import warnings
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from ..._core.checks import flag, integer, number, option
from ..._core.errors import DimensionMismatchError, InvalidArgumentError
from ..._core.progress import Progress, Reporter
from ..._core.tensors import full_precision
from ..._moments.targets import TargetReader
from ..._stages.base import Stage
from ..._stages.parse import Augmentation
from ..._stages.pipeline import snapshot
from ..class_names import ClassNames
from ..comparison import NO_AUGMENTATION, Comparison, Trial, notes_on_classes
from ..copies.relations import Copies, numbered
from ..features.base import Features, remembering
from ..files import Framing, are_files, as_tensor, sides_of, size_for_networks, with_features
from ..holdout import (
    check_groups,
    folds_of_a_search,
    kept_from_search,
    searched,
    separated,
)
from ..intensities import users_pipeline
from ..model import LinearModel
from ..samples import Samples, TensorSamples, as_names, as_triple
from ..scores import Answers, Score
from ..suspects import Suspect
from .advice import Advice, advise
from .objective import Curve, SearchSubset
from .probe import why_not_search
from .search import Found, search
from .space import Space, default_space

HOLD_OUT = 0.2
_FEWEST_SAMPLES = 6
_LEARNT = "the learnt pipeline"
_CURVES = ("curves", "network_curves")


@dataclass(frozen=True, eq=False)
class Tuned:
    """What `tune` found.

    Attributes:
        augmentation: The pipeline for `model`, without the stages that did not clearly help it.
        for_networks: The pipeline to train a network with: what the search found, and as much of
            the usual recipe as spares the label. For photographs it begins with `ResizedCrop`.
        model: Fitted with `augmentation` on all the data.
        score: The accuracy, or for a regression the root-mean-square error, on samples that took no
            part in the search or in the fit that is scored, nor did a copy or their group. None if
            there were too few to spare.
        baseline_score: The same with no augmentation.
        held_out: How many such samples there were.
        curves: For each strength its `name`, the `strengths` tried, their held-out `losses`, the
            one `chosen`, and the standard `errors` of the losses' differences from the first. These
            losses were minimised, and so are optimistic.
        network_curves: The same for the usual stages that were tried for `for_networks`.
        left_out: The names of the strengths that did not clearly help.
        notes: What was decided for you.
        suspects: The training samples whose label is most likely wrong, likeliest first. Each is a
            dict of its `index`, its `label`, what a fit without it `predicted`, and for a class the
            `probability` of that.
        trials: The fits that were scored: with every strength off, and then with `augmentation` if
            that differs. Each has its `name` and `model`; its `held_out` and `test` scores, with
            their `value`, 95% `interval` and `gain`; and its `answers` for the rows that tested it.
            `held_out` is of the samples that the search did not see, and None without any.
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
    suspects: list[Suspect] = field(default_factory=list, repr=False)
    for_networks: Stage = field(kw_only=True)
    network_curves: list[Curve] = field(kw_only=True, repr=False)

    def __getstate__(self) -> dict[str, Any]:
        trials = [
            (
                *each[:3],
                *(part and tuple(part) for part in (each.held_out, each.test, each.answers)),
            )
            for each in self.trials
        ]
        curves = {name: [tuple(each) for each in getattr(self, name)] for name in _CURVES}
        return vars(self) | curves | {"trials": trials}

    def __setstate__(self, state: dict[str, Any]) -> None:
        trials = [
            Trial(
                name,
                model,
                count,
                own and Score(*own),
                test and Score(*test),
                said and Answers(*said),
            )
            for name, model, count, own, test, said in state.get("trials", ())
        ]
        curves = {name: [Curve(*each) for each in state.get(name, ())] for name in _CURVES}
        # Earlier releases gave one pipeline for both uses.
        earlier = {"for_networks": state["augmentation"], "suspects": []}
        vars(self).update(earlier | state | curves, trials=trials)


@full_precision
@torch.no_grad()
def tune(
    images: Any,
    targets: Any = None,
    *,
    groups: Any = None,
    copies: str = "auto",
    balanced: bool = False,
    space: Augmentation = None,
    features: Any = "auto",
    validation: Any = None,
    test: Any = None,
    hold_out: float = HOLD_OUT,
    views: int | None = None,
    progress: Progress | bool | None = None,
) -> Tuned:
    """Learn which augmentation helps a linear model on these samples, and how strong.

    The result is deterministic. The other arguments are those of `fit_linear`.

    Args:
        images: A tensor (N, C, H, W), or a list of files.
        targets: Class indices or names (N,), or for a regression floats (N,) or (N, K).
        space: A pipeline or its text, whose stages are tried and whose strengths are the starting
            point. By default it has flips, rotation, shifts, zoom, shear, colour and noise, or for
            signals shift, stretch, gain, baselines and noise. On a backbone, unless it is given, a
            small trial first tells whether a search can gain anything.
        features: What the linear model is fitted on. "auto" is a pretrained network for
            photographs, patches for small images, and for signals the better of patches and raw
            values. It may also be "pixels", or anything else that `fit_linear` takes.
        validation: (images, targets) or (images, targets, groups) whose error chooses the
            strengths, for data that will drift. By default the training samples choose, each while
            it is left out.
        test: Samples in the same form that give `score`, and have no part in the search or the
            model.
        hold_out: Without `test`, the share of the samples that would choose which is kept from the
            search to give `score`, from 0 to 0.5.
        views: The most times that `features` sees each image in the fits that follow the search,
            from 2 up. By default that is 16, or 4 for the network that "auto" takes.

    >>> images, labels = torch.rand(40, 1, 1, 8), torch.arange(40) % 2
    >>> images[..., 0] += labels.view(-1, 1, 1)
    >>> ea.tune(images, labels, space=ea.HorizontalFlip(), features="pixels").augmentation
    Compose([])
    """
    share, balanced = number("hold_out", hold_out, 0, 0.5), flag("balanced", balanced)
    views = None if views is None else integer("views", views, 2)
    reporter = Reporter(progress)
    sides = sides_of(images) if are_files(images) else None
    searched_for = Copies(option("copies", copies, list(Copies)))
    classes = ClassNames.of(targets)
    targets = classes.indices(targets)
    validation, test = classes.held_out("validation", validation), classes.held_out("test", test)
    images, features, note, framing = with_features(images, snapshot(space), features)
    splits = _read(images, targets, as_names(groups), validation, test, framing)
    if sides:
        splits[0].size_for_networks = size_for_networks(sides, splits[0].shape)
    _check_learnable(splits[0])
    with reporter, remembering(features):
        train, validation, test, notes, _ = separated(*splits, reporter, searched_for)
        if train is not images:  # whoever separated the samples has said what there is to say
            notes += notes_on_classes(train, classes.names)
        notes += filter(None, [note])
        found = _tuned(
            train, validation, test, notes, space, features, share, views, balanced, reporter
        )
    for model in (found.model, *[trial.model for trial in found.trials]):
        model._remember(framing, classes.names)
    return found


def _tuned(
    train: Samples,
    validation: Samples | None,
    test: Samples | None,
    notes: list[str],
    space: Augmentation,
    features: Any,
    share: float,
    views: int | None,
    balanced: bool,
    progress: Progress,
    advises: bool = True,
) -> Tuned:
    reader = TargetReader([])
    for each in filter(None, (train, validation, test)):
        reader.survey(torch.from_numpy(each.labels))  # of every row, so that no class is lost

    chooser, share = validation or train, 0 if test else share
    seen, unseen = kept_from_search(chooser, share)
    fitted = kept_from_search(train, 0)[0] if validation else seen
    choosing = validation and seen
    if not validation and len(np.unique(seen.row_groups)) < 2:
        raise InvalidArgumentError("The samples are all one group, so none can be held out.")
    folds = folds_of_a_search(validation) if validation and share and not unseen else []
    if folds:
        notes.append(
            "The validation samples are too few to spare any, so for the figure the search ran "
            "again without each fifth of them."
        )
    elif share and not unseen:
        notes.append(
            "There are too few samples to hold any out of the search, so there is no figure."
        )

    progress("Searching", 0, 0)
    few, few_choosing = searched(fitted, choosing)
    data, are_classes = _subset(few, reader, None, balanced), train.classes is not None
    plan = Space(default_space(data.images) if space is None else space, data.images)
    chosen_on = (
        _subset(few_choosing, reader, data.images.device, balanced) if few_choosing else None
    )
    plain, why = plan.for_user([0.0] * len(plan.parameters)), None
    if space is None and isinstance(features, Features) and features.name:
        why = why_not_search(plan, data, chosen_on, features, are_classes)
    if why:
        found = Found(plain, features, [], [why])
    else:
        found = search(plan, data, chosen_on, features, are_classes, progress)

    pipelines = {repr(plain) if plain._in_turn() else NO_AUGMENTATION: plain}
    if any(curve.chosen for curve in found.curves):
        pipelines[_LEARNT] = found.augmentation
    classes = reader.width if reader.kind == "indices" else None
    on_all = Comparison(train, validation, test, classes, found.features, views, progress, balanced)
    on_all.spent = (few_choosing or few).row_groups
    trials: list[Trial] = []
    if unseen:
        apart = replace(on_all, train=fitted, validation=choosing, test=unseen)
        # Whatever there is to warn of, the final fit says.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            trials = apart.outcome(pipelines).trials
    if unseen or not (test or share):
        model = (fit := on_all.fit("all the data", found.augmentation)).model()
    else:
        trials, _, fit, _ = on_all.outcome(pipelines)
        model = trials[-1].model

    tests = [trial.test for trial in trials if trial.test]
    if folds:
        options = space, features, 0.0, views, balanced, progress, False
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            runs = [_tuned(train, rest, own, [], *options).trials for rest, own in folds]
        plainly, chosen = (_joined([run[place] for run in runs]) for place in (0, -1))
        tests = [Score.of(each, plainly, in_folds=True) for each in (plainly, chosen)]
        trials[0] = trials[0]._replace(held_out=tests[0], answers=plainly, held_out_answers=plainly)
        trials[-1] = trials[-1]._replace(held_out=tests[1], answers=chosen, held_out_answers=chosen)
    advice = Advice(snapshot(found.augmentation), [], [])
    # The usual recipes are for photographs, and neither for signals nor for a data's own units.
    if advises and 1 not in train.shape[1:] and plan.value_range is None:
        final, size = tests[-1] if tests else None, train.size_for_networks
        advice = advise(plan, found.curves, final, data, chosen_on, size, are_classes)
    return Tuned(
        augmentation=users_pipeline(found.augmentation),
        model=model,
        score=tests[-1].value if tests else None,
        baseline_score=tests[0].value if tests else None,
        held_out=tests[0].samples if tests else 0,
        curves=found.curves,
        left_out=[curve.name for curve in found.curves if not curve.chosen],
        notes=notes + found.notes + advice.notes,
        trials=trials,
        for_networks=users_pipeline(advice.pipeline),
        network_curves=advice.curves,
        suspects=on_all.suspects(fit, model),
    )


def _joined(trials: list[Trial]) -> Answers:
    answers = Answers.joined([trial.answers for trial in trials if trial.answers])
    return answers.only(answers.rows.argsort())


def _read(
    images: Any,
    targets: Any,
    groups: list[Any] | None,
    validation: Any,
    test: Any,
    framing: Framing,
) -> tuple[Samples, Samples | None, Samples | None]:
    """With the groups that are named numbered over all three."""
    train = images if isinstance(images, Samples) else TensorSamples("images", images, targets)
    others, named = [], [(train, groups)] if groups is not None else []
    for name, given in (("validation", validation), ("test", test)):
        if given is not None and not isinstance(given, Samples):
            images, targets, names = as_triple(name, given)
            given = TensorSamples(name, as_tensor(images, train.shape, framing), targets)
            named += [(given, names)] if names is not None else []
        if given is not None and given.shape != train.shape:
            raise DimensionMismatchError(f"{name} and images differ in shape. Make them alike.")
        others.append(given)
    numbers = torch.from_numpy(numbered([name for _, names in named for name in names]))
    for samples, names in named:
        check_groups(names, len(samples.labels))  # type: ignore[arg-type]
        samples.groups, numbers = numbers.tensor_split([len(names)])
    return train, others[0], others[1]


def _subset(
    samples: Samples, reader: TargetReader, device: torch.device | None, balanced: bool
) -> SearchSubset:
    images, targets = samples.first(len(samples))
    targets = reader.dense(targets).to(device)
    weights = (
        (targets.clamp(min=0) / targets.clamp(min=0).sum(0)).nansum(1)
        if balanced
        else torch.ones_like(targets[:, 0])
    )
    groups = torch.as_tensor(samples.row_groups[: len(images)], device=targets.device)
    return SearchSubset(images.to(device), targets, weights, groups)


def _check_learnable(train: Samples) -> None:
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
