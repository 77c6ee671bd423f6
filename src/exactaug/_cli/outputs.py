"""What the command prints and writes."""

import codecs
import csv
import io
import json
import re
import sys
from pathlib import Path
from typing import Any

import numpy as np

from .._core.files import write_together
from .._data.dataset import Dataset, counted
from .._linear.comparison import Trial
from .accounts import who_is_left_out
from .report.chapters import Chapter
from .report.findings import basis_of_fit, on_fragility
from .report.kinds import kind_of
from .study import Study

_ERROR_WORTH_SAYING = 1e-3
_CLASSES_SHOWN, _SUSPECTS_SHOWN = 12, 3
_PLAIN_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?(e[+-]\d+)?")
_PLAIN_SIGNS = {"−": "-", "–": "-", "±": "+/-", "×": "x", "…": "..."}


def printable(text: str) -> str:
    """A file's name may hold line breaks, terminal escapes or undecodable bytes."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def print_in_any_encoding() -> None:
    """On Windows, a pipe or a file takes only the letters of one code page."""

    def plainly(error: UnicodeError) -> tuple[str, int]:
        assert isinstance(error, UnicodeEncodeError)
        chars = error.object[error.start : error.end]
        return "".join(_PLAIN_SIGNS.get(char) or ascii(char)[1:-1] for char in chars), error.end

    codecs.register_error("exactaug", plainly)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="exactaug")


def say(*lines: str) -> None:
    for line in lines:
        print(printable(line))


def print_trials(dataset: Dataset, study: Study, chosen: Trial) -> None:
    """`dataset` is as it was read, and the study's may have gained a test set."""
    _print_data(dataset)
    say(*filter(None, [who_is_left_out(dataset)]))
    print_notes(dataset)
    unit, gain = (" RMSE", "gain") if dataset.is_regression else ("", "gain in points")
    rows = [["", "augmentation", dataset.held_out_name + unit, "test" + unit, gain]]
    for trial in study.trials:
        gain = "" if trial is study.trials[0] or not trial.score else trial.score.gain_text
        scores = [str(trial.held_out or "-"), str(trial.test or "-"), gain]
        rows.append(["*" * (trial is chosen), printable(trial.name), *scores])
    filled = [column for column in zip(*rows, strict=True) if set(column[1:]) - {"", "-"}]
    widths = [max(map(len, column)) for column in filled]
    say(*("  ".join(map(str.ljust, row, widths)).rstrip() for row in zip(*filled, strict=True)))
    if study.trials[2:] and chosen.held_out:
        say(
            f"The {dataset.held_out_name} figure at * allows for the choice: each fold is answered "
            "by the pipeline that does best without it."
        )
    say(*(f"RMSE of {name}: {score}" for name, score in study.by_target(chosen).items()))
    if recall := [(name, *counts) for name, counts in study.recall(chosen).items() if counts[1]]:
        if are_many := len(recall) > _CLASSES_SHOWN:
            recall = sorted(recall, key=lambda each: each[1] / each[2])[:_CLASSES_SHOWN]
        shown = ", ".join(f"{name} {n / size:.0%} ({n:,} of {size:,})" for name, n, size in recall)
        title = "The lowest recall" if are_many else "Recall"
        say(f"{title} on the {study.dataset.scored_on}: {shown}.")
    _print_suspects(study)


def _print_suspects(study: Study) -> None:
    def shown(value: Any) -> str:
        return value if isinstance(value, str) else np.array2string(np.array(value), precision=4)

    if suspects := study.named_suspects():
        first = [
            f"{each.get('file') or 'index ' + str(each['index'])} ({shown(each['label'])}, but "
            f"predicted {shown(each['predicted'])})"
            for each in suspects[:_SUSPECTS_SHOWN]
        ]
        rest = f" --json lists all {len(suspects):,}." * (len(suspects) > _SUSPECTS_SHOWN)
        say(f"The labels to check first: {', '.join(first)}.{rest}")


def print_fragility(dataset: Dataset, chapters: list[Chapter]) -> None:
    for response in [chapter.response for chapter in chapters]:
        if response and response.fragility:
            say(on_fragility(response, kind_of(dataset)).headline, *response.fragility._table())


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
    say(*dataset.caveats, *dataset.notes, *(f"Skipped: {why}." for why in dataset.skipped()))


def write(*files: tuple[Path | None, str | bytes]) -> None:
    """All those that have a path, or none."""
    write_together(
        {
            path: each.encode("utf-8", "backslashreplace") if isinstance(each, str) else each
            for path, each in files
            if path
        }
    )


def as_json(figures: dict[str, Any]) -> str:
    return json.dumps(figures, indent=2, ensure_ascii=False) + "\n"


def as_csv(columns: dict[str, list[str]]) -> str:
    text, rows = io.StringIO(), [columns, *zip(*columns.values(), strict=True)]
    csv.writer(text).writerows([_as_text(cell) for cell in row] for row in rows)
    return text.getvalue()


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that begins like a formula; an apostrophe keeps it text."""
    is_formula = cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r"))
    return f"'{cell}" if is_formula and not _PLAIN_NUMBER.fullmatch(cell) else cell
