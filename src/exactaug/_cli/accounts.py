"""What became of every row or file of the input: the table of `--samples`, and who was left out."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
from torch import Tensor

from .._data.dataset import SPLITS, Dataset, LeftOut, Split, counted
from .._linear.comparison import Trial
from .._linear.scores import Answers
from .predictions import Columns

BEYOND_LIMIT = "beyond --limit"
_Row = dict[str, str]
_COLUMNS = "split", "fold", "group", "copy_of", "label", "predicted", "probability", "left_out"


def left_out_counts(dataset: Dataset) -> dict[str, int]:
    """By reason, the commonest first."""
    reasons = [each.reason for each in dataset.left_out]
    for name, split in _as_read(dataset).items():
        reasons += _reasons(dataset, name, split).values()
    return dict(Counter(reasons).most_common())


def who_is_left_out(dataset: Dataset) -> str:
    """A sentence to stand beside a figure. It is empty if every sample took part."""
    counts = left_out_counts(dataset)
    if not counts:
        return ""
    total = counted(sum(counts.values()), "file" if dataset.train.key == "file" else "row")
    if len(counts) == 1:
        return f"Left out: {total} ({next(iter(counts))})."
    reasons = "; ".join(f"{reason}: {count:,}" for reason, count in counts.items())
    return f"Left out: {total} ({reasons})."


def samples_table(dataset: Dataset, trial: Trial | None) -> Columns:
    """By split, and then in the order of the input."""
    key = dataset.train.key
    rows = [(each, {"left_out": each.reason}) for each in dataset.left_out]
    rows += _rows_of_splits(dataset, trial)
    order = [*SPLITS, "val"]
    rows.sort(key=lambda row: (order.index(row[0].split), row[0].name))
    cells = [{key: str(place.name), "split": place.split} | row for place, row in rows]
    return {column: [row.get(column, "") for row in cells] for column in (key, *_COLUMNS)}


def _as_read(dataset: Dataset) -> dict[str, Split]:
    splits = zip(SPLITS, (dataset.train, dataset.validation, dataset.test), strict=True)
    return dataset.surveyed or {name: split for name, split in splits if split}


def _reasons(dataset: Dataset, name: str, split: Split) -> dict[int, str]:
    """For each row of a split that is not in use."""
    used = getattr(dataset, name) if name != "test" or _has_own_test(dataset) else None
    unused = np.setdiff1d(np.arange(len(split.names)), used.rows if used else []).tolist()
    reasons = dict.fromkeys(unused, BEYOND_LIMIT if name == "train" else "no label")
    for row in set(unused).intersection(split.rows.tolist()):
        reasons[row] = "a copy or its group is in an earlier split"
    return reasons | dict.fromkeys(split.broken, "unreadable")


def _rows_of_splits(dataset: Dataset, trial: Trial | None) -> Iterator[tuple[LeftOut, _Row]]:
    splits = _as_read(dataset)
    originals: dict[int, tuple[str, int | str]] = {}
    group_names: dict[int, str] = {}
    chooser = "validation" if "validation" in splits else "train"
    tested = "test" if _has_own_test(dataset) else chooser
    for name, split in splits.items():
        reasons = _reasons(dataset, name, split)
        answered: dict[int, _Row] = {}
        if trial and trial.held_out_answers and name == chooser:
            answered |= _answers(trial.held_out_answers, dataset, has_folds=name == "train")
        if trial and trial.test and trial.answers and name == tested:
            for row, cells in _answers(trial.answers, dataset, has_folds=False).items():
                answered[row] = cells | {"split": "test"}
        groups = _listed(split.groups, split)
        copies = _listed(split.copies, split)
        for row, own_name in enumerate(split.names):
            cells = answered.get(row, {}) | {"left_out": reasons.get(row, "")}
            if split.labels is not None:
                cells["label"] = _shown(split.labels[row], dataset)
            if groups[row] >= 0:
                stated = _group_name(dataset, split, row, len(group_names))
                cells["group"] = group_names.setdefault(groups[row], stated)
            if copies[row] >= 0:
                first_split, first = originals.setdefault(copies[row], (name, own_name))
                if (first_split, first) != (name, own_name):
                    is_plain = first_split == name or split.key == "file"
                    cells["copy_of"] = str(first) if is_plain else f"{first_split} {first}"
            yield LeftOut(name, own_name, ""), cells


def _has_own_test(dataset: Dataset) -> bool:
    """Otherwise `tune` takes one from the samples that would choose."""
    return dataset.test is not None and dataset.test.names is not dataset.held_out.names


def _listed(numbers: Tensor | None, split: Split) -> list[int]:
    return [-1] * len(split.names) if numbers is None else numbers.tolist()


def _group_name(dataset: Dataset, split: Split, row: int, number: int) -> str:
    """The name that its first member has, or else a number."""
    titles = dataset.grouped_by if dataset.groups_are_combinations else dataset.grouped_by[:1]
    names = [split.groupings[title].names[row] for title in titles if title in split.groupings]
    if not titles:
        return str(number)
    return "/".join(names) if any(names) else f"#{number}"


def _answers(answers: Answers, dataset: Dataset, has_folds: bool) -> dict[int, _Row]:
    predicted = answers.predicted.numpy()
    probabilities = answers.probability.tolist()
    folds = answers.folds.tolist() if has_folds and answers.folds is not None else None
    return {
        row: {
            "fold": str(folds[at]) if folds else "",
            "predicted": _shown(predicted[at], dataset),
            "probability": "" if answers.are_values else f"{probabilities[at]:.15g}",
        }
        for at, row in enumerate(answers.rows.tolist())
    }


def _shown(label: np.ndarray, dataset: Dataset) -> str:
    """A class's name, or amounts with a space between them."""
    if dataset.classes:
        return dataset.classes[int(label)] if label >= 0 else ""
    return " ".join(f"{value:.10g}" for value in np.ravel(label) if np.isfinite(value))
