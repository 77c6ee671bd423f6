"""Tables with a sample in each row, as a data set."""

import math
import re
from itertools import compress
from pathlib import Path

import numpy as np

from ..._core.errors import DimensionMismatchError, InvalidFileError
from ..._core.tensors import Shape
from ..arrays import ArraySplit, dataset_of, stated_row_shape
from ..dataset import Dataset, Grouping, LeftOut, Request, counted, listed, split_named
from ..targets import are_given, column_labels, marks_classes, set_labels, task_of_column
from . import roles
from .identifiers import groupings_in, is_identifier, stated_group_columns, tell_rows_apart
from .read import Table
from .summaries import summary_rows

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
    first = _samples_in(paths[0], request, known_name, notes)
    targets, columns = _roles(first, request, notes)
    names, tables = [first.names[at] for at in columns], [first]
    titles = [first.names[at] for at in targets]
    are_marks = marks_classes(first, targets, request)
    labels = [column_labels(first, targets, request, training, notes)] if targets else []
    if training and titles and paths[1:]:
        second = _samples_in(paths[1], request, names[0], notes)
        own = _test_labels(second, titles, labels[0], request, notes)
        if own is None:
            notes.append(f"{paths.pop(1).name} is not used, for want of labels.")
        else:
            tables.append(second)
            labels.append(own)
    if unused := [path.name for path in paths[len(tables) :]]:
        notes.append(f"Not used: {listed(unused)}.")

    spare = [at for at in first.columns if at not in {*targets, *columns}]
    groupings = _groupings(tables, request, spare, columns, training)
    for at, table in enumerate(tables):
        indices = table.indices
        _leave_out_unusable(table, labels[at] if labels and training else None, names, notes)
        is_kept = np.isin(indices, table.indices)
        if labels:
            labels[at] = labels[at][is_kept]
        for title, grouping in groupings[at].items():
            groupings[at][title] = grouping._replace(names=[*compress(grouping.names, is_kept)])

    dataset = _dataset_of(tables, names, request, training, notes)
    dataset.columns, dataset.targets = names, [] if are_marks else titles
    if titles:
        task = request.task or task_of_column(titles[0], labels[0], notes)
        set_labels(dataset, labels, task, request)
    dataset.train.are_told_apart = training and tell_rows_apart(first, spare)
    for split, table, own_groupings, kind in zip(
        dataset.splits, tables, groupings, ("train", "test"), strict=False
    ):
        split.names = table.indices.tolist()
        split.identifiers = _identifiers(table, {*names, *titles, ""})
        split.groupings = own_groupings
        dataset.left_out += [LeftOut(kind, *each) for each in table.left_out.items()]
    return dataset


def _samples_in(path: Path, request: Request, known_name: str | None, notes: list[str]) -> Table:
    table = Table(path, request, known_name)
    if not request.keep_all:
        table.leave_out(
            summary_rows(table), "a summary of rows", "; --keep-all changes that", notes
        )
    return table


def _test_labels(
    table: Table, titles: list[str], taught: np.ndarray, request: Request, notes: list[str]
) -> np.ndarray | None:
    """Read as the training labels were. None if there are none."""
    if None in map(table.find, titles):
        return None
    if taught.dtype.kind != "f":
        request = request._replace(classes=sorted(set(taught) - {""}))
    labels = column_labels(table, [*map(table.named, titles)], request, True, notes)
    return labels if are_given(labels).any() else None


def _groupings(
    tables: list[Table], request: Request, spare: list[int], values: list[int], training: bool
) -> list[dict[str, Grouping]]:
    """For each table. A test table gives those that the first has."""
    first = groupings_in(tables[0], request, spare, training, values)
    alike = request._replace(groups=list(first))
    return [first, *[groupings_in(table, alike, [], False) for table in tables[1:]]]


def _leave_out_unusable(
    table: Table, labels: np.ndarray | None, names: list[str], notes: list[str]
) -> None:
    if labels is not None:
        is_labelled = are_given(labels)
        if not is_labelled.any():
            raise InvalidFileError(f"No row of {table.path} has a label. Pass another --target.")
        table.leave_out(~is_labelled, "no label", "; --missing changes that", notes)
    is_blank = np.asarray(table.are_empty(roles.matching_columns(table, names)).all(1))
    if is_blank.all():
        raise InvalidFileError(f"No row of {table.path} that could be used has any values.")
    table.leave_out(is_blank, "no values", "", notes)


def _dataset_of(
    tables: list[Table], names: list[str], request: Request, training: bool, notes: list[str]
) -> Dataset:
    """The tables' values, with medians in their empty cells."""
    may_be_empty = training or request.medians is not None
    values = [table.values(roles.matching_columns(table, names), may_be_empty) for table in tables]
    gaps = [np.isnan(each) for each in values]
    medians = request.medians
    if training and medians is None:
        known = np.ma.masked_array(values[0], gaps[0]) if gaps[0].any() else values[0]
        medians = np.ma.filled(np.ma.median(known, 0), 0).tolist()
    for table, own, is_gap in zip(tables, values, gaps, strict=True):
        if is_gap.any():
            own[is_gap] = np.take(medians, is_gap.nonzero()[1])  # type: ignore[arg-type]
            columns = listed([*compress(names, is_gap.any(0))])
            notes.append(
                f"{table.path.name} has {counted(int(is_gap.sum()), 'empty cell')}, in {columns}. "
                "Each gets its column's median over the training rows."
            )

    shape = stated_row_shape(request, len(names)) or sample_shape(names, values[0], request.shape)
    if len(shape) != 3:
        raise DimensionMismatchError(f"The model takes the shape {shape}. Use it from Python.")
    if is_picture := shape[1] > 1:
        override = "" if request.shape else "; --shape changes that"
        notes.append(f"Each row is read as a picture of {shape[1]}×{shape[2]}{override}.")
    # A row that is no picture is in its own units, whatever its values suggest.
    request = request if is_picture or request.array_scale else request._replace(array_scale=1)
    dataset = dataset_of([each.reshape(-1, *shape) for each in values], request, notes)
    dataset.medians = medians
    if gaps[0].any() and isinstance(dataset.train, ArraySplit):
        dataset.train.gaps = gaps[0].reshape(-1, *shape)
    return dataset


def _roles(table: Table, request: Request, notes: list[str]) -> tuple[list[int], list[int]]:
    """The targets' columns, and those of a sample's values."""
    columns = roles.matching_columns(table, request.columns) if request.columns else []
    spanned = roles.spanned_columns(table, request.span) if request.span and not columns else []
    kept = [table.named(name) for name in request.keep or ()]
    others = set(table.columns) - set(stated_group_columns(table, request).values())
    targets = roles.target_columns(table, request, sorted(others - {*columns, *spanned, *kept}))
    if not table.has_header:
        notes.append(
            f"{table.path.name} has no header, so its columns are named by number; --header "
            "changes that."
        )
    if not targets and request.needs_labels:
        raise InvalidFileError(
            f"Pass --target with the column of {table.path} to predict. {table.choices()}"
        )
    if targets and not request.targets and not request.fitted_targets:
        found = listed([table.names[at] for at in targets])
        role = (
            f"columns {found} mark the classes" if targets[1:] else f"column {found} is the target"
        )
        notes.append(f"The {role}; --target changes that.")
    if not columns:
        columns = roles.value_columns(table, sorted(others - set(targets)), request, notes)
        if request.shape and len(columns) != np.prod(request.shape):
            raise DimensionMismatchError(
                f"{table.path} has {len(columns):,} columns of values, but the model takes samples "
                f"of shape {request.shape}. If one of them is the target, pass --target."
            )
    return targets, columns


def _identifiers(table: Table, taken: set[str]) -> list[str] | None:
    spare = [at for at in table.columns[:3] if table.names[at] not in taken]
    found = [table.texts(at).tolist() for at in spare if is_identifier(table, at)]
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
