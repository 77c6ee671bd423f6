"""What the command prints and writes."""

import csv
import io
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from .._data.dataset import Dataset
from .._files import write_atomically
from .._report.comparison import Trial
from .._report.findings import percent, points

_CLASSES_SHOWN = 12
_PLAIN_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


def printable(text: str) -> str:
    """A file's name may hold line breaks, terminal escapes or undecodable bytes."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def print_classes(dataset: Dataset) -> None:
    classes = dataset.classes or []
    shown = ", ".join(classes[:_CLASSES_SHOWN]) + " and more" * (len(classes) > _CLASSES_SHOWN)
    tested = "" if dataset.test is None else f", and {len(dataset.test):,} to test on"
    print(
        printable(f"{len(dataset.train):,} images{tested}, in {len(classes):,} classes: {shown}.")
    )


def print_notes(dataset: Dataset) -> None:
    for line in [*dataset.notes, *(f"Skipped: {why}." for why in dataset.skipped())]:
        print(printable(line))


def print_table(trials: list[Trial], chosen: Trial) -> None:
    rows = [["", "augmentation", "cross-validated", "test", "gain in points"]]
    for trial in trials:
        gain = "" if trial is trials[0] else points(trial.test or trial.cross_validated)
        scores = [percent(trial.cross_validated), percent(trial.test) if trial.test else "-", gain]
        rows.append(["*" * (trial is chosen), printable(trial.policy.text), *scores])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print(
            "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
        )


def write_text(path: Path, text: str) -> None:
    write_atomically(path, text.encode("utf-8", "backslashreplace"))


def write_json(path: Path | None, figures: dict[str, Any]) -> None:
    if path:
        write_text(path, json.dumps(figures, indent=2, ensure_ascii=False) + "\n")


def write_csv(path: Path, rows: Iterable[Iterable[str]]) -> None:
    text = io.StringIO()
    csv.writer(text).writerows([_as_text(cell) for cell in row] for row in rows)
    write_text(path, text.getvalue())


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that begins like a formula; an apostrophe keeps it text."""
    is_formula = cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r"))
    return f"'{cell}" if is_formula and not _PLAIN_NUMBER.fullmatch(cell) else cell
