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
_PLAIN = {mark: re.compile(rf"[+-]?(\d+[{mark}]?\d*|[{mark}]\d+)([eE][+-]?\d+)?") for mark in ".,"}
_NUMERAL = re.compile(r"[+-]?\d+(?:[.,]\d+)?(?:e[+-]\d+)?(?: \(\d+\))?")
_ROWS_SEEN, _CELLS_SEEN = 200, 64
SHORTEST_SERIES = 16
Grid = list[list[str]]


def number_in(cell: str, mark: str) -> float:
    """With `mark` before the decimals. NaN for anything that is no number."""
    cell = cell.strip().replace("−", "-")
    if _GROUPED[mark].fullmatch(cell):
        cell = re.sub(rf"[^\d+{mark}-]", "", cell)
    return float(cell.replace(mark, ".")) if _PLAIN[mark].fullmatch(cell) else math.nan


def any_number_in(cell: str) -> float:
    """With either decimal mark, and taking a single comma for one."""
    return number_in(cell, "." if "." in cell else ",")


def is_number(cell: str) -> bool:
    return any(not math.isnan(number_in(cell, mark)) for mark in ".,")


def evident_decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that more of the cells need. A cell such as 1,234 is a number with either."""
    lead = sum(math.isnan(number_in(c, ",")) - math.isnan(number_in(c, ".")) for c in cells)
    return None if not lead else "." if lead > 0 else ","


def folded(name: str) -> str:
    """What stays of a name in another letter case or, if it is a number, another spelling."""
    name = " ".join(unicodedata.normalize("NFC", name).casefold().split())
    return name if math.isnan(value := any_number_in(name)) else repr(value)


def pattern_of(name: str) -> str:
    """What the names of a series share."""
    return _NUMERAL.sub("#", name.casefold())


def numerals_in(name: str) -> list[str]:
    return [each.lstrip("+-0") or "0" for each in _NUMERAL.findall(name.casefold())]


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
    path: Path, text: str, known_name: str | None, is_value: Callable[[str], bool] | None
) -> Layout:
    """`known_name` is one that the header should hold, which tells it from any title. `is_value`
    knows cells that no header would hold."""
    grids = {separator: _first_rows(text, separator) for separator in "\t;,|"}
    separator = max(grids, key=lambda each: _plausibility(grids[each]))
    rows = grids[separator]
    if (width := _usual_width(rows)) < 2:
        raise InvalidFileError(
            f"{path} is no table of two or more columns. Separate the columns by commas, "
            "semicolons or tabs, with a sample in each row."
        )
    top = _top_row(rows, width, known_name)
    is_data = any(map(is_value, rows[top])) if is_value else _is_data(rows[top], rows[top + 1 :])
    header = None if is_data else rows[top]
    start = top + (header is not None)
    body = [row for row in rows[start:] if any(row)]
    if not body:
        raise InvalidFileError(f"{path} has a header but no rows under it.")
    if header and all(len(row) == len(header) + 1 and row[-1] for row in body):
        header = ["", *header]  # R gives its column of row names no cell in the header
    mark = _decimal_mark(path, body, separator)
    return Layout(separator, mark, start, header, max(map(len, [header or [], *body])))


def _first_rows(text: str, separator: str) -> Grid:
    rows = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        return [[cell.strip() for cell in row] for row in islice(rows, _ROWS_SEEN)]
    except csv.Error:  # with the wrong separator, a long row is one overlong cell
        return []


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
    return full[0]


def _is_data(row: list[str], below: Grid) -> bool:
    """A header of numbers, such as wavenumbers, runs one way, and its words do not recur."""
    numbers = np.array([any_number_in(cell) for cell in row])
    words = [at for at in np.flatnonzero(np.isnan(numbers)) if row[at]]
    if len(words) >= np.isfinite(numbers).sum():
        return False
    pairs = [(row[at], each[at]) for at in words for each in below if at < len(each)]
    if any(is_number(lower) for _, lower in pairs):
        return False
    if any(word == lower for word, lower in pairs):
        return True
    steps = np.sign(np.diff(numbers[np.isfinite(numbers)]))
    return abs(steps.sum()) < 0.8 * len(steps)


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
