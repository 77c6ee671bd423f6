"""The user's own functions in a pipeline."""

import random
import warnings

import numpy as np
import pytest
import torch
from support import oracles, random_images, relative_error, seeded
from torch.testing import assert_close

import exactaug as ea

IMAGES = random_images(3, (1, 3, 4))


def power(images, exponent):
    return images ** exponent[:, None, None, None]


def test_a_parametric_stage_is_integrated_between_others():
    aug = ea.Compose([ea.Brightness(0.5), ea.Parametric(power, (0.5, 2)), ea.GaussianNoise(0.1)])
    with pytest.warns(ea.AccuracyWarning):  # that a function has no jump cannot be known
        found = ea.moments(aug, IMAGES, rtol=1e-7, max_nodes=4096)
    with pytest.warns(ea.AccuracyWarning):
        matrices = found.covariance_matrix()
    law = oracles.then(
        oracles.over(
            lambda x, f, g: (f * x) ** g, oracles.uniform(0.5, 1.5, 8), oracles.uniform(0.5, 2, 8)
        ),
        oracles.white_noise(0.1),
    )
    mean, covariance = oracles.moments_of(law(IMAGES[0].numpy()))
    assert not found.exact
    assert relative_error(found.mean[0].flatten(), mean) < 1e-7
    assert relative_error(matrices[0], covariance) < 1e-7


def test_a_discrete_law_makes_it_exact():
    found = ea.pooled_moments(ea.Parametric(power, ea.Choice([1, 3])), IMAGES)
    rows = torch.cat([IMAGES, IMAGES**3]).flatten(1).numpy()
    assert found.exact
    assert relative_error(found.covariance_matrix(), np.cov(rows.T, bias=True)) < 1e-12


def test_a_plain_function_is_sampled_seeded_and_replayed():
    aug = ea.Compose([ea.HorizontalFlip(), lambda x: x.add_(torch.randn_like(x))])
    state, before = torch.get_rng_state(), IMAGES.clone()
    assert torch.equal(
        aug(IMAGES, generator=seeded()), aug(IMAGES, params=aug.draw(IMAGES, seeded()))
    )
    with pytest.warns(ea.AccuracyWarning, match="max_nodes"):
        found = ea.moments(aug, IMAGES)
    with pytest.warns(ea.AccuracyWarning, match="The covariance"):
        covariance = found.covariance_matrix()
    expected = ea.moments(ea.parse("HorizontalFlip(), GaussianNoise(1)"), IMAGES)
    assert relative_error(covariance, expected.covariance_matrix()) < 3 * found.error < 0.5
    assert torch.equal(state, torch.get_rng_state())
    assert torch.equal(IMAGES, before)


def test_a_function_may_change_the_shape():
    aug = ea.Compose([torch.nn.Upsample(scale_factor=2), ea.Crop(6)])
    assert_close(aug.eval()(IMAGES), torch.nn.Upsample(scale_factor=2)(IMAGES)[..., 1:7])
    assert ea.moments(aug, IMAGES, rtol=0.05).mean.shape == (3, 1, 6, 6)


def test_a_function_that_drops_rows_is_named():
    def first_only(images):
        return images[:1]

    with pytest.raises(ea.DimensionMismatchError, match="first_only has 1 rows"):
        ea.Compose([first_only])(IMAGES)


OWN_GENERATOR = np.random.default_rng(0)


@pytest.mark.slow
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + torch.randn_like(x),
        lambda x: x * np.random.uniform(0.5, 1.5),
        lambda x: x.flip(-1) if random.random() < 0.1 else x,
        lambda x: x + OWN_GENERATOR.normal(),
    ],
)
def test_predict_leaves_out_a_random_function_and_runs_the_others(function):
    images = random_images(20, (1, 3, 4))
    aug = ea.Compose([function, lambda x: x + torch.rand((), generator=seeded())])
    with warnings.catch_warnings(action="ignore", category=ea.AccuracyWarning):
        model = ea.fit_linear(aug, images, torch.arange(20) % 2, ridge=1.0, max_nodes=16)
    for _ in range(20):
        assert_close(model.predict(images), model(aug[1](images)))


def test_a_random_function_that_changes_the_size_cannot_predict():
    def crop(images):
        return images.narrow(-1, random.randrange(3), 2)

    model = ea.fit_linear(ea.Crop((3, 2)), IMAGES, torch.arange(3) % 2, ridge=1.0)
    model._pipeline = (ea.Compose([crop]),)
    with pytest.raises(ea.InvalidArgumentError, match="crop is random and changes the size"):
        model.predict(IMAGES)
