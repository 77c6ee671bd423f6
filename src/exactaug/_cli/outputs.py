"""What the command prints and writes."""

import csv
import io
import json
import re
from pathlib import Path
from typing import Any

from .._core.files import write_atomically
from .._data.dataset import Dataset, counted
from .._linear.comparison import Trial
from .report.findings import basis_of_fit
from .study import Study

_ERROR_WORTH_SAYING = 1e-3
_CLASSES_SHOWN = 12
_PLAIN_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?(e[+-]\d+)?")


def printable(text: str) -> str:
    """A file's name may hold line breaks, terminal escapes or undecodable bytes."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def say(*lines: str) -> None:
    for line in lines:
        print(printable(line))


def print_trials(dataset: Dataset, study: Study, chosen: Trial) -> None:
    """`dataset` is as it was read, and the study's may have gained a test set."""
    _print_data(dataset)
    print_notes(dataset)
    unit, gain = (" RMSE", "gain") if dataset.is_regression else ("", "gain in points")
    rows = [["", "augmentation", dataset.held_out_name + unit, "test" + unit, gain]]
    for trial in study.trials:
        gain = "" if trial is study.trials[0] else trial.score.gain_text
        scores = [str(trial.held_out), str(trial.test or "-"), gain]
        rows.append(["*" * (trial is chosen), printable(trial.name), *scores])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    say(*("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows))


def print_basis(study: Study, chosen: Trial) -> None:
    if study.features:
        say(f"The fit is to {basis_of_fit(study, chosen)}.")
    elif (error := chosen.model.moments_error or 0) > _ERROR_WORTH_SAYING:
        say(f"The moments behind this fit have an estimated error of {error:.2%}.")


def _print_data(dataset: Dataset) -> None:
    line = counted(len(dataset.train), dataset.noun)
    line += f" of {len(dataset.columns):,} values" if dataset.columns else ""
    line += f", {len(dataset.validation):,} to validate on" if dataset.validation else ""
    line += f", and {len(dataset.test):,} to test on" if dataset.test else ""
    if classes := dataset.classes:
        shown = ", ".join(classes[:_CLASSES_SHOWN]) + " and more" * (len(classes) > _CLASSES_SHOWN)
        say(f"{line}, in {len(classes):,} classes: {shown}.")
    else:
        say(f"{line}, for a regression of {dataset.target or 'their labels'}.")


def print_notes(dataset: Dataset) -> None:
    say(*dataset.notes, *(f"Skipped: {why}." for why in dataset.skipped()))


def write_text(path: Path, text: str) -> None:
    write_atomically(path, text.encode("utf-8", "backslashreplace"))


def write_json(path: Path | None, figures: dict[str, Any]) -> None:
    if path:
        write_text(path, json.dumps(figures, indent=2, ensure_ascii=False) + "\n")


def write_csv(path: Path, columns: dict[str, list[str]]) -> None:
    text, rows = io.StringIO(), [columns, *zip(*columns.values(), strict=True)]
    csv.writer(text).writerows([_as_text(cell) for cell in row] for row in rows)
    write_text(path, text.getvalue())


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that begins like a formula; an apostrophe keeps it text."""
    is_formula = cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r"))
    return f"'{cell}" if is_formula and not _PLAIN_NUMBER.fullmatch(cell) else cell
