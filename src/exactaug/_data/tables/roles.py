"""Which columns of a table are targets, and which are a sample's values."""

import re
from collections import Counter

import numpy as np

from ..._core.errors import InvalidArgumentError, InvalidFileError
from ..dataset import Request, Task, counted, listed
from ..targets import marks_classes
from .identifiers import COLUMNS_SEARCHED, are_numbered, is_identifier, is_named_as_identifier
from .layout import Lookup, any_number_in, folded, pattern_of, runs_one_way
from .read import Table

_TARGET_NAMES = ("label", "labels", "target", "class", "y")
_ANNOTATION = re.compile(r"(?i)(^|[\W_])(date|timestamp|notes?|remarks?|comments?)$")
SHORTEST_SERIES = 16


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
            if table.names[at]
            and not is_named_as_identifier(table.names[at])
            and (cells := [cell for cell in table.texts(at) if cell])
            and 2 * sum(known.get(cell) is not None for cell in cells) > len(cells)
        ]
    elif not usual and request.task != Task.regression:
        texts = [at for at in spare if not table.holds_numbers(at)]
        texts = [at for at in texts if not _ANNOTATION.search(table.names[at])]
        usual = [at for at in texts[:COLUMNS_SEARCHED] if not is_identifier(table, at)]
        if len(usual) > 1:
            usual = [at for at in usual if not are_numbered(set(table.texts(at)))]
    marks = [] if usual else class_columns(table, request, spare)
    if marks:
        return marks
    if request.needs_labels and usual in ([], table.columns[:1]):
        refuse_if_turned(table, [*_TARGET_NAMES, *(table.names[at] for at in usual)])
    return usual if len(usual) == 1 else []


def class_columns(table: Table, request: Request, spare: list[int]) -> list[int]:
    """Those that mark a class each, if the `spare` columns of zeros and ones do."""
    found = [
        at
        for at in spare
        if table.holds_numbers(at) and np.isin(np.nan_to_num(table.numbers[:, at]), (0, 1)).all()
    ]
    return found if table.has_header and marks_classes(table, found, request) else []


def refuse_if_turned(table: Table, names: list[str]) -> None:
    """Then `names`, which should be of columns, stand down the first one, or else an axis does,
    beside samples that are named alike or headed by their labels."""
    first, heads = table.columns[0], [table.names[at] for at in table.columns[1:]]
    axis = table.numbers[np.isfinite(table.numbers[:, first]), first]
    is_axis = len(axis) > SHORTEST_SERIES and runs_one_way(axis) and axis[0] not in (0, 1)
    is_axis = is_axis and not is_named_as_identifier(table.names[first])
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


def value_columns(table: Table, spare: list[int], request: Request, notes: list[str]) -> list[int]:
    """Of the `spare` columns. What --columns and --keep name is taken, if it holds numbers."""
    kept = {table.named(name) for name in request.keep or ()}
    for at in sorted(kept):
        if at not in spare or not table.holds_numbers(at):
            fault = "holds no numbers" if at in spare else "is a target or a group"
            raise InvalidArgumentError(f"--keep is {table.names[at]}, but that column {fault}.")
    if request.span:
        spare = sorted(kept | set(spare).intersection(spanned_columns(table, request.span)))
    text = {at for at in spare if not table.holds_numbers(at)}
    doubtful = [] if request.span else sorted(set(spare) - text - kept)
    dates = {at for at in doubtful if _ANNOTATION.search(table.names[at])}
    identifiers = {at for at in doubtful if at not in dates and is_identifier(table, at)}
    measured = sorted(set(doubtful) - dates - identifiers)
    series = _series(table, measured) if measured else []
    apart = set(measured) - set(series)
    set_aside = text | dates | identifiers | apart
    values = [at for at in spare if at not in set_aside]
    if not values:
        raise InvalidFileError(
            f"{table.path} has no columns of numbers to learn from. Name one with --keep. If it "
            "labels pictures, pass their folder, and this file as --labels."
        )
    override = "; --keep COLUMN changes that"
    for columns, why, advice in (
        (identifiers, "identifiers", override),
        (text, "text, dates or empty", ""),
        (dates, "dates or remarks", override),
        (apart, f"no part of the series of {len(series):,} columns", override),
    ):
        if columns:
            names = [table.names[at] or f"the unnamed column {at + 1}" for at in sorted(columns)]
            notes.append(f"Set aside as {why}: {listed(names)}{advice}.")
    return values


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
