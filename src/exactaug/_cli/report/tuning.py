"""The search on a data set, and figures from samples that took no part in it."""

import math
import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._data.dataset import Dataset, Split, counted
from ..._linear.features.base import Features
from ..._linear.tuning.objective import Labelled
from ..._linear.tuning.search import Found
from ..._linear.tuning.tune import HOLD_OUT, MOST_USED, search_apart
from ..._moments.targets import TargetReader
from ..._stages.base import Stage
from ..progress import ProgressBar
from .comparison import Policy, Trial, check_labelled, compare, features_name, fitted, whole
from .study import fit_as_json

_MOST_VALUES = 2**27


@dataclass
class Tuning:
    """`trials` are on the data `assessed`. The last is with what was found, or with no
    augmentation if nothing was, and its model is fitted on all of `dataset`."""

    dataset: Dataset
    assessed: Dataset
    found: Found
    features: str
    trials: list[Trial]

    @property
    def code(self) -> str:
        """The pipeline as Python, with a stage on each line."""
        stages = [
            re.sub(r"\b(?=[A-Z]\w*\()", "ea.", repr(stage))
            for stage in self.found.augmentation._in_turn()
        ]
        inside = "".join(f"\n    {stage}," for stage in stages) + "\n" * bool(stages)
        return f"import exactaug as ea\n\naug = ea.Compose([{inside}])"

    def as_json(self) -> dict[str, Any]:
        figures = fit_as_json(self.dataset, self.features, self.trials, self.trials[-1])
        text = repr(self.found.augmentation)
        if self.trials[1:]:
            figures["policies"][-1]["augment"] = text
        return figures | {
            "augment": text,
            "test_count": len(self.assessed.test or ()),
            "curves": [curve._asdict() for curve in self.found.curves],
            "left_out": self.found.left_out,
        }


@torch.no_grad()
def run_tuning(
    dataset: Dataset, space: Stage | None, features: Any, views: int, bar: ProgressBar
) -> Tuning:
    """`features` is what `tune` takes."""
    check_labelled(dataset)
    with bar.step("Reading"):
        train, data = _sample(dataset.train, dataset, bar)
        chooser, validation = train, None
        if dataset.validation:
            chooser, validation = _sample(dataset.validation, dataset, bar)
    with bar.step("Searching"):
        share = 0 if dataset.test else HOLD_OUT
        searched = search_apart(
            data, validation, space, features, not dataset.is_regression, share, bar.advance
        )
    del data, validation
    found, assessed = searched.found, dataset
    dataset.notes += found.notes
    if len(searched.test):
        assessed = replace(
            dataset, train=_part(train, searched.train), test=_part(chooser, searched.test)
        )
        if searched.choosing is not None:
            assessed.validation = _part(chooser, searched.choosing)
        dataset.notes.append(
            f"There is no test set, so {counted(len(searched.test), dataset.noun)} were kept out "
            f"of the search to serve as one. The figures are of models fitted on "
            f"{len(assessed.train):,}; the saved model is fitted on all the data."
        )

    policy = Policy("the learnt pipeline", found.augmentation)
    policies = [policy] if found.augmentation._in_turn() else []
    function = None if found.features is None else Features(found.features)
    trials = compare(assessed, policies, function, views, bar)
    if assessed is not dataset:
        with bar.step("Fitting on all the data"):
            fit, trials[-1].model = fitted(dataset, policy.stage, function, views, None, bar)
        trials[-1].error = fit.design.error
    return Tuning(dataset, assessed, found, features_name(function), trials)


def _sample(split: Split, dataset: Dataset, bar: ProgressBar) -> tuple[Split, Labelled]:
    """As much as the search may use, at random: a validation set comes in its own order."""
    rows, most = split.readable, min(MOST_USED, _MOST_VALUES // math.prod(split.shape))
    part = split.only(rows[np.sort(np.random.default_rng(0).permutation(len(rows))[:most])])
    images, targets = whole(part, bar)
    reader = TargetReader([], len(dataset.classes) if dataset.classes else None)
    return part, Labelled(images, reader.dense(targets))


def _part(split: Split, places: Tensor) -> Split:
    return split.only(split.readable[places.numpy()])
