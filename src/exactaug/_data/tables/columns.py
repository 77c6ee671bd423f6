"""What each column of a table is: the target, an identifier, text, or a sample's values."""

import math
import re
from collections import Counter

import numpy as np

from ..._core.errors import InvalidFileError
from ..._core.tensors import Shape
from ..dataset import Request, Task, counted, listed
from .numerals import Lookup
from .read import Table

_TARGET_NAMES = ("label", "labels", "target", "class", "y")
_IDENTIFIER = re.compile(
    r"(?i:^$|^unnamed: \d+$|(^|[\W_])(id|uuid)($|[\W_])|^sampleid$)|[a-z]I[dD]$"
)
# These also name measurements, such as a refractive index, so the values must bear them out.
_MAYBE_IDENTIFIER = re.compile(
    r"(?i)(^|[\W_])(index|idx|no|nr|num|number|#)\.?$"
    r"|^(sample|specimen|subject|patient|row|name|file|filename|key)$"
)
_PIXEL = re.compile(r"(?i)(pixel|pix|px)[\W_]*\d+([\W_]\d+)?|\d+x\d+")
_NUMERAL = re.compile(r"[+-]?\d+([.,]\d+)?(e[+-]\d+)?( \(\d+\))?")
_SHORTEST_SERIES = 16
_LIKE_SCALES = 10
COLUMNS_SEARCHED = 16


def is_identifier(table: Table, column: int) -> bool:
    name, values = table.names[column], table.numbers[:, column]
    if _IDENTIFIER.search(name):
        return True
    if not table.holds_numbers(column):
        return len(set(table.texts(column))) == len(table) > 1
    is_count = column == table.columns[0] and len(table) > 5 and (np.diff(values) == 1).all()
    is_serial = (values == values.round()).all() and len(set(values)) == len(values)
    return bool(is_serial and (is_count or _MAYBE_IDENTIFIER.search(name)))


def target_column(table: Table, request: Request, spare: list[int]) -> int | None:
    """The one asked for, or the one among `spare` that plainly is the target."""
    if request.target:
        return table.named(request.target)
    if request.fitted_target and (column := table.find(request.fitted_target)) in spare:
        return column
    usual = [at for name in _TARGET_NAMES if (at := table.find(name)) is not None and at in spare]
    if not usual and request.classes:
        known = Lookup(request.classes)
        usual = [
            at
            for at in spare[:COLUMNS_SEARCHED]
            if not _IDENTIFIER.search(table.names[at])
            and (cells := [cell for cell in table.texts(at) if cell])
            and 2 * sum(known.get(cell) is not None for cell in cells) > len(cells)
        ]
    elif not usual and request.task != Task.regression:
        texts = [at for at in spare if not table.holds_numbers(at)]
        usual = [at for at in texts[:COLUMNS_SEARCHED] if not is_identifier(table, at)]
    return usual[0] if len(usual) == 1 else None


def value_columns(table: Table, target: int | None, notes: list[str]) -> list[int]:
    others = [at for at in table.columns if at != target]
    text = {at for at in others if not table.holds_numbers(at)}
    identifiers = {at for at in others if at not in text and is_identifier(table, at)}
    values = [at for at in others if at not in text and at not in identifiers]
    if not values:
        raise InvalidFileError(
            f"{table.path} has no columns of numbers to learn from. If it labels pictures, pass "
            "their folder, and this file as --labels."
        )
    series = _series(table, values)
    for columns, why in (
        (identifiers, "identifiers"),
        (text, "text or empty"),
        (set(values) - set(series), f"no part of the series of {len(series):,} columns"),
    ):
        if columns:
            names = [table.names[at] or f"the unnamed column {at + 1}" for at in sorted(columns)]
            notes.append(f"Set aside as {why}: {listed(names)}.")
    return series


def _series(table: Table, columns: list[int]) -> list[int]:
    """Beside a spectrum, a column of another kind of name is an assay or a setting. As a point of
    the curve it would be smeared into its neighbours, and it might give the target away."""
    patterns = [_pattern(table.names[at]) for at in columns]
    pattern, count = Counter(patterns).most_common(1)[0]
    if count < max(_SHORTEST_SERIES, 0.75 * len(columns)):
        return columns
    return [at for at, own in zip(columns, patterns, strict=True) if own == pattern]


def _pattern(name: str) -> str:
    return _NUMERAL.sub("#", name.casefold())


def unlike_spreads(names: list[str], values: np.ndarray, rows: np.ndarray) -> np.ndarray | None:
    """The columns' standard deviations over `rows`, if they are separate measurements on unlike
    scales. A series has one unit, and its quiet parts should stay quiet."""
    if len(names) >= _SHORTEST_SERIES and len(set(map(_pattern, names))) == 1:
        return None
    values = values[rows]
    varies = np.ptp(values, axis=0) > 0
    spreads = np.where(varies, values.std(0), 1)
    is_unlike = varies.any() and spreads[varies].max() > _LIKE_SCALES * spreads[varies].min()
    return spreads if is_unlike else None


def matching_columns(table: Table, names: list[str]) -> list[int]:
    found = [table.find(name) for name in names]
    if missing := [name for name, at in zip(names, found, strict=True) if at is None]:
        raise InvalidFileError(
            f"{table.path} lacks {counted(len(missing), 'column')} of the training table: "
            f"{listed(missing)}. Columns are matched by name."
        )
    return [at for at in found if at is not None]


def sample_shape(names: list[str], values: np.ndarray, wanted: Shape | None) -> Shape:
    count, side = len(names), math.isqrt(len(names))
    if wanted and math.prod(wanted) == count:
        return wanted
    if wanted:
        is_picture = len(wanted) == 3 and wanted[1] > 1
    else:
        is_counted = names in ([str(at + first) for at in range(count)] for first in (0, 1, 2))
        is_bytes = side >= 8 and is_counted and np.isin(values, np.arange(256)).all()
        is_picture = bool(is_bytes) or all(map(_PIXEL.fullmatch, names))
    return (1, side, side) if is_picture and side**2 == count else (1, 1, count)
