"""The closed forms of mixing, against enumeration."""

import numpy as np
import pytest
import torch
from support import assert_samples_match, joint, oracles, random_images, relative_error
from support.catalogue import FLIP

import exactaug as ea

SHAPE = (2, 2, 3)
LABELS = torch.tensor([0, 2, 1, 0, 2])
KINDS = {"MixUp": oracles.mixup_weights, "CutMix": oracles.cutmix_weights}


def partner_chances(pairing, row, count, batch_size=None):
    """The chance of each row as the partner of `row`."""
    if batch_size is None and pairing in ("roll", "flip"):
        return np.eye(count)[row - 1 if pairing == "roll" else count - 1 - row]
    size = batch_size or count
    itself = {"permutation": 1 / size, "flip": size % 2 / size}.get(pairing, float(size == 1))
    return np.where(np.arange(count) == row, itself, (1 - itself) / max(count - 1, 1))


def enumerate_rows(images, targets, before, weights, pairing, batch_size=None):
    distributions = [
        [(chance, (outcome, target)) for chance, outcome in before(image)]
        for image, target in zip(images.numpy(), targets, strict=True)
    ]
    for row, own in enumerate(distributions):
        chances = partner_chances(pairing, row, len(distributions), batch_size)
        partners = [(p, None if i == row else distributions[i]) for i, p in enumerate(chances) if p]
        yield oracles.mixed_outcomes(own, partners, weights)


def pooled_of(rows):
    return oracles.moments_of([(p / len(rows), z) for row in rows for p, z in row])


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("pairing", ["permutation", "derangement", "roll", "flip"])
@pytest.mark.parametrize("count", [1, 2, 5])
def test_mixing_after_a_random_stage_is_exact(kind, pairing, count):
    images, labels = random_images(count, SHAPE), LABELS[:count]
    aug = ea.Compose([ea.HorizontalFlip(), getattr(ea, kind)(0.7, pairing=pairing, num_classes=3)])
    weights = KINDS[kind](0.7, SHAPE)
    rows = list(enumerate_rows(images, np.eye(3)[labels.tolist()], FLIP, weights, pairing))

    each, pooled = ea.moments(aug, images), ea.pooled_moments(aug, images, labels)
    assert each.exact
    assert pooled.exact
    for row, mean, covariance in zip(rows, each.mean, each.covariance_matrix(), strict=True):
        expected_mean, expected = oracles.moments_of(row)
        assert relative_error(mean.flatten(), expected_mean[:12]) < 1e-12
        assert relative_error(covariance, expected[:12, :12]) < 1e-12
    for found, expected in zip(joint(pooled), pooled_of(rows), strict=True):
        assert relative_error(found, expected) < 1e-12


@pytest.mark.slow
@pytest.mark.parametrize("pairing", ["permutation", "derangement", "roll", "flip"])
@pytest.mark.parametrize("batch_size", [1, 2, 3])
def test_mini_batches_change_the_chance_of_meeting_oneself(pairing, batch_size):
    images, weights = random_images(5, SHAPE), oracles.cutmix_weights(1.0, SHAPE)
    aug = ea.Compose([ea.HorizontalFlip(), ea.CutMix(pairing=pairing)])
    rows = list(enumerate_rows(images, np.eye(3)[LABELS], FLIP, weights, pairing, batch_size))
    pooled = ea.pooled_moments(aug, images, LABELS, mix_batch_size=batch_size)
    assert relative_error(joint(pooled)[1], pooled_of(rows)[1]) < 1e-12


@pytest.mark.parametrize(
    ("shape", "axes"), [((7,), 1), ((2, 5), 1), ((1, 2, 3, 2), 3), ((2, 1, 6), 2)]
)
def test_cutmix_on_vectors_signals_and_volumes(shape, axes):
    images, targets = random_images(3, shape), torch.tensor([0.5, -1.0, 4.0])
    weights = oracles.cutmix_weights(0.3, shape, axes)
    rows = list(enumerate_rows(images, targets.numpy(), oracles.nothing, weights, "permutation"))
    pooled = ea.pooled_moments(ea.CutMix(0.3, spatial_dims=axes), images, targets)
    assert relative_error(joint(pooled)[1], pooled_of(rows)[1]) < 1e-12


@pytest.mark.slow
@pytest.mark.parametrize(
    "text",
    [
        "CutMix(p=0.6, label_smoothing=0.3, num_classes=3, per_sample=False)",
        "Maybe(MixUp(label_smoothing=0.3, num_classes=3), 0.5), Translate(1)",
        "Maybe(Brightness((2, 3)), 0.5, per_sample=False), MixUp(num_classes=3)",
        "Maybe(Maybe(Brightness((3, 4)), 0.5, per_sample=False), 0.8), CutMix(num_classes=3)",
        "OneOf([Compose([Brightness(0.9), MixUp(pairing='flip', num_classes=3)]), "
        "CutMix(num_classes=3), GaussianNoise(0.3)])",
    ],
)
def test_options_and_shared_coins_are_exact(text):
    aug, images = ea.parse(text), random_images(3, SHAPE)
    heads = [torch.tensor([0, -100, 2]), 2 * torch.eye(3)]
    batches, labels = zip(*[aug(images, heads) for _ in range(3000)], strict=True)
    batches, found = torch.stack(batches).flatten(2), ea.moments(aug, images)
    assert found.exact
    assert_samples_match(batches[:, 1], found.mean[1], found.covariance_matrix()[1])
    for head, dense in zip(heads, zip(*labels, strict=True), strict=True):
        found, rows = ea.pooled_moments(aug, images, head), torch.randint(3, (3000,))
        samples = torch.cat([batches, torch.stack(dense)], 2)[torch.arange(3000), rows]
        assert found.exact
        assert_samples_match(samples, *joint(found))


@pytest.mark.slow
def test_two_mixings_in_a_row_are_sampled_and_say_so():
    aug, images = ea.Compose([ea.MixUp(), ea.CutMix()]), random_images(3, SHAPE)
    with pytest.warns(ea.AccuracyWarning, match="max_nodes"):
        found = ea.moments(aug, images, max_nodes=1024)
    with pytest.warns(ea.AccuracyWarning, match="The covariance"):
        covariance = found.covariance_matrix()[0]
    assert not found.exact
    samples = torch.stack([aug(images)[0].flatten() for _ in range(2000)])
    assert_samples_match(samples, found.mean[0], covariance, found.error)


@pytest.mark.parametrize("targets", [LABELS, torch.eye(3)[LABELS]])
def test_a_streams_labels_are_smoothed_as_a_tensors_are(targets):
    aug, images = ea.MixUp(label_smoothing=0.3, num_classes=3), random_images(5, SHAPE)
    streamed = ea.pooled_moments(aug, zip(images.split(2), targets.split(2), strict=True))
    for found, held in zip(
        joint(streamed), joint(ea.pooled_moments(aug, images, targets)), strict=True
    ):
        assert relative_error(found, held) < 1e-12
