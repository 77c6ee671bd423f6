"""Samples that belong together, such as one patient's, and so must be held out together.

The readers offer `Grouping`s: columns, subfolders and stems of file names. The user's choice among
them is final. Otherwise the data chooses.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

from .._core.errors import InvalidArgumentError
from .._linear.copies.relations import components, links_within, numbered
from .._linear.leakage import Leakage, leakage
from .dataset import NONE, PATTERN, SUBFOLDER, Dataset, Grouping, Request, Split
from .tables.layout import folded

_FEWEST_WITH_EVIDENCE = 5


def settle_groups(dataset: Dataset, request: Request) -> None:
    """Decide what the samples are grouped by, and say so."""
    if request.groups == [NONE] and not request.groups_from:
        dataset.train.are_told_apart = True
        return
    stated = request.stated_groups
    for title in stated:
        if title not in dataset.train.groupings:
            raise InvalidArgumentError(_why_it_cannot_group(title, dataset))
    dataset.grouped_by = stated or _most_cautious(dataset, request.has_validation)
    if not dataset.grouped_by:
        return
    number_groups(dataset)
    if len(stated) > 1 and len(np.unique(dataset.train.row_groups)) < 2:
        dataset.groups_are_combinations = True
        number_groups(dataset)
    dataset.notes.append(_note_on(dataset))


def _why_it_cannot_group(title: str, dataset: Dataset) -> str:
    if title == PATTERN:
        return f"--groups-from reads paths or a column of identifiers. {dataset.name} has neither."
    if title == NONE:
        return "--groups none stands beside other groups. Pass one or the other."
    lacks = "subfolders in its classes" if title == SUBFOLDER else "such column"
    return f"--groups is {title}, but {dataset.name} has no {lacks}."


def _note_on(dataset: Dataset) -> str:
    names = [dataset.train.groupings[title].description or title for title in dataset.grouped_by]
    by = " and by ".join(names)
    if dataset.groups_are_combinations:
        by = f"the combination of {' and '.join(names)}, since each alone links them all"
    return (
        f"The {dataset.noun}s are grouped by {by}, and each group is held out whole; --groups and "
        "--groups-from change that."
    )


def number_groups(dataset: Dataset) -> None:
    """Samples that share a name in any of the groupings are one group, in whichever split."""
    if not dataset.grouped_by:
        return
    each = [_numbers(dataset, title) for title in dataset.grouped_by]
    if dataset.groups_are_combinations:
        numbers = numbered(list(zip(*each, strict=True)))
    else:
        numbers = components(len(each[0]), *map(links_within, each))
    for split, own in zip(dataset.splits, _by_split(dataset, numbers), strict=True):
        split.groups = torch.from_numpy(own)


def _numbers(dataset: Dataset, title: str) -> np.ndarray:
    """Over all the splits. A sample without a name is a group of its own."""
    names: list[str] = []
    for split in dataset.splits:
        grouping = split.groupings.get(title)
        names += grouping.names if grouping else [""] * len(split.names)
    keys = {name: folded(name) for name in set(names)}
    return numbered([keys[name] or object() for name in names])


def _by_split(dataset: Dataset, numbers: np.ndarray) -> list[np.ndarray]:
    return np.split(numbers, np.cumsum([len(split.names) for split in dataset.splits])[:-1])


class _Candidate(NamedTuple):
    title: str
    leak: Leakage
    grouping: Grouping
    groups: np.ndarray

    @property
    def group_count(self) -> int:
        return len(np.unique(self.groups))

    def lies_within(self, other: "_Candidate") -> bool:
        """Whether each of its groups is part of one of the other's, which has fewer but enough."""
        pairs = np.unique([self.groups, other.groups], axis=1).shape[1]
        return other.grouping.fewest_groups <= other.group_count < self.group_count == pairs


def _most_cautious(dataset: Dataset, has_validation: bool) -> list[str]:
    """The grouping whose neglect would flatter the figure most. Of those that the data cannot tell
    apart, it takes the coarsest identifier, or else the finest that lies within no other."""
    every = list(_candidates(dataset, has_validation)) if dataset.can_be_learnt else []
    found = [each for each in every if not each.grouping.is_only_noted]
    if not found:
        _note_the_worst([each for each in every if each.leak.is_clear], dataset)
        return []
    worst = max(each.leak for each in found)
    alike = [each for each in found if each.leak.share >= worst.share - worst.margin]
    named = [each for each in alike if each.grouping.is_named]
    if named:
        return [min(named, key=lambda each: each.group_count).title]
    outermost = [each for each in alike if not any(map(each.lies_within, alike))]
    return [max(outermost, key=lambda each: each.group_count).title]


def _note_the_worst(candidates: list[_Candidate], dataset: Dataset) -> None:
    if candidates:
        worst = max(candidates, key=lambda each: each.leak)
        dataset.caveats.append(
            f"{dataset.noun.capitalize()}s that share {worst.grouping.description} are alike. If "
            "they are of one subject, the figures are too good: name it with --groups-from."
        )


def _candidates(dataset: Dataset, has_validation: bool) -> Iterator[_Candidate]:
    train = dataset.train
    tried: set[bytes] = set()
    for title, grouping in train.groupings.items():
        own, *others = _by_split(dataset, _numbers(dataset, title))
        groups = own[train.rows]
        sizes = np.unique(groups, return_counts=True)[1]
        costs_samples = any(np.isin(each, groups).any() for each in others)
        # A patient who is in the training set once may be in the other data again.
        may_recur = grouping.is_certain and (costs_samples or has_validation)
        is_new = own.tobytes() not in tried
        if not (is_new and (may_recur or sizes.max() > 1) and _are_enough(grouping, groups, train)):
            continue
        tried.add(own.tobytes())
        leak = leakage(train, own)
        # Test samples are not given up for a mere possibility.
        is_safe = grouping.is_named or not (costs_samples or grouping.needs_evidence)
        if leak.is_clear or (is_safe and len(sizes) >= grouping.fewest_groups):
            yield _Candidate(title, leak, grouping, groups)


def _are_enough(grouping: Grouping, groups: np.ndarray, train: Split) -> bool:
    """Whether they leave something to hold out, and are not just the classes again."""
    if len(np.unique(groups)) < min(grouping.fewest_groups, _FEWEST_WITH_EVIDENCE):
        return False
    if train.classes is None or grouping.is_certain:
        return True
    classes = train.classes[train.rows]
    return np.unique([groups, classes], axis=1).shape[1] >= 2 * len(np.unique(classes))
