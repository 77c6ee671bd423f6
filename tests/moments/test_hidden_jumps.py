"""Jumps that all the nodes may miss, functions that draw once for a batch, and saturation."""

import random
import warnings

import numpy as np
import pytest
import torch
from support import random_images, relative_error
from torch.testing import assert_close
from torchvision.transforms import v2

import exactaug as ea

pytestmark = pytest.mark.filterwarnings("ignore::exactaug.AccuracyWarning")
IMAGE = random_images(1, (1, 4, 4))


def inverted_within(low, width):
    def invert(x, u):
        return torch.where(((u >= low) & (u < low + width))[:, None, None, None], 1 - x, x)

    return ea.Parametric(invert, (0, 1))


@pytest.mark.slow
@pytest.mark.parametrize("low", [0, 0.3, 0.5])
@pytest.mark.parametrize("width", [1e-5, 3e-4, 4e-3])
@pytest.mark.parametrize("function", [ea.moments, ea.pooled_moments])
def test_a_rare_jump_in_a_function_is_within_the_stated_error(function, width, low):
    aug = ea.Compose([inverted_within(low, width), ea.Brightness(0.1)])
    found = function(aug, IMAGE, max_nodes=512)
    mean = (1 - width) * IMAGE + width * (1 - IMAGE)
    square = ((1 - width) * IMAGE**2 + width * (1 - IMAGE) ** 2) * (1 + 0.1**2 / 3)
    assert relative_error(found.mean.view_as(IMAGE), mean) <= 3 * found.mean_error
    error = relative_error(found.variance.view_as(IMAGE), square - mean**2)
    assert error <= 3 * found.variance_error


@pytest.mark.parametrize("function", [ea.moments, ea.pooled_moments])
def test_a_rounding_that_no_node_reaches_is_not_stated_away(function):
    # Only the zooms within 1e-5 of the upper end move the outer pixels.
    found = function(f"Zoom((1, {1.5 + 5e-6}), interpolation='nearest')", IMAGE, max_nodes=64)
    assert found.variance.max() < 1e-20
    assert found.variance_error == found.error == 1


def test_sensitivity_warns_of_a_jump_that_it_cannot_rule_out():
    aug, model = inverted_within(0, 1e-5), torch.nn.Linear(16, 2).double()
    with pytest.warns(ea.AccuracyWarning, match="alignment"):
        _ = ea.sensitivity(model, aug, IMAGE, torch.arange(1), max_nodes=256).alignment


def test_a_nearest_shift_is_exact_whatever_follows():
    found = ea.moments("Translate((0, 0.502), 0, interpolation='nearest'), Invert(1)", IMAGE)
    chance, moved = 0.002 / 0.502, torch.nn.functional.pad(IMAGE, (1, -1))
    assert found.exact
    assert_close(found.variance, chance * (1 - chance) * (moved - IMAGE) ** 2)


@pytest.mark.slow
def test_what_cannot_jump_settles_early_and_a_function_takes_more_nodes():
    gamma = ea.Parametric(lambda x, g: x ** g[:, None, None, None], (0.5, 1.5))
    with warnings.catch_warnings(action="error"):
        assert ea.moments("Gamma(0.5)", IMAGE, max_nodes=32).error < 1e-6
        assert ea.moments(ea.Compose([torch.sqrt, ea.Brightness(0.1)]), IMAGE).error < 1e-9
        assert ea.moments(gamma, IMAGE).variance_error <= 1e-3
    with pytest.warns(ea.AccuracyWarning, match="now 4,096"):
        ea.moments(gamma, IMAGE, max_nodes=4096)


def flipping(coin):
    return lambda x: x.flip(-1) if coin() < 0.5 else x


BATCHWISE = {
    "torch": flipping(lambda: torch.rand(())),
    "python": flipping(random.random),
    "its own generator": flipping(np.random.default_rng(0).random),
    "torchvision in a function": lambda x: v2.RandomHorizontalFlip()(x),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", BATCHWISE)
def test_a_function_that_draws_once_for_a_batch_draws_for_each_view(name):
    random.seed(0)
    found = ea.moments(BATCHWISE[name], IMAGE, max_nodes=128)
    # Of 128 fair coins the share s has 4·s·(1 − s) above 0.87, to four standard errors.
    assert relative_error(found.variance, (IMAGE - IMAGE.flip(-1)) ** 2 / 4) < 0.13


def test_partners_share_the_draw_of_such_a_function():
    aug = ea.Compose([BATCHWISE["torch"], ea.MixUp(1, pairing="roll")])
    found = ea.moments(aug, IMAGE.repeat(2, 1, 1, 1), max_nodes=128)
    # Partners that flipped apart would leave two thirds of this.
    assert relative_error(found.variance[:1], (IMAGE - IMAGE.flip(-1)) ** 2 / 4) < 0.13


def test_a_function_that_draws_for_each_sample_gets_many_views_at_once():
    sizes = []

    def noisy(x):
        sizes.append(len(x))
        return x + torch.randn_like(x)

    ea.moments(noisy, IMAGE, max_nodes=128)
    assert max(sizes) == 128


def test_the_mean_is_refined_to_rtol():
    aug, image = "GaussianNoise(1), Clamp(-1, 1)", torch.full((1, 1, 4, 4), 0.2)
    found = ea.moments(aug, image, rtol=0.2)
    assert 2 * found.variance_error < found.mean_error <= 0.2
    with pytest.warns(ea.AccuracyWarning, match="The mean"):
        ea.moments(aug, image, rtol=0.2, max_nodes=256)


def test_the_covariance_of_elastic_goes_on_to_rtol():
    with warnings.catch_warnings(action="error"):
        found = ea.moments("Elastic(10, 0.5)", IMAGE.float(), rtol=0.03)
        assert found.covariance_matrix().shape == (1, 16, 16)
    assert found.error <= 0.03 < ea.moments("Elastic(10, 0.5)", IMAGE, max_nodes=4096).error


BRIGHT = torch.full((2, 1, 2, 2), 204, dtype=torch.uint8)


@pytest.mark.slow
@pytest.mark.parametrize(
    "mean_of",
    [
        lambda aug: ea.moments(aug, BRIGHT).mean,
        lambda aug: ea.moments(aug, list(BRIGHT)).mean,
        lambda aug: ea.moments(ea.Compose([aug], torch.uint8), BRIGHT / 255).mean,
        lambda aug: ea.moments(ea.Compose([aug, ea.MixUp(0)]), list(BRIGHT), max_nodes=256).mean,
        lambda aug: ea.pooled_moments(aug, BRIGHT).mean,
        lambda aug: ea.pooled_moments(aug, iter([BRIGHT]), rtol=0.1).mean,
        lambda aug: ea.expected_output(torch.nn.Flatten(), aug, BRIGHT),
    ],
)
def test_bytes_saturate_as_they_do_in_the_sampler(mean_of):
    # 0.8·f is uniform from 0.4 to 1.2, so a quarter of the draws lose 0.1 on average.
    assert (mean_of(ea.Brightness(0.5)) - 0.775).abs().max() < 0.0125


def test_a_fit_sees_saturated_bytes():
    images = (random_images(20, (1, 2, 2)) * 255).byte()
    targets, aug = images.flatten(1).sum(1) / 255, ea.Brightness(ea.Choice([1, 2]))
    clamped = ea.fit_linear(ea.Compose([aug, ea.Clamp()]), images / 255, targets, ridge=0.1)
    assert_close(ea.fit_linear(aug, images, targets, ridge=0.1).weight, clamped.weight)


@pytest.mark.parametrize(
    ("text", "is_reached"),
    [
        ("Brightness(0.24), Translate(1)", False),
        ("Brightness(0.26), Translate(1)", True),
        ("Brightness((1, 2)), Brightness((0.1, 0.6))", False),
        ("GaussianNoise(0.02)", False),
        ("GaussianNoise(0.05)", True),
        ("GaussianNoise(0.001), Translate(1, fill=0.5)", False),
        ("Translate(1), GaussianNoise(0.001)", True),
        ("Baseline(0.09, degree=1)", False),
        ("Maybe(Baseline(0.11, degree=1), 0.01)", True),
        ("Contrast(0.5), Erase(value=1), MixUp()", False),
        ("Erase(value='random')", True),
    ],
)
def test_bytes_stay_exact_where_they_cannot_saturate(text, is_reached):
    assert ea.moments(text, BRIGHT, max_nodes=16).exact != is_reached


def test_stages_that_only_select_stay_in_closed_form_after_saturation():
    aug, images = "Brightness(Choice([1, 2])), Erase(), CutMix()", (IMAGE * 255).byte()
    assert ea.moments(aug, images).exact
