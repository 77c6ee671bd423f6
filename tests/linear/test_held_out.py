"""Who is held out, and what `fit_linear` and `tune` say of those samples."""

import io
import pickle

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge
from support import digits
from torch.testing import assert_close

import exactaug as ea
from exactaug._linear import designs
from exactaug._linear.holdout import dealt, kept_from_search, shuffled
from exactaug._linear.samples import TensorSamples
from exactaug.sklearn import AugmentedRidgeClassifier

IMAGES, LABELS = digits(160)
TRAIN, TEST = (IMAGES[:60], LABELS[:60]), (IMAGES[60:], LABELS[60:])
SEARCH = {"space": "Translate(0.5)", "features": "pixels"}


@pytest.mark.parametrize("kept_rows", [10, 2000])
@pytest.mark.parametrize("features", [None, torch.sin])
def test_held_out_scores_are_those_of_the_fits_without_each_fold(monkeypatch, kept_rows, features):
    monkeypatch.setattr(designs, "_MOST_SAMPLED_ROWS", kept_rows)
    model = ea.fit_linear(None, IMAGES, LABELS, features=features, keep_held_out=True)
    rows, targets = (features or torch.clone)(IMAGES).flatten(1), torch.eye(10)[LABELS].double()
    for fold in range(5):
        out = dealt(LABELS.numpy(), np.arange(160)) == fold
        expected = Ridge(model.ridge).fit(rows[~out], targets[~out]).predict(rows[out])
        assert_close(model.held_out_scores[out], torch.tensor(expected))


@pytest.mark.parametrize("aug", ["Normalize(0.3, 2), Translate(1), MixUp()", "Rotate(9), Crop(6)"])
def test_held_out_scores_give_the_cross_validated_error(aug):
    model = ea.fit_linear(aug, IMAGES, LABELS, keep_held_out=True)
    error = (model.held_out_scores - torch.eye(10)[LABELS]).square().mean()
    assert float(error) == pytest.approx(model.cv_error, rel=1e-5)


def test_held_out_scores_of_validation_data_and_where_there_are_none():
    model = ea.fit_linear("Translate(1)", *TRAIN, validation=TEST, keep_held_out=True)
    assert_close(model.held_out_scores, model.predict(TEST[0]))
    assert ea.fit_linear(None, *TRAIN).held_out_scores is None
    for data, ridge in ((TRAIN, 1), (([TRAIN],), "auto")):
        with pytest.raises(ea.InvalidArgumentError, match="keep_held_out needs"):
            ea.fit_linear(None, *data, ridge=ridge, keep_held_out=True)


def test_a_known_baseline_is_taken_as_it_is():
    assert ea.fit_linear("Translate(1)", *TRAIN, baseline_cv_error=0.5).baseline_cv_error == 0.5


@pytest.mark.slow
def test_progress_counts_the_samples_and_the_search():
    told = []
    ea.fit_linear(None, *TRAIN, progress=lambda *step: told.append(step))
    assert told == [("Fitting", 0, 60), ("Fitting", 60, 60)]
    ea.tune(*TRAIN, **SEARCH, progress=lambda *step: told.append(step))
    assert ("Searching", 5, 5) in told
    assert told[-1] == ("Fitting with all the data", 60, 60)


@pytest.mark.slow
def test_a_test_set_gives_the_score_and_takes_no_part():
    found, alone = ea.tune(*TRAIN, **SEARCH, test=TEST), ea.tune(*TRAIN, **SEARCH, hold_out=0)
    assert (found.curves, found.held_out, alone.trials) == (alone.curves, 100, [])
    assert torch.equal(found.model.weight, alone.model.weight)
    predicted = found.model.predict(TEST[0]).argmax(1)
    assert torch.equal(found.trials[-1].answers.predicted, predicted)
    assert found.score == (predicted == TEST[1]).double().mean()
    with pytest.raises(ea.DimensionMismatchError, match="test and images differ"):
        ea.tune(*TRAIN, test=(TEST[0][..., :4], TEST[1]))


@pytest.mark.slow
def test_ignored_labels_are_not_scored_as_a_class():
    labels = TEST[1].masked_fill(torch.arange(100) < 30, -100)
    assert ea.tune(*TRAIN, **SEARCH, test=(TEST[0], labels)).held_out == 70


@pytest.mark.slow
@pytest.mark.parametrize("targets", [torch.eye(10)[LABELS], IMAGES.flatten(1)[:, 20:22]])
def test_dense_targets_are_scored_on_the_rows_that_the_trial_names(targets):
    found = ea.tune(IMAGES, targets, **SEARCH)
    trial = found.trials[-1]
    outputs, truth = trial.model.predict(IMAGES[trial.answers.rows]), targets[trial.answers.rows]
    right = (outputs.argmax(1) == truth.argmax(1)).double().mean()
    expected = right if found.model.is_classifier else (outputs - truth).square().mean().sqrt()
    assert (found.score, trial.samples) == (pytest.approx(float(expected)), 128)


def test_every_split_has_the_classes_in_proportion():
    classes = np.repeat([0, 1, 2], [60, 30, 10])
    samples = TensorSamples("images", IMAGES[:100], classes)
    seen, unseen = (each.rows for each in kept_from_search(samples, 0.2))
    assert sorted([*seen, *unseen]) == list(range(100))
    for rows in (unseen, shuffled(100, classes, 20)):
        assert np.bincount(classes[rows]).tolist() == [12, 6, 2]


class PublicOnly(pickle.Unpickler):
    def find_class(self, module, name):
        assert not module.startswith("exactaug._"), name
        return super().find_class(module, name)


@pytest.mark.slow
def test_pickles_name_only_public_classes():
    patches = ea.Patches(filters=1)
    found = ea.tune(*TRAIN, space="Translate(0.5)", features=patches)
    estimator = AugmentedRidgeClassifier(features=patches).fit(TRAIN[0].flatten(1), TRAIN[1])
    loaded, again = PublicOnly(io.BytesIO(pickle.dumps((found, estimator)))).load()
    assert (loaded.curves, loaded.trials[-1].test) == (found.curves, found.trials[-1].test)
    assert torch.equal(loaded.model.predict_proba(IMAGES), found.model.predict_proba(IMAGES))
    rows = IMAGES.flatten(1)
    assert np.array_equal(again.predict_proba(rows), estimator.predict_proba(rows))
