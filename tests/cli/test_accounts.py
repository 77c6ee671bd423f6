"""Every sample is accounted for, and the figures are scikit-learn's on the same folds."""

import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn import metrics
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.model_selection import GroupKFold, PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline

import exactaug as ea

pytestmark = pytest.mark.on_pixels


@pytest.fixture
def fitted(run, tmp_path):
    def fit(data, *options, command="fit"):
        figures, samples = tmp_path / "figures.json", tmp_path / "samples.csv"
        run(command, data, "--json", figures, "--samples", samples, *options)
        return json.loads(figures.read_text()), pd.read_csv(
            samples, keep_default_na=False, na_values=[""]
        )

    return fit


def spectra(subjects=40, each=3, signal=0.25, seed=0):
    random = np.random.default_rng(seed)
    who = np.arange(subjects).repeat(each)
    values = random.normal(size=(subjects, 60))[who] + signal * (who % 2)[:, None]
    values += random.normal(0, 0.6, values.shape)
    frame = pd.DataFrame(values, columns=range(900, 1500, 10))
    return frame.assign(who=[f"W{each}" for each in who], label=np.array(["a", "b"])[who % 2])


@pytest.mark.slow
def test_a_grouped_table_agrees_with_group_k_fold(fitted, tmp_path):
    frame = spectra(signal=0.4)
    frame.to_csv(tmp_path / "t.csv", index=False)
    figures, samples = fitted(tmp_path / "t.csv")
    assert [*samples] == [
        *("index", "split", "fold", "group", "copy_of"),
        *("label", "predicted", "probability", "left_out"),
    ]
    assert samples["index"].tolist() == list(range(120))
    assert (samples.group.tolist(), samples.label.tolist()) == ([*frame.who], [*frame.label])
    assert samples.groupby("group").fold.nunique().max() == 1
    assert figures["cv_accuracy"] == pytest.approx((samples.label == samples.predicted).mean())
    of_b = samples.probability.where(samples.predicted == "b", 1 - samples.probability)
    assert figures["cv_auc"] == pytest.approx(metrics.roc_auc_score(frame.label, of_b), abs=1e-3)
    values, peer = frame.iloc[:, :60].to_numpy(), RidgeClassifier(figures["ridge"])
    expected = cross_val_predict(peer, values, frame.label, groups=frame.who, cv=GroupKFold(5))
    assert figures["cv_accuracy"] == pytest.approx((expected == frame.label).mean(), abs=0.06)
    assert fitted(tmp_path / "t.csv", "--groups", "none")[0]["cv_accuracy"] > figures["cv_accuracy"]


@pytest.mark.slow
def test_a_folder_with_saved_augmentations_is_grouped_by_its_sources(fitted, tmp_path):
    random = np.random.default_rng(0)
    sources = {}
    for source in range(16):
        blotches = random.integers(256, size=(9, 9), dtype=np.uint8)
        scene = Image.fromarray(blotches).resize((36, 36), Image.BICUBIC)
        for copy in (scene, scene.rotate(12, Image.BILINEAR), scene.crop((2, 3, 34, 35))):
            name = f"{'ab'[source % 2]}/{random.integers(10**9)}.png"
            (tmp_path / "p" / name).parent.mkdir(parents=True, exist_ok=True)
            copy.save(tmp_path / "p" / name)
            sources[name] = source
    (tmp_path / "p/a/broken.png").write_bytes(b"no picture")
    scene.save(tmp_path / "p/loose.png")
    figures, samples = fitted(tmp_path / "p", "--skip-broken")
    assert figures["left_out_counts"] == {"outside the class folders in use": 1, "unreadable": 1}
    assert sorted(samples.file[samples.left_out.notna()]) == ["a/broken.png", "loose.png"]
    used = samples[samples.left_out.isna()].assign(source=lambda it: it.file.map(sources))
    assert figures["group_count"] == len(used.groupby(["source", "group", "fold"])) == 16
    copies = used.dropna(subset="copy_of")
    assert (len(copies), copies.copy_of.map(sources).tolist()) == (32, copies.source.tolist())
    assert fitted(tmp_path / "p", "--skip-broken", "--copies", "exact")[0]["group_count"] == 48
    assert fitted(tmp_path / "p", "--skip-broken", "--size", 8)[0]["group_count"] == 16


def test_empty_cells_get_the_medians_of_the_training_fold(fitted, run, tmp_path):
    random = np.random.default_rng(0)
    values = random.normal(size=(300, 3))
    amounts = values @ [1, 2, -1] + random.normal(0, 0.1, 300)
    values[[7, 90, 200], [0, 1, 1]] = np.nan
    pd.DataFrame(values, columns=[*"uvw"]).assign(y=amounts).to_csv(tmp_path / "t.csv", index=False)
    figures, samples = fitted(tmp_path / "t.csv", "--out", tmp_path / "model")
    assert any("3 empty cells, in u, v" in note for note in figures["notes"])
    peer = make_pipeline(SimpleImputer(strategy="median"), Ridge(figures["ridge"]))
    expected = cross_val_predict(peer, values, amounts, cv=PredefinedSplit(samples.fold))
    assert np.abs(samples.predicted - expected).max() < 0.01
    assert figures["cv_r2"] == pytest.approx(metrics.r2_score(amounts, samples.predicted))
    run("predict", tmp_path / "model", tmp_path / "t.csv", "--out", tmp_path / "p.csv")
    filled = np.where(np.isnan(values), np.nanmedian(values, 0), values)
    expected = ea.LinearModel.load(tmp_path / "model").predict(filled[:, None, None])
    np.testing.assert_allclose(pd.read_csv(tmp_path / "p.csv").value, expected[:, 0], atol=1e-6)


@pytest.mark.slow
def test_rows_keep_one_number_whoever_is_left_out(fitted, run, tmp_path):
    train, test = spectra(each=1, signal=3), spectra(10, 1, 3, seed=1)
    train.loc[[3, 7], "label"] = ""
    train.loc[20, "label"] = "b"
    test.iloc[4] = train.iloc[30]
    for name, frame in (("train", train), ("test", test)):
        (tmp_path / "d").mkdir(exist_ok=True)
        frame.drop(columns="who").to_csv(tmp_path / "d" / f"{name}.csv", index=False)
    figures, samples = fitted(tmp_path / "d", "--out", tmp_path / "model")
    assert figures["suspects"][0]["index"] == 20
    assert figures["test_auc"] == 1
    out = samples.dropna(subset="left_out")
    assert [*zip(out.split, out["index"], strict=True)] == [("train", 3), ("train", 7), ("test", 4)]
    assert out.copy_of.tolist()[2] == "train 30"
    assert samples.predicted.notna().tolist() == samples.left_out.isna().tolist()
    run("report", tmp_path / "d")
    assert "right. Left out: 3 rows (no label: 2; a copy" in (tmp_path / "report.html").read_text()
    run("predict", tmp_path / "model", tmp_path / "d/train.csv", "--out", tmp_path / "p.csv")
    assert pd.read_csv(tmp_path / "p.csv")["index"].tolist() == list(range(40))


@pytest.mark.slow
@pytest.mark.parametrize("has_identifiers", [False, True])
def test_both_figures_are_given_for_look_alikes(has_identifiers, fitted, tmp_path):
    frame = spectra(20, 4, signal=0)
    frame.iloc[:, :60] = (
        frame.iloc[:, :60].groupby(frame.who).transform("mean") + frame.iloc[:, :60] / 50
    )
    frame["who"] = [f"specimen {row}" for row in range(80)]
    frame.drop(columns=[] if has_identifiers else "who").to_csv(tmp_path / "t.csv", index=False)
    figures, _ = fitted(tmp_path / "t.csv")
    both = figures["cv_accuracy"], figures["other_cv"]
    together, apart = both[::-1] if has_identifiers else both
    assert together < 0.75 < 0.95 < apart
    assert any(f"{both[1]:.1%}" in note for note in figures["notes"])
    assert fitted(tmp_path / "t.csv", "--copies", "exact")[0]["cv_accuracy"] == apart
    options = "--space", "Translate(1)", "--features", "pixels"
    assert fitted(tmp_path / "t.csv", *options, command="tune")[0]["other_cv"] == both[1]


@pytest.mark.slow
def test_tune_marks_the_samples_that_it_set_aside(fitted, tmp_path):
    spectra(20).to_csv(tmp_path / "t.csv", index=False)
    options = "--space", "Translate(1)", "--features", "pixels"
    figures, samples = fitted(tmp_path / "t.csv", *options, command="tune")
    tested = samples[samples.split == "test"]
    assert (len(samples), len(tested), tested.group.nunique()) == (60, 12, 4)
    assert figures["test_accuracy"] == pytest.approx((tested.label == tested.predicted).mean())
    assert samples.left_out.isna().all()
