"""Samples that belong together, such as one patient's, and so must be held out together."""

import re
from collections import Counter

import numpy as np
import torch

from .._core.errors import InvalidArgumentError
from .dataset import Dataset, Request

NONE, SUBFOLDER = "none", "subfolder"
_FEWEST_GUESSED = 3


def are_enough(names: np.ndarray, classes: np.ndarray | None) -> bool:
    """Whether names that may be anything look like groups, and not like the classes again."""
    classes = np.zeros(len(names)) if classes is None else classes
    pairs = {pair for pair in zip(names, classes.tolist(), strict=True) if pair[0]}
    distinct = len({name for name, _ in pairs})
    is_repeated = _FEWEST_GUESSED <= distinct < (names != "").sum()
    return is_repeated and len(pairs) >= 2 * len(set(classes.tolist()))


def group_by_subfolder(dataset: Dataset, subfolders: list[list[str]], request: Request) -> None:
    """One name is one group in every class and split: a patient may have pictures in several."""
    names = [np.array(each, object) for each in subfolders]
    if request.groups == SUBFOLDER or (
        request.groups is None and are_enough(names[0], dataset.train.classes)
    ):
        dataset.grouped_by = SUBFOLDER if any(names[0]) else None
        for split, own in zip(dataset.splits, names, strict=False):
            split.group_names = own


def check_groups(dataset: Dataset, request: Request) -> None:
    if request.groups not in (None, NONE) and not dataset.grouped_by:
        lacks = "subfolders in its classes" if request.groups == SUBFOLDER else "such column"
        raise InvalidArgumentError(
            f"--groups is {request.groups}, but {dataset.name} has no {lacks}."
        )


def number_groups(dataset: Dataset) -> str | None:
    """Jointly over the splits, with a group of its own for a sample without a name. Returns a note,
    unless no two samples belong together."""
    keys = [
        [_key(name) or (place, row) for row, name in enumerate(split.group_names)]
        if split.group_names is not None
        else [(place, row) for row in range(len(split.names))]
        for place, split in enumerate(dataset.splits if dataset.grouped_by else ())
    ]
    counts = Counter(key for own in keys for key in own)
    if len(counts) == counts.total():
        return None
    numbers = {key: number for number, key in enumerate(counts)}
    for split, own in zip(dataset.splits, keys, strict=True):
        split.groups = torch.tensor([numbers[key] for key in own], device="cpu")
    return (
        f"The {dataset.noun}s are grouped by {dataset.grouped_by}, and each group is held out "
        "whole; --groups changes that."
    )


def _key(name: str) -> str:
    """A spreadsheet saves 007 as 7, and pandas as 7.0."""
    whole = re.fullmatch(r"(\d+)(\.0)?", name)
    return whole[1].lstrip("0") or "0" if whole else name.casefold()
