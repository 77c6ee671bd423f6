"""`tune` finds what is in the data, and says honestly what it gained."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge
from support import digits, seeded, shared
from torch.testing import assert_close

import exactaug as ea
from exactaug._linear.holdout import folds_of_a_search
from exactaug._linear.leave_out import _PENALTIES, held_out_scores
from exactaug._linear.samples import TensorSamples
from exactaug._linear.tuning import search

FLIPS = "HorizontalFlip(), VerticalFlip()"


@pytest.fixture(autouse=True)
def _with_fewer_views(monkeypatch):
    monkeypatch.setattr(search, "_ROWS", 720)


def first(name, count=120):
    with np.load(shared(f"{name}.npz")) as file:
        images, labels = (
            torch.tensor(file["x_train"][:count]),
            torch.tensor(file["y_train"][:count]),
        )
    return (
        images[:, None] if images.ndim == 3 else images.permute(0, 3, 1, 2)
    ), labels.flatten().long()


def stages_for(images, labels, space):
    found = ea.tune(images, labels, space=space, features=ea.Patches(filters=4), hold_out=0)
    return {type(each).__name__: each for each in found.augmentation}


@pytest.mark.slow
def test_digits_want_no_flip_and_a_moderate_turn():
    found = stages_for(*first("mnist"), f"{FLIPS}, Rotate(12)")
    assert list(found) == ["Rotate"]
    assert 5 <= found["Rotate"].degrees <= 35


@pytest.mark.slow
def test_turned_digits_want_a_wide_turn():
    images, labels = first("mnist")
    assert (
        stages_for(ea.Rotate(90)(images, None, seeded()), labels, "Rotate(12)")["Rotate"].degrees
        >= 45
    )


@pytest.mark.slow
def test_cifar_wants_a_vertical_flip_only_if_it_is_upside_down():
    images, labels = first("cifar10_subset", 180)
    assert list(stages_for(images, labels, FLIPS)) == ["HorizontalFlip"]
    assert "VerticalFlip" in stages_for(ea.VerticalFlip()(images, None, seeded()), labels, FLIPS)


def spectra(count, drift, seed):
    generator, axis = seeded(seed), torch.linspace(-1, 1, 60).double()
    amounts = torch.rand(count, 2, generator=generator).double()
    peaks = torch.stack([(-((axis - at) / 0.25).square()).exp() for at in (-0.3, 0.2)])
    signals = (amounts @ peaks).view(count, 1, 1, -1)
    return ea.parse(f"Baseline({drift}, 1), GaussianNoise(0.01)")(
        signals, None, generator
    ), amounts[:, 0]


@pytest.mark.slow
def test_spectra_that_drift_want_a_baseline():
    train, validation, test = spectra(30, 0, 0), spectra(25, 0.5, 1), spectra(200, 0.5, 2)
    found = ea.tune(*train, validation=validation)
    assert "Baseline" in repr(found.augmentation)
    assert (found.held_out, found.score < found.baseline_score / 3) == (5, True)
    assert (found.model.predict(test[0]).flatten() - test[1]).std() < 0.03
    assert len({curve.name for curve in found.curves}) == len(found.curves)


@pytest.mark.slow
def test_it_is_deterministic_and_its_answer_is_plain():
    images, labels = digits(60)
    options, state = (
        {"space": "Rotate(10), Translate(0.5)", "features": "pixels"},
        torch.get_rng_state(),
    )
    one, other = (ea.tune(images, labels, **options) for _ in range(2))
    assert torch.equal(state, torch.get_rng_state())
    assert repr(ea.parse(repr(one.augmentation))) == repr(other.augmentation)
    assert torch.equal(one.model.weight, other.model.weight)


@pytest.mark.slow
def test_the_score_is_honest_on_labels_that_mean_nothing():
    images, labels = torch.rand(200, 1, 4, 4, generator=seeded()), torch.arange(200) % 2
    found = ea.tune(
        images, labels, space=f"{FLIPS}, Translate(0.5)", features="pixels", hold_out=0.5
    )
    assert (found.held_out, abs(found.score - 0.5) < 3 * 0.05) == (100, True)


@pytest.mark.parametrize("groups", [torch.arange(8), torch.tensor([7, 2, 7, 4, 2, 7, 0, 4])])
@pytest.mark.parametrize("size", [5, 40])
def test_leaving_a_group_out_is_a_fit_without_its_views(size, groups):
    rows, plain = torch.randn(8, 3, size).double(), torch.randn(8, size).double()
    targets, flat = torch.randn(8, 2).double(), rows.flatten(0, 1)
    alpha = _PENALTIES[5] * float((flat - flat.mean(0)).square().sum()) / size
    found = held_out_scores(rows, targets, plain, groups)[5]
    for out in range(8):
        kept = groups != groups[out]
        ridge = Ridge(alpha).fit(rows[kept].flatten(0, 1), targets[kept].repeat_interleave(3, 0))
        assert_close(found[out], torch.tensor(ridge.predict(plain[out : out + 1])[0]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x, y: {"targets": 0 * y}, "one class"),
        (lambda x, y: {"images": 0 * x}, "all the same"),
        (
            lambda x, y: {"images": x.index_fill(0, torch.tensor(7), torch.nan)},
            r"images\[7\] holds NaN",
        ),
        (lambda x, y: {"space": "Normalize(0, 1), Rotate(0)"}, "no strength to learn"),
        (lambda x, y: {"space": "Rotate(9), MixUp()"}, "MixUp or CutMix"),
        (lambda x, y: {"images": x[:3], "targets": y[:3]}, "needs 6"),
    ],
)
def test_hopeless_input_is_named(change, message):
    images, labels = digits(30)
    with pytest.raises(ea.InvalidArgumentError, match=message):
        ea.tune(**{"images": images, "targets": labels, **change(images, labels)})


def test_a_class_with_one_sample_gets_a_note():
    found = ea.tune(*digits(19), space="Rotate(10)", features="pixels")
    assert any("single sample" in note for note in found.notes)


def mirrored(prototypes, each, seed):
    labels = torch.arange(len(prototypes)).repeat(each)
    return ea.parse("GaussianNoise(0.5), HorizontalFlip()")(
        prototypes[labels], labels, seeded(seed)
    )


@pytest.mark.slow
@pytest.mark.parametrize("validates", [False, True])
def test_a_flip_is_found_among_a_thousand_classes(validates, monkeypatch):
    monkeypatch.undo()  # how many samples it reads is what is tested
    prototypes = torch.randn(1000, 1, 1, 48, generator=seeded())
    (images, labels), validation = mirrored(prototypes, 3, 1), mirrored(prototypes, 1, 2)
    found = ea.tune(
        images,
        labels,
        space="HorizontalFlip()",
        features="pixels",
        hold_out=0,
        validation=validation if validates else None,
    )
    (curve,) = found.curves
    assert curve.losses[0] - curve.losses[1] > 2 * curve.errors[1] > 0
    assert repr(found.augmentation) == "Compose([HorizontalFlip()])"


def test_features_are_chosen_by_their_best_policy(monkeypatch):
    """Raw values are ahead only once the gain is eight times as strong as it starts."""

    def losses(self, stage):
        strength = stage[0].factor
        is_raw = not isinstance(self.features, search.Features)
        return torch.full((5,), 3.0 - min(strength, 0.8) * 3 if is_raw else 1.0)

    monkeypatch.setattr(search.Objective, "losses", losses)
    found = ea.tune(*spectra(20, 0, 0), space="Brightness(0.1)", hold_out=0)
    assert (found.model.features, found.augmentation[0].factor >= 0.8) == (None, True)


def test_the_folds_of_a_search_keep_classes_in_proportion_and_groups_whole():
    labels = torch.arange(30) % 5 // 3  # every fifth sample is of one class
    samples = TensorSamples("images", torch.rand(30, 1, 1, 2), labels)
    samples.groups = torch.arange(30) % 15
    folds = folds_of_a_search(samples)
    assert sorted(row for _, own in folds for row in own.rows) == list(range(30))
    for others, own in folds:
        assert set(own.targets.tolist()) == {0, 1}
        assert len(others) + len(own) == 30
        assert not set(others.row_groups) & set(own.row_groups)


def test_validation_samples_too_few_to_spare_score_one_anothers_choice():
    images, amounts = torch.rand(46, 1, 1, 12), torch.randn(46)
    images[..., 3] += amounts.view(-1, 1, 1)
    options = {"space": ea.GaussianNoise(0.2), "features": "pixels"}

    def tuned(validation, **more):
        pair = images[validation], amounts[validation]
        return ea.tune(images[:30], amounts[:30], validation=pair, **options, **more)

    found = tuned(slice(30, 46))
    assert found.held_out == 16
    assert found.trials[-1].held_out.value == found.score
    low, high = found.trials[-1].held_out.interval
    assert low < 12**-0.5 < high < 0.8  # the spread of the uniform noise
    assert tuned(slice(30, 38)).score is None
