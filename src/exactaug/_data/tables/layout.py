"""How people write a table: its numbers and names, its separator, header and decimal mark."""

import csv
import io
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..._core.errors import InvalidFileError

_GROUPED = {
    mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}([{groups}' \xa0\u202f]\d{{3}})+([{mark}]\d*)?")
    for mark, groups in ((".", ","), (",", "."))
}
_PLAIN = {
    mark: re.compile(rf"[+-]?(\d+([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d+)?") for mark in ".,"
}
# A spreadsheet exports a number as it shows it: (1.5) or 1.5- if it is negative, or 150%.
_FORMATTED = re.compile(r"\(([\d.,]+)\)|([\d.,]+)-|(-?[\d.,]+)\s?%")
_NUMERAL = re.compile(r"[+-]?\d+(?:[.,]\d+)?(?:e[+-]\d+)?(?: \(\d+\))?")
_MISSING = {"", "na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "null", "-", "–", "—", "?", "."}
_MISSING |= {"#div/0!", "#value!", "#ref!", "#num!", "#name?"}
_ROWS_SEEN, _CELLS_SEEN = 200, 64
Grid = list[list[str]]
CellTest = Callable[[str], bool]


def number_in(cell: str, mark: str) -> float:
    """With `mark` before the decimals. NaN for anything that is no number."""
    cell = cell.strip().replace("−", "-").replace("．", ".")
    if formatted := _FORMATTED.fullmatch(cell):
        return number_in(formatted[formatted.lastindex or 0], mark) / (100 if "%" in cell else -1)
    if _GROUPED[mark].fullmatch(cell):
        cell = re.sub(rf"[^\d+{mark}-]", "", cell)
    return float(cell.replace(mark, ".")) if _PLAIN[mark].fullmatch(cell) else math.nan


def any_number_in(cell: str) -> float:
    """With either decimal mark, and taking a single comma for one."""
    return number_in(cell, "." if "." in cell else ",")


def is_given(cell: object) -> bool:
    return str(cell).strip().lower() not in _MISSING


def is_number(cell: str) -> bool:
    return any(not math.isnan(number_in(cell, mark)) for mark in ".,")


def evident_decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that more of the cells need. A cell such as 1,234 is a number with either."""
    lead = sum(math.isnan(number_in(c, ",")) - math.isnan(number_in(c, ".")) for c in cells)
    return None if not lead else "." if lead > 0 else ","


def folded(name: str) -> str:
    """What stays of a name in another letter case or, if it is a number, another spelling."""
    name = " ".join(unicodedata.normalize("NFKC", name).casefold().split())
    is_word = len(name) > 15 and name.isdecimal()  # a float would lose its last digits
    return name if is_word or math.isnan(value := any_number_in(name)) else repr(value)


def pattern_of(name: str) -> str:
    """What the names of a series share."""
    return _NUMERAL.sub("#", name.casefold())


class Lookup:
    """The places of names: as they are written, or else folded."""

    def __init__(self, names: Iterable[str]) -> None:
        self._exact = {name: at for at, name in enumerate(names)}
        self._folded = {folded(name): at for name, at in reversed(self._exact.items())}

    def get(self, name: str) -> int | None:
        return self._exact[name] if name in self._exact else self._folded.get(folded(name))


class Layout(NamedTuple):
    """`start` rows come before the data. `header` is None if the file has none."""

    separator: str
    decimal_mark: str
    start: int
    header: list[str] | None
    width: int


def layout_of(
    path: Path,
    text: str,
    separators: str,
    known_name: str | None,
    is_value: CellTest | None,
    has_header: bool | None,
) -> Layout:
    """`known_name` is one that the header should hold, which tells it from any title. `is_value`
    knows cells that no header would hold. `has_header` is the user's word, if there is one."""
    grids = {separator: _first_rows(text, separator) for separator in separators}
    # Spaces separate only where nothing else does.
    usual = [each for each in grids if each != " " and _usual_width(grids[each]) > 1]
    separator = max(usual or grids, key=lambda each: _plausibility(grids[each]))
    rows = grids[separator]
    if (width := _usual_width(rows)) < 2:
        raise InvalidFileError(
            f"{path} is no table of two or more columns. Separate the columns by commas, "
            "semicolons or tabs, with a sample in each row."
        )
    top = _top_row(rows, width, known_name)
    if has_header is None and is_value:
        has_header = not any(map(is_value, rows[top]))
    elif has_header is None:
        has_header = not _is_data(rows[top], rows[top + 1 :])
    header = rows[top] if has_header else None
    start = top + (header is not None)
    body = [row for row in rows[start:] if any(row)]
    if not body:
        raise InvalidFileError(f"{path} has a header but no rows under it.")
    if header and all(len(row) == len(header) + 1 and row[-1] for row in body):
        header = ["", *header]  # R gives its column of row names no cell in the header
    mark = _decimal_mark(path, body, separator)
    return Layout(separator, mark, start, header, max(map(len, [header or [], *body])))


def _first_rows(text: str, separator: str) -> Grid:
    rows = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    usual_limit = csv.field_size_limit(len(text) + 1)
    try:
        return [[cell.strip() for cell in row] for row in islice(rows, _ROWS_SEEN)]
    finally:
        csv.field_size_limit(usual_limit)


def _usual_width(rows: Grid) -> int:
    counts = Counter(len(row) for row in rows if any(row))
    return max(counts, key=lambda width: counts[width] * width, default=0)


def _plausibility(rows: Grid) -> tuple[int, float]:
    """The right separator gives rows of one width, and leaves the numbers whole."""
    width = _usual_width(rows)
    even = [row for row in rows if len(row) == width > 1]
    cells = [cell for row in even[-10:] for cell in row[:_CELLS_SEEN]]
    return len(even), sum(map(is_number, cells)) / max(len(cells), 1)


def _top_row(rows: Grid, width: int, known_name: str | None) -> int:
    """The first below any title, which a spreadsheet pads to the table's width."""
    filled = [sum(map(bool, row)) for row in rows]
    most = min(width, max(filled))
    full = [at for at, count in enumerate(filled) if count > most / 2]
    if known_name and not is_number(known_name):
        wanted = folded(known_name)
        return next((at for at in full[:10] if wanted in map(folded, rows[at])), full[0])
    # Names that span several columns may stand above the columns' own.
    repeats = [len(set(rows[at]) - {""}) < len(rows[at]) for at in full[:2]]
    is_spanning = repeats == [True, False] and not any(map(is_number, rows[full[1]]))
    return full[is_spanning and not any(rows[full[1]][-1] in row for row in rows[full[1] + 1 :])]


def _is_data(row: list[str], below: Grid) -> bool:
    """A header may be mostly numbers, such as wavenumbers. Then its words stand above numbers, or
    above classes that they are none of, or its numbers are an axis."""
    numbers = np.array([any_number_in(cell) for cell in row])
    words = [at for at in np.flatnonzero(np.isnan(numbers)) if is_given(row[at])]
    columns = {at: Counter(each[at] for each in below if at < len(each)) for at in words}
    if any(2 * sum(map(is_number, cells)) > len(cells) for cells in columns.values()):
        return False
    if any(cells[row[at]] for at, cells in columns.items()) and len(words) < len(row):
        return True
    is_over_classes = any(4 * len(cells) <= cells.total() for cells in columns.values())
    if is_over_classes or len(words) >= np.isfinite(numbers).sum():
        return False
    # A few measurements run one way by chance, and in some curves every row does.
    steps = np.diff(numbers[np.isfinite(numbers)])
    even = [each for each in below[:20] if len(each) == len(row)] or [row]
    lower = np.array([[*map(any_number_in, each)] for each in even])
    low, high = np.fmin.reduce(lower), np.fmax.reduce(lower)
    is_apart = np.mean((numbers < 2 * low - high) | (numbers > 2 * high - low)) > 0.5
    is_even = len(steps) > 1 and np.allclose(steps, steps[0])
    is_alone = len(steps) >= 7 and 2 * sum(map(runs_one_way, lower)) < len(lower)
    return not (runs_one_way(numbers) and (is_apart or is_even or is_alone))


def runs_one_way(numbers: np.ndarray) -> bool:
    steps = np.sign(np.diff(numbers[np.isfinite(numbers)]))
    return abs(steps.sum()) >= 0.8 * len(steps)


def _decimal_mark(path: Path, body: Grid, separator: str) -> str:
    cells = [cell for row in body for cell in row[:: -(-len(row) // _CELLS_SEEN)] + row[-1:]]
    if mark := evident_decimal_mark(cells):
        return mark
    doubtful = next((cell for cell in cells if "," in cell and is_number(cell)), None)
    if doubtful and separator != ";":
        raise InvalidFileError(
            f"In {path}, the comma of {doubtful!r} may mark decimals or thousands. Save the "
            "numbers with a decimal point, and with no mark for thousands."
        )
    return "," if doubtful else "."
