"""Expected losses, outputs and diagnostics against brute force."""

import copy

import numpy as np
import pytest
import torch
from support import digits, oracles, relative_error, seeded
from torch import nn
from torch.nn.functional import cross_entropy, one_hot
from torch.testing import assert_close

import exactaug as ea

IMAGES, LABELS = digits(4)
ROTATE = ea.Rotate(15)
METHODS = ["auto", "quadrature", "sobol", "random", "taylor"]


@pytest.fixture
def network():
    layers = [nn.Conv2d(1, 3, 3), nn.BatchNorm2d(3), nn.Tanh(), nn.Flatten(), nn.Linear(108, 10)]
    model = nn.Sequential(*layers).double().eval()
    model[-1].weight.data *= 5
    return model


@pytest.fixture
def linear():
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 10)).double()


def over_rotations(function):
    """The mean and variance of `function(images)` over ±15°, resampled by SciPy."""
    weights, values = [], []
    for weight, angle in oracles.uniform(-15, 15, 30):
        turned = np.stack([oracles.move(image, oracles.turn(angle)) for image in IMAGES.numpy()])
        weights.append(weight)
        values.append(function(torch.tensor(turned)))
    weights, values = torch.tensor(weights), torch.stack(values, -1)
    return values @ weights, values.square() @ weights - (values @ weights).square()


def losses_of(model):
    return lambda images: cross_entropy(model(images), LABELS, reduction="none")


def gradient(loss, model):
    return torch.cat([each.flatten() for each in torch.autograd.grad(loss, model.parameters())])


@pytest.mark.parametrize(
    ("method", "tolerance"), [("quadrature", 1e-4), ("sobol", 2e-3), ("random", 5e-2)]
)
def test_the_loss_and_its_gradient(network, method, tolerance):
    expected = over_rotations(losses_of(network))[0]
    found = ea.expected_loss(
        network, ROTATE, IMAGES, LABELS, method=method, views=256, reduction="none", chunk_size=100
    )
    assert relative_error(found.detach(), expected.detach()) < tolerance
    assert (
        relative_error(gradient(found.sum(), network), gradient(expected.sum(), network))
        < 3 * tolerance
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "text", ["Affine(30, translate_px=2)", "Erase(), GaussianNoise(0.3), CutMix(num_classes=10)"]
)
def test_auto_is_unbiased(network, text):
    aug = ea.parse(text)
    with torch.no_grad():
        ours = [ea.expected_loss(network, aug, IMAGES, LABELS, views=2) for _ in range(300)]
        pairs = (aug(IMAGES, LABELS) for _ in range(1500))
        plain = [cross_entropy(network(x), y if y.ndim == 1 else y.double()) for x, y in pairs]
    spread = np.sqrt(np.var(ours) / len(ours) + np.var(plain) / len(plain))
    assert abs(np.mean(ours) - np.mean(plain)) < 4 * spread


@pytest.mark.parametrize("method", ["exact", "auto", "taylor"])
def test_a_linear_models_squared_error_is_exact(linear, method):
    expected = over_rotations(lambda x: (linear(x) - one_hot(LABELS, 10)).square().mean(1))[0]
    found = ea.expected_loss(
        linear, ROTATE, IMAGES, LABELS, loss="mse", method=method, reduction="none", rtol=1e-5
    )
    assert relative_error(found.detach(), expected.detach()) < 1e-5
    assert relative_error(gradient(found.sum(), linear), gradient(expected.sum(), linear)) < 1e-4


@pytest.mark.parametrize("count", [4, 40])
@pytest.mark.parametrize(
    "text", ["Translate(1), Erase(), CutMix()", "GaussianNoise(0.1), MixUp(0.3)"]
)
def test_the_fit_minimises_the_exact_loss(text, count):
    images, labels = digits(count)
    model = ea.fit_linear(text, images, labels, ridge=2.0, num_classes=10).requires_grad_()
    options = {"loss": "mse", "reduction": "sum"}
    loss = ea.expected_loss(model, text, images, labels, method="exact", **options)
    assert_close(
        ea.expected_loss(
            model, text, images, one_hot(labels, 10).double(), method="taylor", **options
        ),
        loss,
    )
    assert gradient(10 * loss + 2.0 * model.weight.square().sum(), model).abs().max() < 1e-9


@pytest.mark.slow
@pytest.mark.parametrize("at", ["mean", "image"])
@pytest.mark.parametrize("text", ["Translate(1), GaussianNoise(0.1)", "Brightness(0.3)"])
def test_the_tangent_penalty_is_the_trace_with_the_jacobian(network, text, at):
    found, moments = ea.tangent_penalty(network, text, IMAGES, at=at), ea.moments(text, IMAGES)
    points = moments.mean if at == "mean" else IMAGES
    jacobians = torch.func.vmap(torch.func.jacrev(lambda x: network(x[None])[0]))(points).flatten(2)
    expected = ((jacobians @ moments.covariance_matrix()) * jacobians).sum((1, 2))
    assert_close(found, expected)
    assert_close(
        *(torch.autograd.grad(each.sum(), network[0].weight) for each in (found, expected))
    )


def test_the_taylor_form_adds_half_the_curvature(linear):
    aug = ea.Translate(0.1)
    expected = ea.expected_loss(linear, aug, IMAGES, LABELS, method="quadrature", views=1024)
    at_mean = cross_entropy(linear(ea.moments(aug, IMAGES).mean), LABELS)
    found = ea.expected_loss(linear, aug, IMAGES, LABELS, method="taylor")
    assert abs(found - expected) < abs(at_mean - expected) / 20


@pytest.mark.parametrize("distributions", [[(0, 1)] * 3, [(0, 1)] * 5])
def test_few_quadrature_views_integrate_a_smooth_function_of_several_parameters(distributions):
    aug = ea.Parametric(
        lambda x, *values: x * sum(values)[:, None, None, None].div(2).exp(), *distributions
    )
    found = ea.expected_output(nn.Flatten(), aug, torch.ones(1, 1, 1, 1), views=16)
    # Sixteen random views would be off by 6% or more.
    assert float(found) == pytest.approx((2 * np.expm1(0.5)) ** len(distributions), rel=2e-3)


def test_expected_output(network):
    expected = over_rotations(lambda x: network(x).softmax(1))[0]
    found = ea.expected_output(network.train(), ROTATE, IMAGES, views=128, activation=nn.Softmax(1))
    assert_close(found, expected, rtol=0, atol=1e-4)


def test_sensitivity_and_samples_needed(network):
    mean, variance = (each.detach() for each in over_rotations(losses_of(network)))
    found, moments = ea.sensitivity(network, ROTATE, IMAGES, LABELS), ea.moments(ROTATE, IMAGES)
    assert_close((found.loss_mean, found.loss_variance), (mean, variance), rtol=1e-3, atol=0)
    point = moments.mean.clone().requires_grad_()
    (saliency,) = torch.autograd.grad(losses_of(network)(point).sum(), point)
    delta = (saliency * moments.covariance_product(saliency)).sum((1, 2, 3))
    largest = torch.linalg.eigvalsh(moments.covariance_matrix())[:, -1]
    assert_close((found.saliency, found.delta_variance), (saliency, delta))
    assert_close(found.alignment, delta / saliency.square().sum((1, 2, 3)) / largest)

    needed = ea.samples_needed(ROTATE, IMAGES, model=network, targets=LABELS)
    assert (needed - variance / (0.01 * mean) ** 2 - 0.5).abs().max() < 1
    mean, variance = (each.flatten(1) for each in over_rotations(lambda x: x))
    expected = variance.sum(1) / (0.01 * mean.norm(dim=1)) ** 2
    assert (ea.samples_needed(ROTATE, IMAGES) - expected - 0.5).abs().max() < 1.5


@pytest.mark.slow
@pytest.mark.parametrize("method", ["quadrature", "sobol", "random"])
@pytest.mark.parametrize(
    "text", ["Rotate(9)", "Crop(8, 2), Zoom(0.1, 0.1), HorizontalFlip()", "Erase(), MixUp()"]
)
@pytest.mark.parametrize("views", [1, 7, 16])
def test_the_model_sees_at_most_views_and_a_chunk_at_once(network, method, text, views):
    seen = []
    network.register_forward_pre_hook(lambda _, inputs: seen.append(len(inputs[0])))
    ea.expected_loss(network, text, IMAGES, LABELS, method=method, views=views, chunk_size=8)
    assert max(seen) <= 8
    assert sum(seen) <= views * len(IMAGES)


def test_what_is_kept_for_the_backward_pass_does_not_grow_with_views(network):
    def kept(views):
        sizes = {}

        def note(tensor):
            sizes[tensor.data_ptr()] = tensor.nbytes
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            ea.expected_loss(network, ROTATE, IMAGES, LABELS, views=views, chunk_size=16)
        return sum(sizes.values())

    assert kept(256) <= 1.1 * kept(16)


def test_the_backward_pass_leaves_running_statistics_alone(network):
    loss = ea.expected_loss(network.train(), ROTATE, IMAGES, LABELS, views=8, chunk_size=8)
    after_forward = copy.deepcopy(network.state_dict())
    loss.backward()
    assert network[1].num_batches_tracked == 4
    assert_close(network.state_dict(), after_forward)


@pytest.mark.parametrize("method", METHODS)
def test_autocast(network, method):
    network, images = network.float(), IMAGES.float()
    options = {"method": method, "chunk_size": 16}
    expected = ea.expected_loss(network, ROTATE, images, LABELS, generator=seeded(), **options)
    with torch.autocast("cpu", torch.bfloat16):
        found = ea.expected_loss(network, ROTATE, images, LABELS, generator=seeded(), **options)
    assert_close(found, expected, rtol=0.02, atol=0)
    assert relative_error(gradient(found, network), gradient(expected, network)) < 0.05


def test_diagnostics_leave_modes_buffers_and_the_generator(network):
    network.train()[2].eval()
    before, state = copy.deepcopy(network.state_dict()), torch.get_rng_state()
    ea.expected_output(network, "Erase(), Rotate(5)", IMAGES)
    ea.sensitivity(network, ROTATE, IMAGES, LABELS)
    ea.samples_needed(ROTATE, IMAGES, model=network, targets=LABELS)
    ea.tangent_penalty(network, ROTATE, IMAGES)
    assert [layer.training for layer in network] == [True, True, False, True, True]
    assert_close(network.state_dict(), before)
    assert torch.equal(state, torch.get_rng_state())
    assert all(each.grad is None for each in network.parameters())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"views": 0}, "views is 0"),
        ({"method": "exact", "loss": "mse"}, "linear model"),
        ({"method": "gauss"}, "method is 'gauss'"),
        ({"targets": torch.ones(4, 3)}, r"shape \(10,\)"),
        ({"targets": LABELS + 9}, "returned 10 values"),
        ({"loss": lambda outputs, _: outputs.sum()}, "one value for each"),
        ({"loss": lambda outputs, _: outputs[:, 0] / 0}, "not finite"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(network, options, message):
    before = copy.deepcopy(network.train().state_dict())
    with pytest.raises(ea.ExactAugError, match=message):
        ea.expected_loss(network, ROTATE, IMAGES, **{"targets": LABELS, **options})
    assert network.training
    assert_close(network.state_dict(), before)
