"""The mean and variance with no covariance."""

import random
import warnings

import pytest
import torch
from support import random_images, seeded
from torch.testing import assert_close

import exactaug as ea
from exactaug._moments.per_image import PerImage

COLOURS = [
    *("Brightness(0.4)", "Saturation(0.5)", "Grayscale(0.01)", "Normalize((0.1, 0.2, 0.3), 0.5)"),
    *("GaussianNoise((0, 0.2))", "Baseline((0, 0.2), 2)", "HorizontalFlip()", "VerticalFlip(0.02)"),
]
OTHERS = [
    *("Translate(1.5)", "Translate((0, 2), 0, padding_mode='reflection')", "PixelDropout(0.1)"),
    *("Translate(2, interpolation='nearest', fill=(0.2, 0.5, 1))", "Crop(6, 2, fill=0.5)"),
    *("Erase(0.01)", "Erase(0.7, value='random')", "Erase(value=(0.1, 0.5, 0.9))", "CenterCrop(6)"),
    *("Maybe(Translate(1), 0.03)", "OneOf([Erase(1), Brightness(0.3), GaussianNoise(0.1)])"),
]
MIXES = [
    *("MixUp(0.4, p=0.7)", "CutMix(pairing='roll')", "CutMix(0.5, pairing='derangement')"),
    *("CutMix(spatial_dims=1, pairing='flip')", "Maybe(Compose([Erase(1), MixUp()]), 0.3)"),
    "OneOf([MixUp(), CutMix(pairing='flip')], per_sample=False)",
]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(40))
def test_local_moments_are_the_dense_covariances_diagonal(seed, monkeypatch, past_the_limit):
    pick = random.Random(seed)
    first = [
        *pick.sample(COLOURS, 2),
        "Contrast(0.4)",
        *pick.sample(["Rotate90()", "Contrast(0.2)"], 1),
    ]
    later = pick.sample(COLOURS + OTHERS * 2, 3) + pick.sample(MIXES, seed % 2)
    pick.shuffle(first)
    pick.shuffle(later)
    head = pick.sample(
        ["Rotate(Choice([5, 50]))", "Crop(6, 1)", "Solarize(0.5, p=0.5)"], seed % 3 == 0
    )
    aug, images = ", ".join(head + first[: pick.randrange(5)] + later), random_images(3, (3, 6, 6))
    with monkeypatch.context() as patch:
        patch.setattr(PerImage, "marginals", lambda _: None)
        dense = ea.moments(aug, images)
    variance = dense.covariance_matrix().diagonal(0, 1, 2).view_as(images)
    past_the_limit()
    found = ea.moments(aug, images)
    assert dense.exact
    assert found.mean_error == found.variance_error == 0
    assert_close(found.variance, variance, atol=1e-12, rtol=0)
    assert_close(found.mean, dense.mean, atol=1e-12, rtol=0)


@pytest.mark.slow
def test_a_photographs_mean_and_variance_are_those_of_its_samples():
    aug = ea.parse(
        "Translate(9), HorizontalFlip(), Saturation(0.4), GaussianNoise(0.1), Erase(), CutMix()"
    )
    images = random_images(3, (3, 50, 70), torch.float32).cumsum(3) / 30
    found = ea.moments(aug, images)
    assert (found.mean_error, found.variance_error, found.exact) == (0, 0, False)
    samples = torch.stack([aug(images, generator=seeded(n))[:, :, ::7, ::9] for n in range(800)])
    centred = samples - found.mean[:, :, ::7, ::9]
    for values, expected in ((centred, 0), (centred.square(), found.variance[:, :, ::7, ::9])):
        assert ((values.mean(0) - expected).abs() < 5 * values.std(0) / 800**0.5).all()


def test_the_covariance_is_worked_on_and_warned_of_only_when_it_is_used():
    calls, image = [], random_images(1, (3, 60, 60), torch.float32)
    with warnings.catch_warnings(action="error"):
        aug = ea.Compose([ea.Parametric(lambda x: calls.append(len(x)) or x), ea.Erase()])
        found = ea.moments(aug, image, max_nodes=64)
        assert "variance_error=0" in repr(found)
        before = sum(calls)
        assert found.error > 1e-3
        assert sum(calls) > before + 64
    with pytest.warns(ea.AccuracyWarning, match="covariance.*would do"):
        found.eigen(1)


@pytest.mark.filterwarnings("ignore::exactaug.AccuracyWarning")
def test_no_view_is_made_twice_for_the_variance(past_the_limit):
    def made_for(max_nodes):
        rows = []
        counted = ea.Parametric(lambda x, *_: rows.append(len(x)) or x.flip(3), 1, 1, 1)
        aug = ea.Compose([ea.Rotate(30), counted, ea.MixUp()])
        ea.moments(aug, random_images(2, (1, 4, 4)), rtol=1e-9, max_nodes=max_nodes)
        return sum(rows)

    past_the_limit()
    assert made_for(256) - made_for(128) == 2 * 128


def test_a_pool_takes_a_list_of_images_as_it_takes_their_batch():
    images, labels = torch.rand(6, 3, 4, 5), torch.arange(6) % 2
    listed, whole = (ea.pooled_moments("MixUp()", it, labels) for it in (list(images), images))
    assert torch.equal(listed.cross_covariance, whole.cross_covariance)
    with pytest.raises(ea.DimensionMismatchError, match="differ in size"):
        ea.pooled_moments("Resize((3, 3))", [images[0], images[1, :, 1:]])
