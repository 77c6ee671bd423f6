"""Tables with a sample in each row: which column is the target, an identifier, or a value."""

import math
import re
from collections import Counter
from pathlib import Path

import numpy as np

from ..._core.errors import DimensionMismatchError, InvalidFileError
from ..._core.tensors import Shape
from ..arrays import dataset_of
from ..dataset import Dataset, Request, Task, counted, listed, split_named
from ..targets import column_labels, set_labels, task_of_column
from .layout import SHORTEST_SERIES, Lookup, pattern_of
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
COLUMNS_SEARCHED = 16


def tables_by_split(root: Path, files: list[Path]) -> dict[str, Path]:
    if len(files) == 1:
        return {"train": files[0]}
    named = [
        (split, file)
        for file in files
        for split in set(map(split_named, re.findall("[a-z]+", file.stem.lower())))
        if split
    ]
    if len(splits := dict(named)) < len(named) or "train" not in splits:
        raise InvalidFileError(
            f"Cannot tell which table of {root} to read: it has {listed([f.name for f in files])}. "
            "Pass one, or name them train.csv and test.csv."
        )
    return splits


def read_tables(files: dict[str, Path], request: Request, training: bool) -> Dataset:
    paths = [files[split] for split in request.split_order(training) if split in files]
    notes: list[str] = []
    first = Table(paths[0], request.target or (request.columns[0] if request.columns else None))
    target, columns = _roles(first, request, notes)
    names, tables = [first.names[at] for at in columns], [first]
    if training and target is not None and paths[1:]:
        if (second := Table(paths[1], names[0])).find(first.names[target]) is None:
            notes.append(f"{paths.pop(1).name} is not used, for want of labels.")
        else:
            tables.append(second)
    if unused := [path.name for path in paths[len(tables) :]]:
        notes.append(f"Not used: {listed(unused)}.")
    values = [table.values(matching_columns(table, names)) for table in tables]

    own_shape = sample_shape(names, values[0], request.shape)
    if len(own_shape) != 3:
        raise DimensionMismatchError(
            f"The model takes samples of shape {own_shape}. Use it from Python."
        )
    if is_picture := own_shape[1] > 1:
        notes.append(f"Each row is read as a picture of {'×'.join(map(str, own_shape[1:]))}.")
    images = [each.reshape(-1, *own_shape) for each in values]
    # A row that is no picture is in its own units, whatever its values suggest.
    request = request if is_picture or request.array_scale else request._replace(array_scale=1)
    dataset = dataset_of(images, request, notes)
    dataset.columns = names
    if target is not None:
        dataset.target = title = first.names[target]
        labels = [column_labels(each, each.named(title), request.task, training) for each in tables]
        set_labels(dataset, labels, request.task or task_of_column(title, labels[0], notes))
    for split, table in zip(dataset.splits, tables, strict=True):
        split.identifiers = _identifiers(table, {*names, dataset.target, ""})
    return dataset


def _roles(table: Table, request: Request, notes: list[str]) -> tuple[int | None, list[int]]:
    """The target's column, and those of a sample's values."""
    columns = matching_columns(table, request.columns) if request.columns else []
    target = target_column(table, request, sorted(set(table.columns) - set(columns)))
    if not table.has_header:
        notes.append(f"{table.path.name} has no header, so its columns are named by number.")
    if target is None and request.needs_labels:
        raise InvalidFileError(
            f"Pass --target with the column of {table.path} to predict. {table.choices()}"
        )
    if target is not None and not request.target:
        notes.append(f"The column {table.names[target]} is the target; --target changes that.")
    if not columns:
        columns = value_columns(table, target, notes)
        if request.shape and len(columns) != np.prod(request.shape):
            raise DimensionMismatchError(
                f"{table.path} has {len(columns):,} columns of values, but the model takes samples "
                f"of shape {request.shape}. If one of them is the target, pass --target."
            )
    return target, columns


def _identifiers(table: Table, taken: set[str | None]) -> list[str] | None:
    spare = [at for at in table.columns[:3] if table.names[at] not in taken]
    column = next((at for at in spare if is_identifier(table, at)), None)
    return None if column is None else table.texts(column).tolist()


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
    patterns = [pattern_of(table.names[at]) for at in columns]
    pattern, count = Counter(patterns).most_common(1)[0]
    if count < max(SHORTEST_SERIES, 0.75 * len(columns)):
        return columns
    return [at for at, own in zip(columns, patterns, strict=True) if own == pattern]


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
