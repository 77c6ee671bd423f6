"""Which columns name a sample or its subject, and measure nothing."""

import re
from collections.abc import Sequence

import numpy as np

from ..._core.errors import InvalidFileError
from ..dataset import NONE, Grouping, Request
from .layout import is_given
from .read import Table

_UNNAMED = re.compile(r"(?i)|unnamed: \d+")
_IDENTIFIER = re.compile(r"(?i:(^|[\W_])(id|uuid)$|^id[ _]\w|^sampleid$)|[a-z]I[dD]$")
_NUMBERED = r"[\W_]*(id|no\.?|nr\.?|num|number|code|name|#)?"
_SUBJECT = re.compile(rf"(?i)(patient|subject|specimen|participant|donor){_NUMBERED}")
_SAMPLE = re.compile(rf"(?i)sample{_NUMBERED}")
_SERIAL = re.compile(r"(?i)(^|[\W_])(index|idx|no|nr|num|number|#)\.?$|^(row|name|file|key)$")
_FEWEST_SUBJECTS, _MOST_COMPARED = 8, 64
_LEAST_NAMED = 0.75
COLUMNS_SEARCHED = 16


def is_named_as_identifier(name: str) -> bool:
    return bool(_IDENTIFIER.search(name) or _SUBJECT.fullmatch(name))


def is_identifier(table: Table, column: int) -> bool:
    name = table.names[column]
    if _UNNAMED.fullmatch(name):
        return True
    if not table.holds_numbers(column):
        cells = set(table.texts(column))
        is_numbered_sample = _SAMPLE.fullmatch(name) and are_numbered(cells)
        return bool(
            is_named_as_identifier(name) or is_numbered_sample or 1 < len(cells) == len(table)
        )
    values = table.numbers[:, column]
    if (values > np.floor(values)).any():  # a measurement, unless it counts as 1.1, 1.2, 2.1 do
        return is_named_as_identifier(name) and bool((np.diff(values) >= 0).all())
    if is_named_as_identifier(name) or _SAMPLE.fullmatch(name):
        return True
    if np.isnan(values).mean() >= 0.5:
        return _stands_in_merged_cells(table, column)
    if len(set(values)) < len(values):
        # Beside a column that is named for them, it is rather something that each subject has.
        has_no_rival = _is_a_numbering(values) and not any(map(_SUBJECT.fullmatch, table.names))
        return has_no_rival and _parts_subjects(table, column)
    is_count = column == table.columns[0] and len(table) > 5 and (np.diff(values) == 1).all()
    return bool(is_count or _SERIAL.search(name))


def are_numbered(cells: set[str]) -> bool:
    return all(re.search(r"\d|^$", cell) for cell in cells)


def _stands_in_merged_cells(table: Table, column: int) -> bool:
    """Whether rising whole numbers stand once each, above the empty cells that they name."""
    values = table.numbers[:, column]
    are_rising = (np.diff(values[np.isfinite(values)]) > 0).all()
    return bool(are_rising and table.filled_down(column) is not table.texts(column))


def _is_a_numbering(values: np.ndarray) -> bool:
    """Whether repeated whole numbers are sorted, or lie close and occur equally often."""
    levels, sizes = np.unique(values, return_counts=True)
    is_balanced = sizes.min() == sizes.max() and np.ptp(levels) < 2 * len(levels)
    return bool(is_balanced or (np.diff(values) >= 0).all())


def _parts_subjects(table: Table, column: int) -> bool:
    """Whether repeated whole numbers stand for subjects, and not for doses or days. The other
    columns then jump from one number to the next, by more than their noise explains."""
    values = table.numbers[:, column]
    levels, members, sizes = np.unique(values, return_inverse=True, return_counts=True)
    if not _FEWEST_SUBJECTS <= len(levels) <= len(values) / 2 or (levels != levels.round()).any():
        return False
    others = [at for at in table.columns if at != column and table.holds_numbers(at)]
    if len(others) < 2:
        return False
    jumps = []
    for at in others[:: max(1, len(others) // _MOST_COMPARED)]:
        other = np.nan_to_num(table.numbers[:, at], nan=np.nanmedian(table.numbers[:, at]))
        means = np.bincount(members, other) / sizes
        variance = np.square(other - means[members]).sum() / (len(values) - len(levels))
        # The median size of a second difference of means, if they differed only by noise.
        by_noise = 0.6745 * np.sqrt(6 * variance * np.mean(1 / sizes))
        steps, bends = (np.median(np.abs(np.diff(means, order))) for order in (1, 2))
        jumps.append(bends > max(2 * by_noise, steps, 1e-9 * np.abs(means).max()))
    return bool(np.mean(jumps) >= 0.5)


def tell_rows_apart(table: Table, spare: list[int]) -> bool:
    """Whether one of these columns gives each row a name that is more than its position."""
    for at in spare[:COLUMNS_SEARCHED]:
        name = table.names[at]
        is_count = bool((np.diff(table.numbers[:, at]) == 1).all())
        counts_specimens = _SUBJECT.fullmatch(name) or _SAMPLE.fullmatch(name)
        is_position = _UNNAMED.fullmatch(name) or (is_count and not counts_specimens)
        if not is_position and is_identifier(table, at) and len(set(table.texts(at))) == len(table):
            return True
    return False


def stated_group_columns(table: Table, request: Request) -> dict[str, int]:
    """By the names that the user gave."""
    found = {title: table.find(title) for title in request.groups or () if title != NONE}
    return {title: at for title, at in found.items() if at is not None}


def groupings_in(
    table: Table, request: Request, spare: list[int], training: bool, values: Sequence[int] = ()
) -> dict[str, Grouping]:
    """The columns that were asked for or, to train, all the `spare` ones that repeat. One of the
    `values` may part the subjects too, as an ear tag or a patient's weight does."""
    if request.stated_groups or not training:
        stated = stated_group_columns(table, request).items()
        return {title: Grouping(_group_names(table, at, training)) for title, at in stated}
    found = {}
    for at in spare[:COLUMNS_SEARCHED]:
        name = table.names[at]
        is_subject = bool(_SUBJECT.fullmatch(name))
        if len(np.unique(table.numbers[:, at])) == len(table):
            is_wanted = is_subject
        else:
            is_wanted = is_subject or _named_share(table.filled_down(at)) >= _LEAST_NAMED
        if is_wanted and name:
            grouping = Grouping(
                _group_names(table, at, training), is_named=is_identifier(table, at)
            )
            found[name] = (
                grouping._replace(fewest_groups=2, is_certain=True) if is_subject else grouping
            )
    for at in sorted({*values[:COLUMNS_SEARCHED], *values[-COLUMNS_SEARCHED:]}):
        if _parts_subjects(table, at):
            found[table.names[at]] = Grouping(_group_names(table, at, False), needs_evidence=True)
    return found


def _named_share(cells: np.ndarray) -> float:
    return float(np.mean([is_given(cell) for cell in cells]))


def _group_names(table: Table, column: int, training: bool) -> list[str]:
    """The training rows without a name may all be one subject's, so they are one group."""
    cells = table.filled_down(column)
    are_named = np.array([is_given(cell) for cell in cells])
    if training and are_named.mean() < _LEAST_NAMED:
        raise InvalidFileError(
            f"{table.path} has no {table.names[column]} in {table.place(int(are_named.argmin()))}, "
            f"as {(~are_named).sum():,} rows have none. Fill them in, or pass --groups none."
        )
    return np.where(are_named, cells, "?" if training else "").tolist()  # type: ignore[no-any-return]
