"""fit_linear against scikit-learn's Ridge on weighted copies."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import LinearRegression, Ridge
from support import RESNET, digits, random_images, relative_error, shared
from support.catalogue import CASES
from torch.nn.functional import one_hot
from torch.testing import assert_close

import exactaug as ea
from exactaug._linear.holdout import dealt

IMAGES, LABELS = digits(200)
ONE_HOT = one_hot(LABELS).double()


def assert_same_fit(model, ridge, tolerance=1e-9):
    assert relative_error(model.weight, ridge.coef_.reshape(model.weight.shape)) < tolerance
    assert np.allclose(model.bias, ridge.intercept_, rtol=0, atol=10 * tolerance)


@pytest.mark.slow
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(
    "text", ["Translate(2)", "Rotate(25)", "GaussianNoise(0.2)", "Contrast((0.2, 1.5))"]
)
@pytest.mark.usefixtures("several_threads")
def test_it_is_ridge_on_weighted_copies(text, intercept):
    case = next(case for case in CASES if case.text == text)
    images, targets, weights = random_images(12, case.shape), torch.randn(12, 2), torch.rand(12) * 3
    rows = [
        (copy.flatten(), target.double().numpy(), chance * float(weight))
        for image, target, weight in zip(images, targets, weights, strict=True)
        for chance, copy in case.law(image.numpy())
    ]
    expected = Ridge(0.5, fit_intercept=intercept).fit(*map(np.array, zip(*rows, strict=True)))
    model = ea.fit_linear(
        text, images, targets, ridge=0.5, sample_weight=weights, fit_intercept=intercept, rtol=1e-5
    )
    assert_same_fit(model, expected, 1e-9 if case.exact else 1e-3)


@pytest.mark.parametrize("count", [20, 200])
def test_singular_data_with_no_penalty_gives_the_least_norm(count):
    expected = LinearRegression().fit(IMAGES[:count].flatten(1).numpy(), ONE_HOT[:count].numpy())
    assert_same_fit(ea.fit_linear(None, IMAGES[:count], LABELS[:count], ridge=0), expected, 1e-7)


def test_mixup_leaves_least_squares_unchanged():
    plain, mixed = (ea.fit_linear(aug, IMAGES, LABELS, ridge=0) for aug in (None, ea.MixUp(0.4)))
    assert_close(mixed.weight, plain.weight)


def test_bytes_stand_for_a_255th_and_floats_are_one_target():
    as_bytes = (IMAGES * 240).byte()
    model = ea.fit_linear(None, as_bytes, LABELS.float(), ridge=2)
    expected = Ridge(2).fit(as_bytes.flatten(1).numpy() / 255, LABELS.numpy())
    assert_same_fit(model, expected)
    assert (
        relative_error(model(as_bytes)[:, 0], expected.predict(as_bytes.flatten(1).numpy() / 255))
        < 1e-9
    )


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*learnt little")
@pytest.mark.parametrize(
    "text", ["Rotate(15)", "Translate(1), CutMix()", "Normalize(0.3, 0.1), Crop(6)"]
)
@pytest.mark.parametrize("offset", [0, 1e7])
def test_a_sorted_stream_is_read_once_and_gives_the_same_fit(text, offset):
    order = LABELS.argsort(stable=True)
    images, labels = IMAGES[order] + offset, LABELS[order]
    once = zip(images.split(7), labels.split(7), strict=True)
    streamed, held = ea.fit_linear(text, once), ea.fit_linear(text, images, labels)
    assert streamed.ridge == pytest.approx(held.ridge)
    assert_close(streamed.weight, held.weight)


def test_an_offset_does_not_cancel():
    aug = ea.Translate(1, padding_mode="border")
    far = zip((IMAGES + 1e7).split(30), LABELS.split(30), strict=True)
    found, expected = ea.fit_linear(aug, far, ridge=1), ea.fit_linear(aug, IMAGES, LABELS, ridge=1)
    assert relative_error(found.weight, expected.weight) < 1e-7


@pytest.mark.filterwarnings("ignore:.*learnt little")
@pytest.mark.parametrize("aug", ["GaussianNoise(0.01)", "MixUp()", "HorizontalFlip(), Rotate(2)"])
def test_cross_validation_does_not_leak(aug):
    """With random labels and D > N, only a leak could beat predicting the mean."""
    model = ea.fit_linear(aug, random_images(60, (1, 12, 12)), torch.randn(60).sign())
    assert min(model.cv_error, model.baseline_cv_error) > 0.8


@pytest.mark.parametrize("targets", [ONE_HOT, ONE_HOT[:, :1]])  # which take different solvers
def test_the_cross_validated_error_is_that_of_refitting(targets):
    aug = ea.parse("Normalize(0.5, 2), Translate(0.5), CutMix()")
    folds = dealt(LABELS.numpy() * (targets.shape[1] > 1), np.arange(200))
    model, errors = ea.fit_linear(aug, IMAGES, targets), []
    for fold in range(5):
        rest, held = folds != fold, folds == fold
        refit = ea.fit_linear(aug, IMAGES[rest], targets[rest], ridge=model.ridge)
        errors += (refit.predict(IMAGES[held]) - targets[held]).square().mean(1).tolist()
    assert model.cv_error == pytest.approx(np.mean(errors))
    assert model.baseline_cv_error == pytest.approx(ea.fit_linear(None, IMAGES, targets).cv_error)


@pytest.mark.slow
@pytest.mark.parametrize("count", [100, 1000, 10_000])
def test_the_automatic_ridge_is_within_a_point_of_the_best(count):
    data = {key: torch.tensor(value) for key, value in np.load(shared("mnist.npz")).items()}
    rows = torch.randperm(60_000)[:count]
    train = (ea.Translate(1), data["x_train"][rows, None], data["y_train"][rows])

    def accuracy(ridge):
        scores = ea.fit_linear(*train, ridge=ridge).predict(data["x_test"][:, None])
        return (scores.argmax(1) == data["y_test"]).float().mean()

    assert accuracy("auto") > max(map(accuracy, np.logspace(-2, 3.5, 12))) - 0.01


def test_features_see_each_image_at_most_views_times():
    seen = []

    def features(images):
        seen.append(len(images))
        return images.flatten(1).square()

    model = ea.fit_linear(ea.HorizontalFlip(), IMAGES, LABELS, ridge=1, features=features)
    copies = torch.cat([IMAGES, IMAGES.flip(3)]).flatten(1).square().numpy()
    expected = Ridge(1).fit(copies, ONE_HOT.repeat(2, 1).numpy(), 0.5)
    assert_same_fit(model, expected)
    assert relative_error(model.predict(IMAGES), expected.predict(copies[:200])) < 1e-9
    averaged = expected.predict(copies).reshape(2, 200, 10).mean(0)
    assert relative_error(model.predict(IMAGES, views=8), averaged) < 1e-9
    seen.clear()
    ea.fit_linear("Rotate(10), CutMix()", IMAGES, LABELS, features=features, views=5)
    assert sum(seen) == 5 * len(IMAGES)


@pytest.mark.parametrize("aug", [None, "Translate(1)", "MixUp()"])
@pytest.mark.parametrize("width", [5, 100])
def test_features_of_any_width_are_cross_validated(aug, width):
    features = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(64, width)).double()
    model = ea.fit_linear(aug, IMAGES, LABELS, features=features)
    expected = ea.fit_linear(None, features(IMAGES).detach()[:, None, None], LABELS)
    assert model.baseline_cv_error == pytest.approx(expected.cv_error)


def test_mixing_works_through_features():
    expected = ea.fit_linear(ea.CutMix(), IMAGES, LABELS, ridge=10)
    found = ea.fit_linear(
        ea.CutMix(), IMAGES, LABELS, ridge=10, features=torch.nn.Flatten(), views=256
    )
    plain = ea.fit_linear(None, IMAGES, LABELS, ridge=10)
    assert (
        relative_error(found.weight, expected.weight)
        < relative_error(plain.weight, expected.weight) / 5
    )


@pytest.mark.slow
def test_a_backbone_by_name_or_folder_is_timms(resnet_folder):
    import timm

    images, labels = random_images(10, (3, 32, 32), torch.float32), torch.arange(10) % 2
    network = timm.create_model(f"hf-hub:{RESNET}", pretrained=True, num_classes=0).eval()
    normalised = ea.Normalize(network.pretrained_cfg["mean"], network.pretrained_cfg["std"])(images)
    expected = Ridge(1).fit(network(normalised).detach().double().numpy(), one_hot(labels).numpy())
    for name in (RESNET, resnet_folder):
        assert_same_fit(ea.fit_linear(None, images, labels, ridge=1, features=name), expected, 1e-4)


def with_nan(tensor):
    return tensor.clone().index_fill_(0, torch.tensor(7), torch.nan)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"images": with_nan(IMAGES)}, r"images\[7\] holds NaN"),
        ({"targets": with_nan(ONE_HOT)}, r"targets\[7\] holds NaN"),
        ({"targets": LABELS[:5]}, "5 rows but images has 200"),
        ({"targets": None}, "targets is missing"),
        ({"images": IMAGES[:0], "targets": LABELS[:0]}, "no samples"),
        ({"num_classes": 3}, "num_classes is 3"),
        ({"ridge": -1}, "ridge is -1"),
        ({"sample_weight": -torch.ones(200)}, "sample_weight"),
        ({"max_bytes": 1000}, "max_bytes"),
        ({"features": "no_such_network"}, "Cannot load the backbone"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ea.ExactAugError, match=message):
        ea.fit_linear(**{"aug": ea.Rotate(5), "images": IMAGES, "targets": LABELS, **arguments})
