"""Tables with a sample in each row, as a data set."""

import math
import re
from pathlib import Path

import numpy as np

from ..._core.errors import DimensionMismatchError, InvalidFileError
from ..._core.tensors import Shape
from ..arrays import dataset_of
from ..dataset import Dataset, Request, listed, split_named
from ..targets import are_given, column_labels, set_labels, task_of_column
from . import roles
from .read import Table

_PIXEL = re.compile(r"(?i)(pixel|pix|px)[\W_]*\d+([\W_]\d+)?|\d+x\d+")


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
    known_name = next(iter(request.targets or request.columns or ()), None)
    first = Table(paths[0], request.sheet, known_name)
    targets, columns = _roles(first, request, notes)
    names, tables = [first.names[at] for at in columns], [first]
    titles = [first.names[at] for at in targets]
    if training and titles and paths[1:]:
        second = Table(paths[1], request.sheet, names[0])
        has_targets = None not in map(second.find, titles)
        if not has_targets or not are_given(_labels(second, titles, request, True)).any():
            notes.append(f"{paths.pop(1).name} is not used, for want of labels.")
        else:
            tables.append(second)
    if unused := [path.name for path in paths[len(tables) :]]:
        notes.append(f"Not used: {listed(unused)}.")
    for table in tables if training and titles else ():
        _keep_labelled(table, are_given(_labels(table, titles, request, True)), notes)
    values = [table.values(roles.matching_columns(table, names)) for table in tables]

    own_shape = sample_shape(names, values[0], request.shape)
    if len(own_shape) != 3:
        raise DimensionMismatchError(f"The model takes the shape {own_shape}. Use it from Python.")
    if is_picture := own_shape[1] > 1:
        notes.append(f"Each row is read as a picture of {'×'.join(map(str, own_shape[1:]))}.")
    images = [each.reshape(-1, *own_shape) for each in values]
    # A row that is no picture is in its own units, whatever its values suggest.
    request = request if is_picture or request.array_scale else request._replace(array_scale=1)
    dataset = dataset_of(images, request, notes)
    dataset.columns, dataset.targets = names, titles
    if titles:
        labels = [_labels(table, titles, request, training) for table in tables]
        set_labels(dataset, labels, request.task or task_of_column(titles[0], labels[0], notes))
    spare = sorted(set(first.columns) - {*targets, *columns})
    if (group := roles.group_column(first, request, spare, dataset.train.classes)) is not None:
        dataset.grouped_by = first.names[group]
    for split, table in zip(dataset.splits, tables, strict=True):
        # A report names a sample by its row, since an index would not count those left out.
        rows = [f"row {row}" for row in table.rows] if training else None
        split.identifiers = _identifiers(table, {*names, *titles, ""}) or rows
        if dataset.grouped_by and (group := table.find(dataset.grouped_by)) is not None:
            split.group_names = roles.group_names(table, group, training).tolist()
    return dataset


def _labels(table: Table, titles: list[str], request: Request, strict: bool) -> np.ndarray:
    return column_labels(table, [*map(table.named, titles)], request.task, strict)


def _keep_labelled(table: Table, is_labelled: np.ndarray, notes: list[str]) -> None:
    if not is_labelled.any():
        raise InvalidFileError(f"No row of {table.path} has a label. Pass another --target.")
    if bare := [str(row) for row in table.rows[~is_labelled]]:
        notes.append(f"Rows of {table.path.name} not used, for want of a label: {listed(bare)}.")
        table.keep(is_labelled)


def _roles(table: Table, request: Request, notes: list[str]) -> tuple[list[int], list[int]]:
    """The targets' columns, and those of a sample's values."""
    columns = roles.matching_columns(table, request.columns) if request.columns else []
    spanned = roles.spanned_columns(table, request.span) if request.span and not columns else []
    others = set(table.columns) - {roles.group_column(table, request)}
    targets = roles.target_columns(table, request, sorted(others - {*columns, *spanned}))
    if not table.has_header:
        notes.append(f"{table.path.name} has no header, so its columns are named by number.")
    if not targets and request.needs_labels:
        raise InvalidFileError(
            f"Pass --target with the column of {table.path} to predict. {table.choices()}"
        )
    if targets and not request.targets and not request.fitted_targets:
        notes.append(f"The column {table.names[targets[0]]} is the target; --target changes that.")
    if not columns:
        spare = [at for at in spanned or table.columns if at in others and at not in targets]
        columns = roles.value_columns(table, spare, bool(spanned), notes)
        if request.shape and len(columns) != np.prod(request.shape):
            raise DimensionMismatchError(
                f"{table.path} has {len(columns):,} columns of values, but the model takes samples "
                f"of shape {request.shape}. If one of them is the target, pass --target."
            )
    return targets, columns


def _identifiers(table: Table, taken: set[str]) -> list[str] | None:
    spare = [at for at in table.columns[:3] if table.names[at] not in taken]
    found = [table.texts(at).tolist() for at in spare if roles.is_identifier(table, at)]
    return max(found, key=lambda cells: len(set(cells)), default=None)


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
