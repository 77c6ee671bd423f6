"""The command, end to end."""

import csv
import json
import os
import re
import shutil

import numpy as np
import pytest
from PIL import Image
from sklearn.linear_model import RidgeClassifier
from support import RESNET, digits, shared

import exactaug as ea
from exactaug._cli.commands import main
from exactaug._linear.holdout import shuffled

pytestmark = pytest.mark.on_pixels

CLASSES = ["<b>zero", "=1+1", "two é"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("digits")
    for row, (image, label) in enumerate(zip(*digits(400), strict=True)):
        if label < 3:
            place = root / ("train" if row < 250 else "test") / CLASSES[label]
            place.mkdir(parents=True, exist_ok=True)
            Image.fromarray((image[0] * 255).byte().numpy()).save(place / f"{row:03}.png")
    return root


def table(path):
    with open(path, encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.slow
def test_fit_picks_the_best_pipeline_and_predict_agrees_with_it(run, folder, tmp_path):
    pipelines = ("--augment", "Translate(0.5)", "--augment", "Rotate90(), Translate(5)")
    printed = run("fit", folder, *pipelines, "--out", "model.safetensors", "--json", "fit.json")
    figures = json.loads((tmp_path / "fit.json").read_text(encoding="utf-8"))
    assert (figures["train_count"], figures["classes"]) == (
        len([*folder.glob("train/*/*")]),
        CLASSES,
    )
    assert len(figures["policies"]) == 3
    assert figures["cv_accuracy"] > figures["policies"][2]["cv_accuracy"]
    assert re.search(rf"\* +{re.escape(figures['augment'])}", printed)

    run("predict", "model.safetensors", folder / "test")
    rows = table("predictions.csv")
    assert list(rows[0]) == [
        "file",
        "label",
        "score",
        "probability",
        "runner_up",
        "true_label",
        "unfamiliar",
    ]
    assert {row["label"] for row in rows} == {"<b>zero", "'=1+1", "two é"}
    right = np.mean([row["file"].split("/")[0] == row["label"] for row in rows])
    assert right == pytest.approx(figures["test_accuracy"])
    assert right == np.mean([row["true_label"] == row["label"] for row in rows])

    def flat(split):
        paths = sorted(folder.glob(f"{split}/*/*"))
        return [np.ravel(Image.open(path)) / 255 for path in paths], [p.parent.name for p in paths]

    baseline = figures["policies"][0]
    expected = RidgeClassifier(baseline["ridge"]).fit(*flat("train")).score(*flat("test"))
    assert baseline["test_accuracy"] == pytest.approx(expected)


def test_fit_says_what_it_read_and_when_it_learnt_nothing(run, folder, tmp_path):
    noise = np.random.default_rng(0).random((60, 4, 4))
    np.savez(tmp_path / "noise.npz", x=noise, y=["rare", "common", "common"] * 20)
    printed = run("fit", "noise.npz", "--out", "model.safetensors")
    assert "60 images, in 2 classes: common, rare." in printed
    assert "always answering common, which gets 67% right" in printed
    assert "always answering" not in run("fit", folder, "--out", "model.safetensors")


@pytest.mark.slow
def test_an_untidy_folder_predicts_what_its_clean_twin_does(run, folder, tmp_path):
    run("fit", folder, "--augment", "Rotate(10)", "--out", "model")
    clean, untidy = folder / "test" / CLASSES[2], tmp_path / "untidy"
    untidy.mkdir()
    (untidy / "._001.png").write_text("litter")
    for number, path in enumerate(sorted(clean.iterdir())):
        mode, suffix = [("RGBA", "PNG"), ("P", "Gif"), ("CMYK", "tiff")][number % 3]
        Image.open(path).convert(mode).save(untidy / f"{path.stem} ü.{suffix}")
    for name, data in (("clean", clean), ("untidy.csv", untidy), ("one", min(clean.iterdir()))):
        run("predict", "model", data, "--out", name, "--views", 4)
    scores = [[row["score"] for row in table(name)] for name in ("clean", "untidy.csv", "one")]
    assert scores[0] == scores[1]
    assert scores[0][:1] == scores[2]


def test_the_command_fits_what_the_library_does(run, tmp_path):
    images, labels = digits(300)
    np.savez("data.npz", x=images.numpy(), y=labels.numpy())
    run("fit", "data.npz", "--augment", "Translate(1), CutMix()", "--out", "model")
    model = ea.LinearModel.load("model")
    expected = ea.fit_linear("Translate(1), CutMix()", images, labels, ridge=model.ridge)
    assert np.allclose(model.weight, expected.weight, rtol=0, atol=1e-9)
    run("predict", "model", "data.npz")
    assert [int(row["label"]) for row in table("predictions.csv")] == expected(images).argmax(
        1
    ).tolist()


def test_a_broken_image_stops_the_run_unless_it_is_skipped(run, folder, tmp_path):
    shutil.copytree(folder, "data")
    broken = tmp_path / "data" / "test" / CLASSES[0] / "cut.png"
    broken.write_bytes(min(broken.parent.iterdir()).read_bytes()[:60])
    (tmp_path / "model").write_text("old")
    assert "cut.png" in run("fit", "data", "--out", "model", "--json", "fit.json", fails=True)
    assert (tmp_path / "model").read_text() == "old"
    assert sorted(os.listdir()) == ["data", "model"]
    assert "cut.png" in run("fit", "data", "--out", "model", "--skip-broken")


@pytest.mark.slow
def test_ctrl_c_leaves_the_old_output(run, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    (tmp_path / "report.html").write_text("old")
    monkeypatch.setattr(os, "fsync", interrupt)
    assert main(["report", "--limit", "50", "--out", "report.html"]) == 130
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["report", "missing.npz"], "missing.npz does not exist"),
        (["report", "cut.npz"], "truncated"),
        (["report", "nan.npz"], "NaN"),
        (["report", "short.npz"], "20 train images but 19 labels"),
        (["report", "--augment", "Rotat(15)"], "Did you mean Rotate"),
        (["report", "--augment", "Rotate((9, 1))"], "reversed"),
        (["report", "--augment", "Crop(99)"], "Crop"),
        (["report", "--size", "0"], "--size"),
        (["report", "--out", "nowhere/report.html"], "does not exist"),
        (["fit", "good.npz", "--out", "good.npz"], "would replace"),
        (["fit", "good.npz", "--features", "patches", "--backbone", "resnet18"], "not both"),
        (["fit", "good.npz", "--target", "y"], "is no table"),
        (["fit"], "Missing argument"),
        (["predict", "good.npz", "good.npz"], "not a saved model"),
    ],
)
def test_bad_input_gets_one_line(run, tmp_path, arguments, message):
    images, labels = (part.numpy() for part in digits(20))
    np.savez("good.npz", x=images, y=labels)
    np.savez("nan.npz", x=images * np.nan, y=labels)
    np.savez("short.npz", x=images, y=labels[1:])
    (tmp_path / "cut.npz").write_bytes((tmp_path / "good.npz").read_bytes()[:999])
    assert message in run(*arguments, fails=True)


@pytest.mark.slow
def test_a_backbone_and_a_network_on_photographs(run, tmp_path, resnet_folder):
    common = (shared("flowers"), "--size", 64, "--augment", "HorizontalFlip()")
    run(
        "fit",
        *common,
        "--limit",
        100,
        "--backbone",
        resnet_folder,
        "--out",
        "model",
        "--json",
        "fit.json",
    )
    assert json.loads((tmp_path / "fit.json").read_text())["cv_accuracy"] > 0.4
    run("predict", "model", shared("exif_orientation"))
    # It is no flower, and each file bears its own numeral, so the first two classes may tie.
    rows = table("predictions.csv")
    assert len({frozenset((row["label"], row["runner_up"])) for row in rows}) == 1
    assert np.ptp([float(row["score"]) for row in rows]) < 0.05
    run("report", *common, "--limit", 10, "--model", RESNET, "--json", "report.json")
    figures = json.loads((tmp_path / "report.json").read_text())["policies"][0]["model"]
    pairs = zip(figures["alignment"], figures["is_linear"], strict=True)
    assert all(0 < value <= 1 if applies else value is None for value, applies in pairs)
    assert figures["fragility"]["worst"][0]["image"].endswith(".jpg")


@pytest.mark.slow
@pytest.mark.on_pixels
def test_a_report_on_a_model_opens_on_what_it_is_fragile_to(run, tmp_path):
    images, labels = digits(300)
    np.savez("digits.npz", images=images.numpy(), labels=labels.numpy())
    run("fit", "digits.npz", "--out", "model.safetensors")
    options = "--model", "model.safetensors", "--json", "report.json"
    text = "Brightness(0.1), Rotate(60), MixUp()"
    printed = run("report", "digits.npz", "--augment", text, *options)
    assert "is most fragile to Rotate(60)" in printed
    page = (tmp_path / "report.html").read_text("utf-8")
    assert page.split("<h2>")[1].startswith("What is model.safetensors fragile to?")
    figures = json.loads((tmp_path / "report.json").read_text())["policies"][0]["model"]
    brightness, rotation = figures["fragility"]["stages"]
    assert brightness["flip_rate"] < 0.02 < 0.3 < rotation["flip_rate"]
    assert -40 < rotation["onset"][0] < -5 < 5 < rotation["onset"][1] < 40


def test_normalising_in_front_of_a_backbone_is_refused(resnet_folder):
    with pytest.raises(ea.ExactAugError, match="Leave Normalize out"):
        ea.fit_linear("Normalize(0.5, 0.25)", *digits(10), features=resnet_folder, ridge=1)


@pytest.mark.slow
def test_the_reports_eigenvalues_are_those_of_the_first_images_among_all_their_partners(run):
    images = digits(9)[0]
    np.save("x.npy", images.numpy())
    run("report", "x.npy", "--augment", "MixUp()", "--json", "report.json")
    with open("report.json", encoding="utf-8") as file:
        shown = json.load(file)["policies"][0]["moments"]["eigenvalues"]
    found = ea.moments("MixUp()", images[shuffled(9, None, None)])
    assert np.allclose(shown, found.eigen(32)[0][:4])
    assert [len(part) for part in found.eigen(2, first=3)] == [3, 3]


@pytest.mark.slow
def test_the_report_in_a_browser(run, folder, tmp_path):
    run("fit", folder, "--out", "model")
    pipelines = ("--augment", "Rotate(15), CutMix(alpha=1)", "--augment", "Translate(1)")
    printed = run("report", folder, *pipelines, "--model", "model", "--json", "report.json")
    figures = json.loads((tmp_path / "report.json").read_text(encoding="utf-8"))
    moments = figures["policies"][1]["moments"]
    predicted = moments["one_draw_error"] / np.sqrt(moments["sample_counts"])
    assert moments["exact"]
    assert np.allclose(moments["sampling_errors"], predicted, rtol=0.3)

    chromium = shutil.which("chromium") or pytest.skip("needs chromium on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page, fetched = playwright.chromium.launch(executable_path=chromium).new_page(), []
        page.on("request", lambda request: fetched.append(request.url.partition(":")[0]))
        for width in (1280, 360):
            page.set_viewport_size({"width": width, "height": 800})
            page.goto((tmp_path / "report.html").as_uri())
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert set(fetched) <= {"file", "data"}
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert page.locator("figure").count() == page.locator("figcaption p").count() == 20
        assert page.locator("b").count() == 0
        text = page.inner_text("body")
        assert "<b>zero" in text
        assert printed.splitlines()[0] == page.locator(".finding strong").first.inner_text()
        assert f"{figures['baseline']['test_accuracy']:.1%}" in text
