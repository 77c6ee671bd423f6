"""From a file of text or a workbook to the text of one table."""

import csv
import io
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..._core.errors import InvalidFileError
from ..dataset import check_size, listed
from .layout import Lookup

_MOST_BYTES = 2**30
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def tables_among(files: list[Path], has_other_data: bool) -> list[Path]:
    """Of one kind, since a workbook lies beside its export, and a README.txt beside anything."""
    files = [file for file in files if not file.name.startswith((".", "~$"))]
    for kind in [(".csv", ".tsv"), _WORKBOOKS, () if has_other_data else (".txt", ".tab")]:
        if found := [file for file in files if file.suffix.lower() in kind and file.is_file()]:
            return found
    return []


def text_of(path: Path, sheet: str | None) -> tuple[str, str]:
    """The text, and the separators that it may have."""
    from bs4 import UnicodeDammit

    if not check_size(path, path.stat().st_size, _MOST_BYTES):
        raise InvalidFileError(f"{path} is empty, and so no table.")
    if path.suffix.lower() in _WORKBOOKS:
        return _sheet_as_text(path, sheet), "\t"
    text = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "cp1252"]).unicode_markup
    if text is None or "\0" in text:
        raise InvalidFileError(f"{path} is not text. Save it as CSV in UTF-8, or as .xlsx.")
    return text, "\t;,| "


def _sheet_as_text(path: Path, wanted: str | None) -> str:
    from python_calamine import CalamineError, SheetVisibleEnum, load_workbook

    options = {"load_merged_cells": path.suffix.lower() != ".ods"}  # calamine knows none there
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                check_size(path, sum(entry.file_size for entry in archive.infolist()), _MOST_BYTES)
        with load_workbook(path) as book:
            names = book.sheet_names
            if wanted is None:
                shown = [s for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
                sheets = (book.get_sheet_by_name(each.name, **options) for each in shown)
                found = [each for each in sheets if min(each.height, each.width) > 1]
                fault = f"has {len(found)} sheets with a table"
            else:
                at, fault = Lookup(names).get(wanted), f"has no sheet {wanted!r}"
                found = [] if at is None else [book.get_sheet_by_index(at, **options)]
    except (CalamineError, zipfile.BadZipFile) as error:
        raise InvalidFileError(f"Cannot read {path} ({error}). Save it as CSV.") from error
    if len(found) != 1:
        raise InvalidFileError(f"{path} {fault}. Pass --sheet with one of: {listed(names)}.")
    writer, size = csv.writer(text := io.StringIO(), delimiter="\t"), 0
    for row in _rows_of(found[0], options["load_merged_cells"]):
        # A workbook holds 7 as 7.0, and many cells may share one long text.
        size += writer.writerow([int(c) if type(c) is float and c.is_integer() else c for c in row])
        check_size(path, size, _MOST_BYTES)
    return text.getvalue()


def _rows_of(sheet: Any, may_be_merged: bool) -> Iterator[list[Any]]:
    """A cell that is merged down several rows stands in each of them."""
    first_column = sheet.start[1] if sheet.start else 0
    begun_at = defaultdict(list)
    for (top, left), (bottom, _) in sheet.merged_cell_ranges if may_be_merged else ():
        begun_at[top].append((left - first_column, bottom))
    merged: dict[int, tuple[Any, int]] = {}
    for number, row in enumerate(sheet.iter_rows()):
        merged = {at: cell for at, cell in merged.items() if number <= cell[1]}
        for at, (value, _) in merged.items() if any(cell != "" for cell in row) else ():
            row[at] = value
        merged |= {at: (row[at], bottom) for at, bottom in begun_at[number] if 0 <= at < len(row)}
        yield row
