"""What a researcher builds on: views, linear functions, other laws, and losses on pairs."""

import numpy as np
import pytest
import torch
from scipy import stats
from support import assert_same_law, random_images, relative_error, seeded
from support import oracles as o
from torch import distributions, nn
from torch.nn.functional import conv2d, cross_entropy, normalize
from torch.testing import assert_close

import exactaug as ea

SHAPE = (1, 5, 6)


def encoder(*more):
    torch.manual_seed(0)
    return nn.Sequential(nn.Flatten(), nn.Linear(30, 4), *more).double()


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


KERNEL = torch.tensor([[[[0.0, 1, 0], [1, -4, 1], [0, 1, 0]]]])


def diffuse(images, time):
    return images + time.view(-1, 1, 1, 1) * (conv2d(images, KERNEL.to(images), padding=1) + 1)


def test_a_linear_function_is_exact_after_erase_and_has_an_operator():
    image, law = random_images(1, SHAPE), ea.Choice([0.1, 0.3])
    aug = ea.Compose([ea.Erase(0.8, ratio=(1, 1)), ea.Parametric(diffuse, law, linear=True)])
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


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (distributions.Laplace(0.25, 0.5), stats.laplace(0.25, 0.5)),
        (distributions.Exponential(2.0), stats.expon(scale=0.5)),
        (
            distributions.Weibull(*torch.tensor([0.5, 0.75]).double()),
            stats.weibull_min(0.75, scale=0.5),
        ),
        (distributions.LogNormal(0.0, 0.25), stats.lognorm(0.25)),
    ],
)
def test_a_torch_distribution_is_a_law(ours, theirs):
    ones = torch.ones(1, 1, 1, 1).double()
    drawn = ea.Brightness(ours)(ones.expand(4000, -1, -1, -1), None, seeded())
    assert_same_law(drawn, theirs.rvs(4000, random_state=0))
    found = ea.moments(ea.Brightness(ours), ones)
    assert (found.mean.item(), found.variance.item()) == pytest.approx(theirs.stats(), rel=1e-7)
    pulse = torch.eye(9).double()[4].view(1, 1, 1, 9)
    tent = [
        theirs.expect(lambda t, k=k: 1 - abs(t - k), lb=k - 1, ub=k + 1, points=[0, 0.25, k])
        for k in (0, 1)
    ]
    assert ea.moments(ea.Translate(ours), pulse).mean.flatten()[4:6].tolist() == pytest.approx(
        tent, abs=1e-5
    )
    smooth = ea.moments(ea.Parametric(lambda x, t: x * t.cos().view(-1, 1, 1, 1), ours), ones)
    assert smooth.mean.item() == pytest.approx(theirs.expect(np.cos), abs=1e-3)


@pytest.mark.parametrize(
    ("law", "message"),
    [
        (distributions.Beta(2.0, 2.0), "no icdf"),
        (distributions.Normal(torch.zeros(2), 1), "one number"),
        (distributions.Cauchy(0, 1), "heavy a tail"),
    ],
)
def test_other_distributions_are_refused(law, message):
    with pytest.raises(ea.InvalidArgumentError, match=message):
        ea.moments(ea.Brightness(law), torch.ones(1, 1, 2, 2))


def test_invariance_is_twice_the_trace_for_a_linear_encoder():
    model, images = encoder(), random_images(3, SHAPE)
    law = o.then(
        o.over(lambda x, dx: o.move(x, shift=(dx, 0)), o.uniform(-1, 1, 2, 2)), o.white_noise(0.1)
    )
    covariance = torch.tensor(np.mean([o.moments_of(law(each.numpy()))[1] for each in images], 0))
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
