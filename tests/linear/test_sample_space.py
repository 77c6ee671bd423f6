"""Fits whose samples are few beside their size, against least squares on explicit rows."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge, RidgeCV
from support import random_images, relative_error, seeded
from torch.nn.functional import one_hot

import exactaug as ea
from exactaug._linear.holdout import dealt


def smooth(count, shape, seed=0):
    return ea.Resize(shape[1:])(random_images(count, (shape[0], min(shape[1], 7), 7), seed=seed))


@pytest.mark.slow
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("ridge", [0, 0.3])
@pytest.mark.parametrize("count", [12, 330])
def test_the_weights_are_those_of_every_outcome_as_a_row(count, ridge, fit_intercept):
    images, labels = random_images(count, (1, 40, 42)), torch.arange(count) % 3
    weights = torch.rand(count, dtype=torch.float64, generator=seeded()) + 0.5
    options = {"ridge": ridge, "fit_intercept": fit_intercept, "sample_weight": weights}
    model = ea.fit_linear("HorizontalFlip(), VerticalFlip(0.25)", images, labels, **options)
    rows = torch.cat([images, images.flip(3), images.flip(2), images.flip(2, 3)]).flatten(1)
    shares = torch.cat([weights * chance for chance in (0.375, 0.375, 0.125, 0.125)])
    theirs = Ridge(ridge or 1e-9, fit_intercept=fit_intercept)
    theirs.fit(rows.numpy(), one_hot(labels).repeat(4, 1).numpy(), shares.numpy())
    assert relative_error(model.weight, theirs.coef_) < 1e-8
    assert relative_error(model.bias, theirs.intercept_ * np.ones(3)) < 1e-8


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "tolerance"),
    [
        ("Translate(1, 0), Brightness(0.1), GaussianNoise(0.05), Baseline((-0.1, 0.3), 3)", 1e-8),
        ("GaussianNoise(0.05), Normalize(0.5, (1, 3))", 1e-8),
        ("Rotate(10)", 3e-3),
    ],
)
def test_the_weights_solve_the_pooled_moments(text, tolerance):
    images, targets = smooth(9, (2, 28, 28)), torch.rand(9, 2, generator=seeded())
    pooled = ea.pooled_moments(text, images, targets, rtol=2e-4)
    shifted = pooled.covariance_matrix() + torch.eye(1568) * 4 / 9
    expected = torch.linalg.solve(shifted, pooled.cross_covariance).T
    for data in ((images, targets), (zip(images.split(4), targets.split(4), strict=True),)):
        assert relative_error(ea.fit_linear(text, *data, ridge=4).weight, expected) < tolerance


@pytest.mark.slow
@pytest.mark.parametrize("count", [40, 900])
def test_the_chosen_ridge_has_the_least_error_on_the_folds(count):
    images = smooth(count, (1, 40, 40)) + 0.2 * random_images(count, (1, 40, 40), seed=1)
    targets = images[:, 0, :20].mean((1, 2)) + 0.02 * torch.randn(count, generator=seeded())
    model, folds = (
        ea.fit_linear(None, images, targets),
        dealt(np.zeros(count, int), np.arange(count)).numpy(),
    )
    splits = [(np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in range(5)]
    theirs = RidgeCV(
        model.ridge * np.array([0.3, 1, 3]), cv=splits, scoring="neg_mean_squared_error"
    )
    theirs.fit(images.flatten(1).numpy(), targets.numpy())
    assert theirs.alpha_ == model.ridge
    assert model.cv_error == pytest.approx(-theirs.best_score_, rel=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize("noise", [1e-3, 1])
@pytest.mark.parametrize(("count", "has_features"), [(100, True), (600, True), (600, False)])
def test_krylov_folds_are_those_of_a_decomposition(monkeypatch, count, has_features, noise):
    generator, scales = seeded(), torch.arange(1, 301) ** -1.5
    inputs = torch.randn(count, 1, 1, 300, generator=generator) * scales + 2
    targets = (inputs.flatten(1) - 2) @ torch.randn(300, 2, generator=generator)
    targets += noise * torch.randn(count, 2, generator=generator)
    options = {"features": torch.nn.Flatten()} if has_features else {}
    expected = ea.fit_linear(None, inputs, targets, **options)
    for module in ("designs", "problem", "ridge"):
        monkeypatch.setattr(f"exactaug._linear.{module}.LARGEST_DECOMPOSED", 100)
    found = ea.fit_linear(None, inputs, targets, **options)
    # Wide features stay in float32, whose products are right to 3e-7.
    rounding = 3e-7 * float(targets.var(0).mean()) * has_features
    assert found.cv_error == pytest.approx(expected.cv_error, rel=2e-3, abs=rounding)
    assert 2 / 3 < found.ridge / expected.ridge < 3 / 2  # neighbours on the grid can tie


@pytest.mark.parametrize("is_stream", [False, True])
def test_the_targets_covariance_counts_against_max_bytes(is_stream):
    def pooled(last_class):
        data = random_images(4, (1, 8, 8)), torch.tensor([0, 1, 2, last_class])
        data = (zip(data[0].split(2), data[1].split(2), strict=True),) if is_stream else data
        return ea.pooled_moments("Translate(1)", *data, max_bytes=2**22)

    assert pooled(199).target_covariance.shape == (200, 200)
    with pytest.raises(ea.TooLargeError, match="max_bytes"):
        pooled(999)


@pytest.mark.slow
def test_a_spectrum_of_twenty_thousand_points():
    amounts = torch.rand(60, 3, dtype=torch.float64, generator=seeded())
    peaks = (-((torch.linspace(0, 4, 20_000) - torch.arange(1, 4)[:, None]) ** 2) * 50).exp()
    spectra = (amounts @ peaks.double())[:, None, None]
    drifted = ea.Baseline(1, degree=6)(spectra[30:])
    aug = "Translate(2, padding_mode='border'), Baseline(1, degree=6)"
    model = ea.fit_linear(aug, spectra[:30], amounts[:30, 0])
    assert (model.predict(drifted)[:, 0] - amounts[30:, 0]).abs().max() < 0.01
    with pytest.raises(ea.TooLargeError, match="max_bytes"):
        ea.fit_linear(aug, spectra, amounts, max_bytes=2**20)
