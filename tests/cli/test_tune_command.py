"""`exactaug tune`, end to end."""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn.linear_model import Ridge

import exactaug as ea
from exactaug._cli import study
from exactaug._cli.commands import main
from exactaug._core import progress
from exactaug._linear.tuning import tune as tuning

FLIPS = ("--space", "HorizontalFlip(), VerticalFlip()", "--features", "pixels")


def bars(count, seed, sides=(0, 3)):
    """The class is whether a spot lies at the top or at the bottom, on either side."""
    random = np.random.default_rng(seed)
    images, labels = random.normal(0, 0.3, (count, 4, 4)), np.arange(count) % 2
    images[np.arange(count), 3 * labels, random.choice(sides, count)] += 1
    return images, labels


def figures():
    return json.loads(Path("tune.json").read_text())


@pytest.fixture
def searched(monkeypatch):
    """The images that each search is given to train and to choose on."""
    seen, search = [], tuning.search

    def watched(space, data, validation, *others):
        seen.append(torch.cat([each.images for each in (data, validation) if each]))
        return search(space, data, validation, *others)

    monkeypatch.setattr(tuning, "search", watched)
    return seen


@pytest.mark.slow
def test_it_finds_the_flip_and_prints_code_for_it(run, searched):
    (x, y), (x_test, y_test) = bars(40, 0, sides=[0]), bars(200, 1)
    np.savez("data.npz", x_train=x, y_train=y, x_test=x_test, y_test=y_test)
    np.savez("real.npz", *bars(60, 2))
    printed = run("tune", "data.npz", *FLIPS, "--validation", "real.npz", "--json", "tune.json")
    found, model, code = figures(), ea.LinearModel.load("model.safetensors"), {}
    exec(printed[printed.index("import exactaug") : printed.index("Wrote")], code)
    assert found["augment"] == repr(model.aug) == "Compose([HorizontalFlip()])"
    assert repr(code["aug"]) == found["augment_for_networks"]
    assert "HorizontalFlip" in found["augment_for_networks"]
    assert "VerticalFlip" not in found["augment_for_networks"]
    assert len(searched[0]) == 40 + 60

    chosen = "--augment", found["augment"], "--features", "pixels"
    run("fit", "data.npz", *chosen, "--validation", "real.npz", "--json", "f")
    fitted = json.loads(Path("f").read_text())
    same = [name for name in fitted if not name.startswith(("notes", "policies", "cv_"))]
    assert [found[name] for name in same] == [fitted[name] for name in same]
    assert found["cv_accuracy"] is None  # every validation sample took part in the search
    assert found["test_gain"] > found["test_gain_margin"]
    page = Path("report.html").read_text("utf-8")
    assert "ea.HorizontalFlip()" in page
    assert page.count("<strong>vertical flip</strong><span>left out: raises the error") == 1
    assert page.count('role="img"') == len(found["curves"] + found["network_curves"])


@pytest.mark.slow
def test_without_a_test_set_its_figure_is_of_samples_that_the_search_never_saw(
    run, searched, monkeypatch
):
    ridges = []

    def watched(*arguments, **options):
        ridges.append((found := ea.tune(*arguments, **options)).trials[0].model.ridge)
        return found

    monkeypatch.setattr(study, "tune", watched)
    signals = np.random.default_rng(0).normal(size=(60, 6))
    amounts = signals[:, 0] + 0.3 * signals[:, 1] ** 2
    pd.DataFrame(signals).add_prefix("at ").assign(amount=amounts).to_csv("a.csv", index=False)
    printed = run("tune", "a.csv", "--target", "amount", *FLIPS, "--json", "tune.json")
    found, model = figures(), ea.LinearModel.load("model.safetensors")
    assert (found["augment"], found["train_count"], found["test_count"]) == ("Compose([])", 60, 12)
    assert "Use no augmentation" in printed

    seen = np.isclose(signals[:, :1], searched[0].flatten(1)[:, 0].numpy(), rtol=1e-12).any(1)
    assert seen.sum() == 48
    (ridge,) = ridges
    errors = Ridge(ridge).fit(signals[seen], amounts[seen]).predict(signals[~seen]) - amounts[~seen]
    assert found["test_rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)))
    assert np.allclose(model.weight[0], Ridge(model.ridge).fit(signals, amounts).coef_)
    assert (model.target, found["ridge"]) == ("amount", model.ridge)


@pytest.mark.slow
def test_validation_data_is_never_the_test_or_the_training_data(run):
    (x, y), (x_test, y_test) = bars(20, 0), bars(20, 1)
    np.savez("data.npz", x_train=x, y_train=y, x_test=x_test, y_test=y_test)
    np.savez("copy.npz", x=x_test, y=y_test)
    run("fit", "data.npz", "--validation", "copy.npz", "--json", "tune.json")
    assert "test_accuracy" not in figures()
    assert "is the training data" in run("tune", "data.npz", "--validation", "data.npz", fails=True)


@pytest.mark.parametrize(
    ("count", "options", "message"),
    [
        (4, (), "tune needs 6"),
        (20, ("--space", "Normalize(0, 1)"), "no strength to learn"),
        (20, ("--space", "MixUp()"), "cannot score"),
        (20, ("--report", "model.safetensors"), "would replace"),
    ],
)
def test_what_cannot_be_tuned_gets_one_line(run, count, options, message):
    np.savez("data.npz", *bars(count, 0))
    assert message in run("tune", "data.npz", *options, fails=True)


def test_ctrl_c_while_it_draws_loses_no_file(run, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    np.savez("data.npz", *bars(20, 0))
    for name in (names := ["model.safetensors", "report.html"]):
        Path(name).write_text("old")
    monkeypatch.setattr("exactaug._cli.report.page.render_tuning", interrupt)
    assert main(["tune", "data.npz", *FLIPS, "--out", names[0], "--report", names[1]]) == 130
    assert [Path(name).read_text() for name in names] == ["old", "old"]
    assert len(os.listdir()) == 3


def test_the_time_left_ignores_a_pause(monkeypatch, capsys):
    now = [0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: now[0])
    with progress.ProgressBar() as bar:
        bar("Searching")
        for done, seconds in enumerate([60, 10, 10], 1):
            now[0] += seconds
            bar("Searching", done, 33)
    assert capsys.readouterr().err.endswith("Searching: 3 of 33, about 5 min left\n")


@pytest.mark.slow
def test_stages_with_no_strength_stay_in_the_baseline(run):
    np.savez("data.npz", *bars(40, 0))
    printed = run("tune", "data.npz", "--space", "Normalize(0, 2), VerticalFlip()", *FLIPS[2:])
    assert "Use Compose([Normalize(0, 2)]) for the saved linear model" in printed


@pytest.mark.slow
def test_it_goes_on_without_broken_pictures_and_warns_of_nothing(run, capsys):
    for row, (image, label) in enumerate(zip(*bars(40, 0), strict=True)):
        Path(f"data/{label}").mkdir(parents=True, exist_ok=True)
        pixels = Image.fromarray((100 * image + 80).clip(0, 255).astype("u1")).resize((16, 16))
        pixels.save(path := Path(f"data/{label}/{row}.png"))
        path.write_bytes(path.read_bytes()[: 70 if row % 7 == 0 else None])
    options = ["--space", "Brightness(0.5), HorizontalFlip()", *FLIPS[2:], "--json", "tune.json"]
    assert main(["tune", "data", *options, "--skip-broken"]) == 0
    assert "warning" not in capsys.readouterr().err
    assert (figures()["train_count"], len(figures()["skipped"])) == (34, 6)
