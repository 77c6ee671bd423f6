"""Which columns of a table are targets, identifiers, groups, or a sample's values."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from ..._core.errors import InvalidArgumentError, InvalidFileError
from ..dataset import Request, Task, counted, listed
from ..groups import NONE, SUBFOLDER, are_enough
from .layout import Lookup, any_number_in, folded, is_given, pattern_of, runs_one_way
from .read import Table

_TARGET_NAMES = ("label", "labels", "target", "class", "y")
_IDENTIFIER = re.compile(
    r"(?i:^$|^unnamed: \d+$|(^|[\W_])(id|uuid)($|[\W_])|^sampleid$)|[a-z]I[dD]$"
)
_NUMBERED = r"[\W_]*(id|no\.?|nr\.?|num|number|code|name|#)?"
_SUBJECT = re.compile(
    rf"(?i)(patient|subject|specimen|participant|donor|person|individual|volunteer){_NUMBERED}"
)
# These also name measurements and classes, so the values must bear them out.
_MAYBE_SUBJECT = re.compile(rf"(?i)(sample|animal|mouse|rat|plant|slide|speaker){_NUMBERED}")
_MAYBE_IDENTIFIER = re.compile(
    r"(?i)(^|[\W_])(index|idx|no|nr|num|number|#)\.?$|^(sample|row|name|file|filename|key)$"
)
_ANNOTATION = re.compile(r"(?i)(^|[\W_])(date|timestamp|notes?|remarks?|comments?)$")
COLUMNS_SEARCHED = SHORTEST_SERIES = 16


def is_identifier(table: Table, column: int) -> bool:
    name, values = table.names[column], table.numbers[:, column]
    if _IDENTIFIER.search(name) or _SUBJECT.fullmatch(name):
        return True
    may_repeat = bool(_MAYBE_SUBJECT.fullmatch(name))
    if not table.holds_numbers(column):
        cells = set(table.texts(column))
        is_numbered = may_repeat and all(re.search(r"\d|^$", cell) for cell in cells)
        return is_numbered or len(cells) == len(table) > 1
    is_count = column == table.columns[0] and len(table) > 5 and (np.diff(values) == 1).all()
    is_serial = len(set(values)) == len(values) and (is_count or _MAYBE_IDENTIFIER.search(name))
    return bool(not (values > np.floor(values)).any() and (may_repeat or is_serial))


def target_columns(table: Table, request: Request, spare: list[int]) -> list[int]:
    """Those asked for, or the one among `spare` that plainly is the target."""
    if request.targets:
        refuse_if_turned(table, request.targets)
        return list(dict.fromkeys(map(table.named, request.targets)))
    fitted = [at for name in request.fitted_targets or () if (at := table.find(name)) is not None]
    if len(request.fitted_targets or ()) > 1 or (fitted and fitted[0] in spare):
        return fitted if len(fitted) == len(request.fitted_targets or ()) else []
    usual = [at for name in _TARGET_NAMES if (at := table.find(name)) is not None and at in spare]
    if not usual and request.classes:
        known = Lookup(request.classes)
        usual = [
            at
            for at in spare[:COLUMNS_SEARCHED]
            if not _IDENTIFIER.search(table.names[at])
            and not _SUBJECT.fullmatch(table.names[at])
            and (cells := [cell for cell in table.texts(at) if cell])
            and 2 * sum(known.get(cell) is not None for cell in cells) > len(cells)
        ]
    elif not usual and request.task != Task.regression:
        texts = [at for at in spare if not table.holds_numbers(at)]
        texts = [at for at in texts if not _ANNOTATION.search(table.names[at])]
        usual = [at for at in texts[:COLUMNS_SEARCHED] if not is_identifier(table, at)]
    if request.needs_labels and usual in ([], table.columns[:1]):
        refuse_if_turned(table, [*_TARGET_NAMES, *(table.names[at] for at in usual)])
    return usual if len(usual) == 1 else []


def refuse_if_turned(table: Table, names: list[str]) -> None:
    """Then `names`, which should be of columns, stand down the first one, or else an axis does,
    beside samples that are named alike or headed by their labels."""
    first, heads = table.columns[0], [table.names[at] for at in table.columns[1:]]
    axis = table.numbers[np.isfinite(table.numbers[:, first]), first]
    is_axis = len(axis) > SHORTEST_SERIES and runs_one_way(axis) and axis[0] not in (0, 1)
    is_axis = is_axis and not _IDENTIFIER.search(table.names[first] or "axis")
    if found := {table.find(name) for name in names} - {None}:
        numbers = np.array([*map(any_number_in, heads)])
        are_amounts = np.isfinite(numbers).all() and not runs_one_way(numbers)
        are_classes = 2 * len({head.partition(" (")[0] for head in heads}) <= len(heads)
        is_turned = bool(found == {first} and is_axis and (are_amounts or are_classes))
    else:
        down = {folded(cell) for cell in table.texts(first)}
        is_named = len(down) == len(table) and not down.isdisjoint(map(folded, names))
        is_turned = is_named or (is_axis and 2 * len(set(map(pattern_of, heads))) <= len(heads))
    if is_turned:
        raise InvalidFileError(
            f"{table.path} seems to have a sample in each column. Transpose it, so that each row "
            "is a sample and its label is in a column, which --target names."
        )


def group_column(
    table: Table, request: Request, spare: Sequence[int] = (), classes: np.ndarray | None = None
) -> int | None:
    """The one asked for, or else the identifier among `spare` that makes the fewest groups."""
    if request.groups:
        return None if request.groups in (NONE, SUBFOLDER) else table.find(request.groups)
    found = []
    for at in spare:
        if table.names[at] and is_identifier(table, at):
            names = group_names(table, at)
            is_subject = bool(_SUBJECT.fullmatch(table.names[at])) and len(set(names) - {""}) > 1
            if is_subject or are_enough(names, classes):
                is_repeated = len(set(names)) < len(names)
                found.append((not is_repeated, not is_subject, len(set(names)), at))
    return min(found)[-1] if found else None


def group_names(table: Table, column: int, strict: bool = False) -> np.ndarray:
    """The rows without a name may all be one subject's, so they are one group."""
    cells = table.texts(column)
    are_named = np.array([*map(is_given, cells)])
    if strict and are_named.mean() < 0.75:  # as merged cells leave them
        raise InvalidFileError(
            f"Row {table.rows[~are_named][0]} of {table.path} has no {table.names[column]}, as "
            f"{(~are_named).sum():,} rows have none. Fill them in, or pass --groups none."
        )
    return np.where(are_named, cells, "?" if strict else "")


def value_columns(table: Table, others: list[int], are_chosen: bool, notes: list[str]) -> list[int]:
    text = {at for at in others if not table.holds_numbers(at)}
    text |= {at for at in others if _ANNOTATION.search(table.names[at])}
    identifiers = {at for at in others if at not in text and is_identifier(table, at)}
    values = [at for at in others if at not in text and at not in identifiers]
    if not values:
        raise InvalidFileError(
            f"{table.path} has no columns of numbers to learn from. If it labels pictures, pass "
            "their folder, and this file as --labels."
        )
    series = values if are_chosen else _series(table, values)
    for columns, why in (
        (identifiers, "identifiers"),
        (text, "text, dates or empty"),
        (set(values) - set(series), f"no part of the series of {len(series):,} columns"),
    ):
        if columns:
            names = [table.names[at] or f"the unnamed column {at + 1}" for at in sorted(columns)]
            notes.append(f"Set aside as {why}: {listed(names)}.")
    return series


def _series(table: Table, columns: list[int]) -> list[int]:
    """Beside a spectrum, a column of another kind of name is an assay or a setting. As a point of
    the curve it would be smeared into its neighbours, and it might give the target away."""
    patterns = [pattern_of(table.names[at]) for at in columns]
    pattern, count = Counter(patterns).most_common(1)[0]
    if count < max(SHORTEST_SERIES, 0.75 * len(columns)):
        return columns
    return [at for at, own in zip(columns, patterns, strict=True) if own == pattern]


def spanned_columns(table: Table, span: str) -> list[int]:
    """From one name to another, or those whose headings lie between two numbers."""
    for ends in ((span[: at.start()], span[at.end() :]) for at in re.finditer(":", span)):
        if len(places := [at for end in ends if (at := table.find(end)) is not None]) == 2:
            return [at for at in table.columns if min(places) <= at <= max(places)]
        low, high = np.sort([*map(any_number_in, ends)])
        if found := [at for at in table.columns if low <= any_number_in(table.names[at]) <= high]:
            return found
    raise InvalidArgumentError(
        f"--columns is {span!r}. Pass FIRST:LAST, two columns of {table.path}. {table.choices()}"
    )


def matching_columns(table: Table, names: list[str]) -> list[int]:
    found = [table.find(name) for name in names]
    if missing := [name for name, at in zip(names, found, strict=True) if at is None]:
        refuse_if_turned(table, names)
        raise InvalidFileError(
            f"{table.path} lacks {counted(len(missing), 'column')} of the training table: "
            f"{listed(missing)}. Columns are matched by name."
        )
    return [at for at in found if at is not None]
