"""Samples that belong together, such as one patient's, and so must be held out together.

The readers offer `Grouping`s: columns, subfolders and stems of file names. The user's choice among
them is final. Otherwise the data chooses.
"""

import numpy as np
import torch

from .._core.errors import InvalidArgumentError
from .._linear.copies.relations import components, links_within, numbered
from .._linear.leakage import Leakage, leakage
from .dataset import NONE, PATTERN, SUBFOLDER, Dataset, Grouping, Request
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
    dataset.grouped_by = stated or _most_cautious(dataset)
    if not dataset.grouped_by:
        return
    number_groups(dataset)
    if len(stated) > 1 and len(np.unique(dataset.train.row_groups)) < 2:
        dataset.groups_are_combinations = True
        number_groups(dataset)
    dataset.notes.append(_note_on(dataset))


def _why_it_cannot_group(title: str, dataset: Dataset) -> str:
    if title == PATTERN:
        return f"--groups-from reads the paths of pictures, and {dataset.name} has none."
    if title == NONE:
        return "--groups none stands beside other groups. Pass one or the other."
    lacks = "subfolders in its classes" if title == SUBFOLDER else "such column"
    return f"--groups is {title}, but {dataset.name} has no {lacks}."


def _note_on(dataset: Dataset) -> str:
    names = [dataset.train.groupings[title].description or title for title in dataset.grouped_by]
    by = " and by ".join(names)
    if dataset.groups_are_combinations:
        by = f"the combination of {' and '.join(names)}, since each alone links them all"
    count = len(np.unique(dataset.train.row_groups))
    options = "--groups changes" if dataset.columns else "--groups and --groups-from change"
    return (
        f"The {dataset.noun}s are grouped by {by}, and each of the {count:,} groups is held out "
        f"whole; {options} that."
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


def _most_cautious(dataset: Dataset) -> list[str]:
    """The grouping whose neglect would flatter the figure most. Of those that the data cannot tell
    apart, it takes the coarsest that is named as subjects are, or else the finest."""
    train = dataset.train
    found: dict[str, Leakage] = {}
    counts: dict[str, int] = {}
    tried: set[bytes] = set()
    for title, grouping in train.groupings.items() if dataset.can_be_learnt else ():
        own, *others = _by_split(dataset, _numbers(dataset, title))
        counts[title] = len(np.unique(own[train.rows]))
        if own.tobytes() in tried or not _are_enough(grouping, own[train.rows], dataset):
            continue
        tried.add(own.tobytes())
        leak = leakage(train, own)
        # Test samples are not given up for a mere possibility.
        costs_samples = any(np.isin(each, own[train.rows]).any() for each in others)
        is_safe = grouping.is_named or not (costs_samples or grouping.needs_evidence)
        if leak.is_clear or (is_safe and counts[title] >= grouping.fewest_groups):
            found[title] = leak
    if not found:
        return []
    worst = max(found.values())
    alike = [title for title, leak in found.items() if leak.share >= worst.share - worst.margin]
    named = [title for title in alike if train.groupings[title].is_named]
    return [min(named, key=counts.__getitem__) if named else max(alike, key=counts.__getitem__)]


def _are_enough(grouping: Grouping, groups: np.ndarray, dataset: Dataset) -> bool:
    """Whether they repeat, leave something to hold out, and are not just the classes again."""
    count = len(np.unique(groups))
    if not min(grouping.fewest_groups, _FEWEST_WITH_EVIDENCE) <= count < len(groups):
        return False
    classes = dataset.train.classes
    if classes is None or grouping.is_certain:
        return True
    own = classes[dataset.train.rows]
    return np.unique([groups, own], axis=1).shape[1] >= 2 * len(np.unique(own))
