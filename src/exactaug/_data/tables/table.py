"""Tables with a sample in each row, as a data set."""

import copy
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..._core.errors import DimensionMismatchError, InvalidFileError
from ..arrays import ArraySplit, Scale, scale_of, shape_for
from ..dataset import Dataset, Request, Split, listed, split_named
from ..targets import column_labels, encode, task_of_column
from .columns import (
    is_identifier,
    matching_columns,
    sample_shape,
    target_column,
    unlike_spreads,
    value_columns,
)
from .read import Table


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


def read_tables(name: str, files: dict[str, Path], request: Request, training: bool) -> Dataset:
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
    scale = scale_of(images, request, notes)._replace(are_units=True) if is_picture else Scale()
    parts = [ArraySplit(each, None, shape_for(images, request), scale) for each in images]
    dataset = Dataset(name, parts[0], parts[1] if parts[1:] else None, None, notes, columns=names)
    dataset.value_range = scale.remembered
    if target is not None:
        dataset.target = title = first.names[target]
        labels = [column_labels(each, each.named(title), request.task, training) for each in tables]
        task = request.task or task_of_column(title, labels[0], notes)
        encoded, dataset.classes = encode(labels, task, notes)
        for part, each in zip(parts, encoded, strict=True):
            part.labels = each
    if training:
        dataset.train.shuffle(request.limit)
        if not is_picture:
            dataset.spreads = unlike_spreads(names, values[0], dataset.train.order)
    for part, table in zip(parts, tables, strict=True):
        part.identifiers = _identifiers(table, {*names, dataset.target, ""})
    return dataset


def standardised(dataset: Dataset) -> Dataset:
    """With each column divided by its spread. The two data sets share their notes."""

    def divided(split: Split) -> Split:
        assert isinstance(split, ArraySplit)
        split = copy.copy(split)
        split.images = split.images / dataset.spreads
        return split

    test, validation = (each and divided(each) for each in (dataset.test, dataset.validation))
    train = divided(dataset.train)
    return replace(dataset, train=train, test=test, validation=validation, spreads=None)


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
