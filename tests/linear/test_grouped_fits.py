"""Copies and groups are held out whole, and classes are neither masked nor ignored."""

import io
import pickle

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.utils.class_weight import compute_sample_weight
from support import digits, shared
from torch.testing import assert_close

import exactaug as ea
from exactaug._linear import holdout
from exactaug._linear.copies.relations import Copies, Traits, relations_of
from exactaug.sklearn import AugmentedRidgeClassifier

pytestmark = pytest.mark.filterwarnings("ignore:On held-out samples")
IMAGES, LABELS = digits(120)


def shots(count, jitter, each=3):
    """Of subjects that are noise, in no order: images, labels and subjects."""
    random = np.random.default_rng(0)
    subjects = random.permutation(np.arange(count).repeat(each))
    images = random.normal(size=(count, 1, 10, 10))[subjects]
    images += jitter * random.normal(size=images.shape)
    return torch.tensor(images), torch.tensor(subjects % 2), subjects


def groups_in(images, labels):
    traits = Traits.of(torch.as_tensor(images), torch.as_tensor(labels), None, aligns=True)
    return relations_of([traits], Copies.auto)[0].cautious


@pytest.mark.parametrize(("count", "jitter"), [(4, 0.05), (40, 0), (40, 0.2), (1500, 0.02)])
def test_copies_are_found(count, jitter):
    images, labels, subjects = shots(count, jitter)
    found = groups_in(images, labels)
    assert len(set(found)) == len(set(zip(found, subjects, strict=True))) == count


def test_a_photograph_saved_again_is_a_copy():
    def saved(pixels):
        Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=60)
        return np.asarray(Image.open(file))

    with np.load(shared("cifar10_subset.npz")) as file:
        images, labels = file["x_train"][:100], file["y_train"][:100].ravel()
    found = groups_in(np.stack([*images, *map(saved, images)]), np.tile(labels, 2))
    assert found.tolist() == 2 * list(range(100))


def test_samples_that_only_look_alike_stay_apart():
    assert len(set(groups_in(*digits()))) == 1797
    random = np.random.default_rng(0)
    for count, classes in ((10, 2), (20, 10), (90, 3)):
        labels = np.arange(count) % classes
        spectra = random.normal(size=(classes, 200))[labels] + random.normal(0, 0.01, (count, 200))
        assert len(set(groups_in(spectra, labels))) == count


@pytest.mark.parametrize("route", ["tensor", "short stream", "long stream", "fixed ridge"])
@pytest.mark.parametrize("jitter", [0, 0.05, 0.6])
def test_noise_is_not_learnt_from_copies_or_groups(route, jitter, monkeypatch):
    images, labels, subjects = shots(60, jitter)
    options = {"groups": [f"p{each}" for each in subjects]} if jitter > 0.5 else {}
    if route == "long stream":
        monkeypatch.setattr(holdout, "_VALUES_AHEAD", 1000)
        monkeypatch.setattr("exactaug._moments.pooled.reading.rows_for", lambda example: 60)
    data = [zip(images.split(7), labels.split(7), strict=True)] if "stream" in route else None
    ridge = 1.0 if route == "fixed ridge" else "auto"
    model = ea.fit_linear(None, *data or (images, labels), ridge=ridge, **options)
    assert route == "fixed ridge" or model.cv_error > 0.21
    assert model.predict_proba(images).amax(1).mean() < 0.8


def test_folds_keep_groups_whole_and_classes_in_proportion():
    groups = np.random.default_rng(0).permutation(np.arange(35).repeat(2))
    classes = (groups >= 25).astype(int)
    folds = holdout.dealt(classes, groups).numpy()
    assert len(set(zip(groups, folds, strict=True))) == 35
    assert all(np.bincount(classes[folds == k]).tolist() == [10, 4] for k in range(5))
    assert len(holdout.dealt(np.arange(10), np.arange(10)).unique()) == 5


@pytest.mark.slow
def test_validation_and_test_lose_what_training_has():
    train, new = (IMAGES[:60], LABELS[:60]), (IMAGES[60:], LABELS[60:])
    expected = ea.fit_linear(None, *train, validation=new).cv_error
    assert ea.fit_linear(None, *train, validation=(IMAGES, LABELS)).cv_error == pytest.approx(
        expected
    )
    named = (*new, ["a"] * 20 + list(range(40)))
    found = ea.fit_linear(None, *train, groups=["a", "b"] * 30, validation=named).cv_error
    assert found == pytest.approx(
        ea.fit_linear(None, *train, validation=(IMAGES[80:], LABELS[80:])).cv_error
    )
    with pytest.raises(ea.InvalidArgumentError, match="is the training data"):
        ea.fit_linear(None, *train, validation=train)
    options = {"space": "Translate(0.5)", "features": "pixels"}
    assert ea.tune(*train, test=(IMAGES[30:], LABELS[30:]), **options).held_out == 60


def test_tune_holds_out_whole_groups():
    images, labels, subjects = shots(40, 0.6)
    found = ea.tune(images, labels, groups=subjects, space="HorizontalFlip()", features="pixels")
    tested = subjects[found.trials[-1].answers.rows]
    assert (found.held_out, len(set(tested))) == (24, 8)


@pytest.mark.parametrize("groups", [[1, 2], [None] * 120, np.zeros((120, 2))])
def test_groups_that_do_not_fit_are_refused(groups):
    for call in (lambda **given: ea.fit_linear(None, **given), ea.tune):
        with pytest.raises(ea.ExactAugError, match="groups"):
            call(images=IMAGES, targets=LABELS, groups=groups)


@pytest.mark.parametrize("streams", [False, True])
def test_ignored_labels_take_no_part(streams):
    labels = LABELS.masked_fill(torch.arange(120) % 4 == 0, -100)
    data = ([(IMAGES, labels)],) if streams else (IMAGES, labels)
    found = ea.fit_linear("Translate(1)", *data)
    expected = ea.fit_linear("Translate(1)", IMAGES[labels >= 0], labels[labels >= 0])
    assert_close(found.predict_proba(IMAGES), expected.predict_proba(IMAGES))


def test_balanced_is_scikit_learns():
    labels = LABELS.clamp(max=2)
    weights = compute_sample_weight("balanced", labels)
    expected = Ridge(2).fit(IMAGES.flatten(1), np.eye(3)[labels], weights)
    model = ea.fit_linear(None, IMAGES, labels, ridge=2, balanced=True)
    assert_close(model.weight, torch.tensor(expected.coef_))
    with pytest.raises(ea.InvalidArgumentError, match="amounts"):
        ea.fit_linear(None, IMAGES, labels.double(), balanced=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sizes", "centres"),
    [
        ((140, 20, 140), (-4, 0, 4)),
        ((280, 20), (0, 2.5)),
        ((90, 30, 30, 90), (0, 4, 8, 12)),
        ((6000, 15, 6000), (-6, 0, 6)),
    ],
)
def test_a_small_class_is_found_as_by_logistic_regression(sizes, centres, tmp_path):
    random, labels = np.random.default_rng(0), np.repeat(range(len(sizes)), sizes)
    rows, rare = random.normal(size=(len(labels), 8)), random.normal(size=(1000, 8))
    rows[:, 0] += np.array(centres)[labels]
    rare[:, 0] += centres[1]
    expected = (LogisticRegression(max_iter=999).fit(rows, labels).predict(rare) == 1).mean()
    ea.fit_linear(None, rows, labels).save(tmp_path / "model")
    model = pickle.loads(pickle.dumps(ea.LinearModel.load(tmp_path / "model")))
    answers = [
        model.predict_proba(rare).argmax(1).numpy(),
        AugmentedRidgeClassifier().fit(rows, labels).predict_proba(rare).argmax(1),
        AugmentedRidgeClassifier(alpha="auto").fit(rows, labels).predict(rare),
    ]
    assert min((each == 1).mean() for each in answers) > expected - 0.1


@pytest.mark.slow
def test_files_are_fitted_as_their_pixels(tmp_path):
    pixels = (IMAGES[:30] * 255).byte()
    files = [tmp_path / f"{row}.png" for row in range(30)]
    for file, image in zip(files, pixels, strict=True):
        Image.fromarray(image[0].numpy()).save(file)
    model = ea.fit_linear("Translate(1)", files, LABELS[:30])
    assert_close(
        model.predict(files), ea.fit_linear("Translate(1)", pixels, LABELS[:30]).predict(pixels)
    )
    Image.new("RGB", (20, 9)).save(files[0])
    assert ea.fit_linear(None, files, LABELS[:30], ridge=1).input_shape == (3, 32, 32)
    options = {"space": "HorizontalFlip()", "features": "pixels", "hold_out": 0}
    assert ea.tune(files[1:], LABELS[1:30], **options).model.input_shape == (1, 8, 8)
    with pytest.raises(ea.InvalidFileError, match=r"lost\.png"):
        ea.fit_linear(None, [*files[1:], "lost.png"], LABELS[:30])
