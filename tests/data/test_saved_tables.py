"""Tables as Windows and spreadsheets save them, and the options that say how to read one."""

import json
import tracemalloc
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import exactaug as ea
from exactaug._data.dataset import Request
from exactaug._data.loading import load

pytestmark = pytest.mark.on_pixels

ROWS = [["µg", "°C", "label"], [0.5, 7, "crème"], [1.25, -3, "pâté"], [2, 0.001, "crème"]]


def text_of(rows, separator=",", end="\n"):
    return "".join(separator.join(map(str, row)) + end for row in rows)


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def contents(path, **request):
    dataset = load(path, Request(needs_labels=True, **request))
    labels = dataset.train.labels.tolist()
    labels = [dataset.classes[at] for at in labels] if dataset.classes else labels
    rows = dataset.train.images[:, 0, 0].tolist()
    header = [*dataset.columns, dataset.target]
    return [header, *([*row, label] for row, label in zip(rows, labels, strict=True))]


@pytest.fixture
def read(tmp_path):
    def call(rows, **request):
        (tmp_path / "data.csv").write_text(text_of(rows), "utf-8")
        return contents(tmp_path / "data.csv", **request)

    return call


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(("separator", "end"), [("\t", "\r\n"), (";", "\r"), ("  ", "\n")])
def test_every_encoding_gives_the_table(tmp_path, encoding, separator, end):
    (tmp_path / "data.txt").write_bytes(text_of(ROWS, separator, end).encode(encoding))
    assert contents(tmp_path / "data.txt") == contents(tmp_path) == ROWS


def test_numbers_and_labels_as_a_spreadsheet_shows_them(read):
    rows = [["(1.5)", 45361, "50%", "Tulip", "ok"], ["2-", 45362, "-5 %", "tulip.", "ok"]]
    header = ["a", "Visit date", "b", "kind", "Remarks"]
    found = read([["Run", "Run", "Run", "Plant", "Plant"], header, *rows * 2])
    assert found[:3] == [["a", "b", "kind"], [-1.5, 0.5, "Tulip"], [-2, -0.05, "Tulip"]]


def test_a_workbook_gives_its_one_table_or_the_sheet_that_is_named(tmp_path):
    titled = [["Run 4"], [], *([None, *row] for row in ROWS)]
    assert contents(workbook(tmp_path / "one.xlsx", notes=[["Hi"]], data=titled)) == ROWS
    two = workbook(tmp_path / "two.xlsx", Old=ROWS[:3], New=ROWS)
    assert contents(two, sheet="new") == ROWS
    for sheet in (None, "other"):
        with pytest.raises(ea.ExactAugError, match="--sheet with one of: Sheet, Old, New"):
            contents(two, sheet=sheet)
    two.write_bytes(two.read_bytes()[:-40])
    with pytest.raises(ea.ExactAugError, match="Cannot read"):
        contents(two)


def test_a_fault_in_a_workbook_is_named_by_its_row(tmp_path):
    rows = [[], [], *ROWS, ["low", 1, "pâté"]]
    with pytest.raises(ea.ExactAugError, match=r"row 7 \(index 3\), column 'µg'"):
        contents(workbook(tmp_path / "data.xlsx", data=rows))


def test_too_many_cells_are_refused_before_they_are_allocated(tmp_path, read):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = 1
    book.save(tmp_path / "far.xlsx")
    with pytest.raises(ea.ExactAugError, match="limit"):
        contents(tmp_path / "far.xlsx")
    with pytest.raises(ea.TooLargeError, match="limit"):
        read([*ROWS, [""] * 2**14 + [1], *ROWS[1:] * 2**13])


@pytest.mark.parametrize("place", [1, 2])
def test_a_long_cell_costs_its_length(read, place):
    rows = [["a", "label", "notes"], *([at / 7, "xy"[at % 2], "ok"] for at in range(2000))]
    read(rows[:9], targets=["label"])
    rows[5][place] = "word " * 30_000 + "end"
    tracemalloc.start()
    assert read(rows, targets=["label"])[5][1] == rows[5][1]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10e6


@pytest.mark.parametrize(
    ("labels", "kept"),
    [
        (["cat", "N/A", "dog", "?", "", "#N/A", "NaN", "-"], ["cat", "dog"]),
        ([1.5, "NA", 2.5, ""], [1.5, 2.5]),
        (["+", "-", "?"], ["+", "-"]),
        (["EU", "NA", "N/A"], ["EU", "NA"]),
    ],
)
def test_rows_without_a_label_are_left_out(read, labels, kept):
    rows = [[at + 0.5, label] for at, label in enumerate(labels)]
    assert read([["a", "label"], *rows])[1:] == [row for row in rows if row[1] in kept]


@pytest.mark.parametrize(
    ("top", "is_header"),
    [
        ([5, 10, 20, 5, "kind"], True),
        ([400, 450, 520, 610, "kind"], True),
        ([0, 1, 2, 3, 4], True),
        ([0.1, 0.3, 0.4, 0.9, "raw"], False),
        ([0.1, 0.3, 0.4, 0.9, 1], False),
    ],
)
def test_a_first_row_of_numbers(read, top, is_header):
    labels = ["raw", "cured"] if isinstance(top[-1], str) else [0, 1]
    rows = [
        [*row, labels[at % 2]] for at, row in enumerate(np.random.default_rng(0).random((12, 4)))
    ]
    assert len(read([top, *rows], targets=[str(top[-1]) if is_header else "5"])) == 14 - is_header


@pytest.mark.parametrize("targets", [None, ["sugar"]])
@pytest.mark.parametrize("labels", [[], [["sugar", 1.5, 2.5, 0.5]]])
def test_a_sample_in_each_column_is_named_as_such(read, labels, targets):
    rows = [["nm", "s1", "s2", "s3"], *labels, *([400 + at, 0.1, 0.2, 0.3] for at in range(20))]
    with pytest.raises(ea.ExactAugError, match="a sample in each column"):
        read(rows, targets=targets)


@pytest.mark.parametrize("span", ["402:404", "404.0:402", "401.5:405"])
def test_a_span_of_columns(read, span):
    rows = [["y", 400, 402, 404, 406], [0.5, 1, 2, 3, 4], [1.5, 5, 6, 7, 8]]
    assert read(rows, span=span) == [["402", "404", "y"], [2, 3, 0.5], [6, 7, 1.5]]
    with pytest.raises(ea.ExactAugError, match="FIRST:LAST"):
        read(rows, span="402")


@pytest.mark.slow
@pytest.mark.parametrize("are_shares", [False, True])
def test_several_targets_are_fitted_together(run, are_shares):
    values = np.random.default_rng(0).random((30, 3))
    sand = values @ [0.5, 0.2, 0.1]
    amounts = np.stack([sand, 1 - sand if are_shares else values[:, 2] * 3], 1)
    frame = pd.DataFrame(np.hstack([values, amounts]), columns=["a", "b", "c", "sand", "=clay"])
    frame.to_csv("soil.csv", index=False)
    run("fit", "soil.csv", "--target", "sand", "--target", "=clay")
    assert "RMSE of =clay" in run("predict", "model.safetensors", "soil.csv")
    ridge = ea.LinearModel.load("model.safetensors").ridge
    written = pd.read_csv("predictions.csv")
    expected = Ridge(ridge).fit(values, amounts).predict(values)
    np.testing.assert_allclose(written[["value_sand", "value_=clay"]], expected, rtol=1e-6)
    np.testing.assert_allclose(written[["true_sand", "true_=clay"]], amounts)
    Path("new.csv").write_text("c,b,a\n0.1,0.2,0.3\n")
    assert "RMSE" not in run("predict", "model.safetensors", "new.csv")
    options = ("--model", "model.safetensors", "--augment", "GaussianNoise(1e-4)", "--json", "r")
    run("report", "soil.csv", "--target", "sand", "--target", "=clay", *options)
    response = json.loads(Path("r").read_text())["policies"][0]["model"]
    assert response["against_labels"]
    assert max(response["loss_mean"]) < 1e-5


def test_the_training_table_cannot_validate_even_with_a_missing_label(run):
    Path("t.csv").write_text(text_of([*ROWS, [4, 5, "?"]]), "utf-8")
    assert "training data" in run("fit", "t.csv", "--validation", "t.csv", fails=True)
