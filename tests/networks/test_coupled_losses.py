"""Losses on pairs of views, and losses that couple the samples of a batch."""

import numpy as np
import pytest
import torch
from support import oracles as o
from support import random_images, seeded
from torch import nn
from torch.nn.functional import cross_entropy, normalize
from torch.testing import assert_close

import exactaug as ea

SHAPE = (1, 5, 6)


def encoder(*more):
    torch.manual_seed(0)
    return nn.Sequential(nn.Flatten(), nn.Linear(30, 4), *more).double()


def test_invariance_is_twice_the_trace_for_a_linear_encoder():
    model, images = encoder(), random_images(3, SHAPE)
    outcomes = o.then(
        o.over(lambda x, dx: o.move(x, shift=(dx, 0)), o.uniform(-1, 1, 2, 2)), o.white_noise(0.1)
    )
    covariance = torch.tensor(
        np.mean([o.moments_of(outcomes(each.numpy()))[1] for each in images], 0)
    )
    found, weight = (
        ea.expected_pair_loss(model, "Translate(1, 0), GaussianNoise(0.1)", images),
        model[1].weight,
    )
    assert_close(found, 2 * (weight @ covariance @ weight.T).trace())
    found.backward()
    assert_close(weight.grad, 4 * weight.detach() @ covariance)


def info_nce(first, second):
    scores = normalize(first) @ normalize(second).T / 0.2
    return cross_entropy(scores, torch.arange(len(first)), reduction="none")


def among_themselves(outputs, _):
    return info_nce(outputs, outputs.flip(0))


@pytest.mark.slow
@pytest.mark.parametrize("aug", ["HorizontalFlip(0.3)", "Rotate(60), Brightness(0.8)"])
@pytest.mark.parametrize(
    "loss", ["invariance", info_nce, lambda a, b: info_nce(a, b).mean(), among_themselves]
)
def test_losses_that_couple_samples_agree_with_sampling(aug, loss):
    model, images = encoder(nn.Tanh()), random_images(6, SHAPE) - 0.5
    with torch.no_grad():
        draws = model(ea.parse(aug)(images.repeat(3000, 1, 1, 1), None, seeded())).view(-1, 2, 6, 4)
        function = (lambda a, b: (a - b).square().sum(1)) if loss == "invariance" else loss
        sampled = torch.stack([function(*pair).mean() for pair in draws])
        for method, chunk_size in (("sobol", 500), ("quadrature", None)):
            options = {"loss": loss, "views": 512, "generator": seeded(), "chunk_size": chunk_size}
            if loss is among_themselves:
                found = ea.expected_loss(model, aug, images, method=method, **options)
            else:
                found = ea.expected_pair_loss(model, aug, images, **options)
            assert abs(found - sampled.mean()) < 4 * sampled.std() * (1 / 1500 + 1 / 512) ** 0.5


@pytest.mark.parametrize("method", ["sobol", "random", "quadrature"])
def test_a_function_sees_whole_views_whatever_the_chunks(method):
    model, images, seen = encoder(nn.Tanh()), random_images(1, SHAPE).expand(6, -1, -1, -1), []

    def spy(outputs, _):
        seen.append(outputs.detach())
        return outputs.square().sum(1)

    results = []
    for chunk_size in (None, 4):
        options = {"loss": spy, "method": method, "chunk_size": chunk_size, "generator": seeded()}
        loss = ea.expected_loss(model, ea.Rotate(30), images, views=8, **options)
        results.append((loss, *torch.autograd.grad(loss, model[1].weight)))
    assert {each.shape for each in seen} == {(6, 4)}
    assert len(seen[-1].unique(dim=0)) > 1
    if method != "random":  # whose draws go by the chunk
        assert_close(*results)
