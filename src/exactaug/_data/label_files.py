"""Pictures whose labels are in a table."""

import posixpath
import unicodedata
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from .._core.errors import InvalidFileError
from .._core.pictures.decoding import EXTENSIONS
from .dataset import Dataset, Request, counted, listed, split_named
from .folders import FileSplit
from .sample_names import offer_subfolders
from .tables.identifiers import COLUMNS_SEARCHED, groupings_in, is_identifier, stated_group_columns
from .tables.read import Table
from .tables.roles import target_columns
from .targets import are_given, column_labels, marks_classes, set_labels, task_of_column


class _Pictures:
    """Finds a picture by the longest end of its path that a cell shares."""

    def __init__(self, names: list[str]) -> None:
        self.names = names
        self._by_spelling: dict[str, list[int]] = {}
        for at, name in enumerate(names):
            for spelling in set(_spellings(name)):
                self._by_spelling.setdefault(spelling, []).append(at)

    def find(self, cell: str) -> list[int]:
        return next(filter(None, map(self._by_spelling.get, _spellings(cell))), [])


def _spellings(name: str) -> Iterator[str]:
    parts = unicodedata.normalize("NFC", name).replace("\\", "/").split("/")
    for start in range(len(parts)):
        path = "/".join(parts[start:])
        stem, extension = posixpath.splitext(path.casefold())
        stem = stem if extension in EXTENSIONS else path.casefold()
        yield from (path, path.casefold(), stem)
        if stem.isdecimal():  # a spreadsheet drops the zeros of 007
            yield stem.lstrip("0") or "0"


def read_listed(
    root: Path, names: list[str], masks: list[str], request: Request, training: bool
) -> Dataset:
    """What seem to be `masks` are pictures too, if the table names them and no other file."""
    assert request.labels is not None
    pictures, notes = _Pictures(names), list[str]()
    known_name = request.targets[0] if request.targets else None
    table = Table(request.labels, request, known_name, lambda cell: bool(pictures.find(cell)))
    column = _file_column(table, pictures, root)
    cells, targets = table.texts(column), _label_columns(table, request, column)
    doubtful = _Pictures(masks)
    labelled = {at for cell in cells if not pictures.find(cell) for at in doubtful.find(cell)}
    if labelled:
        names = sorted(names + [masks[at] for at in labelled])
        pictures = _Pictures(names)
    labels = column_labels(table, targets, request, training, notes)
    titles = [table.names[at] for at in targets]
    rows = _rows_of_pictures(table, cells, labels, pictures)
    if strays := [str(cell) for cell in cells if cell and not pictures.find(cell)]:
        notes.append(f"No picture for {counted(len(strays), 'label')}: {listed(strays)}.")
    if bare := [name for at, name in enumerate(names) if at not in rows]:
        fate = "Not used, for want of a label" if training else "Without a label"
        notes.append(f"{fate}: {counted(len(bare), 'picture')} ({listed(bare)}).")
    if not rows:
        raise InvalidFileError(f"The column {titles[0]!r} of {table.path} is empty.")
    task = request.task or task_of_column(titles[0], labels[list(rows.values())], notes)
    used = sorted(rows) if training else list(range(len(names)))
    places = np.array([rows.get(at, -1) for at in used])
    own = labels[places]
    own[places < 0] = np.nan if labels.dtype.kind == "f" else ""
    paths = np.array(names)[used]
    is_test = np.array([split_named(path.partition("/")[0]) == "test" for path in paths])
    is_test &= training and not is_test.all()
    train, test = (FileSplit(root, paths[part].tolist(), request) for part in (~is_test, is_test))
    are_named = table.has_header and not marks_classes(table, targets, request)
    dataset = Dataset(notes, train, test or None, targets=titles if are_named else [])
    set_labels(dataset, [own[~is_test], own[is_test]], task, request)
    spare = sorted(set(table.columns) - {column, *targets})
    groupings = groupings_in(table, request, spare, training)
    for split, part in ((train, ~is_test), (test, is_test)):
        for title, grouping in groupings.items():
            members = [grouping.names[row] if row >= 0 else "" for row in places[part]]
            split.groupings[title] = grouping._replace(names=members)
        offer_subfolders(split, [Path(name).parent.name for name in split.names])
    return dataset


def _file_column(table: Table, pictures: _Pictures, root: Path) -> int:
    """The one that names most pictures. A column of row numbers may name them by accident."""
    found = {
        at: len({tuple(pictures.find(cell)) for cell in table.texts(at)} - {()})
        for at in table.columns[:COLUMNS_SEARCHED]
    }
    if not (fitting := [at for at in found if 2 * found[at] > max(found.values())]):
        raise InvalidFileError(f"No column of {table.path} holds names of the pictures in {root}.")
    return max(
        fitting, key=lambda at: (not table.holds_numbers(at), table.names[at] > "", found[at])
    )


def _label_columns(table: Table, request: Request, files: int) -> list[int]:
    taken = {files, *stated_group_columns(table, request).values()}
    spare = [at for at in table.columns if at not in taken]
    if len(spare) > 1:
        spare = [at for at in spare if not is_identifier(table, at)]
    columns = target_columns(table, request, spare)
    if not columns and len(spare) != 1:
        raise InvalidFileError(f"Pass --target with the labels of {table.path}. {table.choices()}")
    return columns or spare


def _rows_of_pictures(
    table: Table, cells: np.ndarray, labels: np.ndarray, pictures: _Pictures
) -> dict[int, int]:
    rows: dict[int, int] = {}
    for row in np.flatnonzero(are_given(labels)).tolist():
        found = pictures.find(cells[row])
        meant = listed([pictures.names[at] for at in found])
        if len(found) > 1:
            raise InvalidFileError(
                f"Row {table.rows[row]} of {table.path} may mean {meant}. Write the picture's name "
                "with its folder and extension."
            )
        earlier = rows.setdefault(found[0], row) if found else row
        if str(labels[earlier]).casefold() != str(labels[row]).casefold():
            raise InvalidFileError(
                f"Rows {table.rows[earlier]} and {table.rows[row]} of {table.path} give {meant} "
                "different labels. Keep one."
            )
    return rows
