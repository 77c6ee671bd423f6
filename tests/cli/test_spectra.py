"""The axis, the words and the telling bands on the pages of spectra."""

import html
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import exactaug as ea
from exactaug._cli.report import drawing, plots
from exactaug._cli.report.influence import influence_on
from exactaug._cli.report.kinds import Form, kind_of
from exactaug._data.arrays import dataset_of
from exactaug._data.dataset import Request

RISING = np.arange(400, 880, 8)
FALLING = 4000 - 2.5 * np.arange(60)


def mixtures(count=40):
    """Rows of 60 values, and the amount behind the peak at the 15th. The peak at the 45th and the
    baseline are larger, and say nothing."""
    rng = np.random.default_rng(0)
    amounts, others, baselines = rng.uniform(0.5, 1.5, (3, count, 1))
    telling, idle = (np.exp(-(((np.arange(60) - centre) / 2.5) ** 2)) for centre in (14, 44))
    rows = amounts * telling + 3 * others * idle + 2 * baselines
    return rows + rng.normal(0, 0.01, rows.shape), amounts[:, 0]


def data_set(rows, names, amounts=None):
    dataset = dataset_of([rows[:, None, None]], Request(), [])
    dataset.columns, dataset.train.labels = names, amounts
    return dataset


@pytest.mark.parametrize(
    ("pattern", "places", "form", "label"),
    [
        ("{}", RISING, Form.spectrum, "wavelength or wavenumber"),
        ("X{}", FALLING, Form.spectrum, "wavelength or wavenumber"),
        ("{:e}", FALLING, Form.spectrum, "wavelength or wavenumber"),
        ("{} nm", RISING, Form.spectrum, "wavelength (nm)"),
        ("nm_{}", RISING, Form.spectrum, "wavelength (nm)"),
        ("Reflectance {}nm", RISING, Form.spectrum, "wavelength (nm)"),
        ("wl-{}", RISING, Form.spectrum, "wavelength"),
        ("{}µm", RISING / 100, Form.spectrum, "wavelength (µm)"),
        ("{}cm-1", FALLING, Form.spectrum, "wavenumber (cm⁻¹)"),
        ("{} (1/cm)", FALLING, Form.spectrum, "wavenumber (cm⁻¹)"),
        ("{} ppm", 10 - np.arange(60) / 4, Form.spectrum, "chemical shift (ppm)"),
        ("{}", np.arange(60), Form.signal, "column"),
        ("{}", np.arange(1960, 2020), Form.signal, "column"),
        ("day_{}", RISING, Form.signal, "column"),
    ],
)
def test_column_names_give_the_axis(pattern, places, form, label):
    kind = kind_of(data_set(mixtures()[0], [pattern.format(place) for place in places]))
    assert (kind.form, kind.axis.label) == (form, label)
    assert kind.axis.places.tolist() == places.tolist()


@pytest.mark.parametrize("pattern", ["{}", "gene_{}", "sensor_{}_ppm"])
def test_numbered_measurements_are_no_spectrum(pattern):
    rows = np.random.default_rng(0).normal(size=(40, 60))
    names = [pattern.format(place) for place in RISING]
    assert kind_of(data_set(rows, names)).form is Form.measurements


@pytest.mark.parametrize(
    "names",
    [
        [f"element_{chr(0x4E00 + k)}" for k in range(60)],
        [str(400 + 7 * k % 60) for k in range(60)],
        ["450 nm", "550 nm", "650 nm"],
    ],
)
def test_nor_are_correlated_ones_without_an_axis(names):
    assert kind_of(data_set(mixtures()[0][:, : len(names)], names)).form is Form.measurements


def test_on_raw_values_the_shares_add_up_and_spare_what_only_cancels():
    rows, amounts = mixtures(400)
    weight = torch.zeros(1, 60)
    weight[0, 14], weight[0, 30] = 1, -1  # the peak less the baseline
    model = ea.LinearModel(weight, torch.zeros(1))
    influence = influence_on(model, data_set(rows, None, amounts))
    (band,) = influence.leading()
    assert band.first <= 14 <= band.last < band.first + 5
    assert sum(each.share for each in influence.bands) == pytest.approx(1)
    peak, answers = rows[:, 14], rows[:, 14] - rows[:, 30]
    near = sum(each.share for each in influence.bands if each.last < 22)
    assert near == pytest.approx(np.cov(peak, answers)[0, 1] / answers.var(ddof=1))
    assert (
        influence_on(ea.LinearModel(0 * weight, torch.zeros(1)), data_set(rows, None, amounts))
        is None
    )


@pytest.fixture
def drawn(monkeypatch):
    """The panels of every plot of rows."""
    panels = []

    def kept(figure):
        panels.extend(figure.axes)
        return ""

    monkeypatch.setattr(plots, "as_address", kept)
    monkeypatch.setattr(drawing, "as_address", lambda figure: "")
    return panels


def text_of_the_page():
    body = Path("report.html").read_text("utf-8").partition("</head>")[2]
    return html.unescape(re.sub(r"<[^>]*>", " ", body))


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [
        ("report", "--features", "pixels"),
        ("report", "--features", "patches", "--views", 2),
        ("tune", "--features", "pixels", "--space", "Brightness(0.1)"),
    ],
)
def test_a_page_has_the_spectras_axis_words_and_telling_band(run, drawn, arguments):
    rows, amounts = mixtures()
    frame = pd.DataFrame(rows, columns=[f"{place} cm-1" for place in FALLING])
    frame.assign(sugar=amounts).to_csv("juice.csv", index=False)
    run(arguments[0], "juice.csv", "--target", "sugar", *arguments[1:])
    text = text_of_the_page()
    assert "40 spectra of 60 values (4000 to 3852.5 cm⁻¹)" in " ".join(text.split())
    assert "Which wavenumbers drive the model?" in text
    first, last = map(float, re.search(r"relies most on ([\d.]+) to ([\d.]+) cm⁻¹", text).groups())
    assert FALLING[8] > first >= FALLING[14] >= last > FALLING[20]
    assert not re.search("image|pixel|picture|signal|brightness\\b", text)
    assert {axes.get_xlim() for axes in drawn} == {(4000, 3852.5)}
    assert {axes.get_xlabel() for axes in drawn} == {"", "wavenumber (cm⁻¹)"}


@pytest.mark.slow
@pytest.mark.parametrize("width", [1, 20])
def test_a_page_of_measurements_has_no_curves(run, drawn, width):
    rows = np.random.default_rng(0).normal(size=(30, width))
    frame = pd.DataFrame(
        rows, columns=[f"assay {letter}" for letter in "abcdefghijklmnopqrst"[:width]]
    )
    frame.assign(dose=rows.sum(1)).to_csv("assays.csv", index=False)
    run("report", "assays.csv", "--target", "dose", "--features", "pixels")
    assert not re.search("(?i)spectr|wave|signal|image|pixel", text_of_the_page())
    assert {line.get_linestyle() for axes in drawn for line in axes.lines} == {"None"}


def test_a_plot_breaks_at_a_gap_and_a_cropped_row_leaves_the_axis(drawn):
    places = [*range(400, 430), *range(500, 530)]
    kind = kind_of(data_set(mixtures()[0], [f"{place} nm" for place in places]))
    plots.stacked_chart([("whole", torch.ones(60)), ("cut", torch.ones(50))], kind)
    whole, cut = drawn
    np.testing.assert_array_equal(whole.lines[0].get_xdata(), [*places[:30], np.nan, *places[30:]])
    assert (whole.get_xlabel(), cut.get_xlabel()) == ("wavelength (nm)", "point")
