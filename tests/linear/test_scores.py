"""Figures come from samples that chose nothing, and their intervals hold."""

import json
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.stats import binomtest
from sklearn.linear_model import Ridge
from sklearn.metrics import recall_score

import exactaug as ea
from exactaug._linear.comparison import Comparison, best
from exactaug._linear.holdout import dealt, separated
from exactaug._linear.samples import TensorSamples
from exactaug._linear.scores import Answers, Score


def score_of(truth, predicted, groups=None):
    truth, predicted, rows = torch.tensor(truth), torch.tensor(predicted), torch.arange(len(truth))
    answers = Answers(rows, truth, predicted, rows, rows, rows, groups)
    return Score.of(answers, answers)


@pytest.mark.parametrize(("right", "count"), [(10, 10), (0, 10), (7, 10), (180, 200)])
def test_an_accuracy_has_the_exact_interval_of_its_groups(right, count):
    hits, expected = (np.arange(count) < right) * 1, binomtest(right, count).proportion_ci()
    assert score_of(hits, 0 * hits + 1).interval == pytest.approx(expected)
    hits, groups = hits.repeat(4), torch.arange(4 * count) // 4
    assert score_of(hits, 0 * hits + 1, groups).interval == pytest.approx(expected)


@pytest.mark.parametrize("each", [1, 5])
def test_the_interval_of_an_error_holds_at_ten_groups(each):
    random, groups = np.random.default_rng(0), torch.arange(10 * each) // each
    errors = random.normal(size=(400, 10)).repeat(each, 1)
    ends = np.array([score_of(own, 0 * own, groups).interval for own in errors])
    assert ((ends[:, 0] < 1) & (ends[:, 1] > 1)).mean() > 0.95 - 2 * 0.011


def test_pipeline_and_ridge_are_chosen_without_the_fold_that_they_answer():
    random = np.random.default_rng(1)
    rows = random.normal(size=(30, 6))
    amounts = rows[:, 0] + 0.3 * rows[:, -1] + random.normal(size=30)
    train = separated(TensorSamples("", rows[:, None, None], amounts), None, None, print).train
    pipelines = {"plain": ea.Compose([]), "flip": ea.HorizontalFlip()}
    trials = (
        Comparison(train, None, None, None, None, 16, print).outcome(pipelines, chooses=True).trials
    )

    def predicted(flips, fitted, asked):
        """(rows, penalties), on the grid of penalties in units of the mean eigenvalue."""
        x = np.vstack([rows, rows[:, ::-1] if flips else rows])
        ridges, twice = 2 * 30 * x.var(0).mean() * np.logspace(-6, 4, 61), np.tile(fitted, 2)
        y = np.tile(amounts[:, None], (2, 61))
        return Ridge(ridges).fit(x[twice], y[twice]).predict(rows[asked])

    folds, answers = dealt(np.zeros(30, int), np.arange(30)).numpy(), np.zeros(30)
    for fold in range(5):
        errors = np.zeros((2, 61))
        for flips, other in product(range(2), set(range(5)) - {fold}):
            found = predicted(flips, (folds != fold) & (folds != other), folds == other)
            errors[flips] += np.square(found - amounts[folds == other, None]).sum(0)
        flips, place = np.unravel_index(errors.argmin(), errors.shape)
        answers[folds == fold] = predicted(flips, folds != fold, folds == fold)[:, place]
    assert best(trials).answers.predicted.numpy() == pytest.approx(answers)
    assert best(trials).held_out.value == pytest.approx(np.sqrt(np.mean((answers - amounts) ** 2)))


def test_the_command_tells_of_copies_small_classes_and_recall(run):
    random = np.random.default_rng(0)
    y = np.repeat(["big", "rare", "typo"], [60, 10, 1])
    x, new = (random.normal(size=(n, 4, 4)) for n in (71, 70))
    x[60:70] += 0.4
    new[60:] += 0.4
    train = {"x_train": np.concatenate([x, x[:9]]), "y_train": np.append(y, y[:9])}
    np.savez("d.npz", **train, x_test=np.concatenate([new, x[:5]]), y_test=np.append(y[:70], y[:5]))
    printed = run("fit", "d.npz", "--balanced", "--json", "fit.json")
    found = json.loads(Path("fit.json").read_text())
    assert (found["group_count"], found["test_count"]) == (71, 70)
    for said in (
        "the 80 come from 71 recordings",
        "5 of the 75 test samples",
        "'typo'",
        "Recall on the test",
    ):
        assert said in printed
    np.save("new.npy", new)
    run("predict", "model.safetensors", "new.npy")
    labels = np.loadtxt("predictions.csv", str, delimiter=",", skiprows=1, usecols=1)
    big, rare = recall_score(y[:70], labels, labels=["big", "rare"], average=None)
    assert found["recall"] == pytest.approx({"big": big, "rare": rare, "typo": None})
    exact = binomtest(int((labels == y[:70]).sum()), 70).proportion_ci()
    assert found["test_interval"] == pytest.approx(exact)


@pytest.mark.slow
def test_one_sample_of_each_class_gives_a_model_and_no_figure(run):
    np.savez("d.npz", x=np.random.default_rng(0).random((6, 4, 4)), y=list("abcdef"))
    for command in ("fit", "tune", "report"):
        run(command, "d.npz", "--features", "pixels", "--json", "f.json")
        assert json.loads(Path("f.json").read_text())["policies"][0]["cv_accuracy"] is None


def test_validation_reads_only_its_own_folder(run):
    random = np.random.default_rng(0)
    for (split, count), name in product({"train": 6, "val": 3, "test": 2}.items(), "ab"):
        (folder := Path("data", split, name)).mkdir(parents=True)
        for number in range(count):
            Image.fromarray(random.integers(0, 256, (4, 4), np.uint8)).save(
                folder / f"{number}.png"
            )
    run("fit", "data", "--validation", "data", "--json", "f.json")
    found = json.loads(Path("f.json").read_text())
    assert (found["validation_count"], found["test_count"]) == (6, 4)
