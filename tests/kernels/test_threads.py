"""Threads that share a pipeline or a model."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support import random_images, seeded
from torch import nn
from torch.testing import assert_close

import exactaug as ea


def on_threads(call, count=24):
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(call, range(count)))


def pause(images):
    time.sleep(0.002)
    return images


class Pause(nn.Module):
    forward = staticmethod(pause)


@pytest.mark.slow
def test_predictions_and_the_global_generator_are_as_on_one_thread():
    images, labels = random_images(50, (1, 6, 6)), torch.arange(50) % 5
    aug = ea.Compose([pause, nn.Dropout(0.2), ea.Crop(5, 2), ea.HorizontalFlip()])
    with pytest.warns(ea.AccuracyWarning):
        model = ea.fit_linear(aug, images, labels, ridge=1.0, max_nodes=8)
    expected, state = [model.predict(images, views) for views in (None, 4)], torch.get_rng_state()
    for turn, found in enumerate(
        on_threads(lambda turn: model.predict(images, turn % 2 * 4 or None))
    ):
        assert torch.equal(found, expected[turn % 2])
    assert torch.equal(state, torch.get_rng_state())


def test_a_shared_network_is_in_eval_mode_for_every_thread_and_gets_its_modes_back():
    network = nn.Sequential(nn.Flatten(), Pause(), nn.Dropout(0.5), nn.Linear(36, 3).eval())
    images, modes = torch.rand(4, 1, 6, 6), [each.training for each in network.modules()]
    expected = ea.expected_output(network, ea.Rotate(10), images)
    for found in on_threads(lambda _: ea.expected_output(network, ea.Rotate(10), images)):
        assert_close(found, expected)
    assert [each.training for each in network.modules()] == modes


def test_a_random_function_obeys_each_threads_generator():
    aug, images = (
        ea.Compose([lambda x: pause(x) + torch.rand(len(x), 1, 1, 1)]),
        torch.ones(2, 1, 2, 2),
    )
    for seed, found in enumerate(on_threads(lambda seed: aug(images, generator=seeded(seed)))):
        assert torch.equal(found, aug(images, generator=seeded(seed)))
    assert len(torch.stack(on_threads(lambda _: aug(images))).unique(dim=0)) == 24


@pytest.mark.parametrize(
    "function",
    [
        torch.rand_like,
        torch.randn_like,
        torch.bernoulli,
        torch.poisson,
        nn.Dropout2d(),
        lambda x: torch.native_dropout(x, 0.5, True)[0],
        lambda x: x[..., torch.randperm(9)] + torch.randint(9, ()) + torch.randint(2, 9, (9,)),
        lambda x: torch.normal(x, 1.0) + torch.empty_like(x).uniform_() + torch.randint_like(x, 4),
        lambda x: x * torch.distributions.Beta(1.0, 2.0).sample() + torch.multinomial(x[0, 0], 9),
        lambda x: ea.Rotate(30)(x),
    ],
)
def test_each_way_to_draw_is_seeded_and_leaves_the_global_generator(function):
    aug, images, state = ea.Compose([function]), random_images(4, (3, 9, 9)), torch.get_rng_state()
    first, again, other = (aug(images, generator=seeded(seed)) for seed in (0, 0, 1))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    assert torch.equal(state, torch.get_rng_state())
