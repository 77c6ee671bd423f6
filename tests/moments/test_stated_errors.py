"""Stated errors can be trusted: with rare branches, policies and warps of many parameters."""

import random
import warnings

import numpy as np
import pytest
import torch
from support import oracles as o
from support import random_images, relative_error, seeded, shared
from torch.testing import assert_close

import exactaug as ea


def turned(low, high):
    return o.over(lambda x, a: o.move(x, o.turn(a)), o.uniform(low, high, 8))


RARE = {
    "Grayscale({p})": lambda p: o.either(
        (1 - p, o.nothing), (p, o.over(lambda x: np.stack([o.luma(x)] * 3)))
    ),
    "Erase({p}, ratio=(1, 1))": lambda p: o.erase_square(p, (0.02, 0.33), 0),
    "Invert({p})": lambda p: o.either((1 - p, o.nothing), (p, o.over(lambda x: 1 - x))),
    "Maybe(Rotate((20, 60)), {p})": lambda p: o.either((1 - p, o.nothing), (p, turned(20, 60))),
    "Maybe(ResizedCrop(4), {p})": lambda p: o.either(
        (1 - p, o.nothing), (p, o.resized_crop((4, 4)))
    ),
    "Maybe(Maybe(Erase(1, ratio=(1, 1)), {p}), 0.1)": lambda p: o.erase_square(
        p / 10, (0.02, 0.33), 0
    ),
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::exactaug.AccuracyWarning")
@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize("seed", range(24))
def test_stated_errors_hold_with_rare_branches(seed, is_large, past_the_limit):
    pick, image = random.Random(seed), random_images(1, (3, 4, 4), seed=seed)
    chosen = [(text, pick.choice([1e-4, 0.01, 0.1, 0.5])) for text in pick.sample(list(RARE), 2)]
    aug = ", ".join(text.format(p=p) for text, p in chosen)
    mean, covariance = o.moments_of(
        o.then(*[RARE[text](p) for text, p in chosen])(image[0].numpy())
    )
    if is_large:
        past_the_limit()
    options = {"rtol": pick.choice([0.1, 0.01]), "max_nodes": 1024}
    for found in (ea.moments(aug, image[0], **options), ea.pooled_moments(aug, image, **options)):
        for value, truth, error in (
            (found.mean.flatten(), mean, found.mean_error),
            (found.variance.flatten(), covariance.diagonal(), found.variance_error),
            (found.covariance_matrix(), covariance, found.error),
        ):
            # The oracle's own rule for the rotation is good to about 1e-3.
            slack = 1e-3 if "Rotate" in aug else 1e-9
            assert np.linalg.norm(value.numpy() - truth) <= (3 * error + slack) * np.linalg.norm(
                truth
            )


@pytest.mark.slow
def test_trivial_augment_is_exact_past_the_limit(past_the_limit):
    past_the_limit()
    aug, image = ea.TrivialAugment(), random_images(1, (3, 20, 20), torch.float32)
    found, params = ea.moments(aug, image), aug.draw(batch := image.expand(14 * 31 * 2, -1, -1, -1))
    every = torch.cartesian_prod(*map(torch.arange, (14, 31, 2))).double().unbind(1)
    object.__setattr__(params, "_drawn", every)
    outcomes = aug(batch, params=params).double()
    assert found.exact
    assert_close(found.variance[0], outcomes.var(0, correction=0).float())
    values = torch.linalg.svdvals((outcomes - outcomes.mean(0)).flatten(1))[:3] ** 2 / len(batch)
    assert_close(found.eigen(3)[0][0], values.float(), rtol=1e-4, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize(
    ("shift", "across", "down"),
    [
        ("translate_px=1", (-1, 1), (-1, 1)),
        ("translate_frac=(-0.1, 0.3), translate_px=(0.25, 0.25)", (-0.45, 2.35), (-0.25, 1.75)),
        ("translate_frac=0.2, translate_frac_y=0", (-1.4, 1.4), (0, 0)),
    ],
)
def test_whole_pixels_of_an_affine_shift_are_summed(shift, across, down, is_large, past_the_limit):
    image = random_images(1, (1, 5, 7))
    distributions = o.equal(-20, 10), o.uniform(*across, 14, 2), o.uniform(*down, 10, 2)
    outcomes = o.over(lambda x, a, *by: o.move(x, o.turn(a), by, mode="border"), *distributions)
    mean, covariance = o.moments_of(outcomes(image[0].numpy()))
    if is_large:
        past_the_limit()
    found = ea.moments(
        f"Affine(Choice([-20, 10]), {shift}, padding_mode='border')", image, max_nodes=2**14
    )
    assert relative_error(found.mean.flatten(), mean) < 1e-3
    assert relative_error(found.variance.flatten(), covariance.diagonal()) < 3e-3
    assert is_large or relative_error(found.covariance_matrix()[0], covariance) < 3e-3


@pytest.mark.slow
@pytest.mark.parametrize("then", ["", ", GaussianNoise(0.1)"])
def test_a_full_affine_does_not_warn_on_digits(then):
    with np.load(shared("mnist.npz")) as file:
        images = torch.tensor(file["x_test"][:1, None]) / 255
    aug, model = f"Affine(15, translate_px=2, scale=0.1){then}", torch.nn.Linear(784, 10)
    with warnings.catch_warnings(action="error"):
        ea.moments(aug, images).eigen(2)
        assert ea.sensitivity(model, aug, images, torch.arange(1), views=16).delta_variance > 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "side"),
    [
        ("Perspective()", 8),
        ("Maybe(ResizedCrop(8), 0.5)", 8),
        ("HorizontalFlip(), ResizedCrop(14)", 14),
        ("Erase(), Perspective(0.3, 1)", 20),
    ],
)
@pytest.mark.filterwarnings("ignore::exactaug.AccuracyWarning")
def test_views_take_a_warp_that_the_chain_would_have_to_sample(text, side):
    aug, image = ea.parse(text), random_images(1, (3, side, side), torch.float32).cumsum(3) / side
    found = ea.moments(aug, image, max_nodes=1024)
    assert "dense covariance is carried" not in found.explanation
    truth = aug(image.expand(8000, -1, -1, -1), generator=seeded(0)).flatten(1).T.cov()
    assert relative_error(found.covariance_matrix()[0], truth) < 3 * found.error < 0.6
