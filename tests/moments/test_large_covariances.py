"""Moments where no dense covariance fits."""

import pytest
import torch
from sklearn.datasets import load_sample_image
from sklearn.linear_model import Ridge
from support import relative_error
from torch.testing import assert_close

import exactaug as ea

PHOTO = torch.tensor(load_sample_image("china.jpg")[100:324, 200:424]).permute(2, 0, 1)[None] / 255


@pytest.mark.usefixtures("several_threads")
def test_a_flip_has_one_eigenvector():
    found, difference = ea.moments(ea.HorizontalFlip(), PHOTO), (PHOTO - PHOTO.flip(3)) / 2
    values, vectors = found.eigen(8)
    assert found.exact
    assert_close(values[0, 0], difference.double().square().sum().float())
    assert values[0, 1:].abs().max() < 1e-5 * values[0, 0]
    assert_close(vectors[0, 0].abs(), (difference[0] / difference.double().norm()).abs())
    with pytest.raises(ea.TooLargeError, match="covariance_product"):
        found.covariance_matrix()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::exactaug.AccuracyWarning")
def test_a_full_recipe_agrees_with_its_sampler():
    aug = ea.parse(
        "ResizedCrop(224, (0.5, 1)), HorizontalFlip(), Brightness(0.3), Saturation(0.3), "
        "Erase(0.25), Normalize(0.45, 0.25), GaussianNoise(0.05)"
    )
    found, samples = ea.moments(aug, PHOTO, max_nodes=256), aug(PHOTO.expand(256, -1, -1, -1))
    standard_error = (found.variance.sum() / 256).sqrt()
    assert (found.mean[0] - samples.mean(0)).norm() < 2 * standard_error
    assert relative_error(found.variance[0], samples.var(0)) < 0.15
    values, vectors = found.eigen(8)
    assert (
        relative_error(found.covariance_product(vectors[:, 2]), values[0, 2] * vectors[:, 2]) < 0.01
    )
    along = (samples.flatten(1) @ vectors[0].flatten(1).T).var(0)
    assert relative_error(along[:3], values[0, :3]) < 0.3


@pytest.mark.slow
@pytest.mark.parametrize("noise", [0, 0.2])
@pytest.mark.usefixtures("several_threads")
def test_dropout_is_exact_pixel_by_pixel(noise):
    image, mean, std = PHOTO.double(), (0.1, 0.2, 0.3), (0.5, 1, 2)
    aug = f"HorizontalFlip(), GaussianNoise({noise}), PixelDropout(0.3), Normalize({mean}, {std})"
    gain = 1 / torch.tensor(std).double().view(3, 1, 1)
    pair, vector = torch.cat([image, image.flip(3)]) * gain, torch.randn_like(image)
    apart = 0.7 * (pair[0] - pair[1]) / 2
    expected = (
        apart * (apart * vector).sum()
        + 0.3 * 0.7 * (pair * (pair * vector).sum(1, keepdim=True)).mean(0)
        + 0.7 * (noise * gain) ** 2 * vector
    )
    found, pooled = ea.moments(aug, image), ea.pooled_moments(aug, image, torch.ones(1))
    assert found.exact
    assert pooled.exact
    assert_close(found.covariance_product(vector), expected)
    assert_close(pooled.covariance_product(vector[0]), expected[0])
    variance = apart**2 + 0.3 * 0.7 * pair.square().mean(0) + 0.7 * (noise * gain) ** 2
    assert_close(found.variance[0], variance)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("noise", "quiet", "variance"),
    [
        ("Maybe(GaussianNoise(0.2), 0.3)", None, 0.3 * 0.04),
        ("GaussianNoise(0.1), HorizontalFlip(), Rotate90()", "HorizontalFlip(), Rotate90()", 0.01),
        (
            "OneOf([GaussianNoise(0.2), Brightness(0.3)], (1, 3)), Normalize(0, 2)",
            "Maybe(Brightness(0.3), 0.75), Normalize(0, 2)",
            0.25 * 0.04 / 4,
        ),
    ],
)
def test_late_noise_adds_a_multiple_of_the_identity(noise, quiet, variance):
    image, vector = PHOTO.double(), torch.randn(PHOTO.shape, dtype=torch.float64)
    found, rest = ea.moments(noise, image), ea.moments(quiet, image)
    assert found.exact
    assert_close(found.mean, rest.mean)
    assert_close(
        found.covariance_product(vector), rest.covariance_product(vector) + variance * vector
    )


def test_a_warning_points_at_the_callers_line():
    with pytest.warns(ea.AccuracyWarning) as caught:
        ea.moments(ea.Rotate(15), PHOTO, max_nodes=8)
    assert caught[0].filename == __file__


@pytest.mark.slow
def test_the_brightest_pixels_lead_under_dropout():
    image = PHOTO[..., ::4, ::4]
    values = ea.moments(ea.PixelDropout(0.1), image).eigen(3)[0]
    assert relative_error(values[0], 0.09 * image.square().sum(1).flatten().topk(3).values) < 1e-2


@pytest.mark.slow
def test_pooled_moments_of_large_images():
    images = torch.cat([PHOTO, PHOTO.flip(2), 1 - PHOTO]).double()
    found = ea.pooled_moments(ea.HorizontalFlip(), images, torch.arange(3))
    rows, targets = (
        torch.cat([images, images.flip(3)]).flatten(1),
        torch.eye(3).double().repeat(2, 1),
    )
    assert found.exact
    assert_close(found.variance.flatten(), rows.var(0, correction=0))
    assert_close(found.cross_covariance, (rows - rows.mean(0)).T @ targets / 6)
    model = ea.fit_linear(ea.HorizontalFlip(), images, torch.arange(3), ridge=50)
    expected = Ridge(100).fit(rows, targets).coef_  # each image is there twice
    assert relative_error(model.weight, expected) < 1e-9


class Gain(ea.ColourStage):
    def laws(self):
        return [(0, 2)]

    def matrix(self, shape, gain):
        return [[gain, 0]]


@pytest.mark.filterwarnings("ignore::exactaug.AccuracyWarning")
def test_noise_is_scaled_by_a_gain_that_has_no_exact_nodes():
    aug, signal = ea.Compose([ea.GaussianNoise(1), Gain()]), torch.zeros(1, 1, 1, 9000)
    found = ea.pooled_moments(aug, signal, max_nodes=256)
    assert float(found.variance.mean()) == pytest.approx(4 / 3, rel=0.01)
