"""Labels as they were written, as classes or as the values of a regression."""

import re
import statistics
import unicodedata
from collections import Counter

import numpy as np

from .._core.errors import InvalidFileError
from .._linear.samples import UNKNOWN
from .dataset import Dataset, LetterCase, Request, Task, listed
from .tables.layout import any_number_in, folded, is_given, is_number
from .tables.read import Table

_MOST_CLASSES_IN_DOUBT = 20
_FEWEST_OF_A_CLASS = 3


def column_labels(
    table: Table, columns: list[int], request: Request, strict: bool, notes: list[str]
) -> np.ndarray:
    """Numbers or text, with NaN or "" for a gap. Several columns are amounts, side by side, unless
    they mark classes. `strict` refuses text among amounts."""
    task = request.task
    if marks_classes(table, columns, request):
        marks = table.numbers[:, columns] == 1
        names = np.array([table.names[at] for at in columns], object)
        return np.where(marks.any(1), names[marks.argmax(1)], "")
    if len(columns) > 1:
        if task == Task.classification or (strict and not all(map(table.holds_numbers, columns))):
            raise InvalidFileError(
                "Several targets must all be amounts, or have a single 1 in each row. For classes, "
                "pass one."
            )
        request = request._replace(task=Task.regression)
        return np.stack([column_labels(table, [at], request, strict, notes) for at in columns], 1)
    texts, numbers = table.texts(columns[0]), table.numbers[:, columns[0]]
    # An amount may have been measured for only some rows. Classes in merged cells count up.
    are_codes = (np.diff(numbers[np.isfinite(numbers)]) == 1).all()
    are_amounts = task == Task.regression or not (task or are_codes)
    if request.missing is None and not are_amounts:
        texts = table.filled_down(columns[0])
        if texts is not table.texts(columns[0]):
            numbers = np.array([any_number_in(text) for text in texts])
            notes.append(
                f"Each {table.names[columns[0]]} stands once, as in merged cells, and so holds for "
                'the empty cells below it; --missing "" changes that.'
            )
    spellings = set(texts)
    gaps = _gaps_among(texts, request, not table.holds_numbers(columns[0]), notes)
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
    return np.where(is_gap, np.nan, numbers)


def marks_classes(table: Table, columns: list[int], request: Request) -> bool:
    """Whether each class has a column, with a 1 in the rows that are of it. Columns that the user
    has named as targets are amounts, unless the task says otherwise."""
    if (
        len(columns) < 2
        or request.task == Task.regression
        or (request.targets and not request.task)
    ):
        return False
    marks = np.nan_to_num(table.numbers[:, columns])
    sums = marks.sum(1)
    return bool(np.isin(marks, (0, 1)).all() and sums.max() == 1 and sums.mean() > 0.9)


def _gaps_among(texts: np.ndarray, request: Request, are_words: bool, notes: list[str]) -> set[str]:
    """The spellings that stand for no label."""
    counts = Counter(texts.tolist())
    if request.missing is not None:
        stated = {"", *map(folded, request.missing)}
        return {text for text in counts if folded(text) in stated}
    gaps = {text for text in counts if not is_given(text)}
    if request.classes is not None:
        return gaps - set(request.classes)
    sizes = [count for text, count in counts.items() if text not in gaps]
    if not (are_words and sizes):
        return gaps
    least = max(_FEWEST_OF_A_CLASS, statistics.median(sizes) / 2)
    classes = {text for text in gaps if text.isalpha() and counts[text] >= least}
    classes -= {"nan", "NaN"}  # as programs write no value
    # Beside + or EU, a dash or NA is a class however rare.
    if "+" in counts:
        classes |= gaps & {"-"}
    if all(re.fullmatch("[A-Z]{2}", text) for text in set(counts) - gaps):
        classes |= gaps & {"NA"}
    for text in sorted(classes):
        notes.append(f"{text} is read as a class; --missing {text} changes that.")
    return gaps - classes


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


def set_labels(dataset: Dataset, splits: list[np.ndarray], task: Task, request: Request) -> None:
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
        if has_text:
            taught = splits[0][are_given(splits[0])]
            spellings = _spellings(known, taught, request, dataset.notes)
            known = np.array([spellings[label] for label in known.tolist()], object)
        classes, places = np.unique(known, return_inverse=True)
        dataset.classes, numbers = [_name(each) for each in classes], np.full(len(joined), UNKNOWN)
        numbers[are_given(joined)] = places
    for split in dataset.splits:
        split.labels, numbers = np.split(numbers, [len(split.names)])


def _name(label: np.generic) -> str:
    if isinstance(label, np.floating):
        return np.format_float_positional(label, trim="-") if np.isfinite(label) else ""
    return unicodedata.normalize("NFC", str(label))


def _spellings(
    labels: np.ndarray, taught: np.ndarray, request: Request, notes: list[str]
) -> dict[str, str]:
    """The class of each label. Cat and cat are one, unless each fills a class as the others do."""
    counts = Counter(taught.tolist())
    families: dict[str, list[str]] = {}
    for label in sorted(dict.fromkeys(labels.tolist()), key=lambda label: -counts[label]):
        # In a letter or two, as in a and A or Aa and AA, the case always tells.
        tells = is_number(label) or (len(label) <= 2 and request.letter_case != LetterCase.ignore)
        families.setdefault(label if tells else folded(label).rstrip("."), []).append(label)
    sizes = [counts[own[0]] for own in families.values() if len(own) == 1 and counts[own[0]]]
    found: dict[str, str] = {}
    kept = []
    for family in families.values():
        if request.classes is not None:
            apart = [label for label in family if label in request.classes]
        elif request.letter_case:
            apart = family if request.letter_case == LetterCase.keep else []
        else:
            apart = _filling_a_class(family, counts, sizes, is_alone=len(families) == 1)
            kept += apart if apart[1:] else []
        usual = (apart or family)[0]
        found |= {label: label if label in apart else usual for label in family}
    if merged := [f"{label} as {name}" for label, name in found.items() if label != name]:
        notes.append(
            f"Labels that differ only in letter case or form are one class: {listed(merged)}; "
            "--letter-case keep changes that."
        )
    if kept:
        notes.append(f"Letter case tells {listed(kept)} apart; --letter-case ignore changes that.")
    return found


def _filling_a_class(
    family: list[str], counts: Counter[str], sizes: list[int], is_alone: bool
) -> list[str]:
    """The spellings of one word that are classes. `sizes` are of those with one spelling."""
    largest = counts[family[0]]
    full = [label for label in family if counts[label] >= max(_FEWEST_OF_A_CLASS, largest / 2)]
    if is_alone or sum(map(_is_oddly_cased, full)) > 1:
        return full
    if not sizes or len(full) < 2:
        return []
    # Apart or together: which size is nearer to the other classes', as a ratio?
    total = sum(counts[label] for label in full)
    return full if statistics.median(sizes) ** 2 < total * total / len(full) else []


def _is_oddly_cased(label: str) -> bool:
    """As AaBb is, which no typist's habit makes."""
    habits = label.lower(), label.upper(), label.title(), label.capitalize()
    return label not in habits
