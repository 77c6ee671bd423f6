"""A user's function that is declared affine, in the moments and the operator."""

import numpy as np
import pytest
import torch
from support import oracles as o
from support import random_images, relative_error
from torch.nn.functional import conv2d
from torch.testing import assert_close

import exactaug as ea

SHAPE = (1, 5, 6)


KERNEL = torch.tensor([[[[0.0, 1, 0], [1, -4, 1], [0, 1, 0]]]])


def diffuse(images, time):
    return images + time.view(-1, 1, 1, 1) * (conv2d(images, KERNEL.to(images), padding=1) + 1)


def test_a_linear_function_is_exact_after_erase_and_has_an_operator():
    image, distribution = random_images(1, SHAPE), ea.Choice([0.1, 0.3])
    aug = ea.Compose(
        [ea.Erase(0.8, ratio=(1, 1)), ea.Parametric(diffuse, distribution, linear=True)]
    )
    step = o.over(
        lambda x, t: diffuse(torch.tensor(x)[None], torch.tensor(np.array([t])))[0].numpy(),
        o.equal(0.1, 0.3),
    )
    mean, covariance = o.moments_of(
        o.then(o.erase_square(0.8, (0.02, 0.33), 0), step)(image[0].numpy())
    )
    found = ea.moments(aug, image)
    assert found.exact
    assert relative_error(found.covariance_matrix()[0], covariance) < 1e-12
    matrix, offset = ea.operator(aug, SHAPE)
    assert relative_error(matrix @ image.flatten() + offset, mean) < 1e-12
    matrix, offset = ea.operator(aug, SHAPE, params := aug.draw(image))
    assert_close(matrix @ image.flatten() + offset, aug(image, params=params).flatten())


def test_a_linear_function_may_have_float32_weights():
    aug = ea.Compose([ea.Erase(), ea.Parametric(lambda x: conv2d(x, KERNEL), linear=True)])
    image = random_images(1, SHAPE, torch.float32)
    assert_close(ea.moments(aug, image).mean, conv2d(ea.moments(ea.Erase(), image).mean, KERNEL))


@pytest.mark.parametrize(
    "fn",
    [torch.abs, lambda x: x.clamp(-1, 2), lambda x: x.flip(0), lambda x: x + torch.rand_like(x)],
)
def test_a_function_that_is_not_affine_is_found_out(fn):
    with pytest.raises(ea.InvalidArgumentError, match="not affine"):
        ea.moments(ea.Parametric(fn, linear=True), random_images(2, SHAPE))
