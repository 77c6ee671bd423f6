"""`fragility` against closed forms and brute force, and the error bars of a loss."""

import itertools
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from support import digits, seeded
from support.backbones import write_backbone
from torch import nn
from torch.nn.functional import cross_entropy, one_hot
from torch.testing import assert_close
from torch.utils.data import DataLoader, Subset, TensorDataset

import exactaug as ea

IMAGES, LABELS = digits(24)


def level(images):
    return images.mean((1, 2, 3))[:, None]


def itself(outputs, _):
    return outputs[:, 0]


def threshold(images):
    """Class 1 above a mean of a half."""
    return torch.cat([0.5 - level(images), level(images) - 0.5], 1) * 10


@pytest.fixture(scope="module")
def network():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10)).double()
    optimiser = torch.optim.Adam(model.parameters(), 0.03)
    for _ in range(30):
        optimiser.zero_grad()
        cross_entropy(model(IMAGES), LABELS).backward()
        optimiser.step()
    return model.requires_grad_(False)


def test_the_shares_of_a_product_are_its_total_sobol_indices():
    """For L = a·b, the first index is Var a·E b² / Var ab."""
    text = "Brightness((0, 2)), HorizontalFlip(), Normalize(0, 1), Brightness((0.5, 1.5))"
    found = ea.fragility(level, text, torch.ones(16, 1, 2, 2), views=128, loss=itself)
    of_a, of_b = 4 / 12, 1 / 12
    total = (1 + of_a) * (1 + of_b) - 1
    wanted = [of_a * (1 + of_b) / total, 0, of_b * (1 + of_a) / total]
    assert [each.share for each in found.stages] == pytest.approx(wanted, abs=0.02)
    assert [each.name for each in found.stages][1:] == [
        "HorizontalFlip()",
        "Brightness((0.5, 1.5))",
    ]
    assert np.isnan(found.stages[0].flip_rate)


@pytest.mark.slow
@pytest.mark.parametrize(
    "noise", [ea.GaussianNoise(0.2), lambda x: x + 0.2 * torch.randn_like(x)], ids=["ours", "own"]
)
def test_noise_is_held_while_another_stage_is_drawn_again(noise):
    aug = ea.Compose([ea.Baseline(0.3), noise, lambda x: 2 * x])
    found = ea.fragility(level, aug, torch.ones(4, 1, 1, 2), views=64, loss=itself)
    of_baseline, of_noise = 0.6**2 / 12, 0.2**2 / 2
    wanted = np.array([of_baseline, of_noise]) / (of_baseline + of_noise)
    assert [each.share for each in found.stages] == pytest.approx(wanted, abs=0.1)


def test_rates_gains_and_onsets_of_a_threshold():
    levels = torch.tensor([0.1, 0.4, 0.4, 0.4, 0.3])
    images = levels.view(-1, 1, 1, 1).expand(-1, 1, 4, 4)
    found = ea.fragility(threshold, "VerticalFlip(), Brightness(0.5)", images, views=256)
    flip, brightness = found.stages
    assert (flip.flip_rate, flip.loss_gain, flip.share, flip.onset) == (0, 0, 0, (None, None))
    assert brightness.flip_rate == pytest.approx(0.6 * 0.25, abs=0.005)  # 0.4 passes ½ from 1.25 on
    assert brightness.flip_interval[0] < 0.15 < brightness.flip_interval[1] < 0.2
    factors = torch.linspace(0.5, 1.5, 2001)
    losses = nn.functional.softplus(20 * (levels[:, None] * factors - 0.5))
    gains = losses.mean(1) - losses[:, 1000]
    assert brightness.loss_gain == pytest.approx(float(gains.mean()), rel=0.02)
    assert brightness.onset == (None, pytest.approx(1.25, abs=0.01))
    assert {each.index for each in found.worst[:3]} == {1, 2, 3}
    assert {each.stage for each in found.worst} == {"Brightness(0.5)"}
    assert float(found.worst[0].view.mean()) == pytest.approx(0.6, abs=0.01)
    assert "factor above 1." in str(found)


def test_a_network_against_the_enumeration_of_every_draw(network):
    kinds = {"Rotate": (-20, 0, 30), "Brightness": (0.3, 1), "Translate": (-1, 0, 1)}

    def stage(name, values):
        return f"{name}(Choice({list(values)}){', 0' * (name == 'Translate')})"

    def outputs(pairs):
        return network(ea.parse(", ".join(stage(name, [it]) for name, it in pairs))(IMAGES))

    def losses(pairs):
        return cross_entropy(outputs(pairs), LABELS, reduction="none")

    table = [losses(zip(kinds, each, strict=True)) for each in itertools.product(*kinds.values())]
    table = torch.stack(table).view(3, 2, 3, -1)
    variance = table.flatten(0, 2).var(0, correction=0).mean()
    text = ", ".join(itertools.starmap(stage, kinds.items()))
    found = ea.fragility(network, text, IMAGES, LABELS, views=192)
    plain = network(IMAGES)
    for axis, (name, each) in enumerate(zip(kinds, found.stages, strict=True)):
        alone = [[(name, value)] for value in kinds[name]]
        flips = torch.stack([outputs(it).argmax(1) != plain.argmax(1) for it in alone])
        gain = torch.stack(list(map(losses, alone))).mean() - cross_entropy(plain, LABELS)
        assert each.share == pytest.approx(
            float(table.var(axis, correction=0).mean() / variance), abs=0.03
        )
        assert each.flip_interval[0] <= flips.double().mean() <= each.flip_interval[1]
        assert each.loss_gain == pytest.approx(float(gain), rel=0.03)
    assert found.evaluations == len(IMAGES) * (2 + 8 * 192)


@pytest.mark.slow
def test_loaders_and_files_give_the_figures_of_the_batch(network, tmp_path):
    text = "Crop(8, 1), HorizontalFlip()"
    pixels = (255 * IMAGES).round().byte()
    whole = ea.fragility(network, text, pixels, LABELS, views=64)
    paths = [tmp_path / f"{number}.png" for number in range(len(pixels))]
    for path, image in zip(paths, pixels, strict=True):
        Image.fromarray(image[0].numpy()).save(path)
    rows = [{"image": image, "label": label} for image, label in zip(pixels, LABELS, strict=True)]
    others = [
        ea.fragility(network, text, DataLoader(TensorDataset(pixels, LABELS), 10), views=64),
        ea.fragility(network, text, DataLoader(rows, 7), views=64),
        ea.fragility(network, text, TensorDataset(pixels, LABELS), views=64),
        ea.fragility(network, text, Subset(rows, range(24)), views=64),
        ea.fragility(lambda x: network(x[:, :1].double()), text, paths, LABELS, views=64),
    ]
    for found in others:
        assert (found.images, found.has_labels) == (24, True)
        for own, other in zip(whole.stages, found.stages, strict=True):
            assert other.flip_rate == pytest.approx(own.flip_rate, abs=0.03)
            assert other.share == pytest.approx(own.share, abs=0.06)
        assert found.worst[0].index in [each.index for each in whole.worst[:3]]


@pytest.mark.slow
@pytest.mark.parametrize("has_labels", [True, False])
@pytest.mark.parametrize("form", [torch.clone, list])
def test_a_perfect_segmenter_is_fragile_only_to_what_changes_its_colours(has_labels, form):
    masks = torch.zeros(3, 12, 16, dtype=torch.int64)
    masks[:, :6, :4] = 1
    images = one_hot(masks).permute(0, 3, 1, 2).float()
    text = "HorizontalFlip(), Rotate90(), Crop(10), Invert(0.25)"
    labels = form(masks) if has_labels else None
    found = ea.fragility(lambda x: {"out": 20 * x}, text, form(images), labels)
    assert [each.flip_rate for each in found.stages] == [0, 0, 0, 0.25]
    assert [each.share for each in found.stages] == pytest.approx([0, 0, 0, 1], abs=0.1)


@pytest.mark.slow
def test_it_prints_plots_pickles_and_leaves_the_model_and_the_generator(network, tmp_path):
    state = torch.get_rng_state()
    text = "ResizedCrop(8), Maybe(Rotate(60), 0.5), OneOf([Erase(1), GaussianNoise(0.3)])"
    found = ea.fragility(network.train(), text, IMAGES)
    assert network.training
    assert torch.equal(state, torch.get_rng_state())
    assert str(pickle.loads(pickle.dumps(found))) == str(found)
    assert b"exactaug._" not in pickle.dumps(found)
    assert "degrees below -" in str(found).splitlines()[2]
    figure = found.plot()
    figure.savefig(tmp_path / "fragility.png")
    assert [axes.get_xlabel() for axes in figure.axes[:2]] == [
        "change of the model's input (RMS)",
        "degrees",
    ]


@pytest.mark.parametrize(
    ("text", "images", "message"),
    [
        ("MixUp()", IMAGES, "mixes samples"),
        ("Resize(8)", IMAGES, "no random stage"),
        ("Rotate(5)", iter([]), "no batches"),
        ("Rotate(5)", iter([(IMAGES[0], 1)]), "Pass a DataLoader"),
        ("Rotate(5), Normalize(0.45, 0.22)", torch.randn(2, 3, 8, 8), "normalise them again"),
        ("Rotate(5)", Path(__file__).parent, "is a folder"),
    ],
)
def test_bad_input_is_named(network, text, images, message):
    with pytest.raises(ea.ExactAugError, match=message):
        ea.fragility(network, text, images)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["random", "sobol", "quadrature", "taylor"])
@pytest.mark.parametrize("text", ["Rotate(25)", "Maybe(Erase(1), 0.05), GaussianNoise(0.02)"])
def test_two_errors_cover_the_truth_and_are_not_idle(network, method, text):
    options = {"reduction": "none", "generator": seeded()}
    many = ea.parse(text)(IMAGES.repeat(2048, 1, 1, 1), generator=seeded())
    losses = cross_entropy(network(many), LABELS.repeat(2048), reduction="none").view(2048, -1)
    truth = ea.expected_loss(network, text, IMAGES, LABELS, views=4096, **options)
    options |= {"method": method, "return_error": True, "views": 32}
    value, error = ea.expected_loss(network, text, IMAGES, LABELS, **options)
    assert ((value - truth).abs() <= 2 * error).double().mean() > 0.8
    if method != "taylor":
        assert error.mean() < 3 * losses.std(0).mean() / 32**0.5
    value, error = ea.expected_loss(network, text, IMAGES, LABELS, **options | {"reduction": "sum"})
    assert abs(value - truth.sum()) < 3 * error


def test_an_exact_result_has_no_error_and_one_view_gives_none(network):
    options = {"return_error": True, "method": "quadrature"}
    assert ea.expected_loss(network, "Rotate90()", IMAGES, LABELS, **options)[1] == 0
    linear, exact = nn.Linear(64, 10).double(), {"loss": "mse", "return_error": True}
    assert ea.expected_loss(linear, "Translate(1)", IMAGES, LABELS, **exact)[1] == 0
    rough, error = ea.expected_loss(linear, "Rotate(40)", IMAGES, LABELS, rtol=0.05, **exact)
    fine, _ = ea.expected_loss(linear, "Rotate(40)", IMAGES, LABELS, rtol=1e-4, **exact)
    assert 0 < abs(rough - fine) < 2 * error
    with pytest.raises(ea.ExactAugError, match="two views"):
        ea.expected_loss(network, "Rotate(5)", IMAGES, LABELS, views=1, return_error=True)


def test_the_alignment_waits_and_says_where_it_does_not_apply(network, monkeypatch):
    gentle = ea.sensitivity(network, "Brightness(0.01)", IMAGES, LABELS)
    assert gentle.is_linear.all()
    assert gentle.alignment.isfinite().all()
    assert ea.sensitivity(network, "GaussianNoise(0.01)", IMAGES, LABELS).alignment.isnan().all()
    # About the mean image this loss is flat, and yet it varies.
    bowl = ea.sensitivity(level, "Baseline(0.5)", IMAGES * 0, None, loss=lambda x, _: x[:, 0] ** 2)
    assert_close(bowl.loss_variance, torch.full((24,), 0.5**4 * 4 / 45).double())
    assert not bowl.is_linear.any()
    assert bowl.alignment.isnan().all()

    model = nn.Sequential(nn.Flatten(), nn.Linear(64, 10)).double()
    monkeypatch.setattr("exactaug._networks.linear_response.PerImage", None)
    found = ea.sensitivity(model, "Rotate(5)", IMAGES, LABELS, views=8)
    assert "varies most" in str(found)
    model[1].weight.data *= 2
    with pytest.raises(ea.ExactAugError, match="has changed"):
        _ = found.saliency


def test_a_stage_that_always_harms_does_so_from_the_mildest_view():
    def unless_changed(images):
        return one_hot((level(images)[:, 0] != 0.5).long(), 2).float()

    found = ea.fragility(unless_changed, "Baseline(0.3)", torch.full((8, 1, 2, 2), 0.5))
    assert found.stages[0].onset == pytest.approx((0, 0), abs=0.01)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("call", "labels"),
    [
        *[(call, [LABELS]) for call in (ea.fragility, ea.expected_loss, ea.sensitivity)],
        *[(call, []) for call in (ea.expected_output, ea.expected_pair_loss, ea.tangent_penalty)],
    ],
)
def test_a_backbone_is_not_given_normalised_images(call, labels, tmp_path):
    write_backbone(tmp_path)
    with pytest.raises(ea.ExactAugError, match="Leave Normalize out"):
        call(ea.Backbone(tmp_path), "Rotate(5), Normalize(0.45, 0.22)", IMAGES, *labels)


def test_the_table_names_files_and_stays_narrow_and_noise_has_one_strength(tmp_path):
    paths = [tmp_path / f"{number}.png" for number in range(4)]
    for path in paths:
        Image.new("L", (24, 24), 128).save(path)

    def roughness(images):
        spreads = images.flatten(1).std(1)
        return torch.stack([torch.full_like(spreads, 0.05), spreads], 1)

    warp = "Affine(10, translate_px=2, scale=0.1, shear_slope=0.1, padding_mode='border')"
    found = ea.fragility(roughness, f"{warp}, GaussianNoise(0.1)", paths, views=4)
    assert [each.path for each in found.worst] == [str(paths[each.index]) for each in found.worst]
    lines = str(found).splitlines()
    assert f"  {found.worst[0].path}, under GaussianNoise(0.1)" in lines
    assert max(map(len, lines[:3])) < 130
    assert lines[2].endswith("whenever it applies")
