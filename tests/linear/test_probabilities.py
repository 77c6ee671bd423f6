"""Calibrated probabilities, and choosing on a validation set."""

import pickle

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge
from sklearn.metrics import log_loss
from support import ROOT, digits, random_images, seeded
from torch.nn.functional import cross_entropy
from torch.testing import assert_close

import exactaug as ea
from exactaug._linear import calibration
from exactaug.sklearn import AugmentedRidgeClassifier

IMAGES, LABELS = digits()
ORDER = torch.randperm(len(LABELS), generator=seeded())
TRAIN, TEST = ((IMAGES[rows], LABELS[rows]) for rows in (ORDER[:400], ORDER[400:]))


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{}, {"ridge": 3.0}, {"features": torch.sin}, {"validation": TEST}]
)
def test_probabilities_are_nearly_the_best_softmax_on_new_images(options, tmp_path):
    model = ea.fit_linear("Translate(0.5)", *TRAIN, **options)
    model.save(tmp_path / "model")
    found, scores = model.predict_proba(TEST[0]), model.predict(TEST[0])
    assert_close(found.sum(1), torch.ones(len(found)).double())
    assert (found.argmax(1) == TEST[1]).sum() >= (scores.argmax(1) == TEST[1]).sum()
    best = min(log_loss(TEST[1], (factor * scores).softmax(1)) for factor in range(2, 30))
    assert log_loss(TEST[1], found) < best + 0.02
    loaded = ea.LinearModel.load(tmp_path / "model", features=options.get("features"))
    assert torch.equal(loaded.predict_proba(TEST[0], 4), model.predict_proba(TEST[0], 4))


@pytest.mark.parametrize("lead", [-1, 0.02, 0.3, 1])
def test_the_factor_is_the_best_of_all_that_are_tried(lead, monkeypatch):
    """From scores that mislead to perfect ones, taken a few rows at a time."""
    monkeypatch.setattr(calibration, "_SCORES_AT_ONCE", 300)
    targets = torch.eye(40).double().repeat(3, 1)
    scores = lead * targets + 0.1 * torch.randn(120, 40, generator=seeded()).double()
    shares = targets * (1 - 1 / 122) + 1 / 122 / 40  # with one unseen mistake
    losses = [cross_entropy(factor * scores, shares) for factor in calibration._FACTORS]
    found = calibration.calibrated(scores, targets, torch.ones(120).double(), 120)
    assert found == (calibration._FACTORS[np.argmin(losses)], None)


@pytest.mark.parametrize("ridge", ["auto", 1e-3])
def test_labels_that_are_only_memorised_give_no_confidence(ridge):
    images, labels = random_images(60, (1, 10, 10)), torch.arange(60) % 3
    with (
        pytest.warns(UserWarning, match="always giving the mean")
        if ridge == "auto"
        else torch.no_grad()
    ):
        model = ea.fit_linear(None, images, labels, ridge=ridge)
    assert model.predict_proba(images).max() < 0.5


@pytest.mark.slow
@pytest.mark.parametrize("ridge", ["auto", 1.0])
def test_a_stream_is_calibrated_as_its_tensor_and_a_pickle_holds_no_images(ridge):
    stream = zip(TRAIN[0].split(33), TRAIN[1].split(33), strict=True)
    pickled = pickle.dumps(ea.fit_linear("HorizontalFlip(0.1)", stream, ridge=ridge))
    expected = ea.fit_linear("HorizontalFlip(0.1)", *TRAIN, ridge=ridge).predict_proba(TEST[0])
    assert_close(pickle.loads(pickled).predict_proba(TEST[0]), expected)
    centres = pickle.loads(pickled)._profile["centres"]
    assert torch.cdist(centres, TRAIN[0].flatten(1)).min() > 0.1
    assert len(pickled) - centres.nbytes < 20_000


def test_a_regression_and_a_first_version_file_have_none():
    with pytest.raises(ea.InvalidArgumentError, match="regression"):
        ea.fit_linear(None, TRAIN[0], TRAIN[1] / 2).predict_proba(TEST[0])
    with pytest.raises(ea.InvalidArgumentError, match="not calibrated"):
        ea.LinearModel.load(ROOT / "tests/fixtures/model_v1.safetensors").predict_proba(
            torch.ones(1, 2, 2)
        )


def test_validation_chooses_the_ridge_that_suits_it():
    noisy, targets = TEST[0] + 0.5 * torch.randn_like(TEST[0]), TEST[1].double()
    train = TRAIN[0], TRAIN[1].double()
    model = ea.fit_linear(None, *train, validation=(noisy, targets))

    def error(ridge):
        theirs = Ridge(ridge).fit(train[0].flatten(1), train[1])
        return np.mean((theirs.predict(noisy.flatten(1)) - targets.numpy()) ** 2)

    assert model.cv_error == pytest.approx(error(model.ridge))
    assert error(model.ridge) < min(error(model.ridge * 2), error(model.ridge / 2))
    assert model.ridge > 5 * ea.fit_linear(None, *train).ridge
    helped = ea.fit_linear("GaussianNoise(0.1)", *train, validation=(noisy, targets))
    assert helped.baseline_cv_error == pytest.approx(model.cv_error)


@pytest.mark.parametrize(
    "validation",
    [
        TEST[0],
        (TEST[0], None),
        (TEST[0][..., 1:], TEST[1]),
        (TEST[0], TEST[1][1:]),
        (TEST[0], TEST[1] / 2),
    ],
)
def test_a_validation_set_that_does_not_fit_is_refused(validation):
    with pytest.raises(ea.ExactAugError, match=r"validation|targets"):
        ea.fit_linear(None, *TRAIN, validation=validation)


@pytest.mark.slow
@pytest.mark.parametrize("classes", [2, 10])
def test_the_classifier_takes_features_and_gives_probabilities(classes):
    (x, y), (new, truth) = (
        (images.flatten(1).numpy(), labels.numpy() % classes) for images, labels in (TRAIN, TEST)
    )
    model = AugmentedRidgeClassifier(shape=(8, 8), alpha="auto", features=ea.Patches()).fit(x, y)
    found = model.predict_proba(new)
    assert (model.classes_[found.argmax(1)] == model.predict(new)).all()
    assert abs(found.max(1).mean() - (found.argmax(1) == truth).mean()) < 0.03
    assert model.score(new, truth) > AugmentedRidgeClassifier().fit(x, y).score(new, truth)
