"""Tables of samples and of labels, as people have them."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.linear_model import Ridge
from sklearn.metrics import accuracy_score, confusion_matrix, root_mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import digits

import exactaug as ea
from exactaug._cli.standardising import standardise
from exactaug._data.dataset import Request, Task
from exactaug._data.loading import load

pytestmark = pytest.mark.on_pixels

CLEAN = "id,400.5,401,402,Sugar\n7,0.5,1.25,-3,1.5\n3,0.25,1234.5,2e-3,2.5\n9,1,0,4,0.5\n"
VALUES = [[0.5, 1.25, -3], [0.25, 1234.5, 0.002], [1, 0, 4]]


def read(tmp_path, text, target=None, **request):
    (tmp_path / "data.csv").write_bytes(text.encode())
    return load(tmp_path / "data.csv", Request(targets=target and [target], **request))


def spectra(count, seed=0):
    random, axis = np.random.default_rng(seed), np.arange(30)
    sugar = random.uniform(1, 9, count)
    curves = sugar[:, None] * np.exp(-((axis - 12) ** 2) / 20) + random.normal(0, 0.2, (count, 30))
    frame = pd.DataFrame(curves, columns=[f"{900 + 2.5 * at}" for at in axis])
    return frame.assign(Sugar=sugar, ethanol=2 * sugar, batch=[f"b{n}" for n in range(count)])


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
        CLEAN.replace("1234.5", '"1,234.5"').replace("-3", "−3"),
        "\ufeff" + CLEAN.replace("\n", "\r\n").upper(),
        "Run 4, March\n\n" + CLEAN.replace("\n3", "\n\n,,,,\n3") + "\n\n",
        "Run 4,,,,\n" + CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace(",", ";").replace(";1.25", ";1,25").replace("1234.5", "1234,5"),
        CLEAN.replace("id,", ","),
        CLEAN.replace("id,", ""),
        CLEAN.replace("id,", "Sample No.,"),
    ],
)
def test_every_spelling_of_a_table_gives_its_values(tmp_path, text):
    dataset = read(tmp_path, text, target="sugar")
    assert dataset.train.images[:, 0, 0].tolist() == VALUES
    assert dataset.train.labels.tolist() == [1.5, 2.5, 0.5]
    assert "Set aside as identifiers" in dataset.notes[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Title\n\n" + CLEAN.replace("2.5", "ND"), r"in row 5 \(index 1\), column 'Sugar'"),
        (CLEAN.replace("1.25", "<0.1"), "'<0.1', not a number, in row 2 .* column '401'"),
        (CLEAN.replace("1234.5", "1,234.5"), "more cells in row 3 .* than in its header"),
        (CLEAN.replace("Sugar", "fat"), "no column 'sugar'. It has id"),
        ('a,b,sugar\n"1,234",2,3\n4,5,6\n', "decimals or thousands"),
        ("a,b,sugar\n", "no rows"),
        ("", "no table"),
    ],
)
def test_a_faulty_table_names_its_fault(tmp_path, text, message):
    with pytest.raises(ea.ExactAugError, match=message):
        read(tmp_path, text, target="sugar")


@pytest.mark.parametrize(
    ("labels", "task", "classes"),
    [
        ("1 2 3 1 2 3", None, ["1", "2", "3"]),
        ("1 2 3 1 2 3", Task.regression, None),
        ("31 45 28 60 52 45", None, None),
        ("0.5 1.5 0.5 1.5 0.5 1.5", Task.classification, ["0.5", "1.5"]),
        ("007 010 007 010 007 010", None, ["007", "010"]),
        ("Cat cat cat a A a", None, ["A", "a", "cat"]),
    ],
)
def test_classes_or_amounts(tmp_path, labels, task, classes):
    rows = "".join(f"0.{at},{label}\n" for at, label in enumerate(labels.split()))
    assert read(tmp_path, "a,label\n" + rows, task=task).classes == classes


def test_a_heading_with_an_exponent_stays_in_its_series(tmp_path):
    text = spectra(4).rename(columns={"900.0": "9.00E+02"}).to_csv(index=False)
    assert read(tmp_path, text, target="Sugar").train.shape == (1, 1, 30)


def test_pixel_columns_are_a_picture(tmp_path):
    pixels = (digits(9)[0].flatten(1) * 255).byte().numpy()
    frame = pd.DataFrame(pixels).add_prefix("pixel").assign(label=np.arange(9) % 3)
    dataset = read(tmp_path, frame.to_csv())
    assert (
        dataset.train.only(np.arange(9)).whole().images.numpy() == pixels.reshape(9, 1, 8, 8)
    ).all()


@pytest.mark.slow
def test_a_regression_from_fit_to_report(run):
    train, test = spectra(40), spectra(15, seed=1)
    Path("data").mkdir()
    train.to_csv("data/train.csv")
    test[test.columns[::-1]].rename(columns=str.upper).to_csv("data/test.csv", index=False)
    assert "ethanol" in run("fit", "data", "--target", "sugar", "--json", "fit.json")
    figures = json.loads(Path("fit.json").read_text())
    oracle = Ridge(figures["ridge"]).fit(train.iloc[:, :30], train.Sugar).predict(test.iloc[:, :30])
    error = root_mean_squared_error(test.Sugar, oracle)
    assert figures["test_rmse"] == pytest.approx(error)
    chosen = ea.LinearModel.load("model.safetensors").cv_error ** 0.5
    assert figures["cv_interval"][0] < chosen < figures["cv_rmse"]

    assert f"RMSE is {error:.3g}" in run("predict", "model.safetensors", "data/test.csv")
    written = pd.read_csv("predictions.csv")
    assert np.allclose(written[["value", "true_label"]].T, [oracle, test.Sugar])
    test.drop(columns="905.0").to_csv("short.csv")
    assert "905.0" in run("predict", "model.safetensors", "short.csv", fails=True)

    validated = ("data/train.csv", "--target", "Sugar", "--validation", "data/test.csv")
    run("report", *validated, "--json", "report.json", "--model", "model.safetensors")
    baseline = json.loads(Path("report.json").read_text())["baseline"]
    assert baseline["cv_interval"][0] < error < baseline["cv_interval"][1]
    assert "Predicted against true" in Path("report.html").read_text("utf-8")


def test_real_labels_in_arrays_and_a_long_signal(run):
    signals = np.random.default_rng(0).normal(size=(12, 8000))
    np.savez("data.npz", x=signals, y=signals[:, 0])
    run("fit", "data.npz", "--json", "fit.json")
    assert json.loads(Path("fit.json").read_text())["task"] == "regression"


@pytest.mark.slow
def test_classes_in_a_table_and_their_mistakes(run):
    for name, frame in (("train", spectra(40)), ("test", spectra(30, seed=1))):
        kinds = np.where(frame.Sugar + np.resize([2, -2], len(frame)) > 5, "=sweet", "<i>dry")
        frame.assign(kind=kinds).to_csv(f"{name}.csv")
    options = ("--target", "KIND", "--features", "patches", "--views", 4)
    run("report", ".", *options, "--augment", "Compose([])", "--json", "report.json")
    assert "patch features of 1 view" in run("fit", ".", *options)
    printed = run("predict", "model.safetensors", "test.csv")
    rows = pd.read_csv("predictions.csv")
    assert set(rows.true_label) == {"'=sweet", "<i>dry"}
    assert (rows.label != rows.runner_up).all()
    assert rows.probability.between(0.5, 1).all()
    assert f"{accuracy_score(rows.true_label, rows.label):.1%}" in printed
    page = Path("report.html").read_text("utf-8")
    shown = [int(count or 0) for count in re.findall(r'--share: [\d.]+">(\d*)<', page)]
    expected = confusion_matrix(rows.true_label, rows.label, labels=["<i>dry", "'=sweet"])
    assert shown == expected.ravel().tolist()
    assert "<i>" not in page
    assert "Fitted weights" not in page
    assert json.loads(Path("report.json").read_text())["features"] == "patches"


@pytest.mark.parametrize("pipeline", ["GaussianNoise(0.1)", "Translate(1), Normalize(1, 2)"])
def test_the_test_figure_on_features_is_what_predict_gets(run, pipeline):
    spectra(12).to_csv("train.csv")
    spectra(8, seed=1).to_csv("test.csv")
    options = ("--features", "patches", "--views", 3, "--augment", pipeline, "--json", "fit.json")
    run("fit", ".", "--target", "Sugar", *options)
    run("predict", "model.safetensors", "test.csv")
    rows, figures = pd.read_csv("predictions.csv"), json.loads(Path("fit.json").read_text())
    assert figures["test_rmse"] == pytest.approx(
        root_mean_squared_error(rows.true_label, rows.value)
    )


@pytest.fixture
def pictures(tmp_path):
    (tmp_path / "flat").mkdir()
    for name in ("001.png", "b.PNG", "c.jpg", "spare.png"):
        Image.new("L", (4, 4)).save(tmp_path / "flat" / name)

    def labelled(text):
        (tmp_path / "labels.csv").write_text(text)
        return load(tmp_path / "flat", Request(labels=tmp_path / "labels.csv"))

    return labelled


@pytest.mark.parametrize(
    "text",
    [
        "file,label\n001.png,cat\nb.PNG,dog\nc.jpg,cat\ngone.png,dog\n",
        "Details,\nfile,label\n001.png,cat\nb.PNG,dog\nc.jpg,cat\ngone.png,dog\n",
        "Pets,Values,\nfile,patient,kind\n1,7,cat\nb,8,dog\nc,9,cat\ngone,6,dog\n",
        "001.png,cat\nb.png,dog\nc.jpg,cat\ngone.png,dog\n",
        "Pets;\n\nSpecies;Image\ncat;1\ndog;B\n;\nCat;c\ndog;gone\n",
        ",path,kind\n0,C:\\flat\\001.png,cat\n1,flat/b.png,dog\n2,./c.jpeg,cat\n3,gone,dog\n",
    ],
)
def test_labels_for_a_flat_folder(pictures, text):
    dataset = pictures(text)
    assert dataset.train.names == ["001.png", "b.PNG", "c.jpg"]
    assert [dataset.classes[at] for at in dataset.train.labels] == ["cat", "dog", "cat"]
    assert all(name in " ".join(dataset.notes) for name in ("gone", "spare.png"))


def test_labels_that_contradict_or_name_nothing(pictures):
    with pytest.raises(ea.ExactAugError, match=r"Rows 2 and 3 .* different labels"):
        pictures("file,label\nb,cat\nb.png,dog\n")
    with pytest.raises(ea.ExactAugError, match="No column"):
        pictures("file,label\nx,cat\ny,dog\n")


@pytest.fixture
def measurements(tmp_path):
    random = np.random.default_rng(0)
    values = random.uniform([1, 0, 100, 7], [9, 0.01, 900, 7], (120, 4))
    frame = pd.DataFrame(values, columns=["length", "width", "weight", "constant"])
    frame["price"] = values @ [3, 2000, 0.01, 0] + random.normal(0, 0.5, 120)
    frame[:80].to_csv(tmp_path / "known.csv", index=False)
    frame[80:].to_csv(tmp_path / "new.csv", index=False)
    return values, frame["price"].to_numpy()


@pytest.mark.parametrize("extra", [[], ["--validation", "new.csv"]])
def test_columns_of_unlike_scales_are_fitted_as_standardised_ones(run, measurements, extra):
    values, price = measurements
    assert "standardised for the fit" in run("fit", "known.csv", "--target", "price", *extra)
    run("predict", "model.safetensors", "new.csv")
    ridge = ea.LinearModel.load("model.safetensors").ridge
    oracle = make_pipeline(StandardScaler(), Ridge(ridge)).fit(values[:80], price[:80])
    predicted = pd.read_csv("predictions.csv")["value"]
    np.testing.assert_allclose(predicted, oracle.predict(values[80:]), rtol=1e-7)
    assert root_mean_squared_error(price[80:], predicted) < 0.7


def test_unlike_scales_count_alike_under_an_augmentation(run, measurements):
    values, price = measurements
    run("fit", "known.csv", "--target", "price", "--augment", "GaussianNoise(0.1)")
    model = ea.LinearModel.load("model.safetensors")
    # Noise is a ridge of its variance for each sample.
    oracle = make_pipeline(StandardScaler(), Ridge(model.ridge + 80 * 0.1**2))
    expected = oracle.fit(values[:80], price[:80]).predict(values[80:])
    run("predict", "model.safetensors", "new.csv")
    np.testing.assert_allclose(pd.read_csv("predictions.csv").value, expected, rtol=1e-6)
    np.testing.assert_allclose(model.predict(values[80:, None, None])[:, 0], expected, rtol=1e-6)


def test_tune_and_report_standardise_too(run, measurements, monkeypatch):
    for name in ("render", "render_tuning"):
        monkeypatch.setattr(f"exactaug._cli.report.page.{name}", lambda *_: "")
    options = ("known.csv", "--target", "price", "--features", "pixels")
    run("tune", *options, "--space", "GaussianNoise(0.1)")
    run("predict", "model.safetensors", "new.csv")
    rows = pd.read_csv("predictions.csv")
    assert root_mean_squared_error(rows.true_label, rows.value) < 0.7
    subject = ("--model", "model.safetensors", "--augment", "GaussianNoise(0.001)")
    run("report", *options, *subject, "--out", "other.html", "--json", "report.json")
    figures = json.loads(Path("report.json").read_text())
    assert figures["baseline"]["cv_rmse"] < 0.7
    assert np.mean(figures["policies"][0]["model"]["loss_mean"]) < 0.7**2


def test_unlike_scales_can_be_resized(run, measurements):
    run("fit", "known.csv", "--target", "price", "--size", 3)
    assert ea.LinearModel.load("model.safetensors").input_shape == (1, 1, 3)


@pytest.mark.parametrize(
    ("names", "is_smooth", "is_signal"),
    [(range(900, 930), False, True), (range(1, 31), True, True), (range(1, 31), False, False)],
)
def test_a_signal_keeps_its_quiet_parts_quiet(tmp_path, names, is_smooth, is_signal):
    values = np.random.default_rng(0).normal(size=(20, 30))
    values = (values.cumsum(1) if is_smooth else values) * [0.001, *[1] * 29]
    frame = pd.DataFrame(values, columns=names).add_prefix("x_").assign(y=values[:, 1])
    standardise(dataset := read(tmp_path, frame.to_csv(index=False)), None)
    assert (dataset.train.standard is None) == is_signal


@pytest.mark.parametrize("data", ["photos", "photos/a.png"])
def test_a_model_of_a_table_refuses_pictures(run, measurements, data):
    Path("photos").mkdir()
    Image.new("RGB", (8, 8)).save("photos/a.png")
    run("fit", "known.csv", "--target", "price")
    assert "columns length, width" in run("predict", "model.safetensors", data, fails=True)
