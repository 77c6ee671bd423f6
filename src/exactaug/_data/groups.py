"""Samples that belong together, such as one patient's, and so must be held out together."""

import numpy as np
import torch

from .dataset import Dataset, Request
from .tables.layout import folded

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
    is_likely = request.groups is None and are_enough(names[0], dataset.train.classes)
    if any(names[0]) and (is_likely or request.groups == SUBFOLDER):
        dataset.grouped_by = SUBFOLDER
        for split, own in zip(dataset.splits, names, strict=False):
            split.group_names = own.tolist()


def number_groups(dataset: Dataset) -> None:
    """Jointly over the splits. A sample without a name is a group of its own."""
    numbers: dict[object, int] = {}
    for split in dataset.splits if dataset.grouped_by else ():
        keys = [folded(name) or object() for name in split.group_names or [""] * len(split.names)]
        split.groups = torch.tensor(
            [numbers.setdefault(k, len(numbers)) for k in keys], device="cpu"
        )
