"""Labels as they were written, as classes or as the values of a regression."""

import re
import unicodedata
from collections import Counter

import numpy as np

from .._core.errors import InvalidFileError
from .._linear.samples import UNKNOWN
from .dataset import Dataset, Task, listed
from .tables.layout import folded, is_given, is_number
from .tables.read import Table

_MOST_CLASSES_IN_DOUBT = 20


def column_labels(table: Table, columns: list[int], task: Task | None, strict: bool) -> np.ndarray:
    """Numbers or text, with NaN or "" for a gap. Several columns are amounts, side by side.
    `strict` refuses text among amounts."""
    if len(columns) > 1:
        if task == Task.classification or (strict and not all(map(table.holds_numbers, columns))):
            raise InvalidFileError("Several targets must all be amounts. For classes, pass one.")
        return np.stack([column_labels(table, [at], Task.regression, strict) for at in columns], 1)
    texts, numbers = table.texts(columns[0]), table.numbers[:, columns[0]]
    spellings = set(texts)
    gaps = {text for text in spellings if not is_given(text)}
    # Beside + or EU, a dash or NA is a class.
    gaps -= {"-"} if "+" in spellings else set()
    if all(re.fullmatch("[A-Z]{2}", text) for text in spellings - gaps) and spellings - gaps:
        gaps -= {"NA"}
    is_gap = np.array([text in gaps for text in texts])
    is_text = ~np.isfinite(numbers) & ~is_gap
    is_coded = any(re.fullmatch(r"0\d+", text) for text in spellings)
    is_numeric = table.holds_numbers(columns[0]) and not is_coded
    if task == Task.classification:  # classes such as 1, 2 and 3+
        is_numeric &= not is_text.any()
    if task != Task.regression and not is_numeric:
        return np.where(is_gap, "", texts)
    if strict and is_text.any():
        table.refuse(int(is_text.argmax()), columns[0])
    return numbers


def are_given(labels: np.ndarray) -> np.ndarray:
    given = labels != "" if labels.dtype.kind in "UO" else np.isfinite(labels)
    return given.all(1) if given.ndim == 2 else given


def task_of_column(name: str, labels: np.ndarray, notes: list[str]) -> Task:
    """Whole numbers may be the codes of classes, or counts and ages."""
    if labels.ndim == 2:
        return Task.regression
    if labels.dtype.kind != "f":
        if len(set(labels)) == len(labels) > _MOST_CLASSES_IN_DOUBT:
            raise InvalidFileError(
                f"The column {name!r} holds another text in every row, such as {labels[0][:40]!r}. "
                "Pass a --target of classes, or of plain numbers with no unit."
            )
        return Task.classification
    if (labels != labels.round()).any():
        return Task.regression
    distinct = np.unique(labels)
    if len(distinct) <= 2:
        return Task.classification
    are_codes = distinct[0] in (0, 1) and (np.diff(distinct) == 1).all()
    is_few = are_codes or len(distinct) <= _MOST_CLASSES_IN_DOUBT
    are_classes = is_few and 2 * len(distinct) <= len(labels)
    read, other = ("classes", "regression") if are_classes else ("amounts", "classification")
    notes.append(f"The whole numbers in {name} are read as {read}; --task {other} changes that.")
    return Task.classification if are_classes else Task.regression


def set_labels(dataset: Dataset, splits: list[np.ndarray], task: Task) -> None:
    """Give each split its labels: floats, or the places of classes among `dataset.classes`."""
    has_text = any(labels.dtype.kind in "UO" for labels in splits)
    if has_text and task == Task.regression:
        raise InvalidFileError("The labels are text, but a regression needs numbers.")
    if has_text:
        splits = [np.array([_name(label) for label in labels], object) for labels in splits]
    joined = np.concatenate(splits)
    if task == Task.regression:
        numbers = joined.astype(np.float64)
    else:
        known = joined[are_given(joined)]
        known = _in_one_spelling(known, dataset.notes) if has_text else known
        classes, places = np.unique(known, return_inverse=True)
        dataset.classes, numbers = [_name(each) for each in classes], np.full(len(joined), UNKNOWN)
        numbers[are_given(joined)] = places
    for split in dataset.splits:
        split.labels, numbers = np.split(numbers, [len(split.names)])


def _name(label: np.generic) -> str:
    if isinstance(label, np.floating):
        return np.format_float_positional(label, trim="-") if np.isfinite(label) else ""
    return unicodedata.normalize("NFC", str(label))


def _in_one_spelling(labels: np.ndarray, notes: list[str]) -> np.ndarray:
    """Cat and cat are one class. In a letter or two, as in a and A or Aa and AA, case tells."""
    usual: dict[str, str] = {}
    spelt = {
        label: usual.setdefault(
            folded(label).rstrip(".") if len(label) > 2 and not is_number(label) else label, label
        )
        for label, _ in Counter(labels.tolist()).most_common()
    }
    if merged := [f"{label} as {name}" for label, name in spelt.items() if label != name]:
        notes.append(
            f"Labels that differ only in letter case or form are one class: {listed(merged)}."
        )
    return np.array([spelt[label] for label in labels.tolist()], object)
