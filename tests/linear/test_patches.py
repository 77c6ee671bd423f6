import pickle

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from scipy import ndimage, special
from support import ROOT, digits, recent_torch
from torch.testing import assert_close

import exactaug as ea
from exactaug._linear import designs

IMAGES, LABELS = digits(400)
SMALL = ea.Patches(filters=8)
VERSION_2 = ROOT / "tests" / "fixtures" / "model_v2.safetensors"


def noise(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(0), dtype=torch.float64)


def windows(length, count, spread=0.5):
    distances = (np.arange(length) + 0.5) * count / length - (np.arange(count)[:, None] + 0.5)
    return special.softmax(-0.5 * (distances / spread) ** 2, axis=1)


def image_oracle(image, state):
    def layer(planes, name, side, is_signed):
        def local_mean(values):
            return ndimage.uniform_filter(values.mean(0), side, mode="nearest")

        energy = local_mean(planes**2) - is_signed * local_mean(planes) ** 2
        found = [
            sum(ndimage.correlate(p, k, mode="nearest") for p, k in zip(planes, each, strict=True))
            for each in state[f"{name}_weight"].reshape(-1, len(planes), side, side)
        ]
        scaled = found / np.sqrt(energy + state[f"{name}_floor"])
        return scaled + state[f"{name}_bias"][:, None, None]

    def pool(planes, rows, columns, spread=0.5):
        down, across = map(windows, planes.shape[1:], (rows, columns), (spread, spread))
        return np.einsum("yh,xw,chw->yxc", down, across, planes)

    def rectified(planes, grid):
        roots = np.sqrt(
            np.ravel([pool((s * planes - 1).clip(0), grid, grid) for s in (1, -1)]) + 1e-4
        )
        return roots / np.linalg.norm(roots)

    first = layer(image, "first", 5, True)
    halved = pool(abs(first[:4]), 5, 6, 0.6).transpose(2, 0, 1)
    second, colours = layer(halved, "second", 3, False), pool(image, 4, 4).ravel()
    return np.r_[rectified(first, 4), rectified(second, 3), 0.3 * colours / len(colours) ** 0.5]


def signal_oracle(signal, state):
    length, responses = signal.shape[2], []
    steps = np.geomspace(1, (length - 1) / 8, 8).round().astype(int)
    steps, repeats = np.unique(steps, return_counts=True)
    for n, step in enumerate(steps):
        padded = np.pad(signal[:, 0], [(0, 0), (4 * step, 4 * step)], "edge")
        patches = np.array([padded[:, at : at + 8 * step + 1 : step] for at in range(length)])
        patches = (patches - patches.mean(2, keepdims=True)).reshape(length, -1)
        patches /= np.sqrt((patches**2).mean(1, keepdims=True) + state["dilated_floor"][n])
        responses.append(state["dilated_weight"][n] @ patches.T)
    pools = np.vstack([windows(length, 3), np.full(length, 1 / length)]).T
    excess = [(s * np.array(responses) - t).clip(0) @ pools for t in (0, 0.6, 1.2) for s in (1, -1)]
    roots = np.sqrt((np.array(excess) + 1e-4) * repeats[:, None, None]).ravel()
    return np.r_[state["gains"][0] * roots, state["gains"][1] * signal.ravel()]


@pytest.mark.parametrize(
    ("shape", "oracle"), [((3, 9, 12), image_oracle), ((2, 1, 50), signal_oracle)]
)
def test_the_map_is_the_oracles(shape, oracle):
    samples = noise(6, *shape) * 7 + 3
    patches = SMALL.fitted(samples)
    state = {name: each.double().numpy() for name, each in patches.state_dict().items()}
    deviation, mean = torch.std_mean(samples, (0, 2, 3), correction=0, keepdim=True)
    expected = np.array([oracle(each, state) for each in ((samples - mean) / deviation).numpy()])
    assert_close(patches(samples), torch.tensor(expected).float(), rtol=0, atol=2e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    "shape",
    [(1, 2, 2), (3, 70, 150), (20, 6, 6), (1, 1, 5), (1, 1, 20_000), (20, 9), (7,), (1, 30, 1)],
)
def test_any_samples_give_finite_features_and_gradients(shape):
    sizes = []
    for samples in (noise(3, *shape), torch.zeros(1, *shape), torch.full((2, *shape), 1e6)):
        patches = SMALL.fitted(samples)
        features = patches(samples.requires_grad_())
        assert features.isfinite().all()
        assert torch.autograd.grad(features.sum(), samples)[0].isfinite().all()
        sizes.append({name: each.shape for name, each in patches.state_dict().items()})
    assert sizes[0] == sizes[1] == sizes[2]


@pytest.mark.parametrize("shape", [(1, 8, 8), (1, 1, 64)])
def test_units_and_the_global_seed_do_not_matter(shape):
    samples = IMAGES[:20].view(-1, *shape)
    expected, before = SMALL.fitted(samples)(samples), torch.get_rng_state()
    for other in (samples * 2.0**-40, samples * 2**30 + 2**40):
        assert_close(SMALL.fitted(other)(other), expected)
    assert torch.equal(torch.get_rng_state(), before)
    assert not SMALL.has_filters


@pytest.mark.slow
def test_patches_beat_pixels_on_few_digits():
    def accuracy(features):
        model = ea.fit_linear("Translate(0.5)", IMAGES[:50], LABELS[:50], features=features)
        return (model.predict(IMAGES[50:]).argmax(1) == LABELS[50:]).double().mean()

    assert accuracy(ea.Patches(filters=16)) > accuracy(None) + 0.02


def test_a_regression_sees_the_amplitude():
    heights = noise(60) + 0.5
    spectra = heights[:, None, None, None] * torch.linspace(-4, 4, 200).square().neg().exp() * 1e-5
    model = ea.fit_linear(None, spectra[:40], heights[:40], features=SMALL)
    assert_close(model.predict(spectra[40:]).flatten(), heights[40:], rtol=0, atol=0.02)


@pytest.mark.slow
def test_a_stream_a_file_and_a_pickle_give_the_same_model(tmp_path):
    stream = zip(IMAGES[:300].split(7), LABELS[:300].split(7), strict=True)
    model, streamed = (
        ea.fit_linear("Rotate(10)", *data, ridge=0.1, views=3, features=SMALL)
        for data in ((IMAGES[:300], LABELS[:300]), (stream,))
    )
    model.save(tmp_path / "model")
    for other in (
        streamed,
        ea.LinearModel.load(tmp_path / "model"),
        pickle.loads(pickle.dumps(model)),
    ):
        assert_close(other.predict_proba(IMAGES[300:]), model.predict_proba(IMAGES[300:]))


@pytest.mark.slow
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_kept_rows_give_the_fit_of_the_moments(monkeypatch, fit_intercept):
    def fit():
        options = {"features": SMALL, "views": 6, "fit_intercept": fit_intercept}
        return ea.fit_linear("Rotate(10)", IMAGES[:150], LABELS[:150], **options)

    with monkeypatch.context() as patched:
        patched.setattr(designs, "_MOST_FEATURE_ROWS", 0)
        expected = fit()
    for module in ("designs", "problem", "ridge"):
        monkeypatch.setattr(f"exactaug._linear.{module}.LARGEST_DECOMPOSED", 100)
    found = fit()
    for name in ("ridge", "cv_error", "baseline_cv_error"):
        assert getattr(found, name) == pytest.approx(getattr(expected, name), rel=2e-3)
    assert_close(found.predict(IMAGES), expected.predict(IMAGES), rtol=0, atol=2e-3)


@recent_torch
def test_a_short_signal_gives_the_fit_that_its_repeated_dilations_gave():
    rows = (torch.arange(240.0).view(24, 1, 1, 10) ** 2 / 7).sin()
    stored = ea.LinearModel.load(ROOT / "tests/fixtures/model_v3_short_signal.safetensors")
    fresh = ea.fit_linear(
        None, rows, rows[:, 0, 0, 3].abs(), ridge=0.5, features=ea.Patches(filters=4)
    )
    assert (stored.weight.shape[1], fresh.weight.shape[1]) == (8 * 24 + 10, 24 + 10)
    expected = torch.tensor([0.85648, 0.57828, 0.50581]).double()
    for model in (stored, fresh):
        assert_close(model.predict(rows[:3]).flatten(), expected, rtol=0, atol=1e-4)


def test_many_classes_on_many_features_give_the_same_fit(monkeypatch):
    def fit():
        return ea.fit_linear(None, IMAGES, LABELS, features=torch.sin)

    monkeypatch.setattr(designs, "_MOST_FEATURE_ROWS", 0)
    expected = fit()
    monkeypatch.setattr("exactaug._linear.ridge.LARGEST_DECOMPOSED", 50)
    monkeypatch.delattr("exactaug._linear.ridge._krylov")
    found = fit()
    assert (found.ridge, found.cv_error) == pytest.approx((expected.ridge, expected.cv_error))
    assert_close(found.predict_proba(IMAGES), expected.predict_proba(IMAGES))


def test_version_2_opens():
    model = ea.LinearModel.load(VERSION_2)
    assert (model.classes, model.views, model.is_classifier) == (["odd", "even"], 4, True)
    expected = torch.tensor([0.99972, 0.99532, 0.99877, 0.43183]).double()
    assert_close(model.predict_proba(IMAGES[:4])[:, 1], expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    "damage",
    [
        {"first_weight": torch.ones(2, 24)},
        {"second_floor": torch.tensor(0.0)},
        {"shape": torch.tensor([1, 8, 8, 8])},
        {"filter_count": torch.tensor(10**12)},
        {"offset": torch.tensor([1])},
        {"more": torch.ones(1)},
    ],
)
def test_damaged_filters_are_refused(tmp_path, damage):
    tensors = load_file(VERSION_2) | {f"patches.{name}": each for name, each in damage.items()}
    with safe_open(VERSION_2, "pt") as file:
        save_file(tensors, tmp_path / "model", file.metadata())
    with pytest.raises(ea.ExactAugError, match="its patches"):
        ea.LinearModel.load(tmp_path / "model")


def test_misuse_is_named():
    assert repr(SMALL) == "Patches(filters=8)"
    for call, message in (
        (lambda: ea.Patches(filters=0), "filters"),
        (lambda: SMALL(IMAGES), "no filters yet"),
        (lambda: SMALL.fitted(IMAGES[:2])(IMAGES[..., :7]), r"shape \(1, 8, 8\)"),
        (lambda: SMALL.fitted(IMAGES[:, None]), "Pass images"),
    ):
        with pytest.raises(ea.ExactAugError, match=message):
            call()


@pytest.mark.filterwarnings("ignore:.*learnt little")
def test_a_few_views_are_fitted_in_their_span(monkeypatch):
    monkeypatch.delattr("exactaug._linear.ridge._krylov")  # which would search all the features
    labels = torch.arange(6) % 2
    spectra = torch.sin(torch.arange(100) / (3 + 6 * labels.view(-1, 1, 1, 1)))
    model = ea.fit_linear("Translate(1), Brightness(0.05)", spectra, labels, features=ea.Patches())
    assert model.weight.shape[1] > designs.LARGEST_DECOMPOSED
    assert torch.equal(model.predict(spectra).argmax(1), labels)
