"""Strengths that take gradients, against finite differences of plain pipelines."""

import copy
import pickle

import pytest
import torch
from support import random_images, seeded
from torch import nn
from torch.testing import assert_close

import exactaug as ea

IMAGES, LABELS = random_images(3, (3, 4, 5)), torch.arange(3)
PROBE = torch.randn(3, 3, 4, 5, dtype=torch.float64, generator=seeded(1))
torch.manual_seed(0)
LINEAR = nn.Sequential(nn.Flatten(), nn.Linear(60, 3)).double()
NETWORK = nn.Sequential(nn.Tanh(), LINEAR)

CONTINUOUS = {
    "radius": lambda t: ea.Rotate(40 * t),
    "pair": lambda t: ea.Translate((-0.7, 5 * t), 0),
    "Normal": lambda t: ea.Translate(ea.Normal(t, 2 * t), 0),
    "LogUniform": lambda t: ea.Brightness(ea.LogUniform(t, 2)),
    "Choice": lambda t: ea.Shear(ea.Choice([t, -0.1])),
    "Zoom": lambda t: ea.Zoom(t),
    "Hue": lambda t: ea.Hue(t),
    "blur": lambda t: ea.GaussianBlur(2 * t),
    "Gamma": lambda t: ea.Gamma(t),
    "noise": lambda t: ea.GaussianNoise(t),
    "Baseline": lambda t: ea.Baseline((-t, 2 * t), 1),
    "in the chain": lambda t: ea.Compose([ea.Erase(), ea.Contrast(t), ea.Translate(t), ea.MixUp()]),
    "Parametric": lambda t: ea.Parametric(lambda x, a: x ** (1 + a.view(-1, 1, 1, 1)), t),
}
CHANCES = {
    "flip": lambda t: ea.HorizontalFlip(t),
    "Maybe": lambda t: ea.Maybe(ea.Invert(1), t),
    "OneOf": lambda t: ea.OneOf([ea.VerticalFlip(1), ea.Grayscale(t)], [t, 0.5]),
}


def through_moments(aug):
    found = ea.moments(aug, IMAGES, rtol=1e-9, max_nodes=64)
    return ((found.mean + found.variance) * PROBE).sum()


USES = {
    "sample": lambda aug: (aug(IMAGES, generator=seeded()).square() * PROBE).sum(),
    "moments": through_moments,
    "exact": lambda aug: ea.expected_loss(LINEAR, aug, IMAGES, LABELS, loss="mse", method="exact"),
    "quadrature": lambda aug: ea.expected_loss(
        NETWORK, aug, IMAGES, LABELS, method="quadrature", chunk_size=5
    ),
    "sobol": lambda aug: ea.expected_loss(NETWORK, aug, IMAGES, LABELS, generator=seeded()),
}


def check(make, use):
    strength = torch.tensor(0.31, dtype=torch.float64, requires_grad=True)
    value = use(make(strength))
    assert_close(value, use(make(0.31)), rtol=1e-6, atol=1e-9)
    expected = (use(make(0.31 + 1e-7)) - use(make(0.31 - 1e-7))).detach() / 2e-7
    assert expected.abs() > 1e-5
    assert_close(torch.autograd.grad(value, strength)[0], expected, rtol=1e-4, atol=1e-7)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::exactaug.AccuracyWarning")
@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("name", CONTINUOUS)
def test_a_strength_has_the_gradient_of_finite_differences(name, use):
    check(CONTINUOUS[name], USES[use])


@pytest.mark.parametrize("use", ["moments", "exact", "quadrature"])
@pytest.mark.parametrize("name", CHANCES)
def test_a_probability_has_it_where_views_are_weighted(name, use):
    check(CHANCES[name], USES[use])


def test_a_probability_has_it_in_the_chain():
    check(
        lambda t: ea.Compose([ea.Erase(), ea.Maybe(ea.CutMix(), t), ea.VerticalFlip(t)]),
        through_moments,
    )


@pytest.mark.parametrize("name", CHANCES)
def test_a_sampled_probability_is_an_error_unless_gradients_are_off(name):
    aug = CHANCES[name](nn.Parameter(torch.tensor(0.25)))
    with pytest.raises(ea.InvalidArgumentError, match="no gradient from choices"):
        aug(IMAGES)
    with torch.no_grad():
        assert_close(
            aug(IMAGES, generator=seeded()), CHANCES[name](0.25)(IMAGES, generator=seeded())
        )


@pytest.mark.parametrize(
    "make",
    [
        *(ea.Erase, ea.PixelDropout, ea.MixUp, ea.Solarize, lambda t: ea.ResizedCrop(4, (t, 1))),
        lambda t: ea.Rotate(t, interpolation="nearest"),
    ],
)
def test_what_can_have_no_gradient_is_refused(make):
    with pytest.raises(ea.InvalidArgumentError, match="no gradient"):
        make(nn.Parameter(torch.tensor(0.5)))


def test_parameters_are_registered_followed_copied_and_frozen_in_a_model():
    degrees, high, std = (nn.Parameter(torch.tensor(each)) for each in (10.0, 1.5, 0.5))
    aug = ea.Compose([ea.Rotate(degrees), ea.Zoom((1, high)), ea.Translate(ea.Normal(0, std))])
    assert list(aug.parameters()) == [degrees, high, std]
    model = ea.fit_linear(aug, IMAGES, LABELS, ridge=1, rtol=0.1)
    aug.load_state_dict({name: 2 * value for name, value in aug.state_dict().items()})
    text = "Compose([Rotate(20.0), Zoom((1, 3.0)), Translate(Normal(0, 1.0))])"
    for twin in (aug, copy.deepcopy(aug), pickle.loads(pickle.dumps(aug))):
        assert repr(twin) == text
        USES["sample"](twin).backward()
        assert all(each.grad for each in twin.parameters())
        assert_close(USES["sample"](twin), USES["sample"](ea.parse(text)))
    assert (model.aug[0].degrees, list(model.aug.parameters())) == (10, [])
    aug[0].degrees, aug[1].scale = 5, 0.1
    assert list(aug.parameters()) == [std]


@pytest.mark.parametrize("text", ["Translate(1)", "Erase(), Contrast(0.3), CutMix()", "Rotate(9)"])
def test_moments_carry_gradients_to_the_images(text):
    def both(images):
        found = ea.moments(text, images, rtol=0.05)
        return found.mean, found.variance

    assert torch.autograd.gradcheck(both, IMAGES.clone().requires_grad_(), fast_mode=True)


class Gain(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.tensor(0.5, dtype=torch.float64))

    def forward(self, images, amount):
        return images * (1 + self.gain * amount.view(-1, 1, 1, 1))


@pytest.mark.parametrize("use", USES)
def test_a_users_module_gets_its_gradient(use):
    own, strength = Gain(), torch.tensor(0.5, dtype=torch.float64, requires_grad=True)
    law = ea.Choice([-1, 2])
    twin = ea.Parametric(lambda x, a: x * (1 + strength * a.view(-1, 1, 1, 1)), law)
    (found,) = torch.autograd.grad(USES[use](ea.Parametric(own, law)), own.gain)
    assert_close(found, torch.autograd.grad(USES[use](twin), strength)[0])
