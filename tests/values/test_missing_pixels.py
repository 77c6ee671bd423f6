"""A NaN stays in the pixels that really read it, and statistics of an image leave it out."""

import cv2
import numpy as np
import pytest
import torch
from scipy import ndimage
from support import random_images, seeded
from torch.testing import assert_close

import exactaug as ea

LINEAR = [
    "Letterbox(16)",
    "Letterbox(21)",
    "Resize((16, 8))",
    "Resize((48, 16), interpolation='bicubic')",
    "Translate((1, 1), (-2, -2))",
    "Translate((0.5, 0.5), 0)",
    "Translate((1, 1), 0, interpolation='bicubic')",
    "Rotate((90, 90))",
    "Rotate((20, 20))",
    "Maybe(Rotate(20), 0)",
    "Zoom((1, 1))",
    "Elastic(0)",
    "GaussianBlur(Choice([0, 2], weights=[99, 1]))",
    "HorizontalFlip(), GaussianBlur(Choice([0, 2], weights=[99, 1]))",
    "MotionBlur(3, degrees=(90, 90))",
    "MotionBlur(Choice([1, 9], weights=[99, 1]))",
    "Mosaic(16), Translate((1, 1)), CenterCrop(24)",
]


@pytest.fixture(params=["numba", "torch"])
def backend(request):
    with ea.backend(request.param):
        yield


def with_a_hole(channels, value=torch.nan):
    images = random_images(1, (channels, 16, 16), torch.float32)
    images[..., 6, 9] = value
    return images


@pytest.mark.slow
@pytest.mark.parametrize("text", LINEAR)
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.usefixtures("backend")
def test_nan_reaches_just_the_pixels_that_a_change_of_its_value_would(text, channels):
    aug = ea.parse(text)
    low, high, missing = (
        aug(with_a_hole(channels, value), generator=seeded()) for value in (0, 1e6, torch.nan)
    )
    is_read = (high - low).abs() > 1e-2
    assert is_read.any()
    assert torch.equal(missing.isnan(), is_read)
    assert_close(missing[~is_read], low[~is_read])


@pytest.mark.parametrize("text", ["Contrast((0.5, 0.5))", "ColorJitter(contrast=(0.5, 0.5))"])
@pytest.mark.usefixtures("backend")
def test_contrast_takes_the_mean_of_the_other_pixels(text):
    images = with_a_hole(1)
    assert_close(ea.parse(text)(images), (images + images.nanmean()) / 2, equal_nan=True)


@pytest.mark.usefixtures("backend")
def test_equalize_counts_only_the_other_pixels():
    whole = random_images(1, (1, 32, 32), torch.float32) ** 2
    padded = torch.nn.functional.pad(whole, (0, 20), value=torch.nan)
    found = ea.Equalize(1)(padded)
    assert found[..., 32:].isnan().all()
    assert_close(found[..., :32], ea.Equalize(1)(whole))


def test_clahe_counts_only_the_other_pixels():
    levels = random_images(1, (1, 32, 32), torch.uint8) // 2
    padded = torch.nn.functional.pad(levels / 255, (0, 20), value=torch.nan)
    found = ea.CLAHE(3, grid=1)(padded)
    expected = cv2.createCLAHE(3, (1, 1)).apply(levels[0, 0].numpy())
    assert found[..., 32:].isnan().all()
    assert np.array_equal((found[0, 0, :, :32] * 255).round().numpy(), expected)


@pytest.mark.usefixtures("backend")
def test_the_median_is_that_of_the_other_neighbours():
    images = with_a_hole(1) + 5

    def lower_median(values):
        known = np.sort(values[~np.isnan(values)])
        return known[(len(known) - 1) // 2]

    expected = ndimage.generic_filter(images[0, 0].numpy(), lower_median, 3, mode="nearest")
    expected[6, 9] = np.nan
    np.testing.assert_array_equal(ea.MedianBlur(3)(images)[0, 0], expected)


@pytest.mark.parametrize("text", ["Grayscale(0)", "Gamma((1, 1)), Grayscale(0)"])
@pytest.mark.usefixtures("backend")
def test_a_colour_that_is_left_alone_keeps_its_nan_to_itself(text):
    images = with_a_hole(3, 0.5)
    images[0, 1, 6, 9] = torch.nan
    assert_close(ea.parse(text)(images), images, equal_nan=True)
