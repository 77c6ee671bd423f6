"""`views`: the weighted copies that a caller integrates over."""

import pytest
import torch
from support import random_images, relative_error
from torch import nn
from torch.testing import assert_close

import exactaug as ea

SHAPE = (1, 5, 6)


@pytest.mark.parametrize("aug", ["HorizontalFlip(0.1), Maybe(Invert(1), 0.01)", "Rotate(20)"])
def test_weighted_views_give_the_moments(aug):
    images = random_images(3, SHAPE)
    found, expected = ea.views(aug, images, count=128), ea.moments(aug, images)
    assert found.images.shape == (len(found.weights), 3, *SHAPE)
    assert len(found.weights) <= 128
    mean = torch.tensordot(found.weights, found.images, 1)
    variance = torch.tensordot(found.weights, (found.images - mean).square(), 1)
    assert relative_error(mean, expected.mean) < 1e-4
    assert relative_error(variance, expected.variance) < 1e-3


def test_views_weigh_a_rare_choice_and_carry_its_gradient():
    chance = nn.Parameter(torch.tensor(0.001, dtype=torch.float64))
    aug = ea.Compose(
        [ea.Affine(0, translate_px=0.1, scale=0.01), ea.GaussianNoise(1e-3), ea.Invert(chance)]
    )
    found = ea.views(aug, torch.zeros(SHAPE).double())
    share = found.weights @ found.images.mean((1, 2, 3)).round()
    share.backward()
    assert_close((share.detach(), chance.grad), (chance.detach(), torch.ones_like(chance)))


def test_views_mix_their_labels_and_refuse_too_many():
    found = ea.views(
        ea.MixUp(num_classes=3), torch.eye(3).view(3, 1, 1, 3), 5, labels=[0, 1, 2], method="random"
    )
    assert_close(found.labels, found.images.flatten(2))
    with pytest.raises(ea.TooLargeError):
        ea.views(ea.Rotate(9), torch.zeros(64, 3, 224, 224), 2**19, method="sobol")
